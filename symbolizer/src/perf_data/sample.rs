//! A sample record, whose fields depend on its event.

use super::attr::Attr;
use super::layout::{Fields, context, field, misc};
use super::records::RawRecord;
use super::stamp::Stamp;
use crate::event::{CopyEnd, Excerpt, Register, Registers, UserState};
use crate::units::{Address, Pid};

/// Bits of `read_format`: the two times, the id and the lost count of each value, and a group.
const READ_TIMES: u64 = 0b11;
const READ_EXTRAS: u64 = 0b1_0100;
const READ_GROUP: u64 = 0b1000;
/// Bits of `branch_sample_type`.
const BRANCH_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;
/// perf's numbers for the general registers, in DWARF's order, and for rip.
const PERF_NUMBERS: [u32; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
const IP: u32 = 8;

pub(crate) struct Sample<'a> {
    pub stamp: Stamp,
    mode: u16,
    ip: Option<u64>,
    chain: &'a [[u8; 8]],
    register_mask: u64,
    registers: &'a [[u8; 8]],
    stack: &'a [u8],
}

impl<'a> Sample<'a> {
    pub(super) fn parse(record: &'a RawRecord<'_>) -> Option<Self> {
        let (attr, mut body) = (record.attr, record.body());
        let mut word = |field| if attr.has(field) { body.u64() } else { Some(0) };
        let (identifier, ip, ids) = (
            word(field::IDENTIFIER)?,
            word(field::IP)?,
            word(field::TID)?,
        );
        let (_time, _address) = (word(field::TIME)?, word(field::ADDR)?);
        let stamp = Stamp {
            pid: Pid(ids as u32),
            tid: Pid((ids >> 32) as u32),
            time: record.time,
            id: word(field::ID)?.max(identifier),
            stream_id: word(field::STREAM_ID)?,
            cpu: word(field::CPU)?,
        };
        word(field::PERIOD)?;
        skip_counters(&mut body, attr)?;
        let mut sample = Self {
            stamp,
            mode: record.misc & misc::MODE,
            ip: attr.has(field::IP).then_some(ip),
            chain: &[],
            register_mask: attr.user_registers(),
            registers: &[],
            stack: &[],
        };
        if attr.has(field::CALLCHAIN) {
            let length = body.u64()?;
            sample.chain = body.words(length)?;
        }
        skip_raw_and_branches(&mut body, attr)?;
        // A kernel thread has an ABI of zero, and no user registers.
        if attr.has(field::REGS_USER) && body.u64()? != 0 {
            sample.registers = body.words(sample.register_mask.count_ones().into())?;
        }
        if attr.has(field::STACK_USER)
            && let size @ 1.. = body.u64()?
        {
            let mut room = Fields(body.bytes(size)?);
            sample.stack = room.bytes(body.u64()?.min(size))?;
        }
        Some(sample)
    }

    /// The part of the call chain that is in one mode, leaf first.
    fn addresses(&self, marker: u64, mode: u16) -> Vec<Address> {
        let entries = self.chain.iter().copied().map(u64::from_le_bytes);
        let part = entries.skip_while(|&entry| entry != marker).skip(1);
        let mut addresses: Vec<_> = part
            .take_while(|&entry| entry < context::FIRST)
            .map(Address)
            .collect();
        // With a precise event, the chain starts a little after the sampled instruction.
        if let Some(ip) = self.ip.filter(|_| self.mode == mode) {
            addresses.splice(..addresses.len().min(1), [Address(ip)]);
        }
        addresses
    }

    pub(super) fn kernel_stack(&self) -> Vec<Address> {
        self.addresses(context::KERNEL, misc::KERNEL)
    }

    /// Whether the user stack is a copy that has yet to be unwound, as `--call-graph dwarf` records.
    pub(crate) fn has_stack_copy(&self) -> bool {
        !self.stack.is_empty()
    }

    fn register(&self, number: u32) -> Option<u64> {
        let position = (self.register_mask & ((1 << number) - 1)).count_ones();
        let value = self.registers.get(position as usize)?;
        (self.register_mask >> number & 1 == 1).then(|| u64::from_le_bytes(*value))
    }

    pub(super) fn user_state(&self) -> Option<UserState> {
        let mut walked = self.addresses(context::USER, misc::USER).into_iter();
        let ip = walked.next().or_else(|| self.register(IP).map(Address))?;
        let mut state = UserState {
            ip,
            ..UserState::default()
        };
        state.registers = Registers::of_all(PERF_NUMBERS.map(|number| self.register(number)));
        match state.registers.get(Register::RSP) {
            Some(start) if self.has_stack_copy() => {
                let bytes = self.stack.into();
                state.stack = vec![Excerpt { start, bytes }];
                state.copy_end = CopyEnd::Limit;
            }
            _ => state.walked = Some(walked.collect()),
        }
        Some(state)
    }
}

fn skip_counters(body: &mut Fields<'_>, attr: &Attr) -> Option<()> {
    if attr.has(field::READ) {
        let count = |bits: u64| u64::from((attr.read_format() & bits).count_ones());
        let values = if count(READ_GROUP) == 1 {
            body.u64()?
        } else {
            1
        };
        body.words(count(READ_TIMES))?;
        body.words(values.checked_mul(1 + count(READ_EXTRAS))?)?;
    }
    Some(())
}

fn skip_raw_and_branches(body: &mut Fields<'_>, attr: &Attr) -> Option<()> {
    if attr.has(field::RAW) {
        let size = body.u32()?;
        body.bytes(size.into())?;
    }
    if attr.has(field::BRANCH_STACK) {
        let has = |bit: u64| u64::from(attr.branch_format() & bit != 0);
        let branches = body.u64()?;
        body.words(has(BRANCH_INDEX))?;
        body.words(branches.checked_mul(3 + has(BRANCH_COUNTERS))?)?;
    }
    Some(())
}
