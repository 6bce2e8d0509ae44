//! How a [`Kernel`] came to be, so that another process can make the same one.
//!
//! A closure cannot be sent anywhere. So each place where binding starts to make kernels says what it was asked
//! for, and the kernels keep that. Asking again, with stand-ins for the arguments, gives their like.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ScalarUDF};
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};

use crate::convert::{Mode, convert};
use crate::error::Ours;
use crate::functions::{self, Body, Context, Modifiers};
use crate::kernel::Kernel;
use crate::operators::{self, Arithmetic};
use crate::value::Value;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Maker {
    Function { name: String, distinct: bool, zone: String },
    Convert(Mode),
    Arithmetic(Arithmetic, Mode, String),
    Negate,
    Ordered,
    Escape(char),
    Field(String),
    Subscript,
    Positions,
    Pin,
}

/// The type of an argument, and its value if it is a constant.
pub type Shape = (DataType, Option<ScalarValue>);

#[derive(Debug)]
pub(crate) struct Request {
    maker: Maker,
    arguments: Vec<Shape>,
}

/// A request, and how many kernels it had made before this one.
pub(crate) type Origin = (Arc<Request>, usize);

thread_local! {
    /// The innermost request under way. Passing it down would add an argument to every function's definition.
    static CURRENT: RefCell<Option<Origin>> = const { RefCell::new(None) };
}

/// While it lives, new kernels are put down to its request. It holds the one before.
pub(crate) struct Recording(Option<Origin>);

impl Maker {
    #[must_use]
    pub(crate) fn record<'a>(self, arguments: impl IntoIterator<Item = &'a Value>) -> Recording {
        let shapes = arguments.into_iter().map(|value| (value.ty.clone(), value.as_literal().cloned()));
        Recording(CURRENT.replace(Some((Arc::new(Request { maker: self, arguments: shapes.collect() }), 0))))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

pub(crate) fn next_origin() -> Option<Origin> {
    CURRENT.with_borrow_mut(|current| {
        let (request, made) = current.as_mut()?;
        *made += 1;
        Some((request.clone(), *made - 1))
    })
}

/// The part of a [`Recipe`] that holds no type or value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Method(Maker, usize);

impl Method {
    /// The zone of the session that must follow it, if that matters.
    pub fn zone(&self) -> Option<&str> {
        match &self.0 {
            Maker::Function { zone, .. } => Some(zone),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Recipe {
    pub method: Method,
    pub arguments: Vec<Shape>,
    pub returns: DataType,
}

impl Recipe {
    /// `None` unless the function is one of the dialect's own.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let kernel = function.inner().downcast_ref::<Kernel>()?;
        let (request, number) = kernel.origin.as_ref()?;
        let method = Method(request.maker.clone(), *number);
        Some(Self { method, arguments: request.arguments.clone(), returns: kernel.returns.clone() })
    }

    pub fn make(&self, state: &SessionState) -> Result<Arc<ScalarUDF>> {
        let mut found = None;
        let visited = self.bind(&Context::new(state))?.expr.apply(|expr| match expr {
            Expr::ScalarFunction(call) if Self::of(&call.func).as_ref() == Some(self) => {
                found = Some(call.func.clone());
                Ok(TreeNodeRecursion::Stop)
            }
            _ => Ok(TreeNodeRecursion::Continue),
        });
        visited.ours()?;
        found.ok_or_else(unlike)
    }

    fn bind(&self, context: &Context) -> Result<Value> {
        let stand_in = |(ty, constant): &Shape| match constant {
            Some(constant) => Value::new(Expr::Literal(constant.clone(), None), ty.clone()),
            None => {
                let field = Arc::new(Field::new("argument", ty.clone(), true));
                Value::new(Expr::ScalarVariable(field, vec!["argument".to_owned()]), ty.clone())
            }
        };
        let values: Vec<_> = self.arguments.iter().map(stand_in).collect();
        let at = |position: usize| values.get(position).cloned().ok_or_else(unlike);
        match &self.method.0 {
            Maker::Function { name, distinct, .. } => {
                let modifiers = Modifiers { distinct: *distinct, ..Modifiers::default() };
                let (body, _) = context.resolve(name, values.clone(), &modifiers)?.ok_or_else(unlike)?;
                context.call_native(name, body, values, &modifiers)
            }
            Maker::Convert(mode) => convert(at(0)?, &self.returns, mode.clone()),
            Maker::Arithmetic(op, mode, zone) => {
                operators::arithmetic(*op, at(0)?, at(1)?, mode.clone(), zone)
            }
            Maker::Negate => operators::negate(at(0)?),
            Maker::Ordered => Ok(operators::ordered(at(0)?)),
            Maker::Escape(escape) => operators::like(at(0)?, at(1)?, Some(*escape), false),
            Maker::Field(name) => functions::field(at(0)?, name),
            Maker::Subscript => functions::subscript(at(0)?, at(1)?),
            Maker::Positions => Ok(functions::positions(at(0)?)),
            Maker::Pin => Ok(functions::pinned(at(0)?)),
        }
    }
}

impl Context<'_> {
    /// Calls a function that is defined in Rust, with arguments that have been converted for it.
    pub(crate) fn call_native(
        &self,
        name: &str,
        body: Body,
        args: Vec<Value>,
        modifiers: &Modifiers,
    ) -> Result<Value> {
        let maker =
            Maker::Function { name: name.to_owned(), distinct: modifiers.distinct, zone: self.zone.clone() };
        let _recording = maker.record(&args);
        match body {
            Body::Native(function) => function(self, args),
            Body::Aggregate(function) => function(self, args, modifiers),
            _ => Err(unlike()),
        }
    }
}

fn unlike() -> Error {
    Error::unsupported("it comes out otherwise when it is made again")
}
