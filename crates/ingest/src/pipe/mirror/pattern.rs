//! Names of source tables, in which `*` stands for any text. Case does not count, and quotes make text literal.

use vatn_base::{Error, Result, fold};
use vatn_connect::TableName;

/// One part of a name: the texts between its stars.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Part(Vec<String>);

impl Part {
    pub(super) fn any() -> Self {
        Self(vec![String::new(); 2])
    }

    pub(super) fn literal(&self) -> Option<&str> {
        (self.0.len() == 1).then(|| self.0[0].as_str())
    }

    fn matches(&self, name: &str) -> bool {
        let (name, texts) = (fold(name), self.0.iter().map(|text| fold(text)).collect::<Vec<_>>());
        let [first, middle @ .., last] = texts.as_slice() else { return texts.first() == Some(&name) };
        let rest = name.strip_prefix(first.as_str());
        let rest = middle.iter().fold(rest, |rest, text| Some(rest?.split_once(text.as_str())?.1));
        rest.is_some_and(|rest| rest.ends_with(last.as_str()))
    }
}

/// The dotted names in a list.
pub(super) fn names(text: &str) -> Result<Vec<Vec<Part>>> {
    let (mut names, mut parts, mut texts, mut own) = (Vec::new(), Vec::new(), Vec::new(), String::new());
    let (mut chars, mut spaces) = (text.chars().chain([',']).peekable(), String::new());
    while let Some(c) = chars.next() {
        if !matches!(c, '.' | ',') && !c.is_whitespace() {
            own += &std::mem::take(&mut spaces);
        }
        match c {
            '"' | '`' => loop {
                match chars.next().ok_or_else(|| Error::invalid("a quote is not closed"))? {
                    end if end == c && chars.next_if_eq(&c).is_none() => break,
                    other => own.push(other),
                }
            },
            '*' => texts.push(std::mem::take(&mut own)),
            '.' | ',' if own.is_empty() && texts.is_empty() => {
                return Err(Error::invalid("a name is missing"));
            }
            '.' | ',' => {
                spaces.clear();
                texts.push(std::mem::take(&mut own));
                parts.push(Part(std::mem::take(&mut texts)));
                names.extend((c == ',').then(|| std::mem::take(&mut parts)));
            }
            _ if c.is_whitespace() => spaces.extend(Some(c).filter(|_| !own.is_empty())),
            _ => own.push(c),
        }
    }
    Ok(names)
}

/// A list of columns, which may be empty.
pub(super) fn columns(text: &str) -> Result<Vec<String>> {
    let column = |parts: Vec<Part>| {
        let name = parts[0].literal().filter(|_| parts.len() == 1);
        name.map(str::to_owned).ok_or_else(|| Error::invalid("it is a list of columns, as in 'email, phone'"))
    };
    if text.trim().is_empty() { Ok(Vec::new()) } else { names(text)?.into_iter().map(column).collect() }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Pattern {
    schema: Part,
    table: Part,
}

impl Pattern {
    /// A name of one part means that table in any schema, and no name means all.
    pub(super) fn new(mut parts: Vec<Part>) -> Result<Self> {
        let (table, schema) = (parts.pop().unwrap_or_else(Part::any), parts.pop().unwrap_or_else(Part::any));
        match parts.is_empty() {
            true => Ok(Self { schema, table }),
            false => Err(Error::invalid("a table is named as schema.table, without the catalog")),
        }
    }

    pub(super) fn list(text: &str) -> Result<Vec<Self>> {
        names(text)?.into_iter().map(Self::new).collect()
    }

    pub(super) fn matches_schema(&self, schema: &str) -> bool {
        self.schema.matches(schema)
    }

    pub(super) fn matches(&self, table: &TableName) -> bool {
        self.schema.matches(&table.schema) && self.table.matches(&table.name)
    }

    /// Whether it spells a table's name out.
    pub(super) fn is_exact(&self) -> bool {
        self.table.literal().is_some()
    }

    pub(super) fn is_one_table(&self) -> bool {
        self.is_exact() && self.schema.0.len() == 1
    }

    /// Of several that match a table, the greatest counts.
    pub(super) fn precision(&self) -> (bool, bool, usize) {
        (
            self.is_exact(),
            self.is_one_table(),
            self.schema.0.iter().chain(&self.table.0).map(String::len).sum(),
        )
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema.0.join("*"), self.table.0.join("*"))
    }
}
