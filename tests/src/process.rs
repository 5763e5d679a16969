//! A child process whose output can be waited for, and which does not outlive its test.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Only a hang takes this long, even on a busy or emulated machine.
const HANG_TIMEOUT: Duration = Duration::from_secs(90);

/// Asks `probe` until it has an answer. `what` names the event, should it never come.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(start.elapsed() < HANG_TIMEOUT, "gave up waiting for {what}");
        let pause = start.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(250)));
    }
}

/// Collects what comes from a pipe or a terminal.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn new(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 1 << 14];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                let mut sink = sink.lock().unwrap_or_else(PoisonError::into_inner);
                sink.extend(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    fn bytes(&self) -> Vec<u8> {
        let bytes = self.bytes.lock();
        bytes.unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }

    /// The first whole line that contains `text`.
    #[track_caller]
    fn await_line(&self, text: &str) -> String {
        let line = eventually(&format!("`{text}`"), || {
            let ended = self.reader.is_finished();
            let all = self.text();
            let mut lines = all.split_inclusive('\n');
            let line = lines.find(|line| line.contains(text) && line.ends_with('\n'));
            (line.is_some() || ended).then(|| line.map(|line| line.trim_end().to_owned()))
        });
        line.unwrap_or_else(|| panic!("the output ended without `{text}`"))
    }
}

/// A running program. Dropping it kills it and its descendants, and removes their perf maps.
pub struct Process {
    child: Child,
    command: String,
    stdout: Capture,
    stderr: Capture,
    /// Its /tmp is the tests' own, so maps left there must be removed.
    shares_tmp: bool,
}

impl Process {
    /// Gives `command` a process group of its own, and pipes.
    pub(crate) fn prepare(command: &mut Command) {
        command.process_group(0).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }

    pub(crate) fn new(command: &Command, mut child: Child, shares_tmp: bool) -> Self {
        fn capture(pipe: Option<impl Read + Send + 'static>) -> Capture {
            pipe.map_or_else(|| Capture::new(std::io::empty()), Capture::new)
        }
        Self {
            command: format!("{command:?}"),
            stdout: capture(child.stdout.take()),
            stderr: capture(child.stderr.take()),
            child,
            shares_tmp,
        }
    }

    /// Takes what comes from `source`, such as the far end of a terminal, as its output.
    pub fn read_stdout_from(&mut self, source: impl Read + Send + 'static) {
        self.stdout = Capture::new(source);
    }

    /// Its pid in the tests' own namespace.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Writes a line to its input.
    pub fn send(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("its input is open");
        let written = input.write_all(format!("{line}\n").as_bytes());
        written.expect("the process reads its input");
    }

    /// Its output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// The same for its standard error.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a line of output that contains `text`, and returns it.
    #[track_caller]
    pub fn await_stdout(&self, text: &str) -> String {
        self.stdout.await_line(text)
    }

    /// Waits for a line of standard error that contains `text`, and returns it.
    #[track_caller]
    pub fn await_stderr(&self, text: &str) -> String {
        self.stderr.await_line(text)
    }

    /// Signals the process alone.
    pub fn signal(&self, signal: i32) {
        // SAFETY: the call has no preconditions. The child is reaped only on drop, so the pid is its.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    /// Stops the process, and waits until it has stopped.
    pub fn pause(&self) {
        self.signal(libc::SIGSTOP);
        eventually("the process to stop", || self.peek(libc::WSTOPPED));
    }

    /// Its wait status, if it has changed in the way asked for. The child stays unreaped.
    fn peek(&self, change: i32) -> Option<i32> {
        let options = change | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: all zeros is a valid `siginfo_t`, which `waitid` fills in for a child or leaves.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.pid(), &mut info, options);
            let shift = if info.si_code == libc::CLD_EXITED {
                8
            } else {
                0
            };
            (info.si_pid() != 0).then(|| info.si_status() << shift)
        }
    }

    /// Closes its input, and waits for it to end.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        drop(self.child.stdin.take());
        let what = format!("the end of {}", self.command);
        let status = eventually(&what, || self.peek(libc::WEXITED));
        let drained = || self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
        eventually("its output to close", || drained().then_some(()));
        let text = |capture: &Capture| String::from_utf8(capture.bytes()).expect("output is UTF-8");
        Outcome {
            status: std::os::unix::process::ExitStatusExt::from_raw(status),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: the call has no preconditions. The unreaped child keeps the group's id its own.
        unsafe { libc::kill(-(self.pid() as i32), libc::SIGKILL) };
        let _ = self.child.wait();
        let (stdout, stderr) = (self.stdout.text(), self.stderr.text());
        if self.shares_tmp {
            let started = |line: &str| line.strip_prefix("START ")?.parse().ok();
            for pid in stdout.lines().filter_map(started).chain([self.pid()]) {
                let _ = std::fs::remove_file(format!("/tmp/perf-{pid}.map"));
            }
        }
        if thread::panicking() {
            let (stdout, stderr) = (last_lines(&stdout), last_lines(&stderr));
            eprintln!("--- {}\n{stdout}{stderr}", self.command);
        }
    }
}

fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let shown = &lines[lines.len().saturating_sub(30)..];
    shown.iter().map(|line| format!("{line:.300}\n")).collect()
}

/// How a program ended.
pub struct Outcome {
    /// Its exit status.
    pub status: ExitStatus,
    /// All of its output.
    pub stdout: String,
    /// All of its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts that it exited with status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Asserts that jitsym failed with one line of error that holds each of `words`, in any case.
    #[track_caller]
    pub fn assert_error(&self, words: &[&str]) {
        assert!(matches!(self.status.code(), Some(1..=100)), "{self}");
        assert!(self.stderr.starts_with("jitsym: error: "), "{self}");
        assert_eq!(self.stderr.lines().count(), 1, "{self}");
        assert_eq!(self.stdout, "", "{self}");
        for word in words {
            let said = self.stderr.to_lowercase().contains(&word.to_lowercase());
            assert!(said, "the error lacks `{word}`: {self}");
        }
    }

    /// The warnings that jitsym printed, without their prefix.
    pub fn warnings(&self) -> Vec<&str> {
        let lines = self.stderr.lines();
        lines
            .filter_map(|line| line.strip_prefix("jitsym: warning: "))
            .collect()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stdout, stderr) = (last_lines(&self.stdout), last_lines(&self.stderr));
        write!(f, "{}\nstdout:\n{stdout}stderr:\n{stderr}", self.status)
    }
}
