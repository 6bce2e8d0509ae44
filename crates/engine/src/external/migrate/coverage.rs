//! Where a Hive table's list of partitions and its folder disagree, which the counts cannot show.

use std::collections::BTreeSet;

use vatn_base::{Error, Result};
use vatn_storage::Location;
use vatn_table::Predicate;

use crate::counted;
use crate::external::{HIVE, ListedFile, Opened};

/// The file's folder, and each one above it.
fn folders_above(file: &Location) -> impl Iterator<Item = Location> {
    let above = |inner: &Location| inner.parts().next().is_some().then(|| inner.parent());
    std::iter::successors(above(file), above)
}

fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with('.') || part.starts_with('_') && !part.contains('='))
}

/// What the user should know of rows that the Iceberg table will lack. Refuses to leave all of them out.
pub(super) async fn check(opened: &Opened, files: &[ListedFile]) -> Result<Vec<String>> {
    let (root, mut notes) = (&opened.placement.location, Vec::new());
    if opened.placement.format != HIVE || opened.object.is_none() {
        return Ok(notes);
    }
    if let Some(partitions) = opened.placement.declared.as_ref().and_then(|it| it.partitions.as_ref()) {
        let wanted = opened.wanted(&Predicate::Always);
        let folders = partitions.matching(&wanted).await?;
        let stored = opened.io.storage.list(root).await?;
        let known: BTreeSet<&str> = folders.iter().filter_map(|it| it.location.relative_to(root)).collect();
        let is_covered = folders.iter().any(|it| root.is_within(&it.location));
        let is_unlisted = |path: &str| {
            !is_covered
                && !is_hidden(path)
                && !path.match_indices('/').any(|(at, _)| known.contains(&path[..at]))
        };
        let unlisted: Vec<_> = stored
            .iter()
            .filter(|file| file.size > 0 && file.location.relative_to(root).is_some_and(is_unlisted))
            .collect();
        if let Some(first) = unlisted.first() {
            let count = counted(unlisted.len() as u64, "file");
            let what = format!("{count} in none of its partitions, such as {}", first.location);
            if files.is_empty() {
                return Err(Error::invalid(format!(
                    "the Iceberg table would be empty, and leave out {what}"
                ))
                .with_hint("run MSCK REPAIR TABLE, or ALTER TABLE … ADD PARTITION, first"));
            }
            notes.push(format!(
                "left out {what}; if they belong to the table, CALL system.add_files, or start again after MSCK REPAIR TABLE"
            ));
        }
        let filled: BTreeSet<Location> =
            files.iter().flat_map(|file| folders_above(&file.location)).collect();
        let bare: Vec<_> = folders.iter().filter(|it| !filled.contains(&it.location)).collect();
        if let Some(first) = bare.first() {
            let count = counted(bare.len() as u64, "partition");
            notes.push(format!("found no files for {count}, such as the one in {}", first.location));
        }
    }
    if files.is_empty() {
        notes.push(format!("found no files in {root}, so the Iceberg table is empty"));
    }
    Ok(notes)
}
