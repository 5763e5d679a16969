use serde_json::{Value, json};

use super::*;
use crate::profile::Filter;
use crate::profile::testing::{every_kind, named, profile_of, sample};
use crate::profile::{CodeKind, Tiers};
use crate::runtimes;
use crate::units::Pid;

fn render(json: bool, options: impl FnOnce(&Functions) -> Options) -> String {
    let profile = profile_of(every_kind());
    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    let (mut out, options) = (Vec::new(), options(&functions));
    let write = if json { write_json } else { write_text };
    write(&mut out, &functions, &options).unwrap();
    String::from_utf8(out).unwrap()
}

fn everything(functions: &Functions) -> Options {
    let (callers, callees) = (functions.find("hot"), functions.find("run"));
    Options {
        lines: true,
        callers,
        callees,
        ..Options::default()
    }
}

#[test]
fn functions_table() {
    insta::assert_snapshot!(render(false, |_| Options::default()));
}

#[test]
fn lines_callers_and_callees() {
    insta::assert_snapshot!(render(false, everything));
}

#[test]
fn a_limit_does_not_hide_heavy_jit_callers() {
    let text = render(false, |_| Options {
        limit: Some(1),
        ..Options::default()
    });
    let (_, rest) = text.split_once("... and 6 more").unwrap();
    assert!(
        rest.contains("late;") && !rest.contains("do_syscall_64"),
        "{text}"
    );
}

#[test]
fn a_cut_table_is_short_and_narrow_and_its_names_can_be_looked_up() {
    let long = format!("void ns::Table<{}>::find(int)", "ns::Key, ".repeat(9));
    let frame = |name: &str, address| [named(CodeKind::Native, name, address).into()];
    let (hot, rare) = (frame(&long, 0), (1..=50).map(|at| frame("rare", at)));
    let stacks = [hot.clone(), hot].into_iter().chain(rare);
    let profile = profile_of(stacks.map(|frames| sample(1, 0, &frames)));
    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    let [cut, whole] = [Some(40), None].map(|limit| {
        let (mut out, options) = (
            Vec::new(),
            Options {
                limit,
                ..Options::default()
            },
        );
        write_text(&mut out, &functions, &options).unwrap();
        String::from_utf8(out).unwrap()
    });
    assert!(cut.contains("  ns::Table<…>::find\n"), "{cut}");
    assert!(
        cut.contains("... and 41 more, with 78.8% of the samples"),
        "{cut}"
    );
    assert!(
        whole.contains(&long) && whole.matches("rare").count() == 50,
        "{whole}"
    );
    assert_eq!(
        find(&functions, "ns::Table<…>::find"),
        functions.find(&long)
    );
}

#[test]
fn json_keeps_its_fields() {
    let report: Value = serde_json::from_str(&render(true, everything)).unwrap();
    let expected = [
        ("/version", json!(1)),
        ("/run/frequency", json!(99)),
        ("/run/hooks", json!("tracepoint")),
        (
            "/samples",
            json!({"total": 6, "complete": 5, "complete_but_for_symbols": 0, "named": 5, "unnamed": 1, "cut": 1, "unjudged": 0, "lost": 1}),
        ),
        ("/cuts/0/cause", json!("unrecorded")),
        ("/cuts/0/ends_in/0/samples", json!(1)),
        ("/lost", json!({"samples": 1, "events": 2, "side_band": 3})),
        ("/watchers", json!({"markers": 4, "writes": 5})),
        ("/processes/0/inner_pid", json!(1)),
        ("/processes/0/container", json!("0123456789ab")),
        ("/processes/0/jit_files/0/damaged", json!(2)),
        ("/processes/0/jit_files/1/format", json!("perf-map")),
        ("/processes/0/jit_files/1/written", json!(-90.0)),
        ("/processes/1/unnamed", json!(1)),
        ("/threads/1/tid", json!(44)),
        ("/functions/0/name", json!("hot")),
        ("/functions/0/file", json!("/app/hot.js")),
        ("/functions/0/self", json!(3)),
        ("/functions/0/total", json!(4)),
        ("/lines/0/line", json!(4)),
        ("/lines/0/self", json!(2)),
        ("/callers/0/calls/0/function/name", json!("run")),
        ("/callees/0/calls/0/samples", json!(4)),
        ("/unnamed/0/reason", json!("no-jit-file")),
        ("/warnings", json!(["a dump is damaged"])),
    ];
    for (pointer, value) in expected {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
}

#[test]
fn an_empty_selection_says_why() {
    let why = |records: Vec<_>, filter| why_empty(&profile_of(records).select(&filter));
    let other = Filter {
        pids: vec![Pid(7)],
        ..Filter::default()
    };
    assert_eq!(why(every_kind(), Filter::default()), None);
    assert!(why(every_kind(), other).unwrap().contains("--pid 42"));
    assert!(
        why(vec![], Filter::default())
            .unwrap()
            .contains("record for longer")
    );
    let status = every_kind().pop().into_iter().collect();
    assert!(why(status, Filter::default()).unwrap().contains("lost"));
}
