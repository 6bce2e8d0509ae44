//! Pipes that lead back to where they start, and so would pass the same rows round for ever.

use vatn_base::{Error, Result, quote_name, same_name};
use vatn_catalog::{CommitNumber, Family, Object};
use vatn_engine::extend::spell;

use super::WORD;
use crate::pipe::{Feed, Pipe};

fn is_same(one: &[String], other: &[String]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same_name(one, other))
}

/// Refuses the pipe if others carry rows from its table to its `source`.
pub(super) async fn refuse(feed: &mut Feed, source: &Object) -> Result<()> {
    let (lake, own) = (feed.session().lake().clone(), feed.pipe.clone());
    let (source, mut others) = (lake.full_name(source).await?, Vec::new());
    for object in lake.create_catalog().await?.of_family(CommitNumber::LATEST, Family::Pipe).await? {
        if !same_name(&object.name, &own.object.name)
            && Pipe::define(object.clone()).is_ok_and(|pipe| pipe.connector.word() == WORD)
        {
            others.push(Pipe::load(&lake, object).await?);
        }
    }
    let mut reached = vec![(own.destination.table.clone(), Vec::<String>::new())];
    while let Some((table, way)) = reached.pop() {
        if is_same(&table, &source) {
            return Err(Error::invalid(format!(
                "its rows would come back to {} through the pipe {}",
                spell(&source),
                way.join(", then ")
            )));
        }
        let reads_it = |pipe: &mut Pipe| pipe.source.as_ref().is_some_and(|read| is_same(read, &table));
        for pipe in others.extract_if(.., reads_it) {
            let way = [way.clone(), vec![quote_name(&pipe.object.name)]].concat();
            reached.push((pipe.destination.table.clone(), way));
        }
    }
    Ok(())
}
