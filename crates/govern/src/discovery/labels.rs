//! Tags and warehouse layers, which are properties of a catalog object, and the statements that set them.

use std::collections::BTreeMap;

use vatn_base::{Error, Result, same_name};
use vatn_catalog::{Family, Kind, Object};
use vatn_engine::extend::{Action, Rule, Running, Statement, Syntax, Token, boxed};
use vatn_engine::{Outcome, Session};
use vatn_table::{Field, Schema};

use super::shape::shape;

const LAYERS: [&str; 6] = ["ODS", "DWD", "DWS", "DM", "DIM", "ADS"];
const LAYER: &str = "vatn.layer";
/// Holds a JSON object. That of a column has the column's field id, or in a view its name, after a dot.
const TAGS: &str = "vatn.tags";
/// Every commit to a table stores its properties again, so they must stay small.
const MOST_TAGS: usize = 50;
const LONGEST_TAG: usize = 256;
const MOST_BYTES: usize = 64 << 10;

pub(super) const GRAMMAR: &[Rule] = &[
    ("ALTER TABLE … SET TAGS", table),
    ("ALTER TABLE … UNSET TAGS", table),
    ("ALTER TABLE … SET LAYER", table),
    ("ALTER TABLE … UNSET LAYER", table),
    ("ALTER TABLE … ALTER COLUMN … SET TAGS", table),
    ("ALTER TABLE … ALTER COLUMN … UNSET TAGS", table),
    ("ALTER VIEW … SET TAGS", view),
    ("ALTER VIEW … UNSET TAGS", view),
    ("ALTER VIEW … SET LAYER", view),
    ("ALTER VIEW … UNSET LAYER", view),
    ("ALTER VIEW … ALTER COLUMN … SET TAGS", view),
    ("ALTER VIEW … ALTER COLUMN … UNSET TAGS", view),
    ("ALTER DATABASE … SET TAGS", namespace),
    ("ALTER DATABASE … UNSET TAGS", namespace),
    ("ALTER DATABASE … SET LAYER", namespace),
    ("ALTER DATABASE … UNSET LAYER", namespace),
    ("ALTER SCHEMA … SET TAGS", namespace),
    ("ALTER SCHEMA … UNSET TAGS", namespace),
    ("ALTER SCHEMA … SET LAYER", namespace),
    ("ALTER SCHEMA … UNSET LAYER", namespace),
    ("ALTER NAMESPACE … SET TAGS", namespace),
    ("ALTER NAMESPACE … UNSET TAGS", namespace),
    ("ALTER NAMESPACE … SET LAYER", namespace),
    ("ALTER NAMESPACE … UNSET LAYER", namespace),
    ("COMMENT ON DATABASE", Label::parse_comment),
    ("COMMENT ON NAMESPACE", Label::parse_comment),
    ("COMMENT ON SCHEMA", Label::parse_comment),
];

fn table(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    Label::parse(syntax, Kind::Table)
}

fn view(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    Label::parse(syntax, Kind::View)
}

fn namespace(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    Label::parse(syntax, Kind::Namespace)
}

/// Names with their values. A tag that is only a name has an empty one.
pub(super) type Tags = BTreeMap<String, String>;

fn property_of(object: &Object, column: Option<&Field>) -> String {
    match column {
        None => TAGS.to_owned(),
        Some(column) if object.kind == Kind::View => format!("{TAGS}.{}", vatn_base::fold(&column.name)),
        Some(column) => format!("{TAGS}.{}", column.id.0),
    }
}

pub(super) fn tags_of(object: &Object, column: Option<&Field>) -> Tags {
    let stored = object.properties.get(&property_of(object, column));
    stored.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub(super) fn has_column_tags(object: &Object) -> bool {
    object.properties.keys().any(|name| name.starts_with(TAGS) && name != TAGS)
}

/// The columns that can have tags, with their dotted names: at any depth in a table, and at the top in a view.
pub(super) fn columns_of<'a>(object: &Object, schema: &'a Schema) -> Vec<(String, &'a Field)> {
    let mut left: Vec<_> = schema.fields.iter().rev().map(|field| (field.name.clone(), field)).collect();
    let mut columns = Vec::new();
    while let Some((name, field)) = left.pop() {
        let children = field.ty.children().iter().rev().filter(|_| object.kind == Kind::Table);
        left.extend(children.map(|child| (format!("{name}.{}", child.name), child)));
        columns.push((name, field));
    }
    columns
}

/// The layer of the first object, given those above it: the nearest that was set, or else the nearest that a name
/// such as `ods` or `dwd_orders` tells.
pub(super) fn layer_of(upward: &[&Object]) -> Option<&'static str> {
    let known = |word: &str| LAYERS.into_iter().find(|layer| same_name(layer, word));
    let set = upward.iter().find_map(|object| known(object.properties.get(LAYER)?));
    set.or_else(|| upward.iter().find_map(|object| known(object.name.split('_').next()?)))
}

enum Change {
    SetTags(Vec<(String, String)>),
    UnsetTags(Vec<String>),
    Property(&'static str, Option<String>),
}

struct Label {
    kind: Kind,
    name: Vec<String>,
    column: Option<Vec<String>>,
    change: Change,
}

fn parse_tag(syntax: &mut Syntax) -> Result<(String, String)> {
    let name = syntax.property_word()?;
    let value = if syntax.eat_token(&Token::Eq) { syntax.property_word()? } else { String::new() };
    if name.trim().is_empty() || [&name, &value].iter().any(|text| text.chars().count() > LONGEST_TAG) {
        return Err(Error::invalid(format!(
            "a tag's name has from 1 to {LONGEST_TAG} characters, and its value at most as many"
        )));
    }
    Ok((name, value))
}

impl Label {
    fn parse(syntax: &mut Syntax, kind: Kind) -> Result<Box<dyn Statement>> {
        let name = syntax.name()?;
        let column = if syntax.eat("ALTER COLUMN") { Some(syntax.name()?) } else { None };
        let change = match syntax.eat_any(&["SET TAGS", "UNSET TAGS", "SET LAYER", "UNSET LAYER"]) {
            Some("SET TAGS") => Change::SetTags(syntax.parenthesized(parse_tag)?),
            Some("UNSET TAGS") => Change::UnsetTags(syntax.parenthesized(Syntax::property_word)?),
            Some("SET LAYER") => {
                let layer = syntax.property_word()?.to_uppercase();
                if !LAYERS.contains(&layer.as_str()) {
                    let hint = format!("the layers are {}", LAYERS.join(", "));
                    return Err(Error::invalid(format!("there is no layer {layer}")).with_hint(hint));
                }
                Change::Property(LAYER, Some(layer))
            }
            _ => Change::Property(LAYER, None),
        };
        boxed(Self { kind, name, column, change })
    }

    fn parse_comment(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let name = syntax.name()?;
        syntax.expect("IS")?;
        let text = if syntax.eat("NULL") { None } else { Some(syntax.text()?) };
        let change = Change::Property(vatn_table::properties::COMMENT, text);
        boxed(Self { kind: Kind::Namespace, name, column: None, change })
    }

    /// The property that changes, and its new value.
    async fn changed(&self, session: &mut Session, object: &Object) -> Result<(String, Option<String>)> {
        let mut column = None;
        if let Some(path) = &self.column {
            if object.kind == Kind::View && path.len() > 1 {
                return Err(Error::unsupported("a tag inside a view's column is not supported")
                    .with_hint("tag the whole column"));
            }
            column = Some(shape(session, object).await?.schema.resolve(path)?.clone());
        }
        let mut tags = tags_of(object, column.as_ref());
        match &self.change {
            Change::Property(name, value) => return Ok(((*name).to_owned(), value.clone())),
            Change::UnsetTags(names) => tags.retain(|own, _| !names.iter().any(|name| same_name(name, own))),
            Change::SetTags(given) => {
                for (name, value) in given {
                    tags.retain(|own, _| !same_name(own, name));
                    tags.insert(name.clone(), value.clone());
                }
            }
        }
        if tags.len() > MOST_TAGS {
            return Err(Error::limit(format!("nothing may have more than {MOST_TAGS} tags")));
        }
        let stored = (!tags.is_empty()).then(|| serde_json::Value::from_iter(tags).to_string());
        Ok((property_of(object, column.as_ref()), stored))
    }
}

fn bytes_of_tags(properties: &BTreeMap<String, String>) -> usize {
    properties.iter().filter(|(name, _)| name.starts_with(TAGS)).map(|(_, tags)| tags.len()).sum()
}

impl Statement for Label {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let family = if self.kind == Kind::Namespace { Family::Namespace } else { Family::Relation };
            let (name, object) = session.open_object(family, &self.name, Action::Alter).await?;
            let (noun, wanted) = (object.kind.as_str(), self.kind.as_str());
            if object.kind != self.kind {
                return Err(Error::invalid(format!("{name} is a {noun}, not a {wanted}")));
            }
            let (mut properties, (property, value)) =
                (object.properties.clone(), self.changed(session, &object).await?);
            match value {
                Some(value) => properties.insert(property, value),
                None => properties.remove(&property),
            };
            if bytes_of_tags(&properties) > MOST_BYTES.max(bytes_of_tags(&object.properties)) {
                return Err(Error::limit(format!(
                    "the tags of {name} and its columns would take more than {MOST_BYTES} bytes"
                )));
            }
            session.stage_properties(&object, properties);
            Ok(Outcome::done(format!("Altered {noun} {name}")))
        })
    }
}
