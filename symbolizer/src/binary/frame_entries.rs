//! Lists the functions that an `.eh_frame` describes, in time proportional to its size.

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, EhFrame, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindSection as _,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(crate) type Section<'a> = EhFrame<Bytes<'a>>;

/// Linkers merge the entries' common parts into a handful.
const MAX_COMMON_PARTS: usize = 256;

/// The entries up to the first that is damaged.
pub(crate) fn entries<'a>(
    section: &Section<'a>,
    bases: &BaseAddresses,
) -> impl Iterator<Item = FrameDescriptionEntry<Bytes<'a>>> {
    let mut entries = section.entries(bases);
    let mut common_parts = Vec::<CommonInformationEntry<_>>::new();
    std::iter::from_fn(move || {
        loop {
            match entries.next().ok()?? {
                CieOrFde::Cie(_) if common_parts.len() == MAX_COMMON_PARTS => {}
                CieOrFde::Cie(common) => common_parts.push(common),
                CieOrFde::Fde(partial) => {
                    let mut known = common_parts.iter();
                    let common = known.find(|it| it.offset() == partial.cie_offset().0)?;
                    return partial.parse(|_, _, _| Ok(common.clone())).ok();
                }
            }
        }
    })
}
