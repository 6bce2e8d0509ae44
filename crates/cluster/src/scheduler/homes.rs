//! Which worker reads which file, so that a file is cached once and found again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// The active workers at one moment.
///
/// A key goes to the name that draws the best lot for it (rendezvous hashing). So a worker's coming or going
/// moves only its own share of the keys, and one that comes back under its name gets the same keys again.
#[derive(Debug, Clone, Default)]
pub struct Homes(Vec<(String, usize)>);

impl Homes {
    /// From each worker's name and slots.
    pub fn new(workers: impl IntoIterator<Item = (String, usize)>) -> Self {
        Self(workers.into_iter().collect())
    }

    /// A worker's share of the keys is its share of the slots.
    pub fn of(&self, key: &str) -> Option<&str> {
        let lots = self.0.iter().map(|(name, slots)| {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((name, key));
            let uniform = ((hash >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
            (-uniform.ln() / *slots as f64, name.as_str())
        });
        lots.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
    }
}
