//! Queries and writes across machines, on Ballista.
