//! A [`World`] as a kind of database, with views and a log.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use futures::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use vatn_base::Result;
use vatn_connect::capture::{
    Capture, Changes, Chunk, Event, Followed, Journal, Log, Position, Reading, Slot, Stretch, Tracked, View,
    Watched, lost,
};
use vatn_connect::{Batches, Column, Database, Driver, Listed, Select, SourceTable, TableName, arrow_schema};
use vatn_engine::extend::Running;

use super::world::{Entry, LARGE, Row, State, World};

/// A keyed table's chunks are its keys below 10, below 20, below 30, and the rest.
const CHUNKS: i64 = 4;

/// By URI.
pub static WORLDS: LazyLock<Mutex<HashMap<String, Fake>>> = LazyLock::new(Mutex::default);

pub const DRIVER: Driver = Driver {
    names: &["fake"],
    options: &[],
    inserts: false,
    open: |settings| Ok(Arc::new(WORLDS.lock()[&settings.uri].clone())),
};

#[derive(Clone, Default)]
pub struct Fake(pub Arc<Mutex<World>>);

fn ready<'a, T: Send + 'a>(result: Result<T>) -> Running<'a, T> {
    Box::pin(std::future::ready(result))
}

fn number(position: &Position) -> usize {
    position.0.parse().unwrap()
}

fn batch(table: &SourceTable, names: &[String], rows: &[Row]) -> RecordBatch {
    let places = names.iter().map(|name| table.columns.iter().position(|own| own.name == *name).unwrap());
    let columns: Vec<_> = places.clone().map(|at| table.columns[at].clone()).collect();
    let schema = arrow_schema(&columns).unwrap();
    let values = places.zip(schema.fields()).map(|(at, field)| {
        let texts: StringArray = rows.iter().map(|row| row[at].as_deref()).collect();
        arrow::compute::cast(&texts, field.data_type()).unwrap()
    });
    RecordBatch::try_new(schema.clone(), values.collect()).unwrap()
}

impl Fake {
    fn ask(&self, request: &str) -> Result<MutexGuard<'_, World>> {
        let mut world = self.0.lock();
        if let Some(mut meddler) = world.meddler.take() {
            let answer = meddler(&mut world, request);
            world.meddler = Some(meddler);
            answer?;
        }
        Ok(world)
    }

    fn check_slot(&self, request: &str, position: &Position) -> Result<usize> {
        let world = self.ask(request)?;
        let slot = world.slot.filter(|slot| *slot <= number(position));
        slot.map(|slot| world.history.len() - slot).ok_or_else(|| lost("its slot is gone"))
    }
}

impl Database for Fake {
    fn greet(&self) -> Running<'_, ()> {
        ready(Ok(()))
    }

    fn schemas(&self) -> Running<'_, Vec<String>> {
        let mut schemas: Vec<_> = self.0.lock().tables.keys().map(|name| name.schema.clone()).collect();
        schemas.dedup();
        ready(Ok(schemas))
    }

    fn tables<'a>(&'a self, schema: &'a str) -> Running<'a, Vec<Listed>> {
        let listed = |name: &TableName| {
            (name.schema == schema).then(|| Listed { name: name.name.clone(), is_view: false })
        };
        ready(Ok(self.0.lock().tables.keys().filter_map(listed).collect()))
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Option<SourceTable>> {
        ready(Ok(self.0.lock().tables.get(table).map(|own| SourceTable::clone(&own.described))))
    }

    fn prepare(&self, _: &Select) -> Option<String> {
        None
    }

    fn fetch(self: Arc<Self>, _: String, _: Vec<Column>) -> Batches {
        futures::stream::empty().boxed()
    }

    fn capture(&self) -> Option<&dyn Capture> {
        Some(self)
    }
}

impl Capture for Fake {
    fn view<'a>(
        &'a self,
        _: &'a [TableName],
        readers: usize,
        slot: Option<&'a Slot>,
    ) -> Running<'a, Arc<dyn View>> {
        ready(self.ask("view").map(|world| {
            let (tables, position) =
                (world.tables.clone(), slot.map(|_| Position(world.history.len().to_string())));
            Arc::new(Moment { source: self.clone(), tables, position, readers, reading: Arc::default() })
                as Arc<dyn View>
        }))
    }

    fn journal(&self) -> Option<&dyn Journal> {
        Some(self)
    }
}

struct Moment {
    source: Fake,
    tables: State,
    position: Option<Position>,
    readers: usize,
    /// Each open read holds a clone.
    reading: Arc<()>,
}

impl View for Moment {
    fn position(&self) -> Option<Position> {
        self.position.clone()
    }

    fn readers(&self) -> usize {
        self.readers
    }

    fn describe<'a>(&'a self, table: &'a TableName) -> Running<'a, Arc<SourceTable>> {
        ready(Ok(self.tables[table].described.clone()))
    }

    fn split<'a>(&'a self, _: &'a SourceTable, _: &'a [String], _: u64) -> Running<'a, Vec<Chunk>> {
        if !self.source.0.lock().splits {
            return ready(Ok(vec![Chunk::default()]));
        }
        ready(Ok((0..CHUNKS).map(|chunk| Chunk(chunk.to_string())).collect()))
    }

    fn read<'a>(&'a self, wanted: &'a Reading) -> Running<'a, Batches> {
        ready(self.source.ask("read").map(|mut world| {
            let held = self.reading.clone();
            world.reads.push(format!("{} {}", wanted.table.name.name, wanted.chunk.0));
            world.most_readers = world.most_readers.max(Arc::strong_count(&held) - 1);
            let is_in = |(place, row): &(i64, &Row)| {
                let chunk = match wanted.key.is_empty() {
                    true => place % CHUNKS,
                    false => (row[0].as_ref().unwrap().parse::<i64>().unwrap() / 10).min(CHUNKS - 1),
                };
                wanted.chunk.0.is_empty() || wanted.chunk.0 == chunk.to_string()
            };
            let rows: Vec<_> = (0..)
                .zip(&self.tables[&wanted.table.name].rows)
                .filter(is_in)
                .map(|(_, row)| row.clone())
                .collect();
            let rows = futures::stream::iter([Ok(batch(&wanted.table, &wanted.columns, &rows))]);
            rows.inspect(move |_| drop(held.clone())).boxed()
        }))
    }
}

impl Journal for Fake {
    fn check<'a>(&'a self, _: &'a Slot, _: &'a [Watched]) -> Running<'a, Vec<String>> {
        ready(Ok(Vec::new()))
    }

    fn track<'a>(&'a self, _: &'a Slot, tables: &'a [TableName]) -> Running<'a, Vec<Tracked>> {
        ready(self.ask("track").map(|world| {
            let track = |name: &TableName| {
                let own = world.tables.get(name)?;
                let key =
                    own.described.key.iter().map(|at| own.described.columns[*at].name.clone()).collect();
                let (identity, version) = (own.identity.to_string(), format!("{:?}", own.described.columns));
                Some(Tracked { name: name.clone(), identity, version, key })
            };
            tables.iter().filter_map(track).collect()
        }))
    }

    fn watch<'a>(&'a self, _: &'a Slot, _: &'a [Watched]) -> Running<'a, ()> {
        ready(Ok(()))
    }

    fn start<'a>(&'a self, _: &'a Slot) -> Running<'a, ()> {
        ready(self.ask("start").map(|mut world| world.slot = Some(world.history.len())))
    }

    fn head(&self) -> Running<'_, Position> {
        ready(self.ask("head").map(|world| Position(world.history.len().to_string())))
    }

    fn has_reached(&self, position: &Position, goal: &Position) -> Result<bool> {
        Ok(number(position) >= number(goal))
    }

    fn follow<'a>(
        &'a self,
        _: &'a Slot,
        from: &'a Position,
        tables: BTreeMap<TableName, Followed>,
    ) -> Running<'a, Box<dyn Log>> {
        let log = Replay { source: self.clone(), tables, transaction: number(from), entry: 0 };
        ready(self.check_slot("follow", from).map(|_| Box::new(log) as Box<dyn Log>))
    }

    fn retained<'a>(&'a self, _: &'a Slot, position: &'a Position) -> Running<'a, Option<u64>> {
        ready(self.check_slot("retained", position).map(|count| Some(count as u64)))
    }

    fn was_filled<'a>(&'a self, table: &'a TableName, column: &'a str) -> Running<'a, bool> {
        ready(Ok(self.0.lock().tables[table].filled.iter().any(|own| own == column)))
    }

    fn release<'a>(&'a self, _: &'a Slot) -> Running<'a, ()> {
        ready(self.ask("release").map(|mut world| world.slot = None))
    }

    fn release_by_hand(&self, slot: &Slot) -> Option<String> {
        Some(format!("FORGET {}", slot.name))
    }
}

struct Replay {
    source: Fake,
    tables: BTreeMap<TableName, Followed>,
    transaction: usize,
    entry: usize,
}

impl Replay {
    fn event(&self, entry: &Entry) -> Option<Event> {
        let wanted = |name| self.tables.get(name).filter(|own| number(&own.after) <= self.transaction);
        let (table, old, new) = match entry {
            Entry::Truncated(name) => return wanted(name).map(|_| Event::Truncated(name.clone())),
            Entry::Row(table, old, new) => (table, old, new),
        };
        let (followed, is_keyed) = (wanted(&table.name)?, !table.key.is_empty());
        let (mut rows, mut deletes, mut unchanged) = (Vec::new(), Vec::new(), Vec::new());
        if let Some(old) =
            old.as_ref().filter(|old| !is_keyed || new.as_ref().is_none_or(|new| new[0] != old[0]))
        {
            rows.push(
                old.iter()
                    .enumerate()
                    .map(|(at, value)| value.clone().filter(|_| at == 0 || !is_keyed))
                    .collect(),
            );
            deletes.push(true);
        }
        if let Some(mut new) = new.clone() {
            let large = table.columns.iter().position(|column| is_keyed && column.name == LARGE);
            if let Some(at) =
                large.filter(|at| old.as_ref().is_some_and(|old| old[*at].is_some() && old[*at] == new[*at]))
            {
                new[at] = None;
                unchanged.push((LARGE.to_owned(), deletes.iter().map(|_| false).chain([true]).collect()));
            }
            rows.push(new);
            deletes.push(false);
        }
        let mut names: Vec<_> = table.columns.iter().map(|column| column.name.clone()).collect();
        names.retain(|name| !followed.omitted.contains(name));
        unchanged.retain(|(name, _): &(String, BooleanBuffer)| names.contains(name));
        let moves = if rows.len() == 2 { vec![0] } else { Vec::new() };
        let (rows, deletes) = (batch(table, &names, &rows), Some(deletes.into()));
        Some(Event::Changes(Changes { table: table.clone(), rows, deletes, moves, unchanged }))
    }

    fn gather(&mut self) -> Result<Stretch> {
        let source = self.source.clone();
        let (world, mut stretch) = (source.ask("next")?, Stretch::default());
        while let Some((_, entries)) = world.history.get(self.transaction) {
            let is_full = world.stretch.is_some_and(|most| stretch.bytes >= most);
            match entries.get(self.entry) {
                Some(_) if is_full => break,
                Some(entry) => {
                    stretch.events.extend(self.event(entry));
                    (self.entry, stretch.bytes) = (self.entry + 1, stretch.bytes + 1);
                }
                None => (self.transaction, self.entry) = (self.transaction + 1, 0),
            }
        }
        stretch.end = (self.entry == 0).then(|| Position(self.transaction.to_string()));
        Ok(stretch)
    }
}

impl Log for Replay {
    fn next(&mut self) -> Running<'_, Stretch> {
        Box::pin(async move {
            let stretch = self.gather()?;
            if stretch.bytes == 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Ok(stretch)
        })
    }

    fn acknowledge<'a>(&'a mut self, position: &'a Position) -> Running<'a, ()> {
        ready(
            self.source
                .ask("acknowledge")
                .map(|mut world| world.slot = world.slot.map(|slot| slot.max(number(position)))),
        )
    }
}
