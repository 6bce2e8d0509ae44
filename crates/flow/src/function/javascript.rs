//! A function in JavaScript, as one of DataFusion's. Each batch of rows gets a new engine.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use rquickjs::function::Args;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result};
use vatn_dialect::{COMPILED, external};
use vatn_engine::Lake;
use vatn_engine::extend::{Function, Returns, parse_type};

use super::blocking;
use crate::script::{Limits, MOST_RESULT_BYTES, Reader, Realm, Settings, Writer, lost, start};

/// How often a waiting statement looks at the time, and whether it is cancelled.
const TICK: Duration = Duration::from_millis(20);

/// All that a worker needs to call it.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Source {
    name: String,
    parameters: Vec<String>,
    returns: String,
    zone: String,
    body: String,
    is_deterministic: bool,
    limits: Limits,
}

#[derive(Debug)]
struct Script {
    source: Arc<Source>,
    name: String,
    returns: DataType,
    signature: Signature,
    cancel: CancellationToken,
    /// The optimiser tries a call of constants in each pass, and each would take the whole time limit.
    spent: OnceLock<(Vec<ArrayRef>, Error)>,
}

fn source_of(lake: &Lake, name: &str, function: &Function, zone: &str) -> Result<Source> {
    let Returns::Value(Some(returns)) = &function.returns else {
        return Err(Error::internal("a function in JavaScript has no type"));
    };
    Ok(Source {
        name: name.to_owned(),
        parameters: function.parameters.iter().map(|parameter| parameter.name.clone()).collect(),
        returns: returns.clone(),
        zone: zone.to_owned(),
        body: function.body.clone(),
        is_deterministic: function.is_deterministic,
        limits: Settings::of(lake)?.limits,
    })
}

pub(super) fn compile(
    lake: &Lake,
    name: &str,
    function: &Function,
    zone: &str,
    cancel: CancellationToken,
) -> Result<ScalarUDF> {
    Script::new(source_of(lake, name, function, zone)?, cancel).map(ScalarUDF::new_from_impl)
}

/// Refuses names and types that JavaScript lacks, and a body that does not parse.
pub(super) fn check(lake: &Lake, name: &str, function: &Function, cancel: CancellationToken) -> Result<()> {
    let mut columns = Vec::new();
    for parameter in &function.parameters {
        let name = &parameter.name;
        if name.starts_with(char::is_numeric) || name.contains(|c: char| !c.is_alphanumeric() && c != '_') {
            return Err(Error::invalid(format!("{name:?} cannot be a name in JavaScript")));
        }
        let ty = parse_type(&parameter.ty, "UTC")?;
        Writer::new(&ty)?;
        columns.push(new_empty_array(&ty));
    }
    Script::new(source_of(lake, name, function, "UTC")?, cancel)?.call(&columns, 0).map(drop)
}

pub(super) fn encode(function: &ScalarUDF) -> Option<String> {
    serde_json::to_string(&*function.inner().downcast_ref::<Script>()?.source).ok()
}

pub(super) fn decode(text: &str) -> Result<ScalarUDF> {
    let source =
        serde_json::from_str(text).map_err(|e| Error::internal("cannot read a function").because(e))?;
    Script::new(source, CancellationToken::new()).map(ScalarUDF::new_from_impl)
}

impl Script {
    fn new(source: Source, cancel: CancellationToken) -> Result<Self> {
        let volatility = if source.is_deterministic { Volatility::Immutable } else { Volatility::Volatile };
        Ok(Self {
            name: format!("{COMPILED}{}", source.name),
            returns: parse_type(&source.returns, &source.zone)?,
            signature: match source.parameters.len() {
                0 => Signature::nullary(volatility),
                count => Signature::any(count, volatility),
            },
            source: Arc::new(source),
            cancel,
            spent: OnceLock::new(),
        })
    }

    fn call(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let readers = columns.iter().map(Reader::new).collect::<Result<Vec<_>>>()?;
        let (mut writer, source) = (Writer::new(&self.returns)?, self.source.clone());
        let (done, (sender, receiver)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
        let counter = done.clone();
        let work = move |realm: &Realm<'_>| {
            let function =
                realm.compile(&format!("function({})", source.parameters.join(", ")), &source.body)?;
            let mut room = MOST_RESULT_BYTES;
            for row in 0..rows {
                let mut args = Args::new(function.ctx().clone(), readers.len());
                for reader in &readers {
                    realm.caught(reader.value(realm, row).and_then(|value| args.push_arg(value)))?;
                }
                writer.push(realm, &realm.caught(function.call_arg(args))?, &mut room)?;
                counter.store(row + 1, Ordering::Relaxed);
            }
            writer.finish()
        };
        let Source { limits, is_deterministic, .. } = *self.source;
        let _leash = start(limits, is_deterministic, work, move |result| drop(sender.send(result)))?;
        let wait = || {
            let (mut seen, mut since) = (0, Instant::now());
            while !self.cancel.is_cancelled() {
                match (receiver.recv_timeout(TICK), done.load(Ordering::Relaxed)) {
                    (Ok(result), _) => return result,
                    (Err(RecvTimeoutError::Disconnected), _) => return Err(lost()),
                    (_, now) if now != seen => (seen, since) = (now, Instant::now()),
                    _ if since.elapsed() > limits.call_time => {
                        return Err(Error::limit(format!(
                            "one call took longer than {:?}",
                            limits.call_time
                        ))
                        .with_hint("do less, or raise javascript_call_time under [scripts] in vatn.toml"));
                    }
                    _ => {}
                }
            }
            Err(Error::cancelled())
        };
        blocking(wait)
    }

    fn failure(&self, error: Error) -> datafusion::error::DataFusionError {
        external(match error.kind() {
            ErrorKind::Cancelled => error,
            _ => error.context(format!("the function {} failed", self.source.name)),
        })
    }
}

impl ScalarUDFImpl for Script {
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
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.returns)));
        }
        let is_constant = self.source.is_deterministic
            && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { call.number_rows };
        let columns = call.args.iter().map(|arg| arg.to_array(rows)).collect::<Result<Vec<_>, _>>()?;
        if !is_constant {
            return self.call(&columns, rows).map(ColumnarValue::Array).map_err(|e| self.failure(e));
        }
        let value = match self.spent.get() {
            Some((tried, error)) if *tried == columns => Err(error.clone()),
            _ => self.call(&columns, 1),
        };
        if let Some(error) = value.as_ref().err().filter(|error| error.kind() == ErrorKind::Limit) {
            self.spent.get_or_init(|| (columns, error.clone()));
        }
        ScalarValue::try_from_array(&value.map_err(|e| self.failure(e))?, 0).map(ColumnarValue::Scalar)
    }
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Script {}

impl Hash for Script {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
