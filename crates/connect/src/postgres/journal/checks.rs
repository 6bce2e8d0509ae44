//! What the source must allow before a pipe follows it. Each hint is what mends the fault.

use vatn_base::{Error, ErrorKind, Result};

use crate::capture::{Slot, Watched};
use crate::postgres::describe::{Depth, LOGS_GENERATED, Relation, named};
use crate::postgres::wire::{Connection, Mode};
use crate::postgres::{Postgres, listed, name, qualified, text};

/// The first version whose publications can leave out rows and columns.
const FILTERS: u32 = 15;
const RESTART: &str = "and restart the server";

/// A name as one would type it.
fn typed(own: &str) -> String {
    let is_plain = own.starts_with(|c: char| c.is_ascii_lowercase())
        && own.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if is_plain { own.to_owned() } else { name(own) }
}

fn spelled(relation: &Relation) -> String {
    format!("{}.{}", typed(&relation.name.schema), typed(&relation.name.name))
}

impl Postgres {
    pub(super) async fn check_for_log(&self, slot: &Slot, tables: &[Watched]) -> Result<Vec<String>> {
        let mut connection = self.lease().await?;
        let (user, mut warnings) = server(&mut connection, slot).await?;
        // Hosted servers grant it by roles of their own, so the test is to try.
        Connection::open(&self.address, Mode::Replication).await.map_err(|error| match error.kind() {
            ErrorKind::Denied => {
                error.context(format!("PostgreSQL's user {user} may not read the log")).with_hint(format!(
                    "ALTER ROLE {user} REPLICATION; on Amazon RDS, GRANT rds_replication TO {user}"
                ))
            }
            _ => error,
        })?;
        let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
        let relations = self.relations_on(&mut connection, &names, Depth::Storage).await?;
        for relation in &relations {
            storage(relation)?;
            let unlogged = listed(relation.attributes.iter().filter(|own| !relation.is_in_log(own)), |own| {
                typed(&own.name)
            });
            if !unlogged.is_empty() {
                warnings.push(format!(
                    "PostgreSQL's log lacks the generated columns of {}, so these are left out: {unlogged}",
                    spelled(relation)
                ));
            }
        }
        let changes = |relation: &&Relation| {
            tables.iter().any(|table| table.name == relation.name && !table.is_append_only)
        };
        identities(relations.iter().filter(changes))?;
        match &self.publication {
            Some(given) => given_publication(&mut connection, given, tables).await?,
            None => may_publish(&mut connection, &user, tables).await?,
        }
        connection.release();
        Ok(warnings)
    }
}

/// Gives the user's name, and warnings.
async fn server(connection: &mut Connection, slot: &Slot) -> Result<(String, Vec<String>)> {
    let sql = format!(
        "SELECT quote_ident(current_user), current_setting('wal_level'), pg_is_in_recovery(), \
           current_setting('max_replication_slots'), (SELECT count(*) FROM pg_replication_slots WHERE NOT temporary), \
           current_setting('max_wal_senders'), current_setting('synchronous_standby_names') ~ '[*]', \
           {} IN (SELECT slot_name FROM pg_replication_slots)",
        text(&slot.name)
    );
    let row = connection.query_one(&sql).await?;
    if row.flag(2) {
        return Err(Error::unsupported("the server is a standby, and a pipe follows only a primary's log")
            .with_hint("name the primary in the catalog's uri, or use the mode snapshot or incremental"));
    }
    if row.text(1) != "logical" {
        return Err(Error::invalid(format!(
            "the server's wal_level is {}, and change capture needs logical",
            row.text(1)
        ))
        .with_hint(format!(
            "ALTER SYSTEM SET wal_level = logical, {RESTART}; on Amazon RDS, set rds.logical_replication = 1"
        )));
    }
    let (slots, taken, senders): (u32, u32, u32) = (row.parse(3)?, row.parse(4)?, row.parse(5)?);
    if slots < taken + 2 && !row.flag(7) {
        return Err(Error::limit(format!("{taken} of the server's {slots} replication slots are taken, and a pipe needs one, and one more while it copies"))
            .with_hint(format!("ALTER SYSTEM SET max_replication_slots = {}, {RESTART}; or drop slots that nothing uses", taken + 10)));
    }
    if senders < 2 {
        return Err(Error::limit(format!("the server's max_wal_senders is {senders}, and a pipe needs two"))
            .with_hint(format!("ALTER SYSTEM SET max_wal_senders = 10, {RESTART}")));
    }
    let waits = "synchronous_standby_names has a *, so the server's commits may come to wait for the pipe: name the standbys there";
    Ok((row.text(0).to_owned(), row.flag(6).then(|| waits.to_owned()).into_iter().collect()))
}

fn storage(relation: &Relation) -> Result<()> {
    let table = spelled(relation);
    let parts = relation.parts.iter().map(|part| (&part.name, part.kind, part.is_logged));
    for (name, kind, is_logged) in [(&table, relation.kind, relation.is_logged)].into_iter().chain(parts) {
        if !matches!(kind, 'r' | 'p') {
            return Err(Error::unsupported(format!("{name} is a view or a foreign table, which has no log"))
                .with_hint(format!("leave {table} out, or copy it in the mode snapshot or incremental")));
        }
        if !is_logged {
            return Err(Error::unsupported(format!("{name} is unlogged"))
                .with_hint(format!("ALTER TABLE {name} SET LOGGED, or leave {table} out")));
        }
    }
    Ok(())
}

/// Once a table's changes are published, PostgreSQL refuses its updates and deletes unless it can log which row they hit.
pub(super) fn identities<'a>(relations: impl Iterator<Item = &'a Relation>) -> Result<()> {
    let mut lacking = Vec::new();
    for relation in relations {
        let (table, key) = (spelled(relation), &relation.identity_key);
        let is_full = relation.identity == 'f' || relation.parts.iter().any(|part| part.identity == 'f');
        let needed =
            |name: &String| is_full && relation.server_version >= LOGS_GENERATED || key.contains(name);
        if let Some(column) =
            relation.attributes.iter().find(|own| needed(&own.name) && !relation.is_in_log(own))
        {
            return Err(Error::unsupported(format!("the replica identity of {table} has the generated column {}, which the log lacks", typed(&column.name)))
                .with_hint(format!("ALTER TABLE {table} REPLICA IDENTITY USING INDEX, with a unique index of other columns; or leave the table out")));
        }
        let is_key = |own: &Vec<String>| own.len() == key.len() && own.iter().all(|name| key.contains(name));
        let parts = relation.parts.iter().filter(|part| {
            part.kind == 'r' && part.identity != 'f' && !part.identity_key.as_ref().is_some_and(is_key)
        });
        lacking.extend((key.is_empty() && relation.identity != 'f').then_some(table));
        lacking.extend(parts.map(|part| part.name.clone()));
    }
    if lacking.is_empty() {
        return Ok(());
    }
    let (verb, them) = if lacking.len() == 1 { ("has", "it") } else { ("have", "them") };
    let mending: Vec<_> =
        lacking.iter().map(|table| format!("ALTER TABLE {table} REPLICA IDENTITY FULL")).collect();
    Err(Error::invalid(format!("{} {verb} no primary key or replica identity by which the log could name a row", lacking.join(", ")))
        .because(format!("publishing {them} would make the source's own UPDATE and DELETE fail"))
        .with_hint(format!(
            "add a primary key that is not deferrable; or {}; or, if rows are only ever added, name {them} in the option append_only",
            mending.join("; ")
        )))
}

async fn may_publish(connection: &mut Connection, user: &str, tables: &[Watched]) -> Result<()> {
    const OTHERWISE: &str = "or have a publication made, and name it in the catalog's option publication";
    let database = connection
        .query_one(
            "SELECT quote_ident(current_database()), has_database_privilege(current_database(), 'CREATE')",
        )
        .await?;
    if !database.flag(1) {
        return Err(Error::denied(format!("PostgreSQL's user {user} may not create a publication"))
            .with_hint(format!("GRANT CREATE ON DATABASE {} TO {user}; {OTHERWISE}", database.text(0))));
    }
    let sql = format!(
        "SELECT format('%I.%I', nspname, relname), relowner::regrole FROM {} WHERE NOT pg_has_role(relowner, 'USAGE') ORDER BY 1",
        named(tables.iter().map(|table| &table.name))
    );
    match connection.query(&sql).await?.first() {
        Some(row) => {
            Err(Error::denied(format!("only its owner may publish {}, and that is not {user}", row.text(0)))
                .with_hint(format!("GRANT {} TO {user}; {OTHERWISE}", row.text(1))))
        }
        None => Ok(()),
    }
}

/// Checks that an administrator's publication gives every change of the tables.
pub(super) async fn given_publication(
    connection: &mut Connection,
    publication: &str,
    tables: &[Watched],
) -> Result<()> {
    let (own, literal) = (typed(publication), text(publication));
    let generated =
        if connection.version >= LOGS_GENERATED { ", publish_generated_columns = stored" } else { "" };
    let options = format!(
        "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true{generated})"
    );
    let wanted = named(tables.iter().map(|table| &table.name));
    let sql = format!(
        "SELECT pubinsert AND pubtruncate, pubupdate AND pubdelete, \
           pubviaroot OR NOT EXISTS (SELECT FROM {wanted} WHERE relkind = 'p'), \
           to_jsonb(p) ->> 'pubgencols' IS DISTINCT FROM 'n' OR NOT EXISTS (SELECT FROM {wanted} JOIN pg_attribute ON attrelid = c.oid WHERE attgenerated = 's') \
         FROM pg_publication p WHERE pubname = {literal}"
    );
    let Some(row) = connection.query(&sql).await?.pop() else {
        let tables = listed(tables, |table| qualified(&table.name));
        return Err(Error::not_found(format!("PostgreSQL has no publication {own}"))
            .with_hint(format!("CREATE PUBLICATION {own} FOR TABLE {tables} WITH {options}")));
    };
    if !(row.flag(0)
        && row.flag(2)
        && row.flag(3)
        && (row.flag(1) || tables.iter().all(|table| table.is_append_only)))
    {
        return Err(Error::invalid(format!(
            "the publication {own} does not give every change of the pipe's tables"
        ))
        .with_hint(format!("ALTER PUBLICATION {own} SET {options}")));
    }
    let is_filtered = match connection.version >= FILTERS {
        true => format!(
            "EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid \
               WHERE pubname = {literal} AND prrelid = c.oid AND (prqual IS NOT NULL OR prattrs IS NOT NULL))"
        ),
        false => "false".to_owned(),
    };
    let sql = format!(
        "SELECT format('%I.%I', nspname, relname), (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = {literal}), \
           {is_filtered} FROM {wanted} ORDER BY 1"
    );
    let rows = connection.query(&sql).await?;
    let missing = listed(rows.iter().filter(|row| !row.flag(1)), |row| row.text(0).to_owned());
    if !missing.is_empty() {
        return Err(Error::invalid(format!("the publication {own} lacks {missing}"))
            .with_hint(format!("ALTER PUBLICATION {own} ADD TABLE {missing}")));
    }
    match rows.iter().find(|row| row.flag(2)).map(|row| row.text(0)) {
        Some(table) => Err(Error::unsupported(format!("the publication {own} leaves out rows or columns of {table}")).with_hint(format!(
            "ALTER PUBLICATION {own} DROP TABLE {table}; ALTER PUBLICATION {own} ADD TABLE {table}; the pipe's own options can filter and omit"
        ))),
        None => Ok(()),
    }
}
