//! What the metadata file of a table or view says of it, as far as the principal may know.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use vatn_base::Result;
use vatn_catalog::{Kind, Object, ObjectId};
use vatn_engine::{Lake, Session};
use vatn_table::properties::COMMENT;
use vatn_table::{Schema, TableMetadata};

const READS_IN_FLIGHT: usize = 16;

pub(crate) struct Shape {
    /// Under grants on some columns, only those.
    pub(crate) schema: Arc<Schema>,
    pub(super) comment: Option<String>,
    pub(super) table: Option<Arc<TableMetadata>>,
}

async fn of_view(lake: &Lake, view: &Object) -> Result<Shape> {
    let metadata = lake.load_view(view).await?;
    let (schema, comment) = (Arc::new(metadata.schema()?.clone()), metadata.properties.get(COMMENT).cloned());
    Ok(Shape { schema, comment, table: None })
}

/// The caller has made sure that the principal may see the object.
pub(crate) async fn shape(session: &mut Session, object: &Object) -> Result<Shape> {
    if object.kind == Kind::View {
        return of_view(session.lake(), object).await;
    }
    let metadata = session.table_of(object).await?.metadata;
    let mut schema = metadata.schema().clone();
    if session.limits_on(object).await?.columns
        && let Some(granted) = session.restriction_on(object, &metadata).await?.and_then(|own| own.granted)
    {
        Arc::make_mut(&mut schema).fields.retain(|field| granted.contains(&field.id));
    }
    Ok(Shape { schema, comment: metadata.properties.get(COMMENT).cloned(), table: Some(metadata) })
}

/// The same of many. One that cannot be read is left out, with a warning.
pub(crate) async fn shapes(session: &mut Session, objects: &[&Object]) -> Result<HashMap<ObjectId, Shape>> {
    let (lake, mut shapes) = (session.lake().clone(), HashMap::new());
    let mut reads = Vec::new();
    for object in objects.iter().copied() {
        let lake = &lake;
        let read = async move {
            if object.kind == Kind::View {
                return Some(of_view(lake, object).await);
            }
            // This only fills the cache, since the transaction may have changed the table.
            let _ = lake.load_table(object).await;
            None
        };
        reads.push(read.boxed());
    }
    let mut reads = futures::stream::iter(reads).buffered(READS_IN_FLIGHT);
    for object in objects {
        let read = match reads.next().await.flatten() {
            Some(read) => read,
            None => shape(session, object).await,
        };
        match read {
            Ok(shape) => drop(shapes.insert(object.id, shape)),
            Err(e) => {
                session.warn(format!("the {} {} cannot be read: {e}", object.kind.as_str(), object.name))
            }
        }
    }
    Ok(shapes)
}
