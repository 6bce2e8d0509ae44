//! Chunks with bad rows in them: the good rows go on, and each bad one becomes a reject.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use vatn_base::{Error, Result};

use super::files::File;
use super::{DecodeError, Layout, Survey, WIDENINGS_BEFORE_SURVEY, internal};
use crate::records::{Dialect, Rows};
use crate::source::{Fault, legible, lines};
use crate::{Chunk, Decoded, Reject};

impl Layout {
    /// As [`decode`](Self::decode), but under a policy of quarantine bad rows are rejects.
    pub fn decode_rows(&self, chunk: &Chunk, projection: Option<&[usize]>) -> Result<Decoded, DecodeError> {
        let whole = |batch: RecordBatch| Decoded {
            origins: (0..batch.num_rows() as u32).collect(),
            batch,
            rejects: Vec::new(),
        };
        if !self.request.rules.options.policy.quarantine || chunk.survey.is_some() {
            return self.decode(chunk, projection).map(whole);
        }
        // Every column is read, since a bad value in any of them rejects its row.
        let all: Vec<_> = (0..self.schema.fields().len()).collect();
        let is_short = chunk.is_within(&self.request.rules.options);
        let mut decoded = match is_short.then(|| self.read(chunk, &all, &self.schema)) {
            Some(Ok(batch)) => whole(batch),
            _ => self.sifted(chunk)?,
        };
        if let Some(columns) = projection {
            decoded.batch = decoded.batch.project(columns).map_err(internal)?;
        }
        Ok(decoded)
    }

    /// The place and raw bytes of some rows of the batch that `chunk` gave. The caller adds why it refuses them.
    /// It reads the chunk again, so one call should ask for all.
    pub fn rejects_for(&self, chunk: &Chunk, rows: &[usize]) -> Result<Vec<Reject>> {
        let (file, rules, text) = (self.file(chunk)?, &self.request.rules, legible(&chunk.bytes));
        let (records, mut good) = file.rows(chunk, &text, rules);
        if rules.options.policy.quarantine {
            good.refuse(good.misfits(self.members_of(file), rules));
        }
        let number = |row: &usize| Some((*good.origins.get(*row)?, Fault::malformed(0, "")));
        let numbers = rows.iter().map(number).collect::<Option<_>>();
        let numbers = numbers.ok_or_else(|| Error::internal("a refused row is not in its chunk"))?;
        Ok(self.rejects(file, chunk, &records, numbers))
    }

    fn sifted(&self, chunk: &Chunk) -> Result<Decoded, DecodeError> {
        let (file, rules, text) = (self.file(chunk)?, &self.request.rules, legible(&chunk.bytes));
        let (records, mut rows) = file.rows(chunk, &text, rules);
        let mut misfits = rows.misfits(self.members_of(file), rules);
        if !misfits.is_empty() && !self.survey.complete {
            self.blame_guesses(file, chunk, &rows, &mut misfits)?;
        }
        rows.refuse(misfits);
        let batch = rows.batch(self.members_of(file), self.schema(), rules)?;
        let (origins, faults) = rows.finish();
        Ok(Decoded { batch, origins, rejects: self.rejects(file, chunk, &records, faults) })
    }

    /// Fails with a wider layout if that would take one of the `misfits`: a row is not bad for disproving a guess.
    fn blame_guesses(
        &self,
        file: &File,
        chunk: &Chunk,
        rows: &Rows,
        misfits: &mut [(usize, Fault)],
    ) -> Result<(), DecodeError> {
        let mut survey = Survey::clone(&self.survey);
        survey.add(file, &self.request.observe(file, chunk)?);
        let mut wider = self.planned(Arc::new(survey)).map_err(|error| DecodeError {
            error,
            // The chunk left a column in doubt, which the rest of the files may settle.
            widened: Some(Self { widenings: WIDENINGS_BEFORE_SURVEY, ..self.clone() }),
        })?;
        wider.widenings += 1;
        for (row, fault) in misfits {
            match rows.check(*row..*row + 1, wider.members_of(file), &self.request.rules) {
                Err(true_fault) => *fault = true_fault,
                Ok(()) => {
                    let error = file.passage(chunk).error(std::mem::replace(fault, Fault::empty(0)));
                    return Err(DecodeError { error, widened: Some(wider) });
                }
            }
        }
        Ok(())
    }

    fn rejects(
        &self,
        file: &File,
        chunk: &Chunk,
        records: &[Range<usize>],
        faults: Vec<(u32, Fault)>,
    ) -> Vec<Reject> {
        let options = &self.request.rules.options;
        let mut dialect = Dialect::new(self.request.format, options, Some(&file.syntax));
        dialect.learn(self.members_of(file));
        dialect.file_encoding = Some(file.storage.encoding.name().to_owned());
        (dialect.unwrapped, dialect.written) = (!options.root.is_empty(), file.input.modified);
        let dialect = dialect.text();
        let (mut at, mut line) = (0, chunk.first_line);
        let reject = |(number, fault): (u32, Fault)| {
            let record = records[number as usize].clone();
            if record.start < at {
                (at, line) = (0, chunk.first_line);
            }
            line += lines(
                &chunk.bytes[std::mem::replace(&mut at, record.start)..record.start],
                file.syntax.newline(),
            );
            Reject {
                source: file.name().to_owned(),
                line: Some(line),
                truncated: chunk.oversized,
                dialect: dialect.clone(),
                ..fault.reject(&chunk.bytes[record])
            }
        };
        faults.into_iter().map(reject).collect()
    }
}
