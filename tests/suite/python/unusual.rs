//! Pythons that are brief, deep, unsupported, corrupt or no Python at all.

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Profile, Recorder, Stack, require, tool};

use super::HOT;
use super::judge::{self, Function};
use crate::marks;

const SPIN: &str = "
import os, sys, time
def spin(seconds=0.3):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(1000))
print('START', os.getpid(), flush=True)
";

/// Attaches, and then runs `source`, which can call `spin`.
fn run(version: Tool, source: &str) -> Option<(Lab, Profile)> {
    let (lab, python) = (Lab::new(), version.find_or_skip()?);
    let profile = judge::attach(
        &lab,
        &python,
        &format!("{SPIN}input()\n{source}"),
        "",
        "999",
    );
    Some((lab, profile))
}

#[track_caller]
fn assert_through(profile: &Profile, words: &[&str]) {
    let samples = profile.samples_through(words);
    assert!(
        samples >= 50,
        "{samples} have {words:?}: {:#?}",
        profile.stacks
    );
}

#[test]
fn names_need_no_read_after_the_sample() {
    require!(root);
    let (lab, python) = (Lab::new(), tool!(Tool::Python311));
    lab.write("work.py", format!("{SPIN}input()\nspin()"));
    let mut target = lab.spawn(lab.command(python).arg("work.py"));
    target.await_stdout("START");
    let recorder = Recorder::start(&lab, &["-F", "499", "--pid", &target.pid().to_string()]);
    recorder.process.pause();
    target.send("go");
    target.finish().success();
    recorder.process.signal(libc::SIGCONT);
    assert_through(&recorder.finish(), &["py::<module>:", "py::spin:"]);
}

#[test]
fn an_exec_of_another_version_is_read_as_that() {
    require!(root);
    let next = tool!(Tool::Python314);
    let source = format!(
        "spin()\nopen('hot.py', 'w').write({HOT:?})\nos.execv({next:?}, [{next:?}, 'hot.py', '1'])"
    );
    let Some((_lab, profile)) = run(Tool::Python310, &source) else {
        return;
    };
    assert_through(&profile, &["py::spin:"]);
    assert_through(&profile, &["py::driver:", "py::hot_a:"]);
    assert_eq!(profile.samples_through(&["unreadable-frame"]), 0);
}

#[test]
fn the_end_of_a_very_long_function_has_its_line() {
    require!(root);
    let source = r"exec(compile('def long():\n' + ' x = [1, 2]\n' * 5000 + ' spin(1)', 'long.py', 'exec'))
long(); time.sleep(1)";
    let Some((lab, _)) = run(Tool::Python312, source) else {
        return;
    };
    let recording = marks::open(&lab);
    let lines = recording.samples().filter_map(|sample| {
        let mut functions = sample.frames().filter_map(Function::of);
        functions.find(|it| it.name == "spin")?;
        Some(functions.next()?.line)
    });
    let lines: Vec<_> = lines.collect();
    assert!(
        lines.len() >= 50 && lines.iter().all(|&it| it == 5002),
        "{lines:?}"
    );
}

#[test]
fn a_deep_stack_is_whole_and_a_deeper_one_says_that_it_is_cut() {
    require!(root);
    let source = "sys.setrecursionlimit(9000)
def deep(n): deep(n - 1) if n else spin()
def deeper(n): deeper(n - 1) if n else spin()
deep(950); deeper(5000)";
    let Some((_lab, profile)) = run(Tool::Python313, source) else {
        return;
    };
    assert_through(
        &profile,
        &[&["py::<module>:"][..], &["py::deep:"; 951], &["py::spin:"]].concat(),
    );
    assert_through(&profile, &["py::deeper:", "py::spin:"]);
    assert_eq!(
        profile.samples_through(&["main", "py::deeper:", "py::spin:"]),
        0
    );
    assert_eq!(profile.report["cuts"][0]["cause"], "too-deep");
}

#[test]
fn python_callers_outlive_a_cut_native_stack_and_say_what_is_missing() {
    require!(root);
    let (lab, python) = (Lab::new(), tool!(Tool::Python313));
    lab.write("work.py", format!("{SPIN}sorted([1], key=spin)"));
    let python = python.to_string_lossy();
    let profile =
        Recorder::start(&lab, &["--stack-size", "640", "--", &python, "work.py"]).finish();
    assert_through(
        &profile,
        &["py::<module>:", "[unknown: missing-frames]", "py::spin:"],
    );
    assert_eq!(profile.report["cuts"][0]["cause"], "stack-too-large");
    let ends_in = profile.report["cuts"][0]["ends_in"].to_string();
    assert!(!ends_in.contains("<module>"), "{ends_in}");
}

#[test]
fn a_subinterpreter_is_named_in_its_own_thread_and_in_its_callers() {
    require!(root);
    let source = format!(
        "import site; site.main()
from concurrent import interpreters
import threading
inner = interpreters.create()
inner.exec({SPIN:?} + 'def here(): spin()\\ndef there(): spin()')
inner.exec('here()')
thread = threading.Thread(target=inner.exec, args=['there()']); thread.start(); thread.join()
def after(): spin()
after()"
    );
    let Some((_lab, profile)) = run(Tool::Python314, &source) else {
        return;
    };
    for caller in ["py::here:", "py::there:", "py::after:"] {
        assert_through(&profile, &[caller, "py::spin:"]);
    }
}

#[test]
fn a_new_interpreter_does_not_get_the_names_of_a_dead_one() {
    require!(root);
    let source = r#"import _interpreters as interpreters
for name in ['sum', 'max'] * 12:
    inner = interpreters.create()
    interpreters.run_string(inner, f'def uses_{name}(): {name}(range(1500000))\nuses_{name}()')
    interpreters.destroy(inner)"#;
    let Some((_lab, profile)) = run(Tool::Python314, source) else {
        return;
    };
    assert_through(&profile, &["py::uses_sum:", "builtin_sum"]);
    assert_eq!(
        profile.samples_through(&["py::uses_max:", "builtin_sum"]),
        0
    );
}

/// glibc gives a new thread the id of one that has ended, whose freed state may still hold that id.
fn after_a_dead_thread(version: Tool) {
    require!(root);
    let source = "import ctypes, threading
libc, api, Word = ctypes.CDLL(None), ctypes.pythonapi, ctypes.c_size_t
libc.malloc.restype = api.PyThreadState_Get.restype = Word
def first():
    global state, size
    state = api.PyThreadState_Get()
    size = libc.malloc_usable_size(Word(state))
    spin(0.02)
def second(): spin()
def run(target):
    thread = threading.Thread(target=target)
    thread.start()
    thread.join()
    while len(os.listdir('/proc/self/task')) > 1: time.sleep(0.001)
    return thread.ident
for _ in range(100):
    dead = run(first)
    if any(libc.malloc(size) == state for _ in range(200)): break
else: sys.exit('its state was never to be had')
words = (Word * (size // 8)).from_address(state)
for index in range(list(words).index(dead)): words[index] = id(spin)
assert run(second) == dead";
    if let Some((_lab, profile)) = run(version, source) {
        assert_through(&profile, &["py::second:", "py::spin:", "builtin_sum"]);
    }
}

cases! {
    a_thread_does_not_get_the_state_of_a_dead_one_on_3_11: after_a_dead_thread(Tool::Python311);
    a_thread_does_not_get_the_state_of_a_dead_one_on_3_14: after_a_dead_thread(Tool::Python314);
}

#[test]
fn frames_in_an_interpreter_that_is_not_read_have_a_reason() {
    require!(root);
    let source = format!(
        "import _interpreters as interpreters
older, newer = interpreters.create(), interpreters.create()
interpreters.run_string(older, {SPIN:?})
interpreters.run_string(newer, f'import _interpreters; _interpreters.run_string({{older}}, \"spin()\")')"
    );
    let Some((_lab, profile)) = run(Tool::Python313, &source) else {
        return;
    };
    let in_sum = ["py::<module>:", "unreadable-frame", "builtin_sum"];
    assert_through(&profile, &in_sum);
    assert_eq!(
        profile.samples_through(&in_sum),
        profile.samples_through(&["builtin_sum"])
    );
}

#[test]
fn a_function_with_no_table_of_lines_has_no_line() {
    require!(root);
    let source = "spin.__code__ = spin.__code__.replace(co_linetable=b'')\nspin()";
    let Some((lab, _)) = run(Tool::Python312, source) else {
        return;
    };
    let recording = marks::open(&lab);
    let functions = recording
        .samples()
        .flat_map(|it| it.frames())
        .filter_map(Function::of);
    let lines: Vec<_> = functions
        .filter(|it| it.name == "spin")
        .map(|it| it.line)
        .collect();
    assert!(
        lines.len() >= 50 && lines.iter().all(|&it| it == 0),
        "{lines:?}"
    );
}

#[test]
fn a_greenlet_is_a_whole_stack_of_its_own() {
    require!(root);
    let source = "import site; site.main()
from greenlet import greenlet
def task():
    while True: spin(0.002); home.switch()
home, other = greenlet.getcurrent(), greenlet(task)
def resume(depth): sorted([depth - 1], key=resume) if depth else other.switch()
for turn in range(200): resume(turn % 5)";
    let Some((_lab, profile)) = run(Tool::Greenlet, source) else {
        return;
    };
    assert_through(&profile, &["py::task:", "py::spin:"]);
    for other in ["py::resume:", "Py_RunMain", "unreadable-frame"] {
        assert_eq!(profile.samples_through(&[other, "py::spin:"]), 0);
    }
    let [cut, total] = ["cut", "total"].map(|it| profile.number(&format!("/samples/{it}")));
    assert!(20 * cut <= total, "{:#}", profile.report["cuts"]);
}

fn unsupported(version: Tool, text: &str) {
    let Some((lab, profile)) = run(version, "spin()") else {
        return;
    };
    assert_through(
        &profile,
        &["_PyEval_EvalFrameDefault", "[unknown: unsupported-runtime]"],
    );
    assert_eq!(profile.samples_through(&["py::"]), 0);
    let hint = format!("jitsym does not read CPython {text}");
    for outcome in [profile.outcome, lab.jitsym(&["report"]).success()] {
        assert!(outcome.stderr.contains(&hint), "{outcome}");
    }
}

cases! {
    an_old_version_gets_a_reason: unsupported(Tool::Python39, "3.9");
    a_free_threaded_build_gets_a_reason: unsupported(Tool::PythonFreeThreaded, "3.14");
}

#[test]
fn an_unsupported_build_falls_back_on_its_perf_map() {
    require!(root);
    let source = "sys.activate_stack_trampoline('perf')\ndef mapped(): spin()\nmapped()";
    let Some((_lab, profile)) = run(Tool::PythonFreeThreaded, source) else {
        return;
    };
    assert_through(&profile, &["py::mapped:", "py::spin:"]);
    assert_eq!(
        profile.samples_through(&["py::mapped:", "unsupported-runtime"]),
        0
    );
}

#[test]
fn a_pretender_with_looping_structures_costs_only_its_own_names() {
    require!(root, "cc");
    let (lab, python) = (Lab::new(), tool!(Tool::Python312));
    lab.write("hot.py", HOT);
    lab.write(
        "pretender.c",
        include_str!("../../workloads/c/pretend_python.c"),
    );
    lab.shell(
        "for v in 10 11 12; do cc -Wall -Werror -O1 -rdynamic -DMINOR=$v -o p$v pretender.c; done",
    );
    let script = r#"for p in ./p1?; do $p & done; "$0" hot.py 1; wait"#;
    let python = python.to_string_lossy();
    let profile = Recorder::start(&lab, &["-F", "499", "--", "sh", "-c", script, &python]).finish();
    assert_through(&profile, &["py::driver:", "py::hot_a:"]);
    for comm in ["p10", "p11", "p12"] {
        let with = |word: &str| {
            profile.samples(|it: &Stack| {
                it.comm == comm && it.frames.iter().any(|it| it.contains(word))
            })
        };
        assert!(
            with("unreadable-frame") >= 20 && with("py::") == 0,
            "{comm}: {}",
            profile.outcome
        );
    }
    assert_eq!(profile.number("/samples/lost"), 0);
}
