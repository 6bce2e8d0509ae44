//! What an attempt says, on its way to `system.job_logs`.

use std::sync::Arc;

use parking_lot::Mutex;
use vatn_base::Ambient;
use vatn_catalog::{JobRun, LogLine, Record};

/// An attempt keeps so many lines, and then only its last word.
const MOST_LINES: usize = 1_000;
const LONGEST_LINE: usize = 4_000;

#[derive(Clone)]
pub struct Log {
    ambient: Ambient,
    blank: LogLine,
    /// The lines, and how many of them are stored.
    lines: Arc<Mutex<(Vec<LogLine>, usize)>>,
}

pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl Log {
    pub(super) fn new(ambient: Ambient, run: &JobRun) -> Self {
        let (level, message) = Default::default();
        let blank =
            LogLine { run: run.id, attempt: run.attempt, line: 0, job: run.job, time_ms: 0, level, message };
        Self { ambient, blank, lines: Arc::default() }
    }

    pub fn info(&self, text: impl AsRef<str>) {
        self.add("info", text.as_ref());
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.add("warning", text.as_ref());
    }

    pub fn error(&self, text: impl AsRef<str>) {
        self.add("error", text.as_ref());
    }

    fn add(&self, level: &str, text: &str) {
        let lines = &mut self.lines.lock().0;
        match lines.len() {
            ..MOST_LINES => self.push(lines, level, text),
            MOST_LINES => {
                self.push(lines, "warning", &format!("the log keeps {MOST_LINES} lines, and drops the rest"))
            }
            _ => {}
        }
    }

    /// Why the attempt failed, for which there is always room.
    pub(super) fn last_word(&self, text: &str) {
        self.push(&mut self.lines.lock().0, "error", text);
    }

    fn push(&self, lines: &mut Vec<LogLine>, level: &str, text: &str) {
        let (line, time_ms) = (lines.len() as i64 + 1, self.ambient.now_ms());
        lines.push(LogLine {
            line,
            time_ms,
            level: level.to_owned(),
            message: shortened(text),
            ..self.blank.clone()
        });
    }

    /// The lines that are not known to be stored. Storing one twice does no harm.
    pub(super) fn unstored(&self) -> Vec<Record> {
        let (lines, stored) = &*self.lines.lock();
        lines[*stored..].iter().map(Record::of_log_line).collect()
    }

    pub(super) fn note_stored(&self, count: usize) {
        self.lines.lock().1 += count;
    }
}
