use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::formats::build::{damaged, pieces, seeded};

fn describe(item: Item<'_>) -> String {
    match item {
        Item::Entry(it) => format!("{:x} {:x} {}", it.start, it.size, it.name.escape_ascii()),
        Item::Damage(it) => format!("{:?} at {}", it.kind, it.offset),
    }
}

fn parse_pieces<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
    let (mut parser, mut seen) = (Parser::new(), Vec::new());
    for piece in pieces {
        parser.feed(piece, |item| seen.push(describe(item)));
    }
    parser.finish(|item| seen.push(describe(item)));
    seen
}

/// Also checks that a byte at a time gives the same.
fn parse(file: &[u8]) -> Vec<String> {
    let whole = parse_pieces([file]);
    assert_eq!(parse_pieces(file.chunks(1)), whole);
    whole
}

#[test]
fn numbers_are_read_however_they_are_spelled() {
    for line in [
        "7fab00 2f int f(a, b)\n",
        "0x7fab00 2f int f(a, b)\n",
        "0x00000000007fab00 0x000000000000002f int f(a, b)\n",
        "0X7FAB00 2F int f(a, b)\r\n",
        "  0000000000000000007fab00 \t 2f\tint f(a, b)\n",
        "\u{feff}7fab00 2f int f(a, b)\n",
        "\n \r\n7fab00 2f int f(a, b)\n\n ",
    ] {
        assert_eq!(
            parse(line.as_bytes()),
            ["7fab00 2f int f(a, b)"],
            "{line:?}"
        );
    }
}

#[test]
fn names_are_kept_as_written_and_sizes_may_be_zero() {
    let seen = parse(b"10 0 f\n20 1 \xff\x1b[2J \n30 1  a\rb\n");
    assert_eq!(seen, ["10 0 f", r"20 1 \xff\x1b[2J ", r"30 1  a\rb"]);
}

#[test]
fn a_bad_line_costs_only_itself() {
    for (line, kind) in [
        ("no numbers", "BadLine"),
        ("10 20", "BadLine"),
        ("10 20 ", "BadLine"),
        ("10 2g f", "BadLine"),
        ("0x 20 f", "BadLine"),
        ("-10 20 f", "BadLine"),
        ("ffffffffffffff00 100 f", "BadRange"),
        ("10000000000000000 1 f", "BadRange"),
        ("several\n\nin a row", "BadLine"),
    ] {
        let seen = parse(format!("1 1 a\n{line}\n2 1 b\n").as_bytes());
        assert_eq!(seen, ["1 1 a", &format!("{kind} at 6"), "2 1 b"], "{line}");
    }
}

#[test]
fn the_rest_of_a_name_after_a_newline_is_no_entry() {
    for (first, rest) in [
        ("JS:~hot", "newline odd.js:1:19"),
        ("JS:~hot", "deadbeef 10 times odd.js:1:19"),
        ("RegExp:^a", "bad face value$"),
        ("RegExp.> src: 'a", "10 20 30' flags: ''"),
        ("py::f", "1 2 three:/app.py"),
    ] {
        let (first, next) = (format!("7f0000 8 {first}"), "7f0040 8 JS:*g odd.js:2:1");
        let seen = parse(format!("{first}\n{rest}\n{next}\n").as_bytes());
        let damage = format!("BadLine at {}", first.len() + 1);
        assert_eq!(seen, [&first.replace('\'', r"\'"), &damage, next]);
    }
}

#[test]
fn two_runtimes_can_share_a_map() {
    let seen =
        parse(b"7f0000 8 py::f:/a.py\n0x7e0000 2f hot\n7f0040 8 JS:w-0-liftoff\n0x7e0040 2f g\n");
    assert_eq!(seen.len(), 4);
    assert_eq!([&seen[1], &seen[3]], ["7e0000 2f hot", "7e0040 2f g"]);
}

#[test]
fn half_a_line_is_never_a_name() {
    assert_eq!(parse(b"1 1 a\n2 1 hot_"), ["1 1 a", "Truncated at 6"]);
}

#[test]
fn entries_after_a_hole_are_read() {
    assert_eq!(parse(b"\0\0\0\x001 1 a\n"), ["Hole at 0", "1 1 a"]);
    assert_eq!(parse(b"1 1 ho\0\0\x002 1 b\n"), ["Hole at 0", "2 1 b"]);
}

#[test]
fn a_buffered_line_whose_start_is_in_a_hole_is_dropped() {
    let file = [&[0; 4096][..], b"590 1c guest\n7f0000 1 b\n"].concat();
    assert_eq!(parse(&file), ["Hole at 0", "7f0000 1 b"]);
}

#[test]
fn a_name_may_reach_the_limit_but_not_pass_it() {
    let file = |length| format!("1 1 {}\n2 1 b\n", "n".repeat(length)).into_bytes();
    assert_eq!(parse(&file(MAX_NAME))[0].len(), MAX_NAME + 4);
    for length in [MAX_NAME + 1, MAX_NAME * 2] {
        assert_eq!(parse(&file(length)), ["NameTooLong at 0", "2 1 b"]);
    }
}

#[test]
fn an_endless_line_takes_bounded_memory() {
    let mut parser = Parser::new();
    for _ in 0..100 {
        parser.feed(&[b'n'; 4096], |_| {});
    }
    assert!(parser.partial.len() <= MAX_LINE);
}

#[test]
fn offsets_count_from_where_the_parser_starts() {
    let (mut parser, mut spans) = (Parser::at(100), Vec::new());
    for (piece, position, between) in [("1 1 a\r\n2 1", 110, false), (" b\n", 113, true)] {
        parser.feed(piece.as_bytes(), |item| {
            if let Item::Entry(entry) = item {
                spans.push(entry.span);
            }
        });
        assert_eq!(
            (parser.position(), parser.is_between_records()),
            (position, between)
        );
    }
    assert_eq!(spans, [100..107, 107..113]);
}

fn maps() -> impl Strategy<Value = Vec<u8>> {
    let line = "((0x)?[0-9a-fA-F]{1,12} [0-9a-f]{1,4} (JS:|py::)?[ -~]{1,30}(:1:2)?\r?\n){0,12}";
    prop::string::bytes_regex(line).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_split_parses_as_the_whole_does(
        file in prop_oneof![damaged(maps()), any::<Vec<u8>>()],
        cuts: Vec<Index>,
    ) {
        prop_assert_eq!(parse_pieces(pieces(&file, &cuts)), parse(&file));
    }
}
