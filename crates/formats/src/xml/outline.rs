//! The shape of the files' first elements, from which the row is told.

use std::collections::HashMap;

use vatn_base::{Error, Result};

use super::tokens::{Token, Tokens};
use super::{RowTag, local, shown};
use crate::layout::MAX_COLUMNS;
use crate::transcript::Findings;
use crate::{Input, ReadOptions};

const SAMPLED_FILES: usize = 16;
const SAMPLE_BYTES: u64 = 512 << 10;
/// An element that repeats is a rival for the row, unless it holds this many times less.
const DOMINANCE: u64 = 4;

/// All the elements that have one path.
#[derive(Default)]
struct Node {
    /// The whole path, in the names that the first of them had.
    path: Vec<String>,
    children: Vec<usize>,
    by_name: HashMap<String, usize>,
    has_attributes: bool,
    has_text: bool,
    /// One parent held several.
    repeats: bool,
    /// Which element held the last of them.
    last_parent: u64,
    /// The size of the names and values in and below them.
    weight: u64,
}

impl Node {
    fn name(&self) -> &str {
        self.path.last().map_or("", |name| local(name))
    }

    fn is_record(&self) -> bool {
        self.has_attributes || !self.children.is_empty()
    }

    fn local_path(&self) -> Vec<String> {
        self.path.iter().map(|name| local(name).to_owned()).collect()
    }
}

/// The first node stands for the file, and holds its root.
pub(super) struct Outline {
    nodes: Vec<Node>,
    /// The first file's name.
    name: String,
    /// Every element of every file was seen.
    is_complete: bool,
    elements: u64,
}

impl Outline {
    pub fn of(inputs: &[Input], options: &ReadOptions) -> Result<Self> {
        let name = inputs.first().map(|input| input.name.clone()).unwrap_or_default();
        let is_complete = inputs.len() <= SAMPLED_FILES;
        let mut outline = Self { nodes: vec![Node::default()], name, is_complete, elements: 0 };
        for input in inputs.iter().step_by(inputs.len().div_ceil(SAMPLED_FILES).max(1)) {
            outline.add(Tokens::open(input, options)?)?;
        }
        Ok(outline)
    }

    fn add(&mut self, mut tokens: Tokens) -> Result<()> {
        self.elements += 1;
        let mut open = vec![(0, self.elements)];
        while tokens.bytes_read() < SAMPLE_BYTES && self.nodes.len() <= MAX_COLUMNS {
            tokens.start_record();
            let weight = match (tokens.next()?, open.last().copied()) {
                (None, _) | (_, None) => return Ok(()),
                (Some(Token::Close), _) => {
                    open.pop();
                    continue;
                }
                (Some(Token::Text { text, .. }), Some((index, _))) => {
                    self.nodes[index].has_text |= !text.trim().is_empty();
                    text.trim().len()
                }
                (Some(Token::Open(start)), Some((parent, element))) => {
                    let index = self.child(parent, &start.name);
                    let node = &mut self.nodes[index];
                    node.repeats |= std::mem::replace(&mut node.last_parent, element) == element;
                    node.has_attributes |= !start.attributes.is_empty();
                    self.elements += 1;
                    open.push((index, self.elements));
                    start
                        .attributes
                        .iter()
                        .fold(start.name.len(), |sum, (name, text)| sum + name.len() + text.len())
                }
            };
            open.iter().for_each(|(index, _)| self.nodes[*index].weight += weight as u64);
        }
        self.is_complete = false;
        Ok(())
    }

    fn child(&mut self, parent: usize, name: &str) -> usize {
        if let Some(&known) = self.nodes[parent].by_name.get(local(name)) {
            return known;
        }
        let (index, parent) = (self.nodes.len(), &mut self.nodes[parent]);
        parent.children.push(index);
        parent.by_name.insert(local(name).to_owned(), index);
        let path = [&parent.path[..], &[name.to_owned()]].concat();
        self.nodes.push(Node { path, ..Node::default() });
        index
    }

    fn children<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        node.children.iter().map(|index| &self.nodes[*index])
    }

    /// Refuses a name that is in none of the files, unless they could simply have no rows.
    pub fn check(&self, tag: RowTag, has_target: bool, findings: &Findings) -> Result<RowTag> {
        let (RowTag::Given(wanted) | RowTag::Inferred(wanted, _)) = &tag;
        let may_be_empty = has_target && !self.nodes.iter().any(|node| node.repeats);
        if self.nodes.iter().any(|node| tag.matches(&node.path))
            || (self.is_complete && self.nodes.len() <= 2 && has_target)
        {
            return Ok(tag);
        }
        let missing = format!("there is no element {} in", shown(wanted));
        if !self.is_complete || may_be_empty {
            findings.warn(format!("{missing} the start of {}", self.name));
            return Ok(tag);
        }
        let names = || self.nodes[1..].iter().map(Node::name);
        Err(Error::data(format!("{missing} {}", self.name))
            .with_hint(format!("its first elements are {}", Vec::from_iter(names().take(8)).join(", ")))
            .suggest(wanted.last().map_or("", |name| local(name)), names()))
    }

    pub fn infer(&self, findings: &Findings) -> Result<RowTag> {
        let top = &self.nodes[0];
        if let [first, second, ..] = self.children(top).collect::<Vec<_>>()[..] {
            let roots = format!("<{}> and <{}>", first.name(), second.name());
            return Err(Error::data(format!(
                "{} and the files read with it have the roots {roots}",
                self.name
            ))
            .with_hint("pass row_tag with the name of the elements to read"));
        }
        let row = self.row_in(top)?;
        // A root with nothing in it is a list of no rows.
        if row.path.len() <= 1 && !row.is_record() && !row.has_text && self.is_complete {
            return Ok(RowTag::Inferred(Vec::new(), Default::default()));
        }
        let path = row.local_path();
        let is_beside = |node: &&Node| {
            let own = node.local_path();
            own.split_last().is_some_and(|(_, above)| above.len() < path.len() && path.starts_with(above))
                && !path.starts_with(&own)
        };
        let beside: Vec<_> = self.nodes.iter().filter(is_beside).map(|node| node.name().to_owned()).collect();
        if !beside.is_empty() {
            findings.warn(format!(
                "the rows of {} are taken to be {}, which leaves out {}; the option row_tag chooses others",
                self.name,
                shown(&path),
                beside.iter().take(8).map(|name| format!("<{name}>")).collect::<Vec<_>>().join(", ")
            ));
        }
        Ok(RowTag::Inferred(path, beside.into_iter().collect()))
    }

    /// Goes down through the elements that only wrap another, to the one that repeats.
    fn row_in<'a>(&'a self, node: &'a Node) -> Result<&'a Node> {
        if let [only] = self.children(node).collect::<Vec<_>>()[..] {
            // An <order> that is alone in <orders> is a row, whatever repeats inside it.
            let is_listed = node.name().to_lowercase().starts_with(&only.name().to_lowercase())
                && node.name().len() > only.name().len()
                && only.children.len() + usize::from(only.has_attributes) > 1;
            return match only {
                _ if only.repeats || is_listed => Ok(only),
                _ if only.is_record() || node.path.is_empty() => self.row_in(only),
                _ => Ok(node),
            };
        }
        let (mut lists, mut unseen) = (Vec::new(), vec![node]);
        while let Some(above) = unseen.pop() {
            for child in self.children(above).filter(|child| child.is_record()) {
                if child.repeats { lists.push(child) } else { unseen.push(child) }
            }
        }
        lists.sort_by_key(|list| std::cmp::Reverse(list.weight));
        match lists[..] {
            [] => Ok(node),
            [first, second, ..] if second.weight * DOMINANCE > first.weight => {
                let (first, second) = (first.name(), second.name());
                Err(Error::data(format!("the rows of {} could be <{first}> or <{second}>", self.name))
                    .with_hint(format!("pass row_tag => '{first}', or the name of another element")))
            }
            [first, ..] => Ok(first),
        }
    }
}
