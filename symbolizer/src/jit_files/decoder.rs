//! Turns a JIT file's bytes into dated announcements.

use std::sync::Arc;

use super::record_clock::RecordClock;
use crate::formats::jitdump::{self, Body};
use crate::formats::pairing::{Pairer, Pairing};
use crate::formats::{Damage, perf_map};
use crate::host::open::ReadAt;
use crate::index::{Announcement, Change, Code, DumpStore, Oversized, Writer};
use crate::profile::JitFormat;
use crate::units::{ForkGroupId, Pid, ProcessId, Timestamp, Window};

/// The process that made a file, or that first was found with it.
#[derive(Clone, Debug)]
pub(super) struct Owner {
    pub id: ProcessId,
    pub fork_group: ForkGroupId,
    pub pid: Pid,
    pub inner_pid: Pid,
    /// None of its fork group's code is older.
    pub began: Timestamp,
    /// Events cover its whole life.
    pub traced: bool,
    /// When it was forked, unless it has exec'd since.
    pub forked_at: Option<Timestamp>,
    /// It has workers from before the run, whose writes may cause no events.
    pub has_unseen_workers: bool,
    pub clock_offset: i64,
}

/// How some bytes came to be known.
pub(super) struct Provenance<'a> {
    /// `None` if no event reported their write.
    pub writer: Option<ProcessId>,
    /// When the line or record that ends at a file offset was written.
    pub date: &'a dyn Fn(u64) -> Window,
    pub now: &'a dyn Fn() -> Timestamp,
}

pub(super) enum Finding {
    /// It comes from what ends at this file offset.
    Announcement(Announcement, u64),
    Fault(Fault),
}

pub(super) enum Fault {
    Damage(Damage),
    /// An impossible size, at this offset.
    Oversized(u64),
}

#[derive(Clone, Debug)]
enum Parser {
    Map {
        parser: perf_map::Parser,
        lines: Lines,
    },
    Dump(Box<jitdump::Parser>, Box<DumpState>),
}

#[derive(Clone, Copy, Debug, Default)]
struct Lines {
    count: u64,
    /// The file has had others before them.
    are_rewritten: bool,
}

#[derive(Clone, Debug)]
struct DumpState {
    pairer: Pairer,
    clock: RecordClock,
    store: Arc<DumpStore>,
    /// The pid in the first load.
    creator: Option<Pid>,
    /// The file is older than its owner, so it may start with another process's records.
    may_be_stale: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Decoder {
    parser: Parser,
}

impl Decoder {
    pub(super) fn new(
        format: JitFormat,
        file: Option<Arc<dyn ReadAt + Send + Sync>>,
        owner: &Owner,
        may_be_stale: bool,
    ) -> Self {
        let parser = match format {
            JitFormat::PerfMap => Parser::Map {
                parser: perf_map::Parser::new(),
                lines: Lines::default(),
            },
            JitFormat::Jitdump => {
                let (mut clock, store) = (RecordClock::default(), Arc::new(DumpStore::new(file)));
                clock.offset = owner.clock_offset;
                let state = DumpState {
                    pairer: Pairer::default(),
                    clock,
                    store,
                    creator: None,
                    may_be_stale,
                };
                Parser::Dump(Box::default(), Box::new(state))
            }
        };
        Self { parser }
    }

    /// The file is being written again from its start.
    pub(super) fn start_over(&mut self, mut fresh: Self) {
        if let (Parser::Map { lines: old, .. }, Parser::Map { lines: new, .. }) =
            (&self.parser, &mut fresh.parser)
        {
            new.are_rewritten = old.are_rewritten || old.count > 0;
        }
        *self = fresh;
    }

    /// Goes on from another place in the file.
    pub(super) fn seek(&mut self, offset: u64) {
        match &mut self.parser {
            Parser::Map { parser, .. } => *parser = perf_map::Parser::at(offset),
            Parser::Dump(parser, _) => **parser = jitdump::Parser::at(offset),
        }
    }

    pub(super) fn store(&self) -> Option<&DumpStore> {
        match &self.parser {
            Parser::Map { .. } => None,
            Parser::Dump(_, state) => Some(&state.store),
        }
    }

    /// Whether the owner's own records have times that are not what the header says.
    pub(super) fn has_wrong_clock(&self, owner: &Owner) -> bool {
        matches!(&self.parser, Parser::Dump(_, state) if state.clock.is_misdeclared() && state.creator == Some(owner.inner_pid))
    }

    pub(super) fn feed(
        &mut self,
        bytes: &[u8],
        owner: &Owner,
        from: &Provenance<'_>,
        mut found: impl FnMut(Finding),
    ) {
        match &mut self.parser {
            Parser::Map { parser, lines } => {
                parser.feed(bytes, |item| map_item(item, lines, owner, from, &mut found))
            }
            Parser::Dump(parser, state) => {
                parser.feed(bytes, |item| state.item(item, owner, from, &mut found))
            }
        }
    }

    /// The file is complete. Whatever is left over is damage.
    pub(super) fn finish(
        self,
        owner: &Owner,
        from: &Provenance<'_>,
        mut found: impl FnMut(Finding),
    ) {
        match self.parser {
            Parser::Map { parser, mut lines } => {
                parser.finish(|item| map_item(item, &mut lines, owner, from, &mut found))
            }
            Parser::Dump(parser, mut state) => {
                parser.finish(|item| state.item(item, owner, from, &mut found))
            }
        }
    }
}

fn map_item(
    item: perf_map::Item<'_>,
    lines: &mut Lines,
    owner: &Owner,
    from: &Provenance<'_>,
    found: &mut impl FnMut(Finding),
) {
    let entry = match item {
        perf_map::Item::Entry(entry) => entry,
        perf_map::Item::Damage(damage) => return found(Finding::Fault(Fault::Damage(damage))),
    };
    let born = (from.date)(entry.span.end);
    let Ok(code) = Code::of_line(&entry, born, owner.inner_pid, lines.count) else {
        return found(Finding::Fault(Fault::Oversized(entry.span.start)));
    };
    lines.count += 1;
    let writer = match from.writer {
        None if owner.has_unseen_workers && code.born.earliest > Timestamp::ORIGIN => {
            Writer::Relative(owner.fork_group, Pid(0))
        }
        writer => Writer::Process(writer.unwrap_or(owner.id)),
    };
    found(Finding::Announcement(
        Announcement {
            writer,
            change: match lines.are_rewritten {
                true => Change::Restate(code),
                false => Change::Load(code),
            },
        },
        entry.span.end,
    ));
}

impl DumpState {
    fn item(
        &mut self,
        item: jitdump::Item<'_>,
        owner: &Owner,
        from: &Provenance<'_>,
        found: &mut impl FnMut(Finding),
    ) {
        let record = match item {
            jitdump::Item::Record(record) => record,
            jitdump::Item::Damage(damage) => return found(Finding::Fault(Fault::Damage(damage))),
            jitdump::Item::Header(header) => {
                self.clock.declares_tsc = header.has_tsc_timestamps();
                let _ = self.store.header.set(header);
                return;
            }
        };
        let pairing = self.pairer.push(&record);
        if !matches!(
            (&record.body, &pairing),
            (Body::Load(_) | Body::Move(_), _) | (_, Pairing::LateDebug { .. })
        ) {
            return;
        }
        let written = (from.date)(record.span.end);
        let ceiling = if written == Window::UNDATED {
            (from.now)()
        } else {
            written.latest
        };
        if self.may_be_stale && from.writer.is_none() {
            let time = self.clock.as_declared(record.timestamp, ceiling);
            if time.is_some_and(|time| time < owner.began || time > ceiling) {
                return;
            }
        }
        self.clock
            .check_running(record.timestamp, written.earliest, ceiling);
        let when = self
            .clock
            .date(record.timestamp, owner.began, ceiling)
            .map_or(written, Window::at);
        let change = match Change::of_record(&record, pairing, when, &self.store) {
            Ok(Some(change)) => change,
            Ok(None) => return,
            Err(Oversized) => return found(Finding::Fault(Fault::Oversized(record.span.start))),
        };
        let pid = match record.body {
            Body::Load(load) => load.pid,
            Body::Move(moved) => moved.pid,
            _ => 0,
        };
        let writer = self.writer(Pid(pid), when, owner, from);
        found(Finding::Announcement(
            Announcement { writer, change },
            record.span.end,
        ));
    }

    /// Forked workers may share a dump. Where no event says who wrote a record, its pid does.
    fn writer(&mut self, pid: Pid, when: Window, owner: &Owner, from: &Provenance<'_>) -> Writer {
        let creator = *self.creator.get_or_insert(pid);
        // A child whose parent has gone inherits only what came before the fork.
        let is_inherited =
            pid == creator && owner.forked_at.is_none_or(|forked| when.earliest <= forked);
        match from.writer {
            Some(writer) => Writer::Process(writer),
            None if is_inherited || [owner.inner_pid, Pid(0)].contains(&pid) => {
                Writer::Process(owner.id)
            }
            None => Writer::Relative(owner.fork_group, pid),
        }
    }
}
