//! One row's element, and the JSON that stands for it.

use std::collections::HashMap;
use std::ops::Range;

use vatn_base::Result;

use super::tokens::{Start, Token, Tokens};
use super::{TEXT_FIELD, local};
use crate::ReadOptions;
use crate::transcript::{put_key, put_string};

/// With an array at each level, that is as deep as JSON may nest.
const MAX_DEPTH: usize = 32;
/// Up to this many members, looking through them is quicker than hashing.
const FEW_MEMBERS: usize = 32;

#[derive(Default)]
pub(super) struct Element {
    text: String,
    members: Vec<Member>,
}

/// An attribute, or all the children of one name.
struct Member {
    /// As the file spells it.
    name: String,
    key: String,
    is_attribute: bool,
    values: Vec<Element>,
}

/// Reads the element that `start` opens, to its end.
pub(super) fn read(tokens: &mut Tokens, start: Start, options: &ReadOptions) -> Result<Element> {
    Reader { tokens, options }.element(start, 1)
}

struct Reader<'a> {
    tokens: &'a mut Tokens,
    options: &'a ReadOptions,
}

impl Reader<'_> {
    fn element(&mut self, start: Start, depth: usize) -> Result<Element> {
        if depth > MAX_DEPTH {
            return Err(self
                .tokens
                .fault(format!("a row's elements nest deeper than the limit of {MAX_DEPTH}")));
        }
        let (mut element, mut index) = (Element::default(), HashMap::new());
        let (mut has_children, mut meant): (_, Option<Range<usize>>) = (false, None);
        for (name, text) in start.attributes {
            self.add(&mut element, &mut index, name, true, Element { text, members: Vec::new() })?;
        }
        loop {
            match self.tokens.next()? {
                None | Some(Token::Close) => break,
                Some(Token::Open(child)) => {
                    let (name, child) = (child.name.clone(), self.element(child, depth + 1)?);
                    self.add(&mut element, &mut index, name, false, child)?;
                    has_children = true;
                }
                Some(Token::Text { text, literal }) => {
                    let from = element.text.len();
                    element.text.push_str(&text);
                    if literal {
                        meant = Some(meant.map_or(from, |meant| meant.start)..element.text.len());
                    }
                }
            }
        }
        if start.is_nil {
            element.text.clear();
        } else if has_children || self.options.trim != Some(false) {
            let text = &mut element.text;
            let end = text.trim_ascii_end().len().max(meant.as_ref().map_or(0, |meant| meant.end));
            text.truncate(end);
            let spaces = text.len() - text.trim_ascii_start().len();
            text.drain(..spaces.min(meant.map_or(spaces, |meant| meant.start)));
        }
        Ok(element)
    }

    fn add(
        &self,
        parent: &mut Element,
        index: &mut HashMap<String, usize>,
        name: String,
        is_attribute: bool,
        value: Element,
    ) -> Result<()> {
        let (own, members) = (&self.options.xml, &mut parent.members);
        let prefix = if is_attribute { own.attribute_prefix.as_str() } else { "" };
        let key = [prefix, if own.keep_prefixes { &name } else { local(&name) }].concat();
        let found = members.iter().take(FEW_MEMBERS).position(|member| member.key == key);
        let Some(member) = found.or_else(|| index.get(&key).copied()).map(|at| &mut members[at]) else {
            if members.len() >= FEW_MEMBERS {
                index.insert(key.clone(), members.len());
            }
            members.push(Member { name, key, is_attribute, values: vec![value] });
            return Ok(());
        };
        if member.is_attribute != is_attribute {
            return Err(self
                .tokens
                .fault(format!("an attribute and an element are both called {key}"))
                .with_hint("pass attribute_prefix => '_'"));
        }
        if member.name != name {
            return Err(self
                .tokens
                .fault(format!("{} and {name} would both be the column {key}", member.name))
                .with_hint("pass keep_prefixes => true"));
        }
        if is_attribute {
            return Err(self.tokens.fault(format!("the attribute {name} is given twice")));
        }
        member.values.push(value);
        Ok(())
    }
}

impl Element {
    pub fn put_row(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for member in &self.members {
            put_key(out, &member.key);
            if let [only] = &member.values[..] {
                only.put_value(out);
                continue;
            }
            for (position, value) in member.values.iter().enumerate() {
                out.push(if position == 0 { b'[' } else { b',' });
                value.put_value(out);
            }
            out.push(b']');
        }
        if !self.text.is_empty() {
            put_key(out, TEXT_FIELD);
            put_string(out, &self.text);
        }
        out.push(b'}');
    }

    fn put_value(&self, out: &mut Vec<u8>) {
        match (self.members.is_empty(), self.text.is_empty()) {
            (false, _) => self.put_row(out),
            (true, false) => put_string(out, &self.text),
            (true, true) => out.extend(b"null"),
        }
    }
}
