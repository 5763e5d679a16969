//! The two tables that say which method begins at which of an image's runtime functions.

use super::cursor::Cursor;
use super::metadata::Metadata;
use super::names::{Speller, skip_type};

/// The array of methods is cut into blocks of so many.
const BLOCK: u32 = 16;

// The flags of an instance's signature.
const HAS_TYPE_ARGUMENTS: u32 = 0x04;
const HAS_OWNER: u32 = 0x40;
const IS_IN_OTHER_MODULE: u32 = 0x80;
/// Those of a method that another table or assembly names.
const IS_FOREIGN: u32 = 0x10 | IS_IN_OTHER_MODULE;

pub(super) struct EntryPoint {
    /// An index into the runtime functions.
    pub function: usize,
    /// `None` if this file does not have it.
    pub name: Option<String>,
}

/// The low bits say whether a list of fix-ups follows.
fn function(mut entry: Cursor<'_>) -> Option<usize> {
    let value = entry.native()?;
    Some((value >> (1 + (value & 1))) as usize)
}

/// Visits the methods that are not generic. Their table is a sparse array, indexed by row.
pub(super) fn plain(
    table: &[u8],
    metadata: &Metadata<'_>,
    visit: &mut impl FnMut(EntryPoint),
) -> Option<()> {
    let mut base = Cursor(table);
    let header = base.native()?;
    let (count, width) = (header >> 2, 1 << (header & 3).min(2));
    for index in 0..count {
        let offset = base
            .skipping((index / BLOCK) as usize * width)?
            .fixed(width)?;
        if let Some(entry) = in_block(base.skipping(offset as usize)?, index % BLOCK)? {
            visit(EntryPoint {
                function: function(entry)?,
                name: Speller::method(metadata, index + 1, None),
            });
        }
    }
    Some(())
}

/// A block is a binary tree over the bits of `index`. A node's lowest bit says that its low half
/// follows it, and the next that its high half is at the offset in the rest. With neither, it has one
/// element, whose index is the rest.
fn in_block(mut node: Cursor<'_>, index: u32) -> Option<Option<Cursor<'_>>> {
    for bit in [8, 4, 2, 1] {
        let mut next = node;
        let value = next.native()?;
        node = match (index & bit != 0, value & 3) {
            (_, 0) => return Some((value >> 2 == index).then_some(next)),
            (false, 1 | 3) => next,
            (true, 2 | 3) => node.skipping((value >> 2) as usize)?,
            _ => return Some(None),
        };
    }
    Some(Some(node))
}

/// Visits the instances of generic methods and types. Their table is hashed: each bucket lists a byte
/// of the hash and the offset of an entry, which is a signature and then a function.
pub(super) fn instances(
    table: &[u8],
    metadata: &Metadata<'_>,
    visit: &mut impl FnMut(EntryPoint),
) -> Option<()> {
    let (&header, base) = table.split_first()?;
    let (buckets, width) = (1usize << (header >> 2).min(31), 1 << (header & 3).min(2));
    // The buckets follow each other, so they can be read as one.
    let bound = |bucket: usize| Some(Cursor(base).skipping(bucket * width)?.fixed(width)? as usize);
    let (mut list, end) = (Cursor(base).skipping(bound(0)?)?, bound(buckets)?);
    while base.len() - list.0.len() < end {
        list.byte()?;
        let place = base.len() - list.0.len();
        let entry = place.checked_add_signed(list.native_signed()? as isize)?;
        visit(instance(Cursor(base).skipping(entry)?, metadata)?);
    }
    Some(())
}

fn instance(mut entry: Cursor<'_>, metadata: &Metadata<'_>) -> Option<EntryPoint> {
    let flags = entry.compressed()?;
    if flags & IS_IN_OTHER_MODULE != 0 {
        entry.compressed()?;
    }
    let owner = (flags & HAS_OWNER != 0).then_some(entry);
    if owner.is_some() {
        skip_type(&mut entry)?;
    }
    let row = entry.compressed()?;
    if flags & HAS_TYPE_ARGUMENTS != 0 {
        // The runtime's names leave a method's own type arguments out.
        (0..entry.compressed()?).try_for_each(|_| skip_type(&mut entry))?;
    }
    let name = || Speller::method(metadata, row, owner);
    Some(EntryPoint {
        function: function(entry)?,
        name: (flags & IS_FOREIGN == 0).then(name).flatten(),
    })
}
