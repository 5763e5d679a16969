//! Writes a perf.data whose records are already in time order.

use std::fs::File;
use std::io::{self, BufWriter, Seek as _, Write as _};

use super::attr::Attr;
use super::event::Mmap;
use super::header::{Header, MAGICS};
use super::layout::{FILE_HEADER_SIZE, RECORD_HEADER_SIZE, context, field, misc, record};
use super::stamp::Stamp;
use crate::units::{Address, Pid};

const BUFFER_SIZE: usize = 256 << 10;
/// A reader holds two rounds in memory.
const RECORDS_PER_ROUND: u64 = 4096;
/// As many as fit in a record.
const MAX_FRAMES: usize = 8000;

fn pair(low: Pid, high: Pid) -> u64 {
    u64::from(low.0) | u64::from(high.0) << 32
}

fn put_words(bytes: &mut Vec<u8>, words: impl IntoIterator<Item = u64>) {
    bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
}

pub(crate) struct Writer {
    out: BufWriter<File>,
    header: Header,
    /// The size of an entry in the table of events, and where that table and the records start.
    layout: [u64; 3],
    records: u64,
    scratch: Vec<u8>,
}

impl Writer {
    pub(crate) fn new(file: File, header: Header) -> io::Result<Self> {
        let mut start = vec![0; FILE_HEADER_SIZE as usize];
        let attr_size = header
            .attrs
            .iter()
            .map(|attr| attr.bytes.len())
            .max()
            .unwrap_or(0);
        let mut table = Vec::new();
        for attr in &header.attrs {
            let end = table.len() + attr_size;
            table.extend(&attr.bytes);
            table.resize(end, 0);
            put_words(&mut table, [start.len() as u64, attr.ids.len() as u64 * 8]);
            put_words(&mut start, attr.ids.iter().copied());
        }
        let layout = [attr_size + 16, start.len(), start.len() + table.len()];
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, file);
        out.write_all(&[start, table].concat())?;
        Ok(Self {
            out,
            header,
            layout: layout.map(|number| number as u64),
            records: 0,
            scratch: Vec::new(),
        })
    }

    /// Adds a record that is complete with its header.
    pub(crate) fn copy(&mut self, record: &[u8]) -> io::Result<()> {
        self.out.write_all(record)?;
        self.records += 1;
        if self.records.is_multiple_of(RECORDS_PER_ROUND) {
            self.finish_round()?;
        }
        Ok(())
    }

    fn finish_round(&mut self) -> io::Result<()> {
        let header = u64::from(record::FINISHED_ROUND) | (RECORD_HEADER_SIZE as u64) << 48;
        self.out.write_all(&header.to_le_bytes())
    }

    fn record(&mut self, kind: u32, misc: u16, fill: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut bytes = std::mem::take(&mut self.scratch);
        bytes.clear();
        bytes.extend(kind.to_le_bytes());
        bytes.extend(misc.to_le_bytes());
        bytes.extend([0; 2]);
        fill(&mut bytes);
        let size = u16::try_from(bytes.len()).map_err(|_| io::ErrorKind::InvalidFilename)?;
        bytes[6..RECORD_HEADER_SIZE].copy_from_slice(&size.to_le_bytes());
        self.copy(&bytes)?;
        self.scratch = bytes;
        Ok(())
    }

    /// Adds a record of some words, perhaps a string, and the fields that `attr` puts at the end.
    fn side_band(
        &mut self,
        (kind, misc): (u32, u16),
        (words, text): (&[u64], Option<&[u8]>),
        (attr, stamp): (&Attr, &Stamp),
    ) -> io::Result<()> {
        let trailer = [
            (field::TID, pair(stamp.pid, stamp.tid)),
            (field::TIME, stamp.time.0),
            (field::ID, stamp.id),
            (field::STREAM_ID, stamp.stream_id),
            (field::CPU, stamp.cpu),
            (field::IDENTIFIER, stamp.id),
        ];
        let shown = trailer
            .into_iter()
            .filter(|&(field, _)| attr.has_trailer() && attr.has(field));
        self.record(kind, misc, |bytes| {
            put_words(bytes, words.iter().copied());
            if let Some(text) = text {
                bytes.extend(text);
                bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
            }
            put_words(bytes, shown.map(|(_, value)| value));
        })
    }

    /// The file's identity is left to the table of build ids, which every version of perf reads.
    pub(crate) fn mmap(&mut self, mmap: &Mmap<'_>, attr: &Attr, stamp: &Stamp) -> io::Result<()> {
        let execute = if mmap.is_executable {
            libc::PROT_EXEC
        } else {
            0
        };
        let (mode, tid) = match mmap.is_kernel {
            true => (misc::KERNEL, Pid(0)),
            false => (misc::USER, stamp.tid),
        };
        let words = [
            pair(mmap.pid, tid),
            mmap.range.start.0,
            mmap.range.end.offset_from(mmap.range.start),
            mmap.file_offset,
            0,
            0,
            0,
            (libc::PROT_READ | execute) as u64 | (libc::MAP_PRIVATE as u64) << 32,
        ];
        self.side_band(
            (record::MMAP2, mode),
            (&words, Some(mmap.path)),
            (attr, stamp),
        )
    }

    pub(crate) fn comm(&mut self, name: &str, attr: &Attr, stamp: &Stamp) -> io::Result<()> {
        let words = [pair(stamp.pid, stamp.tid)];
        self.side_band(
            (record::COMM, 0),
            (&words, Some(name.as_bytes())),
            (attr, stamp),
        )
    }

    /// The stamp's thread is new, and comes from the main thread of `parent`.
    pub(crate) fn fork(&mut self, parent: Pid, attr: &Attr, stamp: &Stamp) -> io::Result<()> {
        let words = [
            pair(stamp.pid, parent),
            pair(stamp.tid, parent),
            stamp.time.0,
        ];
        self.side_band((record::FORK, 0), (&words, None), (attr, stamp))
    }

    /// A sample of [`Attr::cpu_clock`]. Both stacks are leaf first.
    pub(crate) fn sample(
        &mut self,
        stamp: &Stamp,
        period: u64,
        kernel: &[Address],
        user: &[Address],
    ) -> io::Result<()> {
        let mode = if kernel.is_empty() {
            misc::USER
        } else {
            misc::KERNEL
        };
        let ip = kernel
            .first()
            .or(user.first())
            .map_or(0, |address| address.0);
        let parts = [(context::KERNEL, kernel), (context::USER, user)];
        let parts = parts
            .into_iter()
            .filter(|(_, addresses)| !addresses.is_empty());
        let chain = parts.flat_map(|(marker, addresses)| {
            let entries = addresses
                .iter()
                .map(|address| address.0.min(context::FIRST - 1));
            std::iter::once(marker).chain(entries)
        });
        let chain = chain.take(MAX_FRAMES);
        self.record(record::SAMPLE, mode, |bytes| {
            let length = chain.clone().count() as u64;
            put_words(
                bytes,
                [ip, pair(stamp.pid, stamp.tid), stamp.time.0, period, length],
            );
            put_words(bytes, chain);
        })
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.finish_round()?;
        let ([entry_size, attrs, records], end) = (self.layout, self.out.stream_position()?);
        let (mut table, mut present) = (Vec::new(), [0_u64; 4]);
        let mut next = end + 16 * self.header.features.len() as u64;
        for (&bit, section) in &self.header.features {
            present[usize::from(bit / 64)] |= 1 << (bit % 64);
            put_words(&mut table, [next, section.len() as u64]);
            next += section.len() as u64;
        }
        for part in std::iter::once(&table).chain(self.header.features.values()) {
            self.out.write_all(part)?;
        }
        let mut header = MAGICS[0].to_vec();
        put_words(
            &mut header,
            [FILE_HEADER_SIZE, entry_size, attrs, records - attrs],
        );
        put_words(&mut header, [records, end - records, 0, 0]);
        put_words(&mut header, present);
        self.out.rewind()?;
        self.out.write_all(&header)?;
        self.out.flush()
    }
}
