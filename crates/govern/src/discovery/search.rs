//! `search('words')`. It reads what the principal may see as it is asked, so there is no index to fall behind,
//! and nothing hidden has a say in the ranks.

use std::sync::Arc;

use arrow::array::{Float64Array, RecordBatch};
use vatn_base::{Error, Result};
use vatn_engine::extend::{Call, Columns, TableFunction};
use vatn_engine::{Session, owner_name};

use super::inventory::{Item, texts, uses};
use super::labels::{Tags, tags_of};
use super::words::{fit, terms, words};

pub(super) const FUNCTIONS: &[TableFunction] = &[("search", |session, call| Box::pin(search(session, call)))];

const MOST_TERMS: usize = 64;

/// What a word counts for, by where it stands.
mod weight {
    pub(super) const NAME: f64 = 10.0;
    pub(super) const TAG: f64 = 6.0;
    pub(super) const DESCRIPTION: f64 = 5.0;
    pub(super) const COLUMN: f64 = 4.0;
    pub(super) const COLUMN_TAG: f64 = 3.0;
    pub(super) const COLUMN_COMMENT: f64 = 2.5;
    /// The namespace and the layer.
    pub(super) const PLACE: f64 = 1.5;
}

/// How one item answers a query.
struct Hit<'a> {
    item: &'a Item,
    /// For each term, the most that it counts for anywhere.
    best: Vec<f64>,
    /// The same for the whole query, where it stands as it was typed.
    phrase: f64,
    columns: Vec<String>,
    score: f64,
}

struct Query {
    terms: Vec<String>,
    phrase: String,
}

fn tag_texts(tags: &Tags) -> impl Iterator<Item = &str> {
    tags.iter().flat_map(|(name, value)| [name.as_str(), value.as_str()])
}

impl<'a> Hit<'a> {
    fn of(item: &'a Item, query: &Query) -> Self {
        let mut hit =
            Self { item, best: vec![0.0; query.terms.len()], phrase: 0.0, columns: Vec::new(), score: 0.0 };
        hit.seek(query, [item.object.name.as_str()], weight::NAME);
        hit.seek(query, tag_texts(&item.tags), weight::TAG);
        hit.seek(query, item.description().map(String::as_str), weight::DESCRIPTION);
        hit.seek(query, [item.layer.unwrap_or_default(), &item.namespace], weight::PLACE);
        for (name, field) in item.columns() {
            // An array's element and a map's key and value have names that nobody gave them.
            let is_given = !name.contains('.') || !["element", "key", "value"].contains(&field.name.as_str());
            let found = [
                hit.seek(query, is_given.then_some(field.name.as_str()), weight::COLUMN),
                hit.seek(query, tag_texts(&tags_of(&item.object, Some(field))), weight::COLUMN_TAG),
                hit.seek(query, field.doc.as_deref(), weight::COLUMN_COMMENT),
            ];
            hit.columns.extend(found.contains(&true).then_some(name));
        }
        hit
    }

    /// Tells whether the texts have any of the terms.
    fn seek<'t>(&mut self, query: &Query, texts: impl IntoIterator<Item = &'t str>, weight: f64) -> bool {
        let mut is_found = false;
        for words in texts.into_iter().map(words) {
            let mut has_all = true;
            for (term, best) in query.terms.iter().zip(&mut self.best) {
                let fit = fit(term, &words);
                (*best, is_found, has_all) =
                    (best.max(weight * fit), is_found || fit > 0.0, has_all && fit > 0.0);
            }
            if let Some(whole) = has_all.then(|| words.concat()).filter(|whole| whole.contains(&query.phrase))
            {
                // The less else a text says, the more it is about the query.
                self.phrase = self.phrase.max(weight * query.phrase.len() as f64 / whole.len() as f64);
            }
        }
        is_found
    }
}

fn parse(call: &Call) -> Result<(Query, usize)> {
    let usage = "write search('words'[, limit => 10])";
    let mut limit = usize::MAX;
    for (option, value) in &call.options {
        if option != "limit" {
            return Err(Error::invalid(format!("search has no option {option}")).with_hint(usage));
        }
        limit = value.parse().map_err(|_| Error::invalid(format!("limit is a whole number, not {value}")))?;
    }
    let words = words(&call.positional.join(" "));
    let terms = terms(&words);
    match terms.len() {
        0 => Err(Error::invalid("search was given no word to look for").with_hint(usage)),
        1..=MOST_TERMS => Ok((Query { terms, phrase: words.concat() }, limit)),
        _ => Err(Error::limit(format!(
            "search takes at most {MOST_TERMS} words, or pairs of Chinese characters"
        ))),
    }
}

async fn search(session: &mut Session, call: Call) -> Result<RecordBatch> {
    let (query, limit) = parse(&call)?;
    let (items, uses) = (Item::all(session, &|_: &Item| true, |_| true).await?, uses(session).await?);
    let mut hits: Vec<_> = items.iter().map(|item| Hit::of(item, &query)).collect();
    hits.retain(|hit| hit.best.iter().any(|best| *best > 0.0));
    // A term that few items have tells more. One that none has tells nothing.
    let rarity = |term: usize| match hits.iter().filter(|hit| hit.best[term] > 0.0).count() {
        0 => 0.0,
        count => (1.0 + items.len() as f64 / count as f64).ln(),
    };
    let rarities: Vec<_> = (0..query.terms.len()).map(rarity).collect();
    let total: f64 = rarities.iter().sum();
    for hit in &mut hits {
        let found = || hit.best.iter().zip(&rarities).filter(|(best, _)| **best > 0.0);
        let covered = found().map(|(_, rarity)| rarity).sum::<f64>() / total;
        let strength = found().map(|(best, rarity)| best * rarity).sum::<f64>() / total + hit.phrase / 2.0;
        // Use only decides between items that fit about as well.
        let reads = uses.get(&hit.item.object.id).map_or(0, |used| used.reads) as f64;
        hit.score = (strength * covered * covered * (1.0 + 0.1 * reads / (reads + 10.0)) * 1e3).ceil() / 1e3;
    }
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    hits.truncate(limit);
    let scores = Float64Array::from_iter_values(hits.iter().map(|hit| hit.score));
    Columns::of(&hits)
        .text("name", |hit| Some(&hit.item.name))
        .text("type", |hit| Some(hit.item.object.kind.as_str()))
        .list("columns", |hit| Some(hit.columns.clone()), texts)
        .text("description", |hit| hit.item.description())
        .text("layer", |hit| hit.item.layer)
        .text("owner", |hit| Some(owner_name(&hit.item.object.owner)))
        .text_map("tags", |hit| &hit.item.tags)
        .array("score", Ok(Arc::new(scores)))
        .finish()
}
