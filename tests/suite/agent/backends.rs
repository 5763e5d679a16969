//! The backends that agents push to. Each runs outside the labs that are profiled.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Process, eventually};
use serde_json::Value;

use super::requests::{self, Row};

const RECEIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads/otlp/receiver.py");

pub(super) trait Backend {
    fn url(&self) -> String;

    /// All that it has taken so far.
    fn rows(&self) -> Vec<Row>;

    /// Waits for a row that passes `test`.
    #[track_caller]
    fn await_row(&self, what: &str, test: impl Fn(&Row) -> bool) -> Row {
        eventually(what, || self.rows().into_iter().find(&test))
    }
}

/// A request, and what receiver.py did with it.
#[derive(Clone)]
pub(super) struct Exchange {
    pub answer: String,
    pub rows: Vec<Row>,
    /// Its `time`, `path` and `headers`.
    pub details: Value,
}

impl Exchange {
    pub(super) fn is_taken(&self) -> bool {
        matches!(&*self.answer, "200" | "200:warn")
    }
}

/// receiver.py, which describes its plans.
pub(super) struct Receiver {
    process: Option<Process>,
    python: PathBuf,
    pub port: String,
    scheme: &'static str,
    /// With the number of lines of the present process's output that they come from.
    seen: RefCell<(Vec<Exchange>, usize)>,
    lab: Lab,
}

impl Receiver {
    pub(super) fn start(plan: &str) -> Option<Self> {
        Self::with_tls(plan, &[])
    }

    pub(super) fn with_tls(plan: &str, files: &[PathBuf]) -> Option<Self> {
        let mut receiver = Self {
            process: None,
            python: Tool::OtlpDecoder.find_or_skip()?,
            port: "0".into(),
            scheme: if files.is_empty() { "http" } else { "https" },
            seen: RefCell::default(),
            lab: Lab::new(),
        };
        receiver.listen(plan, files);
        Some(receiver)
    }

    /// After [`Self::stop`], it takes the same port again.
    pub(super) fn listen(&mut self, plan: &str, files: &[PathBuf]) {
        let mut command = self.lab.command(&self.python);
        command.args([RECEIVER, &self.port, plan]).args(files);
        let process = self.process.insert(self.lab.spawn(&mut command));
        self.port = process.await_stdout("PORT ").replace("PORT ", "");
        self.seen.get_mut().1 = 1;
    }

    /// It stops between two requests, so that none is kept and left unanswered.
    pub(super) fn stop(&mut self) {
        self.follow("503");
        self.await_answer("503");
        self.process = None;
    }

    pub(super) fn follow(&mut self, plan: &str) {
        self.process.as_mut().expect("it is running").send(plan);
    }

    pub(super) fn exchanges(&self) -> Vec<Exchange> {
        let (seen, read) = &mut *self.seen.borrow_mut();
        let output = self
            .process
            .as_ref()
            .map(Process::stdout)
            .unwrap_or_default();
        let lines = output.split_inclusive('\n').skip(*read);
        for line in lines.filter(|it| it.ends_with('\n')) {
            let mut details: Value = serde_json::from_str(line).expect("it prints JSON");
            seen.push(Exchange {
                answer: details["answer"].as_str().expect("a word").into(),
                rows: requests::rows(&details["request"].take()),
                details,
            });
            *read += 1;
        }
        seen.clone()
    }

    #[track_caller]
    pub(super) fn await_answer(&self, answer: &str) {
        let is_given = || self.exchanges().iter().any(|it| it.answer == answer);
        eventually(answer, || is_given().then_some(()));
    }

    /// Decodes a request that was written to a file.
    pub(super) fn decode(&self, file: &Path) -> Vec<Row> {
        let mut command = self.lab.command(&self.python);
        let outcome = self.lab.spawn(command.arg(RECEIVER).arg(file)).finish();
        requests::rows(&serde_json::from_str(&outcome.success().stdout).expect("it prints JSON"))
    }
}

impl Backend for Receiver {
    fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", self.scheme, self.port)
    }

    fn rows(&self) -> Vec<Row> {
        let (mut ids, mut rows) = (BTreeSet::new(), Vec::new());
        for exchange in self.exchanges().into_iter().filter(Exchange::is_taken) {
            for id in BTreeSet::from_iter(exchange.rows.iter().map(|it| it.profile_id.clone())) {
                assert!(ids.insert(id), "a profile was delivered twice");
            }
            rows.extend(exchange.rows);
        }
        rows
    }
}

/// A Collector with the example configuration. It also writes what it gets to a file.
#[cfg(feature = "full")]
pub(super) struct Collector {
    _process: Process,
    address: String,
    /// It has Pyroscope's place.
    pub next: Receiver,
    lab: Lab,
}

#[cfg(feature = "full")]
impl Collector {
    pub(super) fn start() -> Option<Self> {
        let (program, next, lab) = (
            Tool::Collector.find_or_skip()?,
            Receiver::start("200")?,
            Lab::new(),
        );
        let addition = "exporters: {file: {path: taken.json, flush_interval: 50ms}}
service: {pipelines: {profiles: {exporters: [file, otlp_http/pyroscope]}}}";
        lab.write("file.yaml", addition);
        let mut command = lab.command(program);
        command.args(["--feature-gates=service.profilesSupport", "--config"]);
        command.arg(super::deploy::file("collector.yaml"));
        command.args(["--config", "file.yaml"]);
        command
            .env("LISTEN", "127.0.0.1:0")
            .env("PYROSCOPE", next.url());
        let process = lab.spawn(&mut command);
        let line = process.await_stderr("Starting HTTP server");
        let port = line
            .split("127.0.0.1:")
            .nth(1)
            .and_then(|it| it.split('"').next());
        process.await_stderr("Everything is ready");
        Some(Self {
            address: format!("http://127.0.0.1:{}", port.expect("it says its port")),
            _process: process,
            next,
            lab,
        })
    }
}

#[cfg(feature = "full")]
impl Backend for Collector {
    fn url(&self) -> String {
        self.address.clone()
    }

    fn rows(&self) -> Vec<Row> {
        let text = std::fs::read_to_string(self.lab.path("taken.json")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        let requests = lines.map(|it| serde_json::from_str(it).expect("it writes JSON"));
        requests.flat_map(|it| requests::rows(&it)).collect()
    }
}
