//! The `jitted-PID-INDEX.so` file of each JIT function.

use std::io;

use foldhash::HashMap;
use object::elf::EM_X86_64;

use super::directory::Directory;
use super::dwarf;
use super::elf::{BuildId, ElfSymbol, Fingerprint, Image};
use super::unwind::Tables;
use crate::profile::{JitDetail, LineRow, Symbol, UnwindData};
use crate::text::printable;
use crate::units::Pid;

/// Bounds the sizes that a damaged input may claim.
pub(super) const MAX_SIZE: u64 = 1 << 32;

pub(super) struct JittedFunction<'a> {
    pub pid: Pid,
    pub index: u64,
    pub machine: u16,
    pub name: &'a str,
    pub size: u64,
    /// Used only if it is whole.
    pub code: &'a [u8],
    pub lines: &'a [LineRow],
    pub unwind: Option<&'a UnwindData>,
}

impl<'a> JittedFunction<'a> {
    pub(super) fn of(symbol: &'a Symbol, detail: &'a JitDetail) -> Self {
        Self {
            pid: detail.writer_pid,
            index: detail.index,
            machine: EM_X86_64,
            name: &symbol.name,
            size: symbol.size,
            code: symbol.code.get().map_or(&[], |code| code),
            lines: &detail.lines,
            unwind: detail.unwind.as_ref(),
        }
    }

    fn build_id(&self) -> BuildId {
        let mut print = Fingerprint::default();
        print
            .bytes(self.name.as_bytes())
            .number(self.size)
            .bytes(self.code);
        print.bytes(self.unwind.map_or(&[], |data| &data.eh_frame));
        for row in self.lines {
            let (file, line) = row
                .source
                .as_ref()
                .map_or(("", 0), |it| (&it.file, it.line));
            print
                .number(u64::from(row.offset) << 32 | u64::from(line))
                .bytes(file.as_bytes());
        }
        print.finish()
    }
}

pub(super) struct JittedFile {
    pub name: String,
    pub build_id: BuildId,
    /// Of the code and its unwind tables.
    pub loaded_size: u64,
}

#[derive(Default)]
pub(super) struct Jitted {
    /// How many files have each pid and index.
    taken: HashMap<(Pid, u64), u32>,
    /// The first file with this content: its number among those, and its loaded size.
    written: HashMap<(Pid, u64, BuildId), (u32, u64)>,
}

impl Jitted {
    pub(super) fn count(&self) -> u64 {
        self.taken.values().map(|&count| u64::from(count)).sum()
    }

    /// Writes the function, unless its record has a file already, as that of moved code does.
    pub(super) fn ensure(
        &mut self,
        directory: &mut Directory,
        function: &JittedFunction<'_>,
    ) -> io::Result<JittedFile> {
        let build_id = function.build_id();
        match self.written.get(&(function.pid, function.index, build_id)) {
            Some(&(number, loaded_size)) => Ok(JittedFile {
                name: file_name(function, number),
                build_id,
                loaded_size,
            }),
            None => self.write(directory, function),
        }
    }

    pub(super) fn write(
        &mut self,
        directory: &mut Directory,
        function: &JittedFunction<'_>,
    ) -> io::Result<JittedFile> {
        let number = self
            .taken
            .entry((function.pid, function.index))
            .or_default();
        *number += 1;
        let (name, size) = (printable(function.name), function.size.min(MAX_SIZE));
        let code = if function.code.len() as u64 == size {
            function.code
        } else {
            &[]
        };
        let unwind = function.unwind.filter(|_| !code.is_empty());
        let unwind = unwind.and_then(|data| Tables::new(data, size));
        let image = Image {
            build_id: function.build_id(),
            machine: function.machine,
            code,
            unread: size - code.len() as u64,
            debug: &dwarf::sections(&name, size, function.lines),
            symbols: &[ElfSymbol {
                name,
                offset: 0,
                size,
            }],
            unwind: unwind.as_ref(),
        };
        let file = JittedFile {
            name: file_name(function, *number),
            build_id: image.build_id,
            loaded_size: unwind.as_ref().map_or(size, |tables| tables.end(size)),
        };
        directory.put(&file.name, &image.to_bytes()?)?;
        let key = (function.pid, function.index, file.build_id);
        self.written
            .entry(key)
            .or_insert((*number, file.loaded_size));
        Ok(file)
    }
}

fn file_name(JittedFunction { pid, index, .. }: &JittedFunction<'_>, number: u32) -> String {
    match number {
        1 => format!("jitted-{pid}-{index}.so"),
        _ => format!("jitted-{pid}-{index}-{number}.so"),
    }
}
