//! Files into a table, with their bad rows set aside, within one statement.

use std::collections::HashMap;

use futures::TryStreamExt;
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;
use vatn_engine::intake::{Destination, Intake};
use vatn_engine::{LoadMode, LoadRequest, Session};
use vatn_storage::{FileInfo, Location};

use crate::files::full_name;
use crate::files::groups::{Group, Opener, Sorted, parcel_of};
use crate::files::options::{Reading, unknown};
use crate::pipe::Parcel;
use crate::rejects::{Policy, Quarantine, decoding_for, of_refusals};

pub(super) struct Loader {
    pub destination: Destination,
    pub reading: Reading,
    pub rejects: Policy,
    /// Whether a file that cannot be read is left out, where otherwise it fails the load.
    pub spares_others: bool,
    /// Whether the table will remember the files.
    pub is_remembered: bool,
    overwrites: bool,
    /// What their sender calls the files that are uploads.
    names: HashMap<Location, String>,
    /// The destination's options, by which rejects are replayed.
    writing: Vec<(String, String)>,
}

#[derive(Default)]
pub(super) struct Report {
    /// The rows that each file gave, and its rejects.
    pub counts: HashMap<Location, (u64, u64)>,
    pub failed: Vec<(FileInfo, Error)>,
    /// The table's full name, and the rows that were written to it.
    pub written: (String, u64),
}

impl Loader {
    pub(super) fn new(table: Vec<String>) -> Self {
        let (reading, rejects, names, writing) = Default::default();
        // A key index pays only over many commits.
        let mut destination = Destination::new(table);
        destination.index_memory = Some(0);
        Self {
            destination,
            reading,
            rejects,
            spares_others: false,
            is_remembered: false,
            overwrites: false,
            names,
            writing,
        }
    }

    /// Takes a user's option, or returns false if it is not one of these.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        if self.destination.set(name, value)? {
            self.writing.push((name.to_owned(), value.to_owned()));
            return Ok(true);
        }
        Ok(self.rejects.set(name, value)? || self.reading.set(name, value)?)
    }

    pub(super) async fn load(&self, session: &mut Session, files: &[FileInfo]) -> Result<Report> {
        let intake = Intake::new(self.destination.clone())?;
        intake.check(session).await?;
        let (target, policy) = (intake.columns(session).await?, decoding_for(&self.destination));
        let opener = Opener { reading: &self.reading, target, policy, names: Some(&self.names) };
        let Sorted { mut groups, mut failed } = opener.sort(session, files).await?;
        loop {
            if let Some((_, error)) = failed.first().filter(|_| !self.spares_others) {
                return Err(error.clone());
            }
            opener.unite(session, &mut groups).await?;
            let before = session.before_rows();
            let (index, error) = match self.attempt(session, &intake, &groups).await? {
                Ok(report) => return Ok(Report { failed, ..report }),
                Err(stopped) => stopped,
            };
            session.take_back_rows(before).await;
            let group = &mut groups[index];
            match group.reader.widened() {
                Some(wider) => group.reader = wider,
                None if self.spares_others => {
                    let sorted = opener.sort_after(session, group, error).await?;
                    groups.splice(index..=index, sorted.groups);
                    failed.extend(sorted.failed);
                }
                None => return Err(error),
            }
        }
    }

    /// The inner error is that of reading the group of that index.
    async fn attempt(
        &self,
        session: &mut Session,
        intake: &Intake,
        groups: &[Group],
    ) -> Result<Result<Report, (usize, Error)>> {
        let mut report = Report::default();
        if groups.is_empty() {
            return Ok(Ok(report));
        }
        let mut quarantine = Quarantine::open(session, &self.rejects, &self.destination.table).await?;
        quarantine.remember(self.writing.clone(), self.destination.transform.clone());
        if self.is_remembered {
            quarantine.tie_to_files(session);
        }
        let mut delivery = intake.begin();
        if self.overwrites {
            delivery.truncate(session).await?;
        }
        for (index, group) in groups.iter().enumerate() {
            let mut batches = group.reader.batches();
            loop {
                let batch = match batches.try_next().await {
                    Ok(Some(batch)) => batch,
                    Ok(None) => break,
                    Err(error) => return Ok(Err((index, error))),
                };
                let location = &group.files[batch.file].location;
                let name = self.names.get(location).cloned().unwrap_or_else(|| full_name(session, location));
                let Parcel { rows, mut rejects, .. } = parcel_of(group, batch, name, &self.reading)?;
                let counts = report.counts.entry(location.clone()).or_default();
                if let Some((arrival, origin)) = rows {
                    let count = arrival.rows.num_rows();
                    let refused = of_refusals(delivery.put(session, arrival).await?, &origin);
                    counts.0 += (count - refused.len()) as u64;
                    rejects.extend(refused);
                }
                counts.1 += rejects.len() as u64;
                rejects.sort_by_key(|(row, _)| *row);
                for (_, reject) in rejects {
                    quarantine.put(session, reject).await?;
                }
            }
        }
        let delivered = delivery.finish(session).await?;
        quarantine.finish(session).await?;
        Ok(Ok(Report { written: (delivered.table, delivered.written), ..report }))
    }
}

/// `vatn load`, when it is given an option on bad rows or on changing the table. It remembers no file.
pub(crate) fn load<'a>(
    session: &'a mut Session,
    request: &'a LoadRequest,
    table: Vec<String>,
    files: &'a [FileInfo],
    names: &'a [String],
) -> Running<'a, (String, u64)> {
    Box::pin(async move {
        let mut loader = Loader { overwrites: request.mode == LoadMode::Overwrite, ..Loader::new(table) };
        loader.destination.origin =
            vatn_engine::extend::files_at(&request.files).filter(|_| names.is_empty());
        loader.names = files.iter().map(|file| file.location.clone()).zip(names.iter().cloned()).collect();
        let flags = [
            ("format", request.format.clone().unwrap_or_default()),
            ("partition_by", request.partition_by.join(", ")),
            ("key", request.key.join(", ")),
            ("mode", if request.mode == LoadMode::Upsert { "upsert" } else { "" }.to_owned()),
        ];
        for (name, value) in flags.iter().filter(|(_, value)| !value.is_empty()) {
            loader.set(name, value)?;
        }
        for (name, value) in &request.options {
            if name.eq_ignore_ascii_case("query") {
                loader.destination.transform = Some(value.clone());
            } else if !loader.set(&name.to_lowercase(), value)? {
                return Err(unknown("a load", name, &["query"]));
            }
        }
        loader.reading.check()?;
        Ok(loader.load(session, files).await?.written)
    })
}
