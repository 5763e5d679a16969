//! A binary's functions in address order, as a worker hands them over.
//!
//! It is a sealed file in memory: a header, a row for each function, and their names. Searching it
//! takes no message, so a worker need not stay, and naming a frame waits for nothing.

use std::fs::File;
use std::io::{self, BufWriter, Write as _};

use memmap2::Mmap;
use rustix::fs::{MemfdFlags, SealFlags};

use crate::text::until_nul;

pub(super) const MAX_NAME_BYTES: usize = 16 * 1024;

/// The header is the number of rows and a [`Coverage`]. A row is an address, and then a size in the
/// upper half of a word and the offset of a name in the lower.
type Row = [u64; 2];

/// What it means that the table has nothing at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    /// The binary is stripped.
    Exported,
    /// Local functions are listed too, so the gap after a symbol is likely to be its code.
    Complete,
    /// The binary has a table that could not be read.
    Damaged,
}

#[derive(Clone, Copy)]
pub(super) struct FunctionSymbol {
    pub address: u64,
    /// Zero if the binary gives none.
    pub size: u32,
    /// An offset into the names, each of which ends in a NUL.
    pub name: u32,
}

pub(super) struct SymbolTable(Mmap);

impl SymbolTable {
    pub(super) fn write(
        functions: &[FunctionSymbol],
        names: &[u8],
        coverage: Coverage,
    ) -> io::Result<File> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("jitsym-symbols", flags)?);
        let mut out = BufWriter::with_capacity(1 << 16, file);
        let rows = functions
            .iter()
            .map(|it| [it.address, u64::from(it.size) << 32 | u64::from(it.name)]);
        for row in [[functions.len() as u64, coverage as u64]]
            .into_iter()
            .chain(rows)
        {
            out.write_all(bytemuck::bytes_of::<Row>(&row))?;
        }
        out.write_all(names)?;
        Ok(out.into_inner()?)
    }

    /// A worker may have written anything, so nothing is assumed of the content.
    pub(super) fn map(file: &File) -> io::Result<Self> {
        rustix::fs::fcntl_add_seals(file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
        // SAFETY: with those seals, nobody can change the file.
        Ok(Self(unsafe { Mmap::map(file) }?))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    fn header(&self) -> Row {
        self.0
            .get(..size_of::<Row>())
            .map_or([0; 2], bytemuck::pod_read_unaligned)
    }

    pub(super) fn coverage(&self) -> Coverage {
        let all = [Coverage::Exported, Coverage::Complete];
        all.into_iter()
            .find(|&it| it as u64 == self.header()[1])
            .unwrap_or(Coverage::Damaged)
    }

    /// The last function that starts no later than `address`, and its name.
    pub(super) fn preceding(&self, address: u64) -> Option<(FunctionSymbol, &[u8])> {
        let length = (self.header()[0] as usize).checked_mul(size_of::<Row>())?;
        let (rows, names) = self.0.get(size_of::<Row>()..)?.split_at_checked(length)?;
        let rows: &[Row] = bytemuck::try_cast_slice(rows).ok()?;
        let &[address, rest] = rows[..rows.partition_point(|row| row[0] <= address)].last()?;
        let function = FunctionSymbol {
            address,
            size: (rest >> 32) as u32,
            name: rest as u32,
        };
        let name = names.get(function.name as usize..)?;
        Some((function, until_nul(&name[..name.len().min(MAX_NAME_BYTES)])))
    }
}
