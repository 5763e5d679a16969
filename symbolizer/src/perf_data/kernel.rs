//! The recorded kernel, and how much of it the running kernel can speak for.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufRead as _, BufReader};
use std::ops::Range;
use std::sync::Arc;

use super::event::Mmap;
use super::files::as_perf_has_it;
use super::header::Header;
use super::layout::{Fields, KERNEL_NAME, feature};
use crate::profile::{CodeKind, Frame, Reason, Symbol};
use crate::symbolize::{KernelNames, KernelSymbols};
use crate::units::{Address, Timestamp};

#[derive(Clone, Default)]
pub(crate) struct Kernel {
    /// Empty if it was not recorded.
    pub build_id: Vec<u8>,
    /// The same kernel runs now.
    pub(super) is_same_build: bool,
    /// The same kernel runs now, at the same address.
    is_running: bool,
    text: Range<Address>,
    /// A symbol and its address, which show where the kernel was loaded.
    landmark: (String, u64),
    /// After the comparison, only those that are still in their place.
    modules: Vec<(Range<Address>, String)>,
    /// Code that the file names itself, such as eBPF programs.
    generated: Vec<Arc<Symbol>>,
}

impl Kernel {
    pub(super) fn note_mapping(&mut self, mmap: &Mmap<'_>) {
        let path = String::from_utf8_lossy(mmap.path);
        if let Some(symbol) = path.strip_prefix(KERNEL_NAME) {
            (self.text, self.build_id) = (mmap.range.clone(), mmap.build_id.to_vec());
            self.landmark = (symbol.into(), mmap.file_offset);
        } else {
            // Either `[name]`, or a path that ends in `name.ko` and perhaps `.xz`.
            let file_name = path.rsplit('/').next().unwrap_or_default();
            let name = file_name.trim_matches(['[', ']']).split('.').next();
            let name = name.unwrap_or_default().replace('-', "_");
            self.modules.push((mmap.range.clone(), name));
        }
    }

    pub(super) fn note_code(&mut self, range: Range<Address>, name: &[u8]) {
        let (name, size) = (
            String::from_utf8_lossy(name),
            range.end.offset_from(range.start),
        );
        let symbol = Symbol::new(CodeKind::Kernel, name, range.start.0, size);
        self.generated.push(Arc::new(symbol));
    }

    pub(super) fn compare_with_running(&mut self, header: &Header) {
        let mut listed = header.build_ids();
        if let Some(entry) = listed.find(|entry| entry.path == KERNEL_NAME.as_bytes()) {
            self.build_id = entry.id.to_vec();
        }
        self.is_same_build = match running_build_id().filter(|_| !self.build_id.is_empty()) {
            Some(running) => as_perf_has_it(&running) == as_perf_has_it(&self.build_id),
            None => {
                let running = rustix::system::uname();
                header.text(feature::OSRELEASE).as_deref() == running.release().to_str().ok()
            }
        };
        let (symbol, address) = &self.landmark;
        self.is_running =
            self.is_same_build && *address != 0 && running_address(symbol) == Some(*address);
        let loaded = fs::read_to_string("/proc/modules").unwrap_or_default();
        self.modules.retain(|(range, name)| {
            let address = range.start.to_string();
            loaded.lines().any(|line| {
                let mut words = line.split(' ');
                words.next() == Some(name) && words.any(|word| word == address)
            })
        });
    }

    fn module_at(&self, address: Address) -> Option<&str> {
        let found = self
            .modules
            .iter()
            .find(|(range, _)| range.contains(&address));
        found.map(|(_, name)| name.as_str())
    }

    /// Whether the running kernel's name for an address was also true when it was recorded.
    fn vouches_for(&self, address: Address) -> bool {
        self.text.contains(&address) || self.module_at(address).is_some()
    }

    /// A frame with only the name that the file itself gives, if it gives just one.
    fn recorded_frame(&self, address: Address) -> Arc<Frame> {
        let holds =
            |symbol: &&Arc<Symbol>| Address(symbol.start).span(symbol.size).contains(&address);
        let mut holders = self.generated.iter().filter(holds);
        let only = holders
            .next()
            .filter(|first| holders.all(|other| other.name == first.name));
        Arc::new(Frame::new(
            address,
            only.cloned().ok_or(Reason::OtherKernel),
        ))
    }

    /// These symbols in the form of /proc/kallsyms, with the one by which perf places the rest.
    pub(crate) fn kallsyms(&self, symbols: &[&Symbol]) -> String {
        let mut text = format!("{:016x} T {}\n", self.landmark.1, self.landmark.0);
        for Symbol { start, name, .. } in symbols {
            let _ = match self.module_at(Address(*start)) {
                Some(module) => writeln!(text, "{start:016x} T {name}\t[{module}]"),
                None if self.text.contains(&Address(*start)) => {
                    writeln!(text, "{start:016x} T {name}")
                }
                None => Ok(()),
            };
        }
        // perf takes the last symbol to end with its page.
        let _ = writeln!(text, "{:016x} T _etext", self.text.end.0);
        text
    }
}

/// Gives only those kernel names that were true when the samples were taken.
pub(super) struct RecordedKernel {
    recorded: Kernel,
    /// If it is the same kernel, at the same address.
    running: Option<KernelNames>,
}

impl RecordedKernel {
    pub(super) fn new(recorded: &Kernel) -> Self {
        Self {
            recorded: recorded.clone(),
            running: recorded.is_running.then(KernelNames::read_ahead),
        }
    }
}

impl KernelSymbols for RecordedKernel {
    fn frame(&mut self, address: Address, time: Timestamp) -> Arc<Frame> {
        match self
            .running
            .as_mut()
            .filter(|_| self.recorded.vouches_for(address))
        {
            Some(running) => running.frame(address, time),
            None => self.recorded.recorded_frame(address),
        }
    }
}

fn running_build_id() -> Option<Vec<u8>> {
    let bytes = fs::read("/sys/kernel/notes").ok()?;
    let mut notes = Fields(&bytes);
    loop {
        let (name_size, size, kind) = (notes.u32()?, notes.u32()?, notes.u32()?);
        let mut padded = |size: u32| notes.bytes(u64::from(size).next_multiple_of(4));
        let (name, value) = (padded(name_size)?, padded(size)?);
        if (name, kind) == (b"GNU\0", object::elf::NT_GNU_BUILD_ID) {
            return Some(value[..size as usize].to_vec());
        }
    }
}

fn running_address(symbol: &str) -> Option<u64> {
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
    lines.map_while(Result::ok).find_map(|line| {
        let mut words = line.split(' ');
        let (address, name) = (words.next()?, words.nth(1)?);
        (name == symbol).then(|| u64::from_str_radix(address, 16).ok())?
    })
}
