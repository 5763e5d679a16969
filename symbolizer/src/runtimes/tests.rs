//! What holds across runtimes.

use proptest::prelude::*;

use super::jvm::is_jvm;
use super::testing::{assert_splits, process};
use super::*;
use crate::profile::{Cut, JitFile, JitFormat, Reason, TierClass};

#[test]
fn runtimes_are_recognised_by_their_binaries() {
    for (binaries, expected) in [
        ("node,libc.so.6", "Node.js"),
        ("node (deleted)", "Node.js"),
        ("node_exporter", ""),
        ("deno", "Deno"),
        ("chrome,libgallium-25.so", "Chromium,Mesa llvmpipe"),
        ("bun", "Bun"),
        ("python3.13t", "CPython"),
        ("uwsgi,libpython3.12.so.1.0", "CPython"),
        ("python3,_libwasmtime.so", "wasmtime,CPython"),
        ("python3,swrast_dri.so", "CPython,Mesa llvmpipe"),
        ("game,swrast_dri.so", "Mesa llvmpipe"),
        ("launcher,libjvm.so", "JVM"),
        ("app,libcoreclr.so", ".NET"),
        ("mono-sgen", "Mono"),
        ("beam.smp", "Erlang"),
        ("julia,libjulia.so.1", "Julia"),
        ("php-fpm8.2", "PHP"),
        ("ruby3.3", "Ruby"),
        ("nginx,libluajit-5.1.so.2", "LuaJIT"),
        ("qemu-aarch64-static", "QEMU"),
        ("qemu-system-x86_64", "QEMU"),
        ("qemu-img", ""),
        ("postgres", "PostgreSQL"),
        ("gnome-shell,libmozjs-115.so.0", "SpiderMonkey"),
        ("dart", "Dart"),
        ("bash,libc.so.6", ""),
    ] {
        let process = process(binaries);
        let found: Vec<_> = recognise_all(&process).map(|r| r.name).collect();
        assert_eq!(found.join(","), expected, "{binaries}");
        assert_eq!(recognise(&process).map(|r| r.name), found.first().copied());
    }
}

#[test]
fn the_thread_name_counts_only_when_no_binary_is_known() {
    let mut wrapper = process("bash");
    wrapper.comm = "java".into();
    assert!(recognise(&wrapper).is_none());
    wrapper.binaries.clear();
    assert_eq!(recognise(&wrapper).map(|r| r.name), Some("JVM"));
    assert!(!is_jvm(&wrapper));
}

#[test]
fn quirks_follow_the_runtime() {
    assert!(is_jvm(&process("node,libjvm.so")));
    assert!(!is_jvm(&process("java,libjvm.so,libj9vm29.so")));
    assert!(is_user_mode_qemu("qemu-execve-aarch64"));
    assert!(!is_user_mode_qemu("qemu-system-aarch64"));
    for (program, expected) in [
        ("qemu-arm", FramePointers::Absent),
        ("luajit", FramePointers::Absent),
        ("node", FramePointers::Kept),
        ("cat", FramePointers::Optional),
    ] {
        assert_eq!(conventions(&process(program)).frame_pointers, expected);
    }
}

#[test]
fn ambiguous_names_stay_whole_outside_their_runtime() {
    for name in ["$m:f/2", "julia_set_2", "f+0x10", "*f", "int a.f(int)"] {
        for runtime in [None, Some(&v8::NODE)] {
            assert_eq!(split(name, runtime), JitName::new(name));
        }
    }
}

#[test]
fn an_embedded_runtime_is_read_beside_the_main_one() {
    let table = [
        ("py::f:/a.py", "f|/a.py||interpreter"),
        ("fs_variant_whole", "fs_variant_whole||||shared"),
    ];
    for runtime in RUNTIMES {
        assert_splits(Some(runtime), &table);
    }
}

#[test]
fn tiers_sort_from_interpreted_to_optimized() {
    let tiers =
        ["~", "^", "+", "*"].map(|mark| split(&format!("JS:{mark}f a:1"), None).tier.unwrap());
    assert!(tiers.is_sorted());
    assert_eq!(tiers[1].class(), TierClass::Baseline);
}

#[test]
fn a_map_and_a_dump_may_spell_one_function_differently() {
    for (map_name, dump_name, same) in [
        ("f", "f", true),
        ("f", "g", false),
        ("f", "f2", false),
        ("$m:f/2", "m:f/2", true),
        ("$m:f/2", "m:f/3", false),
        ("JS:*a", "JS:*a\nb x.js:1:2", true),
        ("JS:^f a.js:1:2", "JS:*f a.js:1:2", false),
        ("a_b", "a\nb", true),
        ("int a.B.f(int)", "La/B;f(I)I", true),
        ("int a.B.f(long)", "La/B;f(I)I", false),
        ("A:Run (int)", "Run", true),
        ("main+0x8", "main", true),
        ("guest-0x10", "guest-0x20", false),
    ] {
        assert_eq!(same_function(map_name, dump_name), same, "{map_name}");
    }
}

fn shortfall(samples: u64, cut: u64, unnamed: &[(Reason, u64)]) -> Shortfall {
    let unnamed = unnamed.iter().copied().collect();
    Shortfall {
        samples,
        cuts: [(Cut::JitFrame, cut)].into(),
        unnamed,
    }
}

fn hint(process: &Process, shortfall: &Shortfall) -> Option<String> {
    Hint::in_one_line(&hints(process, shortfall))
}

fn with_switches(binaries: &str, switches: &[&str]) -> Process {
    Process {
        switches: switches.iter().map(|&switch| switch.into()).collect(),
        ..process(binaries)
    }
}

#[test]
fn no_hint_prescribes_what_is_on_or_cannot_apply() {
    let unnamed = |reason| shortfall(100, 0, &[(reason, 50)]);
    let cut = |cause| Shortfall {
        cuts: [(cause, 50)].into(),
        ..shortfall(100, 0, &[])
    };
    let (java, kept) = ("java,libjvm.so", "-XX:+PreserveFramePointer");
    let node = ["--perf-basic-prof", "--interpreted-frames-native-stack"];
    for (binaries, switches, shortfall) in [
        (java, &[kept][..], cut(Cut::JitFrame)),
        (java, &[kept], cut(Cut::UnreadCode)),
        (java, &["--ask-jvm"], unnamed(Reason::NotAnnounced)),
        (java, &["--ask-jvm"], unnamed(Reason::NoJitFile)),
        ("node", &node, unnamed(Reason::NotAnnounced)),
        ("ruby", &["--yjit-perf"], cut(Cut::JitFrame)),
    ] {
        let [off, on] =
            [&[], switches].map(|it| hint(&with_switches(binaries, it), &shortfall).unwrap());
        assert!(
            off.contains(switches[0]) && !on.contains(switches[0]),
            "{off}\n{on}"
        );
    }
    for old in ["python3.11", "uwsgi,libpython3.9.so.1.0", "python2.7"] {
        let line = hint(&process(old), &shortfall(100, 0, &[])).unwrap();
        assert!(line.contains("3.10") && !line.contains("-X perf"), "{line}");
    }
    for (cause, remedy) in [
        (Cut::StackTooLarge, "--stack-size"),
        (Cut::TooDeep, "no switch helps"),
        (Cut::OtherStack, "no switch helps"),
        (Cut::NoUnwindData, ".eh_frame"),
    ] {
        let line = hint(&process(java), &cut(cause)).unwrap();
        assert!(
            line.contains(remedy) && !line.contains("frame-pointer") && !line.contains(kept),
            "{line}"
        );
    }
}

#[test]
fn every_remedy_is_short() {
    for runtime in RUNTIMES {
        let texts = [
            Some(runtime.switch),
            runtime.missing_code,
            runtime.whole_stacks,
        ];
        for text in texts.into_iter().flatten() {
            assert!(text.len() <= 105, "{text}");
        }
    }
}

#[test]
fn processes_with_the_same_trouble_share_one_hint() {
    let of = |(binaries, unnamed)| {
        hints(
            &process(binaries),
            &shortfall(100, 0, &[(Reason::NoJitFile, unnamed)]),
        )
    };
    let all = [("node", 90), ("java", 80), ("node", 70), ("node", 60)].map(of);
    let lines = Hint::once_each(all.concat());
    let starts: Vec<_> = lines
        .iter()
        .map(|[missing, _]| missing.split_once(" of").unwrap().0)
        .collect();
    assert_eq!(
        starts,
        ["node (pid 42, and 2 more): 90%", "java (pid 42): 80%"]
    );
}

#[test]
fn a_hint_gives_the_share_the_cause_and_the_remedy() {
    for (binaries, reason, cause, remedy) in [
        ("node", Reason::NoJitFile, "writes no", "--perf-basic-prof"),
        (
            "node",
            Reason::EmptyJitFile,
            "lists no",
            "--perf-basic-prof",
        ),
        ("node", Reason::NotAnnounced, "not cover", "-only-functions"),
        ("java", Reason::NoJitFile, "--ask-jvm", "jcmd 42 "),
        ("java", Reason::NotAnnounced, "snapshot", "--ask-jvm"),
        ("dotnet", Reason::NotAnnounced, "not cover", "Granularity=2"),
        (
            "python3,_libwasmtime.so",
            Reason::NoJitFile,
            "for wasmtime",
            "--profile=",
        ),
        ("toy", Reason::NoJitFile, "writes no", "turn on"),
        ("toy", Reason::RefusedJitFile, "trusted", "owned by"),
        ("toy", Reason::Uncertain, "changed", "write a jitdump"),
        ("toy", Reason::NotReadYet, "being read", "longer"),
        ("toy", Reason::OverLimit, "more code", "--max-symbols"),
        ("toy", Reason::NoSymbol, "no symbol", "debug symbols"),
        ("toy", Reason::KernelSymbolsHidden, "kallsyms", "CAP_SYSLOG"),
    ] {
        let process = process(binaries);
        let line = hint(&process, &shortfall(200, 0, &[(reason, 120)])).unwrap();
        let start = format!("{} (pid 42): 60% of samples", process.comm);
        assert!(line.starts_with(&start), "{line}");
        assert!(line.contains(cause) && line.contains(remedy), "{line}");
    }
}

#[test]
fn missing_jit_names_outrank_a_stripped_binary_and_cut_stacks_are_added() {
    let unnamed = [(Reason::NoSymbol, 100), (Reason::NoJitFile, 30)];
    let line = hint(&process("java"), &shortfall(100, 25, &unnamed)).unwrap();
    for part in [
        "30% of samples",
        "25% of stacks",
        "-XX:+PreserveFramePointer",
    ] {
        assert!(line.contains(part), "{line}");
    }
}

#[test]
fn python_hears_of_its_switch_until_it_writes_a_file() {
    let (mut python, healthy) = (process("python3"), shortfall(100, 0, &[]));
    assert!(hint(&python, &healthy).unwrap().contains("-X perf "));
    python.jit_files.push(JitFile {
        path: "/tmp/perf-42.map".into(),
        format: JitFormat::PerfMap,
        bytes_read: 30,
        loads: 1,
        damaged: 0,
        written: None,
    });
    assert_eq!(hint(&python, &healthy), None);
}

#[test]
fn small_shortfalls_get_no_hint() {
    for quiet in [
        Shortfall::default(),
        shortfall(10, 10, &[(Reason::NoJitFile, 10)]),
        shortfall(30, 4, &[(Reason::NoJitFile, 4)]),
        shortfall(
            1000,
            90,
            &[(Reason::NotAnnounced, 40), (Reason::NoSymbol, 400)],
        ),
    ] {
        assert_eq!(hint(&process("node"), &quiet), None, "{quiet:?}");
    }
}

#[test]
fn a_hint_is_one_line_whatever_the_process_is_called() {
    let line = hint(&process("a\nb"), &shortfall(u64::MAX, u64::MAX, &[])).unwrap();
    assert!(line.starts_with("a\\nb (pid 42): 100% of stacks"), "{line}");
}

/// Names put together from the pieces that the splitters look for, and from any characters.
fn names() -> impl Strategy<Value = String> {
    let pieces = "JS:|Eval:|*|o+|'|py::|stub|<1>| [|] |[PreJIT]|::|:|:1|$|L|;|(|)|V|[|julia_|_1|JIT$|\
                  TRACE-1|TRACE_1|$1|+0x1|[JIT] |@|Ion: | (|JSC-FTL: |-1|-liftoff|-CodeInfoPrologue| |/|.|é";
    let piece = prop_oneof![
        9 => prop::sample::select(pieces.split('|').collect::<Vec<_>>()).prop_map(String::from),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 1..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn every_name_has_a_function(name in names()) {
        for runtime in RUNTIMES.iter().copied().map(Some).chain([None]) {
            prop_assert!(!split(&name, runtime).function.is_empty());
        }
        prop_assert!(!same_function(&name, "unrelated"));
    }
}
