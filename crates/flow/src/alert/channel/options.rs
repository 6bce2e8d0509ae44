//! A channel's options, as properties of its object. Secrets are sealed, or named by their variables.

use std::collections::BTreeMap;

use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_engine::Lake;

/// What comes before an option's name in the name of its property.
const PLAIN: &str = "option.";
const SEALED: &str = "secret.";
/// After a secret's name, it means that the value names an environment variable.
const FROM_VARIABLE: &str = "_env";
/// A chat tool's URL is all that it takes to post there.
const SECRETS: [&str; 4] = ["url", "secret", "token", "password"];
const HIDDEN: &str = "***";
const LONGEST_VALUE: usize = 64 << 10;

fn purpose(channel: &Object, name: &str) -> String {
    format!("{}\n{name}", channel.id)
}

/// The secret whose variable this option names, if it is such an option.
fn secret_behind(name: &str) -> Option<&str> {
    name.strip_suffix(FROM_VARIABLE).filter(|bare| SECRETS.contains(bare))
}

fn stored<'a>(channel: &'a Object, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a String)> {
    channel.properties.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
}

pub(super) fn store(lake: &Lake, channel: &mut Object, given: &[(String, String)]) -> Result<()> {
    let mut seen = Vec::new();
    for (name, value) in given {
        let name = name.to_ascii_lowercase().replace('-', "_");
        let (bare, is_secret) = (secret_behind(&name).unwrap_or(&name).to_owned(), SECRETS.contains(&&*name));
        let wrong = |fault: &str| Err(Error::invalid(format!("the option {bare} {fault}")));
        if seen.contains(&bare) {
            return wrong("is given twice");
        } else if value.len() > LONGEST_VALUE {
            return wrong(&format!("is over {LONGEST_VALUE} bytes long"));
        } else if is_secret && value == HIDDEN {
            return wrong("holds the stars that stand for a secret");
        }
        let (prefix, value) = if is_secret {
            (SEALED, lake.seal(value, &purpose(channel, &name))?)
        } else {
            (PLAIN, value.clone())
        };
        channel.properties.insert(format!("{prefix}{name}"), value);
        seen.push(bare);
    }
    Ok(())
}

/// The options that may be seen, with stars for each stored secret.
pub(in crate::alert) fn shown(channel: &Object) -> BTreeMap<String, String> {
    let sealed = stored(channel, SEALED).map(|(name, _)| (name.to_owned(), HIDDEN.to_owned()));
    stored(channel, PLAIN).map(|(name, value)| (name.to_owned(), value.clone())).chain(sealed).collect()
}

/// With the secrets opened. No error quotes a value.
pub(super) struct Options(BTreeMap<String, String>);

impl Options {
    pub(super) fn of(lake: &Lake, channel: &Object) -> Result<Self> {
        let mut options = BTreeMap::new();
        for (name, value) in stored(channel, PLAIN) {
            let unset = || {
                Error::invalid(format!("the environment variable that {name} names is not set"))
                    .with_hint("set it for every vatn process that uses this lake")
            };
            match secret_behind(name) {
                Some(bare) => {
                    options.insert(bare.to_owned(), lake.variable(value).ok_or_else(unset)?.to_owned())
                }
                None => options.insert(name.to_owned(), value.clone()),
            };
        }
        for (name, sealed) in stored(channel, SEALED) {
            let way_out = "set VATN_SECRET_KEY to the key that it was stored with, or replace the channel";
            let secret = lake.unseal(sealed, &purpose(channel, name)).map_err(|e| e.with_hint(way_out))?;
            options.insert(name.to_owned(), secret);
        }
        Ok(Self(options))
    }

    pub(super) fn allow(&self, what: &str, known: &[&str]) -> Result<()> {
        match self.0.keys().find(|name| *name != "type" && !known.contains(&name.as_str())) {
            Some(name) => Err(Error::invalid(format!("{what} has no option {name}"))
                .with_hint(format!("the options are {}", known.join(", ")))
                .suggest(name, known)),
            None => Ok(()),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn required(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::invalid(format!("the option {name} is missing")))
    }

    pub(super) fn choice<'a>(
        &self,
        name: &str,
        choices: &[&'a str],
        default: Option<&str>,
    ) -> Result<&'a str> {
        let given = self.get(name).or(default).unwrap_or_default();
        let chosen = choices.iter().find(|choice| choice.eq_ignore_ascii_case(given));
        chosen.copied().ok_or_else(|| wants(name, &format!("one of {}", choices.join(", "))))
    }
}

pub(super) fn wants(name: &str, what: &str) -> Error {
    Error::invalid(format!("the option {name} takes {what}"))
}
