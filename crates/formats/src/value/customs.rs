//! What one column's values say of how the others are spelled.

use vatn_base::{Error, Result};

use super::evidence::{COMMA, DATE, DAY_FIRST, MONTH_FIRST, NUMBER, POINT};
use super::{Evidence, Mark, Order};

/// The habits of the files as a whole, which settle a column that could be read two ways.
#[derive(Debug, Default)]
pub(crate) struct Customs {
    /// Commas separate the fields, so they mark decimals only if the user says so.
    pub(super) commas: bool,
    /// Semicolons separate the fields, as they do where commas mark decimals.
    pub(super) semicolons: bool,
    proven: u8,
    /// A doubt fails the values that it touches, and not the read.
    pub(super) lenient: bool,
}

impl Customs {
    pub fn new(delimiters: &[u8]) -> Self {
        let commas = delimiters.iter().all(|&delimiter| delimiter == b',');
        Self { commas, semicolons: delimiters.contains(&b';'), proven: 0, lenient: false }
    }

    pub fn lenient(self) -> Self {
        Self { lenient: true, ..self }
    }

    pub(super) fn undecided<T>(&self, doubt: Error) -> Result<Option<T>> {
        if self.lenient { Ok(None) } else { Err(doubt) }
    }

    pub fn learn(&mut self, evidence: &Evidence) {
        self.proven |= evidence.proof(self.commas);
    }

    pub(super) fn mark(&self) -> Option<Mark> {
        match self.proven & NUMBER {
            POINT => Some(Mark::Point),
            COMMA => Some(Mark::Comma),
            _ => None,
        }
    }

    pub(super) fn order(&self) -> Option<Order> {
        match self.proven & DATE {
            DAY_FIRST => Some(Order::DayFirst),
            MONTH_FIRST => Some(Order::MonthFirst),
            _ => None,
        }
    }
}
