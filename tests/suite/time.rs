//! An address changes hands, and each sample keeps the name of its own moment.

use jitsym_tests::scenarios::{map_change, reuse, snapshots, turns};
use jitsym_tests::{Lab, Session, require};

/// Each generation's loop lies in code that an earlier one held.
fn partial_overlaps(format: &str) {
    let profile = Session::profile(&format!(
        "open {format}; load 0 at=0x100; spin 0 100
         load 1 at=0x140; spin 1 100
         load 2 at=0x100; spin 2 100
         load 3 at=0x160 size=0x40; spin 3 100
         load 4 size=0x300; spin 4 100
         load 5 at=0x300; load 6 at=0x200; spin 5 100; spin 6 100"
    ));
    profile.judge().assert_right(0..7);
}

fn earlier_history(format: &str) {
    let before = format!("open {format}; load 0; load 1 at=0x40; load 2");
    let profile = Session::profile_after(&before, "spin 2 100; load 3; spin 3 100");
    profile.judge().assert_right(2..4);
}

fn announced_at_exit(format: &str) {
    let steps = format!("open {format}; load 0 to=none; spin 0 1500; announce 0");
    Session::profile(&steps).judge().assert_right([0]);
}

cases! {
    eight_functions_take_turns_in_a_map: turns("map").check();
    eight_functions_take_turns_in_a_dump: turns("dump").check();
    map_lines_written_with_writev: reuse("map write=writev").check();
    map_lines_written_with_pwrite: reuse("map write=pwrite").check();
    map_lines_written_with_pwritev: reuse("map write=pwritev").check();
    map_lines_appended: reuse("map append").check();
    map_lines_appended_with_pwrite_which_ignores_its_offset: reuse("map append write=pwrite").check();
    a_map_reopened_for_each_line: reuse("map write=reopen").check();
    dump_records_written_with_writev: reuse("dump write=writev").check();
    dump_records_written_with_pwrite: reuse("dump write=pwrite").check();
    partial_overlaps_in_a_map: partial_overlaps("map");
    partial_overlaps_in_a_dump: partial_overlaps("dump");
    before_attaching_the_later_line_wins: earlier_history("map");
    before_attaching_the_later_record_wins: earlier_history("dump");
    a_line_written_at_exit_names_earlier_samples: announced_at_exit("map");
    a_record_written_at_exit_names_earlier_samples: announced_at_exit("dump");
    a_map_is_truncated: map_change("truncate map").check();
    a_map_is_overwritten_in_place: map_change("open map overwrite").check();
    a_map_is_unlinked_and_still_written: map_change("unlink map").check();
    a_map_is_unlinked_and_made_anew: map_change("unlink map; open map").check();
    a_map_is_replaced_by_snapshots: snapshots(0).check();
}

#[test]
fn a_dump_is_started_again() {
    require!(root);
    let steps = "open dump; flood 9; load 0; spin 0 200; open dump; load 1; spin 1 200";
    Session::profile(steps).judge().assert_right(0..2);
}

#[test]
fn a_line_takes_the_time_of_the_write_that_completes_it() {
    require!(root);
    let profile = Session::profile(
        r"open map; load 0; raw map 100000000000\s100\sgen_; spin 0 150
          load 1 to=none; raw map 01\n; spin 1 150",
    );
    profile.judge().assert_right(0..2);
}

#[test]
fn moved_code_takes_its_name_along() {
    require!(root);
    let profile = Session::profile(
        "open dump; load 0; load 1 at=0x100; spin 0 100; spin 1 100
         move 0 at=0x100; spin 0 100; load 2; spin 2 100; move 0 at=0x200; spin 0 100",
    );
    profile.judge().assert_right(0..3);
    assert_eq!(profile.rows("gen_00").len(), 1);
}

#[test]
fn a_map_is_read_only_once() {
    require!(root);
    let lab = Lab::new();
    let session = Session::start(&lab, "open map; for g 0 5 { load $g }", &[]);
    let (pid, path) = (session.jit.pid.clone(), session.jit.map_path());
    let profile = session.finish("for g 5 10 { load $g; spin $g 30 }");
    let files = &profile.process(&pid)["jit_files"];
    assert_eq!(files.as_array().unwrap().len(), 1, "{files:#}");
    assert_eq!(files[0]["path"], path);
    assert_eq!(files[0]["loads"], 10);
    assert_eq!(files[0]["bytes_read"], 10 * 24);
}

#[test]
fn the_age_of_a_snapshot_is_shown() {
    require!(root);
    let lab = Lab::new();
    let session = Session::start(&lab, "open map; load 0; close map; sleep 1200", &[]);
    let aged = format!("{} (last written ", session.jit.map_path());
    session.finish("spin 0 100").judge().assert_right([0]);
    let report = lab.jitsym(&["report"]).success().stdout;
    assert!(report.contains(&aged), "{report}");
}
