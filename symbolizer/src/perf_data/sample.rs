//! A sample record, whose fields depend on its event.

use super::attr::Attr;
use super::layout::{Fields, context, field, misc};
use super::records::RawRecord;
use super::stamp::Stamp;
use crate::event::{CopyEnd, Excerpt, Register, Registers, UserState};
use crate::units::{Address, Pid};

/// Bits of `read_format`: the two times, the id and the lost count of each value, and a group.
const READ_TIMES: u64 = 0b11;
const READ_ID: u64 = 0b100;
const READ_EXTRAS: u64 = 0b1_0100;
const READ_GROUP: u64 = 0b1000;
/// Bits of `branch_sample_type`.
const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;
/// perf's numbers for the general registers, in DWARF's order, and for rip.
const PERF_NUMBERS: [u32; 16] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
const IP: u32 = 8;

pub(crate) struct Sample<'a> {
    pub stamp: Stamp,
    pub period: u64,
    /// The id and the running total of each event in the sampled one's group, if it was asked to read them.
    pub(super) totals: Vec<(u64, u64)>,
    mode: u16,
    ip: Option<u64>,
    chain: &'a [[u8; 8]],
    /// With `--call-graph lbr`: the source and the target of each call that has not returned, newest first.
    calls: Option<&'a [[[u8; 8]; 3]]>,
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
        let period = word(field::PERIOD)?;
        let mut sample = Self {
            stamp,
            period: if attr.has(field::PERIOD) {
                period
            } else {
                attr.period()
            },
            totals: totals(&mut body, attr)?,
            calls: None,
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
        if attr.has(field::RAW) {
            let size = body.u32()?;
            body.bytes(size.into())?;
        }
        if attr.has(field::BRANCH_STACK) {
            let is_call_stack = attr.branch_format() & BRANCH_CALL_STACK != 0;
            sample.calls = Some(branches(&mut body, attr)?).filter(|_| is_call_stack);
        }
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

    /// What stands for the user part of its call chain, if the kernel has put off walking that.
    pub(super) fn cookie(&self) -> Option<u64> {
        let mut entries = self.chain.iter().copied().map(u64::from_le_bytes);
        entries
            .find(|&it| it == context::USER_DEFERRED)
            .and(entries.next())
    }

    /// The user's instruction, and then return addresses. `deferred` is the chain that has its cookie.
    fn user_chain(&self, deferred: &[u64]) -> Vec<Address> {
        let mut chain = self.addresses(context::USER, misc::USER);
        if self.cookie().is_some() {
            let later = deferred.iter().filter(|&&it| it < context::FIRST);
            chain.extend(later.skip(chain.len()).copied().map(Address));
            // Its record was lost, so the stack is cut.
            chain.extend(chain.is_empty().then_some(Address(0)));
        }
        if let Some(calls) = self.calls {
            let word = |call: &[[u8; 8]; 3], at: usize| u64::from_le_bytes(call[at]);
            let leaf = chain
                .first()
                .copied()
                .or(calls.first().map(|it| Address(word(it, 1))));
            // A call is given by its first byte, and a return address is taken to be one past its last.
            let returns = calls.iter().map(|it| Address(word(it, 0).wrapping_add(1)));
            chain = leaf.into_iter().chain(returns).collect();
        }
        chain
    }

    pub(super) fn user_state(&self, deferred: &[u64]) -> Option<UserState> {
        let mut walked = self.user_chain(deferred).into_iter();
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

fn totals(body: &mut Fields<'_>, attr: &Attr) -> Option<Vec<(u64, u64)>> {
    if !attr.has(field::READ) {
        return Some(Vec::new());
    }
    let count = |bits: u64| u64::from((attr.read_format() & bits).count_ones());
    let is_group = count(READ_GROUP) == 1;
    let values = if is_group { body.u64()? } else { 1 };
    body.words(count(READ_TIMES))?;
    let words = body.words(values.checked_mul(1 + count(READ_EXTRAS))?)?;
    let values = words.chunks_exact(1 + count(READ_EXTRAS) as usize);
    let values = values.filter(|_| is_group && count(READ_ID) == 1);
    Some(
        values
            .map(|it| (u64::from_le_bytes(it[1]), u64::from_le_bytes(it[0])))
            .collect(),
    )
}

fn branches<'a>(body: &mut Fields<'a>, attr: &Attr) -> Option<&'a [[[u8; 8]; 3]]> {
    let has = |bit: u64| u64::from(attr.branch_format() & bit != 0);
    let count = body.u64()?;
    body.words(has(BRANCH_INDEX))?;
    let branches = body.words(count.checked_mul(3)?)?;
    body.words(count * has(BRANCH_COUNTERS))?;
    Some(branches.as_chunks().0)
}
