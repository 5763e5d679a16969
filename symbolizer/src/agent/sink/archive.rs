//! The finished files of a series: which are kept, and the late names that they are still owed.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::PathBuf;

use crate::profile::{Correction, Record};
use crate::recording::Writer;
use crate::units::Timestamp;

/// Without a cap, older files than these are forgotten, and get no more names.
const REMEMBERED: usize = 10_000;

/// Tells a file as it was left from one that has since been changed or replaced.
#[derive(PartialEq)]
struct Stamp {
    file: (u64, u64),
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            file: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

pub(super) fn overlap(one: &RangeInclusive<Timestamp>, other: &RangeInclusive<Timestamp>) -> bool {
    one.start().max(other.start()) <= one.end().min(other.end())
}

struct Finished {
    path: PathBuf,
    stamp: Stamp,
    symbols: usize,
    sampled: RangeInclusive<Timestamp>,
    owed: Vec<Correction>,
}

/// Ends a file, and returns its stamp and how many symbols it defines.
fn finish(writer: Writer<File>) -> io::Result<(Stamp, usize)> {
    let symbols = writer.symbols_written();
    Ok((Stamp::of(&writer.finish()?.metadata()?), symbols))
}

impl Finished {
    fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|now| Stamp::of(&now) == self.stamp)
    }

    fn amend(&mut self) -> io::Result<()> {
        let owed = std::mem::take(&mut self.owed);
        if owed.is_empty() || !self.is_in_place() {
            return Ok(());
        }
        // The directory may be another user's, so the open file is checked too.
        let file = OpenOptions::new()
            .append(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(&self.path);
        let is_it = |file: &File| file.metadata().is_ok_and(|it| Stamp::of(&it) == self.stamp);
        let Some(file) = file.ok().filter(is_it) else {
            return Ok(());
        };
        let mut writer = Writer::append(file, self.stamp.size, self.symbols)?;
        for correction in owed {
            writer.write(&Record::Correction(correction))?;
        }
        (self.stamp, self.symbols) = finish(writer)?;
        Ok(())
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Archive {
    files: VecDeque<Finished>,
    pub deleted: usize,
}

impl Archive {
    pub(super) fn add(
        &mut self,
        path: PathBuf,
        writer: Writer<File>,
        sampled: RangeInclusive<Timestamp>,
    ) -> io::Result<()> {
        let (stamp, symbols) = finish(writer)?;
        self.files.push_back(Finished {
            path,
            stamp,
            symbols,
            sampled,
            owed: Vec::new(),
        });
        Ok(())
    }

    pub(super) fn correct(&mut self, correction: &Correction) {
        for file in &mut self.files {
            if overlap(&file.sampled, &correction.during) {
                file.owed.push(correction.clone());
            }
        }
    }

    /// Appends the late names, then deletes the oldest files until the rest are within the limits.
    /// The newest stays if `keeps_last`. Returns the bytes that are left.
    pub(super) fn settle(&mut self, files: usize, bytes: u64, keeps_last: bool) -> io::Result<u64> {
        self.files.iter_mut().try_for_each(Finished::amend)?;
        let mut total = self.bytes();
        if self.files.len() > files || total > bytes {
            // What has been taken away needs no room.
            self.files.retain(Finished::is_in_place);
            total = self.bytes();
        }
        while (self.files.len() > files || total > bytes)
            && self.files.len() > usize::from(keeps_last)
            && let Some(oldest) = self.files.pop_front()
        {
            total -= oldest.stamp.size;
            match fs::remove_file(&oldest.path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.deleted += 1,
            }
        }
        Ok(total)
    }

    /// Bounds the memory of a run that deletes nothing.
    pub(super) fn forget_oldest(&mut self) {
        self.files
            .drain(..self.files.len().saturating_sub(REMEMBERED));
    }

    fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.stamp.size).sum()
    }
}
