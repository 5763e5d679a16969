//! The labels of a profile and of a sample, in OpenTelemetry's conventions.
//!
//! A backend keeps a series for each set of labels, so by default none has a value that keeps changing.

use std::collections::BTreeMap;

use super::proto::{KeyValue, Value};
use super::variables::Variables;
use crate::profile::{Event, Process, Run, Thread};
use crate::runtimes;
use crate::text::printable;
use crate::units::Pid;

/// Half of what Pyroscope allows a label's value.
const MAX_TEXT_BYTES: usize = 1024;
const SERVICE: &str = "service.name";

pub(super) fn clip(text: &str) -> String {
    let text = printable(text);
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

pub(super) fn text(key: &str, text: &str) -> KeyValue {
    let (text, number) = (Some(clip(text)), None);
    let (key, value) = (key.into(), Value { text, number });
    KeyValue { key, value }
}

fn number(key: &str, Pid(number): Pid) -> KeyValue {
    let (text, number) = (None, Some(number.into()));
    let (key, value) = (key.into(), Value { text, number });
    KeyValue { key, value }
}

/// What the user has chosen.
#[derive(Debug, Default)]
pub(crate) struct Labelling {
    /// For every resource.
    given: BTreeMap<String, String>,
    has_ids: bool,
}

impl Labelling {
    /// With `has_ids`, each process and each thread has a series of its own.
    pub(crate) fn new(variables: &Variables, has_ids: bool) -> anyhow::Result<Self> {
        let pairs = variables.pairs("OTEL_RESOURCE_ATTRIBUTES")?;
        let mut given = BTreeMap::from_iter(pairs);
        let service = variables.get("OTEL_SERVICE_NAME");
        given.extend(service.map(|name| (SERVICE.into(), name.into())));
        Ok(Self { given, has_ids })
    }

    pub(super) fn resource(&self, run: &Run, process: &Process, is_kernel: bool) -> Vec<KeyValue> {
        let (runtime, deployment) = (runtimes::recognise(process), &process.deployment);
        // Node's reader knows only the version of V8, and gives that in words.
        let version = process.read_runtime.as_ref().filter(|read| {
            read.version.starts_with(char::is_numeric)
                && runtime.is_some_and(|it| it.name == read.name)
        });
        let keyword = runtime.map(|it| it.keyword());
        let guessed = [
            ("host.name", &*run.machine.name),
            (
                SERVICE,
                if is_kernel {
                    "kernel"
                } else {
                    service(process)
                },
            ),
        ];
        let given = self.given.iter().map(|(key, value)| (&**key, &**value));
        let known = [
            (SERVICE, process.service.declared.as_deref()),
            ("container.id", deployment.container.as_deref()),
            ("k8s.pod.uid", deployment.pod.as_deref()),
            ("systemd.unit.name", deployment.unit.as_deref()),
            ("process.runtime.name", keyword.as_deref()),
            ("process.runtime.version", version.map(|it| &*it.version)),
            (
                "process.executable.name",
                self.has_ids.then(|| runtimes::program(process)),
            ),
        ];
        let known = known.into_iter().filter_map(|(key, it)| Some((key, it?)));
        // The last value of a key counts, and an empty one takes it away.
        let mut all = BTreeMap::new();
        all.extend(guessed.into_iter().chain(given).chain(known));
        let texts = all.into_iter().filter(|(_, value)| !value.is_empty());
        let pid = self.has_ids.then(|| number("process.pid", process.pid));
        let pid = pid.filter(|it| !self.given.contains_key(&it.key));
        texts.map(|(key, it)| text(key, it)).chain(pid).collect()
    }

    pub(super) fn sample(&self, process: &Process, thread: &Thread, event: Event) -> Vec<KeyValue> {
        let is_programs = runtimes::program(process).starts_with(&*thread.name);
        let name = match self.has_ids || (is_programs && !process.binaries.is_empty()) {
            true => thread.name.to_string(),
            false => without_numbers(&thread.name),
        };
        let mut all = Vec::from_iter((!name.is_empty()).then(|| text("thread.name", &name)));
        all.extend(self.has_ids.then(|| number("thread.id", thread.tid)));
        if let Event::Wait(wait) = event {
            all.push(text("jitsym.wait", wait.name()));
        }
        all
    }
}

/// The instances of a unit, such as `getty@tty1.service`, are one service.
fn service(process: &Process) -> &str {
    let unit = process.deployment.unit.as_deref();
    let unit = unit.and_then(|it| it.trim_end_matches(".service").split('@').next());
    let script = process.service.script.as_deref();
    match unit.or(script).unwrap_or(runtimes::program(process)) {
        "" => "unknown_service",
        name => name,
    }
}

/// The threads of a pool are one series: `pool-3-thread-17` gives `pool-*-thread-*`. Digits that are
/// part of a word stay, unless they end the name.
fn without_numbers(name: &str) -> String {
    let (mut folded, mut rest) = (String::new(), name);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (before, digits) = rest.split_at(start);
        rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &digits[..digits.len() - rest.len()];
        let is_word = before.ends_with(char::is_alphabetic) && !rest.is_empty();
        folded.extend([before, if is_word { digits } else { "*" }]);
    }
    folded + rest
}

#[cfg(test)]
#[test]
fn threads_lose_their_numbers_and_keep_their_words() {
    for (name, folded) in [
        ("pool-3-thread-17", "pool-*-thread-*"),
        ("GC Thread#0", "GC Thread#*"),
        ("worker12", "worker*"),
        ("kworker/3:1-mm", "kworker/*:*-mm"),
        ("C2 CompilerThre", "C2 CompilerThre"),
        ("V8Worker", "V8Worker"),
    ] {
        assert_eq!(without_numbers(name), folded);
    }
}
