//! A session's settings: `SET`, `RESET` and `SET TIME ZONE`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result, same_name};
use vatn_exec::{Switches, memory};

use super::{Action, Outcome, Resource, Session};
use crate::Lift;
use crate::inspect::Columns;
use crate::ship::Execution;
use crate::syntax::{Rule, Running, Statement, Syntax, boxed};

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) time_zone: String,
    pub(crate) dynamic_overwrite: bool,
    pub(crate) memory_limit: usize,
    pub(crate) threads: usize,
    pub(crate) as_of_ms: Option<i64>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) switches: Switches,
    pub(crate) execution: Execution,
    pub(crate) cluster_threshold: u64,
    pub(crate) task_size: u64,
    pub(crate) broadcast_limit: u64,
    pub(crate) worker_wait: Option<Duration>,
}

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

impl Settings {
    pub(super) fn new(lake: &crate::Lake) -> Self {
        Self {
            time_zone: "UTC".to_owned(),
            dynamic_overwrite: false,
            memory_limit: lake.activity().limits().memory.unwrap_or_else(memory::default_memory_limit),
            threads: *CORES,
            as_of_ms: None,
            timeout: None,
            switches: Switches::default(),
            execution: Execution::Auto,
            cluster_threshold: 64 << 20,
            task_size: 4 << 20,
            broadcast_limit: 32 << 20,
            worker_wait: None,
        }
    }

    /// The DataFusion session that these settings make. The zone takes its canonical name.
    pub(crate) fn state(&mut self, lake: &crate::Lake) -> Result<SessionState> {
        let mut config = SessionConfig::new().with_target_partitions(self.threads);
        config.set_extension(Arc::new(crate::query::Pushdown(lake.extensions().federation.clone())));
        let for_merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *for_merging = (self.memory_limit / 16 / self.threads).min(*for_merging);
        let (budget, folder) = (lake.activity().budget(), lake.spill_folder());
        let runtime = memory::runtime(self.memory_limit, self.threads, budget, folder).lift()?;
        let state = state_of(config, runtime, &self.time_zone, self.switches)?;
        self.time_zone =
            state.config_options().execution.time_zone.clone().unwrap_or_else(|| self.time_zone.clone());
        Ok(state)
    }
}

pub(crate) fn state_of(
    config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    zone: &str,
    switches: Switches,
) -> Result<SessionState> {
    let builder = vatn_dialect::session_state(config.with_extension(Arc::new(switches)), runtime, zone)?;
    let builder = builder.with_query_planner(Arc::new(crate::query::Planner));
    Ok(crate::scan::install(vatn_optimizer::install(builder, switches), switches).build())
}

pub(crate) struct Setting {
    pub(crate) name: &'static str,
    aliases: &'static [&'static str],
    pub(crate) description: &'static str,
    pub(crate) get: fn(&Settings) -> String,
    set: fn(&mut Settings, &Session, &str) -> Option<()>,
}

/// Bytes, from text such as `512MB`.
pub fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('b').trim_end_matches('i'))?;
    Some((number.trim().parse::<f64>().ok()? * 1024_f64.powi(power as i32)) as usize)
}

fn size_text(bytes: u64) -> String {
    let mut units = [(20, "MB"), (10, "KB")].into_iter();
    match units.find(|(bits, _)| bytes > 0 && bytes.trailing_zeros() >= *bits) {
        Some((bits, unit)) => format!("{}{unit}", bytes >> bits),
        None => bytes.to_string(),
    }
}

fn bytes_of(text: &str) -> Option<u64> {
    parse_size(text).filter(|_| !text.starts_with('-')).map(|bytes| bytes as u64)
}

/// A span from text such as `30s`, where zero is none. A bare number is milliseconds.
fn parse_limit(text: &str) -> Option<Option<Duration>> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 0.001), ("ms", 0.001), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
    let (_, seconds) = units.into_iter().find(|(known, _)| same_name(known, unit))?;
    let limit = Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()?;
    Some(Some(limit).filter(|limit| !limit.is_zero()))
}

fn limit_text(limit: Option<Duration>) -> String {
    limit.map_or("0".to_owned(), |limit| format!("{}ms", limit.as_millis()))
}

pub(crate) const SETTINGS: &[Setting] = &[
    Setting {
        name: "as_of",
        aliases: &[],
        description: "a time at which to read every table; empty for the present",
        get: |settings| {
            settings
                .as_of_ms
                .and_then(chrono::DateTime::from_timestamp_millis)
                .map(|time| time.to_rfc3339())
                .unwrap_or_default()
        },
        set: |settings, session, text| {
            settings.as_of_ms = if text.is_empty() { None } else { Some(session.time_of_text(text).ok()?) };
            Some(())
        },
    },
    Setting {
        name: "broadcast_limit",
        aliases: &[],
        description: "the largest estimated size of a join's side that is sent whole to every task, such as 32MB",
        get: |settings| size_text(settings.broadcast_limit),
        set: |settings, _, text| bytes_of(text).map(|bytes| settings.broadcast_limit = bytes),
    },
    Setting {
        name: "cluster_threshold",
        aliases: &[],
        description: "the least that a statement must read for execution = 'auto' to use workers, such as 64MB",
        get: |settings| size_text(settings.cluster_threshold),
        set: |settings, _, text| bytes_of(text).map(|bytes| settings.cluster_threshold = bytes),
    },
    Setting {
        name: "disabled_optimizations",
        aliases: &[],
        description: "all, or some of aggregates, hash_join, join_filters, join_order, metadata, pruning, \
                      pushdown, rewrites, scan_filters, shared_plans and sort_order, with commas between them",
        get: |settings| settings.switches.to_string(),
        set: |settings, _, text| Switches::parse(text).map(|switches| settings.switches = switches),
    },
    Setting {
        name: "execution",
        aliases: &[],
        description: "local, cluster to use workers wherever they can be used, or auto to use them for large work",
        get: |settings| {
            let named = Execution::NAMES.into_iter().filter(|(_, one)| *one == settings.execution);
            named.map(|(name, _)| name).collect()
        },
        set: |settings, _, text| {
            let named = Execution::NAMES.into_iter().find(|(name, _)| same_name(name, text));
            named.map(|(_, execution)| settings.execution = execution)
        },
    },
    Setting {
        name: "memory_limit",
        aliases: &[],
        description: "the memory for a query's sorts, joins and aggregations, such as 4GB; at least 16MB",
        get: |settings| format!("{}MB", settings.memory_limit >> 20),
        set: |settings, _, text| {
            parse_size(text).filter(|bytes| *bytes >= 16 << 20).map(|bytes| settings.memory_limit = bytes)
        },
    },
    Setting {
        name: "partition_overwrite_mode",
        aliases: &["spark.sql.sources.partitionOverwriteMode"],
        description: "static, or dynamic to make INSERT OVERWRITE replace only the partitions that it writes",
        get: |settings| if settings.dynamic_overwrite { "dynamic" } else { "static" }.to_owned(),
        set: |settings, _, text| {
            ["static", "dynamic"]
                .iter()
                .position(|mode| same_name(mode, text))
                .map(|mode| settings.dynamic_overwrite = mode == 1)
        },
    },
    Setting {
        name: "statement_timeout",
        aliases: &[],
        description: "the longest that a statement may take, such as 30s or 5min; a bare number is milliseconds, and 0 no limit",
        get: |settings| limit_text(settings.timeout),
        set: |settings, _, text| parse_limit(text).map(|limit| settings.timeout = limit),
    },
    Setting {
        name: "task_size",
        aliases: &[],
        description: "the least of a table's files that is worth a task on a worker, such as 4MB",
        get: |settings| size_text(settings.task_size),
        set: |settings, _, text| {
            bytes_of(text).filter(|bytes| *bytes > 0).map(|bytes| settings.task_size = bytes)
        },
    },
    Setting {
        name: "threads",
        aliases: &[],
        description: "how many parts of a statement run at once, from 1 to 1024",
        get: |settings| settings.threads.to_string(),
        set: |settings, _, text| {
            text.parse().ok().filter(|count| (1..=1024).contains(count)).map(|count| settings.threads = count)
        },
    },
    Setting {
        name: "time_zone",
        aliases: &["timezone", "spark.sql.session.timeZone"],
        description: "the zone in which instants are read and shown, such as Asia/Shanghai or +08:00",
        get: |settings| settings.time_zone.clone(),
        set: |settings, _, text| {
            text.clone_into(&mut settings.time_zone);
            Some(())
        },
    },
    Setting {
        name: "worker_wait",
        aliases: &[],
        description: "how long execution = 'cluster' waits for a first worker, such as 1min; 0 for not at all",
        get: |settings| limit_text(settings.worker_wait),
        set: |settings, _, text| parse_limit(text).map(|limit| settings.worker_wait = limit),
    },
];

fn find(name: &str) -> Result<&'static Setting> {
    let is_named = |setting: &&Setting| {
        setting.aliases.iter().chain([&setting.name]).any(|known| same_name(known, name))
    };
    SETTINGS.iter().find(is_named).ok_or_else(|| {
        Error::not_found(format!("there is no setting {name}"))
            .with_hint("SET alone lists the settings")
            .suggest(name, SETTINGS.iter().map(|setting| setting.name))
    })
}

impl Session {
    pub fn setting(&self, name: &str) -> Result<String> {
        Ok((find(name)?.get)(&self.settings))
    }

    pub fn setting_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        SETTINGS.iter().map(|setting| setting.name)
    }
}

pub(crate) const GRAMMAR: &[Rule] = &[
    ("SET TIME ZONE", |syntax| boxed(Set::Value(find("time_zone")?, value(syntax)?))),
    ("SET", |syntax| {
        if syntax.at_end() {
            return boxed(Set::Show(None));
        }
        let setting = find(&syntax.name()?.join("."))?;
        if syntax.eat_token(&Token::Eq) || syntax.eat("TO") {
            boxed(Set::Value(setting, value(syntax)?))
        } else {
            boxed(Set::Show(Some(setting)))
        }
    }),
    ("RESET", |syntax| {
        boxed(Set::Default(if syntax.eat("ALL") || syntax.at_end() {
            None
        } else {
            Some(find(&syntax.name()?.join("."))?)
        }))
    }),
];

fn value(syntax: &mut Syntax) -> Result<Box<ast::Expr>> {
    let text = |text: String| ast::Expr::value(ast::Value::SingleQuotedString(text));
    Ok(Box::new(match syntax.expr()? {
        ast::Expr::Identifier(word) => text(word.value),
        other => other,
    }))
}

enum Set {
    Show(Option<&'static Setting>),
    Value(&'static Setting, Box<ast::Expr>),
    Default(Option<&'static Setting>),
}

impl Statement for Set {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Alter, Resource::Session).await?;
            let chosen =
                |one: &Option<&'static Setting>| one.map_or(SETTINGS.iter().collect(), |one| vec![one]);
            let changes: Vec<(&Setting, String)> = match self {
                Self::Show(one) => {
                    let shown = chosen(one);
                    let columns = Columns::of(&shown).text("key", |setting| Some(setting.name));
                    return columns
                        .text("value", |setting| Some((setting.get)(&session.settings)))
                        .finish()
                        .map(Outcome::batch);
                }
                Self::Value(setting, value) => vec![(setting, session.text_of(value)?.unwrap_or_default())],
                Self::Default(one) => chosen(one)
                    .into_iter()
                    .map(|setting| (setting, (setting.get)(&Settings::new(&session.lake))))
                    .collect(),
            };
            let mut settings = session.settings.clone();
            for (setting, text) in &changes {
                (setting.set)(&mut settings, session, text.trim()).ok_or_else(|| {
                    Error::invalid(format!("'{text}' is not a value of {}", setting.name))
                        .with_hint(format!("it is {}", setting.description))
                })?;
            }
            if let Some(most) =
                session.lake.activity().limits().memory.filter(|most| settings.memory_limit > *most)
            {
                return Err(Error::limit(format!(
                    "this server allows a memory_limit of {}MB at most",
                    most >> 20
                )));
            }
            if settings.as_of_ms != session.settings.as_of_ms {
                session.refuse_in_transaction("SET as_of")?;
            }
            session.state = settings.state(&session.lake)?;
            session.settings = settings;
            let shown = changes
                .iter()
                .map(|(setting, _)| format!("{} = '{}'", setting.name, (setting.get)(&session.settings)));
            Ok(Outcome::done(format!("Set {}", shown.collect::<Vec<_>>().join(", "))))
        })
    }
}
