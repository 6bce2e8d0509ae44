//! `CREATE FUNCTION`, in SQL, JavaScript or Python. The engine finds the functions that a query calls, and the dialect
//! binds them.

mod create;
mod inspect;
mod javascript;
mod parse;
mod python;

use tokio::runtime::{Handle, RuntimeFlavor};
use vatn_engine::Extensions;
use vatn_engine::ship::FunctionCodec;

pub(crate) use inspect::spelled;
pub(crate) use parse::{declared, refuse_repeats};

/// The names of properties, which are part of the lake format. Endpoints have them too.
pub(crate) const COMMENT: &str = "comment";
pub(crate) const STATEMENT: &str = "statement";
pub(crate) const CREATED: &str = "created-ms";

/// The task that would cancel the statement may be queued on this very thread.
fn blocking<T>(wait: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend([create::GRAMMAR, inspect::GRAMMAR]);
    extensions.system_tables.push(inspect::TABLES);
    extensions.script_compiler = Some(javascript::compile);
    extensions.python_compiler = Some(python::compile);
    extensions.function_codecs.push(FunctionCodec {
        name: "javascript",
        encode: javascript::encode,
        decode: javascript::decode,
    });
}
