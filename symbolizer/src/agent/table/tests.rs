//! Which processes the table keeps to itself.

use super::*;
use crate::event::{Event, EventBatch, EventKind, FileId, ProgramKey, Region};

/// Above the kernel's highest pid.
const SHELL: u32 = 5_000_000;
const CHILD: u32 = SHELL + 1;

fn task(pid: u32, exec_count: u32) -> Task {
    Task {
        pid: Pid(pid),
        inner_pid: Pid(pid),
        start_boottime: pid.into(),
        exec_count: Some(exec_count),
        forked: exec_count == 0,
    }
}

fn event(word: &str) -> EventKind {
    let (pid, program) = (Pid(CHILD), ProgramKey(1));
    let done = |is_routine, place| EventKind::ExecDone {
        task: task(CHILD, 1),
        program,
        place,
        is_routine,
    };
    match word {
        "fork" => EventKind::Fork {
            parent: task(SHELL, 1),
            child: task(CHILD, 0),
        },
        "exec" => EventKind::ExecBegun {
            pid,
            comm: word.into(),
        },
        "routine" => done(true, 0),
        "moved" => done(true, 1),
        "novel" => done(false, 0),
        "early-sample" => EventKind::Sample(task(CHILD, 0), Box::default()),
        "sample" => EventKind::Sample(task(CHILD, 1), Box::default()),
        "exit" => EventKind::Exit(task(CHILD, 1)),
        path => EventKind::Mapped {
            pid,
            region: Region {
                range: Address(0x1000).span(0x1000),
                file_offset: 0,
                file: FileId {
                    inode: 1,
                    ..FileId::default()
                },
                shared: false,
                path: path.into(),
            },
        },
    }
}

/// The kinds of update that a shell's child gives, from batches that are `seconds` apart.
fn updates(batches: &[&str], seconds: u64) -> String {
    let (mut table, mut until) = (Table::default(), Timestamp::ORIGIN);
    table.adopt(task(SHELL, 1));
    table.entry(Pid(SHELL)).place = Some(0);
    table.orders = Orders::default();
    for words in batches {
        until = until + Duration::from_secs(seconds);
        let kinds = words.split_whitespace().map(event);
        let events = kinds.map(|kind| Event { time: until, kind }).collect();
        table.apply(EventBatch {
            events,
            until,
            ..EventBatch::default()
        });
        table.tick();
    }
    let living = table
        .entries
        .values()
        .filter(|it| it.ended.is_none() && it.withheld.is_none());
    assert_eq!(table.fork_groups.values().sum::<usize>(), living.count());
    let kinds = table.orders.updates.iter().map(|(_, update)| {
        let text = format!("{update:?}");
        text.split('(').next().unwrap_or_default().to_lowercase()
    });
    Vec::from_iter(kinds).join(" ")
}

#[test]
fn a_routine_process_with_no_sample_gives_no_update() {
    assert_eq!(updates(&["fork exec /bin/true routine", "exit", ""], 1), "");
}

#[test]
fn whatever_wakes_a_process_brings_all_that_was_withheld() {
    let start = "fork exec /bin/true";
    for (rest, expected) in [
        ("novel", "started mapped"),
        ("moved", "started mapped"),
        ("routine sample", "started mapped sample"),
        ("routine exit sample", "started mapped ended sample"),
        ("routine /lib/libjvm.so", "started mapped mapped"),
    ] {
        assert_eq!(updates(&[start, rest], 1), expected, "{rest}");
    }
    assert_eq!(updates(&[start, "routine"], 11), "started mapped");
}

#[test]
fn an_exec_whose_start_is_lost_ends_a_process_that_was_found_running() {
    let mut table = Table::default();
    table.adopt(Task {
        exec_count: None,
        ..task(CHILD, 1)
    });
    let (found, time) = (table.entry(Pid(CHILD)).birth.id, Timestamp(7));
    let events = ["sample", "novel"].map(event);
    table.apply(EventBatch {
        events: events.map(|kind| Event { time, kind }).into(),
        ..EventBatch::default()
    });
    let birth = &table.entry(Pid(CHILD)).birth;
    assert!(birth.id != found && birth.began == time);
}

#[test]
fn a_child_that_may_run_its_parents_code_is_not_dormant() {
    let expected = "started sample ended released";
    assert_eq!(updates(&["fork early-sample exec routine"], 1), expected);
    assert_eq!(
        updates(&["fork", "exec routine"], 1),
        "started ended released"
    );
}
