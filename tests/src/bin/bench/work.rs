//! The programs that are profiled. Each prints one number.

use std::hint::black_box;
use std::os::unix::fs::FileExt as _;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use jitsym_tests::Lab;

const WARM_UP: Duration = Duration::from_millis(700);
const SPIN: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub(crate) enum Work {
    /// The seconds since 1970
    Now,
    /// The percentage by which interruptions lengthen a loop
    Spin,
    /// The same, on 120 KiB of stack
    SpinDeep,
    /// The nanoseconds from one switch of threads to the next, with so many of work between
    Turns { busy: u64 },
}

impl Work {
    pub(crate) fn run(self) -> Result<()> {
        let number = match self {
            Self::Now => now()?,
            Self::Spin => spin_below(0),
            Self::SpinDeep => spin_below(120),
            Self::Turns { busy } => crate::switches::take_turns(Duration::from_nanos(busy))?,
        };
        println!("{number}");
        Ok(())
    }
}

pub(crate) fn now() -> Result<f64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64())
}

/// Spins below so many frames of about a kibibyte.
#[inline(never)]
fn spin_below(frames: usize) -> f64 {
    if frames == 0 {
        interruptions(WARM_UP);
        return interruptions(SPIN);
    }
    let frame = [0_u8; 1000];
    let result = spin_below(frames - 1);
    black_box(&frame);
    result
}

/// A turn of the loop only reads the clock, so one that takes over a microsecond was interrupted.
/// Unlike the time for a fixed task, this does not drift with the speed of the processor.
fn interruptions(length: Duration) -> f64 {
    let (start, mut last, mut lost) = (Instant::now(), Duration::ZERO, Duration::ZERO);
    while last < length {
        let now = start.elapsed();
        let turn = now - std::mem::replace(&mut last, now);
        if turn > Duration::from_micros(1) {
            lost += turn;
        }
    }
    100.0 * lost.div_duration_f64(last - lost)
}

/// The nanoseconds that `call` takes, in the median batch.
fn nanoseconds(mut call: impl FnMut()) -> f64 {
    const CALLS: u32 = 2000;
    let mut batches: [_; 201] = std::array::from_fn(|_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| call());
        start.elapsed()
    });
    batches.sort_unstable();
    batches[batches.len() / 2].as_nanos() as f64 / f64::from(CALLS)
}

/// The nanoseconds for a getppid, and for a write to a file in the lab and to one in /tmp itself.
pub(crate) fn syscalls(lab: &Lab) -> Result<[f64; 3]> {
    let write_in = |directory: &Path| {
        let file = tempfile::NamedTempFile::new_in(directory)?.into_parts();
        anyhow::Ok(nanoseconds(|| _ = black_box(file.0.write_at(b"x", 0))))
    };
    Ok([
        nanoseconds(|| _ = black_box(std::os::unix::process::parent_id())),
        write_in(&lab.path("."))?,
        write_in("/tmp".as_ref())?,
    ])
}
