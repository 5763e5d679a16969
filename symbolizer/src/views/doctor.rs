//! Whether this machine and this user can profile, and what to change if not.

use std::fs::{self, File};
use std::io::{BufRead as _, BufReader};

use rustix::thread::CapabilitySet;

use crate::probe::{self, BTF_PATH, Probe, ProbeError, Scope, preflight};
use crate::profile::HookSet;

/// The kernel gives its first pid namespace a fixed inode number.
const HOST_PID_NAMESPACE: u32 = 0xefff_fffc;
/// Some per-CPU symbols, which come first, have an address of 0 for everyone.
const KALLSYMS_LINES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grade {
    Fine,
    /// Profiling works, but not at its best.
    Limited,
    Fatal,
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
    let release = preflight::kernel_release();
    let kernel = preflight::check_kernel(&release).map(|()| format!("Linux {release}"));
    let btf = File::open(BTF_PATH)
        .map(|_| BTF_PATH)
        .map_err(ProbeError::NoBtf);
    let privileges = preflight::check_privileges().map(|()| "may load eBPF programs and sample");
    let proc = preflight::pid_namespace().map(|namespace| match namespace {
        HOST_PID_NAMESPACE => "shows the host's pid namespace",
        _ => "shows an inner pid namespace, so --all means the processes in it",
    });
    let mut checks = vec![
        Check::needed("kernel", kernel),
        Check::needed("BTF", btf),
        Check::needed("privileges", privileges),
        Check::needed("/proc", proc),
    ];
    let can_load = checks.iter().all(|check| check.grade == Grade::Fine);
    checks.extend(hooks(
        can_load.then(|| [HookSet::Fentry, HookSet::Tracepoint].map(load)),
    ));
    let held = rustix::thread::capabilities(None).map(|sets| sets.effective);
    let held = held.unwrap_or(CapabilitySet::empty());
    checks.extend([kallsyms(), memory(held), files(held)]);
    checks
}

/// Loads and attaches everything that a run would. Nothing is launched, so nothing is sampled.
fn load(hooks: HookSet) -> Result<(), ProbeError> {
    let config = probe::Config {
        scope: Scope::Launched,
        frequency: 99,
        hooks: Some(hooks),
        ring_bytes: None,
        stack_bytes: probe::DEFAULT_STACK_BYTES,
        captures: false,
        off_cpu: false,
    };
    Probe::start(config).map(drop)
}

/// Grades the results of loading fentry and tracepoint hooks. Either set is enough.
fn hooks(results: Option<[Result<(), ProbeError>; 2]>) -> [Check; 2] {
    let subjects = ["fentry hooks", "tracepoint hooks"];
    let Some([fentry, tracepoint]) = results else {
        return subjects.map(|subject| Check::new(subject, Grade::Untried, "mend the above first"));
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
    let lack = match File::open("/proc/kallsyms") {
        Err(_) => Some(
            "/proc/kallsyms cannot be read, so kernel frames have no names: use a kernel with \
             CONFIG_KALLSYMS=y, and do not mask the file",
        ),
        Ok(file) => {
            let lines = BufReader::new(file).lines().map_while(Result::ok);
            let shown = lines.take(KALLSYMS_LINES).any(|line| line.starts_with('f'));
            (!shown).then_some(
                "its addresses are hidden, so kernel frames have no names: run jitsym as root or \
                 with CAP_SYSLOG, with the sysctl kernel.kptr_restrict below 2",
            )
        }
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
