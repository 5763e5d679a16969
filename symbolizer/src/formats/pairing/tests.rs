use super::*;
use crate::formats::build::{BARE_HEADER, Dump, FRAMES, orc_header};

const T: u64 = 1_117_955_806_858;
const A: u64 = 0x7f4f_a5fc_5000;

/// Pairs the records that `script` spells, `step` nanoseconds apart: `D1` and `L1` are a debug record
/// and a load at the first address, `S1` a shifted debug record, `U` and `O` V8's and ORC's unwind
/// records, and `!` damage. The result has, for each load, the positions of its records.
fn pair(script: &str, vma: Option<u64>, step: u64) -> String {
    let mut dump = Dump::new(1);
    dump.vma = vma;
    for (n, word) in (0..).zip(script.split(' ')) {
        let (kind, place) = word.split_at(1);
        let (time, address) = (T + n * step, A + place.parse().unwrap_or(0) * 0x100);
        match kind {
            "D" => dump.debug(time, address, &[(0, 1, b"a")]),
            "S" => dump.debug(time, address, &[(0x40, 1, b"a")]),
            "L" => dump.load(time, address, "f", &[0x90; 100]),
            "U" => dump.unwind(time, &[FRAMES, BARE_HEADER].concat(), 20, 40),
            "O" => dump.unwind(time, &[&orc_header(A), FRAMES].concat(), 12, 0),
            _ => dump.raw(b"damage"),
        };
    }
    let position = |span: Option<Range<u64>>| match span {
        Some(span) => dump
            .spans
            .iter()
            .position(|it| *it == span)
            .unwrap()
            .to_string(),
        None => "-".into(),
    };
    let mut pairer = Pairer::default();
    let words = (0..dump.spans.len()).filter_map(|n| match pairer.push(&dump.decoded(n)) {
        Pairing::None => None,
        Pairing::Load { debug, unwind } => Some(position(debug) + &position(unwind)),
        Pairing::LateDebug { code_address } => Some(format!("late{}", (code_address - A) / 0x100)),
    });
    words.collect::<Vec<_>>().join(" ")
}

const MS: u64 = 1_000_000;

#[test]
fn records_before_a_load_serve_only_that_load() {
    assert_eq!(pair("D1 U L1 L2 U L1", None, MS), "01 -- -4");
}

#[test]
fn another_threads_records_may_come_between() {
    assert_eq!(pair("D1 D2 L2 D3 L1 L3", None, MS), "1- 0- 3-");
}

#[test]
fn orcs_unwind_record_serves_its_whole_batch() {
    assert_eq!(
        pair("O S1 S2 L1 L3 L2 O L4 S5 L5", None, MS),
        "10 -0 20 -6 8-"
    );
}

#[test]
fn a_debug_record_may_follow_its_load() {
    assert_eq!(pair("L1 D1 L1 D1 L1", Some(0), MS), "-- late1 -- late1 --");
    assert_eq!(pair("L1 D1 L1 D1", None, 1000), "-- late1 -- late1");
}

#[test]
fn at_a_reused_address_the_next_loads_lines_are_not_the_last_ones() {
    assert_eq!(pair("L1 D1 L1", None, MS), "-- 1-");
    assert_eq!(pair("L1 S1 L1", Some(0), MS), "-- 1-");
    assert_eq!(pair("D2 L2 L1 D1 L1", Some(0), 0), "0- -- 3-");
}

#[test]
fn nothing_is_paired_across_damage_or_a_long_pause() {
    assert_eq!(pair("D1 U ! L1", None, MS), "--");
    assert_eq!(pair("D1 L1", None, MAX_WAIT_NS + 1), "--");
}

#[test]
fn debug_records_that_no_load_claims_take_bounded_memory() {
    let (mut dump, mut pairer) = (Dump::new(1), Pairer::default());
    let mut record = dump.debug(T, A, &[]).decoded(0);
    for n in 0..=MAX_WAITING as u64 {
        let Body::DebugInfo(debug) = &mut record.body else {
            panic!()
        };
        (debug.code_address, record.span) = (n, n..n + 1);
        pairer.push(&record);
    }
    assert!(pairer.waiting.len() <= MAX_WAITING);
}
