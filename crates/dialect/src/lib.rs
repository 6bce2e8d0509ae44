//! Spark's SQL, in ANSI mode, on DataFusion.
//!
//! `syntax` turns text into `sqlparser`'s tree, and `bind` turns a query's tree into a DataFusion
//! logical plan. Binding is ours because DataFusion's planner matches names by exact spelling and
//! settles types by other rules, after it has planned. Here each expression is a `Value` whose
//! Spark type is known as soon as it is built, and every conversion is explicit in the plan.
//! `convert`, `operators` and `functions` use DataFusion's own expressions wherever those give
//! Spark's answer, since the optimiser and file pruning can read them, and a `Kernel` otherwise.
//!
//! The crate knows no lake and does no I/O. It parses no statement but a query, and is handed
//! every table that a query reads, and every function of users' that it calls.

mod bind;
mod constants;
mod convert;
mod error;
mod functions;
mod kernel;
mod null_safe;
mod operators;
mod parameters;
mod recipe;
mod relations;
mod routines;
mod session;
mod single_call;
mod syntax;
mod types;
mod value;

pub use bind::{Signature, check_routine, evaluate, plan_query, plan_query_given};
pub use convert::{array_items, assign, assign_array, to_text, try_cast_array};
pub use error::{engine_error, external};
pub use functions::{function_names, own_aggregates};
pub use kernel::is_risky;
pub use parameters::{Parameter, Parameters, number_parameters};
pub use recipe::{Method, Recipe};
pub use relations::{Argument, Relation, TimeTravel, relations};
pub use routines::{COMPILED, Formal, Given, Routine, RoutineBody, calls, is_built_in};
pub use session::{canonical_zone, session_state};
pub use syntax::{
    Piece, comment_length, is_complete, keywords, parser, split_statements, syntax_error, tokenize,
};
pub use types::{data_type, type_name};
