//! Lays out a function's unwind data as perf expects it: `.eh_frame` right after the code, and then
//! `.eh_frame_hdr`.
//!
//! A runtime may give the frames of a whole object, placed anywhere, and any kind of header. So the
//! function's own entries are copied and pointed at the code's new place, and the header is new.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, UnwindSection as _};

use crate::formats::limits::MAX_RECORD;
use crate::profile::UnwindData;

/// Version 1, a pointer relative to itself, a count, and a table relative to the header.
const HEADER_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// Where an entry has its code's address, after its length and the distance back to its CIE.
const ADDRESS: usize = 8;

type Cie<'a> = gimli::CommonInformationEntry<EndianSlice<'a, LittleEndian>>;

pub(super) struct Tables {
    pub frames: Vec<u8>,
    pub header: Vec<u8>,
}

impl Tables {
    /// `None` if the data describes none of the function's `size` bytes.
    pub(super) fn new(data: &UnwindData, size: u64) -> Option<Self> {
        // Positions are counted from the start of the code.
        let frames_at = i64::try_from(size.checked_next_multiple_of(8)?).ok()?;
        let (mut frames, mut table) = (Vec::new(), Vec::new());
        for entry in
            entries(data).filter(|entry| entry.code.start < size as i64 && entry.code.end > 0)
        {
            table.push((entry.code.start, entry.append_to(&mut frames, frames_at)));
            if frames.len() > MAX_RECORD {
                return None;
            }
        }
        if table.is_empty() {
            return None;
        }
        frames.extend([0; 4]);
        table.sort_unstable();
        let header_at = frames_at + frames.len() as i64;
        let rows = table
            .iter()
            .flat_map(|(start, entry)| [start - header_at, entry - header_at]);
        let mut header = HEADER_START.to_vec();
        for number in [frames_at - (header_at + 4), table.len() as i64]
            .into_iter()
            .chain(rows)
        {
            header.extend(i32::try_from(number).ok()?.to_le_bytes());
        }
        Some(Self { frames, header })
    }

    /// From the start of the code to the end of the header.
    pub(super) fn end(&self, size: u64) -> u64 {
        size.next_multiple_of(8) + (self.frames.len() + self.header.len()) as u64
    }
}

/// A frame description entry, and the common entry that it refers to.
struct FrameDescription<'a> {
    cie: &'a [u8],
    fde: &'a [u8],
    /// The size of an address in it.
    width: usize,
    /// The code that it describes.
    code: Range<i64>,
}

fn entries(data: &UnwindData) -> impl Iterator<Item = FrameDescription<'_>> {
    let section = EhFrame::new(&data.eh_frame, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(0);
    let (mut entries, mut found) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        // gimli will not parse the rest of V8's entries, whose CIE has an omitted LSDA pointer.
        if let CieOrFde::Fde(fde) = entry
            && let Ok(cie) = section.cie_from_offset(&bases, fde.cie_offset())
        {
            found.extend(FrameDescription::new(
                data,
                &cie,
                fde.offset(),
                fde.entry_len(),
            ));
        }
    }
    found.into_iter()
}

impl<'a> FrameDescription<'a> {
    fn new(data: &'a UnwindData, cie: &Cie<'_>, offset: usize, length: usize) -> Option<Self> {
        let encoding = cie.fde_address_encoding();
        let width = match encoding
            .filter(|it| it.application() == gimli::DW_EH_PE_pcrel)?
            .format()
        {
            gimli::DW_EH_PE_sdata4 => 4,
            gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_sdata8 | gimli::DW_EH_PE_udata8 => 8,
            _ => return None,
        };
        let whole = |offset: usize, length: usize| {
            data.eh_frame.get(offset..)?.get(..length.checked_add(4)?)
        };
        let fde = whole(offset, length)?;
        let number = |at: usize| match fde.get(at..at + width)? {
            &[a, b, c, d] => Some(i32::from_le_bytes([a, b, c, d]).into()),
            wide => wide.try_into().ok().map(i64::from_le_bytes),
        };
        let field = data
            .eh_frame_offset
            .checked_add((offset + ADDRESS) as i64)?;
        let start = field
            .checked_add(number(ADDRESS)?)
            .filter(|&start| i32::try_from(start).is_ok())?;
        Some(Self {
            cie: whole(cie.offset(), cie.entry_len())?,
            fde,
            width,
            code: start..start.checked_add(number(ADDRESS + width)?)?,
        })
    }

    /// Returns its new position.
    fn append_to(&self, frames: &mut Vec<u8>, frames_at: i64) -> i64 {
        frames.extend(self.cie);
        let position = frames_at + frames.len() as i64;
        let to_code = self.code.start - (position + ADDRESS as i64);
        frames.extend(&self.fde[..4]);
        frames.extend((self.cie.len() as u32 + 4).to_le_bytes());
        frames.extend(&to_code.to_le_bytes()[..self.width]);
        frames.extend(&self.fde[ADDRESS + self.width..]);
        position
    }
}
