//! Stacks that mix JIT, native and kernel frames, deep ones and many of them.

use jitsym_tests::{Lab, Profile, Session, require};

/// The profile of many reads, taken where /proc/kallsyms has been through `sed` with this script.
fn with_kallsyms(edit: &str) -> Profile {
    let arguments = "record -F 999 -- dd if=/dev/zero of=/dev/null bs=64k count=100000";
    let lab = Lab::new();
    let mut command = lab.jitsym_with_kallsyms(edit, &Vec::from_iter(arguments.split(' ')));
    Profile::read(&lab, lab.spawn(&mut command).finish().success())
}

#[test]
fn the_kernel_is_asked_for_its_names_unless_it_hides_them() {
    require!(root, "unshare");
    let reading = |profile: &Profile| profile.samples_through(&["ksys_read_[k]"]);
    let unlisted = with_kallsyms("/ ksys_read$/d");
    assert!(reading(&unlisted) > 0, "{:#}", unlisted.report["functions"]);
    let hidden = with_kallsyms("s/^[0-9a-f]*/0000000000000000/");
    assert_eq!(reading(&hidden), 0);
    assert!(hidden.samples_through(&["kernel-symbols-hidden"]) > 0);
}

#[test]
fn native_frames_are_demangled_and_kernel_frames_come_last() {
    require!(root);
    let profile = Session::profile("open map; load 0; spin 0 200; flood 20000 addresses=4");
    profile.judge().assert_right([0]);
    for stack in &profile.stacks {
        let user = stack.user_frames();
        assert_eq!(stack.frames[..user.len()], user, "{stack:?}");
        if user.last() == Some(&"gen_00") {
            assert!(user.contains(&"test_jit::native::call"), "{stack:?}");
        }
    }
    let writing =
        profile.samples(|stack| stack.frames.iter().any(|frame| frame == "vfs_write_[k]"));
    assert!(writing > 0, "{:#}", profile.report["functions"]);
}

#[test]
fn a_stack_300_deep_is_whole() {
    require!(root);
    let profile = Session::profile("open map; load 0; spin 0 200 depth=300");
    profile.judge().assert_right([0]);
    for stack in &profile.stacks {
        let frames = stack.user_frames();
        if frames.last() == Some(&"gen_00") {
            let depth = frames.iter().filter(|frame| **frame == "recurse").count();
            assert_eq!((frames[0], depth), ("_start", 300), "{stack:?}");
        }
    }
}

#[test]
fn an_endless_stack_keeps_its_leaf_and_is_counted_as_cut() {
    require!(root);
    let profile = Session::profile("open map; load 0; spin 0 200 depth=5000");
    let verdict = profile.judge().verdict();
    verdict.assert_seen([0]);
    assert!(profile.number("/samples/cut") >= verdict.right(0));
}

#[test]
fn no_sample_gets_the_stack_of_another() {
    require!(root);
    let lab = Lab::new();
    let before = "open map; for g 0 8 { load $g at=0x$g00 }";
    let profile = Session::start(&lab, before, &["-F", "5000"]).finish("maze 50000");
    profile.judge().assert_right(0..8);
    let mut distinct = 0;
    for stack in &profile.stacks {
        let frames = stack.user_frames();
        let Some(generation) = frames.last().and_then(|leaf| leaf.strip_prefix("gen_")) else {
            continue;
        };
        let letters = frames
            .iter()
            .filter_map(|frame| frame.strip_prefix("link_"));
        let digits: Vec<_> = letters.map(|letter| letter.as_bytes()[0] - b'a').collect();
        let sum = digits.iter().sum::<u8>() % 8;
        assert_eq!(
            (digits.len(), Ok(sum)),
            (4, generation.parse()),
            "{stack:?}"
        );
        distinct += 1;
    }
    assert!(distinct > 1000, "{distinct} stacks");
}
