//! Binds calls of functions.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{Lambda, LambdaVariable};
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    NullTreatment,
};
use vatn_base::{Error, Result};

use super::scope::{Arguments, Env, Output, Place, Scope};
use super::{Binder, refuse};
use crate::convert::interval_unit;
use crate::functions::{self, Body, Modifiers};
use crate::operators::condition;
use crate::relations::parts;
use crate::syntax::{parser, syntax_error, tokenize};
use crate::types::{element_of, type_name};
use crate::value::Value;

pub(super) fn function_name(call: &ast::Function) -> String {
    parts(&call.name).join(".").to_lowercase()
}

/// The arguments of a call that has no names, stars or clauses among them.
pub(super) fn plain_args(call: &ast::Function) -> Result<Vec<&ast::Expr>> {
    match &call.args {
        FunctionArguments::List(list) => unnamed(&list.args),
        _ => Ok(Vec::new()),
    }
}

pub(super) fn unnamed(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let plain = args.iter().map(|arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(Error::unsupported(format!("the argument {other} is not supported here"))),
    });
    plain.collect()
}

impl Binder<'_> {
    pub(super) fn function(&mut self, call: &ast::Function, mut env: Env) -> Result<Value> {
        let (name, place) = (function_name(call), std::mem::replace(&mut env.place, Place::Value));
        refuse(&[(call.parameters != FunctionArguments::None, "a second list of arguments")])?;
        let list = match &call.args {
            FunctionArguments::List(list) => list,
            FunctionArguments::Subquery(_) => {
                return Err(Error::unsupported(format!("{name}(query) is not supported")));
            }
            // A column called `user` or `current_date` wins over the function.
            FunctionArguments::None => {
                let column = [ast::Ident::new(&name)];
                let is_column = self.lookup(&column, env)?.is_some() || !self.context.knows(&name);
                return if is_column { self.name(&column, env) } else { self.call(&name, Vec::new()) };
            }
        };
        if self.context.aggregates(&name) || call.over.is_some() {
            env.aliases_first = false;
        }
        let (mut modifiers, given) = (self.modifiers(call, list, env)?, self.given);
        if let Some(routine) = given.routine(&parts(&call.name)).filter(|_| env.definition.is_none()) {
            modifiers.refuse_for(&name)?;
            return self.routine_call(routine, &list.args, Env { place, ..env });
        }
        if list
            .args
            .iter()
            .any(|arg| matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(_)))))
        {
            modifiers.refuse_for(&name)?;
            return self.higher_order(&name, &plain_args(call)?, env);
        }
        if super::generator::is_generator(&name) {
            modifiers.refuse_for(&name)?;
            return self.single_generator(call, env);
        }
        let mut args = self.arguments(&name, &list.args, env)?;
        if let ([key], false) =
            (call.within_group.as_slice(), matches!(name.as_str(), "listagg" | "string_agg"))
        {
            args.insert(0, self.expr(&key.expr, env)?);
        }
        if let (Some(definition), true) = (env.definition, self.context.aggregates(&name)) {
            modifiers = modifiers.within(definition.modifiers);
        }
        match name.strip_prefix(functions::LIBRARY).filter(|_| env.definition.is_some()) {
            Some(name) => self.context.library(name, args, &modifiers),
            None => self.apply(&name, args, &modifiers),
        }
    }

    pub(super) fn call(&mut self, name: &str, args: Vec<Value>) -> Result<Value> {
        self.apply(name, args, &Modifiers::default())
    }

    fn apply(&mut self, name: &str, args: Vec<Value>, modifiers: &Modifiers) -> Result<Value> {
        let Some((body, args)) = self.context.resolve(name, args, modifiers)? else {
            return Err(Error::not_found(format!("function {name} does not exist"))
                .suggest(name, functions::function_names(self.context.state)));
        };
        match body {
            Body::Sql(text) | Body::AggregateSql(text) => self.defined(text, &args, modifiers),
            Body::Native(_) | Body::Aggregate(_) => self.context.call_native(name, body, args, modifiers),
            Body::Library => self.context.library(name, args, modifiers),
            Body::Refused(hint) => {
                Err(Error::unsupported(format!("function {name} is not supported")).with_hint(hint))
            }
        }
    }

    /// Binds SQL in which `$1`, `$2`… stand for `values`.
    pub(super) fn defined(&mut self, text: &str, values: &[Value], modifiers: &Modifiers) -> Result<Value> {
        let body = parser(tokenize(text)?).parse_expr().map_err(|error| syntax_error(error, text))?;
        // Places in the definition mean nothing to the user.
        let located = std::mem::replace(&mut self.located, true);
        // Its `$1` is its own first argument, and must not give a type to the statement's.
        let parameters = std::mem::take(&mut self.parameters);
        let scope = Scope::default();
        let value =
            self.expr(&body, Env { definition: Some(Arguments { values, modifiers }), ..Env::new(&scope) });
        self.parameters = parameters;
        self.located = located;
        value
    }

    fn arguments(&mut self, name: &str, args: &[FunctionArg], env: Env) -> Result<Vec<Value>> {
        let takes_unit = args.len() == 3 && functions::takes_unit(name);
        let mut values = Vec::new();
        for arg in args {
            let starred = match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(unit)))
                    if takes_unit && values.is_empty() && interval_unit(&unit.value).is_some() =>
                {
                    values.push(Value::literal(unit.value.as_str()));
                    continue;
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => {
                    values.extend(
                        (name == "struct").then(|| Value::literal(super::naming::output_name(expr).as_str())),
                    );
                    values.push(self.expr(expr, env)?);
                    continue;
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" && args.len() == 1 => {
                    Vec::new()
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => self.star(None, env)?,
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table)) => {
                    self.star(Some(table), env)?
                }
                other => {
                    return Err(Error::unsupported(format!("{name} takes no argument of the form {other}")));
                }
            };
            for Output { name: field, value } in starred {
                values.extend((name == "struct").then(|| Value::literal(field.as_str())));
                values.push(value);
            }
        }
        Ok(values)
    }

    fn modifiers(
        &mut self,
        call: &ast::Function,
        list: &ast::FunctionArgumentList,
        env: Env,
    ) -> Result<Modifiers> {
        let mut nulls = call.null_treatment;
        let mut order_by = self.sort_keys(&call.within_group, env)?;
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                FunctionArgumentClause::OrderBy(keys) => order_by.extend(self.sort_keys(keys, env)?),
                other => {
                    return Err(Error::unsupported(format!(
                        "{other} is not supported in a function's arguments"
                    )));
                }
            }
        }
        Ok(Modifiers {
            distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            filter: call
                .filter
                .as_ref()
                .map(|filter| condition(self.expr(filter, env)?, "FILTER"))
                .transpose()?,
            order_by: order_by.into_iter().map(|key| key.sort()).collect(),
            ignore_nulls: nulls == Some(NullTreatment::IgnoreNulls),
            window: call.over.as_ref().map(|over| self.window(over, env)).transpose()?,
        })
    }

    fn higher_order(&mut self, name: &str, args: &[&ast::Expr], env: Env) -> Result<Value> {
        let library = match name {
            "transform" => "array_transform",
            "filter" => "array_filter",
            "exists" | "forall" => "array_any_match",
            other => other,
        };
        let function = self.context.higher_order(library)?;
        let [array, ast::Expr::Lambda(lambda)] = args else {
            return Err(Error::invalid(format!("{name} takes an array and a lambda")));
        };
        let mut array = self.expr(array, env)?;
        if element_of(&array.ty).is_none() {
            return Err(Error::invalid(format!("{name} needs an ARRAY, not {}", type_name(&array.ty))));
        }
        // DataFusion's lambdas take only the element, so a position is paired with it.
        let with_position = match (lambda.params.len(), name) {
            (1, _) => false,
            (2, "transform" | "filter") => true,
            (count, _) => {
                return Err(Error::invalid(format!("the lambda of {name} cannot have {count} parameters")));
            }
        };
        if with_position {
            array = self.call("arrays_zip", vec![array.clone(), functions::positions(array)])?;
        }
        let element = element_of(&array.ty).ok_or_else(|| Error::internal("expected an array"))?;
        let internal =
            format!("{}_{}", if env.definition.is_some() { "inner" } else { "item" }, env.variables.len());
        let field = Arc::new(Field::new(&internal, element.data_type().clone(), element.is_nullable()));
        let item = Value::new(
            Expr::LambdaVariable(LambdaVariable::new(internal.clone(), Some(field))),
            element.data_type().clone(),
        );
        let mut variables = env.variables.to_vec();
        for (position, parameter) in lambda.params.iter().enumerate() {
            let value = if with_position {
                functions::field(item.clone(), &position.to_string())?
            } else {
                item.clone()
            };
            variables.push(Output { name: parameter.name.value.clone(), value });
        }
        let mut body = self.expr(&lambda.body, Env { variables: &variables, ..env })?;
        if !library.ends_with("transform") {
            body = crate::operators::not(body, name == "forall")?;
        }
        let result =
            functions::apply_lambda(function, array, Lambda::new(vec![internal], body.expr), body.ty)?;
        match name {
            "forall" => crate::operators::not(result, true),
            "filter" if with_position => functions::field(result, "0"),
            _ => Ok(result),
        }
    }
}
