//! What the process is given: its arguments and its environment.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use vatn_base::{Error, Result};
use vatn_engine::LakeOptions;

use crate::output::Format;
use crate::quantity::Span;
use crate::serve;

const LAKE_VARIABLE: &str = "VATN_LAKE";

/// A lakehouse in one binary: Apache Iceberg tables in a folder or an object store, queried with SQL.
#[derive(Debug, Parser)]
#[command(name = "vatn", version, after_help = "New here? Run `vatn demo`.")]
pub(crate) struct Arguments {
    /// The lake's folder, created on the first write [default: $VATN_LAKE, else ./lake]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    lake: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Build a sample lake and walk through it
    #[command(mut_group("Options", |flags| flags.requires("serve")))]
    Demo {
        /// Then serve it, and print a link to its console. The flags below are those of vatn serve
        #[arg(long)]
        serve: bool,
        #[command(flatten)]
        settings: Box<serve::Options>,
    },
    /// Run SQL from an argument, a file or standard input, or open a shell
    Sql(Sql),
    /// Load files into a table in one commit, creating the table if needed
    Load(Load),
    /// Bring the lake in line with a folder of SQL definitions, showing the plan first
    Apply(crate::apply::Apply),
    /// Serve the lake: an Iceberg REST catalog, the PostgreSQL wire, Flight SQL and HTTP
    Serve {
        #[command(flatten)]
        settings: Box<serve::Options>,
        #[command(flatten)]
        oidc: serve::Oidc,
        #[command(flatten)]
        scaling: Box<serve::Scaling>,
    },
    /// Run tasks for a server that has --cluster-listen, with the token in $VATN_TOKEN
    Worker(Box<serve::worker::Flags>),
    /// Make, list and revoke the tokens that sign in to a server
    Token {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: Token,
    },
    /// Check the configuration, the store, the clock and every table
    Doctor,
    /// Move the catalog's state between SQLite and PostgreSQL
    MoveCatalog {
        /// A postgres:// URL, or sqlite
        to: String,
    },
}

/// Whose session a command works in, and where.
#[derive(Debug, Clone, Default, Args)]
pub(crate) struct Target {
    /// The user to act as [default: admin]
    #[arg(long = "user", id = "acting_user", global = true, value_name = "NAME", conflicts_with = "url")]
    pub user: Option<String>,

    /// Work on this server, with the token in $VATN_TOKEN
    #[arg(long, global = true)]
    pub url: Option<String>,

    /// Trust only the authorities in this PEM file for an https URL [default: $VATN_CA_FILE]
    #[arg(long, global = true, value_name = "FILE", requires = "url")]
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Token {
    /// Print a new token, and nothing else
    Create {
        user: String,

        /// How long it is good for, such as 12h or 90d [default: until revoked]
        #[arg(long, value_name = "TIME")]
        expires_in: Option<Span>,

        /// What it is for
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// List the tokens' ids, users and times
    List {
        /// How to print rows
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Format,
    },
    /// End a token, by the id in the list
    Revoke { id: String },
}

#[derive(Debug, Args)]
pub(crate) struct Sql {
    /// Statements to run, separated by semicolons
    // A script may open with a `--` comment.
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    pub command: Option<String>,

    /// A file of statements to run, or - for standard input
    #[arg(short, long)]
    pub file: Option<PathBuf>,

    /// How to print rows
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,

    #[command(flatten)]
    pub target: Target,

    /// Print each statement's time on standard error
    #[arg(long)]
    pub timing: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Load {
    /// Paths, globs or URLs, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<String>,

    /// The table to load into
    #[arg(long, value_name = "NS.T")]
    pub table: String,

    /// How to partition a new table, such as 'months(ts), bucket(8, id)'
    #[arg(long, value_name = "EXPR")]
    pub partition_by: Vec<String>,

    /// The columns that identify a row, separated by commas
    #[arg(long, value_name = "COLS")]
    pub key: Vec<String>,

    /// What to do with the rows that the table already holds
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub mode: Mode,

    /// The files' format, where their content doesn't tell: csv, json, log, xml, parquet, avro, orc or excel
    #[arg(long)]
    pub format: Option<String>,

    /// An option of the format's reader, such as delimiter=';' (may be repeated)
    #[arg(long = "option", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub options: Vec<(String, String)>,

    /// What a bad row does: fail the load (the default), or go to the table NS.T_rejects
    #[arg(long, value_name = "HOW", value_parser = ["fail", "quarantine"], ignore_case = true)]
    pub on_error: Option<String>,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
pub(crate) enum Mode {
    /// Keep them
    #[default]
    Append,
    /// Replace them all
    Overwrite,
    /// Replace those with the same key
    Upsert,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().to_owned(), value.to_owned())),
        _ => Err("expected NAME=VALUE, such as header=false"),
    }
}

impl Arguments {
    pub fn lake_options(&self) -> Result<LakeOptions> {
        let mut options = LakeOptions::new(self.lake.clone().unwrap_or_else(default_lake));
        options.environment = environment()?;
        Ok(options)
    }
}

/// The lake's folder when `--lake` is not given.
pub(crate) fn default_lake() -> PathBuf {
    path_variable(LAKE_VARIABLE).unwrap_or_else(|| "./lake".into())
}

/// The path in an environment variable. An empty one counts as unset.
pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn environment() -> Result<BTreeMap<String, String>> {
    const SETTINGS: [&str; 5] = ["VATN_", "AWS_", "AZURE_", "GOOGLE_", "HADOOP_"];
    let mut variables = BTreeMap::new();
    for (name, value) in env::vars_os() {
        let Ok(name) = name.into_string() else { continue };
        if let Ok(value) = value.into_string() {
            variables.insert(name, value);
        } else if name != LAKE_VARIABLE && SETTINGS.iter().any(|prefix| name.starts_with(prefix)) {
            // To skip a setting could send data to the wrong place.
            return Err(Error::invalid(format!("the environment variable {name} is not UTF-8"))
                .with_hint("correct it or unset it"));
        }
    }
    Ok(variables)
}
