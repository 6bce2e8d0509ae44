//! Reading files together, so that they settle each other's types, without one bad file taking the rest down.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::TryStreamExt;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::Session;
use vatn_engine::extend::{FileBatch, FileReader, FileRequest};
use vatn_formats::{NewColumns, Policy, Reject};
use vatn_storage::{FileInfo, Location};

use super::options::Reading;
use super::shape::{conform, field_named, union};
use crate::pipe::{Origin, Parcel};
use crate::rejects::Rejected;

/// Whether reading a file again is bound to fail again, as it is not when a store is down.
pub(crate) fn blames_file(error: &Error) -> bool {
    use ErrorKind::{Corrupt, Data, Denied, Invalid, Limit, NotFound, Unsupported};
    matches!(error.kind(), Data | Corrupt | Unsupported | Invalid | Limit | Denied | NotFound)
}

/// Files of one format, with one schema.
#[derive(Clone)]
pub(crate) struct Group {
    pub files: Vec<FileInfo>,
    pub reader: FileReader,
    /// The columns that it shares with other groups, while there is no table to give them.
    shape: Option<SchemaRef>,
}

/// Files in their order, and those that cannot be read.
#[derive(Default)]
pub(crate) struct Sorted {
    pub groups: Vec<Group>,
    pub failed: Vec<(FileInfo, Error)>,
}

pub(crate) struct Opener<'a> {
    pub reading: &'a Reading,
    pub target: Option<SchemaRef>,
    pub policy: Policy,
    /// What their sender calls the files that are uploads.
    pub names: Option<&'a HashMap<Location, String>>,
}

impl Opener<'_> {
    /// The outer error is not the files' fault.
    async fn open(&self, session: &mut Session, files: &[FileInfo]) -> Result<Result<Group>> {
        let (format, options) = (self.reading.format, &self.reading.options);
        let request =
            FileRequest { files, format, options, target: self.target.as_deref(), policy: self.policy };
        let names: Vec<_> =
            files.iter().filter_map(|file| self.names?.get(&file.location).cloned()).collect();
        match session.open_files_named(request, &names).await {
            Err(e) if !blames_file(&e) => Err(e),
            opened => Ok(opened.map(|reader| Group { files: files.to_vec(), reader, shape: None })),
        }
    }

    pub(crate) async fn sort(&self, session: &mut Session, files: &[FileInfo]) -> Result<Sorted> {
        if files.is_empty() {
            return Ok(Sorted::default());
        }
        match (self.open(session, files).await?, files) {
            (Ok(group), _) => Ok(Sorted { groups: vec![group], failed: Vec::new() }),
            (Err(e), [file]) => Ok(Sorted { groups: Vec::new(), failed: vec![(file.clone(), e)] }),
            (Err(_), _) => self.sift(session, files, false).await,
        }
    }

    /// For a group that failed while its rows were read. At least one file is blamed, or else each stands alone.
    pub(crate) async fn sort_after(
        &self,
        session: &mut Session,
        group: &Group,
        error: Error,
    ) -> Result<Sorted> {
        match &group.files[..] {
            _ if !blames_file(&error) => Err(error),
            [file] => Ok(Sorted { groups: Vec::new(), failed: vec![(file.clone(), error)] }),
            files => self.sift(session, files, true).await,
        }
    }

    /// Gives groups that have no target the same columns. Text is read again where its guess was too narrow,
    /// since converting the guess would turn `1.10` into `1.1`.
    pub(crate) async fn unite(&self, session: &mut Session, groups: &mut [Group]) -> Result<()> {
        if vatn_formats::with_columns(self.target.as_deref()).is_some() || groups.len() < 2 {
            return Ok(());
        }
        let shape = union(groups.iter().map(|group| group.reader.schema()));
        for group in groups {
            let own = group.reader.schema();
            let wider = |field: &Field| {
                let is_flat = |field: &Field| !field.data_type().is_nested();
                let shared =
                    field_named(&shape, field.name()).filter(|shared| is_flat(shared) && is_flat(field));
                shared.filter(|shared| shared.data_type() != field.data_type()).cloned()
            };
            if own.fields().iter().any(|field| wider(field).is_some()) {
                // What an earlier attempt has learnt of the other columns must not be guessed anew.
                let learnt = |field: &Field| group.shape.is_some().then(|| field.clone());
                let known: Vec<_> =
                    own.fields().iter().filter_map(|field| wider(field).or_else(|| learnt(field))).collect();
                let texts = self.target.as_ref().map(|target| target.metadata().clone()).unwrap_or_default();
                let target = Some(Arc::new(Schema::new_with_metadata(known, texts)));
                let policy = Policy { new_columns: NewColumns::Anywhere, ..self.policy };
                let opener = Opener { target, policy, ..*self };
                if let Ok(again) = opener.open(session, &group.files).await? {
                    group.reader = again.reader;
                }
            }
            group.shape = Some(shape.clone());
        }
        Ok(())
    }

    /// Tries each file alone, and puts the good ones together again.
    async fn sift(&self, session: &mut Session, files: &[FileInfo], reads_all: bool) -> Result<Sorted> {
        let (mut sorted, mut alone) = (Sorted::default(), Vec::new());
        for file in files {
            let opened = match self.open(session, std::slice::from_ref(file)).await? {
                Ok(group) if reads_all => read_through(group).await,
                opened => opened,
            };
            match opened {
                Ok(group) => alone.push(group),
                Err(e) if blames_file(&e) => sorted.failed.push((file.clone(), e)),
                Err(e) => return Err(e),
            }
        }
        for run in alone.chunk_by(|a, b| a.reader.format() == b.reader.format()) {
            let own: Vec<_> = run.iter().flat_map(|group| group.files.clone()).collect();
            let together = match own.len() {
                count if count == 1 || count == files.len() => None,
                _ => self.open(session, &own).await?.ok(),
            };
            sorted.groups.extend(together.map_or_else(|| run.to_vec(), |group| vec![group]));
        }
        Ok(sorted)
    }
}

async fn read_through(mut group: Group) -> Result<Group> {
    while let Err(error) = group.reader.batches().try_for_each(|_| std::future::ready(Ok(()))).await {
        group.reader = group.reader.widened().ok_or(error)?;
    }
    Ok(group)
}

/// A batch of the file that has this name, as rows that know their places and as rejects.
pub(crate) fn parcel_of(group: &Group, batch: FileBatch, name: String, reading: &Reading) -> Result<Parcel> {
    let rows =
        group.shape.as_ref().map_or_else(|| Ok(batch.rows.clone()), |shape| conform(&batch.rows, shape))?;
    let rows = reading.with_file(rows, |_| name.clone())?;
    let (bad, bytes) = (batch.rejects.clone(), batch.input_bytes as usize);
    // Finding one row's place takes reading its chunk again, so all are found at once, when the first is needed.
    let places = Arc::new(LazyLock::new(move || {
        batch.rejects_for(&Vec::from_iter(0..batch.rows.num_rows())).unwrap_or_default()
    }));
    let in_order = |reject: Reject| (places.partition_point(|row| row.line < reject.line), reject.into());
    let rejects = bad.into_iter().map(in_order).collect();
    let origin: Origin = Arc::new(move |row| match places.as_slice().get(row) {
        Some(place) => place.clone().into(),
        None => Rejected { source: name.clone(), truncated: true, ..Rejected::default() },
    });
    Ok(Parcel { rows: Some((rows.into(), origin)), rejects, bytes, ..Parcel::default() })
}
