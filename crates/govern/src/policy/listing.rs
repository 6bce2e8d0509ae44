//! `system.row_policies` and `system.classifications`.

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_catalog::{Family, Object, ObjectId};
use vatn_engine::extend::{Action, Columns, Resource, Rule, Running, Statement, Syntax, SystemTable, boxed};
use vatn_engine::{Outcome, Session};

use super::{Label, Level, RowPolicy};
use crate::directory::Directory;
use crate::sql::read;

pub(super) const TABLES: &[SystemTable] = &[
    ("system.classifications", |session| Box::pin(classifications(session, None))),
    ("system.row_policies", |session| Box::pin(policies(session, None))),
];

pub(super) const GRAMMAR: &[Rule] = &[
    ("SHOW CLASSIFICATIONS", |syntax| boxed(Show { policies: false, on: on(syntax)? })),
    ("SHOW ROW POLICIES", |syntax| boxed(Show { policies: true, on: on(syntax)? })),
];

fn on(syntax: &mut Syntax) -> Result<Option<Vec<String>>> {
    syntax.eat("ON").then(|| syntax.name()).transpose()
}

struct Show {
    policies: bool,
    on: Option<Vec<String>>,
}

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let only = match &self.on {
                Some(name) => Some(session.open_object(Family::Relation, name, Action::Describe).await?.1.id),
                None => None,
            };
            match self.policies {
                true => policies(session, only).await,
                false => classifications(session, only).await,
            }
            .map(Outcome::batch)
        })
    }
}

/// The protected tables that the session may see, and whether it owns each.
async fn protected(
    session: &mut Session,
    directory: &Directory,
    only: Option<ObjectId>,
) -> Result<Vec<(String, Object, bool)>> {
    let mut tables = Vec::new();
    for (name, table) in session.visible_objects().await? {
        if directory.protections.contains_key(&table.id) && only.is_none_or(|only| only == table.id) {
            let owns = session.may(Action::Own, Resource::Object(&table)).await?;
            tables.push((name, table, owns));
        }
    }
    Ok(tables)
}

fn named_in(policy: &RowPolicy, directory: &Directory) -> String {
    Vec::from_iter(policy.to.iter().filter_map(|id| directory.name_of(ObjectId(id.parse().ok()?)))).join(", ")
}

/// Another's policy may quote values of rows that the reader does not see, so only an owner gets those.
async fn policies(session: &mut Session, only: Option<ObjectId>) -> Result<RecordBatch> {
    let (directory, mut rows) = (read(session).await?, Vec::new());
    let reader = crate::authority::reader(session.lake(), session.acts_for()).await?;
    for (name, table, owns) in protected(session, &directory, only).await? {
        let own = directory.protections[&table.id].policies.iter();
        rows.extend(
            own.filter(|policy| owns || reader.is_named_by(policy)).map(|policy| (name.clone(), policy)),
        );
    }
    Columns::of(&rows)
        .text("table_name", |(table, _)| Some(table))
        .text("name", |(_, policy)| Some(&policy.name))
        .text("applies_to", |(_, policy)| Some(named_in(policy, &directory)))
        .text("condition", |(_, policy)| Some(&policy.condition.sql))
        .text("created_by", |(_, policy)| Some(&policy.condition.author))
        .finish()
}

async fn classifications(session: &mut Session, only: Option<ObjectId>) -> Result<RecordBatch> {
    let (directory, mut rows) = (read(session).await?, Vec::new());
    for (name, table, owns) in protected(session, &directory, only).await? {
        let metadata = session.table_of(&table).await?.metadata;
        for (id, label) in directory.protections[&table.id].labels_in(&metadata) {
            let mask = label.mask().map(|mask| mask.shown(owns));
            if label.level > Level::L0 || label.own_mask.is_some() {
                let last = metadata.schemas.iter().rev().find_map(|schema| schema.name_of(id));
                let label = Label { name: last.unwrap_or(label.name), ..label };
                rows.push((name.clone(), metadata.schema().name_of(id), mask, label));
            }
        }
    }
    Columns::of(&rows)
        .text("table_name", |(table, ..)| Some(table))
        .text("column_name", |(_, column, _, label)| Some(column.as_ref().unwrap_or(&label.name)))
        .text("level", |(.., label)| Some(label.level.to_string()))
        .text("mask", |(_, _, mask, _)| mask.as_ref())
        .flag("is_inherited", |(.., label)| Some(label.is_inherited()))
        .flag("is_dropped", |(_, column, ..)| Some(column.is_none()))
        .finish()
}
