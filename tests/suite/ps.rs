//! `jitsym ps`, in a pid namespace that holds only the test's processes.

use std::path::Path;

use jitsym_tests::{Jit, Lab, Process, jitsym_path, require, test_jit_path};
use serde_json::{Value, json};

/// Starts a program as a user without privileges. setpriv keeps root's until the exec, so the build
/// directory may be closed to that user.
pub(crate) fn unprivileged(lab: &Lab, program: &Path, arguments: &[&str]) -> Process {
    let mut command = lab.command("setpriv");
    command.args(["--reuid=4321", "--regid=4321", "--clear-groups"]);
    lab.spawn(command.arg(program).args(arguments))
}

fn entry<'a>(list: &'a Value, pid: &str) -> &'a Value {
    let mut entries = list.as_array().into_iter().flatten();
    let found = entries.find(|entry| entry["pid"].as_u64() == pid.parse().ok());
    found.unwrap_or_else(|| panic!("no pid {pid} in {list:#}"))
}

#[test]
fn files_damage_containers_and_switches_are_listed() {
    require!(root);
    let lab = Lab::isolated();
    let steps =
        r"open map; open dump; load 0; load 1 at=0x100; raw map nonsense\n; load 2 at=0x200";
    let both = Jit::named(&lab, "both\u{1b}[2J", steps);
    let planted = Jit::start(&lab, "node /tmp/perf-$pid.map fifo; open dump");
    let _bare = Jit::start(&lab, "");
    let mut outer = Jit::start(&lab, "");
    outer.send("unshare pid mount; fork { tmpfs /tmp; open map; load 0; say inside $outer; wait }");
    let inside = outer.said("inside");
    // It has Node's name, and nothing for a reader.
    lab.shell("cp /bin/sh node");
    let node = lab.spawn(
        lab.command(lab.path("node"))
            .args(["-c", "echo START $$; read end"]),
    );
    let silent = node.await_stdout("START").replace("START ", "");

    let listing = lab.jitsym(&["ps", "--json"]).success();
    assert_eq!(listing.stderr, "");
    let listing: Value = serde_json::from_str(&listing.stdout).unwrap();
    assert_eq!(
        (&listing["version"], &listing["unseen"]),
        (&json!(1), &json!([]))
    );
    let processes = &listing["processes"];
    assert_eq!(processes.as_array().unwrap().len(), 4, "{listing:#}");
    let files = |pid: &str, fields: &[&str]| {
        let files = entry(processes, pid)["jit_files"]
            .as_array()
            .unwrap()
            .iter();
        let pick = |file: &Value| {
            fields
                .iter()
                .map(|&field| file[field].clone())
                .collect::<Value>()
        };
        files.map(pick).collect::<Value>()
    };
    assert_eq!(
        files(&both.pid, &["format", "symbols", "damaged", "complete"]),
        json!([["jitdump", 3, 0, true], ["perf-map", 3, 1, true]])
    );
    assert_eq!(
        files(&planted.pid, &["size", "problem"]),
        json!([
            [40, null],
            [null, "not used: it is a FIFO, not a regular file"]
        ])
    );
    assert_eq!(
        files(&inside, &["path", "symbols"]),
        json!([["/tmp/perf-1.map", 1]])
    );
    assert_eq!(entry(processes, &inside)["inner_pid"], 1);
    let silent_node = entry(processes, &silent);
    assert_eq!(silent_node["runtime"], "Node.js");
    let switch = silent_node["switches"][0]["switch"].as_str().unwrap();
    assert!(switch.contains("--perf-basic-prof"), "{switch}");

    let text = lab.jitsym(&["ps"]).success().stdout;
    for expected in [
        r"both\u{1b}[2J",
        "(output is off)",
        "damage at offset",
        &format!("Node.js (pid {silent}), {switch}"),
    ] {
        assert!(text.contains(expected), "no `{expected}` in:\n{text}");
    }
    assert!(!text.contains('\u{1b}'));
}

#[test]
fn a_user_sees_their_own_processes_and_is_told_of_the_rest() {
    require!(root, "setpriv");
    let lab = Lab::isolated();
    let empty = lab.jitsym(&["ps"]).success().stdout;
    assert!(empty.starts_with("No process"), "{empty}");

    let roots = Jit::start(&lab, "open map; load 0");
    let steps = "open dump; load 0; unlink dump; say START $pid; wait";
    let users = unprivileged(&lab, &test_jit_path(), &["run", steps]);
    let pid = users.await_stdout("START").replace("START ", "");

    let outcome = unprivileged(&lab, &jitsym_path(), &["ps", "--json"])
        .finish()
        .success();
    let listing: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(listing["processes"].as_array().unwrap().len(), 1);
    assert_eq!(
        entry(&listing["processes"], &pid)["jit_files"][0]["symbols"],
        1
    );
    assert_eq!(entry(&listing["unseen"], &roots.pid)["reason"], "denied");
    let [warning] = outcome.warnings()[..] else {
        panic!("{outcome}");
    };
    assert!(warning.contains(&format!("test-jit {}", roots.pid)) && warning.contains("sudo"));
}

#[test]
fn a_process_whose_only_file_is_refused_is_listed_with_the_reason() {
    require!(root);
    let lab = Lab::isolated();
    let script = "umask 77; exec 3>/tmp/perf-$$.map; \
                  exec setpriv --reuid=4321 sh -c 'echo pid $$; read line'";
    let holder = lab.spawn(lab.command("sh").args(["-c", script]));
    let pid = holder.await_stdout("pid ").replace("pid ", "");
    let listing = lab.jitsym(&["ps", "--json"]).success().stdout;
    let listing: Value = serde_json::from_str(&listing).unwrap();
    let problem = &entry(&listing["processes"], &pid)["jit_files"][0]["problem"];
    assert!(problem.to_string().contains("uid 4321"), "{listing:#}");
}
