//! One of a database's tables, for statements.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use futures::StreamExt;
use vatn_base::{Result, quote_name};
use vatn_engine::Rows;
use vatn_engine::extend::{ForeignTable, Running};
use vatn_table::{Field, Schema};

use super::Source;
use super::exec::conformed;
use super::scan::Scan;
use crate::{Column, SourceTable, arrow_schema};

pub(super) struct Table {
    pub(super) source: Source,
    pub(super) table: Arc<SourceTable>,
}

impl ForeignTable for Table {
    fn fields(&self) -> Vec<Field> {
        Schema::new(self.table.columns.iter().map(Column::field).collect()).fields
    }

    fn facts(&self) -> Vec<(String, String)> {
        let table = &self.table;
        let key: Vec<_> = table.key.iter().map(|at| quote_name(&table.columns[*at].name)).collect();
        let own = [
            ("Provider", self.source.driver.names[0].to_owned()),
            ("Type", if table.is_view { "view" } else { "table" }.to_owned()),
            ("Primary key", key.join(", ")),
            ("Comment", table.comment.clone().unwrap_or_default()),
        ];
        let types = table.columns.iter().map(|column| {
            let collation =
                column.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default();
            (
                format!("Source type of {}", quote_name(&column.name)),
                format!("{}{collation}", column.source_type),
            )
        });
        let all = own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(types);
        all.filter(|(_, value)| !value.is_empty()).collect()
    }

    fn provider(&self, zone: &str) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(Scan::of_table(self.source.clone(), self.table.clone(), zone)?))
    }

    fn insert<'a>(&'a self, columns: &'a [usize], rows: Rows) -> Running<'a, u64> {
        Box::pin(async move {
            let columns: Vec<_> = columns.iter().map(|at| self.table.columns[*at].clone()).collect();
            let schema = arrow_schema(&columns)?;
            let rows = rows.map(move |batch| conformed(&batch?, &schema)).boxed();
            self.source.database.insert(&self.table, &columns, rows).await
        })
    }
}
