//! The functions that the engine makes for one statement, each with all that it takes to make it again.

use std::hash::{Hash, Hasher};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExprRef;
use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};

use super::{Packed, Workplace};
use crate::session::access::MaskFunction;
use crate::write::Mapping;

/// How another crate's functions travel. One that does not come back equal stays on the server.
#[derive(Debug, Clone, Copy)]
pub struct FunctionCodec {
    pub name: &'static str,
    /// `None` for a function of some other kind.
    pub encode: fn(&ScalarUDF) -> Option<String>,
    pub decode: fn(&str) -> Result<ScalarUDF>,
}

/// Makes a mask from the text that its [`Cover`](crate::extend::Cover) has for it.
pub type MaskMaker = fn(&str) -> Result<MaskFunction>;

/// What a function does.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Step(pub(crate) Kind);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Mapping(Mapping),
    /// With the name of the policy or mask, for the denial that takes the place of any error.
    Sealed(String, Sealed),
    /// With a sorted sample of each column.
    ZOrder(Vec<Vec<Packed>>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Sealed {
    Formula,
    /// The mask of this text, of the field that the path leads to.
    Mask(String, Vec<usize>),
    /// A struct, with another value for the field that the path leads to.
    Graft(Vec<usize>),
}

#[derive(Clone)]
pub struct Recipe {
    pub name: String,
    pub takes: Vec<DataType>,
    pub returns: DataType,
    pub step: Step,
    /// An expression that it works out over its arguments, which are the columns of this schema.
    pub formula: Option<(PhysicalExprRef, SchemaRef)>,
}

type Body = dyn Fn(&[ColumnarValue]) -> PlanResult<ColumnarValue> + Send + Sync;

impl Recipe {
    pub(crate) fn new(name: &str, takes: Vec<DataType>, returns: DataType, kind: Kind) -> Self {
        Self { name: name.to_owned(), takes, returns, step: Step(kind), formula: None }
    }

    pub fn of(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref::<Made>().map(|made| &made.recipe)
    }

    /// The function, of which `body` must do just what the recipe says.
    pub(crate) fn with_body(
        self,
        body: impl Fn(&[ColumnarValue]) -> PlanResult<ColumnarValue> + Send + Sync + 'static,
    ) -> ScalarUDF {
        let signature = Signature::exact(self.takes.clone(), Volatility::Immutable);
        ScalarUDF::new_from_impl(Made { recipe: self, signature, body: Box::new(body) })
    }

    pub fn make(self, workplace: &Workplace) -> Result<ScalarUDF> {
        match self.step.0.clone() {
            Kind::Mapping(mapping) => Ok(mapping.function(self)),
            Kind::ZOrder(samples) => crate::procedure::z_key(self, samples),
            Kind::Sealed(what, Sealed::Mask(text, path)) => {
                let make =
                    workplace.extensions.masks.ok_or_else(|| Error::unsupported("there are no masks"))?;
                Ok(crate::query::sealed::masking(self, what, make(&text)?, path))
            }
            Kind::Sealed(what, Sealed::Graft(path)) => Ok(crate::query::sealed::grafting(self, what, path)),
            Kind::Sealed(what, Sealed::Formula) => {
                let formula = self.formula.clone().ok_or_else(|| Error::internal("a formula is missing"))?;
                Ok(crate::query::sealed::evaluating(self, what, formula))
            }
        }
    }
}

/// It equals only itself, so that no rule takes one mask for another.
struct Made {
    recipe: Recipe,
    signature: Signature,
    body: Box<Body>,
}

impl ScalarUDFImpl for Made {
    fn name(&self) -> &str {
        &self.recipe.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> PlanResult<DataType> {
        Ok(self.recipe.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> PlanResult<ColumnarValue> {
        (self.body)(&call.args)
    }
}

/// A recipe may hold a mask's key.
impl std::fmt::Debug for Made {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.recipe.name)
    }
}

impl PartialEq for Made {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Made {}

impl Hash for Made {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.recipe.name.hash(state);
    }
}
