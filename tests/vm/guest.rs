//! What the other tests assume of the machine that they run on.

use std::sync::mpsc;
use std::{fs, thread};

use crate::lab;

/// Each flip rewrites jumps in the scheduler, as attaching a program does elsewhere in the kernel.
const SWITCH: &str = "/proc/sys/kernel/sched_schedstats";

/// An emulator that fails this hangs or panics the guest.
#[test]
fn the_kernel_can_patch_code_that_another_cpu_runs() {
    let _lab = lab();
    let (sender, receiver) = mpsc::sync_channel(0);
    thread::scope(|scope| {
        scope.spawn(move || while sender.send(()).is_ok() {});
        let flipper = scope.spawn(|| {
            for value in ["1\n", "0\n"].repeat(100) {
                fs::write(SWITCH, value).unwrap();
                assert_eq!(fs::read_to_string(SWITCH).unwrap(), value);
            }
        });
        receiver.into_iter().find(|()| flipper.is_finished());
    });
}
