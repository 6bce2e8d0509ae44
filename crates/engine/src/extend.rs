//! The parts from which other crates build statements and system tables.

pub use sqlparser::tokenizer::Token;
pub use vatn_catalog::AuditEvent;

pub use crate::activity::WITHHELD;
pub use crate::dml::cursor::{Changes, Cursor, erasure_mark};
pub use crate::dml::kept::{Kept, Layout, MATERIALIZED, Places, STATE_TABLE, refusal_of_writes};
pub use crate::files::{FileBatch, FileReader, FileRequest, is_read_option, media_type};
pub use crate::files::{RowLoader, check_read_options};
pub use crate::inspect::Columns;
pub use crate::inspect::paged::{PagedTable, Pages};
pub use crate::inspect::system::{SystemTable, relations};
pub use crate::inspect::wanted::Wanted;
pub use crate::lake::{CachePeers, Digest, Tier, Totals, blank_event};
pub use crate::procedure::editor::TableEditor;
pub use crate::procedure::upkeep::{Mandate, hold_key};
pub use crate::procedure::{Arguments, Procedure, files_to_rewrite};
pub use crate::provenance::{Derivation, Source, Tracer, files_at};
pub use crate::query::{Call, TableFunction};
pub use crate::query::{
    Declared, Function, KeptFunction, Language, PythonCompiler, Returns, ScriptCompiler, parse_type,
};
pub use crate::query::{Ordering, Published};
pub use crate::remote::foreign::{Attachment, Federation, ForeignCatalog, ForeignKind, ForeignTable};
pub use crate::remote::metastore::{Backup, DatabaseChange, Metastore, MetastoreOpener, Registered, Swap};
pub use crate::session::access::PART_OF;
pub use crate::session::access::{ADMIN, Authority, Grants, Privilege, Proof, Rights, owner_key};
pub use crate::session::access::{
    Cover, Formula, Limits, Lookup, MaskFunction, PlanGuard, Restriction, SetAside, Standing,
};
pub use crate::session::access::{Volume, is_volume_path, volume_name};
pub use crate::session::standpoint::Standpoint;
pub use crate::session::{Action, Resource};
pub use crate::syntax::{Rule, Running, Statement, Syntax, boxed, for_the_record, parse_text, spell};
pub use crate::transaction::Break;
pub use crate::transaction::ForeignTarget;
pub use crate::transaction::guard::{CommitGuard, Landing, LandingTable};
pub use crate::watch::{Scanned, Watcher, predicate_of};
pub use crate::write::{Fate, Leaving, Screen};
pub use crate::{counted, ddl::check_name};

/// A dotted name, from text such as an option's value.
pub fn parse_name(text: &str) -> vatn_base::Result<Vec<String>> {
    crate::syntax::parse_text(text, |syntax| syntax.name())
}
