//! Holds what a launched command prints while the screen is in use.

use std::collections::VecDeque;
use std::io::{self, IsTerminal as _, PipeReader, Read as _};
use std::process::Stdio;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::agent::Launch;
use crate::mutex::lock;

const MAX_KEPT: usize = 1 << 20;
/// How much of the end the log page shows.
const MAX_SHOWN: usize = 32 << 10;
/// The command's children may keep the pipe open for ever.
const DRAIN_LIMIT: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Kept {
    bytes: VecDeque<u8>,
    dropped: u64,
    lines: u64,
    is_closed: bool,
}

/// The end of a command's output.
#[derive(Clone, Default)]
pub(crate) struct Output(Arc<(Mutex<Kept>, Condvar)>);

impl Output {
    /// Keeps the command from the keyboard, and from those streams that are the terminal.
    pub(crate) fn capture(launch: &mut Launch) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        launch.stdin = io::stdin().is_terminal().then(Stdio::null);
        if io::stderr().is_terminal() {
            launch.stderr = Some(writer.try_clone()?.into());
        }
        launch.stdout = Some(writer.into());
        let output = Self::default();
        let (sink, thread) = (output.clone(), thread::Builder::new());
        let thread = thread.name("jitsym-output".into());
        thread.spawn(move || sink.fill(reader))?;
        Ok(output)
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        lock(&self.0.0)
    }

    fn fill(&self, mut reader: PipeReader) {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let bytes = match reader.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => break,
                Ok(count) => &buffer[..count],
            };
            let mut kept = self.kept();
            kept.bytes.extend(bytes);
            kept.lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
            let excess = kept.bytes.len().saturating_sub(MAX_KEPT);
            kept.bytes.drain(..excess);
            kept.dropped += excess as u64;
        }
        self.kept().is_closed = true;
        self.0.1.notify_all();
    }

    /// The last lines, and the number of the first of them.
    pub(super) fn tail(&self) -> (u64, String) {
        let kept = self.kept();
        let start = kept.bytes.len().saturating_sub(MAX_SHOWN);
        let bytes: Vec<_> = kept.bytes.range(start..).copied().collect();
        let first = kept.lines - memchr::memchr_iter(b'\n', &bytes).count() as u64;
        (first, String::from_utf8_lossy(&bytes).into_owned())
    }

    /// What was kept, and how many bytes came before it.
    pub(crate) fn finish(self) -> (Vec<u8>, u64) {
        let is_open = |kept: &mut Kept| !kept.is_closed;
        let waited = self
            .0
            .1
            .wait_timeout_while(self.kept(), DRAIN_LIMIT, is_open);
        let (kept, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (kept.bytes.iter().copied().collect(), kept.dropped)
    }
}
