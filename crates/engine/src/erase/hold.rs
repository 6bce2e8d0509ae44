//! Holding off other processes' commits to a table, since a long rewrite would lose every race against a pipe.

use std::time::Duration;

use vatn_base::Result;
use vatn_catalog::{CommitNumber, Object};

use crate::Lake;
use crate::session::Session;

/// The property that says until when writers wait. They read it with the table's pointer, at no cost.
pub(super) const HELD_UNTIL: &str = "vatn.erasing-until-ms";
/// A hold lapses by itself, in case its process dies.
const SHORTEST: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(25);

impl Session {
    /// Commits a hold that leaves room for work which has last taken so long.
    pub(super) async fn hold(&mut self, table: &Object, took: Duration) -> Result<()> {
        let until = self.lake.ambient().now_ms() + (took * 4).clamp(SHORTEST, LONGEST).as_millis() as i64;
        self.transaction
            .update(table, |table| drop(table.properties.insert(HELD_UNTIL.to_owned(), until.to_string())));
        self.transaction.commit("ERASE").await.map(drop)
    }
}

impl Lake {
    /// The table as it is once no erasure holds it. One that has been dropped meanwhile is given as it was.
    pub(crate) async fn once_released(&self, mut table: Object) -> Result<Object> {
        let started = tokio::time::Instant::now();
        let until = |table: &Object| table.properties.get(HELD_UNTIL)?.parse::<i64>().ok();
        while until(&table).is_some_and(|until| self.ambient().now_ms() < until)
            && started.elapsed() < LONGEST
        {
            tokio::time::sleep(PAUSE).await;
            match self.create_catalog().await?.object(CommitNumber::LATEST, table.id).await? {
                Some(later) => table = later,
                None => break,
            }
        }
        Ok(table)
    }
}
