//! Where the crates after this one plug their features in.

use std::fmt;

use crate::inspect::system::SystemTable;
use crate::syntax::Rule;

/// What a lake can do beyond the engine's own features.
#[derive(Clone, Default)]
pub struct Extensions {
    pub grammar: Vec<&'static [Rule]>,
    pub procedures: Vec<&'static [crate::procedure::Procedure]>,
    pub system_tables: Vec<&'static [SystemTable]>,
    pub paged_tables: Vec<crate::extend::PagedTable>,
    pub authority: Option<std::sync::Arc<dyn crate::extend::Authority>>,
    pub commit_guards: Vec<std::sync::Arc<dyn crate::extend::CommitGuard>>,
    pub table_functions: Vec<&'static [crate::extend::TableFunction]>,
    pub tracer: Option<crate::extend::Tracer>,
    pub federation: Option<std::sync::Arc<dyn crate::extend::Federation>>,
    pub metastore: Option<crate::extend::MetastoreOpener>,
    pub script_compiler: Option<crate::extend::ScriptCompiler>,
    pub python_compiler: Option<crate::extend::PythonCompiler>,
    pub function_codecs: Vec<crate::ship::FunctionCodec>,
    pub masks: Option<crate::ship::MaskMaker>,
    pub twin_protector: Option<crate::external::TwinProtector>,
    pub row_loader: Option<crate::extend::RowLoader>,
    pub table_formats: Vec<std::sync::Arc<dyn crate::external::TableFormat>>,
}

impl fmt::Debug for Extensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extensions").finish_non_exhaustive()
    }
}
