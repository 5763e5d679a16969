//! Reads a recording into a profile, trusting none of it.

use std::io::{BufReader, Read};
use std::sync::Arc;

use foldhash::HashMap;

use super::ReadError;
use super::chunk::{Chunk, ChunkReader};
use super::decode::{self, Decoder};
use super::wire::{self, ChunkEntry, MAX_DEPTH};
use crate::profile::{
    Correction, Event, FrameId, Notice, Profile, Record, Run, StackId, StoredSample, Symbol,
    Thread, ThreadId,
};
use crate::units::{Pid, ProcessId, Timestamp};

/// What a file may cost in memory: this much, and `ALLOWANCE_PER_BYTE` for each of its bytes.
const ALLOWANCE: u64 = 256 << 20;
const ALLOWANCE_PER_BYTE: u64 = 1024;

const SAMPLE_COST: usize = 24;
const STACK_COST: usize = 64;

const BAD_REFERENCE: &str = "an entry refers to something that is not there";
const UNDECODABLE: &str = "an entry does not decode";
const TOO_LARGE: &str = "it unpacks to far more than a real recording does";

/// Reads as much as is whole. If that is not all, the profile has a notice that says so.
pub(crate) fn read(input: impl Read) -> Result<Profile, ReadError> {
    let mut chunks = ChunkReader::new(BufReader::new(input))?;
    let mut loader = Loader::default();
    let warning = loop {
        let offset = chunks.offset;
        let outcome = match chunks.next()? {
            Chunk::Whole(bytes) => loader.load(&bytes, chunks.offset),
            _ if loader.ended => {
                break Some(format!(
                    "the recording ends at byte {offset}, and what follows in the file is ignored"
                ));
            }
            Chunk::Damaged(cause) => Err(cause),
            Chunk::Missing => {
                break Some(format!(
                    "the recording stops at byte {offset} without its end mark: it was cut short or is still being written; what comes before is used"
                ));
            }
        };
        match outcome {
            Err(cause) => {
                break Some(format!(
                    "the recording is damaged at byte {offset} ({cause}); only what comes before is used"
                ));
            }
            Ok(()) if loader.ended && chunks.at_end()? => break None,
            Ok(()) => {}
        }
    };
    if let Some(text) = warning {
        loader.profile.warn(text);
    }
    if let skipped @ 1.. = loader.skipped {
        loader.profile.warn(format!(
            "a later jitsym has written {skipped} entries that this one does not know, and they were left out; upgrade jitsym to see them"
        ));
    }
    loader.profile.compact();
    Ok(loader.profile)
}

/// Reads only how a recording starts. `None` if it is cut or damaged before that.
pub(crate) fn read_run(input: impl Read) -> Result<Option<Run>, ReadError> {
    let Chunk::Whole(bytes) = ChunkReader::new(BufReader::new(input))?.next()? else {
        return Ok(None);
    };
    Ok(match postcard::from_bytes(&bytes) {
        Ok(ChunkEntry::Run(run)) => Some(decode::run(run)),
        _ => None,
    })
}

#[derive(Clone, Copy)]
struct StackRow {
    id: StackId,
    process: ProcessId,
    depth: usize,
}

#[derive(Default)]
struct Loader {
    profile: Profile,
    decoder: Decoder,
    symbols: Vec<Arc<Symbol>>,
    threads: Vec<(ThreadId, ProcessId)>,
    frames: Vec<(FrameId, ProcessId)>,
    stacks: Vec<StackRow>,
    time: Timestamp,
    spent: u64,
    /// What each process's latest entry cost.
    process_costs: HashMap<u64, u64>,
    skipped: u64,
    ended: bool,
}

/// Roughly the memory that an entry takes once loaded, besides its texts and bytes.
fn cost(entry: &ChunkEntry) -> usize {
    let items = match entry {
        ChunkEntry::Sample(_) => return SAMPLE_COST,
        ChunkEntry::Stack { .. } => return STACK_COST,
        ChunkEntry::Frame(frame) | ChunkEntry::LinkedFrame(frame, _) => frame.inlined.0.len(),
        ChunkEntry::Symbol(symbol) => symbol
            .jit
            .as_ref()
            .map_or(0, |jit| jit.rows.0.len() + jit.files.0.len()),
        ChunkEntry::Process(process) => process.binaries.0.len() + 2 * process.jit_files.0.len(),
        ChunkEntry::ProcessWithSwitches(process, switches)
        | ChunkEntry::ProcessWithReader(process, switches, _) => {
            process.binaries.0.len() + 2 * process.jit_files.0.len() + switches.0.len()
        }
        _ => 0,
    };
    256 + 32 * items
}

impl Loader {
    /// Loads a chunk that ends `file_size` bytes into the file.
    fn load(&mut self, mut bytes: &[u8], file_size: u64) -> Result<(), &'static str> {
        let allowed = ALLOWANCE.saturating_add(file_size.saturating_mul(ALLOWANCE_PER_BYTE));
        // Late names may follow an end mark, and have one of their own.
        self.ended = false;
        while !bytes.is_empty() && !self.ended {
            if self.spent > allowed {
                return Err(TOO_LARGE);
            }
            if let Ok(wire::FIRST_SIZED..) = postcard::from_bytes(bytes) {
                let ((tag, body), rest) = postcard::take_from_bytes(bytes).or(Err(UNDECODABLE))?;
                self.apply_sized(tag, body)?;
                bytes = rest;
                continue;
            }
            let (entry, rest) = postcard::take_from_bytes(bytes).or(Err(UNDECODABLE))?;
            let cost = (cost(&entry) + bytes.len() - rest.len()) as u64;
            self.spent += cost;
            if let ChunkEntry::Process(process)
            | ChunkEntry::ProcessWithSwitches(process, _)
            | ChunkEntry::ProcessWithReader(process, ..) = &entry
            {
                // It replaces the one before, of which only the time to read it stays spent.
                let replaced = self.process_costs.insert(process.id, cost).unwrap_or(0);
                self.spent -= replaced - replaced / 32;
            }
            if self.spent > allowed {
                return Err(TOO_LARGE);
            }
            self.apply(entry).ok_or(BAD_REFERENCE)?;
            bytes = rest;
        }
        Ok(())
    }

    fn apply_sized(&mut self, tag: u32, body: &[u8]) -> Result<(), &'static str> {
        self.spent += (SAMPLE_COST + body.len()) as u64;
        match tag {
            wire::WEIGHED_SAMPLE => {
                let it: wire::WeighedSample = postcard::from_bytes(body).or(Err(UNDECODABLE))?;
                let added = self.add_sample(it.sample, it.event.known(), it.weight);
                added.ok_or(BAD_REFERENCE)?;
            }
            wire::RUN_DETAILS => {
                let details = postcard::from_bytes(body).or(Err(UNDECODABLE))?;
                // The run is copied, however short this entry is.
                self.spent += self.profile.run().target.len() as u64;
                let run = decode::detailed(self.profile.run(), details);
                self.profile.apply(Record::Run(run));
            }
            wire::PROCESS_DETAILS => {
                let details: wire::ProcessDetails =
                    postcard::from_bytes(body).or(Err(UNDECODABLE))?;
                let process = self.profile.process_mut(ProcessId(details.process));
                decode::add_details(process.ok_or(BAD_REFERENCE)?, details);
            }
            _ => self.skipped += 1,
        }
        Ok(())
    }

    fn add_sample(
        &mut self,
        sample: wire::Sample,
        event: Option<Event>,
        weight: u64,
    ) -> Option<()> {
        let &(thread, process) = sample.thread.get(&self.threads)?;
        let stack = sample.stack.get(&self.stacks);
        let stack = stack.filter(|row| row.process == process)?.id;
        self.time = Timestamp(self.time.0.wrapping_add_signed(sample.delay));
        match event {
            Some(event) => self.profile.push(StoredSample {
                time: self.time,
                thread,
                stack,
                end: sample.end.into(),
                event,
                weight,
            }),
            None => self.skipped += 1,
        }
        Some(())
    }

    fn add_frame(&mut self, frame: wire::Frame, link: Option<wire::Link>) -> Option<()> {
        let process = ProcessId(frame.process);
        let frame = Arc::new(self.decoder.frame(frame, link, &self.symbols)?);
        self.frames.push((
            self.profile.stacks_mut().intern_frame(process, frame),
            process,
        ));
        Some(())
    }

    fn add_process(
        &mut self,
        process: wire::Process,
        switches: &[&str],
        runtime: Option<wire::ReadRuntime>,
    ) {
        let process = decode::process(process, switches, runtime).named_for_program();
        self.profile.apply(Record::Process(Arc::new(process)));
    }

    fn apply(&mut self, entry: ChunkEntry) -> Option<()> {
        let profile = &mut self.profile;
        match entry {
            ChunkEntry::Sample(sample) => {
                let period = profile.run().period();
                self.add_sample(sample, Some(Event::Cpu), period)?;
            }
            ChunkEntry::Stack { caller, frame } => {
                let &(frame, process) = frame.get(&self.frames)?;
                let fits = |row: &&StackRow| row.process == process && row.depth < MAX_DEPTH;
                let caller = match caller {
                    Some(caller) => Some(*caller.get(&self.stacks).filter(fits)?),
                    None => None,
                };
                let id = profile.stacks_mut().extend(caller.map(|row| row.id), frame);
                // In every view, each inlined call is one more level of the stack.
                self.spent += (STACK_COST * profile.stacks_mut().frame(frame).inlined.len()) as u64;
                let depth = caller.map_or(1, |row| row.depth + 1);
                self.stacks.push(StackRow { id, process, depth });
            }
            ChunkEntry::Frame(frame) => self.add_frame(frame, None)?,
            ChunkEntry::LinkedFrame(frame, link) => self.add_frame(frame, Some(link))?,
            ChunkEntry::Thread { process, tid, name } => {
                let (process, name) = (ProcessId(process), self.decoder.text(name));
                let thread = profile.intern_thread(Thread {
                    process,
                    tid: Pid(tid),
                    name,
                });
                self.threads.push((thread, process));
            }
            ChunkEntry::Symbol(symbol) => self.symbols.push(Arc::new(self.decoder.symbol(symbol)?)),
            ChunkEntry::Code { symbol, bytes } => {
                symbol.get(&self.symbols)?.code.get_or_init(|| bytes.into());
            }
            ChunkEntry::Correction { frame, first, last } => {
                let &(frame, process) = frame.get(&self.frames)?;
                let frame = profile.stacks_mut().frame(frame).clone();
                let during = Timestamp(first)..=Timestamp(last);
                profile.apply(Record::Correction(Correction {
                    process,
                    during,
                    frame,
                }));
            }
            ChunkEntry::Reset => (self.threads, self.frames, self.stacks) = Default::default(),
            ChunkEntry::Run(run) => profile.apply(Record::Run(decode::run(run))),
            ChunkEntry::Process(process) => self.add_process(process, &[], None),
            ChunkEntry::ProcessWithSwitches(process, switches) => {
                self.add_process(process, &switches.0, None)
            }
            ChunkEntry::ProcessWithReader(process, switches, runtime) => {
                self.add_process(process, &switches.0, Some(runtime))
            }
            ChunkEntry::Notice { process, text } => profile.apply(Record::Notice(Notice {
                process: process.map(ProcessId),
                text: text.into(),
            })),
            ChunkEntry::Status(status) => profile.apply(Record::Status(decode::status(status))),
            ChunkEntry::End => self.ended = true,
        }
        Some(())
    }
}
