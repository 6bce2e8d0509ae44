//! Whether a rejected row's key has been written since, so that replaying it would undo something newer.
//!
//! A stored row is no newer than its file's sequence number. Compaction raises that number without changing
//! the row, so the look goes back past each compaction for as long as the snapshots are there. Where they
//! are not, the row may be newer, and counts as newer.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Running, spell};
use vatn_table::{MAIN, Operation, SnapshotId, Table};

use super::table::{Occasion, column, long, text};

const WRITTEN: &str = "its key has been written in the same commit or a later one";
const DELETED: &str = "its key has been deleted in the same commit or a later one";
const UNKNOWN: &str = "its key may have been written since; the snapshots that would tell have expired";

struct Look<'a> {
    name: String,
    table: Table,
    /// The keys as `k0`, `k1`, …, and each one's number as `n`.
    keys: RecordBatch,
    columns: Vec<&'a str>,
}

impl Look<'_> {
    /// Each key that is in a snapshot, with the file of its row.
    async fn find(
        &self,
        session: &mut Session,
        snapshot: Option<SnapshotId>,
    ) -> Result<Vec<(usize, String)>> {
        let equal = |(at, name): (usize, &&str)| {
            let is_column = self.table.metadata.schema().fields.iter().any(|field| field.name == *name);
            let parts = name.split(|mark| mark == '.' && !is_column).map(|part| part.replace('`', "``"));
            format!("t.`{}` <=> k.k{at}", parts.collect::<Vec<_>>().join("`.`"))
        };
        let on: Vec<_> = self.columns.iter().enumerate().map(equal).collect();
        let version = snapshot.map(|id| format!(" VERSION AS OF {}", id.0)).unwrap_or_default();
        let sql = format!(
            "SELECT k.n, t._file FROM {}{version} AS t JOIN __keys AS k ON {}",
            self.name,
            on.join(" AND ")
        );
        let (mut rows, mut found) =
            (session.query_over(&sql, "__keys", self.keys.clone()).await?, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            let (numbers, files) =
                (column(&batch, "n", &DataType::Int64)?, column(&batch, "_file", &DataType::Utf8)?);
            found.extend(
                (0..batch.num_rows())
                    .filter_map(|row| Some((long(&numbers, row)? as usize, text(&files, row)?))),
            );
        }
        Ok(found)
    }
}

fn numbered(keys: &RecordBatch) -> Result<RecordBatch> {
    let named = |(at, keys): (usize, &arrow::array::ArrayRef)| {
        Field::new(format!("k{at}"), keys.data_type().clone(), true)
    };
    let mut fields: Vec<_> = keys.columns().iter().enumerate().map(named).collect();
    fields.push(Field::new("n", DataType::Int64, false));
    let mut columns = keys.columns().to_vec();
    columns.push(Arc::new(Int64Array::from_iter_values(0..keys.num_rows() as i64)));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(|e| Error::internal(e.to_string()))
}

#[derive(Default)]
pub(super) struct Verdict {
    /// The numbers of the keys that must not be replayed, with why.
    pub(super) held: BTreeMap<usize, &'static str>,
    /// How many are not in the table, with no snapshot left to tell whether they were.
    pub(super) unsure: u64,
}

/// Each key has the occasion of its reject.
pub(super) fn overtaken<'a>(
    session: &'a mut Session,
    target: &'a [String],
    keys: &'a RecordBatch,
    occasions: &'a [Arc<Occasion>],
) -> Running<'a, Verdict> {
    Box::pin(async move {
        let mut held = BTreeMap::new();
        let Some(object) = session.find_table(target, Action::Read).await? else {
            return Ok(Verdict::default());
        };
        let columns = keys.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
        let look = Look {
            name: spell(target),
            table: session.table_of(&object).await?,
            keys: numbered(keys)?,
            columns,
        };
        let (metadata, id) = (&look.table.metadata, object.id.to_string());
        // Every row of a table that has taken the place of the reject's is newer.
        let own =
            |key: usize| Some(&occasions[key]).filter(|occasion| occasion.target_id.as_ref() == Some(&id));
        let mut absent: BTreeSet<_> = (0..keys.num_rows()).collect();
        // The keys to look for in each snapshot. None stands for the present one.
        let mut doubts: Vec<(Option<SnapshotId>, BTreeSet<usize>)> = vec![(None, absent.clone())];
        while let Some((snapshot, wanted)) = doubts.pop() {
            let mut files = HashMap::new();
            for entry in look.table.live_entries(snapshot.or(metadata.head(MAIN))).await? {
                files.insert(look.table.locate(&entry.file.path)?.as_str().to_owned(), entry.clone());
                files.insert(entry.file.path.to_string(), entry);
            }
            let mut earlier = HashMap::<_, BTreeSet<_>>::new();
            for (key, file) in
                look.find(session, snapshot).await?.into_iter().filter(|(key, _)| wanted.contains(key))
            {
                absent.remove(&key);
                let entry =
                    files.get(&file).ok_or_else(|| Error::internal(format!("no manifest lists {file}")))?;
                if entry.sequence_number
                    <= own(key).and_then(|occasion| occasion.after_sequence).unwrap_or(-1)
                {
                    continue;
                }
                let writer = metadata.snapshot(entry.snapshot_id).ok();
                let before = writer.and_then(|writer| metadata.snapshot(writer.parent_snapshot_id?).ok());
                match (writer, before) {
                    (Some(writer), _) if writer.operation() != Operation::Replace => {
                        held.insert(key, WRITTEN);
                    }
                    (_, Some(before)) => {
                        earlier.entry(before.snapshot_id).or_default().insert(key);
                    }
                    _ => {
                        held.entry(key).or_insert(UNKNOWN);
                    }
                }
            }
            doubts.extend(earlier.into_iter().map(|(snapshot, keys)| (Some(snapshot), keys)));
        }
        let then =
            |key: usize| own(key)?.after_snapshot.map(SnapshotId).filter(|id| metadata.snapshot(*id).is_ok());
        for snapshot in absent.iter().filter_map(|key| Some(then(*key)?.0)).collect::<BTreeSet<_>>() {
            let found = look.find(session, Some(SnapshotId(snapshot))).await?.into_iter().map(|(key, _)| key);
            let deleted =
                found.filter(|key| absent.contains(key) && then(*key) == Some(SnapshotId(snapshot)));
            held.extend(deleted.map(|key| (key, DELETED)));
        }
        let had_rows = |key: usize| own(key).is_some_and(|occasion| occasion.after_snapshot.is_some());
        let unsure = absent.iter().filter(|key| had_rows(**key) && then(**key).is_none()).count() as u64;
        Ok(Verdict { held, unsure })
    })
}
