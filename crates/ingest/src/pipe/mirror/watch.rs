//! What the system tables say of mirrors.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::RecordBatch;
use vatn_base::Result;
use vatn_engine::extend::{Columns, Running, spell};
use vatn_engine::{Lake, Session};

use super::ledger::{Ledger, Member, RESYNC, Resync};
use super::settings::Settings;
use super::source::Source;
use super::tables;
use crate::pipe::{Pipe, overview};

/// How long a source has to say how much log it holds.
const PATIENCE: Duration = Duration::from_secs(2);

/// The source is asked, since its log grows most while nothing runs the pipe.
pub(in crate::pipe) fn retained<'a>(lake: &'a Lake, pipe: &'a Pipe) -> Running<'a, Option<u64>> {
    Box::pin(async move {
        let ledger = Ledger::load(lake, pipe.object.id).await?;
        let Some(position) = ledger.log() else { return Ok(None) };
        let catalog = Settings::parse(&pipe.own_options)?.catalog;
        let source = Source::attach(&mut pipe.session(lake).await?, &catalog).await?;
        let slot = ledger.slot();
        tokio::time::timeout(PATIENCE, source.journal()?.retained(&slot, &position)).await.unwrap_or(Ok(None))
    })
}

struct Row {
    pipe: String,
    source: String,
    target: String,
    state: &'static str,
    reason: Option<String>,
    chunks: Option<(usize, usize)>,
}

pub(in crate::pipe) async fn mirrored_tables(session: &mut Session) -> Result<RecordBatch> {
    let (lake, mut rows) = (session.lake().clone(), Vec::new());
    for object in overview::visible(session).await? {
        let Some(pipe) = Pipe::load(&lake, object).await.ok().filter(Pipe::mirrors) else { continue };
        let ledger = Ledger::load(&lake, pipe.object.id).await?;
        let (bindings, asked): (_, Resync) = (ledger.bindings()?, ledger.get(RESYNC)?.unwrap_or_default());
        let row = |member: &Member| {
            let is_asked = asked.all || asked.tables.contains(&member.table.name);
            let stale = member.stale.as_ref().map(|stale| stale.why.clone());
            let reason = stale.or_else(|| is_asked.then(|| "a new copy was asked for".to_owned()));
            Row {
                pipe: pipe.object.name.clone(),
                source: member.table.name.to_string(),
                target: spell(&tables::name_of(&pipe, &bindings, &member.rules.target)),
                state: if reason.is_some() { "stale" } else { "mirrored" },
                reason,
                chunks: None,
            }
        };
        let mut own: BTreeMap<_, _> =
            ledger.members()?.into_iter().map(|(name, member)| (name, row(&member))).collect();
        for copy in ledger.copies()? {
            for member in &copy.members {
                let row = own.entry(member.table.name.clone()).or_insert_with(|| row(member));
                (row.state, row.chunks) = ("copying", Some((copy.chunks, ledger.parts(&copy).len())));
            }
        }
        rows.extend(own.into_values());
    }
    Columns::of(&rows)
        .text("pipe", |row| Some(&row.pipe))
        .text("source", |row| Some(&row.source))
        .text("target", |row| Some(&row.target))
        .text("state", |row| Some(row.state))
        .text("reason", |row| row.reason.as_ref())
        .long("chunks", |row| row.chunks.map(|(all, _)| all as i64))
        .long("chunks_copied", |row| row.chunks.map(|(_, done)| done as i64))
        .finish()
}
