//! Gives a fuzzer's bytes to the readers of binaries, in this process and on this thread.

use std::fs::File;
use std::io::Write as _;
use std::panic::{self, UnwindSafe};
use std::sync::Once;

use rustix::fs::MemfdFlags;

use super::demangle::demangle;
use super::eh_frame::{FrameEntry, FrameIndex};
use super::elf::Layout;
use super::symbol_table::SymbolTable;
use super::testing::{START, image, symbols};
use super::worker::Reader;

/// The parts of an input for [`dwarf`]. With the last, it is read as split DWARF is.
const DWARF_SECTIONS: [&str; 11] = [
    ".debug_info",
    ".debug_abbrev",
    ".debug_line",
    ".debug_str",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_aranges",
    ".debug_addr",
    ".debug_str_offsets",
    ".gnu_debugaltlink",
];
/// What stands between two parts.
const SEPARATOR: &[u8] = b"--next--";

pub(crate) fn in_memory(content: &[u8]) -> File {
    let mut file = File::from(
        rustix::fs::memfd_create("test", MemfdFlags::CLOEXEC).expect("there is a descriptor left"),
    );
    file.write_all(content).expect("there is memory left");
    file
}

fn addresses() -> Vec<u64> {
    (START..START + 256)
        .step_by(7)
        .chain([0, u64::MAX - 1])
        .collect()
}

/// A panic in blazesym or addr2line only ends a worker, so it is no finding. Any other is.
fn as_a_worker<T>(work: impl FnOnce() -> Option<T> + UnwindSafe) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let file = panic.location().map_or("", |place| place.file());
            if !file.contains("/blazesym-") && !file.contains("/addr2line-") {
                report(panic);
            }
        }));
    });
    panic::catch_unwind(work).ok()?
}

/// Asks a file all that the agent and a worker ask. Gives the unwind data that was found.
pub(crate) fn elf(file: &[u8]) -> Vec<FrameEntry> {
    let Some(layout) = Layout::parse(&file, file.len() as u64) else {
        return Vec::new();
    };
    let (elf, mut addresses) = (layout.over(&file), addresses());
    addresses.extend(
        layout
            .texts()
            .take(4)
            .flat_map(|it| [0, 9, 40].map(|offset| it.address.wrapping_add(offset))),
    );
    let _ = (elf.export("stdout"), elf.variables(), elf.imports(|_| true));
    let table = as_a_worker(|| Reader::new(in_memory(file)).ok()?.exercise(&addresses));
    let table =
        table.map(|table| SymbolTable::map(&table).expect("a worker's table can be sealed"));
    for &address in &addresses {
        if let Some((function, name)) = table.as_ref().and_then(|table| table.preceding(address)) {
            assert!(function.address <= address);
            demangle(&String::from_utf8_lossy(name));
        }
    }
    let index = FrameIndex::new(elf);
    addresses
        .into_iter()
        .filter_map(|address| index.preceding(elf, address))
        .collect()
}

pub(crate) fn dwarf(parts: &[u8]) {
    let ends = memchr::memmem::find_iter(parts, SEPARATOR).chain([parts.len()]);
    let parts = ends.scan(0, |start, end| {
        Some(&parts[std::mem::replace(start, end + SEPARATOR.len())..end])
    });
    let [table, strings] = symbols(&["f", "g"]);
    let code = [
        (".text", &[0; 256][..]),
        (".symtab", &table),
        (".strtab", &strings),
    ];
    elf(&image(&Vec::from_iter(
        code.into_iter()
            .chain(DWARF_SECTIONS.into_iter().zip(parts)),
    )));
}

/// The section may begin with an `.eh_frame_hdr`. It describes code that lies a page before it.
pub(crate) fn eh_frame(section: &[u8]) -> Vec<FrameEntry> {
    let file = image(&[(".text", &[0; 4096]), (".eh_frame", section)]);
    let layout = Layout::parse(&&*file, file.len() as u64).expect("its headers are sound");
    let source = &&*file;
    let (elf, index) = (layout.over(source), FrameIndex::new(layout.over(source)));
    addresses()
        .into_iter()
        .filter_map(|address| index.preceding(elf, address))
        .collect()
}

/// The section may hold the runtime's `moduledata` too. It lies at address 0x1000.
pub(crate) fn gopclntab(section: &[u8]) {
    elf(&image(&[(".gopclntab", section)]));
}
