//! Grants as JSON policies in the style of IAM: `EXPORT GRANTS` and `IMPORT GRANTS`.

mod document;
mod export;
mod import;

use vatn_engine::extend::Rule;

pub(crate) const GRAMMAR: &[Rule] = &[("EXPORT GRANTS", export::parse), ("IMPORT GRANTS", import::parse)];
