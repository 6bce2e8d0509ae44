//! Recognising in a plan's expressions what the user wrote, where the binder has spelled it another way.

use datafusion::logical_expr::expr::{Case, ScalarFunction};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};

/// Whether it only changes a value's type.
pub(super) fn is_conversion(call: &ScalarFunction) -> bool {
    let starts = ["store_", "in_order_", "unrounded_", "to_decimal(", "to_struct<", "to_array<", "to_map<"];
    starts.iter().any(|start| call.name().starts_with(start))
        || ["to_tinyint", "to_smallint", "to_int", "to_bigint", "to_string"].contains(&call.name())
}

/// Whether it is `coalesce` with no constant, such as the shared column of `FULL JOIN … USING`.
pub(super) fn is_first_known(case: &Case) -> bool {
    case.expr.is_none()
        && case.else_expr.as_ref().is_some_and(|last| last.as_literal().is_none())
        && case
            .when_then_expr
            .iter()
            .all(|(when, then)| matches!(&**when, Expr::IsNotNull(own) if own == then))
}

/// Whether it is `EXISTS` or `IN` used as a value, which becomes a count of the subquery's rows.
pub(super) fn is_any_row(test: &BinaryExpr) -> bool {
    let Expr::ScalarSubquery(count) = &*test.left else { return false };
    matches!(*count.subquery, LogicalPlan::Aggregate(_))
        && test.op == Operator::Gt
        && *test.right == lit(0_i64)
}
