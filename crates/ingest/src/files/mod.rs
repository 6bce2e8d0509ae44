//! `CREATE PIPE … FROM FILES`, and what it shares with `COPY INTO`.

mod arrivals;
pub(crate) mod groups;
pub(crate) mod listing;
pub(crate) mod loaded;
mod names;
pub(crate) mod options;
mod shape;
mod tail;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use vatn_base::{Error, Result};
use vatn_engine::Session;
use vatn_engine::extend::{Running, counted, is_volume_path};
use vatn_storage::Location;

use crate::pipe::{Connector, Feed, Parcel, Positions, Source};
use crate::rejects::Rejected;
use arrivals::Arrivals;
use options::Options;
use tail::Tail;

/// `RUN PIPE` waits up to so long for files to settle, since its user may have just put them there.
const LONGEST_RUN_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Files;

impl Connector for Files {
    fn word(&self) -> &'static str {
        "FILES"
    }

    fn dataset(&self, _: &str, options: &[(String, String)]) -> Option<vatn_catalog::Dataset> {
        let (_, path) = options.iter().find(|(name, _)| name == "path")?;
        vatn_engine::extend::files_at(std::slice::from_ref(path))
    }

    fn check<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, ()> {
        Box::pin(async move {
            for (_, path) in feed.options.iter_mut().filter(|(name, path)| name == "path" && !path.is_empty())
            {
                *path = anchored(path)?;
            }
            let options = Options::parse(&feed.options)?;
            if options.follows {
                Tail::open(feed, options.clone(), &Positions::new())?;
            }
            if listing::list_any(feed.session(), &options.path).await?.is_empty()
                && !listing::names_many(&options.path)
            {
                feed.warn(format!("there is nothing at {} yet", options.path));
            }
            Ok(())
        })
    }

    fn probe<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Option<String>> {
        Box::pin(async move {
            let options = Options::parse(&feed.options)?;
            let files = listing::list_any(feed.session(), &options.path).await?;
            Ok(Some(format!("{} holds {}", options.path, counted(files.len() as u64, "file"))))
        })
    }

    fn start<'a>(&'a self, feed: &'a mut Feed, to: Option<&'a str>) -> Running<'a, Positions> {
        Box::pin(async move {
            let options = Options::parse(&feed.options)?;
            match (to.map_or(Ok(options.starts_at_end), options::starts_at_end)?, options.follows) {
                (false, _) => Ok(Positions::new()),
                (true, true) => Tail::ends(feed, options).await,
                (true, false) => Arrivals::ends(feed, &options).await,
            }
        })
    }

    fn open<'a>(&'a self, feed: &'a mut Feed) -> Running<'a, Box<dyn Source>> {
        Box::pin(async move {
            let options = Options::parse(&feed.options)?;
            if feed.positions.keys().any(|key| key.starts_with(loaded::FILE) == options.follows) {
                return Err(Error::invalid(
                    "the pipe has changed between following files and loading them whole",
                )
                .because("its positions do not say what is left to read")
                .with_hint("change it back, or ALTER PIPE … RESET TO EARLIEST or LATEST"));
            }
            Ok(match options.follows {
                true => Box::new(Tail::open(feed, options, &feed.positions)?) as Box<dyn Source>,
                false => Box::new(Arrivals::open(feed, options)?),
            })
        })
    }

    fn replay<'a>(&'a self, feed: &'a mut Feed, rejects: Vec<Rejected>) -> Running<'a, Vec<Parcel>> {
        Box::pin(async move {
            let reading = Options::parse(&feed.options)?.reading;
            let mut parcels = feed.decode_rejects(rejects, &reading.options)?;
            for (arrival, origin) in parcels.iter_mut().filter_map(|parcel| parcel.rows.as_mut()) {
                arrival.rows = reading.with_file(arrival.rows.clone(), |row| origin(row).source)?;
            }
            Ok(parcels)
        })
    }
}

/// A server has another working folder than the user who creates a pipe.
fn anchored(path: &str) -> Result<String> {
    if is_volume_path(path) || path.starts_with('/') || Location::parse(path)?.local_path().is_none() {
        return Ok(path.to_owned());
    }
    let here = Location::parse(".")?.to_string();
    if here.contains(listing::WILDCARDS) && !path.contains(":/") {
        return Err(Error::invalid(format!("the working folder {here} would be read as a pattern"))
            .with_hint("give the path in full, by way of a link whose name has none of * ? [ {"));
    }
    Ok(format!("{}{}", Location::parse(path)?, if path.ends_with('/') { "/" } else { "" }))
}

/// A file's name in positions, which is the same from any working folder and under each of a store's schemes.
pub(crate) fn full_name(session: &Session, location: &Location) -> String {
    let shown = session.file_name(location);
    match location.as_str().split_once("://") {
        _ if is_volume_path(&shown) => shown,
        Some(("s3a" | "s3n", rest)) => format!("s3://{rest}"),
        Some(("gcs", rest)) => format!("gs://{rest}"),
        _ => location.to_string(),
    }
}

pub(crate) fn to_json(position: &impl Serialize) -> Result<String> {
    serde_json::to_string(position).map_err(|e| Error::internal("cannot write a position").because(e))
}

pub(crate) fn from_json<T: DeserializeOwned>(key: &str, value: &str) -> Result<T> {
    serde_json::from_str(value)
        .map_err(|e| Error::corrupt(format!("cannot read the position {key}")).because(e))
}

/// An error in one line.
pub(crate) fn reason(error: &Error) -> String {
    [error.message()]
        .into_iter()
        .chain(error.causes().iter().map(String::as_str))
        .collect::<Vec<_>>()
        .join(": ")
}

/// The reject that stands for a file. The file itself stays where it is, so there is nothing to replay.
fn whole_file(name: &str, error: &Error) -> Rejected {
    Rejected {
        source: name.to_owned(),
        place: "the whole file".to_owned(),
        reason: reason(error),
        hint: error.hint().map(str::to_owned),
        truncated: true,
        ..Rejected::default()
    }
}

/// `a.csv`, or `a.csv and 2 more`.
pub(crate) fn some_of<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let first = names.next()?;
    Some(match names.count() {
        0 => first.to_owned(),
        more => format!("{first} and {more} more"),
    })
}
