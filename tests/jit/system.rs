//! Clocks, input, processes, namespaces and mounts.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::script::Step;

/// Turns a system call's -1 into its error.
pub(crate) fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    match result == T::from(-1) {
        true => Err(io::Error::last_os_error()),
        false => Ok(result),
    }
}

pub(crate) fn clock(id: libc::clockid_t) -> Duration {
    let (tv_sec, tv_nsec) = (0, 0);
    let mut time = libc::timespec { tv_sec, tv_nsec };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(id, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(crate) fn cpu_time() -> Duration {
    clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The process's id and the thread's.
pub(crate) fn ids() -> [u32; 2] {
    // SAFETY: the call has no preconditions.
    [std::process::id(), unsafe { libc::gettid() } as u32]
}

/// A line of standard input. It reads no further, since other processes may share the input.
pub(crate) fn read_line() -> Result<Option<String>> {
    let (mut line, mut byte) = (Vec::new(), 0_u8);
    // SAFETY: `byte` has room for one byte.
    while check(unsafe { libc::read(0, (&raw mut byte).cast(), 1) })? == 1 {
        line.push(byte);
        if byte == b'\n' {
            break;
        }
    }
    Ok(Some(String::from_utf8(line)?).filter(|line| !line.is_empty()))
}

/// Whether standard input has something to read, or has ended.
pub(crate) fn has_input() -> bool {
    let mut input = libc::pollfd {
        fd: 0,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: `input` is one writable entry.
    unsafe { libc::poll(&mut input, 1, 0) > 0 }
}

/// Runs `child` in a new process, which then ends without flushing the streams that it inherited.
pub(crate) fn fork(child: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: scripts do not fork while they have threads.
    if check(unsafe { libc::fork() })? == 0 {
        let result = child().inspect_err(|error| eprintln!("test-jit: {error:#}"));
        // SAFETY: the call has no preconditions.
        unsafe { libc::_exit(result.is_err().into()) };
    }
    Ok(())
}

/// A child that a `kill` step ended has done as it was told.
pub(crate) fn wait_for_children() -> Result<()> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    while unsafe { libc::wait(&mut status) } > 0 {
        ensure!(matches!(status, 0 | libc::SIGKILL), "a child failed");
    }
    Ok(())
}

/// Carries out `step` if it is one on the process or its surroundings, and says whether it was.
pub(crate) fn apply(step: &Step) -> Result<bool> {
    match step.word(0)? {
        "unshare" => step.words[1..].iter().try_for_each(|kind| unshare(kind))?,
        "stall" => stall(&step.path(1)?)?,
        "tmpfs" => tmpfs(step)?,
        "bind" => mount(&step.path(1)?, &step.path(2)?, "", libc::MS_BIND)?,
        "proc" => mount("proc".as_ref(), "/proc".as_ref(), "proc", 0)?,
        "user" => become_user(step.number(1)? as u32)?,
        "comm" => fs::write("/proc/self/comm", step.bytes(1)?)?,
        "put" => fs::write(step.path(1)?, step.bytes(2)?)?,
        "mkdir" => fs::create_dir_all(step.path(1)?)?,
        "symlink" => std::os::unix::fs::symlink(step.path(1)?, step.path(2)?)?,
        "node" => {
            let (kind, device) = match step.word(2)? {
                "fifo" => (libc::S_IFIFO, 0),
                "zero" => (libc::S_IFCHR, libc::makedev(1, 5)),
                other => bail!("there is no `{other}` node"),
            };
            let path = c_path(&step.path(1)?)?;
            // SAFETY: the path is a C string.
            check(unsafe { libc::mknod(path.as_ptr(), kind | 0o644, device) })?;
        }
        // SAFETY: neither call has preconditions. The first process of a pid namespace cannot
        // signal itself, and `_exit` is as sudden.
        "kill" => unsafe {
            libc::raise(libc::SIGKILL);
            libc::_exit(0);
        },
        "exit" => std::process::exit(step.number(1)? as i32),
        _ => return Ok(false),
    }
    Ok(true)
}

fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn mount(source: &Path, target: &Path, kind: &str, flags: u64) -> Result<()> {
    mount_with(source, target, kind, flags, "")
}

fn mount_with(source: &Path, target: &Path, kind: &str, flags: u64, options: &str) -> Result<()> {
    let options = CString::new(options)?;
    let (source, target, kind) = (c_path(source)?, c_path(target)?, CString::new(kind)?);
    let (source, target, kind) = (source.as_ptr(), target.as_ptr(), kind.as_ptr());
    // SAFETY: all four are C strings.
    check(unsafe { libc::mount(source, target, kind, flags, options.as_ptr().cast()) })?;
    Ok(())
}

/// Covers a directory with a filesystem that never answers, for as long as this process lives.
fn stall(directory: &Path) -> Result<()> {
    let server = File::options().read(true).write(true).open("/dev/fuse")?;
    let server = std::os::fd::IntoRawFd::into_raw_fd(server);
    let options = format!("fd={server},rootmode=40000,user_id=0,group_id=0");
    mount_with("stall".as_ref(), directory, "fuse", 0, &options)
}

/// Covers a directory, and puts back those directories under it that must be kept.
fn tmpfs(step: &Step) -> Result<()> {
    let directory = step.path(1)?;
    let mut kept = Vec::new();
    for path in step.paths(2)? {
        if path.starts_with(&directory) {
            kept.push((File::open(&path)?, path));
        }
    }
    mount("tmpfs".as_ref(), &directory, "tmpfs", 0)?;
    for (original, path) in kept {
        fs::create_dir_all(&path)?;
        let source = format!("/proc/self/fd/{}", original.as_raw_fd());
        mount(source.as_ref(), &path, "", libc::MS_BIND)?;
    }
    Ok(())
}

fn unshare(kind: &str) -> Result<()> {
    // SAFETY: these calls have no preconditions.
    let (uid, gid) = unsafe { (libc::geteuid(), libc::getegid()) };
    // SAFETY: as above.
    let leave = |flag| check(unsafe { libc::unshare(flag) });
    match kind {
        "pid" => drop(leave(libc::CLONE_NEWPID)?),
        "mount" => {
            leave(libc::CLONE_NEWNS)?;
            let private = libc::MS_REC | libc::MS_PRIVATE;
            mount("none".as_ref(), "/".as_ref(), "", private)?;
        }
        "user" => {
            leave(libc::CLONE_NEWUSER)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
            fs::write("/proc/self/gid_map", format!("0 {gid} 1"))?;
        }
        "time" => {
            leave(libc::CLONE_NEWTIME)?;
            fs::write("/proc/self/timens_offsets", "monotonic 86400 0")?;
        }
        other => bail!("there is no `{other}` namespace"),
    }
    Ok(())
}

/// Leaves the process as it would be had that user started it.
fn become_user(id: u32) -> Result<()> {
    // SAFETY: the only pointer is to an empty list.
    unsafe {
        check(libc::setgroups(0, std::ptr::null()))?;
        check(libc::setgid(id))?;
        check(libc::setuid(id))?;
        check(libc::prctl(libc::PR_SET_DUMPABLE, 1))?;
    }
    Ok(())
}
