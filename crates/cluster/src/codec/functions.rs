//! Expressions, and the functions that they call.
//!
//! DataFusion sends a function as its name. That is not enough: the dialect's are made for their arguments, a mask
//! has a key, two libraries share some names, and a policy keeps the zone that it was written in.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SessionState, SessionStateDefaults, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, ScalarUDF, WindowUDF};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{CastExpr, lit};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::physical_expr_node::ExprType;
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalExtensionExprNode};
use serde::{Deserialize, Serialize};
use vatn_dialect::{Method, external};
use vatn_engine::ship::{Packed, Plan, Recipe, Step};

use super::nodes::Codec;
use super::{from_json, garbled, pack, to_json, unpack};
use crate::plan::stays;

/// DataFusion's own, which its rules put in plans even where Spark's of the same name is registered.
static SHADOWED: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let all = SessionStateDefaults::default_scalar_functions();
    all.into_iter().map(|function| (function.name().to_owned(), function)).collect()
});

#[derive(Serialize, Deserialize)]
enum OwnExpr {
    Call(Box<CallForm>),
    /// To the one field of this schema. DataFusion's form has only its type, and a union needs all of it.
    Cast(Packed),
}

#[derive(Serialize, Deserialize)]
struct CallForm {
    name: String,
    zone: String,
    /// A schema of the one field that it gives.
    gives: Packed,
    function: Function,
}

#[derive(Serialize, Deserialize)]
enum Function {
    Registered(String),
    Shadowed(String),
    /// With the types of the request's arguments and of the result, and the arguments that are constants.
    Dialect(Method, Packed, Vec<Option<Packed>>),
    /// With the types of its arguments and of its result, and its formula with that one's schema.
    Engine(String, Box<Step>, Packed, Option<(Packed, Packed)>),
    /// A codec's name, and its text.
    Added(String, String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct AggregateForm {
    name: String,
    function: (String, Vec<u8>),
    arguments: Vec<Packed>,
    /// Each with whether it descends, and whether nulls come first.
    order: Vec<(Packed, bool, bool)>,
    is_distinct: bool,
    ignores_nulls: bool,
    is_reversed: bool,
}

pub(super) fn pack_schema(schema: &Schema) -> Result<Packed> {
    Ok(pack(&protobuf::Schema::try_from(schema).map_err(garbled)?))
}

pub(super) fn unpack_schema(packed: &Packed) -> Result<SchemaRef> {
    Schema::try_from(&unpack::<protobuf::Schema>(packed)?).map(Arc::new).map_err(garbled)
}

fn unpack_field(packed: &Packed) -> Result<FieldRef> {
    unpack_schema(packed)?.fields().first().cloned().ok_or_else(|| garbled("an expression has no type"))
}

pub(super) fn pack_value(value: &ScalarValue) -> Result<Packed> {
    Ok(pack(&protobuf::ScalarValue::try_from(value).map_err(garbled)?))
}

pub(super) fn unpack_value(packed: &Packed) -> Result<ScalarValue> {
    ScalarValue::try_from(&unpack::<protobuf::ScalarValue>(packed)?).map_err(garbled)
}

fn pack_types<'a>(takes: impl Iterator<Item = &'a DataType>, returns: &'a DataType) -> Result<Packed> {
    pack_schema(&Schema::new(Vec::from_iter(
        takes.chain([returns]).map(|ty| Field::new("", ty.clone(), true)),
    )))
}

fn unpack_types(packed: &Packed) -> Result<(Vec<DataType>, DataType)> {
    let mut types =
        Vec::from_iter(unpack_schema(packed)?.fields().iter().map(|field| field.data_type().clone()));
    let returns = types.pop().ok_or_else(|| garbled("a function has no type"))?;
    Ok((types, returns))
}

pub(super) fn unsendable(function: &str) -> datafusion::error::DataFusionError {
    stays(format!("workers cannot be given the function {function}"))
}

impl Codec<'_> {
    pub fn pack_expr(&self, expr: &PhysicalExprRef) -> Result<Packed> {
        self.encode_expr(expr).map(|node| pack(&node))
    }

    pub fn pack_all(&self, exprs: &[PhysicalExprRef]) -> Result<Vec<Packed>> {
        exprs.iter().map(|expr| self.pack_expr(expr)).collect()
    }

    pub fn unpack_expr(&self, packed: &Packed, schema: &Schema) -> Result<PhysicalExprRef> {
        self.decode_expr(&unpack(packed)?, schema)
    }

    pub fn unpack_all(&self, packed: &[Packed], schema: &Schema) -> Result<Vec<PhysicalExprRef>> {
        packed.iter().map(|expr| self.unpack_expr(expr, schema)).collect()
    }

    fn state_in(&self, zone: &str) -> Result<Arc<SessionState>> {
        match self.state.config_options().execution.time_zone.as_deref() == Some(zone) {
            true => Ok(self.state.clone()),
            false => self.workplace.state(zone, self.switches).map_err(external),
        }
    }

    pub(super) fn encode_expr(&self, expr: &PhysicalExprRef) -> Result<PhysicalExprNode> {
        if let Some(subquery) = expr.downcast_ref::<ScalarSubqueryExpr>() {
            let nothing = RecordBatch::new_empty(Arc::new(Schema::empty()));
            let value = match subquery.evaluate(&nothing) {
                Ok(ColumnarValue::Scalar(value)) => value,
                _ if self.has_answers => return Err(garbled("a subquery has not run")),
                _ => ScalarValue::try_new_null(subquery.return_field(&nothing.schema())?.data_type())?,
            };
            return self.encode_expr(&lit(value));
        }
        if let Some(cast) = expr.downcast_ref::<CastExpr>().filter(|cast| cast.has_explicit_nullability()) {
            let field = pack_schema(&Schema::new([cast.target_field().clone()]))?;
            return self.own_expr(&OwnExpr::Cast(field), std::slice::from_ref(cast.expr()));
        }
        let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else {
            return serialize_physical_expr_with_converter(expr, &self.aggregates, self);
        };
        let zone = call.config_options().execution.time_zone.clone().unwrap_or_else(|| "UTC".to_owned());
        let form = CallForm {
            name: call.name().to_owned(),
            gives: pack_schema(&Schema::new([call.return_field(&Schema::empty())?]))?,
            function: self.function_form(call.fun(), &*self.state_in(&zone)?)?,
            zone,
        };
        self.own_expr(&OwnExpr::Call(Box::new(form)), call.args())
    }

    fn own_expr(&self, form: &OwnExpr, inputs: &[PhysicalExprRef]) -> Result<PhysicalExprNode> {
        let inputs = inputs.iter().map(|input| self.physical_expr_to_proto(input, &self.aggregates));
        let node = PhysicalExtensionExprNode { expr: to_json(form)?, inputs: inputs.collect::<Result<_>>()? };
        Ok(PhysicalExprNode { expr_id: None, expr_type: Some(ExprType::Extension(node)) })
    }

    pub(super) fn decode_expr(&self, proto: &PhysicalExprNode, schema: &Schema) -> Result<PhysicalExprRef> {
        let Some(ExprType::Extension(call)) = &proto.expr_type else {
            return self.default_proto_to_physical_expr(proto, schema, &self.decoding());
        };
        let arguments =
            call.inputs.iter().map(|input| self.proto_to_physical_expr(input, schema, &self.decoding()));
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        let CallForm { name, zone, gives, function } = match from_json::<OwnExpr>(&call.expr)? {
            OwnExpr::Call(form) => *form,
            OwnExpr::Cast(field) => {
                let input = arguments.pop().ok_or_else(|| garbled("a cast has no input"))?;
                return Ok(Arc::new(CastExpr::new_with_target_field(input, unpack_field(&field)?, None)));
            }
        };
        let (state, gives) = (self.state_in(&zone)?, unpack_field(&gives)?);
        let function = self.function(function, &state).map_err(|_| unsendable(&name))?;
        Ok(Arc::new(ScalarFunctionExpr::new(
            &name,
            function,
            arguments,
            gives,
            state.config_options().clone(),
        )))
    }

    fn function_form(&self, function: &ScalarUDF, state: &SessionState) -> Result<Function> {
        let name = function.name();
        let is_it = |other: Option<&Arc<ScalarUDF>>| other.is_some_and(|other| **other == *function);
        if let Some(vatn_dialect::Recipe { method, arguments, returns }) = vatn_dialect::Recipe::of(function)
        {
            let constants =
                arguments.iter().map(|(_, constant)| constant.as_ref().map(pack_value).transpose());
            let types = pack_types(arguments.iter().map(|(ty, _)| ty), &returns)?;
            Ok(Function::Dialect(method, types, constants.collect::<Result<_>>()?))
        } else if let Some(Recipe { name, takes, returns, step, formula }) = Recipe::of(function) {
            let formula = match formula {
                Some((expr, schema)) => Some((self.pack_expr(expr)?, pack_schema(schema)?)),
                None => None,
            };
            Ok(Function::Engine(
                name.clone(),
                Box::new(step.clone()),
                pack_types(takes.iter(), returns)?,
                formula,
            ))
        } else if is_it(state.scalar_functions().get(name)) {
            Ok(Function::Registered(name.to_owned()))
        } else if is_it(SHADOWED.get(name)) {
            Ok(Function::Shadowed(name.to_owned()))
        } else {
            let mut codecs = self.workplace.function_codecs().iter();
            let added = codecs
                .find_map(|codec| Some(Function::Added(codec.name.to_owned(), (codec.encode)(function)?)));
            added.ok_or_else(|| unsendable(name))
        }
    }

    fn function(&self, form: Function, state: &SessionState) -> Result<Arc<ScalarUDF>> {
        match form {
            Function::Registered(name) => {
                state.scalar_functions().get(&name).cloned().ok_or_else(|| unsendable(&name))
            }
            Function::Shadowed(name) => SHADOWED.get(&name).cloned().ok_or_else(|| unsendable(&name)),
            Function::Dialect(method, types, constants) => {
                let (takes, returns) = unpack_types(&types)?;
                let constants =
                    constants.iter().map(|constant| constant.as_ref().map(unpack_value).transpose());
                let arguments = takes.into_iter().zip(constants.collect::<Result<Vec<_>>>()?).collect();
                let bound_in = method.zone().map(|zone| self.state_in(zone)).transpose()?;
                let recipe = vatn_dialect::Recipe { method, arguments, returns };
                recipe.make(bound_in.as_deref().unwrap_or(state)).map_err(external)
            }
            Function::Engine(name, step, types, formula) => {
                let step = *step;
                let (takes, returns) = unpack_types(&types)?;
                let formula = formula.map(|(expr, schema)| {
                    let schema = unpack_schema(&schema)?;
                    self.unpack_expr(&expr, &schema).map(|expr| (expr, schema))
                });
                let recipe = Recipe { name, takes, returns, step, formula: formula.transpose()? };
                recipe.make(self.workplace).map(Arc::new).map_err(external)
            }
            Function::Added(name, text) => {
                let codec = self.workplace.function_codecs().iter().find(|codec| codec.name == name);
                (codec.ok_or_else(|| unsendable(&name))?.decode)(&text).map(Arc::new).map_err(external)
            }
        }
    }

    pub(super) fn aggregate_form(&self, call: &AggregateFunctionExpr) -> Result<AggregateForm> {
        let mut kind = Vec::new();
        self.aggregates.try_encode_udaf(call.fun(), &mut kind)?;
        let key = |key: &PhysicalSortExpr| {
            Ok((self.pack_expr(&key.expr)?, key.options.descending, key.options.nulls_first))
        };
        Ok(AggregateForm {
            name: call.name().to_owned(),
            function: (call.fun().name().to_owned(), kind),
            arguments: self.pack_all(&call.expressions())?,
            order: call.order_bys().iter().map(key).collect::<Result<_>>()?,
            is_distinct: call.is_distinct(),
            ignores_nulls: call.ignore_nulls(),
            is_reversed: call.is_reversed(),
        })
    }

    pub(super) fn aggregate(
        &self,
        form: AggregateForm,
        rows: SchemaRef,
    ) -> Result<Arc<AggregateFunctionExpr>> {
        let function = self.aggregates.try_decode_udaf(&form.function.0, &form.function.1)?;
        let key = |(expr, descending, nulls_first): &(Packed, bool, bool)| {
            Ok(PhysicalSortExpr::new(
                self.unpack_expr(expr, &rows)?,
                SortOptions::new(*descending, *nulls_first),
            ))
        };
        AggregateExprBuilder::new(function, self.unpack_all(&form.arguments, &rows)?)
            .order_by(form.order.iter().map(key).collect::<Result<_>>()?)
            .schema(rows.clone())
            .alias(form.name)
            .with_distinct(form.is_distinct)
            .with_ignore_nulls(form.ignores_nulls)
            .with_reversed(form.is_reversed)
            .build()
            .map(Arc::new)
    }
}

/// Sends an aggregate as its name, and which of those of that name it is.
#[derive(Debug)]
pub(super) struct Aggregates(pub(super) Arc<SessionState>);

impl Aggregates {
    fn named(&self, name: &str) -> Vec<Arc<AggregateUDF>> {
        let registered = self.0.aggregate_functions().get(name).cloned();
        // A rule tells a function if its rows come in its order.
        let told = registered.iter().flat_map(|own| AggregateUDF::clone(own).with_beneficial_ordering(true));
        let told = Vec::from_iter(told.flatten().map(Arc::new));
        let own = vatn_dialect::own_aggregates().into_iter().filter(|own| own.name() == name);
        registered.into_iter().chain(told).chain(own).collect()
    }
}

impl PhysicalExtensionCodec for Aggregates {
    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        Err(garbled("a node is of no known kind"))
    }

    fn try_encode(&self, node: Plan, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        Err(stays(format!("workers cannot run {}", node.name())))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, kind: &mut Vec<u8>) -> Result<()> {
        let position = self.named(function.name()).iter().position(|known| **known == *function);
        kind.push(position.ok_or_else(|| unsendable(function.name()))? as u8);
        Ok(())
    }

    fn try_decode_udaf(&self, name: &str, kind: &[u8]) -> Result<Arc<AggregateUDF>> {
        let known =
            kind.first().and_then(|position| self.named(name).into_iter().nth(usize::from(*position)));
        known.ok_or_else(|| unsendable(name))
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        match self.0.window_functions().get(function.name()) {
            Some(known) if **known == *function => Ok(()),
            _ => Err(unsendable(function.name())),
        }
    }
}
