//! Booting a guest, and listening to its console.

use std::fs::File;
use std::os::fd::AsRawFd as _;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use anyhow::Result;

use crate::child::Child;
use crate::process::lines;

/// On a busy host, the check of the timer at boot would fail. A panic ends QEMU at once. An oops is a
/// panic, and so is a CPU that stays in the kernel for twice
/// `watchdog_thresh` seconds.
///
/// Two of the four CPUs stay offline, because per-CPU maps are sized by the possible CPUs while
/// events open only on those online. QEMU's own `maxcpus` will not do: Linux 6.12 does not count
/// its empty sockets as possible.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 oops=panic softlockup_panic=1 watchdog_thresh=30 maxcpus=2 no_timer_check";

/// The emulated CPUs take turns on one thread. With a thread each, one may translate kernel code
/// while another patches it, and QEMU then keeps the patch's temporary breakpoint for good: Linux
/// 6.1 spins on it, and 6.12 oopses. Attaching an eBPF program makes such patches.
const EMULATOR: &str = "tcg,thread=single";

/// Has libfaketime run QEMU's clocks at a third of their speed, so the guest sees a CPU that is three
/// times as fast. Otherwise, on a slow host, its timer interrupts take most of its time and jitsym
/// misses its deadlines. `-icount` would fix the speed, but in QEMU 7.2 it starves the second CPU.
const SLOW_CLOCK: [(&str, &str); 2] = [
    ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
    ("FAKETIME", "+0 x0.33"),
];

/// How long a guest may print nothing before it is taken to hang. A test gives up sooner, and says why.
const SILENCE: Duration = Duration::from_secs(480);

/// KVM that takes longer than this to boot a kernel is no better than emulation.
const KVM_TRIAL: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub(super) enum Accelerator {
    Kvm,
    Emulation,
}

/// Why a guest stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Exited,
    Silent(Duration),
    TimedOut(Duration),
}

impl Accelerator {
    /// In a nested VM, /dev/kvm may open and yet run no guest, so only a boot shows that it works.
    pub(super) fn choose(kernel: &Path) -> Result<Self> {
        let mut booted = false;
        let device = File::options().read(true).write(true).open("/dev/kvm");
        if device.is_ok() {
            // With no initramfs, a whole boot ends in this complaint.
            listen(Self::Kvm.qemu(kernel, ""), KVM_TRIAL, |line| {
                booted |= line.contains("Unable to mount root fs");
            })?;
        }
        Ok(if booted { Self::Kvm } else { Self::Emulation })
    }

    /// Boots a guest, whose init gets the space-separated `variables`, and passes on its lines.
    pub(super) fn boot(
        self,
        kernel: &Path,
        initramfs: &File,
        variables: &str,
        limit: Duration,
        see: impl FnMut(&str),
    ) -> Result<End> {
        let mut qemu = self.qemu(kernel, variables);
        let initramfs = format!("/proc/{}/fd/{}", process::id(), initramfs.as_raw_fd());
        qemu.args(["-initrd", &initramfs]);
        listen(qemu, limit, see)
    }

    fn qemu(self, kernel: &Path, variables: &str) -> Command {
        let mut qemu = Command::new("qemu-system-x86_64");
        match self {
            Self::Kvm => qemu.args(["-accel", "kvm", "-cpu", "host"]),
            Self::Emulation => qemu
                .args(["-accel", EMULATOR, "-cpu", "max"])
                .envs(SLOW_CLOCK),
        };
        qemu.args(["-smp", "4", "-m", "2G", "-no-reboot"])
            .args(["-nodefaults", "-display", "none", "-serial", "stdio"])
            .args(["-append", &format!("{KERNEL_ARGUMENTS} {variables}")])
            .arg("-kernel")
            .arg(kernel);
        qemu
    }
}

impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kvm => "KVM",
            Self::Emulation => "emulation",
        })
    }
}

fn listen(mut command: Command, limit: Duration, mut see: impl FnMut(&str)) -> Result<End> {
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null());
    command.stdout(writer.try_clone()?).stderr(writer);
    let child = Child::spawn(command)?;
    let (sender, console) = mpsc::channel();
    thread::spawn(move || lines(reader).try_for_each(|line| sender.send(line)));

    let start = Instant::now();
    let end = loop {
        let Some(left) = limit.checked_sub(start.elapsed()) else {
            break End::TimedOut(limit);
        };
        match console.recv_timeout(left.min(SILENCE)) {
            Ok(line) => see(&line),
            Err(RecvTimeoutError::Disconnected) => break End::Exited,
            Err(RecvTimeoutError::Timeout) if left > SILENCE => break End::Silent(SILENCE),
            Err(RecvTimeoutError::Timeout) => break End::TimedOut(limit),
        }
    };
    drop(child);
    // The unfinished last line names the test that hung.
    console.iter().for_each(|line| see(&line));
    Ok(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listen_to(script: &str, limit: Duration) -> (End, Vec<String>) {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        let mut seen = Vec::new();
        let end = listen(shell, limit, |line| seen.push(line.to_owned()));
        (end.unwrap(), seen)
    }

    #[test]
    fn both_streams_are_heard_to_the_last_byte() {
        let (end, seen) = listen_to(r"printf 'one\r\n\377\n'; printf two >&2", SILENCE);
        assert_eq!(end, End::Exited);
        assert_eq!(seen, ["one", "\u{fffd}", "two"]);
    }

    #[test]
    fn a_guest_that_never_ends_is_killed_whether_it_talks_or_not() {
        let limit = Duration::from_millis(50);
        for script in ["exec sleep 600", "while :; do echo busy; done"] {
            assert_eq!(listen_to(script, limit).0, End::TimedOut(limit));
        }
    }
}
