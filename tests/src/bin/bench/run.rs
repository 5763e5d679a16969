//! Runs programs, and sees what they cost.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::iter::once;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context as _, Result, ensure};
use jitsym_tests::{Lab, jitsym_path};

/// A command with the space-separated `arguments`. perf's caches go into the lab.
pub(crate) fn command(lab: &Lab, program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = lab.command(program);
    command.args(arguments.split_whitespace());
    command.env_remove("JITSYM_SYMBOLIZERS");
    command.env("HOME", lab.path("."));
    command
}

pub(crate) fn jitsym(lab: &Lab, arguments: &str) -> Command {
    command(lab, jitsym_path(), arguments)
}

pub(crate) fn perf(lab: &Lab, arguments: &str) -> Command {
    command(lab, "perf", arguments)
}

pub(crate) struct Cost {
    pub seconds: f64,
    /// The most that it, or any of its children, had resident.
    pub resident_mb: f64,
    /// The most anonymous memory that it was seen to have.
    pub heap_mb: f64,
    pub stdout: String,
}

/// The anonymous memory of a process and of its helpers, or `None` once it has ended.
pub(crate) fn heap_mb(pid: u32) -> Option<f64> {
    let own = |pid| status_mb(pid, "RssAnon:");
    Some(own(pid)? + helpers(pid).into_iter().filter_map(own).sum::<f64>())
}

fn status_mb(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.split_once(field)?.1.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// Runs a command to its end, which must be a success.
pub(crate) fn run(lab: &Lab, command: &mut Command) -> Result<Cost> {
    let (stdout, stderr) = (lab.path("stdout"), lab.path("stderr"));
    command.stdin(Stdio::null()).stdout(File::create(&stdout)?);
    command.stderr(File::create(&stderr)?);
    let start = Instant::now();
    let child = command.spawn();
    let pid = child
        .with_context(|| format!("cannot start {command:?}"))?
        .id();
    let has_ended = AtomicBool::new(false);
    let watch = || {
        let mut most = 0.0_f64;
        while !has_ended.load(Ordering::Relaxed) {
            most = most.max(heap_mb(pid).unwrap_or_default());
            thread::sleep(Duration::from_millis(20));
        }
        most
    };
    let (status, usage, seconds, heap_mb) = thread::scope(|scope| {
        let watcher = scope.spawn(watch);
        // SAFETY: zeros are a valid `rusage`, and both results are writable.
        let (status, usage) = unsafe {
            let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
            libc::wait4(pid.cast_signed(), &mut status, 0, &mut usage);
            (status, usage)
        };
        let seconds = start.elapsed().as_secs_f64();
        has_ended.store(true, Ordering::Relaxed);
        (status, usage, seconds, watcher.join().unwrap_or(f64::NAN))
    });
    let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(status == 0, "{command:?} failed:\n{}", text(stderr)?);
    Ok(Cost {
        seconds,
        resident_mb: usage.ru_maxrss as f64 * 1024.0 / 1e6,
        heap_mb,
        stdout: text(stdout)?,
    })
}

/// The CPU time of all the threads that a process has had.
fn cpu_seconds(pid: u32) -> Result<f64> {
    let (mut clock, tv_sec, tv_nsec) = (0, 0, 0);
    let mut time = libc::timespec { tv_sec, tv_nsec };
    // SAFETY: both results are writable.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(is_read, io::Error::last_os_error());
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

/// The helper processes that a jitsym has now. A command that it profiles is not one.
fn helpers(pid: u32) -> Vec<u32> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let children = read(format!("/proc/{pid}/task/{pid}/children"));
    let children = children.split_whitespace().flat_map(str::parse);
    children
        .filter(|child| read(format!("/proc/{child}/comm")).starts_with("jitsym-"))
        .flat_map(|child| once(child).chain(helpers(child)))
        .collect()
}

/// The CPU time of a process and of its helpers, even those that have ended.
pub(crate) fn tree_cpu_seconds(pid: u32) -> Result<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let with_reaped = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let reaped: f64 = fields.skip(13).take(2).flat_map(str::parse::<f64>).sum();
        Ok(cpu_seconds(pid)? + reaped / TICKS_A_SECOND)
    };
    let helpers = helpers(pid).into_iter().flat_map(with_reaped);
    with_reaped(pid).map(|own| own + helpers.sum::<f64>())
}

/// The most that a process and each of its helpers have had resident, added up.
pub(crate) fn tree_mb(pid: u32) -> Result<f64> {
    let peaks = once(pid)
        .chain(helpers(pid))
        .filter_map(|pid| status_mb(pid, "VmHWM:"));
    peaks.reduce(|sum, peak| sum + peak).context("it has ended")
}

/// All the memory that a profiler and its helpers hold now: their share of each resident page, the kernel's
/// rings and eBPF maps, and the whole of each file in memory that they have mapped.
pub(crate) fn all_memory_mb(pid: u32) -> f64 {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let number = |text: &str, field: &str| {
        let value = text.split_once(field)?.1.split_whitespace().next()?;
        value.parse::<f64>().ok()
    };
    let mut bytes = 0.0;
    for pid in once(pid).chain(helpers(pid)) {
        let smaps = read(format!("/proc/{pid}/smaps"));
        for mapping in smaps.split_inclusive("VmFlags:") {
            let field = match mapping {
                _ if mapping.contains("bpf-map") => continue,
                _ if mapping.contains("[perf_event]") || mapping.contains("/memfd:") => "\nSize:",
                _ => "\nPss:",
            };
            bytes += 1024.0 * number(mapping, field).unwrap_or_default();
        }
        // A map may have several descriptors.
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter();
        let maps = descriptors.flatten().flatten().filter_map(|entry| {
            let info = fs::read_to_string(entry.path()).ok()?;
            let id =
                number(&info, "map_id:").or_else(|| number(&info, "prog_id:").map(|it| -it))?;
            Some((id as i64, number(&info, "memlock:")?))
        });
        bytes += BTreeMap::from_iter(maps).values().sum::<f64>();
    }
    bytes / 1e6
}

/// The seconds that a jitsym with `-v` says that its sampler has run for in the kernel.
pub(crate) fn sampler_seconds(stderr: &str) -> Result<f64> {
    let (_, rest) = stderr
        .split_once("the sampler ran for ")
        .context("jitsym gave no time")?;
    Ok(rest.split(' ').next().unwrap_or_default().parse()?)
}
