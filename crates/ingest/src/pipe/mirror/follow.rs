//! Applying the log, and committing only between the source's transactions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use vatn_base::{Error, Result};
use vatn_connect::capture::{Changes, Event, Followed, Position, Tracked};
use vatn_connect::{SourceTable, TableName};
use vatn_engine::intake::Arrival;

use super::batch::refused;
use super::columns::{self, Difference};
use super::ledger::{LOG, Member};
use super::reader::Reader;
use super::run::{Run, replan};
use super::shaper::Shaper;
use super::source::Found;
use super::survey::by_name;

/// How often the position is stored while only other tables change, so that the source can let its log go.
const IDLE_COMMIT: Duration = Duration::from_secs(5);
const IDLE_SURVEY: Duration = Duration::from_secs(2);
/// Looking at the source's tables takes at most one part in so many of the time.
const SURVEY_SHARE: u32 = 20;
const LEFT_OUT: &str =
    "the log left out a large value that is needed; with REPLICA IDENTITY FULL it does not";

/// A member while the log is read.
struct Stream {
    member: Member,
    shaper: Shaper,
    /// The description that its changes last came with.
    seen: Option<Arc<SourceTable>>,
    /// Until here the table may already have later changes, since its chunks are from several views.
    unsettled: Option<Position>,
    /// What a survey has found, which is certain to be in force once the log has passed this position.
    altered: Option<(Position, SourceTable, Tracked)>,
}

type Streams = BTreeMap<TableName, Stream>;

impl Run<'_> {
    pub(super) async fn follow(&mut self) -> Result<()> {
        let (source, copies) = (self.source.clone(), self.ledger.copies()?);
        let from = self.ledger.log().ok_or_else(|| Error::internal("a mirror has no place in the log"))?;
        self.publish().await?;
        let (mut streams, mut followed) = (Streams::new(), BTreeMap::new());
        for (name, member) in self.members.clone() {
            let shaper = Shaper::new(&mut self.session, &member).await?;
            let names = member.table.columns.iter().map(|column| column.name.clone());
            let omitted = names.filter(|name| !shaper.reads.contains(name)).collect();
            let (table, after) = (shaper.table.clone(), member.after.clone().unwrap_or_else(|| from.clone()));
            followed
                .insert(name.clone(), Followed { table, version: member.version.clone(), after, omitted });
            let copy = copies.iter().find(|copy| copy.members.iter().any(|own| own.table.name == name));
            let unsettled = copy.and_then(|copy| copy.until.clone());
            streams.insert(name, Stream { member, shaper, seen: None, unsettled, altered: None });
        }
        if self.batch.is_none() {
            self.session.look_anew();
        }
        self.survey(&mut streams, !copies.is_empty()).await?;
        // Later than every view, and so also than a TRUNCATE that one of them could not hide.
        let goal = match self.is_once || !copies.is_empty() {
            true => Some(source.journal()?.head().await?),
            false => None,
        };
        let log = source.journal()?.follow(&self.ledger.slot(), &from, followed).await?;
        let mut reader = Reader::start(log, source, from, goal.clone().filter(|_| self.is_once));
        let ended = self.commit_all(&mut reader, &mut streams, goal, !copies.is_empty()).await;
        reader.close().await;
        ended
    }

    async fn commit_all(
        &mut self,
        reader: &mut Reader,
        streams: &mut Streams,
        goal: Option<Position>,
        mut is_publishing: bool,
    ) -> Result<()> {
        let (source, interval, slot) = (self.source.clone(), self.pipe.commit_interval, self.ledger.slot());
        let (journal, start) = (source.journal()?, Instant::now());
        let (mut due, mut committed, mut surveyed, mut survey_took) = (start, start, start, Duration::ZERO);
        let mut bytes = 0;
        loop {
            let stretch = reader.next().await?;
            let is_quiet = stretch.events.is_empty();
            bytes += if is_quiet { 0 } else { stretch.bytes };
            for event in stretch.events {
                Box::pin(self.apply(streams, event)).await?;
            }
            let is_stopping = self.stop.is_cancelled();
            let Some(end) = stretch.end else {
                if is_stopping {
                    return Ok(());
                }
                continue;
            };
            Box::pin(self.pass(streams, &end)).await?;
            let has_arrived = goal.as_ref().map_or(Ok(true), |goal| journal.has_reached(&end, goal))?;
            if is_publishing && !has_arrived {
                if is_stopping {
                    return Ok(());
                }
                continue;
            }
            let (now, is_last) = (Instant::now(), is_stopping || self.is_once && has_arrived);
            let is_due = match self.changes_tables() {
                true => is_publishing || bytes >= self.pipe.batch_bytes || now >= due && !self.is_once,
                false => self.ledger.has_changed() || now >= committed + IDLE_COMMIT.max(interval),
            };
            let commits = is_due || is_last;
            let rest = if commits { Duration::ZERO } else { IDLE_SURVEY.max(interval) };
            if now >= surveyed + rest.max(survey_took * SURVEY_SHARE) {
                self.survey(streams, is_publishing).await?;
                (surveyed, survey_took) = (Instant::now(), now.elapsed());
            }
            if commits {
                due = if self.changes_tables() { now + interval } else { due };
                self.ledger.set_text(LOG, Some(end.0.clone()));
                self.commit().await?;
                reader.acknowledge(end.clone());
                (committed, bytes, is_publishing, self.kept.has_progressed) = (now, 0, false, true);
            }
            if self.is_once && has_arrived || is_quiet && !self.changes_tables() {
                self.report(Some(0)).await;
            } else if commits && !is_stopping {
                let lag = journal.retained(&slot, &end).await?;
                self.report(lag).await;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// Ends the attempt if the source's tables have changed in a way that the log does not show. A new one does not
    /// hold back copies that are about to appear.
    async fn survey(&mut self, streams: &mut Streams, is_publishing: bool) -> Result<()> {
        let (source, mut head) = (self.source.clone(), None);
        let mut found = source.find(&self.settings).await?;
        found.retain(|one| !is_publishing || streams.contains_key(&one.name));
        source.track(&self.ledger.slot(), &mut found).await?;
        if !by_name(&found).into_keys().eq(streams.keys()) {
            return Err(replan());
        }
        let mut described = Vec::new();
        for (found, stream) in found.iter().zip(streams.values_mut()) {
            if let Some(stale) = self.outdated(&stream.member, found) {
                return Err(self.copy_again(&found.name, &stale.why).await);
            }
            let is_new = |own: &Tracked| own.version != stream.member.version && stream.altered.is_none();
            if let Some(tracked) = found.tracked.clone().filter(is_new) {
                described.push((source.describe_logged(&found.name).await?, tracked, stream));
            }
        }
        for (table, tracked, stream) in described {
            let head = match &head {
                Some(head) => head,
                None => head.insert(source.journal()?.head().await?),
            };
            stream.altered = Some((head.clone(), table, tracked));
        }
        Ok(())
    }

    /// Takes up what waited for the log to get this far.
    async fn pass(&mut self, streams: &mut Streams, end: &Position) -> Result<()> {
        let source = self.source.clone();
        let journal = source.journal()?;
        for stream in streams.values_mut() {
            if stream.unsettled.as_ref().map_or(Ok(false), |until| journal.has_reached(end, until))? {
                stream.unsettled = None;
            }
            if stream.altered.as_ref().map_or(Ok(false), |(head, ..)| journal.has_reached(end, head))?
                && let Some((_, mut table, tracked)) = stream.altered.take()
            {
                table.key = tracked.key.iter().filter_map(|name| columns::position(&table, name)).collect();
                self.alter(stream, &table, Some(tracked.version)).await?;
            }
        }
        Ok(())
    }

    async fn apply(&mut self, streams: &mut Streams, event: Event) -> Result<()> {
        let name = match &event {
            Event::Changes(Changes { table, .. }) | Event::Altered(table) => &table.name,
            Event::Truncated(name) | Event::Outdated(name, _) => name,
        };
        let Some(stream) = streams.get_mut(name) else { return Ok(()) };
        let Changes { table, rows, deletes, moves, unchanged } = match event {
            Event::Changes(changes) => changes,
            Event::Altered(table) => return self.alter(stream, &table, None).await,
            Event::Truncated(_) => return self.truncate(&stream.member).await,
            Event::Outdated(name, why) => return Err(self.copy_again(&name, &why).await),
        };
        if stream.seen.as_ref().is_none_or(|seen| !Arc::ptr_eq(seen, &table)) {
            self.alter(stream, &table, None).await?;
            stream.seen = Some(table.clone());
        }
        let shaped =
            stream.shaper.apply(Arrival { rows, deletes, moves, unchanged, key: Vec::new() }).await?;
        // A chunk of a later view may have another row under the old key, or none.
        let borrows_in_vain = |arrival: &Arrival| {
            let lacks = |row: &u32| arrival.unchanged.iter().any(|(_, mask)| mask.value(*row as usize + 1));
            stream.unsettled.is_some() && arrival.moves.iter().any(lacks)
        };
        let Some(arrival) = shaped.filter(|arrival| !borrows_in_vain(arrival)) else {
            return Err(self.copy_again(&table.name, LEFT_OUT).await);
        };
        for refusal in self.put(&stream.member, arrival).await? {
            if !refusal.lacks_row() {
                return Err(refused(&stream.member, refusal));
            }
            // A row that a later view lacks is deleted further on in the log. Any other is missed.
            if stream.unsettled.is_none() || stream.shaper.has_filter() {
                return Err(self.copy_again(&table.name, LEFT_OUT).await);
            }
        }
        Ok(())
    }

    /// Makes the lake's table follow the source's to `table`. With a `version`, that is a whole description.
    async fn alter(
        &mut self,
        stream: &mut Stream,
        table: &SourceTable,
        version: Option<String>,
    ) -> Result<()> {
        let (old, name) = (&stream.member, &table.name);
        let difference = Difference::between(&old.table, table);
        if difference.is_none() && version.is_none() {
            // A driver tells a widening from a rewrite by the source's own types.
            for column in &mut stream.member.table.columns {
                if let Some(now) = table.columns.iter().find(|now| now.name == column.name) {
                    (column.source_type, column.code) = (now.source_type.clone(), now.code);
                }
            }
            return self.set_member(stream.member.clone());
        }
        if let Some(why) = self.why_not_followed(stream, table, &difference).await? {
            return Err(self.copy_again(name, &why).await);
        }
        let found = Found { name: name.clone(), rules: self.settings.rules_for(name)?, tracked: None };
        let Member { table, rules, .. } = columns::member(&found, table, self.settings.mode)?;
        let member =
            Member { table, rules, version: version.unwrap_or_else(|| old.version.clone()), ..old.clone() };
        let shaper = Shaper::new(&mut self.session, &member).await?;
        let mut dropped = difference.dropped;
        dropped.retain(|column| !old.rules.omits(column));
        self.reshape(&member, &shaper, dropped).await?;
        self.set_member(member.clone())?;
        (stream.member, stream.shaper, stream.seen, stream.altered) = (member, shaper, None, None);
        Ok(())
    }

    /// Why a change takes a new copy, if it does. One that the user must look at is an error.
    async fn why_not_followed(
        &mut self,
        stream: &Stream,
        table: &SourceTable,
        difference: &Difference,
    ) -> Result<Option<String>> {
        let old = &stream.member;
        if stream.unsettled.is_some() && !difference.is_none() {
            return Ok(Some("its columns changed during its copy".to_owned()));
        }
        let is_shared = |column: &String| {
            let mut all = self.members.values().filter(|own| own.rules.target == old.rules.target);
            all.any(|own| own.table.name != table.name && columns::position(&own.table, column).is_some())
        };
        // Each would fail again before the new copy, unless the source has changed back by then.
        if let Err(error) = columns::check_types(old, table)
            .and_then(|()| columns::check_hidden(&old.table, table, &self.settings))
            .and_then(|()| columns::check_places(old, table, &self.settings))
        {
            return Ok(Some(error.message().to_owned()));
        }
        if difference.has_other_key {
            return Ok(Some("its key has changed".to_owned()));
        }
        if let Some(column) = difference.dropped.first().filter(|_| !difference.added.is_empty()) {
            return Ok(Some(format!("its column {column} may have been renamed")));
        }
        if let Some(column) = difference.dropped.iter().find(|column| is_shared(column)) {
            return Ok(Some(format!("it has lost the column {column}, which other shards still have")));
        }
        let (source, rules) = (self.source.clone(), self.settings.rules_for(&table.name)?);
        for column in difference.added.iter().filter(|column| !rules.omits(column)) {
            if rules.hides(column) || source.journal()?.was_filled(&table.name, column).await? {
                return Ok(Some(format!("its new column {column} may have values in old rows")));
            }
        }
        Ok(None)
    }
}
