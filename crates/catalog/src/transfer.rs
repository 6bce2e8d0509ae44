//! Moving a lake's state from one database to another.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Executor, Row};
use vatn_base::{Error, Result};

use crate::database::{MIGRATIONS, database_error};
use crate::{Catalog, Object};

const ROWS_PER_INSERT: usize = 200;
/// The columns that hold a path, which is relative in one kind of catalog and absolute in the other.
const PATHS: [&str; 2] = ["home", "metadata_file"];

type Respell<'a> = &'a (dyn Fn(&str) -> String + Sync);

fn tables() -> impl Iterator<Item = &'static str> {
    let lines = MIGRATIONS.iter().flat_map(|migration| migration.lines());
    lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next())
}

impl Catalog {
    /// Copies everything to `target` and retires this catalog, holding off commits meanwhile. Each stored
    /// path goes through `respell`. Returns the number of rows.
    ///
    /// The copy lands first. If the retirement is then lost, this catalog is still whole and in use, and
    /// moving again replaces the copy.
    pub async fn move_to(&self, target: &Self, respell: Respell<'_>) -> Result<u64> {
        if self.here() == target.here() {
            return Err(Error::invalid(format!("the catalog is in {} already", target.address())));
        }
        let mut from = self.lock().await?;
        if self.backend == crate::backend::Backend::Postgres {
            // It rests while the target is written to.
            let patience = "SET LOCAL idle_in_transaction_session_timeout = 600000";
            from.execute(patience).await.map_err(database_error)?;
        }
        let (mut to, retired) = target.lock_even_if_moved().await?;
        let latest = sqlx::query_as("SELECT number, id FROM commits ORDER BY number DESC LIMIT 1");
        let (number, id): (i64, String) = latest.fetch_one(&mut *to).await.map_err(database_error)?;
        let known = sqlx::query("SELECT 1 FROM commits WHERE id = $1").bind(id).fetch_optional(&mut *from);
        if known.await.map_err(database_error)?.is_none() && number > 0 && retired.is_none() {
            return Err(Error::already_exists(format!("{} holds another lake", target.address()))
                .with_hint("choose an empty database"));
        }
        let mut rows = 0;
        for table in tables() {
            let columns = self.backend.columns(&mut from, table).await?;
            rows += copy(&mut from, &mut to, table, &columns, respell).await.map_err(database_error)?;
        }
        let finish = async {
            sqlx::query("UPDATE lake SET place = $1").bind(target.here()).execute(&mut *to).await?;
            sqlx::query("UPDATE lake SET moved_to = $1").bind(target.address()).execute(&mut *from).await?;
            to.commit().await?;
            from.commit().await
        };
        finish.await.map(|()| rows).map_err(database_error)
    }
}

fn respell_properties(text: &str, respell: Respell<'_>) -> sqlx::Result<String> {
    if !text.contains(Object::PATH_PREFIX) {
        return Ok(text.to_owned());
    }
    let mut properties: BTreeMap<String, String> =
        serde_json::from_str(text).map_err(|e| sqlx::Error::Decode(e.into()))?;
    for (_, path) in properties.iter_mut().filter(|(name, _)| name.starts_with(Object::PATH_PREFIX)) {
        *path = respell(path);
    }
    Ok(serde_json::Value::from_iter(properties).to_string())
}

async fn copy(
    from: &mut AnyConnection,
    to: &mut AnyConnection,
    table: &str,
    columns: &[(String, bool)],
    respell: Respell<'_>,
) -> sqlx::Result<u64> {
    to.execute(format!("DELETE FROM {table}").as_str()).await?;
    let names = columns.iter().map(|(name, _)| format!("\"{name}\"")).collect::<Vec<_>>().join(", ");
    let select = format!("SELECT {names} FROM {table}");
    let (mut chunks, mut count) = (from.fetch(select.as_str()).try_chunks(ROWS_PER_INSERT).boxed(), 0);
    while let Some(rows) = chunks.next().await {
        let rows: Vec<AnyRow> = rows.map_err(|failed| failed.1)?;
        let places = |row: usize| {
            let places: Vec<_> =
                (1..=columns.len()).map(|at| format!("${}", row * columns.len() + at)).collect();
            format!("({})", places.join(", "))
        };
        let places: Vec<_> = (0..rows.len()).map(places).collect();
        let sql = format!("INSERT INTO {table} ({names}) VALUES {}", places.join(", "));
        let mut insert = sqlx::query(&sql);
        for row in &rows {
            for (at, (name, is_text)) in columns.iter().enumerate() {
                insert = match is_text {
                    false => insert.bind(row.try_get::<Option<i64>, _>(at)?),
                    true if PATHS.contains(&name.as_str()) => {
                        insert.bind(row.try_get::<Option<&str>, _>(at)?.map(respell))
                    }
                    true if table == "object_versions" && name == "properties" => {
                        insert.bind(respell_properties(row.try_get::<&str, _>(at)?, respell)?)
                    }
                    true => insert.bind(row.try_get::<Option<String>, _>(at)?),
                };
            }
        }
        count += insert.execute(&mut *to).await?.rows_affected();
    }
    Ok(count)
}
