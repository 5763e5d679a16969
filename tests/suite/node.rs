//! Real Node.

use jitsym_tests::{Lab, NODE_HOT, Process, Profile, Recorder, Stack, eventually, require};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("hot.js", NODE_HOT);
    lab
}

/// Starts Node, and waits until it has had the CPU time to optimise its hot functions.
fn warm_node(lab: &Lab, flag: &str) -> Process {
    let node = lab.spawn_urgent(lab.command("node").args([flag, "hot.js", "100"]));
    node.await_stdout("START");
    let cpu_nanoseconds = || {
        let text = std::fs::read_to_string(format!("/proc/{}/schedstat", node.pid()));
        text.ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    let warm = cpu_nanoseconds().expect("Node is running") + 500_000_000;
    eventually("Node to warm up", || {
        cpu_nanoseconds().filter(|now| *now > warm)
    });
    node
}

fn record_command(flag: &str) {
    require!(root, "node");
    let lab = Lab::new();
    // The hot functions run twenty times as long as Node took to start, which depends on the machine.
    let run = "const { user, system } = process.cpuUsage();
               driver(Math.max(3, (20 * (user + system)) / 1e6));";
    lab.write("hot.js", [NODE_HOT, run].concat());
    let arguments = ["record", "-F", "999", "--", "node", flag, "hot.js", "0"];
    let mut command = lab.jitsym_command(&arguments);
    let mut record = lab.spawn_urgent(&mut command);
    Profile::read(&lab, record.finish().success()).assert_hot();
    let report = lab.jitsym(&["report"]).success().stdout;
    let [a, b] = ["hot_a", "hot_b"].map(|name| report.find(name));
    assert!(a.is_some() && a < b, "{report}");
}

/// Node is killed, so what it has not flushed never reaches its file.
fn attach(flag: &str) {
    require!(root, "node");
    let lab = lab();
    let node = warm_node(&lab, flag);
    let pid = node.pid().to_string();
    let profile = Recorder::start(&lab, &["--pid", &pid, "--duration", "2"]).finish();
    profile.assert_hot();
    let version =
        |stack: &Stack, name| stack.user_frames().last().is_some_and(|f| f.contains(name));
    let any = profile.samples(|stack| version(stack, "hot_a "));
    let interpreted_or_baseline = ["~hot_a ", "^hot_a "];
    let stale = profile.samples(|stack| interpreted_or_baseline.iter().any(|n| version(stack, n)));
    assert!(stale * 20 < any, "{stale} of {any} are not optimised code");
    let [named, total] = ["/samples/named", "/samples/total"].map(|at| profile.number(at));
    assert!(named * 100 >= total * 99, "{:#}", profile.report["unnamed"]);
}

fn top(flag: &str) {
    require!(root, "node");
    let lab = lab();
    let node = warm_node(&lab, flag);
    let arguments = [
        "top",
        "--pid",
        &node.pid().to_string(),
        "--batch",
        "-n",
        "2",
    ];
    let shown = lab
        .spawn_urgent(&mut lab.jitsym_command(&arguments))
        .finish()
        .success()
        .stdout;
    for name in ["hot_a", "hot_b"] {
        assert_eq!(shown.matches(name).count(), 2, "once a refresh:\n{shown}");
    }
}

cases! {
    record_names_the_hot_functions_from_the_map: record_command("--perf-basic-prof");
    record_names_the_hot_functions_from_the_dump: record_command("--perf-prof");
    attaching_names_earlier_code_from_the_map: attach("--perf-basic-prof");
    attaching_names_the_unflushed_version_from_the_dump: attach("--perf-prof");
    top_names_earlier_code_from_the_map: top("--perf-basic-prof");
    top_names_unflushed_code_from_its_first_refresh: top("--perf-prof");
}
