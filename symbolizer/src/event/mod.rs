//! What the kernel saw, as plain data. Everything below the probe runs on these, live or replayed.

mod user_state;

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use self::user_state::{
    ChainLink, CopyEnd, Excerpt, Register, Registers, StackWord, UserState,
};
use crate::profile::{self, JitFormat, Losses};
use crate::units::{Address, Pid, Timestamp};

/// The next events, in time order.
#[derive(Debug, Default)]
pub(crate) struct EventBatch {
    pub events: Vec<Event>,
    /// No event before this time is still to come.
    pub until: Timestamp,
    /// Totals since the start.
    pub lost: Losses,
}

#[derive(Debug)]
pub(crate) struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
}

#[derive(Debug)]
pub(crate) enum EventKind {
    Sample(Task, Box<RawSample>),
    /// A process has a thread that was waiting before the run.
    Found(Task),
    Fork {
        parent: Task,
        child: Task,
    },
    /// The old program is gone. The new one's mappings follow, and then [`Self::ExecDone`].
    ExecBegun {
        pid: Pid,
        comm: String,
    },
    ExecDone {
        task: Task,
        program: ProgramKey,
        /// A hash of its root and its cgroups.
        place: u64,
        /// Nothing need be done about the process unless it is sampled, or announces code.
        is_routine: bool,
    },
    /// The last thread has exited.
    Exit(Task),
    /// The main thread changed its name.
    Renamed {
        pid: Pid,
        comm: String,
    },
    Mapped {
        pid: Pid,
        region: Region,
    },
    Marker(Task, JitFileRef),
    Write(Task, JitFileRef, FileWrite),
    /// It has made a file with a JIT file's name, whose first writes the hooks may not report.
    FileCreated(Task),
    KernelCode(KernelCode),
    /// The kernel took no samples for so long on the CPU that this process was running on.
    Throttled(Pid, Duration),
}

impl EventKind {
    /// The end of a made-up exec.
    #[cfg(any(test, feature = "internals"))]
    pub(crate) fn exec_done(task: Task) -> Self {
        Self::ExecDone {
            task,
            program: ProgramKey(0),
            place: 0,
            is_routine: false,
        }
    }
}

/// What the kernel programs know one executable under one root by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProgramKey(pub u64);

/// An eBPF program or a trampoline that the kernel has just made or freed.
#[derive(Clone, Debug)]
pub(crate) struct KernelCode {
    pub range: Range<Address>,
    pub name: String,
    pub is_gone: bool,
}

/// Which process an event came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Task {
    pub pid: Pid,
    /// Its pid in its own namespace.
    pub inner_pid: Pid,
    /// When it was forked, in nanoseconds of `CLOCK_BOOTTIME`. With the pid, its identity.
    pub start_boottime: u64,
    /// Goes up at each exec. /proc does not show it.
    pub exec_count: Option<u32>,
    /// It still runs the program that its parent ran.
    pub forked: bool,
}

impl Task {
    /// /proc gives start times in hundredths of a second.
    pub(crate) const START_RESOLUTION: u64 = 10_000_000;

    pub(crate) fn is_same_process(&self, other: &Self) -> bool {
        let is_exact = self.exec_count.is_some() && other.exec_count.is_some();
        let tolerance = if is_exact { 1 } else { Self::START_RESOLUTION };
        self.pid == other.pid && self.start_boottime.abs_diff(other.start_boottime) < tolerance
    }
}

#[derive(Debug, Default)]
pub(crate) struct RawSample {
    pub tid: Pid,
    pub thread_name: String,
    /// Leaf first.
    pub kernel_stack: Vec<Address>,
    pub user: Option<UserState>,
    /// Where the watched stdio buffers were filled to, or zero.
    pub write_pointers: [u64; 2],
    pub capture: Option<Capture>,
    pub event: profile::Event,
    pub weight: u64,
    /// For a wait that weighs what it has lasted.
    pub long_wait: Option<LongWait>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LongWait {
    pub began: Timestamp,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It goes on, and the agent has read the thread.
    Read,
    /// It still goes on. The sample has none of the thread's memory, which is as it was.
    Unchanged,
    Ended,
}

impl RawSample {
    /// How many samples of the usual size would take as much memory.
    pub(crate) fn bulk(&self) -> usize {
        const USUAL_BYTES: usize = 16 << 10;
        let pieces = self.user.iter().flat_map(|user| &user.stack);
        let pieces = pieces.chain(self.capture.iter().flat_map(|it| &it.excerpts));
        let bytes: usize = pieces.map(|piece| piece.bytes.len()).sum();
        let frames = self
            .capture
            .as_ref()
            .map_or(0, |it| size_of_val(&*it.frames));
        ((bytes + frames) / USUAL_BYTES).max(1)
    }
}

/// What the sampler needs to capture one process's runtime frames.
#[derive(Clone, Debug, Hash)]
pub(crate) struct CaptureRequest {
    /// The name of the kernel program.
    pub program: &'static str,
    pub settings: [u64; 16],
}

impl CaptureRequest {
    pub(crate) fn new<T: bytemuck::NoUninit>(program: &'static str, layout: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<[u64; 16]>()) };
        let mut settings = [0; 16];
        bytemuck::bytes_of_mut(&mut settings)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(layout));
        Self { program, settings }
    }

    /// It is the same for equal requests, and never zero.
    pub(crate) fn serial(&self) -> u32 {
        use std::hash::BuildHasher as _;
        foldhash::quality::FixedState::default().hash_one(self) as u32 | 1
    }
}

/// The frames that a runtime keeps itself, as they were at a sample.
#[derive(Debug, Default)]
pub(crate) struct Capture {
    /// The serial of the request that this answers.
    pub request: u32,
    /// Leaf first.
    pub frames: Vec<CapturedFrame>,
    pub end: CaptureEnd,
    /// The memory that describes the functions which no earlier sample had.
    pub excerpts: Vec<Excerpt>,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct CapturedFrame {
    /// The address of the runtime's record of the function, or zero if this only has an anchor.
    pub object: u64,
    /// Tells the function from others that have had that address. Zero if it could not be read.
    pub stamp: u64,
    /// Where in the function the frame stands.
    pub position: u64,
    /// Unless it is zero: an address in the machine frame that runs this frame, and those before it
    /// that have no anchor.
    pub anchor: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum CaptureEnd {
    #[default]
    Root,
    TooDeep,
    /// The next frame was not in memory, or did not fit in the ring.
    Unreadable,
}

/// A file as the kernel knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    pub major: u32,
    pub minor: u32,
    pub inode: u64,
    /// On btrfs and overlayfs, files can share the three numbers above. This is the device that
    /// `statx` gives there, which tells them apart. It is zero elsewhere, and in events.
    pub volume: u64,
}

/// A mapping of memory. Those in events are executable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub range: Range<Address>,
    pub file_offset: u64,
    /// Its inode is zero for anonymous memory.
    pub file: FileId,
    pub shared: bool,
    /// As the process sees it. It may be a name such as `[vdso]`, or empty.
    pub path: PathBuf,
}

impl Region {
    /// The distance from an offset in its file to the address at which that is mapped.
    pub(crate) fn bias(&self) -> u64 {
        self.range.start.0.wrapping_sub(self.file_offset)
    }

    pub(crate) fn file_offset_of(&self, address: Address) -> u64 {
        address.0.wrapping_sub(self.bias())
    }

    /// The offsets in its file that it maps.
    pub(crate) fn file_range(&self) -> Range<u64> {
        self.file_offset..self.file_offset_of(self.range.end)
    }
}

/// A perf map or jitdump that a process has just used.
#[derive(Clone, Debug)]
pub(crate) struct JitFileRef {
    pub id: FileId,
    /// Where the kernel keeps its inode. No two open files share that, whatever their ids.
    pub inode_address: u64,
    pub format: JitFormat,
    pub descriptor: u32,
    /// Without its directory.
    pub name: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FileWrite {
    pub tid: Pid,
    pub offset: u64,
    pub length: u64,
    /// Where in the writer's memory the bytes came from.
    pub buffer: u64,
    /// The bytes, if the kernel program copied them.
    pub payload: Option<Vec<u8>>,
}

impl JitFileRef {
    /// Tells the file from every other that is open.
    pub(crate) fn key(&self) -> FileKey {
        FileKey(self.id, self.inode_address)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileKey(FileId, u64);

impl FileWrite {
    pub(crate) fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}
