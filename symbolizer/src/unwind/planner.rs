//! Makes the plan for each place in the code, from its unwind data or its instructions, and keeps it.

use std::hash::BuildHasher as _;
use std::ops::Range;
use std::rc::Rc;

use gimli::UnwindContext;

use super::cfi::{self, Described};
use super::hotspot;
use super::inspect::{Site, follows_call, returns_from_signal};
use super::plan::{Evidence, Place, Plan, Step};
use super::rule::{Arrival, Rule};
use super::target::{
    CodeClass, CodeRecord, Conventions, FramePointers, Glimpse, Landing, Role, Target, Unavailable,
};
use super::text::{FileText, MemoryText, Span, Text, Windows};
use crate::profile::{CodeOrigin, Cut, JitFormat, Symbol, SymbolId};
use crate::recent::Recent;
use crate::units::{Address, ProcessId, Timestamp};

const MAX_PLANS: usize = 28_000;
/// How many more are kept for each process that is being sampled.
const PLANS_PER_PROCESS: usize = 512;
/// Many places have the same rule.
const MAX_RULES: usize = 8192;
const MAX_JVMS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Binary(u64),
    Symbol(SymbolId),
    /// Memory that may change unannounced: a process, the version of what has been read from it, and
    /// a hash of the code that the sample saw.
    Memory(ProcessId, u32, u64),
    /// The same where that gave no rule. It is tried again in the next round.
    Round(ProcessId, Timestamp),
}

pub(super) struct Planner {
    plans: Recent<(Owner, u64, bool), Plan>,
    rules: Recent<Rule, Rc<Rule>>,
    windows: Windows,
    /// Where each JVM has its interpreter.
    interpreters: Recent<ProcessId, Range<u64>>,
    context: UnwindContext<usize>,
}

impl Default for Planner {
    fn default() -> Self {
        Self {
            plans: Recent::new(MAX_PLANS),
            rules: Recent::new(MAX_RULES),
            windows: Windows::default(),
            interpreters: Recent::new(MAX_JVMS),
            context: UnwindContext::new(),
        }
    }
}

fn site(at: Place<'_>, function: Option<Range<u64>>, conventions: Conventions) -> Site {
    Site {
        ip: at.ip,
        is_interrupted: at.is_interrupted,
        function,
        conventions,
    }
}

fn sampled(at: Place<'_>) -> Span<&[u8]> {
    Span {
        start: at.ip,
        bytes: at.sampled_code,
    }
}

/// A rule, or else none, and whether the site can be returned to.
type Finding = (Option<(Rule, Evidence)>, Option<bool>);

/// What the instructions say of a site that is in no special function.
fn read(site: &Site, text: &mut dyn Text) -> Finding {
    if returns_from_signal(text, site.ip) {
        return (Some((Rule::SIGNAL, Evidence::Decoded)), Some(true));
    }
    match is_return_site(site, text) {
        // The code after a patched return address says nothing of the frame.
        Some(false) => (None, Some(false)),
        is_return_site => (site.inspect(text), is_return_site),
    }
}

fn is_return_site(site: &Site, text: &mut dyn Text) -> Option<bool> {
    match site.is_interrupted {
        true => Some(true),
        false => follows_call(text, site.ip),
    }
}

impl Planner {
    pub(super) fn reserve_for(&mut self, processes: usize) {
        self.plans.resize(MAX_PLANS + processes * PLANS_PER_PROCESS);
    }

    pub(super) fn age(&mut self) {
        self.plans.age();
        self.windows.age();
    }

    /// Reading a process is slow, so it is done only if `may_read`.
    pub(super) fn plan<T: Target>(
        &mut self,
        target: &mut T,
        code: T::Code,
        at: Place<'_>,
        may_read: bool,
    ) -> Plan {
        let named = match T::class(code) {
            CodeClass::Native => Some(match self.native(target, code, at) {
                Ok(plan) => plan,
                Err(Unavailable::NotYet) => Plan::new(Step::Stop(Cut::NotReadYet), None),
                Err(Unavailable::Never) => self.glance(target, at, Cut::UnreadableBinary),
            }),
            CodeClass::Unmapped => Some(self.glance(target, at, Cut::NoMapping)),
            CodeClass::Jit => self
                .recorded(target, at)
                .or_else(|| self.announced(target, code, at)),
            CodeClass::Unannounced => self.recorded(target, at),
        };
        named.unwrap_or_else(|| match may_read {
            true => self.in_memory(target, at),
            false => match self.glance(target, at, Cut::JitFrame) {
                Plan {
                    step: Step::Chain(_),
                    ..
                } => Plan::new(Step::Unread, None),
                plan => plan,
            },
        })
    }

    fn settle(&mut self, (found, is_return_site): Finding, otherwise: Cut) -> Plan {
        let step = found.map_or(Step::Chain(otherwise), |(rule, evidence)| {
            Step::Follow(
                self.rules.get_or_insert_with(rule, || Rc::new(rule)),
                evidence,
            )
        });
        Plan::new(step, is_return_site)
    }

    fn settle_described(&mut self, described: Described, is_return_site: Option<bool>) -> Plan {
        match described {
            // What starts a coroutine is returned to, and has never called.
            Described::Outermost => Plan::new(Step::Root, Some(true)),
            Described::Caller(rule) => {
                let is_trampoline = rule.arrival == Arrival::Signal;
                let is_return_site = is_trampoline.then_some(true).or(is_return_site);
                let found = Some((rule, Evidence::UnwindData));
                self.settle((found, is_return_site), Cut::NoUnwindData)
            }
        }
    }

    /// What the few bytes in the sample show.
    fn glance(&mut self, target: &impl Target, at: Place<'_>, otherwise: Cut) -> Plan {
        let finding = match at.sampled_code {
            [] => (None, None),
            _ => read(&site(at, None, target.conventions()), &mut sampled(at)),
        };
        self.settle(finding, otherwise)
    }

    fn native<T: Target>(
        &mut self,
        target: &mut T,
        code: T::Code,
        at: Place<'_>,
    ) -> Result<Plan, Unavailable> {
        let place = target.place(code, at.address())?;
        let key = (
            Owner::Binary(place.binary),
            place.file_offset,
            at.is_interrupted,
        );
        if let Some(plan) = self.plans.get(key) {
            return Ok(plan);
        }
        if place.is_foreign {
            return Ok(Plan::new(Step::Stop(Cut::ForeignCode), None));
        }
        let mut site = Site {
            ip: place.file_offset.saturating_add(at.overshoot()),
            ..site(at, None, Conventions::default())
        };
        let entry = target.frame_entry(code, place.file_offset)?;
        let described = entry.and_then(|(entry, address)| {
            let start = entry.function.start;
            cfi::describe(
                &entry.eh_frame,
                entry.base,
                start,
                address,
                &mut self.context,
            )
        });
        let function = match described {
            Some(_) => Err(Unavailable::Never),
            None => target.function(code, place.file_offset),
        };
        let mut text = FileText::new(target, code);
        let plan = match (described, function.clone()) {
            (Some(described), _) => {
                // musl's signal trampoline has no unwind data, and follows a function that may.
                match is_return_site(&site, &mut text) {
                    Some(false) if returns_from_signal(&mut text, site.ip) => {
                        self.settle(read(&site, &mut text), Cut::NoUnwindData)
                    }
                    is_return_site => self.settle_described(described, is_return_site),
                }
            }
            (None, function) => {
                let (range, role) = function.ok().unzip();
                site.function = range;
                self.without_data(&site, role.flatten(), &mut text, Cut::NoUnwindData)
            }
        };
        match (text.failure, function) {
            (Some(failure), _) if described.is_none() => Err(failure),
            // What is still being read may give a better plan.
            (Some(Unavailable::NotYet), _) | (_, Err(Unavailable::NotYet)) => Ok(plan),
            _ => Ok(self.plans.insert(key, plan)),
        }
    }

    fn without_data(
        &mut self,
        site: &Site,
        role: Option<Role>,
        text: &mut dyn Text,
        otherwise: Cut,
    ) -> Plan {
        let (mut found, is_return_site) = match role {
            _ if returns_from_signal(text, site.ip) => read(site, text),
            Some(Role::Root) => return Plan::new(Step::Root, Some(true)),
            Some(Role::GrowsStack) => return Plan::new(Step::GrowStack, Some(true)),
            Some(Role::SystemStack) if !site.entry(text).links_frame && !site.is_interrupted => {
                return Plan::new(Step::SystemStack, Some(true));
            }
            Some(Role::Interpreter) => {
                let rule = hotspot::interpreter_rule(site, text);
                (Some((rule, Evidence::Decoded)), Some(true))
            }
            _ => read(site, text),
        };
        if let (Some((rule, _)), Some(Role::Injected)) = (&mut found, role) {
            rule.arrival = Arrival::Injected;
        }
        Plan {
            role,
            ..self.settle((found, is_return_site), otherwise)
        }
    }

    /// The plan for code that a reader has found in the runtime's own records.
    fn recorded<T: Target>(&mut self, target: &mut T, at: Place<'_>) -> Option<Plan> {
        let CodeRecord {
            symbol,
            frame_bytes,
            is_past_prologue,
            landing,
        } = target.code_record(at.ip)?;
        let key = (Owner::Symbol(symbol.id), at.ip, at.is_interrupted);
        if let Some(plan) = self.plans.get(key) {
            return Some(plan);
        }
        let frame_bytes = frame_bytes.filter(|_| is_past_prologue || !at.is_interrupted);
        let fixed = |evidence| frame_bytes.map(|bytes| (Rule::fixed(bytes), evidence));
        let glimpse = Glimpse {
            address: Address(at.ip),
            bytes: at.sampled_code,
        };
        let code = symbol.code.get();
        let has_code = code.is_some_and(|code| glimpse.fits(Address(symbol.start), code));
        let plan = match (at.is_interrupted, has_code) {
            (false, _) if landing == Landing::Safepoint => {
                self.settle((fixed(Evidence::Decoded), Some(true)), Cut::JitFrame)
            }
            (_, true) => self.for_symbol(target, &symbol, at),
            (false, false) => self.settle((fixed(Evidence::Decoded), None), Cut::UnreadCode),
            (true, false) => self.glance(target, at, Cut::UnreadCode),
        };
        // The instructions come first: an epilogue has given up the frame, and a slow path may add to it.
        let plan = match (&plan.step, plan.is_return_site) {
            (_, Some(false)) if landing == Landing::Barrier => {
                Plan::new(Step::Stop(Cut::OtherStack), Some(true))
            }
            (Step::Follow(_, Evidence::Decoded), _) | (_, Some(false)) => plan,
            (_, is_return_site) => match fixed(Evidence::Partial) {
                None => plan,
                found => self.settle((found, is_return_site), Cut::JitFrame),
            },
        };
        Some(self.plans.insert(key, plan))
    }

    /// The plan for code that a runtime has announced, if what is known of it serves and fits.
    fn announced<T: Target>(
        &mut self,
        target: &mut T,
        code: T::Code,
        at: Place<'_>,
    ) -> Option<Plan> {
        let glimpse = at.is_interrupted.then_some(Glimpse {
            address: Address(at.ip),
            bytes: at.sampled_code,
        });
        let symbol = target.jit_code(code, glimpse)?;
        // Its file has the code that it jumps to as well, which shows where its return address has gone.
        if at.is_interrupted
            && T::role(&symbol.name) == Some(Role::Builtin)
            && let Some(native) = target.binary_under(at.address())
        {
            match self.native(target, native, at) {
                Ok(plan) => return Some(plan),
                Err(Unavailable::NotYet) => {
                    return Some(Plan::new(Step::Stop(Cut::NotReadYet), None));
                }
                Err(Unavailable::Never) => {}
            }
        }
        // A map may be a snapshot, and other code may have taken this one's place since.
        let may_be_stale = symbol
            .jit
            .as_ref()
            .is_some_and(|it| it.origin == CodeOrigin::File(JitFormat::PerfMap));
        if let (Some(glimpse), Some(bytes), true) = (glimpse, symbol.code.get(), may_be_stale)
            && !glimpse.fits(Address(symbol.start), bytes)
        {
            return None;
        }
        let key = (Owner::Symbol(symbol.id), at.ip, at.is_interrupted);
        let plan = self.plans.get(key).unwrap_or_else(|| {
            let plan = self.for_symbol(target, &symbol, at);
            self.plans.insert(key, plan)
        });
        let is_enough = match (&plan.step, plan.is_return_site) {
            (Step::Chain(_), None) => false,
            (_, Some(false)) => !may_be_stale,
            // The way out may lead through other code.
            (Step::Chain(_), _) => target.conventions().frame_pointers == FramePointers::Kept,
            _ => true,
        };
        is_enough.then_some(plan)
    }

    fn for_symbol<T: Target>(&mut self, target: &T, symbol: &Symbol, at: Place<'_>) -> Plan {
        let function = symbol.start..symbol.start.saturating_add(symbol.size);
        let site = site(at, Some(function), target.conventions());
        let mut text = match symbol.code.get() {
            Some(bytes) => Span {
                start: symbol.start,
                bytes: &bytes[..],
            },
            None => sampled(at),
        };
        let unwind = symbol.jit.as_ref().and_then(|jit| jit.unwind.as_ref());
        let described = unwind.and_then(|unwind| {
            cfi::describe_jit(unwind, symbol.start, at.address().0, &mut self.context)
        });
        if let Some(described) = described {
            // The data is written by hand, and need not fit the code: CPython has several
            // trampolines, with and without a frame pointer.
            let (exits, is_return_site) = (site.exits(&mut text), is_return_site(&site, &mut text));
            return match exits.by_return.filter(|_| exits.is_certain) {
                Some(rule) if is_return_site != Some(false) => self.settle(
                    (Some((rule, Evidence::Decoded)), is_return_site),
                    Cut::JitFrame,
                ),
                _ => self.settle_described(described, is_return_site),
            };
        }
        match T::role(&symbol.name) {
            None | Some(Role::Builtin) if symbol.code.get().is_none() => {
                Plan::new(Step::Chain(Cut::UnreadCode), None)
            }
            role => self.without_data(&site, role, &mut text, Cut::JitFrame),
        }
    }

    /// The plan for code as the process's memory has it.
    fn in_memory<T: Target>(&mut self, target: &mut T, at: Place<'_>) -> Plan {
        let (process, version) = target.memory_version();
        let seen = foldhash::fast::FixedState::default().hash_one(at.sampled_code);
        let [lasting, brief] = [
            Owner::Memory(process, version, seen),
            Owner::Round(process, target.round()),
        ]
        .map(|owner| (owner, at.ip, at.is_interrupted));
        if let Some(plan) = self.plans.get(lasting).or_else(|| self.plans.get(brief)) {
            return plan;
        }
        // A window may have been read before this code was written.
        let mut plan = self.read_memory(target, at, false);
        if !matches!(
            plan,
            Some(Plan {
                step: Step::Follow(..),
                ..
            })
        ) {
            plan = self.read_memory(target, at, true);
        }
        let Some(plan) = plan else {
            return self.glance(target, at, Cut::UnreadCode);
        };
        let is_lasting = matches!(plan.step, Step::Follow(..));
        self.plans
            .insert(if is_lasting { lasting } else { brief }, plan)
    }

    /// `None` if the code cannot be read, or is not what the sample saw.
    fn read_memory<T: Target>(
        &mut self,
        target: &mut T,
        at: Place<'_>,
        fresh: bool,
    ) -> Option<Plan> {
        let (process, site) = (
            target.memory_version().0,
            site(at, None, target.conventions()),
        );
        let text = &mut MemoryText::new(target, self.windows.clone(), fresh);
        let glimpse = Glimpse {
            address: Address(at.ip),
            bytes: at.sampled_code,
        };
        let is_there = !text.some(at.address().0).is_empty()
            && glimpse.fits(glimpse.address, text.read(at.ip, &mut [0; 32]));
        is_there.then(|| {
            let mut interpreter = self.interpreters.get(process);
            if interpreter.is_none() && site.conventions.is_hotspot {
                interpreter = hotspot::find_interpreter(text, at.ip)
                    .map(|bounds| self.interpreters.insert(process, bounds));
            }
            let is_interpreter = interpreter.is_some_and(|bounds| bounds.contains(&at.ip));
            let role = is_interpreter.then_some(Role::Interpreter);
            self.without_data(&site, role, text, Cut::JitFrame)
        })
    }
}
