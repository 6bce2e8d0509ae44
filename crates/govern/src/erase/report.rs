//! What an erasure has done, and what it could not reach.

use std::collections::BTreeSet;

use vatn_base::Result;
use vatn_catalog::Reader;
use vatn_engine::erase::Swept;
use vatn_engine::extend::{Columns, counted};
use vatn_engine::{Outcome, Session};

const ERASED: &str = "erased";
/// It goes by itself, or when the statement is run again.
const PENDING: &str = "pending";
/// It holds the rows, or may well.
const NOT_REACHED: &str = "not reached";
/// Nothing says that it holds them.
const NOT_SEARCHED: &str = "not searched";

#[derive(Debug, Clone)]
pub(super) struct Line {
    pub(super) object: String,
    pub(super) kind: &'static str,
    pub(super) status: &'static str,
    pub(super) rows: Option<u64>,
    pub(super) files: Option<u64>,
    pub(super) detail: Option<String>,
}

impl Line {
    pub(super) fn erased(object: &str, kind: &'static str) -> Self {
        Self { object: object.to_owned(), kind, status: ERASED, rows: None, files: None, detail: None }
    }
}

#[derive(Debug, Default)]
pub(super) struct Report(Vec<Line>);

impl Report {
    pub(super) fn add(&mut self, line: Line) -> usize {
        self.0.push(line);
        self.0.len() - 1
    }

    fn left(&mut self, status: &'static str, object: &str, kind: &'static str, detail: &str) {
        self.add(Line { status, detail: Some(detail.to_owned()), ..Line::erased(object, kind) });
    }

    pub(super) fn unreached(&mut self, object: &str, kind: &'static str, detail: &str) {
        self.left(NOT_REACHED, object, kind, detail);
    }

    pub(super) fn unsearched(&mut self, object: &str, kind: &'static str, detail: &str) {
        self.left(NOT_SEARCHED, object, kind, detail);
    }

    pub(super) fn pending(&mut self, object: &str, kind: &'static str, detail: &str) {
        self.left(PENDING, object, kind, detail);
    }

    /// Completes a table's line.
    pub(super) fn swept(&mut self, line: usize, swept: &Swept, readers: &[Reader]) {
        let holders =
            Vec::from_iter(BTreeSet::from_iter(readers.iter().map(|reader| reader.holder.as_str())))
                .join(", ");
        let (line, mut left) = (&mut self.0[line], Vec::new());
        if swept.waiting > 0 {
            let files = counted(swept.waiting, "old file");
            left.push(format!("{files} will be deleted after running work of {holders} has ended"));
        }
        if swept.spared > 0 {
            left.push(format!("running work may be about to commit {}", counted(swept.spared, "file")));
        }
        left.extend(swept.error.as_ref().map(|error| format!("deleting has failed: {}", error.message())));
        if left.is_empty() {
            line.detail = (swept.orphans > 0)
                .then(|| format!("also deleted {}", counted(swept.orphans, "orphan file")));
        } else {
            (line.status, line.detail) =
                (PENDING, Some(format!("{}; run this again to be sure", left.join("; "))));
        }
    }

    pub(super) fn outcome(mut self, session: &mut Session) -> Result<Outcome> {
        let statuses = [ERASED, PENDING, NOT_REACHED, NOT_SEARCHED];
        self.0.sort_by_key(|line| {
            (statuses.iter().position(|status| *status == line.status), line.kind != "table")
        });
        let left = self.0.iter().filter(|line| [PENDING, NOT_REACHED].contains(&line.status)).count();
        if left > 0 {
            session.warn(format!(
                "the erasure is not complete: the report names {} to see to",
                counted(left as u64, "thing")
            ));
        }
        Columns::of(&self.0)
            .text("object", |line| Some(&line.object))
            .text("kind", |line| Some(line.kind))
            .text("status", |line| Some(line.status))
            .long("rows", |line| line.rows?.try_into().ok())
            .long("files", |line| line.files?.try_into().ok())
            .text("detail", |line| line.detail.as_ref())
            .finish()
            .map(Outcome::batch)
    }
}
