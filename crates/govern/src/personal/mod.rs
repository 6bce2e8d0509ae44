//! Personal data at rest: finding the columns that hold some, and writing copies that hold none.

mod copy;
mod propose;
mod signs;

use vatn_engine::extend::Rule;

pub(crate) const GRAMMAR: &[Rule] = &[
    ("CREATE MASKED TABLE", |syntax| copy::parse(syntax, "CREATE TABLE")),
    ("CREATE OR REPLACE MASKED TABLE", |syntax| copy::parse(syntax, "CREATE OR REPLACE TABLE")),
    ("PROPOSE CLASSIFICATIONS", propose::parse),
];
