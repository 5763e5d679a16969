//! One binary's file on one mount. It holds the descriptor, and so lives only while something maps it.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, fs};

use super::eh_frame::FrameIndex;
use super::elf::{Elf, Layout};
use super::identity::{BinaryId, Fingerprint};
use super::jobs::{Miss, Pending};
use super::shared::Binary;
use super::store::Store;
use crate::host::open::{FileState, Filesystem, OpenFile, own_link};
use crate::mutex::lock;
use crate::profile::{Module, Reason};

pub(crate) struct BinaryFile {
    /// Never reused in a run.
    pub(super) serial: u64,
    /// Taken only when it is dropped.
    open: Option<OpenFile>,
    /// As it was when it was opened.
    pub state: FileState,
    pub(super) fingerprint: Fingerprint,
    pub layout: Layout,
    pub module: Arc<Module>,
    pub(super) store: &'static Store,
    /// Found at the first question, since most files that are mapped are never sampled.
    binary: OnceLock<Arc<Binary>>,
    identifying: Mutex<Option<Pending>>,
    /// Why nothing more is read through this file. A replica may still serve.
    pub(super) failure: OnceLock<Reason>,
    /// The edition of the tables for which a debug file was last sought beside this file, for names
    /// and for lines. One replica may have a debug file that the others lack.
    pub(super) sought_names: AtomicU32,
    pub(super) sought_lines: AtomicU32,
}

impl BinaryFile {
    pub(super) fn new(
        store: &'static Store,
        open: OpenFile,
        state: FileState,
        fingerprint: Fingerprint,
        layout: Layout,
    ) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let module = Module {
            path: open.path.to_string_lossy().into(),
            build_id: layout.build_id.clone(),
        };
        Self {
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
            open: Some(open),
            state,
            fingerprint,
            layout,
            module: Arc::new(module),
            store,
            binary: OnceLock::new(),
            identifying: Mutex::default(),
            failure: OnceLock::new(),
            sought_names: AtomicU32::new(u32::MAX),
            sought_lines: AtomicU32::new(u32::MAX),
        }
    }

    pub(crate) fn open(&self) -> &OpenFile {
        self.open.as_ref().expect("it is not being dropped")
    }

    /// Reads the file itself, which may wait for its filesystem.
    pub(crate) fn elf(&self) -> Elf<'_> {
        self.layout.over(self.open())
    }

    /// Whether a file that is now in this state, with this fingerprint, still holds the same.
    pub(super) fn is_same(&self, state: &FileState, fingerprint: Fingerprint) -> bool {
        // `cp -p` can keep the size and the time. With no build id, it can keep both ends too.
        let may_be_rewritten =
            self.layout.build_id.is_empty() && state.status_version != self.state.status_version;
        (state.size, state.version, fingerprint)
            == (self.state.size, self.state.version, self.fingerprint)
            && !may_be_rewritten
    }

    /// Vouches for what has been read so far, unless the file has been overwritten.
    pub(super) fn check(&self) -> Result<(), Reason> {
        let is_unchanged = self.open().state().is_ok_and(|now| {
            let has_same_ends =
                || Fingerprint::of(self.open(), now.size).is_ok_and(|it| it == self.fingerprint);
            (now.size, now.version) == (self.state.size, self.state.version)
                && (now.status_version == self.state.status_version
                    || self.explains(&now) && has_same_ends())
        });
        match is_unchanged {
            true => Ok(()),
            false => Err(self.fail(Reason::UnreadableBinary)),
        }
    }

    /// Whether a change of status can be put down to something other than `cp -p`. With a build id,
    /// the file's ends will tell.
    fn explains(&self, now: &FileState) -> bool {
        let status = |state: &FileState| (state.links, state.mode, state.owner, state.group);
        let is_renamed = || {
            fs::read_link(own_link(&self.open().file)).is_ok_and(|path| path != self.open().path)
        };
        !self.layout.build_id.is_empty() || status(now) != status(&self.state) || is_renamed()
    }

    pub(super) fn fail(&self, reason: Reason) -> Reason {
        *self.failure.get_or_init(|| reason)
    }

    /// What it shares with its replicas.
    pub(super) fn binary(self: &Arc<Self>) -> Result<&Arc<Binary>, Miss> {
        if let Some(binary) = self.binary.get() {
            return Ok(binary);
        }
        if let Some(known) = BinaryId::at_hand(self).and_then(|id| self.store.known(&id)) {
            return Ok(self.binary.get_or_init(|| known));
        }
        if let Some(&reason) = self.failure.get() {
            return Err(Miss::Failed(reason));
        }
        let file = Arc::clone(self);
        let identify = move || {
            if file.identify().is_none() {
                file.fail(Reason::UnreadableBinary);
            }
        };
        let mut pending = lock(&self.identifying);
        Err(Miss::Pending(
            pending
                .get_or_insert_with(|| self.store.jobs.start(identify))
                .clone(),
        ))
    }

    pub(super) fn identify(&self) -> Option<()> {
        let id = BinaryId::read(self).ok()?;
        let new = || Arc::new(Binary::new(FrameIndex::new(self.elf())));
        let binary = self.store.known(&id).unwrap_or_else(new);
        self.check().ok()?;
        let shared = self.store.share(id, binary);
        // Whoever asks again may have found it in the store already.
        self.binary.get_or_init(|| shared);
        Some(())
    }
}

impl Drop for BinaryFile {
    /// Closing a file on FUSE waits for its server, and an overlay's layer may be on FUSE.
    fn drop(&mut self) {
        let may_wait = |open: &mut OpenFile| {
            matches!(open.filesystem, Filesystem::Remote | Filesystem::Overlay)
        };
        if let Some(open) = self.open.take_if(may_wait) {
            self.store.jobs.start(move || drop(open));
        }
    }
}

impl fmt::Debug for BinaryFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.module.path.fmt(f)
    }
}
