//! The lake as tables: metadata tables, `system.*`, `information_schema`, `SHOW` and `DESCRIBE`.

mod columns;
pub(crate) mod definition;
pub(crate) mod doctor;
mod files;
mod foreign;
pub(crate) mod metadata;
pub(crate) mod outline;
pub(crate) mod paged;
pub(crate) mod show;
pub(crate) mod system;
pub(crate) mod wanted;

use vatn_base::{Result, quote_name};
use vatn_catalog::{Family, Kind};

pub use columns::Columns;
pub use columns::provider;

use crate::session::Session;
use crate::syntax::spell;

/// The most tables that are opened to learn their columns for completion.
const COMPLETED_TABLES: usize = 200;

fn function_names(session: &Session) -> Vec<String> {
    let mut names = vatn_dialect::function_names(&session.state);
    names.extend(session.table_functions().map(str::to_owned));
    names.sort();
    names.dedup();
    names
}

pub(crate) async fn completions(session: &mut Session) -> Result<Vec<String>> {
    let mut words = function_names(session);
    words.extend(vatn_dialect::keywords().into_iter().map(str::to_owned));
    words.extend(system::names(session));
    let listing = session.visible().await?;
    words.extend(listing.of(Family::Namespace).map(|(path, _)| spell(path)));
    words.extend(listing.of(Family::Function).map(|(path, _)| spell(path)));
    for (index, (path, object)) in listing.of(Family::Relation).enumerate() {
        words.extend([spell(path), quote_name(&object.name)]);
        if object.kind == Kind::Table
            && index < COMPLETED_TABLES
            && let Ok(table) = session.transaction.table(object).await
        {
            words.extend(table.metadata.schema().fields.iter().map(|field| quote_name(&field.name)));
        }
    }
    words.sort();
    words.dedup();
    Ok(words)
}
