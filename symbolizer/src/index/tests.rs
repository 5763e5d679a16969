use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::layer::{Found, Layer};
use super::*;
use crate::event::{FileId, Region};
use crate::index::{Code, DumpSpans, DumpStore};
use crate::profile::{CodeKind, JitFormat, Symbol};

const PARENT: ProcessId = ProcessId(1);
const CHILD: ProcessId = ProcessId(2);

fn code(name: &str, start: u64, size: u32, born: Window) -> Code {
    let (start, format) = (Address(start), JitFormat::PerfMap);
    Code {
        start,
        size,
        name: name.into(),
        born,
        format,
        writer_pid: Pid(1),
        index: 0,
        spans: None,
    }
}

fn at(time: u64) -> Window {
    Window::at(Timestamp(time))
}

/// The rule, spelled out over a plain list.
fn naive(loads: &[Code], address: Address, time: Timestamp) -> String {
    let mut here: Vec<_> = loads
        .iter()
        .filter(|load| load.range().contains(&address))
        .collect();
    here.sort_by_key(|load| load.born.latest);
    let (past, future): (Vec<&Code>, Vec<&Code>) =
        here.iter().partition(|load| load.born.latest <= time);
    let Some(candidate) = past.last().or(future.first()) else {
        return "nothing".into();
    };
    let could_be_there =
        |load: &&Code| load.born.earliest < time || past.is_empty() && load.born == candidate.born;
    if future
        .iter()
        .copied()
        .filter(could_be_there)
        .any(|load| load.name != candidate.name)
    {
        return "uncertain".into();
    }
    format!(
        "{} {}",
        if past.is_empty() { "upcoming" } else { "held" },
        candidate.name
    )
}

fn describe(found: Found<'_>) -> String {
    match found {
        Found::Held(entry) => format!("held {}", entry.name()),
        Found::Upcoming(entry) => format!("upcoming {}", entry.name()),
        Found::Uncertain => "uncertain".into(),
        Found::Nothing => "nothing".into(),
    }
}

fn any_load() -> impl Strategy<Value = Code> {
    (
        0..6_u8,
        0..40_u64,
        0..16_u32,
        0..30_u64,
        prop_oneof![Just(0), 0..8_u64],
    )
        .prop_map(|(name, start, size, time, spread)| {
            code(
                &format!("f{name}"),
                start,
                size,
                Window::between(Timestamp(time), Timestamp(time + spread)),
            )
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn loads_in_any_order_answer_as_a_list_does(loads in prop::collection::vec(any_load(), 0..24)) {
        let mut layer = Layer::default();
        loads.iter().for_each(|load| layer.load(load));
        for (address, time) in (0..58).flat_map(|address| (0..40).map(move |time| (Address(address), Timestamp(time)))) {
            prop_assert_eq!(describe(layer.find(address, time, &mut Uses::default())), naive(&loads, address, time));
        }
    }

    #[test]
    fn pruning_changes_no_answer_that_is_still_needed(
        loads in prop::collection::vec(any_load(), 0..24),
        (horizon, fork, sampled) in (0..40_u64, 0..40_u64, 1..40_u64),
    ) {
        let mut layer = Layer::default();
        loads.iter().for_each(|load| layer.load(load));
        let mut uses = Uses::default();
        let before: Vec<_> = (0..58).map(|address| describe(layer.find(Address(address), Timestamp(sampled), &mut uses))).collect();
        layer.keep(&mut uses);
        layer.prune(&Needs { unnamed_from: Timestamp(horizon), open_from: Timestamp(sampled - 1), forks: &[Timestamp(fork)] });
        for (address, before) in (0..58).map(Address).zip(before) {
            prop_assert_eq!(describe(layer.find(address, Timestamp(sampled), &mut uses)), before);
            for time in (horizon..40).map(Timestamp) {
                prop_assert_eq!(describe(layer.find(address, time, &mut Uses::default())), naive(&loads, address, time));
            }
            let inherited = naive(&loads, address, Timestamp(fork));
            if !inherited.starts_with("upcoming") && inherited != "uncertain" {
                prop_assert_eq!(describe(layer.find(address, Timestamp(fork), &mut uses)), inherited);
            }
        }
    }
}

#[test]
fn memory_follows_live_code() {
    let mut layer = Layer::default();
    (0..1000).for_each(|time| layer.load(&code("old", time % 97, 1 + time as u32 % 13, at(time))));
    layer.load(&code("new", 0, 200, at(1000)));
    layer.prune(&Needs {
        unnamed_from: Timestamp(1000),
        open_from: Timestamp(1000),
        forks: &[],
    });
    let mut fresh = Layer::default();
    fresh.load(&code("new", 0, 200, at(1000)));
    assert_eq!((layer.len(), layer.bytes()), (1, fresh.bytes()));
}

#[test]
fn replaced_code_stays_while_its_last_sample_can_be_corrected() {
    let millis = |count: u64| Timestamp(count * 1_000_000);
    let mut layer = Layer::default();
    layer.load(&code("old", 0, 10, at(1)));
    layer.load(&code("new", 0, 10, at(millis(9000).0)));
    for time in [100, 600, 5000, 5400].map(millis) {
        let mut uses = Uses::default();
        layer.find(Address(0), time, &mut uses);
        layer.keep(&mut uses);
    }
    let mut found_once_closed = |open_from| {
        layer.prune(&Needs {
            unnamed_from: Timestamp::NEVER,
            open_from,
            forks: &[],
        });
        describe(layer.find(Address(0), millis(5400), &mut Uses::default()))
    };
    assert_eq!(found_once_closed(millis(5399) + REUSE_SPAN), "held old");
    assert_eq!(found_once_closed(millis(6400) + REUSE_SPAN), "upcoming new");
}

#[test]
fn moved_code_leaves_its_old_place() {
    let mut layer = Layer::default();
    layer.load(&code("f", 0, 10, at(1)));
    layer.load(&code("g", 8, 10, at(2)));
    layer.relocate(Address(0), Address(100), at(5)).unwrap();
    let find = |address, time| {
        describe(layer.find(Address(address), Timestamp(time), &mut Uses::default()))
    };
    assert_eq!(
        [find(0, 4), find(0, 5), find(9, 5), find(109, 5)],
        ["held f", "nothing", "held g", "held f"]
    );
}

#[test]
fn code_comes_back_as_it_was_announced_and_lets_go_of_its_dump() {
    let (mut layer, dump) = (Layer::default(), Arc::<DumpStore>::default());
    let dumped = |number: u64| Code {
        format: JitFormat::Jitdump,
        writer_pid: Pid(u32::MAX - number as u32),
        index: number << 58,
        spans: Some(DumpSpans {
            store: Arc::clone(&dump),
            load: (number << 40) + 90..(number << 40) + 200,
            debug: [0..0, 10..90, 1 << 62..u64::MAX][number as usize % 3].clone(),
            unwind: 1..2,
        }),
        ..code(
            &"é".repeat(1 + number as usize),
            number % 7 * 10,
            10,
            at(number),
        )
    };
    let prune = |layer: &mut Layer| {
        layer.prune(&Needs {
            unnamed_from: Timestamp::NEVER,
            open_from: Timestamp::NEVER,
            forks: &[],
        })
    };
    let mut ids = Vec::new();
    for number in 0..60 {
        layer.load(&dumped(number));
        prune(&mut layer);
        let mut uses = Uses::default();
        for live in (number.saturating_sub(6)..=number).map(dumped) {
            let Found::Held(entry) = layer.find(live.start, Timestamp(number), &mut uses) else {
                panic!("{live:?} has gone");
            };
            assert_eq!(format!("{entry:?}"), format!("{live:?}"));
            if live.born == at(number) {
                assert!(!ids.contains(&entry.id()) && entry.symbol().is_none());
                ids.push(entry.id());
                uses.add_symbol(entry, Arc::new(Symbol::new(CodeKind::Jit, "f", 0, 1)));
            }
        }
        layer.keep(&mut uses);
    }
    assert_eq!(Arc::strong_count(&dump), 2);
    layer.load(&code("mapped", 0, 70, at(60)));
    prune(&mut layer);
    assert_eq!(Arc::strong_count(&dump), 1);
}

#[test]
fn a_child_gets_the_mappings_that_its_parent_had_at_the_fork() {
    let cases = [
        ("/lib", 7, false, "/lib"),
        ("/lib", 7, true, "Unmapped"),
        ("//anon", 0, false, "Unannounced"),
        ("//anon", 0, true, "Unmapped"),
    ];
    for (path, inode, mapped_since, expected) in cases {
        let mut fixture = Fixture::new(Limits::DEFAULT);
        fixture.start(CHILD, Some(PARENT), 10);
        if mapped_since {
            fixture.map(15, path, inode, false);
        }
        assert_eq!(fixture.scan(20, mapping(path, inode, false)), [CHILD]);
        assert_eq!(fixture.name(CHILD, 8, 12), expected);
    }
}

#[test]
fn memory_that_a_child_gets_from_a_scan_stays_shared() {
    let mut fixture = Fixture::new(Limits::DEFAULT);
    fixture.start(CHILD, Some(PARENT), 10);
    fixture.load(PARENT, code("before the fork", 0, 10, at(5)));
    fixture.load(PARENT, code("after the fork", 0, 10, at(12)));
    fixture.scan(20, mapping("/memfd:code", 7, true));
    assert_eq!(fixture.name(CHILD, 8, 11), "before the fork");
    assert_eq!(fixture.name(CHILD, 8, 13), "after the fork");
    let changes = fixture.0.change_times(CHILD, Address(8));
    assert!(changes.contains(&Timestamp(12)), "{changes:?}");
}

fn mapping(path: &str, inode: u64, shared: bool) -> Mapping {
    let file = FileId {
        inode,
        ..FileId::default()
    };
    let region = Region {
        range: Address(0).span(4096),
        file_offset: 0,
        file,
        shared,
        path: path.into(),
    };
    Mapping::new(region, false)
}

struct Fixture(Index);

impl Fixture {
    fn new(limits: Limits) -> Self {
        let mut fixture = Self(Index::new(limits));
        fixture.start(PARENT, None, 0);
        fixture
    }

    fn start(&mut self, id: ProcessId, parent: Option<ProcessId>, time: u64) {
        let pid = Pid(id.0 as u32);
        self.0.start(&Birth {
            id,
            fork_group: ForkGroupId(parent.unwrap_or(id).0),
            pid,
            inner_pid: pid,
            began: Timestamp(time),
            traced: true,
            parent,
            comm: String::new(),
        });
    }

    fn map(&mut self, time: u64, path: &str, inode: u64, shared: bool) {
        self.0
            .map(PARENT, Timestamp(time), &mapping(path, inode, shared));
    }

    /// The parent's first scan. It returns the processes that inherit from it.
    fn scan(&mut self, time: u64, mapping: Mapping) -> Vec<ProcessId> {
        let scan = Scan {
            read_at: Timestamp(time),
            lost_since: None,
            mappings: vec![mapping],
        };
        self.0.merge(PARENT, &scan);
        self.0.hand_down(PARENT)
    }

    fn load(&mut self, process: ProcessId, code: Code) {
        self.0.apply(
            Writer::Process(process),
            [Change::Load(code)].into_iter(),
            |_, _| {},
        );
    }

    fn name(&self, process: ProcessId, address: u64, time: u64) -> String {
        match self.0.resolve(
            process,
            Address(address),
            Timestamp(time),
            &mut Uses::default(),
        ) {
            Resolution::Jit(entry) => entry.name().to_string(),
            Resolution::Native(entry) => entry.mapping.region.path.display().to_string(),
            other => format!("{other:?}"),
        }
    }
}

#[test]
fn names_survive_mprotect_but_not_a_library() {
    let mut index = Fixture::new(Limits::DEFAULT);
    index.load(PARENT, code("f", 0, 10, at(1)));
    index.map(2, "/memfd:code", 7, false);
    index.map(4, "/memfd:code", 7, false);
    index.map(6, "/lib/libm.so", 8, false);
    index.map(8, "//anon", 0, false);
    assert_eq!(
        [5, 7, 9].map(|time| index.name(PARENT, 0, time)),
        ["f", "/lib/libm.so", "Unannounced"]
    );
}

#[test]
fn a_child_keeps_what_it_inherited_after_its_parent_has_gone() {
    let mut index = Fixture::new(Limits::DEFAULT);
    index.map(1, "//anon", 0, false);
    index.start(CHILD, Some(PARENT), 5);
    index.load(PARENT, code("inherited", 0, 10, at(2)));
    index.load(PARENT, code("parent's", 0, 20, at(6)));
    index.load(CHILD, code("child's", 0, 10, at(9)));
    assert_eq!(index.name(PARENT, 0, 10), "parent's");
    index.0.release(PARENT);
    index.0.prune(|_| (Timestamp(7), Timestamp(7)));
    assert_eq!(
        [
            index.name(CHILD, 0, 8),
            index.name(CHILD, 15, 8),
            index.name(CHILD, 0, 9)
        ],
        ["inherited", "Unannounced", "child's"]
    );
    index.0.release(CHILD);
    assert!(index.0.spaces.is_empty() && index.0.fork_groups.is_empty());
}

#[test]
fn shared_memory_holds_the_latest_code_of_any_relative() {
    let mut index = Fixture::new(Limits::DEFAULT);
    index.map(1, "/dev/zero (deleted)", 3, true);
    index.load(PARENT, code("old", 0, 10, at(2)));
    index.start(CHILD, Some(PARENT), 3);
    index.load(CHILD, code("worker's", 0, 10, at(5)));
    index.0.release(CHILD);
    assert_eq!(
        [4, 6].map(|time| index.name(PARENT, 0, time)),
        ["old", "worker's"]
    );
}

#[test]
fn a_map_fills_in_for_a_dump_that_has_stopped() {
    let mut index = Fixture::new(Limits::DEFAULT);
    index.load(
        PARENT,
        Code {
            format: JitFormat::Jitdump,
            ..code("m:f/1", 0, 10, at(1))
        },
    );
    index.load(PARENT, code("$m:f/1", 0, 10, at(2)));
    index.load(PARENT, code("g", 0, 10, at(4)));
    assert_eq!(
        [3, 5].map(|time| index.name(PARENT, 0, time)),
        ["m:f/1", "g"]
    );
}

#[test]
fn a_buffered_line_makes_a_dump_that_lacks_it_uncertain() {
    let dumped = |name, time| Code {
        format: JitFormat::Jitdump,
        ..code(name, 0, 10, at(time))
    };
    let mut index = Fixture::new(Limits::DEFAULT);
    let names = |index: &Fixture| [2, 4, 6, 8].map(|time| index.name(PARENT, 0, time));
    index.load(PARENT, dumped("f", 1));
    let buffered = Window::between(Timestamp(3), Timestamp(7));
    index.load(PARENT, code("g", 0, 10, buffered));
    assert_eq!(names(&index), ["f", "Uncertain", "Uncertain", "g"]);
    index.load(PARENT, dumped("g", 5));
    assert_eq!(names(&index), ["f", "f", "g", "g"]);
}

#[test]
fn lost_announcements_make_only_older_code_uncertain() {
    let mut index = Fixture::new(Limits::DEFAULT);
    index.load(PARENT, code("old", 0, 10, at(1)));
    index
        .0
        .miss(PARENT, Window::between(Timestamp(3), Timestamp(5)));
    index.load(PARENT, code("new", 0, 10, at(7)));
    assert_eq!(
        [3, 4, 6, 7].map(|time| index.name(PARENT, 0, time)),
        ["old", "Uncertain", "Uncertain", "new"]
    );
}

#[test]
fn past_the_symbol_limit_no_stale_name_remains() {
    let mut index = Fixture::new(Limits {
        symbols_per_process: 2,
        ..Limits::DEFAULT
    });
    for (time, start) in [(1, 0), (2, 10), (3, 20), (4, 0)] {
        index.load(PARENT, code(&format!("f{time}"), start, 10, at(time)));
    }
    assert_eq!(
        [0, 10, 20].map(|address| index.name(PARENT, address, 5)),
        ["OverLimit", "f2", "OverLimit"]
    );
    assert_eq!(
        index.0.enforce_limits(|_| MemoryUsage::default()),
        [Excess::Symbols(PARENT)]
    );
}

#[test]
fn the_memory_limit_falls_on_whoever_has_the_most() {
    let mut index = Fixture::new(Limits {
        total_bytes: 5_000,
        ..Limits::DEFAULT
    });
    index.start(CHILD, None, 0);
    index.load(CHILD, code("small", 0, 10, at(1)));
    (0..100).for_each(|slot| index.load(PARENT, code("flood", 10 * slot, 10, at(1))));
    assert_eq!(
        index.0.enforce_limits(|_| MemoryUsage::default()),
        [Excess::Memory(PARENT)]
    );
    assert_eq!(
        [PARENT, CHILD].map(|process| index.name(process, 0, 2)),
        ["OverLimit", "small"]
    );
}
