//! What one user may see of the lake, with the OIDs by which tools join it.

use std::collections::{HashMap, HashSet};

use vatn_base::same_name;
use vatn_catalog::{Kind, Object};
use vatn_engine::extend::MATERIALIZED;
use vatn_engine::{Definition, Outline, owner_name};
use vatn_table::properties::COMMENT;

use super::tables;

/// The one database. Tools put its name before a table's, so it is that of the lake's catalog.
pub(super) const DATABASE: &str = "lake";
pub(super) const PG_CATALOG: i64 = 11;
const PG_TEMP: i64 = 12;
/// Below this, OIDs are PostgreSQL's own.
const FIRST_OID: u32 = 16_384;

pub(super) struct Namespace {
    pub(super) oid: i64,
    pub(super) name: String,
    pub(super) owner: i64,
    pub(super) comment: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sort {
    Table,
    View,
    MaterializedView,
}

impl Sort {
    fn of(object: &Object) -> Self {
        match object.kind {
            Kind::View => Self::View,
            _ if object.properties.contains_key(MATERIALIZED) => Self::MaterializedView,
            _ => Self::Table,
        }
    }

    pub(super) fn relkind(self) -> &'static str {
        match self {
            Self::Table => "r",
            Self::View => "v",
            Self::MaterializedView => "m",
        }
    }
}

/// A table or view. If it has a key, the next two OIDs are those of the key's index and constraint.
pub(super) struct Class {
    pub(super) oid: i64,
    pub(super) name: String,
    pub(super) namespace: i64,
    pub(super) owner: i64,
    pub(super) sort: Sort,
    pub(super) definition: Definition,
}

pub(crate) struct Facts {
    pub(super) namespaces: Vec<Namespace>,
    pub(super) classes: Vec<Class>,
    by_oid: HashMap<i64, usize>,
    /// The user, then the owners of what the user sees.
    pub(super) roles: Vec<(i64, String)>,
    pub(super) current: String,
    pub(super) settings: Vec<(String, String)>,
    pub(super) cursors: Vec<String>,
    pub(super) process: i32,
}

/// A name as PostgreSQL's tools expect it inside SQL.
pub(super) fn quoted(name: &str) -> String {
    let is_plain = vatn_base::quote_name(name) == name && !name.contains(char::is_uppercase);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

impl Class {
    pub(super) fn is_temporary(&self) -> bool {
        self.namespace == PG_TEMP
    }

    pub(super) fn key_name(&self) -> String {
        format!("{}_pkey", self.name)
    }

    pub(super) fn key_columns(&self) -> impl Iterator<Item = String> {
        self.definition.key.iter().map(|index| quoted(&self.definition.columns[*index].name))
    }
}

impl Facts {
    pub(crate) fn new(
        outline: Outline,
        user: &str,
        settings: Vec<(String, String)>,
        cursors: Vec<String>,
        process: i32,
    ) -> Self {
        // Tools carry OIDs from one query to the next, so they come from what does not change.
        let mut taken = HashSet::new();
        let mut allot = |seed: &[u8]| {
            let hash = seed
                .iter()
                .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(16_777_619));
            let free = (hash % 500_000_000..).find(|number| taken.insert(*number)).unwrap_or_default();
            i64::from(FIRST_OID + 4 * free)
        };
        let mut roles = vec![(allot(user.as_bytes()), user.to_owned())];
        let mut identify = |object: &Object| {
            let name = owner_name(&object.owner);
            if !roles.iter().any(|(_, known)| same_name(known, name)) {
                roles.push((allot(name.as_bytes()), name.to_owned()));
            }
            let owner = roles.iter().find(|(_, known)| same_name(known, name)).map_or(0, |(oid, _)| *oid);
            (allot(object.id.0.as_bytes()), owner)
        };
        let mut namespaces = Vec::new();
        for (name, object) in outline.namespaces {
            let (oid, owner) = identify(&object);
            namespaces.push(Namespace { oid, name, owner, comment: object.properties.get(COMMENT).cloned() });
        }
        let by_name: HashMap<_, _> = namespaces.iter().map(|it| (it.name.clone(), it.oid)).collect();
        let mut classes = Vec::new();
        for relation in outline.relations {
            let (oid, owner) = identify(&relation.object);
            let namespace = relation.namespace.map_or(Some(PG_TEMP), |name| by_name.get(&name).copied());
            let (sort, name) = (Sort::of(&relation.object), relation.object.name);
            let definition = relation.definition;
            classes.extend(namespace.map(|namespace| Class {
                oid,
                name,
                namespace,
                owner,
                sort,
                definition,
            }));
        }
        let own =
            |oid, name: &str| Namespace { oid, name: name.to_owned(), owner: roles[0].0, comment: None };
        namespaces.push(own(PG_CATALOG, "pg_catalog"));
        namespaces.extend(classes.iter().any(Class::is_temporary).then(|| own(PG_TEMP, "pg_temp_1")));
        let by_oid = classes.iter().enumerate().map(|(index, class)| (class.oid, index)).collect();
        Self { namespaces, classes, by_oid, roles, current: outline.current, settings, cursors, process }
    }

    /// The table or view with this OID, or whose key has it.
    pub(super) fn class(&self, oid: i64) -> Option<&Class> {
        self.by_oid.get(&(oid & !3)).map(|index| &self.classes[*index])
    }

    pub(super) fn namespace(&self, oid: i64) -> Option<&Namespace> {
        self.namespaces.iter().find(|namespace| namespace.oid == oid)
    }

    pub(super) fn namespace_of(&self, class: &Class) -> &str {
        self.namespace(class.namespace).map_or("", |namespace| &namespace.name)
    }

    pub(super) fn role(&self, oid: i64) -> Option<&str> {
        self.roles.iter().find(|(known, _)| *known == oid).map(|(_, name)| name.as_str())
    }

    /// Whether its bare name finds it.
    pub(super) fn is_visible(&self, class: &Class) -> bool {
        class.is_temporary() || self.namespace_of(class) == self.current
    }

    pub(super) fn class_name(&self, oid: i64) -> Option<String> {
        let Some(class) = self.class(oid) else {
            return tables::TABLES.iter().find(|table| table.oid == oid).map(|table| table.name.to_owned());
        };
        let name = quoted(&if oid == class.oid { class.name.clone() } else { class.key_name() });
        Some(if self.is_visible(class) {
            name
        } else {
            format!("{}.{name}", quoted(self.namespace_of(class)))
        })
    }

    pub(super) fn class_named(&self, text: &str) -> Option<i64> {
        let text = text.replace('"', "");
        if let Some(table) = tables::find(text.trim_start_matches("pg_catalog.")) {
            return Some(table.oid);
        }
        let is_named = |class: &&Class| match text.rsplit_once('.') {
            Some((namespace, name)) => {
                same_name(name, &class.name) && same_name(namespace, self.namespace_of(class))
            }
            None => same_name(&text, &class.name) && self.is_visible(class),
        };
        self.classes.iter().filter(is_named).max_by_key(|class| class.is_temporary()).map(|class| class.oid)
    }

    pub(super) fn index_definition(&self, class: &Class) -> String {
        let table = format!("{}.{}", quoted(self.namespace_of(class)), quoted(&class.name));
        let columns = class.key_columns().collect::<Vec<_>>().join(", ");
        format!("CREATE UNIQUE INDEX {} ON {table} USING iceberg ({columns})", quoted(&class.key_name()))
    }
}
