//! The executable memory, which is at the same address in every process.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE};

use crate::script::Step;
use crate::system::check;

pub(crate) const BASE: u64 = 0x1000_0000_0000;
pub(crate) const SIZE: u64 = 1 << 20;
const RUN: i32 = PROT_READ | PROT_EXEC;

/// How code gets into the memory.
pub(crate) enum Arena {
    Writable,
    /// Writable or executable, and never both.
    Toggled,
    /// Through the file behind it.
    Backed(File),
}

impl Arena {
    pub(crate) fn anonymous() -> Result<Self> {
        map(RUN | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)?;
        Ok(Self::Writable)
    }

    /// Replaces the memory as a `memory` step asks.
    pub(crate) fn new(step: &Step) -> Result<Self> {
        match step.word(1)? {
            "anon" => Self::anonymous(),
            "shared" => {
                map(RUN | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0).map(|()| Self::Writable)
            }
            "wx" => map(RUN, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0).map(|()| Self::Toggled),
            "memfd" => {
                // SAFETY: the name is a C string.
                let fd = check(unsafe { libc::memfd_create(c"doublemapper".as_ptr(), 0) })?;
                // SAFETY: nothing else owns the new descriptor.
                Self::backed(unsafe { File::from_raw_fd(fd) })
            }
            "file" => Self::backed(File::create_new(step.path(2)?)?),
            other => bail!("there is no `{other}` memory"),
        }
    }

    fn backed(file: File) -> Result<Self> {
        file.set_len(SIZE)?;
        map(RUN, MAP_SHARED, file.as_raw_fd(), 0)?;
        Ok(Self::Backed(file))
    }

    /// Replaces the memory with this program's file, from the page that is loaded at `address`.
    pub(crate) fn library(address: u64) -> Result<Self> {
        let maps = fs::read_to_string("/proc/self/maps")?;
        let offset = maps.lines().find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let hex = |text| u64::from_str_radix(text, 16).ok();
            let (start, end) = fields.first()?.split_once('-')?;
            let (range, offset) = (hex(start)?..hex(end)?, hex(fields.get(2)?)?);
            (range.contains(&address)).then(|| address - range.start + offset)
        });
        let file = File::open("/proc/self/exe")?;
        let offset = offset.context("the program is not mapped")?;
        map(RUN, MAP_PRIVATE, file.as_raw_fd(), offset)?;
        Ok(Self::Backed(file))
    }

    pub(crate) fn write(&self, offset: u64, code: &[u8]) -> Result<()> {
        let end = offset.saturating_add(code.len() as u64);
        ensure!(end <= SIZE, "the code does not fit");
        // SAFETY: the range is inside the arena, which holds no Rust values, and is writable by then.
        let copy = || unsafe { ((BASE + offset) as *mut u8).copy_from(code.as_ptr(), code.len()) };
        // SAFETY: the arena holds no Rust values.
        let protect = |how| check(unsafe { libc::mprotect(BASE as _, SIZE as usize, how) });
        match self {
            Self::Writable => copy(),
            Self::Toggled => {
                protect(PROT_READ | PROT_WRITE)?;
                copy();
                protect(RUN)?;
            }
            Self::Backed(file) => file.write_all_at(code, offset)?,
        }
        Ok(())
    }
}

fn map(protection: i32, flags: i32, fd: i32, offset: u64) -> Result<()> {
    let (size, flags) = (SIZE as usize, flags | MAP_FIXED);
    // SAFETY: the kernel and the allocator place nothing near `BASE`.
    let address = unsafe { libc::mmap(BASE as _, size, protection, flags, fd, offset as i64) };
    check(address as isize).context("mmap")?;
    Ok(())
}
