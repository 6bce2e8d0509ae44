//! Which of the datasets that an event names are the lake's own tables and views.

use uuid::Uuid;
use vatn_base::{ErrorKind, Result};
use vatn_catalog::{Dataset, Family, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{Action, parse_name};

use super::event::Name;

/// The namespaces without a scheme that OpenLineage gives to other systems.
const OTHER_SYSTEMS: [&str; 4] = ["file", "dbfs", "bigquery", "pubsub"];

/// The name as lineage has it for what is outside the lake, so that a file is the same whoever reads it.
pub(super) fn outside(Name { namespace, name }: &Name) -> Dataset {
    match namespace.contains("://") && !namespace.ends_with("://") {
        true => Dataset::at(&format!("{}/{}", namespace.trim_end_matches('/'), name.trim_matches('/'))),
        false if namespace.starts_with("file:") => Dataset::outside("file", name),
        false => Dataset::outside(namespace, name),
    }
}

/// A table's folder ends in its id.
fn id_in(path: &str) -> Option<ObjectId> {
    let (_, digits) = path.trim_end_matches('/').rsplit_once('-').filter(|(_, digits)| digits.len() == 32)?;
    Uuid::try_parse(digits).ok().map(ObjectId)
}

fn may_be_ours(namespace: &str, own: &str) -> bool {
    let namespace = namespace.trim_end_matches('/');
    namespace == own
        || namespace.ends_with("/iceberg")
        || ["vatn:", "iceberg:"].iter().any(|scheme| namespace.starts_with(scheme))
        || !namespace.contains([':', '/']) && !OTHER_SYSTEMS.contains(&namespace)
}

/// The table or view that a dataset is, by its folder or else by one of its names. `own` is the lake's namespace.
pub(super) async fn in_lake(
    session: &mut Session,
    own: &str,
    dataset: &Name,
    aliases: &[Name],
) -> Result<Option<Object>> {
    let (lake, in_path) = (session.lake().clone(), id_in(&dataset.name));
    if let Some(id) = in_path {
        let found = lake.create_catalog().await?.object(session.read_commit().await?, id).await?;
        if let Some(object) = found.filter(|object| object.kind.family() == Family::Relation) {
            return Ok(Some(object));
        }
    }
    for name in [dataset].into_iter().chain(aliases).filter(|name| may_be_ours(&name.namespace, own)) {
        let parts =
            parse_name(&name.name).unwrap_or_else(|_| name.name.split('.').map(str::to_owned).collect());
        if parts.len() < 2 {
            continue;
        }
        // A name that leads into another catalog is not looked up there.
        let parts =
            [&["lake".to_owned()], &parts[usize::from(parts.len() > 2 && parts[0] == "lake")..]].concat();
        let object = match session.open_object(Family::Relation, &parts, Action::Describe).await {
            Ok((_, object)) => object,
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => continue,
            Err(e) => return Err(e),
        };
        // Another lake's table of the same name has another id in its folder. One that was registered here does too.
        if in_path.is_none()
            || object
                .pointer
                .as_ref()
                .is_some_and(|own| own.metadata_file.contains(dataset.name.trim_matches('/')))
        {
            return Ok(Some(object));
        }
    }
    Ok(None)
}
