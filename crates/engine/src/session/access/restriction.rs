//! What policies keep from a principal who may use a table: rows, values and whole columns.
//!
//! A [`PlanGuard`] says what they are, and `scan::Guarded` enforces them. Whatever does not go through that
//! scan declares [`Action::Read`], which a restricted principal is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_catalog::{Kind, Object};
use vatn_table::{FieldId, TableMetadata};

use super::{Action, Principal, Privilege, Rights};
use crate::session::Session;
use crate::transaction::is_temporary;

/// How a principal stands to a table, by grants alone.
#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub owns: bool,
    /// Whether it may select every column.
    pub selects: bool,
}

/// The kinds of restriction that bind a principal on a table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// A row policy.
    pub rows: bool,
    /// A column above its clearance, be it one that only old snapshots have.
    pub masks: bool,
    /// Grants on some columns alone.
    pub columns: bool,
    /// Any of these on another table whose rows it holds whole, as a rejects table does.
    pub copies: bool,
}

impl Limits {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// An expression over a table's row, whose names keep their meaning through renames. It is stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formula {
    pub sql: String,
    /// The name that it has for the table.
    pub alias: String,
    /// The top-level columns that it reads, by the names that it has for them.
    pub columns: BTreeMap<String, FieldId>,
    pub tables: Vec<Lookup>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<crate::query::KeptFunction>,
    /// The time zone in which it was written, since a reader can choose their own.
    pub zone: String,
    /// The user with whose rights its subqueries run.
    pub author: String,
}

/// A table that a formula's subquery reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub name: Vec<String>,
    pub id: String,
    pub columns: BTreeMap<String, FieldId>,
}

pub type MaskFunction = Arc<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

/// What a reader gets in place of a column's values.
#[derive(Clone)]
pub enum Cover {
    /// Nothing: the statement is refused, for this reason.
    Refusal(String),
    /// A named function from values to values of the same type, and the text from which
    /// [`Extensions::masks`](crate::Extensions::masks) makes it again.
    Function(String, MaskFunction, String),
    Formula(Formula),
}

/// What a principal gets of a table.
#[derive(Clone, Default)]
pub struct Restriction {
    /// A row shows if any of these holds, so with none, no row does. `None` shows every row.
    pub rows: Option<Vec<Formula>>,
    /// For columns at any depth, of any of the table's schemas.
    pub covers: BTreeMap<FieldId, Cover>,
    /// The classified columns that it gets as they are stored.
    pub cleared: BTreeSet<FieldId>,
    /// The only top-level columns that it may select, unless it may select all.
    pub granted: Option<BTreeSet<FieldId>>,
}

/// Knows one principal's policies at the latest commit, and answers from memory.
pub trait PlanGuard: fmt::Debug + Send + Sync {
    fn limits(&self, table: &Object, standing: Standing) -> Limits;

    /// Asked only of a table that has limits.
    fn restriction(&self, table: &Object, standing: Standing, metadata: &TableMetadata) -> Restriction;
}

/// The rights that a statement has set aside for a while.
pub struct SetAside(Option<Arc<Rights>>);

impl SetAside {
    pub(super) fn of(rights: Arc<Rights>) -> Self {
        Self(Some(rights))
    }
}

impl Session {
    pub(super) async fn standing(&mut self, table: &Object) -> Result<Standing> {
        if let Some(standing) = self.transaction.learnt.standings.get(&table.id) {
            return Ok(*standing);
        }
        let rights = self.rights().await?;
        let standing = match rights.administrator {
            true => Standing { owns: true, selects: true },
            false => self.lineage(table).await?.standing(&rights),
        };
        self.transaction.learnt.standings.insert(table.id, standing);
        Ok(standing)
    }

    pub async fn limits_on(&mut self, table: &Object) -> Result<Limits> {
        match self.rights().await?.guard.clone() {
            Some(guard) if table.kind == Kind::Table && !is_temporary(table) => {
                let mut limits = guard.limits(table, self.standing(table).await?);
                for original in self.originals_of(table).await? {
                    limits.copies |= guard.limits(&original, self.standing(&original).await?).any();
                }
                Ok(limits)
            }
            _ => Ok(Limits::default()),
        }
    }

    /// `None` if the principal gets the table as it is stored.
    pub async fn restriction_on(
        &mut self,
        table: &Object,
        metadata: &TableMetadata,
    ) -> Result<Option<Restriction>> {
        match self.rights().await?.guard.clone() {
            Some(guard) if self.limits_on(table).await?.any() => {
                Ok(Some(guard.restriction(table, self.standing(table).await?, metadata)))
            }
            _ => Ok(None),
        }
    }

    /// Gives the running statement an administrator's rights, for work that vatn does for its own sake, such as
    /// a check. What that reads must not reach the user. [`read_as`](Self::read_as) ends it.
    pub fn read_raw(&mut self) -> SetAside {
        self.read_as(SetAside(Some(Arc::new(Rights::of_admin()))))
    }

    /// Has the rest of the statement read under other policies, and with the same grants.
    pub async fn read_under(&mut self, guard: Arc<dyn PlanGuard>) -> Result<SetAside> {
        let rights = Rights { guard: Some(guard), ..Rights::clone(&*self.rights().await?) };
        Ok(self.read_as(SetAside(Some(Arc::new(rights)))))
    }

    /// Has the rest of the statement judged by another user's rights. The caller has authorized that.
    pub async fn act_as(&mut self, user: &str) -> Result<SetAside> {
        let rights = self.rights_of(&Principal::named(user)).await?;
        Ok(self.read_as(SetAside(Some(Arc::new(rights)))))
    }

    /// Refuses work that puts whole rows in the place of others, if some of their values may be masks.
    pub(crate) async fn refuse_under_masks(&mut self, table: &Object, work: &str) -> Result<()> {
        if !self.limits_on(table).await?.masks {
            return Ok(());
        }
        let (who, name) = (&self.principal, self.full_name(table));
        Err(Error::denied(format!("a column's classification keeps {who} from {work} the table {name}"))
            .because("it could put masks in the place of values")
            .with_hint("UPDATE or MERGE the columns that you see as they are"))
    }

    pub fn read_as(&mut self, rights: SetAside) -> SetAside {
        self.transaction.learnt.standings.clear();
        SetAside(std::mem::replace(&mut self.transaction.learnt.rights, rights.0))
    }

    /// Why policies keep the principal from an action that its grants allow, if they do.
    pub(super) async fn refusal_by_policy(
        &mut self,
        action: Action,
        table: &Object,
    ) -> Result<Option<Error>> {
        let limits = self.limits_on(table).await?;
        let (what, hint) = match action {
            _ if !limits.any() => return Ok(None),
            Action::Read | Action::Query | Action::Delete | Action::Update if limits.copies => {
                ("the rows of", "they are those of a table on which you are restricted, whole")
            }
            Action::Read => (
                "the files, metadata or statistics of",
                "query it with SQL or Flight SQL, which apply the policies",
            ),
            Action::Delete | Action::Update if limits.rows => (
                "emptying, overwriting or upserting into",
                "use DELETE, UPDATE or MERGE in SQL or Flight SQL, which touch only the rows that you see",
            ),
            Action::Write => ("the files or history of", "change its rows with SQL or Flight SQL"),
            // An owner can lift the restriction in any case.
            Action::Alter | Action::Drop if !self.standing(table).await?.owns => {
                ("altering or dropping", "its owner or an administrator can make them")
            }
            _ => return Ok(None),
        };
        let why = match limits {
            Limits { rows: true, .. } => "a row policy",
            Limits { masks: true, .. } => "a column's classification",
            Limits { columns: true, .. } => "a grant on some columns",
            _ => "another table's protection",
        };
        let (who, name) = (&self.principal, self.full_name(table));
        let refusal = format!("{why} keeps {who} from {what} the table {name}; {hint}");
        Ok(Some(Error::denied(refusal).with_hint(format!("EXPLAIN ACCESS ON {name} tells more"))))
    }
}

impl super::lineage::Lineage {
    pub(super) fn standing(&self, rights: &Rights) -> Standing {
        let owns = self.is_owned(rights);
        Standing { owns, selects: owns || self.grants(rights, Privilege::Select) }
    }
}
