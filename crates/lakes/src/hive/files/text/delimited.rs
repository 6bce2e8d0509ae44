//! `LazySimpleSerDe`: one byte between fields, and another at each depth of arrays, maps and structs.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::{Field as ArrowField, FieldRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use vatn_base::{Error, Result};
use vatn_engine::external::Options;
use vatn_table::{Field, Type};

use super::value::{self, Spelling};
use super::{Cell, internal};
use crate::hive::files::stored::is_set;

/// By depth. Hive passes over tabs, line ends, form feeds and escapes.
const SEPARATORS: [u8; 26] =
    [1, 2, 3, 4, 5, 6, 7, 8, 11, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 28, 29, 30, 31];

#[derive(Debug, Clone)]
pub(super) struct Delimited {
    separators: [u8; 26],
    escape: Option<u8>,
    null: Vec<u8>,
    /// The position of the last column, if that takes the rest of the line.
    takes_rest: Option<usize>,
    spelling: Spelling,
}

/// A number is the byte of that value, and any other text its first character.
fn byte_of(options: &Options, names: &[&str]) -> Result<Option<u8>> {
    let given =
        names.iter().find_map(|name| options.get_key_value(*name).filter(|(_, text)| !text.is_empty()));
    let Some((name, text)) = given else { return Ok(None) };
    let byte =
        text.parse::<i8>().ok().map(i8::cast_unsigned).or_else(|| u8::try_from(text.chars().next()?).ok());
    byte.map(Some).ok_or_else(|| {
        Error::unsupported(format!("{text:?} is not supported as {name}"))
            .because("Hive's delimiters are single bytes")
    })
}

/// How many separators a value of this type has inside it.
fn depth(ty: &Type) -> usize {
    let inner = ty.children().iter().map(|child| depth(&child.ty)).max();
    inner.map_or(0, |inner| inner + if matches!(ty, Type::Map(_)) { 2 } else { 1 })
}

fn holding(name: &str, values: &dyn Array, nullable: bool) -> FieldRef {
    Arc::new(ArrowField::new(name, values.data_type().clone(), nullable))
}

/// Which keys are not NULL, and new to their map. `lengths` are the maps'. Two spellings may be one key.
fn first_of_each(keys: &ArrayRef, lengths: &[usize]) -> Result<BooleanArray, ArrowError> {
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(keys))?;
    let (mut kept, mut seen) = (Vec::with_capacity(keys.len()), HashSet::new());
    for length in lengths {
        seen.clear();
        for at in kept.len()..kept.len() + length {
            kept.push(keys.is_valid(at) && seen.insert(rows.row(at)));
        }
    }
    Ok(BooleanArray::from(kept))
}

impl Delimited {
    pub(super) fn new(options: &Options, columns: &[Field]) -> Result<Self> {
        if let Some(deep) = columns.iter().find(|column| depth(&column.ty) >= SEPARATORS.len()) {
            return Err(Error::unsupported(format!(
                "the column {} is nested too deeply for a text file",
                deep.name
            )));
        }
        let mut separators = SEPARATORS;
        let named: [&[&str]; 3] = [
            &["field.delim", "serialization.format"],
            &["collection.delim", "colelction.delim"],
            &["mapkey.delim"],
        ];
        for (separator, names) in separators.iter_mut().zip(named) {
            *separator = byte_of(options, names)?.unwrap_or(*separator);
        }
        let is_raw = options
            .get("hive.serialization.decode.binary.as.base64")
            .is_some_and(|it| it.eq_ignore_ascii_case("false"));
        Ok(Self {
            separators,
            escape: byte_of(options, &["escape.delim"])?
                .or(options.contains_key("escape.delim").then_some(b'\\')),
            null: options.get("serialization.null.format").map_or("\\N", String::as_str).into(),
            takes_rest: columns
                .len()
                .checked_sub(1)
                .filter(|_| is_set(options, "serialization.last.column.takes.rest")),
            spelling: Spelling {
                short_booleans: is_set(options, "hive.lazysimple.extended_boolean_literal"),
                base64: !is_raw,
            },
        })
    }

    /// What comes before the first separator of a depth, and what after it if there is one.
    fn cut<'a>(&self, bytes: &'a [u8], depth: usize) -> (&'a [u8], Cell<'a>) {
        let (separator, mut from) = (self.separators[depth], 0);
        while let Some(rest) = bytes.get(from..)
            && let Some(found) = memchr::memchr2(separator, self.escape.unwrap_or(separator), rest)
        {
            let at = from + found;
            if bytes[at] == separator {
                return (&bytes[..at], Some(&bytes[at + 1..]));
            }
            from = at + 2;
        }
        (bytes, None)
    }

    fn split<'a>(&self, bytes: &'a [u8], depth: usize) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = Some(bytes);
        std::iter::from_fn(move || {
            let (first, after) = self.cut(rest?, depth);
            rest = after;
            Some(first)
        })
    }

    fn cell<'a>(&self, bytes: &'a [u8]) -> Cell<'a> {
        (bytes != self.null).then_some(bytes)
    }

    fn unescaped<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(escape) = self.escape.filter(|escape| bytes.contains(escape)) else {
            return Cow::Borrowed(bytes);
        };
        let (mut plain, mut rest) = (Vec::with_capacity(bytes.len()), bytes.iter().copied());
        while let Some(byte) = rest.next() {
            plain.push(match (byte == escape).then(|| rest.next()).flatten() {
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                escaped => escaped.unwrap_or(byte),
            });
        }
        Cow::Owned(plain)
    }

    /// The fields of each line at the `wanted` positions, which ascend. One that a line lacks is NULL.
    pub(super) fn columns(&self, lines: &[&[u8]], wanted: &[(usize, Field)]) -> Result<Vec<ArrayRef>> {
        let mut cells: Vec<Vec<Cell>> = wanted.iter().map(|_| Vec::with_capacity(lines.len())).collect();
        for line in lines {
            let (mut rest, mut position) = (Some(*line), 0);
            for ((wanted, _), cells) in wanted.iter().zip(&mut cells) {
                for _ in position..*wanted {
                    rest = rest.and_then(|rest| self.cut(rest, 0).1);
                }
                let cut =
                    rest.map(
                        |rest| {
                            if self.takes_rest == Some(*wanted) { (rest, None) } else { self.cut(rest, 0) }
                        },
                    );
                cells.push(cut.and_then(|(field, _)| self.cell(field)));
                (rest, position) = (cut.and_then(|(_, after)| after), wanted + 1);
            }
        }
        wanted.iter().zip(&cells).map(|((_, field), cells)| self.column(cells, &field.ty, 1)).collect()
    }

    fn column(&self, cells: &[Cell], ty: &Type, depth: usize) -> Result<ArrayRef> {
        let nulls = || Some(cells.iter().map(Option::is_some).collect::<NullBuffer>());
        Ok(match ty {
            Type::Struct(fields) => {
                let mut rows: Vec<_> =
                    cells.iter().map(|cell| cell.map(|bytes| self.split(bytes, depth))).collect();
                let (mut members, mut columns) = (Vec::new(), Vec::new());
                for field in fields {
                    let cells: Vec<_> = rows.iter_mut().map(|row| self.cell(row.as_mut()?.next()?)).collect();
                    let column = self.column(&cells, &field.ty, depth + 1)?;
                    members.push(holding(&field.name, &column, true));
                    columns.push(column);
                }
                Arc::new(
                    StructArray::try_new_with_length(members.into(), columns, nulls(), cells.len())
                        .map_err(internal)?,
                )
            }
            Type::List(element) => {
                let (items, lengths) = self.items(cells, depth);
                let items: Vec<_> = items.into_iter().map(|item| self.cell(item)).collect();
                let values = self.column(&items, &element.ty, depth + 1)?;
                let (field, offsets) =
                    (holding("element", &values, true), OffsetBuffer::from_lengths(lengths));
                Arc::new(ListArray::try_new(field, offsets, values, nulls()).map_err(internal)?)
            }
            Type::Map(pair) => Arc::new(self.maps(cells, pair, depth, nulls())?),
            Type::String if self.escape.is_some() => {
                let plain: Vec<_> =
                    cells.iter().map(|cell| cell.map(|bytes| self.unescaped(bytes))).collect();
                value::column(
                    &plain.iter().map(|cell| cell.as_deref()).collect::<Vec<_>>(),
                    ty,
                    self.spelling,
                )?
            }
            _ => value::column(cells, ty, self.spelling)?,
        })
    }

    /// The items of all the arrays or maps, and how many each has. Empty text has none.
    fn items<'a>(&self, cells: &[Cell<'a>], depth: usize) -> (Vec<&'a [u8]>, Vec<usize>) {
        let (mut items, mut lengths) = (Vec::new(), Vec::with_capacity(cells.len()));
        for cell in cells {
            let before = items.len();
            if let Some(bytes) = cell.filter(|bytes| !bytes.is_empty()) {
                items.extend(self.split(bytes, depth));
            }
            lengths.push(items.len() - before);
        }
        (items, lengths)
    }

    /// An entry whose key is NULL is left out, and of those with one key the first counts.
    fn maps(
        &self,
        cells: &[Cell],
        [key, value]: &[Field; 2],
        depth: usize,
        nulls: Option<NullBuffer>,
    ) -> Result<MapArray> {
        let (entries, lengths) = self.items(cells, depth);
        let pair = |entry| {
            let (key, value) = self.cut(entry, depth + 1);
            (self.cell(key), value.and_then(|value| self.cell(value)))
        };
        let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().map(pair).unzip();
        let (keys, values) =
            (self.column(&keys, &key.ty, depth + 2)?, self.column(&values, &value.ty, depth + 2)?);
        let kept = first_of_each(&keys, &lengths).map_err(internal)?;
        let mut flags = kept.values().iter();
        let lengths: Vec<_> =
            lengths.iter().map(|length| flags.by_ref().take(*length).filter(|kept| *kept).count()).collect();
        let (keys, values) =
            (filter(&keys, &kept).map_err(internal)?, filter(&values, &kept).map_err(internal)?);
        let fields = vec![holding("key", &keys, false), holding("value", &values, true)];
        let entries = StructArray::try_new(fields.into(), vec![keys, values], None).map_err(internal)?;
        let entry = holding("key_value", &entries, false);
        MapArray::try_new(entry, OffsetBuffer::from_lengths(lengths), entries, nulls, false).map_err(internal)
    }
}
