//! Moving the catalog between SQLite and PostgreSQL.

use vatn_base::{Result, same_name};
use vatn_catalog::Catalog;
use vatn_storage::Location;

use super::{CATALOG_FILE, Lake};

impl Lake {
    /// Moves the catalog to a PostgreSQL URL, or with `sqlite` to the lake folder, and says what to do next.
    pub(crate) async fn move_catalog(&self, to: &str) -> Result<String> {
        let (source, root) = (self.create_catalog().await?, &self.0.root);
        let to_sqlite = same_name(to, "sqlite");
        let target = if to_sqlite {
            self.write_config().await?;
            Catalog::open(&self.0.folder.join(CATALOG_FILE), root.as_str()).await?
        } else {
            Catalog::connect(to).await?
        };
        let respell = |stored: &str| match self.locate(stored) {
            Ok(location) if to_sqlite => location.relative_to(root).unwrap_or(location.as_str()).to_owned(),
            located => located.map_or_else(|_| stored.to_owned(), <Location as Into<String>>::into),
        };
        self.flush_audit().await;
        let moved = source.move_to(&target, &respell).await;
        if moved.is_err() || self.0.journal.moved_to.set(target.clone()).is_err() {
            target.close().await;
        }
        moved?;
        let next = match to_sqlite {
            true => "unset VATN_CATALOG_URL, or remove catalog_url from vatn.toml",
            false => "set VATN_CATALOG_URL to it, or catalog_url in vatn.toml",
        };
        Ok(format!("Moved the catalog to {}. Now {next}, and restart any server", target.address()))
    }
}
