//! `GET /api/v1/endpoints/{name}`: a request becomes a `CALL ENDPOINT`, and its last column becomes headers.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use vatn_base::{Error, Result, quote_name, quote_text};
use vatn_engine::Outcome;
use vatn_formats::TextFormat;

use super::answer::Media;
use super::turn::Turn;
use super::{Caller, Failure, error};
use crate::Shared;

const CURSOR_HEADER: &str = "vatn-next-cursor";
const FORMATS: [(&str, TextFormat); 3] =
    [("json", TextFormat::Json), ("csv", TextFormat::Csv), ("jsonl", TextFormat::JsonLines)];

/// What a query string asks for.
#[derive(Default)]
struct Asked {
    arguments: Vec<String>,
    limit: Option<String>,
    cursor: Option<String>,
    format: Option<String>,
    /// The query string without its cursor, and ready for another pair.
    kept: String,
}

impl Asked {
    fn parse(query: &str) -> Result<Self> {
        let mut asked = Self::default();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let decode = |text: &str| match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
                Ok(text) => Ok(text.into_owned()),
                Err(_) => Err(Error::invalid(format!("the parameter {name} is not UTF-8"))),
            };
            let (name, value) = (decode(name)?, decode(value)?);
            if name != "_cursor" {
                let _ = write!(asked.kept, "{pair}&");
            }
            let own = match name.as_str() {
                "_limit" => &mut asked.limit,
                "_cursor" => &mut asked.cursor,
                "_format" => &mut asked.format,
                _ => {
                    asked.arguments.push(format!("{} => {}", quote_name(&name), quote_text(&value)));
                    continue;
                }
            };
            if own.replace(value).is_some() {
                return Err(Error::invalid(format!("the parameter {name} is given twice")));
            }
        }
        Ok(asked)
    }

    fn media(&self, headers: &HeaderMap) -> Result<Media, Failure> {
        let Some(format) = &self.format else { return Media::accepted(headers) };
        let known = FORMATS.iter().find(|(name, _)| format.eq_ignore_ascii_case(name));
        let wrong =
            || Error::invalid(format!("the parameter _format must be json, csv or jsonl, unlike '{format}'"));
        Ok(Media::Text(known.ok_or_else(wrong)?.1))
    }

    fn statement(&self, name: &str) -> String {
        let clause = |words: &str, text: &Option<String>| {
            text.as_ref().map(|text| format!("{words} {}", quote_text(text))).unwrap_or_default()
        };
        let (limit, cursor) = (clause("", &self.limit), clause(" AFTER", &self.cursor));
        format!("CALL ENDPOINT {}({}) PAGE{limit}{cursor}", quote_name(name), self.arguments.join(", "))
    }
}

/// The body, and the next page's cursor.
async fn page(mut turn: Turn, sql: String, media: Media) -> Result<(Vec<u8>, Option<String>)> {
    let Turn { session, stop, .. } = &mut turn;
    let Outcome::Rows(rows) = stop.guard(Box::pin(session.execute(&sql))).await? else {
        return Err(error::fault());
    };
    let mut page: RecordBatch = rows.try_collect::<Vec<_>>().await?.pop().ok_or_else(error::fault)?;
    let cursors = page.remove_column(page.num_columns() - 1);
    let next = cursors.as_string::<i32>().iter().next().flatten().map(str::to_owned);
    Ok((media.encode(&page)?, next))
}

pub(super) async fn call(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    name: Result<Path<String>, PathRejection>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let Path(name) = name.map_err(|_| Error::invalid("the endpoint's name is not UTF-8"))?;
    let asked = Asked::parse(uri.query().unwrap_or_default())?;
    let (media, turn) = (asked.media(&headers)?, Turn::take(&shared, &caller, &headers).await?);
    let _on_leaving = turn.stop.token.clone().drop_guard();
    let (body, next) =
        shared.spawn(page(turn, asked.statement(&name), media)).await.map_err(|_| error::fault())??;
    let mut response =
        ([(header::CONTENT_TYPE, media.content_type()), (header::CACHE_CONTROL, "no-store")], body)
            .into_response();
    if let Some(next) = next {
        // Relative, so that it holds behind a proxy too.
        let link = format!("<{}?{}_cursor={next}>; rel=\"next\"", uri.path(), asked.kept);
        for (name, value) in [("link", link), (CURSOR_HEADER, next)] {
            let value = HeaderValue::try_from(value).map_err(|_| error::fault())?;
            response.headers_mut().insert(header::HeaderName::from_static(name), value);
        }
    }
    Ok(response)
}
