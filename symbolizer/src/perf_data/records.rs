//! Reads a perf.data's records in time order.
//!
//! perf writes each CPU's buffer in turn, and marks the end of every round. No record is older
//! than the newest of two rounds before, so only two rounds are held.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek as _, SeekFrom};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use indicatif::ProgressBar;
use zstd::stream::raw::{Decoder, Operation as _};

use super::attr::Attr;
use super::header::{Extent, Header};
use super::layout::{Fields, RECORD_HEADER_SIZE, feature, field, record, u64_at};
use crate::units::Timestamp;

const BUFFER_SIZE: usize = 256 << 10;
/// A round that is larger than this is sorted in parts.
const MAX_HELD: usize = 512 << 20;

pub(crate) struct PerfData {
    pub header: Header,
    pub(super) file: File,
    /// Where the file is. `None` for standard input.
    pub(super) directory: Option<PathBuf>,
    extent: Extent,
    attr_of_id: HashMap<u64, usize>,
}

pub(crate) struct RawRecord<'a> {
    pub(super) kind: u32,
    pub(super) misc: u16,
    /// In a file without times, its position.
    pub time: Timestamp,
    pub attr: &'a Attr,
    /// With the header.
    pub bytes: Vec<u8>,
}

impl RawRecord<'_> {
    pub(super) fn body(&self) -> Fields<'_> {
        Fields(&self.bytes[RECORD_HEADER_SIZE..])
    }
}

impl PerfData {
    pub(crate) fn open(file: File, directory: Option<&Path>) -> anyhow::Result<Self> {
        let (header, extent) = Header::read(&file)?;
        // `--kcore` makes a directory too, and keeps all the records in one file.
        let has_parts =
            directory.is_none_or(|it| !it.join("kcore_dir").exists() || it.join("data.0").exists());
        anyhow::ensure!(
            !(has_parts && header.features.contains_key(&feature::DIR_FORMAT)),
            "this is one part of a perf.data directory; name the directory, or record without --threads"
        );
        let attrs = header.attrs.iter().enumerate();
        let ids = attrs.flat_map(|(position, attr)| attr.ids.iter().map(move |&id| (id, position)));
        Ok(Self {
            attr_of_id: ids.collect(),
            header,
            file,
            directory: directory.map(Path::to_owned),
            extent,
        })
    }

    /// How far one pass moves a progress bar.
    pub(crate) fn size(&self) -> u64 {
        self.extent.records.end - self.extent.records.start
    }

    /// Visits every whole record, and tells whether that was all there should be. Each pass gives
    /// the same sequence.
    pub(crate) fn for_each<'a>(
        &'a self,
        progress: &ProgressBar,
        visit: impl FnMut(&RawRecord<'a>) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut file = &self.file;
        file.seek(SeekFrom::Start(self.extent.records.start))?;
        let mut input =
            BufReader::with_capacity(BUFFER_SIZE, progress.wrap_read(file)).take(self.size());
        let mut sorter = Sorter {
            data: self,
            visit,
            held: Vec::new(),
            held_bytes: 0,
            last: Timestamp::ORIGIN,
            newest: [Timestamp::ORIGIN; 2],
        };
        let mut inflater = None;
        let is_whole = loop {
            if input.limit() == 0 {
                break true;
            }
            let Some(bytes) = next_record(&mut input)? else {
                break false;
            };
            let mut fields = Fields(&bytes);
            let compressed = match fields.record_header().map(|header| header.0) {
                Some(record::COMPRESSED) => Some(fields.0),
                Some(record::COMPRESSED2) => fields.u64().and_then(|size| fields.bytes(size)),
                // The hardware trace itself follows the record.
                Some(record::AUXTRACE) => {
                    let trace = &mut input.by_ref().take(fields.u64().unwrap_or(0));
                    io::copy(trace, &mut io::sink())?;
                    continue;
                }
                _ => {
                    sorter.push(bytes)?;
                    continue;
                }
            };
            let inflater = match &mut inflater {
                Some(inflater) => inflater,
                empty => empty.insert(Inflater::new()?),
            };
            if !inflater.feed(compressed.unwrap_or_default(), |bytes| sorter.push(bytes))? {
                break false;
            }
        };
        sorter.release(Timestamp::NEVER)?;
        Ok(is_whole && !self.extent.is_cut)
    }

    /// The event that a record belongs to. All events put their id in the same place.
    fn attr_of(&self, kind: u32, body: &[u8]) -> &Attr {
        let first = &self.header.attrs[0];
        let id = || match (kind == record::SAMPLE, first.has(field::IDENTIFIER)) {
            (true, true) => u64_at(body, 0),
            (false, true) => word_from_end(body, 1),
            _ if !first.has(field::ID) => None,
            (true, false) => {
                let before = field::IP | field::TID | field::TIME | field::ADDR;
                u64_at(body, first.count(before) * 8)
            }
            (false, false) => word_from_end(body, 1 + first.count(field::STREAM_ID | field::CPU)),
        };
        id().and_then(|id| self.attr_with(id)).unwrap_or(first)
    }

    pub(super) fn attr_with(&self, id: u64) -> Option<&Attr> {
        Some(&self.header.attrs[*self.attr_of_id.get(&id)?])
    }
}

fn word_from_end(body: &[u8], words: usize) -> Option<u64> {
    u64_at(body, body.len().checked_sub(words * 8)?)
}

fn time_of(kind: u32, body: &[u8], attr: &Attr) -> Option<u64> {
    if kind == record::SAMPLE {
        u64_at(
            body,
            attr.count(field::IDENTIFIER | field::IP | field::TID) * 8,
        )
    } else if attr.has_trailer() {
        let after = field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;
        word_from_end(body, 1 + attr.count(after))
    } else {
        None
    }
}

/// `None` if the input ends inside a record, or has none here.
fn next_record(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut fill = |buffer: &mut [u8]| match input.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        outcome => outcome.map(|()| true),
    };
    let mut header = [0; RECORD_HEADER_SIZE];
    let size = fill(&mut header)?.then(|| Fields(&header).record_header());
    let Some((_, _, size)) = size.flatten() else {
        return Ok(None);
    };
    let mut bytes = vec![0; size];
    bytes[..RECORD_HEADER_SIZE].copy_from_slice(&header);
    Ok(fill(&mut bytes[RECORD_HEADER_SIZE..])?.then_some(bytes))
}

struct Sorter<'a, V> {
    data: &'a PerfData,
    visit: V,
    held: Vec<RawRecord<'a>>,
    held_bytes: usize,
    last: Timestamp,
    /// The newest time by the end of the last round, and so far.
    newest: [Timestamp; 2],
}

impl<'a, V: FnMut(&RawRecord<'a>) -> io::Result<()>> Sorter<'a, V> {
    fn push(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let mut body = Fields(&bytes);
        let Some((kind, misc, size)) = body.record_header() else {
            return Ok(());
        };
        if kind == record::FINISHED_ROUND {
            let until = self.newest[0];
            self.newest[0] = self.newest[1];
            return self.release(until);
        }
        let attr = self.data.attr_of(kind, body.0);
        if !attr.has(field::TIME) {
            self.last = Timestamp(self.last.0.saturating_add(1));
        } else if kind < record::ATTR {
            self.last = time_of(kind, body.0, attr).map_or(self.last, Timestamp);
        }
        let time = self.last;
        let record = RawRecord {
            kind,
            misc,
            time,
            attr,
            bytes,
        };
        self.newest[1] = self.newest[1].max(time);
        self.held.push(record);
        self.held_bytes += size + size_of::<RawRecord<'_>>();
        if self.held_bytes > MAX_HELD {
            self.release(Timestamp::NEVER)?;
        }
        Ok(())
    }

    fn release(&mut self, until: Timestamp) -> io::Result<()> {
        self.held.sort_by_key(|record| record.time);
        let due = self.held.partition_point(|record| record.time <= until);
        self.held.drain(..due).try_for_each(|record| {
            self.held_bytes -= record.bytes.len() + size_of::<RawRecord<'_>>();
            (self.visit)(&record)
        })
    }
}

/// `perf record -z` writes one zstd stream, cut into records with no regard for those inside it.
struct Inflater {
    decoder: Decoder<'static>,
    chunk: Vec<u8>,
    pending: Vec<u8>,
}

impl Inflater {
    fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            chunk: vec![0; BUFFER_SIZE],
            pending: Vec::new(),
        })
    }

    /// Passes on the records that `input` completes, and tells whether the stream is sound.
    fn feed(
        &mut self,
        mut input: &[u8],
        mut found: impl FnMut(Vec<u8>) -> io::Result<()>,
    ) -> io::Result<bool> {
        loop {
            let Ok(step) = self.decoder.run_on_buffers(input, &mut self.chunk) else {
                return Ok(false);
            };
            input = &input[step.bytes_read..];
            self.pending.extend(&self.chunk[..step.bytes_written]);
            let mut rest = &self.pending[..];
            while rest.len() >= RECORD_HEADER_SIZE {
                let Some((_, _, size)) = Fields(rest).record_header() else {
                    return Ok(false);
                };
                let Some(record) = rest.split_off(..size) else {
                    break;
                };
                found(record.to_vec())?;
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if input.is_empty() && step.bytes_written < self.chunk.len() {
                return Ok(true);
            }
        }
    }
}
