//! The tables of `pg_catalog`. Those of things that a lake doesn't have are empty.

use std::sync::LazyLock;

use vatn_table::Field;

use super::datum::{Datum, Row, is_number};
use super::facts::{Class, DATABASE, Facts, PG_CATALOG, Sort};
use crate::postgres::value::{Base, Type};

const ICEBERG: i64 = 2;
const TABLESPACE: i64 = 1663;
const PG_CLASS: i64 = 1259;
const PG_NAMESPACE: i64 = 2615;

pub(super) struct Table {
    pub(super) name: &'static str,
    pub(super) oid: i64,
    pub(super) columns: Vec<(String, Type)>,
}

pub(super) static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let table = |line: &'static str| {
        let (head, columns) = line.split_once(": ")?;
        let (name, oid) = head.split_once(' ')?;
        let column = |column: &str| {
            let (name, ty) = column.split_once(' ').unwrap_or((column, "oid"));
            Some((name.to_owned(), Type::named(ty)?))
        };
        Some(Table {
            name,
            oid: oid.parse().ok()?,
            columns: columns.split(", ").map(column).collect::<Option<_>>()?,
        })
    };
    include_str!("tables.txt").lines().filter_map(table).collect()
});

pub(super) fn find(name: &str) -> Option<&'static Table> {
    TABLES.iter().find(|table| table.name == name)
}

/// Whether a table, or a column of `pg_class`, is made from more than the names in the lake.
pub(super) fn needs_definitions(name: &str) -> bool {
    let names = "pg_attrdef pg_attribute pg_constraint pg_description pg_index pg_indexes pg_views \
        hasindexes relhasindex relnatts reltuples";
    names.split(' ').any(|known| known == name)
}

/// The type that a column is listed with, and its modifier.
fn type_of(field: &Field) -> (Type, i32) {
    match field.ty.query_type("UTC") {
        _ if field.ty == vatn_table::Type::Uuid => (Base::Uuid.into(), -1),
        Ok(ty) => Type::of_arrow(&ty),
        Err(_) => (Base::Unknown.into(), -1),
    }
}

fn columns(facts: &Facts) -> impl Iterator<Item = (&Class, i64, &Field)> {
    let classes = facts.classes.iter();
    classes.flat_map(|class| {
        (1..).zip(&class.definition.columns).map(move |(number, field)| (class, number, field))
    })
}

fn key(class: &Class) -> Datum {
    class.definition.key.iter().map(|index| *index as i64 + 1).collect()
}

impl Table {
    /// A row in which the columns that are not given are false, zero or NULL.
    fn row(&self, given: &[(&str, Datum)]) -> Row {
        let value = |(name, ty): &(String, Type)| match given.iter().find(|(known, _)| known == name) {
            Some((_, value)) => value.clone(),
            None if *ty == Base::Bool => false.into(),
            None if *ty == Base::Char => "".into(),
            None => is_number(*ty).then_some(0).into(),
        };
        self.columns.iter().map(value).collect()
    }

    pub(super) fn rows(&self, facts: &Facts) -> Vec<Row> {
        macro_rules! row {
            ($($column:ident: $value:expr),* $(,)?) => {
                self.row(&[$((stringify!($column), Datum::from($value))),*])
            };
        }
        let (classes, user) = (facts.classes.iter(), facts.roles[0].0);
        let keyed = classes.clone().filter(|class| !class.definition.key.is_empty());
        let persistence = |class: &Class| if class.is_temporary() { "t" } else { "p" };
        match self.name {
            "pg_am" => vec![row! { oid: ICEBERG, amname: "iceberg", amtype: "t" }],
            "pg_attrdef" => columns(facts)
                .filter(|(.., field)| field.write_default.is_some())
                .map(|(class, adnum, it)| row! { adrelid: class.oid, adnum: adnum, adbin: it.default_sql() })
                .collect(),
            "pg_attribute" => columns(facts)
                .map(|(class, number, field)| {
                    let (ty, modifier) = type_of(field);
                    row! {
                        attrelid: class.oid, attname: &*field.name, attnum: number,
                        atttypid: i64::from(ty.oid()), atttypmod: i64::from(modifier),
                        attlen: i64::from(ty.length()), attndims: i64::from(ty.is_array),
                        attnotnull: field.required, atthasdef: field.write_default.is_some(),
                        attstattarget: -1, attstorage: "p", attislocal: true,
                    }
                })
                .collect(),
            "pg_class" => {
                let relations = classes.map(|class| {
                    let definition = &class.definition;
                    row! {
                        oid: class.oid, relname: &*class.name, relnamespace: class.namespace,
                        relowner: class.owner, relkind: class.sort.relkind(),
                        relam: if class.sort == Sort::View { 0 } else { ICEBERG },
                        relpersistence: persistence(class),
                        relhasindex: !definition.key.is_empty(), relnatts: definition.columns.len() as i64,
                        reltuples: definition.rows.unwrap_or(-1), relispopulated: true, relreplident: "d",
                    }
                });
                let indexes = keyed.map(|class| row! {
                    oid: class.oid + 1, relname: class.key_name(), relnamespace: class.namespace,
                    relowner: class.owner, relkind: "i", relam: ICEBERG, relpersistence: persistence(class),
                    relreplident: "n",
                });
                let own = TABLES.iter().map(|table| {
                    row! {
                        oid: table.oid, relname: table.name, relnamespace: PG_CATALOG, relowner: user,
                        relkind: "r", relpersistence: "p", relreplident: "n",
                    }
                });
                relations.chain(indexes).chain(own).collect()
            }
            "pg_constraint" => keyed
                .map(|class| {
                    row! {
                        oid: class.oid + 2, conname: class.key_name(), connamespace: class.namespace,
                        contype: "p", conrelid: class.oid, conindid: class.oid + 1, conkey: key(class),
                        convalidated: true, conislocal: true,
                    }
                })
                .collect(),
            "pg_cursors" => facts.cursors.iter().map(|name| row! { name: &**name }).collect(),
            "pg_database" => vec![row! {
                oid: 5, datname: DATABASE, datdba: user, encoding: 6, datlocprovider: "c", datallowconn: true,
                datconnlimit: -1, dattablespace: TABLESPACE, datcollate: "C", datctype: "C",
            }],
            "pg_description" => {
                let namespaces = facts.namespaces.iter().map(|it| (it.oid, PG_NAMESPACE, 0, &it.comment));
                let relations = classes.map(|class| (class.oid, PG_CLASS, 0, &class.definition.comment));
                let columns =
                    columns(facts).map(|(class, number, field)| (class.oid, PG_CLASS, number, &field.doc));
                let described = |(oid, table, number, text): (i64, i64, i64, &Option<String>)| {
                    Some(
                        row! { objoid: oid, classoid: table, objsubid: number, description: text.as_deref()? },
                    )
                };
                namespaces.chain(relations).chain(columns).filter_map(described).collect()
            }
            "pg_index" => keyed
                .map(|class| {
                    let count = class.definition.key.len();
                    let zeros: Datum = std::iter::repeat_n(0, count).collect();
                    row! {
                        indexrelid: class.oid + 1, indrelid: class.oid, indnatts: count as i64,
                        indnkeyatts: count as i64, indisunique: true, indisprimary: true, indimmediate: true,
                        indisvalid: true, indisready: true, indislive: true, indkey: key(class),
                        indcollation: zeros.clone(), indclass: zeros.clone(), indoption: zeros,
                    }
                })
                .collect(),
            "pg_indexes" => keyed
                .map(|class| {
                    row! {
                        schemaname: facts.namespace_of(class), tablename: &*class.name,
                        indexname: class.key_name(), indexdef: facts.index_definition(class),
                    }
                })
                .collect(),
            "pg_matviews" => classes
                .filter(|class| class.sort == Sort::MaterializedView)
                .map(|class| {
                    row! {
                        schemaname: facts.namespace_of(class), matviewname: &*class.name,
                        matviewowner: facts.role(class.owner), ispopulated: true,
                    }
                })
                .collect(),
            "pg_namespace" => facts
                .namespaces
                .iter()
                .map(|it| row! { oid: it.oid, nspname: &*it.name, nspowner: it.owner })
                .collect(),
            "pg_roles" | "pg_user" => (facts.roles.iter())
                .map(|(oid, name)| {
                    row! {
                        oid: *oid, rolname: &**name, rolinherit: true, rolcanlogin: true, rolconnlimit: -1,
                        usesysid: *oid, usename: &**name,
                    }
                })
                .collect(),
            "pg_settings" => {
                facts.settings.iter().map(|(name, value)| row! { name: &**name, setting: &**value }).collect()
            }
            "pg_tables" => classes
                .filter(|class| class.sort == Sort::Table)
                .map(|class| {
                    row! {
                        schemaname: facts.namespace_of(class), tablename: &*class.name,
                        tableowner: facts.role(class.owner), hasindexes: !class.definition.key.is_empty(),
                    }
                })
                .collect(),
            "pg_tablespace" => vec![row! { oid: TABLESPACE, spcname: "pg_default", spcowner: user }],
            "pg_type" => Type::all()
                .map(|ty| {
                    let (entry, item) = (ty.entry(), Type::from(ty.base));
                    let stem = if ty.is_array { "array_" } else { entry.name };
                    row! {
                        oid: i64::from(ty.oid()),
                        typname: format!("{}{}", if ty.is_array { "_" } else { "" }, entry.name),
                        typnamespace: PG_CATALOG, typowner: user, typlen: i64::from(ty.length()),
                        typtype: "b", typcategory: if ty.is_array { "A" } else { entry.category },
                        typisdefined: true, typdelim: ",",
                        typelem: if ty.is_array { item.oid().into() } else { 0_i64 },
                        typarray: if ty.is_array { 0_i64 } else { ty.base.array().oid().into() },
                        typinput: format!("{stem}in"), typoutput: format!("{stem}out"),
                        typreceive: format!("{stem}recv"), typsend: format!("{stem}send"), typtypmod: -1,
                        typstorage: "p",
                    }
                })
                .collect(),
            "pg_views" => classes
                .filter(|class| class.sort == Sort::View)
                .map(|class| {
                    row! {
                        schemaname: facts.namespace_of(class), viewname: &*class.name,
                        viewowner: facts.role(class.owner), definition: class.definition.sql.as_deref(),
                    }
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}
