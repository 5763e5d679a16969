//! Lays out a function's unwind data as perf expects it: `.eh_frame` right after the code, and then
//! `.eh_frame_hdr`.
//!
//! A runtime may give the frames of a whole object, placed anywhere, and any kind of header. So the
//! function's own entries are copied and pointed at the code's new place, and the header is new.

use gimli::{BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, UnwindSection as _};

use crate::model::UnwindData;

/// Version 1, a pointer relative to itself, a count, and a table relative to the header.
const HEADER_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
/// Where the code is taken to be while the frames are parsed. Any address far from zero would do.
const CODE: u64 = 1 << 62;

type Fde<'a> = gimli::FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>;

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
        for fde in entries_within(data, size) {
            let start = fde.initial_address().wrapping_sub(CODE).cast_signed();
            table.push((start, append(&mut frames, frames_at, &data.eh_frame, &fde)?));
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

fn entries_within(data: &UnwindData, size: u64) -> Vec<Fde<'_>> {
    let section = EhFrame::new(&data.eh_frame, LittleEndian);
    let bases =
        BaseAddresses::default().set_eh_frame(CODE.wrapping_add_signed(data.eh_frame_offset));
    let (mut entries, mut found) = (section.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
            && fde.initial_address() < CODE + size
            && fde.initial_address().saturating_add(fde.len()) > CODE
        {
            found.push(fde);
        }
    }
    found
}

/// Copies an entry and its CIE to `frames`, and returns the entry's position.
fn append(frames: &mut Vec<u8>, frames_at: i64, source: &[u8], fde: &Fde<'_>) -> Option<i64> {
    let encoding = fde.cie().fde_address_encoding();
    let width = match encoding
        .filter(|it| it.application() == gimli::DW_EH_PE_pcrel)?
        .format()
    {
        gimli::DW_EH_PE_sdata4 => 4,
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_sdata8 | gimli::DW_EH_PE_udata8 => 8,
        _ => return None,
    };
    let whole = |offset: usize, length: usize| source.get(offset..)?.get(..length.checked_add(4)?);
    let cie = whole(fde.cie().offset(), fde.cie().entry_len())?;
    frames.extend(cie);
    let (entry, position) = (frames.len(), frames_at + frames.len() as i64);
    frames.extend(whole(fde.offset(), fde.entry_len())?);
    // After its length, an entry has the distance back to its CIE, and then that to its code.
    let to_code = fde.initial_address().wrapping_sub(CODE).cast_signed() - (position + 8);
    let (back, code) = frames
        .get_mut(entry + 4..entry + 8 + width)?
        .split_at_mut(4);
    back.copy_from_slice(&(cie.len() as u32 + 4).to_le_bytes());
    code.copy_from_slice(&to_code.to_le_bytes()[..width]);
    Some(position)
}
