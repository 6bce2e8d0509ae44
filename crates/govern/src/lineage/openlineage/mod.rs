//! OpenLineage: other systems' events join the graph, and the lake's own writes are sent as events.

mod accept;
mod event;
mod identify;
mod send;

use serde::Deserialize;
use vatn_base::Result;
use vatn_engine::Lake;

pub use accept::{Accepted, accept_event};
pub use send::Sender;

/// `[lineage]` in `vatn.toml`, under the variables that OpenLineage's own clients read.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    url: Option<String>,
    endpoint: Option<String>,
    api_key: Option<String>,
    namespace: Option<String>,
}

impl Settings {
    fn of(lake: &Lake) -> Result<Self> {
        let file: Self = lake.config_section("lineage")?;
        let setting = |name: &str, in_file| lake.variable(name).map(str::to_owned).or(in_file);
        Ok(Self {
            url: setting("OPENLINEAGE_URL", file.url),
            endpoint: setting("OPENLINEAGE_ENDPOINT", file.endpoint),
            api_key: setting("OPENLINEAGE_API_KEY", file.api_key),
            namespace: setting("OPENLINEAGE_NAMESPACE", file.namespace),
        })
    }

    /// What events call this lake.
    fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("vatn")
    }
}
