//! What becomes of old data: a time to live drops it, a tiering rule moves it, and dead uploads are aborted.
//!
//! Each is a procedure with a dry run, which automatic maintenance calls. [`age`] tells how old a file's rows are.

mod age;
mod expire;
mod rule;
mod tables;
mod tier;
mod uploads;

use std::collections::BTreeMap;
use std::sync::Arc;

use vatn_base::Result;
use vatn_engine::extend::{Columns, Procedure};
use vatn_engine::{Extensions, Outcome};
use vatn_table::{ScanTask, Table};

pub(crate) use age::Clock;
pub(crate) use expire::TimeToLive;
pub(crate) use rule::Tiering;
pub(crate) use uploads::{ABANDONED_AFTER_MS, Abandoned, abandoned_uploads};

const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "expire_partitions",
        parameters: &["table", "dry_run"],
        run: |session, arguments| Box::pin(expire::expire_partitions(session, arguments)),
    },
    Procedure {
        name: "tier_partitions",
        parameters: &["table", "dry_run", "max_bytes"],
        run: |session, arguments| Box::pin(tier::tier_partitions(session, arguments)),
    },
    Procedure {
        name: "abort_uploads",
        parameters: &["table", "older_than", "dry_run"],
        run: |session, arguments| Box::pin(uploads::abort_uploads(session, arguments)),
    },
];

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.procedures.push(PROCEDURES);
    extensions.grammar.push(rule::GRAMMAR);
    extensions.system_tables.push(tables::SYSTEM_TABLES);
    extensions.commit_guards.push(Arc::new(expire::Guard));
}

/// The files that a rule applies to now.
#[derive(Debug, Default)]
pub(crate) struct Selection {
    pub(crate) files: Vec<ScanTask>,
    /// An instant that all their rows are from before.
    end_ms: Option<i64>,
    /// When it will apply to the next of the others.
    pub(crate) next_ms: Option<i64>,
    /// Files whose rows' age cannot be told.
    ageless: usize,
}

impl Selection {
    /// Those of `files` whose rows are all at least `age` old.
    fn of<'a>(
        files: impl IntoIterator<Item = &'a ScanTask>,
        clock: &age::Clock,
        age: age::Age,
        now_ms: i64,
    ) -> Self {
        let mut selection = Self::default();
        for task in files {
            match clock.end_of(&task.entry.file).map(|end_ms| (end_ms, clock.after(end_ms, age))) {
                Some((end_ms, due_ms)) if due_ms <= now_ms => {
                    selection.files.push(task.clone());
                    selection.end_ms = selection.end_ms.max(Some(end_ms));
                }
                Some((_, due_ms)) => {
                    selection.next_ms = Some(selection.next_ms.map_or(due_ms, |next| next.min(due_ms)))
                }
                None => selection.ageless += 1,
            }
        }
        selection
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.files.iter().map(|task| task.entry.file.bytes as u64).sum()
    }

    fn warning(&self) -> Option<String> {
        (self.ageless > 0).then(|| {
            let files = vatn_engine::counted(self.ageless as u64, "file");
            format!("passed over {files} whose partition and bounds give no time, or a NULL")
        })
    }
}

/// A procedure's result: a row for each partition of `files`.
fn by_partition(table: &Table, files: &[ScanTask]) -> Result<Outcome> {
    let mut partitions = BTreeMap::<_, [i64; 3]>::new();
    for file in files.iter().map(|task| &task.entry.file) {
        let [files, rows, bytes] = partitions.entry(table.partition_path(file)?).or_default();
        (*files, *rows, *bytes) = (*files + 1, *rows + file.rows, *bytes + file.bytes);
    }
    Columns::of(&Vec::from_iter(partitions))
        .text("partition", |(path, _)| Some(path.trim_end_matches('/')).filter(|path| !path.is_empty()))
        .long("data_files", |(_, totals)| Some(totals[0]))
        .long("records", |(_, totals)| Some(totals[1]))
        .long("bytes", |(_, totals)| Some(totals[2]))
        .finish()
        .map(Outcome::batch)
}
