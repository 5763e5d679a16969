//! The times that `--from` and `--to` take.

use std::ops::Range;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

const DAY: u64 = 24 * 60 * 60 * 1_000_000_000;
const SWAPPED: &str = "--from must come before --to";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Moment {
    Exact(Timestamp),
    Local(DateTime),
    /// Its day is the one on which the files have it.
    OfDay(Time),
    /// It is negative.
    FromNow(Span),
}

pub(crate) fn parse(text: &str) -> Result<Moment, &'static str> {
    let is_time_of_day = text.find(':').is_some_and(|at| at <= 2);
    let moment = match text.starts_with('-') {
        true => text.parse().map(Moment::FromNow),
        false if is_time_of_day => {
            let time =
                Time::strptime("%H:%M", text).or_else(|_| Time::strptime("%H:%M:%S%.f", text));
            time.map(Moment::OfDay)
        }
        false => text
            .parse()
            .map(Moment::Exact)
            .or_else(|_| text.parse().map(Moment::Local)),
    };
    moment.or(Err(
        "give a time such as 03:10, \"2026-12-27 03:10:05\", 2026-12-27T03:10:05Z or -15m",
    ))
}

/// From one moment up to another.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Period {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
}

fn nanoseconds(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

impl Moment {
    /// All that it can mean for files that cover so much, in order.
    fn readings(self, covered: &Range<u64>, zone: &TimeZone, now: Timestamp) -> Vec<u64> {
        let local = |time: DateTime| {
            // When clocks go back, an hour comes twice.
            let either = zone.to_ambiguous_timestamp(time);
            [either.earlier(), either.later()].into_iter().flatten()
        };
        let day = |unix_ns: u64| {
            let time = Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
            zone.to_datetime(time).date()
        };
        let times: Vec<_> = match self {
            Self::Exact(time) => vec![time],
            Self::Local(time) => local(time).collect(),
            Self::OfDay(time) => {
                let (first, last) = (day(covered.start), day(covered.end));
                let days = first
                    .yesterday()
                    .unwrap_or(first)
                    .series(Span::new().days(1));
                let days = days.take_while(|&day| day <= last.tomorrow().unwrap_or(last));
                days.flat_map(|day| local(day.to_datetime(time))).collect()
            }
            Self::FromNow(span) => {
                let time = now.to_zoned_datetime(zone.clone()).saturating_add(span);
                vec![time.timestamp()]
            }
        };
        let mut readings: Vec<_> = times.into_iter().map(nanoseconds).collect();
        readings.dedup();
        readings
    }
}

impl Period {
    pub(crate) fn is_set(self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// The reading that meets `covered`, or else the nearest. Times are nanoseconds since 1970.
    pub(crate) fn resolve(
        self,
        covered: &Range<u64>,
        zone: &TimeZone,
        now: Timestamp,
    ) -> Result<Range<u64>, &'static str> {
        let [from, to] = [self.from, self.to].map(|it| Some(it?.readings(covered, zone, now)));
        // Each reading has the part of it that says where it lies: an open end does not.
        let readings: Vec<(Range<u64>, Range<u64>)> = match (from, to) {
            (None, None) => return Ok(0..u64::MAX),
            (Some(from), None) => from.into_iter().map(|at| (at..u64::MAX, at..at)).collect(),
            (None, Some(to)) => to.into_iter().map(|at| (0..at.max(1), at..at)).collect(),
            (Some(from), Some(to)) => {
                let pairs = from
                    .into_iter()
                    .filter_map(|start| Some(start..to.iter().copied().find(|&end| end > start)?));
                let mut pairs: Vec<_> = pairs.map(|it| (it.clone(), it)).collect();
                if matches!(self.from, Some(Moment::OfDay(_))) {
                    // Of the starts that lead to one end, the last is meant.
                    pairs.reverse();
                    pairs.dedup_by_key(|(it, _)| it.end);
                }
                pairs
            }
        };
        let distance = |it: &Range<u64>| {
            (covered.start.saturating_sub(it.end)).max(it.start.saturating_sub(covered.end))
        };
        if readings.iter().filter(|it| distance(&it.1) == 0).count() > 1 {
            let is_swapped = matches!((self.from, self.to), (Some(Moment::OfDay(from)), Some(Moment::OfDay(to))) if to <= from);
            return Err(
                match is_swapped && covered.end.saturating_sub(covered.start) < DAY {
                    true => SWAPPED,
                    false => {
                        "the files have that time more than once, so give its date, or its date and zone"
                    }
                },
            );
        }
        let nearest = readings.into_iter().min_by_key(|it| distance(&it.1));
        Ok(nearest.ok_or(SWAPPED)?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Berlin's clocks go back at 01:00 UTC on 2026-10-25.
    fn resolved(from: &str, to: &str, covered: [&str; 2]) -> Result<String, &'static str> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let [start, end] = covered.map(|it| format!("2026-{it}Z").parse::<Timestamp>().unwrap());
        let [from, to] = [from, to].map(|it| (!it.is_empty()).then(|| parse(it).unwrap()));
        let range =
            Period { from, to }.resolve(&(nanoseconds(start)..nanoseconds(end)), &zone, end)?;
        let show = |ns: u64| match ns {
            0 | u64::MAX => String::new(),
            _ => Timestamp::from_nanosecond(ns.into())
                .unwrap()
                .strftime("%d %T")
                .to_string(),
        };
        Ok(format!("{}..{}", show(range.start), show(range.end)))
    }

    const NIGHT: [&str; 2] = ["12-26T20:00", "12-27T08:00"];

    #[test]
    fn a_time_is_local_unless_it_has_a_zone() {
        for (from, to, expected) in [
            ("03:10", "3:15:30", "27 02:10:00..27 02:15:30"),
            ("23:50", "00:10", "26 22:50:00..26 23:10:00"),
            ("2026-12-27 03:10:05", "", "27 02:10:05.."),
            ("", "2026-12-27T03:10:05-01:00", "..27 04:10:05"),
            ("2026-12-27", "01:00", "26 23:00:00..27 00:00:00"),
            ("-15m", "", "27 07:45:00.."),
            ("20:59", "", "26 19:59:00.."),
            ("", "09:30", "..27 08:30:00"),
        ] {
            assert_eq!(resolved(from, to, NIGHT).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_time_that_comes_twice_is_refused() {
        let days = ["12-25T00:00", "12-27T08:00"];
        let autumn = ["10-24T22:00", "10-25T06:00"];
        for (from, covered) in [
            ("03:10", days),
            ("02:30", autumn),
            ("2026-10-25 02:30", autumn),
        ] {
            assert!(
                resolved(from, "", covered)
                    .unwrap_err()
                    .contains("more than once")
            );
        }
        assert!(resolved("02:10", "02:20", autumn).is_err());
        for (from, to) in [("-5m", "-10m"), ("03:15", "03:10")] {
            assert_eq!(resolved(from, to, NIGHT), Err(SWAPPED));
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for bad in ["", "15m", "25:00", "3", "yesterday", "-", "2026-13-01"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
