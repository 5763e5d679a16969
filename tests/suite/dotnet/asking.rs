//! `--ask-dotnet`, on real processes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jitsym_tests::{Process, Profile, Recorder, eventually, require};

use super::{bench, newest};
use crate::marks::{self, Marks};
use crate::runtimes::{Bench, commonest, totals};

fn record(bench: &Bench, flags: &[&str]) -> Profile {
    Recorder::start(&bench.lab, flags).finish()
}

fn await_name(bench: &Bench, name: &str) {
    eventually(name, || {
        let report = bench.lab.jitsym(&["report", "--limit", "0"]).stdout;
        report.contains(name).then_some(())
    });
}

/// Asks `pid`, and goes on until the recording has `name`.
fn record_until(bench: &Bench, pid: &str, name: &str) -> Profile {
    let recorder = Recorder::start(&bench.lab, &["--ask-dotnet", "--pid", pid]);
    await_name(bench, name);
    recorder.interrupt()
}

/// The warning that asking `pid` ends in.
fn refusal(bench: &Bench, pid: &str) -> String {
    let mut record = bench
        .lab
        .jitsym_command(&["record", "--ask-dotnet", "--pid", pid]);
    let mut record = bench.lab.spawn(&mut record);
    let warning = record.await_stderr("cannot ask .NET");
    record.signal(libc::SIGINT);
    record.finish();
    warning
}

fn in_tmp(process: &Process, name: &str) -> PathBuf {
    format!("/proc/{}/root/tmp/{name}", process.pid()).into()
}

/// The JIT files among the entries of `folder`, and among what those lead to. Version 8 never closes
/// a dump, so an empty file does not count.
fn jit_files(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder)
        .expect("the process lives")
        .flatten();
    let entries =
        entries.filter(|entry| std::fs::metadata(entry.path()).is_ok_and(|it| it.len() > 0));
    let paths = entries.map(|entry| std::fs::read_link(entry.path()).unwrap_or(entry.path()));
    let names = paths.map(|path| path.to_string_lossy().into_owned());
    names
        .filter(|name| name.contains(".map") || name.contains(".dump"))
        .collect()
}

/// Its output is off again, and nothing is left behind.
#[track_caller]
fn assert_as_before(process: &Process) {
    assert_eq!(jit_files(in_tmp(process, "")), [""; 0]);
    eventually("the files to be closed", || {
        jit_files(format!("/proc/{}/fd", process.pid()))
            .is_empty()
            .then_some(())
    });
}

fn running(dotnet: Option<PathBuf>) {
    let Some(dotnet) = dotnet else { return };
    let bench = bench(&dotnet, "Hot");
    let (process, pid) = bench.start();
    let unasked = record(&bench, &["-F", "499", "--pid", &pid, "--duration", "1"]);
    let advice = "run jitsym with --ask-dotnet";
    assert!(
        unasked.outcome.stderr.contains(advice),
        "{}",
        unasked.outcome
    );
    assert!(bench.lab.jitsym(&["ps"]).stdout.contains(advice));
    assert_as_before(&process);

    // The second run must make it list its code again.
    for _ in 0..2 {
        let profile = record_until(&bench, &pid, "hot_b");
        assert!(
            profile.samples_through(&["Hot::Main", "Hot::driver", "Hot::hot_a"]) > 0,
            "{}",
            commonest(&profile.stacks)
        );
        assert_eq!(profile.outcome.warnings(), [""; 0]);
        assert_as_before(&process);
    }
}

fn churn(dotnet: Option<PathBuf>) {
    let Some(dotnet) = dotnet else { return };
    let bench = bench(&dotnet, "Churn");
    let mut command = bench.lab.command("env");
    command
        .args(bench.variables())
        .arg(dotnet)
        .args(["Churn.dll", "250", "6"]);
    let await_listing = || await_name(&bench, "<Main>b__0");
    marks::attach_and(
        &bench.lab,
        &mut command,
        "1999",
        &["--ask-dotnet"],
        await_listing,
    );
    let mut tenants = BTreeMap::<_, BTreeSet<_>>::new();
    let marks = Marks::of(&bench.lab, |sample| {
        let is_job = |name: &str| name.contains("::job");
        let Some(job) = sample.frames().find(|it| it.name().is_ok_and(is_job)) else {
            return Ok(false);
        };
        let truth = sample.thread_name();
        tenants
            .entry(job.address())
            .or_default()
            .insert(truth.to_owned());
        match job
            .name()
            .is_ok_and(|name| name.contains(&format!("::{truth}(")))
        {
            true => Ok(true),
            false => Err(format!("it is not {truth}")),
        }
    });
    // Those from before the request have no name.
    marks.assert_none_wrong(500, 50);
    let reused = tenants.into_values().filter(|it| it.len() > 1).flatten();
    assert!(
        BTreeSet::from_iter(reused).len() >= 20,
        "few methods shared an address"
    );
}

cases! {
    version_10_is_named_only_on_request_and_left_as_it_was: running(newest());
    collected_methods_keep_their_names_on_10: churn(newest());
}

#[cfg(feature = "full")]
cases! {
    version_8_is_named_only_on_request_and_left_as_it_was: running(super::version_8());
    collected_methods_keep_their_names_on_8: churn(super::version_8());
}

#[test]
fn a_process_in_a_container_is_asked_as_its_own_user_wherever_its_files_are() {
    require!(root, "unshare", "setpriv");
    let Some(dotnet) = newest() else { return };
    let bench = bench(&dotnet, "Hot");
    let script = "mount -t tmpfs -o mode=700,uid=4321 none /tmp && cp Hot.* /tmp && cd /tmp && \
        install -d -o 4321 'other place' maps sdk && mount --bind $DOTNET_ROOT sdk && \
        export TMPDIR='/tmp/other place' DOTNET_PerfMapJitDumpPath=/tmp/maps && \
        exec setpriv --reuid=4321 --regid=4321 --clear-groups sdk/dotnet Hot.dll 1000";
    let mut unshare = bench.lab.command("env");
    unshare.args(bench.variables());
    unshare.args([
        "unshare",
        "--pid",
        "--net",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        script,
    ]);
    let container = bench.lab.spawn(&mut unshare);
    assert_eq!(container.await_stdout("START"), "START 1");

    let ps = bench.lab.jitsym(&["ps", "--json"]).success().stdout;
    let ps: serde_json::Value = serde_json::from_str(&ps).unwrap();
    let profile = record_until(&bench, &ps["processes"][0]["pid"].to_string(), "hot_b");
    assert!(totals(&profile.report, ["hot_a", "hot_b"])[0] > 0.0);
    assert_eq!(
        profile.report["processes"][0]["jit_files"][0]["path"],
        "/tmp/maps/perf-1.map"
    );
    assert_eq!(jit_files(in_tmp(&container, "maps")), [""; 0]);
}

#[test]
fn output_that_the_user_has_turned_on_stays_on() {
    require!(root);
    let Some(dotnet) = newest() else { return };
    let bench = bench(&dotnet, "Hot").env("DOTNET_PerfMapEnabled", "3");
    let (process, pid) = bench.start();
    record_until(&bench, &pid, "hot_b");
    let map = [format!("/tmp/perf-{pid}.map")];
    assert_eq!(jit_files(format!("/proc/{}/fd", process.pid())), map);
}

#[test]
fn a_process_that_is_stopped_is_left_as_it_was() {
    require!(root);
    let Some(dotnet) = newest() else { return };
    let bench = bench(&dotnet, "Hot");
    let (process, pid) = bench.start();
    let flags = ["--ask-dotnet", "--pid", &pid];

    process.pause();
    let stopped = [&["record", "--duration", "0.1"][..], &flags].concat();
    assert!(bench.lab.jitsym(&stopped).stderr.contains("no samples"));
    process.signal(libc::SIGCONT);
    // A map that it had made meanwhile would be in the way now.
    let recorder = Recorder::start(&bench.lab, &flags);
    await_name(&bench, "hot_b");

    process.pause();
    assert_eq!(recorder.interrupt().outcome.warnings(), [""; 0]);
    process.signal(libc::SIGCONT);
    assert_as_before(&process);
}

#[test]
fn a_process_that_cannot_be_asked_gets_a_warning_with_the_remedy() {
    require!(root);
    let Some(dotnet) = newest() else { return };
    let mut bench = bench(&dotnet, "Hot");
    for (variable, value, words) in [
        (
            "DOTNET_PerfMapJitDumpPath",
            "/nowhere",
            "could not create a file in /nowhere",
        ),
        (
            "DOTNET_EnableDiagnostics",
            "0",
            "drop DOTNET_EnableDiagnostics=0",
        ),
    ] {
        bench = bench.env(variable, value);
        let (_process, pid) = bench.start();
        let warning = refusal(&bench, &pid);
        assert!(warning.contains(words), "{warning}");
    }
}

#[test]
fn what_is_planted_in_its_tmp_is_neither_followed_nor_overwritten() {
    require!(root);
    let Some(dotnet) = newest() else { return };
    let bench = bench(&dotnet, "Hot");
    let (process, pid) = bench.start();

    bench.lab.write("precious", "kept");
    let map = in_tmp(&process, &format!("perf-{pid}.map"));
    std::os::unix::fs::symlink(bench.lab.path("precious"), &map).unwrap();
    for _link_and_then_file in 0..2 {
        assert!(refusal(&bench, &pid).contains("it would overwrite"));
        assert_eq!(std::fs::read(&map).unwrap(), b"kept");
        std::fs::remove_file(&map).unwrap();
        std::fs::write(&map, "kept").unwrap();
    }
    std::fs::remove_file(map).unwrap();

    let name = bench
        .lab
        .shell(&format!("cd /tmp && echo dotnet-diagnostic-{pid}-*"));
    let socket = in_tmp(&process, name.trim());
    std::fs::remove_file(&socket).unwrap();
    let _impostor = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    assert!(refusal(&bench, &pid).contains("another process listens"));
}

#[cfg(feature = "full")]
#[test]
fn a_single_file_program_is_asked_for_its_precompiled_methods_too() {
    require!(root);
    let Some(dotnet) = super::version_8() else {
        return;
    };
    let script = "cp $DOTNET_ROOT/sdk/*/Microsoft.NET.HostModel.dll . && \
        sh build.sh Bundle -r:Microsoft.NET.HostModel.dll -nowarn:1701 && \
        $DOTNET_ROOT/dotnet Bundle.dll $DOTNET_ROOT/packs/*.Host.*/*/runtimes/*/native/singlefilehost Churn";
    let bench = bench(&dotnet, "Churn");
    bench.lab.write("bundle.sh", script);
    // With tiers, the precompiled code that is hot would soon be replaced.
    let bench = bench
        .build("sh", "bundle.sh")
        .env("DOTNET_TieredCompilation", "0")
        .command("single/Churn", "1 6");
    let (process, pid) = bench.start();
    for _ in 0..2 {
        let profile = record_until(&bench, &pid, "PreJIT");
        let stacks = commonest(&profile.stacks);
        assert!(
            profile.samples_through(&["Churn::Live(", "::job"]) > 0,
            "{stacks}"
        );
        assert_eq!(profile.outcome.warnings(), [""; 0]);
        assert_as_before(&process);
    }
}
