//! `system.objects`: all that a user may see and that privileges are granted on.

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_catalog::Kind;
use vatn_engine::extend::{Action, Columns, Resource, SystemTable};
use vatn_engine::{Session, owner_name};

pub(crate) const TABLES: &[SystemTable] = &[("system.objects", |session| Box::pin(objects(session)))];

async fn objects(session: &mut Session) -> Result<RecordBatch> {
    session.authorize(Action::Describe, Resource::Lake).await?;
    let mut rows = Vec::new();
    for (name, object) in session.visible_objects().await? {
        if !matches!(object.kind, Kind::User | Kind::Role | Kind::Token | Kind::Grant | Kind::Protection) {
            let is_owned = session.may(Action::Own, Resource::Object(&object)).await?;
            rows.push((name, object, is_owned));
        }
    }
    Columns::of(&rows)
        .text("object_type", |(_, object, _)| Some(object.kind.as_str()))
        .text("object_name", |(name, ..)| Some(name))
        .text("owner", |(_, object, _)| Some(owner_name(&object.owner)))
        .flag("is_owned", |(.., is_owned)| Some(*is_owned))
        .finish()
}
