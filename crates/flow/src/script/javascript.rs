//! A job in JavaScript. Its statements run in the run's own transaction, so they land together or not at all.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, TimeUnit};
use futures::TryStreamExt;
use rquickjs::{Array, Ctx, Exception, Function, Promise, Value};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use vatn_base::{Error, Result};
use vatn_engine::extend::Running;
use vatn_engine::{Outcome, Parameter, Session};

use super::{Limits, Reader, Realm, Settings, Writer, facts, lost, start};
use crate::job::{Attempt, Log, Spec};

const HEAD: &str = "async function()";
const MOST_PARAMETERS: usize = 65_535;
const DEEPEST_ARRAY: usize = 8;

enum Answer {
    Rows(Vec<RecordBatch>),
    Changed(Option<u64>),
}

/// What the engine's thread says. It waits for each statement's answer, so there is one at a time.
enum Message {
    Statement(String, Vec<Parameter>, mpsc::Sender<Result<Answer>>),
    Ended(Result<()>),
}

pub(super) fn check<'a>(session: &'a mut Session, spec: &'a Spec) -> Running<'a, ()> {
    Box::pin(async move {
        let (limits, body) = (Settings::of(session.lake())?.limits, spec.body.clone());
        let (sender, parsed) = tokio::sync::oneshot::channel();
        let _leash = start(
            limits,
            false,
            move |realm| realm.compile(HEAD, &body).map(drop),
            |result| drop(sender.send(result)),
        )?;
        match tokio::time::timeout(limits.call_time, parsed).await {
            Ok(parsed) => parsed.map_err(|_| lost())?,
            Err(_) => Err(Error::limit("the job's JavaScript takes too long to parse")),
        }
    })
}

/// The type that a value has as a parameter. An array's is that of its widest item.
fn type_of<'js>(realm: &Realm<'js>, value: &Value<'js>, depth: usize) -> Result<DataType> {
    let is_int = |number: f64| number.fract() == 0.0 && number.abs() <= f64::from(i32::MAX);
    Ok(match (value.as_number(), value.as_array()) {
        _ if value.is_null() || value.is_undefined() => DataType::Null,
        _ if value.is_bool() => DataType::Boolean,
        _ if value.is_big_int() => DataType::Int64,
        _ if value.is_string() => DataType::Utf8,
        (Some(number), _) if is_int(number) => DataType::Int32,
        (Some(_), _) => DataType::Float64,
        (_, Some(array)) if depth < DEEPEST_ARRAY && array.len() <= realm.limits.memory / 16 => {
            let mut item = DataType::Null;
            for own in array.iter::<Value>() {
                match (type_of(realm, &realm.caught(own)?, depth + 1)?, &item) {
                    (DataType::Null, _) => {}
                    (own, DataType::Null | DataType::Int32) => item = own,
                    _ => {}
                }
            }
            let item = if item.is_null() { DataType::Utf8 } else { item };
            DataType::List(Arc::new(Field::new("element", item, true)))
        }
        _ if value.as_object().is_some_and(|object| object.is_typed_array::<u8>()) => DataType::Binary,
        _ if realm.instant(value)?.is_some() => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        _ => {
            return Err(Error::data(
                "it must be null, a boolean, number, bigint, string, Date, Uint8Array or an array of those",
            ));
        }
    })
}

fn parameter<'js>(realm: &Realm<'js>, value: &Value<'js>, room: &mut usize) -> Result<Parameter> {
    let ty = type_of(realm, value, 0)?;
    if ty.is_null() {
        return Parameter::null(None);
    }
    let mut writer = Writer::new(&ty)?;
    writer.push(realm, value, room)?;
    Ok(match Parameter::from_array(&writer.finish()?, 0)? {
        // Text takes the type of its place, which is how decimals and dates come back in.
        Parameter::Value(vatn_engine::ScalarValue::Utf8(Some(text))) => Parameter::Text(text),
        typed => typed,
    })
}

/// `sql(text, params)`: an array of rows, or else the number of rows changed.
fn statement<'js>(
    realm: &Realm<'js>,
    host: &UnboundedSender<Message>,
    text: String,
    params: &Array<'js>,
) -> Result<Value<'js>> {
    if params.len() > MOST_PARAMETERS {
        return Err(Error::limit(format!("a statement takes at most {MOST_PARAMETERS} parameters")));
    }
    let (mut parameters, mut room) = (Vec::new(), realm.limits.memory);
    for (value, number) in params.iter::<Value>().zip(1_usize..) {
        let read = parameter(realm, &realm.caught(value)?, &mut room);
        parameters.push(read.map_err(|e| e.context(format!("cannot read parameter {number}")))?);
    }
    let (sender, answer) = mpsc::channel();
    host.send(Message::Statement(text, parameters, sender)).map_err(|_| Error::cancelled())?;
    let batches = match answer.recv().map_err(|_| Error::cancelled())?? {
        Answer::Changed(Some(rows)) => return Ok(Value::new_number(realm.ctx.clone(), rows as f64)),
        Answer::Changed(None) => return Ok(Value::new_null(realm.ctx.clone())),
        Answer::Rows(batches) => batches,
    };
    let (rows, mut count) = (realm.caught(Array::new(realm.ctx.clone()))?, 0);
    for batch in batches {
        let (length, reader) =
            (batch.num_rows(), Reader::new(&(Arc::new(StructArray::from(batch)) as ArrayRef))?);
        for row in 0..length {
            realm.caught(reader.value(realm, row).and_then(|row| rows.set(count, row)))?;
            count += 1;
        }
    }
    Ok(rows.into_value())
}

fn program<'js>(
    realm: &Realm<'js>,
    body: &str,
    facts: &str,
    host: UnboundedSender<Message>,
    log: Log,
) -> Result<()> {
    // The collector cannot see into these closures, so they hold none of the engine's values.
    let limits = realm.limits;
    let execute = move |ctx: Ctx<'js>, helpers: Array<'js>, text: String, params: Array<'js>| {
        let realm = Realm { ctx, limits, helpers };
        statement(&realm, &host, text, &params)
            .map_err(|error| Exception::throw_message(&realm.ctx, &error.to_string()))
    };
    let write = move |level: String, text: rquickjs::String<'js>| {
        let text = text.to_string_lossy()?;
        match level.as_str() {
            "warn" => log.warn(text),
            "error" => log.error(text),
            _ => log.info(text),
        }
        Ok::<(), rquickjs::Error>(())
    };
    let ctx = &realm.ctx;
    let prepare = || {
        let (execute, write) = (Function::new(ctx.clone(), execute)?, Function::new(ctx.clone(), write)?);
        ctx.eval::<Function, _>(include_str!("job.js"))?.call::<_, ()>((
            execute,
            write,
            realm.helpers.clone(),
            facts,
        ))
    };
    realm.caught(prepare())?;
    let ended = realm.compile(HEAD, body)?.call::<_, Promise>(());
    realm.caught(ended.and_then(|promise| promise.finish::<Value>())).map(drop)
}

async fn execute(
    attempt: &Attempt,
    session: &mut Session,
    text: &str,
    parameters: &[Parameter],
    limits: Limits,
) -> Result<Answer> {
    let mut rows = match attempt.execute(session, text, parameters).await? {
        Outcome::Rows(rows) => rows,
        Outcome::Done { rows, .. } => return Ok(Answer::Changed(rows)),
    };
    let (schema, mut names) = (rows.schema(), HashSet::new());
    if let Some(field) = schema.fields().iter().find(|field| !names.insert(field.name().clone())) {
        return Err(Error::invalid(format!("the result has the column {} twice", field.name()))
            .with_hint("give one an alias, since each row becomes an object"));
    }
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        bytes += batch
            .columns()
            .iter()
            .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0))
            .sum::<usize>();
        if bytes > limits.memory {
            return Err(Error::limit(format!(
                "the result is larger than JavaScript's {}MB of memory",
                limits.memory >> 20
            ))
            .with_hint("aggregate in SQL, or read it in parts"));
        }
        batches.push(batch);
    }
    Ok(Answer::Rows(batches))
}

pub(super) fn run<'a>(attempt: &'a Attempt, session: &'a mut Session) -> Running<'a, Option<u64>> {
    Box::pin(async move {
        let (limits, (host, mut messages)) = (Settings::of(&attempt.lake)?.limits, unbounded_channel());
        let (body, facts, log, own) =
            (attempt.job.spec.body.clone(), facts(attempt).to_string(), attempt.log.clone(), host.clone());
        let work = move |realm: &Realm<'_>| program(realm, &body, &facts, own, log);
        let _leash = start(limits, false, work, move |ended| drop(host.send(Message::Ended(ended))))?;
        let mut changed = None;
        attempt.guard_overwrites(session);
        loop {
            match attempt
                .stop
                .run_until_cancelled(messages.recv())
                .await
                .ok_or_else(Error::cancelled)?
                .ok_or_else(lost)?
            {
                Message::Ended(ended) => {
                    return ended.map(|()| changed).map_err(|e| e.context("the job's JavaScript failed"));
                }
                Message::Statement(text, parameters, reply) => {
                    let answer = execute(attempt, session, &text, &parameters, limits).await;
                    if let Ok(Answer::Changed(Some(rows))) = answer {
                        *changed.get_or_insert(0) += rows;
                    }
                    // The engine may have been stopped meanwhile.
                    let _ = reply.send(answer);
                }
            }
        }
    })
}
