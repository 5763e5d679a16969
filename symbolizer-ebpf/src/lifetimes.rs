//! Follows forks, execs and exits, and keeps the target set, so that no child is missed.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::abi::{Exec, Fork, Header, kind, role, scope};
use crate::capture::REQUESTS;
use crate::kernel::{current_task, field, setting};
use crate::rings::{count, is_agent_dozing, send};
use crate::routine::{judge_exec, take_unsampled};
use crate::sampler::WATCHED;
use crate::target::{TARGETS, describe, keep_tid, pid_of, profiled_pid, role_of, stamp};

#[inline(always)]
fn set_role(pid: u32, role: u32) {
    if TARGETS.insert(pid, role, 0).is_err() {
        count(1, |it| &mut it.lost_events);
    }
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) -> u32 {
    let child: u64 = context.arg(1);
    let leader: u64 = field!(child, task_group_leader);
    if leader != child {
        return 0;
    }
    let child_pid = pid_of(child);
    if setting!(scope) == scope::LISTED {
        match role_of(pid_of(current_task())) {
            role::PROFILED => set_role(child_pid, role::PROFILED),
            role::LAUNCHER => set_role(child_pid, role::LAUNCHED),
            _ => {}
        }
    }
    let pid = profiled_pid();
    if pid != 0 {
        // SAFETY: the value is copied at once, and the kernel frees entries only after programs end.
        let _ = match unsafe { REQUESTS.get(pid) } {
            Some(request) => REQUESTS.insert(child_pid, request, 0),
            // The agent may have asked about the pid's last owner just after that had gone.
            None => REQUESTS.remove(child_pid),
        };
        send(false, |event: &mut Fork| {
            stamp(&mut event.header, kind::FORK, pid);
            describe(&mut event.child, child, child_pid);
        });
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn on_exec(_: RawTracePointContext) -> u32 {
    let pid = pid_of(current_task());
    if setting!(scope) == scope::LISTED && role_of(pid) == role::LAUNCHED {
        set_role(pid, role::PROFILED);
    }
    if profiled_pid() != 0 {
        let _ = (WATCHED.remove(pid), REQUESTS.remove(pid));
        let (program, place, is_routine) = judge_exec(current_task(), pid);
        send(!is_routine, |event: &mut Exec| {
            stamp(&mut event.header, kind::EXEC, pid);
            (event.program, event.is_routine) = (program, is_routine.into());
            event.place = place;
        });
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_exit(_: RawTracePointContext) -> u32 {
    let task = current_task();
    let is_profiled = profiled_pid() != 0;
    if is_profiled {
        keep_tid(task);
    }
    let signal: u64 = field!(task, task_signal);
    let live_threads: u32 = field!(signal, signal_live);
    if live_threads != 0 {
        return 0;
    }
    let pid = pid_of(task);
    // A process may have left the cgroup since the agent met it, so there every exit is sent.
    if pid != 0 && (setting!(scope) == scope::CGROUP || is_profiled) {
        // The run may end with it.
        let is_urgent =
            !take_unsampled(pid) && setting!(scope) == scope::LISTED && is_agent_dozing();
        send(is_urgent, |event: &mut Header| {
            stamp(event, kind::EXIT, pid)
        });
    }
    let _ = (WATCHED.remove(pid), REQUESTS.remove(pid));
    let _ = TARGETS.remove(pid);
    0
}
