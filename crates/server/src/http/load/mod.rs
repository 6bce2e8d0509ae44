//! `POST /api/v1/load`: uploaded files into a table, in one commit, or a preview of them.

mod multipart;
mod options;

mod spool;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::Response;
use vatn_base::{Error, Result};
use vatn_engine::{Outcome, Preview};

use self::multipart::Multipart;
use self::options::Options;
pub(crate) use self::spool::{Spool, SpoolRoom};
use super::answer::with_summary;
use super::body::Bounded;
use super::turn::Turn;
use super::{Caller, Failure, error};
use crate::Shared;
use crate::api::{ARROW_STREAM, Summary};

/// How long an upload may pause: its sender may be computing it.
const PAUSE: Duration = Duration::from_secs(600);
const FIELD_BYTES: usize = 16 << 10;
const MOST_PARTS: usize = 100_000;

enum Ended {
    Loaded(Outcome),
    Previewed(Preview),
}

pub(super) async fn run(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    request: Request,
) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let options = Options::from_uri(&head.uri)?;
    let body = Bounded::new(body, shared.settings.max_upload_bytes, "max_upload_size", PAUSE)?;
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_owned();
    let (spool, mut turn) =
        (Spool::new(&shared.spool_room), Turn::take(&shared, &caller, &head.headers).await?);
    let _on_leaving = turn.stop.token.clone().drop_guard();
    let responding = shared.spawn(async move {
        let ended = load(&mut turn, options, body, &content_type, spool).await;
        let summary = Summary::of(&mut turn.session);
        match ended {
            Ok(Ended::Previewed(preview)) => with_summary(Json(&preview), &summary),
            Ok(Ended::Loaded(Outcome::Done { message, rows })) => {
                let summary = Summary { message: Some(message), rows_affected: rows, ..summary };
                with_summary(Json(&summary), &summary)
            }
            Ok(Ended::Loaded(Outcome::Rows(_))) => with_summary(Json(&summary), &summary),
            Err(failure) => with_summary(failure, &summary),
        }
    });
    Ok(responding.await.map_err(|_| error::fault())?)
}

async fn load(
    turn: &mut Turn,
    mut options: Options,
    body: Bounded,
    content_type: &str,
    mut spool: Spool,
) -> Result<Ended, Failure> {
    let Turn { session, stop, .. } = turn;
    stop.or_cancelled(receive(&mut options, body, content_type, &mut spool)).await??;
    if let Some(request) = options.preview()? {
        return Ok(Ended::Previewed(stop.guard(session.preview_uploads(request, spool.uploads())).await?));
    }
    Ok(Ended::Loaded(stop.guard(session.load_uploads(options.request()?, spool.uploads())).await?))
}

async fn receive(
    options: &mut Options,
    mut body: Bounded,
    content_type: &str,
    spool: &mut Spool,
) -> Result<(), Failure> {
    let media = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    if media == "multipart/form-data" {
        return receive_form(options, Multipart::new(body, content_type)?, spool).await;
    }
    if media == ARROW_STREAM {
        let error = Error::unsupported("an Arrow stream cannot be loaded here")
            .with_hint("send Parquet, CSV or JSON, or ingest it through Flight SQL");
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    // No field can follow, so what is missing is refused before the upload.
    if options.preview()?.is_none() {
        options.request()?;
    }
    spool.begin(options.name.as_deref().unwrap_or("the upload")).await?;
    while let Some(chunk) = body.next().await? {
        spool.write(&chunk).await?;
    }
    Ok(spool.end().await?)
}

async fn receive_form(options: &mut Options, mut form: Multipart, spool: &mut Spool) -> Result<(), Failure> {
    for _ in 0..=MOST_PARTS {
        let Some(part) = form.part().await? else {
            return match spool.uploads() {
                [] => {
                    Err(Error::invalid("the form holds no file").with_hint("give the part a filename").into())
                }
                _ => Ok(()),
            };
        };
        if let Some(filename) = &part.filename {
            spool.begin(filename).await?;
            while let Some(chunk) = form.chunk().await? {
                spool.write(&chunk).await?;
            }
            spool.end().await?;
            continue;
        }
        let mut value = Vec::new();
        while let Some(chunk) = form.chunk().await? {
            value.extend_from_slice(&chunk);
            if value.len() > FIELD_BYTES {
                let error =
                    Error::limit(format!("the field {} is longer than {FIELD_BYTES} bytes", part.name));
                return Err(error.with_hint("if it is a file, give the part a filename").into());
            }
        }
        let value = String::from_utf8(value);
        options.set(&part.name, value.map_err(|_| Error::invalid(format!("{} is not UTF-8", part.name)))?)?;
    }
    Err(Error::limit(format!("a load takes at most {MOST_PARTS} files")).into())
}
