//! Reads a Java method's name and lines.
//!
//! A `Method` points to its `ConstMethod`, which has the bytecode, the line table, and the indexes of
//! the name and the signature in its class's constant pool. The pool points to the class.

use std::sync::Arc;

use super::abi::Stamper;
use super::layout::Vm;
use super::names;
use super::stream::Stream;
use crate::profile::{LineRow, SourceLine};
use crate::runtimes::reader::{Describe, Identity, Interpreted, Memory};

const HAS_LINE_TABLE: u64 = 1;
/// A line takes up to 7 bytes of the table, and there is no more than one for each byte of bytecode.
const MAX_TABLE_BYTES: u64 = 7 << 16;
/// A longer name is taken to be none.
const MAX_TEXT_BYTES: u64 = 8192;

impl Vm {
    /// The text of the symbol that `pointer` leads to.
    fn text(&self, pointer: u64, memory: &mut dyn Memory) -> Option<String> {
        let symbol = memory.word(pointer).filter(|&symbol| symbol != 0)?;
        let length = self.layout.length_of_symbol(memory.word(symbol)?);
        let body = symbol.wrapping_add(self.layout.symbol_body.into());
        let bytes =
            memory.read_all(body, (length <= MAX_TEXT_BYTES).then_some(length)? as usize)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The path of a class's source file within a tree of packages. `None` inside if it has none.
    fn source(
        &self,
        (pool, class): (u64, u64),
        name: &str,
        memory: &mut dyn Memory,
    ) -> Option<Option<Arc<str>>> {
        let file = match memory.word(self.layout.source_index(pool, class))? & 0xffff {
            0 => return Some(None),
            index => self.text(self.layout.slot(pool, index), memory)?,
        };
        let package = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        Some(Some(format!("{package}{file}").into()))
    }
}

impl Describe for Vm {
    /// A JVM that starts runs hundreds of methods whose names are in pages that it has not touched.
    const LATE_READS: usize = 1024;

    fn is_there(&self, Identity { object, stamp }: Identity, mut memory: &mut dyn Memory) -> bool {
        Stamper::default().stamp_method(&self.layout, object, stamp, &mut memory) == stamp
    }

    fn describe(&self, method: u64, memory: &mut dyn Memory) -> Option<Interpreted> {
        let layout = &self.layout;
        let fixed = memory.word(method.wrapping_add(layout.method_const.into()))?;
        let head = memory.read_all(fixed, layout.const_bytes.into())?;
        let field = |offset| super::blob::number::<8>(&head, offset);
        let pool = field(layout.const_pool);
        let class = memory.word(pool.wrapping_add(layout.pool_holder.into()))?;
        let class_name = self.text(class.wrapping_add(layout.class_name.into()), memory)?;
        let name = self.text(layout.slot(pool, field(layout.const_name)), memory)?;
        let signature = self.text(layout.slot(pool, field(layout.const_signature)), memory)?;
        let size = field(layout.const_code_size) & 0xffff;
        let mut found = Interpreted {
            name: names::spell(&class_name, &name, &signature)?,
            // A native method has no bytecode.
            size: size.max(1) as u32,
            lines: Vec::new(),
            has_all_lines: true,
        };
        if field(self.const_flags) & HAS_LINE_TABLE == 0 {
            return Some(found);
        }
        let file = self.source((pool, class), &class_name, memory);
        let start = u64::from(layout.const_bytes) + size;
        let length = (8 * (field(layout.const_words) & 0xffff_ffff)).checked_sub(start)?;
        let table = memory.read_some(
            fixed.wrapping_add(start),
            length.min(MAX_TABLE_BYTES) as usize,
        );
        let (rows, is_whole) = Stream::new(&table, self.version).lines();
        found.has_all_lines = is_whole && file.is_some();
        // A part of a table would give its last line to all the code that follows.
        if let Some(file) = file.flatten().filter(|_| is_whole) {
            let row = |(offset, line)| LineRow {
                offset,
                source: Some(SourceLine {
                    file: Arc::clone(&file),
                    line,
                }),
            };
            found.lines = rows.into_iter().map(row).collect();
        }
        Some(found)
    }
}
