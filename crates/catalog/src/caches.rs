//! When every data cache of the lake must last have been emptied.

use vatn_base::Result;

use crate::Catalog;
use crate::database::database_error;

impl Catalog {
    /// 0 if never.
    pub async fn caches_emptied_ms(&self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT coalesce(max(time_ms), 0) FROM cache_clearings");
        query.fetch_one(&self.quick).await.map_err(database_error)
    }

    /// Asks for it again, and gives a time that is later than any before, whatever the clock says.
    pub async fn empty_caches(&self, now_ms: i64) -> Result<i64> {
        let mut transaction = self.lock().await?;
        let last = sqlx::query_scalar("SELECT coalesce(max(time_ms), 0) FROM cache_clearings");
        let last: i64 = last.fetch_one(&mut *transaction).await.map_err(database_error)?;
        let time_ms = now_ms.max(last + 1);
        sqlx::query("DELETE FROM cache_clearings")
            .execute(&mut *transaction)
            .await
            .map_err(database_error)?;
        let insert = sqlx::query("INSERT INTO cache_clearings (time_ms) VALUES ($1)").bind(time_ms);
        insert.execute(&mut *transaction).await.map_err(database_error)?;
        transaction.commit().await.map(|()| time_ms).map_err(database_error)
    }
}
