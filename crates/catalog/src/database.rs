//! Opening the catalog's database, and bringing its format up to date.

use std::path::Path;
use std::sync::Arc;

use sqlx::{Any, AnyConnection, AnyPool, Executor, Transaction};
use vatn_base::{Error, Result};

pub(crate) use crate::backend::database_error;
use crate::backend::{self, Backend};

/// Each takes a lake from the format before it to the next. A released one never changes.
pub(crate) const MIGRATIONS: [&str; 6] = [
    include_str!("../migrations/0001_objects_and_log.sql"),
    include_str!("../migrations/0002_leases_and_runs.sql"),
    include_str!("../migrations/0003_positions_and_pipes.sql"),
    include_str!("../migrations/0004_governance.sql"),
    include_str!("../migrations/0005_pipelines.sql"),
    include_str!("../migrations/0006_console.sql"),
];

/// The lake format that this build writes. It opens this one and all before it.
pub const FORMAT_VERSION: i64 = MIGRATIONS.len() as i64;

/// A lake's catalog. Many processes may have it open at once.
#[derive(Clone)]
pub struct Catalog {
    /// For reads, and for pins, which need not survive a power cut.
    pub(crate) quick: AnyPool,
    /// For commits, which reach the disk before they return.
    pub(crate) durable: AnyPool,
    pub(crate) backend: Backend,
    here: Arc<str>,
    address: Arc<str>,
}

impl std::fmt::Debug for Catalog {
    /// The pools would show the password.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Catalog").field(&self.address).finish()
    }
}

fn check_format(version: i64) -> Result<i64> {
    if version > FORMAT_VERSION {
        return Err(Error::unsupported(format!(
            "the lake has format {version}, which is newer than this vatn"
        ))
        .because(format!("this vatn opens formats up to {FORMAT_VERSION}, and has changed nothing"))
        .with_hint("upgrade vatn"));
    }
    Ok(version)
}

pub(crate) fn check_not_moved(moved_to: Option<String>) -> Result<()> {
    let Some(address) = moved_to else { return Ok(()) };
    let hint = match address.contains("://") {
        true => "set VATN_CATALOG_URL to that database, and start again",
        false => "use that lake folder without VATN_CATALOG_URL or catalog_url, and start again",
    };
    Err(Error::invalid(format!("the lake's catalog has moved to {address}")).with_hint(hint))
}

impl Catalog {
    /// Opens the SQLite catalog at `path`, creating or migrating it if need be. `here` names where it is.
    pub async fn open(path: &Path, here: &str) -> Result<Self> {
        let [quick, durable] = backend::sqlite_pools(path)?;
        let address = path.to_string_lossy().into();
        Self { quick, durable, backend: Backend::Sqlite, here: here.into(), address }.prepared().await
    }

    /// Opens the catalog in a PostgreSQL database, making or migrating its tables if need be.
    pub async fn connect(url: &str) -> Result<Self> {
        let address = backend::shown(url);
        let connected = async {
            let [quick, durable] = backend::postgres_pools(url).await?;
            let (here, address) = (backend::postgres_identity(&quick).await?.into(), address.as_str().into());
            Self { quick, durable, backend: Backend::Postgres, here, address }.prepared().await
        };
        connected.await.map_err(|e| e.context(format!("cannot open the catalog {address}")))
    }

    async fn prepared(self) -> Result<Self> {
        let prepared = async {
            let version = self.format(&mut *self.quick.acquire().await.map_err(database_error)?).await?;
            if version < FORMAT_VERSION { self.migrate().await } else { Ok(()) }
        };
        if let Err(error) = prepared.await {
            self.close().await;
            return Err(error);
        }
        Ok(self)
    }

    async fn format(&self, db: &mut AnyConnection) -> Result<i64> {
        if !self.backend.has_tables(db).await? {
            return Ok(0);
        }
        let version = sqlx::query_scalar("SELECT format_version FROM lake").fetch_one(db).await;
        check_format(version.map_err(database_error)?)
    }

    async fn migrate(&self) -> Result<()> {
        let mut transaction = self.backend.begin_migration(&self.durable).await?;
        let found = self.format(&mut transaction).await?;
        for migration in &MIGRATIONS[found.max(0) as usize..] {
            transaction.execute(*migration).await.map_err(database_error)?;
        }
        let stamp =
            "UPDATE lake SET format_version = $1, place = CASE WHEN place = '' THEN $2 ELSE place END";
        let stamp = sqlx::query(stamp).bind(FORMAT_VERSION).bind(self.here());
        stamp.execute(&mut *transaction).await.map_err(database_error)?;
        transaction.commit().await.map_err(database_error)
    }

    /// Starts a write, and waits until it is the only one. Also gives where the catalog has moved, if it has.
    pub(crate) async fn lock_even_if_moved(&self) -> Result<(Transaction<'static, Any>, Option<String>)> {
        let mut transaction = self.durable.begin().await.map_err(database_error)?;
        let locking = sqlx::query_as("UPDATE lake SET id = 1 RETURNING format_version, moved_to");
        let row = locking.fetch_all(&mut *transaction).await.map_err(database_error)?.pop();
        let (version, moved_to) = row.unwrap_or((0, None));
        // A newer vatn may have migrated the lake since this one opened it.
        check_format(version).map(|_| (transaction, moved_to))
    }

    pub(crate) async fn lock(&self) -> Result<Transaction<'static, Any>> {
        let (transaction, moved_to) = self.lock_even_if_moved().await?;
        check_not_moved(moved_to).map(|()| transaction)
    }

    /// The file's path or the database's URL, without any secret.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// What tells this catalog from a copy of it.
    pub fn here(&self) -> &str {
        &self.here
    }

    /// What [`here`](Self::here) was when the catalog last owned its tables.
    pub async fn place(&self) -> Result<String> {
        sqlx::query_scalar("SELECT place FROM lake").fetch_one(&self.quick).await.map_err(database_error)
    }

    /// Makes this catalog, and no copy of it, the owner of its tables.
    pub async fn claim(&self) -> Result<()> {
        let update = sqlx::query("UPDATE lake SET place = $1").bind(self.here());
        update.execute(&self.durable).await.map(drop).map_err(database_error)
    }

    /// The time by the database server's clock. SQLite has none of its own.
    pub async fn clock_ms(&self) -> Result<Option<i64>> {
        if self.backend == Backend::Sqlite {
            return Ok(None);
        }
        let now = sqlx::query_scalar("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint");
        now.fetch_one(&self.quick).await.map(Some).map_err(database_error)
    }

    pub async fn close(&self) {
        self.durable.close().await;
        self.quick.close().await;
    }
}
