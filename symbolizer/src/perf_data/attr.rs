//! The description of one event, which says what its records hold.

use super::layout::{field, u64_at};

const MIN_ATTR_SIZE: usize = 64;

const HARDWARE: u32 = 0;
const CYCLES: u32 = 0;
const REFERENCE_CYCLES: u32 = 9;
const SOFTWARE: u32 = 1;
const HARDWARE_CACHE: u32 = 3;
/// Whether user, kernel or hypervisor time is left out.
const EXCLUSIONS: u64 = 0b111 << 4;
const USES_FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USES_CLOCK: u64 = 1 << 25;
const SECOND: u64 = 1_000_000_000;

/// perf's names for its generic events, by number.
const HARDWARE_NAMES: &str = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles";
const SOFTWARE_NAMES: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults major-faults alignment-faults emulation-faults dummy";

/// The same for attrs that count the same thing.
pub(super) type Identity = [u64; 4];

/// One event that was recorded: a `perf_event_attr`, and the ids that its records carry.
#[derive(Clone, Debug)]
pub(crate) struct Attr {
    pub(super) bytes: Vec<u8>,
    pub(super) ids: Vec<u64>,
}

impl Attr {
    /// `cpu-clock` on `CLOCK_MONOTONIC`, whose samples have a call chain.
    pub(crate) fn cpu_clock(frequency: u32) -> Self {
        let mut words = [0; 14];
        words[0] = u64::from(SOFTWARE) | (size_of_val(&words) as u64) << 32;
        words[2] = frequency.max(1).into();
        words[3] = field::IP | field::TID | field::TIME | field::PERIOD | field::CALLCHAIN;
        words[5] = USES_FREQUENCY | SAMPLE_ID_ALL | USES_CLOCK;
        words[11] = (libc::CLOCK_MONOTONIC as u64) << 32;
        Self {
            bytes: words.map(u64::to_le_bytes).concat(),
            ids: Vec::new(),
        }
    }

    pub(super) fn new(bytes: &[u8], ids: &[u8]) -> Option<Self> {
        let ids = ids.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        (bytes.len() >= MIN_ATTR_SIZE).then(|| Self {
            bytes: bytes.to_vec(),
            ids: ids.collect(),
        })
    }

    /// Zero for a field that this version of the struct lacks.
    fn word(&self, position: usize) -> u64 {
        u64_at(&self.bytes, position * 8).unwrap_or(0)
    }

    fn event_type(&self) -> (u32, u32) {
        (self.word(0) as u32, self.word(1) as u32)
    }

    pub(super) fn identity(&self) -> Identity {
        let (kind, number) = self.event_type();
        // On a CPU with two kinds of core, two attrs count each thing, and differ in the upper half.
        let config = match kind {
            HARDWARE | HARDWARE_CACHE => number.into(),
            _ => self.word(1),
        };
        [kind.into(), config, self.word(7), self.word(5) & EXCLUSIONS]
    }

    /// For a file that gives none.
    pub(super) fn name(&self) -> String {
        let (kind, number) = self.event_type();
        let names = match kind {
            HARDWARE => HARDWARE_NAMES,
            SOFTWARE => SOFTWARE_NAMES,
            _ => "",
        };
        let name = names.split_whitespace().nth(number as usize);
        name.map_or_else(|| format!("event-{kind}-{:#x}", self.word(1)), Into::into)
    }

    /// That of a sample which gives none.
    pub(super) fn period(&self) -> u64 {
        match self.word(5) & USES_FREQUENCY {
            0 => self.word(2),
            _ => 1,
        }
    }

    pub(crate) fn has(&self, fields: u64) -> bool {
        self.word(3) & fields != 0
    }

    /// How many of these fields a sample has.
    pub(super) fn count(&self, fields: u64) -> usize {
        (self.word(3) & fields).count_ones() as usize
    }

    /// Whether records other than samples end in some of a sample's fields.
    pub(super) fn has_trailer(&self) -> bool {
        self.word(5) & SAMPLE_ID_ALL != 0
    }

    pub(super) fn read_format(&self) -> u64 {
        self.word(4)
    }

    pub(super) fn branch_format(&self) -> u64 {
        self.word(9)
    }

    pub(super) fn user_registers(&self) -> u64 {
        self.word(10)
    }

    /// `None` for perf's own clock.
    pub(super) fn clock(&self) -> Option<i32> {
        (self.word(5) & USES_CLOCK != 0).then(|| (self.word(11) >> 32) as i32)
    }

    /// Samples for each second of CPU time, or 0 for an event that does not measure time.
    pub(super) fn frequency(&self) -> u32 {
        let uses_frequency = self.word(5) & USES_FREQUENCY != 0;
        let frequency = match self.event_type() {
            (SOFTWARE, 0 | 1) | (HARDWARE, CYCLES | REFERENCE_CYCLES) if uses_frequency => {
                self.word(2)
            }
            // The two clocks count nanoseconds.
            (SOFTWARE, 0 | 1) => SECOND.checked_div(self.word(2)).unwrap_or(0),
            _ => 0,
        };
        frequency.try_into().unwrap_or(0)
    }
}

#[cfg(test)]
#[test]
fn only_an_event_that_measures_time_has_a_frequency() {
    let frequency = |kind: u32, config: u8| {
        let mut attr = Attr::cpu_clock(4000);
        (attr.bytes[0], attr.bytes[8]) = (kind as u8, config);
        attr.frequency()
    };
    let (cycles, cache_misses, page_faults) = (
        frequency(HARDWARE, 0),
        frequency(HARDWARE, 3),
        frequency(SOFTWARE, 2),
    );
    assert_eq!([cycles, cache_misses, page_faults], [4000, 0, 0]);
}
