//! Undamaged files, as each runtime writes them.

use super::*;

fn entries_at(dump: &Dump, position: usize) -> Vec<(u64, i32, &[u8])> {
    let Body::DebugInfo(debug) = dump.decoded(position).body else {
        panic!()
    };
    debug
        .entries()
        .map(|it| (it.address, it.line, it.file))
        .collect()
}

#[test]
fn every_field_of_a_header_is_read() {
    for big_endian in [false, true] {
        let mut dump = Dump::headless(7, big_endian);
        let expected = Header {
            version: 1,
            elf_machine: 62,
            pid: 7,
            timestamp: 0,
            flags: 0x11,
            big_endian,
            filler: 9,
        };
        let is_expected = |item: Item<'_>| item == Item::Header(expected);
        assert_eq!(
            run(
                Parser::new(),
                [&*dump.header(9, 0x11).bytes],
                true,
                is_expected
            ),
            [true]
        );
        assert!(expected.has_tsc_timestamps());
    }
}

#[test]
fn every_field_of_every_record_is_read() {
    in_both_orders(|mut dump| {
        dump.index = 5;
        function(&mut dump, 0, "f");
        dump.moved(T + 3, A, A + 64, 16, 5)
            .record(9, T + 4, b"new")
            .close(T + 5);
        assert_eq!(
            so_far(&dump),
            [
                "header",
                "debug",
                "unwind",
                "f",
                "move",
                "unknown 9",
                "close"
            ]
        );
        let parsed = run(Parser::new(), [&*dump.bytes], true, |item| {
            format!("{item:?}")
        });
        for (position, item) in parsed[1..].iter().enumerate() {
            assert_eq!(dump.decoded(position).timestamp, T + position as u64);
            assert_eq!(*item, format!("{:?}", Item::Record(dump.decoded(position))));
        }

        let entries = entries_at(&dump, 0);
        assert_eq!(
            entries,
            [(A, 3, &b"/srv/app.js"[..]), (A + 4, 4, b"/srv/app.js")]
        );
        let Body::UnwindInfo(info) = dump.decoded(1).body else {
            panic!()
        };
        assert_eq!(
            (info.data, info.eh_frame_hdr_size, info.mapped_size),
            (BARE_HEADER, 20, 0)
        );
        let (pid, tid, code_size, code_index) = (4242, 4242, 16, 5);
        let load = Load {
            pid,
            tid,
            vma: A,
            code_address: A,
            code_size,
            code_index,
            name: b"f",
            code: CODE,
        };
        assert_eq!(load_at(&dump, 2), load);
        let moved = Move {
            pid,
            tid,
            vma: A + 64,
            old_address: A,
            new_address: A + 64,
            code_size,
            code_index,
        };
        assert_eq!(dump.decoded(3).body, Body::Move(moved));
    });
}

#[test]
fn monos_header_and_a_longer_one_are_accepted() {
    for (version, size, extension) in [(2, 8, 0), (1, 56, 16)] {
        let mut dump = dump(false);
        dump.bytes.splice(4..12, dump.u32s(&[version, size]));
        dump.raw(&vec![0xaa; extension]).load(T, A, "f", CODE);
        assert_eq!(so_far(&dump), ["header", "f"]);
    }
}

#[test]
fn a_load_may_have_no_code_no_size_or_no_name() {
    in_both_orders(|mut dump| {
        dump.load_with(T, A, 0x1_0000, b"stub\0")
            .load(T, A, "empty", b"")
            .load(T, A, "", CODE);
        assert_eq!(so_far(&dump), ["header", "stub", "empty", ""]);
        assert_eq!(
            (load_at(&dump, 0).code_size, load_at(&dump, 0).code),
            (0x1_0000, &[][..])
        );
    });
}

#[test]
fn padding_may_come_before_or_after_the_code() {
    for rest in [[b"f\0\0\0\0\0\0\0", CODE, b""], [b"f\0", CODE, &[0; 6]]] {
        in_both_orders(|mut dump| {
            dump.load_with(T, A, 16, &rest.concat());
            assert_eq!(so_far(&dump), ["header", "f"]);
            assert_eq!(load_at(&dump, 0).code, CODE);
        });
    }
}

#[test]
fn odd_padding_is_believed_once_a_record_or_the_end_follows() {
    let mut dump = dump(false);
    dump.load_with(T, A, 16, &[b"f\0\0\0", CODE].concat());
    assert_eq!(so_far(&dump), ["header"]);
    assert_eq!(read(&dump.bytes, true), ["header", "f"]);
    assert_eq!(so_far(dump.close(T)), ["header", "f", "close"]);
}

#[test]
fn pids_indices_vmas_and_times_are_taken_as_they_come() {
    let mut dump = dump(false);
    for (pid, vma, time) in [
        (1, 0, T),
        (u32::MAX, 0x40_0100, T - 50),
        (0, A, 0),
        (0, A, 0),
    ] {
        (dump.pid, dump.index, dump.vma) = (pid, 1, Some(vma));
        dump.load_with(
            time,
            A + u64::from(dump.spans.len() as u8),
            16,
            &[b"a\nb\xff\0", CODE].concat(),
        );
        dump.close(time);
    }
    assert_eq!(so_far(&dump)[1..], [r"a\nb\xff", "close"].repeat(4));
}

#[test]
fn debug_entries_may_repeat_a_name_or_lack_a_discriminator() {
    let mut dump = dump(false);
    dump.debug(T, A, &[(0, 1, b"Main.java"), (4, 2, b"\xff")]);
    let [first, second] =
        [0, 1].map(|n| [dump.u64s(&[A + 4 * n]), dump.u32s(&[n as u32 + 1])].concat());
    dump.record(
        2,
        T,
        &[
            &dump.u64s(&[A, 2])[..],
            &first,
            b"Main.java\0",
            &second,
            b"\xff\0",
        ]
        .concat(),
    );
    for position in [0, 1] {
        let entries = entries_at(&dump, position);
        assert_eq!(
            entries,
            [(A, 1, &b"Main.java"[..]), (A + 4, 2, b"Main.java")]
        );
    }
}

#[test]
fn half_a_record_means_not_yet() {
    let mut dump = dump(false);
    dump.load(T, A, "hot_a", CODE);
    for end in 41..dump.bytes.len() {
        let (mut parser, half) = (Parser::new(), &dump.bytes[..end]);
        parser.feed(half, |item| assert_eq!(brief(item), "header"));
        assert!(!parser.is_between_records());
        assert_eq!(run(parser.clone(), [], true, brief), ["Truncated at 40"]);
        parser.feed(&dump.bytes[end..], |item| assert_eq!(brief(item), "hot_a"));
        assert!(parser.is_between_records());
        assert_eq!(Record::decode(&half[40..], false), None);
    }
    assert!(read(b"", true).is_empty());
}

#[test]
fn reading_can_start_at_any_offset() {
    let mut dump = dump(false);
    function(&mut dump, 0, "f");
    function(&mut dump, 1, "g");
    let names = ["debug", "unwind", "f", "debug", "unwind", "g"];
    for offset in 1..dump.spans[5].start {
        let next = dump
            .spans
            .iter()
            .position(|span| span.start >= offset)
            .unwrap();
        let damage = (dump.spans[next].start != offset).then(|| format!("BadRecord at {offset}"));
        let expected: Vec<_> = damage
            .as_deref()
            .into_iter()
            .chain(names[next..].iter().copied())
            .collect();
        assert_eq!(
            run(
                Parser::at(offset),
                [&dump.bytes[offset as usize..]],
                false,
                brief
            ),
            expected
        );
    }
}
