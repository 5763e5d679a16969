//! Decides how a frame is to be unwound, from its unwind data and its code.

use std::rc::Rc;

use gimli::UnwindContext;

use super::cfi::{self, Described};
use super::inspect::Site;
use super::rule::{Rule, Value};
use super::target::{Target, Unavailable};
use crate::profile::{Symbol, SymbolId};
use crate::recent::Recent;
use crate::units::{Address, ProcessId};

const MAX_PLANS: usize = 28_000;
/// How many more are kept for each process that is being sampled.
const PLANS_PER_PROCESS: usize = 512;
const MAX_WINDOWS: usize = 128;
const PAGE: u64 = 4096;
/// How much of a native function is read, on each side of an address.
const REACH: u64 = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Outermost,
    /// Unwind data or the code ahead gives this rule.
    Known(Rule),
    /// This rule holds if the code was entered by a call to its start. Some JITs announce fragments.
    Likely(Rule),
    Unknown,
    /// Its binary is still being read, and no guess is made meanwhile.
    Unread,
}

impl From<Described> for Plan {
    fn from(described: Described) -> Self {
        match described {
            Described::Caller(rule) => Self::Known(rule),
            Described::Outermost => Self::Outermost,
        }
    }
}

/// Where a frame is.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    /// The instruction at which it will go on.
    pub ip: u64,
    pub is_interrupted: bool,
    /// The code at `ip` when the sample was taken. Only the leaf has any.
    pub sampled_code: &'a [u8],
}

impl Place<'_> {
    /// 1 for a return address, which may lie just past its function.
    fn overshoot(self) -> u64 {
        (!self.is_interrupted).into()
    }

    /// An address inside the frame's current instruction.
    pub(super) fn address(self) -> Address {
        Address(self.ip.wrapping_sub(self.overshoot()))
    }

    fn site(self, code: &[u8], offset: u64) -> Site<'_> {
        Site {
            code,
            offset: offset as usize,
            is_interrupted: self.is_interrupted,
        }
    }

    /// What the few bytes in the sample show.
    pub(super) fn glance(self) -> Plan {
        inspect(self.site(self.sampled_code, 0), false)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Binary(u64),
    Symbol(SymbolId),
    /// Memory that nothing names, whose content may change unannounced.
    Process((ProcessId, u32)),
}

pub(super) struct Planner {
    plans: Recent<(Owner, u64, bool), Plan>,
    /// Code that was read from processes, by its first page.
    windows: Recent<(Owner, u64), Rc<[u8]>>,
    context: UnwindContext<usize>,
}

impl Default for Planner {
    fn default() -> Self {
        Self {
            plans: Recent::new(MAX_PLANS),
            windows: Recent::new(MAX_WINDOWS),
            context: UnwindContext::new(),
        }
    }
}

impl Planner {
    pub(super) fn expect(&mut self, processes: usize) {
        self.plans.resize(MAX_PLANS + processes * PLANS_PER_PROCESS);
    }

    pub(super) fn native<T: Target>(
        &mut self,
        target: &mut T,
        code: T::Code,
        at: Place<'_>,
    ) -> Result<Plan, Unavailable> {
        let place = target.place(code, at.address())?;
        let (file_offset, key) = (
            place.file_offset,
            (
                Owner::Binary(place.binary),
                place.file_offset,
                at.is_interrupted,
            ),
        );
        if let Some(plan) = self.plans.get(key) {
            return Ok(plan);
        }
        if place.is_foreign {
            return Ok(Plan::Known(Rule::returning(Value::Unknown, Value::Unknown)));
        }
        let entry = target.frame_entry(code, file_offset)?;
        let described = entry.and_then(|(entry, address)| {
            cfi::describe(
                &entry.eh_frame,
                entry.base,
                entry.function.start,
                address,
                &mut self.context,
            )
        });
        if let Some(described) = described {
            return Ok(self.plans.insert(key, described.into()));
        }
        let resume = file_offset.saturating_add(at.overshoot());
        let function = target.function(code, file_offset);
        let whole = function
            .clone()
            .ok()
            .filter(|function| file_offset - function.start <= REACH);
        let range = whole.clone().unwrap_or(resume..u64::MAX);
        let bytes = target.file_bytes(
            code,
            range.start..range.end.min(resume.saturating_add(REACH)),
        )?;
        let plan = inspect(at.site(&bytes, resume - range.start), whole.is_some());
        // The function's start may yet give a better one.
        Ok(match function {
            Err(Unavailable::NotYet) => plan,
            _ => self.plans.insert(key, plan),
        })
    }

    /// `starts_function` is false where the runtime announces fragments that nothing calls.
    pub(super) fn jit(&mut self, symbol: &Symbol, starts_function: bool, at: Place<'_>) -> Plan {
        let key = (Owner::Symbol(symbol.id), at.ip, at.is_interrupted);
        self.plans.get_or_insert_with(key, || {
            let code = symbol.code.get();
            let site = match code {
                Some(code) => at.site(code, at.ip.wrapping_sub(symbol.start)),
                None => at.site(at.sampled_code, 0),
            };
            let unwind = symbol.jit.as_ref().and_then(|jit| jit.unwind.as_ref());
            let described = unwind.and_then(|unwind| {
                cfi::describe_jit(unwind, symbol.start, at.address().0, &mut self.context)
            });
            match described {
                // The data is written by hand, and need not fit the code: CPython has several
                // trampolines, with and without a frame pointer.
                Some(described) => match site.exit() {
                    Some(exit) if exit.is_certain => Plan::Known(exit.rule),
                    _ => described.into(),
                },
                None => inspect(site, starts_function && code.is_some()),
            }
        })
    }

    /// For code that only the process's memory holds.
    pub(super) fn unnamed(&mut self, target: &mut impl Target, at: Place<'_>) -> Plan {
        let owner = Owner::Process(target.memory_version());
        let (page, offset) = (at.ip - at.ip % PAGE, at.ip % PAGE);
        let mut window = || {
            self.windows.get_or_insert_with((owner, page), || {
                let mut read = |pages| target.memory(Address(page), (pages * PAGE) as usize);
                read(2).or_else(|| read(1)).unwrap_or_default().into()
            })
        };
        if !at.sampled_code.is_empty() {
            let window = window();
            let now = window.get(offset as usize..).unwrap_or_default();
            if !now.starts_with(at.sampled_code) {
                return at.glance();
            }
        }
        self.plans
            .get_or_insert_with((owner, at.ip, at.is_interrupted), || {
                inspect(at.site(&window(), offset), false)
            })
    }
}

fn inspect(site: Site<'_>, starts_function: bool) -> Plan {
    let entry = || starts_function.then(|| site.entry()).flatten();
    // A callee may pop its arguments or move the stack, so a caller's rbp is surer than its rsp.
    let early = (!site.is_interrupted).then(entry);
    if early == Some(Some(Rule::FRAME_POINTER)) {
        return Plan::Known(Rule::FRAME_POINTER);
    }
    if let Some(exit) = site.exit() {
        return Plan::Known(exit.rule);
    }
    match early.unwrap_or_else(entry) {
        Some(Rule::FRAME_POINTER) => Plan::Known(Rule::FRAME_POINTER),
        Some(rule) => Plan::Likely(rule),
        None => Plan::Unknown,
    }
}
