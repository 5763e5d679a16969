//! What the sampler and the agent share to make stamps. A stamp is a hash of what a runtime's record of a
//! function says, and tells that function from the others that have had its address.
//!
//! The eBPF crate compiles this same file, so it uses only `core`.

const PAGE: u64 = 4096;

/// Copies a process's memory.
pub(crate) trait Peek {
    /// Fills the first `length` bytes of `to`, which has room for them, and says whether they were there.
    fn peek<const N: usize>(&mut self, to: &mut [u64; N], length: u64, from: u64) -> bool;

    /// The same for an object that may be shorter, and end where its memory does. Returns how much it read.
    #[inline(always)]
    fn peek_some<const N: usize>(&mut self, to: &mut [u64; N], length: u64, from: u64) -> u64 {
        if self.peek(to, length, from) {
            return length;
        }
        let rest = PAGE - from % PAGE;
        match rest < length && self.peek(to, rest, from) {
            true => rest,
            false => 0,
        }
    }
}

/// The field at `offset`, with whatever follows it in its word.
#[inline(always)]
pub(crate) fn field<const N: usize>(words: &[u64; N], offset: u32) -> u64 {
    // Older verifiers can lose a bound that comes from a comparison, and keep one that comes from a mask.
    let index = offset as usize / 8 % N.next_power_of_two();
    let word = words.get(index).copied().unwrap_or(0);
    word >> (offset % 8 * 8)
}

#[inline(always)]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}
