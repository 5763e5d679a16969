//! A tree of two levels that maps addresses to values: sorted chunks under one sorted array.
//!
//! JITs mostly allocate upward, which leaves a `BTreeMap` half empty, and finding the entry at or
//! below an address takes it two descents.

use crate::units::Address;

/// Small in tests, so that they split chunks.
const CHUNK: usize = if cfg!(test) { 6 } else { 128 };
/// A chunk has a fence at one key in this many.
const STRIDE: usize = if cfg!(test) { 2 } else { 8 };

#[derive(Debug)]
struct Chunk<V> {
    /// Never empty.
    entries: Vec<(Address, V)>,
    /// The key that starts each stride but the first. They are few enough to stay in the
    /// processor's cache, so that a search waits for memory only once.
    fences: [Address; CHUNK / STRIDE - 1],
}

impl<V> Chunk<V> {
    fn new(entries: Vec<(Address, V)>) -> Self {
        let fences = [Address(0); _];
        let mut chunk = Self { entries, fences };
        chunk.mend_fences(0);
        chunk
    }

    /// The entries have changed from `at` on.
    fn mend_fences(&mut self, at: usize) {
        let first = at.div_ceil(STRIDE).max(1);
        let fences = self.fences.iter_mut().skip(first - 1);
        let entries = self.entries.iter().skip(first * STRIDE).step_by(STRIDE);
        fences
            .zip(entries)
            .for_each(|(fence, (key, _))| *fence = *key);
    }

    /// How many of its keys are at most `key`.
    fn rank(&self, key: Address) -> usize {
        let fences = &self.fences[..(self.entries.len() - 1) / STRIDE];
        let passed = STRIDE * fences.iter().filter(|&&fence| fence <= key).count();
        let stride = self.entries[passed..].iter().take(STRIDE);
        passed + stride.filter(|(other, _)| *other <= key).count()
    }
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
        let last = &self.chunks.last()?.entries;
        if last.last().is_some_and(|(highest, _)| *highest <= key) {
            return Some((self.chunks.len() - 1, last.len() - 1));
        }
        let chunk = self
            .firsts
            .partition_point(|&first| first <= key)
            .checked_sub(1)?;
        Some((chunk, self.chunks[chunk].rank(key) - 1))
    }

    /// The entry with the last key that is at most `key`.
    pub(super) fn floor(&self, key: Address) -> Option<(Address, &V)> {
        let (chunk, at) = self.place(key)?;
        let (key, value) = &self.chunks[chunk].entries[at];
        Some((*key, value))
    }

    pub(super) fn floor_mut(&mut self, key: Address) -> Option<(Address, &mut V)> {
        let (chunk, at) = self.place(key)?;
        let (key, value) = &mut self.chunks[chunk].entries[at];
        Some((*key, value))
    }

    /// The entries from the floor of `key` on, or all of them if it has none.
    pub(super) fn iter_from(&self, key: Address) -> impl Iterator<Item = (Address, &V)> {
        let (chunk, at) = self.place(key).unwrap_or_default();
        let entries = self.chunks[chunk..]
            .iter()
            .flat_map(|chunk| &chunk.entries)
            .skip(at);
        entries.map(|(key, value)| (*key, value))
    }

    /// Adds a key that is not there.
    pub(super) fn insert(&mut self, key: Address, value: V) {
        self.len += 1;
        let (mut number, mut at) = self
            .place(key)
            .map_or((0, 0), |(chunk, at)| (chunk, at + 1));
        let has_room = |chunk: &Chunk<V>| chunk.entries.len() < CHUNK;
        if at == CHUNK && self.chunks.get(number + 1).is_some_and(has_room) {
            (number, at) = (number + 1, 0);
        }
        if self.chunks.is_empty() || at == CHUNK {
            // Keys that go up leave each chunk full.
            let mut chunk = Vec::with_capacity(at);
            chunk.push((key, value));
            return self.add_chunk(number + at / CHUNK, chunk);
        }
        if !has_room(&self.chunks[number]) {
            let upper = self.chunks[number].entries.split_off(CHUNK / 2);
            self.add_chunk(number + 1, upper);
            if at > CHUNK / 2 {
                (number, at) = (number + 1, at - CHUNK / 2);
            }
        }
        let chunk = &mut self.chunks[number];
        chunk.entries.insert(at, (key, value));
        chunk.mend_fences(at);
        self.firsts[number] = chunk.entries[0].0;
    }

    fn add_chunk(&mut self, number: usize, entries: Vec<(Address, V)>) {
        self.firsts.insert(number, entries[0].0);
        self.chunks.insert(number, Chunk::new(entries));
    }

    /// Removes the entry with the last key that is at most `key`.
    pub(super) fn remove(&mut self, key: Address) -> Option<V> {
        let (number, at) = self.place(key)?;
        let (_, value) = self.chunks[number].entries.remove(at);
        self.chunks[number].mend_fences(at);
        self.len -= 1;
        if let Some((first, _)) = self.chunks[number].entries.first() {
            self.firsts[number] = *first;
        } else {
            self.firsts.remove(number);
            self.chunks.remove(number);
        }
        Some(value)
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
