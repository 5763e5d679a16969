//! Groups frames into functions.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::{Index, Range};
use std::sync::Arc;

use foldhash::HashMap;

use super::jit_name::{JitName, Splitter, Tier};
use super::selection::{Selection, Sum, Visit, Weight};
use super::stacks::FrameId;
use crate::profile::{CodeKind, Frame, Module, Process, Reason, Symbol, SymbolId};
use crate::units::{ProcessId, Timestamp};

/// Whether a function's compilation tiers share a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tiers {
    #[default]
    Merged,
    Split,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Order {
    #[default]
    Own,
    Total,
}

impl Order {
    /// Sorts the heaviest first.
    pub(crate) fn key(self, weight: Weight) -> Reverse<(u64, u64)> {
        Reverse(match self {
            Self::Own => (weight.own, weight.total),
            Self::Total => (weight.total, weight.own),
        })
    }
}

/// A function within one [`Functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FunctionId(u32);

impl FunctionId {
    /// Its position in [`Functions::iter`].
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What tells a function from others of its name in its process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity<'a> {
    Source(Option<&'a str>, Option<u32>, Option<Tier>),
    Symbol(SymbolId),
    Start(u64),
    Inlined(Option<&'a str>),
    Unnamed(Reason, Option<u64>),
}

/// A function of one process, or its unnamed frames with one reason, module and start.
#[derive(Clone)]
pub(crate) struct ProfiledFunction<'a> {
    pub process: ProcessId,
    pub kind: CodeKind,
    /// Without the runtime's decoration. It may hold any character.
    pub name: Result<Cow<'a, str>, Reason>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: Option<&'a Module>,
    /// Those that were sampled, least optimised first.
    pub tiers: Vec<Tier>,
    /// How many symbols of its own were sampled: for JIT code, its compilations.
    pub symbols: u32,
    /// It was only ever found inside other functions' code.
    pub inlined: bool,
    /// Where it starts, if only that tells it from others of its name.
    pub address: Option<u64>,
    pub weight: Weight,
    identity: Identity<'a>,
}

impl ProfiledFunction<'_> {
    /// A number that stays with the function from one [`Functions`] to the next.
    pub(crate) fn fingerprint(&self) -> u64 {
        use std::hash::BuildHasher as _;
        let key = (self.process, &self.name, self.module, self.identity);
        foldhash::quality::FixedState::default().hash_one(key)
    }
}

/// One compilation of a function.
pub(crate) struct Version<'a> {
    pub symbol: &'a Arc<Symbol>,
    /// The symbol is another function's, which has this one inlined.
    pub is_inlined: bool,
    pub weight: Weight,
    /// When it was first and last on a sampled stack.
    pub first: Timestamp,
    pub last: Timestamp,
}

/// The functions of a selection.
pub(crate) struct Functions<'a> {
    pub selection: &'a Selection<'a>,
    list: Vec<ProfiledFunction<'a>>,
    /// By frame: its part of `chains`.
    spans: Vec<Range<u32>>,
    chains: Vec<FunctionId>,
}

impl<'a> Functions<'a> {
    /// `splitter` says how the runtime of a process spells its names.
    pub(crate) fn new(
        selection: &'a Selection<'a>,
        tiers: Tiers,
        splitter: fn(&Process) -> Splitter,
    ) -> Self {
        let mut builder = Builder {
            selection,
            tiers,
            list: Vec::new(),
            ids: HashMap::default(),
            symbols: HashMap::default(),
            splitter,
            splitters: HashMap::default(),
            definitions: definitions(selection),
        };
        let mut spans = vec![0..0; selection.profile.stacks().frame_ids().len()];
        let mut chains = Vec::new();
        let mut sums = Vec::new();
        for (position, visit) in selection.visits().iter().enumerate() {
            let span: &mut Range<u32> = &mut spans[visit.frame.index()];
            if span.start == span.end {
                let start = chains.len() as u32;
                builder.add(
                    selection.process(visit),
                    selection.frame(visit),
                    &mut chains,
                );
                *span = start..chains.len() as u32;
                sums.resize(builder.list.len(), Sum::default());
            }
            for link in span.clone() {
                sums[chains[link as usize].0 as usize].add(visit, position, link + 1 == span.end);
            }
        }
        let mut list = builder.list;
        for (function, sum) in list.iter_mut().zip(sums) {
            function.weight = sum.weight;
        }
        Self {
            selection,
            list,
            spans,
            chains,
        }
    }

    /// In order of first appearance.
    pub(crate) fn iter(
        &self,
    ) -> impl ExactSizeIterator<Item = (FunctionId, &ProfiledFunction<'a>)> {
        (0..self.list.len() as u32).map(FunctionId).zip(&self.list)
    }

    /// A selected frame's function, then those inlined there, outermost first.
    pub(crate) fn of_frame(&self, frame: FrameId) -> &[FunctionId] {
        let span = &self.spans[frame.index()];
        &self.chains[span.start as usize..span.end as usize]
    }

    /// Heaviest first. Ties go by first appearance, so the order is repeatable.
    pub(crate) fn ranked(&self, order: Order) -> Vec<FunctionId> {
        let keyed = (0..)
            .zip(&self.list)
            .map(|(id, function)| (order.key(function.weight), FunctionId(id)));
        let mut keyed: Vec<_> = keyed.collect();
        keyed.sort_unstable();
        keyed.into_iter().map(|(_, id)| id).collect()
    }

    /// The functions called `name`, or failing that those whose names contain it, heaviest first.
    /// The name that the runtime wrote counts too.
    pub(crate) fn find(&self, name: &str) -> Vec<FunctionId> {
        let tests: [&dyn Fn(&str) -> bool; 2] = [&|text| text == name, &|text| text.contains(name)];
        for test in tests {
            let named = |function: &ProfiledFunction| function.name.as_deref().is_ok_and(test);
            let mut matches: Vec<bool> = self.list.iter().map(named).collect();
            for visit in self.selection.visits() {
                let symbol = &self.selection.frame(visit).symbol;
                if symbol.as_ref().is_ok_and(|symbol| *symbol.name == *name) {
                    matches[self.of_frame(visit.frame)[0].0 as usize] = true;
                }
            }
            if matches.contains(&true) {
                let mut found = self.ranked(Order::Total);
                found.retain(|id| matches[id.0 as usize]);
                return found;
            }
        }
        Vec::new()
    }

    /// The symbols that hold the function's code, in the order they were first sampled.
    pub(crate) fn versions(&self, id: FunctionId) -> Vec<Version<'a>> {
        let mut found: HashMap<SymbolId, (Version, Sum)> = HashMap::default();
        for (position, visit) in self.selection.visits().iter().enumerate() {
            let chain = self.of_frame(visit.frame);
            if chain.contains(&id)
                && let Ok(symbol) = &self.selection.frame(visit).symbol
            {
                let Visit {
                    first,
                    last,
                    weight,
                    ..
                } = *visit;
                let new = (
                    Version {
                        symbol,
                        is_inlined: chain[0] != id,
                        weight,
                        first,
                        last,
                    },
                    Sum::default(),
                );
                let (version, sum) = found.entry(symbol.id).or_insert(new);
                sum.add(visit, position, chain.last() == Some(&id));
                version.weight = sum.weight;
                version.first = version.first.min(first);
                version.last = version.last.max(last);
            }
        }
        let mut versions: Vec<_> = found.into_values().map(|(version, _)| version).collect();
        versions.sort_by_key(|version| (version.first, version.symbol.id));
        versions
    }
}

impl<'a> Index<FunctionId> for Functions<'a> {
    type Output = ProfiledFunction<'a>;

    fn index(&self, id: FunctionId) -> &ProfiledFunction<'a> {
        &self.list[id.0 as usize]
    }
}

type Key<'a> = (
    ProcessId,
    Result<Cow<'a, str>, Reason>,
    Option<&'a Module>,
    Identity<'a>,
);

struct Builder<'a> {
    selection: &'a Selection<'a>,
    tiers: Tiers,
    list: Vec<ProfiledFunction<'a>>,
    ids: HashMap<Key<'a>, FunctionId>,
    symbols: HashMap<(ProcessId, SymbolId), FunctionId>,
    splitter: fn(&Process) -> Splitter,
    splitters: HashMap<ProcessId, Splitter>,
    definitions: Definitions<'a>,
}

/// The line at which an interpreted function of each name is defined, or `None` if there are several.
type Definitions<'a> = HashMap<(ProcessId, &'a str), Option<u32>>;

fn definitions<'a>(selection: &Selection<'a>) -> Definitions<'a> {
    let (stacks, mut definitions) = (selection.profile.stacks(), Definitions::default());
    for id in stacks.frame_ids() {
        if let Ok(symbol) = &stacks.frame(id).symbol
            && let line @ Some(_) = symbol.definition_line()
        {
            let known = definitions
                .entry((stacks.process(id), &symbol.name))
                .or_insert(line);
            known.take_if(|known| Some(*known) != line);
        }
    }
    definitions
}

impl<'a> Builder<'a> {
    fn add(&mut self, process: ProcessId, frame: &'a Frame, chain: &mut Vec<FunctionId>) {
        let kind = frame.kind();
        let placement = frame.placement.as_ref();
        // JIT code is the same function whatever file backs its memory.
        let module = placement
            .filter(|_| kind != CodeKind::Jit)
            .map(|placement| &*placement.module);
        let plain = |name, identity| ProfiledFunction {
            process,
            kind,
            name,
            file: None,
            line: None,
            module,
            tiers: Vec::new(),
            symbols: 0,
            inlined: false,
            address: None,
            weight: Weight::default(),
            identity,
        };
        chain.push(match &frame.symbol {
            Err(reason) => {
                let address = placement.and_then(|placement| placement.unnamed_function);
                let function = plain(Err(*reason), Identity::Unnamed(*reason, address));
                self.intern(ProfiledFunction {
                    address,
                    ..function
                })
            }
            Ok(symbol) => match self.symbols.get(&(process, symbol.id)) {
                Some(&id) => id,
                None => {
                    let name = Ok(Cow::Borrowed(&*symbol.name));
                    let mut function = plain(name, Identity::Start(symbol.start));
                    function.file = frame.line.as_ref().map(|source| &*source.file);
                    if kind == CodeKind::Jit {
                        self.describe_jit(symbol, &mut function);
                    }
                    let id = self.intern(function);
                    self.list[id.index()].symbols += 1;
                    self.symbols.insert((process, symbol.id), id);
                    id
                }
            },
        });
        for call in &frame.inlined {
            let file = call.line.as_ref().map(|source| &*source.file);
            let mut function = ProfiledFunction {
                file,
                inlined: true,
                ..plain(Ok(Cow::Borrowed(&*call.name)), Identity::Inlined(file))
            };
            // A runtime names a function alike wherever it runs, so its inlined calls join its row.
            if let (Ok(host), CodeKind::Jit) = (&frame.symbol, kind) {
                let tier = self.split(process, &host.name).or_tier_of(host).tier;
                let name = self.split(process, &call.name).in_tier(tier);
                let tier = tier.filter(|_| self.tiers == Tiers::Split);
                function.identity = Identity::Source(name.file, name.line, tier);
                (function.file, function.line) = (name.file.or(file), name.line);
                function.tiers.extend(name.tier);
                function.name = Ok(name.function);
            }
            chain.push(self.intern(function));
        }
    }

    fn split(&mut self, process: ProcessId, name: &'a str) -> JitName<'a> {
        let (profile, split) = (self.selection.profile, self.splitters.entry(process));
        split.or_insert_with(|| (self.splitter)(profile.process(process)))(name)
    }

    fn describe_jit(&mut self, symbol: &'a Symbol, function: &mut ProfiledFunction<'a>) {
        let process = function.process;
        let mut name = self.split(process, &symbol.name).or_tier_of(symbol);
        // A perf map may name the same function, with no line.
        let namesake = || *self.definitions.get(&(process, &*symbol.name))?;
        // A name that needs no file, such as a Java method's, needs no line either.
        if let (Some(_), line @ Some(_)) = (name.file, symbol.definition_line().or_else(namesake)) {
            (name.line, name.shared_name) = (line, false);
        }
        let tier = name.tier.filter(|_| self.tiers == Tiers::Split);
        function.identity = if name.shared_name {
            function.address = Some(symbol.start);
            Identity::Symbol(symbol.id)
        } else {
            Identity::Source(name.file, name.line, tier)
        };
        let mut rows = symbol.jit.iter().flat_map(|jit| &jit.lines);
        if name.file.is_some() {
            (function.file, function.line) = (name.file, name.line);
        } else if let Some(source) = rows.find_map(|row| row.source.as_ref()) {
            (function.file, function.line) = (Some(&*source.file), Some(source.line));
        }
        function.tiers.extend(name.tier);
        function.name = Ok(name.function);
    }

    fn intern(&mut self, new: ProfiledFunction<'a>) -> FunctionId {
        let next = FunctionId(self.list.len() as u32);
        let key = (new.process, new.name.clone(), new.module, new.identity);
        let id = *self.ids.entry(key).or_insert(next);
        let Some(known) = self.list.get_mut(id.0 as usize) else {
            self.list.push(new);
            return id;
        };
        let takes_over = known.inlined && !new.inlined && new.file.is_some();
        known.inlined &= new.inlined;
        if known.file.is_none() || takes_over {
            (known.file, known.line) = (new.file, new.line);
        }
        for tier in new.tiers {
            if let Err(at) = known.tiers.binary_search(&tier) {
                known.tiers.insert(at, tier);
            }
        }
        id
    }
}
