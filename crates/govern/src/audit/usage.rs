//! `system.usage`: each day's cost by user and namespace. Others than administrators see their own.

use std::sync::Arc;

use arrow::array::{Date32Array, RecordBatch};
use vatn_base::Result;
use vatn_engine::extend::Columns;
use vatn_engine::{Session, owner_name};

pub(super) async fn table(session: &mut Session) -> Result<RecordBatch> {
    let lake = session.lake().clone();
    lake.flush_audit().await;
    let mut days = match lake.catalog().await? {
        Some(catalog) => catalog.usage().await?,
        None => Vec::new(),
    };
    if !session.is_administrator().await? {
        let own = session.owner().await?;
        days.retain(|day| day.principal == own);
    }
    let shows_bytes = !crate::policy::may_hide_rows(session).await?;
    Columns::of(&days)
        .array("day", Ok(Arc::new(Date32Array::from_iter_values(days.iter().map(|day| day.day as i32)))))
        .text("user", |day| Some(owner_name(&day.principal)))
        .text("namespace", |day| day.namespace.as_ref())
        .long("statements", |day| Some(day.statements))
        .long("failures", |day| Some(day.failures))
        .long("elapsed_ms", |day| Some(day.elapsed_ms))
        .long("bytes_read", |day| shows_bytes.then_some(day.bytes_read))
        .long("rows_written", |day| Some(day.rows_written))
        .finish()
}
