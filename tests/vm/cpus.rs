//! CPUs that are offline, and that come and go.

use std::fs;

use jitsym_tests::{Jit, Lab, Recorder};

use crate::lab;

const CPU: &str = "1";

fn set_online(is_online: bool) {
    let switch = format!("/sys/devices/system/cpu/cpu{CPU}/online");
    fs::write(switch, if is_online { "1" } else { "0" }).expect("the CPU can be switched");
}

/// The other tests need the CPU, however this one ends.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        set_online(true);
    }
}

fn pin(lab: &Lab, jit: &Jit) {
    let mut taskset = lab.command("taskset");
    let mut taskset = lab.spawn(taskset.args(["-pc", CPU, &jit.pid]));
    taskset.finish().success();
}

#[test]
fn a_cpu_is_sampled_whenever_it_is_online() {
    let (lab, _restore) = (lab(), Restore);
    let mut jit = Jit::start(&lab, "open map");
    set_online(false);
    let recorder = Recorder::start(&lab, &["--pid", &jit.pid]);
    jit.run("load 0; spin 0 300");

    let await_on_cpu = |jit: &mut Jit, generation| {
        set_online(true);
        pin(&lab, jit);
        jit.run(&format!("load {generation}"));
        jit.send(&format!("spin {generation} input"));
        recorder.await_named(generation);
    };
    await_on_cpu(&mut jit, 1);
    // It goes from under the running target.
    set_online(false);
    jit.run("load 2; spin 2 300; sleep 1500");
    await_on_cpu(&mut jit, 3);
    // It is back before jitsym can see that it had gone.
    recorder.process.pause();
    set_online(false);
    set_online(true);
    recorder.process.signal(libc::SIGCONT);
    await_on_cpu(&mut jit, 4);

    jit.finish();
    recorder.finish().judge().verdict().assert_seen(0..5);
}
