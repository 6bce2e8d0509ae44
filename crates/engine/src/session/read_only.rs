//! Running SQL that somebody else wrote, with no way for it to change anything.
//!
//! There are two fences. Only statements of a few kinds start, and whatever those ask to change is refused.

use vatn_base::{Error, Result};

use super::Session;

/// The first words of the statements that change nothing but the session's own settings.
const READING: [&str; 10] =
    ["SELECT", "EXPLAIN", "SHOW", "DESCRIBE", "DESC", "LIST", "PROFILE", "USE", "SET", "RESET"];

impl Session {
    /// Makes the session refuse, or take again, all that could change the lake, a file or another system.
    /// No statement can undo this.
    pub fn set_read_only(&mut self, is_read_only: bool) {
        self.is_read_only = is_read_only;
    }

    pub(super) fn check_operation(&self, operation: &str) -> Result<()> {
        match operation.split(' ').next() {
            Some(verb) if READING.contains(&verb) => Ok(()),
            _ => self.refuse_if_read_only(operation),
        }
    }

    pub(super) fn refuse_if_read_only(&self, what: &str) -> Result<()> {
        if !self.is_read_only {
            return Ok(());
        }
        Err(Error::denied(format!("{what} cannot run here, where SQL may only read"))
            .with_hint("queries, SHOW, DESCRIBE and EXPLAIN of a query can run"))
    }
}
