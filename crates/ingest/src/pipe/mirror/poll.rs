//! The mode `incremental`: rounds that each read the recent rows of all tables from one view.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use vatn_base::Result;
use vatn_connect::capture::{Chunk, Reading, View};

use super::batch::refused;
use super::columns::Difference;
use super::copy::Pace;
use super::cursor::Progress;
use super::ledger::{Member, Stale, cursor_key};
use super::run::Run;
use super::shaper::Shaper;
use super::source;

impl Run<'_> {
    pub(super) async fn poll(&mut self) -> Result<()> {
        loop {
            let next = tokio::time::Instant::now() + self.settings.poll_interval;
            Box::pin(self.round()).await?;
            if self.is_once || self.stop.run_until_cancelled(tokio::time::sleep_until(next)).await.is_none() {
                return Ok(());
            }
        }
    }

    async fn round(&mut self) -> Result<()> {
        let found = self.source.find(&self.settings).await?;
        self.reconcile(&found).await?;
        if found.is_empty() {
            return Ok(());
        }
        let readers = if self.wanting_copies(&found).is_empty() { 1 } else { self.settings.connections };
        let view = self.source.view(&source::names(&found), readers, None).await?;
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for one in &found {
            let Some(old) = self.members.get(&one.name).filter(|old| old.stale.is_none()).cloned() else {
                continue;
            };
            let member = self.member_in(&*view, one).await?;
            // No cursor moves when old rows get a value in a new column.
            if Difference::between(&old.table, &member.table).is_none() {
                targets.entry(&one.rules.target).or_default().push(member);
            } else {
                let stale = Stale { why: "its columns or its key have changed".to_owned(), is_asked: false };
                self.set_member(Member { stale: Some(stale), ..old })?;
            }
        }
        let copied = self.copy(&found, Some(view.clone())).await?;
        if self.stop.is_cancelled() {
            return Ok(());
        }
        self.publish().await?;
        for (name, progress) in copied {
            self.ledger.set(&cursor_key(&name), &progress.cursor())?;
        }
        let (pace, stop) = (Pace::new(self.settings.rows_per_second), self.stop);
        for (target, members) in targets {
            let mut has_news = false;
            for member in &members {
                let read = stop.run_until_cancelled(Box::pin(self.read_recent(&*view, member, &pace))).await;
                let Some(news) = read.transpose()? else { return Ok(()) };
                has_news |= news;
            }
            if !has_news {
                self.drop_waiting(target);
            }
        }
        drop(view);
        self.commit().await?;
        self.kept.has_progressed = true;
        self.report(Some(0)).await;
        Ok(())
    }

    /// Tells whether any of the rows is new to the lake.
    async fn read_recent(&mut self, view: &dyn View, member: &Member, pace: &Pace) -> Result<bool> {
        let (key, mut shaper) =
            (cursor_key(&member.table.name), Shaper::new(&mut self.session, member).await?);
        let (cursor, now) = (self.ledger.get(&key)?.unwrap_or_default(), self.lake.ambient().now_ms());
        let mut progress = Progress::new(member, &self.settings, cursor, now)?;
        let (table, columns, since) = (shaper.table.clone(), shaper.reads.clone(), progress.since());
        let reading = Reading { table, key: Vec::new(), chunk: Chunk::default(), columns, since };
        let mut batches = view.read(&reading).await?;
        while let Some(rows) = batches.try_next().await? {
            pace.admit(rows.num_rows()).await;
            let arrival = progress.pass(&mut shaper, rows).await?;
            if let Some(refusal) = self.put(member, arrival).await?.into_iter().next() {
                return Err(refused(member, refusal));
            }
        }
        self.ledger.set(&key, &progress.cursor())?;
        Ok(progress.has_news())
    }
}
