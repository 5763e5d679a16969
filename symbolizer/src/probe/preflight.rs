//! Checks that this machine and this user can profile, before anything is loaded.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use rustix::thread::CapabilitySet;

use super::error::ProbeError;
use crate::profile::Machine;
use crate::units::Pid;

const OLDEST_KERNEL: (u32, u32) = (6, 1);

pub(crate) fn kernel_release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

pub(crate) fn check_kernel(release: &str) -> Result<(), ProbeError> {
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST_KERNEL => {
            Err(ProbeError::OldKernel(release.to_owned()))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_privileges() -> Result<(), ProbeError> {
    let held =
        rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    let missing: Vec<_> = needed
        .iter()
        .filter(|(one, _)| !held.contains(*one))
        .map(|(_, name)| *name)
        .collect();
    if missing.is_empty() || held.contains(CapabilitySet::SYS_ADMIN) {
        return Ok(());
    }
    Err(ProbeError::NoPrivileges(missing.join(" and ")))
}

/// The inode number of jitsym's pid namespace, having checked that /proc speaks of the same one.
pub(crate) fn pid_namespace() -> Result<u32, ProbeError> {
    let status = fs::read("/proc/self/status").map_err(|_| ProbeError::ForeignProc)?;
    let status = String::from_utf8_lossy(&status);
    // /proc lists a process's pid in each namespace from its own down.
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    if pids.is_some_and(|pids| pids.split_whitespace().count() > 1) {
        return Err(ProbeError::ForeignProc);
    }
    let namespace = fs::metadata("/proc/self/ns/pid").map_err(|_| ProbeError::ForeignProc)?;
    Ok(namespace.ino() as u32)
}

/// The processes in a cgroup and below it.
pub(super) fn cgroup_members(cgroup: &Path) -> Vec<Pid> {
    let own = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let below = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    let own = own.lines().filter_map(|line| line.parse().ok().map(Pid));
    own.chain(below.flat_map(|it| cgroup_members(&it.path())))
        .collect()
}

pub(crate) fn machine() -> Machine {
    let (system, boot) = (
        rustix::system::uname(),
        fs::read_to_string("/proc/sys/kernel/random/boot_id"),
    );
    let space = boot.ok().zip(pid_namespace().ok());
    Machine {
        architecture: system.machine().to_string_lossy().into(),
        name: system.nodename().to_string_lossy().into(),
        pid_space: space.map_or_else(String::new, |(boot, it)| format!("{} {it}", boot.trim())),
    }
}

pub(super) fn check_frequency(frequency: u32) -> Result<(), ProbeError> {
    let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    match limit.ok().and_then(|limit| limit.trim().parse().ok()) {
        Some(limit) if frequency > limit => Err(ProbeError::RateTooHigh(limit)),
        _ => Ok(()),
    }
}

pub(super) fn open_cgroup(path: &Path) -> Result<File, ProbeError> {
    let bad = |reason: String| ProbeError::BadCgroup {
        path: path.to_owned(),
        reason,
    };
    let directory = File::open(path).map_err(|error| bad(error.to_string()))?;
    let filesystem = rustix::fs::fstatfs(&directory).map_err(|error| bad(error.to_string()))?;
    match filesystem.f_type {
        _ if !path.is_dir() => Err(bad("it is not a directory".into())),
        libc::CGROUP2_SUPER_MAGIC => Ok(directory),
        libc::CGROUP_SUPER_MAGIC => Err(ProbeError::OldCgroup(path.to_owned())),
        _ => Err(bad("it is on another kind of filesystem".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_before_6_1_are_refused_by_name() {
        for release in [
            "6.1.0-40-cloud-amd64",
            "6.12.3+deb12",
            "7.0",
            "10.0.1",
            "odd",
        ] {
            assert!(check_kernel(release).is_ok(), "{release}");
        }
        for release in ["5.15.0-91-generic", "6.0.19", "2.6.78"] {
            let message = check_kernel(release).unwrap_err().to_string();
            assert!(
                message.contains(release) && message.contains("6.1 or later"),
                "{message}"
            );
        }
    }
}
