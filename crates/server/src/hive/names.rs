//! Names and patterns, as Hive's clients spell them.

use regex::{Regex, RegexBuilder};
use vatn_base::{Error, Result};
use vatn_table::rest::Identifier;

/// Hive 3's name for the one catalog that earlier releases have.
pub(super) const CATALOG: &str = "hive";
const LONGEST_PATTERN: usize = 10_000;

pub(super) fn check_catalog(catalog: Option<&str>) -> Result<()> {
    match catalog.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(CATALOG)) {
        None => Ok(()),
        Some(other) => Err(Error::unsupported(format!("the Hive catalog {other:?} is not supported"))
            .with_hint(format!("vatn is the catalog {CATALOG}; leave metastore.catalog.default unset"))),
    }
}

/// A database's name or pattern. Since Hive 3 it may come as `@catalog#name`, where `!` is the empty name.
pub(super) fn database(text: &str) -> Result<String> {
    let Some((catalog, name)) = text.strip_prefix('@').and_then(|rest| rest.split_once('#')) else {
        return Ok(text.to_owned());
    };
    check_catalog(Some(catalog))?;
    Ok(if name == "!" { "" } else { name }.to_owned())
}

pub(super) fn table(database_text: &str, name: &str) -> Result<Identifier> {
    Ok(Identifier { namespace: vec![database(database_text)?], name: name.to_owned() })
}

/// `*` is any text, `.` any character, and `|` parts alternatives. Case does not count, and an empty one matches all.
pub(super) struct Pattern(Regex);

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self> {
        if text.len() > LONGEST_PATTERN {
            return Err(Error::invalid(format!("a pattern is at most {LONGEST_PATTERN} bytes long")));
        }
        let spell = |c: char| match c {
            '*' => ".*".to_owned(),
            '.' | '|' => c.to_string(),
            _ => regex::escape(&c.to_string()),
        };
        let spelled: String = if text.is_empty() { "*" } else { text.trim() }.chars().map(spell).collect();
        let built = RegexBuilder::new(&format!("^(?:{spelled})$")).case_insensitive(true).build();
        built.map(Self).map_err(|e| Error::invalid("the pattern cannot be used").because(e))
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}
