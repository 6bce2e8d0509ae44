//! Which files in a folder are a Hive table's rows.

use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::external::logged_table;
use vatn_storage::{FileInfo, Location, Storage};

use super::stored::acid_refusal;

/// Marks and checksums, work in progress, and what stands for a folder in some object stores.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) || name.ends_with("_$folder$") || name.ends_with("._COPYING_")
}

/// `base_0000005`, `delta_0000006_0000006_0000` and their like.
fn is_of_acid(folder: &str) -> bool {
    let rest = ["base_", "delta_", "delete_delta_"].iter().find_map(|start| folder.strip_prefix(start));
    rest.and_then(|rest| rest.split('_').next())
        .is_some_and(|id| id.len() >= 7 && id.bytes().all(|b| b.is_ascii_digit()))
}

fn other_format(folder: &Location, what: &str, way: &str) -> Error {
    Error::invalid(format!("{folder} {what} table"))
        .because("as plain files it would give rows that have been replaced or deleted")
        .with_hint(way)
}

fn logged_refusal(folder: &Location, format: &str, root: &Location) -> Error {
    let way = format!("create the table USING {}, with the LOCATION {root}", format.to_lowercase());
    let verb = if root.is_within(folder) { "holds" } else { "is part of" };
    other_format(folder, &format!("{verb} a {format}"), &way)
}

/// Refuses the folder of a Delta or Hudi table, or of a partition of one. One that cannot be looked into fails later,
/// if its files are needed.
pub(super) async fn check_plain(storage: &Storage, folder: &Location) -> Result<()> {
    let found = logged_table(storage, folder).await;
    found.map_or(Ok(()), |(format, root)| Err(logged_refusal(folder, format, &root)))
}

/// Refuses a file, at `path` in `folder`, which shows that the files around it are a Delta or Hudi table's.
fn check_unlogged(folder: &Location, path: &str) -> Result<()> {
    let Some(hidden) = path.split('/').position(is_hidden) else { return Ok(()) };
    let root = || path.split('/').take(hidden).fold(folder.clone(), |root, part| root.join(part));
    match path.split('/').nth(hidden).unwrap_or_default() {
        "_delta_log" => Err(logged_refusal(folder, "Delta", &root())),
        ".hoodie" => Err(logged_refusal(folder, "Hudi", &root())),
        name if name.starts_with(".hoodie_partition_metadata") => Err(other_format(
            folder,
            "is part of a Hudi",
            "create the table USING hudi, with the LOCATION of the folder that holds .hoodie",
        )),
        _ => Ok(()),
    }
}

/// Those at any depth, since a `UNION` or a skewed table puts its files in folders. A missing folder has none.
pub(super) async fn data_files(storage: &Storage, folder: &Location) -> Result<Vec<FileInfo>> {
    let (listed, mut found) = (storage.list(folder).await?, Vec::new());
    // Hive and Spark take one file for a location too.
    if listed.is_empty() {
        match storage.head(folder).await {
            Ok(file) => found.extend(Some(file).filter(|file| file.size > 0)),
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(_) => {}
        }
    }
    for file in listed {
        let Some(path) = file.location.relative_to(folder) else { continue };
        if path.split('/').any(is_hidden) {
            check_unlogged(folder, path)?;
            continue;
        }
        if let Some(part) = path.rsplit('/').skip(1).find(|part| is_of_acid(part)) {
            return Err(acid_refusal().because(format!("{folder} has the folder {part}")));
        }
        if path.rsplit('/').nth(1) == Some("metadata") && path.ends_with(".metadata.json") {
            return Err(other_format(
                folder,
                "holds an Iceberg",
                "read it with iceberg_scan, or CALL system.register_table; if a CREATE TABLE without EXTERNAL \
                made it by mistake and it is empty, drop it and delete its folder metadata",
            ));
        }
        if file.size > 0 {
            found.push(file);
        }
    }
    Ok(found)
}
