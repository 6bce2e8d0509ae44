//! What the metadata file of a table or view says of it, as far as the principal may know.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use vatn_base::Result;
use vatn_catalog::{Kind, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::Digest;

const READS_IN_FLIGHT: usize = 64;

/// Under grants on some columns, its schema has only those.
pub(crate) type Shape = Digest;

/// The caller has made sure that the principal may see the object.
pub(crate) async fn shape(session: &mut Session, object: &Object) -> Result<Shape> {
    if object.kind == Kind::View {
        return session.lake().digest(object).await;
    }
    let metadata = session.table_of(object).await?.metadata;
    let mut shape = Digest::of_table(&metadata);
    if session.limits_on(object).await?.columns
        && let Some(granted) = session.restriction_on(object, &metadata).await?.and_then(|own| own.granted)
    {
        Arc::make_mut(&mut shape.schema).fields.retain(|field| granted.contains(&field.id));
    }
    Ok(shape)
}

/// The same of many. One that cannot be read is left out, with a warning.
pub(crate) async fn shapes(session: &mut Session, objects: &[&Object]) -> Result<HashMap<ObjectId, Shape>> {
    let (lake, mut shapes) = (session.lake().clone(), HashMap::new());
    let mut reads = Vec::new();
    for object in objects.iter().copied() {
        let (lake, is_as_stored) = (&lake, session.sees_as_stored(object));
        reads.push(async move { if is_as_stored { Some(lake.digest(object).await) } else { None } }.boxed());
    }
    // All are read before the session goes on, since a read that nobody polls may hold a connection.
    let digests: Vec<_> = futures::stream::iter(reads).buffered(READS_IN_FLIGHT).collect().await;
    for (object, digest) in objects.iter().copied().zip(digests) {
        let is_whole = session.limits_on(object).await.is_ok_and(|limits| !limits.columns);
        let read = match digest {
            Some(read) if is_whole => read,
            _ => shape(session, object).await,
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
