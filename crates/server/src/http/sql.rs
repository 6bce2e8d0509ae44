//! `POST /api/v1/sql`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use futures::TryStreamExt;
use tokio::sync::oneshot;
use vatn_base::{Error, Result};
use vatn_engine::{Outcome, Piece, split_statements};

use super::answer::{Answer, Media};
use super::turn::Turn;
use super::{Caller, Failure, error, parameters, read_body};
use crate::Shared;
use crate::api::{SqlRequest, Summary};

/// The engine lays a statement out on its own line, which takes a byte for each line before it.
const LAST_LINE: usize = 16 << 20;

pub(super) async fn run(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    request: Request,
) -> Result<Response, Failure> {
    let headers = request.headers().clone();
    let media = Media::accepted(&headers)?;
    let request = parse(&read_body(request, shared.settings.max_request_bytes).await?)?;
    let turn = Turn::take(&shared, &caller, &headers).await?;
    let on_leaving = turn.stop.token.clone().drop_guard();
    let (head, response) = oneshot::channel();
    shared.spawn(respond(turn, Answer { media, inline_errors: request.inline_errors, head }, request));
    let response = response.await.map_err(|_| error::fault())?;
    // From here on, the body's end tells that the client has left.
    on_leaving.disarm();
    Ok(response)
}

fn parse(body: &[u8]) -> Result<SqlRequest> {
    let malformed = |cause: &str| {
        Error::invalid("the body is not a request for SQL")
            .because(cause)
            .with_hint(r#"send JSON such as {"sql": "SELECT $1 AS n", "params": [1]}"#)
    };
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("it is not a JSON object"));
    }
    serde_json::from_slice(body).map_err(|error| malformed(&error.to_string()))
}

async fn respond(mut turn: Turn, answer: Answer, request: SqlRequest) {
    turn.session.set_read_only(request.read_only);
    let mut ended = execute(&mut turn, &request).await;
    turn.session.set_read_only(false);
    if turn.is_own && turn.session.in_transaction() {
        let unfinished = ended.map(drop).err().unwrap_or_else(|| {
            Error::invalid("the request ended inside a transaction, which was rolled back")
                .with_hint("end it with COMMIT, or open a session at /api/v1/sessions to span requests")
        });
        // If this fails, dropping the session does the same.
        let _ = turn.session.execute("ROLLBACK").await;
        ended = Err(unfinished);
    }
    let summary = Summary::of(&mut turn.session);
    match ended {
        Err(error) => answer.fail(error, &summary),
        Ok(Outcome::Done { message, rows }) => {
            answer.without_rows(&Summary { message: Some(message), rows_affected: rows, ..summary });
        }
        Ok(Outcome::Rows(rows)) => {
            let summary = Summary { has_rows: true, is_plan: rows.is_plan(), ..summary };
            let Turn { session, stop, is_own } = turn;
            let statement = session.monitor().token();
            // A held session takes its next statement while these rows are read. The request's own
            // lasts until they end, because they may come from its temporary tables.
            let _session = is_own.then_some(session);
            answer.with_rows(rows, &summary, &stop, statement).await;
        }
    }
}

/// Runs the statements in order, up to the first that fails, and gives the outcome of the last.
async fn execute(turn: &mut Turn, request: &SqlRequest) -> Result<Outcome> {
    let Turn { session, stop, .. } = turn;
    if let Some(name) = request.namespace.as_ref().filter(|name| **name != session.namespace()) {
        // The place of a fault in this text would pass for one in the request's.
        session.configure(&format!("USE {name}")).await.map_err(|error| {
            Error::new(error.kind(), format!("cannot use the namespace {name}")).because(error.message())
        })?;
    }
    let pieces = split_statements(&request.sql);
    let params = request.params.as_deref().unwrap_or_default();
    if !params.is_empty() {
        if pieces.len() != 1 {
            return Err(Error::invalid(format!(
                "params go with one statement, and there are {}",
                pieces.len()
            ))
            .with_hint("send each in a request of its own; a session lets them share a transaction"));
        }
        let bound = parameters::bind(session, params)?;
        let sql = "\n".repeat(pieces[0].line - 1) + &pieces[0].at_its_column(&request.sql);
        return stop.guard(Box::pin(session.execute_with(&sql, &bound))).await;
    }
    let lines_before = request.line.unwrap_or(1).clamp(1, LAST_LINE) - 1;
    let mut last = None;
    for piece in pieces {
        // Nobody reads an earlier query's rows, but its errors count.
        if let Some(Outcome::Rows(rows)) = last.take() {
            stop.guard(Box::pin(rows.try_for_each(|_| std::future::ready(Ok(()))))).await?;
        }
        let piece = Piece { text: &piece.at_its_column(&request.sql), line: lines_before + piece.line };
        last = Some(stop.guard(Box::pin(session.execute_piece(&piece))).await?);
    }
    last.ok_or_else(|| Error::invalid("the request holds no statement"))
}
