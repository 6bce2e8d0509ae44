//! The table that a delivery fills, and holding rows to its columns.

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use vatn_base::{Error, Result};
use vatn_table::{Field, Transform, Type};

use super::conform::{Conversion, Faults, Traced, default_of, masked, matched, sifted};
use super::feed::loose_schema;
use super::index::keys::{Keying, Leaf};
use crate::Lift;
use crate::transaction::OpenTable;

/// By position in the table, the cells that keep the value of the row that they replace.
pub(super) type Masks = Vec<(usize, BooleanBuffer)>;

pub(super) struct Target {
    pub(super) open: OpenTable,
    /// `None` if rows are appended.
    pub(super) keying: Option<Keying>,
    schema: SchemaRef,
    /// The partition fields that do not take every value.
    picky: Vec<(Leaf, Transform)>,
}

/// Refuses the rows without a value, but for those that `exempt` marks.
fn refuse_nulls(values: &ArrayRef, exempt: Option<&BooleanBuffer>, mut refuse: impl FnMut(usize)) {
    if let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
        let absent = !nulls.inner();
        absent
            .set_indices()
            .filter(|row| exempt.is_none_or(|exempt| !exempt.value(*row)))
            .for_each(&mut refuse);
    }
}

impl Target {
    pub(super) fn new(open: OpenTable, keying: Option<Keying>, zone: &str) -> Result<Self> {
        let (schema, spec) = (open.table.metadata.schema(), open.table.metadata.spec());
        let picky = spec.fields.iter().filter_map(|field| {
            let leaf = Leaf::new(schema, field.source_id)?;
            let may_overflow = match field.transform {
                Transform::Truncate(_) => matches!(leaf.ty, Type::Int | Type::Long | Type::Decimal { .. }),
                _ => field.transform == Transform::Hour,
            };
            may_overflow.then(|| (leaf, field.transform.clone()))
        });
        let (picky, schema) = (picky.collect(), loose_schema(schema.fields.iter(), zone)?);
        Ok(Self { open, keying, schema, picky })
    }

    pub(super) fn fields(&self) -> &[Field] {
        &self.open.table.metadata.schema().fields
    }

    /// The values for the column at `root`, as it can store them.
    fn column(
        &self,
        root: usize,
        values: &ArrayRef,
        conversion: Conversion,
        is_written: bool,
        refuse: &mut dyn FnMut(usize, &Error),
    ) -> Result<ArrayRef> {
        let (field, to) = (&self.fields()[root], self.schema.field(root).data_type());
        let work = |values: &ArrayRef| -> Result<ArrayRef> {
            let values = conversion.apply(values, &field.ty, to, &field.name)?;
            if is_written || field.ty.is_primitive() {
                vatn_table::write::check_values(&values, field)?;
            }
            for (leaf, transform) in self.picky.iter().filter(|(leaf, _)| is_written && leaf.root == root) {
                transform.apply_column(&leaf.within(&values)?, &leaf.ty)?;
            }
            Ok(values)
        };
        sifted(values, &work, refuse)
    }

    fn refuse_null_keys(
        &self,
        root: usize,
        values: &ArrayRef,
        origins: &[u32],
        faults: &mut Faults,
    ) -> Result<()> {
        for leaf in self.keying.iter().flat_map(|keying| &keying.key).filter(|leaf| leaf.root == root) {
            refuse_nulls(&leaf.within(values)?, None, |row| {
                let error =
                    Error::data(format!("the row has no value for {}, which is part of the key", leaf.name));
                faults.add(origins[row], Some(&leaf.name), &error);
            });
        }
        Ok(())
    }

    /// The rows with exactly the table's columns. What those that are refused hold means nothing.
    pub(super) fn conform(
        &self,
        Traced { rows, origins }: Traced,
        masks: &Masks,
        conversion: Conversion,
        faults: &mut Faults,
    ) -> Result<Traced> {
        let (fields, given) = (self.fields(), rows.schema_ref().fields());
        let (found, others) = matched(fields, given.iter().map(|field| field.name()));
        let mut columns = Vec::new();
        for (root, (field, found)) in fields.iter().zip(found).enumerate() {
            let mask = masks.iter().find(|(own, _)| *own == root).map(|(_, mask)| mask);
            let values = match (found, mask) {
                (Some(index), Some(mask)) => masked(rows.column(index), mask)?,
                (Some(index), None) => rows.column(index).clone(),
                (None, _) => default_of(field, self.schema.field(root).data_type(), origins.len())?,
            };
            let mut refuse = |row: usize, error: &Error| faults.add(origins[row], Some(&field.name), error);
            let values = self.column(root, &values, conversion, true, &mut refuse)?;
            self.refuse_null_keys(root, &values, &origins, faults)?;
            if field.required {
                refuse_nulls(&values, mask, |row| {
                    let error = format!("column {} is NOT NULL, and the row has no value for it", field.name);
                    faults.add(origins[row], Some(&field.name), &Error::data(error));
                });
            }
            columns.push(values);
        }
        for index in others {
            let name = given[index].name();
            let work = |values: &ArrayRef| conversion.check_left_over(values, fields, name, name);
            sifted(rows.column(index), &work, &mut |row, error| faults.add(origins[row], Some(name), error))?;
        }
        Ok(Traced { rows: RecordBatch::try_new(self.schema.clone(), columns).lift()?, origins })
    }

    /// The columns of `keying` for rows that delete, whose others do not matter.
    pub(super) fn conform_keys(
        &self,
        Traced { rows, origins }: Traced,
        keying: &Keying,
        conversion: Conversion,
        faults: &mut Faults,
    ) -> Result<Traced> {
        let (found, _) = matched(self.fields(), rows.schema_ref().fields().iter().map(|field| field.name()));
        let (roots, mut columns) = (keying.roots(), Vec::new());
        for &root in &roots {
            let absent = || new_null_array(self.schema.field(root).data_type(), origins.len());
            let values = found[root].map_or_else(absent, |index| rows.column(index).clone());
            let name = &self.fields()[root].name;
            let mut refuse = |row: usize, error: &Error| faults.add(origins[row], Some(name), error);
            let values = self.column(root, &values, conversion, false, &mut refuse)?;
            self.refuse_null_keys(root, &values, &origins, faults)?;
            columns.push(values);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(origins.len()));
        let rows =
            RecordBatch::try_new_with_options(self.schema.project(&roots).lift()?.into(), columns, &options);
        Ok(Traced { rows: rows.lift()?, origins })
    }
}
