//! Turns the signals that would end jitsym into an error, so that a half-written export is removed.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_signal: libc::c_int) {
    IS_INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Until it is dropped, a signal only makes [`check`] fail.
pub(super) struct Guard([(libc::c_int, libc::sighandler_t); 3]);

fn set_handler(signal: libc::c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the handler is `note`, which only stores to an atomic, or one that was there before.
    unsafe { libc::signal(signal, handler) }
}

impl Guard {
    pub(super) fn new() -> Self {
        Self([libc::SIGINT, libc::SIGTERM, libc::SIGHUP].map(|signal| {
            let before = set_handler(signal, note as *const () as libc::sighandler_t);
            // As under nohup.
            if before == libc::SIG_IGN {
                set_handler(signal, before);
            }
            (signal, before)
        }))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        for (signal, before) in self.0 {
            set_handler(signal, before);
        }
    }
}

pub(super) fn check() -> io::Result<()> {
    match IS_INTERRUPTED.load(Ordering::Relaxed) {
        true => Err(io::Error::new(io::ErrorKind::Interrupted, "interrupted")),
        false => Ok(()),
    }
}
