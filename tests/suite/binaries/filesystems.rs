//! Binaries and JIT files on overlayfs, btrfs and FUSE. Each mount ends with its lab.

use jitsym_tests::scenarios::{OVERLAYS, check_overlay};
use jitsym_tests::{Lab, Process, Profile, Recorder, Session, eventually, require};

use super::{CHAIN, attach, lab_with_chain, lab_with_twins, record, start};

const AS_USER: &str = "setpriv --reuid=4242 --regid=4242 --clear-groups";
/// Two subvolumes, in which files get the same inode numbers.
const BTRFS: &str = "truncate -s 128M disk; mkfs.btrfs -q disk; mkdir top; mount -o loop disk top
    for name in 0 1; do btrfs subvolume create top/$name; done";

#[track_caller]
fn assert_twins(profile: &Profile) {
    profile.assert_mostly("one", &["main", "middle", "leaf_one"]);
    profile.assert_mostly("two", &["main", "middle", "leaf_two"]);
}

/// `mount` must put the twins at `paths`, with one inode number.
fn collide(mount: &str, paths: [&str; 2]) {
    require!(root, "gcc", "objcopy");
    let lab = lab_with_twins("-Wl,--build-id=none");
    lab.shell(mount);
    let [inode, other] = paths.map(|path| lab.shell(&format!("stat -c %i {path}")));
    assert_eq!(inode, other);
    assert_twins(&record(&lab, &[], &paths.join("; ")));
    let [(_one, one), (_two, two)] = paths.map(|path| start(&lab, &format!("{path} 20000")));
    assert_twins(&attach(&lab, &[&one, &two]));
}

/// Two containers have pid 1 and a subvolume for /tmp, so their files agree in all but content.
fn jit_files_on_subvolumes(file: &str) {
    require!(root, "mkfs.btrfs");
    let lab = Lab::isolated();
    lab.shell(BTRFS);
    let container = format!(
        "unshare pid; fork {{ unshare mount; bind top/$g /tmp; open {file}
         for turn 0 20 {{ load $g; spin $g 10 }} }}; join"
    );
    let profile = Session::start(&lab, "", &[])
        .finish(&format!("for g 0 2 {{ fork {{ {container} }} }}; join"));
    profile.judge().assert_right(0..2);
    let inodes = lab.shell("stat -c %i top/0/* top/1/* | uniq");
    assert_eq!(inodes.lines().count(), 1);
}

cases! {
    programs_in_two_layers_of_an_overlay_share_an_inode: collide(
        "mkdir a b root; mount -t tmpfs a a; mount -t tmpfs b b; cp -p one a; cp -p two b
        mount -t overlay overlay -o lowerdir=a:b,xino=off root",
        ["root/one", "root/two"],
    );
    programs_on_two_subvolumes_share_an_inode:
        collide(&format!("{BTRFS}; cp -p one top/0; cp -p two top/1"), ["top/0/one", "top/1/two"]);
    maps_on_two_subvolumes_share_an_inode: jit_files_on_subvolumes("map");
    dumps_on_two_subvolumes_share_an_inode: jit_files_on_subvolumes("dump path=/tmp/jit-1.dump");
    a_program_and_its_jit_files_on_each_kind_of_overlay:
        OVERLAYS.iter().for_each(|overlay| check_overlay(&Lab::isolated(), overlay));
}

#[test]
fn containers_of_one_image_share_a_table() {
    require!(root, "gcc");
    let lab = lab_with_chain("-Wl,--build-id=none");
    lab.shell(
        "mkdir image empty; mv chain image
        for n in 0 1 2 3; do mkdir $n; mount -t overlay overlay -o lowerdir=image:empty $n; done",
    );
    let tables = |count: usize| {
        let running = Vec::from_iter((0..count).map(|n| start(&lab, &format!("{n}/chain 60000"))));
        let pids = Vec::from_iter(running.iter().map(|(_, pid)| pid.as_str()));
        let recorder = Recorder::start(&lab, &["--pid", &pids.join(",")]);
        for pid in pids {
            let is_named = || {
                lab.jitsym(&["report", "--pid", pid])
                    .stdout
                    .contains("leaf")
            };
            eventually("a name", || is_named().then_some(()));
        }
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", recorder.process.pid()));
        recorder.interrupt();
        maps.expect("it was running")
            .matches("jitsym-symbols")
            .count()
    };
    // The C library and the vDSO have tables too, once they have been sampled.
    assert!((1..=3).contains(&tables(4)));
}

#[test]
fn a_mount_is_free_soon_after_its_last_process() {
    require!(root, "gcc");
    let lab = lab_with_chain("-g");
    lab.shell("mkdir mount; mount -t tmpfs tmpfs mount; mv chain mount");
    let recorder = Recorder::start(
        &lab,
        &[
            "--lines",
            "--",
            "sh",
            "-c",
            "mount/chain; echo ended; exec cat",
        ],
    );
    recorder.process.await_stdout("ended");
    let unmount = || lab.spawn(lab.command("umount").arg("mount")).finish();
    eventually("the mount to be free", || {
        unmount().status.success().then_some(())
    });
    recorder
        .finish()
        .assert_mostly("chain", super::INLINED_CHAIN);
}

#[test]
fn a_program_that_is_rebuilt_on_fuse_has_new_names() {
    require!(root, "gcc", "objcopy", "bindfs");
    let lab = lab_with_twins("-Wl,--build-id=none");
    lab.shell("mkdir real mount; bindfs real mount");
    let profile = record(
        &lab,
        &[],
        "for name in one two; do cp -p $name mount/app; ln -s mount/app ./-$name; ./-$name 1000; done",
    );
    profile.assert_mostly("-one", &["main", "middle", "leaf_one"]);
    profile.assert_mostly("-two", &["main", "middle", "leaf_two"]);
}

/// Runs `chain` from `mount`, which a user's `script` has made and which root may not enter.
fn on_a_users_mount(namespaces: &str, script: &str) {
    require!(root, "gcc", "setpriv", "bindfs", "fuse-overlayfs");
    let lab = lab_with_chain("-g");
    lab.write("run", format!("{script}; exec mount/chain $1"));
    // The machine's own /dev/fuse may be closed to users, and fusermount3 wants a user with a name.
    lab.shell(
        "mkdir devices real empty mount; mv chain real; chown -R 4242:4242 real empty mount
        mount -t tmpfs tmpfs devices; mknod -m 666 devices/fuse c 10 229; mount --bind devices/fuse /dev/fuse
        echo user:x:4242:4242::/:/bin/sh >passwd; mount --bind passwd /etc/passwd",
    );
    let command = format!("unshare --mount {AS_USER} {namespaces} sh -e run");
    record(&lab, &["--lines"], &format!("exec {command} 600"))
        .assert_mostly("chain", super::INLINED_CHAIN);
    let (_running, pid) = start(&lab, &format!("{command} 20000"));
    lab.shell(&format!("! cat /proc/{pid}/exe >/dev/null"));
    attach(&lab, &[&pid]).assert_mostly("chain", CHAIN);
}

cases! {
    a_program_on_a_users_fuse_mount_is_named: on_a_users_mount("", "bindfs --no-allow-other real mount");
    so_is_one_in_a_rootless_container:
        on_a_users_mount("unshare --map-root-user --mount", "fuse-overlayfs -o lowerdir=real:empty mount");
}

/// Moves `program` to `mount`, and returns that mount's FUSE server.
fn serve_on_fuse(lab: &Lab, program: &str, flags: &[&str]) -> Process {
    lab.shell(&format!("mkdir real mount; mv {program} real"));
    let mut bindfs = lab.command("bindfs");
    let server = lab.spawn(bindfs.args(flags).args(["-f", "real", "mount"]));
    eventually("the mount", || {
        lab.shell("ls mount").contains(program).then_some(())
    });
    server
}

#[test]
fn a_filesystem_that_has_stopped_answering_holds_up_no_other_names() {
    require!(root, "gcc", "objcopy", "bindfs");
    let lab = lab_with_twins("");
    let server = serve_on_fuse(&lab, "one", &[]);
    let [(_one, one), (_two, two)] =
        ["mount/one", "./two"].map(|path| start(&lab, &format!("{path} 20000")));
    server.pause();
    let profile = attach(&lab, &[&one, &two]);
    server.signal(libc::SIGCONT);
    profile.assert_mostly("two", &["main", "middle", "leaf_two"]);
    assert!(profile.samples(|stack| stack.comm == "one") >= 50);
}

#[test]
fn stacks_wait_for_a_filesystem_that_pauses() {
    require!(root, "gcc", "bindfs");
    let lab = lab_with_chain("-fomit-frame-pointer");
    // The program runs on from the page cache, while each question about its file goes to the server.
    let server = serve_on_fuse(&lab, "chain", &["-o", "kernel_cache,attr_timeout=0"]);
    let (program, pid) = start(&lab, "mount/chain 20000");
    program.pause();
    let recorder = Recorder::start(&lab, &["--pid", &pid]);
    server.pause();
    program.signal(libc::SIGCONT);
    std::thread::sleep(std::time::Duration::from_secs(2));
    server.signal(libc::SIGCONT);
    recorder.interrupt().assert_mostly("chain", CHAIN);
}
