//! A session on a server, over `/api/v1`.

mod client;
mod rows;
mod upload;

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response, StatusCode, header};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::{LoadRequest, Outcome, Piece, Progress};
use vatn_server::api::{ARROW_STREAM, Opened, Pulse, RESULT_HEADER, SESSION_HEADER, SqlRequest, Summary};

use self::client::{Client, root_cause};
use self::upload::Upload;
use crate::watch::Watched;

/// For what a server answers without running a statement.
const PATIENCE: Duration = Duration::from_secs(30);
const CANCEL_AGAIN: Duration = Duration::from_millis(200);

pub(crate) struct Remote {
    client: Client,
    /// For the stores that hold files to upload.
    environment: BTreeMap<String, String>,
    /// Absent from when an error has reported its loss until the next statement opens another.
    session: Option<Held>,
    pub monitor: Monitor,
    /// As the server last told it.
    pub state: Summary,
}

struct Held {
    id: String,
    /// Reads the response that keeps the session alive.
    _line: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
pub(crate) struct Monitor(Arc<Mutex<(CancellationToken, Progress)>>);

impl Monitor {
    fn start(&self) -> CancellationToken {
        let token = CancellationToken::new();
        *self.0.lock() = (token.clone(), Progress::default());
        token
    }

    fn report(&self, progress: Progress) {
        self.0.lock().1 = progress;
    }
}

impl Watched for Monitor {
    fn cancel(&self) {
        self.0.lock().0.cancel();
    }

    fn progress(&self) -> Progress {
        self.0.lock().1
    }
}

impl Remote {
    pub async fn connect(
        url: &str,
        authority: Option<&Path>,
        environment: BTreeMap<String, String>,
    ) -> Result<Self> {
        let client = Client::new(url, environment.get("VATN_TOKEN").map(String::as_str), authority)?;
        let mut remote = Self {
            client,
            environment,
            session: None,
            monitor: Monitor::default(),
            state: Summary::default(),
        };
        remote.session().await?;
        Ok(remote)
    }

    /// The session's id.
    async fn session(&mut self) -> Result<String> {
        if let Some(held) = &self.session {
            return Ok(held.id.clone());
        }
        let opened = tokio::time::timeout(PATIENCE, self.open()).await;
        let held = opened.map_err(|_| self.client.not_vatn("it does not answer in time"))??;
        Ok(self.session.insert(held).id.clone())
    }

    async fn open(&mut self) -> Result<Held> {
        let sent = self.client.request(Method::POST, "sessions?progress=true").body("").send().await;
        let response = self.client.checked(sent.map_err(|error| self.client.unreachable(&error))?).await?;
        let mut lines = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)).lines();
        let first = lines.next_line().await.map_err(|error| self.client.not_vatn(root_cause(&error)))?;
        let opened: Opened = serde_json::from_str(&first.unwrap_or_default())
            .map_err(|_| self.client.not_vatn("it opens no session"))?;
        self.state.namespace = opened.namespace;
        let monitor = self.monitor.clone();
        let line = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let Pulse { bytes_done, bytes_total, rows_written } =
                    serde_json::from_str(&line).unwrap_or_default();
                monitor.report(Progress { bytes_done, bytes_total, rows_written });
            }
        });
        Ok(Held { id: opened.session, _line: AbortOnDropHandle::new(line) })
    }

    pub async fn execute(&mut self, piece: &Piece<'_>, texts: &[String]) -> Result<Outcome> {
        let cancel = self.monitor.start();
        let params = texts.iter().map(|text| serde_json::value::to_raw_value(text).ok());
        let body = SqlRequest {
            sql: piece.text.to_owned(),
            params: params.collect::<Option<_>>().filter(|_| !texts.is_empty()),
            line: Some(piece.line),
            inline_errors: true,
            ..SqlRequest::default()
        };
        let request =
            self.client.request(Method::POST, "sql").header(header::ACCEPT, ARROW_STREAM).json(&body);
        let response = self.send(request, &cancel).await?;
        if self.state.has_rows {
            return rows::receive(response, self.state.is_plan, cancel).await.map(Outcome::Rows);
        }
        Ok(self.done(response).await)
    }

    pub async fn load(&mut self, load: LoadRequest) -> Result<Outcome> {
        let cancel = self.monitor.start();
        let found = cancel.run_until_cancelled(Upload::find(&load, &self.environment)).await;
        let upload = found.ok_or_else(Error::cancelled)??;
        let request = self.client.request(Method::POST, "load");
        let (request, failed) = upload.attach(request, &load, &self.monitor, &cancel)?;
        match self.send(request, &cancel).await {
            Ok(response) => Ok(self.done(response).await),
            // The server loads nothing of an upload that broke off, and the reason is on this side.
            Err(error) => Err(failed.get().cloned().unwrap_or(error)),
        }
    }

    pub async fn completions(&mut self) -> Result<Vec<String>> {
        let route = format!("sessions/{}/completions", self.session().await?);
        let sent = self.client.request(Method::GET, &route).timeout(PATIENCE).send().await;
        let response = self.client.checked(sent.map_err(|error| self.client.unreachable(&error))?).await?;
        response.json().await.map_err(|error| self.client.not_vatn(root_cause(&error)))
    }

    async fn done(&mut self, response: Response) -> Outcome {
        // Only so that the connection can be used again.
        let _ = response.bytes().await;
        Outcome::Done {
            message: self.state.message.take().unwrap_or_default(),
            rows: self.state.rows_affected,
        }
    }

    /// Sends a statement. One that is cancelled is still waited for, because it may have committed.
    async fn send(&mut self, request: RequestBuilder, cancel: &CancellationToken) -> Result<Response> {
        let id = self.session().await?;
        let mut sending = pin!(request.header(SESSION_HEADER, &id).send());
        let mut sent = cancel.run_until_cancelled(&mut sending).await;
        let sent = loop {
            if let Some(sent) = sent {
                break sent;
            }
            // Awaited, so that it cannot come late and hit the next statement. Repeated, in case it came early.
            let cancelling = self.client.request(Method::POST, &format!("sessions/{id}/cancel"));
            let _ = cancelling.body("").timeout(PATIENCE).send().await;
            sent = tokio::time::timeout(CANCEL_AGAIN, &mut sending).await.ok();
        };
        let response = sent.map_err(|error| self.lost(&error))?;
        let summary =
            response.headers().get(RESULT_HEADER).map(|value| serde_json::from_slice(value.as_bytes()));
        match (summary, response.status()) {
            (Some(Ok(summary)), _) => self.state = summary,
            (_, status) if status.is_success() => {
                return Err(self.client.not_vatn("it does not say what it did"));
            }
            (_, StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED) => self.forget_session(),
            _ => {}
        }
        self.client.checked(response).await
    }

    fn forget_session(&mut self) {
        self.session = None;
        self.state.in_transaction = false;
    }

    fn lost(&mut self, error: &reqwest::Error) -> Error {
        if self.state.in_transaction {
            self.state
                .warnings
                .push("the session has ended, and what it had not committed is rolled back".into());
        }
        self.forget_session();
        if error.is_connect() {
            return self.client.unreachable(error);
        }
        Error::new(ErrorKind::CommitUnknown, format!("lost the connection to {}", self.client.url))
            .because(root_cause(error))
            .with_hint("the statement may or may not have taken effect; look before you run it again")
    }
}
