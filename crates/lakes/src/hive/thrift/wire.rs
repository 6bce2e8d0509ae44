//! Values to and from Thrift's binary encoding.

use std::collections::BTreeMap;

use bytes::Bytes;
use vatn_base::{Error, Result};

use super::measure::{BOOL, I16, I32, I64, LIST, MAP, Measure, STOP, STRING, STRUCT, length_at, malformed};

/// What can be a field, an argument or a result.
pub trait Wire: Sized {
    /// Thrift's number for the type.
    const KIND: u8;

    /// Takes the value from the front of `input`.
    fn read(input: &mut Bytes) -> Result<Self>;

    fn write(&self, out: &mut Vec<u8>);

    /// A field that is not set is not sent.
    fn is_set(&self) -> bool {
        true
    }
}

fn cut_short() -> Error {
    malformed("it ends in the middle of a value")
}

fn take(input: &mut Bytes, length: usize) -> Result<Bytes> {
    if length > input.len() { Err(cut_short()) } else { Ok(input.split_to(length)) }
}

fn fixed<const N: usize>(input: &mut Bytes) -> Result<[u8; N]> {
    take(input, N)?.first_chunk().copied().ok_or_else(cut_short)
}

fn length(input: &mut Bytes) -> Result<usize> {
    length_at(&fixed::<4>(input)?, 0)?.ok_or_else(cut_short)
}

fn write_length(length: usize, out: &mut Vec<u8>) {
    i32::try_from(length).unwrap_or(i32::MAX).write(out);
}

/// The count of a list or map whose items must be of these types. An empty one may claim any.
fn count<const N: usize>(input: &mut Bytes, kinds: [u8; N]) -> Result<usize> {
    let (found, count) = (fixed::<N>(input)?, length(input)?);
    if count > 0 && found != kinds {
        return Err(malformed(format!("it has items of type {found:?} in place of {kinds:?}")));
    }
    Ok(count)
}

macro_rules! integers {
    ($($integer:ty = $kind:expr),*) => {$(
        impl Wire for $integer {
            const KIND: u8 = $kind;

            fn read(input: &mut Bytes) -> Result<Self> {
                fixed(input).map(Self::from_be_bytes)
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_be_bytes());
            }
        }
    )*};
}

integers!(i16 = I16, i32 = I32, i64 = I64);

impl Wire for bool {
    const KIND: u8 = BOOL;

    fn read(input: &mut Bytes) -> Result<Self> {
        Ok(fixed::<1>(input)? != [0])
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Wire for String {
    const KIND: u8 = STRING;

    fn read(input: &mut Bytes) -> Result<Self> {
        let length = length(input)?;
        Self::from_utf8(take(input, length)?.to_vec()).map_err(|_| malformed("it has text that is not UTF-8"))
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_length(self.len(), out);
        out.extend_from_slice(self.as_bytes());
    }
}

/// For a field that may be absent, as Java's nulls are. It cannot be an item of a list or map.
impl<T: Wire> Wire for Option<T> {
    const KIND: u8 = T::KIND;

    fn read(input: &mut Bytes) -> Result<Self> {
        T::read(input).map(Some)
    }

    fn write(&self, out: &mut Vec<u8>) {
        if let Some(value) = self {
            value.write(out);
        }
    }

    fn is_set(&self) -> bool {
        self.is_some()
    }
}

impl<T: Wire> Wire for Vec<T> {
    const KIND: u8 = LIST;

    fn read(input: &mut Bytes) -> Result<Self> {
        (0..count(input, [T::KIND])?).map(|_| T::read(input)).collect()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(T::KIND);
        write_length(self.len(), out);
        self.iter().for_each(|item| item.write(out));
    }
}

impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    const KIND: u8 = MAP;

    fn read(input: &mut Bytes) -> Result<Self> {
        (0..count(input, [K::KIND, V::KIND])?).map(|_| Ok((K::read(input)?, V::read(input)?))).collect()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([K::KIND, V::KIND]);
        write_length(self.len(), out);
        for (key, value) in self {
            key.write(out);
            value.write(out);
        }
    }
}

/// A struct of any shape, such as a call's arguments or its result: each field's type and bytes, by number.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fields(BTreeMap<i16, (u8, Bytes)>);

impl Fields {
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a field. `None` takes it out.
    #[must_use]
    pub fn with<T: Wire>(mut self, number: i16, value: &T) -> Self {
        if value.is_set() {
            let mut bytes = Vec::new();
            value.write(&mut bytes);
            self.0.insert(number, (T::KIND, bytes.into()));
        } else {
            self.0.remove(&number);
        }
        self
    }

    #[must_use]
    pub fn with_text(self, number: i16, text: &str) -> Self {
        self.with(number, &text.to_owned())
    }

    pub fn get<T: Wire>(&self, number: i16) -> Result<Option<T>> {
        match self.0.get(&number) {
            None => Ok(None),
            Some((kind, bytes)) if *kind == T::KIND => T::read(&mut bytes.clone()).map(Some),
            Some((kind, _)) => {
                Err(malformed(format!("its field {number} is of type {kind} in place of {}", T::KIND)))
            }
        }
    }

    /// A field that must be there.
    pub fn need<T: Wire>(&self, number: i16) -> Result<T> {
        self.get(number)?.ok_or_else(|| malformed(format!("it lacks its field {number}")))
    }

    /// The numbers of the fields that are there, in order.
    pub fn numbers(&self) -> impl Iterator<Item = i16> {
        self.0.keys().copied()
    }

    pub(super) fn take_or_default<T: Wire + Default>(&mut self, number: i16) -> Result<T> {
        let value = self.get(number)?;
        self.0.remove(&number);
        Ok(value.unwrap_or_default())
    }
}

impl Wire for Fields {
    const KIND: u8 = STRUCT;

    fn read(input: &mut Bytes) -> Result<Self> {
        let mut fields = BTreeMap::new();
        loop {
            let [kind] = fixed::<1>(input)?;
            if kind == STOP {
                return Ok(Self(fields));
            }
            let number = i16::read(input)?;
            let end = Measure::new(kind, 0, usize::MAX).end(&input[..])?.ok_or_else(cut_short)?;
            fields.insert(number, (kind, take(input, end)?));
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        for (number, (kind, bytes)) in &self.0 {
            out.push(*kind);
            number.write(out);
            out.extend_from_slice(bytes);
        }
        out.push(STOP);
    }
}
