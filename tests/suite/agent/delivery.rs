//! What a backend gets when all goes well.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use jitsym_tests::tools::Tool;
use jitsym_tests::{Agent, Lab, eventually, jitsym_path, require, tool};

use super::backends::{Backend, Receiver};
use super::requests::{Row, cpu};
use super::{agent_command, recorded, spinner};
use crate::runtimes::Bench;

/// By the kind of profile.
fn totals(rows: &[Row]) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for row in rows {
        *totals.entry(row.kind.clone()).or_default() += row.value;
    }
    totals
}

fn now() -> u64 {
    let time = SystemTime::now().duration_since(UNIX_EPOCH);
    time.expect("it is after 1970").as_nanos() as u64
}

/// Node has no flags, and Julia's only names are in its jitdump. Returns what the backend has.
fn two_runtimes(backend: &impl Backend) -> Option<Vec<Row>> {
    let (node, julia) = (Tool::Node.find_or_skip()?, Tool::Julia.find_or_skip()?);
    let bench = Bench::with(&["node/hot.js", "julia/hot.jl"])
        .env("ENABLE_JITPROFILING", "1")
        .env("JITDUMPDIR", "/tmp")
        .env("JULIA_DEPOT_PATH", "/tmp/depot:")
        .env("OPENBLAS_NUM_THREADS", "1")
        .command(julia, "--startup-file=no hot.jl");
    let (lab, (_julia, _)) = (&bench.lab, bench.start());
    let node = lab.spawn(
        lab.command(node)
            .args(["hot.js", "100"])
            .env("TOKEN", "hunter2"),
    );
    node.await_stdout("START ");
    let (began, flags) = (now(), "--interval 1 --off-cpu");
    let agent = Agent::start(lab, &mut agent_command(lab, &backend.url(), flags));

    for (runtime, kind, file) in [("nodejs", "v8js", "/hot.js"), ("julia", "julia", "/hot.jl")] {
        for function in ["hot_a", "hot_b"] {
            let row = backend.await_row(function, |row| {
                let has_line = row.frame("driver").is_some_and(|it| it.line > 0);
                let is_its = row.label("process.runtime.name") == runtime;
                is_its && row.is_cpu() && row.frames[0].name == function && has_line
            });
            assert_eq!(row.frames[0].labels["profile.frame.type"], kind);
            assert!(row.frame("driver")?.file.ends_with(file), "{row:?}");
            let libc = row
                .frames
                .iter()
                .find(|it| it.binary.ends_with("/libc.so.6"));
            let libc = libc.expect("the stack is whole");
            assert_eq!(libc.labels["profile.frame.type"], "native");
            let build_id = &libc.labels["process.executable.build_id.gnu"];
            assert!(
                lab.shell(&format!("readelf -n {}", libc.binary))
                    .contains(build_id)
            );
        }
    }
    assert_eq!(agent.get("/healthz").0, "HTTP/1.0 200 OK");
    let ending = agent.terminate();
    assert_eq!((ending.dropped, ending.outcome.warnings()), (0, vec![]));

    lab.jitsym(&["export", "-o", "all.otlp"]).success();
    let exported = Receiver::start("200")?.decode(&lab.path("all.otlp"));
    assert_eq!(cpu(&exported), recorded(lab));
    let has_all = |rows: &Vec<Row>| totals(rows) == totals(&exported);
    let rows = eventually("the recording's totals", || {
        Some(backend.rows()).filter(has_all)
    });
    let waits = bench.report(&["--event", "off-cpu"]);
    let microseconds = (totals(&rows)["off_cpu:nanoseconds::"] + 500) / 1000;
    assert_eq!(waits["event"]["total"], microseconds);
    for row in &rows {
        assert!(began < row.times[0] && row.times[1] < now(), "{row:?}");
        assert_eq!(row.labels.contains_key("jitsym.wait"), !row.is_cpu());
        assert_eq!([row.label("process.pid"), row.label("thread.id")], [""; 2]);
    }
    assert!(!format!("{rows:?}").contains("hunter2"));
    Some(rows)
}

/// Each has its own pids and host name, and the same program under the same pid.
fn two_hosts(backend: &impl Backend) {
    let hosts = ["alpha", "beta"].map(|name| {
        let lab = Lab::isolated();
        let script = format!(
            "hostname {name}; exec \"$0\" agent -F 499 --interval 0.5 -o profile.jitsym --otlp {}",
            backend.url()
        );
        let (jit, mut command) = (spinner(&lab), lab.command("unshare"));
        command
            .args(["--uts", "sh", "-ec", &script])
            .arg(jitsym_path());
        (Agent::start(&lab, &mut command), jit, lab, name)
    });
    for (agent, _jit, lab, name) in hosts {
        let is_its = |row: &Row| row.label("host.name") == name;
        backend.await_row(name, |row| is_its(row) && row.frame("gen_00").is_some());
        agent.terminate();
        let total = recorded(&lab);
        eventually("its total, and no other's", || {
            (cpu(backend.rows().iter().filter(|row| is_its(row))) == total).then_some(())
        });
    }
}

cases! {
    a_decoder_gets_the_hot_functions_and_the_totals_of_the_recording:
        Receiver::start("200").and_then(|it| two_runtimes(&it));
    two_hosts_stay_apart: Receiver::start("200").inspect(two_hosts);
}

#[cfg(feature = "full")]
cases! {
    a_collector_gets_them_too_and_passes_them_on:
        super::backends::Collector::start().and_then(|collector| {
            let taken = totals(&two_runtimes(&collector)?);
            let agrees = || (totals(&collector.next.rows()) == taken).then_some(());
            eventually("the decoder to agree", || agrees().map(Some))
        });
    two_hosts_stay_apart_in_a_collector: super::backends::Collector::start().inspect(two_hosts);
}

#[test]
fn the_variables_are_enough_and_sigterm_sends_what_is_left() {
    require!(root);
    let Some(receiver) = Receiver::start("200") else {
        return;
    };
    let lab = Lab::new();
    let mut jit = jitsym_tests::Jit::start(&lab, "open map; load 0");
    let mut command =
        lab.jitsym_command(&["agent", "--interval=600", "--with-ids", "--pid", &jit.pid]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url() + "/base");
    command.env(
        "OTEL_EXPORTER_OTLP_HEADERS",
        "X-Scope-OrgID=a, Authorization=Bearer%20b",
    );
    command
        .env("OTEL_RESOURCE_ATTRIBUTES", "team=on%20call")
        .env("OTEL_SERVICE_NAME", "shop");
    let agent = Agent::start(&lab, &mut command);
    jit.run("spin 0 500");
    assert!(receiver.exchanges().is_empty());
    let ending = agent.terminate();
    assert!(
        ending.outcome.stderr.contains(" at 19 Hz "),
        "{}",
        ending.outcome
    );
    let row = receiver.await_row("its code", |row| row.frame("gen_00").is_some());
    assert_eq!(cpu(&receiver.rows()), ending.samples);
    let labels = ["team", "service.name", "process.pid", "thread.id"].map(|it| row.label(it));
    assert_eq!(labels, ["on call", "shop", &jit.pid, &jit.pid]);
    let details = &receiver.exchanges()[0].details;
    assert_eq!(details["path"], "/base/v1development/profiles");
    let names = [
        "content-type",
        "content-encoding",
        "x-scope-orgid",
        "authorization",
    ];
    let expected = ["application/x-protobuf", "gzip", "a", "Bearer b"];
    assert_eq!(names.map(|it| &details["headers"][it]), expected);
}

#[test]
fn a_recording_is_sent_later_and_a_refusal_is_an_error() {
    require!(root);
    let (node, lab) = (tool!(Tool::Node), Lab::new());
    let Some(receiver) = Receiver::start("503,200,404") else {
        return;
    };
    lab.write("hot.js", jitsym_tests::NODE_HOT);
    lab.jitsym(&["record", "--", &node.to_string_lossy(), "hot.js", "0.5"])
        .success();
    let send = || lab.jitsym(&["export", "--otlp", &receiver.url()]);
    send().success();
    receiver.await_row("its code", |row| row.frame("hot_a").is_some());
    assert_eq!(cpu(&receiver.rows()), recorded(&lab));
    send().assert_error(&["404", "check the address", "has taken 0 of"]);
}

/// `script` makes `output` a file that cannot be written.
fn pushes_go_on(script: &str) {
    let Some(receiver) = Receiver::start("200") else {
        return;
    };
    let lab = Lab::new();
    let holder = lab.spawn(
        lab.command("sh")
            .args(["-ec", &format!("{script}; echo ready; read line")]),
    );
    holder.await_stdout("ready");
    let (jit, url) = (spinner(&lab), receiver.url());
    let flags = [
        "agent",
        "--interval=0.2",
        "-o",
        "output",
        "--otlp",
        &url,
        "--pid",
        &jit.pid,
    ];
    let mut agent = Agent::start(&lab, &mut lab.jitsym_command(&flags)).process;
    receiver.await_row("its code", |row| row.frame("gen_00").is_some());
    agent.signal(libc::SIGTERM);
    let outcome = agent.finish();
    assert_eq!(outcome.status.code(), Some(1), "{outcome}");
    assert!(
        outcome.warnings()[0].starts_with("cannot write output"),
        "{outcome}"
    );
    assert!(outcome.stderr.contains(" 0 dropped"), "{outcome}");
}

cases! {
    the_pushes_go_on_when_the_disk_is_full: pushes_go_on("ln -s /dev/full output");
    and_when_the_recording_stalls: pushes_go_on("mkfifo output; exec 3<>output; head -c 65536 /dev/zero >&3");
}
