//! Calls of the functions that are registered in the session.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use arrow::record_batch::{RecordBatch, RecordBatchOptions};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{
    AggregateFunction, HigherOrderFunction, Lambda, NullTreatment, WindowFunction,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    Expr, ExprSchemable, HigherOrderUDF, ScalarUDF, SortExpr, Volatility, WindowFrame,
    WindowFunctionDefinition,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use vatn_base::{Error, Result};

use crate::convert::{Mode, convert_array};
use crate::error::Ours;
use crate::kernel::is_risky;
use crate::operators::case;
use crate::types::{CALENDAR, canonical, is_interval, type_name};
use crate::value::{Value, exprs};

/// Functions of `datafusion-spark` whose DataFusion namesakes our definitions build on.
const KEPT_FROM_DATAFUSION: [&str; 9] =
    ["abs", "ceil", "floor", "round", "date_part", "date_trunc", "trunc", "pow", "spark_cast"];

pub(crate) fn added_libraries() -> Vec<Arc<ScalarUDF>> {
    use datafusion_functions_json::udfs;
    let mut functions = datafusion_spark::all_default_scalar_functions();
    functions.retain(|function| !KEPT_FROM_DATAFUSION.contains(&function.name()));
    functions.extend([
        udfs::json_as_text_udf(),
        udfs::json_contains_udf(),
        udfs::json_get_array_udf(),
        udfs::json_get_bool_udf(),
        udfs::json_get_float_udf(),
        udfs::json_get_int_udf(),
        udfs::json_get_json_udf(),
        udfs::json_get_str_udf(),
        udfs::json_length_udf(),
        udfs::json_object_keys_udf(),
    ]);
    functions
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
    pub frame: WindowFrame,
}

/// The clauses around the arguments of an aggregate or window function.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Modifiers {
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order_by: Vec<SortExpr>,
    pub ignore_nulls: bool,
    pub window: Option<Window>,
}

impl Modifiers {
    /// Fails if there are any, since `name` is a function of one row.
    pub fn refuse_for(&self, name: &str) -> Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{name} is not an aggregate, so it takes no DISTINCT, FILTER, ORDER BY, IGNORE NULLS or OVER"
        )))
    }

    /// These clauses together with those of the call whose definition they are in.
    pub fn within(self, outer: &Self) -> Self {
        Self {
            distinct: self.distinct || outer.distinct,
            filter: outer.filter.clone().into_iter().chain(self.filter).reduce(Expr::and),
            order_by: if self.order_by.is_empty() { outer.order_by.clone() } else { self.order_by },
            ignore_nulls: self.ignore_nulls || outer.ignore_nulls,
            window: outer.window.clone(),
        }
    }
}

/// What functions know of the statement.
pub(crate) struct Context<'a> {
    pub state: &'a SessionState,
    pub zone: String,
    /// The statement's start, in microseconds.
    pub now: i64,
}

impl<'a> Context<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        let started = state.execution_props().query_execution_start_time.or_else(|| {
            ExecutionProps::new()
                .mark_start_execution(Arc::clone(state.config_options()))
                .query_execution_start_time
        });
        let zone = state.config_options().execution.time_zone.clone().unwrap_or_else(|| "UTC".to_owned());
        Self { state, zone, now: started.map_or(0, |moment| moment.timestamp_micros()) }
    }

    /// Computes a value that reads no column.
    pub fn constant(&self, value: Value) -> Result<ScalarValue> {
        if let Expr::Literal(scalar, _) = value.expr {
            return Ok(scalar);
        }
        let schema = DFSchema::empty();
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder().with_config_options(Arc::clone(self.state.config_options())).build(),
        );
        let expr =
            simplifier.coerce(value.expr, &schema).and_then(|expr| simplifier.simplify(expr)).ours()?;
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row =
            RecordBatch::try_new_with_options(Arc::clone(schema.inner()), Vec::new(), &options).ours()?;
        let array = self
            .state
            .create_physical_expr(expr, &schema)
            .and_then(|expr| expr.evaluate(&row)?.into_array(1))
            .ours()?;
        ScalarValue::try_from_array(&convert_array(&array, &value.ty, &Mode::Strict)?, 0).ours()
    }

    pub fn scalar(&self, name: &str, args: Vec<Value>) -> Result<Value> {
        self.library(name, args, &Modifiers::default())
    }

    /// Calls the session's function `name`, and gives its result a type that Spark has.
    pub fn library(&self, name: &str, args: Vec<Value>, modifiers: &Modifiers) -> Result<Value> {
        let state = self.state;
        let value = if let Some(function) = state.scalar_functions().get(name) {
            modifiers.refuse_for(name)?;
            let args = args.into_iter().map(|arg| {
                if name == "date_bin" && is_interval(&arg.ty) { arg.cast(&CALENDAR) } else { Ok(arg) }
            });
            let args = args.collect::<Result<Vec<_>>>()?;
            let is_constant = function.signature().volatility == Volatility::Immutable
                && args.iter().all(|arg| arg.as_literal().is_some());
            let value = typed(name, args, |args| function.call(args))?;
            match is_constant.then(|| self.constant(value.clone())) {
                Some(Ok(scalar)) if scalar.data_type() == value.ty => Value::literal(scalar),
                _ => value,
            }
        } else if let Some(function) =
            state.window_functions().get(name).filter(|_| modifiers.window.is_some())
        {
            if modifiers.distinct || modifiers.filter.is_some() {
                return Err(Error::invalid(format!("{name} takes no DISTINCT or FILTER")));
            }
            over(WindowFunctionDefinition::WindowUDF(Arc::clone(function)), args, modifiers)?
        } else if let Some(function) = state.aggregate_functions().get(name) {
            self.aggregate(function, args, modifiers)?
        } else {
            return Err(Error::invalid(format!("{name} needs an OVER clause")));
        };
        // Counts and positions are unsigned in DataFusion. Wide sums are narrowed by their callers.
        match value.ty {
            DataType::UInt64 => {
                let is_rank = matches!(name, "row_number" | "rank" | "dense_rank" | "ntile");
                let ty = if is_rank { DataType::Int32 } else { DataType::Int64 };
                Ok(Value::new(datafusion::logical_expr::cast(value.expr, ty.clone()), ty))
            }
            DataType::Decimal256(..) => Ok(value),
            _ => {
                let ty = canonical(&value.ty, &self.zone);
                value.cast(&ty)
            }
        }
    }

    pub fn aggregate(
        &self,
        function: &Arc<datafusion::logical_expr::AggregateUDF>,
        args: Vec<Value>,
        modifiers: &Modifiers,
    ) -> Result<Value> {
        if modifiers.ignore_nulls && !function.supports_null_handling_clause() {
            return Err(Error::invalid(format!("{} takes no IGNORE NULLS", function.name())));
        }
        // DataFusion computes the arguments for rows that FILTER leaves out too.
        let guarded = |arg: Value| match &modifiers.filter {
            Some(filter) if is_risky(&arg.expr) => case(vec![(Value::boolean(filter.clone()), arg)], None),
            _ => Ok(arg),
        };
        let args = args.into_iter().map(guarded).collect::<Result<Vec<_>>>()?;
        if modifiers.window.is_some() {
            return over(WindowFunctionDefinition::AggregateUDF(Arc::clone(function)), args, modifiers);
        }
        let Modifiers { distinct, filter, order_by, ignore_nulls, .. } = modifiers;
        typed(function.name(), args, |args| {
            let (filter, nulls) =
                (filter.clone().map(Box::new), ignore_nulls.then_some(NullTreatment::IgnoreNulls));
            Expr::AggregateFunction(AggregateFunction::new_udf(
                Arc::clone(function),
                args,
                *distinct,
                filter,
                order_by.clone(),
                nulls,
            ))
        })
    }

    pub fn higher_order(&self, name: &str) -> Result<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned().ok_or_else(|| {
            Error::unsupported(format!("{name} with a lambda is not supported"))
                .with_hint("transform, filter, exists and forall take one")
        })
    }
}

fn over(function: WindowFunctionDefinition, args: Vec<Value>, modifiers: &Modifiers) -> Result<Value> {
    if !modifiers.order_by.is_empty() {
        return Err(Error::unsupported(format!(
            "{} with both an order of its own and OVER is not supported",
            function.name()
        )));
    }
    typed(function.name(), args, |args| {
        let mut call = WindowFunction::new(function.clone(), args);
        if let Some(window) = modifiers.window.clone() {
            (call.params.partition_by, call.params.order_by) = (window.partition_by, window.order_by);
            call.params.window_frame = window.frame;
        }
        call.params.distinct = modifiers.distinct;
        call.params.filter = modifiers.filter.clone().map(Box::new);
        call.params.null_treatment = modifiers.ignore_nulls.then_some(NullTreatment::IgnoreNulls);
        Expr::WindowFunction(Box::new(call))
    })
}

/// An expression of the type of `value` that needs no schema.
fn stand_in(value: &Value) -> Expr {
    match value.as_literal() {
        Some(_) => value.expr.clone(),
        None => Expr::ScalarVariable(
            Arc::new(Field::new("argument", value.ty.clone(), true)),
            vec!["argument".to_owned()],
        ),
    }
}

/// Builds a call, after asking DataFusion what type such a call has.
pub(super) fn typed(name: &str, args: Vec<Value>, build: impl Fn(Vec<Expr>) -> Expr) -> Result<Value> {
    let ty = build(args.iter().map(stand_in).collect()).get_type(&DFSchema::empty()).map_err(|error| {
        let types: Vec<_> = args.iter().map(|arg| type_name(&arg.ty)).collect();
        let cause = crate::engine_error(error);
        let error = Error::invalid(format!("{name} cannot take ({})", types.join(", ")));
        if cause.message().contains("No function matches") { error } else { error.because(cause.message()) }
    })?;
    Ok(Value::new(build(exprs(args)), ty))
}

/// Calls `function` with `array` and a lambda whose body is of the type `body`.
pub(crate) fn apply_lambda(
    function: Arc<HigherOrderUDF>,
    array: Value,
    lambda: Lambda,
    body: DataType,
) -> Result<Value> {
    let call = |array, lambda| {
        Expr::HigherOrderFunction(HigherOrderFunction::new(
            Arc::clone(&function),
            vec![array, Expr::Lambda(lambda)],
        ))
    };
    let probe = Lambda::new(lambda.params.clone(), stand_in(&Value::new(*lambda.body.clone(), body)));
    let ty = call(stand_in(&array), probe).get_type(&DFSchema::empty()).ours()?;
    let value = Value::new(call(array.expr, lambda), ty);
    Ok(if matches!(value.ty, DataType::List(_)) { pinned(value) } else { value })
}

/// Whether an array's elements can be null is DataFusion's to decide, so the type is pinned.
pub(crate) fn pinned(array: Value) -> Value {
    let (ty, _recording) = (array.ty.clone(), crate::recipe::Maker::Pin.record([&array]));
    let convert = move |args: &[arrow::array::ArrayRef]| convert_array(&args[0], &ty, &Mode::Strict);
    crate::kernel::Kernel::arrays("array", array.ty.clone(), convert).call(vec![array])
}
