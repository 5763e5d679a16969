//! Runs `jitsym agent`.

use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::lab::Lab;
use crate::process::{Outcome, Process};

/// A `jitsym agent` that has begun sampling.
pub struct Agent {
    /// jitsym itself.
    pub process: Process,
}

/// The counts on an agent's last line.
pub struct Ending {
    /// All that it took.
    pub samples: u64,
    /// Those that the backend has.
    pub delivered: u64,
    /// Those that it gave up on.
    pub dropped: u64,
    /// What it printed.
    pub outcome: Outcome,
}

impl Agent {
    /// `command` runs the agent.
    #[track_caller]
    pub fn start(lab: &Lab, command: &mut Command) -> Self {
        let process = lab.spawn(command);
        process.await_stderr("jitsym: pushing to ");
        Self { process }
    }

    /// The status line and the body of a page of `--metrics`.
    pub fn get(&self, path: &str) -> (String, String) {
        let line = self.process.await_stderr("serving metrics at ");
        let address = line.split('/').nth(2).expect("the line has a URL");
        let mut stream = TcpStream::connect(address).expect("it listens");
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").expect("it reads");
        let answer = io::read_to_string(stream).expect("it answers");
        let (head, body) = answer.split_once("\r\n\r\n").expect("it speaks HTTP");
        (head.lines().take(1).collect(), body.into())
    }

    /// The value of a series, such as `jitsym_pushes_total{result="failed"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (_, page) = self.get("/metrics");
        let mut values = page.lines().filter_map(|it| it.strip_prefix(series));
        let value = values.find_map(|it| it.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("there is no {series} in {page}"))
    }

    /// Ends it as a service manager does.
    #[track_caller]
    pub fn terminate(self) -> Ending {
        self.process.signal(libc::SIGTERM);
        self.finish()
    }

    /// Waits for it to end with success, and checks that it has accounted for each sample.
    #[track_caller]
    pub fn finish(mut self) -> Ending {
        let outcome = self.process.finish().success();
        let words = outcome.stderr.lines().last().unwrap_or_default().split(' ');
        let counts: Vec<u64> = words.filter_map(|it| it.parse().ok()).collect();
        let [samples, _named, delivered, dropped, ..] = counts[..] else {
            panic!("its last line has no counts: {outcome}");
        };
        assert_eq!(delivered + dropped, samples, "{outcome}");
        Ending {
            samples,
            delivered,
            dropped,
            outcome,
        }
    }
}

/// A backend that keeps nothing, for where there is no room or no Python for one that decodes.
pub struct NullBackend {
    /// For `--otlp`.
    pub url: String,
    is_available: Arc<AtomicBool>,
}

impl NullBackend {
    /// It serves until the program ends.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
        let url = format!("http://{}", listener.local_addr().expect("it is bound"));
        let is_available = Arc::new(AtomicBool::new(true));
        let flag = Arc::clone(&is_available);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = answer(&stream, flag.load(Ordering::Relaxed));
            }
        });
        Self { url, is_available }
    }

    /// While it is not, it answers 503.
    pub fn set_available(&self, is_available: bool) {
        self.is_available.store(is_available, Ordering::Relaxed);
    }
}

fn answer(mut stream: &TcpStream, is_available: bool) -> io::Result<()> {
    let (mut request, mut length) = (BufReader::new(stream), 0);
    let lines = request.by_ref().lines().map_while(Result::ok);
    for line in lines.take_while(|it| !it.is_empty()) {
        let value = line.strip_prefix("content-length: ");
        length = value.and_then(|it| it.parse().ok()).unwrap_or(length);
    }
    io::copy(&mut request.take(length), &mut io::sink())?;
    let status = if is_available { 200 } else { 503 };
    write!(
        stream,
        "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
    )
}
