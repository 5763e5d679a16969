//! Executable mappings, and the files behind them.

use std::os::unix::ffi::OsStrExt as _;
use std::sync::{Arc, OnceLock};

use crate::event::Region;
use crate::formats::names;
use crate::host::open::{FileState, OpenFile};
use crate::host::proc;
use crate::units::{Address, Timestamp};

#[derive(Clone, Debug)]
pub(crate) struct Mapping {
    pub region: Region,
    /// It maps the process's own executable.
    pub is_program: bool,
    /// Set once the file workers have tried to open the file. `Some(None)` means that it is no ELF file,
    /// and it stays unset if the file could not be opened.
    pub binary: Arc<OnceLock<Option<Arc<BinaryFile>>>>,
}

/// A process's executable mappings, from /proc.
#[derive(Debug)]
pub(crate) struct Scan {
    pub read_at: Timestamp,
    /// Since when mapping events may have been lost.
    pub lost_since: Option<Timestamp>,
    /// The program's own come first.
    pub mappings: Vec<Mapping>,
}

/// An ELF file, opened while a process had it mapped.
#[derive(Debug)]
pub(crate) struct BinaryFile {
    pub open: OpenFile,
    /// Its size and version then. If they change, it no longer holds the code that ran.
    pub stamp: (u64, (i64, u32)),
}

impl BinaryFile {
    pub(crate) fn new(open: OpenFile) -> Option<Self> {
        let state = FileState::of(&open.file).ok()?;
        let stamp = (state.size, state.version);
        Some(Self { open, stamp })
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        FileState::of(&self.open.file).is_ok_and(|state| (state.size, state.version) == self.stamp)
    }
}

impl Mapping {
    pub(crate) fn new(region: Region, is_program: bool) -> Self {
        Self {
            region,
            is_program,
            binary: Arc::default(),
        }
    }

    pub(crate) fn is_vdso(&self) -> bool {
        self.region.path.as_os_str() == "[vdso]"
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.region.file.inode == 0 && !self.is_vdso()
    }

    /// Whether there is a file that could be a binary.
    pub(crate) fn may_be_binary(&self) -> bool {
        !self.is_anonymous() && !names::is_jitdump(proc::file_name(&self.region.path))
    }

    /// Whether this is a program or a library, as opposed to memory that a JIT may write to.
    pub(crate) fn is_native(&self) -> bool {
        if let Some(binary) = self.binary.get() {
            return binary.is_some();
        }
        let path = self.region.path.as_os_str().as_bytes();
        let is_memory = [&b"/memfd:"[..], b"/dev/zero", b"/SYSV", b"/anon_hugepage"]
            .iter()
            .any(|name| path.starts_with(name));
        self.may_be_binary() && !self.region.shared && !is_memory
    }

    pub(crate) fn file_offset(&self, address: Address) -> u64 {
        address
            .offset_from(self.region.range.start)
            .wrapping_add(self.region.file_offset)
    }

    /// Whether both show the same memory at the same addresses, as after an mprotect.
    ///
    /// Devices are not compared: on overlayfs, /proc and perf give different ones.
    pub(crate) fn has_same_backing(&self, other: &Self) -> bool {
        if self.region.file.inode == 0 || other.region.file.inode == 0 {
            return self.is_anonymous() == other.is_anonymous()
                && self.is_vdso() == other.is_vdso();
        }
        self.region.file.inode == other.region.file.inode
            && self.file_offset(Address(0)) == other.file_offset(Address(0))
    }
}
