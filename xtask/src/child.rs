//! Processes that must not outlive xtask.

use std::io;
use std::os::unix::process::CommandExt as _;
use std::process::{self, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result};

use crate::process::cannot_start;

/// A process that is killed when this value is dropped, or when xtask dies in any way.
pub(crate) struct Child(process::Child);

impl Child {
    /// The kernel ties the child to the thread that started it, so that thread must outlive it.
    pub(crate) fn spawn(mut command: Command) -> Result<Self> {
        let parent = process::id();
        let die_with_parent = move || {
            // SAFETY: this request takes one integer and touches no memory.
            if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } != 0 {
                return Err(io::Error::last_os_error());
            }
            if std::os::unix::process::parent_id() != parent {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            Ok(())
        };
        // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
        unsafe { command.pre_exec(die_with_parent) };
        let child = command.spawn().with_context(|| cannot_start(&command))?;
        Ok(Self(child))
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    /// The exit status, if the process has ended.
    pub(crate) fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    /// Asks the process to end, and waits until it has.
    pub(crate) fn terminate(&mut self) -> Result<()> {
        if self.status()?.is_none() {
            // SAFETY: kill touches no memory. The child is not yet reaped, so the pid is its own.
            unsafe { libc::kill(self.id().cast_signed(), libc::SIGTERM) };
            self.0.wait()?;
        }
        Ok(())
    }

    pub(crate) fn kill(&mut self) {
        // A process that has become root cannot be killed, and waiting for it might never end.
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes the signals that would end xtask set [`interrupted`] instead, so that it can tidy up.
pub(crate) fn defer_signals() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub(crate) fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn dropping_a_child_ends_and_reaps_it() {
        let mut sleep = Command::new("sleep");
        sleep.arg("600");
        let child = Child::spawn(sleep).unwrap();
        let entry = format!("/proc/{}", child.id());
        assert!(Path::new(&entry).exists());
        drop(child);
        assert!(!Path::new(&entry).exists());
    }
}
