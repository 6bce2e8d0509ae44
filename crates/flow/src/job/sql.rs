//! A body in SQL: which statements it may have, and running them.

use std::sync::Arc;

use futures::TryStreamExt;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result, fold, same_name};
use vatn_catalog::Family;
use vatn_engine::extend::{CommitGuard, Landing, Running, spell};
use vatn_engine::{Outcome, Parameter, Piece, ScalarValue, Session, counted, split_statements};
use vatn_table::Removal;

use super::{Attempt, Language, NamedSql, Spec};
use crate::materialized::is_kept;
use crate::schedule::Window;
use crate::script::Python;

pub(super) const SQL: Language = Language {
    name: "sql",
    options: &[],
    check: |session, spec| Box::pin(check(session, spec)),
    run: |attempt, session| Box::pin(run(attempt, session)),
};

const PARAMETERS: [&str; 3] = ["window_start", "window_end", "run_id"];
/// The statements that can be a part of a transaction: those that start with one of these,
const VERBS: [&str; 11] =
    ["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "COPY", "COMMENT", "SET", "RESET", "USE"];
/// and those that make, change or drop one of these.
const NOUNS: [&str; 5] = ["TABLE", "VIEW", "DATABASE", "SCHEMA", "NAMESPACE"];

/// Each statement, moved down to its line of the body.
fn statements(body: &str) -> Result<Vec<NamedSql>> {
    let parse = |piece: &Piece<'_>| {
        NamedSql::parse(&("\n".repeat(piece.line - 1) + &piece.at_its_column(body)), &PARAMETERS)
    };
    split_statements(body).iter().map(parse).collect()
}

pub(super) fn uses_window(body: &str) -> Result<bool> {
    Ok(statements(body)?.iter().any(|statement| statement.uses(0) || statement.uses(1)))
}

/// A statement's text, and the values of [`PARAMETERS`] to run it with.
fn bind(statement: &NamedSql, window: Window, zone: &str, run: i64) -> Result<(String, Vec<Parameter>)> {
    let (words, ends) = (Words::of(statement.text())?, [window.start_ms, window.end_ms]);
    // A view keeps its text, and so can have no parameters. A temporary one ends with the run, as they do.
    if (1..4).any(|at| (words.is(at, "TEMP") || words.is(at, "TEMPORARY")) && words.is(at + 1, "VIEW")) {
        let [start, end] = ends.map(|ms| format!("timestamp_millis({ms})"));
        return Ok((statement.with_literals(&[start, end, format!("CAST({run} AS BIGINT)")]), Vec::new()));
    }
    let zone: Arc<str> = zone.into();
    let [start, end] =
        ends.map(|ms| ScalarValue::TimestampMicrosecond(ms.checked_mul(1_000), Some(zone.clone())));
    Ok((statement.text().to_owned(), statement.bind(&[start, end, run.into()].map(Parameter::Value))))
}

/// A statement's tokens, without blanks.
struct Words(Vec<Token>);

impl Words {
    fn of(sql: &str) -> Result<Self> {
        let tokens = vatn_dialect::tokenize(sql)?.into_iter().map(|token| token.token);
        Ok(Self(tokens.filter(|token| !matches!(token, Token::Whitespace(_))).collect()))
    }

    fn is(&self, at: usize, word: &str) -> bool {
        matches!(self.0.get(at), Some(Token::Word(it)) if it.quote_style.is_none() && same_name(&it.value, word))
    }

    /// Whether the first `WHERE` is missing, or says only `true` or `1 = 1`.
    fn is_unconditional(&self) -> bool {
        let Some(clause) = (0..self.0.len()).find(|at| self.is(*at, "WHERE")) else { return true };
        let starts_rows =
            |at: &usize| ["SELECT", "VALUES", "WITH", "TABLE"].iter().any(|word| self.is(*at, word));
        let condition =
            (clause + 1..self.0.len()).take_while(|at| !starts_rows(at)).map(|at| self.0[at].to_string());
        ["true", "1=1"].contains(&String::from_iter(condition).to_lowercase().trim_matches(['(', ')', ';']))
    }

    fn mentions(&self, part: &str) -> bool {
        self.0.iter().any(|token| token.to_string().to_lowercase().contains(part))
    }

    /// The name that follows a statement's first words, and where it ends.
    fn target(&self, operation: &str) -> (Vec<String>, usize) {
        let mut at = operation.split(' ').count();
        while ["INTO", "FROM", "TABLE", "IF", "NOT", "EXISTS"].iter().any(|word| self.is(at, word)) {
            at += 1;
        }
        let mut name = Vec::new();
        while let Some(Token::Word(part)) = self.0.get(at) {
            name.push(part.value.clone());
            if self.0.get(at + 1) != Some(&Token::Period) {
                break;
            }
            at += 2;
        }
        (name, at + 1)
    }
}

fn overwrite_refusal(what: &str, table: &str) -> Error {
    Error::invalid(format!("{what} would overwrite all of {table} for each window"))
        .because("a run would remove what the runs of other windows have written")
        .with_hint(
            "use INSERT INTO … REPLACE WHERE with the window, or say WITH ('allow_overwrite' = 'true')",
        )
}

fn guards_overwrites(spec: &Spec) -> bool {
    spec.uses_window && !spec.policy.allow_overwrite
}

fn is_temporary_function(operation: &str) -> bool {
    operation.contains("TEMP") && operation.ends_with("FUNCTION")
}

async fn refuse_what_commits_alone(
    session: &mut Session,
    operation: &str,
    words: &Words,
    language: &str,
) -> Result<()> {
    let (verb, noun) = (operation.split(' ').next(), operation.split(' ').next_back());
    let ((name, after), verb) = (words.target(operation), verb.unwrap_or_default());
    let fits = VERBS.contains(&verb)
        || is_temporary_function(operation)
        || verb != "SHOW" && NOUNS.contains(&noun.unwrap_or_default());
    let is_elsewhere = verb != "SELECT"
        && verb != "COPY"
        && name.len() > 2
        && session.find_beside(Family::Catalog, &name[0]).await?.is_some();
    let exception = match operation {
        _ if words.is(after, "OWNER") && words.is(after + 1, "TO") => Some("OWNER TO".to_owned()),
        "SET" if words.is(1, "as_of") => Some("SET as_of".to_owned()),
        _ if is_elsewhere => Some(format!("a change in the catalog {}", name[0])),
        _ => (!fits).then(|| operation.to_owned()),
    };
    if let Some(what) = exception {
        return Err(Error::unsupported(format!("{what} is not supported in a {language} job"))
            .because("its statements are one transaction, which commits with the run's record")
            .with_hint("a job in Python can run any statement"));
    }
    Ok(())
}

async fn check(session: &mut Session, spec: &Spec) -> Result<()> {
    let statements = statements(&spec.body)?;
    if statements.is_empty() {
        return Err(Error::invalid("the job has no statement"));
    }
    let (mut is_dynamic, mut own_tables) = (false, Vec::new());
    for statement in &statements {
        let (text, _) = bind(statement, Window { start_ms: 0, end_ms: 0 }, "UTC", 0)?;
        let (operation, words) = (session.operation_of(&text)?, Words::of(&text)?);
        let inserts =
            |at: usize| words.is(at, "INSERT") && (words.is(at + 1, "INTO") || words.is(at + 1, "OVERWRITE"));
        if words.is(0, "WITH") && (1..words.0.len()).any(inserts) {
            return Err(Error::unsupported("WITH before INSERT is not supported")
                .with_hint("write INSERT INTO … WITH … SELECT"));
        }
        let ((name, after), verb) =
            (words.target(operation), operation.split(' ').next().unwrap_or_default());
        refuse_what_commits_alone(session, operation, &words, "SQL").await?;
        if is_temporary_function(operation) {
            if (0..words.0.len()).any(|at| words.is(at, "LANGUAGE") && words.is(at + 1, "PYTHON")) {
                Python::permitted(session).await?;
            }
            continue;
        }
        let key = fold(&spell(&name));
        let overwrites = match operation {
            "SET" | "RESET" if words.mentions("overwrite") => {
                is_dynamic = words.mentions("dynamic");
                false
            }
            _ if operation.contains("TEMP") || operation == "CREATE TABLE" && !words.is(2, "IF") => {
                own_tables.push(key.clone());
                false
            }
            "INSERT OVERWRITE" => {
                let clause = words.0.iter().skip(after).take_while(|token| **token != Token::RParen);
                let is_static =
                    words.is(after, "PARTITION") && clause.clone().any(|token| *token == Token::Eq);
                !is_dynamic && !is_static
            }
            "INSERT INTO" => {
                (0..words.0.len()).any(|at| words.is(at, "REPLACE") && words.is(at + 1, "WHERE"))
                    && words.is_unconditional()
            }
            "TRUNCATE" | "CREATE OR REPLACE TABLE" | "REPLACE TABLE" | "DROP TABLE" => true,
            _ => verb == "DELETE" && words.is_unconditional(),
        };
        if overwrites && guards_overwrites(spec) && !own_tables.contains(&key) {
            return Err(overwrite_refusal(operation, &spell(&name)));
        }
    }
    Ok(())
}

/// Says that the commit must not overwrite a whole table.
struct KeepsOtherWindows;

/// Catches what the text did not show, such as a dynamic overwrite of a table that has no partitions.
pub(super) struct OverwriteGuard;

impl CommitGuard for OverwriteGuard {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        let is_guarded = !landing.notes::<KeepsOtherWindows>().is_empty();
        // A materialized view holds no window's own rows.
        let mut tables = landing
            .tables
            .iter()
            .filter(|table| is_guarded && table.before.is_some() && !is_kept(&table.object));
        let overwritten = tables.find(|table| {
            table.changes.iter().any(|change| match change.removed {
                Removal::Everything => true,
                Removal::ReplacedPartitions => table.after.metadata.spec().fields.is_empty(),
                Removal::Nothing | Removal::Files(_) => false,
            })
        });
        let refusal = overwritten.map(|table| overwrite_refusal("the job", &table.object.name));
        Box::pin(std::future::ready(refusal.map_or(Ok(()), Err)))
    }
}

impl Attempt {
    fn bind(&self, statement: &NamedSql) -> Result<(String, Vec<Parameter>)> {
        bind(statement, self.window, self.zone.name(), self.run.id)
    }

    pub(crate) fn guard_overwrites(&self, session: &mut Session) {
        if guards_overwrites(&self.job.spec) {
            session.stage_note(KeepsOtherWindows);
        }
    }

    /// Runs a script's statement in the run's transaction. One that is given no values may name the window.
    pub(crate) fn execute<'a>(
        &'a self,
        session: &'a mut Session,
        sql: &'a str,
        values: &'a [Parameter],
    ) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (text, values) = match values {
                [] => self.bind(&NamedSql::parse(sql, &PARAMETERS)?)?,
                _ => (sql.to_owned(), values.to_vec()),
            };
            let sql = text.as_str();
            let operation = session.operation_of(sql)?;
            if !["SHOW", "DESC", "CALL ENDPOINT"].iter().any(|reading| operation.starts_with(reading)) {
                refuse_what_commits_alone(session, operation, &Words::of(sql)?, "JavaScript").await?;
            }
            let outcome = session.execute_with(sql, &values).await;
            session.take_warnings().iter().for_each(|warning| self.log.warn(warning));
            outcome
        })
    }
}

async fn run(attempt: &Attempt, session: &mut Session) -> Result<Option<u64>> {
    let mut written = None;
    attempt.guard_overwrites(session);
    for statement in statements(&attempt.job.spec.body)? {
        if attempt.stop.is_cancelled() {
            return Err(Error::cancelled());
        }
        let (text, values) = attempt.bind(&statement)?;
        match session.execute_with(&text, &values).await? {
            Outcome::Done { message, rows } => {
                attempt.log.info(message);
                written = rows.map(|rows| rows + written.unwrap_or(0)).or(written);
            }
            Outcome::Rows(mut rows) => {
                let mut count = 0;
                while let Some(batch) = rows.try_next().await? {
                    count += batch.num_rows() as u64;
                }
                attempt.log.info(format!("{} gave {}", session.operation(), counted(count, "row")));
            }
        }
        session.take_warnings().iter().for_each(|warning| attempt.log.warn(warning));
    }
    Ok(written)
}
