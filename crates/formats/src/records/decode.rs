//! Loose records to a batch.
//!
//! Most calls bring nothing new, so the target's columns are tried first. Only if a record has another key or
//! a value that doesn't fit are the values looked at, and only if some still don't fit are the rows sifted.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Fields, Schema};
use encoding_rs::UTF_8;
use vatn_base::{Error, Result, same_name};

use super::{RecordDecoder, Rows, assemble};
use crate::layout::{Guess, MAX_COLUMNS, Members, Planner};
use crate::source::{Fault, Passage, Syntax, TRUNCATED_RAW_BYTES, legible, undecodable};
use crate::value::Customs;
use crate::{Decoded, Format, Reject, json};

/// Offsets have 30 bits.
pub(super) const MAX_BYTES: usize = 1 << 29;
/// More new keys than this in one call are data, not columns.
const MAX_NEW_COLUMNS: usize = 1000;

/// Where a record is among those that were gathered, unless it was too long.
type Place = Option<Range<usize>>;

impl RecordDecoder {
    /// Columns that `target` has take its name and type, and the others the type of their values. The batch
    /// has those that some record names. Any may hold nulls: it is for the writer to say which must not.
    ///
    /// `now_micros` dates the lines of a log that give no year.
    pub fn decode(&self, records: &[&[u8]], target: Option<&Schema>, now_micros: i64) -> Result<Decoded> {
        let (rules, options) = (&*self.rules, &self.rules.options);
        if self.syntax.is_none() && (options.header == Some(true) || options.skip_rows.is_some()) {
            return Err(Error::invalid("records that come one by one have no header or titles")
                .with_hint("leave out header and skip_rows, and name the fields with column_names"));
        }
        let (texts, target) = (crate::target::texts(target), crate::with_columns(target));
        let (bytes, ranges) = self.gather(records)?;
        let text = legible(&bytes);
        let all_valid = matches!(text, Cow::Borrowed(_));
        let syntax = self.syntax_of(ranges.iter().flatten().map(|range| &text[range.clone()]), target);
        let checked = ranges.iter().map(|range| match range {
            None => Err(Fault::too_long(0, options.max_record())),
            Some(range) if all_valid || str::from_utf8(&bytes[range.clone()]).is_ok() => Ok(range.clone()),
            Some(_) => Err(undecodable(self.encoding.unwrap_or(UTF_8), 0)),
        });
        let now = self.written.unwrap_or(now_micros);
        let mut rows = Rows::parse(&syntax, &text, checked, &options.root, Some(now));

        let nullable = |field: &FieldRef| field.as_ref().clone().with_nullable(true);
        let target: Option<Fields> = target.map(|schema| schema.fields().iter().map(nullable).collect());
        let customs = Customs::new(syntax.delimiter().as_slice()).lenient();
        let mut planner = Planner::new(rules, customs, [&syntax]);
        planner.declare(texts);
        planner.omits_empty = target.is_some();
        let (batch, members) =
            match target.as_ref().and_then(|target| self.as_they_are(&rows, &planner, target)) {
                Some(batch) => (batch, None),
                None => {
                    let members = self.plan(&mut rows, &syntax, planner, target.as_ref())?;
                    let schema = Arc::new(Schema::new(members.fields()));
                    let batch = rows.batch(&members, schema.clone(), rules).or_else(|_| {
                        rows.refuse(rows.misfits(&members, rules));
                        rows.batch(&members, schema, rules)
                    })?;
                    (batch, Some(members))
                }
            };

        let batch = match &self.folders {
            Some(folders) => folders.beside(batch, rules, target.map(Schema::new).as_ref())?,
            None => batch,
        };

        let (origins, faults) = rows.finish();
        if faults.is_empty() {
            return Ok(Decoded { batch, origins, rejects: Vec::new() });
        }
        let mut dialect = self.dialect_with(Some(&syntax));
        members.iter().for_each(|members| dialect.learn(members));
        if self.format == Format::Log && self.syntax.is_none() && origins.is_empty() {
            // No record vouches for the preset that was tried.
            dialect = self.dialect_with(None);
        }
        dialect.written = Some(now);
        let dialect = dialect.text();
        let reject = |(number, fault): (u32, Fault)| {
            let (record, raw) = (number as usize, records[number as usize]);
            let truncated = raw.len() > options.max_record().max(TRUNCATED_RAW_BYTES);
            let raw = if truncated { &raw[..TRUNCATED_RAW_BYTES] } else { raw };
            Reject { record: Some(record), truncated, dialect: dialect.clone(), ..fault.reject(raw) }
        };
        Ok(Decoded { batch, origins, rejects: faults.into_iter().map(reject).collect() })
    }

    /// The records as one text, and the range of each that isn't too long. A line feed after each keeps half a
    /// character from pairing up with the next record's other half.
    fn gather(&self, records: &[&[u8]]) -> Result<(Vec<u8>, Vec<Place>)> {
        let max_record = self.max_record_size();
        let size: usize =
            records.iter().map(|record| if record.len() > max_record { 0 } else { record.len() + 1 }).sum();
        let (mut bytes, mut ranges) =
            (Vec::with_capacity(size.min(MAX_BYTES)), Vec::with_capacity(records.len()));
        for &record in records {
            if record.len() > max_record {
                ranges.push(None);
                continue;
            }
            let start = bytes.len();
            match self.encoding.filter(|_| self.file_encoding.is_none() || str::from_utf8(record).is_err()) {
                None => bytes.extend_from_slice(record.strip_prefix(b"\xef\xbb\xbf").unwrap_or(record)),
                Some(encoding) => match encoding.decode_with_bom_removal(record) {
                    (text, false) => bytes.extend_from_slice(text.as_bytes()),
                    // No UTF-8 holds this byte.
                    (_, true) => bytes.push(0xff),
                },
            }
            ranges.push(Some(start..bytes.len()));
            bytes.push(b'\n');
            if bytes.len() > MAX_BYTES {
                return Err(Error::limit(format!(
                    "more than {MAX_BYTES} bytes of records cannot be decoded at once"
                )));
            }
        }
        Ok((bytes, ranges))
    }

    /// The rows, if all that they hold fits the target as it is.
    fn as_they_are(&self, rows: &Rows, planner: &Planner, target: &Fields) -> Option<RecordBatch> {
        let members = planner.row(&Guess::default(), Some(target)).ok()?;
        let named = json::named_arrays(&rows.tape, &rows.slots, &members, &self.rules).ok()?;
        let (fields, arrays): (Vec<_>, Vec<_>) = named.into_iter().unzip();
        if fields.is_empty() {
            return None;
        }
        assemble(Arc::new(Schema::new(fields)), arrays, rows.slots.len()).ok()
    }

    fn plan(
        &self,
        rows: &mut Rows,
        syntax: &Syntax,
        mut planner: Planner,
        target: Option<&Fields>,
    ) -> Result<Members> {
        let mut guess = syntax.columns();
        let known = guess.keys().len() + target.map_or(0, |fields| fields.len());
        let nowhere = Passage { name: "", bytes: &[], first_line: 1, newline: b'\n' };
        let rules = self.rules.tallying(target.is_some());
        rows.observe(&mut guess, MAX_COLUMNS.min(known + MAX_NEW_COLUMNS), &nowhere, &rules);
        // A record with both `id` and `ID` is bad by itself. It must not move its neighbours' values to `id_2`.
        let has =
            |name: &str| target.is_some_and(|all| all.iter().any(|field| same_name(field.name(), name)));
        guess.keys().unite_twins(|key| has(key) && !has(&format!("{key}_2")));
        guess.teach(&mut planner.customs);
        let members = planner.row(&guess, target)?;
        if members.columns.is_empty() {
            let no_fields = |row| (row, Fault::malformed(0, "the record has no fields"));
            rows.refuse((0..rows.slots.len()).map(no_fields).collect());
        }
        Ok(members)
    }
}
