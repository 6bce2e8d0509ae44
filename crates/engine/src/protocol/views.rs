//! Views, in any engine's dialect. Their SQL is stored unread.

use vatn_base::Result;
use vatn_catalog::{Kind, Object, Pointer};
use vatn_storage::Location;
use vatn_table::properties::GC_ENABLED;
use vatn_table::rest::{
    CommitViewRequest, CreateViewRequest, Identifier, LoadViewResult, METADATA_PATH, RegisterRequest,
};
use vatn_table::view::ViewMetadata;

use super::names::open;
use super::{Answering, Protocol, as_bad_request, places};
use crate::Lake;
use crate::session::{Action, Resource, Session};

/// A folder that the client chose keeps the client's spelling, such as `file:/tmp`.
fn result(file: Location, metadata: ViewMetadata) -> LoadViewResult {
    let chosen =
        metadata.properties.get(METADATA_PATH).filter(|path| places::parse(path) == Ok(file.parent()));
    let spelled = chosen.map(|path| format!("{}/{}", path.trim_end_matches('/'), file.file_name()));
    LoadViewResult { metadata_location: spelled.unwrap_or(file.into()), metadata }
}

async fn read(lake: &Lake, object: &Object) -> Result<LoadViewResult> {
    let file = lake.metadata_location(object)?;
    let mut metadata = ViewMetadata::parse(&lake.storage().read(&file).await?)?;
    if let Some(home) = &object.home {
        places::follow_home(&mut metadata.location, &lake.locate(home)?);
    }
    Ok(result(file, metadata))
}

/// Stores the view, after checking the places that it names and `old` did not. `folder` is where it is now.
fn store<'a>(
    session: &'a mut Session,
    object: &'a Object,
    folder: Location,
    old: &'a ViewMetadata,
    mut new: ViewMetadata,
) -> Answering<'a, LoadViewResult> {
    Box::pin(async move {
        let (own_path, mut elsewhere) = (new.properties.get(METADATA_PATH), None);
        if object.pointer.is_none() {
            elsewhere = Some(folder.join("metadata"));
        }
        if new.location != old.location {
            let place = places::choose(session, &new.location, object.id, Some(&folder)).await?;
            elsewhere = own_path.is_none().then(|| place.join("metadata"));
        }
        if let Some(path) = own_path.filter(|path| Some(*path) != old.properties.get(METADATA_PATH)) {
            elsewhere = Some(places::choose(session, path, object.id, Some(&folder)).await?);
        }
        let file = session.write_view(object, &mut new, elsewhere).await?;
        if object.pointer.is_none() || new.definition().ok() != old.definition().ok() {
            session.derive_foreign_view(object, &new).await?;
        }
        Ok(result(file, new))
    })
}

impl Protocol {
    pub fn create_view(
        &mut self,
        namespace: Vec<String>,
        request: CreateViewRequest,
    ) -> Answering<'_, LoadViewResult> {
        let name = Identifier { namespace, name: request.name.clone() };
        self.call("REST CREATE VIEW", &name.parts(), (name, request), |session, (name, request)| {
            Box::pin(async move {
                let asked = request.location.as_deref();
                let (object, folder, location) =
                    places::new_object_at(session, name, Kind::View, asked).await?;
                let metadata = request.metadata(object.id.0, &location, session.lake.ambient().now_ms())?;
                session.transaction.create(&object, None);
                store(session, &object, folder, &ViewMetadata::new(object.id.0, &location), metadata).await
            })
        })
    }

    pub fn load_view(&mut self, name: Identifier) -> Answering<'_, LoadViewResult> {
        self.call("REST LOAD VIEW", &name.parts(), name, |session, name| {
            Box::pin(async move {
                let object = open(session, Kind::View, &name.parts(), Action::Read).await?;
                Ok(read(&session.lake, &object).await?)
            })
        })
    }

    pub fn commit_view(
        &mut self,
        name: Identifier,
        request: CommitViewRequest,
    ) -> Answering<'_, LoadViewResult> {
        self.call("REST REPLACE VIEW", &name.parts(), (name, request), |session, (name, request)| {
            Box::pin(async move {
                let object = open(session, Kind::View, &name.parts(), Action::Alter).await?;
                let old = read(&session.lake, &object).await?;
                let new = request.apply(&old.metadata, session.lake.ambient().now_ms())?;
                if new == old.metadata {
                    return Ok(old);
                }
                let folder = places::folder_of(&session.lake, &object)?;
                store(session, &object, folder, &old.metadata, new).await
            })
        })
    }

    pub fn register_view(
        &mut self,
        namespace: Vec<String>,
        request: RegisterRequest,
    ) -> Answering<'_, LoadViewResult> {
        let (name, path) = (Identifier { namespace, name: request.name }, request.metadata_location);
        self.call("REST REGISTER VIEW", &name.parts(), (name, path), |session, (name, path)| {
            Box::pin(async move {
                let ((object, _), file) =
                    (places::new_object(session, name, Kind::View).await?, places::parse(path)?);
                session.authorize(Action::Register, Resource::Path(path)).await?;
                let mut pointer = Pointer {
                    metadata_file: session.lake.stored_path(&file),
                    snapshot_id: None,
                    schema_id: 0,
                };
                let mut object = Object { home: None, pointer: Some(pointer.clone()), ..object };
                let folder = places::folder_of(&session.lake, &object)?;
                places::check_free(session, &folder, object.id).await?;
                let view = read(&session.lake, &object).await.map_err(as_bad_request)?;
                pointer.schema_id = view.metadata.schema().map_err(as_bad_request)?.schema_id.into();
                object.pointer = Some(pointer);
                session.transaction.create(&object, None);
                Ok(view)
            })
        })
    }

    pub fn drop_view(&mut self, name: Identifier) -> Answering<'_, ()> {
        self.call("REST DROP VIEW", &name.parts(), name, |session, name| {
            Box::pin(async move {
                let object = open(session, Kind::View, &name.parts(), Action::Drop).await?;
                // A view that cannot be read can still be dropped.
                let view = read(&session.lake, &object).await;
                session.transaction.drop_object(&object, false);
                if view.is_ok_and(|view| GC_ENABLED.get(&view.metadata.properties) == Ok(false)) {
                    session.transaction.keep_files(&object);
                }
                Ok(())
            })
        })
    }
}
