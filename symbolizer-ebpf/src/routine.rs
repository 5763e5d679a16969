//! Tells the execs that the agent must see at once from those that can wait for a sample.
//!
//! An exec is routine if its program has been run before under the same root, holds no runtime that has a
//! reader, and shares its parent's root and cgroups. Most such processes end without ever being sampled.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, LruHashMap};

use crate::abi::program;
use crate::kernel::{field, read, setting};
use crate::stamp::mix;

#[map]
static PROGRAMS: LruHashMap<u64, u32> = LruHashMap::with_max_entries(2048, 0);

/// The pids whose exec was routine, until their first sample.
#[map]
static UNSAMPLED: HashMap<u32, u8> = HashMap::with_max_entries(1 << 12, BPF_F_NO_PREALLOC);

/// A hash of the mount and the dentry.
#[inline(always)]
fn root_of(task: u64) -> u64 {
    let filesystem: u64 = field!(task, task_fs);
    let [mount, dentry]: [u64; 2] = read(filesystem + u64::from(setting!(offsets.fs_root)));
    mix(mount, dentry)
}

/// A hash of the root and the cgroups.
#[inline(always)]
fn place_of(task: u64, root: u64) -> u64 {
    mix(root, field!(task, task_cgroups))
}

/// For the exec that `task` has just made: its program's key, its place, and whether it is routine.
#[inline(always)]
pub(crate) fn judge_exec(task: u64, pid: u32) -> (u64, u64, bool) {
    let (address_space, parent): (u64, u64) =
        (field!(task, task_mm), field!(task, task_real_parent));
    let file: u64 = field!(address_space, mm_exe_file);
    let (inode, root): (u64, _) = (field!(file, file_inode), root_of(task));
    let key = mix(
        mix(mix(root, inode), field!(inode, inode_ino)),
        field!(inode, inode_size),
    );
    let place = place_of(task, root);
    // SAFETY: the value is read at once, and the map's entries are never freed.
    let Some(&kind) = (unsafe { PROGRAMS.get(key) }) else {
        let _ = PROGRAMS.insert(key, program::PLAIN, BPF_NOEXIST.into());
        return (key, place, false);
    };
    let is_routine = kind == program::PLAIN
        && place == place_of(parent, root_of(parent))
        && UNSAMPLED.insert(pid, 0, 0).is_ok();
    (key, place, is_routine)
}

/// Says whether the agent has yet to be woken for the process, and notes that it now need not be.
#[inline(always)]
pub(crate) fn take_unsampled(pid: u32) -> bool {
    UNSAMPLED.get_ptr(pid).is_some() && UNSAMPLED.remove(pid).is_ok()
}
