//! The roots of containers: jitsym's own, and its targets'.

use jitsym_tests::scenarios::{OVERLAYS, check_overlay};
use jitsym_tests::{Jit, Recorder, hooks, jitsym_path, skip};

use crate::lab;

/// The root has no /etc, /tmp or /dev. It has no libraries either, if jitsym is the static binary.
#[test]
fn it_records_from_a_bare_root() {
    let lab = lab();
    let libraries = match std::env::var_os("JITSYM_TEST_STATIC") {
        Some(_) => "",
        None => "lib lib64",
    };
    let mut jit = Jit::start(&lab, "open map; open dump write=stdio; load 0");
    let script = format!(
        "for tree in proc sys {libraries}; do mkdir $tree; mount --rbind /$tree $tree; done
        cp \"$0\" jitsym
        SUDO_UID=1000 SUDO_GID=1000 chroot . /jitsym record -o /own.jitsym -- /jitsym -V 2>&1
        exec chroot . /jitsym record -F 199 --hooks {} --pid {}",
        hooks().unwrap_or("auto".into()),
        jit.pid
    );
    let mut command = lab.command("unshare");
    command.args(["-m", "sh", "-ec", &script]);
    let recorder = Recorder::adopt(&lab, lab.spawn(command.arg(jitsym_path())));
    jit.run("spin 0 300; load 1; spin 1 300");
    jit.finish();
    recorder.finish().judge().assert_right(0..2);
}

/// Each kernel shows a file on overlayfs in its own way, in /proc and in its mmap events.
#[test]
fn programs_and_jit_files_on_overlays_are_named() {
    let filesystems = std::fs::read_to_string("/proc/filesystems").expect("/proc is mounted");
    if !filesystems.contains("overlay") {
        return skip("this kernel has no overlayfs");
    }
    OVERLAYS
        .iter()
        .for_each(|overlay| check_overlay(&lab(), overlay));
}
