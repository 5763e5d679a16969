//! Reads a code object, which is what CPython keeps of a function's source.

use std::sync::Arc;

use super::abi::{CodeHead, LENGTH, Layout, MAX_BYTECODE_BYTES, Part, Parts};
use super::lines;
use crate::profile::{LineRow, SourceLine};
use crate::runtimes::reader::{Describe, Identity, Interpreted, Memory};
use crate::stamp::field;

/// Longer names and paths are cut here.
const MAX_TEXT_BYTES: u64 = 2048;
/// Beyond so much of its table, a function's code has no lines.
const MAX_TABLE_BYTES: u64 = 256 << 10;
/// Where every object has its type.
const TYPE: u32 = 8;

/// What a process's code objects have in common.
#[derive(Clone, Copy, Debug)]
pub(super) struct CodeType {
    pub layout: Layout,
    /// Of `PyCode_Type`.
    pub address: u64,
}

impl CodeType {
    fn head(&self, object: u64, memory: &mut dyn Memory) -> Option<CodeHead> {
        let bytes = memory.read_all(object, size_of::<CodeHead>())?;
        Some(bytemuck::pod_read_unaligned(&bytes))
    }

    fn text(&self, part: Part, mut memory: &mut dyn Memory) -> Option<String> {
        let contents = Parts::default().contents(&self.layout, part, &mut memory)?;
        let width = [1, 2, 4]
            .into_iter()
            .find(|&it| it as u64 == contents.width)?;
        let length = contents.length.min(MAX_TEXT_BYTES);
        let bytes = memory.read_all(contents.start, length as usize)?;
        let characters = bytes.chunks_exact(width).map(|unit| {
            let code = unit
                .iter()
                .rev()
                .fold(0, |code, &it| code << 8 | u32::from(it));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        });
        Some(characters.collect())
    }

    /// The stamp that the sampler would give it.
    pub(super) fn stamp(&self, object: u64, mut memory: &mut dyn Memory) -> Option<u64> {
        let head = self.head(object, memory)?;
        Some(Parts::default().stamp(&self.layout, &head, &mut memory))
    }
}

impl Describe for CodeType {
    const LATE_READS: usize = 64;

    fn is_there(&self, identity: Identity, memory: &mut dyn Memory) -> bool {
        self.stamp(identity.object, memory) == Some(identity.stamp)
    }

    fn describe(&self, object: u64, mut memory: &mut dyn Memory) -> Option<Interpreted> {
        let layout = &self.layout;
        let head = self.head(object, memory);
        let head = head.filter(|head| field(head, TYPE) == self.address)?;
        let [name, file, table] = layout.parts(&head);
        let (name, file) = (self.text(name, memory)?, self.text(file, memory)?);
        let contents = Parts::default().contents(layout, table, &mut memory)?;
        let wanted = contents.length.min(MAX_TABLE_BYTES);
        let table = memory.read_some(contents.start, wanted as usize);

        let first_line = field(&head, layout.code_first_line) as u32;
        let (mut rows, covered) = lines::decode(&table, layout.minor, first_line);
        let is_cut = (table.len() as u64) < contents.length;
        let size = match layout.code_bytecode {
            0 if is_cut => MAX_BYTECODE_BYTES,
            0 => covered.into(),
            _ => field(&head, LENGTH).saturating_mul(2),
        };
        if u64::from(covered) < size {
            rows.push((covered, None));
        }
        // What sets a frame up has no line, and counts as the definition's.
        let has_set_up = matches!(rows[..], [(_, None), (_, Some(_)), ..]);
        rows.drain(..usize::from(has_set_up));
        rows.insert(0, (0, Some(first_line)));
        rows.dedup_by_key(|&mut (_, line)| line);

        let name = format!("py::{name}:{file}");
        let file: Arc<str> = file.into();
        let source = |line| SourceLine {
            file: Arc::clone(&file),
            line,
        };
        let rows = rows.into_iter().map(|(offset, line)| LineRow {
            offset,
            source: line.map(source),
        });
        Some(Interpreted {
            name,
            size: (size <= MAX_BYTECODE_BYTES).then_some(size.max(2) as u32)?,
            lines: rows.collect(),
            has_all_lines: table.len() as u64 == wanted,
        })
    }
}
