//! `jitsym annotate`, on the test JIT, on Node and on a C program.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt as _;

use jitsym_tests::{Lab, NODE_HOT, Outcome, Session, require};

const PROGRAM: &str = "\
#include <stdlib.h>
#include <time.h>
__attribute__((noinline)) unsigned long mix(unsigned long x) {
    for (int i = 0; i < 1000000; i++) x = x * 6364136223846793005UL + 1;
    return x;
}
__attribute__((noinline)) void never(void) { abort(); }
int main(void) {
    unsigned long x = 1;
    while (clock() < CLOCKS_PER_SEC / 4) x = mix(x);
    if (x == 0) never();
}
";

fn annotate(lab: &Lab, arguments: &[&str]) -> Outcome {
    lab.jitsym(&[&["annotate"], arguments].concat())
}

/// The samples and the text of each instruction that has samples.
fn sampled(listing: &str) -> Vec<(u64, &str)> {
    let rows = listing.lines().filter(|line| line.get(5..6) == Some("%"));
    let rows = rows.map(|line| (line[6..15].trim().parse().expect("a count"), &line[33..]));
    rows.collect()
}

fn samples(listing: &str) -> u64 {
    sampled(listing).iter().map(|(count, _)| count).sum()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

fn chmod(lab: &Lab, name: &str, mode: u32) {
    fs::set_permissions(lab.path(name), Permissions::from_mode(mode)).expect("it is ours");
}

#[test]
fn each_version_shows_the_code_that_ran_at_a_reused_address() {
    require!(root);
    let lab = Lab::new();
    let profile = Session::start(&lab, "", &[]).finish(
        r"open dump debug=before
          load 0 name=toil size=0x40; spin 0 50
          load 1 name=toil size=0x80; spin 1 200
          load 2 name=retoil\x1b[2J size=0x100; spin 2 50",
    );
    let hottest = annotate(&lab, &["toil"]).success();
    assert_has(
        &hottest.stdout,
        &[
            "Version 2 of 2",
            "128 bytes",
            "--version N",
            "program.toy:20",
            "jne     +0x40",
        ],
    );
    assert_has(
        &hottest.stderr,
        &["/src/generated/program.toy is not on this machine"],
    );
    let busiest = sampled(&hottest.stdout)
        .into_iter()
        .max()
        .expect("a sample")
        .1;
    assert!(
        ["imul    rax,rax", "dec     rdi", "jne     +0x40"].contains(&busiest),
        "{hottest}"
    );

    let first = annotate(&lab, &["toil", "--version", "1", "--syntax", "att"]).success();
    assert_has(
        &first.stdout,
        &["64 bytes", "imul    %rax,%rax", "jne     +0x20"],
    );
    let all = annotate(&lab, &["toil", "--all-versions"]).success().stdout;
    assert_eq!(samples(&all), profile.rows("toil")[0]["self"]);
    assert_eq!(
        samples(&all),
        samples(&first.stdout) + samples(&hottest.stdout)
    );

    let unclear = annotate(&lab, &["toi"]);
    assert_eq!((unclear.status.code(), &*unclear.stdout), (Some(1), ""));
    assert_has(
        &unclear.stderr,
        &["2 functions match", "--candidate N", r"retoil\u{1b}[2J"],
    );
    let second = annotate(&lab, &["toi", "--candidate", "2"])
        .success()
        .stdout;
    assert_has(&second, &[r"retoil\u{1b}[2J, 256 bytes"]);

    annotate(&lab, &["toil", "--version", "3"]).assert_error(&["from 1 to 2"]);
    annotate(&lab, &["toi", "--candidate", "3"]).assert_error(&["from 1 to 2"]);
    annotate(&lab, &["no_such_thing"]).assert_error(&["no sampled function"]);
    annotate(&lab, &["toil", "--time", "1000.."]).assert_error(&["filter"]);
}

#[test]
fn node_shows_its_source_unless_that_is_private() {
    require!(root, "node");
    let lab = Lab::new();
    lab.write("hot.js", NODE_HOT);
    chmod(&lab, "hot.js", 0o644);
    let mut command = lab.jitsym_command(&[
        "record",
        "-F",
        "499",
        "--",
        "node",
        "--perf-prof",
        "hot.js",
        "1",
    ]);
    lab.spawn_urgent(&mut command).finish().success();
    let line = "for (let i = 0; i < n; i++)";
    let public = annotate(&lab, &["hot_a"]).success().stdout;
    assert_has(&public, &["*hot_a", "hot.js:3", line, "0x41c64e6d"]);

    chmod(&lab, "hot.js", 0o640);
    let private = annotate(&lab, &["hot_a"]).success();
    assert_has(&private.stderr, &["hot.js is withheld"]);
    assert!(!private.stdout.contains(line), "{private}");
    assert_eq!(sampled(&private.stdout), sampled(&public));
}

#[test]
fn native_code_comes_from_its_binary_only_while_that_is_the_same_build() {
    require!(root, "gcc");
    let lab = Lab::new();
    lab.write("mix.c", PROGRAM);
    chmod(&lab, "mix.c", 0o644);
    let build = |level| {
        let flags = [level, "-g", "-Wl,--build-id", "-o", "program", "mix.c"];
        lab.spawn(lab.command("gcc").args(flags)).finish().success();
    };
    build("-O1");
    lab.jitsym(&["record", "-F", "999", "--", "./program"])
        .success();
    let mix = annotate(&lab, &["mix"]).success().stdout;
    assert_has(&mix, &["mix.c:4  for (int i = 0;", "imul"]);
    let main = ["main", "--candidate", "1"];
    let caller = annotate(&lab, &main).success().stdout;
    assert_has(
        &caller,
        &["; mix\n", "; never\n", "; clock", "mix.c:11  if (x == 0)"],
    );

    build("-O0");
    // The recording kept the hot code, but nothing may be taken from the new binary.
    let kept = annotate(&lab, &["mix"]).success().stdout;
    assert_has(&kept, &["imul"]);
    assert!(!kept.contains("mix.c:4"), "{kept}");
    // This caller is too rarely the leaf for its code to be kept.
    annotate(&lab, &main).assert_error(&["another build"]);
}
