//! Reads a finished JIT file from start to end, in little memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use indicatif::ProgressBar;

use crate::formats::Damage;
use crate::formats::jitdump::{Header, Item, Parser, Record};
use crate::formats::pairing::{Pairer, Pairing};

const CHUNK_SIZE: usize = 256 << 10;

/// The stretches of a file that were skipped.
#[derive(Default)]
pub(crate) struct Losses {
    first: Option<Damage>,
    pub count: u64,
}

impl Losses {
    pub(super) fn note(&mut self, damage: Damage) {
        self.first.get_or_insert(damage);
        self.count += 1;
    }

    pub(crate) fn warning(&self, path: &Path) -> Option<String> {
        let (path, first) = (path.display(), self.first?);
        let more = match self.count - 1 {
            0 => String::new(),
            more => format!(", and in {more} more places"),
        };
        Some(format!(
            "{path} is damaged at byte {} ({first}){more}; what is whole was used",
            first.offset
        ))
    }
}

/// Passes on the bytes that the file has now, and returns their number.
pub(super) fn for_each_chunk(
    file: &File,
    progress: &ProgressBar,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<u64> {
    let (size, mut offset) = (file.metadata()?.len(), 0);
    let mut chunk = vec![0; size.min(CHUNK_SIZE as u64) as usize];
    progress.inc_length(size);
    while offset < size
        && let length @ 1.. = file.read_at(&mut chunk, offset)?
    {
        visit(&chunk[..length])?;
        offset += length as u64;
        progress.inc(length as u64);
    }
    Ok(offset)
}

/// Visits a jitdump's records until one fails.
pub(crate) fn for_each_record(
    file: &File,
    progress: &ProgressBar,
    mut visit: impl FnMut(&Header, &Record<'_>, Pairing) -> io::Result<()>,
) -> io::Result<Losses> {
    let (mut parser, mut pairer) = (Parser::new(), Pairer::default());
    let (mut header, mut losses) = (Header::default(), Losses::default());
    let mut take = |item: Item<'_>, outcome: &mut io::Result<()>| match item {
        _ if outcome.is_err() => {}
        Item::Header(found) => header = found,
        Item::Damage(damage) => losses.note(damage),
        Item::Record(record) => *outcome = visit(&header, &record, pairer.push(&record)),
    };
    for_each_chunk(file, progress, |chunk| {
        let mut outcome = Ok(());
        parser.feed(chunk, |item| take(item, &mut outcome));
        outcome
    })?;
    let mut outcome = Ok(());
    parser.finish(|item| take(item, &mut outcome));
    outcome.map(|()| losses)
}
