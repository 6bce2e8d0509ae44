//! Parses one column's values into an array.
//!
//! Each type has a quick reader for the plain spelling, inlined in a loop of its own. Only what
//! that reader declines is trimmed, compared with the null markers and read tolerantly.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryBuilder, BooleanArray, NullBufferBuilder, PrimitiveArray,
    StringBuilder, StringViewBuilder,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
};

use super::number::{self, Mark, Number};
use super::temporal::{self, Order, Stamp};
use super::{Cell, Kind, Rules, describe};
use crate::json;
use crate::layout::Column;
use crate::source::Fault;

/// How a column's values are spelled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Style {
    /// The type is a guess, so a value that would have led to another guess doesn't fit.
    pub guessed: bool,
    /// The column is text only for want of values, so the first real one doesn't fit.
    pub provisional: bool,
    pub mark: Option<Mark>,
    /// No mark is known and either is likely, so 1.234 doesn't fit.
    pub(super) wary: bool,
    pub order: Option<Order>,
}

impl Style {
    /// Takes the decimal mark and the order of dates from `other`.
    pub fn spell_like(&mut self, other: Self, among_semicolons: bool) {
        (self.mark, self.order) = (other.mark, other.order);
        self.wary = other.wary || (among_semicolons && other.mark.is_none());
    }
}

/// Whether a [`Builder`] makes arrays of this type.
pub(crate) fn is_scalar(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Boolean | Int32 | Int64 | Float32 | Float64 | Decimal128(..) | Date32)
        || matches!(data_type, Time64(TimeUnit::Microsecond) | Timestamp(TimeUnit::Microsecond, _))
        || matches!(data_type, Utf8 | Utf8View | Binary)
}

enum Values {
    Boolean(Vec<bool>),
    Int(Vec<i32>),
    BigInt(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal(Vec<i128>, u8, i8),
    Date(Vec<i32>),
    Time(Vec<i64>),
    Local(Vec<i64>),
    Instant(Vec<i64>),
    View(StringViewBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
}

pub(crate) struct Builder<'a> {
    reader: Reader<'a>,
    values: Values,
    nulls: NullBufferBuilder,
}

impl<'a> Builder<'a> {
    /// `column` must be of a [scalar](is_scalar) type.
    pub fn new(column: &'a Column, rules: &'a Rules, rows: usize) -> Self {
        let values = match column.field.data_type() {
            DataType::Boolean => Values::Boolean(Vec::with_capacity(rows)),
            DataType::Int32 => Values::Int(Vec::with_capacity(rows)),
            DataType::Int64 => Values::BigInt(Vec::with_capacity(rows)),
            DataType::Float32 => Values::Float(Vec::with_capacity(rows)),
            DataType::Float64 => Values::Double(Vec::with_capacity(rows)),
            DataType::Decimal128(precision, scale) => {
                Values::Decimal(Vec::with_capacity(rows), *precision, *scale)
            }
            DataType::Date32 => Values::Date(Vec::with_capacity(rows)),
            DataType::Time64(_) => Values::Time(Vec::with_capacity(rows)),
            DataType::Timestamp(_, None) => Values::Local(Vec::with_capacity(rows)),
            DataType::Timestamp(..) => Values::Instant(Vec::with_capacity(rows)),
            DataType::Utf8View => Values::View(StringViewBuilder::with_capacity(rows)),
            DataType::Binary => Values::Binary(BinaryBuilder::with_capacity(rows, 0)),
            _ => Values::Text(StringBuilder::with_capacity(rows, 0)),
        };
        Self {
            reader: Reader { column, style: column.style, rules },
            values,
            nulls: NullBufferBuilder::new(rows),
        }
    }

    pub fn extend<'c>(&mut self, cells: impl Iterator<Item = Cell<'c>>) -> Result<(), Fault> {
        let (reader, nulls) = (&self.reader, &mut self.nulls);
        let Reader { style, rules, .. } = *reader;
        let Style { guessed, order, .. } = style;
        let point = if style.mark == Some(Mark::Comma) { b',' } else { b'.' };
        let iso = rules.options.date_format.is_none() && rules.options.timestamp_format.is_none();
        // A JSON string is not a number, unless the column is known to be one.
        let numeric = |cell: Cell<'c>| (cell.kind != Kind::String).then_some(cell.text.as_bytes());
        let fraction = |cell: Cell<'c>| numeric(cell).filter(|_| !style.wary);
        match &mut self.values {
            Values::Boolean(out) => {
                reader.fill(out, nulls, cells, |_| None, |kind, text| reader.boolean(kind, text))
            }
            Values::Int(out) => reader.fill(
                out,
                nulls,
                cells,
                |cell| number::plain_integer(numeric(cell)?)?.try_into().ok(),
                |kind, text| reader.number(kind, text)?.to_i64()?.try_into().ok(),
            ),
            Values::BigInt(out) => reader.fill(
                out,
                nulls,
                cells,
                |cell| number::plain_integer(numeric(cell)?),
                |kind, text| reader.number(kind, text).filter(|number| number.integer || !guessed)?.to_i64(),
            ),
            Values::Float(out) => reader.fill(
                out,
                nulls,
                cells,
                |_| None,
                |kind, text| match reader.number(kind, text) {
                    Some(number) if rules.options.policy.widen_types && !number.fits_float() => None,
                    Some(number) => number.to_float::<f32>().filter(|value| value.is_finite()),
                    None => number::not_finite(text).map(|value| value as f32),
                },
            ),
            Values::Double(out) => reader.fill(
                out,
                nulls,
                cells,
                |cell| number::plain_double(fraction(cell)?, point),
                |kind, text| match reader.number(kind, text) {
                    Some(number) if guessed => number.to_exact_double(),
                    Some(number) => number.to_float::<f64>().filter(|value| value.is_finite()),
                    None => number::not_finite(text),
                },
            ),
            Values::Decimal(out, precision, scale) => {
                let (limit, scale) = (10_u128.saturating_pow(u32::from(*precision)), *scale);
                let fits = |value: &i128| value.unsigned_abs() < limit;
                reader.fill(
                    out,
                    nulls,
                    cells,
                    |cell| number::plain_decimal(fraction(cell)?, point, scale).filter(fits),
                    |kind, text| reader.number(kind, text)?.scaled(scale).filter(fits),
                )
            }
            Values::Date(out) => reader.fill(
                out,
                nulls,
                cells,
                |cell| temporal::iso_date(cell.text.as_bytes()).filter(|_| iso),
                |_, text| {
                    let stamp = Stamp::parse(text, &rules.options)?;
                    let whole_day = stamp.time.is_none_or(|time| time == 0 && !guessed);
                    stamp.days(order).filter(|_| whole_day && stamp.offset.is_none())
                },
            ),
            Values::Time(out) => reader.fill(
                out,
                nulls,
                cells,
                |_| None,
                |_, text| temporal::time_of_day(text).filter(|_| text.len() > 4 || !guessed),
            ),
            Values::Local(out) => reader.fill(
                out,
                nulls,
                cells,
                |cell| match temporal::iso_timestamp(cell.text.as_bytes())? {
                    (local, false) if iso => Some(local),
                    _ => None,
                },
                |_, text| {
                    Stamp::parse(text, &rules.options).filter(|stamp| stamp.offset.is_none())?.local(order)
                },
            ),
            Values::Instant(out) => {
                let in_utc = rules.in_utc;
                reader.fill(
                    out,
                    nulls,
                    cells,
                    |cell| match temporal::iso_timestamp(cell.text.as_bytes()).filter(|_| iso)? {
                        (local, marked) if marked || in_utc => Some(local),
                        (local, _) => temporal::instant_in(&rules.zone, local),
                    },
                    |_, text| Stamp::parse(text, &rules.options)?.instant(order, &rules.zone),
                )
            }
            Values::View(out) => reader.each_text(cells, |text| out.append_option(text)),
            Values::Text(out) => reader.each_text(cells, |text| out.append_option(text)),
            Values::Binary(out) => cells.into_iter().try_for_each(|cell| {
                if rules.is_null_text(cell) || rules.content(cell).is_none() && !cell.text.is_empty() {
                    out.append_null();
                    return reader.column.allow_null(cell.at);
                }
                let digits = cell.text.trim();
                let digits = digits.strip_prefix("0x").or(digits.strip_prefix("\\x")).unwrap_or(digits);
                out.append_value(hex::decode(digits).map_err(|_| reader.misfit(cell))?);
                Ok(())
            }),
        }
    }

    pub fn finish(mut self) -> ArrayRef {
        fn array<T: ArrowPrimitiveType>(
            values: Vec<T::Native>,
            nulls: Option<NullBuffer>,
            of: &DataType,
        ) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(of.clone()))
        }
        let (nulls, of) = (self.nulls.finish(), self.reader.column.field.data_type());
        match self.values {
            Values::Boolean(values) => Arc::new(BooleanArray::new(values.into(), nulls)),
            Values::Int(values) => array::<Int32Type>(values, nulls, of),
            Values::BigInt(values) => array::<Int64Type>(values, nulls, of),
            Values::Float(values) => array::<Float32Type>(values, nulls, of),
            Values::Double(values) => array::<Float64Type>(values, nulls, of),
            Values::Decimal(values, ..) => array::<Decimal128Type>(values, nulls, of),
            Values::Date(values) => array::<Date32Type>(values, nulls, of),
            Values::Time(values) => array::<Time64MicrosecondType>(values, nulls, of),
            Values::Local(values) | Values::Instant(values) => {
                array::<TimestampMicrosecondType>(values, nulls, of)
            }
            Values::View(mut builder) => Arc::new(builder.finish()),
            Values::Text(mut builder) => Arc::new(builder.finish()),
            Values::Binary(mut builder) => Arc::new(builder.finish()),
        }
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    column: &'a Column,
    style: Style,
    rules: &'a Rules,
}

impl Reader<'_> {
    /// Kept out of its caller, so that each type's loop is optimised by itself.
    #[inline(never)]
    fn fill<'c, T: Default>(
        &self,
        out: &mut Vec<T>,
        nulls: &mut NullBufferBuilder,
        cells: impl Iterator<Item = Cell<'c>>,
        quick: impl Fn(Cell<'c>) -> Option<T>,
        tolerant: impl Fn(Kind, &str) -> Option<T>,
    ) -> Result<(), Fault> {
        // The user's null markers may look like values: -999, 1900-01-01.
        let markers = self.rules.options.nulls.as_deref().unwrap_or_default();
        let plain = !markers.iter().any(|marker| marker.contains(|c: char| c.is_ascii_digit()));
        for cell in cells {
            if plain && let Some(value) = quick(cell) {
                out.push(value);
            } else if let Some(text) = self.rules.content(cell) {
                out.push(tolerant(cell.kind, text).ok_or_else(|| self.misfit(cell))?);
            } else {
                self.column.allow_null(cell.at)?;
                nulls.append_n_non_nulls(out.len() - nulls.len());
                nulls.append_null();
                out.push(T::default());
            }
        }
        nulls.append_n_non_nulls(out.len() - nulls.len());
        Ok(())
    }

    #[inline(never)]
    fn each_text<'c>(
        &self,
        cells: impl Iterator<Item = Cell<'c>>,
        mut push: impl FnMut(Option<&str>),
    ) -> Result<(), Fault> {
        for cell in cells {
            if self.rules.is_null_text(cell) {
                self.column.allow_null(cell.at)?;
                push(None);
            } else if self.style.provisional && self.suggests_a_type(cell) {
                let problem = format!("{} is the first value in a column that seemed empty", cell.shown());
                return Err(Fault::misfit(cell.at as usize, &self.column.path, problem));
            } else if matches!(cell.kind, Kind::Array | Kind::Object) {
                push(Some(&json::compact(cell.text)));
            } else {
                push(Some(cell.text));
            }
        }
        Ok(())
    }

    fn suggests_a_type(&self, cell: Cell) -> bool {
        match cell.kind {
            // A struct needs a field, so "{}" is text until an object has one.
            Kind::Object => cell.text.contains('"'),
            _ => self.rules.content(cell).is_some_and(|text| number::not_finite(text).is_none()),
        }
    }

    fn number(&self, kind: Kind, text: &str) -> Option<Number> {
        let mark = match kind {
            Kind::String if self.style.guessed => return None,
            Kind::Number => None,
            _ if self.style.wary
                && text.contains('.')
                && Number::parse(text, Some(Mark::Comma)).is_some() =>
            {
                return None;
            }
            _ => self.style.mark,
        };
        Number::parse(text, mark).filter(|number| !(number.code && self.style.guessed))
    }

    fn boolean(&self, kind: Kind, text: &str) -> Option<bool> {
        let count = match (self.style.guessed, kind) {
            (true, Kind::String) => 0,
            (true, _) => 1,
            (false, _) => 5,
        };
        let among = |words: [&str; 5]| words[..count].iter().any(|word| text.eq_ignore_ascii_case(word));
        let yes = among(["true", "t", "yes", "y", "1"]);
        (yes || among(["false", "f", "no", "n", "0"])).then_some(yes)
    }

    #[cold]
    fn misfit(&self, cell: Cell) -> Fault {
        let data_type = self.column.field.data_type();
        let (reason, hint) = self.diagnose(cell.kind, cell.text.trim(), data_type);
        let problem = format!("{} is not {}{reason}", cell.shown(), describe(data_type));
        Fault::misfit(cell.at as usize, &self.column.path, problem).with_hint(hint)
    }

    fn diagnose(&self, kind: Kind, text: &str, data_type: &DataType) -> (&'static str, &'static str) {
        const WIDER: &str = "correct the value, or give the column a wider type";
        const FRACTION: &str = "no column can be altered to more decimals: correct the value, round it in a query, or load into a new table whose types you give, as in types => 'price DOUBLE'";
        const MARKER: &str = "correct the value; if it stands for a missing one, name it in null => '…'";
        const FORMAT: &str = "correct the value, or give its spelling, as in date_format => 'dd/MM/yyyy' or timestamp_format => 'dd/MM/yyyy HH:mm'";
        let reads_with = |mark| Number::parse(text, Some(mark)).is_some();
        if data_type.is_numeric() {
            let scale = if let DataType::Decimal128(_, scale) = data_type { *scale } else { 0 };
            return match self.number(kind, text) {
                Some(number)
                    if !data_type.is_floating()
                        && number.scale as i64 > i64::from(scale)
                        && number.scaled(scale).is_none() =>
                {
                    (": it would have to be rounded", FRACTION)
                }
                Some(_) if self.style.guessed => ("", WIDER),
                Some(_) => (": it is out of range", WIDER),
                None if text.contains(',') && reads_with(Mark::Comma) => {
                    ("", "if commas mark decimals, pass decimal_separator => ','")
                }
                None if reads_with(Mark::Point) => {
                    ("", "if points mark decimals, pass decimal_separator => '.'")
                }
                None => ("", MARKER),
            };
        }
        if !data_type.is_temporal() || !text.contains(|c: char| c.is_ascii_digit()) {
            return ("", MARKER);
        }
        let decimals =
            text.rsplit_once('.').map_or(0, |(_, end)| end.bytes().take_while(u8::is_ascii_digit).count());
        let stamp = Stamp::parse(text, &self.rules.options);
        match stamp.filter(|stamp| stamp.days(self.style.order).is_some()) {
            None if self.style.order.is_none()
                && stamp.is_some_and(|stamp| stamp.day_first.and(stamp.month_first).is_some()) =>
            {
                (": it is ambiguous, as the day or the month may come first", super::evidence::NAME_THE_ORDER)
            }
            None if decimals > 6 => {
                (": it is finer than a microsecond", "read the column as a STRING and cast it")
            }
            _ if matches!(data_type, DataType::Time64(_)) => ("", "write times like 13:45:00"),
            Some(stamp) if stamp.offset.is_some() => {
                (": its offset would be lost", "make the column a TIMESTAMP")
            }
            Some(stamp) if stamp.time.is_some() => {
                (": its time would be lost", "make the column a TIMESTAMP_NTZ")
            }
            _ => ("", FORMAT),
        }
    }
}
