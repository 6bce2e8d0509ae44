//! Keys and sequence values as bytes.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use vatn_base::{Error, Result};
use vatn_table::properties::SEQUENCE_COLUMN;
use vatn_table::schema::leaf_column;
use vatn_table::{FieldId, Schema, TableMetadata, Type};

use crate::Lift;

/// A list of byte strings, which keeps no offsets while all are as long as the first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Packed {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    width: usize,
    len: usize,
}

impl Packed {
    /// Its users stop well before the offsets run out.
    pub(crate) const MOST_BYTES: usize = 1 << 30;

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, index: usize) -> &[u8] {
        match (self.ends.get(index), index) {
            (None, _) => &self.bytes[index * self.width..][..self.width],
            (Some(end), 0) => &self.bytes[..*end as usize],
            (Some(end), _) => &self.bytes[self.ends[index - 1] as usize..*end as usize],
        }
    }

    pub(crate) fn push(&mut self, item: &[u8]) {
        if self.len == 0 {
            self.width = item.len();
        } else if self.ends.is_empty() && item.len() != self.width {
            self.ends = (1..=self.len).map(|count| (count * self.width) as u32).collect();
        }
        self.bytes.extend_from_slice(item);
        if !self.ends.is_empty() {
            self.ends.push(self.bytes.len() as u32);
        }
        self.len += 1;
    }

    /// Adds `item` at `index`, and fills the gap before it with what takes the least room.
    pub(crate) fn put(&mut self, index: usize, item: &[u8]) {
        while self.len < index {
            self.push(if self.ends.is_empty() { item } else { &[] });
        }
        self.push(item);
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + size_of_val(self.ends.as_slice())
    }

    pub(crate) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }
}

/// Distinct keys, numbered in the order of their first coming.
#[derive(Debug, Clone, Default)]
pub(crate) struct KeySet {
    pub(crate) keys: Packed,
    numbers: HashTable<u32>,
    hasher: RandomState,
    /// The columns that the keys came from, in pieces, to hold against files' bounds.
    pub(crate) columns: Vec<Vec<ArrayRef>>,
}

impl KeySet {
    pub(crate) fn number(&self, key: &[u8]) -> Option<u32> {
        self.numbers.find(self.hasher.hash_one(key), |number| self.keys.get(*number as usize) == key).copied()
    }

    pub(crate) fn add(&mut self, key: &[u8]) -> u32 {
        let Self { keys, numbers, hasher, .. } = self;
        let at = |number: &u32| keys.get(*number as usize);
        let entry = numbers.entry(hasher.hash_one(key), |own| at(own) == key, |own| hasher.hash_one(at(own)));
        let number = *entry.or_insert(keys.len() as u32).get();
        if number as usize == keys.len() {
            keys.push(key);
        }
        number
    }
}

/// A column with one value in each row, at any depth.
#[derive(Debug, Clone)]
pub(crate) struct Leaf {
    pub(crate) id: FieldId,
    pub(crate) ty: Type,
    pub(crate) name: String,
    /// The position of its top-level column, and the way down from that.
    pub(crate) root: usize,
    pub(crate) path: Vec<usize>,
}

impl Leaf {
    pub(crate) fn new(schema: &Schema, id: FieldId) -> Option<Self> {
        let (mut path, ty) = (schema.struct_path(id)?, schema.field(id)?.ty.clone());
        let root = std::mem::take(&mut path[0]);
        ty.is_primitive().then_some(Self { id, ty, name: schema.name_of(id)?, root, path })
    }

    pub(crate) fn within(&self, root: &ArrayRef) -> Result<ArrayRef> {
        leaf_column(std::slice::from_ref(root), &self.path)
    }
}

/// What tells a table's rows apart, and which of two with one key is the later.
#[derive(Debug, Clone)]
pub(crate) struct Keying {
    pub(crate) key: Vec<Leaf>,
    pub(crate) sequence: Option<Leaf>,
    pub(crate) lineage: bool,
}

/// The keys of some rows. Equal bytes mean equal keys, and sequence values order as their bytes do.
pub(crate) struct Encoded {
    pub(crate) columns: Vec<ArrayRef>,
    pub(crate) keys: Packed,
    /// Marks the rows with a NULL in their key.
    pub(crate) nulls: Option<NullBuffer>,
    sequences: Option<arrow::row::Rows>,
}

impl Encoded {
    /// Empty if the table has no sequence column.
    pub(crate) fn sequence(&self, row: usize) -> &[u8] {
        self.sequences.as_ref().map_or(&[], |rows| rows.row(row).data())
    }

    pub(crate) fn has_key(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }
}

/// Arrow's row format starts a NULL with a zero, which also makes it the least value.
pub(crate) fn is_null(sequence: &[u8]) -> bool {
    sequence.first().is_none_or(|mark| *mark == 0)
}

enum Values {
    Fixed(Buffer, usize),
    Varying(BinaryViewArray),
}

impl Values {
    fn of(column: &ArrayRef) -> Result<Self> {
        let as_type = |ty| cast(column, &ty).lift();
        Ok(match (column.data_type(), column.data_type().primitive_width()) {
            (_, Some(width)) => {
                let data = column.to_data();
                Self::Fixed(data.buffers()[0].slice(data.offset() * width), width)
            }
            (DataType::Boolean, _) => Self::of(&as_type(DataType::Int8)?)?,
            (DataType::Binary, _) => Self::Varying(as_type(DataType::BinaryView)?.as_binary_view().clone()),
            _ => Self::Varying(as_type(DataType::Utf8View)?.as_string_view().clone().to_binary_view()),
        })
    }

    /// The length of all but a key's last part is written too, so that `a, bc` is not `ab, c`.
    fn write(&self, row: usize, is_last: bool, key: &mut Vec<u8>) {
        match self {
            Self::Fixed(values, width) => key.extend_from_slice(&values[row * width..][..*width]),
            Self::Varying(values) => {
                let value = values.value(row);
                if !is_last {
                    key.extend(std::iter::repeat_n(u8::MAX, value.len() / 255));
                    key.push((value.len() % 255) as u8);
                }
                key.extend_from_slice(value);
            }
        }
    }
}

impl Keying {
    pub(crate) fn new(metadata: &TableMetadata, key: &[FieldId]) -> Result<Self> {
        let schema = metadata.schema();
        let part = |id: &FieldId| {
            Leaf::new(schema, *id).filter(|leaf| !leaf.ty.is_floating()).ok_or_else(|| {
                let name = schema.name_of(*id).unwrap_or_default();
                Error::invalid(format!("the column {name} cannot be part of a key"))
                    .because("a key column is no FLOAT, DOUBLE, array, map or struct")
            })
        };
        let sequence = |name: &String| {
            let leaf = Leaf::new(schema, schema.resolve(std::slice::from_ref(name))?.id);
            leaf.ok_or_else(|| Error::invalid(format!("{name} is an array, a map or a struct")))
        };
        let sequence = metadata.properties.get(SEQUENCE_COLUMN).map(sequence).transpose();
        Ok(Self {
            key: key.iter().map(part).collect::<Result<_>>()?,
            sequence: sequence.map_err(|e| e.context(format!("the table's {SEQUENCE_COLUMN} is wrong")))?,
            lineage: metadata.format_version >= 3,
        })
    }

    /// Whether the two give the same bytes for a row.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let told = |leaf: &Leaf| (leaf.id, leaf.ty.clone());
        self.key.iter().map(told).eq(other.key.iter().map(told))
            && self.sequence.as_ref().map(told) == other.sequence.as_ref().map(told)
            && self.lineage == other.lineage
    }

    /// The top-level columns that hold the key and the sequence value, in order.
    pub(crate) fn roots(&self) -> Vec<usize> {
        let mut roots: Vec<_> = self.key.iter().chain(&self.sequence).map(|leaf| leaf.root).collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// `roots` are the values of [`roots`](Self::roots), in their query form.
    pub(crate) fn encode(&self, roots: &[ArrayRef]) -> Result<Encoded> {
        let positions = self.roots();
        let column = |leaf: &Leaf| leaf.within(&roots[positions.partition_point(|root| *root < leaf.root)]);
        let columns = self.key.iter().map(column).collect::<Result<Vec<_>>>()?;
        let values = columns.iter().map(Values::of).collect::<Result<Vec<_>>>()?;
        let (mut keys, mut key) = (Packed::default(), Vec::new());
        for row in 0..roots.first().map_or(0, |root| root.len()) {
            key.clear();
            for (part, column) in values.iter().enumerate() {
                column.write(row, part + 1 == values.len(), &mut key);
            }
            keys.push(&key);
            if keys.size() > Packed::MOST_BYTES {
                return Err(Error::limit("the keys of one batch take more than 1 GiB"));
            }
        }
        let ordered = |column: ArrayRef| {
            let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())]).lift()?;
            converter.convert_columns(&[column]).lift()
        };
        let sequences = self.sequence.as_ref().map(|leaf| ordered(column(leaf)?)).transpose()?;
        let nulls = columns.iter().fold(None, |all, one| NullBuffer::union(all.as_ref(), one.nulls()));
        Ok(Encoded { columns, keys, nulls, sequences })
    }
}
