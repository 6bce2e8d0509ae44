//! From what a user typed (a file, a folder or a pattern) to files.

use globset::GlobBuilder;
use vatn_base::{Error, ErrorKind, Result};

use crate::{FileInfo, Location, Storage};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// What a folder or a pattern passes over, unless the pattern itself names such files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hidden {
    /// What tools leave beside data, such as `_SUCCESS` or `.part.crc`.
    Marks,
    /// Only names that start with a dot.
    Dotted,
    Nothing,
}

impl Hidden {
    fn hides(self, relative: &str) -> bool {
        relative.split('/').any(|part| match self {
            Self::Marks => part.starts_with('.') || part.starts_with('_') && !part.contains('='),
            Self::Dotted => part.starts_with('.'),
            Self::Nothing => false,
        })
    }
}

impl Storage {
    /// The files that `pattern` names, in order: a file itself, all under a folder, or those that match
    /// `*`, `**`, `?`, `[…]` and `{a,b}`. Finding none is an error.
    pub async fn expand(&self, pattern: &str) -> Result<Vec<FileInfo>> {
        self.expand_in(None, pattern, Hidden::Marks).await
    }

    /// The same, with `pattern` taken from `base`, if there is one, whose own name is never a pattern.
    pub async fn expand_in(
        &self,
        base: Option<&Location>,
        pattern: &str,
        hidden: Hidden,
    ) -> Result<Vec<FileInfo>> {
        let parse = |path: &str| base.map_or_else(|| Location::parse(path), |base| Ok(base.join(path)));
        let location = parse(pattern)?;
        let is_pattern = pattern.contains(WILDCARDS);
        match self.head(&location).await {
            Ok(file) => return Ok(vec![file]),
            Err(e) if e.kind() == ErrorKind::NotFound || is_pattern && e.kind() == ErrorKind::Denied => {}
            Err(e) => return Err(e),
        }
        // Only what the user typed can be a pattern: the working folder's name may hold a bracket.
        let (folder, glob) = match pattern.find(WILDCARDS).map(|at| pattern[..at].rfind('/')) {
            Some(Some(slash)) => (parse(&pattern[..=slash])?, &pattern[slash + 1..]),
            Some(None) => (parse(if base.is_some() { "" } else { "." })?, pattern),
            None => (location.clone(), "**"),
        };
        let matcher = GlobBuilder::new(glob).literal_separator(true).build();
        let matcher =
            matcher.map_err(|e| Error::invalid(format!("'{pattern}' is not a pattern")).because(e))?;
        let matcher = matcher.compile_matcher();
        let depth = if glob.contains("**") { usize::MAX } else { glob.matches('/').count() };
        let mut files = self.list_to_depth(&folder, depth).await?;
        files.retain(|file| {
            let relative = file.location.relative_to(&folder).unwrap_or_default();
            matcher.is_match(relative) && (hidden.hides(glob) || !hidden.hides(relative))
        });
        if !files.is_empty() {
            return Ok(files);
        }
        if is_pattern {
            return Err(Error::not_found(format!("no file matches {pattern}")));
        }
        let (siblings, folders) = self.list_level(&location.parent()).await.unwrap_or_default();
        if location.local_path().is_some_and(std::path::Path::is_dir) || folders.contains(&location) {
            return Err(Error::not_found(format!("the folder {pattern} holds no file")));
        }
        Err(Error::not_found(format!("the file {pattern} does not exist"))
            .with_hint(format!("vatn looked for {location}"))
            .suggest(location.file_name(), siblings.iter().map(|file| file.location.file_name())))
    }
}
