//! Damaged files: one report for each stretch, no wrong name, and all else kept.

use super::*;
use crate::formats::limits::{MAX_NAME, MAX_RECORD};

/// Splits what was seen into the number of damaged stretches and the rest.
fn count_damage(mut seen: Vec<String>) -> (usize, Vec<String>) {
    (
        seen.extract_if(.., |item| item.contains(" at ")).count(),
        seen,
    )
}

#[test]
fn a_wrong_length_holds_up_nothing() {
    let too_long = MAX_RECORD as u32 + 1;
    for (id, size, kind) in [
        (0, 0, "BadRecord"),
        (0, 15, "BadRecord"),
        (0, too_long, "RecordTooLong"),
        (0, 1 << 20, "BadRecord"),
        (1, 1 << 20, "BadRecord"),
        (2, 1 << 20, "BadRecord"),
        (3, 1 << 20, "BadRecord"),
        (4, 1 << 20, "BadRecord"),
        (77, 1 << 20, "Interrupted"),
    ] {
        in_both_orders(|mut dump| {
            dump.load(T, A, "f", CODE)
                .load(T + 1, A, "bad", CODE)
                .load(T + 2, A, "g", CODE);
            let at = dump.spans[1].start as usize;
            dump.bytes.splice(at..at + 8, dump.u32s(&[id, size]));
            assert_eq!(
                so_far(&dump),
                ["header", "f", &format!("{kind} at {at}"), "g"]
            );
        });
    }
}

/// .NET 10 fails to copy a block of stubs, and never writes again.
#[test]
fn a_dump_that_stops_in_a_large_record_keeps_the_earlier_ones() {
    let mut dump = dump(false);
    dump.load(T, A, "f", CODE)
        .load(T, A + 64, "stubs", &[0; 0x1_0000])
        .bytes
        .truncate(2000);
    assert_eq!(so_far(&dump), ["header", "f"]);
    assert_eq!(read(&dump.bytes, true), ["header", "f", "Truncated at 114"]);
    dump.load(T + 9, A, "g", CODE);
    assert_eq!(so_far(&dump), ["header", "f", "Interrupted at 114", "g"]);
}

#[test]
fn a_record_cut_at_any_byte_costs_no_other() {
    in_both_orders(|mut source| {
        let mut before = source.clone();
        before.load(T - 9, A - 64, "first", CODE);
        function(&mut source, 0, "the cut function");
        source
            .moved(T + 3, A, A + 64, 16, 0)
            .load_with(T + 4, A, 64, b"the cut function\0");
        function(&mut source, 1, "next");
        source.load(T + 2000, A, "last", CODE);
        let names = [
            "debug",
            "unwind",
            "the cut function",
            "move",
            "the cut function",
            "debug",
            "unwind",
            "next",
            "last",
        ];
        for (cut, resumed) in (0..5).flat_map(|cut| (5..8).map(move |resumed| (cut, resumed))) {
            let record = source.record_bytes(cut);
            for kept in 1..record.len() {
                let rest = &source.bytes[source.spans[resumed].start as usize..];
                let file = [&before.bytes, &record[..kept], rest].concat();
                let (damage, mut seen) = count_damage(read(&file, false));
                // Too little of the next record lies inside this one to be recognised in time.
                if record.len() - kept < 16 && seen.len() > 2 + names.len() - resumed {
                    assert_eq!(seen.remove(2), names[cut]);
                }
                assert_eq!(seen[2..], names[resumed..], "{kept} bytes of record {cut}");
                assert_eq!(damage, 1, "{kept} bytes of record {cut}");
            }
        }
    });
}

/// CPython's child flushes the buffer that it inherits, which starts wherever the last flush ended.
#[test]
fn bytes_flushed_twice_give_each_record_once() {
    let mut dump = dump(false);
    for n in 0..3 {
        function(&mut dump, n, &format!("py::f{n}"));
    }
    let forked = dump.bytes.len();
    function(&mut dump, 3, "py::after");
    let expected = so_far(&dump);
    for flushed in 0..forked {
        let file = [&dump.bytes[..forked], &dump.bytes[flushed..]].concat();
        let (damage, mut seen) = count_damage(read(&file, false));
        if flushed == 0 {
            assert_eq!(seen.remove(10), "header");
        }
        assert_eq!((damage, &seen), (1, &expected), "from {flushed}");
    }
}

/// If the parent flushes first, the child's bytes land in the middle of a record.
#[test]
fn a_name_is_not_completed_with_stray_bytes() {
    let mut dump = dump(false);
    function(&mut dump, 0, "py::an_older_function:/srv/lib.py");
    function(&mut dump, 1, "py::g");
    let forked = dump.bytes.len();
    function(&mut dump, 2, "py::hot:/srv/app.py");
    let name_end = dump.bytes.len() - CODE.len() - 1;
    function(&mut dump, 3, "py::last");
    let known = so_far(&dump);
    for cut in name_end - 19..name_end {
        // Text that ends just where the name would have is the one thing that cannot be told from it.
        let ends_there =
            |from: usize| memchr::memchr(0, &dump.bytes[from..]) == Some(name_end - cut);
        let starts = (40..dump.spans[2].end as usize).filter(|&from| !ends_there(from));
        for from in starts {
            let file = [
                &dump.bytes[..cut],
                &dump.bytes[from..forked],
                &dump.bytes[cut..],
            ]
            .concat();
            let (_, seen) = count_damage(run(Parser::new(), [&*file], false, brief));
            assert!(
                seen.iter().all(|item| known.contains(item)),
                "{cut} {from} {seen:?}"
            );
            assert_eq!(seen.last().unwrap(), "py::last");
        }
    }
}

#[test]
fn a_second_header_is_reported_and_followed() {
    for big_endian in [false, true] {
        let mut dump = dump(false);
        dump.load(T, A, "f", CODE).big_endian = big_endian;
        dump.header(0, 0).load(5, A, "g", CODE);
        assert_eq!(
            so_far(&dump),
            ["header", "f", "SecondHeader at 114", "header", "g"]
        );
    }
}

#[test]
fn records_after_a_hole_are_read() {
    let mut dump = Dump::headless(4242, false);
    dump.raw(&[0; 300])
        .load(T, A, "f", CODE)
        .raw(&[0; 300])
        .load(T + 1, A, "g", CODE);
    assert_eq!(so_far(&dump), ["BadHeader at 0", "f", "Hole at 374", "g"]);
}

#[test]
fn a_hole_does_not_shorten_a_name() {
    let mut dump = dump(false);
    dump.load(T, A, "f", CODE)
        .load(T + 1, A, "hot_function", CODE);
    dump.bytes.truncate(114 + 56 + 4);
    dump.raw(&[0; 300]).load(T + 2, A, "g", CODE);
    assert_eq!(so_far(&dump), ["header", "f", "BadRecord at 114", "g"]);
}

#[test]
fn another_kind_of_file_is_one_damage() {
    assert_eq!(
        read(&b"7f00 10 a perf map\n".repeat(20), true),
        ["BadHeader at 0"]
    );
    assert_eq!(read(&dump(false).bytes[..39], true), ["Truncated at 0"]);
}

#[test]
fn a_name_may_reach_the_limit_but_not_pass_it() {
    let mut dump = dump(false);
    dump.load(T, A, &"n".repeat(MAX_NAME + 1), CODE)
        .load(T, A, &"n".repeat(MAX_NAME), CODE);
    let seen = run(Parser::new(), dump.bytes.chunks(1000), false, brief);
    assert_eq!((&*seen[1], seen[2].len()), ("NameTooLong at 40", MAX_NAME));
}

#[test]
fn an_impossible_range_is_refused() {
    for (address, size) in [(u64::MAX - 8, 16), (A, 1 << 40)] {
        let mut dump = dump(false);
        dump.load_with(T, address, size, b"bad\0")
            .load(T, A, "g", CODE);
        assert_eq!(so_far(&dump), ["header", "BadRange at 40", "g"]);
    }
}
