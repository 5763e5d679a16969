//! Names kernel frames.
//!
//! Reading /proc/kallsyms costs as much as half a minute of sampling. So code that the kernel makes
//! later is taken from events, and the list is read again only for a change of modules or a loss.

mod list;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use foldhash::HashMap;

use self::list::List;
use super::recent::Recent;
use crate::event::KernelCode;
use crate::model::{CodeKind, Frame, Reason, Symbol};
use crate::units::{Address, Timestamp};

const MAX_FRAMES: usize = 14_000;
const MAX_GENERATED: usize = 10_000;
/// How often the modules are compared with the list's, while samples fall outside the kernel proper.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long a list is used although it is out of date.
const LIST_LIFE: Duration = Duration::from_secs(30);

pub(super) struct KernelNames {
    list: Option<List>,
    reader: Option<JoinHandle<List>>,
    /// Code may have been made that neither the list nor `generated` has.
    is_outdated: bool,
    next_check: Timestamp,
    /// eBPF programs and trampolines that are newer than the list, and when each was made.
    generated: BTreeMap<u64, (Arc<Symbol>, Timestamp)>,
    frames: Recent<Address, Arc<Frame>>,
    symbols: HashMap<u64, Arc<Symbol>>,
}

impl Default for KernelNames {
    fn default() -> Self {
        Self {
            list: None,
            reader: None,
            is_outdated: false,
            next_check: Timestamp::ORIGIN,
            generated: BTreeMap::new(),
            frames: Recent::new(MAX_FRAMES),
            symbols: HashMap::default(),
        }
    }
}

impl KernelNames {
    /// Has another thread read the list.
    pub(super) fn read_ahead(&mut self) {
        self.reader = std::thread::Builder::new().spawn(List::read).ok();
    }

    pub(super) fn note_loss(&mut self) {
        self.is_outdated = true;
    }

    pub(super) fn note_code(&mut self, time: Timestamp, code: KernelCode) {
        let (start, end) = (code.range.start.0, code.range.end.0);
        while let Some((&below, (old, _))) = self.generated.range(..end).next_back()
            && below.saturating_add(old.size) > start
        {
            self.generated.remove(&below);
        }
        if self.generated.len() >= MAX_GENERATED {
            self.generated.clear();
            self.is_outdated = true;
        }
        let symbol = Symbol::new(CodeKind::Kernel, code.name, start, end - start);
        self.generated.insert(start, (Arc::new(symbol), time));
    }

    pub(super) fn frame(&mut self, address: Address, time: Timestamp) -> Arc<Frame> {
        let mut list = match self.list.take() {
            Some(list) => list,
            None => self.read_list(),
        };
        if !list.core.contains(&address.0) && time >= self.next_check {
            self.next_check = time + CHECK_EVERY;
            if time >= list.read_at + LIST_LIFE && (self.is_outdated || list.has_other_modules()) {
                drop(list);
                list = self.read_list();
            }
        }
        let list = &*self.list.insert(list);
        if let Some((start, (symbol, made))) = self.generated.range(..=address.0).next_back()
            && address.0 - start < symbol.size
            && !list.is_hidden()
        {
            let symbol = (*made <= time).then(|| Arc::clone(symbol));
            return Arc::new(Frame::new(address, symbol.ok_or(Reason::NoKernelSymbol)));
        }
        self.frames.get_or_insert_with(address, || {
            let symbol = list.find(address.0).map(|(name, start, size)| {
                let new = || Arc::new(Symbol::new(CodeKind::Kernel, name, start, size));
                Arc::clone(self.symbols.entry(start).or_insert_with(new))
            });
            Arc::new(Frame::new(address, symbol))
        })
    }

    fn read_list(&mut self) -> List {
        let early = self.reader.take().and_then(|reader| reader.join().ok());
        let list = early.unwrap_or_else(List::read);
        let is_listed = |start: u64, symbol: &Symbol| {
            let now = list.find(start);
            now.is_ok_and(|now| (now.0, now.1) == (&*symbol.name, start))
        };
        self.symbols.retain(|&start, it| is_listed(start, it));
        // What was made lately may have gone again, and still have samples that wait.
        let lately = list.read_at - CHECK_EVERY;
        self.generated
            .retain(|&start, (symbol, made)| *made > lately || is_listed(start, symbol));
        (self.frames, self.is_outdated) = (Recent::new(MAX_FRAMES), false);
        list
    }
}

#[cfg(test)]
#[test]
fn generated_code_is_named_from_when_it_was_made() {
    let mut names = KernelNames {
        list: Some(List::parse(&b"1000 t old_program\n"[..])),
        ..KernelNames::default()
    };
    let mut name_after = |made: &[(u64, u64, &str)], address, time| {
        for &(time, start, name) in made {
            let (range, name) = (Address(start).span(0x40), name.into());
            names.note_code(Timestamp(time), KernelCode { range, name });
        }
        let frame = names.frame(Address(address), Timestamp(time));
        frame.symbol.clone().map(|symbol| symbol.name.to_string())
    };
    assert_eq!(name_after(&[], 0x1010, 1).unwrap(), "old_program");
    assert_eq!(name_after(&[(2, 0x1000, "a")], 0x1010, 3).unwrap(), "a");
    assert_eq!(name_after(&[(5, 0x1008, "b")], 0x1010, 6).unwrap(), "b");
    assert_eq!(name_after(&[], 0x1010, 4), Err(Reason::NoKernelSymbol));
}
