//! Name mapping: the ids of columns in files that were written without any.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, same_name};

use super::{Field, FieldId};

/// The value of the `schema.name-mapping.default` property, or one level of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NameMapping(Vec<MappedField>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct MappedField {
    #[serde(rename = "field-id", default, skip_serializing_if = "Option::is_none")]
    id: Option<FieldId>,
    names: Vec<String>,
    #[serde(default, skip_serializing_if = "NameMapping::is_empty")]
    fields: NameMapping,
}

impl NameMapping {
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json)
            .map_err(|e| Error::invalid("the table's name mapping is malformed").because(e))
    }

    /// Maps each field's present name to its id.
    pub fn of(fields: &[Field]) -> Self {
        let mut mapping = Self::default();
        mapping.follow(fields);
        mapping
    }

    /// Takes in new fields and new names. A name that a file has used keeps its meaning.
    pub fn follow(&mut self, fields: &[Field]) {
        for field in fields {
            let taken = self.0.iter().any(|mapped| mapped.names.contains(&field.name));
            let known = self.0.iter().position(|mapped| mapped.id == Some(field.id));
            let position = known.unwrap_or_else(|| {
                self.0.push(MappedField { id: Some(field.id), names: Vec::new(), fields: Self::default() });
                self.0.len() - 1
            });
            let mapped = &mut self.0[position];
            if !taken {
                mapped.names.push(field.name.clone());
            }
            mapped.fields.follow(field.ty.children());
        }
    }

    /// The id of the field that has this very spelling. Other engines match no other.
    pub fn exactly(&self, name: &str) -> Option<FieldId> {
        self.0.iter().find(|mapped| mapped.names.iter().any(|known| known == name))?.id
    }

    /// Gives a field a name that no other has, and returns the mapping of its children.
    pub fn add(&mut self, name: &str, id: FieldId) -> &mut Self {
        let position = self.0.iter().position(|mapped| mapped.id == Some(id)).unwrap_or_else(|| {
            self.0.push(MappedField { id: Some(id), names: Vec::new(), fields: Self::default() });
            self.0.len() - 1
        });
        let mapped = &mut self.0[position];
        if mapped.names.iter().all(|known| known != name) {
            mapped.names.push(name.to_owned());
        }
        &mut mapped.fields
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The id of the field that a file calls `name`, and the mapping of its children.
    pub(crate) fn find(&self, name: &str) -> Option<(FieldId, &Self)> {
        let named =
            |matches: &dyn Fn(&String) -> bool| self.0.iter().find(|field| field.names.iter().any(matches));
        let field = named(&|known| known == name).or_else(|| named(&|known| same_name(known, name)))?;
        Some((field.id?, &field.fields))
    }
}
