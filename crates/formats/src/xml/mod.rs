//! XML documents as rows: one for each element of some name.
//!
//! Nothing but the file itself is ever read: no DTD, no schema and no external entity.

mod element;
mod entities;
mod outline;
mod tokens;

use std::collections::HashSet;
use std::sync::Arc;

use vatn_base::{Error, Result};

use self::outline::Outline;
use self::tokens::{Token, Tokens};
use crate::options::Setting;
use crate::transcript::{Findings, Lines, Scribe};
use crate::{Input, ReadOptions};

pub(crate) const OPTIONS: &[&str] = &["row_tag", "attribute_prefix", "keep_prefixes", "trim"];

/// The field that holds the text of an element which also has attributes or children.
pub(crate) const TEXT_FIELD: &str = "_value";

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// The row's name, after those of as many of the elements around it as the user gave.
    row_tag: Option<Vec<String>>,
    attribute_prefix: String,
    keep_prefixes: bool,
}

impl Options {
    /// Says whether the option is one of these.
    pub fn set(&mut self, option: &Setting, value: &str) -> Result<bool> {
        match option.name {
            "row_tag" => {
                let path: Vec<_> =
                    value.trim().trim_start_matches('/').split('/').map(str::to_owned).collect();
                if path.iter().any(|name| name.is_empty() || name.contains(['<', '>', '[', '*', ' '])) {
                    return Err(option.wants("an element's name, or a path such as 'orders/order'"));
                }
                self.row_tag = Some(path);
            }
            "attribute_prefix" => value.clone_into(&mut self.attribute_prefix),
            "keep_prefixes" => self.keep_prefixes = option.flag()?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn local(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

/// Which elements are rows.
enum RowTag {
    /// The end of their path. A name without a prefix matches any.
    Given(Vec<String>),
    /// Their whole path, and the names of the elements that were seen beside them.
    Inferred(Vec<String>, HashSet<String>),
}

impl RowTag {
    fn matches(&self, path: &[String]) -> bool {
        let same = |(wanted, own): (&String, &String)| wanted == own || wanted == local(own);
        let (Self::Given(wanted) | Self::Inferred(wanted, _)) = self;
        let fits = if matches!(self, Self::Given(_)) {
            path.len() >= wanted.len()
        } else {
            path.len() == wanted.len()
        };
        fits && wanted.iter().rev().zip(path.iter().rev()).all(same)
    }
}

pub(crate) fn scribe(
    inputs: &[Input],
    options: &ReadOptions,
    has_target: bool,
    findings: &Findings,
) -> Result<Scribe> {
    let outline = Outline::of(inputs, options)?;
    let tag = match &options.xml.row_tag {
        Some(path) => outline.check(RowTag::Given(path.clone()), has_target, findings)?,
        None => outline.infer(findings)?,
    };
    let options = options.clone();
    Ok(Arc::new(move |input, lines| write_rows(input, &options, &tag, lines)))
}

fn write_rows(input: &Input, options: &ReadOptions, tag: &RowTag, lines: &mut Lines) -> Result<()> {
    let mut tokens = Tokens::open(input, options)?;
    let (mut path, mut strangers, mut has_rows, mut has_more) = (Vec::new(), HashSet::new(), false, false);
    loop {
        // Only a row is held in memory as a whole.
        tokens.start_record();
        match tokens.next()? {
            None => break,
            Some(Token::Text { .. }) => {}
            Some(Token::Close) => drop(path.pop()),
            Some(Token::Open(start)) => {
                path.push(start.name.clone());
                if tag.matches(&path) {
                    let line = start.line;
                    element::read(&mut tokens, start, options)?.put_row(lines.row(line)?);
                    path.pop();
                    has_rows = true;
                } else if let RowTag::Inferred(rows, known) = tag {
                    has_more |= path.len() > 1;
                    let name = local(&start.name);
                    if path.len() == rows.len() && !known.contains(name) && !strangers.insert(name.to_owned())
                    {
                        return Err(tokens
                            .fault(format!(
                                "<{name}> repeats beside the rows, which were taken to be {}",
                                shown(rows)
                            ))
                            .with_hint("pass row_tag with the name of the elements to read"));
                    }
                }
            }
        }
    }
    match tag {
        RowTag::Inferred(rows, _) if has_more && !has_rows => Err(Error::data(format!(
            "{} has no {}, which the other files have for rows",
            input.name,
            shown(rows)
        ))
        .with_hint("read it separately or, if it has no rows, pass row_tag")),
        _ => Ok(()),
    }
}

fn shown(path: &[String]) -> String {
    path.iter().map(|name| format!("<{name}>")).collect()
}
