//! Runs the reader on a memory image, for the fuzzer and for tests.

use std::sync::Arc;

use super::code::CodeType;
use super::layout::{self, Version};
use super::reader::CPython;
use crate::event::{Capture, CaptureEnd, CapturedFrame, Excerpt, Registers, UserState};
use crate::profile::{Frame, Reason, StackEnd};
use crate::runtimes::reader::{Excerpts, FunctionCache, Memory, Reader as _, Sampled, UserStack};
use crate::units::Address;
use crate::unwind::Activation;

/// The address of `PyCode_Type`. An image lies at address 0, so that small numbers are pointers into it.
pub(super) const CODE_TYPE: u64 = 0;
pub(super) const EVALUATOR: u64 = 0x40_0000;

pub(super) fn reader(minor: u32) -> (CPython, CodeType) {
    let code_type = CodeType {
        layout: layout::fixed(minor).unwrap_or_default(),
        address: CODE_TYPE,
    };
    let reader = CPython {
        version: Version {
            number: None,
            minor: Some(minor),
            variant: None,
        },
        evaluator: EVALUATOR..EVALUATOR + 1,
        code_type: Some(code_type),
        functions: FunctionCache::default(),
    };
    (reader, code_type)
}

/// Names `capture` in a stack whose machine frames are at `addresses`, and take 16 bytes each from 16 on.
pub(super) fn name(
    reader: &mut CPython,
    capture: &Capture,
    addresses: &[u64],
    memory: &mut dyn Memory,
) -> UserStack {
    let frame = |&address| Arc::new(Frame::new(Address(address), Err(Reason::NoKernelSymbol)));
    let activation = |number: u64| Activation {
        registers: Registers::of_stack(16 * number, None),
        ..Activation::default()
    };
    let mut stack = UserStack {
        frames: addresses.iter().map(frame).collect(),
        activations: (1..=addresses.len() as u64).map(activation).collect(),
        end: StackEnd::Root,
    };
    reader.finish(
        &mut stack,
        Sampled::of(capture, &UserState::default()),
        memory,
    );
    stack
}

/// The first 36 bytes choose a version, a machine stack and eight captured frames. All are the image.
pub(crate) fn exercise(image: &[u8]) {
    let Some([version, end, loops, copied, records @ ..]) = image.first_chunk::<36>() else {
        return;
    };
    let (mut reader, code_type) = reader(10 + u32::from(version % 6));
    let excerpt = |bytes: &[u8]| Excerpt {
        start: 0,
        bytes: bytes.into(),
    };
    let memory = [excerpt(image)];
    let frames = records
        .as_chunks()
        .0
        .iter()
        .map(|&[object, position, anchor, change]| {
            let object = 8 * u64::from(object);
            CapturedFrame {
                object,
                stamp: code_type.stamp(object, &mut Excerpts(&memory)).unwrap_or(0)
                    ^ u64::from(change / 128),
                position: 8 * u64::from(position) + u64::from(change % 8),
                anchor: anchor.into(),
            }
        });
    let capture = Capture {
        request: 1,
        frames: frames.collect(),
        end: [
            CaptureEnd::Root,
            CaptureEnd::TooDeep,
            CaptureEnd::Unreadable,
        ][usize::from(end % 3)],
        excerpts: vec![excerpt(&image[..image.len() * usize::from(*copied) / 255])],
    };
    let addresses = Vec::from_iter((0..8).map(|bit| EVALUATOR + u64::from(loops >> bit & 1)));
    let stack = name(&mut reader, &capture, &addresses, &mut Excerpts(&memory));
    let is_machines = |frame: &&Arc<Frame>| frame.symbol == Err(Reason::NoKernelSymbol);
    let kept = stack.frames.iter().filter(is_machines).count();
    assert!(kept == addresses.len() || stack.end != StackEnd::Root);
    for frame in &stack.frames {
        if let Ok(symbol) = &frame.symbol {
            assert!(frame.address.offset_from(Address(symbol.start)) < symbol.size);
        }
    }
}
