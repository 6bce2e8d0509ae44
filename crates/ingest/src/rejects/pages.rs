//! Replaying rejects a page at a time. A page leaves its table in the commit that loads it, so each loads once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use vatn_base::{Error, ErrorKind, Result, quote_text};
use vatn_catalog::{Move, Tally};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Running, spell};
use vatn_engine::intake::{Arrival, Destination, Intake};

use super::quarantine::Load;
use super::table::{Row, Writer, column, long, rows_of, select, text};
use super::{Rejected, decode, decoding_for, newer, of_refusals};
use crate::pipe::{Feed, Origin, Parcel, REPLAYED};

/// One commit takes so many rejects, or so many of their bytes.
const PAGE_ROWS: usize = 50_000;
const PAGE_BYTES: i64 = 32 << 20;
/// How often a page is tried again after losing a race.
const RACES: u32 = 50;

/// Whose rejects they are.
pub(super) enum Of {
    Pipe(Box<Feed>),
    /// With the options that the statement gives in place of the loads' own.
    Loads {
        reading: Vec<(String, String)>,
        writing: Vec<(String, String)>,
    },
}

pub(super) struct Job {
    pub(super) of: Of,
    pub(super) target: Vec<String>,
    pub(super) table: Vec<String>,
    /// The condition on the table's rows.
    pub(super) own: String,
    pub(super) force: bool,
    /// The last id of the pages that are done.
    pub(super) after: String,
    pub(super) counts: Counts,
}

#[derive(Default, Clone, Copy)]
pub(super) struct Counts {
    pub(super) loaded: u64,
    pub(super) still_bad: u64,
    pub(super) overtaken: u64,
    /// Loaded, though their keys may have been deleted since.
    pub(super) unsure: u64,
}

/// Keeps the first rejects of a page, which are from before the pipe was reset or made anew.
fn read_again(rows: &[Row]) -> Parcel {
    let kept = |(index, _): (usize, &Row)| {
        let reason = "the pipe has been reset or made anew since, and may have read it again".to_owned();
        let hint = Some("delete it if so; REPLAY REJECTS … FORCE loads it all the same".to_owned());
        (0, Rejected { id: index.to_string(), reason, hint, ..Rejected::default() })
    };
    let rejects = rows.iter().enumerate().filter(|(_, row)| !row.reject.truncated).map(kept).collect();
    Parcel { rejects, ..Parcel::default() }
}

/// The reject that a decoder's clone stands for.
fn index_of(reject: &Rejected, rows: &[Row]) -> Result<usize> {
    let index = reject.id.parse().ok().filter(|index| *index < rows.len());
    index.ok_or_else(|| Error::internal("a source has lost track of the rejects that it replays"))
}

/// Keeps every reject of a page whose files will be, or have been, loaded anew.
fn forgotten(count: usize) -> Parcel {
    let reject = |index: usize| Rejected {
        id: index.to_string(),
        reason: "the table has forgotten its file, so COPY INTO loads the row again".to_owned(),
        hint: Some("delete this reject; FORCE loads it all the same, and may double it".to_owned()),
        ..Rejected::default()
    };
    Parcel { rejects: (0..count).map(|index| (0, reject(index))).collect(), ..Parcel::default() }
}

/// The rows of an arrival that are wanted, with their origin.
fn only(arrival: Arrival, origin: Origin, is_wanted: impl Fn(usize) -> bool) -> Result<(Arrival, Origin)> {
    let count = arrival.rows.num_rows();
    let kept: Vec<_> = (0..count).filter(|row| is_wanted(*row)).collect();
    let filter = BooleanArray::new(BooleanBuffer::collect_bool(count, is_wanted), None);
    let rows = arrow::compute::filter_record_batch(&arrival.rows, &filter)
        .map_err(|e| Error::internal(e.to_string()))?;
    let marks = |marks: &BooleanBuffer| kept.iter().map(|row| marks.value(*row)).collect::<BooleanBuffer>();
    let unchanged = arrival.unchanged.iter().map(|(name, own)| (name.clone(), marks(own))).collect();
    let moves = arrival
        .moves
        .iter()
        .filter_map(|row| Some(kept.binary_search(&(*row as usize)).ok()? as u32))
        .collect();
    let arrival = Arrival { rows, moves, deletes: arrival.deletes.as_ref().map(marks), unchanged, ..arrival };
    Ok((arrival, Arc::new(move |row| origin(kept[row]))))
}

impl Job {
    pub(super) fn run<'a>(&'a mut self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            let mut races = 0;
            loop {
                let done = self.page(session).await;
                session.undo_work().await;
                match done {
                    Ok(true) => races = 0,
                    Ok(false) => return Ok(()),
                    Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
                    // As a conflict, the session would run the whole statement again.
                    Err(error) if races >= RACES => return Err(error.with_kind(ErrorKind::Busy)),
                    Err(_) => {
                        tokio::time::sleep(session.lake().ambient().backoff(races)).await;
                        races += 1;
                    }
                }
            }
        })
    }

    /// The last id of the next page, whose rejects were all loaded in one way, and that way.
    async fn next_page(&self, session: &mut Session) -> Result<Option<(String, Option<String>)>> {
        if session.find_table(&self.table, Action::Read).await?.is_none() {
            return Ok(None);
        }
        let (table, own, after) = (spell(&self.table), &self.own, quote_text(&self.after));
        let sql = format!(
            "SELECT id, `load`, length(raw) AS bytes FROM {table} WHERE {own} AND id > {after} ORDER BY id LIMIT {PAGE_ROWS}"
        );
        let (mut page, mut bytes): (Option<(String, Option<String>)>, _) = (None, 0);
        for batch in select(session, &sql).await? {
            let (ids, loads) =
                (column(&batch, "id", &DataType::Utf8)?, column(&batch, "load", &DataType::Utf8)?);
            let sizes = column(&batch, "bytes", &DataType::Int64)?;
            for row in 0..batch.num_rows() {
                let load = text(&loads, row);
                if bytes >= PAGE_BYTES || page.as_ref().is_some_and(|(_, first)| *first != load) {
                    return Ok(page);
                }
                bytes += long(&sizes, row).unwrap_or(0);
                page = Some((text(&ids, row).unwrap_or_default(), load));
            }
        }
        Ok(page)
    }

    /// How the page's rows go into the table. It readies the session for that.
    async fn destination(&self, session: &mut Session, load: Option<&str>) -> Result<Destination> {
        let writing = match &self.of {
            Of::Pipe(feed) => return Ok(feed.pipe.destination.clone()),
            Of::Loads { writing, .. } => writing,
        };
        let load: Option<Load> = load
            .map(serde_json::from_str)
            .transpose()
            .map_err(|e| Error::invalid("the column load of a reject is not as vatn wrote it").because(e))?;
        let mut destination = Destination::new(self.target.clone());
        if let Some(load) = &load {
            session.set_namespace(load.namespace.clone());
            session.execute_within(&format!("SET TIME ZONE {}", quote_text(&load.zone))).await?;
            destination.transform.clone_from(&load.transform);
        }
        for (name, value) in load.iter().flat_map(|load| &load.options).chain(writing) {
            destination.set(name, value)?;
        }
        Ok(destination)
    }

    /// False if the table has forgotten the files of the page's load.
    async fn is_remembered(&self, session: &mut Session, load: Option<&str>) -> Result<bool> {
        let load = load.and_then(|load| serde_json::from_str::<Load>(load).ok());
        let Some(key) = load.and_then(|load| load.position) else { return Ok(true) };
        let Some(table) = session.find_table(&self.target, Action::Insert).await? else { return Ok(false) };
        let lake = session.lake().clone();
        let Some(position) = lake.create_catalog().await?.position(table.id, &key).await? else {
            return Ok(false);
        };
        // It must still be there when the page commits.
        let old = Some(position.value);
        session.stage_move(Move { owner: table.id, key, new: old.clone(), old, expires_ms: None });
        Ok(true)
    }

    /// Replays a page in one commit, and tells whether there was one.
    fn page<'a>(&'a mut self, session: &'a mut Session) -> Running<'a, bool> {
        Box::pin(async move {
            session.start_work()?;
            // What it finds of the rejects and of their keys must still hold when it commits.
            session.validate_reads();
            let Some((last, load)) = self.next_page(session).await? else { return Ok(false) };
            let range =
                format!("{} AND id > {} AND id <= {}", self.own, quote_text(&self.after), quote_text(&last));
            let (table, mut rows) = (spell(&self.table), Vec::new());
            for batch in select(session, &format!("SELECT * FROM {table} WHERE {range}")).await? {
                rows.extend(rows_of(&batch)?);
            }
            rows.sort_by(|a, b| a.id.cmp(&b.id));
            let intake = Intake::new(self.destination(session, load.as_deref()).await?)?;
            let parcels = match self.force || self.is_remembered(session, load.as_deref()).await? {
                true => self.decode(session, &intake, &rows).await?,
                false => vec![forgotten(rows.len())],
            };
            let (kept, Counts { overtaken, unsure, .. }) =
                Box::pin(self.deliver(session, &intake, &rows, parcels)).await?;
            let loaded = (rows.len() - kept.len()) as u64;
            let is_as_it_was = |(index, now): (&usize, &Rejected)| {
                (&now.column, &now.reason) == (&rows[*index].reject.column, &rows[*index].reject.reason)
            };
            let still_bad = kept.len() as u64 - overtaken;
            if loaded > 0 || !kept.iter().all(is_as_it_was) {
                session.execute_within(&format!("DELETE FROM {table} WHERE {range}")).await?;
                let mut writer = Writer::new(&self.table)?;
                for (index, Rejected { column, reason, hint, .. }) in kept {
                    let reject = Rejected { column, reason, hint, ..rows[index].reject.clone() };
                    writer.put(session, Row { reject, ..rows[index].clone() }).await?;
                }
                writer.finish(session).await?;
                self.note(session, loaded).await?;
                session.commit_work("REPLAY REJECTS").await?;
            }
            self.counts.loaded += loaded;
            self.counts.still_bad += still_bad;
            self.counts.overtaken += overtaken;
            self.counts.unsure += unsure;
            self.after = last;
            Ok(true)
        })
    }

    async fn decode(&mut self, session: &mut Session, intake: &Intake, rows: &[Row]) -> Result<Vec<Parcel>> {
        let first_sure = match &self.of {
            Of::Pipe(feed) if !self.force => {
                feed.pipe.first_sure_reject(session.lake().create_catalog().await?).await?
            }
            _ => String::new(),
        };
        let doubtful = rows.partition_point(|row| row.id < first_sure);
        let whole = rows.iter().enumerate().skip(doubtful).filter(|(_, row)| !row.reject.truncated);
        let rejects =
            whole.map(|(index, row)| Rejected { id: index.to_string(), ..row.reject.clone() }).collect();
        let columns = intake.columns(session).await?;
        match &mut self.of {
            Of::Pipe(feed) => {
                feed.set_columns(columns);
                let connector = feed.pipe.connector;
                let mut parcels = connector.replay(feed, rejects).await?;
                parcels.push(read_again(&rows[..doubtful]));
                Ok(parcels)
            }
            Of::Loads { reading, .. } => {
                decode(session, rejects, reading, columns, decoding_for(intake.destination()))
            }
        }
    }

    /// Stages the rows that can be loaded. Returns the others by index, and what it has found of their keys.
    async fn deliver(
        &self,
        session: &mut Session,
        intake: &Intake,
        rows: &[Row],
        parcels: Vec<Parcel>,
    ) -> Result<(BTreeMap<usize, Rejected>, Counts)> {
        let cut = rows.iter().enumerate().filter(|(_, row)| row.reject.truncated);
        let mut kept: BTreeMap<_, _> = cut.map(|(index, row)| (index, row.reject.clone())).collect();
        let mut counts = Counts::default();
        if !self.force && parcels.iter().any(|parcel| parcel.truncates) {
            return Err(Error::invalid("one of them would empty the table")
                .with_hint("delete that reject, or add FORCE"));
        }
        for parcel in &parcels {
            for (_, reject) in &parcel.rejects {
                kept.insert(index_of(reject, rows)?, reject.clone());
            }
            let Some((arrival, origin)) =
                parcel.rows.as_ref().filter(|(arrival, _)| arrival.rows.num_rows() > 0)
            else {
                continue;
            };
            let keys = if self.force { None } else { intake.keys_of(session, arrival).await? };
            let Some((keys, from)) = keys else { continue };
            let indexes = from.iter().map(|row| index_of(&origin(*row), rows)).collect::<Result<Vec<_>>>()?;
            let occasions: Vec<_> = indexes.iter().map(|index| rows[*index].occasion.clone()).collect();
            let verdict = newer::overtaken(session, &self.target, &keys, &occasions).await?;
            counts.unsure += verdict.unsure;
            for (key, why) in verdict.held {
                let hint = Some("REPLAY REJECTS … FORCE loads it all the same".to_owned());
                let reject = Rejected { column: None, reason: why.to_owned(), hint, ..Rejected::default() };
                counts.overtaken += u64::from(kept.insert(indexes[key], reject).is_none());
            }
        }
        let (mut delivery, mut refused) = (intake.begin(), Vec::new());
        for parcel in parcels {
            if parcel.truncates {
                delivery.truncate(session).await?;
            }
            let Some((arrival, origin)) = parcel.rows else { continue };
            let indexes = (0..arrival.rows.num_rows()).map(|row| index_of(&origin(row), rows));
            let indexes = indexes.collect::<Result<Vec<_>>>()?;
            let (arrival, origin) = only(arrival, origin, |row| !kept.contains_key(&indexes[row]))?;
            if arrival.rows.num_rows() > 0 {
                refused.extend(of_refusals(delivery.put(session, arrival).await?, &origin));
            }
        }
        delivery.finish(session).await?;
        for (_, reject) in refused {
            kept.insert(index_of(&reject, rows)?, reject);
        }
        Ok((kept, counts))
    }

    /// Records a page's rows as the pipe's.
    async fn note(&self, session: &mut Session, loaded: u64) -> Result<()> {
        let Of::Pipe(feed) = &self.of else { return Ok(()) };
        let (pipe, lake) = (&feed.pipe, session.lake().clone());
        pipe.table.iter().for_each(|table| session.rely_on(table));
        if loaded > 0 {
            let (owner, key) = (pipe.object.id, REPLAYED.to_owned());
            let old =
                lake.create_catalog().await?.position(owner, &key).await?.map(|position| position.value);
            session.stage_move(Move {
                owner,
                key,
                old,
                new: Some(lake.ambient().uuid().to_string()),
                expires_ms: None,
            });
            session.stage_tally(Tally { pipe: owner, rows: loaded as i64, rejects: 0, starts_anew: true });
        }
        Ok(())
    }
}
