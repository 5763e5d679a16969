//! Splits code into instructions and data.
//!
//! Runtimes put tables and constants between instructions, where a plain sweep would fall out of
//! step. So what is certain comes first: the entry, the sampled instructions and the sampled calls.
//! Then comes what can be reached from those, and a sweep takes only the gaps.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

/// The lengths that a call can have, commonest first.
const CALL_LENGTHS: [usize; 7] = [5, 6, 3, 2, 7, 4, 8];
const DATA_PER_PIECE: usize = 8;

pub(super) struct Piece {
    pub span: Range<usize>,
    /// `None` for data.
    pub instruction: Option<Instruction>,
}

/// Covers all of `bytes`, in order. A piece begins at each of `starts`, even if two then overlap,
/// and a call ends at each of `returns` where the bytes allow it.
pub(super) fn split(bytes: &[u8], address: u64, starts: &[usize], returns: &[usize]) -> Vec<Piece> {
    let mut code = Splitter {
        bytes,
        address,
        pieces: BTreeMap::new(),
    };
    let starts: Vec<_> = starts
        .iter()
        .copied()
        .filter(|&at| at < bytes.len())
        .collect();
    for &at in &starts {
        code.put(at, code.decode(at));
    }
    code.trace([0].into_iter().chain(starts));
    for &end in returns {
        code.find_call(end);
    }
    code.trace(returns.iter().copied());
    code.sweep()
}

/// The offset that `instruction` jumps to or calls, if it is among the `size` bytes at `address`.
pub(super) fn local_target(instruction: &Instruction, address: u64, size: usize) -> Option<usize> {
    let offset = usize::try_from(near_target(instruction)?.wrapping_sub(address));
    offset.ok().filter(|&offset| offset < size)
}

pub(super) fn near_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == iced_x86::OpKind::NearBranch64).then(|| instruction.near_branch64())
}

pub(super) fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

struct Splitter<'a> {
    bytes: &'a [u8],
    address: u64,
    /// By offset, with one byte of data as `None`.
    pieces: BTreeMap<usize, Option<Instruction>>,
}

fn length(instruction: &Option<Instruction>) -> usize {
    instruction.as_ref().map_or(1, Instruction::len)
}

impl Splitter<'_> {
    fn decode(&self, at: usize) -> Option<Instruction> {
        let address = self.address.wrapping_add(at as u64);
        let mut decoder =
            Decoder::with_ip(64, self.bytes.get(at..)?, address, DecoderOptions::NONE);
        Some(decoder.decode()).filter(|instruction| !instruction.is_invalid())
    }

    fn put(&mut self, at: usize, instruction: Option<Instruction>) {
        self.pieces.insert(at, instruction);
    }

    /// The instruction at `at`, if it would overlap no piece.
    fn fitting(&self, at: usize) -> Option<Instruction> {
        let instruction = self.decode(at)?;
        let before = self.pieces.range(..at + instruction.len()).next_back();
        before
            .is_none_or(|(start, piece)| start + length(piece) <= at)
            .then_some(instruction)
    }

    fn trace(&mut self, starts: impl Iterator<Item = usize>) {
        let mut waiting: VecDeque<_> = starts.collect();
        let mut seen = vec![false; self.bytes.len()];
        while let Some(at) = waiting.pop_front() {
            if seen
                .get_mut(at)
                .is_none_or(|seen| std::mem::replace(seen, true))
            {
                continue;
            }
            let known = self.pieces.get(&at).copied();
            let Some(instruction) = known.unwrap_or_else(|| self.fitting(at)) else {
                continue;
            };
            self.put(at, Some(instruction));
            if let Some(target) = local_target(&instruction, self.address, self.bytes.len()) {
                waiting.push_front(target);
            }
            let next = at + instruction.len();
            match instruction.flow_control() {
                FlowControl::Next
                | FlowControl::ConditionalBranch
                | FlowControl::XbeginXabortXend => waiting.push_front(next),
                // Data may follow a call that never returns, so surer paths go first.
                FlowControl::Call | FlowControl::IndirectCall => waiting.push_back(next),
                _ => {}
            }
        }
    }

    fn find_call(&mut self, end: usize) {
        let found = CALL_LENGTHS.into_iter().find_map(|length| {
            let at = end.checked_sub(length)?;
            let call = self
                .fitting(at)
                .filter(|call| is_call(call) && call.len() == length)?;
            // A REX prefix changes which register is called, and the rest decodes without it.
            let prefixed = at
                .checked_sub(1)
                .filter(|&at| self.bytes[at] & 0xf0 == 0x40);
            let prefixed = prefixed.and_then(|at| Some((at, self.fitting(at)?)));
            Some(
                prefixed
                    .filter(|_| call.is_call_near_indirect())
                    .unwrap_or((at, call)),
            )
        });
        if let Some((at, call)) = found {
            self.put(at, Some(call));
        }
    }

    fn sweep(self) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        let mut at = 0;
        while at < self.bytes.len() {
            let known = self.pieces.get(&at).copied();
            let instruction = known.unwrap_or_else(|| self.fitting(at));
            let end = at + length(&instruction);
            let has_room =
                |last: &&mut Piece| last.instruction.is_none() && last.span.len() < DATA_PER_PIECE;
            match pieces.last_mut().filter(has_room) {
                Some(data) if known.is_none() && instruction.is_none() => data.span.end = end,
                _ => pieces.push(Piece {
                    span: at..end,
                    instruction,
                }),
            }
            at = self
                .pieces
                .range(at + 1..end)
                .next()
                .map_or(end, |(&start, _)| start);
        }
        pieces
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn offsets(bytes: &[u8], starts: &[usize], returns: &[usize]) -> Vec<(usize, bool)> {
        let pieces = split(bytes, 0x1000, starts, returns).into_iter();
        pieces
            .map(|piece| (piece.span.start, piece.instruction.is_some()))
            .collect()
    }

    #[test]
    fn data_swallows_no_code_that_is_jumped_to_sampled_or_returned_to() {
        // Each time, `48 b8` would begin a ten-byte move.
        let tail = [0x48, 0xb8, 0x41, 0xff, 0xd2, 0xe8, 0, 0, 0, 0x10, 0xc3];
        let [jumped, hidden] = [[0xeb, 0x02], [0xff, 0xe0]].map(|jump| [&jump[..], &tail].concat());
        let expected = [(0, true), (2, false), (4, true), (7, true), (12, true)];
        assert_eq!(offsets(&jumped, &[], &[]), expected);
        assert_eq!(offsets(&hidden, &[4], &[]), expected);
        assert_eq!(offsets(&hidden, &[], &[7]), expected);
    }

    proptest! {
        #[test]
        fn every_byte_is_covered_and_every_sample_begins_a_piece(
            bytes in prop::collection::vec(any::<u8>(), 0..200),
            address in prop_oneof![Just(u64::MAX - 50), any::<u64>()],
            starts in prop::collection::vec(0..220_usize, 0..20),
            returns in prop::collection::vec(0..220_usize, 0..20),
        ) {
            let pieces = split(&bytes, address, &starts, &returns);
            prop_assert!(pieces.is_sorted_by(|a, b| a.span.start < b.span.start));
            for at in 0..bytes.len() {
                prop_assert!(pieces.iter().any(|piece| piece.span.contains(&at)));
                prop_assert!(!starts.contains(&at) || pieces.iter().any(|piece| piece.span.start == at));
            }
        }
    }
}
