//! A chunk of rows to arrays, or to evidence of their types.

use arrow::array::ArrayRef;

use super::Sheet;
use super::split::{Block, Splitter};
use crate::json::Embedded;
use crate::layout::{Guess, Members};
use crate::source::{Fault, Passage};
use crate::value::{Builder, Cell, Evidence, Rules, is_scalar};

/// `is_typed` tells the columns that can't be text, whose spelling matters even after a bad value.
pub(crate) fn observe(
    sheet: &Sheet,
    text: &str,
    passage: &Passage,
    rules: &Rules,
    is_typed: impl Fn(&str) -> bool,
) -> Result<Guess, Fault> {
    let width = sheet.names.len();
    let mut columns: Vec<_> =
        sheet.names.iter().map(|name| (Evidence::default(), is_typed(name), false)).collect();
    let (mut splitter, mut block) = (Splitter::new(text, sheet.dialect, 0), Block::new(text));
    while !splitter.is_done() {
        splitter.rows(sheet, &mut block)?;
        for (index, (evidence, typed, used)) in columns.iter_mut().enumerate() {
            *used = *used || block.cells(index, width).any(|cell| !cell.text.trim().is_empty());
            if *typed || !(evidence.is_text() || rules.options.all_text) {
                block.cells(index, width).for_each(|cell| evidence.observe(cell, rules, passage));
            }
        }
    }
    let named = sheet.names.iter().zip(columns).enumerate();
    let kept = named.filter(|(index, (_, (_, _, used)))| *index < sheet.spare_from || *used);
    Ok(Guess::of_columns(kept.map(|(_, (name, (evidence, ..)))| (name.as_str(), evidence))))
}

enum Sink<'a> {
    Scalar(Box<Builder<'a>>),
    Nested(Embedded<'a>),
}

impl Sink<'_> {
    fn extend<'c>(&mut self, cells: impl Iterator<Item = Cell<'c>>) -> Result<(), Fault> {
        match self {
            Self::Scalar(builder) => builder.extend(cells),
            Self::Nested(embedded) => {
                embedded.extend(cells);
                Ok(())
            }
        }
    }
}

/// The arrays of the `wanted` columns, and the number of rows.
pub(crate) fn decode(
    sheet: &Sheet,
    text: &str,
    members: &Members,
    wanted: &[usize],
    rules: &Rules,
) -> Result<(Vec<ArrayRef>, usize), Fault> {
    let width = sheet.names.len();
    let mut sources = vec![None; members.columns.len()];
    let mut spare = Vec::new();
    for (index, name) in sheet.names.iter().enumerate() {
        match members.find(name) {
            Some(column) => sources[column] = Some(index),
            None if wanted.len() == members.columns.len() => spare.push(index),
            None => {}
        }
    }
    // A row needs a line and a byte for each field, so this is enough and never far too much.
    let lines =
        if wanted.is_empty() { 0 } else { memchr::memchr_iter(sheet.newline, text.as_bytes()).count() };
    let capacity = lines.min(text.len() / width.max(1)) + 1;
    let sink = |&index: &usize| {
        let column = &members.columns[index];
        match is_scalar(column.field.data_type()) {
            true => (sources[index], Sink::Scalar(Builder::new(column, rules, capacity).into())),
            false => (sources[index], Sink::Nested(Embedded::new(column, rules))),
        }
    };
    let mut sinks: Vec<_> = wanted.iter().map(sink).collect();
    let (mut splitter, mut block) = (Splitter::new(text, sheet.dialect, 0), Block::new(text));
    let mut rows = 0;
    while !splitter.is_done() {
        match splitter.rows(sheet, &mut block)? {
            0 => continue,
            count => rows += count,
        }
        let faults = sinks.iter_mut().filter_map(|(source, sink)| match *source {
            Some(index) => sink.extend(block.cells(index, width)).err(),
            None => sink.extend(block.cells(0, width).map(|cell| Cell::missing(cell.at))).err(),
        });
        if let Some(first) = faults.min_by_key(|fault| fault.at) {
            return Err(first);
        }
        for &index in &spare {
            if let Some(cell) = block.cells(index, width).find(|cell| !cell.text.trim().is_empty()) {
                let problem = match index < sheet.spare_from {
                    true => "there is no such column or field".to_owned(),
                    false => format!("{} stands after the last named column", cell.shown()),
                };
                return Err(Fault::misfit(cell.at as usize, &sheet.names[index], problem));
            }
        }
    }
    let arrays = sinks.into_iter().map(|(_, sink)| match sink {
        Sink::Scalar(builder) => Ok(builder.finish()),
        Sink::Nested(embedded) => embedded.finish(),
    });
    Ok((arrays.collect::<Result<_, _>>()?, rows))
}
