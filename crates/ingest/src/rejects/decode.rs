//! Decoding text records, and rejected ones again.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use vatn_base::Result;
use vatn_engine::Session;
use vatn_engine::intake::Destination;
use vatn_formats::{NewColumns, Policy, RecordDecoder};

use super::Rejected;
use crate::pipe::{Origin, Parcel};

/// How to decode text for a destination. What its table has no place for is the intake's to refuse.
pub fn decoding_for(destination: &Destination) -> Policy {
    let new_columns = if destination.add_columns { NewColumns::Anywhere } else { NewColumns::TopLevel };
    Policy { quarantine: true, widen_types: destination.widen_types, new_columns }
}

/// A parcel for each run of rejects with one dialect. `options` take the place of what the dialect says.
pub(crate) fn decode(
    session: &Session,
    rejects: Vec<Rejected>,
    options: &[(String, String)],
    columns: Option<SchemaRef>,
    policy: Policy,
) -> Result<Vec<Parcel>> {
    let now_micros = session.lake().ambient().now_ms() * 1_000;
    let parcel = |run: &[Rejected]| {
        let decoder = RecordDecoder::for_replay(&run[0].context, options, policy, session.zone())?;
        let records: Vec<_> = run.iter().map(|reject| &reject.raw[..]).collect();
        let decoded = decoder.decode(&records, columns.as_deref(), now_micros)?;
        let again = |reject: vatn_formats::Reject| {
            let record = reject.record.unwrap_or_default();
            let rows_before = decoded.origins.partition_point(|origin| (*origin as usize) < record);
            let (column, reason, hint) = (reject.column, reject.reason, reject.hint);
            (rows_before, Rejected { column, reason, hint, ..run[record].clone() })
        };
        let rejects = decoded.rejects.into_iter().map(again).collect();
        let (run, origins) = (run.to_vec(), decoded.origins);
        let origin: Origin = Arc::new(move |row| run[origins[row] as usize].clone());
        Ok(Parcel { rows: Some((decoded.batch.into(), origin)), rejects, ..Parcel::default() })
    };
    rejects.chunk_by(|a, b| a.context == b.context).map(parcel).collect()
}
