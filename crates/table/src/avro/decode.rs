//! Reading Avro values.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value as Json;
use vatn_base::{Error, Result};

use crate::Value;

/// A writer's schema. Logical types are left out: the table's metadata says what a value means.
#[derive(Debug, Clone)]
pub(crate) enum Node {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Record(Arc<[RecordField]>),
    Array(Box<Node>),
    Map(Box<Node>),
    Union(Vec<Node>),
}

#[derive(Debug)]
pub(crate) struct RecordField {
    pub(crate) id: Option<i32>,
    pub(crate) name: String,
    pub(crate) node: Node,
}

pub(super) fn malformed(what: impl Into<String>) -> Error {
    Error::corrupt(what)
}

impl Node {
    pub(super) fn parse(json: &Json, named: &mut HashMap<String, Self>) -> Option<Self> {
        let node = match json {
            Json::Array(branches) => {
                Self::Union(branches.iter().map(|b| Self::parse(b, named)).collect::<Option<_>>()?)
            }
            Json::String(name) => match name.as_str() {
                "null" => Self::Null,
                "boolean" => Self::Boolean,
                "int" | "long" => Self::Long,
                "float" => Self::Float,
                "double" => Self::Double,
                "bytes" => Self::Bytes,
                "string" => Self::String,
                name => named.get(name.rsplit('.').next()?)?.clone(),
            },
            _ => match json.get("type")?.as_str() {
                Some("fixed") => Self::Fixed(json["size"].as_u64()? as usize),
                Some("enum") => Self::Long,
                Some("array") => Self::Array(Box::new(Self::parse(&json["items"], named)?)),
                Some("map") => Self::Map(Box::new(Self::parse(&json["values"], named)?)),
                Some("record") => {
                    let field = |field: &Json| {
                        let id = field["field-id"].as_i64().and_then(|id| i32::try_from(id).ok());
                        let name = field["name"].as_str()?.to_owned();
                        Some(RecordField { id, name, node: Self::parse(&field["type"], named)? })
                    };
                    Self::Record(json["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
                }
                _ => Self::parse(&json["type"], named)?,
            },
        };
        if let Some(name) = json.get("name").and_then(Json::as_str) {
            named.insert(name.rsplit('.').next()?.to_owned(), node.clone());
        }
        Some(node)
    }

    pub(crate) fn fields(&self) -> Result<&[RecordField]> {
        match self {
            Self::Record(fields) => Ok(fields),
            _ => Err(malformed("a record was expected")),
        }
    }
}

/// A place in a block of encoded values.
pub(crate) struct Cursor {
    pub(super) block: Bytes,
    pub(super) at: usize,
}

impl Cursor {
    pub(crate) fn new(block: Bytes, at: usize) -> Self {
        Self { block, at }
    }

    pub(crate) fn at(&self) -> usize {
        self.at
    }

    pub(super) fn take(&mut self, length: usize) -> Result<&[u8]> {
        let end = self.at.checked_add(length).filter(|end| *end <= self.block.len());
        let start =
            std::mem::replace(&mut self.at, end.ok_or_else(|| malformed("the file has been cut short"))?);
        Ok(&self.block[start..self.at])
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    #[inline]
    pub(super) fn varint(&mut self) -> Result<i64> {
        match self.block.get(self.at) {
            Some(&byte) if byte < 0x80 => {
                self.at += 1;
                Ok(i64::from(byte >> 1) ^ -i64::from(byte & 1))
            }
            _ => self.long_varint(),
        }
    }

    pub(super) fn length(&mut self) -> Result<usize> {
        usize::try_from(self.varint()?).map_err(|_| malformed("a length is negative"))
    }

    fn long_varint(&mut self) -> Result<i64> {
        let mut zigzag = 0_u64;
        for (index, byte) in self.block[self.at..].iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                self.at += index + 1;
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(malformed("the file has been cut short"))
    }

    pub(super) fn sized(&mut self, length: Option<usize>) -> Result<Bytes> {
        let length = length.map_or_else(|| self.length(), Ok)?;
        self.take(length)?;
        Ok(self.block.slice(self.at - length..self.at))
    }

    /// Steps into a union, and returns the branch that the value takes.
    #[inline]
    pub(crate) fn branch<'n>(&mut self, node: &'n Node) -> Result<&'n Node> {
        let Node::Union(branches) = node else {
            return Ok(node);
        };
        let branch = usize::try_from(self.varint()?).ok().and_then(|index| branches.get(index));
        branch.ok_or_else(|| malformed("a union has no such branch"))
    }

    #[inline]
    pub(crate) fn long(&mut self, node: &Node) -> Result<Option<i64>> {
        match self.branch(node)? {
            Node::Null => Ok(None),
            Node::Long => self.varint().map(Some),
            Node::Boolean => Ok(Some(self.array::<1>()?[0].into())),
            _ => Err(malformed("a number was expected")),
        }
    }

    pub(crate) fn int(&mut self, node: &Node) -> Result<Option<i32>> {
        Ok(self.long(node)?.map(|value| value as i32))
    }

    pub(crate) fn bytes(&mut self, node: &Node) -> Result<Option<Bytes>> {
        match self.branch(node)? {
            Node::Null => Ok(None),
            Node::Bytes | Node::String => self.sized(None).map(Some),
            Node::Fixed(length) => self.sized(Some(*length)).map(Some),
            _ => Err(malformed("bytes were expected")),
        }
    }

    pub(crate) fn text(&mut self, node: &Node) -> Result<Option<String>> {
        let decode =
            |bytes: Bytes| String::from_utf8(bytes.to_vec()).map_err(|_| malformed("a string is not UTF-8"));
        self.bytes(node)?.map(decode).transpose()
    }

    /// Any primitive, as it is stored.
    pub(crate) fn value(&mut self, node: &Node) -> Result<Option<Value>> {
        Ok(match self.branch(node)? {
            Node::Boolean => Some(Value::Boolean(self.array::<1>()? != [0])),
            Node::Long => Some(Value::Long(self.varint()?)),
            Node::Float => Some(Value::double(f32::from_le_bytes(self.array()?).into())),
            Node::Double => Some(Value::double(f64::from_le_bytes(self.array()?))),
            node @ Node::String => self.text(node)?.map(Value::Text),
            node => self.bytes(node)?.map(|bytes| Value::Bytes(bytes.to_vec())),
        })
    }

    pub(super) fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.varint()?;
            if count < 0 {
                self.varint()?;
            }
            if count.unsigned_abs() > self.block.len() as u64 {
                return Err(malformed("an array is longer than its block"));
            }
            if count == 0 {
                return Ok(());
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// Calls `item` for each element of an array, and tells whether the array was there at all.
    pub(crate) fn items(
        &mut self,
        node: &Node,
        mut item: impl FnMut(&mut Self, &Node) -> Result<()>,
    ) -> Result<bool> {
        match self.branch(node)? {
            Node::Null => Ok(false),
            Node::Array(element) => self.blocks(|cursor| item(cursor, element)).map(|()| true),
            _ => Err(malformed("an array was expected")),
        }
    }

    #[inline]
    pub(crate) fn skip(&mut self, node: &Node) -> Result<()> {
        let length = match self.branch(node)? {
            Node::Null => 0,
            Node::Boolean => 1,
            Node::Long => return self.varint().map(drop),
            Node::Float => 4,
            Node::Double => 8,
            Node::Bytes | Node::String => self.length()?,
            Node::Fixed(length) => *length,
            nested => return self.skip_nested(nested),
        };
        self.take(length).map(drop)
    }

    fn skip_nested(&mut self, node: &Node) -> Result<()> {
        match node {
            Node::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.node)),
            Node::Array(element) => match &**element {
                // Most of a manifest is arrays of pairs.
                Node::Record(pair) if pair.len() == 2 => {
                    self.blocks(|cursor| cursor.skip(&pair[0].node).and_then(|()| cursor.skip(&pair[1].node)))
                }
                _ => self.blocks(|cursor| cursor.skip(element)),
            },
            Node::Map(value) => {
                self.blocks(|cursor| cursor.skip(&Node::String).and_then(|()| cursor.skip(value)))
            }
            _ => Err(malformed("a union holds a union")),
        }
    }
}
