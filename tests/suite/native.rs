//! Names, lines and code of native functions, and those of an emulator's guest.

use std::fs;

use jitsym_tests::tools::Tool;
use jitsym_tests::{Lab, Profile, Recorder, Stack, require, tool};

use crate::unwinding::build;

const NAMES: &str = include_str!("../workloads/c/names.c");
const BUILD_ID: &str = "-Wl,--build-id=0x0123456789abcdef";
const BUILD_ID_DIRECTORY: &str = "usr/lib/debug/.build-id/01";

fn record(lab: &Lab, arguments: &str) -> Profile {
    Recorder::start(lab, &arguments.split(' ').collect::<Vec<_>>()).finish()
}

fn ending_in(profile: &Profile, frames: &[&str]) -> u64 {
    profile.samples(|stack| stack.user_frames().ends_with(frames))
}

/// Asserts that the report gives `function` the line of `source` that has the comment `FUNCTION's line`.
#[track_caller]
pub(crate) fn assert_line(lab: &Lab, (file, source): (&str, &str), function: &str) {
    let comment = format!("{}'s line", function.trim_start_matches("main."));
    let line = source.lines().position(|line| line.contains(&comment));
    let line = line.expect("the comment is there") + 1;
    let report = lab
        .jitsym(&["report", "--lines", "--json"])
        .success()
        .stdout;
    let report: serde_json::Value = serde_json::from_str(&report).expect("JSON");
    let mut rows = report["lines"].as_array().expect("a list").iter();
    let file = lab.path(file);
    let is_it = |row: &&serde_json::Value| {
        row["function"] == function && row["line"] == line && row["file"].as_str() == file.to_str()
    };
    let row = rows.find(is_it);
    assert!(
        row.is_some_and(|row| row["total"].as_u64() >= Some(10)),
        "{:#}",
        report["lines"]
    );
}

/// Makes `names`, which is stripped and has no build id, and `names.debug`.
fn build_with_debug_link(lab: &Lab, source: &str, flags: &str) {
    let flags = format!("-O2 -g -Wl,--build-id=none -o names {flags}");
    build(lab, "gcc", source, flags.trim_end());
    lab.shell("objcopy --only-keep-debug --compress-debug-sections names names.debug");
    lab.shell("objcopy --strip-all --add-gnu-debuglink=names.debug names");
}

#[test]
fn a_plt_stub_is_named_for_its_target() {
    require!(root, "gcc", "objcopy");
    let (lab, source) = (Lab::new(), include_str!("../workloads/c/plt.c"));
    build_with_debug_link(&lab, source, "-fno-builtin -Wl,-z,norelro");
    let profile = record(&lab, "-- ./names");
    let stacks = &profile.stacks;
    assert!(
        ending_in(&profile, &["main", "abs@plt"]) >= 50,
        "{stacks:#?}"
    );
}

#[test]
fn a_stripped_program_is_named_from_its_debug_link() {
    require!(root, "gcc", "objcopy");
    let lab = Lab::new();
    build_with_debug_link(&lab, NAMES, "");
    let profile = record(&lab, "--lines -- ./names");
    let stacks = &profile.stacks;
    assert!(
        ending_in(&profile, &["main", "outer", "inner"]) >= 10,
        "{stacks:#?}"
    );
    assert_line(&lab, ("program.c", NAMES), "inner");
    assert_line(&lab, ("program.c", NAMES), "outer");
    // That loop has no unwind data either, so nothing tells where its function begins.
    let unnamed = "[unknown: no-symbol names]";
    for leaf in ["sizeless", unnamed] {
        assert!(ending_in(&profile, &["main", leaf]) >= 5, "{stacks:#?}");
    }

    // The recording has the hot function's code.
    fs::rename(lab.path("names"), lab.path("moved")).expect("it is there");
    let listing = lab.jitsym(&["annotate", "outer"]).success().stdout;
    assert!(listing.contains("imul"), "{listing}");

    let mut debug = fs::read(lab.path("names.debug")).expect("it is there");
    debug.push(0);
    lab.write("names.debug", debug);
    let profile = record(&lab, "-- ./moved");
    assert!(profile.rows("outer").is_empty(), "its checksum is wrong");
}

#[test]
fn a_debug_file_is_found_by_build_id_in_the_root_of_the_process() {
    require!(root, "gcc", "objcopy", "chroot");
    let lab = Lab::new();
    fs::create_dir_all(lab.path(BUILD_ID_DIRECTORY)).expect("the lab is writable");
    let debug = format!("{BUILD_ID_DIRECTORY}/23456789abcdef.debug");
    let names_outer = || !record(&lab, "-- chroot . /names").rows("outer").is_empty();
    build(
        &lab,
        "gcc",
        NAMES,
        &format!("-O2 -static {BUILD_ID} -o names"),
    );
    lab.shell(&format!("objcopy --only-keep-debug names {debug}"));
    lab.shell("objcopy --strip-all names");
    assert!(names_outer());

    std::os::unix::fs::chown(lab.path(&debug), Some(4242), None).expect("root may");
    assert!(!names_outer(), "the debug file is a stranger's");

    fs::remove_file(lab.path(&debug)).expect("it is there");
    build(
        &lab,
        "gcc",
        NAMES,
        &format!("-O2 -static {BUILD_ID}00 -o {debug}"),
    );
    assert!(!names_outer(), "the debug file is of another build");
}

#[test]
fn damaged_and_truncated_binaries_cost_only_their_own_names() {
    require!(root, "gcc", "nm");
    let lab = Lab::new();
    build(&lab, "gcc", NAMES, "-O2 -g -shared -fPIC -o library");
    let symbols = lab.shell("nm library");
    let outer = symbols.lines().find_map(|it| it.strip_suffix(" t outer"));
    let outer = usize::from_str_radix(outer.expect("it is listed"), 16).expect("an address");
    let whole = fs::read(lab.path("library")).expect("it was built");
    // The magic number and the function stay. Most zeros are padding, which nothing reads.
    let mut places: Vec<_> = (4..whole.len()).filter(|&at| whole[at] != 0).collect();
    places.retain(|at| !(outer - 8..outer + 128).contains(at));
    let mut state = 1u64;
    let mut random = |limit: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let mut command = format!("--lines -- ./map_each {outer}");
    for copy in 0..300 {
        let mut bytes = whole.clone();
        for _ in 0..copy % 30 {
            let damaged = &mut bytes[places[random(places.len())]..];
            let length = damaged.len().min(1 << random(4));
            damaged[..length].fill([0, 0x7f, 0xff, random(256) as u8][random(4)]);
        }
        lab.write(&format!("copy{copy}"), bytes);
        command += &format!(" copy{copy}");
    }
    build(
        &lab,
        "gcc",
        include_str!("../workloads/c/map_each.c"),
        "-O2 -o map_each",
    );
    let profile = record(&lab, &command);
    assert!(profile.number("/samples/total") >= 300);
    // Every thirtieth copy is undamaged, and the program and the C library are.
    let count = |frames: &[&str]| {
        profile.samples(|stack| {
            stack
                .user_frames()
                .windows(frames.len())
                .any(|it| it == frames)
        })
    };
    assert!(
        count(&["main", "outer", "inner"]) >= 30,
        "{:#?}",
        profile.stacks
    );
    assert!(
        count(&["_start", "__libc_start_main"]) >= 30,
        "{:#?}",
        profile.stacks
    );
    for binary in ["map_each", "libc.so.6"] {
        let unreadable = format!("[unknown: unreadable-binary {binary}");
        assert_eq!(
            profile.samples(|stack| stack.frames.iter().any(|it| it.starts_with(&unreadable))),
            0
        );
    }
}

/// Runs a guest that was built with `flags`, and checks its function and line.
fn assert_guest(flags: &str, options: &str) {
    require!(root);
    let (qemu, gcc) = (tool!(Tool::Qemu), tool!(Tool::CrossGcc));
    let lab = Lab::new();
    build(&lab, &gcc, NAMES, &format!("-O2 -g -o guest {flags}"));
    let sysroot = lab.spawn(lab.command(gcc).arg("-print-sysroot")).finish();
    let mut arguments = vec![
        "--",
        qemu.to_str().expect("UTF-8"),
        "-L",
        sysroot.stdout.trim(),
    ];
    arguments.extend(options.split(' ').chain(["guest"]));
    let profile = Recorder::start(&lab, &arguments).finish();
    let is_named = |stack: &Stack| {
        stack
            .frames
            .iter()
            .any(|it| it.starts_with("outer [guest-0x"))
    };
    assert!(profile.samples(is_named) >= 10, "{:#?}", profile.stacks);
    assert_eq!(profile.rows("outer").len(), 1);
    assert_line(&lab, ("program.c", NAMES), "outer");
}

#[test]
fn a_guest_at_a_fixed_address_is_named_beyond_a_guest_base() {
    assert_guest("-static", "-perfmap -B 0x100000000");
}

#[test]
fn a_position_independent_guest_is_named() {
    assert_guest("-fPIE -pie", "-jitdump");
}

#[test]
fn a_position_independent_guest_is_named_in_a_reserved_address_space() {
    assert_guest("-fPIE -pie", "-perfmap -R 8G");
}
