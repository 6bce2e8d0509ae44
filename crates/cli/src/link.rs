//! The session that a command works in: its own, or a server's.

use vatn_base::Result;
use vatn_engine::{LoadRequest, Outcome, Parameter, Piece, Session};

use crate::remote::Remote;
use crate::watch::Watched;

pub(crate) enum Link {
    Local(Box<Session>),
    Remote(Box<Remote>),
}

impl Link {
    pub async fn execute(&mut self, sql: &str) -> Result<Outcome> {
        self.execute_piece(&Piece { text: sql, line: 1 }).await
    }

    pub async fn execute_piece(&mut self, piece: &Piece<'_>) -> Result<Outcome> {
        match self {
            Self::Local(session) => session.execute_piece(piece).await,
            Self::Remote(remote) => remote.execute(piece, &[]).await,
        }
    }

    /// With these texts for its `$1`, `$2` and so on.
    pub async fn execute_with(&mut self, sql: &str, texts: &[String]) -> Result<Outcome> {
        match self {
            Self::Local(session) => {
                session.execute_with(sql, &Vec::from_iter(texts.iter().cloned().map(Parameter::Text))).await
            }
            Self::Remote(remote) => remote.execute(&Piece { text: sql, line: 1 }, texts).await,
        }
    }

    pub async fn load(&mut self, request: LoadRequest) -> Result<Outcome> {
        match self {
            Self::Local(session) => session.load(request).await,
            Self::Remote(remote) => remote.load(request).await,
        }
    }

    pub async fn completions(&mut self) -> Result<Vec<String>> {
        match self {
            Self::Local(session) => session.completions().await,
            Self::Remote(remote) => remote.completions().await,
        }
    }

    pub fn watched(&self) -> Box<dyn Watched> {
        match self {
            Self::Local(session) => Box::new(session.monitor()),
            Self::Remote(remote) => Box::new(remote.monitor.clone()),
        }
    }

    pub fn namespace(&self) -> String {
        match self {
            Self::Local(session) => session.namespace(),
            Self::Remote(remote) => remote.state.namespace.clone(),
        }
    }

    pub fn in_transaction(&self) -> bool {
        match self {
            Self::Local(session) => session.in_transaction(),
            Self::Remote(remote) => remote.state.in_transaction,
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        match self {
            Self::Local(session) => session.take_warnings(),
            Self::Remote(remote) => std::mem::take(&mut remote.state.warnings),
        }
    }
}
