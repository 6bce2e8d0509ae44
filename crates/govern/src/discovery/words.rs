//! Cutting names and prose into words, and judging how well one is found.
//!
//! Chinese and Japanese have no spaces, and a dictionary would miss a business's own words. So a query in them is
//! sought as its overlapping pairs of characters.

/// Words that only join others. They count when a query has nothing else.
const FILLERS: [&str; 12] = ["a", "an", "and", "by", "for", "from", "in", "of", "or", "per", "the", "to"];

fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
        || matches!(c, '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
}

/// The ASCII character for its full-width form.
fn narrow(c: char) -> char {
    match c {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        _ => c,
    }
}

/// In lower case. `orderID`, `order_id` and `Order id` are the same two words, and a run of Chinese is one.
pub(super) fn words(text: &str) -> Vec<String> {
    let (mut words, mut last) = (Vec::<String>::new(), ' ');
    for c in text.chars().map(narrow) {
        if c.is_alphanumeric() {
            let turns = is_unspaced(last) != is_unspaced(c) || last.is_lowercase() && c.is_uppercase();
            match words.last_mut().filter(|_| last.is_alphanumeric() && !turns) {
                Some(word) => word.extend(c.to_lowercase()),
                None => words.push(c.to_lowercase().collect()),
            }
        }
        last = c;
    }
    words
}

/// What a query's words are sought as, each once.
pub(super) fn terms(query: &[String]) -> Vec<String> {
    let is_filler = |word: &String| FILLERS.contains(&word.as_str());
    let (has_others, mut terms) = (!query.iter().all(is_filler), Vec::new());
    for word in query.iter().filter(|word| !(has_others && is_filler(word))) {
        let chars: Vec<_> = word.chars().collect();
        match chars.as_slice() {
            [first, _, ..] if is_unspaced(*first) => terms.extend(chars.windows(2).map(String::from_iter)),
            _ => terms.push(word.clone()),
        }
    }
    terms.sort();
    terms.dedup();
    terms
}

fn is_plural_of(long: &str, short: &str) -> bool {
    let ends_so = |stem: &str, endings: &[&str]| {
        long.strip_prefix(stem).is_some_and(|ending| endings.contains(&ending))
    };
    short.len() > 2
        && (ends_so(short, &["s", "es"])
            || short.strip_suffix('y').is_some_and(|stem| ends_so(stem, &["ies"])))
}

/// From 0 if `words` do not have the term, to 1 if one of them is the term.
pub(super) fn fit(term: &str, words: &[String]) -> f64 {
    let (is_unspaced, length) = (term.starts_with(is_unspaced), term.chars().count());
    let of_word = |word: &String| match word.find(term) {
        _ if word == term => 1.0,
        Some(_) if is_unspaced => 0.9,
        _ if is_plural_of(word, term) || is_plural_of(term, word) => 0.9,
        Some(0) if length >= 2 => 0.6,
        Some(_) if length >= 4 => 0.3,
        _ => 0.0,
    };
    words.iter().map(of_word).fold(0.0, f64::max)
}
