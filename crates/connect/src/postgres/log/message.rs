//! The messages of `pgoutput`, in version 1 of its protocol.

use std::ops::Range;

use vatn_base::Result;

use crate::TableName;
use crate::postgres::wire::{Reader, garbled};

/// A table as it was when the changes that follow were made.
pub(super) struct Announced {
    pub(super) name: TableName,
    /// Whether updates and deletes bring the whole old row.
    pub(super) is_full: bool,
    pub(super) columns: Vec<Announcement>,
}

pub(super) struct Announcement {
    pub(super) name: String,
    /// Its type's OID and modifier.
    pub(super) ty: (u32, i32),
    pub(super) identifies: bool,
}

impl Announced {
    /// Reads what follows the table's OID.
    pub(super) fn read(mut message: Reader<'_>) -> Result<Self> {
        let (name, is_full) = (TableName::new(message.text()?, message.text()?), message.u8()? == b'f');
        let columns = (0..message.u16()?).map(|_| {
            let (identifies, name) = (message.u8()? & 1 != 0, message.text()?.to_owned());
            Ok(Announcement { name, ty: (message.u32()?, message.i32()?), identifies })
        });
        Ok(Self { name, is_full, columns: columns.collect::<Result<_>>()? })
    }
}

/// A value of a row. Its text is named by its place in the message, so that one vector serves every row.
#[derive(Debug, Clone)]
pub(super) enum Cell {
    Null,
    /// A large value that the update did not touch.
    Unchanged,
    Text(Range<usize>),
}

/// Reads a row of `width` values from `reader`, which is the rest of `message`.
pub(super) fn read_row(
    message: &[u8],
    reader: &mut Reader<'_>,
    width: usize,
    cells: &mut Vec<Cell>,
) -> Result<()> {
    if usize::from(reader.u16()?) != width {
        return Err(garbled());
    }
    for _ in 0..width {
        cells.push(match reader.u8()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => {
                let length = reader.value()?.ok_or_else(garbled)?.len();
                let end = message.len() - reader.rest().len();
                Cell::Text(end - length..end)
            }
            _ => return Err(garbled()),
        });
    }
    Ok(())
}
