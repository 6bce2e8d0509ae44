//! Tables as the system catalogs describe them.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use vatn_base::Result;

use super::value::{Codec, Mapping, Shape};
use super::wire::{Connection, Row};
use super::{Postgres, listed, text};
use crate::{Column, SourceTable, TableName};

/// The first version whose log can hold stored generated columns.
pub(super) const LOGS_GENERATED: u32 = 18;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Columns,
    /// Also what pipes need, which costs a look at every partition.
    Storage,
}

#[derive(Debug, Clone, Deserialize)]
pub(super) struct Attribute {
    pub(super) number: i16,
    pub(super) name: String,
    pub(super) oid: u32,
    pub(super) modifier: i32,
    dimensions: i32,
    declared: String,
    is_required: bool,
    comment: Option<String>,
    /// Only if it is not the database's.
    collation: Option<String>,
    /// Empty, `s` for stored or `v` for virtual.
    pub(super) generated: String,
    /// Whether rows older than the column may have a value in it.
    pub(super) is_filled: bool,
    /// The transaction that last changed its definition.
    pub(super) changed: u32,
    #[serde(skip)]
    pub(super) code: u64,
    /// Hashes of its enum's labels.
    #[serde(skip)]
    pub(super) labels: Vec<i32>,
}

/// A partition, at any depth.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Part {
    pub(super) oid: u32,
    pub(super) name: String,
    pub(super) kind: char,
    pub(super) storage: u32,
    pub(super) is_logged: bool,
    /// Whether it was a table of its own first, and so may have rows that the log never gave as its parent's.
    pub(super) brings_rows: bool,
    pub(super) identity: char,
    pub(super) identity_key: Option<Vec<String>>,
    pub(super) filled: Option<Vec<String>>,
}

#[derive(Debug, Clone)]
pub(super) struct Relation {
    pub(super) oid: u32,
    pub(super) name: TableName,
    /// `relkind`.
    pub(super) kind: char,
    /// Its file's number, which changes when it is rewritten or truncated.
    pub(super) storage: u32,
    pub(super) is_logged: bool,
    /// `relreplident`: default, index, full or nothing.
    pub(super) identity: char,
    /// The columns by which the log names a row.
    pub(super) identity_key: Vec<String>,
    pub(super) primary_key: Vec<String>,
    pub(super) attributes: Vec<Attribute>,
    pub(super) parts: Vec<Part>,
    comment: Option<String>,
    rows: Option<u64>,
    pub(super) server_version: u32,
}

/// The names of the key columns of the index of `table` for which `condition` holds.
fn index_columns(table: &str, condition: &str) -> String {
    format!(
        "(SELECT json_agg(a.attname ORDER BY k.place) \
          FROM pg_index i, unnest(i.indkey::int2[]) WITH ORDINALITY k(number, place), pg_attribute a \
          WHERE i.indrelid = {table}.oid AND a.attrelid = {table}.oid AND a.attnum = k.number \
            AND k.place <= i.indnkeyatts AND i.indisvalid AND {condition})"
    )
}

/// A deferrable key is not unique at every step, and PostgreSQL does not take it for an identity.
fn identity_columns(table: &str) -> String {
    let chosen = "WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary";
    index_columns(table, &format!("i.indimmediate AND CASE {table}.relreplident {chosen} END"))
}

/// Defines `tree(oid)`: the partitions of the table with this OID. Unlike `pg_partition_tree`, it obeys the snapshot.
pub(super) fn partition_tree(root: &str) -> String {
    format!(
        "WITH RECURSIVE tree(oid) AS (SELECT {root} UNION ALL SELECT h.inhrelid FROM tree \
           JOIN pg_inherits h ON h.inhparent = tree.oid JOIN pg_class x ON x.oid = h.inhrelid AND x.relispartition)"
    )
}

/// `ATTACH PARTITION` updates the row of each column, so one that is as old as the system columns rules it out.
const WAS_ATTACHED: &str = "NOT EXISTS (SELECT FROM pg_attribute own, pg_attribute born \
    WHERE own.attrelid = p.oid AND own.attnum > 0 AND own.attinhcount > 0 AND born.attrelid = p.oid AND born.attnum = -1 \
      AND own.xmin = born.xmin AND own.cmin = born.cmin)";

const ATTRIBUTES: &str = "(SELECT json_agg(json_build_object('number', attnum, 'name', attname, 'oid', atttypid::int8, \
      'modifier', atttypmod, 'dimensions', attndims, 'declared', format_type(atttypid, atttypmod), 'is_required', \
      attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated), \
      'comment', col_description(attrelid, attnum), \
      'collation', (SELECT collname FROM pg_collation l WHERE l.oid = attcollation AND collprovider <> 'd'), \
      'generated', attgenerated::text, 'is_filled', atthasmissing OR atthasdef OR attidentity <> '', \
      'changed', a.xmin::text::int8) ORDER BY attnum) \
    FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)";

/// A `FROM` clause in which `c` is each of the tables that exist, and `n` its schema.
pub(super) fn named<'a>(tables: impl Iterator<Item = &'a TableName> + Clone) -> String {
    format!(
        "unnest(ARRAY[{}]::text[], ARRAY[{}]::text[]) wanted(schema, name) JOIN pg_namespace n ON n.nspname = wanted.schema \
         JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name AND c.relkind IN ('r', 'p', 'v', 'm', 'f')",
        listed(tables.clone(), |table| text(&table.schema)),
        listed(tables, |table| text(&table.name)),
    )
}

fn relations_query(tables: &[TableName], depth: Depth) -> String {
    let parts = match depth {
        Depth::Columns => "NULL".to_owned(),
        Depth::Storage => format!(
            "CASE c.relkind WHEN 'p' THEN ({} SELECT json_agg(json_build_object('oid', p.oid::int8, \
               'name', format('%I.%I', (SELECT nspname FROM pg_namespace WHERE oid = p.relnamespace), p.relname), \
               'kind', p.relkind, 'storage', p.relfilenode::int8, 'is_logged', p.relpersistence = 'p', \
               'brings_rows', CASE WHEN {WAS_ATTACHED} THEN p.relkind <> 'r' OR pg_relation_size(p.oid) IS DISTINCT FROM 0 ELSE false END, \
               'identity', p.relreplident, 'identity_key', {}, \
               'filled', (SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = p.oid AND atthasmissing)) ORDER BY p.oid) \
             FROM tree JOIN pg_class p USING (oid) WHERE p.oid <> c.oid) END",
            partition_tree("c.oid"),
            identity_columns("p"),
        ),
    };
    format!(
        "SELECT c.oid, n.nspname, c.relname, c.relkind, c.relfilenode, c.relpersistence = 'p', c.relreplident, {}, {}, \
           {ATTRIBUTES}, {parts}, obj_description(c.oid, 'pg_class'), c.reltuples::int8 FROM {} ORDER BY 2, 3",
        identity_columns("c"),
        index_columns("c", "i.indisprimary"),
        named(tables.iter()),
    )
}

impl Relation {
    fn read(row: &Row, server_version: u32) -> Result<Self> {
        Ok(Self {
            oid: row.parse(0)?,
            name: TableName::new(row.text(1), row.text(2)),
            kind: row.parse(3)?,
            storage: row.parse(4)?,
            is_logged: row.flag(5),
            identity: row.parse(6)?,
            identity_key: row.json(7)?,
            primary_key: row.json(8)?,
            attributes: row.json(9)?,
            parts: row.json(10)?,
            comment: row.optional(11).map(str::to_owned),
            rows: row.parse(12).ok().filter(|rows| *rows > 0),
            server_version,
        })
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
    }

    /// The name after `FROM`. Tables that inherit from it are copied, and logged, under their own names.
    pub(super) fn own_rows(&self) -> String {
        format!("{}{}", if self.kind == 'r' { "ONLY " } else { "" }, super::qualified(&self.name))
    }

    pub(super) fn is_in_log(&self, attribute: &Attribute) -> bool {
        attribute.generated.is_empty()
            || (attribute.generated == "s" && self.server_version >= LOGS_GENERATED)
    }

    pub(super) fn was_filled(&self, column: &str) -> bool {
        self.attributes.iter().find(|attribute| attribute.name == column).is_none_or(|own| own.is_filled)
            || self.parts.iter().flat_map(|part| &part.filled).flatten().any(|name| name == column)
    }

    pub(super) fn table(&self) -> SourceTable {
        self.with(self.attributes.iter(), &self.primary_key)
    }

    /// The table as its log shows it.
    pub(super) fn logged_table(&self) -> SourceTable {
        self.with(self.attributes.iter().filter(|attribute| self.is_in_log(attribute)), &self.identity_key)
    }

    fn with<'a>(&self, attributes: impl Iterator<Item = &'a Attribute>, key: &[String]) -> SourceTable {
        let column = |attribute: &Attribute| {
            let codec = Codec::from_code(attribute.code);
            // Nothing makes a foreign table keep its constraints.
            let is_required = attribute.is_required && self.kind != 'f';
            Column {
                nullable: !is_required || (codec.makes_nulls() && !key.contains(&attribute.name)),
                comment: attribute.comment.clone(),
                collation: attribute.collation.clone(),
                code: attribute.code,
                ..Column::new(&attribute.name, codec.ty(), &attribute.declared)
            }
        };
        let columns: Vec<_> = attributes.map(column).collect();
        let key = key.iter().map(|name| columns.iter().position(|column| column.name == *name));
        SourceTable {
            name: self.name.clone(),
            key: key.collect::<Option<_>>().unwrap_or_default(),
            columns,
            comment: self.comment.clone(),
            is_view: !self.is_table(),
            rows: self.rows,
        }
    }
}

impl Postgres {
    /// Those of `tables` that exist.
    pub(super) async fn relations(&self, tables: &[TableName], depth: Depth) -> Result<Vec<Relation>> {
        let mut connection = self.lease().await?;
        let relations = self.relations_on(&mut connection, tables, depth).await?;
        connection.release();
        Ok(relations)
    }

    pub(super) async fn relations_on(
        &self,
        connection: &mut Connection,
        tables: &[TableName],
        depth: Depth,
    ) -> Result<Vec<Relation>> {
        let rows = connection.query(&relations_query(tables, depth)).await?;
        let mut relations: Vec<_> =
            rows.iter().map(|row| Relation::read(row, connection.version)).collect::<Result<_>>()?;
        let types = relations.iter().flat_map(|relation| &relation.attributes).map(|attribute| attribute.oid);
        let (mapping, labels) = self.mapping(connection, types.collect()).await?;
        for attribute in relations.iter_mut().flat_map(|relation| &mut relation.attributes) {
            attribute.code = mapping.codec(attribute.oid, attribute.modifier, attribute.dimensions).code();
            attribute.labels = labels.get(&attribute.oid).cloned().unwrap_or_default();
        }
        Ok(relations)
    }

    /// The mapping for these types, and for each that rests on an enum, hashes of the labels.
    pub(super) async fn mapping(
        &self,
        connection: &mut Connection,
        types: BTreeSet<u32>,
    ) -> Result<(Mapping, HashMap<u32, Vec<i32>>)> {
        let sql = format!(
            "WITH RECURSIVE used(root, oid) AS (SELECT oid, oid FROM unnest(ARRAY[{}]::oid[]) oid UNION \
               SELECT root, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END FROM used JOIN pg_type USING (oid)) \
             SELECT root, oid, CASE WHEN typtype = 'b' AND typoutput = 'array_out'::regproc AND typdelim = ',' THEN 'a' ELSE typtype END, \
               typbasetype, typtypmod, typndims, typelem, \
               (SELECT json_agg(hashtext(enumlabel::text) ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = used.oid) \
             FROM used JOIN pg_type USING (oid)",
            listed(types, |oid| oid.to_string())
        );
        let (mut shapes, mut labels) = (HashMap::new(), HashMap::new());
        for row in connection.query(&sql).await? {
            let shape = match row.text(2) {
                "d" => {
                    Shape::Domain { base: row.parse(3)?, modifier: row.parse(4)?, dimensions: row.parse(5)? }
                }
                "a" => Shape::Array { element: row.parse(6)? },
                "c" => Shape::Composite,
                "e" => {
                    labels.insert(row.parse(0)?, row.json(7)?);
                    Shape::Enum
                }
                _ => continue,
            };
            shapes.insert(row.parse(1)?, shape);
        }
        let (money_scale, is_utf8) = (connection.money_scale, connection.is_utf8);
        Ok((Mapping { shapes, unbounded: self.unbounded, money_scale, is_utf8 }, labels))
    }
}
