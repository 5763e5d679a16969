//! The jobs that have a worker read a binary's names, and that say what went wrong.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use super::debug_file::{self, Root};
use super::debuginfod::{self, Artifact};
use super::file::BinaryFile;
use super::jobs::JobKind;
use super::shared::{Binary, SourceWorker, Symbols};
use super::symbol_table::Coverage;
use super::worker::{Failure, Limit, Wanted, Worker};
use crate::profile::Reason;

/// How long a failure that was no fault of the binary's stands.
const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRY_FOR_ROOM_AFTER: Duration = Duration::from_secs(60);
const MAX_ADDRESSES_AT_ONCE: usize = 256;

#[derive(Clone)]
pub(super) struct Loader {
    pub file: Arc<BinaryFile>,
    pub binary: Arc<Binary>,
    pub root: Root,
}

impl Loader {
    pub(super) fn symbols(&self) {
        let (store, edition) = (self.file.store, self.binary.tables().edition);
        let read = || Worker::start(&self.file)?.symbols(&mut |wanted| self.supply(wanted));
        let table = store.jobs.in_turn(read);
        if self.file.check().is_err() {
            return;
        }
        let table = table.and_then(|table| match store.make_room(table.bytes()) {
            true => Ok(table),
            false => Err(Failure::Limit(Limit::Budget)),
        });
        let retry = |pause| {
            Some(
                store
                    .jobs
                    .start_as(JobKind::Pause, move || thread::sleep(pause)),
            )
        };
        if table
            .as_ref()
            .is_ok_and(|it| it.coverage() == Coverage::Damaged)
        {
            self.warn(
                "names",
                &Failure::Damaged("its symbols, or its debug file's, cannot all be read".into()),
            );
        }
        let symbols = match table.inspect_err(|failure| self.warn("names", failure)) {
            Ok(table) => Symbols::Read(table),
            // The filesystem may be what is slow, and a replica's may not be.
            Err(Failure::Limit(Limit::Time)) => {
                self.file.fail(Reason::BinaryOverLimit);
                return;
            }
            Err(Failure::Limit(Limit::Budget)) => {
                Symbols::Failed(Reason::BinaryOverLimit, retry(RETRY_FOR_ROOM_AFTER))
            }
            Err(Failure::Limit(_)) => Symbols::Failed(Reason::BinaryOverLimit, None),
            Err(Failure::NoWorker(_)) => {
                Symbols::Failed(Reason::UnreadableBinary, retry(RETRY_AFTER))
            }
            Err(Failure::Damaged(_)) => Symbols::Failed(Reason::UnreadableBinary, None),
        };
        let mut tables = self.binary.tables();
        if tables.edition == edition && !matches!(tables.symbols, Symbols::Read(_)) {
            tables.symbols = symbols;
            self.file.sought_names.store(edition, Ordering::Relaxed);
        }
    }

    /// Reads the names anew if this replica has a debug file, which the one that they came from had not.
    pub(super) fn symbols_from_debug_file(&self) {
        let found = debug_file::find(&self.file, &self.root, &Wanted::DebugFile);
        if found.is_some_and(|it| it.layout.has_symbols()) {
            self.binary.tables().forget_names();
            self.symbols();
        }
        self.file
            .sought_names
            .store(self.binary.tables().edition, Ordering::Relaxed);
    }

    pub(super) fn sources(&self) {
        let (addresses, running, edition) = {
            let mut tables = self.binary.tables();
            let count = tables.sources.wanted.len().min(MAX_ADDRESSES_AT_ONCE);
            let addresses: Vec<_> = tables.sources.wanted.drain(..count).collect();
            (addresses, tables.sources.worker.take(), tables.edition)
        };
        // A worker has the file of the replica that started it, so that is the one to check.
        let running = running.and_then(|it| Some((it.file.upgrade()?, it.worker)));
        let file = running
            .as_ref()
            .map_or(&self.file, |(file, _)| file)
            .clone();
        let ask = |worker: Worker| {
            let sources = worker.sources(&addresses, &mut |wanted| self.supply(wanted))?;
            Ok(sources.map(|sources| (worker, sources)))
        };
        let answer = match running {
            Some((_, worker)) => ask(worker),
            None => file.store.jobs.in_turn(|| ask(Worker::start(&file)?)),
        };
        if file.check().is_err() {
            return;
        }
        let answer = answer.inspect_err(|failure| self.warn("source lines", failure));
        let mut tables = self.binary.tables();
        match answer {
            _ if tables.edition != edition => {}
            Err(_) => tables.sources.are_unreadable = true,
            Ok(None) => self.file.sought_lines.store(edition, Ordering::Relaxed),
            Ok(Some((worker, sources))) => {
                tables.sources.add(addresses.into_iter().zip(sources));
                let (file, last_used) = (Arc::downgrade(&file), Instant::now());
                tables.sources.worker = Some(SourceWorker {
                    worker,
                    file,
                    last_used,
                });
            }
        }
    }

    /// Finds a further file for a worker. One that only a server has is asked for, and not waited for.
    fn supply(&self, wanted: &Wanted) -> Option<Arc<BinaryFile>> {
        let found = debug_file::find(&self.file, &self.root, wanted);
        let build_id = match wanted {
            Wanted::DebugFile => &self.file.layout.build_id,
            Wanted::Supplement { build_id, .. } => build_id,
            Wanted::Package | Wanted::SplitUnit(_) => return found,
        };
        if found.is_none()
            && let Some(request) = debuginfod::Request::new(build_id, Artifact::DebugInfo)
        {
            self.download(request);
        }
        found
    }

    fn download(&self, request: debuginfod::Request) {
        let mut tables = self.binary.tables();
        if tables.download.as_ref().is_some_and(|it| !it.is_done())
            || tables.requested.contains(&request)
        {
            return;
        }
        tables.requested.push(request.clone());
        // The job holds neither the file nor its root, which would keep their mounts busy.
        let (store, binary) = (self.file.store, Arc::clone(&self.binary));
        tables.download = Some(store.jobs.start_as(JobKind::Download, move || {
            if request.fetch(store) {
                binary.tables().forget_names();
            }
        }));
    }

    fn warn(&self, what: &str, failure: &Failure) {
        let path = &self.file.module.path;
        self.file
            .store
            .warn(format!("the {what} of {path} are not read: {failure}"));
    }
}
