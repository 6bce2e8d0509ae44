//! No optimisation may change an answer: random queries give the same rows with all of them on and off, and on
//! workers as on one thread.
//!
//! `VATN_TEST_SEEDS=10..20` runs many more queries, on other and larger tables for each seed.

mod choices;
mod expressions;
mod queries;
mod tables;

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use vatn_base::{Error, ErrorKind, Result};
use vatn_cli::{ADMIN, collect_text};
use vatn_engine::{Lake, Outcome, Session};

use self::choices::Choices;
use self::queries::{Case, Generator};
use self::tables::Tables;
use crate::cluster::rig::Rig;
use crate::embedded::{open, rows, try_rows};

const ALL_OFF: &str = "SET disabled_optimizations = 'all'";
const CRAMPED: &str = "SET memory_limit = '16MB'";
/// How many simpler queries are tried in place of one that fails.
const MOST_REDUCTIONS: usize = 200;

async fn lines(session: &mut Session, case: &Case) -> Result<Vec<String>> {
    if let Some(change) = &case.change {
        session.execute("BEGIN").await?;
        session.execute(change).await?;
    }
    let Outcome::Rows(found) = session.execute(&case.query).await? else { panic!("a query gave no rows") };
    let cell = |value: Option<String>| match value {
        // Either of two equal values may stand for a group.
        Some(zero) if zero == "-0.0" => "0.0".to_owned(),
        other => other.unwrap_or("NULL".to_owned()),
    };
    let line = |row: Vec<_>| row.into_iter().map(cell).collect::<Vec<_>>().join("|");
    let mut lines: Vec<_> = collect_text(found).await?.into_iter().map(line).collect();
    if !case.is_ordered {
        lines.sort();
    }
    Ok(lines)
}

async fn answer(lake: &Lake, settings: &[String], case: &Case) -> Result<Vec<String>> {
    let mut session = lake.session(ADMIN)?;
    for setting in settings {
        rows(&mut session, setting).await;
    }
    let answer = AssertUnwindSafe(lines(&mut session, case)).catch_unwind().await;
    answer.unwrap_or_else(|_| Err(Error::internal("it panicked")))
}

enum Verdict {
    Same {
        rows: usize,
    },
    /// There is nothing to compare, as when a sum overflows.
    Refused(Error),
    Different(String),
}

struct Trial<'a> {
    lake: &'a Lake,
    tables: &'a [(&'a str, usize)],
    seed: u64,
    settings: Vec<String>,
}

impl Trial<'_> {
    /// The case, and the choices that made it.
    fn case(&self, simplified: &[u64]) -> (Case, Vec<u64>) {
        let choices = Choices::new(self.seed, simplified);
        (Generator::case(&choices, self.tables), choices.made.into_inner())
    }

    async fn judge(&self, case: &Case, disabled: &str) -> Verdict {
        let plain = [ALL_OFF, "SET threads = 1", "SET execution = 'local'"].map(str::to_owned);
        let right = match answer(self.lake, &plain, case).await {
            Ok(right) => right,
            Err(error) => return Verdict::Refused(error),
        };
        let settings = [&self.settings[..], &[format!("SET disabled_optimizations = '{disabled}'")]].concat();
        match answer(self.lake, &settings, case).await {
            Ok(got) if got == right => Verdict::Same { rows: got.len() },
            Ok(got) => {
                let at = got.iter().zip(&right).take_while(|(got, right)| got == right).count();
                let (counts, rows) = ((got.len(), right.len()), (got.get(at), right.get(at)));
                Verdict::Different(format!("on and off, the counts are {counts:?} and row {at} is {rows:?}"))
            }
            Err(error)
                if error.kind() == ErrorKind::Limit && self.settings.iter().any(|it| it == CRAMPED) =>
            {
                Verdict::Refused(error)
            }
            Err(error) => Verdict::Different(format!("with optimisations on it fails: {error}")),
        }
    }

    /// Whether workers could not be given some part of the query.
    async fn is_kept_back(&self, case: &Case) -> bool {
        let mut session = self.lake.session(ADMIN).unwrap();
        for setting in &self.settings {
            rows(&mut session, setting).await;
        }
        let plan =
            try_rows(&mut session, &format!("EXPLAIN {}", case.query)).await.unwrap_or_default().concat();
        let reasons: Vec<_> =
            plan.lines().filter(|line| line.contains("the server: ") && line.contains("cannot")).collect();
        if !reasons.is_empty() {
            println!("kept back: {}\n  {reasons:?}", case.query);
        }
        !reasons.is_empty()
    }

    /// Describes the simplest form of the case that still fails, and which switches mend it.
    async fn report(&self, mut difference: String) -> String {
        let text = |case: &Case| {
            format!("{}{}", case.change.clone().map_or(String::new(), |it| it + "; "), case.query)
        };
        let (mut simplified, mut tried) = (Vec::new(), 0);
        let (mut case, mut made) = self.case(&simplified);
        let mut next = 0;
        while next < made.len() && tried < MOST_REDUCTIONS {
            simplified.push(made[next]);
            next += 1;
            let (simpler, its_choices) = self.case(&simplified);
            if text(&simpler).len() < text(&case).len() {
                tried += 1;
                if let Verdict::Different(still) = self.judge(&simpler, "").await {
                    (case, made, difference) = (simpler, its_choices, still);
                    continue;
                }
            }
            simplified.pop();
        }
        let mut session = self.lake.session(ADMIN).unwrap();
        rows(&mut session, ALL_OFF).await;
        let (switches, mut mending) = (session.setting("disabled_optimizations").unwrap(), Vec::new());
        for switch in switches.split(", ").chain(["all"]) {
            if matches!(self.judge(&case, switch).await, Verdict::Same { .. }) {
                mending.push(switch);
            }
        }
        format!(
            "{}; {};\n  {difference}\n  mended by turning off: {mending:?}",
            self.settings.join("; "),
            text(&case)
        )
    }
}

/// Gives how many queries differ.
async fn compare(seed: u64, queries: usize, most_rows: usize, on_workers: bool) -> usize {
    let (mut folder, choices) = (tempfile::tempdir().unwrap(), Choices::new(seed, &[]));
    let (lake, mut session) = open(folder.path(), seed, None).await;
    let tables = Tables::new(&choices, most_rows);
    for statement in &tables.statements {
        rows(&mut session, statement).await;
    }
    let _rig = if on_workers { Some(Rig::start(&lake, 3).await) } else { None };
    let (mut with_rows, mut refused, mut different, mut kept_back) = (0, 0, 0, 0);
    for _ in 0..queries {
        let mut settings = vec![format!("SET threads = {}", choices.pick(&[1, 2, 2, 3, 5]))];
        settings.extend(choices.maybe(3, || CRAMPED.to_owned()));
        if on_workers {
            settings.extend([
                "SET execution = 'cluster'".to_owned(),
                format!("SET task_size = '{}'", choices.pick(&["1", "1", "20KB"])),
                format!("SET broadcast_limit = '{}'", choices.pick(&["0", "0", "32KB", "1GB"])),
            ]);
        }
        let trial =
            Trial { lake: &lake, tables: &tables.sizes, seed: choices.below(usize::MAX) as u64, settings };
        let (case, _) = trial.case(&[]);
        if on_workers {
            kept_back += usize::from(trial.is_kept_back(&case).await);
        }
        match trial.judge(&case, "").await {
            Verdict::Same { rows } => with_rows += usize::from(rows > 0),
            Verdict::Refused(error) => {
                refused += 1;
                println!("refused: {}\n  {error}", case.query);
            }
            Verdict::Different(difference) => {
                different += 1;
                folder.disable_cleanup(true);
                println!(
                    "DIFFERENT, seed {seed}, in {}: {}",
                    folder.path().display(),
                    trial.report(difference).await
                );
            }
        }
    }
    println!(
        "seed {seed}: of {queries} queries, {with_rows} gave rows, {refused} were refused, {different} differ"
    );
    assert!(with_rows * 4 > queries && refused * 5 < queries, "too few queries test anything");
    if on_workers {
        let sent = rows(&mut session, "SELECT count(DISTINCT query_id) FROM system.tasks").await.concat();
        let sent: usize = sent.parse().unwrap();
        assert!(
            sent * 2 > queries && kept_back * 4 < queries,
            "{sent} ran on workers, and {kept_back} were kept back"
        );
    }
    different
}

#[test]
fn random_queries_give_the_same_rows_with_optimisations_on_and_off() {
    compare_seeds(false);
}

#[test]
fn random_queries_give_the_same_rows_on_workers() {
    compare_seeds(true);
}

fn compare_seeds(on_workers: bool) {
    let different = vatn_cli::block_on(|| async {
        let Ok(seeds) = std::env::var("VATN_TEST_SEEDS") else {
            return compare(0, if on_workers { 10 } else { 25 }, 4_000, on_workers).await;
        };
        let (first, end) = seeds.split_once("..").expect("VATN_TEST_SEEDS is a range, such as 10..20");
        let mut different = 0;
        for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
            different += compare(seed, 200, if seed % 4 == 3 { 300_000 } else { 30_000 }, on_workers).await;
        }
        different
    });
    assert_eq!(different.unwrap(), 0, "some queries differ, as printed above");
}
