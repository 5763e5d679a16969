use proptest::prelude::*;

use super::testing::*;
use super::*;
use crate::profile::{CodeKind, Frame, Reason};
use crate::runtimes;
use crate::units::Pid;

type Name = Result<String, Reason>;

fn names(frames: &[Arc<Frame>]) -> Vec<Name> {
    let name = |frame: &Arc<Frame>| frame.symbol.clone().map(|symbol| symbol.name.to_string());
    frames.iter().map(name).collect()
}

fn stacks(profile: &Profile) -> Vec<Vec<Name>> {
    let all = Filter::default();
    let samples = profile.records(&all).filter_map(|record| match record {
        Record::Sample(sample) => Some(names(&sample.frames)),
        _ => None,
    });
    samples.collect()
}

/// Each function's name, self and total, by rank.
fn table(profile: &Profile, tiers: Tiers) -> Vec<(String, u64, u64)> {
    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, tiers, runtimes::splitter);
    let row = |id| {
        let ProfiledFunction { name, weight, .. } = &functions[id];
        (
            name.as_deref().unwrap_or("?").to_owned(),
            weight.own,
            weight.total,
        )
    };
    functions.ranked(Order::Own).into_iter().map(row).collect()
}

/// Samples and corrections that crowd a few processes, addresses and moments.
fn records() -> impl Strategy<Value = Vec<Record>> {
    let at = |address| {
        [
            jit("a", address),
            jit("b", address),
            jit("c", address),
            unnamed(Reason::NotAnnounced, address),
        ]
    };
    let frame = prop::sample::select((0..3).flat_map(at).collect::<Vec<_>>());
    let stack = prop::collection::vec(frame.clone(), 1..6);
    let record = prop_oneof![
        (1..3u32, stack).prop_map(|(id, frames)| sample(id, 0, &frames)),
        (1..3u32, 0..20u64, 0..20u64, frame).prop_map(|(id, from, to, frame)| correction(
            id,
            from..=to,
            &frame
        )),
    ];
    prop::collection::vec(record, 0..60).prop_map(|mut records| {
        for (position, record) in (0..).zip(&mut records) {
            if let Record::Sample(sample) = record {
                sample.time = Timestamp(position / 3);
            }
        }
        records
    })
}

/// Applies each correction as its definition says.
fn naive(records: &[Record]) -> Vec<Sample> {
    let mut samples: Vec<Sample> = Vec::new();
    for record in records {
        match record {
            Record::Sample(sample) => samples.push(sample.clone()),
            Record::Correction(fix) => {
                for sample in &mut samples {
                    if sample.process == fix.process && fix.during.contains(&sample.time) {
                        let pick = |old: &Arc<Frame>| {
                            if old.address == fix.frame.address {
                                fix.frame.clone()
                            } else {
                                old.clone()
                            }
                        };
                        sample.frames = sample.frames.iter().map(pick).collect();
                    }
                }
            }
            _ => {}
        }
    }
    samples
}

proptest! {
    #[test]
    fn corrections_act_as_defined_however_they_are_batched(records in records(), batch in 1..70usize) {
        let (mut profile, mut tally) = (Profile::default(), Tally::new(runtimes::hints, runtimes::interpreting));
        for part in records.chunks(batch) {
            for record in part {
                tally.apply(record);
                profile.apply(record.clone());
            }
            prop_assert_eq!(tally.counts(), profile.select(&Filter::default()).counts());
            profile.forget_before(Timestamp::ORIGIN);
        }
        let expected: Vec<_> = naive(&records).iter().map(|sample| names(&sample.frames)).collect();
        prop_assert_eq!(stacks(&profile), expected);
    }

    #[test]
    fn sums_count_each_sample_once_before_and_after_folding(records in records(), fold in 0..25u64) {
        let samples = naive(&records);
        let mut profile = profile_of(records);
        profile.fold_before(Timestamp(fold));
        let selection = profile.select(&Filter::default());
        let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
        let name = |id| functions[id].name.clone().map(String::from);
        for id in functions.ranked(Order::Own) {
            let count = |test: &dyn Fn(&[Name]) -> bool| {
                let own = samples.iter().filter(|sample| sample.process == functions[id].process);
                own.filter(|sample| test(&names(&sample.frames))).count() as u64
            };
            let weight = Weight { own: count(&|stack| stack[0] == name(id)), total: count(&|stack| stack.contains(&name(id))) };
            prop_assert_eq!(functions[id].weight, weight);
            for (caller, samples) in functions.callers(id) {
                let pair = [name(id), name(caller)];
                prop_assert_eq!(samples, count(&|stack| stack.windows(2).any(|calls| calls == pair)));
                prop_assert!(functions.callees(caller).contains(&(id, samples)));
            }
        }
    }
}

#[test]
fn tiers_merge_or_split_and_keep_their_versions() {
    let profile = profile_of(every_kind());
    let hot = |tiers| {
        table(&profile, tiers)
            .into_iter()
            .filter(|row| row.0 == "hot")
            .map(|row| (row.1, row.2))
            .collect::<Vec<_>>()
    };
    assert_eq!(hot(Tiers::Merged), [(3, 4)]);
    assert_eq!(hot(Tiers::Split), [(2, 3), (1, 1)]);

    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    let versions = functions.versions(functions.find("hot")[0]);
    let versions: Vec<_> = versions
        .iter()
        .map(|v| {
            (
                v.symbol.start,
                v.weight.total,
                v.first.0 / SECOND,
                v.last.0 / SECOND,
            )
        })
        .collect();
    assert_eq!(versions, [(0x2000, 1, 101, 101), (0x1000, 3, 102, 104)]);
    assert_eq!(
        functions.find("JS:^hot /app/hot.js:3:13"),
        functions.find("ho")
    );
}

#[test]
fn different_functions_of_one_name_stay_apart() {
    let native = |address| Arc::new(named(CodeKind::Native, "init", address));
    let frames = [
        jit("JS:*f /a.js:1:1", 1),
        jit("JS:*f /a.js:9:1", 2),
        jit("JS:*f /b.js:1:1", 3),
        jit("fs_variant_whole", 4),
        jit("fs_variant_whole", 5),
        native(6),
        native(7),
    ];
    let profile = profile_of(
        frames
            .iter()
            .map(|frame| sample(1, 0, std::slice::from_ref(frame))),
    );
    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    let prints: foldhash::HashSet<_> = functions
        .ranked(Order::Own)
        .into_iter()
        .map(|id| functions[id].fingerprint())
        .collect();
    assert_eq!(prints.len(), frames.len());
}

#[test]
fn filters_combine() {
    let profile = profile_of(every_kind());
    let total = |filter| profile.select(&filter).total();
    let time = Some(Timestamp(104 * SECOND)..=Timestamp::NEVER);
    assert_eq!(
        total(Filter {
            tids: vec![Pid(44)],
            ..Filter::default()
        }),
        1
    );
    assert_eq!(
        total(Filter {
            time: time.clone(),
            ..Filter::default()
        }),
        3
    );
    let filter = Filter {
        pids: vec![Pid(42)],
        time,
        ..Filter::default()
    };
    assert_eq!(stacks(&profile_of(profile.records(&filter))).len(), 2);
    assert_eq!(total(filter), 2);
}

#[test]
fn folded_samples_take_whole_corrections_and_partial_ones_make_them_uncertain() {
    let (late, old) = (unnamed(Reason::NotAnnounced, 1), jit("old", 2));
    let mut profile = profile_of((0..4).map(|time| sample(1, time, &[late.clone(), old.clone()])));
    profile.fold_before(Timestamp(9));
    profile.apply(correction(1, 0..=9, &jit("late", 1)));
    profile.apply(correction(1, 2..=9, &jit("new", 2)));
    assert_eq!(
        table(&profile, Tiers::Merged),
        [("late".into(), 4, 4), ("?".into(), 0, 4)]
    );
}

#[test]
fn a_window_lets_go_of_symbols_and_ended_processes() {
    let mut profile = Profile::default();
    let first = jit("first", 0);
    for id in 0..2000 {
        let (time, pid) = (u64::from(id), Pid(id));
        let process = Process {
            id: ProcessId(time),
            pid,
            ended: Some(Timestamp(time)),
            ..Process::default()
        };
        profile.apply(Record::Process(Arc::new(process)));
        profile.apply(sample(
            id,
            time,
            &[if id == 0 {
                first.clone()
            } else {
                jit("f", time)
            }],
        ));
        profile.forget_before(Timestamp(time.saturating_sub(9)));
    }
    assert_eq!(profile.select(&Filter::default()).total(), 10);
    assert_eq!(Arc::strong_count(&first), 1);
    assert!(profile.processes().count() < 30 && profile.stacks().ids().len() < 30);
}

#[test]
fn folding_sheds_the_rarest_stacks_and_counts_them() {
    let (hot, stacks) = ([jit("hot", 0)], store::MAX_BUNDLES as u64 + 1);
    let rare = (1..=stacks).map(|address| sample(1, 5, &[unnamed(Reason::NoJitFile, address)]));
    let mut profile = profile_of(
        [sample(1, 0, &hot), sample(1, 1, &hot)]
            .into_iter()
            .chain(rare),
    );
    profile.fold_before(Timestamp(9));
    let counts = profile.select(&Filter::default()).counts();
    assert_eq!(
        (counts.named, counts.total + profile.shed()),
        (2, stacks + 2)
    );
    assert!(profile.stacks().ids().len() <= store::MAX_BUNDLES);
}

#[test]
fn a_long_tally_still_takes_a_name_for_its_oldest_samples() {
    let mut tally = Tally::new(runtimes::hints, runtimes::interpreting);
    tally.apply(&every_kind()[1]);
    let total = 2 * tally::MAX_MARKS as u64;
    let frames = [0, 1].map(|address| [unnamed(Reason::NoJitFile, address)]);
    for time in 0..total {
        tally.apply(&sample(42, time * SECOND, &frames[time as usize % 2]));
    }
    assert!(tally.hints()[0].remedy.contains("--perf-basic-prof"));
    for address in [0, 1] {
        tally.apply(&correction(42, 0..=u64::MAX, &jit("late", address)));
    }
    assert_eq!(
        tally.counts(),
        Counts {
            total,
            named: total,
            unnamed: 0,
            cut: 0
        }
    );
    assert!(tally.hints().is_empty());
}

#[test]
fn a_tally_forgets_a_named_frame_after_ten_minutes_and_keeps_an_unnamed_one() {
    let mut tally = Tally::new(runtimes::hints, runtimes::interpreting);
    tally.apply(&sample(42, 0, &[jit("forgotten", 0)]));
    tally.apply(&sample(42, 0, &[unnamed(Reason::NoJitFile, 1)]));
    tally.apply(&sample(42, 200 * SECOND, &[jit("recent", 0)]));
    tally.apply(&Record::Status(Status {
        time: Timestamp(700 * SECOND),
        ..Status::default()
    }));
    tally.apply(&correction(42, 0..=u64::MAX, &jit("late", 1)));
    assert_eq!(tally.counts().unnamed, 0);
    let withdrawn = unnamed(Reason::NotAnnounced, 0);
    tally.apply(&correction(42, 0..=u64::MAX, &withdrawn));
    assert_eq!(tally.counts().unnamed, 1);
}

#[test]
fn late_warnings_push_out_early_ones_and_say_so() {
    let notice = |number: usize| {
        let (process, text) = (None, number.to_string());
        Record::Notice(Notice { process, text })
    };
    let profile = profile_of((0..=2 * MAX_NOTICES).map(notice));
    let [first, .., last] = profile.notices() else {
        panic!("there are warnings");
    };
    assert_eq!(profile.notices().len(), MAX_NOTICES);
    assert!(first.text.contains("only the latest") && last.text == "2000");
}

/// A Python thread that runs for 10 ms, waits 3 s for a lock through the library, and is preempted for 1 s.
fn waiting() -> Profile {
    let frames = [
        Arc::new(named(CodeKind::Kernel, "__schedule", 1)),
        jit("py::Lock.wait:/usr/lib/python3.11/threading.py", 2),
        jit("py::pay:/app.py", 3),
        jit("py::main:/app.py", 4),
    ];
    let process = Process {
        id: ProcessId(1),
        binaries: vec!["python3".into()],
        ..Process::default()
    };
    let samples = [
        (1, 3, Event::Cpu, SECOND / 100),
        (4, 0, Event::Wait(Wait::Sleeping), 3 * SECOND),
        (5, 3, Event::Wait(Wait::Preempted), SECOND),
    ];
    let samples = samples.map(|(second, leaf, event, weight)| {
        weighed(sample(1, second * SECOND, &frames[leaf..]), event, weight)
    });
    profile_of([Record::Process(process.into())].into_iter().chain(samples))
}

fn of_events(events: Events) -> Filter {
    Filter {
        events,
        ..Filter::default()
    }
}

#[test]
fn each_event_has_its_weights_and_they_outlast_folding() {
    let mut profile = waiting();
    for _ in 0..2 {
        let preempted = Events::One(Event::Wait(Wait::Preempted));
        let sums = [Events::Main, Events::OffCpu, Events::Wall, preempted].map(|events| {
            let selection = profile.select(&of_events(events));
            (
                selection.counts().named,
                selection.measure.count(selection.total()),
            )
        });
        assert_eq!(
            sums,
            [(1, 1), (2, 4_000_000), (3, 4_010_000), (1, 1_000_000)]
        );
        profile.fold_before(Timestamp::NEVER);
    }
}

#[test]
fn a_wait_is_charged_to_the_programs_own_function_and_spread_over_its_time() {
    let profile = waiting();
    let selection = profile.select(&of_events(Events::OffCpu));
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    let ranked = functions
        .ranked(Order::Own)
        .into_iter()
        .map(|id| &functions[id]);
    let rows = ranked.map(|it| (it.name.as_deref().unwrap(), it.weight.own / SECOND));
    assert_eq!(Vec::from_iter(rows.take(3))[..2], [("pay", 3), ("main", 1)]);
    let steps = selection.timeline([2, 4].map(|it| Timestamp(it * SECOND)).into_iter());
    assert_eq!(
        Vec::from_iter(steps.iter().map(|it| it.weight / SECOND)),
        [1, 2, 1]
    );
}

proptest! {
    #[test]
    fn every_grouping_has_every_sample_once(
        samples in prop::collection::vec((1..3_u32, 0..3_u32, prop::collection::vec(0..3_usize, 1..5)), 1..30),
    ) {
        let frames = [jit("a", 1), jit("b", 2), jit("c", 3)];
        let profile = profile_of(samples.iter().map(|(id, tid, stack)| {
            match sample(*id, 1, &Vec::from_iter(stack.iter().map(|&at| frames[at].clone()))) {
                Record::Sample(it) => Record::Sample(Sample { tid: Pid(*tid), ..it }),
                other => other,
            }
        }));
        for by in [GroupBy::Process, GroupBy::Program, GroupBy::Thread, GroupBy::None] {
            let selection = profile.select(&Filter { group_by: Some(by), ..Filter::default() });
            let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
            for (_, function) in functions.iter() {
                let frame = "abc".find(function.name.as_deref().unwrap()).unwrap();
                let its = samples.iter().filter(|(id, tid, _)| match function.group {
                    Group::Process(process) => process.0 == u64::from(*id),
                    Group::Thread(process, thread) => (process.0, thread.0) == (u64::from(*id), *tid),
                    _ => true,
                });
                let own = its.clone().filter(|it| it.2[0] == frame).count() as u64;
                let total = its.filter(|it| it.2.contains(&frame)).count() as u64;
                prop_assert_eq!(function.weight, Weight { own, total });
            }
        }
    }
}
