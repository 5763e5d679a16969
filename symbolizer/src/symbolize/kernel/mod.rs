//! Names kernel frames.
//!
//! Reading /proc/kallsyms costs as much as half a minute of sampling, so a live run asks the kernel about
//! single addresses where it can. Otherwise the list is read, and read again only for a change of modules or
//! a loss. Either way, code that the kernel makes during the run is taken from events.

mod asked;
mod generated;
mod list;

use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use foldhash::HashMap;

pub(crate) use self::asked::{AskedNames, KernelLookup};
use self::generated::Generated;
use self::list::List;
use crate::event::KernelCode;
use crate::mutex::lock;
use crate::profile::{CodeKind, Frame, Symbol};
use crate::recent::Recent;
use crate::units::{Address, Timestamp};

const MAX_FRAMES: usize = 14_000;
const MAX_GENERATED: usize = 10_000;
/// How often to look for a change of modules, while samples fall outside the kernel proper.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long a list is used although it is out of date.
const LIST_LIFE: Duration = Duration::from_secs(30);

/// Names the kernel's code.
pub(crate) trait KernelSymbols {
    fn frame(&mut self, address: Address, time: Timestamp) -> Arc<Frame>;

    /// Every frame but the leaf is a return address, which may be just past its function.
    fn frames(&mut self, stack: &[Address], time: Timestamp) -> Vec<Arc<Frame>> {
        let calls = stack
            .iter()
            .enumerate()
            .map(|(depth, address)| address.0.wrapping_sub((depth > 0).into()));
        calls
            .map(|address| self.frame(Address(address), time))
            .collect()
    }

    /// The kernel has made or freed code.
    fn note_code(&mut self, _: Timestamp, _: KernelCode) {}

    /// Some such events were lost.
    fn note_loss(&mut self) {}

    /// Forgets what no sample has needed since the last call. None will come from before `horizon`.
    fn age(&mut self, _horizon: Timestamp) {}
}

/// The running kernel's names, from its list.
pub(crate) struct KernelNames {
    list: Option<Arc<List>>,
    /// The latest that any symbolizer of the run has read.
    shared: Arc<Mutex<Weak<List>>>,
    reader: Option<JoinHandle<List>>,
    /// Code may have been made that neither the list nor `generated` has.
    is_outdated: bool,
    next_check: Timestamp,
    generated: Generated,
    frames: Recent<Address, Arc<Frame>>,
    symbols: HashMap<u64, Arc<Symbol>>,
}

impl Default for KernelNames {
    fn default() -> Self {
        Self {
            list: None,
            shared: Arc::default(),
            reader: None,
            is_outdated: false,
            next_check: Timestamp::ORIGIN,
            generated: Generated::default(),
            frames: Recent::new(MAX_FRAMES),
            symbols: HashMap::default(),
        }
    }
}

impl KernelSymbols for KernelNames {
    fn note_loss(&mut self) {
        self.is_outdated = true;
    }

    fn age(&mut self, horizon: Timestamp) {
        self.frames.age();
        // Code that the list has must go on hiding that name.
        let listed = self.list.as_ref().map(|list| list.read_at + CHECK_EVERY);
        self.generated
            .forget_within(listed.unwrap_or(Timestamp::ORIGIN)..horizon);
    }

    fn note_code(&mut self, time: Timestamp, code: KernelCode) {
        if self.generated.len() >= MAX_GENERATED {
            (self.generated, self.is_outdated) = (Generated::default(), true);
        }
        self.generated.note(time, code);
    }

    fn frame(&mut self, address: Address, time: Timestamp) -> Arc<Frame> {
        let mut list = match self.list.take() {
            Some(list) => list,
            None => self.read_list(Timestamp::ORIGIN),
        };
        if !list.core.contains(&address.0) && time >= self.next_check {
            self.next_check = time + CHECK_EVERY;
            self.is_outdated = self.is_outdated || list.has_other_modules();
            if self.is_outdated && time >= list.read_at + LIST_LIFE {
                drop(list);
                list = self.read_list(time - CHECK_EVERY);
            }
        }
        let list = &*self.list.insert(list);
        if let Some(symbol) = self
            .generated
            .find(address.0, time)
            .filter(|_| !list.is_hidden())
        {
            return Arc::new(Frame::new(address, symbol));
        }
        self.frames.get_or_insert_with(address, || {
            let symbol = list.find(address.0).map(|(name, start, size)| {
                let new = || Arc::new(Symbol::new(CodeKind::Kernel, name, start, size));
                Arc::clone(self.symbols.entry(start).or_insert_with(new))
            });
            Arc::new(Frame::new(address, symbol))
        })
    }
}

impl KernelNames {
    /// Has another thread read the list, which the first sample would otherwise wait for.
    pub(crate) fn read_ahead() -> Self {
        let reader = std::thread::Builder::new().spawn(List::read).ok();
        Self {
            reader,
            ..Self::default()
        }
    }

    pub(crate) fn sharing(shared: Arc<Mutex<Weak<List>>>) -> Self {
        Self {
            shared,
            ..Self::default()
        }
    }

    /// A list that was read no earlier than `since`.
    fn read_list(&mut self, since: Timestamp) -> Arc<List> {
        let early = self.reader.take().and_then(|reader| reader.join().ok());
        let mut shared = lock(&self.shared);
        let recent = shared.upgrade().filter(|list| list.read_at >= since);
        let list = recent.unwrap_or_else(|| Arc::new(early.unwrap_or_else(List::read)));
        *shared = Arc::downgrade(&list);
        self.symbols.retain(|&start, symbol| {
            let now = list.find(start);
            now.is_ok_and(|now| (now.0, now.1) == (&*symbol.name, start))
        });
        // Samples from a little earlier may still be waiting.
        self.generated.forget_before(list.read_at - CHECK_EVERY);
        (self.frames, self.is_outdated) = (Recent::new(MAX_FRAMES), false);
        list
    }
}
