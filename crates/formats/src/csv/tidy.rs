//! Whether spaces around text, and rows of bare delimiters, are litter or data.
//!
//! A program's export may mean both, so they go only where the file shows that it was made by hand. Where it
//! doesn't, they stay, and a warning names the option.

use super::Sheet;
use super::sniff::{Field, Record, Sample, Trial};

impl Field {
    fn is_spaced(&self) -> bool {
        !self.quoted && !self.is_blank() && (self.text.starts_with(' ') || self.text.ends_with(' '))
    }
}

impl Record {
    fn is_bare(&self) -> bool {
        self.fields.len() > 1 && self.fields.iter().all(|field| !field.quoted && field.is_blank())
    }
}

impl Sample<'_> {
    /// Whether a space follows every delimiter of the table's first records, as in `a, b, c`.
    pub(super) fn is_padded(&self, trimmed: &Trial) -> bool {
        let gap = format!("{} ", char::from(trimmed.dialect.delimiter));
        let gaps = |record: &Record| self.text[record.start..record.end].matches(&gap).count();
        trimmed.width() > 1
            && trimmed.table().take(8).all(|record| gaps(record) + 1 >= record.filled())
            && trimmed.table().take(1).all(|record| gaps(record) > 0)
    }

    /// Whether there are spaces where they can't be data: around a name, a number, a date or quotes.
    pub(super) fn has_stray_spaces(&self, trial: &Trial) -> bool {
        let is_header =
            |record: &&Record| self.rules.options.header != Some(false) && self.is_all_names(record);
        let mut names = trial.table().take(1).filter(is_header).flat_map(|record| &record.fields);
        let in_typed_column =
            |index: usize| self.column(&trial.records[trial.titles + 1..], trial.width(), index).is_typed();
        let is_stray = |(index, field): (usize, &Field)| {
            let text = field.text.trim();
            field.is_spaced()
                && ((text.starts_with('"') && text.ends_with('"'))
                    || (self.evidence([field]).is_typed() && in_typed_column(index)))
        };
        names.any(Field::is_spaced)
            || trial.table().any(|record| record.fields.iter().enumerate().any(is_stray))
    }

    /// Settles whether `sheet` skips rows of bare delimiters, and notes what is left in doubt.
    pub(super) fn tidy(&self, trial: &Trial, sheet: &mut Sheet, from_spreadsheet: bool) {
        let options = &self.rules.options;
        let rows = || trial.table().filter(|record| record.start >= sheet.body_start);
        let mut doubts = Vec::new();
        let has_titles =
            trial.records[..trial.titles].iter().any(|record| record.filled() > 0 && !record.is_comment());
        let by_hand = sheet.names.len() > 1 && (from_spreadsheet || has_titles);
        // A sheet is saved as far down as it was ever used. An export with nulls has them in other rows too.
        let is_bare = |line: &str| {
            line.len() + 1 == sheet.names.len() && line.bytes().all(|byte| byte == sheet.dialect.delimiter)
        };
        let trails_off = self.complete
            && sheet.names.len() > 1
            && self.text.lines().rev().take_while(|line| is_bare(line)).count() > 1
            && rows().any(|row| !row.is_bare())
            && rows().all(|row| row.is_bare() || !row.fields[0].is_blank());
        if options.skip_blank_rows.is_none() && !by_hand {
            if trails_off {
                doubts.push("rows of bare delimiters are skipped; to read them as nulls, pass skip_blank_rows => false".into());
            } else if rows().any(Record::is_bare) {
                doubts.push(
                    "rows of bare delimiters are read as nulls; to skip them, pass skip_blank_rows => true"
                        .into(),
                );
            }
        }
        let spaced = rows().find_map(|row| row.fields.iter().position(Field::is_spaced));
        if let Some(name) = spaced.and_then(|index| sheet.names.get(index)).filter(|_| options.trim.is_none())
        {
            doubts.push(format!(
                "text in the column {name} keeps the spaces around it; to strip them, pass trim => true"
            ));
        }
        sheet.skips_blank_rows = options.skip_blank_rows.unwrap_or(by_hand || trails_off);
        sheet.doubts = doubts;
    }
}
