//! Delete files, which must follow the data files that are copied, and may hold a value themselves.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, Rows as Keys, SortField};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use vatn_base::{Error, Result};
use vatn_table::read::DeleteReader;
use vatn_table::write::DeleteWriter;
use vatn_table::{
    Content, DataFile, DeleteFile, Field, FieldId, FilePlace, Pruner, Schema, StoredFile, Type,
};

use super::Eraser;
use super::files::{Files, work};
use super::select::{mark, pick};
use crate::Lift;
use crate::session::Session;

type Replacements = HashMap<FilePlace, Vec<DataFile>>;

fn of(stored: &[StoredFile], content: Content) -> impl Iterator<Item = &StoredFile> {
    stored.iter().filter(move |file| file.entry.file.content == content)
}

/// The columns after a file and a position, as bytes that are equal if the values are.
fn keys(batch: &RecordBatch) -> Result<Keys> {
    let columns = &batch.columns()[2..];
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect());
    converter.and_then(|converter| converter.convert_columns(columns)).lift()
}

/// Those of the fields that are, or lead to, one of `ids`.
fn only(fields: &[Field], ids: &[FieldId]) -> Vec<Field> {
    let kept = |field: &Field| match &field.ty {
        _ if ids.contains(&field.id) => Some(field.clone()),
        Type::Struct(children) => Some(only(children, ids))
            .filter(|kept| !kept.is_empty())
            .map(|kept| Field { ty: Type::Struct(kept), ..field.clone() }),
        _ => None,
    };
    fields.iter().filter_map(kept).collect()
}

impl Eraser {
    /// Writes anew the position deletes that name a copied file, or one that is gone and whose path may tell.
    pub(super) async fn position_deletes(
        &self,
        session: &Session,
        files: &Files,
        stored: &[StoredFile],
        pruner: &Pruner,
    ) -> Result<Replacements> {
        let table = &files.open.table;
        let reader = DeleteReader::new(
            table.io.storage.clone(),
            session.lake.footers().clone(),
            table.metadata.clone(),
        );
        let alive: HashSet<_> = of(stored, Content::Data).map(|file| &file.place).collect();
        let is_touched = |target: &str, delete: &DataFile| {
            let Ok(place) = table.locate(target).map(|location| (location, None)) else { return false };
            if alive.contains(&place) { self.marked.contains_key(&place) } else { pruner.may_match(delete) }
        };
        // A Puffin file names the data files of all its vectors, also of those that nothing uses any more.
        let is_partitioned = table.metadata.partition_specs.iter().any(|spec| !spec.is_unpartitioned());
        let mut touched = HashSet::new();
        for StoredFile { place, entry, .. } in of(stored, Content::PositionDeletes) {
            let file = &entry.file;
            let names_one = match file.only_target() {
                Some(target) => is_touched(target, file) || is_partitioned && file.is_deletion_vector(),
                None => {
                    let all = reader
                        .all_positions(&DeleteFile { location: place.0.clone(), entry: entry.clone() })
                        .await?;
                    all.keys().any(|target| is_touched(target, file))
                }
            };
            touched.extend(names_one.then_some(&place.0));
        }

        let (writer, mut replaced, mut vectors) =
            (DeleteWriter::new(table, self.written.clone())?, Replacements::new(), Vec::new());
        let rewritten: Vec<_> =
            of(stored, Content::PositionDeletes).filter(|file| touched.contains(&file.place.0)).collect();
        for StoredFile { place, entry, .. } in rewritten {
            let all =
                reader.all_positions(&DeleteFile { location: place.0.clone(), entry: entry.clone() }).await?;
            let mut left = BTreeMap::<String, RoaringTreemap>::new();
            for (target, positions) in all.iter() {
                let Ok(data) = table.locate(target).map(|location| (location, None)) else { continue };
                match self.marked.get(&data).zip(self.copies.get(&data)) {
                    _ if !alive.contains(&data) => {}
                    None => *left.entry(target.clone()).or_default() |= positions,
                    Some((gone, copy)) => {
                        let moved: RoaringTreemap =
                            (positions - gone).iter().map(|at| at - gone.rank(at)).collect();
                        copy.iter().for_each(|copy| *left.entry(copy.path.clone()).or_default() |= &moved);
                    }
                }
            }
            let named = |path| DataFile {
                path,
                spec_id: entry.file.spec_id,
                partition: entry.file.partition.clone(),
                ..DataFile::default()
            };
            let left: Vec<_> = left
                .into_iter()
                .filter(|(_, at)| !at.is_empty())
                .map(|(path, at)| (named(path), at))
                .collect();
            if entry.file.is_deletion_vector() && !left.is_empty() {
                vectors.extend(left.into_iter().map(|(data, positions)| (place, data, positions)));
            } else {
                let list = left.iter().map(|(data, positions)| (data, positions)).collect();
                replaced.insert(place.clone(), writer.write_shared(vec![list]).await?.concat());
            }
        }
        // Those that shared a file do so again, and no others: PyIceberg applies all of a file's vectors.
        vectors.sort_by(|(a, ..), (b, ..)| a.0.cmp(&b.0));
        for vectors in vectors.chunk_by(|(a, ..), (b, ..)| a.0 == b.0) {
            let deletes = vectors.iter().map(|(_, data, positions)| (data, positions.clone())).collect();
            let written = writer.write(deletes).await?;
            replaced.extend(
                vectors.iter().zip(written).map(|((place, ..), new)| (FilePlace::clone(place), vec![new])),
            );
        }
        Ok(replaced)
    }

    /// Takes the keys of erased rows out of equality deletes, but for those that a row which stays has too.
    pub(super) async fn equality_deletes(
        &self,
        session: &mut Session,
        files: &Files,
        stored: &[StoredFile],
    ) -> Result<Replacements> {
        let (mut groups, mut replaced) = (BTreeMap::<_, Vec<_>>::new(), Replacements::new());
        for file in of(stored, Content::EqualityDeletes) {
            groups.entry(&file.entry.file.equality_ids).or_default().push(file);
        }
        for (ids, deletes) in groups {
            let unknown = || {
                Error::unsupported("equality deletes on a dropped field of a struct cannot be erased from")
            };
            let name = |id: &FieldId| {
                let parts =
                    files.schema.lineage_of(*id)?.into_iter().map(|field| crate::dml::quoted(&field.name));
                Some(format!("{} AS key{}", Vec::from_iter(parts).join("."), id.0))
            };
            let columns = ids.iter().map(name).collect::<Option<Vec<_>>>().ok_or_else(unknown)?.join(", ");

            let data: Vec<_> = of(stored, Content::Data).collect();
            let erased =
                data.iter().filter_map(|file| Some(work(file).only(self.marked.get(&file.place)?))).collect();
            let (mut rows, mut erased) =
                (files.select_placed(session, &columns, erased).await?, HashSet::new());
            while let Some(batch) = rows.try_next().await? {
                erased.extend(keys(&batch)?.iter().map(|key| key.data().to_vec()));
            }

            let picked = pick(session, files, &self.selectors, &deletes).await?.marked;
            let mut meant = HashMap::<Vec<u8>, Vec<(FilePlace, u64)>>::new();
            let mut rows = files
                .select_placed(session, &columns, deletes.iter().map(|file| work(file)).collect())
                .await?;
            while let Some(batch) = rows.try_next().await? {
                let keys = keys(&batch)?;
                files.places(
                    &batch,
                    |_| true,
                    |row, place, position| {
                        let key = keys.row(row).data();
                        if erased.contains(key)
                            || picked.get(place).is_some_and(|picked| picked.contains(position))
                        {
                            meant.entry(key.to_vec()).or_default().push((place.clone(), position));
                        }
                    },
                )?;
            }
            if meant.is_empty() {
                continue;
            }
            // Each of these is copied in any case, since it may hold more of a row than its key.
            let mut gone: HashMap<_, _> =
                meant.values().flatten().map(|(place, _)| (place.clone(), RoaringTreemap::new())).collect();
            let staying = |file: &&StoredFile| {
                let mut work = work(file);
                work.also_deleted = self.marked.get(&file.place).cloned().unwrap_or_default().into();
                work
            };
            let mut rows = files.select_placed(session, &columns, data.iter().map(staying).collect()).await?;
            while let Some(batch) = rows.try_next().await? {
                keys(&batch)?.iter().for_each(|key| drop(meant.remove(key.data())));
            }
            meant.into_values().flatten().for_each(|(place, position)| mark(&mut gone, &place, position));
            for file in deletes {
                let Some(gone) = gone.get(&file.place) else { continue };
                let own = files.schema_of(session, file).await?;
                let fields = if ids.iter().all(|id| own.field(*id).is_some()) {
                    &own.fields
                } else {
                    &files.schema.fields
                };
                let schema = Schema { fields: only(fields, ids), ..Schema::default() };
                let copy = Box::pin(files.copy(session, file, schema, gone, &self.written)).await?;
                replaced.insert(file.place.clone(), Vec::from_iter(copy));
            }
        }
        Ok(replaced)
    }
}
