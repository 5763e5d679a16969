use std::io::Write;
use std::sync::Arc;

use proptest::prelude::*;

use super::chunk::MAX_UNPACKED;
use super::repack::{entries, file_of};
use super::*;
use crate::profile::testing::{
    SECOND, correction, every_kind, jit, named, profile_of, sample, weighed, with_labels,
};
use crate::profile::{
    CodeKind, CodeOrigin, Cut, Event, Filter, Frame, Functions, JitDetail, LineRow, Module,
    Placement, Process, Profile, ReadRuntime, Reason, Record, Sample, SourceLine, StackEnd, Symbol,
    Tiers, Wait,
};
use crate::runtimes;
use crate::units::{Address, Pid, ProcessId, Timestamp};

const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/v1.jitsym");

/// One chunk for each record.
fn written(records: &[Record]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for record in records {
        writer.write(record).unwrap();
        writer.flush().unwrap();
    }
    writer.finish().unwrap()
}

/// All that the profile holds, but for symbol ids, which differ from one reading to the next.
fn contents(profile: &Profile) -> String {
    let text = format!(
        "{:#?}",
        profile.records(&Filter::everything()).collect::<Vec<_>>()
    );
    let pieces = text
        .split("SymbolId(")
        .map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit() || c.is_whitespace()));
    pieces.collect()
}

fn total(profile: &Profile) -> u64 {
    profile.select(&Filter::default()).total()
}

fn warning(profile: &Profile) -> &str {
    &profile.notices().last().unwrap().text
}

#[test]
fn every_field_is_read_back() {
    let file = written(&every_kind());
    assert_eq!(
        contents(&read(&*file).unwrap()),
        contents(&profile_of(every_kind()))
    );
}

#[test]
fn version_1_opens_whole() {
    assert_eq!(
        contents(&read(FIXTURE).unwrap()),
        contents(&profile_of(every_kind()))
    );
}

/// What version 2 added: link addresses, unnamed functions and a reason.
fn of_version_2() -> Vec<Record> {
    let frame = |reason, unnamed_function| {
        let module = Arc::new(Module {
            path: "/bin/app".into(),
            build_id: vec![1, 2],
        });
        let placement = Placement {
            link_address: Some(0x40_1234),
            unnamed_function,
            ..Placement::new(module, 0x1234)
        };
        Arc::new(Frame {
            placement: Some(placement),
            ..Frame::new(Address(0x7234), Err(reason))
        })
    };
    let frames = [
        frame(Reason::NoSymbol, Some(0x40_1200)),
        frame(Reason::BinaryOverLimit, None),
    ];
    every_kind()
        .into_iter()
        .chain([sample(1, 9 * SECOND, &frames)])
        .collect()
}

#[test]
fn version_2_opens_whole() {
    let fixture = include_bytes!("../../tests/fixtures/v2.jitsym");
    let expected = contents(&profile_of(of_version_2()));
    assert_eq!(contents(&read(&fixture[..]).unwrap()), expected);
}

/// What version 3 added: how each stack ends, and a process's switches.
fn of_version_3() -> Vec<Record> {
    use Cut::*;
    let causes = [
        StackTooLarge,
        BufferFull,
        TooDeep,
        OtherStack,
        NoUnwindData,
        JitFrame,
        UnreadCode,
        BadReturnAddress,
        NotReadYet,
        UnreadableBinary,
        NoMapping,
        ForeignCode,
        PerfChain,
    ];
    let mut records = of_version_2();
    let Some(Record::Sample(last)) = records.last().cloned() else {
        panic!("it ends in a sample");
    };
    records.push(Record::Process(Arc::new(Process {
        id: last.process,
        switches: vec!["--ask-jvm".into()],
        ..Process::default()
    })));
    let ends = causes
        .map(StackEnd::Cut)
        .into_iter()
        .chain([StackEnd::Unjudged]);
    records.extend(ends.map(|end| {
        Record::Sample(Sample {
            end,
            ..last.clone()
        })
    }));
    records
}

#[test]
fn version_3_opens_whole() {
    let fixture = include_bytes!("../../tests/fixtures/v3.jitsym");
    let expected = contents(&profile_of(of_version_3()));
    assert_eq!(contents(&read(&fixture[..]).unwrap()), expected);
}

/// What version 4 added: interpreted functions, their reasons, and a process's reader.
fn of_version_4() -> Vec<Record> {
    use Reason::*;
    let source = Some(SourceLine {
        file: "a.py".into(),
        line: 7,
    });
    let symbol = Symbol {
        jit: Some(JitDetail {
            origin: CodeOrigin::Bytecode,
            writer_pid: Pid(1),
            index: 1,
            loaded: Timestamp(SECOND),
            lines: vec![LineRow { offset: 0, source }],
            unwind: None,
        }),
        ..Symbol::new(CodeKind::Jit, "py::f:a.py", Address::FIRST_KEY.0, 8)
    };
    let reasons = [
        UnsupportedRuntime,
        NotCaptured,
        UnreadableFrame,
        Changed,
        MissingFrames,
    ];
    let symbols = [Ok(Arc::new(symbol))].into_iter().chain(reasons.map(Err));
    let frames: Vec<_> = symbols.map(|it| Frame::interpreted(it, 2)).collect();
    let process = Record::Process(Arc::new(Process {
        id: ProcessId(2),
        read_runtime: Some(ReadRuntime {
            name: "CPython".into(),
            version: "3.13.1".into(),
            is_supported: true,
        }),
        ..Process::default()
    }));
    let added = [process, sample(2, 10 * SECOND, &frames)];
    of_version_3().into_iter().chain(added).collect()
}

#[test]
fn version_4_is_what_is_written_and_opens_whole() {
    let fixture = include_bytes!("../../tests/fixtures/v4.jitsym");
    let expected = contents(&profile_of(of_version_4()));
    for file in [&fixture[..], &written(&of_version_4())] {
        assert_eq!(file[8], 4);
        assert_eq!(contents(&read(file).unwrap()), expected);
    }
}

/// What version 4 has in entries that can be skipped: the machine, events and weights.
fn with_events() -> Vec<Record> {
    let mut records = every_kind();
    if let Record::Run(run) = &mut records[0] {
        (run.machine.name, run.machine.pid_space) = ("web-1".into(), "boot 4".into());
        (run.machine.architecture, run.has_waits) = ("aarch64".into(), true);
    }
    let waits = [Wait::Sleeping, Wait::Uninterruptible, Wait::Preempted].map(Event::Wait);
    let events = waits.into_iter().chain([Event::Cpu, Event::Counter(3)]);
    records.extend(events.zip(1..).map(|(event, weight)| {
        weighed(
            sample(42, 105 * SECOND, &[jit("w", 1)]),
            event,
            weight << 33,
        )
    }));
    records
}

#[test]
fn events_and_weights_open_whole_and_the_library_leaves_out_waits() {
    let fixture = include_bytes!("../../tests/fixtures/v4-events.jitsym");
    for file in [&fixture[..], &written(&with_events())] {
        assert_eq!(
            contents(&read(file).unwrap()),
            contents(&profile_of(with_events()))
        );
        assert_eq!(Recording::from_reader(file).unwrap().samples().count(), 7);
    }
}

#[test]
fn the_labels_of_a_process_open_whole() {
    let fixture = include_bytes!("../../tests/fixtures/v4-labels.jitsym");
    for file in [&fixture[..], &written(&with_labels())] {
        assert_eq!(
            contents(&read(file).unwrap()),
            contents(&profile_of(with_labels()))
        );
    }
}

#[test]
fn entries_and_fields_of_a_later_release_are_skipped() {
    let mut bytes = entries(&written(&every_kind()));
    let end = bytes.pop();
    // An entry with tag 200, a sample of event 9, and a wait with a field after its weight.
    bytes.extend([200, 1, 2, 0xff, 0xff]);
    bytes.extend([16, 6, 0, 1, 1, 0, 9, 5]);
    bytes.extend([16, 7, 0, 1, 1, 0, 1, 5, 0xff]);
    bytes.extend(end);
    let profile = read(&*file_of([&bytes[..]])).unwrap();
    assert_eq!(profile.samples(&Filter::everything()).count(), 7);
    assert!(warning(&profile).contains("2 entries that this one does not know"));
}

#[test]
fn the_library_shows_names_and_reasons() {
    let recording = Recording::from_reader(FIXTURE).unwrap();
    let sample = recording.samples().nth(3).unwrap();
    let names: Vec<_> = sample.frames().map(|frame| frame.name()).collect();
    assert_eq!(
        names,
        [
            Ok("do_syscall_64"),
            Ok("JS:*hot /app/hot.js:3:13"),
            Ok("main"),
            Err("no-symbol")
        ]
    );
    assert_eq!((sample.pid(), sample.time().as_secs()), (42, 4));
}

#[test]
fn a_file_cut_anywhere_keeps_its_whole_chunks() {
    let mut last = 0;
    for length in 12..FIXTURE.len() {
        let profile = read(&FIXTURE[..length]).unwrap();
        assert!(warning(&profile).contains("cut short"));
        assert!(total(&profile) >= last);
        last = total(&profile);
    }
    assert_eq!(last, 6);
}

#[test]
fn a_flipped_bit_anywhere_is_noticed() {
    for position in 12..FIXTURE.len() {
        let mut file = FIXTURE.to_vec();
        file[position] ^= 1 << (position % 8);
        let profile = read(&*file).unwrap();
        assert!(warning(&profile).starts_with("the recording"), "{position}");
        assert_eq!(total(&profile), total(&read(&FIXTURE[..position]).unwrap()));
    }
}

#[test]
fn other_files_are_refused_with_a_remedy() {
    let error = |file: &[u8]| read(file).err().unwrap().to_string();
    assert!(error(b"").contains("empty"));
    assert!(error(b"1000 10 hot_a\n").contains("not a jitsym recording"));
    let newer = error(b"\x89JITSYM\n\x05\0\0\0");
    assert!(newer.contains("version 5") && newer.contains("upgrade"));
    assert!(warning(&read(&*FIXTURE.repeat(2)).unwrap()).contains("ignored"));
}

#[test]
fn a_bomb_is_stopped() {
    let reset = postcard::to_stdvec(&wire::ChunkEntry::Reset)
        .unwrap()
        .repeat(MAX_UNPACKED);
    assert!(warning(&read(&*file_of([&*reset])).unwrap()).contains("far more"));
}

#[test]
fn a_process_that_is_restated_for_hours_is_no_bomb() {
    let binaries = vec![String::new(); wire::MAX_FILES];
    let process = Process {
        binaries,
        ..Process::default()
    };
    let entry = postcard::to_stdvec(&encode::process(&process)).unwrap();
    let file = file_of([&*entry.repeat(2100)]);
    assert!(warning(&read(&*file).unwrap()).contains("cut short"));
}

#[test]
fn code_that_comes_late_is_kept() {
    let frame = Arc::new(named(CodeKind::Native, "f", 1));
    let symbol = frame.symbol.clone().unwrap();
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.write(&sample(1, 0, &[frame])).unwrap();
    symbol.code.set([0xc3].into()).unwrap();
    writer.write(&Record::Code(symbol)).unwrap();
    let profile = read(&*writer.finish().unwrap()).unwrap();
    let frame = profile
        .stacks()
        .frame(profile.stacks().frame_ids().next().unwrap());
    assert_eq!(**frame.symbol.as_ref().unwrap().code.get().unwrap(), [0xc3]);
}

#[test]
fn the_writer_lets_go_of_old_frames_and_symbols_keep_their_identity() {
    let (root, first) = (jit("root", 0), jit("first", 1));
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer
        .write(&sample(1, 0, &[first.clone(), root.clone()]))
        .unwrap();
    let name = "x".repeat(10_000);
    for time in 1..1000 {
        writer
            .write(&sample(1, time, &[jit(&name, time + 1), root.clone()]))
            .unwrap();
    }
    assert_eq!(Arc::strong_count(&first), 1);
    writer
        .write(&correction(1, 0..=0, &jit("late", 1)))
        .unwrap();
    let profile = read(&*writer.finish().unwrap()).unwrap();
    let selection = profile.select(&Filter::default());
    let functions = Functions::new(&selection, Tiers::Merged, runtimes::splitter);
    let versions = functions.versions(functions.find("root")[0]);
    assert_eq!(
        versions
            .iter()
            .map(|version| version.weight.total)
            .collect::<Vec<_>>(),
        [1000]
    );
    assert_eq!(
        (functions.find("first").len(), functions.find("late").len()),
        (0, 1)
    );
}

#[test]
fn an_overdeep_stack_keeps_its_leaf_and_is_marked_cut() {
    let mut frames: Vec<Arc<Frame>> = vec![jit("caller", 1); wire::MAX_DEPTH + 1];
    frames[0] = jit("leaf", 2);
    let recording = Recording::from_reader(&*written(&[sample(1, 0, &frames)])).unwrap();
    let sample = recording.samples().next().unwrap();
    assert!(sample.is_cut());
    assert_eq!(sample.frames().next().unwrap().name(), Ok("leaf"));
}

#[test]
fn after_a_failed_write_nothing_more_is_written() {
    let mut disk = [0; 400];
    let mut writer = Writer::new(&mut disk[..]).unwrap();
    let outcomes = every_kind()
        .into_iter()
        .map(|record| writer.write(&record).and_then(|()| writer.flush()).is_ok());
    let outcomes: Vec<_> = outcomes.collect();
    assert!(outcomes[0] && outcomes.iter().rev().is_sorted());
    assert!(writer.finish().and_then(|mut out| out.flush()).is_err());
    assert_eq!(read(&disk[..]).unwrap().run().frequency, 99);
}

proptest! {
    #[test]
    fn entries_that_lie_behind_a_good_checksum_do_no_harm(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..16u8, any::<u8>()]), 1..6),
    ) {
        let mut bytes = entries(FIXTURE);
        for (position, byte) in edits {
            *position.get_mut(&mut bytes) = byte;
        }
        let profile = read(&*file_of([&*bytes])).unwrap();
        let selection = profile.select(&Filter::default());
        let mut text = Vec::new();
        crate::views::report::write_table(&mut text, &profile, 10).unwrap();
        crate::export::folded::write(&mut text, &selection, crate::profile::Tiers::Split).unwrap();
        prop_assert!(!text.contains(&0x1b));
        prop_assert_eq!(selection.total(), profile.samples(&Filter::default()).count() as u64);
    }
}
