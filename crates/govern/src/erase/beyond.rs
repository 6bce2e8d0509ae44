//! What an erasure cannot reach, and can only name.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray};
use futures::TryStreamExt;
use vatn_base::Result;
use vatn_catalog::{CommitNumber, Dataset, Family, Kind, ObjectId};
use vatn_engine::extend::{Action, Resource};
use vatn_engine::{Outcome, Session};

use super::related::{Holder, tables};
use super::report::Report;
use super::values::Values;

/// Reports a dropped table whose files are still there.
pub(super) async fn dropped(session: &mut Session, id: ObjectId, report: &mut Report) -> Result<()> {
    let lake = session.lake().clone();
    let table =
        lake.create_catalog().await?.last_state(id).await?.filter(|object| object.kind == Kind::Table);
    let Some(table) = table else { return Ok(()) };
    let Ok(files) = lake.load_table(&table).await else { return Ok(()) };
    if !files.paths.list(lake.storage()).await?.is_empty() {
        let holder = Holder::new(session, table, "dropped table", Vec::new()).await?;
        let place = match session.may(Action::Own, Resource::Object(&holder.table)).await? {
            true => format!(
                " in {}",
                Vec::from_iter(files.paths.folders().iter().map(ToString::to_string)).join(" and ")
            ),
            false => String::new(),
        };
        report.unreached(
            &holder.name,
            holder.kind,
            &format!("its files are still there{place}: delete them, or restore it and erase"),
        );
    }
    Ok(())
}

/// Reports dropped tables that had the same names or were made from these, and what lineage knows of copies outside the lake's tables.
pub(super) async fn out_of_reach(
    session: &mut Session,
    holders: &[Holder],
    report: &mut Report,
) -> Result<()> {
    let (lake, living, mut gone) = (session.lake().clone(), tables(session).await?, BTreeSet::new());
    let (catalog, mut outside) = (lake.create_catalog().await?, BTreeMap::new());
    for holder in holders {
        gone.extend(catalog.dropped_tables(holder.table.parent, &holder.table.name).await?);
        let dataset = Dataset::Object(holder.table.id);
        for link in catalog.links_into(&dataset).await? {
            outside.entry(link.source).or_insert_with(|| format!("{} has been loaded from it", holder.name));
        }
        for target in catalog.made_from(&dataset).await? {
            gone.extend(target.object().filter(|id| !living.contains_key(id)));
            outside
                .entry(target)
                .or_insert_with(|| format!("rows of {} have been written to it", holder.name));
        }
    }
    for id in gone {
        dropped(session, id, report).await?;
    }
    let (sees_all, catalogs) =
        (session.is_administrator().await?, session.objects_of(Family::Catalog).await?);
    let mut lines = BTreeSet::new();
    for (dataset, detail) in outside {
        let name = match dataset {
            Dataset::Object(_) => continue,
            _ if !sees_all => "(a place that lineage shows to those who may see it)".to_owned(),
            Dataset::Outside { namespace, name } if namespace == "file" => name,
            Dataset::Outside { namespace, name } => format!("{namespace}/{name}"),
            Dataset::Attached { catalog, name } => {
                let catalog = catalogs.iter().find(|known| known.id == catalog);
                catalog.map_or_else(|| name.clone(), |catalog| format!("{}.{name}", catalog.name))
            }
        };
        lines.insert((name, detail));
    }
    lines.iter().for_each(|(name, detail)| report.unsearched(name, "outside", detail));
    if !session.objects_of(Family::Volume).await?.is_empty() {
        report.unsearched("volumes", "outside", "their files are users' own, and vatn does not edit them");
    }
    if !session.objects_of(Family::AlertChannel).await?.is_empty() {
        report.unsearched("alerts", "outside", "the messages that they have sent are their receivers'");
    }
    let rest = "backups, a bucket's old versions, servers' logs, the data caches of processes that are not running, clients' copies, and what running sessions and pipes have in memory or in temporary tables";
    report.unsearched("other copies", "outside", rest);
    Ok(())
}

/// Reports the other tables over the folder that a table was migrated from: its backup, its source, and snapshots.
pub(super) async fn sharers(session: &mut Session, holders: &[Holder], report: &mut Report) -> Result<()> {
    let (lake, mut others) = (session.lake().clone(), Vec::from_iter(tables(session).await?.into_values()));
    others.retain(|table| holders.iter().all(|holder| holder.table.id != table.id));
    others.sort_by_key(|table| table.name.clone());
    for holder in holders {
        let Some(folder) = lake.source_location(&holder.table)? else { continue };
        let detail = format!(
            "it reads the files that {} was made over, and deleting one breaks it: remove the rows there too, or drop it",
            holder.name
        );
        for table in &others {
            // One whose folder cannot be found must not stop the erasure.
            let Ok(Some(own)) = lake.source_location(table) else { continue };
            if own.is_within(&folder) || folder.is_within(&own) {
                let other =
                    Holder::new(session, table.clone(), "table over the same files", Vec::new()).await?;
                report.unreached(&other.name, other.kind, &detail);
            }
        }
    }
    Ok(())
}

/// Reports the views whose query has a key in it.
pub(super) async fn views(session: &mut Session, values: &Values, report: &mut Report) -> Result<()> {
    let sql = "SELECT table_schema, table_name, view_definition FROM lake.information_schema.views";
    let Outcome::Rows(mut rows) = session.execute_within(sql).await? else { return Ok(()) };
    while let Some(views) = rows.try_next().await? {
        let [namespace, name, query] = [0, 1, 2].map(|column| views.column(column).as_string::<i32>());
        let holds = |query: &str| values.has_distinctive(query) && values.has_key([query.as_bytes()]);
        for row in (0..views.num_rows()).filter(|row| query.is_valid(*row) && holds(query.value(*row))) {
            let name = format!("{}.{}", namespace.value(row), name.value(row));
            report.unreached(&name, "view", "the key is in its query: drop it, which deletes its versions");
        }
    }
    Ok(())
}

/// Reports the tables that others have written since a commit, from tables that may still have had the rows.
pub(super) async fn written_since(
    session: &mut Session,
    start: CommitNumber,
    holders: &[Holder],
    report: &mut Report,
) -> Result<()> {
    let (lake, mut written) = (session.lake().clone(), BTreeSet::new());
    let catalog = lake.create_catalog().await?;
    for source in holders.iter().map(|holder| Dataset::Object(holder.table.id)) {
        for target in catalog.made_from(&source).await?.into_iter().filter(|target| *target != source) {
            let links = catalog.links_into(&target).await?.into_iter().filter(|link| link.source == source);
            let is_new = links.filter_map(|link| link.last.landed?.0).any(|commit| commit > start);
            written.extend(target.object().filter(|_| is_new));
        }
    }
    for id in written {
        if let Some(table) =
            catalog.object(CommitNumber::LATEST, id).await?.filter(|table| table.kind == Kind::Table)
        {
            let holder = Holder::new(session, table, "derived table", Vec::new()).await?;
            report.pending(
                &holder.name,
                holder.kind,
                "it was written while this ran, perhaps with the rows: run this again",
            );
        }
    }
    Ok(())
}
