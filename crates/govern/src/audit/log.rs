//! `system.audit`.
//!
//! An administrator sees every event. Others see their own, and that others have used what they own, without
//! the statement, its error or its other objects.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use uuid::Uuid;
use vatn_base::Result;
use vatn_catalog::{AuditEvent, AuditPlace, Catalog, ObjectId};
use vatn_engine::extend::{Action, Columns, Pages, Resource};
use vatn_engine::{Session, owner_name};

use crate::DAY_MS;

const EVENTS_PER_PAGE: usize = 4_096;

/// One who is no administrator.
struct Viewer {
    key: String,
    owned: HashSet<ObjectId>,
}

impl Viewer {
    async fn of(session: &mut Session) -> Result<Option<Self>> {
        if session.is_administrator().await? {
            return Ok(None);
        }
        let mut owned = HashSet::new();
        for (_, object) in session.visible_objects().await? {
            owned.extend(session.may(Action::Own, Resource::Object(&object)).await?.then_some(object.id));
        }
        Ok(Some(Self { key: session.owner().await?, owned }))
    }

    /// Cuts the event down to what may be seen of it, and tells whether that is anything.
    fn sees(&self, event: &mut AuditEvent) -> bool {
        if event.principal == self.key {
            return true;
        }
        event.objects.retain(|used| used.id.is_some_and(|id| self.owned.contains(&id)));
        (event.statement, event.error, event.address, event.rows) = (None, None, None, None);
        !event.objects.is_empty()
    }
}

/// The events that began between two times, oldest first.
pub(crate) fn pages(
    catalog: Catalog,
    between: RangeInclusive<i64>,
) -> BoxStream<'static, Result<Vec<AuditEvent>>> {
    let (first, until_ms) = between.into_inner();
    let next = move |after: Option<AuditPlace>| {
        let catalog = catalog.clone();
        async move {
            let Some(after) = after else { return Ok(None) };
            let events = catalog.audit_events(after, until_ms, EVENTS_PER_PAGE).await?;
            let next = events.last().filter(|_| events.len() == EVENTS_PER_PAGE).map(AuditEvent::place);
            Ok(Some((events, next)))
        }
    };
    futures::stream::try_unfold(Some((first, Uuid::nil())), next).boxed()
}

fn rows(events: &[AuditEvent], zone: &str, shows_bytes: bool) -> Result<RecordBatch> {
    let texts = |names: Vec<&String>| Ok(Arc::new(StringArray::from_iter_values(names)) as ArrayRef);
    Columns::of(events)
        .time("started_at", zone, |event| Some(event.time_ms))
        .text("kind", |event| Some(&event.kind))
        .text("user", |event| Some(owner_name(&event.principal)).filter(|name| !name.is_empty()))
        .text("door", |event| event.door.as_ref())
        .text("address", |event| event.address.as_ref())
        .text("operation", |event| Some(&event.operation))
        .list("objects", |event| Some(event.objects.iter().map(|used| &used.name).collect()), texts)
        .list(
            "changed",
            |event| {
                Some(event.objects.iter().filter(|used| used.is_written).map(|used| &used.name).collect())
            },
            texts,
        )
        .text("outcome", |event| Some(&event.outcome))
        .long("elapsed_ms", |event| Some(event.elapsed_ms))
        .long("rows", |event| event.rows)
        .long("bytes_read", |event| shows_bytes.then_some(event.bytes_read))
        .long("rows_written", |event| Some(event.rows_written))
        .text("sql", |event| event.statement.as_ref())
        .text("error", |event| event.error.as_ref())
        .text("id", |event| Some(event.id.to_string()))
        .finish()
}

pub(super) async fn open(session: &mut Session) -> Result<Pages> {
    let (viewer, zone) = (Arc::new(Viewer::of(session).await?), Arc::<str>::from(session.zone()));
    let shows_bytes = !crate::policy::may_hide_rows(session).await?;
    let (lake, schema) = (session.lake(), rows(&[], &zone, shows_bytes)?.schema());
    lake.flush_audit().await;
    let Some(catalog) = lake.catalog().await?.cloned() else {
        return Ok(Pages::new(schema, |_| futures::stream::empty().boxed()));
    };
    // Old events go as new ones come, and on a quiet lake that may be late.
    let horizon = lake.ambient().now_ms() - catalog.audit_settings().await?.retention_days * DAY_MS;
    Ok(Pages::new(schema, move |between| {
        let (viewer, zone) = (viewer.clone(), zone.clone());
        let show = move |mut events: Vec<AuditEvent>| {
            if let Some(viewer) = &*viewer {
                events.retain_mut(|event| viewer.sees(event));
            }
            std::future::ready(rows(&events, &zone, shows_bytes))
        };
        pages(catalog.clone(), horizon.max(*between.start())..=*between.end()).and_then(show).boxed()
    }))
}
