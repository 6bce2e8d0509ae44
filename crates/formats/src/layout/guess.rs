//! What has been seen of a column, and of the columns inside it.

use std::collections::{HashMap, HashSet};

use vatn_base::fold;

use super::MAX_COLUMNS;
use crate::value::{Customs, Evidence};

/// An object with more keys than this uses them as data, and is kept as JSON text.
const MAX_STRUCT_FIELDS: usize = 1000;

/// More than one of the three means mixed values, which are kept as text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Guess {
    pub(super) scalar: Option<Evidence>,
    pub(super) element: Option<Box<Guess>>,
    pub(super) keys: Option<Keys>,
}

/// The keys of objects, or the columns of files, in the order that they first came.
#[derive(Clone, Debug, Default)]
pub(crate) struct Keys {
    pub(super) entries: Vec<Entry>,
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: String,
    pub guess: Guess,
    /// The first entry whose key differs from this one at most in case.
    pub twin: usize,
    /// Set on a first twin when one object held two of them, which makes them different columns.
    pub distinct: bool,
}

/// Stands for the `count`th appearance of a key in one object.
pub(crate) fn repeated_key(key: &str, count: usize) -> String {
    format!("{key}\0{count}")
}

impl Keys {
    /// Adds the key if it is new. Most objects repeat one order, so `likely` is tried first.
    pub fn index(&mut self, key: &str, likely: usize) -> usize {
        if self.entries.get(likely).is_some_and(|entry| entry.key == key) {
            return likely;
        }
        if let Some(&index) = self.exact.get(key) {
            return index;
        }
        let index = self.entries.len();
        let twin = *self.folded.entry(fold(key)).or_insert(index);
        self.exact.insert(key.to_owned(), index);
        self.entries.push(Entry { key: key.to_owned(), guess: Guess::default(), twin, distinct: false });
        index
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Forgets the keys that came after the first `count`.
    pub fn truncate(&mut self, count: usize) {
        for entry in self.entries.drain(count..) {
            self.exact.remove(&entry.key);
            if entry.twin >= count {
                self.folded.remove(&fold(&entry.key));
            }
        }
    }

    /// Makes the spellings of each key for which `is_one` holds one column again.
    pub fn unite_twins(&mut self, is_one: impl Fn(&str) -> bool) {
        for entry in self.entries.iter_mut().filter(|entry| entry.distinct) {
            entry.distinct = !is_one(&entry.key);
        }
    }

    pub fn guess(&mut self, index: usize) -> &mut Guess {
        &mut self.entries[index].guess
    }

    pub fn saw_together(&mut self, indexes: &[usize]) {
        if self.folded.len() < self.exact.len() {
            let mut twins = HashSet::new();
            for &index in indexes {
                let twin = self.entries[index].twin;
                self.entries[twin].distinct |= !twins.insert(twin);
            }
        }
    }
}

impl Guess {
    pub fn of_columns<'a>(columns: impl Iterator<Item = (&'a str, Evidence)>) -> Self {
        let mut keys = Keys::default();
        for (name, evidence) in columns {
            let index = keys.index(name, 0);
            keys.guess(index).scalar = Some(evidence);
        }
        Self { keys: Some(keys), ..Self::default() }
    }

    pub fn scalar(&mut self) -> &mut Evidence {
        self.scalar.get_or_insert_default()
    }

    pub fn element(&mut self) -> &mut Guess {
        self.element.get_or_insert_default()
    }

    pub fn keys(&mut self) -> &mut Keys {
        self.keys.get_or_insert_default()
    }

    pub(super) fn has_no_keys(&self) -> bool {
        self.keys.as_ref().is_none_or(|keys| keys.entries.is_empty())
    }

    /// Whether there was nothing but nulls.
    pub(super) fn is_blank(&self) -> bool {
        self.scalar.is_none() && self.element.is_none() && self.keys.is_none()
    }

    /// Whether the values are text, whatever else comes.
    pub fn is_opaque(&self) -> bool {
        let shapes = [self.scalar.is_some(), self.element.is_some(), self.keys.is_some()];
        shapes.into_iter().filter(|&seen| seen).count() > 1
    }

    /// What is known of XML's elements of one name, if they are to be a list, or else a struct.
    pub(super) fn as_markup(&self, is_list: bool) -> Self {
        let mut single = Self { element: None, ..self.clone() };
        if is_list {
            self.element.iter().for_each(|element| single.merge(element));
            return Self { element: Some(single.into()), ..Self::default() };
        }
        if let Some(text) = single.scalar.take() {
            let index = single.keys().index(crate::xml::TEXT_FIELD, 0);
            single.keys().guess(index).scalar().merge(&text);
        }
        single
    }

    /// Stops tracking the keys of a nested object once they are too many for a struct.
    pub fn limit_keys(&mut self) {
        if self.keys.as_ref().is_some_and(|keys| keys.entries.len() > MAX_STRUCT_FIELDS) {
            (self.scalar, self.keys) = (Some(Evidence::of_text()), Some(Keys::default()));
        }
    }

    /// What is wrong, if these rows have too many columns.
    pub fn too_wide(&self) -> Option<String> {
        let too_many = self.keys.as_ref().is_some_and(|keys| keys.entries.len() > MAX_COLUMNS);
        too_many.then(|| format!("the rows have more than the limit of {MAX_COLUMNS} columns"))
    }

    pub(super) fn merge(&mut self, other: &Self) {
        if let Some(evidence) = &other.scalar {
            self.scalar().merge(evidence);
        }
        if let Some(element) = &other.element {
            self.element().merge(element);
            self.element().limit_keys();
        }
        if let Some(others) = &other.keys {
            let keys = self.keys();
            for (likely, entry) in others.entries.iter().enumerate() {
                let index = keys.index(&entry.key, likely);
                keys.guess(index).merge(&entry.guess);
                keys.guess(index).limit_keys();
                let twin = keys.entries[index].twin;
                keys.entries[twin].distinct |= entry.distinct;
            }
        }
    }

    pub fn teach(&self, customs: &mut Customs) {
        self.scalar.iter().for_each(|evidence| customs.learn(evidence));
        self.element.iter().for_each(|element| element.teach(customs));
        self.keys.iter().flat_map(|keys| &keys.entries).for_each(|entry| entry.guess.teach(customs));
    }
}
