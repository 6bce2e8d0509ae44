//! Debezium's change events: `before`, `after`, `op` and `source`, with or without their schema.

use std::sync::Arc;

use super::changes::{Changes, Event};
use super::logical::Logical;
use super::object::Object;
use super::schemas::of_connect;
use super::{Fault, Place};

impl Changes<'_> {
    /// An event in Avro comes as JSON, with its `schema` apart.
    pub fn debezium(
        &mut self,
        place: Place,
        json: &[u8],
        mut schema: Option<Arc<Logical>>,
    ) -> Result<(), Fault> {
        let mut event = Object::parse(json, "the message")?;
        if event.get("op").is_none() && event.0.iter().any(|(name, _)| name == "payload") {
            schema = event.get("schema").map(|json| self.memory.schema(json, of_connect)).transpose()?;
            match event.object("payload")? {
                Some(payload) => event = payload,
                None => return self.tombstone(place),
            }
        }
        let op = event.text("op").ok_or_else(|| {
            Fault::new("it has no op, and so is no Debezium change event")
                .hint("for events that a transformation has flattened, set 'format' to 'json' or 'avro'")
        })?;
        let source = event.object("source")?.unwrap_or_default();
        if !self.follows(&["db", "schema", "table"].map(|part| source.text(part)))? {
            return Ok(());
        }
        if op == "t" {
            return self.truncate(place);
        }
        self.learn_key(place.message);
        let columns = schema.as_deref().and_then(|schema| schema.field("after").or(schema.field("before")));
        if let Some((schema, columns)) = schema.as_ref().zip(columns) {
            self.declare(schema, columns);
        }
        let (before, after) = (event.object("before")?, event.object("after")?);
        let event = match (&*op, before, after) {
            ("c" | "r", _, Some(after)) => Event::Insert(after),
            ("u", before, Some(after)) => Event::Update { before, after },
            ("d", Some(before), _) => Event::Delete(before),
            ("d", None, _) if !self.target.logs => return self.delete_by_key(place),
            ("c" | "r" | "u" | "d", ..) => {
                return Err(Fault::new(format!("its op is {op}, and it has no row")));
            }
            _ => {
                return Err(Fault::new(format!("its op is {op:?}, and only c, r, u, d and t are supported")));
            }
        };
        self.event(place, event, columns)
    }
}
