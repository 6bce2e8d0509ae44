//! Decodes the text of changes, and puts their rows together in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{CastOptions, cast_with_options, interleave};
use arrow::datatypes::{Field, Schema};
use arrow::error::ArrowError;
use vatn_base::{Result, same_name};
use vatn_engine::intake::Arrival;
use vatn_formats::RecordDecoder;

use super::changes::{Change, Changes, Effect};
use super::rejected::Locator;
use super::{Fault, Place, arrow_error};
use crate::pipe::{Origin, Parcel};

/// The puts or the deletes of some changes.
struct Side {
    rows: RecordBatch,
    /// For each row, which of the changes it is.
    changes: Vec<usize>,
}

fn position(fields: &[Field], name: &str) -> Option<usize> {
    fields.iter().position(|field| same_name(field.name(), name))
}

impl Changes<'_> {
    /// A parcel for each stretch between truncates.
    pub fn into_parcels(
        mut self,
        values: &RecordDecoder,
        keys: &RecordDecoder,
        locator: &Arc<Locator>,
    ) -> Result<Vec<Parcel>> {
        let (list, mut faults) = (std::mem::take(&mut self.list), std::mem::take(&mut self.faults));
        let (mut parcels, mut start) = (Vec::new(), 0);
        for stretch in list.split(|change| change.effect == Effect::Truncate) {
            let next = list.get(start + stretch.len());
            let own =
                faults.iter().take_while(|(place, _)| next.is_none_or(|next| *place < next.place)).count();
            let mut own: BTreeMap<_, _> = faults.drain(..own).collect();
            let (arrival, places) = self.rows(stretch, values, keys, &mut own)?;
            let reject =
                |(place, fault)| (places.partition_point(|row| *row < place), locator.reject(place, fault));
            let (rejects, locator) = (own.into_iter().map(reject).collect(), locator.clone());
            let has_rows = !places.is_empty();
            let origin: Origin = Arc::new(move |row| locator.locate(places[row]));
            parcels.push(Parcel {
                truncates: start > 0,
                rows: has_rows.then_some((arrival, origin)),
                rejects,
                positions: Vec::new(),
                bytes: if start == 0 { self.messages.bytes() } else { 0 },
                continues: next.is_some(),
            });
            start += stretch.len() + 1;
        }
        Ok(parcels)
    }

    /// The types to read values as: the table's, and then those that the messages declare.
    fn fields(&self) -> Vec<Field> {
        let stored = self.target.columns.iter().flat_map(|columns| columns.fields());
        let mut fields: Vec<_> =
            stored.filter(|field| !self.is_metadata(field.name())).map(|field| Field::clone(field)).collect();
        for field in self.declared.iter().cloned().chain(self.log_columns()) {
            fields.extend(position(&fields, field.name()).is_none().then_some(field));
        }
        fields
    }

    fn side(
        &self,
        (stretch, effect): (&[Change<'_>], Effect),
        decoder: &RecordDecoder,
        fields: &[Field],
        faults: &mut BTreeMap<Place, Fault>,
    ) -> Result<Side> {
        let own: Vec<_> = (0..stretch.len()).filter(|index| stretch[*index].effect == effect).collect();
        // Where the message's own key is the row's, a delete has no column to decode.
        if own.iter().all(|index| effect == Effect::Delete && *stretch[*index].text == *b"{}") {
            return Ok(Side { rows: RecordBatch::new_empty(Arc::new(Schema::empty())), changes: own });
        }
        let records: Vec<&[u8]> = own.iter().map(|index| &*stretch[*index].text).collect();
        let texts = self.target.columns.as_ref().map(|columns| columns.metadata().clone());
        let schema = Schema::new_with_metadata(fields.to_vec(), texts.unwrap_or_default());
        let decoded = decoder.decode(&records, Some(&schema), self.target.now_micros)?;
        for reject in decoded.rejects {
            let fault =
                Fault { column: reject.column, reason: reject.reason, hint: reject.hint, stops: false };
            faults.insert(stretch[own[reject.record.unwrap_or_default()]].place, fault);
        }
        Ok(Side {
            rows: decoded.batch,
            changes: decoded.origins.iter().map(|record| own[*record as usize]).collect(),
        })
    }

    fn rows(
        &self,
        stretch: &[Change<'_>],
        values: &RecordDecoder,
        keys: &RecordDecoder,
        faults: &mut BTreeMap<Place, Fault>,
    ) -> Result<(Arrival, Vec<Place>)> {
        let mut known = self.fields();
        let puts = self.side((stretch, Effect::Put), values, &known, faults)?;
        // Keys are read as the types that the values have turned out to have.
        for field in puts.rows.schema_ref().fields() {
            match position(&known, field.name()) {
                Some(at) => known[at] = Field::clone(field),
                None => known.push(Field::clone(field)),
            }
        }
        let deletes = self.side((stretch, Effect::Delete), keys, &known, faults)?;

        // A row that moves to another key is a delete and a put, and neither lands without the other.
        let mut order: Vec<_> = [&puts, &deletes]
            .into_iter()
            .enumerate()
            .flat_map(|(side, of)| {
                of.changes.iter().enumerate().map(move |(row, change)| (*change, (side, row)))
            })
            .filter(|(change, _)| !faults.contains_key(&stretch[*change].place))
            .collect();
        let (mut fields, mut columns) = if deletes.changes.is_empty() && order.len() == puts.changes.len() {
            let fields = puts.rows.schema_ref().fields().iter().map(|field| Field::clone(field)).collect();
            (fields, puts.rows.columns().to_vec())
        } else {
            order.sort_by_key(|(change, _)| *change);
            let picks: Vec<_> = order.iter().map(|(_, pick)| *pick).collect();
            merge([&puts, &deletes], &picks).map_err(arrow_error)?
        };
        let changes = || order.iter().map(|(change, _)| &stretch[*change]);
        let places: Vec<_> = changes().map(|change| change.place).collect();

        // A new table gets every declared column, whichever these rows happen to have.
        for field in
            known.into_iter().filter(|_| vatn_formats::with_columns(self.target.columns.as_deref()).is_none())
        {
            if position(&fields, field.name()).is_none() {
                columns.push(new_null_array(field.data_type(), places.len()));
                fields.push(field);
            }
        }
        for column in &self.settings.metadata {
            if let Some(at) = position(&fields, column.name()) {
                fields.remove(at);
                columns.remove(at);
            }
            let array = self.metadata(*column, &places);
            fields.push(Field::new(column.name(), array.data_type().clone(), true));
            columns.push(array);
        }

        let options = RecordBatchOptions::new().with_row_count(Some(places.len()));
        let rows = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
            .map_err(arrow_error)?;
        let kept: BTreeSet<_> = changes().flat_map(|change| &change.unchanged).collect();
        let mask = |name: &String| {
            changes().map(|change| change.unchanged.contains(name)).collect::<BooleanBuffer>()
        };
        let pairs = places.windows(2).zip(0..).filter(|(pair, _)| pair[0] == pair[1]);
        let arrival = Arrival {
            moves: pairs.map(|(_, row)| row).collect(),
            rows,
            deletes: (!deletes.changes.is_empty())
                .then(|| changes().map(|change| change.effect == Effect::Delete).collect()),
            unchanged: kept.into_iter().map(|name| (name.clone(), mask(name))).collect(),
            key: if self.target.logs { Vec::new() } else { self.memory.key.clone() },
        };
        Ok((arrival, places))
    }
}

/// The picked rows of both sides, with every column of either. The second was read knowing the first's types.
fn merge(sides: [&Side; 2], picks: &[(usize, usize)]) -> Result<(Vec<Field>, Vec<ArrayRef>), ArrowError> {
    let mut fields: Vec<Field> = Vec::new();
    for field in sides.iter().flat_map(|side| side.rows.schema_ref().fields()) {
        let field = Field::clone(field).with_nullable(true);
        match position(&fields, field.name()) {
            Some(at) => fields[at] = field,
            None => fields.push(field),
        }
    }
    let column = |field: &Field| {
        let [first, second] = sides.map(|side| {
            match side.rows.schema_ref().fields().iter().position(|own| same_name(own.name(), field.name())) {
                Some(at) => cast_with_options(
                    side.rows.column(at),
                    field.data_type(),
                    &CastOptions { safe: false, ..CastOptions::default() },
                ),
                None => Ok(new_null_array(field.data_type(), side.changes.len())),
            }
        });
        interleave(&[&*first?, &*second?], picks)
    };
    let columns = fields.iter().map(column).collect::<Result<_, _>>()?;
    Ok((fields, columns))
}
