//! Running without root, by capabilities.

use jitsym_tests::{Jit, Lab, Profile, Recorder, jitsym_path, require};

const OWN: &str = "65534";
const OTHER: &str = "65533";

/// Has jitsym, with only `capabilities`, record a JIT of `user`. Generation 0 is in a map that all
/// may read, and 1 in the buffer of a private dump.
fn profile(user: &str, capabilities: &str) -> Profile {
    let lab = Lab::new();
    // The build may be in a home directory that other users cannot enter.
    let copy = |from, name| std::fs::copy(from, lab.path(name)).expect("the lab is writable");
    copy(jitsym_path(), "jitsym");
    let files = "open map; open dump write=stdio mode=0x180";
    let loads = "load 0 to=map; load 1 at=0x100 to=dump";
    let mut jit = Jit::start(&lab, &format!("user {user}; {files}; {loads}"));
    let mut command = lab.command("setpriv");
    command
        .args(["--reuid", OWN, "--regid", OWN, "--clear-groups"])
        .args(["--inh-caps", capabilities, "--ambient-caps", capabilities])
        .args(["./jitsym", "record", "-F", "999", "--pid", &jit.pid]);
    let recorder = Recorder::adopt(&lab, lab.spawn(&mut command));
    jit.send("spin 0 input");
    recorder.await_named(0);
    jit.run("spin 1 200; flood 20000 addresses=4 to=map");
    recorder.interrupt()
}

#[test]
fn two_capabilities_name_the_users_own_processes() {
    require!(root, "setpriv");
    profile(OWN, "+bpf,+perfmon").judge().assert_right(0..2);
}

#[test]
fn with_ptrace_it_names_what_other_users_let_all_read() {
    require!(root, "setpriv");
    let profile = profile(OTHER, "+bpf,+perfmon,+sys_ptrace");
    let verdict = profile.judge().verdict();
    verdict.assert_seen([0]);
    assert_eq!(verdict.right(1), 0);
    assert!(!profile.outcome.warnings().is_empty());
}

#[test]
fn five_capabilities_name_everything() {
    require!(root, "setpriv");
    let capabilities = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+syslog";
    let profile = profile(OTHER, capabilities);
    profile.judge().assert_right(0..2);
    assert_eq!(profile.outcome.warnings(), [""; 0]);
    assert!(!profile.rows("vfs_write").is_empty());
}
