//! The values of constant expressions: options, arguments and points in time.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::scalar::ScalarValue;
use sqlparser::ast;
use vatn_base::{Error, Result};

use super::Session;
use crate::Lift;

impl Session {
    /// Defines `current_user()` and its like for the next statement.
    pub(crate) fn name_surroundings(&mut self) -> Result<()> {
        use datafusion::execution::FunctionRegistry;
        use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
        let (catalog, namespace) = self.current_place();
        let namespace = namespace.join(".");
        let constants = [
            ("current_user", self.principal.clone()),
            ("current_catalog", catalog.to_owned()),
            ("current_database", namespace.clone()),
            ("current_schema", namespace),
        ];
        for (name, text) in constants {
            let value = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(text.as_str().into()));
            let function =
                create_udf(name, vec![], DataType::Utf8, Volatility::Stable, std::sync::Arc::new(value));
            self.state.register_udf(function.into()).lift()?;
        }
        Ok(())
    }

    pub fn value_of(&self, expr: &ast::Expr) -> Result<ScalarValue> {
        vatn_dialect::evaluate(&self.state, expr)
    }

    /// The value of a constant such as `1.50` or `CAST('2025-01-31' AS DATE)`, as a statement's parameter.
    pub fn constant_parameter(&self, sql: &str) -> Result<vatn_dialect::Parameter> {
        let expr = crate::syntax::parse_text(sql, |syntax| syntax.expr())?;
        self.value_of(&expr).map(vatn_dialect::Parameter::Value)
    }

    /// A constant as text, or `None` for NULL. An instant keeps its offset, and a list is joined by commas.
    pub(crate) fn text_of(&self, expr: &ast::Expr) -> Result<Option<String>> {
        let value = self.value_of(expr)?;
        let array = value.to_array().lift()?;
        Ok(match value {
            _ if value.is_null() => None,
            ScalarValue::List(list) => Some(
                vatn_formats::display_column(&list.value(0))?
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(","),
            ),
            _ => Some(arrow::util::display::array_value_to_string(&array, 0).lift()?),
        })
    }

    /// A constant converted as it would be on its way into a column called `what`.
    pub(crate) fn convert(&self, value: ScalarValue, what: &str, to: &DataType) -> Result<ScalarValue> {
        let from = value.data_type();
        let converted = vatn_dialect::assign(datafusion::prelude::lit(value), &from, what, to)?;
        let physical =
            self.state.create_physical_expr(converted, &datafusion::common::DFSchema::empty()).lift()?;
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
        let one_row = arrow::array::RecordBatch::try_new_with_options(
            arrow::datatypes::Schema::empty().into(),
            vec![],
            &options,
        );
        ScalarValue::try_from_array(&physical.evaluate(&one_row.lift()?).lift()?.into_array(1).lift()?, 0)
            .lift()
    }

    /// A timestamp, date or text as milliseconds since 1970. One without an offset is in the session's zone.
    pub(crate) fn time_of(&self, value: ScalarValue) -> Result<i64> {
        let not_a_time = Error::invalid(format!("{value} is not a point in time"))
            .with_hint("write TIMESTAMP '2025-01-01 00:00:00'");
        let instant = DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone().into()));
        match Some(value)
            .filter(|value| !value.data_type().is_numeric())
            .map(|value| self.convert(value, "time", &instant))
        {
            Some(Ok(ScalarValue::TimestampMicrosecond(Some(micros), _))) => Ok(micros.div_euclid(1_000)),
            _ => Err(not_a_time),
        }
    }

    pub fn time_of_text(&self, text: &str) -> Result<i64> {
        self.time_of(ScalarValue::from(text))
    }
}
