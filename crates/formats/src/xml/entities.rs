//! References to characters, and to the entities that a document declares for itself.

use std::collections::HashMap;
use std::sync::LazyLock;

use quick_xml::escape::unescape;
use regex::Regex;

const MAX_NESTING: usize = 8;
/// Entities may expand to this much, and to [`MAX_GROWTH`] times what has been read of the file.
const GRACE_BYTES: u64 = 1 << 20;
const MAX_GROWTH: u64 = 100;

/// A comment, or a general entity with its name and, unless it is external, its text.
static DECLARATION: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?s)<!--.*?-->|<!ENTITY\s+([^\s%]+)\s+("[^"]*"|'[^']*')?"#).ok());

/// What is wrong, and the way out.
type Refusal = (String, &'static str);

#[derive(Default)]
pub(super) struct Entities {
    /// `None` for an external one.
    declared: HashMap<String, Option<String>>,
    spent: u64,
}

impl Entities {
    pub fn declare(&mut self, doctype: &str) {
        for found in DECLARATION.iter().flat_map(|pattern| pattern.captures_iter(doctype)) {
            let Some(name) = found.get(1) else { continue };
            let text = found.get(2).map(|quoted| quoted.as_str()[1..quoted.len() - 1].to_owned());
            // The first declaration counts.
            self.declared.entry(name.as_str().to_owned()).or_insert(text);
        }
    }

    /// `text` without references. `read` is how much of the file has been read, and `room` what the row may take.
    pub fn expand(&mut self, text: &str, read: u64, room: usize) -> Result<String, Refusal> {
        let allowed = (GRACE_BYTES + read * MAX_GROWTH).saturating_sub(self.spent).min(room as u64);
        let (mut out, mut left) = (String::new(), allowed);
        self.append(text, 0, &mut left, &mut out)?;
        self.spent += allowed - left;
        Ok(out)
    }

    fn append(&self, mut text: &str, depth: usize, left: &mut u64, out: &mut String) -> Result<(), Refusal> {
        const INLINE: &str = "write its text in place of the reference";
        while let Some((before, rest)) = text.split_once('&') {
            let stray = || ("an & starts no reference".to_owned(), "write it as &amp;");
            let (name, after) = rest.split_once(';').ok_or_else(stray)?;
            out.push_str(before);
            match (unescape(&text[before.len()..text.len() - after.len()]), self.declared.get(name)) {
                (Ok(character), _) => out.push_str(&character),
                (_, Some(Some(own))) if own.contains('<') => {
                    return Err((
                        format!("the entity &{name}; holds markup, which is not supported"),
                        INLINE,
                    ));
                }
                (_, Some(Some(own))) => {
                    let within = left.checked_sub(own.len() as u64 + 1).filter(|_| depth < MAX_NESTING);
                    let excess = || (format!("the entity &{name}; expands beyond the limit"), INLINE);
                    *left = within.ok_or_else(excess)?;
                    self.append(own, depth + 1, left, out)?;
                }
                (_, Some(None)) => {
                    return Err((
                        format!("the entity &{name}; is external, and those are never loaded"),
                        INLINE,
                    ));
                }
                (_, None) => {
                    let name: String = name.chars().take(40).collect();
                    return Err((
                        format!("&{name}; is no character, and no entity that the file itself declares"),
                        "write the character or its number, as in &#160;, and a plain & as &amp;",
                    ));
                }
            }
            text = after;
        }
        out.push_str(text);
        Ok(())
    }
}
