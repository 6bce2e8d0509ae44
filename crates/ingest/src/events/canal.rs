//! Canal's flat messages: a statement's rows in `data`, and for an update the values that changed in `old`.

use serde_json::Value;

use super::changes::{Changes, Event};
use super::logical::Logical;
use super::object::{Object, elements, string};
use super::schemas::of_mysql;
use super::{Fault, Place};

fn columns(types: &Value) -> Logical {
    let column =
        |(name, spelled): (&String, &Value)| (name.clone(), of_mysql(spelled.as_str().unwrap_or_default()));
    Logical::Struct(types.as_object().into_iter().flatten().map(column).collect())
}

impl Changes<'_> {
    /// Each of several rows is taken or rejected by itself. A replay takes `only` the one that was rejected.
    pub fn canal(&mut self, place: Place, json: &[u8], only: Option<u32>) -> Result<(), Fault> {
        let message = Object::parse(json, "the message")?;
        let kind =
            message.text("type").ok_or_else(|| Fault::new("it has no type, and so is no Canal message"))?;
        // New columns show in the rows that follow, so other statements need no action.
        let is_statement =
            message.get("isDdl") == Some("true") || matches!(&*kind, "QUERY" | "TIDB_WATERMARK");
        if is_statement && kind != "TRUNCATE"
            || !self.follows(&["database", "table"].map(|part| message.text(part)))?
        {
            return Ok(());
        }
        if kind == "TRUNCATE" {
            return self.truncate(place);
        }
        if !matches!(&*kind, "INSERT" | "UPDATE" | "DELETE") {
            return Err(Fault::new(format!(
                "its type is {kind:?}, and only INSERT, UPDATE, DELETE and TRUNCATE are supported"
            )));
        }
        let list = |name: &str| message.get(name).and_then(elements);
        let rows = list("data").ok_or_else(|| Fault::new("it has no array of rows in data"))?;
        let olds = list("old").unwrap_or_default();
        if let Some(names) = list("pkNames") {
            self.memory.key = names.into_iter().filter_map(string).map(Into::into).collect();
        }
        let schema = message.get("mysqlType").map(|json| self.memory.schema(json, columns)).transpose()?;
        if let Some(schema) = &schema {
            self.declare(schema, schema);
        }
        for (index, row) in
            rows.iter().enumerate().filter(|(index, _)| only.is_none_or(|only| only as usize == *index))
        {
            let place = Place { part: (rows.len() > 1).then_some(index as u32), ..place };
            let taken = event(&kind, row, olds.get(index).copied())
                .and_then(|event| self.event(place, event, schema.as_deref()));
            self.faults.extend(taken.err().map(|fault| (place, fault)));
        }
        Ok(())
    }
}

fn event<'a>(kind: &str, row: &'a str, old: Option<&'a str>) -> Result<Event<'a>, Fault> {
    let row = Object::parse(row.as_bytes(), "the row")?;
    Ok(match (kind, old.filter(|old| *old != "null")) {
        ("INSERT", _) => Event::Insert(row),
        ("DELETE", _) => Event::Delete(row),
        (_, None) => Event::Update { before: None, after: row },
        (_, Some(old)) => {
            let (old, mut before) = (Object::parse(old.as_bytes(), "the old row")?, row.clone());
            for (name, json) in &mut before.0 {
                *json = old.0.iter().find(|(changed, _)| changed == name).map_or(*json, |(_, was)| was);
            }
            Event::Update { before: Some(before), after: row }
        }
    })
}
