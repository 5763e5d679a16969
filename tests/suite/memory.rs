//! Names go by address, whatever holds the code and whichever file gives them.

use jitsym_tests::{Lab, Session, require};

/// Generation 0 runs again after more code has been written, which takes an mprotect under `wx`.
fn held_in(memory: &str) {
    let profile = Session::profile_after(
        &format!("memory {memory}; open map; open dump; load 0 to=map; load 1 at=0x100 to=dump"),
        "spin 0 60; spin 1 60; load 2 at=0x200 to=map; load 3 at=0x300 to=dump
         for g 0 4 { spin $g 60 }",
    );
    profile.judge().assert_right(0..4);
    let profile = Session::profile(&format!(
        "memory {memory}; open map; load 0; load 1 at=0x100; spin 0 60; load 2; spin 1 60; spin 2 60"
    ));
    profile.judge().assert_right(0..3);
}

fn library_over(format: &str) {
    let profile = Session::profile(&format!(
        "open {format}; load 0; spin 0 100; library 1; spin 1 100
         memory anon; load 2; spin 2 100"
    ));
    profile.judge().naming(1, "library_spin").assert_right(0..3);
}

/// The file still lists the old code, and has nothing to say of the library.
fn library_before_attaching(format: &str) {
    let profile =
        Session::profile_after(&format!("open {format}; load 0; library 1"), "spin 1 100");
    profile.judge().naming(1, "library_spin").assert_right([1]);
}

cases! {
    anonymous_memory: held_in("anon");
    shared_memory: held_in("shared");
    a_memfd: held_in("memfd");
    a_file: held_in("file code.bin");
    memory_that_mprotect_toggles: held_in("wx");
    a_library_over_mapped_code_has_its_own_names: library_over("map");
    a_library_over_dumped_code_has_its_own_names: library_over("dump");
    a_library_that_covered_mapped_code_before_attaching: library_before_attaching("map");
    a_library_that_covered_dumped_code_before_attaching: library_before_attaching("dump");
}

#[test]
fn a_dump_and_a_map_fill_each_others_gaps_and_share_rows() {
    require!(root);
    let profile = Session::profile(
        "open map; open dump; load 0; load 1 at=0x100 to=map; load 2 at=0x200 to=dump
         load 3 at=0x300 to=map; for g 0 4 { spin $g 80 }; announce 3 to=dump; spin 3 80
         load 4 to=map; spin 4 80; load 5 to=dump; spin 5 80",
    );
    profile.judge().assert_right(0..6);
    for name in ["gen_00", "gen_03"] {
        assert_eq!(profile.rows(name).len(), 1, "{name}");
    }
}

/// jitsym is held up, so it comes to read the function's bytes when other code has their place.
#[test]
fn code_that_is_replaced_before_it_is_read_keeps_its_callers_and_gets_no_other_bytes() {
    require!(root);
    let lab = Lab::new();
    let mut session = Session::start(&lab, "", &[]);
    session.recorder.process.pause();
    let steps = "open map; load 0; spin 0 100; load 1 at=0x84 size=0x20 to=none";
    session.jit.run(steps);
    session.recorder.process.signal(libc::SIGCONT);
    session.recorder.await_named(0);
    session.finish("").judge().assert_right([0]);
    lab.jitsym(&["annotate", "gen_00"])
        .assert_error(&["none of its code", "jitdump"]);
}

/// .NET 10 fails in the middle of its second record, and goes on with the map alone.
#[test]
fn a_dead_dump_does_not_hide_the_map() {
    require!(root);
    let half_a_record = r"\x00\x00\x00\x00\x50\x00\x01\x00\x01\x00\x00\x00\x00\x00\x00\x00\x01";
    let profile = Session::profile(&format!(
        "open map; open dump; load 0; raw dump {half_a_record}; close dump
         spin 0 100; load 1 at=0x100; spin 1 100; load 2; spin 2 100"
    ));
    profile.judge().assert_right(0..3);
    assert_eq!(profile.rows("gen_00").len(), 1);
    profile.warning_about(".dump");
}
