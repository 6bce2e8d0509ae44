//! A chunk of JSON to arrays, one column at a time, or to evidence of their types.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;

use super::tape::{Slot, Tape};
use crate::layout::{Column, Guess, Members, Shape, repeated_key};
use crate::source::{Chunk, Fault, Passage};
use crate::value::{Builder, Cell, Kind, Rules, describe};
use crate::xml::TEXT_FIELD;

pub(crate) fn observe(chunk: &Chunk, text: &str, passage: &Passage, rules: &Rules) -> Result<Guess, Fault> {
    let mut tape = Tape::new(text);
    let rows = tape.rows(chunk.in_array, chunk.last)?;
    let (observer, mut guess) = (Observer { tape: &tape, passage, rules }, Guess::default());
    for row in rows {
        observer.object(&mut guess, row);
        if let Some(problem) = guess.too_wide() {
            return Err(Fault::malformed(tape.cell(row).at as usize, problem));
        }
    }
    Ok(guess)
}

/// Text from XML or a workbook, like a field of CSV, may be a value of any type.
#[inline]
fn cell_of<'a>(tape: &'a Tape, slot: Slot, rules: &Rules) -> Cell<'a> {
    let (cell, options) = (tape.cell(slot), &rules.options);
    let is_settled = || options.decimal_mark.is_some() || !crate::excel::reads_two_ways(cell.text);
    let is_untyped = options.markup || (options.cells && is_settled());
    if is_untyped && cell.kind == Kind::String { Cell { kind: Kind::Bare, ..cell } } else { cell }
}

pub(crate) struct Observer<'a> {
    pub tape: &'a Tape<'a>,
    pub passage: &'a Passage<'a>,
    pub rules: &'a Rules,
}

impl Observer<'_> {
    fn value(&self, guess: &mut Guess, slot: Slot) {
        let (cell, markup) = (cell_of(self.tape, slot, self.rules), self.rules.options.markup);
        match cell.kind {
            Kind::Null => {}
            Kind::Bare if self.rules.is_null_text(cell) => {}
            _ if guess.is_opaque() && !self.rules.tallies && !markup => {}
            Kind::Object => {
                self.object(guess, slot);
                guess.limit_keys();
            }
            Kind::Array => {
                let element = guess.element();
                self.tape.children(slot).for_each(|child| self.value(element, child));
            }
            _ => {
                let evidence = guess.scalar();
                if !evidence.is_text() || self.rules.tallies {
                    evidence.observe(cell, self.rules, self.passage);
                }
            }
        }
    }

    pub fn object(&self, guess: &mut Guess, object: Slot) {
        let keys = guess.keys();
        let mut seen = Vec::new();
        let mut highest = None;
        for (key, value) in self.tape.entries(object) {
            let key = self.tape.cell(key).text;
            let mut index = keys.index(key, seen.last().map_or(0, |last| last + 1));
            let mut repeat = 1;
            while Some(index) <= highest && seen.contains(&index) {
                repeat += 1;
                index = keys.index(&repeated_key(key, repeat), 0);
            }
            seen.push(index);
            highest = highest.max(Some(index));
            self.value(keys.guess(index), value);
        }
        keys.saw_together(&seen);
    }
}

/// The arrays of the `wanted` columns, and the number of rows.
pub(crate) fn decode(
    chunk: &Chunk,
    text: &str,
    members: &Members,
    wanted: &[usize],
    rules: &Rules,
) -> Result<(Vec<ArrayRef>, usize), Fault> {
    let mut tape = Tape::new(text);
    let rows = tape.rows(chunk.in_array, chunk.last)?;
    Ok((arrays(&tape, &rows, members, wanted, rules)?, rows.len()))
}

/// The arrays of the `wanted` columns of some objects.
pub(crate) fn arrays(
    tape: &Tape,
    rows: &[Slot],
    members: &Members,
    wanted: &[usize],
    rules: &Rules,
) -> Result<Vec<ArrayRef>, Fault> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let decoder = Decoder { tape, rules };
    let slots = decoder.sort_entries(members, "", rows, wanted.len() == members.columns.len())?;
    wanted.iter().map(|&index| decoder.array(&members.columns[index], &slots[index])).collect()
}

/// The columns that any of the objects has a key for.
pub(crate) fn named_arrays(
    tape: &Tape,
    rows: &[Slot],
    members: &Members,
    rules: &Rules,
) -> Result<Vec<(FieldRef, ArrayRef)>, Fault> {
    let decoder = Decoder { tape, rules };
    let slots = decoder.sort_entries(members, "", rows, true)?;
    let named =
        members.columns.iter().zip(&slots).filter(|(_, slots)| !slots.iter().all(|slot| slot.is_absent()));
    named.map(|(column, slots)| Ok((column.field.clone(), decoder.array(column, slots)?))).collect()
}

struct Decoder<'a> {
    tape: &'a Tape<'a>,
    rules: &'a Rules,
}

impl Decoder<'_> {
    fn array(&self, column: &Column, slots: &[Slot]) -> Result<ArrayRef, Fault> {
        let failed =
            |error: ArrowError| Fault::malformed(0, format!("cannot build column {}: {error}", column.path));
        let cells = || slots.iter().map(|&slot| self.tape.cell(slot));
        if !matches!(column.shape, Shape::Scalar)
            && cells().find(|cell| cell.kind != Kind::Null).is_some_and(|cell| cell.is_csv())
        {
            let mut embedded = Embedded::new(column, self.rules);
            embedded.extend(cells());
            return embedded.finish();
        }
        match (&column.shape, column.field.data_type()) {
            (Shape::List(element), _) => {
                let (present, nulls) = self.present(column, slots, Kind::Array)?;
                let mut children = Vec::new();
                for &list in &present {
                    match self.tape.cell(list).kind {
                        Kind::Array => children.extend(self.tape.children(list)),
                        _ => children.push(list),
                    }
                }
                let values = self.array(element, &children)?;
                let list = ListArray::try_new(
                    element.field.clone(),
                    self.offsets(slots, &nulls, 1),
                    values,
                    Some(nulls),
                );
                Ok(Arc::new(list.map_err(failed)?))
            }
            (Shape::Struct(members), DataType::Struct(fields)) => {
                // Only the structs that are there are decoded, so that a required field of a
                // null struct is no fault. Their fields are then spread over all rows.
                let (present, nulls) = self.present(column, slots, Kind::Object)?;
                let sorted = self.sort_entries(members, &column.path, &present, true)?;
                let spread = (nulls.null_count() > 0).then(|| {
                    let mut next = 0..;
                    nulls
                        .iter()
                        .map(|valid| if valid { next.next() } else { None })
                        .collect::<arrow::array::UInt32Array>()
                });
                let arrays = members.columns.iter().zip(&sorted).map(|(member, slots)| {
                    let dense = self.array(member, slots)?;
                    match &spread {
                        Some(rows) => arrow::compute::take(&dense, rows, None).map_err(failed),
                        None => Ok(dense),
                    }
                });
                let arrays = arrays.collect::<Result<_, _>>()?;
                let array =
                    StructArray::try_new_with_length(fields.clone(), arrays, Some(nulls), slots.len());
                Ok(Arc::new(array.map_err(failed)?))
            }
            (Shape::Map(key, value), DataType::Map(entries, sorted)) => {
                let (present, nulls) = self.present(column, slots, Kind::Object)?;
                present.iter().try_for_each(|&map| self.refuse_repeated_keys(column, map))?;
                let (keys, values): (Vec<_>, Vec<_>) =
                    present.iter().flat_map(|&map| self.tape.entries(map)).unzip();
                let arrays = vec![self.array(key, &keys)?, self.array(value, &values)?];
                let pairs =
                    StructArray::try_new(vec![key.field.clone(), value.field.clone()].into(), arrays, None);
                let offsets = self.offsets(slots, &nulls, 2);
                let map =
                    MapArray::try_new(entries.clone(), offsets, pairs.map_err(failed)?, Some(nulls), *sorted);
                Ok(Arc::new(map.map_err(failed)?))
            }
            _ => {
                let mut builder = Builder::new(column, self.rules, slots.len());
                // A child that turns out to repeat, or to have children, disproves a guess of text too.
                if self.rules.options.markup
                    && column.style.guessed
                    && let Some(cell) = cells().find(|cell| matches!(cell.kind, Kind::Array | Kind::Object))
                {
                    let problem = format!("{} is not a single value", cell.shown());
                    return Err(Fault::misfit(cell.at as usize, &column.path, problem));
                }
                builder.extend(slots.iter().map(|&slot| cell_of(self.tape, slot, self.rules)))?;
                Ok(builder.finish())
            }
        }
    }

    /// The slots that aren't null, all of which must be of `kind`.
    fn present(&self, column: &Column, slots: &[Slot], kind: Kind) -> Result<(Vec<Slot>, NullBuffer), Fault> {
        let (mut present, mut valid) = (Vec::with_capacity(slots.len()), Vec::with_capacity(slots.len()));
        for &slot in slots {
            let cell = self.tape.cell(slot);
            // In XML one child is a list of one, and plain text is an element with no attributes.
            let stands_in = || match column.shape {
                Shape::List(_) => cell.kind != Kind::Null,
                Shape::Struct(_) => cell.kind == Kind::String,
                _ => false,
            };
            let is_present = cell.kind == kind || (self.rules.options.markup && stands_in());
            valid.push(is_present);
            if is_present {
                present.push(slot);
            } else if cell.kind == Kind::Null {
                column.allow_null(cell.at)?;
            } else {
                let problem = format!("{} is not {}", cell.shown(), describe(column.field.data_type()));
                return Err(Fault::misfit(cell.at as usize, &column.path, problem));
            }
        }
        Ok((present, valid.into()))
    }

    fn offsets(&self, slots: &[Slot], nulls: &NullBuffer, nodes_each: usize) -> OffsetBuffer<i32> {
        let length = |(&slot, valid)| match valid {
            false => 0,
            true if nodes_each == 1 && self.tape.cell(slot).kind != Kind::Array => 1,
            true => self.tape.children(slot).count() / nodes_each,
        };
        OffsetBuffer::from_lengths(slots.iter().zip(nulls).map(length))
    }

    fn refuse_repeated_keys(&self, column: &Column, map: Slot) -> Result<(), Fault> {
        let mut seen = std::collections::HashSet::new();
        match self.tape.entries(map).map(|(key, _)| self.tape.cell(key)).find(|key| !seen.insert(key.text)) {
            Some(key) => Err(Fault::misfit(
                key.at as usize,
                &column.path,
                format!("the key {} comes twice", key.shown()),
            )),
            None => Ok(()),
        }
    }

    /// For each member, its value in each object. With `all`, a key that has no member is a fault.
    fn sort_entries(
        &self,
        members: &Members,
        path: &str,
        objects: &[Slot],
        all: bool,
    ) -> Result<Vec<Vec<Slot>>, Fault> {
        let absent: Vec<_> = objects.iter().map(|&object| Slot::absent(self.tape.cell(object).at)).collect();
        let mut sorted = vec![absent; members.columns.len()];
        for (row, &object) in objects.iter().enumerate() {
            if self.rules.options.markup && self.tape.cell(object).kind == Kind::String {
                let key = Cell { text: TEXT_FIELD, ..self.tape.cell(object) };
                sorted[members.find(TEXT_FIELD).ok_or_else(|| unknown_key(path, key, false))?][row] = object;
            }
            let mut likely = 0;
            for (key, value) in self.tape.entries(object) {
                let key = self.tape.cell(key);
                let mut index = members.find_from(key.text, likely);
                let mut repeat = 1;
                while index.is_some_and(|index| !sorted[index][row].is_absent()) {
                    repeat += 1;
                    index = members.find(&repeated_key(key.text, repeat));
                }
                match index {
                    Some(index) => (sorted[index][row], likely) = (value, index + 1),
                    None if members.ignores_nulls && self.rules.is_null_text(self.tape.cell(value)) => {}
                    None if all || repeat > 1 => return Err(unknown_key(path, key, repeat > 1)),
                    None => {}
                }
            }
        }
        Ok(sorted)
    }
}

#[cold]
fn unknown_key(path: &str, key: Cell, repeated: bool) -> Fault {
    let column = if path.is_empty() { key.text.to_owned() } else { format!("{path}.{}", key.text) };
    let problem =
        if repeated { "the key comes twice in one object" } else { "there is no such column or field" };
    Fault::misfit(key.at as usize, &column, problem)
}

/// A nested column whose values are JSON inside the fields of a CSV file.
pub(crate) struct Embedded<'a> {
    column: &'a Column,
    rules: &'a Rules,
    text: String,
    /// For each value, its end in `text` and its offset in the chunk.
    values: Vec<(usize, u32)>,
}

impl<'a> Embedded<'a> {
    pub fn new(column: &'a Column, rules: &'a Rules) -> Self {
        Self { column, rules, text: String::new(), values: Vec::new() }
    }

    pub fn extend<'c>(&mut self, cells: impl Iterator<Item = Cell<'c>>) {
        for cell in cells {
            self.text.push_str(self.rules.content(cell).unwrap_or("null"));
            // The space keeps a fault at the very end of a value from being laid on the next.
            self.text.push(' ');
            self.values.push((self.text.len(), cell.at));
        }
    }

    pub fn finish(self) -> Result<ArrayRef, Fault> {
        let mut tape = Tape::new(&self.text);
        let mut start = 0;
        let slots = self.values.iter().map(|&(end, _)| tape.single(std::mem::replace(&mut start, end)..end));
        let slots: Result<Vec<_>, _> = slots.collect();
        let array =
            slots.and_then(|slots| Decoder { tape: &tape, rules: self.rules }.array(self.column, &slots));
        array.map_err(|mut fault| {
            let row = self.values.partition_point(|&(end, _)| end <= fault.at);
            fault.at = self.values.get(row).map_or(0, |&(_, at)| at as usize);
            fault.column.get_or_insert_with(|| self.column.path.clone());
            fault
        })
    }
}
