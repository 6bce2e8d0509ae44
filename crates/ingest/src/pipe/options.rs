//! How a pipe's options are stored, and the secrets among them kept.

use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_engine::{Lake, Session};

use super::Connector;

/// What comes before an option's name in the name of its property.
const PLAIN: &str = "option.";
const SEALED: &str = "secret.";
const IN_VARIABLE: &str = "variable.";
/// After a secret's name, it means that the value names an environment variable.
const FROM_VARIABLE: &str = "_env";
const HIDDEN: &str = "***";
const LONGEST_VALUE: usize = 64 << 10;

pub(super) type Options = Vec<(String, String)>;

/// A dotted name belongs to another system, such as a table's property, and keeps its spelling.
fn normal(name: &str) -> String {
    match name.split_once('.') {
        Some((first, rest)) => format!("{}.{rest}", first.to_ascii_lowercase()),
        None => name.to_ascii_lowercase().replace('-', "_"),
    }
}

fn stored<'a>(pipe: &'a Object, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    pipe.properties.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
}

pub(super) fn plain(pipe: &Object) -> Options {
    stored(pipe, PLAIN).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub(super) fn value<'a>(pipe: &'a Object, name: &str) -> Option<&'a str> {
    pipe.properties.get(&format!("{PLAIN}{name}")).map(String::as_str)
}

pub(super) fn set_value(pipe: &mut Object, name: &str, value: String) {
    pipe.properties.insert(format!("{PLAIN}{name}"), value);
}

/// The options that may be seen: a stored secret as stars, and another as the name of its variable.
pub(super) fn shown(pipe: &Object) -> Options {
    let sealed = stored(pipe, SEALED).map(|(name, _)| (name.to_owned(), HIDDEN.to_owned()));
    let named =
        stored(pipe, IN_VARIABLE).map(|(name, var)| (format!("{name}{FROM_VARIABLE}"), var.to_owned()));
    let mut shown: Options = plain(pipe).into_iter().chain(sealed).chain(named).collect();
    shown.retain(|(name, _)| name != super::table::SOURCE_ID);
    shown.sort();
    shown
}

/// The pipe and its addresses. A secret opens for nothing else.
fn audience(connector: &dyn Connector, pipe: &Object) -> String {
    let addresses = connector.addresses().iter().filter_map(|name| Some((name, value(pipe, name)?)));
    addresses.fold(pipe.id.to_string(), |text, (name, value)| format!("{text}\n{name}={value}"))
}

pub(super) fn secrets(lake: &Lake, connector: &dyn Connector, pipe: &Object) -> Result<Options> {
    let (audience, mut secrets) = (audience(connector, pipe), Options::new());
    for (name, sealed) in stored(pipe, SEALED) {
        secrets.push((name.to_owned(), lake.unseal(sealed, &format!("{audience}\n{name}"))?));
    }
    for (name, variable) in stored(pipe, IN_VARIABLE) {
        let secret = lake.variable(variable).ok_or_else(|| {
            Error::invalid(format!("the environment variable that {name}{FROM_VARIABLE} names is not set"))
                .with_hint("set it for every vatn process that uses this lake")
        })?;
        secrets.push((name.to_owned(), secret.to_owned()));
    }
    Ok(secrets)
}

/// Applies `SET` and `UNSET` to the pipe's properties.
pub(super) async fn apply(
    session: &mut Session,
    connector: &dyn Connector,
    pipe: &mut Object,
    set: &[(String, String)],
    unset: &[String],
) -> Result<()> {
    let (before, mut seen, mut secrets) = (audience(connector, pipe), Vec::new(), Vec::new());
    let is_secret = |name: &str| connector.secrets().contains(&name);
    let may_read_variables = session.is_administrator().await?;
    let set = set.iter().map(|(name, value)| (name, Some(value.as_str())));
    for (given, value) in set.chain(unset.iter().map(|name| (name, None))) {
        let given = normal(given);
        let bare = given.strip_suffix(FROM_VARIABLE).filter(|bare| is_secret(bare));
        let name = bare.unwrap_or(&given).to_owned();
        let wrong = |fault: &str| Err(Error::invalid(format!("the option {name} {fault}")));
        if seen.contains(&name) {
            return wrong("is given twice");
        }
        let [was_plain, was_sealed, was_named] = [PLAIN, SEALED, IN_VARIABLE]
            .map(|prefix| pipe.properties.remove(&format!("{prefix}{name}")).is_some());
        match value {
            None if was_plain || was_sealed || was_named => {}
            None => return wrong("is not set"),
            Some(value) if value.len() > LONGEST_VALUE => {
                return wrong(&format!("is over {LONGEST_VALUE} bytes long"));
            }
            Some(_) if bare.is_some() && !may_read_variables => {
                return Err(Error::denied(
                    "only an administrator may take a secret from an environment variable",
                )
                .with_hint("give the secret itself, which is stored encrypted"));
            }
            Some(variable) if bare.is_some() => {
                pipe.properties.insert(format!("{IN_VARIABLE}{name}"), variable.to_owned());
            }
            Some(HIDDEN) if is_secret(&name) => return wrong("holds the stars that stand for a secret"),
            Some(secret) if is_secret(&name) => secrets.push((name.clone(), secret)),
            Some(value) => drop(pipe.properties.insert(format!("{PLAIN}{name}"), value.to_owned())),
        }
        seen.push(name);
    }
    let audience = audience(connector, pipe);
    let kept = stored(pipe, SEALED).chain(stored(pipe, IN_VARIABLE)).map(|(name, _)| name);
    let kept: Vec<_> = kept.filter(|name| seen.iter().all(|given| given != name)).collect();
    if audience != before && !kept.is_empty() {
        return Err(Error::denied("stored secrets are never sent to another address").with_hint(format!(
            "give {} again in the same statement, or unset them first",
            kept.join(" and ")
        )));
    }
    for (name, secret) in secrets {
        let sealed = session.lake().seal(secret, &format!("{audience}\n{name}"))?;
        pipe.properties.insert(format!("{SEALED}{name}"), sealed);
    }
    Ok(())
}

/// Stores the values as a source has respelled them when it checked them, such as a path made absolute.
pub(super) fn respell(connector: &dyn Connector, pipe: &mut Object, checked: &[(String, String)]) {
    for (name, value) in checked.iter().filter(|(name, _)| !connector.addresses().contains(&name.as_str())) {
        if let Some(stored) = pipe.properties.get_mut(&format!("{PLAIN}{name}")) {
            stored.clone_from(value);
        }
    }
}

/// An option that gives the positions their meaning, and differs between two definitions.
pub(super) fn moved(connector: &dyn Connector, old: &Object, new: &Object) -> Option<&'static str> {
    connector.fixed().iter().copied().find(|name| value(old, name) != value(new, name))
}
