//! JVMs that were started with no flags.

mod asking;
mod judge;
mod outputs;
mod unusual;

use std::path::{Path, PathBuf};

use jitsym_tests::tools::Tool;

use self::judge::Jvm;
use crate::runtimes::{Bench, commonest, java_17};

/// So small that its blocks are soon reused.
const SMALL_CODE_CACHE: &str = "-XX:ReservedCodeCacheSize=3m";

/// Has `check` run the programs of these files of tests/workloads/java.
fn with_jvm(java: Option<PathBuf>, file: &str, options: &str, check: impl FnOnce(Jvm<'_>)) {
    let Some(java) = java else { return };
    let arguments = format!("-J-XX:TieredStopAtLevel=1 -encoding UTF-8 -Xlint:all -Werror {file}");
    let bench =
        Bench::with(&[&format!("java/{file}")]).build(java.with_file_name("javac"), &arguments);
    let classes: &Path = &bench.lab.path("");
    check(Jvm {
        lab: &bench.lab,
        java: &java,
        classes,
        options,
    });
}

fn calls(java: Option<PathBuf>, options: &str) {
    with_jvm(java, "Calls.java", options, |jvm| {
        let profile = judge::check_calls(jvm);
        for words in [
            &[
                "JavaMain",
                "Calls.main(",
                "Calls.drive(",
                "Calls.descend(",
                "Calls.descend(",
            ][..],
            &[
                "Thread.run(",
                "Calls.drive(",
                "Calls.dispatch(",
                "Calls$Ring.area(",
            ],
            &[
                "Calls.drive(",
                "Calls.compress(",
                "Deflater.deflateBytes",
                "Java_java_util_zip_",
            ],
            &[
                "Calls.drive(",
                "Calls.fail(",
                "fillInStackTrace",
                "JVM_FillInStackTrace",
            ],
        ] {
            assert!(
                profile.samples_through(words) > 0,
                "no sample has {words:?}:\n{}",
                commonest(&profile.stacks)
            );
        }
        let [cut, total] = ["cut", "total"].map(|it| profile.number(&format!("/samples/{it}")));
        println!("FIGURES {cut} of {total} are cut");
        assert!(100 * cut <= total, "{:#}", profile.report["cuts"]);
    });
}

fn churn(java: Option<PathBuf>, options: &str, flags: &[&str]) {
    let options = format!("{SMALL_CODE_CACHE} {options}");
    with_jvm(java, "Churn.java", &options, |jvm| {
        judge::check_churn(jvm, flags)
    });
}

fn newest() -> Option<PathBuf> {
    Tool::Java.find_or_skip()
}

cases! {
    every_call_is_right_on_17: calls(java_17(), "");
    every_call_is_right_on_25: calls(newest(), "");
    every_call_is_right_in_the_interpreter_of_17: calls(java_17(), "-Xint");
    unloaded_classes_keep_their_names_on_17: churn(java_17(), "", &[]);
    unloaded_classes_keep_their_names_on_25: churn(newest(), "", &[]);
    a_snapshot_gives_no_wrong_name: churn(java_17(), "", &["--ask-jvm"]);
}

#[cfg(feature = "full")]
cases! {
    every_call_is_right_on_8: calls(Tool::Java8.find_or_skip(), "");
    every_call_is_right_on_11: calls(Tool::Java11.find_or_skip(), "");
    every_call_is_right_on_21: calls(Tool::Java21.find_or_skip(), "");
    every_call_is_right_in_the_interpreter_of_8: calls(Tool::Java8.find_or_skip(), "-Xint");
    every_call_is_right_in_the_interpreter_of_11: calls(Tool::Java11.find_or_skip(), "-Xint");
    every_call_is_right_in_the_interpreter_of_21: calls(Tool::Java21.find_or_skip(), "-Xint");
    every_call_is_right_in_the_interpreter_of_25: calls(newest(), "-Xint");
    every_call_is_right_in_tier_1: calls(java_17(), "-XX:TieredStopAtLevel=1");
    every_call_is_right_with_frame_pointers: calls(newest(), "-XX:+PreserveFramePointer");
    every_call_is_right_under_g1: calls(newest(), "-XX:+UseG1GC");
    every_call_is_right_under_zgc: calls(newest(), "-XX:+UseZGC");
    every_call_is_right_under_shenandoah: calls(Tool::Java21.find_or_skip(), "-XX:+UseShenandoahGC");
    unloaded_classes_keep_their_names_on_8: churn(Tool::Java8.find_or_skip(), "", &[]);
    unloaded_classes_keep_their_names_on_11: churn(Tool::Java11.find_or_skip(), "", &[]);
    unloaded_classes_keep_their_names_on_21: churn(Tool::Java21.find_or_skip(), "", &[]);
    unloaded_classes_keep_their_names_in_the_interpreter: churn(java_17(), "-Xint", &[]);
    unloaded_classes_keep_their_names_under_zgc_on_17: churn(java_17(), "-XX:+UseZGC", &[]);
    unloaded_classes_keep_their_names_under_zgc_on_25: churn(newest(), "-XX:+UseZGC", &[]);
}
