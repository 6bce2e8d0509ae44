//! The values of the erased rows, to be sought where there are no columns: in raw rejects, and in SQL.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use regex::bytes::{Regex, RegexBuilder};
use vatn_base::{Error, Result};
use vatn_engine::erase::Reading;
use vatn_table::{Comparison, Predicate, TableMetadata};

/// The most keys, and the most other texts, that are sought.
const MOST_VALUES: usize = 20_000;
/// Of a longer text, only the start is.
const LONGEST_TEXT: usize = 200;
const SHORTEST_TEXT: usize = 3;
/// In digits. From here a whole number may be a phone's or an account's.
const SHORTEST_NUMBER: usize = 7;
/// A text of this length means the same whatever stands next to it, as in a binary message.
const UNMISTAKABLE: usize = 16;
/// A shorter value may well be about something else, in a statement that has not used the table.
const DISTINCTIVE: usize = 6;

type Key = BTreeSet<String>;

pub(super) struct Gathering {
    /// The columns that the condition reads.
    key_columns: Vec<String>,
    keys: BTreeSet<Key>,
    texts: BTreeSet<String>,
    is_partial: bool,
}

/// Each set of values of which the condition is sure to hold, so that it finds them when no row has them.
fn stated_keys(predicate: &Predicate, metadata: &TableMetadata) -> Vec<Key> {
    match predicate {
        Predicate::Compare(id, Comparison::Eq, value) => {
            Vec::from_iter(metadata.any_field(*id).map(|field| Key::from([value.to_text(&field.ty)])))
        }
        Predicate::Or(any) => any.iter().flat_map(|one| stated_keys(one, metadata)).collect(),
        Predicate::And(all) => all.iter().fold(vec![Key::new()], |keys, next| {
            let more = stated_keys(next, metadata);
            keys.iter().flat_map(|key| more.iter().map(move |more| key | more)).take(MOST_VALUES).collect()
        }),
        _ => Vec::new(),
    }
}

fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}

impl Gathering {
    pub(super) fn new(reading: &Reading, metadata: &TableMetadata) -> Self {
        let keys = stated_keys(&reading.predicate, metadata).into_iter();
        Self {
            key_columns: reading.columns.iter().map(|(name, _)| name.clone()).collect(),
            keys: keys.map(|key| key.iter().map(|value| clipped(value)).collect()).collect(),
            texts: BTreeSet::new(),
            is_partial: false,
        }
    }

    fn add_texts(&mut self, array: &dyn Array) -> Result<()> {
        let entries =
            |offsets: &[i32]| (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize);
        match array.data_type() {
            DataType::Struct(_) => {
                array.as_struct().columns().iter().try_for_each(|child| self.add_texts(child))
            }
            DataType::List(_) => {
                let (list, (start, length)) =
                    (array.as_list::<i32>(), entries(array.as_list::<i32>().offsets()));
                self.add_texts(&list.values().slice(start, length))
            }
            DataType::Map(..) => {
                let (start, length) = entries(array.as_map().offsets());
                self.add_texts(&array.as_map().values().slice(start, length))
            }
            ty @ (DataType::Utf8
            | DataType::Utf8View
            | DataType::LargeUtf8
            | DataType::Int32
            | DataType::Int64
            | DataType::Decimal128(_, 0)) => {
                let shortest = if ty.is_numeric() { SHORTEST_NUMBER } else { SHORTEST_TEXT };
                let texts = arrow::compute::cast(array, &DataType::Utf8).map_err(unreadable)?;
                for text in texts.as_string::<i32>().iter().flatten().filter(|text| text.len() >= shortest) {
                    self.is_partial |= self.texts.len() >= MOST_VALUES;
                    self.texts.extend((self.texts.len() < MOST_VALUES).then(|| clipped(text)));
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        rows.columns().iter().try_for_each(|column| self.add_texts(column))?;
        let columns: Vec<_> = self.key_columns.iter().filter_map(|name| rows.column_by_name(name)).collect();
        for row in 0..rows.num_rows() {
            if columns.iter().all(|column| column.is_valid(row) && !column.data_type().is_nested()) {
                self.is_partial |= self.keys.len() >= MOST_VALUES;
                if self.keys.len() < MOST_VALUES {
                    let key = columns
                        .iter()
                        .map(|column| array_value_to_string(column, row).map(|value| clipped(&value)));
                    self.keys.insert(key.collect::<Result<_, _>>().map_err(unreadable)?);
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Values> {
        // Every text has nothing in it, and most have a `true`.
        let tells = |value: &String| {
            value.chars().any(char::is_alphanumeric) && !["true", "false"].contains(&&**value)
        };
        self.keys.retain(|key| !key.is_empty() && key.iter().all(tells));
        self.texts.retain(tells);
        let all: Vec<_> = self
            .keys
            .iter()
            .flatten()
            .chain(&self.texts)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .cloned()
            .collect();
        let number = |value: &String| all.binary_search(value).unwrap_or_default();
        let mut keys = HashMap::<_, Vec<_>>::new();
        for key in self.keys.iter().map(|key| Vec::from_iter(key.iter().map(number))) {
            keys.entry(key[0]).or_default().push(key);
        }
        let mut spellings = HashMap::new();
        for (number, value) in all.iter().enumerate() {
            let json = serde_json::Value::from(value.as_str()).to_string();
            let json = &json[1..json.len() - 1];
            let escape = |unit: u16| match u8::try_from(unit).ok().filter(u8::is_ascii) {
                Some(ascii) => char::from(ascii).to_string(),
                None => format!("\\u{unit:04x}"),
            };
            let sql = value.replace('\\', "\\\\").replace('\'', "\\'");
            let others = [
                json.to_owned(),
                json.encode_utf16().map(escape).collect(),
                sql,
                value.replace('\'', "''"),
                value.replace('"', "\"\""),
            ];
            spellings.extend(
                others.into_iter().chain([value.clone()]).map(|spelling| (spelling.into_bytes(), number)),
            );
        }
        let mut longest_first: Vec<_> =
            spellings.keys().map(|spelling| regex::escape(&String::from_utf8_lossy(spelling))).collect();
        longest_first.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        let finder = (!all.is_empty())
            .then(|| RegexBuilder::new(&longest_first.join("|")).size_limit(1 << 30).build());
        let finder = finder
            .transpose()
            .map_err(|_| Error::limit("too many rows pass").with_hint("erase fewer at a time"))?;
        let is_key: HashSet<_> = keys.values().flatten().flatten().copied().collect();
        let is_distinctive = |(number, value): (usize, &String)| {
            let is_text_key = is_key.contains(&number) && value.chars().any(char::is_alphabetic);
            value.len() >= if is_text_key { SHORTEST_TEXT } else { DISTINCTIVE }
        };
        let distinctive = all.iter().enumerate().map(is_distinctive).collect();
        Ok(Values { finder, spellings, keys, distinctive, is_partial: self.is_partial })
    }
}

fn unreadable(error: arrow::error::ArrowError) -> Error {
    Error::internal("cannot read the rows that are to be erased").because(error)
}

pub(super) struct Values {
    finder: Option<Regex>,
    /// Each value's number, by the ways in which SQL, JSON and CSV write it.
    spellings: HashMap<Vec<u8>, usize>,
    /// The values that the condition's columns have in some row, by the first of them.
    keys: HashMap<usize, Vec<Vec<usize>>>,
    distinctive: Vec<bool>,
    pub(super) is_partial: bool,
}

impl Values {
    /// Each value that stands in the text as a whole word, and where.
    fn find(&self, text: &[u8]) -> Vec<(usize, Range<usize>)> {
        let (mut found, mut at) = (Vec::new(), 0);
        let joins = |a: Option<&u8>, b: Option<&u8>| {
            [a, b].iter().all(|byte| byte.is_some_and(u8::is_ascii_alphanumeric))
        };
        while let Some(next) = self.finder.as_ref().and_then(|finder| finder.find_at(text, at)) {
            let (own, before) = (next.as_bytes(), text[..next.start()].last());
            if own.len() >= UNMISTAKABLE
                || !joins(before, own.first()) && !joins(own.last(), text.get(next.end()))
            {
                found.extend(self.spellings.get(own).map(|number| (*number, next.range())));
            }
            at = next.start() + 1;
        }
        found
    }

    /// Whether the texts together have all the values of some key.
    pub(super) fn has_key<'a>(&self, texts: impl IntoIterator<Item = &'a [u8]>) -> bool {
        let found: HashSet<_> =
            texts.into_iter().flat_map(|text| self.find(text)).map(|(number, _)| number).collect();
        let mut keys = found.iter().filter_map(|first| self.keys.get(first)).flatten();
        keys.any(|key| key.iter().all(|value| found.contains(value)))
    }

    pub(super) fn has_distinctive(&self, text: &str) -> bool {
        self.find(text.as_bytes()).iter().any(|(number, _)| self.distinctive[*number])
    }

    /// The text with `?` for each value, or for each distinctive one, if it has any.
    pub(super) fn without(&self, text: &str, only_distinctive: bool) -> Option<String> {
        let (mut left, mut done) = (String::new(), 0);
        for (number, range) in self.find(text.as_bytes()) {
            if range.end > done && (self.distinctive[number] || !only_distinctive) {
                left += &text[done..range.start.max(done)];
                left.push('?');
                done = range.end;
            }
        }
        (done > 0).then(|| left + &text[done..])
    }
}
