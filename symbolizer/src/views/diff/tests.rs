use proptest::prelude::*;

use super::*;
use crate::profile::testing::{jit, profile_of, sample};
use crate::profile::{Filter, GroupBy, Tiers};
use crate::runtimes;

/// The names and changes between two profiles, each with so many samples of each JIT name.
fn compare(sides: [&[(&str, u64)]; 2]) -> Vec<String> {
    let profiles = [0, 1].map(|side| {
        let leaves = sides[side]
            .iter()
            .map(|&(name, count)| (jit(name, 1), count));
        profile_of(leaves.flat_map(|(leaf, count)| {
            (0..count).map(move |time| sample(7 + side as u32, time, std::slice::from_ref(&leaf)))
        }))
    });
    let filter = Filter {
        group_by: Some(GroupBy::None),
        ..Filter::default()
    };
    let selections = profiles.each_ref().map(|it| it.select(&filter));
    let functions = selections
        .each_ref()
        .map(|it| Functions::new(it, Tiers::Merged, runtimes::splitter));
    let diff = Diff::new(functions.each_ref(), Share::Charged);
    let show = |it: &Change| {
        let (name, mark) = (
            it.function.name.as_deref().unwrap(),
            ["~", ""][usize::from(it.is_significant())],
        );
        format!("{name} {mark}{:+.0}", 100.0 * it.change)
    };
    diff.changes.iter().map(show).collect()
}

#[test]
fn a_function_is_found_again_in_another_tier_directory_and_line() {
    let before = [
        ("JS:~pay /v1/a.js:3:1", 250),
        ("JS:*show /v1/a.js:9:1", 750),
    ];
    let after = [
        ("JS:^show /v2/a.js:12:1", 300),
        ("JS:*show /v2/a.js:12:1", 300),
        ("JS:*pay /v2/a.js:4:1", 400),
    ];
    assert_eq!(compare([&before, &after]), ["pay +15", "show -15"]);
}

#[test]
fn namesakes_are_kept_apart_unless_they_have_moved() {
    let before = [
        ("JS:~f /a.js:1:1", 500),
        ("JS:~f /a.js:9:1", 400),
        ("JS:~f /b.js:1:1", 100),
    ];
    let swapped = [
        ("JS:~f /a.js:1:1", 200),
        ("JS:~f /a.js:9:1", 600),
        ("JS:~f /b.js:1:1", 200),
    ];
    assert_eq!(compare([&before, &swapped]), ["f -30", "f +20", "f +10"]);
    let moved = [
        ("JS:~f /a.js:2:1", 500),
        ("JS:~f /a.js:10:1", 400),
        ("JS:~f /c.js:1:1", 100),
    ];
    assert_eq!(compare([&before, &moved]), ["f ~+0"; 2]);
}

#[test]
fn the_same_change_is_chance_in_few_samples() {
    let [before, after] = [[("a", 5), ("b", 15)], [("a", 8), ("b", 12)]];
    assert_eq!(compare([&before, &after]), ["a ~+15", "b ~-15"]);
}

#[test]
fn a_lambda_loses_its_address() {
    for name in [
        "A$$Lambda$14/0x0000000801001a00.run()",
        "A$$Lambda/0x00007f.run()",
    ] {
        assert_eq!(lasting_name(name), "A$$Lambda.run()");
    }
}

proptest! {
    #[test]
    fn a_profile_does_not_differ_from_a_longer_run_of_itself(counts in prop::collection::vec(1..20_u64, 1..6)) {
        let [short, long] = [1, 3].map(|factor| {
            Vec::from_iter(["a", "b", "c", "d", "e"].into_iter().zip(counts.iter().map(|it| it * factor)))
        });
        prop_assert!(compare([&short, &long]).iter().all(|it| it.contains('~') && it.ends_with('0')));
    }
}

#[test]
fn namesakes_that_call_each_other_count_a_sample_once() {
    let profiles = [1, 4].map(|line| {
        let frames = [line, line + 1].map(|it| jit(&format!("JS:~f /a.js:{it}:1"), it));
        profile_of([sample(7, 0, &frames), sample(7, 1, &[jit("other", 9)])])
    });
    let selections = profiles.each_ref().map(|it| it.select(&Filter::default()));
    let functions = selections
        .each_ref()
        .map(|it| Functions::new(it, Tiers::Merged, runtimes::splitter));
    let diff = Diff::new(functions.each_ref(), Share::Total);
    let totals = diff
        .changes
        .iter()
        .map(|it| [it.before.total, it.after.total]);
    assert_eq!(Vec::from_iter(totals), [[0.5; 2]; 2]);
}
