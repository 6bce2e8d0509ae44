//! `vatn.toml`, and the environment variables that override it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use vatn_base::{Error, Result};
use vatn_storage::{CacheSettings, Location, StoreSettings};

pub(super) const FILE_NAME: &str = "vatn.toml";

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
struct File {
    warehouse: Option<String>,
    #[serde(default)]
    storage: BTreeMap<String, String>,
    catalog_url: Option<String>,
    spill_dir: Option<String>,
    #[serde(default)]
    cache: super::cache::Section,
    #[serde(default)]
    server: toml::Table,
    #[serde(default)]
    maintenance: toml::Table,
    #[serde(default)]
    oidc: toml::Table,
    #[serde(default)]
    lineage: toml::Table,
    #[serde(default)]
    quality: toml::Table,
    #[serde(default)]
    scripts: toml::Table,
    #[serde(default)]
    jobs: toml::Table,
    #[serde(default)]
    scaling: toml::Table,
}

pub(super) struct Config {
    /// Where new tables go.
    pub(super) warehouse: Location,
    pub(super) stores: StoreSettings,
    pub(super) cache: CacheSettings,
    pub(super) own: Own,
}

/// The settings that the engine keeps for itself or passes on. They may hold secrets.
pub(super) struct Own {
    pub(super) catalog_url: Option<String>,
    pub(super) spill_folder: Option<PathBuf>,
    pub(super) environment: BTreeMap<String, String>,
    sections: Vec<(&'static str, toml::Table)>,
}

impl std::fmt::Debug for Own {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Own").finish_non_exhaustive()
    }
}

impl Own {
    pub(super) fn section<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let table = self.sections.iter().find(|(known, _)| *known == name).map(|(_, table)| table.clone());
        table.unwrap_or_default().try_into().map_err(|e: toml::de::Error| {
            Error::invalid(format!("cannot read [{name}] in {FILE_NAME}"))
                .because(e.to_string().trim().replace('\n', " "))
        })
    }
}

fn read(path: &Path) -> Result<File> {
    let unreadable = |cause: String| Error::invalid(format!("cannot read {}", path.display())).because(cause);
    let text = match std::fs::read_to_string(path) {
        Err(e) if e.kind() == std::io::ErrorKind::NotFound => return Ok(File::default()),
        text => text.map_err(|e| unreadable(e.to_string()))?,
    };
    // The library's own message quotes the line, which may hold a key.
    toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|e: toml::de::Error| {
        let line =
            e.span().map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count())
                + 1;
        unreadable(format!("line {line}: {}", e.message()))
    })
}

impl Config {
    pub(super) fn load(folder: &Path, environment: &BTreeMap<String, String>) -> Result<Self> {
        let variable = |name: &str| environment.get(name).filter(|value| !value.is_empty());
        let file = read(&folder.join(FILE_NAME))?;
        let mut stores = StoreSettings::default();
        for (name, value) in
            file.storage.iter().chain(environment.iter().filter(|(name, _)| StoreSettings::knows(name)))
        {
            stores.set(name, value)?;
        }
        let warehouse = match (variable("VATN_WAREHOUSE"), file.warehouse.as_deref().unwrap_or("warehouse")) {
            (Some(overriding), _) => Location::parse(overriding)?,
            (None, url) if url.contains(":/") => Location::parse(url)?,
            (None, path) => Location::from_path(&folder.join(path))?,
        };
        let own = Own {
            catalog_url: variable("VATN_CATALOG_URL").cloned().or(file.catalog_url),
            spill_folder: (variable("VATN_SPILL_DIR").map(PathBuf::from))
                .or_else(|| file.spill_dir.map(|path| folder.join(path))),
            environment: environment.clone(),
            sections: vec![
                ("server", file.server),
                ("maintenance", file.maintenance),
                ("oidc", file.oidc),
                ("lineage", file.lineage),
                ("quality", file.quality),
                ("scripts", file.scripts),
                ("jobs", file.jobs),
                ("scaling", file.scaling),
            ],
        };
        Ok(Self { warehouse, stores, cache: file.cache.settings(folder, environment)?, own })
    }
}

/// The file that a new lake gets. It never holds a key that the user did not put there.
pub(super) fn template(warehouse: &str) -> String {
    format!(
        "# Where new tables go: a folder, relative to this one, or a URL such as s3://bucket/lake.\n\
         # VATN_WAREHOUSE overrides it.\n\
         warehouse = {}\n\n\
         # Settings of object stores, under the lower-case names of their environment variables,\n\
         # which override them.\n\
         [storage]\n\
         # aws_endpoint_url = \"http://localhost:9000\"\n\
         # aws_region = \"us-east-1\"\n",
        serde_json::Value::from(warehouse)
    )
}
