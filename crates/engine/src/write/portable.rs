//! A write on workers: the form that each task is given, and the files of the tasks that count.
//!
//! A task may run twice. Each attempt chooses names of its own, and only one attempt's descriptions reach the
//! server. Every name starts with the write's id, by which the other attempts' files are found.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream;
use serde::{Deserialize, Serialize};
use vatn_base::Result;
use vatn_storage::{Location, Storage};
use vatn_table::properties::Properties;
use vatn_table::write::{NewFiles, TableWriter};
use vatn_table::{Field, PathMap, Schema, Table, TableMetadata};

use super::exec::{Twice, WriteExec};
use super::{Written, described};
use crate::session::Monitor;
use crate::ship::{Plan, Reach, Terms, Workplace};
use crate::{Lake, Lift};

/// How the rows are to be stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Layout {
    pub(super) schema: Schema,
    pub(super) settings: Properties,
    pub(super) sort_order_id: Option<i32>,
}

impl Layout {
    /// The writer, and how many columns it takes. `memory` is one thread's share of the limit.
    pub(super) fn writer(
        &self,
        table: &Table,
        files: NewFiles,
        memory: usize,
    ) -> Result<(TableWriter, usize)> {
        let mut writer = TableWriter::new(table, self.schema.clone(), &self.settings, files)?
            .with_buffer_limit(memory / 4);
        if let Some(id) = self.sort_order_id {
            writer = writer.sorted_by(id);
        }
        Ok((writer, self.schema.fields.len()))
    }
}

/// What each task of a write does with its rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WriteForm {
    metadata: Arc<TableMetadata>,
    paths: Arc<PathMap>,
    reach: Reach,
    /// `None` if rows are only marked.
    layout: Option<Layout>,
    marks: Option<Twice>,
    sketched: Vec<(usize, Field)>,
    prefix: String,
}

impl WriteForm {
    /// `None` if workers cannot reach the table's folder.
    pub(super) async fn new(
        table: &Table,
        layout: Option<Layout>,
        marks: Option<Twice>,
        sketched: Vec<(usize, Field)>,
        workplace: &Workplace,
    ) -> Option<Self> {
        let folder = table.paths.folder().join("data");
        let reach = workplace.reach(&table.io.storage, vec![&folder]).await.ok()?;
        let (metadata, paths) = (Workplace::slim(&table.metadata), table.paths.clone());
        let prefix = format!("{:016x}-", table.io.ambient.random());
        Some(Self { metadata, paths, reach, layout, marks, sketched, prefix })
    }

    /// That of the rows in which a task tells what it has written.
    pub fn schema() -> arrow::datatypes::SchemaRef {
        described::description()
    }

    /// The node that writes the one partition of `input`.
    pub fn write(self, workplace: &Workplace, input: Plan, memory: usize) -> Result<Plan> {
        let table = Table { metadata: self.metadata, paths: self.paths, io: workplace.io(&self.reach)? };
        let files = NewFiles::prefixed(&self.prefix);
        let writer = self.layout.map(|layout| layout.writer(&table, files.clone(), memory)).transpose()?;
        let node = WriteExec::new(input, self.marks, true, Monitor::default());
        Ok(Arc::new(node.writing(writer, 1).sketching(self.sketched).on_worker(table.io.storage, files)))
    }
}

/// A task's files, which are deleted unless it gets as far as describing them.
#[derive(Debug)]
pub(super) struct Untold(pub(super) Option<(Storage, NewFiles)>);

impl Untold {
    pub(super) fn forget(&mut self) {
        self.0 = None;
    }
}

impl Drop for Untold {
    fn drop(&mut self) {
        if let (Some((storage, files)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move {
                files.settle().await;
                drop(storage.delete_all(files.take()).await);
            });
        }
    }
}

/// The server's side of a write on workers.
pub(super) struct Oversight {
    lake: Lake,
    table: Table,
    prefix: String,
    marks: Option<Twice>,
    /// Whether there may be files that nobody has been told of. If so, they go when this is dropped.
    has_strays: bool,
}

impl Oversight {
    pub(super) fn new(lake: &Lake, table: &Table, form: &WriteForm) -> Self {
        let (prefix, marks) = (form.prefix.clone(), form.marks);
        Self { lake: lake.clone(), table: table.clone(), prefix, marks, has_strays: false }
    }

    /// Runs the plan that the runner has made. `files` is told of all that are left.
    pub(super) async fn run(
        mut self,
        plan: Plan,
        context: Arc<TaskContext>,
        terms: Terms,
        files: NewFiles,
    ) -> Result<Written> {
        self.has_strays = true;
        let written =
            async { described::read_back(execute_stream(plan, context).lift()?, self.marks).await }.await;
        let kept =
            written.iter().flat_map(|written| &written.files).map(|file| self.table.locate(&file.path));
        let kept = kept.collect::<Result<Vec<_>>>()?;
        if written.is_err() || terms.has_repeated() {
            remove_strays(&self.table, &self.prefix, &kept).await;
        }
        kept.into_iter().for_each(|file| files.record(file));
        self.has_strays = false;
        written
    }
}

impl Drop for Oversight {
    fn drop(&mut self) {
        if self.has_strays {
            let (table, prefix) = (self.table.clone(), self.prefix.clone());
            self.lake.in_background(async move { remove_strays(&table, &prefix, &[]).await });
        }
    }
}

/// What cannot be deleted now is an orphan, which maintenance removes.
async fn remove_strays(table: &Table, prefix: &str, kept: &[Location]) {
    // By name alone, which is unique, and which no store spells in two ways.
    let kept: HashSet<_> = kept.iter().map(Location::file_name).collect();
    let removed = async {
        let listed = table.io.storage.list(&table.paths.folder().join("data")).await?;
        let all = listed.into_iter().map(|file| file.location);
        let is_stray = |name: &str| name.starts_with(prefix) && !kept.contains(name);
        let strays: Vec<_> = all.filter(|file| is_stray(file.file_name())).collect();
        table.io.storage.delete_all(strays).await
    };
    if let Err(error) = removed.await {
        tracing::warn!(%error, "cannot remove the files of a write's lost tasks");
    }
}
