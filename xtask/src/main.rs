//! The project's chores: interop suites, benchmarks, the console's checks and Python lints.
//!
//! This program builds `vatn` and hands over to the Python code in `interop/` and `bench/`, which
//! starts and stops the servers, and calls back for each pinned tool when it first needs it. It
//! never links the product: the suites see only the command line and the servers' ports.

mod process;
mod tools;
mod workspace;

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::tools::{Cache, Tool};
use crate::workspace::{Profile, Workspace};

const USAGE: &str = "\
usage: cargo xtask interop [--quick] [SUITE...] [-- PYTEST_ARGUMENTS]
       cargo xtask bench [NAME...] [--scale N] [--runs N] [--without PEER]...
       cargo xtask console [PLAYWRIGHT_ARGUMENTS]
       cargo xtask lint
       cargo xtask tool NAME

The benchmarks are tpch, tpch-pyiceberg, tpch-external, tpcds, load, merge, deletes, compact, planning,
migration, lookups, count, commits, server, upsert, scale, memory, policies, checks, copy, cdc, kafka,
refresh, jobs, cluster, cache and console.

VATN_CACHE     where tools and generated data are kept (default: ~/.cache/vatn)
VATN_BIN       a vatn binary to use in place of building one
VATN_FIXTURES  the folder that holds data/ and fixtures/";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let outcome = match args.as_slice() {
        ["-h" | "--help"] | [_, "-h" | "--help"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["interop", rest @ ..] => interop(rest),
        ["bench", rest @ ..] => bench(rest),
        ["console", rest @ ..] => console(rest),
        ["lint"] => lint(),
        ["tool", name] => tool(name),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn interop(args: &[&str]) -> Result<()> {
    let workspace = Workspace::find()?;
    let known = workspace.suites()?;
    let mut args = args.iter().copied();
    let mut quick = false;
    let mut suites = Vec::new();
    for arg in args.by_ref() {
        match arg {
            "--" => break,
            "--quick" => quick = true,
            name if known.iter().any(|suite| suite == name) => suites.push(name),
            other => bail!("{other} is neither --quick nor a suite; the suites are {}", known.join(", ")),
        }
    }
    if suites.is_empty() {
        suites.extend(known.iter().map(String::as_str));
    }

    let mut pytest = Cache::open()?.python("pytest")?;
    pytest.current_dir(workspace.xtask()).env("VATN_BIN", workspace.binary(Profile::Debug)?);
    if let Some(fixtures) = workspace::path_from_env("VATN_FIXTURES")? {
        pytest.env("VATN_FIXTURES", fixtures);
    }
    if quick {
        pytest.args(["-m", "not full"]);
    }
    pytest.args(suites.iter().map(|suite| format!("interop/test_{suite}.py"))).args(args);
    process::hand_over(&mut pytest)
}

fn bench(args: &[&str]) -> Result<()> {
    let workspace = Workspace::find()?;
    let cache = Cache::open()?;
    cache.ensure(tools::SPARK_JARS)?;
    let binary = workspace.binary(Profile::Release)?;
    process::hand_over(
        cache.python("bench")?.current_dir(workspace.xtask()).env("VATN_BIN", binary).args(args),
    )
}

/// The console's lints, types and unit tests, and then its tests in a browser. With arguments, only those.
fn console(args: &[&str]) -> Result<()> {
    let workspace = Workspace::find()?;
    let npm = || {
        let mut npm = process::command("npm");
        npm.current_dir(workspace.root().join("console"));
        npm
    };
    process::run(npm().args(["ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"]))?;
    if args.is_empty() {
        for script in ["lint", "types", "test"] {
            process::run(npm().args(["run", script]))?;
        }
    }
    let mut browser = npm();
    browser.env("VATN_BIN", workspace.binary(Profile::Debug)?);
    if let Some(fixtures) = workspace::path_from_env("VATN_FIXTURES")? {
        browser.env("VATN_FIXTURES", fixtures);
    }
    process::hand_over(browser.args(["run", "e2e", "--"]).args(args))
}

fn lint() -> Result<()> {
    let workspace = Workspace::find()?;
    let cache = Cache::open()?;
    let root = workspace.root();
    process::run(cache.python("ruff")?.current_dir(root).args(["check", "--no-cache"]))?;
    process::run(cache.python("ruff")?.current_dir(root).args(["format", "--check", "--no-cache"]))?;
    process::run(cache.python("mypy")?.current_dir(root).arg("--cache-dir").arg(cache.path("mypy")))
}

/// Installs a tool if need be, and prints its folder.
fn tool(name: &str) -> Result<()> {
    println!("{}", Cache::open()?.ensure(Tool::named(name)?)?.display());
    Ok(())
}
