//! Records of any format as objects on one tape, from which the bad ones can be taken out.

use std::ops::Range;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use vatn_base::{Error, Result};

use crate::json::{self, Slot, Tape};
use crate::layout::{Guess, Members};
use crate::source::{Fault, Passage, Syntax};
use crate::value::Rules;
use crate::{csv, log};

/// The most rows that are tried together while looking for bad ones.
const SIFTED_ROWS: usize = 1024;

enum Parser<'a> {
    Csv(csv::Parser<'a>),
    Json,
    Log(log::Parser<'a>),
}

pub(crate) struct Rows<'a> {
    pub tape: Tape<'a>,
    pub slots: Vec<Slot>,
    /// For each row, the number of its record.
    pub origins: Vec<u32>,
    /// The records that are no rows, by their numbers.
    faults: Vec<(u32, Fault)>,
}

impl<'a> Rows<'a> {
    /// Each of `records` is a range of `text`, or is known to be bad. In JSON, the row is the object that
    /// the keys of `root` lead to.
    pub fn parse(
        syntax: &'a Syntax,
        text: &'a str,
        records: impl Iterator<Item = Result<Range<usize>, Fault>>,
        root: &[String],
        now: Option<i64>,
    ) -> Self {
        let mut tape = Tape::new(text);
        let mut parser = match syntax {
            Syntax::Csv(sheet) => Parser::Csv(csv::Parser::new(sheet, text, &mut tape)),
            Syntax::Json => Parser::Json,
            Syntax::Log(grammar) => Parser::Log(log::Parser::new(grammar, text, &mut tape, now)),
        };
        let (mut slots, mut origins, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for (number, record) in (0..).zip(records) {
            let row = record.and_then(|range| match &mut parser {
                Parser::Csv(parser) => parser.row(&mut tape, range),
                Parser::Json => tape.row(range, root),
                Parser::Log(parser) => parser.row(&mut tape, range),
            });
            match row {
                Ok(slot) => {
                    slots.push(slot);
                    origins.push(number);
                }
                Err(fault) => faults.push((number, fault)),
            }
        }
        Self { tape, slots, origins, faults }
    }

    /// These rows, unless a record was malformed.
    pub fn all_or_nothing(mut self) -> Result<Self, Fault> {
        if self.faults.is_empty() { Ok(self) } else { Err(self.faults.swap_remove(0).1) }
    }

    /// Adds what the rows show to `guess`, and refuses those that would take it beyond `max_columns`.
    pub fn observe(&mut self, guess: &mut Guess, max_columns: usize, passage: &Passage, rules: &Rules) {
        let observer = json::Observer { tape: &self.tape, passage, rules };
        let mut too_wide = Vec::new();
        for (row, &slot) in self.slots.iter().enumerate() {
            let before = guess.keys().len();
            observer.object(guess, slot);
            if guess.keys().len() > max_columns {
                guess.keys().truncate(before);
                let problem = format!(
                    "with this record's keys the rows have more than the limit of {max_columns} columns"
                );
                too_wide.push((row, Fault::malformed(self.tape.cell(slot).at as usize, problem)));
            }
        }
        self.refuse(too_wide);
    }

    /// What keeps these rows out of `members`, if anything does.
    pub fn check(&self, rows: Range<usize>, members: &Members, rules: &Rules) -> Result<(), Fault> {
        let all: Vec<_> = (0..members.columns.len()).collect();
        json::arrays(&self.tape, &self.slots[rows], members, &all, rules).map(drop)
    }

    /// The rows that don't fit `members`. The stretch that is tried halves at a fault and doubles otherwise, so
    /// the cost stays in proportion however many are bad.
    pub fn misfits(&self, members: &Members, rules: &Rules) -> Vec<(usize, Fault)> {
        let (mut misfits, mut start, mut size) = (Vec::new(), 0, SIFTED_ROWS);
        while start < self.slots.len() {
            let end = self.slots.len().min(start + size);
            match self.check(start..end, members, rules) {
                Ok(()) => (start, size) = (end, SIFTED_ROWS.min(size * 2)),
                Err(_) if end - start > 1 => size = (end - start) / 2,
                Err(fault) => {
                    misfits.push((start, fault));
                    (start, size) = (end, 1);
                }
            }
        }
        misfits
    }

    /// Takes out some rows, which are in order.
    pub fn refuse(&mut self, rows: Vec<(usize, Fault)>) {
        let (mut bad, mut kept) = (rows.into_iter().peekable(), 0);
        for row in 0..self.slots.len() {
            match bad.next_if(|(bad, _)| *bad == row) {
                Some((_, fault)) => self.faults.push((self.origins[row], fault)),
                None => {
                    (self.slots[kept], self.origins[kept]) = (self.slots[row], self.origins[row]);
                    kept += 1;
                }
            }
        }
        self.slots.truncate(kept);
        self.origins.truncate(kept);
    }

    /// The rows, all of which fit `members`.
    pub fn batch(&self, members: &Members, schema: SchemaRef, rules: &Rules) -> Result<RecordBatch> {
        let all: Vec<_> = (0..members.columns.len()).collect();
        let arrays = json::arrays(&self.tape, &self.slots, members, &all, rules)
            .map_err(|fault| Error::internal("a row that was checked does not fit").because(fault.problem))?;
        assemble(schema, arrays, self.slots.len())
    }

    /// Where each row came from, and the faults in the order of their records.
    pub fn finish(mut self) -> (Vec<u32>, Vec<(u32, Fault)>) {
        self.faults.sort_by_key(|(number, _)| *number);
        (self.origins, self.faults)
    }
}

pub(crate) fn assemble(
    schema: SchemaRef,
    arrays: Vec<arrow::array::ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(schema, arrays, &RecordBatchOptions::new().with_row_count(Some(rows)))
        .map_err(|error| Error::internal("cannot assemble the decoded rows").because(error))
}
