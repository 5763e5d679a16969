//! The structs that cross the kernel boundary. The eBPF crate compiles this same file, so it uses
//! only `core`. Every struct is plain integers with no padding.

/// Values of [`Header::kind`].
pub(crate) mod kind {
    pub(crate) const SAMPLE: u32 = 1;
    pub(crate) const FORK: u32 = 2;
    pub(crate) const EXEC: u32 = 3;
    pub(crate) const EXIT: u32 = 4;
    pub(crate) const MARKER: u32 = 5;
    pub(crate) const WRITE: u32 = 6;
    pub(crate) const STACK: u32 = 7;
    pub(crate) const FRAMES: u32 = 8;
    pub(crate) const EXCERPT: u32 = 9;
    pub(crate) const FILE_CREATED: u32 = 10;
}

/// Values of [`Sample::capture_end`].
pub(crate) mod capture_end {
    pub(crate) const ROOT: u32 = 0;
    pub(crate) const TOO_DEEP: u32 = 1;
    pub(crate) const UNREADABLE: u32 = 2;
}

/// Bits of [`Sample::copy`], which say why some of the stack was not copied.
pub(crate) mod copy {
    pub(crate) const AT_LIMIT: u32 = 1;
    pub(crate) const BUFFER_FULL: u32 = 2;
}

/// Values of [`Settings::scope`].
pub(crate) mod scope {
    /// Every process in jitsym's pid namespace.
    pub(crate) const ALL: u32 = 0;
    /// The processes in the `TARGETS` map.
    pub(crate) const LISTED: u32 = 1;
    /// The processes under the cgroup in the `CGROUP` map.
    pub(crate) const CGROUP: u32 = 2;
}

/// Values in the `TARGETS` map.
pub(crate) mod role {
    pub(crate) const PROFILED: u32 = 1;
    /// jitsym itself: not profiled, but its children are launched commands.
    pub(crate) const LAUNCHER: u32 = 2;
    /// A launched command, which is profiled from its exec.
    pub(crate) const LAUNCHED: u32 = 3;
}

/// Values in the `PROGRAMS` map.
pub(crate) mod program {
    pub(crate) const PLAIN: u32 = 0;
    /// It has turned out to hold a runtime that has a reader.
    pub(crate) const RUNTIME: u32 = 1;
}

/// Room for the longest symbol with its offset, its size and its module.
pub(crate) type KernelName = [u8; 640];

/// The sampler can interrupt the program that samples a wait, so each has room of its own on a CPU.
pub(crate) mod lane {
    pub(crate) const CPU: u32 = 0;
    pub(crate) const WAIT: u32 = 1;
    pub(crate) const COUNT: u32 = 2;
}

/// Values of [`Sample::wait`], which is zero for CPU time.
pub(crate) mod wait {
    pub(crate) const SLEEPING: u32 = 1;
    pub(crate) const UNINTERRUPTIBLE: u32 = 2;
    pub(crate) const PREEMPTED: u32 = 3;
}

/// A wait of so many nanoseconds is reported while it still goes on.
pub(crate) const LONG_WAIT: u64 = 500_000_000;

/// Positions in x86-64's `pt_regs`, which is part of the kernel's ABI.
#[derive(Clone, Copy)]
pub(crate) enum Register {
    Bp = 4,
    Bx = 5,
    R10 = 7,
    R9 = 8,
    R8 = 9,
    Dx = 12,
    Si = 13,
    Di = 14,
    Syscall = 15,
    Ip = 16,
    Sp = 19,
}

/// `PF_FORKNOEXEC` in a task's flags: it has forked and has not exec'd.
pub(crate) const FORKED_WITHOUT_EXEC: u32 = 0x40;

pub(crate) const MAX_KERNEL_FRAMES: usize = 127;
pub(crate) const MAX_CHAIN_LINKS: usize = 1024;
pub(crate) const MAX_STACK_BYTES: usize = 1 << 20;
/// The rings are sized for stacks of this size. More is copied while they have room.
pub(crate) const USUAL_STACK_BYTES: usize = 16 * 1024;
/// The words of the kernel's `pt_regs`, as far as rsp.
pub(crate) const REGISTERS: usize = 20;
/// Bytes of code copied from the sampled instruction on.
pub(crate) const CODE_BYTES: usize = 32;
/// How many stdio buffers are watched in one process: a perf map's and a jitdump's.
pub(crate) const WATCHED_BUFFERS: usize = 2;
pub(crate) const MAX_FILE_NAME: usize = 64;
/// The agent writes to a file whose name starts so, to see that the hooks hear of it.
pub(crate) const CANARY_NAME: &[u8; 8] = b"memfd:j!";

/// Fixed before the programs load.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Settings {
    pub scope: u32,
    /// The inode number of jitsym's pid namespace.
    pub pid_namespace: u32,
    pub sample_ring_bytes: u32,
    pub event_ring_bytes: u32,
    /// At most [`MAX_STACK_BYTES`].
    pub stack_bytes: u32,
    /// In nanoseconds. A shorter wait is not always sampled.
    pub wait_period: u32,
    /// Once a CPU has sampled so many waits in a tenth of a second, its period doubles.
    pub waits_per_window: u32,
    /// Whether the kernel has `bpf_task_pt_regs`, as it does from Linux 5.15.
    pub has_typed_task: u32,
    /// Whether `sched_switch` gives the outgoing task's state, as it does from Linux 5.18.
    pub has_switch_state: u32,
    pub offsets: Offsets,
}

/// Where the running kernel keeps each field, in bytes from the start of its struct.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Offsets {
    pub task_state: u32,
    pub task_stack: u32,
    pub task_on_cpu: u32,
    pub task_comm: u32,
    pub task_flags: u32,
    pub task_mm: u32,
    pub task_files: u32,
    pub task_fs: u32,
    pub task_cgroups: u32,
    pub task_real_parent: u32,
    pub task_signal: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub task_start_boottime: u32,
    pub task_self_exec_id: u32,
    pub task_thread_pointer: u32,
    pub task_signal_stack: u32,
    pub task_signal_stack_size: u32,
    pub mm_start_stack: u32,
    pub mm_exe_file: u32,
    pub fs_root: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub pid_namespace_inum: u32,
    pub files_fdt: u32,
    pub fdtable_fd: u32,
    pub file_path: u32,
    pub file_dentry: u32,
    pub file_inode: u32,
    pub file_flags: u32,
    pub file_pos: u32,
    pub dentry_name: u32,
    pub dentry_name_len: u32,
    pub inode_mode: u32,
    pub inode_ino: u32,
    pub inode_size: u32,
    pub inode_sb: u32,
    pub super_block_dev: u32,
}

/// What one CPU could not deliver, and what its samples have cost.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Counters {
    pub lost_samples: u64,
    pub lost_waits: u64,
    pub lost_events: u64,
    /// Those that have woken the agent.
    pub urgent_samples: u64,
    pub sampler_nanoseconds: u64,
}

/// A process. Pids are those of jitsym's namespace.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Task {
    /// When it was forked, on `CLOCK_BOOTTIME`.
    pub start: u64,
    /// Goes up at each exec.
    pub exec_count: u32,
    pub pid: u32,
    /// Its pid in its own namespace.
    pub inner_pid: u32,
    /// The main thread's `PF_` flags.
    pub flags: u32,
}

/// Starts every event but a [`Piece`]. It is the whole of an exit, or of a dump's creation.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Header {
    pub kind: u32,
    pub tid: u32,
    pub time: u64,
    pub task: Task,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Fork {
    pub header: Header,
    pub child: Task,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Exec {
    pub header: Header,
    /// Its key in the `PROGRAMS` map.
    pub program: u64,
    /// A hash of its root and its cgroups.
    pub place: u64,
    /// Unless it is zero, the agent has not been woken.
    pub is_routine: u64,
}

/// A part of a sample that goes ahead of it. It is followed by one page's bytes of a user stack, by an
/// excerpt of other memory, or by [`CapturedFrame`]s.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Piece {
    pub kind: u32,
    /// With `time`, it tells which sample this belongs to.
    pub stream: u32,
    pub time: u64,
    pub address: u64,
}

/// Has a process's samples carry its runtime's frames.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CaptureRequest {
    /// A position in the `CAPTURERS` map.
    pub program: u32,
    /// Samples give it back. It is never zero.
    pub serial: u32,
    /// What that program needs to know of the process.
    pub settings: [u64; 16],
}

/// One of a runtime's own frames. Each runtime's reader says what it puts here.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct CapturedFrame {
    pub object: u64,
    pub stamp: u64,
    pub position: u64,
    pub anchor: u64,
}

/// The registers of a goroutine whose thread is on its system stack. `sp` is zero if there is none.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Goroutine {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

/// Followed by the kernel frames (8 bytes each) and the chain links (16 each).
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Sample {
    pub header: Header,
    pub comm: [u8; 16],
    /// rip is zero for a task with no user stack.
    pub registers: [u64; REGISTERS],
    pub goroutine: Goroutine,
    /// The address of the first link.
    pub chain_start: u64,
    /// The end of the stack that the thread is on, or that a signal has interrupted. Zero if unknown.
    pub stack_top: u64,
    /// The value of each watched write pointer, or zero.
    pub write_pointers: [u64; WATCHED_BUFFERS],
    pub code: [u8; CODE_BYTES],
    pub code_bytes: u32,
    pub kernel_frames: u32,
    pub chain_links: u32,
    /// Stands for its CPU and its lane.
    pub stream: u32,
    pub copy: u32,
    /// The serial of the request by which frames were captured, or zero.
    pub request: u32,
    pub capture_end: u32,
    pub wait: u32,
    /// When the wait began.
    pub began: u64,
    /// What a short wait stands for. Zero for one that weighs its own length.
    pub weight: u64,
}

/// What the kernel knows of where a thread's stacks lie.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Thread {
    /// Only in a [`BlockedThread`]: its key in the `WAITS` map.
    pub key: u64,
    pub pointer: u64,
    pub signal_stack: u64,
    pub signal_stack_size: u64,
    /// That of its process's first thread, and whether it is that thread.
    pub first_stack_top: u64,
    pub is_first: u64,
}

/// Followed by the kernel frames. The sample has only what the kernel's own memory gives, and `began` is
/// zero for a thread that has only now been found.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct BlockedThread {
    pub thread: Thread,
    pub sample: Sample,
}

/// One thread's waiting.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Wait {
    /// Zero while it runs.
    pub began: u64,
    pub kind: u32,
    /// The agent has been told of this wait, so it must be told of its end.
    pub is_reported: u32,
    /// How far into a period its short waits have come, and where that period is sampled.
    pub step: u32,
    pub sampled_step: u32,
}

/// A marker mmap or a write. A write is followed by `payload_bytes` bytes: all that it wrote, or
/// none.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FileEvent {
    pub header: Header,
    pub inode: u64,
    /// Where the kernel keeps the inode.
    pub inode_address: u64,
    pub offset: u64,
    pub length: u64,
    /// Where in the writer's memory the first byte came from.
    pub buffer: u64,
    /// In the kernel's encoding: the major number above 20 bits of minor.
    pub device: u32,
    pub descriptor: u32,
    pub name_bytes: u32,
    pub payload_bytes: u32,
    pub name: [u8; MAX_FILE_NAME],
}
