//! The words of a thread's stack that a sample holds.

use std::cell::Cell;

use crate::event::UserState;

pub(super) struct Stack<'a> {
    user: &'a UserState,
    /// The link that was read last. A walk reads them in order.
    cursor: Cell<usize>,
}

impl<'a> Stack<'a> {
    pub(super) fn new(user: &'a UserState) -> Self {
        let cursor = Cell::new(0);
        Self { user, cursor }
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.copied(address).or_else(|| self.chained(address))
    }

    fn copied(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.user.stack_start)?).ok()?;
        let bytes = self.user.stack.get(offset..)?.first_chunk()?;
        Some(u64::from_le_bytes(*bytes))
    }

    fn chained(&self, address: u64) -> Option<u64> {
        let chain = &self.user.chain;
        let cursor = self.cursor.get();
        (cursor..chain.len()).chain(0..cursor).find_map(|index| {
            let frame = index
                .checked_sub(1)
                .map_or(self.user.bp, |previous| chain[previous].next);
            let word = match address.wrapping_sub(frame) {
                0 => chain[index].next,
                8 => chain[index].return_address,
                _ => return None,
            };
            self.cursor.set(index);
            Some(word)
        })
    }
}
