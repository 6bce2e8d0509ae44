//! Which folders belong to a Delta or Hudi table, whose log says which of their files count.

use vatn_storage::{Location, Storage};

/// The format and the folder of the table that `folder` is, or is a partition of. A folder that cannot be looked
/// into is taken to hold none.
pub async fn logged_table(storage: &Storage, folder: &Location) -> Option<(&'static str, Location)> {
    let mut root = folder.clone();
    loop {
        let (log, settings) = (root.join("_delta_log"), root.join(".hoodie/hoodie.properties"));
        let (log, settings) = futures::join!(storage.list_level(&log), storage.head(&settings));
        if log.is_ok_and(|(files, _)| !files.is_empty()) {
            return Some(("Delta", root));
        }
        if settings.is_ok() {
            return Some(("Hudi", root));
        }
        // Under column mapping, Delta names its folders with two random characters.
        if !root.file_name().contains('=') && root.file_name().len() != 2 {
            return None;
        }
        root = root.parent();
    }
}
