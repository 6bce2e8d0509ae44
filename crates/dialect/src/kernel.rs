//! Functions of our own, written as closures over arrays or rows.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, ListBuilder,
    StringBuilder, StringViewArray,
};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use vatn_base::Result;

use crate::error::{Ours, external};
use crate::recipe::{Origin, next_origin};
use crate::types::{is_binary, is_text};
use crate::value::{Value, exprs};

type Body = dyn Fn(&[ColumnarValue], usize) -> Result<ArrayRef> + Send + Sync;

/// Two kernels are the same function if their names and types agree, so whatever a closure
/// captures must follow from those or from the arguments.
pub(crate) struct Kernel {
    name: String,
    pub returns: DataType,
    pub origin: Option<Origin>,
    risky: bool,
    signature: Signature,
    body: Box<Body>,
}

impl Kernel {
    /// `body` gets constants as scalars, and the number of rows.
    pub fn new(
        name: impl Into<String>,
        returns: DataType,
        body: impl Fn(&[ColumnarValue], usize) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { name: name.into(), returns, origin: None, risky: false, signature, body: Box::new(body) }
    }

    /// `body` gets one array for each argument.
    pub fn arrays(
        name: impl Into<String>,
        returns: DataType,
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, returns, move |args, rows| {
            body(&args.iter().map(|arg| arg.to_array(rows).ours()).collect::<Result<Vec<_>>>()?)
        })
    }

    /// `body` gets each row that has no null. The other rows give null.
    pub fn rows<T: Output>(
        name: impl Into<String>,
        returns: DataType,
        body: impl Fn(&Row) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, returns, move |args, rows| {
            let columns = args.iter().map(Column::new).collect::<Result<Vec<_>>>()?;
            let mut failure = None;
            let array = T::collect((0..rows).map(|index| {
                if failure.is_some() || columns.iter().any(|column| column.is_null(index)) {
                    return None;
                }
                body(&Row { columns: &columns, index }).unwrap_or_else(|error| {
                    failure = Some(error);
                    None
                })
            }));
            failure.map_or(Ok(array), Err)
        })
    }

    /// Marks a function that fails on ordinary data, so that a condition before it must guard it.
    pub fn risky(mut self, risky: bool) -> Self {
        self.risky = risky;
        self
    }

    /// Applies the function, at once if its arguments are constants. A failure waits until the
    /// query runs, because a `CASE` may never reach it.
    pub fn call(mut self, args: Vec<Value>) -> Value {
        let constants: Option<Vec<_>> =
            args.iter().map(|arg| arg.as_literal().cloned().map(ColumnarValue::Scalar)).collect();
        if let Some(constants) = &constants
            && let Ok(result) = self.run(constants, 1).and_then(|a| ScalarValue::try_from_array(&a, 0).ours())
            && result.data_type() == self.returns
        {
            return Value::literal(result);
        }
        self.origin = next_origin();
        let ty = self.returns.clone();
        let risky = self.risky || constants.is_some();
        Value::new(ScalarUDF::new_from_impl(self.risky(risky)).call(exprs(args)), ty)
    }

    fn run(&self, args: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        let array = (self.body)(args, rows)?;
        if *array.data_type() == self.returns {
            return Ok(array);
        }
        cast_with_options(&array, &self.returns, &CastOptions { safe: false, ..CastOptions::default() })
            .ours()
    }
}

/// Whether `expr` calls a function that is marked as failing on ordinary data.
pub fn is_risky(expr: &Expr) -> bool {
    let risky = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => {
            call.name().starts_with(crate::COMPILED)
                || call.func.inner().downcast_ref::<Kernel>().is_some_and(|kernel| kernel.risky)
        }
        _ => false,
    };
    expr.exists(|expr| Ok(risky(expr))).unwrap_or(true)
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        if call.number_rows > 0 && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
            let array = self.run(&call.args, 1).map_err(external)?;
            return ScalarValue::try_from_array(&array, 0).map(ColumnarValue::Scalar);
        }
        self.run(&call.args, call.number_rows).map(ColumnarValue::Array).map_err(external)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

enum Cells {
    Text(StringViewArray),
    Bytes(BinaryArray),
    Double(Float64Array),
    Integer(Int64Array),
}

struct Column {
    cells: Cells,
    nulls: Option<arrow::buffer::NullBuffer>,
    /// All ones, or zero for a constant, whose only row stands for every row.
    mask: usize,
}

impl Column {
    fn new(arg: &ColumnarValue) -> Result<Self> {
        let (array, mask) = match arg {
            ColumnarValue::Array(array) => (Arc::clone(array), usize::MAX),
            ColumnarValue::Scalar(scalar) => (scalar.to_array().ours()?, 0),
        };
        let cells = match array.data_type() {
            ty if is_text(ty) => {
                Cells::Text(cast(&array, &DataType::Utf8View).ours()?.as_string_view().clone())
            }
            ty if is_binary(ty) => Cells::Bytes(cast(&array, &DataType::Binary).ours()?.as_binary().clone()),
            ty if ty.is_floating() => {
                Cells::Double(cast(&array, &DataType::Float64).ours()?.as_primitive().clone())
            }
            _ => Cells::Integer(cast(&array, &DataType::Int64).ours()?.as_primitive().clone()),
        };
        Ok(Self { cells, nulls: array.logical_nulls(), mask })
    }

    fn is_null(&self, index: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index & self.mask))
    }
}

/// The arguments of one call. The caller has cast them, so it knows which kind each is.
pub(crate) struct Row<'a> {
    columns: &'a [Column],
    index: usize,
}

macro_rules! cell {
    ($name:ident, $kind:ident, $ty:ty) => {
        pub fn $name(&self, position: usize) -> $ty {
            match self.columns.get(position) {
                Some(Column { cells: Cells::$kind(cells), mask, .. }) => cells.value(self.index & mask),
                _ => Default::default(),
            }
        }
    };
}

impl Row<'_> {
    cell!(text, Text, &str);
    cell!(bytes, Bytes, &[u8]);
    cell!(double, Double, f64);
    cell!(integer, Integer, i64);
}

/// What a row function can return. Integers also stand for dates and timestamps.
pub(crate) trait Output: Sized {
    fn collect(cells: impl Iterator<Item = Option<Self>>) -> ArrayRef;
}

macro_rules! output {
    ($($ty:ty => $array:ty),*) => {$(
        impl Output for $ty {
            fn collect(cells: impl Iterator<Item = Option<Self>>) -> ArrayRef {
                Arc::new(cells.collect::<$array>())
            }
        }
    )*};
}

output!(String => StringViewArray, i64 => Int64Array, f64 => Float64Array, bool => BooleanArray, Vec<u8> => BinaryArray);

impl Output for Vec<String> {
    fn collect(cells: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        let mut lists = ListBuilder::new(StringBuilder::new());
        cells.for_each(|cell| lists.append_option(cell.map(|texts| texts.into_iter().map(Some))));
        Arc::new(lists.finish())
    }
}

impl Output for Vec<i64> {
    fn collect(cells: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        let lists = cells.map(|cell| cell.map(|numbers| numbers.into_iter().map(Some)));
        Arc::new(arrow::array::ListArray::from_iter_primitive::<arrow::datatypes::Int64Type, _, _>(lists))
    }
}
