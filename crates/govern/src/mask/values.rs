//! The built-in masks' work. NULL stays NULL, and a value too short to hide a part of is hidden whole.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringViewBuilder};
use arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate};
use ring::hmac;
use vatn_base::{Error, Result};

/// How much of a keyed hash is kept, which is enough that two values never share one.
const HASH_BYTES: usize = 16;
/// The day of the common era that 1970 began with.
const EPOCH_DAY: i32 = 719_163;

fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    arrow::compute::cast(values, to).map_err(|e| Error::internal("a mask does not fit its column").because(e))
}

pub(super) fn texts(values: &ArrayRef, mask: impl Fn(&str, &mut String)) -> Result<ArrayRef> {
    let (mut masked, mut one) = (StringViewBuilder::with_capacity(values.len()), String::new());
    for text in cast(values, &DataType::Utf8View)?.as_string_view() {
        one.clear();
        text.inspect(|text| mask(text, &mut one));
        masked.append_option(text.map(|_| &one));
    }
    Ok(Arc::new(masked.finish()))
}

pub(super) fn partial(text: &str, first: usize, last: usize, out: &mut String) {
    let length = text.chars().count();
    let is_kept = |at: usize| length > first + last && (at < first || at >= length - last);
    out.extend(text.chars().enumerate().map(|(at, c)| if is_kept(at) { c } else { '*' }));
}

pub(super) fn phone(text: &str, out: &mut String) {
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    let (first, last) = match digits {
        11.. => (3, 4),
        10 => (0, 4),
        7.. => (0, 2),
        _ => (0, 0),
    };
    let mut seen = 0;
    out.extend(text.chars().map(|c| {
        seen += usize::from(c.is_ascii_digit());
        match c {
            '0'..='9' if seen <= first || seen > digits - last => c,
            '+' | '-' | ' ' | '(' | ')' | '.' => c,
            _ => '*',
        }
    }));
}

pub(super) fn email(text: &str, out: &mut String) {
    let is_domain = |domain: &str| domain.chars().all(|c| c.is_alphanumeric() || c == '.' || c == '-');
    match text.rsplit_once('@').filter(|(_, domain)| is_domain(domain)) {
        Some((name, domain)) => {
            out.extend(name.chars().next().filter(|_| name.chars().nth(2).is_some()));
            out.extend(["***@", domain]);
        }
        None => out.push_str("***"),
    }
}

pub(super) fn id_number(text: &str, out: &mut String) {
    match text.chars().count() {
        15.. => partial(text, 3, 4, out),
        9.. => partial(text, 0, 4, out),
        _ => partial(text, 0, 0, out),
    }
}

/// An `INT` and a `BIGINT` of one value hash alike, so that they still join.
pub(super) fn hashed(values: &ArrayRef, key: &hmac::Key) -> Result<ArrayRef> {
    let hash = |bytes: &[u8]| {
        let mut kept = [0; HASH_BYTES];
        kept.copy_from_slice(&hmac::sign(key, bytes).as_ref()[..HASH_BYTES]);
        kept
    };
    let number = |value: i64| {
        let bits = u128::from_be_bytes(hash(&value.to_be_bytes()));
        if i32::try_from(value).is_ok() { i64::from(bits as i32) } else { bits as i64 }
    };
    Ok(match values.data_type() {
        DataType::Int32 => Arc::new(
            values.as_primitive::<Int32Type>().unary::<_, Int32Type>(|value| number(value.into()) as i32),
        ),
        DataType::Int64 => Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(number)),
        DataType::Binary | DataType::BinaryView | DataType::LargeBinary => {
            let values = cast(values, &DataType::Binary)?;
            Arc::new(BinaryArray::from_iter(values.as_binary::<i32>().iter().map(|bytes| bytes.map(hash))))
        }
        _ => texts(values, |text, out| {
            let digits = hash(text.as_bytes()).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
            out.extend(digits.filter_map(|digit| char::from_digit(digit.into(), 16)));
        })?,
    })
}

/// An instant is cut in UTC. A reader who could choose the zone would learn more of it.
pub(super) fn dates(values: &ArrayRef, keeps_month: bool) -> Result<ArrayRef> {
    let start = |day: i32| {
        let date = NaiveDate::from_num_days_from_ce_opt(day.checked_add(EPOCH_DAY)?)?;
        Some(day - if keeps_month { date.day0() } else { date.ordinal0() } as i32)
    };
    let per_day: i64 = match values.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 86_400_000_000_000,
        DataType::Timestamp(..) => 86_400_000_000,
        _ => return Ok(Arc::new(values.as_primitive::<Date32Type>().unary_opt::<_, Date32Type>(start))),
    };
    let cut = |time: i64| i64::from(start(time.div_euclid(per_day).try_into().ok()?)?).checked_mul(per_day);
    let times = cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(cut);
    // Through integers, an instant keeps its value whatever its zone.
    let relabelled = times.into_data().into_builder().data_type(values.data_type().clone()).build();
    relabelled
        .map(arrow::array::make_array)
        .map_err(|e| Error::internal("a mask does not fit its column").because(e))
}
