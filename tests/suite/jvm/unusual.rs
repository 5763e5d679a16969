//! JVMs and threads that the reader names in part, or not at all.

use std::path::PathBuf;

use jitsym_tests::{Lab, Recorder, require};

use super::judge::Method;
use super::{newest, with_jvm};
use crate::marks::{self, Marks};

/// Two threads take turns on their carriers, and neither is ever shown the other's frames.
fn virtual_threads(java: Option<PathBuf>) {
    with_jvm(java, "Virtual.java", "", |jvm| {
        let profile = jvm.attach("Virtual 1", &[]);
        let marks = Marks::of(jvm.lab, |sample| {
            let methods = Method::all_of(sample);
            let has = |name| methods.iter().any(|it| it.name == name);
            let is_own = has("left") || has("right");
            match sample.cut_cause() {
                _ if has("left") && has("right") => Err("it has both threads".into()),
                None if is_own && !has("runContinuation") => Err("it has no carrier".into()),
                None if is_own && !has("lambda$main$0") && !has("lambda$main$1") => {
                    Err("it has no start".into())
                }
                _ => Ok(is_own),
            }
        });
        marks.assert_right(100);
        assert!(profile.samples_through(&["Virtual.left(", "Virtual.left("]) > 0);
        let recording = marks::open(jvm.lab);
        let causes: Vec<_> = recording
            .samples()
            .filter_map(|it| it.cut_cause())
            .collect();
        let moved = causes
            .iter()
            .filter(|&&cause| cause == "other-stack")
            .count();
        assert!(
            moved > 0 && 100 * (causes.len() - moved) <= recording.samples().count(),
            "{:#}",
            profile.report["cuts"]
        );
    });
}

cases! {
    a_virtual_thread_has_its_own_frames_on_25: virtual_threads(newest());
}

#[cfg(feature = "full")]
cases! {
    a_virtual_thread_has_its_own_frames_on_21: virtual_threads(jitsym_tests::tools::Tool::Java21.find_or_skip());
}

#[cfg(feature = "full")]
#[test]
fn an_untested_version_gets_a_reason_and_can_still_be_asked() {
    require!(root);
    with_jvm(
        jitsym_tests::tools::Tool::Java24.find_or_skip(),
        "Calls.java",
        "",
        |jvm| {
            let profile = jvm.attach("Calls 0.5", &[]);
            assert_eq!(profile.samples_through(&["Calls."]), 0);
            assert!(profile.samples_through(&["unsupported-runtime"]) > 0);
            for words in ["jitsym does not read JVM 24", "--ask-jvm"] {
                assert!(
                    profile.outcome.stderr.contains(words),
                    "{}",
                    profile.outcome
                );
            }
            let profile = jvm.attach("Calls 1.5", &["--ask-jvm"]);
            assert!(profile.samples_through(&["Calls."]) > 0);
        },
    );
}

#[test]
fn a_program_that_pretends_to_be_a_jvm_keeps_its_native_names() {
    require!(root, "cc");
    let lab = Lab::new();
    lab.write("false_jvm.c", include_str!("../../workloads/c/false_jvm.c"));
    lab.shell("cc -O1 -Wall -Werror -rdynamic -o false_jvm false_jvm.c");
    let profile = Recorder::start(&lab, &["--", "./false_jvm", "0.5"]).finish();
    assert_eq!(profile.report["processes"][0]["reader"]["runtime"], "JVM");
    profile.assert_mostly("false_jvm", &["main", "pretend"]);
}
