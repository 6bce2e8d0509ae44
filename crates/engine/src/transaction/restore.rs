//! `RESTORE DATABASE`: every table of a namespace as it was at one moment, in one commit.

use sqlparser::ast;
use vatn_base::{Error, Result};
use vatn_catalog::{Catalog, Kind, Object};
use vatn_table::{MAIN, RefKind, Schema, SnapshotId, SnapshotRef, Table, TableMetadata, Update};

use super::{Listing, OpenTable};
use crate::counted;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed, spell};

pub(crate) const GRAMMAR: &[Rule] =
    &[("RESTORE DATABASE", parse), ("RESTORE SCHEMA", parse), ("RESTORE NAMESPACE", parse)];

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let name = syntax.name()?;
    syntax.expect("TO TIMESTAMP")?;
    syntax.eat("AS OF");
    boxed(Restore { name, time: syntax.expr()? })
}

struct Restore {
    name: Vec<String>,
    time: ast::Expr,
}

impl Statement for Restore {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (path, namespace) = session.open_namespace(&self.name, Action::Own).await?;
            session.transaction.refuse_remote(&namespace, "RESTORE")?;
            let time = session.time_of(session.value_of(&self.time)?)?;
            let too_early =
                || Error::not_found(format!("the namespace {} did not exist at that time", spell(&path)));
            let (catalog, now) = session.transaction.catalog().await?.ok_or_else(too_early)?;
            let past = Listing::new(catalog.all(catalog.commit_at(time).await?.min(now)).await?);
            let (old_path, _) = past
                .of(namespace.kind.family())
                .find(|(_, object)| object.id == namespace.id)
                .ok_or_else(too_early)?;
            let (present, then) =
                (session.transaction.list().await?, past.under(old_path).collect::<Vec<_>>());
            let mut dropped = Vec::new();
            for (name, object) in
                present.under(&path).filter(|(_, object)| then.iter().all(|(_, old)| old.id != object.id))
            {
                session.authorize(Action::Own, Resource::Object(object)).await?;
                session.transaction.drop_object(object, false);
                dropped.push(spell(name));
            }
            for (name, old) in &then {
                let current = present.under(&[]).map(|(_, object)| object).find(|object| object.id == old.id);
                let restored = restore(session, &catalog, old, current).await;
                restored.map_err(|e| {
                    e.context(format!("cannot restore the {} {}", old.kind.as_str(), spell(name)))
                })?;
            }
            if !dropped.is_empty() {
                session.warnings.push(format!(
                    "dropped what was made later, keeping tables' files: {}",
                    dropped.join(", ")
                ));
            }
            let tables = then.iter().filter(|(_, object)| object.kind == Kind::Table).count();
            Ok(Outcome::done(format!("Restored {} in {}", counted(tables as u64, "table"), spell(&path))))
        })
    }
}

async fn restore(
    session: &mut Session,
    catalog: &Catalog,
    old: &Object,
    current: Option<&Object>,
) -> Result<()> {
    if current.is_some_and(|current| current == old) {
        return Ok(());
    }
    let object = match current {
        Some(current) => current.clone(),
        None => catalog.last_state(old.id).await?.unwrap_or_else(|| old.clone()),
    };
    session.authorize(Action::Own, Resource::Object(&object)).await?;
    if crate::external::is_external(old) && !crate::external::is_external(&object) {
        return Err(Error::unsupported(
            "it was an external table then, and has been migrated to Iceberg since",
        )
        .with_hint("restore to a time after the migration, or roll tables back one by one"));
    }
    // The storage that covered an earlier location may be gone, or be another's by now.
    let location = crate::ddl::location::of_namespace(old)?;
    if let Some(location) = location.filter(|_| current.is_none_or(|now| now.properties != old.properties)) {
        session.authorize_location(&location).await?;
    }
    if current.is_none() {
        let garbage = catalog.garbage(session.lake.ambient().now_ms()).await?;
        let purged = Error::not_found("its files were deleted when it was dropped");
        if garbage.iter().any(|garbage| garbage.object == old.id && garbage.files.is_none()) {
            return Err(purged);
        }
        if object.pointer.is_some() {
            session
                .lake
                .storage()
                .head(&session.lake.metadata_location(&object)?)
                .await
                .map_err(|e| purged.because(e))?;
        }
        session.transaction.create(&object, None);
    }
    session.transaction.update(&object, |object| {
        (object.parent, object.name) = (old.parent, old.name.clone());
        // A table's properties tell of its breaks, which have happened, and of its tiers, which hold files.
        if old.kind != Kind::Table {
            object.properties.clone_from(&old.properties);
        }
    });
    if crate::external::is_external(&object) {
        let name = &object.name;
        session
            .warnings
            .push(format!("{name} is an external table: its definition is restored, and not its files"));
    }
    let Some(pointer) = old.pointer.clone().filter(|pointer| Some(pointer) != object.pointer.as_ref()) else {
        return Ok(());
    };
    if old.kind == Kind::View {
        session.lake.storage().head(&session.lake.metadata_location(old)?).await?;
        session.transaction.update(&object, |object| object.pointer = Some(pointer));
        return Ok(());
    }
    // Only the old metadata file knows the partition fields and sort order, and it may be gone.
    let layout = session.lake.load_table(old).await.ok().map(|table| table.metadata);
    let open = OpenTable {
        table: session.transaction.table(&object).await?,
        name: object.name.clone(),
        object,
        branch: MAIN.to_owned(),
    };
    let back = move |table: &Table| {
        updates(
            &table.metadata,
            pointer.snapshot_id.map(SnapshotId),
            pointer.schema_id as i32,
            layout.as_deref(),
        )
    };
    session.transaction.edit(&open, back).await.map(drop)
}

fn updates(
    metadata: &TableMetadata,
    snapshot: Option<SnapshotId>,
    schema_id: i32,
    layout: Option<&TableMetadata>,
) -> Result<Vec<Update>> {
    let mut updates = vec![Update::SetSchema(Schema::clone(metadata.schema_by_id(schema_id)?))];
    if let Some(old) = layout {
        let order = vatn_table::SortOrder { order_id: 0, fields: old.sort_fields().to_vec() };
        updates.extend([Update::SetSpec(old.spec().as_ref().clone()), Update::SetSortOrder(order)]);
        updates.extend(old.external.clone().filter(|_| metadata.external.is_some()).map(Update::SetExternal));
    }
    updates.push(match snapshot {
        None => Update::RemoveRef(MAIN.to_owned()),
        Some(snapshot_id) => {
            let kept =
                metadata.refs.get(MAIN).cloned().unwrap_or(SnapshotRef::new(snapshot_id, RefKind::Branch));
            Update::SetRef(MAIN.to_owned(), SnapshotRef { snapshot_id, ..kept })
        }
    });
    Ok(updates)
}
