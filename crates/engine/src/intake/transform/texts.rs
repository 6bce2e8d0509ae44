//! Which arriving columns must stay text, so that a decoder's guess does not turn the key `1.10` into `1.1`.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, new_empty_array};
use arrow::datatypes::DataType;
use vatn_base::{Result, same_name};
use vatn_table::{Field, Schema, Type};

use super::{Transform, batch_of, named_columns};
use crate::session::Session;

/// A column that no query names. If it comes out, so do all that arrive.
const ANY: &str = "__vatn_any";

impl Transform {
    /// Those that the query copies into a `STRING` column of `table`, or that have such a column's name,
    /// unless the query could not take them as text.
    pub(crate) async fn texts(&self, session: &mut Session, table: &Arc<Schema>) -> Result<Vec<String>> {
        if let Some((_, texts)) = self.texts.lock().as_ref().filter(|(earlier, _)| earlier == table) {
            return Ok(texts.clone());
        }
        let mut columns = vec![(ANY.to_owned(), Arc::new(NullArray::new(0)) as ArrayRef)];
        for field in &self.declared {
            columns.push((field.name.clone(), new_empty_array(&field.ty.query_type(session.zone())?)));
        }
        let mut rows = batch_of(columns, 0)?;
        let planned = self.plan_with_nulls(session, &mut rows, None).await?;
        let is_text = |name: &str| {
            Field::position(&table.fields, name).is_some_and(|at| table.fields[at].ty == Type::String)
        };
        let read: Vec<_> = rows.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        let mut names: Vec<_> = read.iter().filter(|name| is_text(name)).cloned().collect();
        let mut others: Vec<_> =
            table.fields.iter().map(|field| field.name.clone()).filter(|name| is_text(name)).collect();
        match &planned {
            Ok(program) => {
                let copies = program.outputs.iter().filter(|(name, flow)| flow.is_copy && is_text(name));
                names.extend(copies.flat_map(|(_, flow)| &flow.from).filter_map(|at| read.get(*at).cloned()));
                let gives = |wanted: &str| program.outputs.iter().any(|(name, _)| same_name(name, wanted));
                others.retain(|name| gives(ANY) && !gives(name));
            }
            // It cannot be planned without rows, so only its words are known.
            Err(_) => others.retain(|name| self.words.iter().any(|word| same_name(word, name))),
        }
        names.append(&mut others);
        names.sort();
        names.dedup();
        names.retain(|name| {
            Field::position(&self.declared, name).is_none()
                && !self.parents.iter().any(|word| same_name(word, name))
        });
        let (mut texts, trouble) = (Vec::new(), planned.err().map(|error| error.message().to_owned()));
        for name in names {
            let tried = match as_text(&rows, &name)? {
                Some(rows) => self.plan(session, &rows, None).await?.err(),
                None => None,
            };
            if tried.is_none_or(|error| Some(error.message()) == trouble.as_deref()) {
                texts.push(name);
            }
        }
        *self.texts.lock() = Some((table.clone(), texts.clone()));
        Ok(texts)
    }
}

/// `rows` with text in the column `name`, if they have it.
fn as_text(rows: &RecordBatch, name: &str) -> Result<Option<RecordBatch>> {
    let mut columns = named_columns(rows);
    let Some((_, values)) = columns.iter_mut().find(|(own, _)| same_name(own, name)) else { return Ok(None) };
    *values = new_empty_array(&DataType::Utf8View);
    batch_of(columns, 0).map(Some)
}
