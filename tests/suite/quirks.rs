//! Files as runtimes really write them, damage included.

use jitsym_tests::scenarios::reuse;
use jitsym_tests::{CODE_BASE, Jit, Lab, Profile, Recorder, Session, require};

/// `text` as one word of a script.
fn word(text: impl AsRef<[u8]>) -> String {
    let bytes = text.as_ref().iter();
    bytes.map(|byte| format!(r"\x{byte:02x}")).collect()
}

/// Steps that put generations 0 to `count` in slots of their own without a word, and run them.
fn unannounced(count: u32) -> (String, String) {
    (
        format!("for g 0 {count} {{ load $g at=0x$g00 to=none }}"),
        format!("for g 0 {count} {{ spin $g 60 }}"),
    )
}

fn slot(generation: u64) -> u64 {
    CODE_BASE + generation * 0x100
}

fn clean(file: &str) {
    reuse(file).check().assert_no_file_warning();
}

/// A dump with `between` after its first record, which ends at offset 359.
fn interrupted_dump(between: &str) -> Profile {
    let profile = Session::profile(&format!(
        "open dump; load 0; {between}; load 1 at=0x100; load 2 at=0x200
         for g 0 3 {{ spin $g 80 }}; load 3; spin 3 80"
    ));
    profile.judge().assert_right(0..4);
    profile
}

fn damaged_dump(damage: &[u8]) {
    let profile = interrupted_dump(&format!("raw dump {}", word(damage)));
    let warning = profile.warning_about(".dump");
    assert!(warning.contains("offset 359"), "{warning}");
}

/// The start of a record, with no body.
fn prefix(id: u32, size: u32) -> Vec<u8> {
    [id, size, 0, 0].map(u32::to_le_bytes).concat()
}

cases! {
    a_map_written_in_thirds: clean("map write=split");
    a_map_written_a_byte_at_a_time: clean("map write=bytes");
    a_dump_written_in_thirds: clean("dump write=split");
    a_dump_written_a_byte_at_a_time: clean("dump write=bytes");
    a_big_endian_dump: clean("dump big-endian debug=before");
    monos_header_and_no_marker: clean("dump mono-header no-marker path=jit-$pid.dump");
    javascriptcores_file_name: clean("dump path=jit-77-$pid.dump");
    padding_between_name_and_code: clean("dump padded");
    debug_and_unwind_records_before_the_load: clean("dump debug=before unwind");
    debug_records_after_the_load: clean("dump debug=after");
    node_20s_damaged_debug_records: reuse("dump debug=damaged unwind").check();
    a_close_record_in_mid_file: interrupted_dump("finish").assert_no_file_warning();
    a_record_of_an_unknown_type: interrupted_dump(&format!("raw dump {}", word(prefix(9, 16))));
    a_second_header_in_mid_file: interrupted_dump("header");
    a_record_of_length_zero: damaged_dump(&prefix(0, 0));
    a_record_of_impossible_length: damaged_dump(&prefix(0, u32::MAX));
    stray_bytes_between_records: damaged_dump(&[0xcc; 37]);
}

#[test]
fn repeated_indices_and_loads_without_code() {
    require!(root);
    let profile = Session::profile(
        "open dump; load 0 index=7; load 1 at=0x100 index=7; load 2 at=0x200 no-code
         load 3 at=0x300; for g 0 4 { spin $g 80 }",
    );
    profile.judge().assert_right(0..4);
}

/// As with CPython, a child flushes its copy of the buffer, which starts in mid-record.
#[test]
fn a_forked_child_duplicates_the_buffered_tail() {
    require!(root);
    let profile = Session::profile(
        "open dump write=stdio; flood 50; load 0; spin 0 100; fork { exit 0 }; join
         load 1 at=0x100; spin 0 100; spin 1 100; load 2; spin 2 100",
    );
    profile.judge().assert_right(0..3);
    assert!(profile.warning_about(".dump").contains("offset "));
}

#[test]
fn numbers_in_every_spelling() {
    require!(root);
    let lines = [
        format!("0x{:x} 0x100 gen_00\n", slot(0)),
        format!("0x{:016x} 0x{:016x} gen_01\n", slot(1), 0x100),
        format!("{:016X} FF gen_02\n", slot(2)),
        format!("0X{:X} ff gen_03\n", slot(3)),
        format!("  {:x} 100 gen_04\n", slot(4)),
        format!("{:x} 100 int Hot.run(int, long[]) 17\n", slot(5)),
    ];
    let (load, spin) = unannounced(6);
    let profile = Session::profile(&format!(
        "open map; {load}; raw map {}; {spin}",
        word(lines.concat())
    ));
    profile
        .judge()
        .naming(5, "int Hot.run(int, long[]) 17")
        .assert_right(0..6);
    profile.assert_no_file_warning();
}

#[test]
fn good_lines_survive_their_neighbours() {
    require!(root);
    let lines = [
        format!("{:x} 100 gen_00\r\n\n", slot(0)),
        format!("{:x} 100 RegExp: one\nor two\n", slot(9)),
        format!("{:x} 100 gen_01\n", slot(1)),
        format!("{:x} 0 gen_99\n", slot(1) + 0x80),
        format!("{:x} ffffffffffffffff gen_98\n", slot(0)),
        format!("{:x} 100 gen_02\n", slot(2)),
    ];
    let (load, spin) = unannounced(3);
    let lab = Lab::new();
    let session = Session::start(&lab, &load, &[]);
    let (pid, path) = (session.jit.pid.clone(), session.jit.map_path());
    let profile = session.finish(&format!(
        "open map; raw map {}; {spin}",
        word(lines.concat())
    ));
    profile.judge().assert_right(0..3);
    assert!(profile.process(&pid)["jit_files"][0]["damaged"].as_u64() >= Some(1));
    // The rest of the split name.
    assert!(profile.warning_about("offset 55").contains(&path));
}

#[test]
fn any_name_stays_one_printable_frame() {
    require!(root);
    let names: [(&str, &[u8]); 4] = [
        ("map", b"odd_0 Ljava/lang/String;::charAt; [x] 12"),
        ("map", b"odd_1 \xff\xfe \x1b[2J\x07"),
        ("dump", b"odd_2 two\nlines\r"),
        ("dump", "odd_3 é漢\u{202e}".as_bytes()),
    ];
    let lab = Lab::new();
    let mut session = Session::start(&lab, "open map; open dump", &[]);
    for (g, (format, name)) in names.iter().enumerate() {
        let name = word(name);
        session.jit.run(&format!(
            "load {g} at=0x{g}00 to={format} name={name}; spin {g} 60"
        ));
    }
    let profile = session.finish("");
    for g in 0..names.len() {
        let (caller, name) = (format!("caller_0{g}"), format!("odd_{g} "));
        let whole = profile.samples(|stack| match stack.user_frames()[..] {
            [.., outer, "enter_jit", leaf] => outer == caller && leaf.starts_with(&name),
            _ => false,
        });
        assert!(whole > 20, "{:#?}", profile.stacks);
    }
    let report = lab.jitsym(&["report"]).success().stdout;
    assert!(
        report.contains("odd_1") && report.contains("é漢"),
        "{report}"
    );
    assert!(
        !report.contains(['\x1b', '\x07', '\r', '\u{202e}']),
        "{report:?}"
    );
}

#[test]
fn half_a_line_never_gives_a_shortened_name() {
    require!(root);
    let half = word(format!("{:x} 100 gen_0", slot(0)));
    let steps = format!(r"open map; load 0 to=none; raw map {half}; spin 0 1200; raw map 0\n");
    Session::profile(&steps).judge().assert_right([0]);
    let steps = format!("open map; load 0 to=none; raw map {half}; spin 0 100; kill");
    let verdict = Session::profile(&steps).judge().verdict();
    verdict.assert_unnamed(0, &["empty-jit-file", "not-announced"]);
}

#[test]
fn two_writers_append_to_one_map() {
    require!(root);
    let other = |g| word(format!("{:x} 100 gen_0{g}\n", slot(g)));
    // The second writer is a descriptor of its own on the same file.
    let (load, spin) = unannounced(4);
    let profile = Session::profile(&format!(
        "{load}; open map append; open dump path=/tmp/perf-$pid.map append no-marker no-header
         announce 0 to=map; raw dump {}; announce 2 to=map; raw dump {}; {spin}",
        other(1),
        other(3)
    ));
    profile.judge().assert_right(0..4);
}

#[test]
fn files_with_similar_names_are_not_maps() {
    require!(root);
    let lab = Lab::new();
    let profile = Session::start(&lab, "", &[]).finish(
        "open map; load 0; open map path=perf-$pid.map.asm; load 9
         open map path=perfinfo-$pid.map; load 9; spin 0 100",
    );
    profile.judge().assert_right([0]);
}

#[test]
fn no_map_an_empty_map_and_a_gap_are_explained_apart() {
    require!(root);
    let lab = Lab::new();
    let cases = [
        ("", "no-jit-file"),
        ("open map", "empty-jit-file"),
        ("open map; load 9 at=0x100", "not-announced"),
    ];
    let mut jits = cases.map(|(before, _)| Jit::start(&lab, before));
    let pids = jits.each_ref().map(|jit| jit.pid.clone());
    let recorder = Recorder::start(&lab, &["--pid", &pids.join(",")]);
    for (g, jit) in jits.iter_mut().enumerate() {
        jit.run(&format!("load {g} to=none; spin {g} 400"));
    }
    let profile = recorder.interrupt();
    let reasons = profile.report["unnamed"].as_array().unwrap();
    for (g, (_, reason)) in cases.into_iter().enumerate() {
        profile
            .judge()
            .verdict()
            .assert_unnamed(g as u32, &[reason]);
        assert!(
            reasons.iter().any(|row| row["reason"] == reason),
            "{reasons:?}"
        );
        let process = profile.process(&pids[g]);
        assert!(
            process["unnamed"].as_u64() > process["named"].as_u64(),
            "{process:#}"
        );
        assert!(process["hint"].is_string(), "{process:#}");
    }
}
