//! The catalog's part in an erasure: statements in the audit log, stored errors, and the database's free space.

use std::collections::HashSet;

use futures::TryStreamExt;
use vatn_base::{Result, fold};
use vatn_catalog::{AuditEvent, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{WITHHELD, blank_event, counted};

use super::related::Holder;
use super::report::{Line, Report};
use super::values::Values;

const LOG: &str = "system.audit";
const CATALOG: &str = "the catalog";

struct Redactor<'a> {
    values: &'a Values,
    tables: HashSet<ObjectId>,
    /// Their own names, folded.
    names: HashSet<String>,
}

impl Redactor<'_> {
    /// Whether it has used one of the tables, or has failed before it could.
    fn is_about_them(&self, event: &AuditEvent) -> bool {
        let names_one = |sql: &String| self.names.iter().any(|name| fold(sql).contains(name));
        event.objects.iter().any(|used| used.id.is_some_and(|id| self.tables.contains(&id)))
            || event.outcome != AuditEvent::SUCCEEDED && event.statement.as_ref().is_some_and(names_one)
    }

    /// Takes out values, and never who did what to which table.
    fn redacted(&self, old: &AuditEvent, is_about_them: bool) -> Option<AuditEvent> {
        let without = |text: &str| self.values.without(text, !is_about_them);
        let paths = || old.objects.iter().filter(|used| used.id.is_none()).map(|used| &used.name);
        let texts = || old.statement.iter().chain(&old.error).chain(paths());
        if texts().all(|text| without(text).is_none()) {
            return None;
        }
        let (mut new, mut blank) = (old.clone(), old.clone());
        blank_event(&mut blank);
        // What stands beside a key is about the same person, whatever its type.
        let has_key = is_about_them && self.values.has_key(texts().map(String::as_bytes));
        // A value that is also a name in the statement cannot be told from that name.
        if has_key || blank.statement.as_deref().and_then(without).is_some() {
            new = blank;
        } else if let Some(left) = new.statement.as_deref().and_then(without) {
            new.statement = Some(left);
        }
        if new.error.as_deref().is_some_and(|error| error != WITHHELD && without(error).is_some()) {
            new.error = Some(WITHHELD.to_owned());
        }
        for used in new.objects.iter_mut().filter(|used| used.id.is_none()) {
            used.name = without(&used.name).unwrap_or_else(|| used.name.clone());
        }
        (new != *old).then_some(new)
    }
}

/// Others than administrators reach only the events about the tables, or any owner could edit the log.
pub(super) async fn redact(
    session: &mut Session,
    values: &Values,
    holders: &[Holder],
    report: &mut Report,
) -> Result<()> {
    let (reaches_all, lake) = (session.is_administrator().await?, session.lake().clone());
    let (tables, names) = holders.iter().map(|holder| (holder.table.id, fold(&holder.table.name))).unzip();
    let (redactor, catalog) = (Redactor { values, tables, names }, lake.create_catalog().await?);
    lake.flush_audit().await;
    let (mut pages, mut changed, mut left) =
        (crate::audit::log::pages(catalog.clone(), i64::MIN..=i64::MAX), 0, 0);
    while let Some(events) = pages.try_next().await? {
        let mut redacted = Vec::new();
        for event in
            events.iter().filter(|event| event.kind != AuditEvent::SIGN_IN && event.kind != AuditEvent::GAP)
        {
            let is_about_them = redactor.is_about_them(event);
            match redactor.redacted(event, is_about_them) {
                Some(new) if is_about_them || reaches_all => redacted.push(new),
                Some(_) => left += 1,
                None => {}
            }
        }
        if !redacted.is_empty() {
            catalog.redact_audit(&redacted).await?;
        }
        changed += redacted.len() as u64;
    }
    let holds = |text: &str| values.has_distinctive(text);
    catalog.redact_errors(&holds, WITHHELD).await?;
    let detail = Some("the events stay, without the values".to_owned());
    report.add(Line { rows: Some(changed), detail, ..Line::erased(LOG, "log") });
    if left > 0 {
        let events = counted(left, "event");
        report.unreached(
            LOG,
            "log",
            &format!("values are in {events} about other tables, which an administrator's ERASE reaches"),
        );
    }
    Ok(())
}

pub(super) async fn wipe(session: &mut Session, values: &Values, report: &mut Report) -> Result<()> {
    let lake = session.lake().clone();
    let catalog = lake.create_catalog().await?;
    let holds = |text: &str| values.has_distinctive(text) && values.has_key([text.as_bytes()]);
    for what in catalog.state_that(&holds).await? {
        report.unreached(CATALOG, "catalog", &format!("the key is in {what}"));
    }
    match catalog.wipe().await {
        Ok(()) => drop(report.add(Line::erased(CATALOG, "catalog"))),
        Err(error) => {
            let why = error.causes().last().map_or(error.message(), String::as_str);
            report.pending(
                CATALOG,
                "catalog",
                &format!("its free space is not wiped: {why}; run this again"),
            );
        }
    }
    if !catalog.is_file() {
        report.unsearched(
            CATALOG,
            "catalog",
            "PostgreSQL's write-ahead log, standbys and backups are its own",
        );
        if lake.folder().join("catalog.db").exists() {
            report.unsearched(
                "catalog.db",
                "file",
                "it holds the audit log as it was when the catalog moved: delete it",
            );
        }
    }
    Ok(())
}
