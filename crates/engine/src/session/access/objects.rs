//! What another crate's statements may do with the catalog's objects. They authorize it themselves.

use std::collections::BTreeMap;

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Object, ObjectId};

use super::{Action, Resource};
use crate::Lake;
use crate::session::Session;
use crate::syntax::spell;

impl Session {
    pub fn lake(&self) -> &Lake {
        &self.lake
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Every object of a family, as the transaction sees it.
    pub async fn objects_of(&mut self, family: Family) -> Result<Vec<Object>> {
        self.transaction.of_family(family).await
    }

    /// Each object that the principal may see, with its full name.
    pub async fn visible_objects(&mut self) -> Result<Vec<(String, Object)>> {
        Ok(self.visible().await?.under(&[]).map(|(path, object)| (spell(path), object.clone())).collect())
    }

    /// The same, with the parts of each name.
    pub async fn visible_paths(&mut self) -> Result<Vec<(Vec<String>, Object)>> {
        Ok(self.visible().await?.under(&[]).cloned().collect())
    }

    /// Whether [`Lake::digest`] tells of a table as this session sees it.
    pub fn sees_as_stored(&self, object: &Object) -> bool {
        self.transaction.sees_as_stored(object)
    }

    /// The object of a family with this name, if the principal may do `action` to it.
    pub async fn open_object(
        &mut self,
        family: Family,
        name: &[String],
        action: Action,
    ) -> Result<(String, Object)> {
        let (name, object) = match family {
            Family::Namespace => {
                self.open_namespace(name, action).await.map(|(path, object)| (spell(&path), object))?
            }
            Family::Relation => match self.find_relation(name).await? {
                Some(found) => found,
                None => return Err(self.no_relation(name, "table").await),
            },
            Family::Volume => {
                self.open_volume(name, action).await.map(|volume| (volume.name, volume.object))?
            }
            Family::Function => {
                let missing = || Error::not_found(format!("there is no function {}", spell(name)));
                self.find_in_namespace(family, name).await?.ok_or_else(missing)?
            }
            _ => {
                let found = self.transaction.child(ObjectId::ROOT, family, &name.join(".")).await?;
                let noun = family.as_str();
                let missing = || Error::not_found(format!("there is no {noun} {}", spell(name)));
                found.map(|object| (vatn_base::quote_name(&object.name), object)).ok_or_else(missing)?
            }
        };
        self.authorize(action, Resource::Object(&object)).await?;
        self.refuse_foreign(&object)?;
        let whole = |e: Error| e.with_hint("privileges there are granted ON CATALOG, for all that it holds");
        self.transaction.refuse_remote(&object, "this statement").map_err(whole)?;
        if crate::transaction::is_temporary(&object) {
            return Err(Error::invalid(format!("{name} is temporary, and only this session has it")));
        }
        Ok((name, object))
    }

    /// An object that lies beside the namespaces, such as a job. The caller authorizes its use.
    pub async fn find_beside(&mut self, family: Family, name: &str) -> Result<Option<Object>> {
        self.transaction.child(ObjectId::ROOT, family, name).await
    }

    /// An object that lies in a namespace, such as a function, with its full name. The caller authorizes its use.
    pub async fn find_in_namespace(
        &mut self,
        family: Family,
        name: &[String],
    ) -> Result<Option<(String, Object)>> {
        let (namespace, last) = self.qualify(name);
        let Some((mut path, parent)) = self.find_namespace(&namespace).await? else { return Ok(None) };
        self.transaction.refuse_remote(&parent, &format!("a {}", family.as_str()))?;
        Ok(self.transaction.child(parent.id, family, &last).await?.map(|object| {
            path.push(object.name.clone());
            (spell(Self::in_lake(&path)), object)
        }))
    }

    pub fn stage_create(&mut self, object: &Object) {
        self.transaction.create(object, None);
    }

    /// The commit conflicts if another has changed the object's properties since it was read.
    pub fn stage_properties(&mut self, object: &Object, properties: BTreeMap<String, String>) {
        self.transaction.update(object, |object| object.properties = properties);
    }

    /// Gives an object another owner. The commit conflicts if another has changed the object since it was read.
    pub fn stage_owner(&mut self, object: &Object, owner: &str) {
        self.transaction.update(object, |object| owner.clone_into(&mut object.owner));
        self.stage_record(vatn_catalog::Record::of_owner(object.id, owner));
    }

    /// Drops an object, and deletes the files in its home once no statement needs them.
    pub fn stage_purge(&mut self, object: &Object) {
        self.transaction.drop_object(object, true);
    }

    pub fn stage_drop(&mut self, object: &Object) {
        self.transaction.drop_object(object, false);
    }
}
