//! Finding tables: their tags and layers, their size and use, and search over all that describes them.

mod inventory;
mod labels;
mod search;
mod shape;
mod words;

use vatn_engine::Extensions;

pub(crate) use inventory::{dotted, texts, uses};
pub(crate) use shape::{Shape, shape, shapes};

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.grammar.push(labels::GRAMMAR);
    extensions.system_tables.push(inventory::TABLES);
    extensions.table_functions.push(search::FUNCTIONS);
}
