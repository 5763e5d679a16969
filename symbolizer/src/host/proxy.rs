//! Reaches files on a filesystem that refuses root.
//!
//! A user's FUSE mount, such as an AppImage's, serves only processes whose real, effective and saved
//! ids are all that user's. A rootless container's serves only those inside its user namespace. A
//! thread of jitsym can safely be neither, so a helper process makes the calls.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use rustix::fs::{Gid, Uid};
use rustix::thread::{CapabilitySets, LinkNameSpaceType};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::access::{Access, Links};
use super::channel::Channel;
use super::file_state::FileState;
use super::helper::{self, Isolation, Role};
use crate::mutex::lock;

pub(crate) const PROXY: Role = Role {
    name: c"jitsym-proxy",
    serve,
};

const MAX_READ_BYTES: usize = 1 << 20;
/// For one principal.
const MAX_PROCESSES: usize = 256;

/// Whom a proxy stands for. Processes with the same share one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Principal {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The inode numbers of the user and mount namespaces.
    pub namespaces: [u64; 2],
}

/// Each comes with the descriptor that it is about.
#[derive(Serialize, Deserialize)]
enum Request {
    Resolve(OsString, Links),
    State,
    Open,
    Read { offset: u64, length: usize },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Descriptor,
    State(FileState),
    Bytes(Vec<u8>),
    Failed(i32),
}

/// Each call has a process to itself, so a mount that has stalled holds up none of the user's others.
#[derive(Debug)]
pub(crate) struct Proxy {
    principal: Principal,
    user_namespace: Option<OwnedFd>,
    idle: Mutex<Vec<Channel>>,
    room: Semaphore,
}

static RUNNING: Mutex<Vec<(Principal, Weak<Proxy>)>> = Mutex::new(Vec::new());

impl Proxy {
    /// `user_namespace` is the principal's, if it is another than jitsym's.
    pub(super) fn of(
        principal: Principal,
        user_namespace: Option<BorrowedFd<'_>>,
    ) -> io::Result<Arc<Self>> {
        let mut running = lock(&RUNNING);
        running.retain(|(_, proxy)| proxy.strong_count() > 0);
        let known = running.iter().find(|(other, _)| *other == principal);
        if let Some(proxy) = known.and_then(|(_, proxy)| proxy.upgrade()) {
            return Ok(proxy);
        }
        let proxy = Arc::new(Self {
            principal: principal.clone(),
            user_namespace: user_namespace
                .map(|it| it.try_clone_to_owned())
                .transpose()?,
            idle: Mutex::default(),
            room: Semaphore::new(MAX_PROCESSES),
        });
        running.push((principal, Arc::downgrade(&proxy)));
        Ok(proxy)
    }

    fn start(&self) -> io::Result<Channel> {
        let channel = helper::spawn(&PROXY)?;
        channel.send(
            &self.principal,
            self.user_namespace.as_ref().map(OwnedFd::as_fd),
        )?;
        Ok(channel)
    }

    fn call(
        &self,
        request: &Request,
        file: BorrowedFd<'_>,
    ) -> io::Result<(Reply, Option<OwnedFd>)> {
        let _room = self
            .room
            .try_acquire()
            .map_err(|_| io::ErrorKind::ResourceBusy)?;
        let idle = || lock(&self.idle);
        let known = idle().pop();
        let channel = known.map_or_else(|| self.start(), Ok)?;
        let answer = channel
            .send(request, Some(file))
            .and_then(|()| channel.receive());
        if answer.is_ok() {
            idle().push(channel);
        }
        // A process that could not become its user has exited, and the refusal stands.
        match answer.unwrap_or((Reply::Failed(libc::EACCES), None)) {
            (Reply::Failed(errno), _) => Err(io::Error::from_raw_os_error(errno)),
            answer => Ok(answer),
        }
    }

    pub(super) fn resolve(
        &self,
        root: BorrowedFd<'_>,
        path: &Path,
        links: Links,
    ) -> io::Result<OwnedFd> {
        let (_, found) = self.call(&Request::Resolve(path.into(), links), root)?;
        found.ok_or(io::ErrorKind::InvalidData.into())
    }

    pub(super) fn state(&self, file: BorrowedFd<'_>) -> io::Result<FileState> {
        match self.call(&Request::State, file)? {
            (Reply::State(state), _) => Ok(state),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    pub(super) fn open(&self, reference: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        let (_, file) = self.call(&Request::Open, reference)?;
        file.ok_or(io::ErrorKind::InvalidData.into())
    }

    pub(super) fn read_at(
        &self,
        file: BorrowedFd<'_>,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        let length = buffer.len().min(MAX_READ_BYTES);
        match self.call(&Request::Read { offset, length }, file)? {
            (Reply::Bytes(bytes), _) if bytes.len() <= length => {
                buffer[..bytes.len()].copy_from_slice(&bytes);
                Ok(bytes.len())
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn serve(channel: Channel, isolation: Isolation) -> io::Result<()> {
    if isolation == Isolation::Thread {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let (principal, user_namespace) = channel.receive()?;
    become_principal(&principal, user_namespace)?;
    loop {
        let (request, file) = channel.receive()?;
        let file = file.ok_or(io::ErrorKind::InvalidInput)?;
        let (reply, file) = answer(request, file.as_fd(), principal.uid).unwrap_or_else(|error| {
            (
                Reply::Failed(error.raw_os_error().unwrap_or(libc::EIO)),
                None,
            )
        });
        channel.send(&reply, file.as_ref().map(OwnedFd::as_fd))?;
    }
}

fn become_principal(principal: &Principal, user_namespace: Option<OwnedFd>) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(principal.uid), Gid::from_raw(principal.gid));
    let groups: Vec<_> = principal
        .groups
        .iter()
        .copied()
        .map(Gid::from_raw)
        .collect();
    // Entering the namespace takes a capability, and inside it the ids would have other numbers.
    rustix::thread::set_keep_capabilities(true)?;
    if (rustix::process::getuid(), rustix::process::getgid()) != (uid, gid) {
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    }
    if let Some(namespace) = user_namespace {
        let own = rustix::thread::capabilities(None)?;
        rustix::thread::set_capabilities(
            None,
            CapabilitySets {
                effective: own.permitted,
                ..own
            },
        )?;
        rustix::thread::move_into_link_name_space(
            namespace.as_fd(),
            Some(LinkNameSpaceType::User),
        )?;
    }
    helper::drop_privileges()
}

fn answer(
    request: Request,
    file: BorrowedFd<'_>,
    user: u32,
) -> io::Result<(Reply, Option<OwnedFd>)> {
    let access = Access::Direct;
    Ok(match request {
        Request::Resolve(path, links) => (
            Reply::Descriptor,
            Some(access.resolve(file, path.as_ref(), links)?),
        ),
        Request::State => {
            // Owners are numbered as the namespace has them, and whoever serves the mount can claim
            // any. So root's files count only as the user's own, and others' as nobody's.
            let state = access.state(file)?;
            let is_own = [0, rustix::process::getuid().as_raw()].contains(&state.owner);
            let owner = if is_own { user } else { u32::MAX };
            (Reply::State(FileState { owner, ..state }), None)
        }
        Request::Open => (Reply::Descriptor, Some(access.open(file)?)),
        Request::Read { offset, length } => {
            let mut bytes = vec![0; length];
            let length = access.read_at(file, &mut bytes, offset)?;
            bytes.truncate(length);
            (Reply::Bytes(bytes), None)
        }
    })
}
