//! The ways to ask a run to stop.

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc::UnboundedReceiver;

pub(super) struct Stops {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hang_up: Option<unix::Signal>,
    requests: UnboundedReceiver<()>,
}

impl Stops {
    pub(super) fn new(requests: UnboundedReceiver<()>) -> std::io::Result<Self> {
        let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: this only reads the current action, and zeros are a valid one.
        let is_under_nohup = unsafe {
            libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
            action.assume_init().sa_sigaction == libc::SIG_IGN
        };
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hang_up: (!is_under_nohup)
                .then(|| unix::signal(SignalKind::hangup()))
                .transpose()?,
            requests,
        })
    }

    /// Waits for one, and returns the signal if it was one.
    pub(super) async fn next(&mut self) -> Option<Signal> {
        tokio::select! {
            _ = self.interrupt.recv() => Some(Signal::INT),
            _ = self.terminate.recv() => Some(Signal::TERM),
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => Some(Signal::HUP),
            _ = self.requests.recv() => None,
        }
    }
}
