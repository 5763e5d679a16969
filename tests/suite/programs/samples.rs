//! Reads the user stacks that each profiler found, leaf first.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use jitsym_tests::Lab;
use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};

use super::frame::{Binaries, Frame};

/// Above this lie the keys of interpreted frames, the kernel, and the markers between the parts of a chain.
const USER_END: u64 = 1 << 61;

/// A sample with no user stack, as during an exec or an exit, is left out.
pub(super) type Stacks = Vec<Vec<Frame>>;

#[derive(Clone)]
struct Mapping {
    end: u64,
    path: Rc<str>,
    /// An address less its file offset.
    bias: u64,
}

/// The executable mappings of a process, by their starts.
#[derive(Clone, Default)]
struct AddressSpace(BTreeMap<u64, Mapping>);

impl AddressSpace {
    fn insert(&mut self, start: u64, mapping: Mapping) {
        let end = mapping.end;
        while let Some((&old_start, old)) = self.0.range(..end).next_back()
            && old.end > start
        {
            let old = old.clone();
            self.0.remove(&old_start);
            if old.end > end {
                self.0.insert(end, old.clone());
            }
            if old_start < start {
                self.0.insert(old_start, Mapping { end: start, ..old });
            }
        }
        self.0.insert(start, mapping);
    }

    /// The file and the offset in it.
    fn find(&self, address: u64) -> Option<(&str, u64)> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.end).then(|| (&*mapping.path, address.wrapping_sub(mapping.bias)))
    }
}

/// The memory that several lines of a perf map claim, as disjoint ranges in order. jitsym copies a map's
/// code after the sample, so a copy of such memory may show what came next, and is no evidence.
struct Reused(Vec<Range<u64>>);

impl Reused {
    fn of(lab: &Lab, pid: i32) -> Self {
        let mut cat = lab.command("cat");
        let map = lab.spawn(cat.arg(format!("/tmp/perf-{pid}.map"))).finish();
        let number = |it: &str| u64::from_str_radix(it.trim_start_matches("0x"), 16).ok();
        let range = |line: &str| {
            let mut fields = line.split(' ').map(number);
            let (start, size) = (fields.next()??, fields.next()??);
            Some((start, start + size))
        };
        let mut lines: Vec<_> = map.stdout.lines().filter_map(range).collect();
        lines.sort_unstable();
        let (mut reused, mut claimed, mut counted) = (Vec::new(), 0, 0);
        for (start, end) in lines {
            let overlap = start.max(counted)..end.min(claimed);
            if !overlap.is_empty() {
                counted = overlap.end;
                reused.push(overlap);
            }
            claimed = claimed.max(end);
        }
        Self(reused)
    }

    fn contains(&self, address: u64) -> bool {
        let next = self.0.partition_point(|range| range.end <= address);
        self.0.get(next).is_some_and(|it| it.contains(&address))
    }
}

enum Event {
    Fork { parent: i32 },
    Exec,
    Map { start: u64, mapping: Mapping },
    Sample(Vec<u64>),
}

/// The events of a perf.data, each with its time and pid.
fn events(path: &Path) -> Vec<(u64, i32, Event)> {
    let file = BufReader::new(File::open(path).expect("the perf.data exists"));
    let mut file = PerfFileReader::parse_file(file).expect("it is a perf.data");
    let mut events = Vec::new();
    while let Some(record) = (file.record_iter.next_record(&mut file.perf_file)).expect("a record")
    {
        let PerfFileRecord::EventRecord { record, .. } = record else {
            continue;
        };
        let (pid, event) = match record.parse().expect("the record is sound") {
            EventRecord::Fork(it) if it.pid != it.ppid => (it.pid, Event::Fork { parent: it.ppid }),
            EventRecord::Comm(it) if it.is_execve => (it.pid, Event::Exec),
            EventRecord::Mmap2(it) => {
                let start = it.address;
                let mapping = Mapping {
                    end: start.saturating_add(it.length),
                    path: String::from_utf8_lossy(&it.path.as_slice()).into(),
                    bias: start.wrapping_sub(it.page_offset),
                };
                (it.pid, Event::Map { start, mapping })
            }
            EventRecord::Sample(it) => {
                let chain = it.callchain.expect("a call chain");
                let chain = (0..chain.len()).filter_map(|index| chain.get(index));
                let user = chain.filter(|&address| address < USER_END);
                (it.pid.expect("a pid"), Event::Sample(user.collect()))
            }
            _ => continue,
        };
        events.push((record.timestamp().unwrap_or(0), pid, event));
    }
    events
}

/// jitsym's stacks in the processes that perf recorded, and the pids of those.
///
/// The addresses and the copies of JIT code come from jitsym's export. What was mapped at each
/// address comes from perf's own recording, so a mistake of jitsym's there cannot hide another.
pub(super) fn of_jitsym(lab: &Lab, binaries: &mut Binaries) -> (Stacks, BTreeSet<i32>) {
    let mut theirs = events(&lab.path("fp.data"));
    theirs.retain(|(.., event)| !matches!(event, Event::Sample(_)));
    theirs.sort_by_key(|&(time, ..)| time);
    let mut theirs = theirs.into_iter().peekable();
    let mut spaces = HashMap::<i32, AddressSpace>::new();
    let mut copies = HashMap::<i32, AddressSpace>::new();
    let mut reused = HashMap::new();
    let (mut stacks, mut pids) = (Vec::new(), BTreeSet::new());
    for (now, pid, event) in events(&lab.path("export/perf.data")) {
        while let Some((_, pid, event)) = theirs.next_if(|&(time, ..)| time <= now) {
            follow(&mut spaces, pid, event, binaries);
        }
        match (event, spaces.get(&pid)) {
            (Event::Map { start, mapping }, _) => {
                copies.entry(pid).or_default().insert(start, mapping);
            }
            (Event::Sample(addresses), Some(space)) if !addresses.is_empty() => {
                let copies = copies.entry(pid).or_default();
                let reused = reused.entry(pid).or_insert_with(|| Reused::of(lab, pid));
                let frame = |address| match locate(address, space, copies, binaries) {
                    Frame::Jit(_) if reused.contains(address) => Frame::Opaque,
                    frame => frame,
                };
                stacks.push(addresses.into_iter().map(frame).collect());
                pids.insert(pid);
            }
            _ => {}
        }
    }
    (stacks, pids)
}

fn follow(
    spaces: &mut HashMap<i32, AddressSpace>,
    pid: i32,
    event: Event,
    binaries: &mut Binaries,
) {
    match event {
        Event::Fork { parent } => {
            let inherited = spaces.get(&parent).cloned();
            spaces.extend(inherited.map(|space| (pid, space)));
        }
        // Until the new program is mapped, a sample still has the old one's registers.
        Event::Exec => drop(spaces.remove(&pid)),
        Event::Map { start, mapping } => {
            // A library with no samples can still define a name that others import.
            binaries.open(&mapping.path);
            spaces.entry(pid).or_default().insert(start, mapping);
        }
        Event::Sample(_) => {}
    }
}

fn locate(
    address: u64,
    space: &AddressSpace,
    copies: &AddressSpace,
    binaries: &mut Binaries,
) -> Frame {
    let Some((path, offset)) = space.find(address) else {
        return Frame::Stray(address);
    };
    if let Some(place) = binaries.place(path, offset) {
        return Frame::Native(place);
    }
    let copy = copies.find(address);
    let copy = copy.filter(|(path, _)| path.contains("/jitted-"));
    let place = copy.and_then(|(path, offset)| binaries.place(path, offset));
    place.map_or(Frame::Opaque, Frame::Jit)
}

/// The stacks that perf itself makes of the lab's file `data`, in the processes `pids`.
pub(super) fn of_perf(
    lab: &Lab,
    data: &str,
    pids: &BTreeSet<i32>,
    binaries: &mut Binaries,
) -> Stacks {
    let mut perf = lab.command("perf");
    perf.arg("--buildid-dir").arg(lab.path("build-ids"));
    perf.args("script --no-inline --max-stack 4096 -F pid,ip,dso -i".split(' '));
    let mut perf = lab.spawn(perf.arg(data).env("DEBUGINFOD_URLS", ""));
    let script = perf.finish().success().stdout;
    // A frame's line is `OFFSET (PATH)`.
    let mut frame = |line: &str| {
        let (offset, path) = line.trim().strip_suffix(')')?.split_once(" (")?;
        let offset = u64::from_str_radix(offset, 16).ok()?;
        let place = (offset < USER_END).then(|| binaries.place(path, offset))?;
        Some(place.map_or(Frame::Opaque, Frame::Native))
    };
    let is_wanted = |sample: &&str| {
        let pid = sample.split_whitespace().next();
        pid.is_some_and(|pid| pid.parse().is_ok_and(|pid| pids.contains(&pid)))
    };
    let samples = script.split("\n\n").filter(is_wanted);
    let stacks = samples.map(|sample| sample.lines().filter_map(&mut frame).collect::<Vec<_>>());
    stacks.filter(|stack| !stack.is_empty()).collect()
}
