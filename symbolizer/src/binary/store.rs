//! The binaries that are open, and the one budget for their tables.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use foldhash::HashMap;

use super::elf::Layout;
use super::file::BinaryFile;
use super::identity::{BinaryId, Digests, Fingerprint};
use super::jobs::Jobs;
use super::shared::Binary;
use crate::host::open::OpenFile;
use crate::mutex::lock;

const BUDGET_BYTES: usize = 1 << 30;
/// A table is in use for so many seconds after a sample has needed it.
const IN_USE_SECONDS: u32 = 10;
/// How long a binary that nothing maps is kept, in case it is run again.
const IDLE_SECONDS: u32 = 60;
const MAX_IDLE: usize = 256;
const MAX_SOURCE_WORKERS: usize = 32;
const SOURCE_WORKER_LIFE: Duration = Duration::from_secs(30);
const MAX_WARNINGS: usize = 20;

/// A mount, a device, an inode and a path. It only finds a candidate, whose content is then checked.
type Place = (u64, u64, u64, PathBuf);

pub(crate) struct Store {
    budget: usize,
    files: Mutex<HashMap<Place, Weak<BinaryFile>>>,
    binaries: Mutex<HashMap<BinaryId, Arc<Binary>>>,
    /// Counts the calls of [`Self::tidy`].
    seconds: AtomicU32,
    pub(super) digests: Digests,
    pub(super) jobs: Jobs,
    /// All that there have been, and how many of them have been taken.
    warnings: Mutex<(Vec<String>, usize)>,
}

/// The program's one store.
pub(crate) fn store() -> &'static Store {
    static STORE: LazyLock<Store> = LazyLock::new(|| Store::new(BUDGET_BYTES));
    &STORE
}

impl Store {
    pub(super) fn new(budget: usize) -> Self {
        Self {
            budget,
            files: Mutex::default(),
            binaries: Mutex::default(),
            seconds: AtomicU32::new(0),
            digests: Digests::default(),
            jobs: Jobs::default(),
            warnings: Mutex::default(),
        }
    }

    /// Reads a file's headers, which may wait for its filesystem. `None` if it is no binary.
    pub(crate) fn open(&'static self, open: OpenFile) -> io::Result<Option<Arc<BinaryFile>>> {
        let state = open.state()?;
        let fingerprint = Fingerprint::of(&open, state.size)?;
        let place = (state.mount, state.device, state.inode, open.path.clone());
        let known = lock(&self.files).get(&place).and_then(Weak::upgrade);
        if let Some(known) =
            known.filter(|it| it.is_same(&state, fingerprint) && it.failure.get().is_none())
        {
            return Ok(Some(known));
        }
        let Some(layout) = Layout::parse(&open, state.size) else {
            return Ok(None);
        };
        let file = Arc::new(BinaryFile::new(self, open, state, fingerprint, layout));
        let mut files = lock(&self.files);
        if files.len() == files.capacity() {
            files.retain(|_, file| file.strong_count() > 0);
        }
        files.insert(place, Arc::downgrade(&file));
        Ok(Some(file))
    }

    pub(super) fn known(&self, id: &BinaryId) -> Option<Arc<Binary>> {
        lock(&self.binaries).get(id).cloned()
    }

    /// The binary with this id, which is `new` unless a replica has come first.
    pub(super) fn share(&self, id: BinaryId, new: Arc<Binary>) -> Arc<Binary> {
        self.note_use(&new);
        Arc::clone(lock(&self.binaries).entry(id).or_insert(new))
    }

    pub(super) fn note_use(&self, binary: &Binary) {
        binary
            .last_used
            .store(self.seconds.load(Ordering::Relaxed), Ordering::Relaxed);
    }

    fn unused_for(&self, binary: &Binary) -> u32 {
        let now = self.seconds.load(Ordering::Relaxed);
        now.saturating_sub(binary.last_used.load(Ordering::Relaxed))
    }

    /// Evicts tables that are not in use until `bytes` more fit, and says whether they do. Large
    /// tables must leave a quarter of the budget, so that they cannot cost small binaries their names.
    pub(super) fn make_room(&self, bytes: usize) -> bool {
        let is_large = bytes > self.budget / 64;
        let limit = self.budget - if is_large { self.budget / 4 } else { 0 };
        let mut binaries: Vec<_> = lock(&self.binaries).values().cloned().collect();
        let mut used = bytes + binaries.iter().map(|it| it.bytes()).sum::<usize>();
        binaries.retain(|binary| self.unused_for(binary) > IN_USE_SECONDS);
        binaries.sort_by_cached_key(|binary| self.unused_for(binary));
        while used > limit
            && let Some(binary) = binaries.pop()
        {
            let before = binary.bytes();
            binary.tables().forget_names();
            used = used.saturating_sub(before.saturating_sub(binary.bytes()));
        }
        used <= limit
    }

    /// Lets go of what has not been needed lately. A live run calls it once a second.
    pub(crate) fn tidy(&self) {
        self.seconds.fetch_add(1, Ordering::Relaxed);
        let mut binaries = lock(&self.binaries);
        let is_idle = |binary: &Arc<Binary>| Arc::strong_count(binary) == 1;
        let is_crowded = binaries.values().filter(|it| is_idle(it)).count() > MAX_IDLE;
        let life = if is_crowded { 1 } else { IDLE_SECONDS };
        binaries.retain(|_, binary| !is_idle(binary) || self.unused_for(binary) <= life);
        let mut latest_first: Vec<_> = binaries.values().cloned().collect();
        drop(binaries);
        latest_first.sort_by_cached_key(|binary| self.unused_for(binary));
        let mut workers = 0;
        for binary in latest_first {
            let mut tables = binary.tables();
            tables.blocks.forget_old();
            tables.sources.worker.take_if(|it| {
                workers += 1;
                it.file.strong_count() == 0
                    || it.last_used.elapsed() > SOURCE_WORKER_LIFE
                    || workers > MAX_SOURCE_WORKERS
            });
        }
        self.make_room(0);
    }

    pub(super) fn warn(&self, text: String) {
        log::debug!("{text}");
        let (all, _) = &mut *lock(&self.warnings);
        if all.len() < MAX_WARNINGS && !all.contains(&text) {
            all.push(text);
        }
    }

    /// What the user has yet to hear of the binaries that could not be read whole.
    pub(crate) fn take_warnings(&self) -> Vec<String> {
        let (all, taken) = &mut *lock(&self.warnings);
        all[std::mem::replace(taken, all.len())..].to_vec()
    }
}
