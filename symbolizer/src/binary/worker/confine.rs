//! Takes from a worker all that it does not need to parse files that it has been handed.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::time::Duration;

use rustix::fs::{Gid, Uid};
use rustix::process::{Resource, Rlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::protocol::{MAX_HEAP_BYTES, MAX_TABLE_BYTES, TIMEOUT};
use crate::host::helper;

const NOBODY: u32 = 65534;

/// Memory, its descriptors and its own signals. Any other call fails.
const ALLOWED: &[i64] = &[
    libc::SYS_alarm,
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_dup,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_madvise,
    libc::SYS_memfd_create,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sendmsg,
    libc::SYS_setitimer,
    libc::SYS_write,
];

/// The calls that take a path. [`emulate`] answers them.
const EMULATED: &[i64] = &[
    libc::SYS_open,
    libc::SYS_openat,
    libc::SYS_stat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
];

pub(super) fn log_to(log: &OwnedFd) {
    // SAFETY: it only replaces standard error.
    unsafe { libc::dup2(log.as_raw_fd(), libc::STDERR_FILENO) };
}

pub(super) fn enter() -> io::Result<()> {
    // If the host runs out of memory, this is the process to end.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    for (resource, limit) in [
        (Resource::Data, MAX_HEAP_BYTES),
        (Resource::Fsize, MAX_TABLE_BYTES),
        (Resource::Core, 0),
    ] {
        let limit = Some(
            rustix::process::getrlimit(resource)
                .current
                .map_or(limit, |now| now.min(limit)),
        );
        rustix::process::setrlimit(
            resource,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )?;
    }
    // A jitsym that is not root cannot change its user, and has no need to.
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    let _ = rustix::thread::set_thread_groups(&[]);
    let _ = rustix::thread::set_thread_res_gid(gid, gid, gid);
    let _ = rustix::thread::set_thread_res_uid(uid, uid, uid);
    helper::drop_privileges()?;
    // SAFETY: zeros are a valid `sigaction`, and the handler only makes system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (emulate as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSYS, &action, std::ptr::null_mut());
    }
    let refuse = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    filter(EMULATED, SeccompAction::Trap, SeccompAction::Allow)?;
    filter(ALLOWED, SeccompAction::Allow, refuse)
}

/// Where filters disagree, a trap wins over a refusal, and both over leave to go on.
fn filter(calls: &[i64], listed: SeccompAction, other: SeccompAction) -> io::Result<()> {
    let rules: BTreeMap<_, _> = calls.iter().map(|&call| (call, Vec::new())).collect();
    let filter = SeccompFilter::new(rules, other, listed, TargetArch::x86_64);
    let program = filter
        .and_then(BpfProgram::try_from)
        .map_err(io::Error::other)?;
    match seccompiler::apply_filter(&program) {
        // A kernel without seccomp leaves the worker its other limits.
        Err(seccompiler::Error::Seccomp(_)) => Ok(()),
        applied => applied.map_err(io::Error::other),
    }
}

/// Ends the worker if the request at hand takes too long, even after jitsym has gone.
pub(super) fn set_deadline(is_busy: bool) {
    let seconds = if is_busy {
        TIMEOUT.as_secs() as u32 + 1
    } else {
        0
    };
    // SAFETY: the call has no preconditions.
    unsafe { libc::alarm(seconds) };
}

/// Ends the worker once it has used so much more CPU time, which must be under a second.
pub(super) fn limit_cpu_time(time: Duration) {
    let micros = |tv_usec| libc::timeval { tv_sec: 0, tv_usec };
    let timer = libc::itimerval {
        it_interval: micros(0),
        it_value: micros(time.subsec_micros().into()),
    };
    // SAFETY: the timer is valid, and the old one is not asked for.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_VIRTUAL, &timer, 0) };
}

/// blazesym takes only paths, and opening `/proc/self/fd/N` anew needs the right to read the file,
/// which the worker's user may lack. So such a path gives a copy of descriptor N, and no other exists.
extern "C" fn emulate(_: libc::c_int, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the registers of the trapped call, whose path is a C string.
    unsafe {
        let registers = &mut (*context).uc_mcontext.gregs;
        let [call, first, second, third, fifth] = [
            libc::REG_RAX,
            libc::REG_RDI,
            libc::REG_RSI,
            libc::REG_RDX,
            libc::REG_R8,
        ]
        .map(|it| registers[it as usize]);
        let (directory, path, buffer) = match call {
            libc::SYS_openat | libc::SYS_newfstatat => (first, second, third),
            libc::SYS_statx => (first, second, fifth),
            _ => (-1, first, second),
        };
        // That is how the standard library finds out whether there is a `statx`.
        if path == 0 {
            registers[libc::REG_RAX as usize] = -i64::from(libc::EFAULT);
            return;
        }
        let descriptor = match CStr::from_ptr(path as *const _).to_str() {
            Ok("") => Some(directory),
            path => path
                .ok()
                .and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok()),
        };
        let result = descriptor.map_or(-1, |descriptor: i64| match call {
            libc::SYS_open | libc::SYS_openat => libc::syscall(libc::SYS_dup, descriptor),
            libc::SYS_statx => statx(descriptor, buffer as *mut _),
            _ => libc::syscall(libc::SYS_fstat, descriptor, buffer),
        });
        registers[libc::REG_RAX as usize] = if result < 0 {
            -i64::from(libc::ENOENT)
        } else {
            result
        };
    }
}

/// Gives what tells one file from another. It cannot be refused: once the standard library has seen `statx`
/// work, as it may before the fork, only a shared glibc falls back on `fstat`.
///
/// # Safety
///
/// `buffer` must be valid for a write.
unsafe fn statx(descriptor: i64, buffer: *mut libc::statx) -> i64 {
    // SAFETY: both structs hold only integers, and the caller vouches for `buffer`.
    unsafe {
        let (mut old, mut new): (libc::stat, libc::statx) = std::mem::zeroed();
        let result = libc::syscall(libc::SYS_fstat, descriptor, &raw mut old);
        new.stx_mask = libc::STATX_TYPE | libc::STATX_INO | libc::STATX_SIZE | libc::STATX_MTIME;
        (new.stx_dev_major, new.stx_dev_minor) = (libc::major(old.st_dev), libc::minor(old.st_dev));
        (new.stx_mode, new.stx_ino) = (old.st_mode as u16, old.st_ino);
        new.stx_size = old.st_size.cast_unsigned();
        (new.stx_mtime.tv_sec, new.stx_mtime.tv_nsec) = (old.st_mtime, old.st_mtime_nsec as u32);
        buffer.write(new);
        result
    }
}
