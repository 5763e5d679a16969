//! Files that look the same and are not, and code that is no longer in a file.

use jitsym_tests::{Lab, require};

use super::{attach, lab_with_twins, record, start};
use crate::unwinding::build;

const NO_ID: &str = "-Wl,--build-id=none";

/// Has one process load `plugin.so` twice, with `replace` run in between.
fn reload(flags: &str, replace: &str) {
    require!(root, "gcc", "objcopy");
    let lab = lab_with_twins(&format!("-shared -fPIC {flags}"));
    build(
        &lab,
        "gcc",
        include_str!("../../workloads/c/plugins.c"),
        "-O2 -o plugins",
    );
    let profile = record(
        &lab,
        &[],
        &format!("exec ./plugins 'cp -p one plugin.so' '{replace}'"),
    );
    let [one, two] = ["leaf_one", "leaf_two"]
        .map(|leaf| profile.samples(|stack| stack.user_frames().ends_with(&["middle", leaf])));
    assert!(one.min(two) >= 100, "{:#?}", profile.stacks);
}

cases! {
    a_library_that_is_overwritten_has_new_names: reload("", "cp two plugin.so");
    so_has_one_that_keeps_its_time_and_has_no_build_id: reload(NO_ID, "cp -p two plugin.so");
    so_has_one_that_is_renamed_over: reload(NO_ID, "mv two plugin.so");
}

#[test]
fn a_running_program_keeps_its_names_when_its_file_is_replaced() {
    require!(root, "gcc", "objcopy");
    let lab = lab_with_twins("");
    let (_running, pid) = start(&lab, "./one 20000");
    lab.shell("mv two one");
    attach(&lab, &[&pid]).assert_mostly("one", &["main", "middle", "leaf_one"]);
}

fn lab_with_moved_text() -> Lab {
    let lab = Lab::isolated();
    build(
        &lab,
        "gcc",
        include_str!("../../workloads/c/moved_text.c"),
        "-O2 -Wl,-z,now -o moved",
    );
    lab
}

#[test]
fn text_that_has_moved_to_anonymous_memory_keeps_its_names_and_callers() {
    require!(root, "gcc");
    let lab = lab_with_moved_text();
    record(&lab, &[], "./moved same").assert_mostly("moved", &["main", "leaf"]);
    let (_running, pid) = start(&lab, "./moved same 20000");
    attach(&lab, &[&pid]).assert_mostly("moved", &["main", "leaf"]);
}

#[test]
fn other_code_in_the_place_of_text_does_not_get_its_names() {
    require!(root, "gcc");
    let profile = record(&lab_with_moved_text(), &[], "./moved other");
    profile.assert_mostly("moved", &["[unknown: no-jit-file]"]);
    assert!(profile.rows("leaf").is_empty(), "{:#?}", profile.stacks);
}
