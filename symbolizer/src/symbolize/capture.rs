//! Keeps the sampler capturing what each process's reader needs.

use std::sync::Arc;
use std::time::Duration;

use crate::event::{CaptureRequest, RawSample, Stage};
use crate::runtimes::{Reader, Sampled};
use crate::units::{Pid, Timestamp};

/// A sample from longer than this after a request shows that the sampler does not have it.
const REPEAT_AFTER: Duration = Duration::from_millis(500);

/// Sets or withdraws the request for a pid. An error says why the kernel will not capture.
pub(crate) type Sampler =
    Arc<dyn Fn(Pid, Option<&CaptureRequest>) -> Result<(), String> + Send + Sync>;

/// One process's reader, and what the sampler has been asked for it.
///
/// The sampler knows only pids. It hands a request on at a fork and drops it at an exec, but a request
/// can cross either. So each sample says which request it answers, and a wrong one is put right.
#[derive(Default)]
pub(super) struct Capturing {
    pub reader: Option<Box<dyn Reader>>,
    /// That of the reader's request, or zero.
    serial: u32,
    /// The time of the sample that last led to a request.
    asked: Option<Timestamp>,
    is_refused: bool,
    /// The reader has had a preview of the samples that wait, up to this time.
    pub previewed_until: Timestamp,
}

impl Capturing {
    pub(super) fn of(reader: Option<Box<dyn Reader>>) -> Self {
        let request = reader.as_ref().and_then(|reader| reader.request());
        Self {
            reader,
            serial: request.map_or(0, |request| request.serial()),
            ..Self::default()
        }
    }

    pub(super) fn fork(&self) -> Self {
        Self::of(self.reader.as_ref().map(|reader| reader.fork()))
    }

    /// Passes the reader's request on. Only the first refusal is an error.
    pub(super) fn ask(&mut self, sampler: &Sampler, pid: Pid) -> Result<(), String> {
        let request = self.reader.as_ref().and_then(|reader| reader.request());
        let outcome = sampler(pid, request.as_ref());
        let was_refused = std::mem::replace(&mut self.is_refused, outcome.is_err());
        if was_refused { Ok(()) } else { outcome }
    }

    /// Whether `sample` shows that the sampler must be asked again.
    pub(super) fn is_due(&mut self, time: Timestamp, sample: &RawSample) -> bool {
        let serial = sample.capture.as_ref().map_or(0, |capture| capture.request);
        let is_due = sample.user.is_some()
            && sample
                .long_wait
                .is_none_or(|it| it.stage != Stage::Unchanged)
            && serial != self.serial
            && self.asked.is_none_or(|asked| time > asked + REPEAT_AFTER);
        if is_due {
            self.asked = Some(time);
        }
        is_due
    }

    /// The reader, and what `sample` holds for it. `pid` is from the process's own namespace.
    pub(super) fn reader_for<'a>(
        &'a mut self,
        (pid, time): (Pid, Timestamp),
        sample: &'a RawSample,
        has_files: bool,
    ) -> Option<(&'a mut Box<dyn Reader>, Sampled<'a>)> {
        let capture = sample.capture.as_ref();
        let sampled = Sampled {
            time,
            pid,
            capture: capture.filter(|it| it.request == self.serial),
            user: sample.user.as_ref()?,
            tid: sample.tid,
            has_files,
            is_refused: self.is_refused,
        };
        Some((self.reader.as_mut()?, sampled))
    }

    /// Whether a reader that is further on would be news.
    pub(super) fn lacks_request(&self) -> bool {
        self.serial == 0
    }
}
