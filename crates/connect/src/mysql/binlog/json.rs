//! MySQL's binary JSON, as the very text that the server would print.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::bytes::{Bytes, little, signed};
use super::image::{moment, span, write_decimal};
use super::layout::code;
use crate::mysql::builder::{Cell, write_span};

const SMALL_OBJECT: u8 = 0;
const LARGE_OBJECT: u8 = 1;
const SMALL_ARRAY: u8 = 2;
const LARGE_ARRAY: u8 = 3;
const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;
const INT64: u8 = 9;
const UINT64: u8 = 10;
const DOUBLE: u8 = 11;
const STRING: u8 = 12;
const OPAQUE: u8 = 15;

/// The server's own limit.
const DEEPEST: usize = 100;

pub(super) fn write(out: &mut Vec<u8>, stored: &[u8]) -> Option<()> {
    match stored {
        // What a NOT NULL column has where it was given nothing.
        [] => out.write_all(b"null").ok(),
        [ty, rest @ ..] => value(out, *ty, Bytes(rest), 0),
    }
}

fn value(out: &mut Vec<u8>, ty: u8, mut bytes: Bytes<'_>, depth: usize) -> Option<()> {
    match ty {
        SMALL_OBJECT..=LARGE_ARRAY if depth <= DEEPEST => container(out, ty, bytes.0, depth),
        LITERAL => out.write_all(["null", "true", "false"].get(bytes.number(1)?)?.as_bytes()).ok(),
        INT16 | INT32 | INT64 => write!(out, "{}", signed(bytes.take(2 << ((ty - INT16) / 2))?)).ok(),
        UINT16 | UINT32 | UINT64 => write!(out, "{}", little(bytes.take(2 << ((ty - UINT16) / 2))?)).ok(),
        DOUBLE => double(out, f64::from_bits(little(bytes.take(8)?))),
        STRING => string(out, counted(&mut bytes)?),
        OPAQUE => opaque(out, bytes.byte()?, counted(&mut bytes)?),
        _ => None,
    }
}

/// A count and a size, an entry for each key and each value, and then what those point at.
fn container(out: &mut Vec<u8>, ty: u8, whole: &[u8], depth: usize) -> Option<()> {
    let is_object = ty < SMALL_ARRAY;
    let width = if matches!(ty, LARGE_OBJECT | LARGE_ARRAY) { 4 } else { 2 };
    let mut values = Bytes(whole);
    let (count, size) = (values.number(width)?, values.number(width)?);
    let whole = whole.get(..size)?;
    let mut keys = Bytes(values.take(if is_object { count.checked_mul(width + 2)? } else { 0 })?);
    out.push(if is_object { b'{' } else { b'[' });
    for position in 0..count {
        if position > 0 {
            out.extend_from_slice(b", ");
        }
        if is_object {
            let (start, length) = (keys.number(width)?, keys.number(2)?);
            string(out, whole.get(start..)?.get(..length)?)?;
            out.extend_from_slice(b": ");
        }
        let (ty, entry) = (values.byte()?, values.take(width)?);
        let is_inline =
            matches!(ty, LITERAL | INT16 | UINT16) || (width == 4 && matches!(ty, INT32 | UINT32));
        value(
            out,
            ty,
            Bytes(if is_inline { entry } else { whole.get(little(entry) as usize..)? }),
            depth + 1,
        )?;
    }
    out.push(if is_object { b'}' } else { b']' });
    Some(())
}

/// Bytes after their length, which has seven bits to a byte.
fn counted<'a>(bytes: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = bytes.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return bytes.take(length);
        }
    }
    None
}

fn string(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    serde_json::to_writer(out, &String::from_utf8_lossy(text)).ok()
}

/// The shortest digits, with an exponent only if they would need more than 15 places of zeros and whole
/// digits.
fn double(out: &mut Vec<u8>, value: f64) -> Option<()> {
    let start = out.len();
    write!(out, "{value}").ok()?;
    let has_fraction = out[start..].contains(&b'.');
    if (value.abs() >= 1e15 && !has_fraction) || (value != 0.0 && value.abs() < 1e-15) {
        out.truncate(start);
        return write!(out, "{value:e}").ok();
    }
    out.write_all(if has_fraction { b"" } else { b".0" }).ok()
}

/// A value of one of SQL's types.
fn opaque(out: &mut Vec<u8>, ty: u8, stored: &[u8]) -> Option<()> {
    if let (code::DECIMAL, [precision, scale, digits @ ..]) = (ty, stored) {
        return write_decimal(out, digits, *precision, *scale);
    }
    let packed = || stored.first_chunk().map(|bytes| i64::from_le_bytes(*bytes));
    out.push(b'"');
    match ty {
        code::TIME => write_span(out, span(packed()?), 6),
        code::DATE | code::DATETIME | code::TIMESTAMP => {
            let Cell::Moment { year, month, day, time } = moment(packed()?) else { return None };
            write!(out, "{year:04}-{month:02}-{day:02}").ok()?;
            if ty != code::DATE {
                out.push(b' ');
                write_span(out, time, 6);
            }
        }
        code::VAR_STRING => {
            out.pop();
            return string(out, stored);
        }
        _ => {
            let lines: Vec<_> = stored.chunks(57).map(|line| STANDARD.encode(line)).collect();
            write!(out, "base64:type{ty}:{}", lines.join("\\n")).ok()?;
        }
    }
    out.push(b'"');
    Some(())
}
