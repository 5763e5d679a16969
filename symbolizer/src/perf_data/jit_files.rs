//! Finds a recorded process's jitdumps and perf map, and turns them into announcements.
//!
//! Code is dated only if its record and the samples have a clock in common. Any other code was
//! announced at some time in the run, so the index names an address only if it had just one name.

use std::fs::Metadata;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use indicatif::ProgressBar;

use super::dump::{self, Losses};
use super::files::Files;
use super::history::{History, Life};
use super::layout::{feature, field};
use super::records::PerfData;
use crate::formats::jitdump::{Body, Header, Record};
use crate::formats::{names, perf_map};
use crate::host::open::{Links, OpenError, OpenFile};
use crate::host::{clock, user};
use crate::index::{Announcement, Change, Code, DumpStore, Oversized, Writer};
use crate::profile::{JitFile, JitFormat, Notice};
use crate::symbolize::Reading;
use crate::units::{Pid, Timestamp, Window};

/// How far outside its process's life a record's time may seem to be, through a coarse clock.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(20);
/// The same for a file's times, which are compared with estimates.
const FILE_TOLERANCE: Duration = Duration::from_secs(2);

/// What one process's files say.
#[derive(Default)]
pub(super) struct Findings {
    pub announcements: Vec<Announcement>,
    pub reading: Reading,
    pub notices: Vec<Notice>,
}

/// What one file says.
#[derive(Default)]
struct Content {
    announcements: Vec<Announcement>,
    losses: Losses,
    /// How many functions were left out for their size.
    oversized: u64,
    /// Why its names may be wrong.
    caveats: Vec<String>,
    /// Its records have times that cannot be compared with the samples'.
    is_undated: bool,
    /// Some records were made outside the process's life.
    has_strays: bool,
}

pub(super) struct JitFiles<'a> {
    data: &'a PerfData,
    history: &'a History,
    files: &'a Files,
    progress: &'a ProgressBar,
    /// When the samples' clock read zero. Without `-k`, an estimate.
    clock_origin: Option<SystemTime>,
    is_from_this_host: bool,
    lives_of: HashMap<Pid, Vec<&'a Life>>,
    /// The last process to map each jitdump.
    last_writers: HashMap<&'a Path, &'a Life>,
}

impl<'a> JitFiles<'a> {
    pub(super) fn new(
        data: &'a PerfData,
        history: &'a History,
        files: &'a Files,
        progress: &'a ProgressBar,
    ) -> Self {
        let (mut lives_of, mut last_writers) =
            (HashMap::<_, Vec<_>>::default(), HashMap::default());
        for life in &history.lives {
            lives_of.entry(life.pid).or_default().push(life);
            last_writers.extend(life.dumps.iter().map(|path| (path.as_path(), life)));
        }
        let stated = data.header.clock_origin().map(Duration::from_nanos);
        let estimate = || {
            let written = data.file.metadata().ok()?.modified().ok()?;
            written.checked_sub(Duration::from_nanos(history.end.0))
        };
        let (host, system) = (data.header.text(feature::HOSTNAME), rustix::system::uname());
        Self {
            data,
            history,
            files,
            progress,
            clock_origin: stated
                .map(|origin| SystemTime::UNIX_EPOCH + origin)
                .or_else(estimate),
            is_from_this_host: host
                .is_none_or(|host| host.as_bytes() == system.nodename().to_bytes()),
            lives_of,
            last_writers,
        }
    }

    pub(super) fn of(&self, life: &Life) -> Findings {
        let mut findings = Findings::default();
        findings.reading.until = Timestamp::NEVER;
        for path in &life.dumps {
            self.find(life, path, JitFormat::Jitdump, &mut findings);
        }
        // Of the programs that had this pid, the last to make code has overwritten the others' maps.
        let mut rivals = self.lives_of.get(&life.pid).into_iter().flatten();
        if rivals
            .rfind(|rival| rival.has_jit_memory)
            .is_some_and(|last| last.id == life.id)
        {
            let path = names::usual_map_path(life.pid);
            self.find(life, &path, JitFormat::PerfMap, &mut findings);
        }
        findings
    }

    fn find(&self, life: &Life, original: &Path, format: JitFormat, findings: &mut Findings) {
        let mut warn = |text: String| {
            let (process, text) = (
                Some(life.id),
                format!("{} (pid {}): {text}", life.comm, life.pid),
            );
            findings.notices.push(Notice { process, text });
        };
        let mut refusal = None;
        for place in self.files.places(original) {
            let (content, size) = match self.read(life, &place, place == original, format) {
                Ok(found) => found,
                Err(OpenError::Missing) => continue,
                Err(error) => {
                    refusal.get_or_insert(format!("{} was not used, as {error}", place.display()));
                    continue;
                }
            };
            content.losses.warning(&place).map(&mut warn);
            for caveat in &content.caveats {
                warn(format!("{} {caveat}", place.display()));
            }
            if content.is_undated {
                warn(format!(
                    "the samples and {} have no clock in common, so addresses that were reused have no name; record with `perf record -k mono`",
                    place.display()
                ));
            }
            let loads = content
                .announcements
                .iter()
                .filter(|it| matches!(it.change, Change::Load(_)));
            findings.reading.files.push(JitFile {
                path: place.to_string_lossy().into_owned(),
                format,
                bytes_read: size,
                loads: loads.count() as u64,
                damaged: content.losses.count + content.oversized,
                written: None,
            });
            return findings.announcements.extend(content.announcements);
        }
        let missing =
            || (format == JitFormat::Jitdump).then(|| format!("{} is gone", original.display()));
        if let Some(problem) = refusal.or_else(missing) {
            findings.reading.refused = true;
            warn(format!(
                "{problem}; put the right file and the perf.data together in another directory"
            ));
        }
    }

    /// A file that someone has put beside the perf.data is taken on their word, if it has no times.
    fn read(
        &self,
        life: &Life,
        path: &Path,
        is_original: bool,
        format: JitFormat,
    ) -> Result<(Content, u64), OpenError> {
        let refuse = |reason: &str| Err(OpenError::Other(io::Error::other(reason)));
        let links = if is_original {
            Links::Refuse
        } else {
            Links::Follow
        };
        let open = Arc::new(self.files.open(path, links)?);
        let metadata = open.file.metadata().map_err(OpenError::Other)?;
        let content = match format {
            JitFormat::Jitdump => self.read_dump(life, &open),
            JitFormat::PerfMap => self.read_map(life, &open),
        };
        let mut content = content.map_err(OpenError::Other)?;
        if content.announcements.is_empty() && content.has_strays {
            return refuse("its records are not from the time when the process ran");
        }
        let has_successor = |path: &PathBuf| self.last_writers[path.as_path()].began > life.began;
        if content.is_undated && life.dumps.iter().any(has_successor) {
            return refuse("a later process wrote to it, and perf was run without -k mono");
        }
        if (content.is_undated || format == JitFormat::PerfMap)
            && is_original
            && !self.may_have_written(life, &metadata)
        {
            return refuse("it is not from the time and the host where the process ran");
        }
        if format == JitFormat::PerfMap && is_original {
            content.caveats = self.caveats(&metadata);
        }
        Ok((content, metadata.len()))
    }

    /// A map has no times, and a perf.data does not say whose each process was.
    fn caveats(&self, map: &Metadata) -> Vec<String> {
        let mut caveats = Vec::new();
        if self.reading(map.modified()) > Some(self.history.end + FILE_TOLERANCE) {
            caveats.push("was written to after the recording ended, so an address that was reused since may have a later name; `jitsym record` can date a map's lines".into());
        }
        let recorder = self.data.file.metadata().map(|data| data.uid()).ok();
        if !user::is_trusted(map.uid()) && Some(map.uid()) != recorder {
            caveats.push(format!(
                "belongs to uid {}; if the process ran as another user, do not trust its names",
                map.uid()
            ));
        }
        caveats
    }

    /// What the samples' clock read at a file's time. Any earlier time is its origin.
    fn reading(&self, time: io::Result<SystemTime>) -> Option<Timestamp> {
        let since = time.ok()?.duration_since(self.clock_origin?);
        Some(Timestamp::ORIGIN + since.unwrap_or_default())
    }

    fn may_have_written(&self, life: &Life, file: &Metadata) -> bool {
        let (created, modified) = (self.reading(file.created()), self.reading(file.modified()));
        // The samples' clock stops while the machine sleeps, so its origin may be long after the boot.
        let is_from_earlier_boot = modified == Some(Timestamp::ORIGIN)
            && file
                .modified()
                .is_ok_and(|time| time + FILE_TOLERANCE < clock::boot_time());
        let last_write = life.ended.unwrap_or(Timestamp::NEVER) + FILE_TOLERANCE;
        self.is_from_this_host
            && !is_from_earlier_boot
            && created.is_none_or(|created| created <= self.history.end + FILE_TOLERANCE)
            && modified.is_none_or(|modified| {
                (life.began - FILE_TOLERANCE..=last_write).contains(&modified)
            })
    }

    fn any_time(&self) -> Window {
        Window::between(Timestamp::ORIGIN, self.history.end + CLOCK_TOLERANCE)
    }

    fn read_map(&self, life: &Life, open: &OpenFile) -> io::Result<Content> {
        let (mut content, mut parser) = (Content::default(), perf_map::Parser::new());
        let mut take = |item: perf_map::Item<'_>| match item {
            perf_map::Item::Damage(damage) => content.losses.note(damage),
            perf_map::Item::Entry(entry) => {
                let index = content.announcements.len() as u64;
                match Code::of_line(&entry, self.any_time(), life.pid, index) {
                    Ok(code) => content.announcements.push(Announcement {
                        writer: Writer::Process(life.id),
                        change: Change::Load(code),
                    }),
                    Err(Oversized) => content.oversized += 1,
                }
            }
        };
        dump::for_each_chunk(&open.file, self.progress, |chunk| {
            parser.feed(chunk, &mut take);
            Ok(())
        })?;
        parser.finish(take);
        Ok(content)
    }

    /// A record's time on the samples' clock.
    fn date(&self, header: &Header, record: &Record<'_>) -> Option<Timestamp> {
        let attr = &self.data.header.attrs[0];
        let time = match (header.has_tsc_timestamps(), attr.clock()) {
            (false, Some(libc::CLOCK_MONOTONIC)) => record.timestamp,
            (true, None) => self.history.tsc?.convert(record.timestamp)?,
            _ => return None,
        };
        (attr.has(field::TIME) && record.timestamp != 0).then_some(Timestamp(time))
    }

    fn lifetime(&self, life: &Life) -> RangeInclusive<Timestamp> {
        // Before an exec, and after the end, the records with its pid are another program's.
        let tolerance = life.parent.map_or(Duration::ZERO, |_| CLOCK_TOLERANCE);
        life.began - tolerance..=life.ended.unwrap_or(self.any_time().latest)
    }

    /// Whose record this is, and when they ran. Forked workers may share the dump of `owner`.
    fn writer(
        &self,
        owner: &Life,
        creator: Pid,
        pid: Pid,
        when: Window,
    ) -> (Writer, RangeInclusive<Timestamp>) {
        // A worker that was already running shows its parent's marker as its own.
        let is_heir = owner.found_under == Some(creator) && owner.pid != creator;
        if pid == owner.pid || pid == Pid(0) || pid == creator && !is_heir {
            return (Writer::Process(owner.id), self.lifetime(owner));
        }
        let mut lives = self.lives_of.get(&pid).into_iter().flatten();
        match lives.rfind(|life| life.fork_group == owner.fork_group && life.began <= when.latest) {
            Some(life) => (Writer::Process(life.id), self.lifetime(life)),
            None => (
                Writer::Relative(owner.fork_group, pid),
                Timestamp::ORIGIN..=self.any_time().latest,
            ),
        }
    }

    fn read_dump(&self, life: &Life, open: &Arc<OpenFile>) -> io::Result<Content> {
        let mut content = Content::default();
        // Nothing else waits for a slow filesystem here, so the store need not keep a copy.
        let store = Arc::new(DumpStore::new(Some(Arc::clone(open) as _)));
        let (mut creator, mut last_pid) = (None, 0);
        let losses =
            dump::for_each_record(&open.file, self.progress, |header, record, pairing| {
                store.header.get_or_init(|| *header);
                let time = self.date(header, record);
                let when = time.map_or(self.any_time(), Window::at);
                let change = Change::of_record(record, pairing, when, &store);
                content.oversized += u64::from(change.is_err());
                let Ok(Some(change)) = change else {
                    return Ok(());
                };
                last_pid = match record.body {
                    Body::Load(load) => load.pid,
                    Body::Move(moved) => moved.pid,
                    _ => last_pid,
                };
                let creator = *creator.get_or_insert(Pid(last_pid));
                let (writer, lifetime) = self.writer(life, creator, Pid(last_pid), when);
                content.is_undated |= time.is_none();
                if time.is_none_or(|time| lifetime.contains(&time)) {
                    content.announcements.push(Announcement { writer, change });
                } else {
                    content.has_strays = true;
                }
                Ok(())
            })?;
        Ok(Content { losses, ..content })
    }
}
