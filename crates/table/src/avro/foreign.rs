//! Avro as other table formats use it: records outside a container, and metadata that has no field ids.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema};
use bytes::Bytes;
use serde_json::{Map, Value as Json};
use vatn_base::{Error, Result};

use super::decode::malformed;
use super::{Column, Container, Cursor, Node, RecordField, Shape};
use crate::Value;

const DEEPEST: usize = 64;

/// Decodes records that are each encoded alone, with a schema that is kept elsewhere.
pub struct AvroRecords {
    fields: Fields,
    shapes: Arc<[Shape]>,
    node: Node,
}

impl AvroRecords {
    pub fn new(schema: &str) -> Result<Self> {
        let (fields, shapes) = Shape::columns(schema)?;
        let json = serde_json::from_str::<Json>(schema).ok();
        let node = json.and_then(|json| Node::parse(&json, &mut HashMap::new()));
        Ok(Self { fields, shapes, node: node.ok_or_else(|| malformed("its Avro schema is malformed"))? })
    }

    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// The top-level columns at `roots`, in the schema's order.
    pub fn decode(&self, records: &[Bytes], roots: &[usize]) -> Result<RecordBatch> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (root, (field, shape)) in self.fields.iter().zip(self.shapes.iter()).enumerate() {
            fields.extend(roots.contains(&root).then(|| field.clone()));
            columns.push(roots.contains(&root).then(|| Column::new(shape)));
        }
        for record in records {
            let mut cursor = Cursor::new(record.clone(), 0);
            for (field, column) in self.node.fields()?.iter().zip(&mut columns) {
                match column {
                    Some(column) => column.read(&mut cursor)?,
                    None => cursor.skip(&field.node)?,
                }
            }
            if cursor.at != record.len() {
                return Err(malformed("a record holds more than its schema says"));
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(records.len()));
        let columns = columns.into_iter().flatten().map(Column::finish).collect::<Result<Vec<_>, _>>();
        columns
            .and_then(|columns| {
                RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
            })
            .map_err(|e| Error::corrupt("a value is not of its column's type").because(e))
    }
}

/// The records of a container file. An enum is its number, and bytes and fractions are null.
pub fn avro_as_json(file: Bytes) -> Result<Vec<Json>> {
    Container::open(file)?.records(|cursor, fields| object(cursor, fields, 0))
}

fn object(cursor: &mut Cursor, fields: &[RecordField], depth: usize) -> Result<Json> {
    let mut all = Map::new();
    for field in fields {
        all.insert(field.name.clone(), json(cursor, &field.node, depth + 1)?);
    }
    Ok(Json::Object(all))
}

fn json(cursor: &mut Cursor, node: &Node, depth: usize) -> Result<Json> {
    if depth > DEEPEST {
        return Err(Error::limit(format!("its values are nested beyond the limit of {DEEPEST} levels")));
    }
    Ok(match cursor.branch(node)? {
        Node::Record(fields) => object(cursor, fields, depth)?,
        Node::Array(element) => {
            let mut items = Vec::new();
            cursor.blocks(|cursor| json(cursor, element, depth + 1).map(|item| items.push(item)))?;
            Json::Array(items)
        }
        Node::Map(value) => {
            let mut all = Map::new();
            cursor.blocks(|cursor| {
                let key = cursor.text(&Node::String)?.unwrap_or_default();
                all.insert(key, json(cursor, value, depth + 1)?);
                Ok(())
            })?;
            Json::Object(all)
        }
        plain => match cursor.value(plain)? {
            Some(Value::Boolean(flag)) => flag.into(),
            Some(Value::Long(number)) => number.into(),
            Some(Value::Text(text)) => text.into(),
            _ => Json::Null,
        },
    })
}
