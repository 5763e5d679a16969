use super::*;
use crate::profile::testing::{SECOND, jit, profile_of, sample, weighed};
use crate::profile::{Counter, Filter, Functions, Machine, Record, Status, Tiers, Unit};
use crate::runtimes;

/// Ten seconds of pid 7, with a sample in each, from `second` on a clock whose zero is at `boot`.
fn recording(host: &str, boot: u64, second: u64, frequency: u32) -> Profile {
    let run = Run {
        started: Timestamp(second * SECOND),
        started_unix_ns: (boot + second) * SECOND,
        frequency,
        machine: Machine {
            pid_space: host.into(),
            ..Machine::default()
        },
        ..Run::default()
    };
    let (period, hot) = (run.period(), [jit("hot", 1)]);
    let samples = (second..second + 10)
        .map(|at| weighed(sample(7, at * SECOND + 5, &hot), Event::Cpu, period));
    let end = Record::Status(Status {
        time: Timestamp((second + 10) * SECOND),
        ..Status::default()
    });
    profile_of([Record::Run(run)].into_iter().chain(samples).chain([end]))
}

fn merged(parts: [Profile; 2]) -> Profile {
    let mut merger = Merger::default();
    for (name, part) in ["first", "second"].into_iter().zip(parts) {
        merger.add(name, &part).unwrap();
    }
    merger.finish()
}

/// Its samples, processes, recorded seconds and whole seconds.
fn sums(profile: &Profile) -> [u64; 4] {
    let selection = profile.select(&Filter::default());
    let [recorded, whole] = [selection.length(), profile.duration()].map(|it| it.as_secs());
    [
        selection.sample_count(),
        profile.processes().count() as u64,
        recorded,
        whole,
    ]
}

#[test]
fn a_process_and_its_functions_go_on_across_a_gap() {
    let profile = merged([100, 150].map(|second| recording("a", 1000, second, 99)));
    assert_eq!(
        (sums(&profile), profile.notices()),
        ([20, 1, 20, 60], &[][..])
    );
    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    assert_eq!(
        Vec::from_iter(functions.iter().map(|(_, it)| it.symbols)),
        [1]
    );
}

#[test]
fn what_two_have_sampled_counts_once() {
    for host in ["a", ""] {
        let profile = merged([100, 104].map(|second| recording(host, 1000, second, 99)));
        assert_eq!(sums(&profile), [14, 1, 14, 14]);
        assert!(
            profile.notices()[0]
                .text
                .starts_with("second overlaps first")
        );
    }
}

#[test]
fn another_host_has_its_own_pids_and_its_own_clock() {
    for hosts in [["a", "b"], ["", ""]] {
        let profile = merged([
            recording(hosts[0], 1000, 100, 99),
            recording(hosts[1], 1090, 15, 99),
        ]);
        assert_eq!(sums(&profile), [20, 2, 15, 15]);
        assert!(
            profile.notices()[0]
                .text
                .starts_with("second is from another host")
        );
    }
}

#[test]
fn samples_at_different_rates_weigh_their_periods() {
    let profile = merged([recording("a", 1000, 100, 10), recording("a", 1000, 110, 40)]);
    let selection = profile.select(&Filter::default());
    assert_eq!(selection.measure.unit, Unit::Periods);
    let steps = selection.timeline([Timestamp(110 * SECOND)].into_iter());
    let counts = steps.iter().map(|it| selection.measure.count(it.weight));
    assert_eq!(Vec::from_iter(counts), [16, 4]);
    assert!(profile.notices()[0].text.contains("40 Hz"));
}

#[test]
fn perfs_events_are_not_added_to_cpu_time() {
    let (mut merger, mut other) = (Merger::default(), recording("a", 1000, 110, 99));
    let (name, frequency) = ("page-faults".into(), 0);
    other.run.counters.push(Counter { name, frequency });
    merger.add("first", &recording("a", 1000, 100, 99)).unwrap();
    assert_eq!(merger.add("second", &other), Err(Mismatch::Tool));
}

#[test]
fn a_process_is_not_taken_for_the_one_that_it_was_before_an_exec() {
    let [mut first, second] = [100, 110].map(|second| recording("a", 1000, second, 99));
    first.apply(Record::Process(Arc::new(Process {
        id: ProcessId(0),
        ended: Some(Timestamp(109 * SECOND)),
        ..Process::clone(first.process(ProcessId(7)))
    })));
    let profile = merged([first, second]);
    assert_eq!(profile.select(&Filter::default()).threads().len(), 1);
}

#[test]
fn perfs_clock_at_two_rates_gives_the_sum_of_its_periods() {
    let profile = merged([(100, 10), (150, 100)].map(|(second, frequency)| {
        let mut profile = recording("a", 1000, second, frequency);
        let name = "cpu-clock".into();
        profile.run.counters = vec![Counter { name, frequency }];
        profile.relabel(|_| Some(Event::Counter(0)));
        profile
    }));
    let selection = profile.select(&Filter::default());
    let time = selection.measure.time(selection.total()).unwrap();
    assert_eq!(time.as_secs_f32(), 1.1);
    let mut folded = Vec::new();
    crate::export::folded::write(&mut folded, &selection, Tiers::Merged).unwrap();
    assert!(folded.ends_with(b";hot 20\n"));
}
