//! Claims on background work, so that one server does it at a time.

use sqlx::AnyConnection;
use vatn_base::{Error, ErrorKind, Result};

use crate::Catalog;
use crate::database::database_error;

/// A claim. A commit that carries it lands only if nobody has taken the work over.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub name: String,
    pub fence: i64,
}

/// Who has claimed some work, and until when.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub lease: Lease,
    pub holder: String,
    pub expires_ms: i64,
}

impl Catalog {
    /// The last claim on the work called `name`, even if it has ended.
    pub async fn claim_on(&self, name: &str) -> Result<Option<Claim>> {
        let query = sqlx::query_as("SELECT holder, fence, expires_ms FROM leases WHERE name = $1").bind(name);
        let row = query.fetch_optional(&self.quick).await.map_err(database_error)?;
        let lease = |fence| Lease { name: name.to_owned(), fence };
        Ok(row.map(|(holder, fence, expires_ms)| Claim { lease: lease(fence), holder, expires_ms }))
    }

    /// Takes work from its holder, whose commits fail from then on, unless another has taken it first.
    pub async fn take_over(&self, from: &Lease, holder: &str, expires_ms: i64) -> Result<Option<Lease>> {
        let take = "UPDATE leases SET holder = $1, fence = fence + 1, expires_ms = $2 \
            WHERE name = $3 AND fence = $4";
        let take = sqlx::query(take).bind(holder).bind(expires_ms).bind(&from.name).bind(from.fence);
        let is_taken = take.execute(&self.durable).await.map_err(database_error)?.rows_affected() == 1;
        Ok(is_taken.then(|| Lease { name: from.name.clone(), fence: from.fence + 1 }))
    }

    /// Claims the work called `name`, unless another claim on it still runs.
    pub async fn acquire_lease(
        &self,
        name: &str,
        holder: &str,
        now_ms: i64,
        expires_ms: i64,
    ) -> Result<Option<Lease>> {
        let claim = "INSERT INTO leases VALUES ($1, $2, 1, $4) ON CONFLICT (name) DO UPDATE \
            SET holder = $2, fence = leases.fence + 1, expires_ms = $4 WHERE leases.expires_ms <= $3 RETURNING fence";
        let claim = sqlx::query_scalar(claim).bind(name).bind(holder).bind(now_ms).bind(expires_ms);
        let fence = claim.fetch_all(&self.durable).await.map_err(database_error)?.pop();
        Ok(fence.map(|fence| Lease { name: name.to_owned(), fence }))
    }

    /// Extends a claim, and tells whether it is still the caller's.
    pub async fn renew_lease(&self, lease: &Lease, expires_ms: i64) -> Result<bool> {
        let update = sqlx::query("UPDATE leases SET expires_ms = $1 WHERE name = $2 AND fence = $3");
        let update = update.bind(expires_ms).bind(&lease.name).bind(lease.fence);
        Ok(update.execute(&self.quick).await.map_err(database_error)?.rows_affected() == 1)
    }

    pub async fn release_lease(&self, lease: &Lease) -> Result<()> {
        self.renew_lease(lease, 0).await.map(drop)
    }
}

/// It is an update so that it locks the row: nobody can take over between this and the commit's end.
pub(crate) async fn check_lease(db: &mut AnyConnection, lease: &Lease) -> Result<()> {
    let hold = sqlx::query("UPDATE leases SET fence = $2 WHERE name = $1 AND fence = $2");
    let held = hold.bind(&lease.name).bind(lease.fence).execute(db).await.map_err(database_error)?;
    if held.rows_affected() != 1 {
        return Err(Error::new(ErrorKind::Cancelled, "another server has taken over this work"));
    }
    Ok(())
}
