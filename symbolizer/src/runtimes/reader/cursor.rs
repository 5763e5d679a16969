//! Finds the sampler's record of a frame.

use super::Sampled;
use crate::event::CapturedFrame;
use crate::profile::Reason;

/// The record that was asked for last. They come in the order of the stack, and so do the questions.
#[derive(Debug, Default)]
pub(crate) struct Cursor(usize);

impl Cursor {
    pub(crate) fn find(
        &mut self,
        sample: Sampled<'_>,
        is_it: impl Fn(&CapturedFrame) -> bool,
    ) -> Result<CapturedFrame, Reason> {
        let records = &sample.capture.ok_or(Reason::NotCaptured)?.frames;
        let start = self.0.min(records.len());
        let mut order = (start..records.len()).chain(0..start);
        self.0 = order
            .find(|&at| is_it(&records[at]))
            .ok_or(Reason::UnreadableFrame)?;
        Ok(records[self.0])
    }
}
