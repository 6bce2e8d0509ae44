//! Row policies and classifications.
//!
//! All of one table's are one record in the directory, which a statement has read in any case, and they name
//! columns by field id. `guard` turns them into what binds one principal, and the engine enforces that.

mod classify;
mod commits;
mod explain;
mod guard;
mod inherit;
mod label;
mod listing;
mod rows;
mod twin;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_engine::extend::{Action, Formula};
use vatn_engine::{Extensions, Session};
use vatn_table::FieldId;

pub(crate) use classify::classify;
pub(crate) use guard::{Reader, may_hide_rows, read_at};
pub(crate) use inherit::{Derivation, pass_on};
pub(crate) use label::{Label, Level, labels};

use crate::directory::{Directory, property};

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend([classify::GRAMMAR, explain::GRAMMAR, listing::GRAMMAR, rows::GRAMMAR]);
    extensions.system_tables.push(listing::TABLES);
    extensions.twin_protector = Some(twin::protect);
    extensions.commit_guards.push(Arc::new(commits::Protected));
}

/// The property of a record that holds its [`Protection`].
const RULES: &str = "rules";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RowPolicy {
    pub(crate) name: String,
    /// The ids of users and roles.
    pub(crate) to: Vec<String>,
    pub(crate) condition: Formula,
}

/// What protects one table. Its JSON is part of the lake format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Protection {
    pub(crate) policies: Vec<RowPolicy>,
    /// Those of dropped columns stay, for the sake of old snapshots.
    pub(crate) labels: BTreeMap<FieldId, Label>,
    /// A record that cannot be read shows no row to anybody but administrators.
    #[serde(skip)]
    pub(crate) is_damaged: bool,
    #[serde(skip)]
    record: Option<Object>,
}

impl Protection {
    /// The table that a record is for, and what it says.
    pub(crate) fn of_record(record: &Object) -> Option<(ObjectId, Self)> {
        let read = property(record, RULES).and_then(|rules| serde_json::from_str(rules).ok());
        let own = read.unwrap_or(Self { is_damaged: true, ..Self::default() });
        Some((ObjectId(record.name.parse().ok()?), Self { record: Some(record.clone()), ..own }))
    }

    /// A copy to change and then [`stage`](Self::stage).
    fn of(directory: &Directory, table: ObjectId) -> Self {
        directory.protections.get(&table).cloned().unwrap_or_default()
    }

    /// The directory must have been read to be changed.
    fn stage(&self, session: &mut Session, table: ObjectId) -> Result<()> {
        let rules =
            serde_json::to_string(self).map_err(|e| Error::internal("cannot store a policy").because(e))?;
        let properties = BTreeMap::from([(RULES.to_owned(), rules)]);
        match &self.record {
            _ if self.is_damaged => return Err(Error::corrupt("the table's policies cannot be read")),
            Some(record) if self.policies.is_empty() && self.labels.is_empty() => session.stage_drop(record),
            Some(record) => session.stage_properties(record, properties),
            None => crate::sql::create(session, Kind::Protection, &table.to_string(), properties),
        }
        Ok(())
    }
}

/// A table of the lake that the session owns, to protect it.
async fn own_table(session: &mut Session, name: &[String]) -> Result<(String, Object)> {
    let (name, table) = session.open_object(Family::Relation, name, Action::Own).await?;
    if table.kind != Kind::Table {
        return Err(Error::unsupported(format!(
            "a policy or classification on the view {name} is not supported"
        ))
        .with_hint("put it on the tables that the view reads: a view applies its reader's policies"));
    }
    Ok((name, table))
}
