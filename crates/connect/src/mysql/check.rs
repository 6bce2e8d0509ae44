//! What a pipe needs of the server, the user and the tables, and how to mend what is missing.

use std::collections::{BTreeMap, BTreeSet};

use vatn_base::{Error, ErrorKind, Result, quote_name};

use super::connection::Connection;
use super::{cascade, describe, dialect};
use crate::TableName;

/// A pipe that is down for longer than the server keeps its binlog must copy everything again.
const LEAST_RETENTION_SECONDS: u64 = 86_400;

/// The privileges of the user and its active roles.
pub(super) struct Grants {
    /// As `GRANT` names it.
    account: String,
    global: BTreeSet<String>,
    anywhere: BTreeSet<String>,
}

impl Grants {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let user = connection.record("SELECT CURRENT_USER()").await?;
        let (name, host) = user.text(0).rsplit_once('@').unwrap_or((user.text(0), "%"));
        let account = format!("{}@{}", dialect::name(name), dialect::name(host));
        let (mut global, mut anywhere) = (BTreeSet::new(), BTreeSet::new());
        for line in connection.records("SHOW GRANTS").await? {
            let Some((list, object)) = line.text(0).strip_prefix("GRANT ").and_then(|l| l.split_once(" ON "))
            else {
                continue;
            };
            let privileges = list.split(',').map(|privilege| privilege.trim().to_owned());
            if object.starts_with("*.* ") {
                global.extend(privileges.clone());
            }
            anywhere.extend(privileges);
        }
        Ok(Self { account, global, anywhere })
    }

    fn has(&self, privilege: &str) -> bool {
        self.global.contains(privilege) || self.global.contains("ALL PRIVILEGES")
    }

    /// Whether it may take the global read lock, and see whether that would have to wait.
    pub fn may_flush(&self) -> bool {
        (self.has("RELOAD") || self.has("FLUSH_TABLES")) && self.has("PROCESS")
    }

    pub fn may_lock(&self) -> bool {
        self.anywhere.contains("LOCK TABLES") || self.anywhere.contains("ALL PRIVILEGES")
    }

    pub fn advice_on_locks(&self) -> String {
        format!("in MySQL: GRANT RELOAD, PROCESS ON *.* TO {}", self.account)
    }

    /// Runs a query of the table that gives no rows.
    async fn try_reading(&self, connection: &mut Connection, table: &TableName, columns: &str) -> Result<()> {
        let name = dialect::table(table);
        connection.run(&format!("SELECT {columns} FROM {name} LIMIT 0")).await.map_err(|error| {
            let error = error.context(format!("cannot read {table}"));
            match error.kind() {
                ErrorKind::Denied => {
                    error.with_hint(format!("in MySQL: GRANT SELECT ON {name} TO {}", self.account))
                }
                // It was listed a moment ago.
                ErrorKind::NotFound => error.with_kind(ErrorKind::Busy),
                _ => error,
            }
        })
    }
}

pub(super) async fn copying(connection: &mut Connection, tables: &[TableName]) -> Result<Vec<String>> {
    let grants = Grants::read(connection).await?;
    let shapes = describe::shapes(connection, tables).await?;
    for table in tables {
        let columns = shapes.get(table).into_iter().flat_map(|shape| &shape.columns);
        let columns: Vec<_> = columns.map(|column| dialect::name(&column.name)).chain(["1".into()]).collect();
        grants.try_reading(connection, table, &columns.join(", ")).await?;
    }
    let mut warnings = Vec::new();
    for (table, storage) in describe::storage(connection, tables).await? {
        if let (Some(engine), false) = (storage.engine, storage.has_transactions) {
            warnings.push(format!(
                "{table} is stored by {engine}, which has no snapshots, so its rows are those of whenever \
                 it is read"
            ));
        }
    }
    Ok(warnings)
}

pub(super) async fn following(connection: &mut Connection, tables: &[TableName]) -> Result<Vec<String>> {
    let variables = Variables::read(connection).await?;
    let grants = Grants::read(connection).await?;
    variables.check()?;
    let lacking: Vec<_> =
        ["REPLICATION SLAVE", "REPLICATION CLIENT"].into_iter().filter(|p| !grants.has(p)).collect();
    if !lacking.is_empty() {
        return Err(Error::denied(format!("the MySQL user {} may not read the binlog", grants.account))
            .with_hint(format!("in MySQL: GRANT {} ON *.* TO {}", lacking.join(", "), grants.account)));
    }
    check_filters(connection, tables).await?;
    for (table, storage) in describe::storage(connection, tables).await? {
        match storage.engine {
            // The binlog has every column, so the copy must too.
            _ if storage.has_transactions => grants.try_reading(connection, &table, "*").await?,
            Some(engine) => {
                return Err(Error::invalid(format!(
                    "{table} is stored by {engine}, which has no snapshot from which to follow the binlog"
                ))
                .with_hint(format!("in MySQL: ALTER TABLE {} ENGINE = InnoDB", dialect::table(&table))));
            }
            None => {
                return Err(Error::invalid(format!(
                    "{table} is a view, whose changes are not in the binlog"
                ))
                .with_hint("mirror its tables, and make the view in the lake"));
            }
        }
    }

    let mut warnings = variables.warnings();
    if !grants.may_flush() && !grants.may_lock() {
        warnings.push(format!(
            "a copy can begin only when MySQL commits nothing for a moment; if it is always busy, {}",
            grants.advice_on_locks()
        ));
    }
    for (table, shape) in describe::shapes(connection, tables).await? {
        if shape.key.is_empty() {
            warnings.push(format!(
                "{table} has no key, so it is copied in one piece and its rows are matched by all their \
                 values; in MySQL: ALTER TABLE {} ADD PRIMARY KEY (…)",
                dialect::table(&table)
            ));
        }
    }
    for (table, cascades) in cascade::reaching(connection, tables).await? {
        warnings.extend(cascades.iter().map(|cascade| {
            format!(
                "the binlog does not show what the foreign key {} does to {table}, which is copied again \
                 whenever a change of {} may have set it off; if that is often, make the key RESTRICT",
                quote_name(&cascade.name),
                cascade.parent,
            )
        }));
    }
    Ok(warnings)
}

/// Refuses a database that the server leaves out of its binlog.
async fn check_filters(connection: &mut Connection, tables: &[TableName]) -> Result<()> {
    let is_recent = connection.conn().server_version() >= (8, 2, 0);
    let status =
        connection.record(if is_recent { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await?;
    let lists = |column: usize, schema: &str| status.text(column).split(',').any(|listed| listed == schema);
    for TableName { schema, .. } in tables {
        let advice = match status.text(2) {
            "" if lists(3, schema) => format!("restart MySQL without --binlog-ignore-db={schema}"),
            only if !only.is_empty() && !lists(2, schema) => {
                format!("restart MySQL with --binlog-do-db={schema}")
            }
            _ => continue,
        };
        let message = format!("MySQL leaves the database {} out of its binlog", quote_name(schema));
        return Err(Error::invalid(message).with_hint(advice));
    }
    Ok(())
}

struct Variables(BTreeMap<String, String>);

impl Variables {
    async fn read(connection: &mut Connection) -> Result<Self> {
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name LIKE '%binlog%' \
            OR Variable_name IN ('version', 'log_bin', 'gtid_mode', 'log_slave_updates', \
            'log_replica_updates')";
        let rows = connection.records(sql).await?;
        Ok(Self(rows.iter().map(|row| (row.text(0).to_owned(), row.text(1).to_owned())).collect()))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// One error tells of all that is wrong.
    fn check(&self) -> Result<()> {
        let version = self.get("version");
        if version.contains("MariaDB") || !self.0.contains_key("binlog_row_metadata") {
            return Err(Error::unsupported(format!("the binlog of version {version} cannot be followed"))
                .with_hint(
                    "it takes MySQL 8.0 or later; the modes snapshot and incremental need no binlog",
                ));
        }
        let mut faults = Vec::new();
        let mut need = |name: &str, wanted: &str, advice: String| match self.0.get(name) {
            Some(value) if value != wanted => {
                faults.push((format!("{name} is '{value}', and must be '{wanted}'"), advice));
            }
            _ => {}
        };
        need("log_bin", "ON", "restart it without --skip-log-bin".into());
        if self.get("log_bin") == "ON" {
            let name = ["log_slave_updates", "log_replica_updates"]
                [usize::from(self.0.contains_key("log_replica_updates"))];
            need(name, "ON", format!("restart it with --{}=ON", name.replace('_', "-")));
        }
        let modes = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE"].into_iter();
        let steps = modes.skip_while(|mode| *mode != self.get("gtid_mode")).skip(1);
        let steps: String = steps.map(|mode| format!("SET GLOBAL gtid_mode = {mode}; ")).collect();
        need(
            "gtid_mode",
            "ON",
            format!("SET PERSIST enforce_gtid_consistency = ON; {steps}SET PERSIST gtid_mode = ON"),
        );
        for (name, wanted) in [
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("binlog_row_metadata", "FULL"),
            ("binlog_row_value_options", ""),
        ] {
            need(name, wanted, format!("SET PERSIST {name} = '{wanted}'"));
        }
        if faults.is_empty() {
            return Ok(());
        }
        let (causes, advice): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
        let error = Error::invalid("MySQL does not write a binlog that can be followed");
        Err(causes.iter().fold(error, Error::because).with_hint(format!("in MySQL: {}", advice.join("; "))))
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Ok(seconds @ 1..LEAST_RETENTION_SECONDS) = self.get("binlog_expire_logs_seconds").parse() {
            warnings.push(format!(
                "MySQL keeps its binlog for {seconds} seconds, and a pipe that is down for longer must copy \
                 all again; in MySQL: SET PERSIST binlog_expire_logs_seconds = 604800"
            ));
        }
        if self.get("sync_binlog") != "1" {
            warnings.push(
                "after a crash of its machine, MySQL's tables and its binlog may disagree; \
                 in MySQL: SET PERSIST sync_binlog = 1"
                    .to_owned(),
            );
        }
        warnings
    }
}
