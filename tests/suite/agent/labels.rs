//! The labels of services and containers.

use jitsym_tests::{Agent, Lab, require};

use super::agent_command;
use super::backends::{Backend, Receiver};
use crate::cgroup::Cgroup;
use crate::runc;
use crate::runtimes::Bench;

const PYTHON: &str = "/usr/bin/python3";

#[test]
fn a_service_goes_by_its_own_name_or_its_unit() {
    require!(root);
    let unit = format!("shop@{}.service", std::process::id());
    let (Some(group), Some(receiver)) = (Cgroup::new(&unit), Receiver::start("200")) else {
        return;
    };
    let bench = Bench::with(&["python/hot.py"]);
    let lab = &bench.lab;
    let _services = ["", "OTEL_SERVICE_NAME=checkout"].map(|variable| {
        let group = group.path();
        let script = format!("echo 0 >{group}/cgroup.procs; {variable} exec {PYTHON} hot.py 100");
        lab.spawn(lab.command("sh").args(["-ec", &script]))
    });
    let _agent = Agent::start(lab, &mut agent_command(lab, &receiver.url(), ""));
    for service in ["shop", "checkout"] {
        let row = receiver.await_row(service, |row| {
            row.label("service.name") == service && row.frame("hot_a").is_some()
        });
        let keys = ["systemd.unit.name", "process.runtime.name", "thread.name"];
        assert_eq!(keys.map(|it| row.label(it)), [&unit, "cpython", "python3"]);
        assert!(
            row.label("process.runtime.version").starts_with("3."),
            "{row:?}"
        );
    }
}

#[test]
fn a_process_in_a_real_container_has_its_id_its_pod_and_its_script() {
    require!(root, "runc");
    let id = format!("c0ffee{:06x}{}", std::process::id(), "7b".repeat(26));
    let pod = "5b2e9c1a-7d3f-4e60-9a8b-0c1d2e3f4a5b";
    let group = Cgroup::new(&format!("node-{}", std::process::id()));
    let (Some(group), Some(receiver)) = (group, Receiver::start("200")) else {
        return;
    };
    let lab = Lab::isolated();
    let agent = Agent::start(&lab, &mut agent_command(&lab, &receiver.url(), ""));
    lab.write("ranker.py", include_str!("../../workloads/python/hot.py"));
    let container = runc::Container {
        cgroup: (&group, &format!("kubepods/burstable/pod{pod}/{id}")),
        files: "cp ranker.py root/srv/",
        arguments: &[PYTHON, "/srv/ranker.py", "100"],
        is_privileged: false,
    };
    let container = container.start(&lab);
    assert_eq!(container.await_stdout("START"), "START 1");
    let row = receiver.await_row("its code", |row| row.frame("hot_a").is_some());
    let keys = ["container.id", "k8s.pod.uid", "service.name"];
    assert_eq!(keys.map(|it| row.label(it)), [&id, pod, "ranker.py"]);
    assert_eq!(row.frame("hot_a").unwrap().file, "/srv/ranker.py");

    // From the fleet's graph to the host.
    agent.terminate();
    let report = lab.jitsym(&["report", "--group-by", "container"]).success();
    assert!(report.stdout.contains(&id[..12]), "{report}");
    lab.jitsym(&["annotate", "hot_a"]).success();
}
