//! `system.audit` and `system.usage`, and how long the log keeps its events. The engine writes them.

pub(crate) mod log;
mod retention;
mod usage;

use vatn_engine::Extensions;
use vatn_engine::extend::SystemTable;

const TABLES: &[SystemTable] = &[
    ("system.audit_settings", |session| Box::pin(retention::table(session))),
    ("system.usage", |session| Box::pin(usage::table(session))),
];

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(retention::GRAMMAR);
    extensions.system_tables.push(TABLES);
    extensions.paged_tables.push(("system.audit", |session| Box::pin(log::open(session))));
}
