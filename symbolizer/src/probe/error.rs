//! Why profiling could not start. Each message is one line, with the cause and the remedy.

use std::io;
use std::path::PathBuf;

const LOG_LINES: usize = 30;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("Linux {0} lacks parts of eBPF that came with 5.10: upgrade the kernel")]
    OldKernel(String),
    #[error(
        "sampling can freeze Linux {0}, which lacks the fix for a deadlock in hardened usercopy \
         (d319f344561d, in 6.1.36 and 6.4): upgrade the kernel, or boot with hardened_usercopy=off"
    )]
    CanFreeze(String),
    #[error(
        "sampling may freeze Linux {0}, unless it has the fix for a deadlock in hardened usercopy \
         (d319f344561d, in 6.1.36 and 6.4): upgrade the kernel, or let jitsym look for the fix, \
         with CAP_SYSLOG and kernel.kptr_restrict below 2"
    )]
    MayFreeze(String),
    #[error(
        "the kernel is locked down for confidentiality, and lets no eBPF program read its memory: \
         boot with lockdown=integrity instead"
    )]
    Lockdown,
    #[error(
        "profiling needs root privileges ({missing} missing): run jitsym with sudo{more}",
        missing = .0,
        more = .1.map(|level| format!(
            "; with kernel.perf_event_paranoid at {level}, another user may need CAP_SYS_ADMIN too"
        )).unwrap_or_default()
    )]
    NoPrivileges(String, Option<i32>),
    #[error(
        "kernel.perf_event_paranoid is {0}, at which this kernel samples only for CAP_SYS_ADMIN: \
         add that capability, or run `sysctl kernel.perf_event_paranoid=2`"
    )]
    Paranoid(i32),
    #[error(
        "the kernel's buffers do not fit in the memory that this user may lock: raise `ulimit -l`, \
         or lower --buffer-size"
    )]
    LockedMemory,
    #[error(
        "cannot read the kernel's BTF at {path} ({0}): mount /sys, or use a kernel built with \
         CONFIG_DEBUG_INFO_BTF=y",
        path = super::btf::BTF_PATH
    )]
    NoBtf(io::Error),
    #[error("the kernel's BTF lacks {0}: use a distribution kernel, or a newer jitsym")]
    UnusableBtf(&'static str),
    #[error(
        "/proc is missing or belongs to another pid namespace: mount this one's, as \
         `unshare --mount-proc` does"
    )]
    ForeignProc,
    #[error(
        "{} is not a cgroup ({reason}): give a directory under the cgroup2 mount, which \
         `findmnt -t cgroup2` shows",
        path.display()
    )]
    BadCgroup { path: PathBuf, reason: String },
    #[error(
        "{path} is a cgroup of version 1, which eBPF cannot test for: give its processes instead, \
         with --pid $(paste -sd, {path}/cgroup.procs)",
        path = .0.display()
    )]
    OldCgroup(PathBuf),
    #[error(
        "the kernel allows at most {0} samples a second: lower -F, or raise \
         kernel.perf_event_max_sample_rate"
    )]
    RateTooHigh(u32),
    #[error(
        "the kernel refuses the fentry hooks ({0}): use --hooks tracepoint, or leave --hooks out"
    )]
    FentryRefused(String),
    #[error(
        "the kernel has no fsnotify tracepoint, or refuses the hook on it ({0}): leave --hooks out"
    )]
    FsnotifyRefused(String),
    #[error(
        "the kernel refuses the hooks for waits ({0}): they need Linux 6.16, or a kernel with kprobes; leave out --off-cpu"
    )]
    WaitsRefused(String),
    #[error(
        "not permitted to {action} ({cause}): run jitsym with sudo, and if in a container, in a \
         privileged one"
    )]
    Denied { action: &'static str, cause: String },
    #[error("cannot {action} ({cause}): raise the limit on open files with `ulimit -n`")]
    NoDescriptors { action: &'static str, cause: String },
    #[error(
        "cannot {action} ({cause}): run with -v for details, and check the kernel with `jitsym doctor`"
    )]
    Kernel { action: &'static str, cause: String },
}

impl ProbeError {
    /// Whether no other hook set, and no other flag, would help.
    pub(crate) fn rules_out_kernel(&self) -> bool {
        matches!(
            self,
            Self::OldKernel(_)
                | Self::CanFreeze(_)
                | Self::MayFreeze(_)
                | Self::Lockdown
                | Self::UnusableBtf(_)
        )
    }
}

/// The innermost cause, in a few words. The whole error may hold pages of the verifier's output, which
/// says why at its end. That goes to the verbose log.
pub(super) fn root_cause(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    match &text.lines().collect::<Vec<_>>()[..] {
        [line] => log::debug!("{line}"),
        lines => (lines[lines.len().saturating_sub(LOG_LINES)..].iter())
            .for_each(|line| log::debug!("verifier: {line}")),
    }
    error
        .root_cause()
        .to_string()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned()
}

/// Says which step of the set-up an error came from.
pub(super) trait Attempt<T> {
    fn to(self, action: &'static str) -> Result<T, ProbeError>;
}

impl<T, E: Into<anyhow::Error>> Attempt<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T, ProbeError> {
        self.map_err(|error| {
            let error = error.into();
            let cause = root_cause(&error);
            match error
                .chain()
                .find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
            {
                Some(libc::EPERM) => ProbeError::Denied { action, cause },
                Some(libc::EMFILE | libc::ENFILE) => ProbeError::NoDescriptors { action, cause },
                _ => ProbeError::Kernel { action, cause },
            }
        })
    }
}
