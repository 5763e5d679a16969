//! Helper processes, for work that must not run with jitsym's rights or in its memory.
//!
//! They are forked by the spawner, a copy of jitsym that is made before it opens any file or starts
//! any thread. Were jitsym to start them itself, each would inherit its descriptors, and closing one
//! on a stalled FUSE mount never returns.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, OnceLock};

use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::channel::Channel;
use crate::mutex::lock;

/// One kind of helper.
pub(crate) struct Role {
    /// What `ps` calls it.
    pub name: &'static CStr,
    /// Answers requests until the channel closes. In a process, it first gives up its rights.
    pub serve: fn(Channel, Isolation) -> io::Result<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    Process,
    /// The program has started no spawner, as a unit test has not.
    Thread,
}

static SPAWNER: OnceLock<io::Result<Mutex<Channel>>> = OnceLock::new();

/// The spawner's life. It also ends if jitsym is killed.
pub(crate) struct Spawner(Option<Pid>);

impl Spawner {
    /// It must be called while the program has only one thread.
    pub(crate) fn start(roles: &[&Role]) -> Self {
        let mut pid = None;
        SPAWNER.get_or_init(|| {
            let (ours, theirs) = Channel::pair()?;
            pid = Some(fork(|| run_spawner(&theirs, roles))?);
            Ok(Mutex::new(ours))
        });
        Self(pid)
    }
}

impl Drop for Spawner {
    fn drop(&mut self) {
        if let (Some(pid), Some(Ok(channel))) = (self.0, SPAWNER.get()) {
            lock(channel).close();
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

/// Starts a helper. It ends when the channel is dropped.
pub(crate) fn spawn(role: &'static Role) -> io::Result<Channel> {
    let (ours, theirs) = Channel::pair()?;
    match SPAWNER.get() {
        Some(Ok(spawner)) => {
            let spawner = lock(spawner);
            spawner.send(&role.name.to_bytes(), Some(theirs.as_fd()))?;
            if let (Some(errno), _) = spawner.receive::<Option<i32>>()? {
                return Err(io::Error::from_raw_os_error(errno));
            }
        }
        Some(Err(error)) => return Err(io::Error::new(error.kind(), error.to_string())),
        None => {
            let serve = || (role.serve)(theirs, Isolation::Thread);
            std::thread::Builder::new().spawn(serve)?;
        }
    }
    Ok(ours)
}

/// Has a new process run `work` and exit. The caller must have only one thread.
fn fork(work: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    // SAFETY: there is no other thread, so no lock is held that the child could not take.
    match unsafe { libc::fork() } {
        0 => {
            let is_done = matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(())));
            // SAFETY: it ends the child without running the parent's destructors.
            unsafe { libc::_exit((!is_done).into()) }
        }
        pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error),
    }
}

/// Leaves the process with no descriptor but `channel`. Those of the standard streams become a pipe
/// that nobody reads, so that whoever reads jitsym's output does not wait for a helper to close it.
fn keep_only(channel: &Channel) -> io::Result<()> {
    let (_, nowhere) = io::pipe()?;
    let (kept, nowhere) = (
        channel.as_fd().as_raw_fd(),
        std::mem::ManuallyDrop::new(nowhere),
    );
    // SAFETY: the process never returns to the code that owns the descriptors that are closed here.
    unsafe {
        for stream in 0..3 {
            libc::dup2(nowhere.as_raw_fd(), stream);
        }
        libc::syscall(libc::SYS_close_range, 3, kept - 1, 0);
        libc::syscall(libc::SYS_close_range, kept + 1, u32::MAX, 0);
    }
    Ok(())
}

extern "C" fn reap(_: libc::c_int) {
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
}

fn run_spawner(requests: &Channel, roles: &[&Role]) -> io::Result<()> {
    keep_only(requests)?;
    rustix::thread::set_name(c"jitsym-spawner")?;
    std::env::set_current_dir("/")?;
    // The signals that stop a run come just when its last names are needed.
    rustix::process::setpgid(None, None)?;
    // SAFETY: the one handler only makes system calls.
    unsafe {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_IGN);
        }
        libc::signal(libc::SIGCHLD, reap as *const () as libc::sighandler_t);
    }
    loop {
        let (name, socket) = requests.receive::<Vec<u8>>()?;
        let role = roles.iter().find(|role| role.name.to_bytes() == name);
        let (role, socket) = role.zip(socket).ok_or(io::ErrorKind::InvalidInput)?;
        let forked = fork(|| {
            let channel = Channel::from(socket);
            keep_only(&channel)?;
            rustix::thread::set_name(role.name)?;
            (role.serve)(channel, Isolation::Process)
        });
        requests.send(&forked.err().and_then(|error| error.raw_os_error()), None)?;
    }
}

/// A helper calls this once it has the ids that it will keep. It gives up every capability, closes
/// itself to debuggers of its new user, and ties its life to the spawner's.
pub(crate) fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    rustix::thread::set_capabilities(None, sets)?;
    rustix::thread::set_no_new_privs(true)?;
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(rustix::process::set_parent_process_death_signal(Some(
        Signal::KILL,
    ))?)
}
