//! Tells which function a frame is in, whatever its tier, and whichever source has named it.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{FunctionId, Identity, ProfiledFunction, Tiers};
use crate::profile::{
    CodeKind, GroupId, JitName, Module, Process, Reason, Selection, Splitter, Symbol, SymbolId,
    Usage, Visit, Weight,
};
use crate::units::ProcessId;

type Key<'a> = (
    GroupId,
    Result<Cow<'a, str>, Reason>,
    Option<&'a Module>,
    Identity<'a>,
);

pub(super) struct Builder<'a> {
    selection: &'a Selection<'a>,
    tiers: Tiers,
    pub list: Vec<ProfiledFunction<'a>>,
    ids: HashMap<Key<'a>, FunctionId>,
    symbols: HashMap<(GroupId, SymbolId), FunctionId>,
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
    pub(super) fn new(
        selection: &'a Selection<'a>,
        tiers: Tiers,
        splitter: fn(&Process) -> Splitter,
    ) -> Self {
        Self {
            selection,
            tiers,
            list: Vec::new(),
            ids: HashMap::default(),
            symbols: HashMap::default(),
            splitter,
            splitters: HashMap::default(),
            definitions: definitions(selection),
        }
    }

    /// Adds the functions of a visit's frame to `chain`.
    pub(super) fn add(&mut self, visit: &Visit, chain: &mut Vec<FunctionId>) {
        let (process, frame) = (
            self.selection.process(visit),
            &**self.selection.frame(visit),
        );
        let group = self.selection.groups()[visit.group.index()].group;
        let kind = frame.kind();
        let placement = frame.placement.as_ref();
        // JIT code is the same function whatever file backs its memory.
        let module = placement
            .filter(|_| kind != CodeKind::Jit)
            .map(|placement| &*placement.module);
        let plain = |name, identity| ProfiledFunction {
            group,
            group_id: visit.group,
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
            charged: 0,
            usage: Usage::default(),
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
            Ok(symbol) => match self.symbols.get(&(visit.group, symbol.id)) {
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
                    self.symbols.insert((visit.group, symbol.id), id);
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
                (function.name, function.usage) = (Ok(name.function), name.usage);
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
        (function.name, function.usage) = (Ok(name.function), name.usage);
    }

    fn intern(&mut self, new: ProfiledFunction<'a>) -> FunctionId {
        let next = FunctionId(self.list.len() as u32);
        let key = (new.group_id, new.name.clone(), new.module, new.identity);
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
