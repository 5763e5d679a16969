//! Reads a blob, which is one piece of the code cache: a compiled method, or a stub.

use std::ops::Range;

use super::abi::{STUB_NAME_BYTES, Stamper};
use super::layout::{Link, Vm};
use super::scopes::{Scope, Scopes};
use crate::profile::{InlinedCall, LineRow, SourceLine};
use crate::runtimes::reader::{Describe as _, Identity, Memory};
use crate::text::from_c_string;

/// Of a blob's code, and of each of its tables.
const MAX_PART_BYTES: u64 = 2 << 20;
/// These hold stubs that only jump on, and they gain more as the JVM runs.
const FRAMELESS: [&str; 2] = ["vtable chunks", "InlineCacheBuffer"];

/// The `N` bytes at `offset`, or as many as there are.
pub(super) fn number<const N: usize>(bytes: &[u8], offset: u16) -> u64 {
    let bytes = bytes.iter().skip(offset.into()).take(N);
    bytes.rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[derive(Debug)]
pub(super) struct Blob {
    /// Empty if it could not be read.
    pub name: String,
    pub code: Range<u64>,
    /// With the return address. Zero if that is not fixed.
    pub frame_bytes: u32,
    /// Where its prologue ends, if that is known.
    pub frame_complete: Option<u64>,
    /// A virtual thread that wakes gets its newest frames back first. They return into such a stub, which
    /// brings the others.
    pub is_for_continuations: bool,
    pub compiled: Option<Compiled>,
}

/// What a compiled method has that a stub has not.
#[derive(Debug)]
pub(super) struct Compiled {
    /// By offset in the bytecode.
    pub method_lines: Vec<LineRow>,
    pub tier: u8,
    /// A frame that is to be deoptimized returns to one of these.
    pub deopt_handlers: [u64; 2],
    /// From rsp, where it then keeps its true return address.
    pub original_pc: u64,
    /// Empty if the code was gone before they could be read.
    pub scopes: Scopes,
}

/// A blob's header, and its address.
struct Header(Vec<u8>, u64);

impl Header {
    fn follow(&self, link: Link) -> u64 {
        let base = link.pointer.map_or(self.1, |at| number::<8>(&self.0, at));
        base.wrapping_add(link.offset.map_or(0, |at| number::<4>(&self.0, at)))
    }

    fn part(&self, links: [Link; 2], memory: &mut dyn Memory) -> Option<Vec<u8>> {
        let [start, end] = links.map(|link| self.follow(link));
        let length = end.checked_sub(start).filter(|&it| it <= MAX_PART_BYTES)?;
        memory.read_all(start, length as usize)
    }
}

impl Vm {
    fn header(&self, blob: u64, memory: &mut dyn Memory) -> Header {
        Header(
            memory.read_some(blob, self.layout.nmethod_bytes.into()),
            blob,
        )
    }

    /// What `read` gives, if the blob that the sampler has stamped is still there afterwards. A blob that
    /// has gone never comes back.
    pub(super) fn while_there<T>(
        &self,
        Identity { object, stamp }: Identity,
        mut memory: &mut dyn Memory,
        read: impl FnOnce(&mut dyn Memory) -> Option<T>,
    ) -> Option<T> {
        let (found, mut stamper) = (read(memory)?, Stamper::default());
        let is_there = stamper.stamp_blob(&self.layout, object, &mut memory) == stamp;
        (is_there && stamper.blob == object).then_some(found)
    }

    /// What the header says, and the name. The sampler copies that much when it first meets a blob.
    pub(super) fn outline(&self, blob: u64, memory: &mut dyn Memory) -> Option<Blob> {
        self.outline_of(&self.header(blob, memory), memory)
    }

    fn outline_of(&self, header: &Header, memory: &mut dyn Memory) -> Option<Blob> {
        let (layout, bytes, blob) = (&self.layout, &header.0[..], header.1);
        let header_size = number::<2>(bytes, layout.blob_header_size);
        let (name, compiled) = if header_size == u64::from(layout.nmethod_bytes) {
            let method = self.describe(number::<8>(bytes, layout.nmethod_method), memory);
            let (name, lines) = method.map(|it| (it.name, it.lines)).unzip();
            let compiled = Compiled {
                method_lines: lines.unwrap_or_default(),
                tier: number::<1>(bytes, self.tier) as u8,
                deopt_handlers: self.deopt_handlers.map(|link| header.follow(link)),
                original_pc: number::<4>(bytes, self.original_pc),
                scopes: Scopes::default(),
            };
            (name.unwrap_or_default(), Some(compiled))
        } else {
            let name = memory.read_some(
                number::<8>(bytes, layout.blob_name),
                STUB_NAME_BYTES as usize,
            );
            (from_c_string(&name), None)
        };
        let [start, end] = self.code.map(|link| header.follow(link));
        let end_of_blob = blob.checked_add(number::<4>(bytes, layout.blob_size))?;
        let is_sound = blob < start && start < end && end <= end_of_blob;
        let prologue = u16::try_from(number::<2>(bytes, self.frame_complete) as i16).ok();
        // A stub that has no fixed frame says so with -1 or 0.
        let frame_words = u16::try_from(number::<4>(bytes, self.frame_words)).unwrap_or(0);
        let (frame_words, prologue) = match FRAMELESS.contains(&&*name) {
            true => (1, Some(0)),
            false => (frame_words, prologue),
        };
        is_sound.then(|| Blob {
            is_for_continuations: compiled.is_none()
                && name.to_ascii_lowercase().contains("continuation"),
            name,
            code: start..end,
            frame_bytes: 8 * u32::from(frame_words),
            frame_complete: prologue.map(|bytes| start.saturating_add(bytes.into())),
            compiled,
        })
    }

    /// All that is kept of a blob, and its code.
    pub(super) fn blob(
        &self,
        address: u64,
        memory: &mut dyn Memory,
    ) -> Option<(Blob, Option<Vec<u8>>)> {
        let header = self.header(address, memory);
        let mut blob = self.outline_of(&header, memory)?;
        if let Some(compiled) = &mut blob.compiled {
            // A set of oop maps starts with their number.
            let oop_maps = memory
                .word(number::<8>(&header.0, self.oop_maps))
                .unwrap_or(0);
            let parts = [self.pc_descs, self.scopes, self.metadata];
            if let [Some(pc_descs), Some(data), Some(metadata)] =
                parts.map(|it| header.part(it, memory))
            {
                compiled.scopes =
                    Scopes::new([pc_descs, data, metadata], oop_maps as u32, self.version);
            }
        }
        Some((blob, header.part(self.code, memory)))
    }

    pub(super) fn inlined_calls(
        &self,
        scopes: &[Scope],
        memory: &mut dyn Memory,
    ) -> Option<Vec<InlinedCall>> {
        let call = |scope: &Scope| {
            let method = self.describe(scope.method, memory)?;
            Some(InlinedCall {
                line: LineRow::at(&method.lines, scope.bytecode_offset.into()),
                name: method.name.into(),
            })
        };
        scopes.iter().map(call).collect()
    }
}

impl Blob {
    /// About how much memory it takes, with a symbol's copy of its name.
    pub(super) fn bytes(&self) -> usize {
        let tables = |it: &Compiled| it.scopes.bytes() + size_of_val(&*it.method_lines);
        size_of::<Self>() + 2 * self.name.len() + self.compiled.as_ref().map_or(0, tables)
    }
}

impl Compiled {
    pub(super) fn line_at(&self, bytecode_offset: u32) -> Option<SourceLine> {
        LineRow::at(&self.method_lines, bytecode_offset.into())
    }

    /// The method's own line at each offset in its code. Unless the scopes are dense, only the first is known.
    pub(super) fn lines(&self) -> Vec<LineRow> {
        let (mut rows, mut start) = (Vec::new(), 1);
        let mut add = |offset, source: Option<SourceLine>| rows.push(LineRow { offset, source });
        add(0, self.line_at(0));
        for end in self.scopes.ends().filter(|_| self.scopes.is_dense) {
            if let Some([outermost, ..]) = self.scopes.at(start).as_deref().filter(|_| end > start)
            {
                add(start, self.line_at(outermost.bytecode_offset));
                start = end;
            }
        }
        add(start, None);
        rows.dedup_by(|later, earlier| later.source == earlier.source);
        rows
    }
}
