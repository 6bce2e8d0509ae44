//! A function in Python, as one of DataFusion's. A statement has a process for each thread that calls it.

use std::hash::{Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, ErrorKind, Result};
use vatn_dialect::{COMPILED, external};
use vatn_engine::Session;
use vatn_engine::extend::{Function, Returns, Running, parse_type};

use super::blocking;
use crate::script::{MOST_RESULT_BYTES, Python, cannot, dedented, from_python, into_python, python_shape};

/// How often a waiting statement looks at the time, and whether it is cancelled.
const TICK: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Values(Vec<Value>),
    Error(String),
}

/// A running `function.py`. Its standard output is a socket, on which it answers each line with one.
struct Process {
    socket: UnixStream,
    running: Option<(Child, TempDir)>,
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some((mut child, folder)) = self.running.take() {
            // Waiting closes the supervisor's input, at which it ends all that the function has started.
            let _ = std::thread::Builder::new().spawn(move || {
                let _ = child.wait();
                drop(folder);
            });
        }
    }
}

struct Script {
    name: String,
    /// The first line that a process reads.
    definition: String,
    returns: DataType,
    signature: Signature,
    python: Python,
    cancel: CancellationToken,
    idle: Mutex<Vec<Process>>,
}

pub(super) fn compile<'a>(
    session: &'a mut Session,
    name: &'a str,
    function: &'a Function,
) -> Running<'a, ScalarUDF> {
    Box::pin(async move { Script::new(session, name, function).await.map(ScalarUDF::new_from_impl) })
}

/// Refuses names that Python lacks, and a body that does not parse. Nothing of the body runs.
pub(super) async fn check(session: &mut Session, name: &str, function: &Function) -> Result<()> {
    let script = Script::new(session, name, function).await?;
    blocking(|| script.start().map(drop))
}

fn is_pause(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut | io::ErrorKind::Interrupted)
}

impl Script {
    async fn new(session: &mut Session, name: &str, function: &Function) -> Result<Self> {
        let python = Python::permitted(session).await?;
        let Returns::Value(Some(returns)) = &function.returns else {
            return Err(Error::internal("a function in Python has no type"));
        };
        let (returns, mut parameters) = (parse_type(returns, session.zone())?, Vec::new());
        for parameter in &function.parameters {
            parameters.push(json!([parameter.name, python_shape(&parse_type(&parameter.ty, "UTC")?)?]));
        }
        let (body, shape) = (dedented(&function.body), python_shape(&returns)?);
        let volatility = if function.is_deterministic { Volatility::Immutable } else { Volatility::Volatile };
        Ok(Self {
            name: format!("{COMPILED}{name}"),
            definition: json!({ "parameters": parameters, "returns": shape, "body": body }).to_string(),
            returns,
            signature: match function.parameters.len() {
                0 => Signature::nullary(volatility),
                count => Signature::any(count, volatility),
            },
            python,
            cancel: session.monitor().token(),
            idle: Mutex::default(),
        })
    }

    fn start(&self) -> Result<Process> {
        let (mut command, folder) = self.python.command()?;
        let connect = || -> io::Result<(UnixStream, UnixStream, UnixStream)> {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_read_timeout(Some(TICK))?;
            ours.set_write_timeout(Some(TICK))?;
            Ok((ours, theirs.try_clone()?, theirs))
        };
        let (socket, out, err) = connect().map_err(cannot("make a socket for Python"))?;
        let spawned = command.stdout(OwnedFd::from(out)).stderr(OwnedFd::from(err)).spawn();
        // It holds the other end, whose closing tells that Python has ended.
        drop(command);
        let mut child = spawned.map_err(|error| self.python.cannot_start(error))?;
        if let Some(input) = &mut child.stdin {
            // If it has died already, its last words say why.
            let _ = input.write_all(self.python.order(include_str!("function.py"), None).as_bytes());
        }
        let mut process = Process { socket, running: Some((child, folder)) };
        self.ask(&mut process, &self.definition).map(|_| process)
    }

    fn ask(&self, process: &mut Process, question: &str) -> Result<Vec<Value>> {
        let (line, since, most) = (format!("{question}\n"), Instant::now(), self.python.batch_time());
        let (mut unsent, mut answer, mut buffer) = (line.as_bytes(), Vec::<u8>::new(), vec![0u8; 64 << 10]);
        while !answer.ends_with(b"\n") {
            if self.cancel.is_cancelled() {
                return Err(Error::cancelled());
            }
            if since.elapsed() > most {
                return Err(Error::limit(format!("one batch of rows took longer than {most:?}"))
                    .with_hint("do less, or raise python_batch_time under [scripts] in vatn.toml"));
            }
            if answer.len() > MOST_RESULT_BYTES {
                let most = MOST_RESULT_BYTES >> 20;
                return Err(Error::limit(format!(
                    "the results for one batch of rows are larger than {most}MB"
                )));
            }
            if !unsent.is_empty() {
                match process.socket.write(unsent) {
                    Ok(sent) => unsent = &unsent[sent..],
                    Err(error) if is_pause(&error) => {}
                    Err(_) => unsent = &[],
                }
                continue;
            }
            match process.socket.read(&mut buffer) {
                Err(error) if is_pause(&error) => {}
                Ok(0) | Err(_) => break,
                Ok(read) => answer.extend_from_slice(&buffer[..read]),
            }
        }
        match serde_json::from_slice::<Answer>(&answer) {
            Ok(Answer::Values(values)) => Ok(values),
            Ok(Answer::Error(text)) => Err(Error::data(text)),
            Err(_) if answer.is_empty() || answer.starts_with(b"{") => Err(Error::data("Python ended early")),
            Err(_) => {
                let words = String::from_utf8_lossy(&answer[..answer.len().min(1_000)]).trim().to_owned();
                Err(Error::data("Python ended early").because(words))
            }
        }
    }

    fn call(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let columns = columns.iter().map(into_python).collect::<Result<Vec<_>>>()?;
        let question = serde_json::to_string(&(rows, columns))
            .map_err(|e| Error::internal("cannot send rows to Python").because(e))?;
        let idle = self.idle.lock().pop();
        let mut process = idle.map_or_else(|| self.start(), Ok)?;
        let values = self.ask(&mut process, &question)?;
        if values.len() != rows {
            return Err(Error::data(format!("Python gave {} values for {rows} rows", values.len())));
        }
        self.idle.lock().push(process);
        from_python(values, &self.returns)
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
        let rows = call.number_rows;
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.returns)));
        }
        let columns = call.args.iter().map(|arg| arg.to_array(rows)).collect::<Result<Vec<_>, _>>()?;
        blocking(|| self.call(&columns, rows)).map(ColumnarValue::Array).map_err(|error| {
            external(match error.kind() {
                ErrorKind::Cancelled => error,
                _ => error.context(format!("the function {} failed", &self.name[COMPILED.len()..])),
            })
        })
    }
}

impl std::fmt::Debug for Script {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.definition == other.definition
    }
}

impl Eq for Script {}

impl Hash for Script {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
