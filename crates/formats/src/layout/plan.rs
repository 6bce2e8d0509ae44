//! From guesses and the target table to columns with a type and a spelling.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use vatn_base::{Error, Result, fold, same_name};

use super::guess::{Guess, Keys};
use crate::NewColumns;
use crate::source::{Fault, Syntax};
use crate::value::{Customs, Rules, Style, is_scalar};

#[derive(Debug)]
pub(crate) struct Column {
    pub field: FieldRef,
    /// The name in errors, such as `address.city`.
    pub path: String,
    pub style: Style,
    pub shape: Shape,
}

#[derive(Debug)]
pub(crate) enum Shape {
    Scalar,
    List(Box<Column>),
    Struct(Members),
    Map(Box<Column>, Box<Column>),
}

impl Column {
    #[inline]
    pub fn allow_null(&self, at: u32) -> Result<(), Fault> {
        if self.field.is_nullable() {
            return Ok(());
        }
        Err(Fault::misfit(
            at as usize,
            &self.path,
            "the value is null or missing, but the column is NOT NULL",
        )
        .with_hint("fill in the value, or remove the row"))
    }
}

/// The columns of a row or the fields of a struct, and the keys that lead to each.
#[derive(Debug, Default)]
pub(crate) struct Members {
    pub columns: Vec<Column>,
    /// A key that leads to no column is no fault if its value is null.
    pub ignores_nulls: bool,
    /// The first key of each column.
    keys: Vec<String>,
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

impl Members {
    pub fn find(&self, key: &str) -> Option<usize> {
        self.exact.get(key).or_else(|| self.folded.get(&fold(key))).copied()
    }

    #[inline]
    pub fn find_from(&self, key: &str, likely: usize) -> Option<usize> {
        if self.keys.get(likely).is_some_and(|known| known == key) { Some(likely) } else { self.find(key) }
    }

    pub fn fields(&self) -> Fields {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// With `any_case`, other spellings of the key lead to the column too.
    fn push(&mut self, key: &str, any_case: bool, column: Column) {
        self.exact.insert(key.to_owned(), self.columns.len());
        if any_case {
            self.folded.insert(fold(key), self.columns.len());
        }
        self.keys.push(key.to_owned());
        self.columns.push(column);
    }
}

/// Names a blank `column3` by its position, and a repeat `name_2`, avoiding names that are in use.
pub(crate) fn distinct_names(names: Vec<String>) -> Vec<String> {
    let given: HashSet<_> = names.iter().map(|name| fold(name)).collect();
    let mut taken = HashSet::new();
    let rename = |(index, name): (usize, String)| {
        if !name.is_empty() && taken.insert(fold(&name)) {
            return name;
        }
        let stem = if name.is_empty() { format!("column{}", index + 1) } else { name };
        let (mut name, mut count) = (stem.clone(), 1);
        while given.contains(&fold(&name)) || !taken.insert(fold(&name)) {
            count += 1;
            name = format!("{stem}_{count}");
        }
        name
    };
    names.into_iter().enumerate().map(rename).collect()
}

/// The keys that make one column.
struct Group<'a> {
    key: &'a str,
    any_case: bool,
    guess: Guess,
}

fn groups(keys: Option<&Keys>) -> Vec<Group<'_>> {
    let entries = keys.map_or(&[][..], |keys| &keys.entries);
    let mut groups: Vec<Group> = Vec::new();
    let mut group_of = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let any_case = !entries[entry.twin].distinct;
        if any_case && entry.twin < index {
            let group: usize = group_of[entry.twin];
            groups[group].guess.merge(&entry.guess);
            group_of.push(group);
        } else {
            group_of.push(groups.len());
            groups.push(Group { key: &entry.key, any_case, guess: entry.guess.clone() });
        }
    }
    groups
}

pub(crate) struct Planner<'a> {
    rules: &'a Rules,
    /// The types that the options or a preset give to columns that the target lacks.
    declared: Vec<FieldRef>,
    /// A new column is left out until it has a value, which then decides its type.
    pub omits_empty: bool,
    pub customs: Customs,
    /// The reader can start again, so a column with no values needn't settle for text.
    pub can_restart: bool,
}

impl<'a> Planner<'a> {
    pub fn new<'s>(
        rules: &'a Rules,
        customs: Customs,
        syntaxes: impl IntoIterator<Item = &'s Syntax>,
    ) -> Self {
        let mut fields = rules.options.types.clone();
        for syntax in syntaxes {
            if let (Syntax::Log(grammar), false) = (syntax, rules.options.all_text) {
                let new: Vec<_> =
                    grammar.fields().into_iter().filter(|field| !fields.contains(field)).collect();
                fields.extend(new);
            }
        }
        fields.extend(rules.options.texts.iter().cloned());
        let in_zone = |field: Field| match field.data_type().clone() {
            DataType::Timestamp(unit, Some(_)) => Arc::new(
                field.with_data_type(DataType::Timestamp(unit, Some(rules.zone_name.as_str().into()))),
            ),
            _ => Arc::new(field),
        };
        Self {
            rules,
            declared: fields.into_iter().map(in_zone).collect(),
            omits_empty: false,
            customs,
            can_restart: false,
        }
    }

    pub fn declare(&mut self, fields: impl Iterator<Item = Field>) {
        self.declared.extend(fields.map(Arc::new));
    }

    fn members(&self) -> Members {
        let ignores_nulls = self.omits_empty || self.rules.options.policy.new_columns == NewColumns::Refused;
        Members { ignores_nulls, ..Members::default() }
    }

    /// The columns of the files, with the target's name and type for those that it has.
    pub fn row(&self, guess: &Guess, target: Option<&Fields>) -> Result<Members> {
        let members = self.guessed_members(guess, target, None)?;
        match target {
            // JSON with no rows names no columns.
            Some(fields) if members.columns.is_empty() => self.known_members(fields, &Guess::default(), ""),
            _ => Ok(members),
        }
    }

    fn guessed_members(
        &self,
        guess: &Guess,
        target: Option<&Fields>,
        parent: Option<&str>,
    ) -> Result<Members> {
        let groups = groups(guess.keys.as_ref());
        let written = |group: &Group| group.key.split('\0').next().unwrap_or_default().to_owned();
        let names = distinct_names(groups.iter().map(written).collect());
        let mut members = self.members();
        let refuses_new = self.rules.options.policy.new_columns == NewColumns::Refused;
        for (group, name) in groups.iter().zip(names) {
            let is_named = |field: &&FieldRef| same_name(field.name(), &name);
            let known = target.and_then(|fields| fields.iter().find(is_named));
            if known.is_none()
                && target.is_some()
                && (refuses_new || (self.omits_empty && group.guess.is_blank()))
            {
                continue;
            }
            let declared = self.declared.iter().find(is_named).filter(|_| parent.is_none());
            let column = match (known.or(declared), parent) {
                (Some(field), _) => self.known(field, &group.guess, field.name().clone())?,
                (None, Some(parent)) => {
                    self.guessed(&name, &group.guess, format!("{parent}.{name}"), DataType::Utf8)?
                }
                (None, None) => self.guessed(&name, &group.guess, name.clone(), DataType::Utf8View)?,
            };
            members.push(group.key, group.any_case, column);
        }
        Ok(members)
    }

    fn guessed(&self, name: &str, guess: &Guess, path: String, text: DataType) -> Result<Column> {
        let is_mixed = self.rules.options.markup && guess.is_opaque();
        let settled = is_mixed.then(|| guess.as_markup(guess.element.is_some()));
        let (guess, mut style) = (settled.as_ref().unwrap_or(guess), Style::default());
        let (data_type, shape) = match guess {
            _ if guess.is_opaque() || self.rules.options.all_text => (text, Shape::Scalar),
            Guess { element: Some(element), .. } => {
                let element = self.guessed("element", element, format!("{path}[]"), DataType::Utf8)?;
                (DataType::List(element.field.clone()), Shape::List(Box::new(element)))
            }
            _ if !guess.has_no_keys() => {
                let members = self.guessed_members(guess, None, Some(&path))?;
                (DataType::Struct(members.fields()), Shape::Struct(members))
            }
            _ => {
                let evidence = guess.scalar.clone().unwrap_or_default();
                let data_type;
                (data_type, style) = evidence.guess(&path, &self.customs, self.rules)?;
                style.provisional = self.can_restart && evidence.is_silent();
                (data_type.unwrap_or(text), Shape::Scalar)
            }
        };
        Ok(Column { field: Arc::new(Field::new(name, data_type, true)), path, style, shape })
    }

    fn known(&self, field: &FieldRef, guess: &Guess, path: String) -> Result<Column> {
        let is_nested = self.rules.options.markup && field.data_type().is_nested();
        let settled = is_nested.then(|| guess.as_markup(matches!(field.data_type(), DataType::List(_))));
        let (guess, nothing) = (settled.as_ref().unwrap_or(guess), Guess::default());
        let mut style = Style::default();
        let widens = self.rules.options.policy.widen_types;
        let (data_type, shape) = match field.data_type() {
            DataType::List(element) => {
                let guess = guess.element.as_deref().unwrap_or(&nothing);
                let element = self.known(element, guess, format!("{path}[]"))?;
                (DataType::List(element.field.clone()), Shape::List(Box::new(element)))
            }
            DataType::Struct(fields) => {
                let members = self.known_members(fields, guess, &format!("{path}."))?;
                (DataType::Struct(members.fields()), Shape::Struct(members))
            }
            DataType::Map(entries, sorted) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    let mut values = Guess::default();
                    let seen = guess.keys.iter().filter(|_| widens).flat_map(|keys| &keys.entries);
                    seen.for_each(|entry| values.merge(&entry.guess));
                    let key = self.known(&pair[0], &nothing, format!("{path}.key"))?;
                    let value = self.known(&pair[1], &values, format!("{path}.value"))?;
                    let pair = DataType::Struct(vec![key.field.clone(), value.field.clone()].into());
                    (
                        DataType::Map(retyped(entries, pair), *sorted),
                        Shape::Map(Box::new(key), Box::new(value)),
                    )
                }
                _ => return Err(Error::internal(format!("the map {path} has no key and value"))),
            },
            scalar if is_scalar(scalar) => {
                let evidence = guess.scalar.clone().unwrap_or_default();
                style = evidence.style(scalar, &path, &self.customs, self.rules)?;
                (if widens { evidence.widened(scalar, style) } else { scalar.clone() }, Shape::Scalar)
            }
            other => {
                return Err(Error::unsupported(format!(
                    "column {path}: cannot read {other} from CSV or JSON"
                )));
            }
        };
        Ok(Column { field: retyped(field, data_type), path, style, shape })
    }

    fn known_members(&self, fields: &Fields, guess: &Guess, prefix: &str) -> Result<Members> {
        let (groups, nothing) = (groups(guess.keys.as_ref()), Guess::default());
        let mut members = self.members();
        for field in fields {
            let seen = groups.iter().find(|group| same_name(group.key, field.name()));
            let guess = seen.map_or(&nothing, |group| &group.guess);
            members.push(field.name(), true, self.known(field, guess, format!("{prefix}{}", field.name()))?);
        }
        if self.rules.options.policy.new_columns == NewColumns::Anywhere {
            for Group { key, guess, .. } in &groups {
                let is_name = !key.is_empty() && !key.contains('\0');
                if is_name && members.find(key).is_none() && !(self.omits_empty && guess.is_blank()) {
                    members.push(
                        key,
                        true,
                        self.guessed(key, guess, format!("{prefix}{key}"), DataType::Utf8)?,
                    );
                }
            }
        }
        Ok(members)
    }
}

fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    match field.data_type() == &data_type {
        true => field.clone(),
        false => Arc::new(field.as_ref().clone().with_data_type(data_type)),
    }
}
