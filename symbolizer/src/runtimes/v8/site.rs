//! What a sample tells of the machine code at one frame.

use smallvec::SmallVec;

use super::abi::{ADDRESS_BITS, CALL_WORDS, call_mark};
use crate::event::{CapturedFrame, Register};
use crate::runtimes::reader::{Identity, Sampled};
use crate::units::Address;
use crate::unwind::Glimpse;

/// The sampler finds no more dead frames than this just below the stack.
const MAX_LEFT_FRAMES: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Seen<'a> {
    /// The bytes from a leaf's address on.
    Ahead(&'a [u8]),
    /// The mark of those before a return address.
    Call(u64),
    Nothing,
}

pub(super) struct Site<'a> {
    pub ip: u64,
    pub is_interrupted: bool,
    pub seen: Seen<'a>,
    /// The functions whose code this may be.
    pub owners: SmallVec<[Identity; 4]>,
}

pub(super) fn records(sample: Sampled<'_>) -> &[CapturedFrame] {
    sample.capture.map_or(&[], |capture| &capture.frames)
}

pub(super) fn identity(record: &CapturedFrame) -> Identity {
    Identity {
        object: record.object,
        stamp: record.stamp,
    }
}

impl<'a> Site<'a> {
    /// In a prologue the function is in a register, and after an epilogue it lies just below the stack.
    pub(super) fn leaf(sample: Sampled<'a>) -> Self {
        let [sp, bp] = [Register::RSP, Register::RBP].map(|it| sample.user.registers.get(it));
        let nearest = records(sample).iter().take(MAX_LEFT_FRAMES);
        let owners = nearest.filter(|it| Some(it.anchor) <= sp || Some(it.anchor) == bp);
        Self {
            ip: sample.user.ip.0,
            is_interrupted: true,
            seen: Seen::Ahead(&sample.user.code),
            owners: owners.map(identity).collect(),
        }
    }

    /// That of a frame which waits for a call to return to `ip`.
    pub(super) fn calling(ip: u64, record: Option<&CapturedFrame>) -> Self {
        let mark = record
            .map(|it| it.position)
            .filter(|it| it & ADDRESS_BITS == ip);
        Self {
            ip,
            is_interrupted: false,
            seen: mark.map_or(Seen::Nothing, Seen::Call),
            owners: record.map(identity).into_iter().collect(),
        }
    }

    /// Whether `code`, which lies at `start` and holds the site, is what the sampler saw.
    pub(super) fn fits(&self, start: u64, code: &[u8]) -> bool {
        let address = Address(self.ip);
        match self.seen {
            Seen::Ahead(bytes) => Glimpse { address, bytes }.fits(Address(start), code),
            Seen::Call(mark) => {
                let before = code[..(self.ip - start) as usize].last_chunk::<{ 8 * CALL_WORDS }>();
                before
                    .is_none_or(|it| call_mark(self.ip, &bytemuck::pod_read_unaligned(it)) == mark)
            }
            Seen::Nothing => true,
        }
    }
}
