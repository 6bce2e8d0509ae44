//! Binds calls of users' functions. One in SQL is put in the place of its call, where the optimiser can read it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, TableFactor};
use vatn_base::{Error, ErrorKind, Result, same_name};

use super::Binder;
use super::grouping::forbid;
use super::scope::{Env, Output, Place, Rel, Scope, Slot};
use super::subquery::as_outer;
use crate::convert::{Mode, convert, is_allowed};
use crate::error::Ours;
use crate::kernel::{Kernel, is_risky};
use crate::routines::{Given, Routine, RoutineBody, called_by};
use crate::types::type_name;
use crate::value::{Value, exprs};

/// Functions that call others twice grow by powers of two.
const MOST_CALLS: usize = 10_000;
const MOST_OPERATORS: usize = 20_000;

/// The call whose body is being bound.
pub(super) struct Frame {
    qualifier: String,
    /// Each argument as the body spells it, and as a subquery of the body must.
    arguments: Vec<(Output, Result<Value>)>,
    /// The columns that the arguments may read.
    scope: Scope,
}

impl Frame {
    /// The parameter that `parts` begins with, and the parts left over.
    pub(super) fn find<'p>(
        &self,
        parts: &'p [Ident],
        in_subquery: bool,
    ) -> Result<Option<(Value, &'p [Ident])>> {
        let qualified = parts.split_first().filter(|(first, _)| same_name(&first.value, &self.qualifier));
        for (name, fields) in
            qualified.map(|(_, rest)| rest).into_iter().chain([parts]).flat_map(<[_]>::split_first)
        {
            if let Some((own, outer)) =
                self.arguments.iter().find(|(own, _)| same_name(&own.name, &name.value))
            {
                return Ok(Some((if in_subquery { outer.clone()? } else { own.value.clone() }, fields)));
            }
        }
        Ok(None)
    }
}

/// What a function gives.
pub struct Signature {
    /// One, for a function that gives a value.
    pub columns: Vec<(String, DataType)>,
    pub is_volatile: bool,
    pub reads_tables: bool,
}

/// Binds a function's defaults and body on their own, to find what is wrong with them.
pub fn check_routine(state: &SessionState, routine: &Routine) -> Result<Signature> {
    let (nothing, reads_tables) = (Given::default(), routine.given.reads_tables());
    let binder = || Binder::new(state, "", &[], &nothing);
    for parameter in &routine.parameters {
        let Some(default) = &parameter.default else { continue };
        let (mut binder, what) = (binder(), format!("the default of {}", parameter.name));
        let value = conformed(binder.expr(default, Env::new(&Scope::default()))?, &parameter.ty, &what)?;
        binder.context.constant(value).map_err(|e| e.context(format!("{what} is wrong")))?;
    }
    if let RoutineBody::Rows(..) = routine.body {
        let with = |sample: fn(&DataType) -> datafusion::common::Result<ScalarValue>| {
            let samples = routine.parameters.iter().map(|own| sample(&own.ty).ours().map(Value::literal));
            binder().routine_rows(routine, samples.collect::<Result<_>>()?)
        };
        // A NULL will not do after LIMIT, for one.
        let rel =
            with(ScalarValue::try_new_null).or_else(|e| with(ScalarValue::new_default).map_err(|_| e))?;
        let columns = rel.scope.slots.into_iter().map(|slot| (slot.name, slot.ty)).collect();
        return Ok(Signature { columns, is_volatile: false, reads_tables });
    }
    let slots =
        routine.parameters.iter().map(|own| Slot::new(&own.name, stand_in(&own.name), own.ty.clone()));
    let scope = Scope { slots: slots.collect() };
    let value =
        binder().routine_value(routine, scope.slots.iter().map(Slot::value).collect(), Env::new(&scope))?;
    forbid(&value.expr, "a function's body")
        .map_err(|e| e.with_hint("a function takes one row; put it in a subquery, or around the call"))?;
    Ok(Signature {
        is_volatile: value.expr.is_volatile(),
        reads_tables,
        columns: vec![(String::new(), value.ty)],
    })
}

fn stand_in(parameter: &str) -> Column {
    Column::new(Some("__arguments"), parameter)
}

/// `value` as a column of this type would store it.
fn conformed(value: Value, ty: &DataType, what: &str) -> Result<Value> {
    if !is_allowed(&value.ty, ty, true) {
        return Err(Error::invalid(format!(
            "{what} must be {}, not {}",
            type_name(ty),
            type_name(&value.ty)
        )));
    }
    convert(value, ty, Mode::Strict)
}

fn any(expr: &Expr, is_such: fn(&Expr) -> bool) -> bool {
    expr.exists(|expr| Ok(is_such(expr))).unwrap_or(true)
}

impl<'a> Binder<'a> {
    /// One value for each parameter, of its type.
    fn actuals(&mut self, routine: &Routine, args: &[FunctionArg], env: Env) -> Result<Vec<Value>> {
        let (name, formals) = (&routine.name, &routine.parameters);
        let (mut given, mut by_name) = (vec![None; formals.len()], false);
        for (position, arg) in args.iter().enumerate() {
            let (at, expr) = match arg {
                FunctionArg::Unnamed(_) if by_name => {
                    return Err(Error::invalid(format!("the named arguments of {name} must come last")));
                }
                FunctionArg::Unnamed(_) if position >= formals.len() => {
                    let noun = if formals.len() == 1 { "argument" } else { "arguments" };
                    return Err(Error::invalid(format!(
                        "{name} takes {} {noun}, not {}",
                        formals.len(),
                        args.len()
                    )));
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => (position, expr),
                FunctionArg::Named {
                    name: Ident { value: wanted, .. },
                    arg: FunctionArgExpr::Expr(expr),
                    ..
                } => {
                    by_name = true;
                    let at =
                        formals.iter().position(|own| same_name(&own.name, wanted)).ok_or_else(|| {
                            Error::invalid(format!("{name} has no parameter {wanted}"))
                                .suggest(wanted, formals.iter().map(|own| &own.name))
                        })?;
                    (at, expr)
                }
                other => {
                    return Err(Error::unsupported(format!("{name} takes no argument of the form {other}")));
                }
            };
            if given[at].replace(self.expr_beside(expr, &formals[at].ty, env)?).is_some() {
                return Err(Error::invalid(format!(
                    "the argument {} of {name} is given twice",
                    formals[at].name
                )));
            }
        }
        let mut values = Vec::new();
        for (formal, given) in formals.iter().zip(given) {
            let what = format!("the argument {} of {name}", formal.name);
            let value = match (given, &formal.default) {
                (Some(value), _) => value,
                (None, Some(default)) => self.expr(default, Env::new(&Scope::default()))?,
                (None, None) => return Err(Error::invalid(format!("{what} is missing"))),
            };
            values.push(conformed(value, &formal.ty, &what)?);
        }
        Ok(values)
    }

    /// `scope`, and the columns that the arguments of the call being bound may read.
    pub(super) fn with_callers(&self, scope: &Scope) -> Scope {
        self.frame.as_ref().map_or(scope.clone(), |frame| scope.joined(&frame.scope))
    }

    /// Binds with no name in sight but the function's own.
    fn inside<T>(
        &mut self,
        routine: &'a Routine,
        (values, scope): (Vec<Value>, &Scope),
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.calls += 1;
        if self.calls > MOST_CALLS {
            return Err(Error::limit(format!(
                "a statement calls functions in more than {MOST_CALLS} places"
            )));
        }
        let scope = self.with_callers(scope);
        let for_subquery = |value: &Value| {
            let what = format!("an argument that {} uses in a subquery", routine.name);
            if value.expr.is_volatile() || any(&value.expr, |expr| matches!(expr, Expr::LambdaVariable(_))) {
                return Err(Error::unsupported(format!("{what} cannot be random, or a lambda's parameter")));
            }
            forbid(&value.expr, &what).map_err(|e| e.with_hint("compute it in a WITH query first"))?;
            Ok(Value::new(as_outer(value.expr.clone(), &scope)?, value.ty.clone()))
        };
        let arguments = routine.parameters.iter().zip(values).map(|(formal, value)| {
            let outer = for_subquery(&value);
            (Output { name: formal.name.clone(), value }, outer)
        });
        let frame = Frame { qualifier: routine.qualifier.clone(), arguments: arguments.collect(), scope };
        let around = (
            self.frame.replace(frame),
            std::mem::replace(&mut self.sql, &routine.sql),
            std::mem::replace(&mut self.sources, &routine.given.tables),
            std::mem::replace(&mut self.given, &routine.given),
            std::mem::take(&mut self.ctes),
            std::mem::take(&mut self.outer),
        );
        let bound = bind(self);
        (self.frame, self.sql, self.sources, self.given, self.ctes, self.outer) = around;
        bound.map_err(|error| match error.kind() {
            // A line for each level would bury this one.
            ErrorKind::Limit => error,
            _ => error.context(format!("cannot use the function {}", routine.name)),
        })
    }

    pub(super) fn routine_call(
        &mut self,
        routine: &'a Routine,
        args: &[FunctionArg],
        env: Env,
    ) -> Result<Value> {
        let values = self.actuals(routine, args, Env { place: Place::Value, ..env })?;
        match routine.body {
            RoutineBody::Value(..) if values.iter().any(|value| value.expr.is_volatile()) => {
                self.closed(routine, values, env)
            }
            _ => self.routine_value(routine, values, env),
        }
    }

    fn routine_value(&mut self, routine: &'a Routine, values: Vec<Value>, env: Env) -> Result<Value> {
        let (body, returns) = match &routine.body {
            RoutineBody::Value(body, returns) => (body, returns),
            RoutineBody::Compiled(function, ty) => {
                return Ok(Value::new(function.call(exprs(values)), ty.clone()));
            }
            RoutineBody::Rows(..) => {
                return Err(Error::invalid(format!("{} gives a table, not a value", routine.name))
                    .with_hint("call it after FROM"));
            }
        };
        // The body's lambdas are numbered on from the caller's, whose variables the arguments may hold.
        let hidden = env.variables.iter().map(|own| Output { name: String::new(), value: own.value.clone() });
        let (variables, scope) = (Vec::from_iter(hidden), Scope::default());
        // A condition's subqueries are planned as if it stood where its call does.
        let place = if matches!(returns, None | Some(DataType::Boolean)) { env.place } else { Place::Value };
        let value = self.inside(routine, (values, env.scope), |binder| {
            let value = binder.expr(body, Env { variables: &variables, place, ..Env::new(&scope) })?;
            match returns {
                Some(ty) => conformed(value, ty, "its result"),
                None => Ok(value),
            }
        })?;
        let mut operators = 0;
        let counted = value.expr.apply(|_| {
            operators += 1;
            Ok(TreeNodeRecursion::Continue)
        });
        counted.ours()?;
        if operators > MOST_OPERATORS {
            return Err(Error::limit(format!(
                "a call of {} grows past {MOST_OPERATORS} operators",
                routine.name
            ))
            .because("each use of a parameter is a copy of its argument")
            .with_hint("compute inner calls in a WITH query first"));
        }
        Ok(value)
    }

    /// The body as one opaque function, so that an argument such as `rand()` is worked out once.
    fn closed(&mut self, routine: &'a Routine, values: Vec<Value>, env: Env) -> Result<Value> {
        let (mut inner, mut fields, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
        for (formal, value) in routine.parameters.iter().zip(values) {
            if value.as_literal().is_some() {
                inner.push(value);
                continue;
            }
            inner.push(Value::new(Expr::Column(stand_in(&formal.name)), value.ty.clone()));
            fields.push(Field::new(&formal.name, value.ty.clone(), true));
            arguments.push(value);
        }
        let body = self.routine_value(routine, inner, env)?;
        if any(&body.expr, |expr| {
            matches!(expr, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_))
        }) {
            return Err(Error::unsupported(format!(
                "{} has a subquery, so no argument can be random",
                routine.name
            ))
            .with_hint("store the values in a temporary table first"));
        }
        let mut hasher = DefaultHasher::new();
        body.expr.hash(&mut hasher);
        let (name, risky) = (format!("call_{:016x}", hasher.finish()), is_risky(&body.expr));
        let state = self.context.state;
        let row = Arc::new(DFSchema::try_from_qualified_schema("__arguments", &Schema::new(fields)).ours()?);
        let context = SimplifyContext::builder()
            .with_schema(row.clone())
            .with_config_options(state.config_options().clone())
            .with_query_execution_start_time(state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let expr = simplifier.coerce(body.expr, &row).and_then(|expr| simplifier.simplify(expr)).ours()?;
        let physical = state.create_physical_expr(expr, &row).ours()?;
        let kernel = Kernel::new(name, body.ty, move |args, rows| {
            let columns = args.iter().map(|arg| arg.to_array(rows).ours()).collect::<Result<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
            let batch = RecordBatch::try_new_with_options(row.inner().clone(), columns, &options).ours()?;
            physical.evaluate(&batch).and_then(|value| value.into_array(rows)).ours()
        });
        Ok(kernel.risky(risky).call(arguments))
    }

    fn routine_rows(&mut self, routine: &'a Routine, values: Vec<Value>) -> Result<Rel> {
        let RoutineBody::Rows(query, columns) = &routine.body else {
            return Err(Error::invalid(format!("{} gives a value, not a table", routine.name))
                .with_hint("call it after SELECT"));
        };
        self.inside(routine, (values, &Scope::default()), |binder| {
            let rel = binder.query(query)?;
            let own = rel.outputs();
            if columns.is_empty() {
                return Ok(rel);
            }
            if own.len() != columns.len() {
                let (own, named) = (own.len(), columns.len());
                return Err(Error::invalid(format!(
                    "its query's columns are {own}, and RETURNS TABLE names {named}"
                )));
            }
            let outputs = own.into_iter().zip(columns).map(|(own, (name, ty))| {
                Ok(Output {
                    name: name.clone(),
                    value: conformed(own.value, ty, &format!("its column {name}"))?,
                })
            });
            Rel::projected(rel.plan, outputs.collect::<Result<_>>()?)
        })
    }

    /// The rows of a user's function in the place of a table, and the name that they go by. Its arguments may
    /// read the columns of `left`.
    pub(super) fn routine_factor(
        &mut self,
        factor: &TableFactor,
        left: &Scope,
    ) -> Result<Option<(Rel, ast::TableAlias)>> {
        let given = self.given;
        let Some(routine) = called_by(factor).and_then(|name| given.routine(&name)) else { return Ok(None) };
        let (args, alias) = match factor {
            TableFactor::Table { args: Some(args), alias, sample: None, with_ordinality: false, .. } => {
                (&args.args, alias)
            }
            TableFactor::Function { args, alias, with_ordinality: false, .. } => (args, alias),
            _ => return Err(Error::unsupported(format!("{factor} is not supported in FROM"))),
        };
        self.outer.push(left.clone());
        let values = self.actuals(routine, args, Env::new(&Scope::default()));
        self.outer.pop();
        let once = |value: Value| match value.expr.is_volatile() {
            true if value.expr.contains_outer() => Err(Error::unsupported(format!(
                "an argument of {} cannot be random for each row",
                routine.name
            ))),
            true => self.context.constant(value).map(Value::literal),
            false => Ok(value),
        };
        let values = values?.into_iter().map(once).collect::<Result<_>>()?;
        let own_name = || ast::TableAlias {
            explicit: true,
            name: Ident::new(&routine.qualifier),
            columns: Vec::new(),
            at: None,
        };
        Ok(Some((self.routine_rows(routine, values)?, alias.clone().unwrap_or_else(own_name))))
    }
}
