//! Which files in a folder are a Hive table's rows.

use vatn_base::{Error, ErrorKind, Result};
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

fn other_format(folder: &Location, format: &str, way: &str) -> Error {
    Error::invalid(format!("{folder} holds {format} table"))
        .because("as plain files it would give rows that have been replaced or deleted")
        .with_hint(way)
}

/// Refuses the folder of a Delta or Hudi table. One that cannot be looked into fails later, if its files are needed.
pub(super) async fn check_plain(storage: &Storage, folder: &Location) -> Result<()> {
    let (log, settings) = (folder.join("_delta_log"), folder.join(".hoodie/hoodie.properties"));
    match futures::join!(storage.list_level(&log), storage.head(&settings)) {
        (Ok((files, _)), _) if !files.is_empty() => {
            Err(other_format(folder, "a Delta", "create the table USING delta"))
        }
        (_, Ok(_)) => Err(other_format(folder, "a Hudi", "create the table USING hudi")),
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
        let Some(path) = file.location.relative_to(folder).filter(|path| !path.split('/').any(is_hidden))
        else {
            continue;
        };
        if let Some(part) = path.rsplit('/').skip(1).find(|part| is_of_acid(part)) {
            return Err(acid_refusal().because(format!("{folder} has the folder {part}")));
        }
        if path.starts_with("metadata/") && path.ends_with(".metadata.json") {
            return Err(other_format(
                folder,
                "an Iceberg",
                "read it with iceberg_scan, or CALL system.register_table",
            ));
        }
        if file.size > 0 {
            found.push(file);
        }
    }
    Ok(found)
}
