//! The `ALTER`s that make a table what its definition says.

use std::collections::BTreeMap;

use vatn_base::{quote_name, quote_text, same_name};
use vatn_table::properties::{FORMAT_VERSION, Properties};
use vatn_table::{Field, TableMetadata, Transform, Type};

/// What a definition has said of a table or namespace, so that a later one can take it back. What no
/// definition has named is left as it is.
pub(super) type Declared = BTreeMap<String, String>;

const PROPERTY: &str = "property ";
const COMMENT_OF: &str = "comment of ";

#[derive(Debug, Default)]
pub(super) struct Difference {
    /// What follows `ALTER TABLE name`, or a whole statement if it starts with `COMMENT`.
    pub(super) clauses: Vec<String>,
    /// What of that, or of the rewrite, can lose data.
    pub(super) losses: Vec<String>,
    /// The select list that gives each row anew, if no `ALTER` can do all.
    pub(super) rewrite: Option<String>,
    pub(super) declared: Declared,
}

pub(super) fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let pair = |(key, value): (&String, &String)| format!("{} = {}", quote_text(key), quote_text(value));
    Vec::from_iter(pairs.into_iter().map(pair)).join(", ")
}

/// The properties to set and those to unset, as lists for SQL.
pub(super) fn property_changes(
    has: &Properties,
    wants: &Properties,
    earlier: &Declared,
    now: &mut Declared,
) -> [String; 2] {
    now.extend(wants.keys().map(|key| (format!("{PROPERTY}{key}"), String::new())));
    let taken_back = earlier.keys().filter_map(|key| key.strip_prefix(PROPERTY));
    let unset = taken_back.filter(|key| has.contains_key(*key) && !wants.contains_key(*key));
    [
        pairs(wants.iter().filter(|(key, value)| has.get(*key) != Some(value))),
        Vec::from_iter(unset.map(quote_text)).join(", "),
    ]
}

struct Columns<'a> {
    table: &'a str,
    earlier: &'a Declared,
    all: Difference,
    /// They wait until no partition field, key or property uses their columns.
    drops: Vec<String>,
    moves: Vec<String>,
    needs_rewrite: bool,
}

fn inside(parent: &str, field: &Field) -> String {
    format!("{parent}{}{}", if parent.is_empty() { "" } else { "." }, quote_name(&field.name))
}

/// Without what `CAST` cannot say.
fn bare(mut ty: Type) -> Type {
    let is_struct = matches!(ty, Type::Struct(_));
    for child in ty.children_mut() {
        (child.ty, child.doc, child.required) = (bare(child.ty.clone()), None, child.required && !is_struct);
    }
    if ty == Type::Uuid { Type::String } else { ty }
}

impl Columns<'_> {
    fn declare(&mut self, parent: &str, field: &Field) {
        let name = inside(parent, field);
        self.all.declared.extend(field.doc.iter().map(|_| (format!("{COMMENT_OF}{name}"), String::new())));
        field.ty.children().iter().for_each(|child| self.declare(&name, child));
    }

    /// Returns the top-level columns that need a cast.
    fn of_struct<'f>(&mut self, parent: &str, old: &[Field], new: &'f [Field]) -> Vec<&'f Field> {
        let find =
            |fields: &[Field], name: &str| fields.iter().position(|field| same_name(&field.name, name));
        let (mut order, mut cast) = (Vec::new(), Vec::new());
        for field in old {
            match find(new, &field.name) {
                Some(at) => order.push(at),
                None => {
                    self.all.losses.push(format!("the column {} would be dropped", inside(parent, field)));
                    self.drops.push(format!("DROP COLUMN {}", inside(parent, field)));
                }
            }
        }
        for (at, field) in new.iter().enumerate() {
            match find(old, &field.name) {
                Some(then) => cast.extend(self.of_field(parent, &old[then], field).then_some(field)),
                None => {
                    self.all.clauses.push(format!(
                        "ADD COLUMN {} {}",
                        inside(parent, field),
                        field.declaration()
                    ));
                    order.push(at);
                }
            }
        }
        // Inserts go by position, so the order counts.
        for (at, field) in new.iter().enumerate() {
            let Some(now) = order.iter().position(|own| *own == at).filter(|now| *now != at) else {
                continue;
            };
            order[at..=now].rotate_right(1);
            let place = at
                .checked_sub(1)
                .map_or("FIRST".to_owned(), |last| format!("AFTER {}", quote_name(&new[last].name)));
            self.moves.push(format!("ALTER COLUMN {} {place}", inside(parent, field)));
        }
        cast
    }

    /// Returns whether its values need a cast.
    fn of_field(&mut self, parent: &str, old: &Field, new: &Field) -> bool {
        let (name, clauses) = (inside(parent, new), &mut self.all.clauses);
        if old.name != new.name {
            clauses.push(format!("RENAME COLUMN {} TO {}", inside(parent, old), quote_name(&new.name)));
        }
        match &new.doc {
            Some(doc) if new.doc != old.doc => {
                clauses.push(format!("ALTER COLUMN {name} COMMENT {}", quote_text(doc)))
            }
            None if old.doc.is_some() && self.earlier.contains_key(&format!("{COMMENT_OF}{name}")) => {
                clauses.push(format!("COMMENT ON COLUMN {}.{name} IS NULL", self.table));
            }
            _ => {}
        }
        let (was, is) = (&old.ty, &new.ty);
        let is_alike = std::mem::discriminant(was) == std::mem::discriminant(is);
        let needs_cast = match is {
            Type::Struct(fields) if is_alike => !self.of_struct(&name, was.children(), fields).is_empty(),
            Type::List(_) | Type::Map(_) if is_alike => {
                let children = was.children().iter().zip(is.children());
                children.filter(|(old, new)| self.of_field(&name, old, new)).count() > 0
            }
            _ if was == is => false,
            _ if was.widens_to(is) => {
                self.all.clauses.push(format!("ALTER COLUMN {name} TYPE {is}"));
                false
            }
            _ => {
                self.all.losses.push(format!("the values of {name} would be cast from {was} to {is}"));
                self.needs_rewrite = true;
                return true;
            }
        };
        match (&new.write_default, old.write_default != new.write_default) {
            (_, false) => {}
            (Some(_), true) => {
                self.all.clauses.push(format!("ALTER COLUMN {name} SET DEFAULT {}", new.default_sql()))
            }
            (None, true) => self.all.clauses.push(format!("ALTER COLUMN {name} DROP DEFAULT")),
        }
        if old.required && !new.required {
            self.moves.push(format!("ALTER COLUMN {name} DROP NOT NULL"));
        } else if new.required && !old.required {
            self.all
                .losses
                .push(format!("{name} would become NOT NULL, for which the table is written anew"));
            self.needs_rewrite = true;
        }
        needs_cast
    }
}

fn partitioning(metadata: &TableMetadata) -> Vec<String> {
    let fields = metadata.spec().fields.iter().filter(|field| field.transform != Transform::Void);
    fields
        .filter_map(|field| Some(field.transform.to_sql(&metadata.schema().sql_name_of(field.source_id)?)))
        .collect()
}

fn key(metadata: &TableMetadata) -> Vec<String> {
    let schema = metadata.schema();
    schema.identifier_field_ids.iter().filter_map(|id| schema.sql_name_of(*id)).collect()
}

fn lacking<'a>(these: &'a [String], those: &'a [String]) -> impl Iterator<Item = &'a String> {
    these.iter().filter(|own| !those.iter().any(|other| same_name(own, other)))
}

/// `named` are the properties that the definition gives.
pub(super) fn difference(
    table: &str,
    old: &TableMetadata,
    (new, mut named): (&TableMetadata, Properties),
    earlier: &Declared,
) -> Difference {
    let all = Difference::default();
    let mut columns =
        Columns { table, earlier, all, drops: Vec::new(), moves: Vec::new(), needs_rewrite: false };
    if named.remove(FORMAT_VERSION).is_some() && new.format_version != old.format_version {
        columns
            .all
            .clauses
            .push(format!("SET TBLPROPERTIES ('{FORMAT_VERSION}' = '{}')", new.format_version));
    }
    let fields = &new.schema().fields;
    fields.iter().for_each(|field| columns.declare("", field));
    let cast = columns.of_struct("", &old.schema().fields, fields);
    let Columns { mut all, drops, moves, needs_rewrite, .. } = columns;
    // A new table has some properties that no definition names, and those go back to what it would have.
    let mut wanted = new.properties.clone();
    wanted.retain(|key, _| named.contains_key(key) || earlier.contains_key(&format!("{PROPERTY}{key}")));
    let [set, unset] = property_changes(&old.properties, &wanted, earlier, &mut all.declared);
    all.declared.retain(|key, _| key.strip_prefix(PROPERTY).is_none_or(|key| named.contains_key(key)));
    let ((old_key, new_key), (had, has)) = ((key(old), key(new)), (partitioning(old), partitioning(new)));
    let is_rekeyed = lacking(&old_key, &new_key).chain(lacking(&new_key, &old_key)).count() > 0;
    let clauses = &mut all.clauses;
    clauses.extend((!unset.is_empty()).then(|| format!("UNSET TBLPROPERTIES ({unset})")));
    clauses.extend(
        (is_rekeyed && !old_key.is_empty()).then(|| format!("DROP IDENTIFIER FIELDS {}", old_key.join(", "))),
    );
    clauses.extend(lacking(&had, &has).map(|field| format!("DROP PARTITION FIELD {field}")));
    clauses.extend(drops.into_iter().chain(moves));
    if needs_rewrite {
        let value = |field: &Field| match cast.contains(&field) {
            true => format!("CAST(`{}` AS {})", field.name.replace('`', "``"), bare(field.ty.clone())),
            false => format!("`{}`", field.name.replace('`', "``")),
        };
        all.rewrite = Some(Vec::from_iter(fields.iter().map(value)).join(", "));
        return all;
    }
    clauses.extend(lacking(&has, &had).map(|field| format!("ADD PARTITION FIELD {field}")));
    clauses.extend(
        (is_rekeyed && !new_key.is_empty()).then(|| format!("SET IDENTIFIER FIELDS {}", new_key.join(", "))),
    );
    clauses.extend((!set.is_empty()).then(|| format!("SET TBLPROPERTIES ({set})")));
    all
}
