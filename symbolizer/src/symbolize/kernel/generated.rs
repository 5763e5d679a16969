//! The eBPF programs and trampolines that have come or gone during the run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::event::KernelCode;
use crate::profile::{CodeKind, Reason, Symbol};
use crate::units::Timestamp;

#[derive(Default)]
pub(super) struct Generated {
    /// Each one and its lifetime, by its start and when it was heard of.
    code: BTreeMap<(u64, Timestamp), (Arc<Symbol>, Range<Timestamp>)>,
    longest: u64,
}

impl Generated {
    pub(super) fn len(&self) -> usize {
        self.code.len()
    }

    /// The keys of all that could overlap the addresses from `first` to `last`.
    fn near(&self, first: u64, last: u64) -> Range<(u64, Timestamp)> {
        (first.saturating_sub(self.longest), Timestamp::ORIGIN)..(last, Timestamp::NEVER)
    }

    pub(super) fn note(&mut self, time: Timestamp, code: KernelCode) {
        let (start, end) = (code.range.start.0, code.range.end.0);
        let mut is_known = false;
        for (_, (old, life)) in self.code.range_mut(self.near(start, end)) {
            if old.start < end && start < old.start + old.size {
                life.end = life.end.min(time);
                is_known = true;
            }
        }
        let life = match code.is_gone {
            true if is_known => return,
            true => Timestamp::ORIGIN..time,
            false => time..Timestamp::NEVER,
        };
        let symbol = Symbol::new(CodeKind::Kernel, code.name, start, end - start);
        self.longest = self.longest.max(symbol.size);
        self.code.insert((start, time), (Arc::new(symbol), life));
    }

    /// What was at `address` at `time`, or `None` if nothing has changed there.
    pub(super) fn find(
        &self,
        address: u64,
        time: Timestamp,
    ) -> Option<Result<Arc<Symbol>, Reason>> {
        let near = self.code.range(self.near(address, address));
        let mut holders = near
            .map(|(_, it)| it)
            .filter(|(it, _)| address - it.start < it.size)
            .peekable();
        holders.peek()?;
        let holder = holders.find(|(_, life)| life.contains(&time));
        Some(
            holder
                .map(|(it, _)| Arc::clone(it))
                .ok_or(Reason::NoKernelSymbol),
        )
    }

    /// Forgets the code that both came and went in `span`.
    pub(super) fn forget_within(&mut self, span: Range<Timestamp>) {
        self.code
            .retain(|_, (_, life)| life.start <= span.start || life.end >= span.end);
    }

    pub(super) fn forget_before(&mut self, time: Timestamp) {
        self.code.retain(|(_, heard), (_, life)| {
            *heard >= time || (time..Timestamp::NEVER).contains(&life.end)
        });
    }
}

#[cfg(test)]
#[test]
fn code_has_its_name_only_while_it_is_there() {
    let mut generated = Generated::default();
    let events = [
        (2, 0x800, "old", true),
        (4, 0x400, "a", false),
        (6, 0x400, "a", true),
        (8, 0x100, "b", false),
    ];
    for (time, size, name, is_gone) in events {
        let (range, name) = (crate::units::Address(0x1000).span(size), name.into());
        generated.note(
            Timestamp(time),
            KernelCode {
                range,
                name,
                is_gone,
            },
        );
    }
    let names = |generated: &Generated, address| {
        [1, 3, 5, 7, 9].map(|time| match generated.find(address, Timestamp(time)) {
            Some(Ok(symbol)) => symbol.name.to_string(),
            Some(Err(_)) => "none".into(),
            None => "listed".into(),
        })
    };
    assert_eq!(names(&generated, 0x1010), ["old", "none", "a", "none", "b"]);
    assert_eq!(
        names(&generated, 0x1200),
        ["old", "none", "a", "none", "none"]
    );
    assert_eq!(names(&generated, 0x1800), ["listed"; 5]);
    generated.forget_within(Timestamp(1)..Timestamp(9));
    assert_eq!(
        names(&generated, 0x1010),
        ["old", "none", "none", "none", "b"]
    );
}
