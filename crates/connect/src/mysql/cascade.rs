//! Foreign keys that change rows. InnoDB does that by itself, and the binlog shows only the change that set
//! it off.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use vatn_base::Result;

use super::connection::Connection;
use super::describe::names;
use crate::TableName;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Cascade {
    /// The foreign key's name.
    pub name: String,
    pub parent: TableName,
    pub on_delete: bool,
    /// The parent's columns whose change sets it off.
    pub on_update: Vec<String>,
}

/// For each of `tables`, the foreign keys that can change it, also by way of other tables.
pub(super) async fn reaching(
    connection: &mut Connection,
    tables: &[TableName],
) -> Result<BTreeMap<TableName, BTreeSet<Cascade>>> {
    let mut direct = BTreeMap::new();
    let mut read = BTreeSet::new();
    let mut schemas: BTreeSet<_> = tables.iter().map(|table| table.schema.clone()).collect();
    while !schemas.is_empty() {
        direct.extend(in_schemas(connection, &names(schemas.iter().map(String::as_str))).await?);
        read.append(&mut schemas);
        let parents = direct.values().flatten().map(|cascade: &Cascade| &cascade.parent.schema);
        schemas = parents.filter(|schema| !read.contains(*schema)).cloned().collect();
    }
    let closure = |table: &TableName| {
        let (mut found, mut children) = (BTreeSet::new(), vec![table]);
        while let Some(child) = children.pop() {
            for cascade in direct.get(child).into_iter().flatten() {
                if found.insert(cascade.clone()) {
                    children.push(&cascade.parent);
                }
            }
        }
        (table.clone(), found)
    };
    Ok(tables.iter().map(closure).collect())
}

async fn in_schemas(connection: &mut Connection, schemas: &str) -> Result<BTreeMap<TableName, Vec<Cascade>>> {
    let acts = "IN ('CASCADE', 'SET NULL')";
    let keys = format!(
        "SELECT CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, UNIQUE_CONSTRAINT_SCHEMA, \
         REFERENCED_TABLE_NAME, DELETE_RULE {acts}, UPDATE_RULE {acts} FROM \
         information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA IN ({schemas}) AND (DELETE_RULE \
         {acts} OR UPDATE_RULE {acts})"
    );
    let keys = connection.records(&keys).await?;
    let mut columns = BTreeMap::<_, Vec<_>>::new();
    if keys.iter().any(|key| key.text(6) == "1") {
        let sql = format!(
            "SELECT CONSTRAINT_SCHEMA, CONSTRAINT_NAME, REFERENCED_COLUMN_NAME \
             FROM information_schema.KEY_COLUMN_USAGE \
             WHERE CONSTRAINT_SCHEMA IN ({schemas}) AND REFERENCED_COLUMN_NAME IS NOT NULL ORDER BY 3"
        );
        for row in connection.records(&sql).await? {
            let key = (row.text(0).to_owned(), row.text(1).to_owned());
            columns.entry(key).or_default().push(row.text(2).to_owned());
        }
    }
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for key in keys {
        let referenced = columns.remove(&(key.text(0).to_owned(), key.text(2).to_owned()));
        found.entry(TableName::new(key.text(0), key.text(1))).or_default().push(Cascade {
            name: key.text(2).to_owned(),
            parent: TableName::new(key.text(3), key.text(4)),
            on_delete: key.text(5) == "1",
            on_update: referenced.filter(|_| key.text(6) == "1").unwrap_or_default(),
        });
    }
    Ok(found)
}
