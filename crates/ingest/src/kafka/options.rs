//! A pipe's options, each taken by the part that it is for. One that nobody takes is an error.

use vatn_base::{Error, Result};

pub(crate) struct Options<'a> {
    left: Vec<&'a (String, String)>,
    asked: Vec<&'static str>,
}

impl<'a> Options<'a> {
    pub fn new(options: &'a [(String, String)]) -> Self {
        Self { left: options.iter().collect(), asked: Vec::new() }
    }

    pub fn take(&mut self, name: &'static str) -> Option<&'a str> {
        self.asked.push(name);
        self.left.extract_if(.., |(own, _)| own == name).last().map(|(_, value)| value.as_str())
    }

    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.left.extract_if(.., |(name, _)| is_wanted(name)).cloned().collect()
    }

    pub fn required(&mut self, name: &'static str, example: &str) -> Result<&'a str> {
        self.take(name).map(str::trim).filter(|value| !value.is_empty()).ok_or_else(|| {
            Error::invalid(format!("the pipe needs the option {name}"))
                .with_hint(format!("add '{name}' = '{example}'"))
        })
    }

    /// The items between commas.
    pub fn list(&mut self, name: &'static str) -> Vec<&'a str> {
        self.take(name)
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect()
    }

    pub fn choice<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.take(name).map(|word| Self::choose(name, word, choices)).transpose()
    }

    /// Case does not matter, nor whether words are joined by `-` or `_`.
    pub fn choose<T: Copy>(name: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
        let is_meant = |own: &str| own.replace('_', "-").eq_ignore_ascii_case(&word.replace('_', "-"));
        choices.iter().find(|(own, _)| is_meant(own)).map(|(_, choice)| *choice).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
            Error::invalid(format!("the option {name} cannot be {word:?}"))
                .with_hint(format!("it takes {}", words.join(", ")))
        })
    }

    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.left.first() else { return Ok(()) };
        Err(Error::invalid(format!("this Kafka pipe has no option {name}"))
            .with_hint(format!(
                "beside those of every pipe, it takes {} and kafka.SETTING",
                self.asked.join(", ")
            ))
            .suggest(name, &self.asked))
    }
}
