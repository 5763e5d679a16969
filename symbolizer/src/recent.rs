//! A cache of bounded size that keeps what was used lately.

use std::hash::Hash;

use foldhash::HashMap;

/// When the young half is full, it replaces the old half. A hit in the old half is young again.
pub(crate) struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    half: usize,
}

impl<K: Copy + Hash + Eq, V: Clone> Recent<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            young: HashMap::default(),
            old: HashMap::default(),
            half: capacity / 2,
        }
    }

    pub(crate) fn resize(&mut self, capacity: usize) {
        self.half = capacity / 2;
    }

    pub(crate) fn get(&mut self, key: K) -> Option<V> {
        if let Some(value) = self.young.get(&key) {
            return Some(value.clone());
        }
        let value = self.old.remove(&key)?;
        Some(self.insert(key, value))
    }

    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> V {
        self.get(key).unwrap_or_else(|| self.insert(key, make()))
    }

    pub(crate) fn insert(&mut self, key: K, value: V) -> V {
        if self.young.len() >= self.half {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value.clone());
        value
    }
}

#[cfg(test)]
#[test]
fn what_is_in_use_outlives_a_flood() {
    let mut cache = Recent::new(8);
    for key in 1..100 {
        assert_eq!(cache.get_or_insert_with(0, || key), 1);
        cache.get_or_insert_with(key, || key);
        assert!(cache.young.len() + cache.old.len() <= 8);
    }
}
