//! What the directory's policies come to for one principal.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use vatn_base::Result;
use vatn_catalog::{Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{Cover, Limits, PlanGuard, Restriction, SetAside, Standing};
use vatn_table::{FieldId, TableMetadata};

use super::{Level, RowPolicy};
use crate::directory::{ADMIN_ID, Directory};

pub(crate) struct Reader {
    pub(crate) directory: Arc<Directory>,
    /// The user, and all its roles.
    pub(crate) grantees: BTreeSet<ObjectId>,
    pub(crate) clearance: Level,
    pub(crate) now_ms: i64,
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("clearance", &self.clearance).finish_non_exhaustive()
    }
}

impl Reader {
    pub(crate) fn new(directory: Arc<Directory>, grantees: BTreeSet<ObjectId>, now_ms: i64) -> Self {
        Self { clearance: directory.clearance_of(&grantees), directory, grantees, now_ms }
    }

    pub(super) fn is_named_by(&self, policy: &RowPolicy) -> bool {
        policy.to.iter().any(|id| id.parse().is_ok_and(|id| self.grantees.contains(&ObjectId(id))))
    }

    /// The policies of which a row must pass one, or `None` if every row shows.
    pub(super) fn policies(&self, table: ObjectId, standing: Standing) -> Option<Vec<&RowPolicy>> {
        let protection = self.directory.protections.get(&table)?;
        if !protection.is_damaged && (standing.owns || protection.policies.is_empty()) {
            return None;
        }
        let own: Vec<_> = protection.policies.iter().filter(|policy| self.is_named_by(policy)).collect();
        own.iter().all(|policy| !policy.condition.sql.eq_ignore_ascii_case("true")).then_some(own)
    }

    /// The columns that it may select, if it has grants on some columns alone.
    fn columns(&self, table: ObjectId, standing: Standing) -> Option<BTreeSet<FieldId>> {
        let grants = self.directory.column_grants.get(&table).filter(|_| !standing.selects)?;
        let own = grants.iter().filter(|grant| self.grantees.contains(&grant.grantee));
        let held = own.filter(|grant| self.directory.holds(grant, self.now_ms));
        Some(BTreeSet::from_iter(held.filter_map(|grant| grant.column))).filter(|columns| !columns.is_empty())
    }
}

impl PlanGuard for Reader {
    fn limits(&self, table: &Object, standing: Standing) -> Limits {
        let mut labels =
            self.directory.protections.get(&table.id).into_iter().flat_map(|own| own.labels.values());
        Limits {
            rows: self.policies(table.id, standing).is_some(),
            masks: labels.any(|label| label.level > self.clearance),
            columns: self.columns(table.id, standing).is_some(),
            copies: false,
        }
    }

    fn restriction(&self, table: &Object, standing: Standing, metadata: &TableMetadata) -> Restriction {
        let labels = self.directory.protections.get(&table.id).map(|own| own.labels_in(metadata));
        let classified = labels.into_iter().flatten().filter(|(_, label)| label.level > Level::L0);
        let (above, cleared): (Vec<_>, Vec<_>) =
            classified.partition(|(_, label)| label.level > self.clearance);
        let covers = above.into_iter().map(|(id, label)| {
            let field = metadata.schemas.iter().rev().find_map(|schema| schema.field(id));
            let mask = label.mask().filter(|mask| field.is_some_and(|field| mask.fits(&field.ty)));
            let refusal = || {
                let (level, clearance) = (label.level, self.clearance);
                Cover::Refusal(format!(
                    "it is classified {level}, above the clearance {clearance}, and has no mask"
                ))
            };
            (id, mask.map_or_else(refusal, |mask| mask.cover(&self.directory)))
        });
        let conditions =
            |any: Vec<&RowPolicy>| any.into_iter().map(|policy| policy.condition.clone()).collect();
        Restriction {
            rows: self.policies(table.id, standing).map(conditions),
            covers: covers.collect(),
            cleared: cleared.into_iter().map(|(id, _)| id).collect(),
            granted: self.columns(table.id, standing),
        }
    }
}

/// Whether a row policy may bind the session. The bytes that its scans read then tell which files hold a value.
pub(crate) async fn may_hide_rows(session: &mut Session) -> Result<bool> {
    let reader = crate::authority::reader(session.lake(), session.acts_for()).await?;
    let standing = Standing { owns: reader.grantees.contains(&ADMIN_ID), selects: true };
    Ok(reader.directory.protections.keys().any(|table| reader.policies(*table, standing).is_some()))
}

/// Has the rest of the statement read as if the principal's clearance were at most `level`.
pub(crate) async fn read_at(session: &mut Session, level: Level) -> Result<SetAside> {
    let reader = crate::authority::reader(session.lake(), session.acts_for()).await?;
    session.read_under(Arc::new(Reader { clearance: reader.clearance.min(level), ..reader })).await
}
