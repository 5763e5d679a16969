//! A tree of two levels that maps addresses to values: sorted chunks under one sorted array.
//!
//! JITs mostly allocate upward, which leaves a `BTreeMap` half empty, and finding the entry at or
//! below an address takes it two descents.

use crate::units::Address;

/// Small in tests, so that they split chunks.
const CHUNK: usize = if cfg!(test) { 4 } else { 256 };

#[derive(Debug)]
struct Chunk<V> {
    /// Never empty.
    keys: Vec<Address>,
    values: Vec<V>,
}

#[derive(Debug)]
pub(super) struct Sorted<V> {
    /// The first key of each chunk.
    firsts: Vec<Address>,
    chunks: Vec<Chunk<V>>,
    len: usize,
}

impl<V> Default for Sorted<V> {
    fn default() -> Self {
        Self {
            firsts: Vec::new(),
            chunks: Vec::new(),
            len: 0,
        }
    }
}

impl<V> Sorted<V> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The chunk and the place in it of the last key that is at most `key`.
    fn place(&self, key: Address) -> Option<(usize, usize)> {
        let last = self.chunks.last()?;
        if last.keys.last().is_some_and(|&highest| highest <= key) {
            return Some((self.chunks.len() - 1, last.keys.len() - 1));
        }
        let chunk = self
            .firsts
            .partition_point(|&first| first <= key)
            .checked_sub(1)?;
        Some((
            chunk,
            self.chunks[chunk]
                .keys
                .partition_point(|&other| other <= key)
                - 1,
        ))
    }

    /// The entry with the last key that is at most `key`.
    pub(super) fn floor(&self, key: Address) -> Option<(Address, &V)> {
        let (chunk, at) = self.place(key)?;
        Some((self.chunks[chunk].keys[at], &self.chunks[chunk].values[at]))
    }

    pub(super) fn floor_mut(&mut self, key: Address) -> Option<(Address, &mut V)> {
        let (chunk, at) = self.place(key)?;
        Some((
            self.chunks[chunk].keys[at],
            &mut self.chunks[chunk].values[at],
        ))
    }

    /// The entries from the floor of `key` on, or all of them if it has none.
    pub(super) fn iter_from(&self, key: Address) -> impl Iterator<Item = (Address, &V)> {
        let (chunk, at) = self.place(key).unwrap_or_default();
        let chunks = self.chunks[chunk..]
            .iter()
            .zip([at].into_iter().chain(std::iter::repeat(0)));
        chunks.flat_map(|(chunk, at)| chunk.keys[at..].iter().copied().zip(&chunk.values[at..]))
    }

    /// Adds a key that is not there.
    pub(super) fn insert(&mut self, key: Address, value: V) {
        self.len += 1;
        let (mut number, mut at) = self
            .place(key)
            .map_or((0, 0), |(chunk, at)| (chunk, at + 1));
        let has_room = |chunk: &Chunk<V>| chunk.keys.len() < CHUNK;
        if at == CHUNK && self.chunks.get(number + 1).is_some_and(has_room) {
            (number, at) = (number + 1, 0);
        }
        if self.chunks.is_empty() || at == CHUNK {
            // Keys that go up leave each chunk full.
            return self.add_chunk(
                number + at / CHUNK,
                Chunk {
                    keys: vec![key],
                    values: vec![value],
                },
            );
        }
        let chunk = &mut self.chunks[number];
        if !has_room(chunk) {
            let upper = Chunk {
                keys: chunk.keys.split_off(CHUNK / 2),
                values: chunk.values.split_off(CHUNK / 2),
            };
            self.add_chunk(number + 1, upper);
            if at > CHUNK / 2 {
                (number, at) = (number + 1, at - CHUNK / 2);
            }
        }
        let chunk = &mut self.chunks[number];
        chunk.keys.insert(at, key);
        chunk.values.insert(at, value);
        self.firsts[number] = chunk.keys[0];
    }

    fn add_chunk(&mut self, number: usize, chunk: Chunk<V>) {
        self.firsts.insert(number, chunk.keys[0]);
        self.chunks.insert(number, chunk);
    }

    /// Removes a key that is there.
    pub(super) fn remove(&mut self, key: Address) {
        let Some((number, at)) = self.place(key) else {
            return;
        };
        let chunk = &mut self.chunks[number];
        chunk.keys.remove(at);
        chunk.values.remove(at);
        self.len -= 1;
        if let Some(&first) = chunk.keys.first() {
            self.firsts[number] = first;
        } else {
            self.firsts.remove(number);
            self.chunks.remove(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_a_btree(toggles in prop::collection::vec(0..60_u64, 0..200)) {
            let (mut sorted, mut model) = (Sorted::default(), BTreeSet::new());
            for key in toggles.into_iter().map(Address) {
                if model.insert(key) {
                    sorted.insert(key, key);
                } else {
                    model.remove(&key);
                    sorted.remove(key);
                }
            }
            prop_assert_eq!(sorted.len(), model.len());
            for key in (0..61).map(Address) {
                let floor = model.range(..=key).next_back();
                prop_assert_eq!(sorted.floor(key), floor.map(|key| (*key, key)));
                let rest = model.range(floor.copied().unwrap_or_default()..);
                prop_assert!(sorted.iter_from(key).eq(rest.map(|key| (*key, key))));
            }
        }
    }
}
