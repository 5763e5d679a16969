//! Works out which clock a jitdump's records use, so that users set no option.

use std::time::Duration;

use crate::host::clock::TscScale;
use crate::units::Timestamp;

/// How far outside its bounds a true time may seem to be, through coarse clocks and conversion.
const TOLERANCE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Clock {
    Monotonic,
    Tsc,
    /// The times make no sense, and are not used.
    None,
}

#[derive(Clone, Debug, Default)]
pub(super) struct RecordClock {
    /// Chosen at the first record.
    clock: Option<Clock>,
    scale: Option<(TscScale, Timestamp)>,
    /// The last stamp, and a time by which the first record with it had been made.
    last: Option<(u64, Timestamp)>,
    pub declares_tsc: bool,
    /// How far the writer's monotonic clock is ahead of the kernel's, in nanoseconds.
    pub offset: i64,
}

impl RecordClock {
    /// Whether the times have proved to be other than the header says.
    pub(super) fn is_misdeclared(&self) -> bool {
        self.clock.is_some_and(|clock| clock != self.declared())
    }

    fn declared(&self) -> Clock {
        if self.declares_tsc {
            Clock::Tsc
        } else {
            Clock::Monotonic
        }
    }

    fn convert(&mut self, clock: Clock, raw: u64, near: Timestamp) -> Option<Timestamp> {
        match clock {
            Clock::Monotonic => raw
                .checked_add_signed(self.offset.checked_neg()?)
                .map(Timestamp),
            Clock::Tsc => {
                let fresh = self
                    .scale
                    .filter(|&(_, made_for)| near.since(made_for) < TOLERANCE);
                Some(
                    self.scale
                        .insert(fresh.unwrap_or_else(|| (TscScale::measure(), near)))
                        .0
                        .convert(raw),
                )
            }
            Clock::None => None,
        }
    }

    /// A record's time by the declared clock, whether or not that makes sense.
    pub(super) fn as_declared(&mut self, raw: u64, near: Timestamp) -> Option<Timestamp> {
        self.convert(self.declared(), raw, near)
    }

    /// Stops believing a clock that stands still, given a record made from `earliest` to `latest`.
    pub(super) fn check_running(&mut self, raw: u64, earliest: Timestamp, latest: Timestamp) {
        match self.last {
            Some((last, made)) if last == raw && earliest > made + TOLERANCE => {
                self.clock = Some(Clock::None)
            }
            Some((last, _)) if last == raw => {}
            _ => self.last = Some((raw, latest)),
        }
    }

    /// The time of a record that was made between `floor` and `ceiling`, or `None` if its stamp
    /// cannot be believed. After one such record, none is believed.
    pub(super) fn date(
        &mut self,
        raw: u64,
        floor: Timestamp,
        ceiling: Timestamp,
    ) -> Option<Timestamp> {
        let plausible = floor - TOLERANCE - ceiling.since(floor) / 1000..=ceiling + TOLERANCE;
        let attempt = |this: &mut Self, clock| {
            let time = this
                .convert(clock, raw, ceiling)
                .filter(|time| raw != 0 && plausible.contains(time));
            time.map(|time| (time, clock))
        };
        let found = match self.clock {
            Some(clock) => attempt(self, clock),
            // Nanoseconds taken for cycles can pass for an early time, so the later reading wins.
            None if self.declares_tsc => [Clock::Tsc, Clock::Monotonic]
                .into_iter()
                .filter_map(|clock| attempt(self, clock))
                .max_by_key(|found| found.0),
            None => attempt(self, Clock::Monotonic).or_else(|| attempt(self, Clock::Tsc)),
        };
        self.clock = Some(found.map_or(Clock::None, |(_, clock)| clock));
        // Code is in place before its record is stamped, so no record postdates its write.
        found.map(|(time, _)| time.min(ceiling).max(Timestamp(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::clock::now;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_time_namespace_is_taken_out() {
        let mut clock = RecordClock {
            offset: 100 * SECOND as i64,
            ..RecordClock::default()
        };
        assert_eq!(
            clock.date(105 * SECOND, Timestamp(SECOND), Timestamp(6 * SECOND)),
            Some(Timestamp(5 * SECOND))
        );
        assert!(!clock.is_misdeclared());
    }

    #[test]
    fn nanoseconds_under_a_tsc_flag_are_recognised() {
        let (mut clock, time) = (
            RecordClock {
                declares_tsc: true,
                ..RecordClock::default()
            },
            now(),
        );
        assert_eq!(clock.date(time.0, Timestamp::ORIGIN, time), Some(time));
        assert!(clock.is_misdeclared());
    }

    #[test]
    fn a_clock_that_stands_still_is_not_believed() {
        let (mut clock, stamp) = (RecordClock::default(), Timestamp(SECOND));
        let dates = [1, 2, 500].map(|later| {
            let written = stamp + Duration::from_millis(later);
            clock.check_running(stamp.0, written, written);
            clock.date(stamp.0, stamp, written)
        });
        assert_eq!(dates, [Some(stamp), Some(stamp), None]);
    }

    #[test]
    fn one_absurd_time_discredits_the_rest() {
        let (mut clock, time) = (RecordClock::default(), now());
        let mut date = |raw| clock.date(raw, time - Duration::from_secs(1), time);
        assert_eq!(
            [date(time.0), date(42), date(time.0)],
            [Some(time), None, None]
        );
    }
}
