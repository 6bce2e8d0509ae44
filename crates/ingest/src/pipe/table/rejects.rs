//! A table's rows as rejects: a line of JSON each, with a context that says whether it is a delete.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use vatn_base::Result;
use vatn_engine::intake::Arrival;
use vatn_engine::{plain_batch, plain_schema};
use vatn_formats::{Format, ReadOptions, RecordDecoder, TextFormat, TextWriter, WriteOptions};
use vatn_table::SnapshotId;

use super::{Followed, Plan};
use crate::pipe::{Feed, Origin, Parcel};
use crate::rejects::Rejected;

const WRITE: &str = "write";
const DELETE: &str = "delete";

fn line(row: &RecordBatch) -> Result<Vec<u8>> {
    let (row, mut line) = (plain_batch(row, &plain_schema(&row.schema()))?, Vec::new());
    let options = WriteOptions::parse(TextFormat::JsonLines, &[])?;
    TextWriter::new(row.schema(), TextFormat::JsonLines, options)?.write(&row, &mut line)?;
    line.pop_if(|last| *last == b'\n');
    Ok(line)
}

pub(super) fn origin(table: &str, snapshot: SnapshotId, arrival: &Arrival) -> Origin {
    let (source, rows, deletes) = (table.to_owned(), arrival.rows.clone(), arrival.deletes.clone());
    Arc::new(move |row| {
        let raw = line(&rows.slice(row, 1));
        Rejected {
            source: source.clone(),
            place: format!("snapshot {snapshot}"),
            truncated: raw.is_err(),
            raw: raw.unwrap_or_default().into(),
            context: if deletes.as_ref().is_some_and(|deletes| deletes.value(row)) { DELETE } else { WRITE }
                .into(),
            ..Rejected::default()
        }
    })
}

pub(super) async fn replay(feed: &mut Feed, given: Vec<Rejected>) -> Result<Vec<Parcel>> {
    let id = Followed::id(feed)?;
    let source = Followed::open(feed.session(), id).await?;
    let (key, fields) = (Plan::of(feed, &source).await?.key, source.table.metadata.schema().fields.iter());
    let fields = fields.map(|field| Ok(field.query_field(feed.zone())?.with_nullable(true)));
    feed.set_columns(Some(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?))));
    let json =
        RecordDecoder::new(Format::Json, &ReadOptions::parse(Format::Json, &[])?, feed.zone())?.dialect();
    let mut parcels = Vec::new();
    for run in given.chunk_by(|a, b| a.context == b.context) {
        let records = run.iter().map(|reject| Rejected { context: json.clone(), ..reject.clone() });
        for mut parcel in feed.decode_rejects(records.collect(), &[])? {
            let context = run[0].context.clone();
            parcel.rejects.iter_mut().for_each(|(_, reject)| reject.context = context.clone());
            if let Some((mut arrival, origin)) = parcel.rows.take() {
                arrival.deletes =
                    (&*context == DELETE).then(|| BooleanBuffer::new_set(arrival.rows.num_rows()));
                arrival.key.clone_from(&key);
                let origin: Origin =
                    Arc::new(move |row| Rejected { context: context.clone(), ..origin(row) });
                parcel.rows = Some((arrival, origin));
            }
            parcels.push(parcel);
        }
    }
    Ok(parcels)
}
