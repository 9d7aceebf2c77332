//! A map that forgets what it was told longest ago, so that a step's memory is bounded. To forget only
//! means to save something twice.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

const GENERATION: usize = 28_000;

/// Keys are kept as their hashes, under a key that no command knows.
pub(super) struct Known<V> {
    hasher: RandomState,
    newer: HashMap<u64, V>,
    older: HashMap<u64, V>,
}

impl<V> Default for Known<V> {
    fn default() -> Self {
        Self { hasher: RandomState::new(), newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<V: Copy> Known<V> {
    pub fn get(&self, key: impl Hash) -> Option<V> {
        let key = self.hasher.hash_one(key);
        self.newer.get(&key).or_else(|| self.older.get(&key)).copied()
    }

    pub fn insert(&mut self, key: impl Hash, value: V) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(self.hasher.hash_one(key), value);
    }

    pub fn remove(&mut self, key: impl Hash) -> Option<V> {
        let key = self.hasher.hash_one(key);
        self.newer.remove(&key).or(self.older.remove(&key))
    }
}
