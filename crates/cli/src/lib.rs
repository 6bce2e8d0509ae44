//! The `vatn` command: it assembles the product, reads arguments, and shows results and progress.
//!
//! It never holds logic that SQL can't reach. `sql`, `load`, the shell and the demo each hand their
//! work to one [`Session`](vatn_engine::Session), here or on a server, and print what comes back.

mod apply;
mod arguments;
mod console;
mod demo;
mod doctor;
mod exit;
mod link;
mod load;
mod output;
mod quantity;
mod remote;
mod runtime;
mod script;
mod serve;
mod shell;
mod token;
mod watch;

use std::process::ExitCode;

use clap::Parser;
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::{Extensions, Lake, LakeOptions, Parameter};

use crate::arguments::{Arguments, Command, Sql, Target, path_variable};
use crate::console::Console;
use crate::exit::Stop;
use crate::link::Link;
pub use crate::output::collect_text;
use crate::remote::Remote;
pub use crate::runtime::block_on;

/// The user that whoever can open the lake's folder acts as.
pub const ADMIN: &str = "admin";

/// Adds every feature of the product, for a lake or for a worker.
pub fn plug(extensions: &mut Extensions) {
    vatn_govern::plug(extensions);
    vatn_connect::plug(extensions);
    vatn_lakes::plug(extensions);
    vatn_flow::plug(extensions);
    vatn_ingest::plug(extensions);
    vatn_cluster::plug(extensions);
}

/// Opens a lake with every feature of the product plugged in. Commands and tests all start here.
pub async fn assemble(mut options: LakeOptions) -> Result<Lake> {
    vatn_flow::script::open_doors_with(serve::private_door);
    plug(&mut options.extensions);
    Lake::open(options).await
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !vatn_formats::panic_is_expected() {
            report(panic);
        }
    }));
    exit::report(block_on(|| run(arguments)).unwrap_or_else(|error| Err(error.into())))
}

async fn run(arguments: Arguments) -> Result<(), Stop> {
    let mut options = arguments.lake_options()?;
    let folder = options.folder.clone();
    match arguments.command {
        Command::Demo { serve, settings } => {
            let settings = serve.then_some(*settings);
            with_session(options, &Target::default(), async |link| {
                demo::run(Console::new(link)?, &folder, settings).await
            })
            .await
        }
        Command::Sql(Sql { target, command, file, format, timing }) => {
            // Read before the console takes over Ctrl-C, which until then ends a stuck read.
            let input_is_free =
                command.is_some() || file.as_ref().is_some_and(|path| path.as_os_str() != "-");
            let script = script::read(command, file.as_deref())?;
            let place = target.url.clone().unwrap_or_else(|| folder.display().to_string());
            with_session(options, &target, async |mut link| {
                if let (Link::Local(session), true) = (&mut link, input_is_free) {
                    session.offer_standard_input();
                }
                run_sql(Console { format, timing, ..Console::new(link)? }, script, &place).await
            })
            .await
        }
        Command::Load(load) => {
            let target = load.target.clone();
            with_session(options, &target, async |link| load::run(Console::new(link)?, load).await).await
        }
        Command::Apply(apply) => {
            let (files, environment) = (apply.read()?, options.environment.clone());
            with_session(options, &apply.target, async |link| {
                apply::run(Console::new(link)?, &apply, &files, &environment).await
            })
            .await
        }
        Command::Token { target, command } => {
            with_session(options, &target, async |link| token::run(Console::new(link)?, command).await).await
        }
        Command::Serve { settings, oidc, scaling } => {
            oidc.put_in(&mut options.environment);
            with_lake(options, async |lake| serve::run(lake, *settings, *scaling, None).await).await
        }
        Command::Worker(flags) => serve::worker::run(*flags, options.environment).await,
        Command::MoveCatalog { to } => with_lake(options, async |lake| move_catalog(lake, to).await).await,
        Command::Doctor => doctor::run(options).await,
    }
}

async fn with_lake(
    options: LakeOptions,
    work: impl AsyncFnOnce(&Lake) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let lake = assemble(options).await?;
    let ended = Box::pin(work(&lake)).await;
    // A lake that cannot be written to is read all the same.
    if let Some(error) = lake.close_and_tell().await.err().filter(|error| error.kind() != ErrorKind::Denied) {
        output::say(&format!("warning: {error}"));
    }
    ended
}

/// With `--url`, no lake is opened here.
async fn with_session(
    options: LakeOptions,
    target: &Target,
    work: impl AsyncFnOnce(Link) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let Some(url) = &target.url else {
        let user = target.user.as_deref().unwrap_or(ADMIN);
        return with_lake(options, async |lake| {
            let sender = vatn_govern::Sender::configured(lake)?;
            let ended = work(Link::Local(Box::new(lake.session(user)?))).await;
            if let Some(sender) = sender {
                send_lineage(&sender).await;
            }
            ended
        })
        .await;
    };
    let authority = target.ca_file.clone().or_else(|| path_variable("VATN_CA_FILE"));
    let remote = Remote::connect(url, authority.as_deref(), options.environment).await?;
    Box::pin(work(Link::Remote(Box::new(remote)))).await
}

async fn send_lineage(sender: &vatn_govern::Sender) {
    loop {
        match sender.send_due().await {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => {
                return output::say(&format!("warning: lineage events will be sent later: {error}"));
            }
        }
    }
}

async fn run_sql(mut console: Console, script: Option<String>, place: &str) -> Result<(), Stop> {
    let ended = match &script {
        Some(script) => console.run_script(script).await,
        None => shell::run(&mut console, place).await,
    };
    if console.session.in_transaction() {
        // Unlike dropping the session, this also removes the files that the transaction wrote.
        if let Err(error) = console.session.execute("ROLLBACK").await {
            return ended.and(Err(error.into()));
        }
        if ended.is_ok() && script.is_some() {
            let error = Error::invalid("the script ended inside a transaction, which was rolled back");
            return Err(error.with_hint("end it with COMMIT").into());
        }
        output::say("warning: the open transaction was rolled back");
    }
    ended
}

async fn move_catalog(lake: &Lake, to: String) -> Result<(), Stop> {
    let mut session = lake.session(ADMIN)?;
    // As a parameter, so that no error quotes the URL's password.
    let moved = session.execute_with("CALL system.move_catalog(to => $1)", &[Parameter::Text(to)]).await;
    Console::new(Link::Local(Box::new(session)))?.run(async |_| moved).await
}
