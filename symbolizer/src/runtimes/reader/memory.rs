//! Where a reader gets a process's bytes from.

use crate::event::Excerpt;

pub(crate) trait Memory {
    /// The bytes from `address` on. They are fewer than `length` if the rest cannot be had.
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8>;

    fn read_all(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        Some(self.read_some(address, length)).filter(|bytes| bytes.len() == length)
    }
}

/// The memory that the sampler has copied, as it was at the sample.
pub(crate) struct Excerpts<'a>(pub &'a [Excerpt]);

impl Memory for Excerpts<'_> {
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8> {
        let rests = self.0.iter().filter_map(|excerpt| {
            let offset = address.checked_sub(excerpt.start)?;
            excerpt.bytes.get(usize::try_from(offset).ok()?..)
        });
        let longest = rests.max_by_key(|rest| rest.len()).unwrap_or_default();
        longest[..length.min(longest.len())].to_vec()
    }
}
