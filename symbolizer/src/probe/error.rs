//! Why profiling could not start. Each message is one line, with the cause and the remedy.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("Linux {0} is too old: jitsym needs 6.1 or later, so upgrade the kernel")]
    OldKernel(String),
    #[error("profiling needs root privileges ({0} missing): run jitsym with sudo")]
    NoPrivileges(String),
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

/// The innermost cause, in a few words. The whole error may hold pages of verifier output, which
/// goes to the verbose log.
pub(super) fn root_cause(error: &anyhow::Error) -> String {
    log::debug!("{error:#}");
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
