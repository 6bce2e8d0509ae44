//! Files with different delimiters come from different places. They share a schema, but `1.250` or
//! `03/04/2025` in one is never settled by the others.

use arrow::datatypes::{DataType, Fields};
use vatn_base::Result;

use super::{Guess, Members, Planner};

/// The columns of all the files, and for each delimiter the same columns as its files spell them.
pub(super) fn plan<'a>(
    groups: &[(u8, Guess)],
    target: Option<&Fields>,
    planner: impl Fn(&[u8], &Guess) -> Planner<'a>,
) -> Result<(Members, Vec<(u8, Members)>)> {
    let (mut united, mut alone) = (Guess::default(), Vec::new());
    for (delimiter, guess) in groups {
        let members = planner(&[*delimiter], guess).row(guess, target)?;
        let mut settled = guess.clone();
        for entry in &mut settled.keys().entries {
            if let (Some(evidence), Some(index)) = (&mut entry.guess.scalar, members.find(&entry.key)) {
                let column = &members.columns[index];
                evidence.settle(column.style, column.field.data_type() == &DataType::Utf8View);
            }
        }
        united.merge(&settled);
        alone.push(members);
    }
    let shared = || planner(&[], &united).row(&united, target);
    let spelled = groups.iter().zip(alone).map(|((delimiter, guess), own)| {
        let mut members = shared()?;
        for entry in guess.keys.iter().flat_map(|keys| &keys.entries) {
            if let (Some(index), Some(own_index)) = (members.find(&entry.key), own.find(&entry.key)) {
                members.columns[index].style.spell_like(own.columns[own_index].style, *delimiter == b';');
            }
        }
        Ok((*delimiter, members))
    });
    Ok((shared()?, spelled.collect::<Result<_>>()?))
}
