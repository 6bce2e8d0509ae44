//! Whether a table has partitions that its time to live drops, or its tiering rule moves.

use vatn_base::Result;

use super::{Due, Exam, Finding, counted};
use crate::lifecycle::{Selection, Tiering, TimeToLive};

fn finding(selection: &Selection, why: &str, arguments: String, bytes: u64) -> Finding {
    match selection.files.len() {
        0 => Finding::Fine(selection.next_ms),
        files => Finding::Due(Due { reason: format!("{} {why}", counted(files, "file")), arguments, bytes }),
    }
}

impl Exam<'_> {
    pub(super) async fn expired(&self) -> Result<Finding> {
        // A rule that cannot work is due, so that its refusal is recorded and the other actions go on.
        let rule = match TimeToLive::of(&self.table.metadata) {
            Ok(Some(rule)) => rule,
            Ok(None) => return Ok(Finding::Fine(None)),
            Err(error) => {
                return Ok(Finding::Due(Due { reason: error.message().to_owned(), ..Due::default() }));
            }
        };
        Ok(finding(&rule.select(self.files().await?, self.now_ms), "past the time to live", String::new(), 0))
    }

    pub(super) async fn cooled(&self) -> Result<Finding> {
        let Some(rule) = Tiering::of(&self.object, &self.table)? else { return Ok(Finding::Fine(None)) };
        let (due, most) =
            (rule.select(&self.table, self.files().await?, self.now_ms), self.settings.run_bytes());
        Ok(match due {
            Ok(due) => {
                finding(&due, "old enough to move", format!(", max_bytes => {most}"), due.bytes().min(most))
            }
            Err(error) => Finding::Due(Due { reason: error.message().to_owned(), ..Due::default() }),
        })
    }
}
