//! Reading and writing files, through the public interface.

mod dialects;
mod excel;
mod json;
mod logs;
mod malformed;
mod properties;
mod quarantine;
mod reading;
mod records;
mod saved;
mod storage;
mod targets;
mod typed;
mod types;
mod widening;
mod writing;
mod xml;
