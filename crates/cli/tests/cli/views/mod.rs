//! Materialized views and pipes from tables, under random changes, races, faults and a simulated clock.
//! `tests/sql/materialized` and `tests/sql/pipes` have the rest.
//!
//! `VATN_TEST_SEEDS=10..20` tries other seeds, each for longer.

mod background;
mod changes;
mod model;
mod pipes;
mod races;

use std::ops::Range;

use vatn_engine::Outcome;

use crate::embedded::{Bench, with_lake};

/// The seeds to try, and how many rounds each has.
fn seeds(usual: Range<u64>, rounds: usize) -> (Range<u64>, usize) {
    let Ok(seeds) = std::env::var("VATN_TEST_SEEDS") else { return (usual, rounds) };
    let (first, end) = seeds.split_once("..").expect("VATN_TEST_SEEDS is a range, such as 10..20");
    (first.parse().unwrap()..end.parse().unwrap(), rounds * 4)
}

impl Bench {
    /// What the statement says that it has done.
    async fn told(&mut self, sql: &str) -> String {
        match self.session.execute(sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}")) {
            Outcome::Done { message, .. } => message,
            Outcome::Rows(_) => panic!("{sql} gave rows"),
        }
    }

    fn pass(&self, ms: i64) {
        self.lake.ambient().set_time(self.lake.ambient().now_ms() + ms);
    }
}
