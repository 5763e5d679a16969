//! Executable mappings, and the files behind them.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt as _;
use std::sync::Arc;

use crate::binary::BinaryFile;
use crate::event::Region;
use crate::formats::names;
use crate::host::proc;
use crate::units::{Address, Timestamp};

#[derive(Clone, Debug)]
pub(crate) struct Mapping {
    pub region: Region,
    /// It maps the process's own executable.
    pub is_program: bool,
    pub backing: Backing,
}

/// What is known of the file behind a mapping.
#[derive(Clone, Debug)]
pub(crate) enum Backing {
    /// An event has reported the mapping, and a file worker has yet to open the file.
    Unopened,
    Binary(Arc<BinaryFile>),
    /// It is no binary, or there is no file.
    Other,
    Unreadable,
}

impl PartialEq for Backing {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Binary(one), Self::Binary(other)) => Arc::ptr_eq(one, other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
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

impl Mapping {
    pub(crate) fn new(region: Region, is_program: bool) -> Self {
        let mut mapping = Self {
            region,
            is_program,
            backing: Backing::Other,
        };
        if mapping.may_be_binary() {
            mapping.backing = Backing::Unopened;
        }
        mapping
    }

    /// The part of it that lies at `range`.
    pub(crate) fn part(&self, range: Range<Address>) -> Self {
        let region = Region {
            file_offset: self.file_offset(range.start),
            range,
            ..self.region.clone()
        };
        Self {
            region,
            ..self.clone()
        }
    }

    pub(crate) fn binary(&self) -> Option<&Arc<BinaryFile>> {
        match &self.backing {
            Backing::Binary(file) => Some(file),
            _ => None,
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
        match self.backing {
            Backing::Binary(_) => return true,
            Backing::Other => return false,
            Backing::Unopened | Backing::Unreadable => {}
        }
        let path = self.region.path.as_os_str().as_bytes();
        let is_memory = [&b"/memfd:"[..], b"/dev/zero", b"/SYSV", b"/anon_hugepage"]
            .iter()
            .any(|name| path.starts_with(name));
        !self.region.shared && !is_memory
    }

    pub(crate) fn file_offset(&self, address: Address) -> u64 {
        self.region.file_offset_of(address)
    }

    /// Whether both show the same memory at the same addresses, as after an mprotect.
    ///
    /// Devices are not compared: on overlayfs, /proc and perf give different ones.
    pub(crate) fn has_same_backing(&self, other: &Self) -> bool {
        if self.region.file.inode == 0 || other.region.file.inode == 0 {
            return self.is_anonymous() == other.is_anonymous()
                && self.is_vdso() == other.is_vdso();
        }
        let is_one_binary = self.binary().is_some() && self.backing == other.backing;
        (is_one_binary || self.region.file.inode == other.region.file.inode)
            && self.region.bias() == other.region.bias()
    }
}
