//! The words of a thread's stacks that a sample holds.

use std::cell::Cell;

use crate::event::UserState;

pub(crate) struct Stack<'a> {
    pub(super) user: &'a UserState,
    /// The piece and the link that were read last. A walk reads them in order.
    piece: Cell<usize>,
    link: Cell<usize>,
}

/// Tries each of `count` places, from the one that served last.
fn find_from(
    cursor: &Cell<usize>,
    count: usize,
    read: impl Fn(usize) -> Option<u64>,
) -> Option<u64> {
    let start = cursor.get();
    (start..count)
        .chain(0..start)
        .find_map(|index| read(index).inspect(|_| cursor.set(index)))
}

impl<'a> Stack<'a> {
    pub(crate) fn new(user: &'a UserState) -> Self {
        let (piece, link) = Default::default();
        Self { user, piece, link }
    }

    pub(crate) fn word(&self, address: u64) -> Option<u64> {
        let word = self.spare_word(address);
        self.user.reads.note_word(address, word);
        word
    }

    /// One on which nothing depends so far.
    pub(super) fn spare_word(&self, address: u64) -> Option<u64> {
        self.copied(address).or_else(|| self.chained(address))
    }

    fn copied(&self, address: u64) -> Option<u64> {
        let pieces = &self.user.stack;
        find_from(&self.piece, pieces.len(), |index| {
            let offset = usize::try_from(address.checked_sub(pieces[index].start)?).ok()?;
            let bytes = pieces[index].bytes.get(offset..)?.first_chunk()?;
            Some(u64::from_le_bytes(*bytes))
        })
    }

    fn chained(&self, address: u64) -> Option<u64> {
        let chain = &self.user.chain;
        find_from(&self.link, chain.len(), |index| {
            let frame = index
                .checked_sub(1)
                .map_or(self.user.chain_start, |previous| chain[previous].next);
            match address.wrapping_sub(frame) {
                0 => Some(chain[index].next),
                8 => Some(chain[index].return_address),
                _ => None,
            }
        })
    }
}
