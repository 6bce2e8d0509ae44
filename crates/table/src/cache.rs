//! A bounded cache for what is parsed from files that never change.

use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;

/// Keeps recently used values up to a total weight, in two generations: when the young one is full, the
/// old one is dropped whole.
pub struct Cache<K, V> {
    capacity: usize,
    generations: Mutex<Generations<K, V>>,
}

struct Generations<K, V> {
    young: HashMap<K, (V, usize)>,
    young_weight: usize,
    old: HashMap<K, (V, usize)>,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        let generations = Generations { young: HashMap::new(), young_weight: 0, old: HashMap::new() };
        Self { capacity, generations: Mutex::new(generations) }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let (key, (value, weight)) = {
            let mut generations = self.generations.lock();
            if let Some((value, _)) = generations.young.get(key) {
                return Some(value.clone());
            }
            generations.old.remove_entry(key)?
        };
        self.insert(key, value.clone(), weight);
        Some(value)
    }

    pub fn remove(&self, key: &K) {
        let mut generations = self.generations.lock();
        generations.old.remove(key);
        if let Some((_, weight)) = generations.young.remove(key) {
            generations.young_weight -= weight;
        }
    }

    pub fn clear(&self) {
        *self.generations.lock() =
            Generations { young: HashMap::new(), young_weight: 0, old: HashMap::new() };
    }

    pub fn insert(&self, key: K, value: V, weight: usize) {
        if weight > self.capacity / 2 {
            return;
        }
        let mut generations = self.generations.lock();
        if generations.young_weight + weight > self.capacity / 2 {
            generations.old = std::mem::take(&mut generations.young);
            generations.young_weight = 0;
        }
        generations.young_weight += weight;
        generations.young.insert(key, (value, weight));
    }
}

impl<K, V> std::fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cache").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}
