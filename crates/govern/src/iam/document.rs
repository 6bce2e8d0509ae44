//! The JSON. What vatn cannot enforce is refused, since passing over it could only widen access.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_engine::extend::Privilege;

use crate::directory::PRIVILEGES;

/// That of IAM's grammar.
pub(super) const VERSION: &str = "2012-10-17";
const PREFIX: &str = "vatn:";
/// The action of being a member of a role.
const MEMBER: &str = "AssumeRole";

/// A list, of which one item may stand alone.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Texts(pub(super) Vec<String>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let list = if value.is_array() { value } else { serde_json::Value::Array(vec![value]) };
        let texts: Vec<String> = serde_json::from_value(list).map_err(serde::de::Error::custom)?;
        if texts.is_empty() { Err(serde::de::Error::custom("a list is empty")) } else { Ok(Self(texts)) }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Principals {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<Texts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) role: Option<Texts>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Until {
    #[serde(rename = "vatn:CurrentTime")]
    pub(super) time: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OnColumns {
    #[serde(rename = "vatn:Columns")]
    pub(super) columns: Texts,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Conditions {
    #[serde(rename = "DateLessThan", skip_serializing_if = "Option::is_none")]
    pub(super) until: Option<Until>,
    #[serde(rename = "ForAllValues:StringEquals", skip_serializing_if = "Option::is_none")]
    pub(super) columns: Option<OnColumns>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Clause {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sid: Option<String>,
    pub(super) effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) principal: Option<Principals>,
    pub(super) action: Texts,
    pub(super) resource: Texts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) condition: Option<Conditions>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Document<S> {
    pub(super) version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) id: Option<String>,
    pub(super) statement: S,
}

/// Each statement of a policy, with what to call it in an error.
pub(super) fn clauses(json: &str) -> Result<Vec<(String, Clause)>> {
    let malformed = |e| Error::invalid("the policy is malformed").because(e);
    let document: Document<serde_json::Value> =
        serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(malformed)?;
    if let Some(version) = document.version.filter(|version| version != VERSION) {
        return Err(Error::unsupported(format!("the policy has Version {version}"))
            .with_hint(format!("vatn reads {VERSION}")));
    }
    let listed = match document.statement {
        serde_json::Value::Array(listed) => listed,
        alone => vec![alone],
    };
    let read = |(mut value, number): (serde_json::Value, usize)| {
        let sid = value["Sid"].as_str().map(|sid| format!(" ({sid})")).unwrap_or_default();
        let name = format!("statement {number}{sid} of the policy");
        if value["Principal"] == "*" {
            value["Principal"] = serde_json::json!({"Role": "public"});
        }
        let clause: Clause = serde_json::from_value(value)
            .map_err(|e| Error::invalid(format!("{name} is malformed")).because(e))?;
        if clause.effect != "Allow" {
            return Err(Error::unsupported(format!("{name} has the Effect {}, which is not supported", clause.effect))
                .with_hint("whatever no statement allows is denied; row policies and classifications take away from a grant"));
        }
        Ok((name, clause))
    };
    listed.into_iter().zip(1..).map(read).collect()
}

/// `vatn:ReadFiles` for `READ FILES`. What is no privilege is a role's.
pub(super) fn action_of(privilege: &str) -> String {
    if PRIVILEGES.iter().all(|known| known.as_str() != privilege) {
        return format!("{PREFIX}{MEMBER}");
    }
    let words = privilege.split(' ').map(|word| format!("{}{}", &word[..1], word[1..].to_lowercase()));
    format!("{PREFIX}{}", String::from_iter(words))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Meant {
    All,
    Member,
    One(Privilege),
}

/// As in IAM, case does not matter.
pub(super) fn meaning_of(action: &str) -> Result<Meant> {
    let known = PRIVILEGES.map(|privilege| (action_of(privilege.as_str()), Meant::One(privilege)));
    let others = [
        (format!("{PREFIX}{MEMBER}"), Meant::Member),
        (format!("{PREFIX}*"), Meant::All),
        ("*".to_owned(), Meant::All),
    ];
    let all = || known.iter().chain(&others);
    all().find(|(name, _)| name.eq_ignore_ascii_case(action)).map(|(_, meant)| *meant).ok_or_else(|| {
        let names: Vec<_> = all().map(|(name, _)| name.as_str()).collect();
        Error::invalid(format!("there is no action {action}"))
            .with_hint(format!("there are {}", names.join(", ")))
            .suggest(action, names)
    })
}
