//! Gives each sampled frame a place in a file of the directory.

use std::io;
use std::ops::Range;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use indicatif::ProgressBar;

use super::directory::Directory;
use super::elf::TEXT;
use super::jitted::{Jitted, JittedFunction};
use super::mappings::{FileIndex, Places, Target};
use super::native::{self, Functions};
use super::sampled::{NativeFrame, Sampled};
use crate::perf_data::layout::{KERNEL_NAME, field};
use crate::perf_data::{BuildId, Files, Header, Kernel};
use crate::profile::{CodeKind, Module, file_name};
use crate::units::Address;

/// A larger binary is not copied. A sparse file can claim any size at no cost to its owner.
const MAX_BINARY_BYTES: u64 = 4 << 30;

pub(super) struct Targets<'a> {
    directory: &'a mut Directory,
    header: Header,
    places: Places,
    written: HashMap<String, FileIndex>,
}

impl<'a> Targets<'a> {
    pub(super) fn new(directory: &'a mut Directory, header: Header) -> Self {
        let (places, written) = (Places::default(), HashMap::default());
        Self {
            directory,
            header,
            places,
            written,
        }
    }

    pub(super) fn finish(self) -> (Header, Places) {
        (self.header, self.places)
    }

    /// Lets perf find a file by its path and by its build id. `write` is called for a new one.
    fn enter(
        &mut self,
        name: &str,
        (id, is_kernel): (&[u8], bool),
        write: impl FnOnce(&mut Directory) -> io::Result<()>,
    ) -> io::Result<FileIndex> {
        if let Some(&file) = self.written.get(name) {
            return Ok(file);
        }
        write(self.directory)?;
        self.directory.cache(name, id)?;
        let path = self.directory.final_path(name);
        self.header.add_build_id(&BuildId {
            path: &path,
            id,
            is_kernel,
        });
        let file = self.places.add_file(path);
        self.written.insert(name.to_owned(), file);
        Ok(file)
    }

    pub(super) fn add_jit(
        &mut self,
        sampled: &Sampled<'_>,
        jitted: &mut Jitted,
        progress: &ProgressBar,
    ) -> io::Result<()> {
        // perf reads unwind tables through the mapping.
        let perf_unwinds = self
            .header
            .attrs
            .iter()
            .any(|attr| attr.has(field::STACK_USER));
        let (symbols, mut targets) = (sampled.jit_symbols(), HashMap::default());
        progress.inc_length(symbols.len() as u64);
        for (symbol, detail) in symbols {
            let written = jitted.ensure(self.directory, &JittedFunction::of(symbol, detail))?;
            let file = self.enter(&written.name, (&written.build_id, false), |_| Ok(()))?;
            let size = if perf_unwinds {
                written.loaded_size
            } else {
                symbol.size
            };
            targets.insert(
                symbol.id,
                Target::new(file, Address(symbol.start).span(size), TEXT),
            );
            progress.inc(1);
        }
        for (id, frame) in sampled.frames_of(CodeKind::Jit) {
            let target = frame
                .symbol
                .as_ref()
                .ok()
                .and_then(|symbol| targets.get(&symbol.id));
            self.places.set(
                id,
                target
                    .cloned()
                    .unwrap_or_else(|| Target::nameless(frame.address)),
            );
        }
        Ok(())
    }

    /// Copies the binary, if it is still to be had.
    fn copy_binary(&mut self, module: &Module, files: &Files) -> io::Result<Option<FileIndex>> {
        let file = files.binary(Path::new(&*module.path), &module.build_id);
        let Some(file) = file.filter(|file| file.layout.size <= MAX_BINARY_BYTES) else {
            return Ok(None);
        };
        let name = native_name(&module.build_id, file_name(module));
        self.enter(&name, (&module.build_id, false), |directory| {
            directory.copy(&name, &file.open().file)
        })
        .map(Some)
    }

    /// For a recording, which has no mappings of its own.
    pub(super) fn add_native(&mut self, sampled: &Sampled<'_>, files: &Files) -> io::Result<()> {
        for (module, frames) in sampled.binaries() {
            let Some(file) = self.copy_binary(module, files)? else {
                self.add_stand_in(module, &frames)?;
                continue;
            };
            let offsets = frames.iter().map(|&(_, _, offset)| offset);
            let (low, high) = (
                offsets.clone().min().unwrap_or(0),
                offsets.max().unwrap_or(0),
            );
            for (id, frame, offset) in frames {
                let range = around(frame.address, offset - low, (high - low).saturating_add(1));
                self.places.set(id, Target::new(file, range, low));
            }
        }
        self.add_kernel(&sampled.kernel_functions())
    }

    fn add_stand_in(&mut self, module: &Module, frames: &[NativeFrame<'_>]) -> io::Result<()> {
        let mut functions = Functions::default();
        for (_, frame, offset) in frames {
            frame
                .symbol
                .iter()
                .for_each(|symbol| functions.note(symbol, *offset));
        }
        let stand_in = functions.packed()?;
        let name = native_name(&stand_in.build_id, file_name(module));
        let file = self.enter(&name, (&stand_in.build_id, false), |directory| {
            directory.put(&name, &stand_in.bytes)
        })?;
        for &(id, frame, offset) in frames {
            let symbol = frame.symbol.as_ref().ok();
            let target = match symbol
                .and_then(|symbol| Some((symbol, stand_in.places.get(&symbol.id)?)))
            {
                Some((symbol, &(start, size))) => {
                    let range = around(frame.address, offset.saturating_sub(symbol.start), size);
                    Target::new(file, range, start)
                }
                // perf shows the offset in place of a name, so it is kept if no function has it.
                None if offset >= stand_in.end => Target::new(file, frame.address.span(1), offset),
                None => Target::new(file, frame.address.span(1), stand_in.end + offset),
            };
            self.places.set(id, target);
        }
        Ok(())
    }

    /// perf takes the kernel's symbols from the running kernel or from a cache that must be named on
    /// its command line, but a module's from any path. So the sampled functions pose as a module.
    fn add_kernel(&mut self, functions: &Functions<'_>) -> io::Result<()> {
        let Some((base, stand_in)) = functions.spread()? else {
            return Ok(());
        };
        let name = native_name(&stand_in.build_id, "kernel.ko");
        let file = self.enter(&name, (&stand_in.build_id, true), |directory| {
            directory.put(&name, &stand_in.bytes)
        })?;
        self.places.kernel = Some(Target::new(
            file,
            Address(base).span(stand_in.end - TEXT),
            TEXT,
        ));
        Ok(())
    }

    /// For a perf.data, whose mappings stay: fills the cache for when the directory is moved.
    pub(super) fn cache_native(
        &mut self,
        sampled: &Sampled<'_>,
        files: &Files,
        kernel: &Kernel,
    ) -> io::Result<()> {
        let listed: HashSet<_> = self
            .header
            .build_ids()
            .map(|entry| entry.path.to_vec())
            .collect();
        let modules: Vec<_> = sampled.binaries().map(|(module, _)| module).collect();
        for same_path in modules.chunk_by(|one, other| one.path == other.path) {
            for module in same_path {
                self.copy_binary(module, files)?;
            }
            if let [Module { path, build_id: id }] = same_path
                && !id.is_empty()
                && !listed.contains(path.as_bytes())
            {
                self.header.add_build_id(&BuildId {
                    path: path.as_bytes(),
                    id,
                    is_kernel: false,
                });
            }
        }
        let symbols = sampled.kernel_functions().symbols();
        if symbols.is_empty() || kernel.build_id.is_empty() {
            return Ok(());
        }
        let name = format!(
            ".debug/{KERNEL_NAME}/{}/kallsyms",
            Files::hex(&kernel.build_id)
        );
        self.directory
            .put(&name, kernel.kallsyms(&symbols).as_bytes())
    }
}

fn native_name(build_id: &[u8], file_name: &str) -> String {
    format!(
        "native/{}/{}",
        Files::hex(build_id),
        native::safe_file_name(file_name)
    )
}

/// The `size` bytes that start `before` bytes before `address`.
fn around(address: Address, before: u64, size: u64) -> Range<Address> {
    Address(address.0.wrapping_sub(before)).span(size)
}
