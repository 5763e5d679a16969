//! `--hooks fsnotify` on a host whose inotify watches are used up.

use std::fs;

use jitsym_tests::Jit;

use crate::{fsnotify, lab};

const LIMIT: &str = "/proc/sys/fs/inotify/max_user_watches";

#[test]
fn a_map_that_cannot_be_watched_is_polled_with_a_warning() {
    let lab = lab();
    let mut jit = Jit::start(&lab, "open map; load 0");
    let before = fs::read(LIMIT).unwrap();
    fs::write(LIMIT, "0").unwrap();
    let profile = fsnotify::record(&lab, &mut jit, |jit, recorder| {
        jit.send("spin 0 input");
        recorder.await_named(0);
        jit.send("load 1; spin 1 input");
        recorder.await_named(1);
    });
    fs::write(LIMIT, before).unwrap();
    if let Some(profile) = profile {
        profile.warning_about("fs.inotify.max_user_watches");
        profile.judge().verdict().assert_seen([0, 1]);
    }
}
