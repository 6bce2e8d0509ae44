//! The publications that name a pipe's tables.
//!
//! They name each table, since one for a schema would take in tables without a replica identity, whose own updates and
//! deletes PostgreSQL then refuses. Tables that are only added to have a publication without those.

use std::collections::BTreeMap;

use vatn_base::Result;

use super::{checks, slot};
use crate::capture::{Slot, Watched};
use crate::postgres::describe::{Depth, LOGS_GENERATED, named};
use crate::postgres::wire::Connection;
use crate::postgres::{Postgres, listed, name, qualified, text};

/// A change of a publication waits behind the table's other DDL, and some of that then waits behind it.
const LOCK_TIMEOUT: &str = "10s";

fn own(slot: &Slot) -> [String; 2] {
    [slot.name.clone(), format!("{}_inserts", slot.name)]
}

pub(super) fn dropping(slot: &Slot) -> String {
    format!("DROP PUBLICATION IF EXISTS {}", own(slot).join(", "))
}

/// What makes each table part of the publications. It changes if a table is taken out and put back.
pub(super) struct Memberships {
    publications: String,
    tables: BTreeMap<u32, String>,
}

impl Memberships {
    pub(super) fn of(&self, table: u32) -> &str {
        self.tables.get(&table).unwrap_or(&self.publications)
    }
}

impl Postgres {
    pub(super) fn publications(&self, slot: &Slot) -> Vec<String> {
        self.publication.clone().map_or_else(|| own(slot).into(), |given| vec![given])
    }

    pub(super) async fn memberships(&self, connection: &mut Connection, slot: &Slot) -> Result<Memberships> {
        let names = listed(self.publications(slot), |own| text(&own));
        // A row's `xmin` changes with the publication's options, by which changes can be left out for a while.
        let sql = format!(
            "SELECT 0::oid, string_agg(xmin::text, '.' ORDER BY oid) FROM pg_publication WHERE pubname IN ({names}) UNION ALL \
             SELECT prrelid, string_agg(r.oid || '.' || p.xmin, '.' ORDER BY r.oid) FROM pg_publication_rel r \
               JOIN pg_publication p ON p.oid = prpubid WHERE pubname IN ({names}) GROUP BY 1"
        );
        let rows = connection.query(&sql).await?;
        let mut tables = rows
            .iter()
            .map(|row| Ok((row.parse(0)?, row.text(1).to_owned())))
            .collect::<Result<BTreeMap<_, _>>>()?;
        Ok(Memberships { publications: tables.remove(&0).unwrap_or_default(), tables })
    }

    pub(super) async fn publish(
        &self,
        connection: &mut Connection,
        slot: &Slot,
        tables: &[Watched],
    ) -> Result<()> {
        if let Some(given) = &self.publication {
            return checks::given_publication(connection, given, tables).await;
        }
        let publications = own(slot);
        let names = listed(&publications, |own| text(own));
        if connection.query(&format!("SELECT FROM pg_publication WHERE pubname IN ({names})")).await?.len()
            < publications.len()
        {
            // The log that a slot holds from before a publication cannot be read through it. The pipe then finds the slot lost.
            slot::drop_slot(connection, slot).await?;
            let generated = if connection.version >= LOGS_GENERATED {
                ", publish_generated_columns = stored"
            } else {
                ""
            };
            let [all, inserts] = &publications;
            let create = format!(
                "{}; CREATE PUBLICATION {all} WITH (publish_via_partition_root = true{generated}); \
                 CREATE PUBLICATION {inserts} WITH (publish = 'insert, truncate', publish_via_partition_root = true{generated})",
                dropping(slot)
            );
            connection.run(&create).await?;
        }
        let mut statements = Vec::new();
        for (publication, is_append_only) in publications.iter().zip([false, true]) {
            let wanted =
                tables.iter().filter(|table| table.is_append_only == is_append_only).map(|table| &table.name);
            let sql = format!(
                "SELECT nspname, relname, prrelid IS NULL FROM (SELECT c.oid FROM {}) wanted \
                   FULL JOIN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = {}) member ON prrelid = wanted.oid \
                   JOIN pg_class c ON c.oid = coalesce(wanted.oid, prrelid) JOIN pg_namespace n ON n.oid = relnamespace \
                 WHERE prrelid IS NULL OR wanted.oid IS NULL",
                named(wanted),
                text(publication),
            );
            let (mut added, mut dropped) = (Vec::new(), Vec::new());
            for row in connection.query(&sql).await? {
                if row.flag(2) { &mut added } else { &mut dropped }
                    .push(crate::TableName::new(row.text(0), row.text(1)));
            }
            if !added.is_empty() && !is_append_only {
                checks::identities(self.relations_on(connection, &added, Depth::Storage).await?.iter())?;
            }
            for (verb, tables) in
                [("ADD", added), ("DROP", dropped)].iter().filter(|(_, tables)| !tables.is_empty())
            {
                let tables = listed(tables, |table| format!("ONLY {}", qualified(table)));
                statements.push(format!("ALTER PUBLICATION {} {verb} TABLE {tables}", name(publication)));
            }
        }
        if !statements.is_empty() {
            let sql = format!(
                "BEGIN; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; {}; COMMIT",
                statements.join("; ")
            );
            connection.run(&sql).await.map_err(|error| error.context("cannot publish the pipe's tables"))?;
        }
        Ok(())
    }
}
