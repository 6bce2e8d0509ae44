//! Setting one commit's bad rows aside.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vatn_base::Result;
use vatn_engine::Session;
use vatn_engine::extend::{Action, Running, counted, spell};

use super::table::{Occasion, Row, Writer, ensure_table, first_id_after};
use super::{Policy, Rejected};

/// How a load put its rows into the table. A pipe's definition says that for its own.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Load {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) options: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) transform: Option<String>,
    /// Where the transform's names stand.
    pub(super) namespace: Vec<String>,
    pub(super) zone: String,
    /// A position that the table has for as long as it remembers the load's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) position: Option<String>,
}

/// One statement's rejects, on their way into its transaction.
pub struct Quarantine {
    policy: Policy,
    target: Vec<String>,
    pipe: Option<String>,
    load: Load,
    count: u64,
    /// From the first reject on.
    open: Option<Open>,
}

struct Open {
    writer: Writer,
    occasion: Arc<Occasion>,
    first_id: String,
}

impl Quarantine {
    /// For a load into `table`.
    pub fn open<'a>(_session: &'a mut Session, policy: &'a Policy, table: &'a [String]) -> Running<'a, Self> {
        Box::pin(std::future::ready(Ok(Self::new(policy, table))))
    }

    fn new(policy: &Policy, table: &[String]) -> Self {
        Self {
            policy: policy.clone(),
            target: table.to_vec(),
            pipe: None,
            load: Load::default(),
            count: 0,
            open: None,
        }
    }

    /// Too many rejects are for the pipe to deal with, which commits them and pauses.
    pub(crate) fn for_pipe(policy: &Policy, table: &[String], pipe: &str) -> Self {
        Self { pipe: Some(pipe.to_owned()), ..Self::new(&Policy { most: None, ..policy.clone() }, table) }
    }

    /// Has a replay put the rows in as the load does: with these options of its `Destination`, and this query.
    pub fn remember(&mut self, options: Vec<(String, String)>, transform: Option<String>) {
        (self.load.options, self.load.transform) = (options, transform);
    }

    /// For a load whose files the table remembers. Once it forgets them they load anew, bad rows and all, so
    /// these rejects must not be replayed as well.
    pub fn tie_to_files(&mut self, session: &Session) {
        self.load.position = Some(format!("rejects:{}", session.lake().ambient().uuid()));
    }

    /// Takes the next reject in the order of the input, or fails as the policy says.
    pub fn put<'a>(&'a mut self, session: &'a mut Session, reject: Rejected) -> Running<'a, ()> {
        Box::pin(async move {
            if !self.policy.quarantines {
                return Err(reject.error());
            }
            if let Some(most) = self.policy.most.filter(|most| self.count >= *most) {
                return Err(reject
                    .error()
                    .context(format!("there are more bad rows than max_rejects, which is {most}")));
            }
            let mut open = match self.open.take() {
                Some(open) => open,
                None => Box::pin(self.start(session)).await?,
            };
            self.count += 1;
            let id = format!("{}-{:010}", open.first_id, self.count);
            open.writer.put(session, Row { id, occasion: open.occasion.clone(), reject }).await?;
            self.open = Some(open);
            Ok(())
        })
    }

    async fn start(&mut self, session: &mut Session) -> Result<Open> {
        let (lake, table) = (session.lake().clone(), self.policy.table_for(&self.target));
        ensure_table(session, &table, &self.target).await?;
        (self.load.namespace, self.load.zone) =
            (session.namespace_parts().to_vec(), session.zone().to_owned());
        let mut occasion = Occasion {
            time_ms: Some(lake.ambient().now_ms()),
            pipe: self.pipe.clone(),
            target: Some(spell(&session.name_in_full(&self.target))),
            load: serde_json::to_string(&self.load).ok().filter(|_| self.pipe.is_none()),
            ..Occasion::default()
        };
        if let Some(target) = session.find_table(&self.target, Action::Insert).await? {
            occasion.target_id = Some(target.id.to_string());
            // The stored table, which has none of this transaction's rows.
            if let Some(pointer) = &target.pointer {
                occasion.after_snapshot = pointer.snapshot_id;
                occasion.after_sequence = Some(lake.load_table(&target).await?.metadata.last_sequence_number);
            }
        }
        let first_id = format!(
            "{}-{:08x}",
            first_id_after(session.read_commit().await?),
            lake.ambient().random() as u32
        );
        Ok(Open { writer: Writer::new(&table)?, occasion: Arc::new(occasion), first_id })
    }

    /// Stages the rejects, after the good rows. Returns how many there are, and warns of them.
    pub fn finish(self, session: &mut Session) -> Running<'_, u64> {
        Box::pin(async move {
            let Some(open) = self.open else { return Ok(0) };
            open.writer.finish(session).await?;
            let rejects = session.find_table(&self.policy.table_for(&self.target), Action::Insert).await?;
            if let Some((rejects, target)) =
                rejects.zip(session.find_table(&self.target, Action::Insert).await?)
            {
                session.mark_copy_of(&rejects, target.id);
            }
            if let Some(key) = self.load.position
                && let Some(target) = session.find_table(&self.target, Action::Insert).await?
            {
                let new = Some(String::new());
                session.stage_move(vatn_catalog::Move {
                    owner: target.id,
                    key,
                    old: None,
                    new,
                    expires_ms: None,
                });
            }
            let table = spell(&session.name_in_full(&self.policy.table_for(&self.target)));
            session.warn(format!("set {} aside in {table}", counted(self.count, "bad row")));
            Ok(self.count)
        })
    }
}
