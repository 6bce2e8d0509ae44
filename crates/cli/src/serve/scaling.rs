//! How a server adds and removes its workers. Each is a flag, and a key of `[scaling]` in `vatn.toml`.

use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use vatn_base::{Error, Result};
use vatn_cluster::scaling::{Bounds, Pool, Settings};
use vatn_engine::Lake;

use crate::quantity::Span;

const MOST_WORKERS: u16 = 4;
const COOLDOWN: Duration = Duration::from_secs(300);

#[derive(Debug, Default, Args, Deserialize)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Autoscaling")]
pub(crate) struct Scaling {
    /// Add and remove workers by rules: processes, statefulset/NAME or deployment/NAME
    #[arg(long, value_name = "POOL")]
    autoscale: Option<String>,

    /// The fewest workers [default: 0]
    #[arg(long, value_name = "N")]
    min_workers: Option<u16>,

    /// The most workers [default: 4, or the fewest if that is more]
    #[arg(long, value_name = "N")]
    max_workers: Option<u16>,

    /// How long a worker stays after the load last needed it [default: 5m]
    #[arg(long, value_name = "TIME")]
    cooldown: Option<Span>,

    /// A further flag for each local worker, such as --worker-flag=--slots=2. May be repeated
    #[arg(long = "worker-flag", value_name = "FLAG", allow_hyphen_values = true)]
    #[serde(default)]
    worker_flags: Vec<String>,
}

impl Scaling {
    /// `None` if the server leaves its workers to others.
    pub(super) fn settings(self, lake: &Lake, has_cluster: bool) -> Result<Option<Settings>> {
        let file: Self = lake.config_section("scaling")?;
        let flags = if self.worker_flags.is_empty() { file.worker_flags } else { self.worker_flags };
        let (least, most) = (self.min_workers.or(file.min_workers), self.max_workers.or(file.max_workers));
        let cooldown = self.cooldown.or(file.cooldown).map(|span| span.0);
        let Some(pool) = self.autoscale.or(file.autoscale) else {
            if least.or(most).is_some() || cooldown.is_some() || !flags.is_empty() {
                return Err(Error::invalid("autoscaling has settings, and nothing to scale")
                    .with_hint("add --autoscale processes, or statefulset/NAME in Kubernetes"));
            }
            return Ok(None);
        };
        let pool: Pool =
            pool.parse().map_err(|why| Error::invalid(format!("cannot scale {pool}")).because(why))?;
        if !has_cluster {
            return Err(Error::invalid("the workers of --autoscale would have nowhere to join")
                .with_hint("add --cluster-listen"));
        }
        if pool != Pool::Processes && !flags.is_empty() {
            return Err(Error::invalid("--worker-flag is for local processes")
                .with_hint(format!("put the flags in the pods of {pool}")));
        }
        let least = least.unwrap_or(0);
        let most = most.unwrap_or(MOST_WORKERS.max(least));
        if least > most {
            return Err(Error::invalid(format!("--min-workers {least} is above --max-workers {most}")));
        }
        let cooldown_ms = cooldown.unwrap_or(COOLDOWN).as_millis() as i64;
        let program = std::env::current_exe()
            .map_err(|error| Error::invalid("cannot find this program, to start workers").because(error))?;
        let bounds = Bounds { least: least.into(), most: most.into(), cooldown_ms };
        Ok(Some(Settings { pool, bounds, program, flags }))
    }
}
