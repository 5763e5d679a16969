//! The reader on memory images. tests/suite/python has it on real interpreters.

use proptest::prelude::*;

use super::code::CodeType;
use super::fuzz::{self, EVALUATOR};
use super::lines;
use crate::event::{Capture, CaptureEnd, CapturedFrame, Excerpt};
use crate::profile::{Cut, Reason};
use crate::runtimes::reader::{Excerpts, UserStack};

const OBJECT: u64 = 0x100;
const OTHER: u64 = 0x50_0000;

/// A code object of four instructions on line 8, in a function of line 7. Its parts follow it.
fn image(code_type: &CodeType, name: &str) -> [Excerpt; 1] {
    let (layout, mut bytes) = (&code_type.layout, vec![0; 0x600]);
    let mut put =
        |at: u64, value: &[u8]| bytes[at as usize..][..value.len()].copy_from_slice(value);
    let field = |offset: u32| OBJECT + u64::from(offset);
    let table: &[u8] = if layout.minor == 10 {
        &[8, 1]
    } else {
        &[0xdb, 0, 0]
    };
    for (at, offset, header, contents) in [
        (
            0x300,
            layout.code_name,
            layout.ascii_header,
            name.as_bytes(),
        ),
        (0x400, layout.code_file, layout.ascii_header, b"a.py"),
        (0x500, layout.code_lines, 32, table),
    ] {
        put(field(offset), &u64::to_le_bytes(at));
        put(at + 16, &[contents.len() as u8]);
        put(at + 32, &[0x64]);
        put(at + u64::from(header), contents);
    }
    put(OBJECT, &[1]);
    put(field(16), &[4]);
    put(field(layout.code_first_line), &[7]);
    // A new interpreter gives the same versions again.
    if layout.code_version != 0 {
        put(field(layout.code_version), &[1]);
    }
    let bytes = bytes.into();
    [Excerpt { start: 0, bytes }]
}

fn captured(code_type: &CodeType, memory: &[Excerpt], anchor: u64) -> CapturedFrame {
    CapturedFrame {
        object: OBJECT,
        stamp: code_type.stamp(OBJECT, &mut Excerpts(memory)).unwrap(),
        position: match code_type.layout.code_bytecode {
            0 => 1,
            bytecode => OBJECT + u64::from(bytecode) + 2,
        },
        anchor,
    }
}

/// Leaf first, with `loop` and `c` for machine frames.
fn labels(stack: &UserStack) -> String {
    let labels = stack
        .frames
        .iter()
        .map(|frame| match (&frame.symbol, &frame.line) {
            (Ok(symbol), Some(source)) => format!("{}:{}", symbol.name, source.line),
            (Err(Reason::NoKernelSymbol), _) if frame.address.0 == EVALUATOR => "loop".into(),
            (Err(Reason::NoKernelSymbol), _) => "c".into(),
            (symbol, _) => symbol.as_ref().err().map_or("?", |it| it.key()).into(),
        });
    labels.collect::<Vec<String>>().join(" ")
}

#[test]
fn a_late_read_names_only_the_function_that_was_sampled() {
    for minor in 10..=15 {
        let (_, code_type) = fuzz::reader(minor);
        let [then, now] = ["f", "g"].map(|name| image(&code_type, name));
        let mut capture = Capture {
            frames: vec![captured(&code_type, &then, 20)],
            ..Capture::default()
        };
        let name = |capture: &Capture, memory: &[Excerpt]| {
            let (mut reader, _) = fuzz::reader(minor);
            labels(&fuzz::name(
                &mut reader,
                capture,
                &[EVALUATOR],
                &mut Excerpts(memory),
            ))
        };
        assert_eq!(name(&capture, &then), "py::f:a.py:8 loop", "3.{minor}");
        assert_eq!(name(&capture, &now), "changed loop", "3.{minor}");
        assert_eq!(name(&capture, &[]), "changed loop", "3.{minor}");
        capture.excerpts = then.into();
        assert_eq!(name(&capture, &now), "py::f:a.py:8 loop", "3.{minor}");
    }
}

#[test]
fn frames_go_to_the_call_of_the_evaluator_that_runs_them() {
    let (mut reader, code_type) = fuzz::reader(13);
    let memory = image(&code_type, "f");
    let mut name = |anchors: &[u64], end, machine: &[u64]| {
        let frames = anchors.iter().map(|&it| captured(&code_type, &memory, it));
        let capture = Capture {
            frames: frames.collect(),
            end,
            ..Capture::default()
        };
        let stack = fuzz::name(&mut reader, &capture, machine, &mut Excerpts(&memory));
        (labels(&stack).replace("py::f:a.py:8", "f"), stack.end.cut())
    };
    let twice = [OTHER, EVALUATOR, OTHER, EVALUATOR, OTHER];
    for (anchors, machine, expected) in [
        (&[0, 40, 70][..], &twice[..], "c f f loop c f loop c"),
        // The inner call has yet to start a function.
        (&[70], &twice, "c loop c f loop c"),
        (&[40], &twice, "c f loop c unreadable-frame loop c"),
        (
            &[],
            &twice,
            "c unreadable-frame loop c unreadable-frame loop c",
        ),
        // The first anchor lies in stack that is no longer in use.
        (&[8, 70], &twice, "c loop c f loop c"),
        (&[40, 70], &twice[..3], "c f loop c missing-frames f"),
    ] {
        assert_eq!(
            name(anchors, CaptureEnd::Root, machine),
            (expected.into(), None)
        );
    }
    let broken = "c f loop c f unreadable-frame loop c";
    assert_eq!(name(&[40, 0], CaptureEnd::Unreadable, &twice).0, broken);
    let deep = ("c f loop c f f".into(), Some(Cut::TooDeep));
    assert_eq!(name(&[40, 0, 0], CaptureEnd::TooDeep, &twice), deep);
}

#[test]
fn a_process_that_floods_the_reader_with_functions_is_cut_off() {
    let (mut reader, code_type) = fuzz::reader(12);
    let memory = image(&code_type, "f");
    let frames = (1..=1000).map(|stamp| CapturedFrame {
        stamp,
        ..captured(&code_type, &memory, 0)
    });
    let capture = Capture {
        frames: frames.collect(),
        ..Capture::default()
    };
    let labels = labels(&fuzz::name(
        &mut reader,
        &capture,
        &[EVALUATOR],
        &mut Excerpts(&memory),
    ));
    let [read, refused] = ["changed", "over-limit"].map(|it| labels.matches(it).count());
    assert_eq!((read, refused), (64, 936));
}

#[test]
fn lines_step_both_ways_and_some_code_has_none() {
    let old = [4, 1, 2, 0, 2, 0x80, 0, 127, 2, 3, 6, 0xfe];
    let rows = vec![(0, Some(11)), (6, None), (8, Some(141)), (10, Some(139))];
    assert_eq!(lines::decode(&old, 10, 10), (rows, 16));
    // The same line, two further, none, 70 further, and one back.
    let new = [0x81, 0, 0xe0, 0, 0, 0xf8, 0xe8, 0x4c, 2, 0xf2, 3, 0, 0, 0];
    let rows = vec![
        (0, Some(10)),
        (4, Some(12)),
        (6, None),
        (8, Some(82)),
        (10, Some(81)),
    ];
    assert_eq!(lines::decode(&new, 11, 10), (rows, 16));
}

proptest! {
    #[test]
    fn a_damaged_image_costs_only_names(
        minor in 10..=15_u32,
        choices: [u8; 3],
        records: [u8; 28],
        damage in prop::collection::vec((0..0x600_usize, any::<u8>()), 0..200),
    ) {
        let [Excerpt { mut bytes, .. }] = image(&fuzz::reader(minor).1, "f");
        let first = [(OBJECT / 8) as u8, 58, 20, 0];
        let head = [&[minor as u8 - 10][..], &choices, &first, &records].concat();
        bytes[..head.len()].copy_from_slice(&head);
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        fuzz::exercise(&bytes);
    }
}
