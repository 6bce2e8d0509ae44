//! The options of a storage or a catalog, and how the secrets among them are kept.

use std::borrow::Cow;
use std::collections::BTreeMap;

use vatn_base::{Error, Result, quote_name, quote_text};
use vatn_catalog::Object;

use crate::Lake;

/// After a secret's name, it means that the value names an environment variable.
const FROM_VARIABLE: &str = "-env";
const HIDDEN: &str = "***";
const LONGEST_VALUE: usize = 16 << 10;

/// Options by their first names, with secrets in the clear. It must never be printed.
pub(crate) type Values = BTreeMap<&'static str, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    Flag,
    Secret,
    /// An address to which secrets, or requests signed with them, are sent.
    Address,
    /// The same for a database, in the form that its driver reads. It may be named by a variable.
    Server,
    /// It is set once, by `CREATE`.
    Fixed,
}

/// An option's names, of which the first is stored.
#[derive(Clone, Copy)]
pub(crate) struct Setting(pub(crate) &'static [&'static str], pub(crate) Role);

/// All the options of one kind of object.
pub(crate) struct Form(pub(crate) Cow<'static, [Setting]>);

pub(super) fn check_address(name: &str, value: &str) -> Result<reqwest::Url> {
    let plain = |url: &reqwest::Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && (url.password(), url.query(), url.fragment()) == (None, None, None)
    };
    reqwest::Url::parse(value).ok().filter(plain).ok_or_else(|| {
        Error::invalid(format!("the option {name} is not a plain http:// or https:// address"))
            .with_hint("leave out any user, password and query; secrets have options of their own")
    })
}

impl Form {
    pub(crate) const fn of(settings: &'static [Setting]) -> Self {
        Self(Cow::Borrowed(settings))
    }

    /// The option's first name and role, and whether its value names a variable.
    fn find(&self, given: &str) -> Result<(&'static str, Role, bool)> {
        let spelled = given.to_ascii_lowercase().replace('_', "-");
        let bare = spelled.strip_suffix(FROM_VARIABLE);
        let found = self.0.iter().find(|Setting(names, role)| {
            names.contains(&bare.filter(|_| matches!(role, Role::Secret | Role::Server)).unwrap_or(&spelled))
        });
        found.map(|Setting(names, role)| (names[0], *role, bare.is_some())).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|Setting(names, _)| names[0]).collect();
            // A misplaced comma turns a secret into a name.
            let is_words =
                given.replace("s3", "").chars().all(|c| c.is_ascii_lowercase() || "-_.".contains(c));
            let shown = if is_words { given } else { "of that name" };
            Error::invalid(format!("there is no option {shown}"))
                .with_hint(format!("there are {}", names.join(", ")))
                .suggest(&spelled, names)
        })
    }

    fn names(&self, wanted: Role) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter(move |Setting(_, role)| *role == wanted).map(|Setting(names, _)| names[0])
    }

    /// The object and its addresses. A secret opens for nothing else.
    fn audience(&self, object: &Object) -> String {
        let servers =
            self.names(Role::Server).flat_map(|name| [name.to_owned(), format!("{name}{FROM_VARIABLE}")]);
        let names = self.names(Role::Address).map(str::to_owned).chain(servers);
        let addresses = names.filter_map(|name| object.properties.get_key_value(&name));
        addresses.fold(object.id.to_string(), |text, (name, value)| format!("{text}\n{name}={value}"))
    }

    /// Whether the option gives a database's address itself.
    pub(crate) fn is_server(&self, given: &str) -> bool {
        matches!(self.find(given), Ok((_, Role::Server, false)))
    }

    pub(crate) fn reads_variables(&self, set: &[(String, String)]) -> bool {
        set.iter().any(|(name, _)| self.find(name).is_ok_and(|(.., from_variable)| from_variable))
    }

    /// Applies `SET` and `UNSET` to the object's properties.
    pub(crate) fn apply(
        &self,
        lake: &Lake,
        object: &mut Object,
        set: &[(String, String)],
        unset: &[String],
    ) -> Result<()> {
        let (before, is_new) = (self.audience(object), object.properties.is_empty());
        let (mut seen, mut secrets) = (Vec::new(), Vec::new());
        let set = set.iter().map(|(name, value)| (name, value.as_str()));
        for (given, value) in set.chain(unset.iter().map(|name| (name, ""))) {
            let (name, role, from_variable) = self.find(given)?;
            let wrong = |fault: &str| Err(Error::invalid(format!("the option {name} {fault}")));
            match role {
                _ if seen.contains(&name) => return wrong("is given twice"),
                _ if value.len() > LONGEST_VALUE => {
                    return wrong(&format!("is over {LONGEST_VALUE} bytes long"));
                }
                _ if value.chars().any(char::is_control) => {
                    return wrong("holds a line end or control character");
                }
                Role::Secret if value == HIDDEN => return wrong("holds the stars that stand for a secret"),
                Role::Fixed if !is_new => return wrong("cannot be changed"),
                _ if value.is_empty() => {}
                Role::Flag if !["true", "false"].contains(&value.to_ascii_lowercase().as_str()) => {
                    return wrong("is neither true nor false");
                }
                Role::Address => drop(check_address(name, value)?),
                _ => {}
            }
            seen.push(name);
            object.properties.retain(|stored, _| stored.trim_end_matches(FROM_VARIABLE) != name);
            let stored = match role {
                _ if value.is_empty() => continue,
                _ if from_variable => (format!("{name}{FROM_VARIABLE}"), value.to_owned()),
                Role::Secret => {
                    secrets.push((name, value));
                    continue;
                }
                Role::Flag => (name.to_owned(), value.to_ascii_lowercase()),
                _ => (name.to_owned(), value.to_owned()),
            };
            object.properties.extend([stored]);
        }
        let audience = self.audience(object);
        let is_stored =
            |name: &str| object.properties.keys().any(|key| key.trim_end_matches(FROM_VARIABLE) == name);
        let kept: Vec<_> =
            self.names(Role::Secret).filter(|name| is_stored(name) && !seen.contains(name)).collect();
        if audience != before && !kept.is_empty() {
            return Err(Error::denied("stored secrets are never sent to another address").with_hint(
                format!("give {} again in the same statement, or unset them first", kept.join(" and ")),
            ));
        }
        for (name, secret) in secrets {
            object.properties.insert(name.to_owned(), lake.seal(secret, &format!("{audience}\n{name}"))?);
        }
        Ok(())
    }

    pub(crate) fn reveal(&self, lake: &Lake, object: &Object) -> Result<Values> {
        let (audience, mut values) = (self.audience(object), Values::new());
        for (stored, value) in &object.properties {
            // The rest is vatn's own record of the object.
            let Ok((name, role, from_variable)) = self.find(stored) else { continue };
            let value = match role {
                _ if from_variable => lake.variable(value).map(str::to_owned).ok_or_else(|| {
                    Error::invalid(format!("the environment variable that {stored} names is not set"))
                        .with_hint("set it for every vatn process that uses this lake")
                })?,
                Role::Secret => lake.unseal(value, &format!("{audience}\n{name}"))?,
                _ => value.clone(),
            };
            values.insert(name, value);
        }
        Ok(values)
    }

    /// The options that may be seen: a stored secret as stars, and another as the name of its variable.
    pub(crate) fn shown(&self, object: &Object) -> Vec<(String, String)> {
        let mut shown = Vec::new();
        for Setting(names, role) in self.0.iter() {
            for name in [names[0].to_owned(), format!("{}{FROM_VARIABLE}", names[0])] {
                let hidden = *role == Role::Secret && name == names[0];
                let value = object.properties.get(&name).map(|value| if hidden { HIDDEN } else { value });
                shown.extend(value.map(|value| (name, value.to_owned())));
            }
        }
        shown
    }

    /// Where the object's secrets are kept.
    pub(crate) fn source_of_secrets(&self, object: &Object) -> &'static str {
        let has = |ending: &str| {
            self.names(Role::Secret).any(|name| object.properties.contains_key(&format!("{name}{ending}")))
        };
        let whole_uri = self
            .names(Role::Server)
            .any(|name| object.properties.contains_key(&format!("{name}{FROM_VARIABLE}")));
        match (has(""), has(FROM_VARIABLE) || whole_uri) {
            (true, true) => "stored, environment",
            (true, false) => "stored",
            (false, true) => "environment",
            (false, false) => "none",
        }
    }

    pub(crate) fn create_statement(&self, object: &Object) -> String {
        let line =
            |(name, value): (String, String)| format!("  {} = {}", quote_text(&name), quote_text(&value));
        let lines: Vec<_> = self.shown(object).into_iter().map(line).collect();
        let kind = object.kind.as_str().to_uppercase();
        format!("CREATE {kind} {} WITH (\n{}\n)", quote_name(&object.name), lines.join(",\n"))
    }
}
