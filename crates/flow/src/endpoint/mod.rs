//! Endpoints: queries that are published under a name, with typed parameters.
//!
//! `CALL ENDPOINT` does all the work, and the server turns each request into one.

mod call;
mod create;
mod definition;
mod listing;
mod page;
mod rate;

use vatn_engine::Extensions;

pub use definition::{Column, Endpoint};
pub use listing::{Listed, callable};
pub use page::NEXT_CURSOR;
pub use rate::{Rate, retry_after};

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.extend([call::GRAMMAR, create::GRAMMAR, listing::GRAMMAR]);
    extensions.system_tables.push(listing::TABLES);
}
