//! Databases as catalogs, and their logs of changes.
