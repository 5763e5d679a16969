//! Whether this machine and this user can profile, and what to change if not.

use std::fs::{self, File};

use rustix::thread::CapabilitySet;

use crate::probe::{self, BTF_PATH, Probe, ProbeError, preflight};
use crate::profile::HookSet;

/// The kernel gives its first pid namespace a fixed inode number.
const HOST_PID_NAMESPACE: u32 = 0xefff_fffc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grade {
    Fine,
    /// Profiling works, but not at its best.
    Limited,
    Fatal,
    /// The kernel lacks something that no run uses unless it is told to.
    Absent,
    /// An earlier failure is in the way.
    Untried,
}

pub(crate) struct Check {
    pub subject: &'static str,
    pub grade: Grade,
    /// What was found and, unless that is fine, what to change.
    pub text: String,
}

impl Check {
    fn new(subject: &'static str, grade: Grade, text: impl ToString) -> Self {
        let text = text.to_string();
        Self {
            subject,
            grade,
            text,
        }
    }

    fn untried(subject: &'static str) -> Self {
        Self::new(subject, Grade::Untried, "mend the above first")
    }

    fn needed(subject: &'static str, result: Result<impl ToString, ProbeError>) -> Self {
        match result {
            Ok(found) => Self::new(subject, Grade::Fine, found),
            Err(error) => Self::new(subject, Grade::Fatal, error),
        }
    }

    fn wanted(subject: &'static str, lack: Option<&str>, otherwise: &str) -> Self {
        match lack {
            Some(lack) => Self::new(subject, Grade::Limited, lack),
            None => Self::new(subject, Grade::Fine, otherwise),
        }
    }
}

/// Makes every check. It must be called inside a tokio runtime.
pub(crate) fn run() -> Vec<Check> {
    let btf = File::open(BTF_PATH)
        .map(|_| BTF_PATH)
        .map_err(ProbeError::NoBtf);
    let privileges = preflight::check_privileges().map(|()| "may load eBPF programs and sample");
    let proc = preflight::pid_namespace().map(|namespace| match namespace {
        HOST_PID_NAMESPACE => "shows the host's pid namespace",
        _ => "shows an inner pid namespace, so --all means the processes in it",
    });
    let mut checks = vec![
        Check::needed("BTF", btf),
        Check::needed("privileges", privileges),
        Check::needed("/proc", proc),
    ];
    let can_load = checks.iter().all(|check| check.grade == Grade::Fine);
    let (kernel, tracepoint) = match can_load.then(|| load(HookSet::Tracepoint, true)) {
        Some(Err(error)) if error.rules_out_kernel() => (Some(Err(error)), None),
        other => (can_load.then_some(Ok(())), other),
    };
    let release = format!("Linux {}", preflight::kernel_release());
    checks.push(match kernel {
        Some(verdict) => Check::needed("kernel", verdict.map(|()| release)),
        None => Check::untried("kernel"),
    });
    let refused = tracepoint.as_ref().and_then(|it| it.as_ref().ok()).cloned();
    let sets = tracepoint.map(|it| [load(HookSet::Fentry, false), it].map(|it| it.map(drop)));
    checks.extend(hooks(sets));
    checks.extend(extras(refused));
    let held = rustix::thread::capabilities(None).map(|sets| sets.effective);
    let held = held.unwrap_or(CapabilitySet::empty());
    checks.extend([kallsyms(), memory(held), files(held)]);
    checks
}

/// Loads and attaches everything that a run would, and returns why the kernel refuses any runtime's reader.
/// Nothing is launched, so nothing is sampled.
fn load(hooks: HookSet, captures: bool) -> Result<Vec<String>, ProbeError> {
    let probe = Probe::start(probe::Config {
        hooks: Some(hooks),
        captures,
        ..probe::Config::IDLE
    });
    probe.map(|it| it.capturers().refusals())
}

/// What a run can do without. `refused_readers` is `None` if nothing could be loaded.
fn extras(refused_readers: Option<Vec<String>>) -> [Check; 3] {
    let subjects = ["fsnotify hooks", "readers", "waits"];
    let Some(refused) = refused_readers else {
        return subjects.map(Check::untried);
    };
    let fsnotify = match load(HookSet::Fsnotify, false) {
        Ok(_) => Check::new(subjects[0], Grade::Fine, "load and attach"),
        Err(_) => Check::new(
            subjects[0],
            Grade::Absent,
            "only --hooks fsnotify needs them",
        ),
    };
    let lack = (!refused.is_empty()).then(|| {
        let refused = refused.join("; ");
        format!("the kernel refuses that of {refused}; give such a runtime its switch, or upgrade the kernel")
    });
    let waits = Probe::start(probe::Config {
        off_cpu: true,
        ..probe::Config::IDLE
    });
    let no_waits = waits.err().map(|error| error.to_string());
    [
        fsnotify,
        Check::wanted(
            subjects[1],
            lack.as_deref(),
            "Node, Java and Python need no flags",
        ),
        Check::wanted(subjects[2], no_waits.as_deref(), "--off-cpu works"),
    ]
}

/// Grades the results of loading fentry and tracepoint hooks. Either set is enough.
fn hooks(results: Option<[Result<(), ProbeError>; 2]>) -> [Check; 2] {
    let subjects = ["fentry hooks", "tracepoint hooks"];
    let Some([fentry, tracepoint]) = results else {
        return subjects.map(Check::untried);
    };
    let failure = match (&fentry, &tracepoint) {
        (Err(_), Err(_)) => Grade::Fatal,
        _ => Grade::Limited,
    };
    let check = |subject, result| match result {
        Ok(()) => Check::new(subject, Grade::Fine, "load and attach"),
        Err(ProbeError::FentryRefused(cause)) if failure == Grade::Limited => {
            let text = format!(
                "refused ({cause}), so jitsym uses tracepoints, which slow every system call a \
                 little; fentry needs a kernel with CONFIG_DYNAMIC_FTRACE=y that allows it"
            );
            Check::new(subject, failure, text)
        }
        Err(error) => Check::new(subject, failure, error),
    };
    [check(subjects[0], fentry), check(subjects[1], tracepoint)]
}

fn kallsyms() -> Check {
    let lack = match preflight::shows_kernel_addresses() {
        Err(_) => Some(
            "/proc/kallsyms cannot be read, so kernel frames have no names: use a kernel with \
             CONFIG_KALLSYMS=y, and do not mask the file",
        ),
        Ok(shown) => (!shown).then_some(
            "its addresses are hidden, so kernel frames have no names: run jitsym as root or \
             with CAP_SYSLOG, with the sysctl kernel.kptr_restrict below 2",
        ),
    };
    Check::wanted("kallsyms", lack, "shows the kernel's addresses")
}

fn memory(held: CapabilitySet) -> Check {
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let lack = if yama.trim() == "3" {
        Some(
            "kernel.yama.ptrace_scope is 3, so records that a runtime has not flushed cannot be \
             read: set it lower at boot",
        )
    } else {
        (!held.contains(CapabilitySet::SYS_PTRACE)).then_some(
            "CAP_SYS_PTRACE is missing, so unflushed records and other users' processes cannot \
             be read: run jitsym with sudo",
        )
    };
    Check::wanted("memory access", lack, "may read unflushed records")
}

fn files(held: CapabilitySet) -> Check {
    let becomes_users = held.contains(CapabilitySet::SETUID | CapabilitySet::SETGID);
    let lack = if !becomes_users && !held.contains(CapabilitySet::DAC_READ_SEARCH) {
        Some(
            "CAP_DAC_READ_SEARCH is missing, so other users' private files cannot be read: run jitsym with sudo",
        )
    } else {
        (!becomes_users || !held.contains(CapabilitySet::KILL)).then_some(
            "files can be read, but --ask-jvm reaches other users' JVMs only with CAP_SETUID, \
             CAP_SETGID and CAP_KILL",
        )
    };
    Check::wanted("file access", lack, "may open files as each process's user")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_access_names_what_is_missing() {
        assert!(
            files(CapabilitySet::BPF)
                .text
                .starts_with("CAP_DAC_READ_SEARCH")
        );
        assert!(
            files(CapabilitySet::DAC_READ_SEARCH)
                .text
                .contains("CAP_KILL")
        );
        assert_eq!(files(CapabilitySet::all()).grade, Grade::Fine);
    }

    #[test]
    fn one_hook_set_is_enough() {
        let refused = || Err(ProbeError::FentryRefused("EPERM".into()));
        let broken = || Err(ProbeError::UnusableBtf("task_struct"));
        let grades = |results| hooks(results).map(|check| check.grade);
        assert_eq!(
            grades(Some([refused(), Ok(())])),
            [Grade::Limited, Grade::Fine]
        );
        assert_eq!(
            grades(Some([Ok(()), broken()])),
            [Grade::Fine, Grade::Limited]
        );
        assert_eq!(grades(Some([refused(), broken()])), [Grade::Fatal; 2]);
        assert_eq!(grades(None), [Grade::Untried; 2]);
    }
}
