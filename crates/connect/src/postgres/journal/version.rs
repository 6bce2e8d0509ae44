//! A table's definition at one time, and which changes of it alter rows without a word in the log.

use std::fmt;

use serde::{Deserialize, Serialize};
use vatn_base::quote_name;

use crate::postgres::describe::Relation;
use crate::postgres::value::{Codec, Kind};

/// Pipes store it as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::postgres) struct Version {
    pub oid: u32,
    storage: u32,
    key: Vec<String>,
    columns: Vec<Defined>,
    /// Each partition's OID and file, and whether it may have come with rows. They are in the order of their OIDs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<(u32, u32, bool)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Defined {
    number: i16,
    name: String,
    /// Its type's OID and modifier.
    ty: (u32, i32),
    code: u64,
    changed: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    labels: Vec<i32>,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Version {
    pub fn of(relation: &Relation) -> Self {
        let columns = relation.attributes.iter().filter(|own| relation.is_in_log(own)).map(|own| Defined {
            number: own.number,
            name: own.name.clone(),
            ty: (own.oid, own.modifier),
            code: own.code,
            changed: own.changed,
            labels: own.labels.clone(),
        });
        Self {
            oid: relation.oid,
            storage: relation.storage,
            key: relation.identity_key.clone(),
            columns: columns.collect(),
            parts: relation.parts.iter().map(|part| (part.oid, part.storage, part.brings_rows)).collect(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// The [`Codec`] of a column, if it had this type then.
    pub fn code_of(&self, name: &str, ty: (u32, i32)) -> Option<u64> {
        self.columns.iter().find(|own| own.name == name && own.ty == ty).map(|own| own.code)
    }

    fn part(&self, oid: u32) -> Option<(u32, u32, bool)> {
        self.parts.binary_search_by_key(&oid, |part| part.0).ok().map(|place| self.parts[place])
    }

    fn has_rewritten_part(&self, new: &Self) -> bool {
        self.parts.iter().any(|(oid, storage, _)| new.part(*oid).is_some_and(|part| part.1 != *storage))
    }

    pub fn columns_outdated_by(&self, new: &Self) -> Option<String> {
        if self.oid != new.oid {
            return Some("it was dropped and made again".to_owned());
        }
        // Alone this is a truncation, which is logged, or a `VACUUM FULL`, which changes no row.
        let is_rewritten = self.storage != new.storage || self.has_rewritten_part(new);
        for column in &new.columns {
            let name = quote_name(&column.name);
            let Some(old) = self.columns.iter().find(|old| old.number == column.number) else {
                if self.columns.iter().any(|old| old.name == column.name) {
                    return Some(format!("its column {name} was dropped and added again"));
                } else if is_rewritten {
                    return Some(format!("its column {name} was added, and its rows were rewritten"));
                }
                continue;
            };
            let (before, after) = (Codec::from_code(old.code), Codec::from_code(column.code));
            if old.name != column.name {
                return Some(format!("its column {} was renamed to {name}", quote_name(&old.name)));
            } else if !before.ty().widens_to(&after.ty()) {
                // No copy helps a type that the lake's column cannot take. The pipe judges that.
                continue;
            } else if is_rewritten && old.changed != column.changed {
                return Some(format!("the values of its column {name} were rewritten"));
            } else if old.ty.0 != column.ty.0 && after.kind != Kind::Text {
                return Some(format!("its column {name} has another type"));
            } else if old.labels.iter().any(|label| !column.labels.contains(label)) {
                return Some(format!("a label of its column {name} was renamed"));
            }
        }
        (self.key != new.key).then(|| "it has another key".to_owned())
    }

    /// The log has no word of a partition that is attached, detached, dropped or truncated on its own.
    pub fn parts_outdated_by(&self, new: &Self) -> Option<String> {
        let why = if self.parts.iter().any(|part| new.part(part.0).is_none()) {
            "a partition was detached or dropped"
        } else if new.parts.iter().any(|(oid, _, brings_rows)| *brings_rows && self.part(*oid).is_none()) {
            "a partition was attached"
        } else if self.has_rewritten_part(new) {
            "a partition was truncated or rewritten"
        } else {
            return None;
        };
        Some(why.to_owned())
    }
}
