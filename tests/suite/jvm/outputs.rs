//! Java's methods in each view and export.

use std::collections::BTreeSet;

use jitsym_tests::{Profile, Recorder, eventually, require};
use serde_json::{Value, json};

use super::{judge, with_jvm};
use crate::marks;
use crate::runtimes::{Bench, assert_exported, java_17, java_bench};

const DESCRIBES_ALL: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
const HOT_A: &str = "Hot.hot_a(int, int)";
/// The line of Hot.java on which `hot_a` spends its time.
const BODY: u64 = 10;

fn record(options: &str) -> Option<(Bench, Profile)> {
    let java = java_17()?;
    let bench = java_bench(&java).command(java, &format!("{options} Hot"));
    let outcome = bench.under_jitsym("record -F 999");
    let profile = Profile::read(&bench.lab, outcome);
    Some((bench, profile))
}

/// The only row of `hot_a`, which has three times the samples of `hot_b`'s.
fn hot_row(profile: &Profile) -> &Value {
    let [a, b] = [HOT_A, "Hot.hot_b(int, int)"].map(|name| match profile.rows(name)[..] {
        [row] => row,
        _ => panic!("{name} is not one row of {:#}", profile.report["functions"]),
    });
    let ratio = a["total"]
        .as_f64()
        .zip(b["total"].as_f64())
        .map(|(a, b)| a / b);
    assert!(ratio.is_some_and(|it| (2.0..4.5).contains(&it)), "{a} {b}");
    a
}

#[test]
fn methods_files_and_tiers_reach_every_view_and_export() {
    require!(root, "perf", "gzip");
    let Some((Bench { lab, .. }, profile)) = record("-XX:CompileCommand=dontinline,Hot::hot_*")
    else {
        return;
    };
    let row = hot_row(&profile);
    assert_eq!(
        (&row["file"], &row["line"]),
        (&json!("Hot.java"), &json!(BODY))
    );
    assert!(row["tiers"].to_string().contains("tier4"), "{row}");
    let reader = json!({"runtime": "JVM", "version": "17", "supported": true});
    assert_eq!(profile.report["processes"][0]["reader"], reader);

    let listing = lab.jitsym(&["annotate", "hot_a"]).success().stdout;
    assert!(
        listing.contains("imul") && listing.contains("0x41c64e6d"),
        "{listing}"
    );
    let listing = lab.jitsym(&["annotate", "Hot.main"]).success().stdout;
    assert!(listing.contains("sink = driver("), "{listing}");

    assert_exported(&lab, &profile, "Hot.hot_a");
}

#[test]
fn an_inlined_method_shares_its_row_and_is_a_leaf_where_the_jvm_describes_every_instruction() {
    require!(root);
    with_jvm(java_17(), "Calls.java", DESCRIBES_ALL, |jvm| {
        let profile = judge::check_calls(jvm);
        let [row] = profile.rows("Calls.leaf(int, int)")[..] else {
            panic!("leaf is not one row of {:#}", profile.report["functions"]);
        };
        assert_eq!(row["inlined"], false);
        let recording = marks::open(jvm.lab);
        let leaves = recording
            .samples()
            .filter_map(|it| it.frames().next()?.inlined().next());
        let inlined =
            leaves.filter(|(name, source)| name.contains("Calls.leaf(") && source.is_some());
        assert!(inlined.count() > 0, "{row}");
    });
}

#[test]
fn compiled_code_has_the_names_that_the_jvm_itself_gives_it() {
    require!(root);
    let at_exit = "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-UseCodeCacheFlushing";
    let Some((bench, _)) = record(&format!("-Xcomp -XX:TieredStopAtLevel=1 {at_exit}")) else {
        return;
    };
    let map = bench.lab.shell("cat /tmp/perf-*.map");
    let number = |it: &str| u64::from_str_radix(&it[2..], 16).expect("a number");
    let lines = map
        .lines()
        .map(|line| line.splitn(3, ' ').collect::<Vec<_>>());
    let lines: Vec<_> = lines
        .map(|it| (number(it[0])..number(it[0]) + number(it[1]), it[2]))
        .collect();
    let (recording, mut names) = (marks::open(&bench.lab), BTreeSet::new());
    for frame in recording.samples().flat_map(|it| it.frames()) {
        let theirs = lines
            .iter()
            .find(|(range, _)| range.contains(&frame.address()));
        if let (Some((_, theirs)), Ok(ours)) = (theirs, frame.name())
            && *theirs != "Interpreter"
        {
            assert_eq!(ours, *theirs);
            names.insert(ours);
        }
    }
    assert!(names.len() >= 30, "{names:#?}");
}

#[test]
fn a_snapshot_of_unchanged_code_is_no_new_version() {
    require!(root);
    let Some(java) = java_17() else { return };
    let compiles = "-Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Hot::hot_*";
    let bench = java_bench(&java).command(&java, &format!("{compiles} Hot"));
    let (_jvm, pid) = bench.start();
    let recorder = Recorder::start(&bench.lab, &["--no-read-memory", "--pid", &pid]);
    let jcmd = java.with_file_name("jcmd");
    bench.lab.shell(&format!(
        "for turn in 1 2 3; do {} {pid} Compiler.perfmap; done",
        jcmd.display()
    ));
    recorder.interrupt();
    let second = bench.lab.jitsym(&["annotate", "hot_a", "--version", "2"]);
    second.assert_error(&["from 1 to 1"]);
}

#[test]
fn ps_and_top_name_a_jvm_that_is_running_in_a_container() {
    require!(root, "unshare");
    let Some(java) = java_17() else { return };
    let Bench { lab, .. } = java_bench(&java);
    // The container has the JVM at a path that the host lacks.
    let script = r#"mkdir jdk; mount --bind "${0%/bin/*}" jdk; exec jdk/bin/java -Xint Hot 600"#;
    let mut command = lab.command("unshare");
    command.args("--pid --mount-proc --kill-child sh -ec".split(' '));
    let contained = lab.spawn(command.arg(script).arg(java));
    assert_eq!(contained.await_stdout("START"), "START 1");

    let listing = lab.jitsym(&["ps", "--json"]).success().stdout;
    let listing: Value = serde_json::from_str(&listing).expect("it is JSON");
    let process = &listing["processes"][0];
    assert_eq!(
        json!([
            process["reader"]["version"],
            process["names_from"],
            process["switches"]
        ]),
        json!(["17", ["memory"], []])
    );
    let mut top = lab.spawn(&mut lab.jitsym_command(&["top", "--batch", "-d", "0.5"]));
    eventually("top to name hot_a", || {
        top.stdout().contains("hot_a").then_some(())
    });
    top.signal(libc::SIGINT);
    top.finish().success();
}
