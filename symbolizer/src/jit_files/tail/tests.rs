//! A tail on a file in memory, with a clock that the test sets. Times are in seconds.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, mpsc};

use super::*;
use crate::event::FileWrite;
use crate::host::open::ReadAt;
use crate::index::Change;
use crate::jit_files::Watches;
use crate::jit_files::shared::{Settings, Shared};
use crate::symbolize::{Batch, Sender, Senders};
use crate::units::{ForkGroupId, Pid};

const SECOND: u64 = 1_000_000_000;
const OWNER: ProcessId = ProcessId(1);
/// When the run began. The owner began a second later.
const STARTED: u64 = 9;

fn at(seconds: u64) -> Timestamp {
    Timestamp(seconds * SECOND)
}

#[derive(Default)]
struct MemoryFile(Mutex<(Vec<u8>, FileState)>);

impl MemoryFile {
    /// Replaces all from `offset` on.
    fn write(&self, time: u64, offset: usize, text: &str) {
        let (bytes, state) = &mut *self.0.lock().unwrap();
        bytes.splice(offset.., text.bytes());
        state.created.get_or_insert(at(time));
        (state.size, state.version) = (bytes.len() as u64, (time.cast_signed(), 0));
        (state.modified, state.changed) = (at(time), at(time));
    }
}

impl ReadAt for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.lock().unwrap().0.as_slice().read_at(buffer, offset)
    }
}

impl TailedFile for MemoryFile {
    fn state(&self) -> Option<FileState> {
        Some(self.0.lock().unwrap().1)
    }

    fn next_data(&self, offset: u64) -> Option<u64> {
        Some(offset)
    }

    fn is_remote(&self) -> bool {
        false
    }
}

struct Map {
    file: Arc<MemoryFile>,
    tail: Tail,
    now: Arc<AtomicU64>,
    shared: Shared,
    batches: mpsc::Receiver<Batch>,
}

impl Map {
    /// A map that was made at `created`, with `text` in it.
    fn new(created: u64, text: &str) -> Self {
        let (file, now) = (Arc::<MemoryFile>::default(), Arc::<AtomicU64>::default());
        file.write(created, 0, text);
        let owner = Owner {
            id: OWNER,
            fork_group: ForkGroupId(1),
            pid: Pid(42),
            inner_pid: Pid(42),
            began: at(STARTED + 1),
            traced: true,
            forked_at: None,
            has_unseen_workers: false,
            clock_offset: 0,
        };
        let (followed, clock) = (Arc::clone(&file), Arc::clone(&now));
        let settings = Settings {
            clock: Box::new(move || at(clock.load(Ordering::Relaxed))),
            ..Settings::for_replay(at(STARTED))
        };
        let (sender, batches) = mpsc::channel();
        let shared = Shared::new(
            settings,
            Senders::from_iter([Sender::new(sender, std::thread::current())]),
        );
        let mut tail = Tail::new(
            owner,
            "perf-42.map".into(),
            JitFormat::PerfMap,
            Some(followed),
            Timestamp::ORIGIN,
        );
        tail.skip_if_stale();
        Self {
            file,
            tail,
            now,
            shared,
            batches,
        }
    }

    fn report(&mut self, time: u64, offset: usize, text: &str) {
        let (offset, length, payload) = (offset as u64, text.len() as u64, Some(text.into()));
        let write = FileWrite {
            offset,
            length,
            payload,
            ..FileWrite::default()
        };
        self.tail.on_write(
            Some(OWNER),
            at(time),
            write,
            false,
            &mut Outbox::new(&self.shared, Default::default()),
        );
    }

    /// A write, and its event.
    fn write(&mut self, time: u64, offset: usize, text: &str) {
        self.file.write(time, offset, text);
        self.report(time, offset, text);
    }

    /// Polls, and gives the time up to which all is known.
    fn poll(&mut self, time: u64) -> u64 {
        self.now.store(time, Ordering::Relaxed);
        self.tail
            .sync(
                None,
                at(time),
                &mut Outbox::new(&self.shared, Default::default()),
            )
            .0
            / SECOND
    }

    /// What has been passed on since the last call: `NAME EARLIEST..LATEST`, `missed …`, or a warning.
    fn news(&self) -> Vec<String> {
        let dated = |name: &str, when: Window| {
            format!(
                "{name} {}..{}",
                when.earliest.0 / SECOND,
                when.latest.0 / SECOND
            )
        };
        let load = |change| match change {
            Change::Load(code) | Change::Restate(code) => dated(&code.name, code.born),
            other => panic!("{other:?}"),
        };
        let updates = self.batches.try_iter().flat_map(|batch| batch.updates);
        Vec::from_iter(updates.flat_map(|update| match update {
            Update::Announced(all) => all.into_iter().map(|it| load(it.change)).collect(),
            Update::Missed(_, when) => vec![dated("missed", when)],
            Update::Notice(notice) => vec![notice.text],
            other => panic!("{other:?}"),
        }))
    }
}

#[test]
fn a_line_has_the_time_of_its_write_and_is_announced_once() {
    let mut map = Map::new(11, "");
    map.write(12, 0, "10 8 f\n20 8");
    map.write(13, 11, " g\n");
    assert_eq!(map.poll(20), 20);
    assert_eq!(map.news(), ["f 12..12", "g 13..13"]);
}

#[test]
fn writes_are_taken_in_file_order() {
    let mut map = Map::new(11, "");
    map.write(11, 0, "10 8 f\n");
    map.file.write(12, 7, "20 8 g\n30 8 h\n");
    map.report(12, 14, "30 8 h\n");
    assert_eq!(map.news(), ["f 11..11"]);
    map.report(12, 7, "20 8 g\n");
    assert_eq!(map.news(), ["g 12..12", "h 12..12"]);
}

#[test]
fn a_write_with_no_event_is_read_from_the_file_and_dated_by_what_was_seen() {
    let mut map = Map::new(11, "");
    map.write(12, 0, "10 8 f\n");
    map.poll(14);
    map.file.write(15, 7, "20 8 g\n");
    // Its event may still come.
    assert_eq!((map.poll(15), map.news()), (14, vec!["f 12..12".into()]));
    assert_eq!((map.poll(16), map.news()), (16, vec!["g 14..16".into()]));
    map.report(15, 7, "20 8 g\n");
    assert!(map.news().is_empty());
}

#[test]
fn an_earlier_owners_lines_are_passed_over() {
    let mut map = Map::new(2, "10 8 stale\n");
    map.poll(11);
    map.write(12, 11, "20 8 own\n");
    map.poll(13);
    assert_eq!(map.news(), ["own 12..12"]);
}

#[test]
fn a_map_that_is_rewritten_is_read_anew() {
    let mut map = Map::new(11, "");
    map.write(12, 0, "10 8 first\n20 8 second\n");
    map.write(13, 0, "10 8 third\n");
    map.poll(14);
    assert_eq!(
        map.news(),
        ["first 12..12", "second 12..12", "third 13..13"]
    );
}

/// The fsnotify hook works out an append's offset from the file's size and the length that was asked for.
#[test]
fn an_append_that_a_full_disk_cuts_short_is_not_joined_to_the_line_before() {
    let mut map = Map::new(11, "");
    map.shared.settings.watches = Some(Watches::new().unwrap());
    map.write(12, 0, "10 8 first\n20 8 second\n");
    assert_eq!(map.news(), ["first 12..12", "second 12..12"]);
    map.file.write(13, 23, "30 ");
    map.report(13, 15, "30 8 third\n");
    map.write(14, 26, "8 third\n");
    assert_eq!(map.news(), ["second 13..13", "third 14..14"]);
}

#[test]
fn a_rewrite_while_events_were_lost_may_have_hidden_another() {
    let mut map = Map::new(11, "");
    map.write(12, 0, "10 8 first\n");
    map.file.write(14, 0, "10 8 third\n");
    map.tail.note_loss(at(15));
    map.poll(16);
    assert_eq!(
        map.news(),
        ["first 12..12", "missed 12..16", "third 12..16"]
    );
}

#[test]
fn one_kind_of_damage_is_reported_once() {
    let mut map = Map::new(11, "");
    map.write(12, 0, "nonsense\n10 8 f\nnonsense\n");
    let news = map.news();
    assert_eq!(
        (news.len(), &*news[0], map.tail.summary.damaged),
        (2, "f 12..12", 2),
        "{news:?}"
    );
    assert!(news[1].starts_with("perf-42.map of pid 42: damage at offset 0"));
}
