//! Running a stored query inside somebody else's statement, as its owner would have run it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::Object;

use super::access::{SetAside, owner_name};
use super::{Rows, Session};
use crate::syntax::{Running, parse_text};

/// A session with another's rights, namespace and zone, and no temporary tables. Dropping it gives the session
/// its own back, so a cancelled statement does too.
pub struct Standpoint<'a> {
    session: &'a mut Session,
    rights: Option<SetAside>,
    principal: String,
    namespace: Vec<String>,
    zone: String,
    sql: Arc<str>,
}

impl Session {
    /// `owner` is as an object records it. The caller has authorized this.
    pub fn stand_as<'a>(
        &'a mut self,
        owner: &'a str,
        namespace: &'a [String],
        zone: &'a str,
    ) -> Running<'a, Standpoint<'a>> {
        Box::pin(async move {
            let (name, mut rights) = (owner_name(owner), None);
            let gone = || Error::denied(format!("its owner {name} is not a user of the lake"));
            if self.owner().await? != owner {
                let set_aside = self.act_as(name).await;
                rights = Some(
                    set_aside.map_err(|e| if e.kind() == ErrorKind::Unauthenticated { gone() } else { e })?,
                );
            }
            self.views.enter(Object::default_namespace());
            let mut inside = Standpoint {
                rights,
                principal: std::mem::replace(&mut self.principal, name.to_owned()),
                namespace: std::mem::replace(&mut self.namespace, namespace.to_vec()),
                zone: self.settings.time_zone.clone(),
                sql: self.sql.clone(),
                session: self,
            };
            inside.move_to(zone)?;
            // A later user of the same name is not the owner.
            if inside.owner().await? == owner { Ok(inside) } else { Err(gone()) }
        })
    }

    fn move_to(&mut self, zone: &str) -> Result<()> {
        if self.settings.time_zone != zone {
            zone.clone_into(&mut self.settings.time_zone);
            self.state.config_mut().options_mut().execution.time_zone = Some(zone.to_owned());
            let options = self.state.config_options().clone();
            self.state.execution_props_mut().config_options = Some(options);
        }
        self.name_surroundings()
    }

    /// Runs a plan as a part of the running statement or work.
    pub fn rows_of<'a>(&'a self, plan: &'a LogicalPlan) -> Running<'a, Rows> {
        Box::pin(self.stream(plan))
    }

    /// The memory that one of its queries may take.
    pub fn memory_limit(&self) -> usize {
        self.settings.memory_limit
    }

    /// From now on its scans give rows in the order in which they were written.
    pub fn read_in_order(&mut self) {
        self.state.config_mut().set_extension(Arc::new(crate::scan::InOrder));
        self.state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
    }
}

impl Standpoint<'_> {
    /// A query's plan, not yet optimised, as it would be if the statement had started `later_ms` later.
    pub fn plan<'b>(&'b mut self, sql: &'b str, later_ms: i64) -> Running<'b, LogicalPlan> {
        Box::pin(async move {
            let session = &mut *self.session;
            let query = parse_text(sql, |syntax| syntax.query())?;
            let now = session.state.execution_props().query_execution_start_time;
            let later = now.map(|now| now + chrono::Duration::milliseconds(later_ms));
            session.sql = sql.into();
            session.state.execution_props_mut().query_execution_start_time = later;
            let plan = session.plan_query(&query).await;
            session.state.execution_props_mut().query_execution_start_time = now;
            plan
        })
    }
}

impl Deref for Standpoint<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session
    }
}

impl DerefMut for Standpoint<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        self.session
    }
}

impl Drop for Standpoint<'_> {
    fn drop(&mut self) {
        let session = &mut *self.session;
        session.views.leave();
        if let Some(rights) = self.rights.take() {
            session.read_as(rights);
        }
        session.principal = std::mem::take(&mut self.principal);
        session.namespace = std::mem::take(&mut self.namespace);
        session.sql = self.sql.clone();
        // The next statement names its surroundings anew in any case.
        let _ = session.move_to(&self.zone);
    }
}
