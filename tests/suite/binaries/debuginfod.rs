//! Debug files from elfutils' debuginfod, on the loopback address, during a run and after it.

use std::net::TcpListener;

use jitsym_tests::{Lab, Outcome, Process, Profile, Recorder, Stack, eventually, require};

use super::{CHAIN, lab_with_chain, record};

/// `chain` is stripped, and `served` holds its debug file.
fn lab() -> Lab {
    let lab = lab_with_chain("-g -Wl,--build-id=0x0123456789abcdef");
    lab.shell("mkdir served; objcopy --only-keep-debug chain served/chain.debug; strip chain");
    lab
}

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let url = format!("http://{}", listener.local_addr().expect("it is bound"));
    (listener, url)
}

/// debuginfod listens on every address, so it gets a network of its own. jitsym joins that.
fn serve(lab: &Lab) -> Process {
    let script =
        "busybox ip link set lo up; echo $$; exec debuginfod -v -d :memory: -p 8002 -F served";
    let server = lab.spawn(lab.command("unshare").args(["--net", "sh", "-ec", script]));
    let mut find = beside(lab, &server, "debuginfod-find");
    find.args(["debuginfo", "0123456789abcdef"])
        .env("DEBUGINFOD_CACHE_PATH", lab.path("probe"));
    eventually("the server to have the file", || {
        lab.shell("rm -rf probe");
        lab.spawn(&mut find).finish().status.success().then_some(())
    });
    server
}

fn beside(
    lab: &Lab,
    server: &Process,
    program: impl AsRef<std::ffi::OsStr>,
) -> std::process::Command {
    let mut command = lab.command("nsenter");
    command
        .args(["--net", "--target", &server.await_stdout("")])
        .arg(program);
    command.env("DEBUGINFOD_URLS", "http://127.0.0.1:8002");
    command
}

fn jitsym_beside(lab: &Lab, server: &Process, arguments: &str) -> Outcome {
    let mut command = beside(lab, server, jitsym_tests::jitsym_path());
    lab.spawn(command.args(arguments.split(' ')))
        .finish()
        .success()
}

fn named(folded: &str) -> u64 {
    let stacks = Stack::parse(folded).into_iter();
    stacks
        .filter(|stack| stack.user_frames().ends_with(CHAIN))
        .map(|stack| stack.count)
        .sum()
}

const EXPORT: &str = "export --format folded -o -";

fn export(lab: &Lab) -> String {
    lab.jitsym(&Vec::from_iter(EXPORT.split(' ')))
        .success()
        .stdout
}

#[test]
fn a_recording_gets_names_from_a_server_and_gdbs_cache_gets_the_file() {
    require!(root, "gcc", "debuginfod", "busybox");
    let lab = lab();
    let server = serve(&lab);
    jitsym_beside(&lab, &server, "record -F 999 -- ./chain 1500");
    // With neither the program nor the cache, names can come only from the recording.
    lab.shell(
        "cmp debuginfod/0123456789abcdef/debuginfo served/chain.debug; rm -r debuginfod chain",
    );
    assert!(named(&export(&lab)) >= 700, "{}", export(&lab));
}

#[test]
fn an_export_supplies_names_afterwards_and_then_from_the_cache() {
    require!(root, "gcc", "debuginfod", "busybox");
    let lab = lab();
    assert!(record(&lab, &[], "./chain").rows("leaf").is_empty());
    lab.shell("rm chain");
    let folded = jitsym_beside(&lab, &serve(&lab), EXPORT).stdout;
    assert!(named(&folded) >= 100, "{folded}");
    assert_eq!(export(&lab), folded);
}

#[test]
fn a_report_supplies_names_from_the_same_build_only() {
    require!(root, "gcc");
    let lab = lab();
    let outcome = record(&lab, &[], "./chain").outcome;
    lab.shell("gcc -O2 program.c -o chain");
    assert_eq!(named(&export(&lab)), 0);
    lab.shell("gcc -O2 -Wl,--build-id=0x0123456789abcdef program.c -o chain");
    Profile::read(&lab, outcome).assert_mostly("chain", CHAIN);
}

#[test]
fn a_server_that_never_answers_holds_up_no_sample() {
    require!(root, "gcc");
    let (lab, (_listener, url)) = (lab(), listener());
    let mut command = lab.jitsym_command(&["record", "-F", "999", "--", "./chain", "400"]);
    let profile = Recorder::adopt(&lab, lab.spawn(command.env("DEBUGINFOD_URLS", url))).finish();
    let is_unnamed = |stack: &Stack| {
        stack
            .frames
            .last()
            .is_some_and(|it| it.contains("no-symbol chain+"))
    };
    assert!(profile.samples(is_unnamed) >= 200, "{:#?}", profile.stacks);
}

#[test]
fn a_file_of_another_build_is_refused() {
    require!(root, "gcc");
    let lab = lab();
    record(&lab, &[], "./chain");
    lab.shell("mkdir -p buildid/0123456789abcdef; gcc -O2 -g program.c -o buildid/0123456789abcdef/debuginfo");
    let mut report = lab.jitsym_command(&["report"]);
    report.env(
        "DEBUGINFOD_URLS",
        format!("file://{}", lab.path("").display()),
    );
    let outcome = lab.spawn(&mut report).finish().success();
    let text = outcome.stdout + &outcome.stderr;
    assert!(
        text.contains("another build id") && !text.contains("leaf"),
        "{text}"
    );
}
