//! A JavaScript engine that lives for one piece of work, on a thread of its own.
//!
//! It has the language and nothing else: no file, socket, module or timer. Nothing outlasts it, so nothing passes
//! from one statement, or one user, to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rquickjs::context::{EvalOptions, intrinsic};
use rquickjs::{Array, Coerced, Context, Ctx, FromJs, Function, Runtime, Value};
use vatn_base::{Error, ErrorKind, Result};

use super::promises::Promises;
use super::settings::Limits;

const STACK_BYTES: usize = 4 << 20;
/// The engine measures its stack only between calls.
const THREAD_BYTES: usize = 4 * STACK_BYTES;
const LONGEST_MESSAGE: usize = 2000;
/// What the frames of users' code are called in a stack trace.
const FILE: &str = "body";

/// Engines that have been told to stop, and are still inside one of the language's own functions.
static LINGERING: AtomicUsize = AtomicUsize::new(0);
const MOST_LINGERING: usize = 16;

type Library = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExpCompiler,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::TypedArrays,
    intrinsic::Promise,
);

/// The conversions of `prelude.js`, in its order. All but the first give `undefined` for another kind of value.
#[derive(Clone, Copy)]
pub(super) enum Helper {
    MapOfPairs,
    /// Of a plain object, too.
    PairsOfMap,
    TextOfDate,
    PairsOfObject,
}

pub(crate) struct Realm<'js> {
    pub(super) ctx: Ctx<'js>,
    pub(super) limits: Limits,
    /// What `prelude.js` gives.
    pub(super) helpers: Array<'js>,
}

/// Counts its engine as lingering from when it is made until the engine's thread ends.
struct Lingering;

impl Drop for Lingering {
    fn drop(&mut self) {
        LINGERING.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Control {
    is_stopped: AtomicBool,
    lingering: std::sync::OnceLock<Lingering>,
}

/// Dropping it stops the engine. Nobody waits for that, since an engine looks up from its work only now and then.
pub(crate) struct Leash(Arc<Control>);

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::Relaxed);
        LINGERING.fetch_add(1, Ordering::Relaxed);
        self.0.lingering.get_or_init(|| Lingering);
    }
}

/// Starts `work` in a new engine, and hands what it gives to `finish`.
pub(crate) fn start<T>(
    limits: Limits,
    is_deterministic: bool,
    work: impl for<'js> FnOnce(&Realm<'js>) -> Result<T> + Send + 'static,
    finish: impl FnOnce(Result<T>) + Send + 'static,
) -> Result<Leash> {
    if LINGERING.load(Ordering::Relaxed) >= MOST_LINGERING {
        return Err(Error::new(ErrorKind::Busy, "too much JavaScript that was stopped has yet to end")
            .with_hint("try again later"));
    }
    let control = Arc::new(Control::default());
    let own = control.clone();
    let run = move || {
        let cannot_start = |e| Error::limit("cannot start JavaScript").because(e);
        let runtime = Runtime::new().map_err(cannot_start)?;
        runtime.set_memory_limit(limits.memory);
        runtime.set_max_stack_size(STACK_BYTES);
        runtime.set_interrupt_handler(Some(Box::new(move || own.is_stopped.load(Ordering::Relaxed))));
        let promises = Promises::watch(&runtime, limits);
        let context = Context::custom::<Library>(&runtime).map_err(cannot_start)?;
        context.with(|ctx| {
            let realm = Realm::new(ctx, limits, is_deterministic).map_err(cannot_start)?;
            work(&realm).and_then(|given| promises.settle(&realm).map(|()| given))
        })
    };
    let thread = std::thread::Builder::new().name("javascript".into()).stack_size(THREAD_BYTES);
    thread
        .spawn(move || finish(run()))
        .map_err(|e| Error::limit("cannot start a thread for JavaScript").because(e))?;
    Ok(Leash(control))
}

/// What is heard of an engine whose thread has ended without a word.
pub(crate) fn lost() -> Error {
    Error::internal("the JavaScript engine hit a fault").with_hint("please report it")
}

impl<'js> Realm<'js> {
    fn new(ctx: Ctx<'js>, limits: Limits, is_deterministic: bool) -> rquickjs::Result<Self> {
        let prelude: Function = ctx.eval(include_str!("prelude.js"))?;
        Ok(Self { helpers: prelude.call((is_deterministic,))?, ctx, limits })
    }

    pub(super) fn help<T: FromJs<'js>>(&self, helper: Helper, value: Value<'js>) -> rquickjs::Result<T> {
        self.helpers.get::<Function>(helper as usize)?.call((value,))
    }

    /// A `Date` as text in UTC.
    pub(super) fn instant(&self, value: &Value<'js>) -> Result<Option<String>> {
        self.caught(self.help(Helper::TextOfDate, value.clone()))
    }

    /// `head` is all of a function up to its brace. The body's lines keep their numbers.
    pub(crate) fn compile(&self, head: &str, body: &str) -> Result<Function<'js>> {
        let mut options = EvalOptions::default();
        options.filename = Some(FILE.to_owned());
        let compiled = self.ctx.eval_with_options(format!("({head} {{{body}\n}})"), options);
        self.caught(compiled)
            .map_err(|e| if e.kind() == ErrorKind::Data { e.with_kind(ErrorKind::Syntax) } else { e })
    }

    pub(crate) fn caught<T>(&self, result: rquickjs::Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            rquickjs::Error::Exception => thrown(&self.ctx, self.limits, &self.ctx.catch()),
            rquickjs::Error::Allocation => out_of_memory(self.limits),
            rquickjs::Error::WouldBlock => Error::data("it awaits a promise that nothing will settle"),
            other => Error::data(other.to_string()),
        })
    }
}

fn out_of_memory(limits: Limits) -> Error {
    Error::limit(format!("JavaScript needs more than its {}MB of memory", limits.memory >> 20))
        .with_hint("use less, or raise javascript_memory under [scripts] in vatn.toml")
}

pub(super) fn thrown(ctx: &Ctx<'_>, limits: Limits, value: &Value<'_>) -> Error {
    // With no room left for an error, the engine throws null.
    let Some(Coerced(text)) = value.get::<Coerced<String>>().ok().filter(|_| !value.is_null()) else {
        ctx.catch();
        return out_of_memory(limits);
    };
    if text.starts_with("InternalError: out of memory") {
        return out_of_memory(limits);
    }
    if text.contains("Maximum call stack size exceeded") {
        return Error::limit(format!("JavaScript needs more than its {}MB of stack", STACK_BYTES >> 20))
            .with_hint("use a loop in place of the recursion");
    }
    let stack = value.as_exception().and_then(|exception| exception.stack()).unwrap_or_default();
    let line =
        stack.split_once(&format!("{FILE}:")).and_then(|(_, place)| place.split([':', ')', '\n']).next());
    let message: String = text.chars().take(LONGEST_MESSAGE).collect();
    let error = Error::data(line.map_or(message.clone(), |line| format!("line {line}: {message}")));
    match text.to_lowercase().contains("bigint") {
        true => error.with_hint("a BIGINT is a bigint in JavaScript: write x + 1n, or Number(x)"),
        false => error,
    }
}
