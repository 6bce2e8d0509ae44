//! The functions, as tables of definitions.
//!
//! A name defined here wins. Any other is looked up in the session, which holds DataFusion's
//! functions, those of `datafusion-spark` that need no correction, and the JSON functions.

mod aggregate;
mod collection;
mod conditional;
mod datetime;
mod json;
mod library;
mod math;
mod pattern;
mod regexp;
mod sum;
mod text;

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use vatn_base::{Error, Result};

pub(crate) use collection::{field, positions, subscript};
pub(crate) use datetime::takes_unit;
pub(crate) use library::{Context, Modifiers, Window, added_libraries, apply_lambda, pinned};

use crate::types::{element_of, is_binary, is_moment, is_text, timestamp, type_name};
use crate::value::Value;

/// In a definition written in SQL, this prefix calls the session's function and not ours.
pub(crate) const LIBRARY: &str = "library_";

#[derive(Clone, Copy)]
pub(crate) enum Body {
    /// An expression in which `$1`, `$2`… are the arguments.
    Sql(&'static str),
    /// The same, with aggregates that take on the call's `DISTINCT`, `FILTER` and `OVER`.
    AggregateSql(&'static str),
    Native(fn(&Context, Vec<Value>) -> Result<Value>),
    Aggregate(fn(&Context, Vec<Value>, &Modifiers) -> Result<Value>),
    /// The session's function of the same name.
    Library,
    /// Spark or DataFusion has the name, but we would not give its answer. The text is a hint.
    Refused(&'static str),
}

/// Names separated by spaces, parameters, and body.
///
/// Each parameter is a letter, to which [`Context::coerce`] converts the argument. A `*` lets the
/// last one repeat, or be absent.
type Definition = (&'static str, &'static str, Body);

static DEFINITIONS: LazyLock<HashMap<&str, Vec<(&str, Body)>>> = LazyLock::new(|| {
    let tables = [
        aggregate::ALL,
        collection::ALL,
        conditional::ALL,
        datetime::ALL,
        json::ALL,
        math::ALL,
        regexp::ALL,
        text::ALL,
    ];
    let mut index: HashMap<_, Vec<_>> = HashMap::new();
    for (names, parameters, body) in tables.into_iter().flatten() {
        names.split(' ').for_each(|name| index.entry(name).or_default().push((*parameters, *body)));
    }
    index
});

/// The aggregates that plans may call, and that no session has by name.
pub fn own_aggregates() -> [std::sync::Arc<datafusion::logical_expr::AggregateUDF>; 1] {
    [sum::LONG_SUM.clone()]
}

/// The names of all functions that a query can call in `state`, sorted.
pub fn function_names(state: &SessionState) -> Vec<String> {
    let ours = DEFINITIONS.keys().copied().chain([
        "explode",
        "explode_outer",
        "posexplode",
        "inline",
        "transform",
        "filter",
    ]);
    let theirs = state
        .scalar_functions()
        .keys()
        .chain(state.aggregate_functions().keys())
        .chain(state.window_functions().keys());
    let is_refused =
        |name: &&str| DEFINITIONS.get(name).is_some_and(|forms| matches!(forms[..], [(_, Body::Refused(_))]));
    let mut names: Vec<String> =
        ours.chain(theirs.map(String::as_str)).filter(|name| !is_refused(name)).map(str::to_owned).collect();
    names.sort();
    names.dedup();
    names
}

impl Context<'_> {
    pub fn knows(&self, name: &str) -> bool {
        DEFINITIONS.contains_key(name)
            || self.state.scalar_functions().contains_key(name)
            || self.state.window_functions().contains_key(name)
            || self.aggregates(name)
    }

    /// Whether `name` is a function of many rows.
    pub fn aggregates(&self, name: &str) -> bool {
        match DEFINITIONS.get(name) {
            Some(forms) => {
                forms.iter().any(|(_, body)| matches!(body, Body::Aggregate(_) | Body::AggregateSql(_)))
            }
            None => {
                let name = name.trim_start_matches(LIBRARY);
                self.state.aggregate_functions().contains_key(name)
                    || self.state.window_functions().contains_key(name)
            }
        }
    }

    /// The form of `name` that takes so many arguments, and the arguments converted for it.
    pub fn resolve(
        &self,
        name: &str,
        args: Vec<Value>,
        modifiers: &Modifiers,
    ) -> Result<Option<(Body, Vec<Value>)>> {
        let Some(forms) = DEFINITIONS.get(name) else {
            return Ok(self.knows(name).then_some((Body::Library, args)));
        };
        let fits = |parameters: &str| match parameters.strip_suffix('*') {
            Some(letters) => args.len() + 1 >= letters.len(),
            None => args.len() == parameters.len(),
        };
        let Some((parameters, body)) = forms.iter().find(|(parameters, _)| fits(parameters)) else {
            let count = |(letters, _): &(&str, Body)| match letters.strip_suffix('*') {
                Some(letters) => format!("at least {}", letters.len() - 1),
                None => letters.len().to_string(),
            };
            let counts = forms.iter().map(count).collect::<Vec<_>>().join(" or ");
            let noun = if counts == "1" { "argument" } else { "arguments" };
            return Err(Error::invalid(format!("{name} takes {counts} {noun}, not {}", args.len())));
        };
        if matches!(body, Body::Sql(_) | Body::Native(_) | Body::Library) {
            modifiers.refuse_for(name)?;
        }
        let letters = parameters.trim_end_matches('*').as_bytes();
        let converted = args.into_iter().enumerate().map(|(position, arg)| {
            let (letter, ty) = (letters[position.min(letters.len() - 1)], arg.ty.clone());
            self.coerce(arg, letter)?.map_err(|wanted| {
                Error::invalid(format!(
                    "argument {} of {name} must be {wanted}, not {}",
                    position + 1,
                    type_name(&ty)
                ))
            })
        });
        Ok(Some((*body, converted.collect::<Result<_>>()?)))
    }

    /// Spark's implicit casts. The inner error says what the letter wants.
    fn coerce(&self, arg: Value, letter: u8) -> Result<Result<Value, &'static str>> {
        let ty = arg.ty.clone();
        let loose = ty.is_null() || is_text(&ty);
        let (number, moment) = (loose || ty.is_numeric(), loose || is_moment(&ty));
        let converted = match letter {
            // Several of Spark's functions treat bytes as bytes, so reading them as text would mislead.
            b's' if !ty.is_nested() && !is_binary(&ty) => arg.text(),
            b's' => return Ok(Err("a STRING")),
            b'x' if loose || is_binary(&ty) => arg.cast(&DataType::Binary),
            b'x' => return Ok(Err("BINARY")),
            b'b' if loose || ty == DataType::Boolean => arg.cast(&DataType::Boolean),
            b'b' => return Ok(Err("a BOOLEAN")),
            b'i' if number => arg.cast(&DataType::Int32),
            b'l' if number => arg.cast(&DataType::Int64),
            b'd' if number => arg.cast(&DataType::Float64),
            b'n' if number => crate::operators::numeric(arg, ""),
            b'i' | b'l' | b'd' | b'n' => return Ok(Err("a number")),
            b'D' if moment => arg.cast(&DataType::Date32),
            b'T' if moment => arg.cast(&timestamp(&self.zone)),
            // Either kind of timestamp.
            b't' if matches!(ty, DataType::Timestamp(_, None)) => arg.in_micros(),
            b't' if moment => arg.cast(&timestamp(&self.zone)),
            b'D' | b'T' | b't' => return Ok(Err("a DATE or TIMESTAMP")),
            b'a' if ty.is_null() => arg.cast(&crate::types::list_of(DataType::Null)),
            b'a' if element_of(&ty).is_none() => return Ok(Err("an ARRAY")),
            b'm' if !matches!(ty, DataType::Map(..)) => return Ok(Err("a MAP")),
            _ => Ok(arg),
        };
        converted.map(Ok)
    }
}

/// The arguments of a function whose definition fixes their number.
fn take<const N: usize>(args: Vec<Value>) -> Result<[Value; N]> {
    args.try_into().map_err(|_| Error::internal("a function got the wrong number of arguments"))
}

fn constant_text<'v>(value: &'v Value, what: &str) -> Result<&'v str> {
    value.as_text().ok_or_else(|| Error::invalid(format!("{what} must be a constant STRING")))
}

/// Something made from a text argument, such as a regular expression: once, if it is a constant.
struct Prepared<T> {
    fixed: Option<T>,
    prepare: fn(&str) -> Result<T>,
}

impl<T> Prepared<T> {
    fn new(argument: &Value, prepare: fn(&str) -> Result<T>) -> Result<Self> {
        Ok(Self { fixed: argument.as_text().map(prepare).transpose()?, prepare })
    }

    fn with<R>(&self, text: &str, work: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        match &self.fixed {
            Some(fixed) => work(fixed),
            None => work(&(self.prepare)(text)?),
        }
    }
}
