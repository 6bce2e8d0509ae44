//! The optimisations that a session can turn off. None of them may change an answer.

use std::fmt;

use datafusion::prelude::SessionConfig;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Optimization {
    Aggregates,
    HashJoin,
    JoinFilters,
    JoinOrder,
    Metadata,
    Pruning,
    Pushdown,
    Rewrites,
    ScanFilters,
    SharedPlans,
    SortOrder,
}

const NAMES: [(&str, Optimization); 11] = [
    ("aggregates", Optimization::Aggregates),
    ("hash_join", Optimization::HashJoin),
    ("join_filters", Optimization::JoinFilters),
    ("join_order", Optimization::JoinOrder),
    ("metadata", Optimization::Metadata),
    ("pruning", Optimization::Pruning),
    ("pushdown", Optimization::Pushdown),
    ("rewrites", Optimization::Rewrites),
    ("scan_filters", Optimization::ScanFilters),
    ("shared_plans", Optimization::SharedPlans),
    ("sort_order", Optimization::SortOrder),
];

/// Which optimisations are off. By default none is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Switches {
    off: u32,
}

impl Switches {
    /// Those of a session, which keeps them as an extension of its configuration.
    pub fn of(config: &SessionConfig) -> Self {
        config.get_extension::<Self>().as_deref().copied().unwrap_or_default()
    }

    /// From names with commas between them, or `all`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut off = 0;
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let is_meant = |name: &str| ["all", name].iter().any(|known| word.eq_ignore_ascii_case(known));
            let meant = NAMES.iter().filter(|(name, _)| is_meant(name));
            off |= meant.map(|(_, one)| 1 << *one as u32).reduce(|a, b| a | b)?;
        }
        Some(Self { off })
    }

    pub fn allows(self, optimization: Optimization) -> bool {
        self.off & 1 << optimization as u32 == 0
    }
}

impl fmt::Display for Switches {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let off: Vec<_> = NAMES.iter().filter(|(_, one)| !self.allows(*one)).map(|(name, _)| *name).collect();
        f.write_str(&off.join(", "))
    }
}
