//! Which rows one version of a table has that another lacks, by their manifests and delete files.
//!
//! Another engine may have written those, so a snapshot's summary and a file's status say nothing here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use vatn_base::Result;
use vatn_table::read::DeleteReader;
use vatn_table::{Content, DataFile, Entry, FileKey, MAIN, Predicate, ScanTask, Table};

use crate::Lake;
use crate::scan::{Belief, FileWork};
use crate::syntax::Running;

/// Some of a table's rows, in its current columns.
#[derive(Debug, Clone)]
pub struct Files {
    pub table: Table,
    pub(super) work: Vec<FileWork>,
    pub(super) belief: Belief,
}

/// What a commit does to the rows of `main`.
#[derive(Debug, Clone)]
pub struct Difference {
    /// Those of new files, and those that deletes no longer hide.
    pub added: Files,
    /// With `added`, all that the table will hold.
    pub kept: Files,
    /// No fewer than it loses, in the columns that it had.
    pub removed: Files,
}

async fn tasks_of(table: &Table) -> Result<Vec<ScanTask>> {
    Ok(table.plan(table.metadata.head(MAIN), &Predicate::Always).await?.tasks)
}

impl Files {
    fn new(table: &Table, mut work: Vec<FileWork>, belief: Belief) -> Self {
        for FileWork { task, .. } in &mut work {
            let DataFile {
                path, format, spec_id, partition, rows, bytes, key_metadata, split_offsets, ..
            } = &task.entry.file;
            let file = DataFile {
                path: path.clone(),
                format: format.clone(),
                spec_id: *spec_id,
                partition: partition.clone(),
                rows: *rows,
                bytes: *bytes,
                key_metadata: key_metadata.clone(),
                split_offsets: split_offsets.clone(),
                ..DataFile::default()
            };
            task.entry = Arc::new(Entry { file, ..*task.entry });
        }
        Self { table: table.clone(), work, belief }
    }

    pub fn none(table: &Table) -> Self {
        Self::new(table, Vec::new(), Belief::Nothing)
    }

    /// All of `main`.
    pub fn of(table: &Table) -> Running<'_, Self> {
        Box::pin(async move {
            Ok(Self::new(
                table,
                tasks_of(table).await?.into_iter().map(FileWork::new).collect(),
                Belief::Footers,
            ))
        })
    }

    /// The rows that a table loses and gains in going from the files `before` to the files `after`. Both may
    /// also have rows that stay, each as often as the other has it.
    pub fn lost_and_gained<'a>(
        lake: &'a Lake,
        table: &'a Table,
        before: Vec<ScanTask>,
        after: Vec<ScanTask>,
    ) -> Running<'a, [Self; 2]> {
        Box::pin(async move {
            let mut unmatched = HashMap::<_, Vec<_>>::new();
            for task in before {
                unmatched.entry(task.location.clone()).or_default().push(task);
            }
            let reader =
                DeleteReader::new(table.io.storage.clone(), lake.footers().clone(), table.metadata.clone());
            let (mut lost, mut gained) = (Vec::new(), Vec::new());
            for task in after {
                let earlier = unmatched.get_mut(&task.location);
                let Some(earlier) = earlier.and_then(|same| same.pop_if(|old| is_same_file(old, &task)))
                else {
                    gained.push(FileWork::new(task));
                    continue;
                };
                let (gone, come) =
                    (only_in(&reader, &earlier, &task).await?, only_in(&reader, &task, &earlier).await?);
                let (earlier, task) = (FileWork::new(earlier), FileWork::new(task));
                if let (Some(gone), Some(come)) = (gone, come) {
                    lost.extend((!gone.is_empty()).then(|| earlier.only(&gone)));
                    gained.extend((!come.is_empty()).then(|| task.only(&come)));
                } else {
                    lost.push(earlier);
                    gained.push(task);
                }
            }
            lost.extend(unmatched.into_values().flatten().map(FileWork::new));
            Ok([lost, gained].map(|work| Self::new(table, work, Belief::Nothing)))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.work.is_empty()
    }
}

fn deletes(task: &ScanTask, content: Content) -> HashSet<(FileKey, i64)> {
    let entries =
        task.deletes.iter().map(|delete| &delete.entry).filter(|entry| entry.file.content == content);
    entries.map(|entry| (entry.file.key(), entry.file.bytes)).collect()
}

/// Whether two entries give the same rows, deletes aside. A partition's value may stand in for a column.
fn is_same_file(a: &ScanTask, b: &ScanTask) -> bool {
    let (a, b) = (&a.entry.file, &b.entry.file);
    (a.rows, a.bytes, a.spec_id, &a.partition, &a.format)
        == (b.rows, b.bytes, b.spec_id, &b.partition, &b.format)
}

/// The positions that `shows` has and `hides` lacks, or `None` if they may be any.
async fn only_in(
    reader: &DeleteReader,
    shows: &ScanTask,
    hides: &ScanTask,
) -> Result<Option<RoaringTreemap>> {
    let hides_no_more = |content| deletes(hides, content).is_subset(&deletes(shows, content));
    if !hides_no_more(Content::EqualityDeletes) {
        return Ok(None);
    }
    if hides_no_more(Content::PositionDeletes) {
        return Ok(Some(RoaringTreemap::new()));
    }
    let hidden = reader.positions(&hides.entry.file.path, &hides.deletes).await?;
    Ok(Some(hidden - reader.positions(&shows.entry.file.path, &shows.deletes).await?))
}

impl Difference {
    /// The rows of the `rewritten` files count as kept.
    pub fn between<'a>(
        lake: &'a Lake,
        before: Option<&'a Table>,
        after: &'a Table,
        rewritten: &'a HashSet<&'a str>,
    ) -> Running<'a, Self> {
        Box::pin(async move {
            let old = match before {
                Some(before) => tasks_of(before).await?,
                None => Vec::new(),
            };
            let mut unmatched = HashMap::<_, Vec<_>>::new();
            for task in &old {
                unmatched.entry(&task.location).or_default().push(task);
            }
            let reader =
                DeleteReader::new(after.io.storage.clone(), lake.footers().clone(), after.metadata.clone());
            let (mut added, mut kept, mut removed) = (Vec::new(), Vec::new(), Vec::new());
            for task in tasks_of(after).await? {
                // A file that is listed once more than before doubles its rows.
                let earlier = unmatched.get_mut(&task.location);
                let earlier = earlier.and_then(|same| same.pop_if(|old| is_same_file(old, &task)));
                let mut work = FileWork::new(task);
                let Some(earlier) = earlier else {
                    let is_rewritten = rewritten.contains(work.task.entry.file.path.as_str());
                    if is_rewritten { &mut kept } else { &mut added }.push(work);
                    continue;
                };
                if earlier.deletes.is_empty() && work.task.deletes.is_empty() {
                    kept.push(work);
                    continue;
                }
                match only_in(&reader, earlier, &work.task).await? {
                    Some(lost) if lost.is_empty() => {}
                    Some(lost) => removed.push(FileWork::new(earlier.clone()).only(&lost)),
                    None => removed.push(FileWork::new(earlier.clone())),
                }
                match only_in(&reader, &work.task, earlier).await? {
                    Some(revived) => {
                        added.extend((!revived.is_empty()).then(|| work.clone().only(&revived)));
                        work.also_deleted = Arc::new(revived);
                        kept.push(work);
                    }
                    None => added.push(work),
                }
            }
            removed.extend(unmatched.into_values().flatten().cloned().map(FileWork::new));
            Ok(Self {
                added: Files::new(after, added, Belief::Nothing),
                kept: Files::new(after, kept, Belief::Footers),
                removed: Files::new(before.unwrap_or(after), removed, Belief::Nothing),
            })
        })
    }
}
