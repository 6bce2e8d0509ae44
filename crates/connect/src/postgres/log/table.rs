//! One followed table: what its columns were when a change was made, and its changes as a batch.

use std::mem::take;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use vatn_base::{Result, quote_name};

use super::message::{Announced, Announcement, Cell, read_row};
use crate::capture::{Changes, Event, Followed};
use crate::postgres::Postgres;
use crate::postgres::describe::Depth;
use crate::postgres::journal::{Lsn, Version};
use crate::postgres::value::{Codec, Rows};
use crate::postgres::wire::{Reader, garbled};
use crate::{Column, SourceTable, TableName};

/// About what a value takes in a batch, however few bytes it has in the log.
const VALUE_BYTES: usize = 4;

pub(super) struct Table {
    /// As of the last change.
    described: Arc<SourceTable>,
    /// As the catalog last showed it, which may be later than the log.
    version: Option<Version>,
    after: Lsn,
    omitted: Vec<String>,
    /// What the server has said of it since it was last bound.
    announced: Vec<(u32, Announced)>,
    bound: Option<(u32, Batch)>,
    is_outdated: bool,
}

impl Table {
    pub(super) fn new(followed: Followed) -> Result<Self> {
        Ok(Self {
            described: followed.table,
            version: Version::parse(&followed.version),
            after: Lsn::of(&followed.after)?,
            omitted: followed.omitted,
            announced: Vec::new(),
            bound: None,
            is_outdated: false,
        })
    }

    pub(super) fn name(&self) -> &TableName {
        &self.described.name
    }

    pub(super) fn oid(&self) -> Option<u32> {
        self.version.as_ref().map(|version| version.oid)
    }

    pub(super) fn wants(&self, commit: Lsn) -> bool {
        commit >= self.after && !self.is_outdated
    }

    pub(super) fn announce(&mut self, oid: u32, announced: Announced) {
        self.announced.retain(|(own, _)| *own != oid);
        self.announced.push((oid, announced));
    }

    pub(super) fn is_bound_to(&self, oid: u32) -> bool {
        self.bound.as_ref().is_some_and(|(own, _)| *own == oid)
            && self.announced.iter().all(|(own, _)| *own != oid)
    }

    /// Takes on what was last announced, or finds that the table must be copied again.
    pub(super) async fn bind(&mut self, source: &Postgres, oid: u32, events: &mut Vec<Event>) -> Result<()> {
        let announced = self.announced.iter().position(|(own, _)| *own == oid).ok_or_else(garbled)?;
        let (_, announced) = self.announced.swap_remove(announced);
        match self.describe(source, oid, &announced).await? {
            Ok(table) => {
                let shape = |table: &SourceTable| -> Vec<_> {
                    table.columns.iter().map(|own| (own.name.clone(), own.code)).collect()
                };
                let is_altered = shape(&table) != shape(&self.described);
                if is_altered || self.bound.is_none() {
                    self.flush(events)?;
                    self.bound = Some((oid, Batch::new(&table, &self.omitted)?));
                    self.described = Arc::new(table);
                }
            }
            Err(why) => {
                self.flush(events)?;
                self.is_outdated = true;
                events.push(Event::Outdated(self.name().clone(), why));
            }
        }
        Ok(())
    }

    /// The log gives columns' names and types but not their numbers, so the catalog must say what became of each.
    async fn describe(
        &mut self,
        source: &Postgres,
        oid: u32,
        announced: &Announced,
    ) -> Result<Result<SourceTable, String>> {
        let mut connection = source.lease().await?;
        let found = source
            .relations_on(&mut connection, std::slice::from_ref(self.name()), Depth::Storage)
            .await?
            .pop();
        let (mapping, _) =
            source.mapping(&mut connection, announced.columns.iter().map(|own| own.ty.0).collect()).await?;
        connection.release();
        let Some(now) = found.filter(|now| now.oid == oid && announced.name == now.name) else {
            return Ok(Err("it was dropped or renamed".to_owned()));
        };
        let (version, today) = (Version::of(&now), now.logged_table());
        if let Some(why) = self.version.as_ref().and_then(|old| old.columns_outdated_by(&version)) {
            return Ok(Err(why));
        }
        // Columns never move, so this shows names that were swapped, even if they have been swapped back since.
        let places = announced.columns.iter().map(|new| &new.name);
        if !places
            .filter_map(|name| self.described.columns.iter().position(|own| own.name == *name))
            .is_sorted()
        {
            return Ok(Err("its columns were renamed".to_owned()));
        }
        let mut columns = Vec::new();
        for Announcement { name, ty, .. } in &announced.columns {
            let known = self.described.columns.iter().find(|own| own.name == *name);
            if known.is_none() && now.was_filled(name) {
                return Ok(Err(format!(
                    "its column {} was added, and older rows may have a value in it",
                    quote_name(name)
                )));
            }
            let current =
                today.columns.iter().find(|own| own.name == *name && version.code_of(name, *ty).is_some());
            columns.push(current.cloned().unwrap_or_else(|| {
                let code = self.version.as_ref().and_then(|old| old.code_of(name, *ty));
                let codec = code.map_or_else(|| mapping.codec(ty.0, ty.1, 0), Codec::from_code);
                let same = known.filter(|known| known.code == codec.code()).cloned();
                same.unwrap_or_else(|| Column {
                    code: codec.code(),
                    ..Column::new(name, codec.ty(), codec.ty().to_string())
                })
            }));
        }
        let place =
            |own: &usize| columns.iter().position(|column| column.name == self.described.columns[*own].name);
        let identifies = |key: &Vec<usize>| {
            announced.is_full
                || announced
                    .columns
                    .iter()
                    .enumerate()
                    .all(|(place, own)| own.identifies == key.contains(&place))
        };
        let Some(key) = self.described.key.iter().map(place).collect::<Option<_>>().filter(identifies) else {
            return Ok(Err("it has another key".to_owned()));
        };
        self.version = Some(version);
        Ok(Ok(SourceTable { columns, key, ..today }))
    }

    /// Takes an insert, an update or a delete, and says how much that weighs.
    pub(super) fn change(&mut self, kind: u8, message: &[u8]) -> Result<usize> {
        let (_, batch) = self.bound.as_mut().ok_or_else(garbled)?;
        let name = &self.described.name;
        batch
            .change(kind, message)
            .map_err(|error| error.context(format!("cannot read a change of {name}")))?;
        Ok(message.len() + VALUE_BYTES * batch.kept.len())
    }

    pub(super) fn flush(&mut self, events: &mut Vec<Event>) -> Result<()> {
        if let Some((_, batch)) = self.bound.as_mut().filter(|(_, batch)| batch.rows.count() > 0) {
            events.push(Event::Changes(batch.finish(&self.described)?));
        }
        Ok(())
    }
}

struct Batch {
    width: usize,
    key: Vec<usize>,
    /// For each column of `rows`: its place in the log's rows, and whether a delete needs it.
    kept: Vec<(usize, bool)>,
    rows: Rows,
    deletes: Vec<u32>,
    moves: Vec<u32>,
    /// For each column of `rows`.
    unchanged: Vec<Vec<u32>>,
    old: Vec<Cell>,
    new: Vec<Cell>,
}

impl Batch {
    fn new(table: &SourceTable, omitted: &[String]) -> Result<Self> {
        let places = (0..table.columns.len()).filter(|place| !omitted.contains(&table.columns[*place].name));
        let kept: Vec<_> =
            places.map(|place| (place, table.key.is_empty() || table.key.contains(&place))).collect();
        let rows =
            Rows::new(&kept.iter().map(|(place, _)| table.columns[*place].clone()).collect::<Vec<_>>())?;
        let (width, key, unchanged) = (table.columns.len(), table.key.clone(), vec![Vec::new(); kept.len()]);
        let (deletes, moves, old, new) = Default::default();
        Ok(Self { width, key, kept, rows, deletes, moves, unchanged, old, new })
    }

    fn change(&mut self, kind: u8, message: &[u8]) -> Result<()> {
        let mut reader = Reader::new(message);
        self.old.clear();
        self.new.clear();
        let mut part = reader.u8()?;
        if matches!(part, b'K' | b'O') {
            read_row(message, &mut reader, self.width, &mut self.old)?;
            if kind == b'D' {
                return self.delete(message);
            }
            part = reader.u8()?;
        }
        if part != b'N' || kind == b'D' || (kind == b'U' && self.key.is_empty() && self.old.is_empty()) {
            return Err(garbled());
        }
        read_row(message, &mut reader, self.width, &mut self.new)?;
        if !self.old.is_empty() {
            // The old row has its large values whole: all of them, or those of the key.
            for (new, old) in self.new.iter_mut().zip(&self.old) {
                if matches!((&new, old), (Cell::Unchanged, Cell::Text(_))) {
                    *new = old.clone();
                }
            }
            let is_same = |place: &usize| match (&self.old[*place], &self.new[*place]) {
                (Cell::Text(old), Cell::Text(new)) => message[old.clone()] == message[new.clone()],
                _ => false,
            };
            if self.key.is_empty() || !self.key.iter().all(is_same) {
                self.moves.push(self.rows.count() as u32);
                self.delete(message)?;
            }
        }
        for (column, (place, _)) in self.kept.iter().enumerate() {
            match &self.new[*place] {
                Cell::Text(text) => self.rows.printed(column, &message[text.clone()])?,
                Cell::Null => self.rows.null(column),
                Cell::Unchanged => {
                    self.unchanged[column].push(self.rows.count() as u32);
                    self.rows.null(column);
                }
            }
        }
        self.rows.end_row();
        Ok(())
    }

    fn delete(&mut self, message: &[u8]) -> Result<()> {
        self.deletes.push(self.rows.count() as u32);
        for (column, (place, is_needed)) in self.kept.iter().enumerate() {
            match &self.old[*place] {
                Cell::Text(text) if *is_needed => self.rows.printed(column, &message[text.clone()])?,
                _ => self.rows.null(column),
            }
        }
        self.rows.end_row();
        Ok(())
    }

    fn finish(&mut self, table: &Arc<SourceTable>) -> Result<Changes> {
        let rows = self.rows.finish()?;
        let marked = |places: &mut Vec<u32>| -> Option<BooleanBuffer> {
            places.first()?;
            let mut marks = BooleanBufferBuilder::new(rows.num_rows());
            marks.append_n(rows.num_rows(), false);
            places.drain(..).for_each(|row| marks.set_bit(row as usize, true));
            Some(marks.finish())
        };
        let columns = rows.schema_ref().fields().iter().zip(&mut self.unchanged);
        let unchanged = columns
            .filter_map(|(field, places)| marked(places).map(|marks| (field.name().clone(), marks)))
            .collect();
        let deletes = marked(&mut self.deletes);
        Ok(Changes { table: table.clone(), rows, deletes, moves: take(&mut self.moves), unchanged })
    }
}
