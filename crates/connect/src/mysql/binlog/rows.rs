//! Events of rows, gathered into one batch for each table.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use vatn_base::{Error, Result, same_name};

use super::bytes::{Bytes, bit};
use super::image::{self, Image};
use super::layout::Layout;
use super::malformed;
use crate::capture::Changes;
use crate::mysql::builder::{BatchBuilder, Cell};
use crate::{SourceTable, TableName};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Insert,
    Update,
    Delete,
    /// An update that has only the changed parts of a JSON value.
    PartialUpdate,
}

/// One event.
pub(super) struct Rows<'a> {
    pub action: Action,
    pub table_id: u64,
    /// Whether foreign keys were in force.
    pub checks_foreign_keys: bool,
    columns: usize,
    has_all_columns: bool,
    images: Bytes<'a>,
}

impl<'a> Rows<'a> {
    /// `has_extra` is whether the event is of version 2.
    pub fn parse(data: &'a [u8], action: Action, has_extra: bool) -> Option<Self> {
        const NO_FOREIGN_KEY_CHECKS: usize = 2;
        let mut bytes = Bytes(data);
        let (table_id, flags) = (bytes.number(6)? as u64, bytes.number(2)?);
        if has_extra {
            let length = bytes.number(2)?;
            bytes.take(length.checked_sub(2)?)?;
        }
        let columns = bytes.packed()?;
        let mut has_all_columns = true;
        for _ in 0..if matches!(action, Action::Insert | Action::Delete) { 1 } else { 2 } {
            let present = bytes.take(columns.div_ceil(8))?;
            has_all_columns &= (0..columns).all(|column| bit(present, column));
        }
        let checks_foreign_keys = flags & NO_FOREIGN_KEY_CHECKS == 0;
        Some(Self { action, table_id, checks_foreign_keys, columns, has_all_columns, images: bytes })
    }

    /// Refuses an event that does not have whole rows. A session may have settings of its own.
    pub fn check(&self, table: &TableName) -> Result<()> {
        let (what, setting) = match self.action {
            Action::PartialUpdate => ("partial JSON values", "binlog_row_value_options = ''"),
            _ if !self.has_all_columns => ("only some of the columns", "binlog_row_image = 'FULL'"),
            _ => return Ok(()),
        };
        Err(Error::unsupported(format!("the binlog has a change of {table} with {what}")).with_hint(format!(
            "in MySQL: SET PERSIST {setting}, and have the sessions that write connect again; then ALTER \
             PIPE … RESYNC"
        )))
    }

    /// Calls `each` with every row's image, and with the image after it if the event is an update.
    fn visit(
        &self,
        layout: &Layout,
        mut each: impl FnMut(&Image<'a>, &Image<'a>) -> Result<()>,
    ) -> Result<()> {
        let bad = || malformed("row");
        if self.columns != layout.columns.len() || self.columns == 0 {
            return Err(bad());
        }
        let (mut bytes, mut first, mut second) =
            (self.images, Image::with_capacity(self.columns), Image::new());
        while !bytes.is_empty() {
            image::split(&mut bytes, layout, &mut first).ok_or_else(bad)?;
            if self.action == Action::Update {
                image::split(&mut bytes, layout, &mut second).ok_or_else(bad)?;
            }
            each(&first, &second)?;
        }
        Ok(())
    }

    /// Whether an update may have changed one of these columns in any row.
    pub fn changes_any(&self, layout: &Layout, names: &[String]) -> Result<bool> {
        let find = |name: &String| layout.columns.iter().position(|column| same_name(&column.name, name));
        let columns = names.iter().map(find).collect::<Option<Vec<_>>>();
        let Some(columns) = columns.filter(|_| self.has_all_columns && self.action == Action::Update) else {
            return Ok(true);
        };
        let mut changes = false;
        self.visit(layout, |old, new| {
            changes |= columns.iter().any(|column| old[*column] != new[*column]);
            Ok(())
        })?;
        Ok(changes)
    }
}

/// A table's changes under one layout.
pub(super) struct Gathering {
    pub layout: Arc<Layout>,
    table: Arc<SourceTable>,
    /// The positions of the columns that are not omitted.
    decoded: Vec<usize>,
    builder: BatchBuilder,
    deletes: BooleanBufferBuilder,
    moves: Vec<u32>,
    scratch: Vec<u8>,
}

impl Gathering {
    /// `table` has the layout's columns.
    pub fn new(layout: Arc<Layout>, table: Arc<SourceTable>, omitted: &[String]) -> Result<Self> {
        let is_wanted =
            |column: &usize| !omitted.iter().any(|name| same_name(name, &table.columns[*column].name));
        let decoded: Vec<_> = (0..table.columns.len()).filter(is_wanted).collect();
        let columns: Vec<_> = decoded.iter().map(|column| table.columns[*column].clone()).collect();
        let (builder, deletes) = (BatchBuilder::new(&columns)?, BooleanBufferBuilder::new(0));
        Ok(Self { layout, table, decoded, builder, deletes, moves: Vec::new(), scratch: Vec::new() })
    }

    pub fn add(&mut self, rows: &Rows<'_>) -> Result<()> {
        let layout = self.layout.clone();
        let added = rows.visit(&layout, |first, second| {
            if rows.action != Action::Update {
                return self.push(first, rows.action == Action::Delete);
            }
            if layout.key.is_empty() || layout.key.iter().any(|column| first[*column] != second[*column]) {
                self.moves.push(self.builder.rows as u32);
                self.push(first, true)?;
            }
            self.push(second, false)
        });
        added.map_err(|error| error.context(format!("cannot read a change of {}", self.table.name)))
    }

    fn push(&mut self, image: &Image<'_>, deletes: bool) -> Result<()> {
        for (output, column) in self.decoded.iter().enumerate() {
            let cell = match image[*column] {
                Some(stored) => image::cell(&self.layout.columns[*column], stored, &mut self.scratch),
                None => Some(Cell::Null),
            };
            self.builder.push(output, cell.ok_or_else(|| malformed("value"))?)?;
        }
        self.builder.rows += 1;
        self.deletes.append(deletes);
        Ok(())
    }

    /// What has been gathered since the last call, if anything.
    pub fn take(&mut self) -> Result<Option<Changes>> {
        if self.builder.rows == 0 {
            return Ok(None);
        }
        Ok(Some(Changes {
            table: self.table.clone(),
            rows: self.builder.finish()?,
            deletes: Some(self.deletes.finish()).filter(|deletes| deletes.count_set_bits() > 0),
            moves: std::mem::take(&mut self.moves),
            unchanged: Vec::new(),
        }))
    }
}
