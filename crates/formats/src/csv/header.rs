//! Whether a file's first row names its columns. A row that is wrongly taken for a header is lost, so doubt
//! counts against it.

use arrow::datatypes::Schema;
use vatn_base::{Error, Result, same_name};

use super::Sheet;
use super::sniff::{Field, Record, Sample, Trial, fields_at};
use crate::NewColumns;

/// What people and spreadsheets write for a missing number. No column is called so.
const GAPS: [&str; 9] = ["n/a", "#n/a", "n.a.", "null", "none", "nil", "unknown", "-", "?"];

fn is_year(field: &Field) -> bool {
    field.text.trim().parse().is_ok_and(|year: u32| (1800..2200).contains(&year))
}

fn names_a_column(first: &Record, target: &Schema) -> bool {
    first
        .fields
        .iter()
        .any(|field| target.fields().iter().any(|column| same_name(column.name(), field.text.trim())))
}

impl Sample<'_> {
    /// The first record is a header, unless it has values of the same types as those below it.
    pub(super) fn has_header(&self, first: &Record, below: &[Record], target: Option<&Schema>) -> bool {
        if let Some(names) = &self.rules.options.column_names {
            return first.fields.iter().zip(names).any(|(field, name)| same_name(name, field.text.trim()));
        }
        let width = first.fields.len();
        let is_value = |field: &Field| !field.quoted && !is_year(field) && self.evidence([field]).is_typed();
        match target {
            Some(target) if names_a_column(first, target) => return true,
            Some(target) if target.fields().len() == width && first.fields.iter().any(is_value) => {
                return false;
            }
            _ => {}
        }
        let (mut values, mut names) = (0, 0);
        for (index, field) in first.fields.iter().enumerate() {
            let (own, mut column) = (self.evidence([field]), self.column(below, width, index));
            let under = || fields_at(below, width, index).filter(|field| !field.is_blank());
            if column.is_silent() {
                values += usize::from(is_value(field));
            } else if column.is_typed() && !own.is_silent() {
                column.merge(&own);
                if column.is_text() || (field.quoted && under().all(|field| !field.quoted)) {
                    names += usize::from(!GAPS.iter().any(|gap| field.text.trim().eq_ignore_ascii_case(gap)));
                } else if index == 0 && is_value(field) {
                    // Numbers may head a table of figures, but not its first column.
                    return false;
                } else {
                    // Years head the columns of many a table of figures.
                    values += usize::from(!is_year(field) || under().all(is_year));
                }
            }
        }
        names > 0 || values == 0
    }

    /// A guessed header that names none of the target's columns may be a row, or not CSV at all. Only a strict
    /// read of rows below it shows that by itself, as it fails on their columns.
    pub(super) fn check_header(
        &self,
        name: &str,
        trial: &Trial,
        sheet: &Sheet,
        target: Option<&Schema>,
    ) -> Result<()> {
        let options = &self.rules.options;
        let (Some(target), Some(first)) = (target, trial.table().next()) else { return Ok(()) };
        let is_guessed =
            sheet.body_start > first.start && options.header.is_none() && options.column_names.is_none();
        let fails_anyway = !options.policy.quarantine
            && options.policy.new_columns != NewColumns::Anywhere
            && trial.table().nth(1).is_some();
        if !is_guessed || fails_anyway || names_a_column(first, target) {
            return Ok(());
        }
        Err(Error::data(format!("the first row of {name} looks like a header, but names none of the table's columns"))
            .with_hint("if it is a row, pass header => false; if it is a header, pass header => true, and column_names => '…' to rename its columns"))
    }
}
