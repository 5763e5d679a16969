//! Reads a JavaScript function's name, its place in its script, and its bytecode.
//!
//! A `SharedFunctionInfo` points to a `ScopeInfo`, which has the name and the place, to a `Script`, which
//! has the file's name and the source, and to the bytecode, which has a table of positions.

use std::sync::Arc;

use super::abi::{MAX_TEXT, SCOPE_FLAGS, SCOPE_LOCALS, SCRIPT_NAME, SCRIPT_SOURCE};
use super::bytecodes;
use super::heap::Heap;
use super::positions::{self, Position};
use crate::profile::SourceLine;

/// A longer script has no lines.
const MAX_SOURCE: u64 = 32 << 20;
const MAX_LINES: usize = 1 << 20;

const SHARED_DATA: u64 = 8;
const INTERPRETER_DATA_BYTECODE: u64 = 8;
const SCRIPT_FIRST_LINE: u64 = 24;
const SCRIPT_FIRST_COLUMN: u64 = 32;

/// What the sampler copies of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Outline {
    name: String,
    /// In characters.
    start: u32,
    pub script: Script,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Script {
    file: Arc<str>,
    /// Where it begins in that file, from 0.
    first_line: i32,
    first_column: i32,
    /// The collector leaves a dead script pointing to where its source was, and another string may be there.
    source_length: u64,
}

/// The character at which each line of a script starts. Empty if its source cannot be read.
#[derive(Debug, Default)]
pub(super) struct Lines(pub Vec<u32>);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Bytecode {
    pub size: u32,
    /// The offset of each instruction. Empty if they could not be told apart.
    pub starts: Vec<u32>,
    pub positions: Vec<(u32, Position)>,
    /// The characters that Maglev lets stand for a whole loop.
    pub blurred: Vec<u32>,
}

#[derive(Debug)]
pub(super) struct JsFunction {
    pub outline: Outline,
    pub lines: Option<Arc<Lines>>,
    pub bytecode: Option<Bytecode>,
}

impl Heap<'_> {
    fn script(&mut self, shared: u64) -> Option<u64> {
        self.object(
            shared,
            self.engine.layout.shared_script.into(),
            self.engine.types.script,
        )
    }

    pub(super) fn outline(&mut self, shared: u64, stamp: u64) -> Option<Outline> {
        let (engine, script) = (self.engine, self.script(shared)?);
        let (mut name, mut start) = (String::new(), 0);
        // A script's own code is its first function, and its scope has another shape.
        if stamp as u32 != 0 {
            let scope = self.object(
                shared,
                engine.layout.shared_scope.into(),
                engine.types.scope,
            )?;
            let slots = engine.layout.name_slots(
                self.word(scope, SCOPE_FLAGS)?,
                self.word(scope, SCOPE_LOCALS)?,
            );
            for slot in [slots.name, slots.inferred] {
                if slot != 0 && name.is_empty() {
                    let string = self.word(scope, slot)?;
                    name = self.text(string, MAX_TEXT)?;
                }
            }
            start = self.smi(
                scope,
                if engine.scope_start == 0 {
                    slots.end
                } else {
                    engine.scope_start
                },
            )?;
        }
        let file = self.word(script, SCRIPT_NAME)?;
        let source = self.word(script, SCRIPT_SOURCE)?;
        let script = Script {
            file: self.text(file, MAX_TEXT)?.into(),
            first_line: (self.word(script, SCRIPT_FIRST_LINE)? >> 32) as i32,
            first_column: (self.word(script, SCRIPT_FIRST_COLUMN)? >> 32) as i32,
            source_length: self.length(source)?,
        };
        Some(Outline {
            name,
            start,
            script,
        })
    }

    /// Those of a function's script. `None` if its source has moved.
    pub(super) fn lines(&mut self, shared: u64, outline: &Outline) -> Option<Lines> {
        let pieces = |heap: &mut Self| {
            let script = heap.script(shared)?;
            let source = heap.word(script, SCRIPT_SOURCE)?;
            heap.type_of(source).map(|_| heap.pieces(source))
        };
        let before = pieces(self)?;
        let length: u64 = before.iter().flatten().map(|it| it.length).sum();
        (before.is_none() || length == outline.script.source_length).then_some(())?;
        let Some(source) = before.as_ref().filter(|_| length <= MAX_SOURCE) else {
            return Some(Lines::default());
        };
        let (mut starts, mut next, mut last) = (vec![0], 0, 0);
        self.characters(source, |characters| {
            for character in characters {
                next += 1;
                match (std::mem::replace(&mut last, character), character) {
                    _ if starts.len() > MAX_LINES => return,
                    (0x0d, 0x0a) => starts
                        .last_mut()
                        .into_iter()
                        .for_each(|start| *start = next),
                    (_, 0x0a | 0x0d | 0x2028 | 0x2029) => starts.push(next),
                    _ => {}
                }
            }
        })?;
        (pieces(self)? == before).then(|| {
            Lines(if starts.len() > MAX_LINES {
                Vec::new()
            } else {
                starts
            })
        })
    }

    /// What a function runs. It is baseline code, if there is any, and that leads to the bytecode.
    pub(super) fn data(&mut self, shared: u64) -> Option<u64> {
        self.word(shared, SHARED_DATA)
    }

    pub(super) fn bytecode(&mut self, shared: u64) -> Option<Bytecode> {
        let (engine, mut array) = (self.engine, self.data(shared)?);
        for (wrapper, offset) in [
            (engine.types.code, engine.code_data),
            (engine.types.interpreter_data, INTERPRETER_DATA_BYTECODE),
        ] {
            if self.type_of(array)? == wrapper {
                array = self.word(array, offset)?;
            }
        }
        (self.type_of(array)? == engine.types.bytecode).then_some(())?;
        let bytes = self
            .array(array, engine.bytecode_header)
            .filter(|it| !it.is_empty())?;
        // V8 may put off making the table until it needs it.
        let table = self.word(array, engine.bytecode_positions)?;
        let starts = engine.sizes.starts(&bytes).unwrap_or_default();
        let positions = positions::decode(
            &self.bytes(table).unwrap_or_default(),
            engine.has_unsigned_steps,
        );
        let ends_loop =
            |&&start: &&u32| bytecodes::opcode(&bytes[start as usize..]) == Some(engine.loop_end);
        let mut blurred: Vec<_> = starts
            .iter()
            .filter(ends_loop)
            .filter_map(|&start| positions::find(&positions, start)?.script_offset())
            .collect();
        blurred.sort_unstable();
        Some(Bytecode {
            size: bytes.len() as u32,
            starts,
            positions,
            blurred,
        })
    }
}

impl Bytecode {
    /// A dead function may point to where another now has its table. Each begins at its function's start.
    pub(super) fn may_be_of(&self, function: &Outline) -> bool {
        let entry = self.positions.first();
        entry.is_none_or(|(_, position)| position.script_offset() == Some(function.start))
    }
}

impl JsFunction {
    /// The line and the column of a character, from 1.
    fn place(&self, offset: u32) -> Option<(u32, u32)> {
        let starts = &self.lines.as_ref()?.0;
        let line = starts
            .partition_point(|&start| start <= offset)
            .checked_sub(1)?;
        let indent = if line == 0 {
            self.outline.script.first_column
        } else {
            0
        };
        Some((
            (line as u32 + 1).checked_add_signed(self.outline.script.first_line)?,
            (offset - starts[line])
                .saturating_add(1)
                .saturating_add_signed(indent),
        ))
    }

    fn line_of(&self, offset: u32) -> Option<SourceLine> {
        Some(SourceLine {
            file: Arc::clone(&self.outline.script.file),
            line: self.place(offset)?.0,
        })
    }

    pub(super) fn line(&self, position: Position) -> Option<SourceLine> {
        self.line_of(position.script_offset()?)
    }

    /// The same for a position in Maglev's code.
    pub(super) fn maglev_line(&self, position: Position) -> Option<SourceLine> {
        // What it adds of its own is put at the script's start.
        let offset = position
            .script_offset()
            .filter(|&it| it >= self.outline.start)?;
        let is_exact = self
            .bytecode
            .as_ref()?
            .blurred
            .binary_search(&offset)
            .is_err();
        is_exact.then(|| self.line_of(offset))?
    }

    pub(super) fn first_line(&self) -> Option<SourceLine> {
        self.line_of(self.outline.start)
    }

    /// As V8's perf map spells it, where `mark` stands for the tier.
    pub(super) fn name(&self, mark: &str) -> String {
        let Outline {
            name,
            start,
            script: Script { file, .. },
        } = &self.outline;
        match self.place(*start) {
            Some((line, column)) => format!("JS:{mark}{name} {file}:{line}:{column}"),
            None => format!("JS:{mark}{name} {file}"),
        }
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let tables = |it: &Bytecode| size_of_val(&*it.starts) + 4 * size_of_val(&*it.positions);
        size_of::<Self>()
            + 2 * (self.outline.name.len() + self.outline.script.file.len())
            + self.bytecode.as_ref().map_or(0, tables)
    }
}
