//! Runs work that a profiled process could make hang, without hanging the caller.

use std::cell::RefCell;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

type Work = Box<dyn FnOnce() + Send>;

thread_local! {
    static HELPER: RefCell<Option<Sender<Work>>> = const { RefCell::new(None) };
}

fn start_helper() -> Option<Sender<Work>> {
    let (sender, receiver) = mpsc::channel::<Work>();
    let thread = std::thread::Builder::new().name("jitsym-reader".into());
    thread
        .spawn(move || receiver.into_iter().for_each(|work| work()))
        .ok()?;
    Some(sender)
}

/// The result of `work`, or `None` if it takes longer than `limit`. Its thread is then left to it.
pub(crate) fn with_timeout<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let helper = HELPER.take().or_else(start_helper)?;
    let (reply, answer) = mpsc::sync_channel(1);
    helper
        .send(Box::new(move || drop(reply.send(work()))))
        .ok()?;
    let result = answer.recv_timeout(limit).ok()?;
    HELPER.set(Some(helper));
    Some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_hangs_does_not_hold_up_the_next() {
        let (_keep_waiting, never) = mpsc::channel::<()>();
        assert_eq!(
            with_timeout(Duration::from_millis(10), move || never.recv()),
            None
        );
        assert_eq!(with_timeout(Duration::from_secs(600), || 7), Some(7));
    }
}
