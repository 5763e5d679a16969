//! A cache of bounded size that keeps what was used lately.

use std::hash::Hash;

use foldhash::HashMap;

/// When the young half is full, it replaces the old half. A hit in the old half is young again.
pub(crate) struct Recent<K, V> {
    /// Each value has its weight, which is what it takes of the capacity.
    young: HashMap<K, (V, u32)>,
    old: HashMap<K, (V, u32)>,
    young_weight: usize,
    half: usize,
}

impl<K: Copy + Hash + Eq, V: Clone> Recent<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            young: HashMap::default(),
            old: HashMap::default(),
            young_weight: 0,
            half: capacity / 2,
        }
    }

    pub(crate) fn resize(&mut self, capacity: usize) {
        self.half = capacity / 2;
    }

    /// Drops what has not been used since it last aged, as it does whenever it is full.
    pub(crate) fn age(&mut self) {
        (self.old, self.young_weight) = (std::mem::take(&mut self.young), 0);
    }

    pub(crate) fn get(&mut self, key: K) -> Option<V> {
        self.update(key, |value| value.clone())
    }

    /// What `change` makes of the value for `key`, if there is one.
    pub(crate) fn update<T>(&mut self, key: K, change: impl FnOnce(&mut V) -> T) -> Option<T> {
        if let Some((value, _)) = self.young.get_mut(&key) {
            return Some(change(value));
        }
        let (mut value, weight) = self.old.remove(&key)?;
        let result = change(&mut value);
        self.insert_weighing(key, value, weight as usize);
        Some(result)
    }

    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> V {
        self.get(key).unwrap_or_else(|| self.insert(key, make()))
    }

    pub(crate) fn insert(&mut self, key: K, value: V) -> V {
        self.insert_weighing(key, value, 1)
    }

    pub(crate) fn insert_weighing(&mut self, key: K, value: V, weight: usize) -> V {
        if self.young_weight >= self.half {
            self.age();
        }
        let replaced = self.young.insert(key, (value.clone(), weight as u32));
        self.young_weight += weight;
        self.young_weight -= replaced.map_or(0, |(_, weight)| weight as usize);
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

#[cfg(test)]
#[test]
fn only_what_is_used_outlives_two_agings() {
    let mut cache = Recent::new(8);
    cache.insert("used", 1);
    cache.insert("idle", 2);
    cache.age();
    cache.get("used");
    cache.age();
    assert_eq!((cache.get("used"), cache.get("idle")), (Some(1), None));
}
