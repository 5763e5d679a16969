use super::abi::{SCRIPT_ID, SCRIPT_NAME, STRING_BODY, STRING_LENGTH, at};
use super::frames::Running;
use super::fuzz::{Image, engine, exercise};
use super::layout::Engine;
use crate::event::UserState;
use crate::profile::{Frame, SourceLine};
use crate::runtimes::reader::{Excerpts, Sampled};
use crate::units::Timestamp;

fn show(frame: &Frame) -> String {
    let line = |line: &Option<SourceLine>| line.as_ref().map_or(0, |it| it.line);
    let name = frame
        .symbol
        .as_ref()
        .map_or_else(|it| it.key(), |it| &it.name);
    let inlined = frame
        .inlined
        .iter()
        .map(|it| format!(", {} at {}", it.name, line(&it.line)));
    format!(
        "{name} at {}{}",
        line(&frame.line),
        String::from_iter(inlined)
    )
}

/// The frames of a sample, after `change` has been made to the memory.
fn named_after(is_copied: bool, change: impl FnOnce(&mut Image)) -> Vec<String> {
    let mut image = Image::new();
    let capture = image.capture(is_copied);
    change(&mut image);
    image
        .frames(&mut Running::new(engine()), &capture)
        .iter()
        .map(|it| show(it))
        .collect()
}

fn replace_script(image: &mut Image) {
    image.put(at(image.script, SCRIPT_ID + 4), &[10]);
}

#[test]
fn a_function_has_its_tier_its_line_and_its_inlined_calls() {
    for is_copied in [false, true] {
        assert_eq!(
            named_after(is_copied, |_| ()),
            [
                "JS:*outer /a.js:1:1 at 2, JS:*inner /a.js:3:1 at 3",
                "JS:~outer /a.js:1:1 at 2"
            ]
        );
    }
}

#[test]
fn a_function_that_has_taken_the_address_does_not_lend_its_name() {
    assert_eq!(named_after(false, replace_script), ["changed at 0"; 2]);
}

#[test]
fn the_samplers_copy_names_a_function_that_is_gone() {
    assert_eq!(
        named_after(true, replace_script),
        ["JS:outer /a.js at 0", "JS:~outer /a.js at 0"]
    );
}

#[test]
fn a_string_that_has_replaced_the_source_gives_no_lines() {
    let frames = named_after(true, |image| {
        image.put(at(image.source, STRING_LENGTH + 4), &[3])
    });
    assert_eq!(frames[1], "JS:~outer /a.js at 0");
}

#[test]
fn a_table_that_has_replaced_the_functions_gives_no_lines() {
    let frames = named_after(true, |image| image.put(at(image.table, 17), &[20]));
    assert_eq!(frames[1], "JS:~outer /a.js at 0");
}

#[test]
fn a_string_that_the_collector_has_replaced_is_read_at_its_new_place() {
    let mut image = Image::new();
    let [old, new] = [image.source, image.file];
    image.put(at(image.script, SCRIPT_NAME), &old.to_le_bytes());
    image.put(at(old, 0), &at(new, 0).to_le_bytes());
    let frames = image.frames(&mut Running::new(engine()), &image.capture(true));
    assert_eq!(show(&frames[1]), "JS:~outer /a.js at 0");
}

#[test]
fn a_string_that_has_replaced_the_file_is_not_lent_to_an_inlined_function() {
    let (mut image, mut copied) = (Image::new(), Image::new());
    // The sampler copies nothing of an inlined function.
    copied.put(at(copied.inner, 0), &[0; 48]);
    image.put(at(image.file, STRING_BODY), b"/b");
    let frames = image.frames(&mut Running::new(engine()), &copied.capture(true));
    assert_eq!(show(&frames[0]), "JS:*outer /a.js at 0");
}

#[test]
fn a_function_that_a_later_sample_met_dead_is_not_lent_to_an_earlier_one() {
    let (mut image, mut copied) = (Image::new(), Image::new());
    copied.put(at(copied.inner, 0), &[0; 48]);
    image.put(at(image.file, STRING_BODY), b"/b");
    let mut dead = image.clone();
    dead.outer = image.inner;
    let (capture, user) = (dead.capture(true), UserState::default());
    let later = Sampled {
        time: Timestamp(2),
        ..Sampled::of(&capture, &user)
    };
    let mut reader = Running::new(engine());
    reader.preview(later, &mut |_| false, &mut Excerpts(&capture.excerpts));
    let frames = image.frames(&mut reader, &copied.capture(true));
    assert_eq!(show(&frames[0]), "JS:*outer /a.js at 0");
}

#[test]
fn a_function_with_no_copy_must_have_the_script_that_was_copied_with_another() {
    let (mut image, mut reader) = (Image::new(), Running::new(engine()));
    image.frames(&mut reader, &image.capture(true));
    image.outer = image.function("call", 3, 0);
    image.put(at(image.file, STRING_BODY), b"/b");
    let frames = image.frames(&mut reader, &image.capture(false));
    assert_eq!(show(&frames[1]), "changed at 0");
}

#[test]
fn another_isolate_on_the_thread_does_not_get_the_names_of_the_first() {
    let (mut image, mut reader) = (Image::new(), Running::new(engine()));
    let stamps = [image.outer, image.function("call", 1, 0)].map(|function| {
        image.outer = function;
        let capture = image.capture(true);
        (
            capture.frames[0].stamp,
            show(&image.frames(&mut reader, &capture)[1]),
        )
    });
    assert_eq!(stamps[0].0, stamps[1].0);
    assert_eq!(
        stamps.map(|(_, name)| name),
        ["JS:~outer /a.js:1:1 at 2", "JS:~call /a.js:2:2 at 0"]
    );
}

#[test]
fn a_function_whose_code_is_gone_has_no_tier() {
    let frames = named_after(false, |image| image.put(image.call - 72, &[0xcc; 96]));
    assert_eq!(frames[0], "JS:outer /a.js:1:1 at 0");
}

#[test]
fn code_with_a_page_given_back_is_not_the_functions() {
    let code = |zeros| [vec![0x90; 8], vec![0; zeros]].concat();
    assert!(super::is_freed("JS:^hot /a.js:1:1", &code(64)));
    assert!(!super::is_freed("JS:^hot /a.js:1:1", &code(8)));
    assert!(!super::is_freed("Interpreter", &code(64)));
}

#[test]
fn only_the_versions_that_are_tested_are_read() {
    let read = [[11, 3], [11, 8], [12, 4], [13, 6], [14, 1], [14, 6]]
        .map(|it| Engine::of_version(it).is_some());
    assert_eq!(read, [true, false, true, true, false, true]);
}

#[test]
fn no_spoiled_byte_leads_a_frame_out_of_its_function() {
    for [low, high] in (0..0x600_u16).map(u16::to_le_bytes) {
        for (value, when) in [(0xff, 0), (0x11, 128)] {
            exercise(&[low, high, value, when]);
        }
    }
}
