//! Decides which tasks are profiled, and says who they are.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{CgroupArray, HashMap, LruHashMap};

use crate::abi::{Header, Task, role, scope};
use crate::kernel::{current_task, field, now, read, setting};

/// How deep jitsym's pid namespace is nested. No file in /proc tells, so `find_level` does.
static mut LEVEL: u32 = 0;

/// The role of each listed pid.
#[map]
pub(crate) static TARGETS: HashMap<u32, u32> =
    HashMap::with_max_entries(1 << 15, BPF_F_NO_PREALLOC);

#[map]
static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

/// The ids of threads that have lately exited, by task. A thread gives up its id, and then runs on
/// in the kernel for a moment.
#[map]
static EXITED: LruHashMap<u64, u32> = LruHashMap::with_max_entries(1 << 12, 0);

/// The address of `pid->numbers[level]`, which starts with the number.
#[inline(always)]
fn number_at(pid: u64, level: u32) -> u64 {
    let (numbers, size) = (setting!(offsets.pid_numbers), setting!(offsets.upid_size));
    pid + u64::from(numbers + level * size)
}

/// The current task must be jitsym, and no other program may be attached yet.
#[inline(always)]
pub(crate) fn find_level() {
    let pid: u64 = field!(current_task(), task_thread_pid);
    let level: u32 = field!(pid, pid_level);
    // SAFETY: nothing reads it yet.
    unsafe { (&raw mut LEVEL).write_volatile(level) };
}

/// A task's id in jitsym's pid namespace, or zero if it is not visible there.
///
/// The kernel's own helper for this misses tasks in namespaces nested below the one asked for.
#[inline(always)]
fn visible_id(task: u64) -> u32 {
    let pid: u64 = field!(task, task_thread_pid);
    // SAFETY: it is written once, before any program that reads it is attached.
    let level = unsafe { (&raw const LEVEL).read_volatile() };
    let number = number_at(pid, level);
    if level > 0 {
        let innermost: u32 = field!(pid, pid_level);
        let namespace: u64 = field!(number, upid_ns);
        let inode: u32 = field!(namespace, pid_namespace_inum);
        if innermost < level || inode != setting!(pid_namespace) {
            return 0;
        }
    }
    read(number)
}

/// Keeps an exiting thread's id for its last samples.
#[inline(always)]
pub(crate) fn keep_tid(task: u64) {
    let _ = EXITED.insert(task, visible_id(task), 0);
}

#[inline(always)]
fn tid_of(task: u64) -> u32 {
    match visible_id(task) {
        // SAFETY: the value is copied at once, and the map's entries are never freed.
        0 => unsafe { EXITED.get(task) }.copied().unwrap_or(0),
        tid => tid,
    }
}

#[inline(always)]
pub(crate) fn pid_of(task: u64) -> u32 {
    visible_id(field!(task, task_group_leader))
}

#[inline(always)]
pub(crate) fn role_of(pid: u32) -> u32 {
    // SAFETY: the value is copied at once, and the kernel frees entries only after programs end.
    unsafe { TARGETS.get(pid) }.copied().unwrap_or(0)
}

/// The current process's pid if it is profiled, and otherwise zero.
#[inline(always)]
pub(crate) fn profiled_pid() -> u32 {
    let pid = pid_of(current_task());
    let wanted = match setting!(scope) {
        scope::LISTED => role_of(pid) == role::PROFILED,
        scope::CGROUP => CGROUP.current_task_under_cgroup(0) == Ok(true),
        _ => true,
    };
    if wanted { pid } else { 0 }
}

#[inline(always)]
pub(crate) fn describe(out: &mut Task, task: u64, pid: u32) {
    let leader: u64 = field!(task, task_group_leader);
    let ids: u64 = field!(leader, task_thread_pid);
    out.pid = pid;
    out.inner_pid = read(number_at(ids, field!(ids, pid_level)));
    out.start = field!(leader, task_start_boottime);
    out.exec_count = field!(leader, task_self_exec_id);
    out.flags = field!(leader, task_flags);
}

/// Fills in an event's header for the current task.
#[inline(always)]
pub(crate) fn stamp(header: &mut Header, kind: u32, pid: u32) {
    stamp_task(header, kind, current_task(), pid);
}

#[inline(always)]
pub(crate) fn stamp_task(header: &mut Header, kind: u32, task: u64, pid: u32) {
    header.kind = kind;
    header.time = now();
    header.tid = tid_of(task);
    describe(&mut header.task, task, pid);
}
