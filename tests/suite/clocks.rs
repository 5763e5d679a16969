//! Whatever clock a dump uses, the user sets no option.

use jitsym_tests::scenarios::{reuse, turns};
use jitsym_tests::{Session, require};

/// The child never flushes, so it stays until its buffer has been read.
fn in_time_namespace(file: &str) {
    let inner = reuse(file).steps;
    let profile = Session::profile(&format!(
        "unshare time; fork {{ say START $pid; {inner}; sleep 500 }}; join"
    ));
    profile.judge().assert_right(0..3);
    profile.assert_no_file_warning();
}

fn implausible(clock: &str) {
    reuse(&format!("dump clock={clock}"))
        .check()
        .warning_about(".dump");
}

cases! {
    cycle_counts: turns("dump clock=tsc").check().assert_no_file_warning();
    cycle_counts_in_a_buffered_dump: reuse("dump clock=tsc write=stdio").check();
    a_dump_in_a_time_namespace: in_time_namespace("dump");
    a_buffered_dump_in_a_time_namespace: in_time_namespace("dump write=stdio");
    a_map_in_a_time_namespace: in_time_namespace("map");
    nanoseconds_flagged_as_cycle_counts_warn_once: implausible("false-tsc");
    wall_clock_times_warn_once: implausible("wall");
    times_of_zero_warn_once: implausible("zero");
}

#[test]
fn implausible_times_from_before_attaching_fall_back_to_file_order() {
    require!(root);
    let before = "open dump clock=wall; load 0; load 1; load 2 at=0x100";
    let profile = Session::profile_after(before, "spin 1 100; spin 2 100");
    profile.judge().assert_right(1..3);
    profile.warning_about(".dump");
}
