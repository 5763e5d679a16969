//! Marks each sample of a recording right or wrong. The VM's tests use it too.

use std::collections::BTreeMap;
use std::process::Command;

use jitsym::{RecordedFrame, RecordedSample, Recording};
use jitsym_tests::{Lab, Profile, Recorder, in_vm};

/// Starts a program, and records it from when it is up until it is done. The VM has a rate of its own.
pub(crate) fn attach(lab: &Lab, command: &mut Command, rate: &str, flags: &[&str]) -> Profile {
    attach_and(lab, command, rate, flags, || {})
}

/// The same, with `prepare` called once the recording has begun and before the program is told to go.
pub(crate) fn attach_and(
    lab: &Lab,
    command: &mut Command,
    rate: &str,
    flags: &[&str],
    prepare: impl FnOnce(),
) -> Profile {
    let mut target = lab.spawn(command);
    let pid = target.await_stdout("START ").replace("START ", "");
    let rate = if in_vm() { "199" } else { rate };
    let recorder = Recorder::start(lab, &[&["-F", rate, "--pid", &pid], flags].concat());
    prepare();
    target.send("go");
    target.await_stdout("DONE");
    let profile = recorder.interrupt();
    target.send("end");
    target.finish().success();
    let is_refused = profile.outcome.stderr.contains("will not capture");
    assert!(!is_refused, "{}", profile.outcome);
    profile
}

pub(crate) fn open(lab: &Lab) -> Recording {
    Recording::open(lab.path("profile.jitsym")).expect("the recording opens")
}

#[derive(Debug, Default)]
pub(crate) struct Marks {
    right: usize,
    unnamed: BTreeMap<&'static str, usize>,
    wrong: Vec<String>,
}

impl Marks {
    /// `judge` says whether a sample is one to count, or why it is wrong.
    pub(crate) fn of(
        lab: &Lab,
        mut judge: impl FnMut(RecordedSample<'_>) -> Result<bool, String>,
    ) -> Self {
        let mut marks = Self::default();
        for sample in open(lab).samples() {
            let mut generated = sample.frames().filter(RecordedFrame::is_jit);
            match (generated.find_map(|it| it.name().err()), judge(sample)) {
                (_, Err(why)) => {
                    let frames = sample
                        .frames()
                        .take(24)
                        .map(|it| (it.name(), it.source(), Vec::from_iter(it.inlined())));
                    let frames: Vec<_> = frames.collect();
                    marks.wrong.push(format!("{why}: {frames:?}"));
                }
                (Some(reason), _) => *marks.unnamed.entry(reason).or_default() += 1,
                (None, Ok(is_counted)) => marks.right += usize::from(is_counted),
            }
        }
        marks
    }

    #[track_caller]
    pub(crate) fn assert_right(&self, at_least: usize) {
        self.assert_none_wrong(at_least, 1);
    }

    #[track_caller]
    pub(crate) fn assert_none_wrong(&self, at_least: usize, percent_unnamed: usize) {
        let (right, unnamed) = (self.right, self.unnamed.values().sum::<usize>());
        let figures = format!(
            "{right} right, {} wrong, unnamed {:?}",
            self.wrong.len(),
            self.unnamed
        );
        println!("FIGURES {figures}");
        assert!(
            self.wrong.is_empty(),
            "{figures}\n{:#?}",
            self.wrong.chunks(5).next()
        );
        // Among the few samples of an emulated machine, chance alone can pass 1%.
        let allowed = right * percent_unnamed / 100 + if in_vm() { 4 } else { 0 };
        assert!(right >= at_least && unnamed <= allowed, "{figures}");
    }
}
