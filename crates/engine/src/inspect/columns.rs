//! Building a small table from a list of things, a column at a time.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, ListArray, MapArray, RecordBatch, RecordBatchOptions,
    StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use vatn_base::Result;

use crate::Lift;

/// Each method adds a column whose value in a row is what the closure gives for that item.
pub struct Columns<'a, T> {
    items: &'a [T],
    columns: Vec<(String, Result<ArrayRef>)>,
}

impl<'a, T> Columns<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    #[must_use]
    pub fn array(mut self, name: &str, array: Result<ArrayRef>) -> Self {
        self.columns.push((name.to_owned(), array));
        self
    }

    fn collect<A: arrow::array::Array + FromIterator<V> + 'static, V>(
        self,
        name: &str,
        value: impl Fn(&'a T) -> V,
    ) -> Self {
        let array: A = self.items.iter().map(value).collect();
        self.array(name, Ok(Arc::new(array)))
    }

    #[must_use]
    pub fn text<S: AsRef<str>>(self, name: &str, value: impl Fn(&'a T) -> Option<S>) -> Self {
        self.collect::<StringArray, _>(name, value)
    }

    #[must_use]
    pub fn int(self, name: &str, value: impl Fn(&'a T) -> Option<i32>) -> Self {
        self.collect::<Int32Array, _>(name, value)
    }

    #[must_use]
    pub fn long(self, name: &str, value: impl Fn(&'a T) -> Option<i64>) -> Self {
        self.collect::<Int64Array, _>(name, value)
    }

    #[must_use]
    pub fn flag(self, name: &str, value: impl Fn(&'a T) -> Option<bool>) -> Self {
        self.collect::<BooleanArray, _>(name, value)
    }

    /// An instant, from milliseconds since 1970.
    #[must_use]
    pub fn time(self, name: &str, zone: &str, value: impl Fn(&'a T) -> Option<i64>) -> Self {
        let micros: TimestampMicrosecondArray =
            self.items.iter().map(|item| value(item)?.checked_mul(1_000)).collect();
        self.array(name, Ok(Arc::new(micros.with_timezone(zone))))
    }

    /// Each item's elements in one list, and how many each item has.
    fn flatten<E>(
        &self,
        elements: impl Fn(&'a T) -> Option<Vec<E>>,
    ) -> (Vec<E>, OffsetBuffer<i32>, Option<NullBuffer>) {
        let lists: Vec<_> = self.items.iter().map(elements).collect();
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
        let nulls = Some(lists.iter().map(Option::is_some).collect());
        (lists.into_iter().flatten().flatten().collect(), offsets, nulls)
    }

    /// An array. `build` makes one column of all the elements.
    #[must_use]
    pub fn list<E>(
        self,
        name: &str,
        elements: impl Fn(&'a T) -> Option<Vec<E>>,
        build: impl FnOnce(Vec<E>) -> Result<ArrayRef>,
    ) -> Self {
        let (all, offsets, nulls) = self.flatten(elements);
        let list = build(all).and_then(|values| {
            ListArray::try_new(
                Arc::new(Field::new("element", values.data_type().clone(), true)),
                offsets,
                values,
                nulls,
            )
            .lift()
        });
        self.array(name, list.map(|list| Arc::new(list) as ArrayRef))
    }

    /// A map. `build` makes the columns of all the keys and all the values.
    #[must_use]
    pub fn map<K, V>(
        self,
        name: &str,
        pairs: impl Fn(&'a T) -> Option<Vec<(K, V)>>,
        build: impl FnOnce(Vec<K>, Vec<V>) -> [ArrayRef; 2],
    ) -> Self {
        let (all, offsets, nulls) = self.flatten(pairs);
        let (keys, values) = all.into_iter().unzip();
        let [keys, values] = build(keys, values);
        let fields = vec![
            Field::new("key", keys.data_type().clone(), false),
            Field::new("value", values.data_type().clone(), true),
        ];
        let entry = Arc::new(Field::new("key_value", DataType::Struct(fields.clone().into()), false));
        let map = StructArray::try_new(fields.into(), vec![keys, values], None)
            .and_then(|entries| MapArray::try_new(entry, offsets, entries, nulls, false));
        self.array(name, map.map(|map| Arc::new(map) as ArrayRef).lift())
    }

    #[must_use]
    pub fn text_map(
        self,
        name: &str,
        map: impl Fn(&'a T) -> &'a std::collections::BTreeMap<String, String>,
    ) -> Self {
        let texts = |texts: Vec<&String>| Arc::new(StringArray::from_iter_values(texts)) as ArrayRef;
        self.map(name, |item| Some(map(item).iter().collect()), |keys, values| [texts(keys), texts(values)])
    }

    pub fn finish(self) -> Result<RecordBatch> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (name, array) in self.columns {
            let array = array?;
            fields.push(Field::new(name, array.data_type().clone(), true));
            arrays.push(array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(self.items.len()));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options).lift()
    }

    /// The columns as one struct column.
    pub fn into_struct(self) -> Result<ArrayRef> {
        Ok(Arc::new(StructArray::from(self.finish()?)))
    }
}

pub fn provider(batch: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]]).lift()?))
}
