use super::fuzz::{BLOB, Image, OUTER, exercise};
use crate::profile::Frame;

const OUTER_NAME: u64 = 0x226;
const COMPILE_ID: u64 = BLOB + 24;

fn describe(frame: &Frame) -> String {
    let at = |line: &Option<crate::profile::SourceLine>| {
        line.as_ref()
            .map_or(String::new(), |it| format!(" {}:{}", it.file, it.line))
    };
    let inlined = frame
        .inlined
        .iter()
        .map(|it| format!(" > {}{}", it.name, at(&it.line)));
    format!(
        "{}{}{}",
        frame.label(),
        at(&frame.line),
        String::from_iter(inlined)
    )
}

/// The compiled and the interpreted frame, if `change` happens between the sample and the late read.
fn after(is_copied: bool, change: impl FnOnce(&mut Image)) -> [String; 2] {
    let mut image = Image::new();
    let (mut reader, capture) = (image.reader(), image.capture(is_copied));
    change(&mut image);
    image
        .frames(&mut reader, &capture)
        .map(|frame| describe(&frame))
}

const WHOLE: &str = "void a.B.outer(int) a/B.java:6 > void a.B.inner(int) a/B.java:5";
const INTERPRETED: &str = "void a.B.outer(int) a/B.java:6";
const CHANGED: &str = "[unknown: changed]";

#[test]
fn what_is_still_there_is_read_late() {
    assert_eq!(after(false, |_| ()), [WHOLE, INTERPRETED]);
}

#[test]
fn code_that_has_been_replaced_freed_or_unloaded_is_not_read() {
    for (address, bytes) in [
        (COMPILE_ID, &[8][..]),
        (BLOB - 4, &[0]),
        (0x40, &[255]),
        (BLOB + 16, &[0, 0]),
    ] {
        let change = |image: &mut Image| image.put(address, bytes);
        assert_eq!(after(false, change)[0], CHANGED);
        // The sampler's copy has no scopes.
        assert_eq!(after(true, change)[0], "void a.B.outer(int)");
    }
}

#[test]
fn a_method_that_has_taken_another_s_memory_is_not_mistaken_for_it() {
    for address in [
        OUTER_NAME,
        OUTER_NAME + 4,
        OUTER_NAME - 0x20,
        OUTER_NAME + 0x21,
    ] {
        let change = |image: &mut Image| image.put(address, b"J");
        assert_eq!(after(false, change)[1], CHANGED);
        assert_eq!(after(true, change)[1], INTERPRETED);
    }
}

#[test]
fn a_name_in_a_page_that_the_sampler_could_not_read_is_read_late() {
    let (image, mut sampled) = (Image::new(), Image::new());
    sampled.put(0x198, &[0, 0]);
    let frames = image.frames(&mut image.reader(), &sampled.capture(true));
    assert_eq!(describe(&frames[1]), INTERPRETED);
}

#[test]
fn a_scope_that_is_its_own_caller_gives_no_calls() {
    assert_eq!(
        after(false, |image| image.put(BLOB + 0x94, &[4]))[0],
        "void a.B.outer(int)"
    );
}

#[test]
fn no_spoilt_field_makes_the_reader_fail() {
    for address in (0x40..0x50)
        .chain(OUTER..0x290)
        .chain(BLOB - 8..BLOB + 0xb0)
    {
        let [low, high] = (address as u16).to_le_bytes();
        for (value, when) in [(0, 0), (0xff, 3), (0x7f, 2), (0xff, 131)] {
            exercise(&[low, high, value, when]);
        }
    }
}
