//! Makes perf give each frame the name that jitsym gives it.
//!
//! Replaying every load would leave perf to work names out by its own rules. Instead, this follows
//! what perf has been told of each address space, and sends a mapping just before any sample in
//! which perf would otherwise look a frame up in the wrong place.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use foldhash::HashMap;

use crate::perf_data::{Attr, Mmap, Stamp, Writer};
use crate::profile::FrameId;
use crate::units::{Address, Pid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileIndex(usize);

/// What an address shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    /// The address is the file offset plus `bias`.
    File {
        file: FileIndex,
        bias: u64,
    },
    Nothing,
}

/// A mapping under which a frame has its name.
#[derive(Clone, Debug)]
pub(super) struct Target {
    range: Range<Address>,
    content: Content,
}

impl Target {
    pub(super) fn new(file: FileIndex, range: Range<Address>, file_offset: u64) -> Self {
        let bias = range.start.0.wrapping_sub(file_offset);
        let content = Content::File { file, bias };
        Self { range, content }
    }

    pub(super) fn nameless(address: Address) -> Self {
        let (range, content) = (address.span(1), Content::Nothing);
        Self { range, content }
    }

    /// The same, for a frame that perf looks up at `sought`. A return address can be one past the
    /// end of its function.
    fn covering(&self, frame: Address, sought: Address) -> Self {
        let content = match self.content {
            _ if self.range.contains(&sought) => return self.clone(),
            Content::File { file, bias } => {
                let bias = bias.wrapping_add(sought.offset_from(frame));
                Content::File { file, bias }
            }
            Content::Nothing => Content::Nothing,
        };
        Self {
            range: sought.span(1),
            content,
        }
    }
}

/// Where the frames are, of those that need a mapping.
#[derive(Default)]
pub(super) struct Places {
    paths: Vec<Vec<u8>>,
    targets: HashMap<FrameId, Target>,
    pub kernel: Option<Target>,
}

impl Places {
    pub(super) fn add_file(&mut self, path: Vec<u8>) -> FileIndex {
        self.paths.push(path);
        FileIndex(self.paths.len() - 1)
    }

    pub(super) fn set(&mut self, frame: FrameId, target: Target) {
        self.targets.insert(frame, target);
    }

    pub(super) fn mmap(&self, pid: Pid, target: &Target) -> Mmap<'_> {
        let range = target.range.clone();
        let (path, file_offset, is_executable) = match target.content {
            Content::File { file, bias } => (
                &self.paths[file.0][..],
                range.start.0.wrapping_sub(bias),
                true,
            ),
            // If it were executable, perf would take a name from /tmp/perf-PID.map.
            Content::Nothing => (&b"//anon"[..], 0, false),
        };
        Mmap {
            pid,
            range,
            file_offset,
            path,
            is_executable,
            ..Mmap::default()
        }
    }
}

/// The parts of an address space in which perf's view is known: by start, each end and content.
#[derive(Default)]
struct KnownRanges(BTreeMap<Address, (Address, Content)>);

impl KnownRanges {
    fn shows(&self, address: Address, content: Content) -> bool {
        let piece = self.0.range(..=address).next_back();
        piece.is_some_and(|(_, &(end, shown))| address < end && shown == content)
    }

    fn forget(&mut self, range: &Range<Address>) {
        while let Some((&start, &(end, content))) = self.0.range(..range.end).next_back()
            && end > range.start
            && !range.is_empty()
        {
            self.0.remove(&start);
            self.0
                .extend((end > range.end).then_some((range.end, (end, content))));
            self.0
                .extend((start < range.start).then_some((start, (range.start, content))));
        }
    }
}

pub(super) struct Mappings<'a> {
    places: &'a Places,
    spaces: HashMap<Pid, KnownRanges>,
    wanted: Vec<(Address, Target)>,
}

impl<'a> Mappings<'a> {
    pub(super) fn new(places: &'a Places) -> Self {
        let (spaces, wanted) = (HashMap::default(), Vec::new());
        Self {
            places,
            spaces,
            wanted,
        }
    }

    /// perf has been told of something else in this range.
    pub(super) fn forget(&mut self, pid: Pid, range: &Range<Address>) {
        self.spaces
            .entry(pid)
            .and_modify(|space| space.forget(range));
    }

    pub(super) fn forget_process(&mut self, pid: Pid) {
        self.spaces.remove(&pid);
    }

    /// Notes a frame of the next sample, leaf first, and where perf will look for it.
    pub(super) fn want(&mut self, id: FrameId, address: Address, sought: Address) {
        if let Some(target) = self.places.targets.get(&id) {
            self.wanted.push((sought, target.covering(address, sought)));
        }
    }

    /// Writes the mappings that the next sample lacks.
    pub(super) fn write(&mut self, out: &mut Writer, attr: &Attr, stamp: &Stamp) -> io::Result<()> {
        let space = self.spaces.entry(stamp.pid).or_default();
        // Two functions of one stack may overlap. Whichever loses its address gets just that back.
        for is_repair in [false, true] {
            let mut has_changed = false;
            for (address, target) in self.wanted.iter_mut().rev() {
                if is_repair {
                    target.range = address.span(1);
                }
                if !space.shows(*address, target.content) && !target.range.is_empty() {
                    space.forget(&target.range);
                    space
                        .0
                        .insert(target.range.start, (target.range.end, target.content));
                    out.mmap(&self.places.mmap(stamp.pid, target), attr, stamp)?;
                    has_changed = true;
                }
            }
            if !has_changed {
                break;
            }
        }
        self.wanted.clear();
        Ok(())
    }
}
