//! Writes a stream of records as a recording.

use std::io::{self, Write};
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::chunk::ChunkWriter;
use super::encode;
use super::wire::{self, ChunkEntry, MAX_BYTES, MAX_DEPTH, Ref};
use crate::profile::{Cut, Event, Record, Run, Sample, StackEnd, Stacks, Symbol, SymbolId, Thread};
use crate::units::{ProcessId, Timestamp};

/// A chunk goes out unasked at this size.
const CHUNK_SIZE: usize = 1 << 20;
/// The tables are emptied when they hold about this many bytes, and so many more for each process
/// that is running. On a large host they would otherwise be written over and over.
const TABLE_BUDGET: usize = 12 << 20;
const BUDGET_PER_PROCESS: usize = 96 << 10;
/// What a row costs in memory, beyond the bytes that define it.
const STACK_COST: usize = 48;
const ROW_COST: usize = 256;

struct WrittenSymbol {
    index: usize,
    has_code: bool,
    /// Once this is dead, no record can name the symbol again.
    symbol: Weak<Symbol>,
}

/// What the file has defined since the last reset.
#[derive(Default)]
struct Tables {
    stacks: Stacks,
    frames_written: usize,
    stacks_written: usize,
    threads: HashMap<Thread, usize>,
    cost: usize,
}

/// Appends records to a recording, in bounded memory. After an error it writes nothing more, so
/// what is in the file still opens.
pub(crate) struct Writer<W: Write> {
    chunks: ChunkWriter<W>,
    buffer: Vec<u8>,
    failure: Option<io::ErrorKind>,
    tables: Tables,
    symbols: HashMap<SymbolId, WrittenSymbol>,
    symbols_written: usize,
    running: HashSet<ProcessId>,
    last_time: Timestamp,
    /// The weight that a plain sample has.
    period: u64,
}

impl<W: Write> Writer<W> {
    /// Writes the file header.
    pub(crate) fn new(out: W) -> io::Result<Self> {
        ChunkWriter::new(out).map(Self::over)
    }

    /// Goes on with a finished recording of `size` bytes, which defines that many `symbols`. It can
    /// take corrections, but no samples.
    pub(crate) fn append(out: W, size: u64, symbols: usize) -> io::Result<Self> {
        let mut writer = Self::over(ChunkWriter::after(out, size)?);
        writer.symbols_written = symbols;
        writer.push(&ChunkEntry::Reset)?;
        Ok(writer)
    }

    fn over(chunks: ChunkWriter<W>) -> Self {
        Self {
            chunks,
            buffer: Vec::new(),
            failure: None,
            tables: Tables::default(),
            symbols: HashMap::default(),
            symbols_written: 0,
            running: HashSet::default(),
            last_time: Timestamp::ORIGIN,
            period: Run::default().period(),
        }
    }

    /// Buffers `record`, with whatever it refers to that the file lacks.
    pub(crate) fn write(&mut self, record: &Record) -> io::Result<()> {
        if self.tables.cost > TABLE_BUDGET + self.running.len() * BUDGET_PER_PROCESS {
            self.tables = Tables::default();
            self.symbols
                .retain(|_, written| written.symbol.strong_count() > 0);
            self.push(&ChunkEntry::Reset)?;
        }
        match record {
            Record::Run(run) => {
                self.period = run.period();
                self.push(&ChunkEntry::Run(encode::run(run)))?;
                self.push_sized(wire::RUN_DETAILS, &encode::run_details(run))?;
                // Whoever looks for a time among many files reads only this chunk of most.
                self.flush()
            }
            Record::Process(process) => {
                match process.ended {
                    None => self.running.insert(process.id),
                    Some(_) => self.running.remove(&process.id),
                };
                self.push(&encode::process(process))?;
                let details = encode::process_details(process);
                details.map_or(Ok(()), |it| self.push_sized(wire::PROCESS_DETAILS, &it))
            }
            Record::Sample(sample) => self.sample(sample),
            Record::Correction(correction) => {
                let stacks = &mut self.tables.stacks;
                let frame = stacks.intern_frame(correction.process, correction.frame.clone());
                self.define_frames()?;
                self.push(&ChunkEntry::Correction {
                    frame: Ref::new(frame.index(), self.tables.frames_written),
                    first: correction.during.start().0,
                    last: correction.during.end().0,
                })
            }
            // A symbol that this file has not met will bring its code along.
            Record::Code(symbol) if !self.symbols.contains_key(&symbol.id) => Ok(()),
            Record::Code(symbol) => self.symbol(symbol).map(drop),
            Record::Notice(notice) => self.push(&ChunkEntry::Notice {
                process: notice.process.map(|id| id.0),
                text: encode::text(&notice.text),
            }),
            Record::Status(status) => self.push(&ChunkEntry::Status(encode::status(status))),
        }
    }

    /// Writes what is buffered as one chunk.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.write_chunk(false)
    }

    fn write_chunk(&mut self, is_last: bool) -> io::Result<()> {
        let outcome = match self.failure {
            Some(kind) => Err(kind.into()),
            None if self.buffer.is_empty() => Ok(()),
            None => self.chunks.write(&self.buffer, is_last),
        };
        self.failure = outcome.as_ref().err().map(io::Error::kind);
        self.buffer.clear();
        self.buffer.shrink_to(2 * CHUNK_SIZE);
        outcome
    }

    /// Marks the recording as complete.
    pub(crate) fn finish(mut self) -> io::Result<W> {
        postcard::to_io(&ChunkEntry::End, &mut self.buffer).map_err(io::Error::other)?;
        self.write_chunk(true)?;
        Ok(self.chunks.out)
    }

    /// The size of the file, without what is buffered.
    pub(crate) fn bytes_written(&self) -> u64 {
        self.chunks.written
    }

    pub(crate) fn symbols_written(&self) -> usize {
        self.symbols_written
    }

    fn push(&mut self, entry: &ChunkEntry) -> io::Result<()> {
        let start = self.buffer.len();
        postcard::to_io(entry, &mut self.buffer).map_err(io::Error::other)?;
        let size = self.buffer.len() - start;
        self.tables.cost += match entry {
            ChunkEntry::Stack { .. } => STACK_COST,
            ChunkEntry::Frame(_)
            | ChunkEntry::LinkedFrame(..)
            | ChunkEntry::Thread { .. }
            | ChunkEntry::Code { .. } => ROW_COST + size,
            // Frames keep symbols alive, and a line table is far larger in memory.
            ChunkEntry::Symbol(_) => ROW_COST + 4 * size,
            _ => 0,
        };
        self.flush_if_full()
    }

    fn push_sized(&mut self, tag: u32, body: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(body).map_err(io::Error::other)?;
        postcard::to_io(&(tag, body), &mut self.buffer).map_err(io::Error::other)?;
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        match self.buffer.len() {
            CHUNK_SIZE.. => self.flush(),
            _ => Ok(()),
        }
    }

    fn sample(&mut self, sample: &Sample) -> io::Result<()> {
        let frames = &sample.frames[..sample.frames.len().min(MAX_DEPTH)];
        let Some(stack) = self.tables.stacks.intern(sample.process, frames) else {
            return Ok(());
        };
        self.define_frames()?;
        self.define_stacks()?;
        let known = self.tables.threads.len();
        let thread = *self
            .tables
            .threads
            .entry(Thread::of(sample))
            .or_insert(known);
        if thread == known {
            let name = encode::text(&sample.thread_name);
            self.push(&ChunkEntry::Thread {
                process: sample.process.0,
                tid: sample.tid.0,
                name,
            })?;
        }
        let previous = std::mem::replace(&mut self.last_time, sample.time);
        let plain = wire::Sample {
            delay: sample.time.0.wrapping_sub(previous.0).cast_signed(),
            thread: Ref::new(thread, self.tables.threads.len()),
            stack: Ref::new(stack.index(), self.tables.stacks_written),
            end: match frames.len() < sample.frames.len() {
                true => StackEnd::Cut(Cut::TooDeep),
                false => sample.end,
            }
            .into(),
        };
        if (sample.event, sample.weight) == (Event::Cpu, self.period) {
            return self.push(&ChunkEntry::Sample(plain));
        }
        let weighed = wire::WeighedSample {
            sample: plain,
            event: sample.event.into(),
            weight: sample.weight,
        };
        self.push_sized(wire::WEIGHED_SAMPLE, &weighed)
    }

    fn define_frames(&mut self) -> io::Result<()> {
        for id in self.tables.stacks.frames_from(self.tables.frames_written) {
            let (process, frame) = (
                self.tables.stacks.process(id),
                self.tables.stacks.frame(id).clone(),
            );
            let symbol = match &frame.symbol {
                Ok(symbol) => Ok(self.symbol(symbol)?),
                Err(reason) => Err((*reason).into()),
            };
            self.push(&encode::frame(process, &frame, symbol))?;
            self.tables.frames_written += 1;
        }
        Ok(())
    }

    fn define_stacks(&mut self) -> io::Result<()> {
        for id in self.tables.stacks.ids_from(self.tables.stacks_written) {
            let Tables {
                stacks,
                frames_written,
                stacks_written,
                ..
            } = &self.tables;
            self.push(&ChunkEntry::Stack {
                caller: stacks
                    .caller(id)
                    .map(|caller| Ref::new(caller.index(), *stacks_written)),
                frame: Ref::new(stacks.leaf(id).index(), *frames_written),
            })?;
            self.tables.stacks_written += 1;
        }
        Ok(())
    }

    /// Defines the symbol and its code, as far as the file lacks them.
    fn symbol(&mut self, symbol: &Arc<Symbol>) -> io::Result<Ref> {
        let code = symbol.code.get().filter(|code| code.len() <= MAX_BYTES);
        let next = self.symbols_written;
        let written = self
            .symbols
            .entry(symbol.id)
            .or_insert_with(|| WrittenSymbol {
                index: next,
                has_code: false,
                symbol: Arc::downgrade(symbol),
            });
        let (index, code) = (written.index, code.filter(|_| !written.has_code));
        written.has_code |= code.is_some();
        if index == next {
            self.symbols_written += 1;
            self.push(&ChunkEntry::Symbol(encode::symbol(symbol)))?;
        }
        let symbol = Ref::new(index, self.symbols_written);
        if let Some(bytes) = code {
            self.push(&ChunkEntry::Code { symbol, bytes })?;
        }
        Ok(symbol)
    }
}
