//! One user's line of statements.

pub(crate) mod access;
mod constants;
mod monitor;
mod outcome;
mod prepared;
mod read_only;
mod rehearse;
mod run;
pub(crate) mod settings;
pub(crate) mod standpoint;
mod work;

use std::sync::{Arc, Weak};

use datafusion::execution::SessionState;
use vatn_base::{Error, Result};
use vatn_dialect::{Parameter, Parameters, Piece};

pub use access::{Action, Resource};
pub use monitor::{Monitor, Progress};
pub use outcome::{Outcome, Rows};
pub use prepared::{Description, Shape};
use settings::Settings;

use crate::activity::Client;
use crate::syntax::{self, Parsed};
use crate::transaction::Transaction;
use crate::{Lake, LoadRequest};

pub struct Session {
    pub(crate) lake: Lake,
    /// The name of the one whom it acts for.
    pub(crate) principal: String,
    acts_for: access::Principal,
    pub(crate) settings: Settings,
    /// The parts of the current namespace's name.
    pub(crate) namespace: Vec<String>,
    pub(crate) state: SessionState,
    pub(crate) transaction: Transaction,
    pub(crate) monitor: Monitor,
    /// The text of the running statement, on its own lines of the script, for errors to point into.
    pub(crate) sql: Arc<str>,
    pub(crate) warnings: Vec<String>,
    pub(crate) standard_input: crate::files::StandardInput,
    pub(crate) views: crate::ddl::view::Nesting,
    /// Those that it has opened, by which their files are named.
    volumes: Vec<access::Volume>,
    pub(crate) kept_for_lineage: Option<Box<dyn std::any::Any + Send + Sync>>,
    declared: bool,
    is_read_only: bool,
    pub(crate) client: Client,
    operation: &'static str,
    /// The running statement's id in `system.queries`, unless it is not listed.
    query: Option<i64>,
    work: Option<(crate::activity::Work, crate::AuditEntry)>,
    /// The running statement's ticket or an open result holds the session's turn.
    turn: Weak<tokio::sync::OwnedSemaphorePermit>,
}

impl Session {
    pub(crate) fn new(lake: Lake, acts_for: access::Principal) -> Result<Self> {
        let principal = acts_for.name();
        let mut settings = Settings::new(&lake);
        Ok(Self {
            transaction: Transaction::new(lake.clone(), principal),
            state: settings.state(&lake)?,
            lake,
            principal: principal.to_owned(),
            acts_for,
            settings,
            namespace: vec!["default".to_owned()],
            monitor: Monitor::default(),
            sql: "".into(),
            warnings: Vec::new(),
            standard_input: Default::default(),
            views: Default::default(),
            volumes: Vec::new(),
            kept_for_lineage: None,
            declared: false,
            is_read_only: false,
            client: Client::default(),
            operation: "",
            query: None,
            work: None,
            turn: Weak::new(),
        })
    }

    /// Runs one statement.
    pub async fn execute(&mut self, sql: &str) -> Result<Outcome> {
        self.execute_piece(&Piece { text: sql, line: 1 }).await
    }

    /// Runs one statement of a script, whose lines its errors count.
    pub async fn execute_piece(&mut self, piece: &Piece<'_>) -> Result<Outcome> {
        self.execute_parsed(piece, &[]).await
    }

    /// Runs one statement, with values for its `$1` or `?`.
    pub async fn execute_with(&mut self, sql: &str, parameters: &[Parameter]) -> Result<Outcome> {
        self.execute_parsed(&Piece { text: sql, line: 1 }, parameters).await
    }

    fn parse(&mut self, piece: &Piece<'_>) -> Result<Parsed> {
        self.sql = ("\n".repeat(piece.line.saturating_sub(1)) + piece.text).into();
        syntax::parse(piece, &self.sql, &self.lake.extensions().grammar).map_err(|e| self.without_secrets(e))
    }

    async fn execute_parsed(&mut self, piece: &Piece<'_>, parameters: &[Parameter]) -> Result<Outcome> {
        let parsed = match self.parse(piece) {
            Ok(parsed) if parameters.is_empty() || parameters.len() == parsed.parameters => parsed,
            Ok(parsed) => {
                let error = Error::invalid(format!(
                    "the statement has {}, and was given {}",
                    crate::counted(parsed.parameters as u64, "parameter"),
                    crate::counted(parameters.len() as u64, "value")
                ));
                return Err(self.unstarted(error).await);
            }
            Err(error) => return Err(self.unstarted(error).await),
        };
        self.run_with(parsed.operation, parsed.statement.as_ref(), Arc::new(Parameters::new(parameters)))
            .await
    }

    fn without_secrets(&self, error: Error) -> Error {
        match syntax::censor(&self.sql) {
            Some(censored) => error.without_secrets(&censored.text, &censored.secrets),
            None => error,
        }
    }

    /// The first words of the last statement that ran, such as `INSERT INTO`.
    pub fn operation(&self) -> &'static str {
        self.operation
    }

    /// Names the way in and the client's address, for `system.queries` and the log.
    pub fn set_client(&mut self, door: &str, address: impl ToString) {
        self.client = Client {
            door: Some(door.into()),
            address: Some(address.to_string().into()),
            is_background: false,
        };
    }

    /// Marks the session as the server's own work of some kind, which the queue and the time limit spare.
    pub fn set_background(&mut self, kind: &str) {
        self.client = Client { door: Some(kind.into()), address: None, is_background: true };
    }

    /// Loads files into a table, creating it and its namespace if need be, in one commit.
    pub async fn load(&mut self, request: LoadRequest) -> Result<Outcome> {
        self.sql = "".into();
        self.run("LOAD", &request).await
    }

    /// The running statement's id in `system.queries`, if it is listed.
    pub(crate) fn query_id(&self) -> Option<i64> {
        self.query
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    pub fn namespace(&self) -> String {
        syntax::spell(&self.namespace)
    }

    /// Whether `BEGIN` has run, and `COMMIT` or `ROLLBACK` not yet. Dropping the session rolls back.
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_explicit()
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Words that may come next in a statement: keywords, functions, and the lake's names.
    pub async fn completions(&mut self) -> Result<Vec<String>> {
        self.transaction.start_statement(self.settings.as_of_ms);
        let words = crate::inspect::completions(self).await;
        if !self.in_transaction() {
            self.transaction.roll_back().await;
        }
        words
    }

    pub fn zone(&self) -> &str {
        &self.settings.time_zone
    }

    pub fn refuse_in_transaction(&self, what: &str) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::invalid(format!("{what} cannot run inside a transaction"))
                .with_hint("COMMIT or ROLLBACK first"));
        }
        Ok(())
    }
}
