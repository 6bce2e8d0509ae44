//! A row's image: its values as the server stores them.

use super::bytes::{Bytes, big, bit, little, signed};
use super::json;
use super::layout::{Extent, Layout, Stored};
use crate::mysql::builder::{Cell, SECOND, microseconds};
use crate::mysql::kind::Kind;

/// Each column's bytes, or `None` for a null.
pub(super) type Image<'a> = Vec<Option<&'a [u8]>>;

/// Takes the next image, which has every column.
pub(super) fn split<'a>(bytes: &mut Bytes<'a>, layout: &Layout, image: &mut Image<'a>) -> Option<()> {
    let nulls = bytes.take(layout.columns.len().div_ceil(8))?;
    image.clear();
    for (position, column) in layout.columns.iter().enumerate() {
        image.push(match column.extent {
            _ if bit(nulls, position) => None,
            Extent::Fixed(length) => Some(bytes.take(length)?),
            Extent::Counted(width) => Some(bytes.counted(width)?),
        });
    }
    Some(())
}

/// The value as a query would give it. `stored` has the column's extent.
pub(super) fn cell<'a>(column: &'a Stored, stored: &'a [u8], out: &'a mut Vec<u8>) -> Option<Cell<'a>> {
    out.clear();
    Some(match &column.kind {
        Kind::Integer { unsigned: true, .. } => Cell::Integer(little(stored).into()),
        Kind::Integer { .. } => Cell::Integer(signed(stored).into()),
        Kind::Bit(_) => Cell::Integer(big(stored).into()),
        Kind::Year => Cell::Integer(if stored == [0] { 0 } else { 1900 + i128::from(little(stored)) }),
        Kind::Float => Cell::Float(f32::from_bits(little(stored) as u32).into()),
        Kind::Double => Cell::Float(f64::from_bits(little(stored))),
        Kind::Decimal { precision, scale } => {
            write_decimal(out, stored, *precision, *scale)?;
            Cell::Bytes(out)
        }
        Kind::Date => {
            let date = little(stored) as u32;
            Cell::Moment { year: date >> 9, month: date >> 5 & 15, day: date & 31, time: 0 }
        }
        Kind::DateTime(_) => moment(packed(stored, 5)),
        Kind::Time(_) => Cell::Span(span(packed(stored, 3))),
        Kind::Timestamp(_) => {
            let (seconds, fraction) = stored.split_at(4);
            Cell::Instant(big(seconds) as i64 * SECOND + big(fraction) as i64 * unit(fraction.len()))
        }
        Kind::Char(_) | Kind::Varchar(_) | Kind::Text(_) => Cell::Bytes(column.encoding.decode(stored, out)),
        // The log leaves out the padding.
        Kind::Binary(length) => {
            out.extend_from_slice(stored);
            out.resize(stored.len().max(*length as usize), 0);
            Cell::Bytes(out)
        }
        Kind::Varbinary(_) | Kind::Blob(_) | Kind::Geometry | Kind::Other => Cell::Bytes(stored),
        Kind::Enum(labels) => match (little(stored) as usize).checked_sub(1) {
            Some(label) => Cell::Bytes(labels.get(label)?.as_bytes()),
            // What stands for a value that was not among the labels.
            None => Cell::Bytes(&[]),
        },
        Kind::Set(labels) => {
            for (_, label) in labels.iter().enumerate().filter(|(member, _)| bit(stored, *member)) {
                out.extend((!out.is_empty()).then_some(b','));
                out.extend_from_slice(label.as_bytes());
            }
            Cell::Bytes(out)
        }
        Kind::Json => {
            json::write(out, stored)?;
            Cell::Bytes(out)
        }
    })
}

/// The microseconds in one of a fraction of so many bytes.
fn unit(bytes: usize) -> i64 {
    100_i64.pow(3 - bytes as u32)
}

/// MySQL's number for a time, whose low 24 bits are microseconds. It is stored big-endian, offset by half its
/// range, with `whole` bytes before a shorter fraction.
fn packed(stored: &[u8], whole: usize) -> i64 {
    let value = big(stored).wrapping_sub(1 << (8 * stored.len() - 1)) as i64;
    let (size, fraction) = (value.unsigned_abs() as i64, stored.len() - whole);
    value.signum()
        * (size >> (8 * fraction) << 24).wrapping_add((size & ((1 << (8 * fraction)) - 1)) * unit(fraction))
}

pub(super) fn span(packed: i64) -> i64 {
    let size = packed.unsigned_abs() as i64;
    packed.signum() * microseconds(size >> 36 & 1023, size >> 30 & 63, size >> 24 & 63, size & 0xff_ffff)
}

pub(super) fn moment(packed: i64) -> Cell<'static> {
    let (months, day) = ((packed >> 46) as u32, (packed >> 41 & 31) as u32);
    Cell::Moment { year: months / 13, month: months % 13, day, time: span(packed & ((1 << 41) - 1)) }
}

/// A decimal is stored in groups of nine digits from its point outwards. These are the bytes for so many
/// digits.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The digits in each group before the point, and after it.
fn groups(precision: u8, scale: u8) -> Option<[impl Iterator<Item = usize>; 2]> {
    let (whole, scale) = (usize::from(precision.checked_sub(scale)?), usize::from(scale));
    let side = |first, full, last| [first].into_iter().chain(std::iter::repeat_n(9, full)).chain([last]);
    Some([side(whole % 9, whole / 9, 0), side(0, scale / 9, scale % 9)])
}

pub(super) fn decimal_bytes(precision: u8, scale: u8) -> Option<usize> {
    Some(groups(precision, scale)?.into_iter().flatten().map(|digits| GROUP_BYTES[digits]).sum())
}

pub(super) fn write_decimal(out: &mut Vec<u8>, stored: &[u8], precision: u8, scale: u8) -> Option<()> {
    // The first bit is flipped, and all the bits of a negative number.
    let is_negative = stored.first()? & 0x80 == 0;
    let flips = [0x80].into_iter().chain(std::iter::repeat(0));
    let mut bytes =
        stored.iter().zip(flips).map(|(byte, flip)| byte ^ flip ^ if is_negative { 0xff } else { 0 });
    let mut write = |out: &mut Vec<u8>, digits: usize| {
        let mut group =
            (0..GROUP_BYTES[digits]).try_fold(0, |group, _| Some(group << 8 | u32::from(bytes.next()?)))?;
        let start = out.len();
        out.resize(start + digits, b'0');
        for digit in out[start..].iter_mut().rev() {
            *digit += (group % 10) as u8;
            group /= 10;
        }
        (group == 0).then_some(())
    };
    out.extend(is_negative.then_some(b'-'));
    let ([mut whole, mut fraction], start) = (groups(precision, scale)?, out.len());
    out.push(b'0');
    whole.try_for_each(|digits| write(out, digits))?;
    let zeros = out[start..out.len() - 1].iter().take_while(|digit| **digit == b'0').count();
    out.drain(start..start + zeros);
    out.extend((scale > 0).then_some(b'.'));
    fraction.try_for_each(|digits| write(out, digits))
}
