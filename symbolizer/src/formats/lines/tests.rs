use super::*;
use crate::formats::build::Dump;
use crate::formats::jitdump::Body;

const A: u64 = 0x7f4f_a5fc_5000;
const PATH: &str = "/srv/my app/src/hot.js";

/// The rows for 200 bytes of code, each as `OFFSET FILE:LINE`.
fn rows(filler: u32, vma: u64, name: &str, entries: &[(i64, u32, &[u8])]) -> Vec<String> {
    let [little, big] = [false, true].map(|big_endian| {
        let mut dump = Dump::headless(1, big_endian);
        dump.vma = Some(vma);
        dump.debug(1, A, entries).load(2, A, name, &[0x90; 200]);
        let (Body::DebugInfo(debug), Body::Load(load)) =
            (dump.decoded(0).body, dump.decoded(1).body)
        else {
            panic!();
        };
        table(
            &debug,
            &load,
            &Header {
                filler,
                ..Header::default()
            },
        )
    });
    assert_eq!(little, big);
    let describe = |row: LineRow| match row.source {
        Some(source) => format!("{} {}:{}", row.offset, source.file, source.line),
        None => format!("{} none", row.offset),
    };
    little.into_iter().map(describe).collect()
}

#[test]
fn the_shift_is_removed_only_for_writers_that_add_it() {
    for (writer, filler, vma, name, [first, last], expected) in [
        ("V8", V8_FILLER, A, "JS:*f a:1:1", [73, 100], [9, 36]),
        (
            "V8 of 2016",
            V8_FILLER,
            0,
            "LazyCompile:*f a:1",
            [73, 100],
            [73, 100],
        ),
        (
            "V8 without it",
            V8_FILLER,
            A,
            "JS:*f a:1:1",
            [9, 100],
            [9, 100],
        ),
        ("LLVM's listener", 0, 0, "julia_f_1", [64, 100], [0, 36]),
        ("ORC", 0, A, "f", [64, 100], [0, 36]),
        ("one that passes the end", 0, A, "f", [70, 230], [6, 166]),
        ("the JVMTI agent", 0, A, "LMain;f()V", [64, 100], [64, 100]),
        ("SpiderMonkey", 0, A, "Ion: f (a:1:1)", [64, 100], [64, 100]),
        ("an exact one", 0, A, "f", [70, 100], [70, 100]),
    ] {
        let found = rows(filler, vma, name, &[(first, 1, b"a"), (last, 2, b"a")]);
        assert_eq!(
            found,
            [
                format!("{} a:1", expected[0]),
                format!("{} a:2", expected[1])
            ],
            "{writer}"
        );
    }
}

#[test]
fn erlangs_entries_before_the_code_and_at_its_end_are_clipped() {
    let found = rows(
        0,
        A,
        "m:f/1",
        &[(-48, 5, b"m.erl"), (80, 6, b"m.erl"), (200, 0, b"")],
    );
    assert_eq!(found, ["0 m.erl:5", "80 m.erl:6"]);
}

#[test]
fn qemus_closing_entry_is_no_line_and_rules_out_the_shift() {
    assert!(rows(0, A, "guest-0x1", &[(200, 0, b"")]).is_empty());
    assert_eq!(
        rows(0, A, "main", &[(64, 3, b"a.c"), (200, 0, b"")]),
        ["64 a.c:3"]
    );
}

#[test]
fn rows_are_sorted_and_merged_and_line_zero_has_no_source() {
    let entries: [(_, _, &[u8]); _] = [
        (30, 0, b"a"),
        (0, 9, b"\xff"),
        (0, 1, b"\xff"),
        (9, 1, b"a"),
        (40, 2, b"b\xe9"),
        (9000, 3, b"a"),
    ];
    assert_eq!(
        rows(0, A, "f", &entries),
        ["0 a:1", "30 none", "40 b\u{fffd}:2"]
    );
}

fn freed(path: &str) -> Vec<u8> {
    let mut bytes = path.as_bytes().to_vec();
    let allocators = b"*\xa9\x02\0\0\0\0\0\xf3\xdf\x8c\x8dV\xd9^\xbf";
    bytes
        .iter_mut()
        .zip(allocators)
        .for_each(|(byte, new)| *byte = *new);
    bytes
}

#[test]
fn node_20s_damaged_file_names_are_taken_from_the_functions_name() {
    for path in [
        PATH,
        "/a/b/hot.js",
        "[eval]",
        "/a/bc.js",
        &"/long".repeat(30),
    ] {
        let (name, file) = (format!("JS:*hot {path}:2:15"), freed(path));
        let found = rows(
            V8_FILLER,
            A,
            &name,
            &[(64, 2, &file), (90, 3, &file), (120, 4, &file)],
        );
        let expected = [(0, 2), (26, 3), (56, 4)].map(|(at, line)| format!("{at} {path}:{line}"));
        assert_eq!(found, expected);
    }
}

#[test]
fn a_damaged_name_of_an_inlined_script_is_not_guessed() {
    let (own, other) = (freed(PATH), freed("/srv/my app/src/lib.js"));
    let entries: [(_, _, &[u8]); _] = [
        (64, 2, &own),
        (70, 8, b"node:fs"),
        (80, 9, &other),
        (90, 3, &own),
    ];
    let found = rows(V8_FILLER, A, &format!("JS:*hot {PATH}:2:15"), &entries);
    assert_eq!(
        found,
        [
            &format!("0 {PATH}:2"),
            "6 node:fs:8",
            "16 none",
            &format!("26 {PATH}:3")
        ]
    );
}

#[test]
fn v8s_bytecode_offsets_are_not_taken_for_code_offsets() {
    for name in ["JS:^f a:1:1", "LazyCompile:~f a:1"] {
        assert!(rows(V8_FILLER, A, name, &[(64, 1, b"a"), (66, 2, b"a")]).is_empty());
    }
}
