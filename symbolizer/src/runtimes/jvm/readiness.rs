//! Whether SIGQUIT would make a JVM listen, and do nothing worse.
//!
//! With no handler the signal kills it. With attaching disabled, it prints all its threads' stacks.

use super::{counters, options};
use crate::host::ProcessHandle;
use crate::host::proc::{self, MapsEntry};

/// The thread that acts on the signal, as the kernel cuts its name. A newer JVM catches the signal
/// before this thread is up, but only to ignore it.
const DISPATCHER: &str = "Signal Dispatch";
/// It is up once a JVM listens. Under -Xrs that is from the start, and there is no dispatcher.
const LISTENER: &str = "Attach Listener";

pub(super) enum Readiness {
    Ready,
    /// Its handler may yet come.
    Starting,
    /// It runs under -Xrs.
    NoHandler,
    AttachDisabled,
    /// Another program has loaded the JVM, and may have taken the signal for itself since.
    Embedded,
}

/// Whether it is far enough to be asked at once.
pub(super) fn has_started(process: &ProcessHandle) -> bool {
    let mut names = process.thread_names();
    names.any(|name| name == DISPATCHER || name == LISTENER)
}

pub(super) fn of(process: &ProcessHandle, read_memory: bool) -> Readiness {
    let maps = process.maps();
    let names = proc::binary_names(&maps, process.link("exe").as_deref());
    let has_launcher = |name: &String| name == "java" || name == "libjli.so";
    let status = process.read("status").unwrap_or_default();
    let threads: Vec<_> = process.thread_names().collect();
    let has_thread = |wanted| threads.iter().any(|name| name == wanted);
    if is_attach_disabled(process, &maps, read_memory) {
        Readiness::AttachDisabled
    } else if has_thread(LISTENER) && !has_thread(DISPATCHER) {
        Readiness::NoHandler
    } else if !has_thread(DISPATCHER) || !catches_quit(&String::from_utf8_lossy(&status)) {
        Readiness::Starting
    } else if !names.iter().any(has_launcher) {
        Readiness::Embedded
    } else {
        Readiness::Ready
    }
}

fn catches_quit(status: &str) -> bool {
    let caught = proc::values(status, "SigCgt").next();
    let caught = caught.and_then(|mask| u64::from_str_radix(mask, 16).ok());
    caught.is_some_and(|mask| mask & (1 << (libc::SIGQUIT - 1)) != 0)
}

/// If neither its counters nor its memory can be read, its arguments have to do.
fn is_attach_disabled(process: &ProcessHandle, maps: &[MapsEntry], read_memory: bool) -> bool {
    let capabilities = counters::read(process, maps, "sun.rt.jvmCapabilities");
    let from_counters = capabilities.and_then(|flags| Some(*flags.first()? == b'0'));
    from_counters.unwrap_or_else(|| {
        let options = options::read(process, maps, read_memory).unwrap_or_else(|| {
            String::from_utf8_lossy(&process.read("cmdline").unwrap_or_default()).into_owned()
        });
        let mut options = options.split([' ', '\0']);
        options.rfind(|it| it.ends_with("DisableAttachMechanism"))
            == Some("-XX:+DisableAttachMechanism")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_caught_quit_counts() {
        assert!(catches_quit("SigIgn:\t0\nSigCgt:\t2000000101005ccf\n"));
        assert!(!catches_quit("SigIgn:\t4\nSigCgt:\t2000000101001cc8\n"));
        assert!(!catches_quit(""));
    }
}
