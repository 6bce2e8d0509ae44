//! The folders besides its home that vatn has made for a table, to which its old files move.
//!
//! They are in the catalog and not in the table's metadata, which other engines write: vatn deletes files in them.

use vatn_base::Result;
use vatn_catalog::{Kind, Object};
use vatn_storage::Location;
use vatn_table::{PathMap, TableMetadata};

use super::Lake;

/// A place and a storage class. Paths hold its number, so a table never loses one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tier {
    /// As the catalog records locations. Its name is that of the table's home, which it may be.
    pub(crate) folder: String,
    pub class: Option<String>,
}

/// The names of the properties that hold a tier's folder and its class.
fn properties_of(number: usize) -> [String; 2] {
    [format!("{}tier-{number}", Object::PATH_PREFIX), format!("vatn.class.tier-{number}")]
}

impl Tier {
    pub fn of(table: &Object) -> Vec<Self> {
        let numbered = |number: usize| {
            let [folder, class] = properties_of(number).map(|name| table.properties.get(&name).cloned());
            Some(Self { folder: folder?, class })
        };
        if table.kind == Kind::Table { (0..).map_while(numbered).collect() } else { Vec::new() }
    }

    pub(crate) fn store(&self, number: usize, table: &mut Object) {
        let [folder, class] = properties_of(number);
        table.properties.insert(folder, self.folder.clone());
        table.properties.extend(self.class.clone().map(|value| (class, value)));
    }
}

impl Lake {
    /// Where an object with a home keeps its files.
    pub fn own_paths(&self, object: &Object) -> Result<Option<PathMap>> {
        let Some(home) = &object.home else { return Ok(None) };
        let cold = Tier::of(object).into_iter().map(|tier| self.locate(&tier.folder));
        let (home, cold) = (self.locate(home)?, cold.collect::<Result<Vec<_>>>()?);
        Ok(Some(if cold.is_empty() { PathMap::Home(home) } else { PathMap::Tiered { home, cold } }))
    }

    pub(crate) fn paths_of(
        &self,
        object: &Object,
        file: &Location,
        metadata: &TableMetadata,
    ) -> Result<PathMap> {
        Ok(self.own_paths(object)?.unwrap_or_else(|| PathMap::around(file, metadata)))
    }

    /// The folders of the object that has given up some garbage.
    pub(crate) async fn paths_of_garbage(&self, garbage: &vatn_catalog::Garbage) -> Result<PathMap> {
        let object = self.create_catalog().await?.last_state(garbage.object).await?;
        match object.map(|object| self.own_paths(&object)).transpose()?.flatten() {
            Some(paths) => Ok(paths),
            None => self.locate(&garbage.home).map(PathMap::Home),
        }
    }
}
