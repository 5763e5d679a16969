//! The processes that parse binaries: their rights, their limits and their failures.

use std::fs;
use std::os::unix::fs::FileExt as _;

use jitsym_tests::{Lab, Recorder, eventually, jitsym_path, require};

use super::{CHAIN, INLINED_CHAIN, lab_with_chain, record, start};
use crate::unwinding::build;

fn children(pid: &str) -> Vec<String> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().map(String::from).collect()
}

/// The pid and the status of a worker that has `chain` open.
fn await_worker(recorder: &Recorder<'_>) -> (String, String) {
    eventually("a worker", || {
        let spawners = children(&recorder.process.pid().to_string());
        spawners
            .iter()
            .flat_map(|spawner| children(spawner))
            .find_map(|pid| {
                let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
                let (maps, status) = (read("maps")?, read("status")?);
                maps.contains("/chain").then_some((pid, status))
            })
    })
}

fn await_name(lab: &Lab, name: &str) {
    eventually(name, || {
        lab.jitsym(&["report"]).stdout.contains(name).then_some(())
    });
}

#[test]
fn a_worker_has_no_rights_and_still_reads_a_private_file() {
    require!(root, "gcc");
    let lab = lab_with_chain("-g");
    lab.shell("chmod 700 chain");
    let (_running, pid) = start(&lab, "./chain 60000");
    let recorder = Recorder::start(&lab, &["--lines", "--pid", &pid]);
    let (worker, status) = await_worker(&recorder);
    for line in [
        "Uid:\t65534\t65534\t65534\t65534",
        "CapPrm:\t0000000000000000",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
    ] {
        assert!(status.contains(line), "{status}");
    }
    let limits = fs::read_to_string(format!("/proc/{worker}/limits")).expect("it is running");
    let is_heap_limit =
        |line: &str| line.starts_with("Max data size") && line.contains("2147483648");
    assert!(limits.lines().any(is_heap_limit), "{limits}");
    await_name(&lab, "stir");
    recorder.interrupt().assert_mostly("chain", INLINED_CHAIN);
    let is_running = || fs::read(format!("/proc/{worker}/maps")).is_ok_and(|maps| !maps.is_empty());
    eventually("the worker to end", || (!is_running()).then_some(()));
}

/// Makes each symbol table of a file claim 12 GiB, in a hole at its end.
fn inflate_symbols(lab: &Lab, name: &str) {
    const CLAIMED: u64 = 12 << 30;
    let bytes = fs::read(lab.path(name)).expect("it was built");
    let table = u64::from_le_bytes(*bytes[40..].first_chunk().expect("a header")) as usize;
    let file = fs::File::options()
        .write(true)
        .open(lab.path(name))
        .expect("it is ours");
    for at in (table..bytes.len())
        .step_by(64)
        .filter(|&at| matches!(bytes[at + 4..at + 8], [2 | 11, 0, 0, 0]))
    {
        file.write_all_at(&CLAIMED.to_le_bytes(), at as u64 + 32)
            .expect("it is writable");
    }
    file.set_len(CLAIMED + bytes.len() as u64)
        .expect("a hole takes no room");
}

#[test]
fn a_binary_over_a_limit_says_so_and_costs_only_its_own_names() {
    require!(root, "gcc", "prlimit");
    let lab = lab_with_chain("");
    // jitsym looks for stdio's variables in any file of this name.
    lab.shell("gcc -O2 -shared -fPIC program.c -o libc.so.6; ln -s libc.so.6 plugin.so");
    inflate_symbols(&lab, "libc.so.6");
    build(
        &lab,
        "gcc",
        include_str!("../../workloads/c/plugins.c"),
        "-O2 -o plugins",
    );
    let mut command = lab.command("prlimit");
    command.arg("--data=1000000000").arg(jitsym_path());
    command.args(["record", "-F", "999", "--", "./plugins", "./chain"]);
    let profile = Recorder::adopt(&lab, lab.spawn(&mut command)).finish();
    profile.assert_mostly("chain", CHAIN);
    let is_over = |frame: &String| frame.starts_with("[unknown: binary-over-limit libc.so.6");
    assert!(
        profile.samples(|stack| stack.frames.iter().any(is_over)) >= 100,
        "{:#?}",
        profile.stacks
    );
    assert!(
        profile
            .warning_about("libc.so.6")
            .contains("over the limit of 256 MiB")
    );
}

#[test]
fn debug_info_that_unpacks_to_gigabytes_costs_only_its_lines() {
    require!(root, "gcc", "objcopy");
    let lab = lab_with_chain("-g -gz");
    let bytes = fs::read(lab.path("chain")).expect("it was built");
    // A compressed section begins with its method, and then its size when unpacked.
    let offset = lab.shell("objdump -h chain | awk '$2 == \".debug_info\" { print $6 }'");
    let offset = usize::from_str_radix(offset.trim(), 16).expect("an offset");
    lab.write(
        "chain",
        [
            &bytes[..offset + 8],
            &(64_u64 << 30).to_le_bytes(),
            &bytes[offset + 16..],
        ]
        .concat(),
    );
    let profile = record(&lab, &["--lines"], "./chain 600");
    profile.assert_mostly("chain", CHAIN);
    assert!(
        profile
            .warning_about("source lines")
            .contains("over the limit")
    );
}

#[test]
fn a_worker_that_dies_costs_no_name() {
    require!(root, "gcc");
    let lab = lab_with_chain("-g");
    let mut recorder = Recorder::start(
        &lab,
        &[
            "--lines",
            "--",
            "sh",
            "-c",
            "./chain 60000 & read line; kill $!; cp chain next; ./next",
        ],
    );
    await_name(&lab, "stir");
    let (worker, _) = await_worker(&recorder);
    // SAFETY: the call has no preconditions. The worker is this test's own, and idle for 30 s more.
    unsafe { libc::kill(worker.parse().expect("a pid"), libc::SIGKILL) };
    recorder.process.send("");
    let profile = recorder.finish();
    let is_named = |stack: &jitsym_tests::Stack| {
        stack.comm == "next" && stack.frames.iter().any(|it| it == "leaf")
    };
    assert!(profile.samples(is_named) >= 100, "{:#?}", profile.stacks);
}

#[test]
fn a_name_that_takes_hours_to_demangle_stays_mangled() {
    require!(root, "gcc");
    let name = format!("_ZN1a{}", "cvT_IN1a".repeat(30));
    let lab = lab_with_chain(&format!("-DLEAF={name}"));
    lab.shell("gcc -O2 -DLEAF=_Z4leafj program.c -o next");
    let profile = record(&lab, &[], "./chain 500; ./next");
    profile.assert_mostly("chain", &["main", "middle", &name]);
    profile.assert_mostly("next", &["main", "middle", "leaf(unsigned int)"]);
    assert!(profile.warning_about("demangle").contains("limit"));
}
