//! The agent, with the privileges that its systemd unit gives it.

use std::fs;

use jitsym_tests::{Agent, Jit, Judge, NullBackend, Stack, hooks, jitsym_path};

use crate::lab;

const UNIT: &str = include_str!("../../deploy/jitsym.service");

/// The unit's capabilities, by their numbers.
fn capabilities() -> Vec<u8> {
    let list = UNIT
        .lines()
        .find_map(|it| it.strip_prefix("AmbientCapabilities="));
    let number = |name| match name {
        "CAP_DAC_READ_SEARCH" => 2,
        "CAP_SYS_PTRACE" => 19,
        "CAP_SYS_ADMIN" => 21,
        "CAP_SYSLOG" => 34,
        "CAP_PERFMON" => 38,
        "CAP_BPF" => 39,
        _ => panic!("give this test the number of {name}"),
    };
    list.expect("the unit has some")
        .split(' ')
        .map(number)
        .collect()
}

/// Does what systemd does for `User`, `LimitMEMLOCK`, `AmbientCapabilities` and `NoNewPrivileges`.
pub(crate) fn become_service(capabilities: &[u8]) -> std::io::Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid};
    let each = capabilities
        .iter()
        .map(|it| CapabilitySet::from_bits_retain(1 << it));
    let all = each.clone().collect();
    let (current, maximum) = (None, None);
    setrlimit(Resource::Memlock, Rlimit { current, maximum })?;
    thread::set_keep_capabilities(true)?;
    thread::set_thread_gid(Gid::from_raw(61_184))?;
    thread::set_thread_uid(Uid::from_raw(61_184))?;
    let sets = CapabilitySets {
        effective: all,
        permitted: all,
        inheritable: all,
    };
    thread::set_capabilities(None, sets)?;
    for capability in each {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(thread::set_no_new_privs(true)?)
}

#[test]
fn the_units_capabilities_profile_the_whole_host_on_debians_defaults() {
    use std::os::unix::process::CommandExt as _;
    let (lab, backend) = (lab(), NullBackend::start());
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    assert_eq!(paranoia.unwrap(), "3\n");
    let mut jit = Jit::start(&lab, "user 1000; open dump write=stdio mode=0x180; load 0");
    let (mut command, capabilities) = (lab.command(jitsym_path()), capabilities());
    command.args([
        "agent",
        "-F",
        "199",
        "-o",
        "profile.jitsym",
        "--otlp",
        &backend.url,
    ]);
    command.args(["--hooks", &hooks().unwrap_or("auto".into())]);
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(move || become_service(&capabilities)) };
    let agent = Agent::start(&lab, &mut command);
    jit.run("spin 0 500; load 1; spin 1 500");
    let ending = agent.terminate();
    assert_eq!((ending.dropped, ending.outcome.warnings()), (0, vec![]));
    let stacks = Stack::export(&lab, &[]);
    assert_eq!(
        stacks.iter().map(|it| it.count).sum::<u64>(),
        ending.delivered
    );
    let mut frames = stacks.iter().flat_map(|it| &it.frames);
    assert!(frames.any(|it| it.starts_with("do_syscall_64")));
    Judge::new(Stack::export(&lab, &["--pid", &jit.pid])).assert_right(0..2);
}
