//! Dates buffered lines by how full their writer's buffer was seen to be.
//!
//! Each sample carries the buffer's write pointer, so a line falls between two samples, and no
//! sample is in doubt as to whether it came before or after.

use crate::units::{Timestamp, Window};

/// At `time`, the file and the buffer together held `position` bytes.
#[derive(Clone, Copy, Debug)]
struct Mark {
    time: Timestamp,
    position: u64,
}

/// The marks since the last flush. Neither times nor positions go down.
#[derive(Debug, Default)]
pub(super) struct Marks(Vec<Mark>);

impl Marks {
    pub(super) fn add(&mut self, time: Timestamp, position: u64) {
        // A mark that is too high was taken between a flush and the reset of the pointer.
        while self
            .0
            .pop_if(|last| last.position > position || last.time > time)
            .is_some()
        {}
        // Of a run of equal positions, only the ends matter.
        if self
            .0
            .last_chunk::<2>()
            .is_some_and(|last| last[0].position == position)
        {
            self.0.pop();
        }
        self.0.push(Mark { time, position });
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn last_position(&self) -> Option<u64> {
        self.0.last().map(|mark| mark.position)
    }

    /// When the line that ends at `end` was made, given that it was within `bounds`, or `None` if
    /// it was never seen in the buffer.
    pub(super) fn seen(&self, end: u64, bounds: Window) -> Option<Window> {
        let with_it = self.0.iter().find(|mark| mark.position >= end)?;
        Some(self.narrow(
            end,
            Window::between(bounds.earliest, with_it.time.min(bounds.latest)),
        ))
    }

    /// `bounds`, less the time in which the line that ends at `end` was seen not to be there.
    pub(super) fn narrow(&self, end: u64, bounds: Window) -> Window {
        let without_it = self.0[..self.0.partition_point(|mark| mark.position < end)].last();
        Window::between(
            without_it.map_or(bounds.earliest, |mark| mark.time.max(bounds.earliest)),
            bounds.latest,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_dates_from_between_two_samples() {
        let mut marks = Marks::default();
        for (time, position) in [
            (1, 4096),
            (2, 0),
            (3, 0),
            (4, 0),
            (5, 30),
            (6, 30),
            (7, 30),
            (8, 60),
        ] {
            marks.add(Timestamp(time), position);
        }
        let bounds = Window::between(Timestamp(0), Timestamp(99));
        let seen = |end| {
            marks
                .seen(end, bounds)
                .map(|window| (window.earliest.0, window.latest.0))
        };
        assert_eq!(
            [seen(30), seen(60), seen(90)],
            [Some((4, 5)), Some((7, 8)), None]
        );
        assert_eq!(marks.narrow(90, bounds).earliest, Timestamp(8));
    }
}
