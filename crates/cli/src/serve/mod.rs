//! `vatn serve`: starts the server and the lake's own work, and stops both on a signal.

mod idle;
mod log;
mod options;
mod scaling;
pub(crate) mod worker;

use std::fmt::Write;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use vatn_base::{Error, Result};
use vatn_cluster::Scheduler;
use vatn_cluster::scaling::Autoscaler;
use vatn_engine::Lake;
use vatn_engine::extend::Running;
use vatn_flow::script::{self, announce_server};
use vatn_govern::Authenticator;
use vatn_server::{Door, Listen, Server, Settings};

pub(crate) use self::options::{Oidc, Options};
pub(crate) use self::scaling::Scaling;
use crate::exit::Stop;
use crate::output::print;

/// With a `pass`, which is a token, it prints a link that opens the console signed in.
pub(crate) async fn run(
    lake: &Lake,
    flags: Options,
    scaling: Scaling,
    pass: Option<&str>,
) -> Result<(), Stop> {
    let options = flags.over(Options::of(lake)?);
    let settings = options.settings()?;
    let grace = settings.shutdown_grace;
    let _log = log::start(options.log_format.unwrap_or_default(), options.log_level.unwrap_or_default())?;
    let mut signals = Signals::listen()?;
    lake.set_query_limits(options.query_limits());
    let stopping = CancellationToken::new();
    let cluster = options.scheduler()?;
    let scaling = scaling.settings(lake, cluster.is_some())?;
    // It outlives the doors, so that statements can finish on the workers within the grace period.
    let scheduler = match cluster {
        Some(settings) => {
            worker::allow_all_open_files();
            Some(Scheduler::start(lake, settings).await?)
        }
        None => None,
    };
    let upkeep = vatn_flow::run(lake.clone(), stopping.clone())?;
    let sender = vatn_govern::Sender::configured(lake)?;
    let checks = vatn_govern::watch_checks(lake.clone(), stopping.clone())?;
    let server = Server::start(lake.clone(), Authenticator::new(lake.clone())?, settings).await?;
    if let Some(url) = server.url(Door::Http).filter(|url| url.starts_with("http:")) {
        announce_server(lake, url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:"));
    }
    let autoscaler = (scheduler.as_ref().zip(scaling))
        .map(|(scheduler, settings)| Autoscaler::start(lake.clone(), scheduler.cluster().clone(), settings))
        .transpose()?;
    // Only now, so that a start that fails does not use up the one token that is ever shown.
    let token = server.authenticator().first_start().await?;
    let pipes = tokio::spawn(vatn_ingest::pipe::serve(lake.clone(), stopping.clone()));
    if let Some(sender) = sender {
        tokio::spawn(stopping.clone().run_until_cancelled_owned(sender.serve()));
    }
    let upkeep = futures::future::join3(tokio::spawn(upkeep), tokio::spawn(checks), pipes);
    tokio::spawn(idle::shrink_when_idle(lake.activity().clone()));
    if print(greeting(&server, scheduler.as_ref(), token.as_deref(), pass).as_bytes()).is_err() {
        tracing::warn!("cannot print the addresses; vatn token create admin makes a token to sign in with");
    }
    let [http, postgres, flight, hive] = Door::ALL.map(|door| server.url(door));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), lake = %lake.folder().display(), http, postgres, flight, hive, "started");

    signals.next().await;
    tracing::info!(grace_s = grace.as_secs(), "stopping; another signal cancels running work at once");
    stopping.cancel();
    let hurry = CancellationToken::new();
    let upkeep_ended = hurry.run_until_cancelled(tokio::time::timeout(grace, upkeep));
    let stopped = futures::future::join(server.stop(hurry.cancelled()), upkeep_ended);
    let hurried = async {
        signals.next().await;
        hurry.cancel();
        std::future::pending::<()>().await;
    };
    tokio::select! { _ = stopped => {}, () = hurried => {} }
    if let Some(autoscaler) = autoscaler {
        autoscaler.stop().await;
    }
    tracing::info!("stopped");
    Ok(())
}

/// A door on loopback for one run of a Python job, where this process serves no plain HTTP.
pub(crate) fn private_door(lake: Lake) -> Running<'static, script::Door> {
    Box::pin(async move {
        let http = Listen::At("127.0.0.1:0".into());
        let settings = Settings { http, postgres: Listen::Off, flight: Listen::Off, ..Settings::default() };
        let server = Server::start(lake.clone(), Authenticator::new(lake)?, settings).await?;
        let url = server.url(Door::Http).ok_or_else(|| Error::internal("the door did not open"))?;
        Ok(script::Door { url, server: Some(Box::new(server)) })
    })
}

/// A line for each door, which programs may read, and last the word `ready`.
fn greeting(
    server: &Server,
    scheduler: Option<&Scheduler>,
    first_token: Option<&str>,
    pass: Option<&str>,
) -> String {
    let http = server.url(Door::Http);
    let doors = [
        ("http", http.clone()),
        ("iceberg", http.as_ref().map(|url| format!("{url}/iceberg"))),
        ("postgres", server.url(Door::Postgres)),
        ("flight", server.url(Door::Flight)),
    ];
    let mut text = String::new();
    for (name, url) in doors {
        let _ = writeln!(text, "{name:<10}{}", url.as_deref().unwrap_or("off"));
    }
    if let Some(url) = server.url(Door::Hive) {
        let _ = writeln!(text, "{:<10}{url}", "hive");
    }
    if let Some(scheduler) = scheduler {
        let _ = writeln!(text, "{:<10}{}", "cluster", scheduler.address());
    }
    if let (Some(url), Some(pass)) = (&http, pass) {
        let _ = writeln!(text, "{:<10}{url}/#token={pass}", "console");
    }
    if let Some(token) = first_token {
        let _ = writeln!(text, "{:<10}{token}\n", "token");
        text += "That is the token of the user admin. It is shown only this once; vatn token create admin makes another.\n\
                 Sign in with it to the console, at the first address. Or put it in VATN_TOKEN and run one of these:\n\n";
        if let Some(url) = http {
            let _ = writeln!(text, "  vatn sql --url {url}");
            let _ = writeln!(
                text,
                r#"  curl {url}/api/v1/sql -H "Authorization: Bearer $VATN_TOKEN" -d '{{"sql": "SHOW DATABASES"}}'"#
            );
        }
        if let Some(address) = server.address(Door::Postgres) {
            let _ = writeln!(text, "  PGPASSWORD=$VATN_TOKEN psql postgresql://admin@{address}/lake");
        }
        text.push('\n');
    }
    text + "ready\n"
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> Result<Self> {
        let listen =
            |kind| signal(kind).map_err(|error| Error::limit("cannot listen for signals").because(error));
        Ok(Self { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! { _ = self.terminate.recv() => {}, _ = self.interrupt.recv() => {} }
    }
}
