//! The process in which a binary's symbols and debug info are parsed.
//!
//! blazesym maps the file that it is given and trusts it. So each binary gets a worker of its own,
//! which has no privileges, has limits on memory and time, and is handed descriptors. A crash or a
//! stall there costs that binary's names, with a reason.

mod confine;
mod demangler;
mod dwarf;
mod functions;
mod go;
mod mapped;
mod plt;
mod protocol;
mod reader;
mod ready_to_run;
mod split_dwarf;

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read as _};
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use rustix::fs::MemfdFlags;
use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) use self::demangler::{DEMANGLER, demangle};
pub(super) use self::plt::SUFFIX as PLT_SUFFIX;
pub(super) use self::protocol::{Failure, Limit, Source, Wanted};
use self::protocol::{MAX_COPY_BYTES, Reply, Request, TIMEOUT};
#[cfg(feature = "internals")]
pub(super) use self::reader::Reader;
use super::file::BinaryFile;
use super::symbol_table::SymbolTable;
use crate::host::channel::Channel;
use crate::host::helper::{self, Role};
use crate::host::open::Cursor;

pub(crate) const WORKER: Role = Role {
    name: c"jitsym-worker",
    serve: reader::serve,
};

/// Finds a further file that a worker asks for.
type Supply<'a> = &'a mut dyn FnMut(&Wanted) -> Option<Arc<BinaryFile>>;

/// jitsym's end of a worker, which exits when this is dropped.
pub(super) struct Worker {
    channel: Channel,
    /// Its standard error, where it says why it has crashed.
    log: File,
    /// Its share of what may be copied for all workers.
    copies: RefCell<Vec<SemaphorePermit<'static>>>,
}

fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("jitsym", MemfdFlags::CLOEXEC)?.into())
}

impl Worker {
    pub(super) fn start(file: &BinaryFile) -> Result<Self, Failure> {
        let start = || {
            let worker = Self {
                channel: helper::spawn(&WORKER)?,
                log: memory_file()?,
                copies: RefCell::default(),
            };
            worker.channel.set_timeout(TIMEOUT)?;
            worker.channel.send(&(), Some(worker.log.as_fd()))?;
            io::Result::Ok(worker)
        };
        let worker = start().map_err(|error| Failure::NoWorker(error.to_string()))?;
        worker.hand_over(Some(file))?;
        Ok(worker)
    }

    fn hand_over(&self, file: Option<&BinaryFile>) -> Result<(), Failure> {
        // Its filesystem serves only the proxy, so the worker gets a copy.
        let copy = file
            .filter(|file| file.open().is_proxied())
            .map(|file| self.copy(file))
            .transpose()?;
        let file = copy.as_ref().or(file.map(|file| &file.open().file));
        let sent = self.channel.send(&(), file.map(File::as_fd));
        sent.map_err(|error| self.failure(&error))
    }

    pub(super) fn symbols(&self, supply: Supply<'_>) -> Result<SymbolTable, Failure> {
        match self.call(&Request::Symbols, supply)? {
            (Reply::Symbols, Some(table)) => SymbolTable::map(&table.into())
                .map_err(|error| Failure::NoWorker(error.to_string())),
            // A descriptor is dropped on the way if jitsym has no room for it.
            _ => Err(Failure::NoWorker("its table did not arrive".into())),
        }
    }

    /// One for each address, or `None` if the binary has no debug info.
    pub(super) fn sources(
        &self,
        addresses: &[u64],
        supply: Supply<'_>,
    ) -> Result<Option<Vec<Source>>, Failure> {
        match self.call(&Request::Sources(addresses.to_vec()), supply)? {
            (Reply::Sources(sources), _)
                if sources
                    .as_ref()
                    .is_none_or(|it| it.len() == addresses.len()) =>
            {
                Ok(sources)
            }
            _ => Err(Failure::Damaged(
                "its reader's answer makes no sense".into(),
            )),
        }
    }

    fn call(
        &self,
        request: &Request,
        supply: Supply<'_>,
    ) -> Result<(Reply, Option<OwnedFd>), Failure> {
        let started = Instant::now();
        self.channel
            .send(request, None)
            .map_err(|error| self.failure(&error))?;
        loop {
            let received = self.channel.receive();
            if started.elapsed() >= TIMEOUT {
                return Err(Failure::Limit(Limit::Time));
            }
            match received.map_err(|error| self.failure(&error))? {
                (Reply::Wants(wanted), _) => self.hand_over(supply(&wanted).as_deref())?,
                (Reply::Failed(failure), _) => return Err(failure),
                answer => return Ok(answer),
            }
        }
    }

    /// Why the channel broke.
    fn failure(&self, error: &io::Error) -> Failure {
        let mut log = [0; 1024];
        let length = std::os::unix::fs::FileExt::read_at(&self.log, &mut log, 0).unwrap_or(0);
        let log = String::from_utf8_lossy(&log[..length]);
        log::debug!("a worker has failed ({error}): {log}");
        match error.kind() {
            io::ErrorKind::WouldBlock => Failure::Limit(Limit::Time),
            io::ErrorKind::FileTooLarge => Failure::Limit(Limit::Memory),
            _ if log.contains("memory allocation of") => Failure::Limit(Limit::Memory),
            _ => Failure::Damaged("its reader crashed".into()),
        }
    }

    fn copy(&self, file: &BinaryFile) -> Result<File, Failure> {
        static ROOM: Semaphore = Semaphore::const_new(2 * MAX_COPY_BYTES as usize);
        if file.layout.size > MAX_COPY_BYTES {
            return Err(Failure::Limit(Limit::Copy));
        }
        let room = ROOM.try_acquire_many(file.layout.size as u32);
        self.copies
            .borrow_mut()
            .push(room.map_err(|_| Failure::Limit(Limit::Budget))?);
        let mut copy = memory_file().map_err(|error| Failure::NoWorker(error.to_string()))?;
        let content = Cursor(file.open(), 0).take(file.layout.size);
        let copied = io::copy(
            &mut io::BufReader::with_capacity(1 << 20, content),
            &mut copy,
        );
        copied
            .map(|_| copy)
            .map_err(|error| Failure::Damaged(error.to_string()))
    }
}
