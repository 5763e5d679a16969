//! Wakes the event loop for what should not wait for its timer.

use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::error::{Attempt as _, ProbeError};

#[derive(Clone, Default)]
pub(super) struct Wakeup(Arc<Notify>);

impl Wakeup {
    /// Wakes it each time that the kernel wakes the readers of `source`, for as long as `tasks` lives.
    pub(super) fn connect(
        &self,
        source: &impl AsFd,
        tasks: &mut JoinSet<()>,
    ) -> Result<(), ProbeError> {
        let source = source
            .as_fd()
            .try_clone_to_owned()
            .to("wait on a ring buffer")?;
        // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
        let source = unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) };
        let source = source
            .map_err(std::io::Error::from)
            .to("wait on a ring buffer")?;
        let wakeup = self.clone();
        tasks.spawn(async move {
            while let Ok(mut woken) = source.readable().await
                && !woken.ready().is_read_closed()
            {
                woken.clear_ready();
                wakeup.wake();
            }
        });
        Ok(())
    }

    pub(super) fn wake(&self) {
        self.0.notify_one();
    }

    /// Returns at once if it was woken since the last wait. A cancelled wait may use up a wake-up.
    pub(super) async fn wait(&self) {
        self.0.notified().await;
        // The runtime sees timers and signals only while the loop is suspended, and a loop that
        // wakes itself in every round never would be.
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_loop_that_rings_in_every_round_still_sees_its_timer() {
        let wakeup = Wakeup::default();
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::from_millis(5)));
        for _ in 0..100 {
            std::thread::sleep(Duration::from_millis(1));
            wakeup.wake();
            tokio::select! {
                biased;
                () = &mut timer => return,
                () = wakeup.wait() => {}
            }
        }
        panic!("the timer was never seen");
    }
}
