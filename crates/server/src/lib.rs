//! The doors to a lake: HTTP with the Iceberg REST catalog, the PostgreSQL wire, Flight SQL and the Hive
//! Metastore's protocol.
//!
//! Each door finds out who is calling, hands their work to a [`Session`](vatn_engine::Session), and
//! streams back what comes. A [`Server`] keeps its sockets on a runtime of its own and runs statements
//! on its caller's, so that it answers a health check or a cancel however busy the queries are.
//!
//! It never holds logic that SQL can't reach, prints, or reads the process's environment.

pub mod api;
mod flight;
mod hive;
mod http;
mod iceberg;
mod listen;
mod metrics;
mod postgres;
mod server;
mod settings;
mod shared;
mod tls;

pub use http::{Console, route_patterns};
pub use server::Server;
pub use settings::{Listen, Settings, TlsFiles};
pub use shared::Door;
use shared::{Peer, Shared};
