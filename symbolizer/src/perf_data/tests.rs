use std::fs::{self, File};
use std::path::Path;

use indicatif::ProgressBar;
use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};

use super::layout::{feature, record};
use super::*;
use crate::formats::build::Dump;
use crate::profile::{Events, Filter, Profile, Reason};
use crate::units::{Address, Pid, Timestamp};

const CODE: u64 = 0x7000_0000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const SECOND: u64 = 1_000_000_000;
const PID: Pid = Pid(u32::MAX - 1);

fn at(seconds: u64) -> Stamp {
    Stamp {
        pid: PID,
        tid: PID,
        time: Timestamp(seconds * SECOND),
        ..Stamp::default()
    }
}

/// A process that runs `old` and then `new` at one address, under a kernel that is not this one.
/// The samples are out of order, as those of two CPUs are.
fn write_files(directory: &Path) -> Vec<u8> {
    let mut dump = Dump::new(PID.0);
    dump.load(2 * SECOND, CODE, "old", &[0x90; 16])
        .load(4 * SECOND, CODE, "new", &[0xc3; 16]);
    fs::write(directory.join("jit-1.dump"), dump.bytes).unwrap();

    let (attr, mut header) = (Attr::cpu_clock(99), Header::default());
    header.attrs.push(attr.clone());
    header.set_text(feature::OSRELEASE, "0.1");
    header.add_build_id(&BuildId {
        path: b"/bin/app",
        id: &[7; 8],
        is_kernel: false,
    });
    let path = directory.join("perf.data");
    let mut out = Writer::new(File::create(&path).unwrap(), header).unwrap();
    out.comm("app", &attr, &at(1)).unwrap();
    for (start, path) in [(CODE, &b"//anon"[..]), (0x1000, b"/gone/jit-1.dump")] {
        let range = Address(start).span(0x1000);
        let mmap = Mmap {
            pid: PID,
            range,
            path,
            is_executable: true,
            ..Mmap::default()
        };
        out.mmap(&mmap, &attr, &at(1)).unwrap();
    }
    out.sample(&at(5), 1, &[Address(KERNEL)], &[Address(CODE)])
        .unwrap();
    out.sample(&at(3), 1, &[], &[Address(CODE), Address(CODE + 16)])
        .unwrap();
    out.finish().unwrap();
    fs::read(path).unwrap()
}

fn read_bytes(directory: &Path, bytes: &[u8]) -> anyhow::Result<Profile> {
    let path = directory.join("input.data");
    fs::write(&path, bytes)?;
    let data = PerfData::open(File::open(path)?, Some(directory))?;
    Ok(read(&data, &ProgressBar::hidden())?.0)
}

fn stacks(profile: &Profile) -> Vec<Vec<Result<&str, Reason>>> {
    let frames = profile
        .samples(&Filter::default())
        .map(|stored| profile.stacks().frames_of(stored.stack));
    let names = frames.map(|frames| {
        frames
            .map(|it| it.symbol.as_ref().map(|it| &*it.name).map_err(|it| *it))
            .collect()
    });
    names.collect()
}

#[test]
fn samples_are_named_in_time_order_and_another_kernels_frames_are_not() {
    let directory = tempfile::tempdir().unwrap();
    let profile = read_bytes(directory.path(), &write_files(directory.path())).unwrap();
    assert_eq!(
        stacks(&profile),
        [
            [Ok("old"), Ok("old")],
            [Err(Reason::OtherKernel), Ok("new")]
        ]
    );
    assert_eq!((profile.notices(), profile.run().frequency), (&[][..], 99));
}

#[test]
fn another_reader_finds_what_was_written() {
    let directory = tempfile::tempdir().unwrap();
    let bytes = std::io::Cursor::new(write_files(directory.path()));
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = PerfFileReader::parse_file(bytes).unwrap();
    assert_eq!(perf_file.os_release().unwrap(), Some("0.1"));
    let build_ids = perf_file.build_ids().unwrap();
    let build_ids: Vec<_> = build_ids
        .values()
        .map(|it| (&it.path[..], &it.build_id[..]))
        .collect();
    assert_eq!(build_ids, [(&b"/bin/app"[..], &[7; 8][..])]);
    let mut found = Vec::new();
    while let Some(PerfFileRecord::EventRecord { record, .. }) =
        record_iter.next_record(&mut perf_file).unwrap()
    {
        let address = match record.parse().unwrap() {
            EventRecord::Mmap2(mmap) => mmap.address,
            EventRecord::Sample(sample) => sample.ip.unwrap(),
            _ => 0,
        };
        found.push((record.timestamp().unwrap() / SECOND, address));
    }
    assert_eq!(
        found,
        [(1, 0), (1, CODE), (1, 0x1000), (3, CODE), (5, KERNEL)]
    );
}

#[test]
fn a_file_cut_anywhere_is_refused_or_gives_a_warning_and_no_wrong_name() {
    let directory = tempfile::tempdir().unwrap();
    let bytes = write_files(directory.path());
    let whole = read_bytes(directory.path(), &bytes).unwrap();
    let mut most = 0;
    for length in (0..bytes.len()).step_by(7) {
        if let Ok(profile) = read_bytes(directory.path(), &bytes[..length]) {
            assert!(
                profile
                    .notices()
                    .iter()
                    .any(|it| it.text.contains("cut short")),
                "{length}"
            );
            assert!(
                stacks(&profile)
                    .iter()
                    .all(|it| stacks(&whole).contains(it)),
                "{length}"
            );
            most = most.max(stacks(&profile).len());
        }
    }
    assert_eq!(most, 2);
}

#[test]
fn no_absurd_number_makes_a_sample_out_of_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let bytes = write_files(directory.path());
    for (position, fill) in (0..bytes.len() - 8)
        .step_by(4)
        .flat_map(|at| [(at, 0), (at, 0xff)])
    {
        let mut damaged = bytes.clone();
        damaged[position..position + 8].fill(fill);
        if let Ok(profile) = read_bytes(directory.path(), &damaged) {
            assert!(stacks(&profile).len() <= 2, "{position}");
        }
    }
}

#[test]
fn counters_before_the_call_chain_are_skipped() {
    // A group of two, each value with an id, after the time for which they were enabled.
    let mut attr = Attr::cpu_clock(1);
    attr.bytes[24] |= layout::field::READ as u8;
    attr.bytes[32] = 0b1101;
    let header = u64::from(record::SAMPLE) | u64::from(layout::misc::USER) << 32;
    let words = [
        header,
        CODE,
        1,
        2,
        3,
        2,
        0,
        0,
        0,
        0,
        0,
        3,
        layout::context::USER,
        CODE,
        0x42,
    ];
    let record = records::RawRecord {
        kind: record::SAMPLE,
        misc: layout::misc::USER,
        time: Timestamp(2),
        attr: &attr,
        bytes: words.map(u64::to_le_bytes).concat(),
    };
    let user = Sample::parse(&record).unwrap().user_state(&[]).unwrap();
    assert_eq!(
        (user.ip, user.walked),
        (Address(CODE), Some(vec![Address(0x42)]))
    );
}

#[test]
fn a_map_in_tmp_gets_a_warning_if_it_is_later_and_is_refused_if_it_is_from_an_earlier_boot() {
    let (directory, pid) = (
        tempfile::tempdir().unwrap(),
        Pid(5_000_000 + std::process::id()),
    );
    let map =
        tempfile::TempPath::try_from_path(crate::formats::names::usual_map_path(pid)).unwrap();
    fs::write(&map, format!("{CODE:x} 10 mapped\n")).unwrap();
    let (attr, mut header) = (Attr::cpu_clock(99), Header::default());
    header.attrs.push(attr.clone());
    let (path, stamp) = (
        directory.path().join("perf.data"),
        Stamp {
            pid,
            tid: pid,
            ..at(5)
        },
    );
    let mut out = Writer::new(File::create(&path).unwrap(), header).unwrap();
    let mmap = Mmap {
        pid,
        range: Address(CODE).span(0x1000),
        path: b"//anon",
        is_executable: true,
        ..Mmap::default()
    };
    out.mmap(&mmap, &attr, &stamp).unwrap();
    out.sample(&stamp, 1, &[], &[Address(CODE)]).unwrap();
    out.finish().unwrap();

    let outcome = |written: std::time::SystemTime| {
        File::open(&map).unwrap().set_modified(written).unwrap();
        let profile = read_bytes(directory.path(), &fs::read(&path).unwrap()).unwrap();
        let warnings: String = profile.notices().iter().map(|it| &*it.text).collect();
        (stacks(&profile) == [[Ok("mapped")]], warnings)
    };
    let now = std::time::SystemTime::now();
    assert_eq!(outcome(now), (true, String::new()));
    let (is_named, warnings) = outcome(now + std::time::Duration::from_secs(3600));
    assert!(
        is_named && warnings.contains("after the recording ended"),
        "{warnings}"
    );
    let (is_named, warnings) = outcome(std::time::UNIX_EPOCH);
    assert!(
        !is_named && warnings.contains("not from the time"),
        "{warnings}"
    );
}

/// A file of these hardware events, with `more` in their samples after an ip, a pid, a time, an id and a period.
/// Each of `records` is a type and a body. The code at `CODE` is `f0`, `f1` and so on, 256 bytes each.
fn read_made(
    events: &[u8],
    more: u64,
    change: impl Fn(&mut [u8]),
    records: &[(u32, Vec<u64>)],
) -> Profile {
    use layout::field::{ID, IP, PERIOD, TID, TIME};
    let (directory, mut header) = (tempfile::tempdir().unwrap(), Header::default());
    let lines = (0..4).map(|at| format!("{:x} 100 f{at}\n", CODE + 256 * at));
    fs::write(
        directory.path().join(format!("perf-{PID}.map")),
        String::from_iter(lines),
    )
    .unwrap();
    for (&event, id) in events.iter().zip(1..) {
        let mut attr = Attr::cpu_clock(4000);
        (attr.bytes[0], attr.bytes[8], attr.ids) = (0, event, vec![id]);
        attr.bytes[24..32].copy_from_slice(&(IP | TID | TIME | ID | PERIOD | more).to_le_bytes());
        // No record but a sample has a time.
        attr.bytes[42] = 0;
        change(&mut attr.bytes);
        header.attrs.push(attr);
    }
    let path = directory.path().join("perf.data");
    let mut out = Writer::new(File::create(&path).unwrap(), header).unwrap();
    let mmap = (
        record::MMAP,
        vec![BOTH_IDS, CODE, 4096, 0, u64::from_le_bytes(*b"//anon\0\0")],
    );
    for (kind, body) in [&mmap].into_iter().chain(records) {
        let header = u64::from(*kind) | 2 << 32 | (8 + 8 * body.len() as u64) << 48;
        out.copy(bytemuck::cast_slice(&[&[header], &body[..]].concat()))
            .unwrap();
    }
    out.finish().unwrap();
    read_bytes(directory.path(), &fs::read(path).unwrap()).unwrap()
}

const BOTH_IDS: u64 = PID.0 as u64 * ((1 << 32) + 1);

/// A sample in the function `leaf`.
fn made(id: u64, leaf: u64, period: u64, more: &[u64]) -> (u32, Vec<u64>) {
    (
        record::SAMPLE,
        [&[CODE + 256 * leaf, BOTH_IDS, SECOND, id, period], more].concat(),
    )
}

/// The weights of each event's samples, under its name.
fn periods(profile: &Profile) -> Vec<(&str, Vec<u64>)> {
    let of_event = |events: Events| {
        let samples = profile.samples(&Filter {
            events,
            ..Filter::default()
        });
        (
            events.name(profile.run()),
            samples.map(|it| it.weight).collect(),
        )
    };
    Events::of(profile.run())
        .into_iter()
        .map(of_event)
        .collect()
}

#[test]
fn each_event_that_has_samples_is_named_and_weighed_by_its_periods() {
    let records = [made(3, 0, 7, &[]), made(2, 0, 1, &[]), made(2, 1, 99, &[])];
    let profile = read_made(&[0, 1, 3], 0, |_| (), &records);
    assert_eq!(
        periods(&profile),
        [("instructions", vec![1, 99]), ("cache-misses", vec![7])]
    );
    assert_eq!(profile.select(&Filter::default()).total(), 100);
}

#[test]
fn a_leaders_sample_stands_for_each_member_that_has_moved_on() {
    let records = [
        made(1, 0, 5, &[2, 10, 1, 3, 2]),
        made(1, 0, 5, &[2, 25, 1, 3, 2]),
    ];
    let profile = read_made(
        &[0, 1],
        layout::field::READ,
        |attr| attr[32] = 0b1100,
        &records,
    );
    assert_eq!(
        periods(&profile),
        [("cycles", vec![10, 15]), ("instructions", vec![3])]
    );
}

#[test]
fn the_callers_are_in_the_branch_stack_only_if_that_holds_calls() {
    let branches = [2, CODE + 256, CODE + 512, 0, CODE, CODE + 256, 0];
    for (flags, expected) in [(8, &[Ok("f2"), Ok("f1"), Ok("f0")][..]), (0, &[Ok("f2")])] {
        let records = [made(1, 2, 1, &branches)];
        let profile = read_made(
            &[0],
            layout::field::BRANCH_STACK,
            |attr| attr[73] = flags,
            &records,
        );
        assert_eq!(stacks(&profile), [expected]);
    }
}

#[test]
fn a_deferred_call_chain_is_found_by_its_cookie_and_losses_count_once() {
    use layout::context::{USER, USER_DEFERRED};
    let records = [
        made(1, 2, 1, &[2, USER_DEFERRED, 77]),
        made(1, 3, 1, &[2, USER_DEFERRED, 78]),
        (
            record::CALLCHAIN_DEFERRED,
            vec![77, 3, USER, CODE + 512, CODE + 9],
        ),
        (record::LOST, vec![1, 12]),
        (record::LOST_SAMPLES, vec![10]),
    ];
    let profile = read_made(&[0], layout::field::CALLCHAIN, |_| (), &records);
    assert_eq!(stacks(&profile), [&[Ok("f2"), Ok("f0")][..], &[Ok("f3")]]);
    assert_eq!(
        (
            profile.status().lost.samples,
            profile.status().lost.side_band
        ),
        (10, 2)
    );
}
