//! What `CREATE PIPE` and `ALTER PIPE … SET` find out before anything is made, in the lake or in the source.

use std::collections::BTreeMap;

use vatn_base::{Error, Result, quote_name};
use vatn_connect::SourceTable;

use super::columns::{self, position};
use super::cursor::{Cursor, Progress};
use super::ledger::{Ledger, Member};
use super::settings::{Mode, Rule, Settings};
use super::source::{self, Found, Source};
use super::tables;
use crate::pipe::Feed;

fn no_table(option: &str, pattern: &super::pattern::Pattern) -> Error {
    Error::invalid(format!("the option {option} names {pattern}, which is none of the pipe's tables"))
}

/// A rule that has lost its table would hide nothing, although the table may only have been renamed.
pub(super) fn check_rule(rule: &Rule, found: &[Found]) -> Result<()> {
    match found.iter().any(|one| rule.pattern.matches(&one.name)) {
        true => Ok(()),
        false => Err(no_table(&rule.option, &rule.pattern).with_hint("correct the option, or take it out")),
    }
}

/// Each column of a rule must be in one of its tables, if any of those is among `tables`.
pub(super) fn check_columns(rule: &Rule, tables: &[&SourceTable]) -> Result<()> {
    let own: Vec<_> = tables.iter().filter(|table| rule.pattern.matches(&table.name)).collect();
    let missing = rule.columns.iter().find(|name| own.iter().all(|table| position(table, name).is_none()));
    match missing.zip(own.first()) {
        Some((name, table)) => {
            Err(columns::no_column(table, name).context(format!("the option {} is wrong", rule.option)))
        }
        None => Ok(()),
    }
}

fn check_patterns(settings: &Settings, found: &[Found]) -> Result<()> {
    let is_unmet = |pattern: &&super::pattern::Pattern| found.iter().all(|one| !pattern.matches(&one.name));
    if let Some(pattern) = settings.tables.iter().find(is_unmet) {
        let catalog = quote_name(&settings.catalog);
        return Err(Error::not_found(format!("no table of the catalog {catalog} matches {pattern}"))
            .with_hint(format!(
                "SHOW SCHEMAS IN {catalog} and SHOW TABLES IN {catalog}.… list what its user may see"
            )));
    }
    if let Some(pattern) = settings.append_only.iter().find(is_unmet) {
        return Err(no_table("append_only", pattern));
    }
    settings.rules.iter().try_for_each(|rule| check_rule(rule, found))
}

pub(super) async fn check(feed: &mut Feed) -> Result<()> {
    let (pipe, settings) = (feed.pipe.clone(), Settings::parse(&feed.options)?);
    if pipe.destination.transform.is_some() {
        return Err(Error::unsupported("a query in a pipe from a catalog is not supported")
            .with_hint("the options omit, transform and filter shape each table"));
    }
    let session = feed.session();
    let (lake, source) = (session.lake().clone(), Source::attach(session, &settings.catalog).await?);
    let journal = (settings.mode == Mode::Cdc).then(|| source.journal()).transpose()?;
    let (ledger, mut found) = (Ledger::load(&lake, pipe.object.id).await?, source.find(&settings).await?);
    check_patterns(&settings, &found)?;
    let mut warnings = Vec::new();
    if let Some(journal) = journal {
        warnings = journal.check(&ledger.slot(), &source::watched(&settings, &found)).await?;
        source.track(&ledger.slot(), &mut found).await?;
    }
    warnings.extend(source.check(&source::names(&found)).await?);

    let mut members = Vec::new();
    for one in &found {
        let table = match journal {
            Some(_) => source.describe_logged(&one.name).await?,
            None => source.describe(&one.name).await?,
        };
        let member = columns::member(one, &table, settings.mode)?;
        if settings.mode == Mode::Incremental {
            Progress::new(&member, &settings, Cursor::default(), 0)?;
        }
        members.push(member);
    }
    let described: Vec<_> = members.iter().map(|member| &member.table).collect();
    settings.rules.iter().try_for_each(|rule| check_columns(rule, &described))?;

    let (mut targets, mut bindings) = (BTreeMap::<_, Vec<&Member>>::new(), ledger.bindings()?);
    members.iter().for_each(|member| targets.entry(&member.rules.target).or_default().push(member));
    bindings.retain(|target, _| pipe.tables.iter().any(|own| own.target == *target));
    // Only to learn that the owner could. What has become of a table is for RESYNC to settle.
    session.start_work()?;
    for (target, members) in targets {
        if pipe.tables.iter().all(|own| own.target != *target || own.mishap.is_none()) {
            tables::stage(session, (&pipe, &settings, &bindings), &members, None).await?;
        }
    }
    session.undo_work().await;
    warnings.into_iter().for_each(|warning| feed.warn(warning));
    Ok(())
}
