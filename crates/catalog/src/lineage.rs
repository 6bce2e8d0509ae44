//! What was made from what: one link for each pair of datasets, and a history of the writes.

use std::fmt;

use sqlx::Row;
use sqlx::any::AnyRow;
use uuid::Uuid;
use vatn_base::Result;

use crate::database::database_error;
use crate::records::Cell;
use crate::{Catalog, CommitNumber, ObjectId, Record};

/// The history keeps so many writes of each dataset, for 90 days.
const WRITES_KEPT: i64 = 1_000;
const WRITE_AGE_MS: i64 = 90 * 86_400_000;
/// The most writes that are read at once, newest first.
const WRITES_READ: i64 = 100_000;
/// The most links into datasets outside the lake that are kept for one user.
const OUTSIDE_LINKS_KEPT: i64 = 10_000;
/// Two keys must fit into an entry of a PostgreSQL index.
const LONGEST_NAMESPACE: usize = 250;
const LONGEST_NAME: usize = 750;

/// One end of a link.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dataset {
    /// A table or view of the lake.
    Object(ObjectId),
    /// A table of another catalog, under its dotted name there.
    Attached { catalog: ObjectId, name: String },
    /// Files, a topic or another system's table, named as OpenLineage names them.
    Outside { namespace: String, name: String },
}

fn clipped(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].replace(char::is_control, " ")
}

impl Dataset {
    pub fn attached(catalog: ObjectId, name: &str) -> Self {
        Self::Attached { catalog, name: clipped(name, LONGEST_NAME) }
    }

    /// A user and password in the namespace are left out.
    pub fn outside(namespace: &str, name: &str) -> Self {
        let namespace = match (namespace.split_once("://"), namespace.rsplit_once('@')) {
            (Some((scheme, _)), Some((before, host)))
                if before[scheme.len().min(before.len())..].starts_with("://") =>
            {
                format!("{scheme}://{host}")
            }
            _ => namespace.to_owned(),
        };
        Self::Outside { namespace: clipped(&namespace, LONGEST_NAMESPACE), name: clipped(name, LONGEST_NAME) }
    }

    /// What a URL or an absolute path names.
    pub fn at(url: &str) -> Self {
        let Some((scheme, rest)) = url.split_once("://") else { return Self::outside("file", url) };
        let (host, name) = rest.split_once('/').unwrap_or((rest, ""));
        match scheme.to_ascii_lowercase().as_str() {
            "file" => Self::outside("file", &format!("/{name}")),
            "s3a" | "s3n" => Self::outside(&format!("s3://{host}"), name),
            scheme => Self::outside(&format!("{scheme}://{host}"), name),
        }
    }

    pub fn object(&self) -> Option<ObjectId> {
        if let Self::Object(id) = self { Some(*id) } else { None }
    }

    /// The reverse of `to_string`.
    fn parse(key: &str) -> Option<Self> {
        Some(match key.split_once('\n') {
            None => Self::Object(ObjectId(Uuid::parse_str(key).ok()?)),
            Some((first, name)) => match first.strip_prefix("outside ") {
                Some(namespace) => Self::Outside { namespace: namespace.to_owned(), name: name.to_owned() },
                None => {
                    Self::Attached { catalog: ObjectId(Uuid::parse_str(first).ok()?), name: name.to_owned() }
                }
            },
        })
    }

    fn cell(&self) -> Cell {
        Cell::Text(Some(self.to_string()))
    }
}

/// The key under which it is stored.
impl fmt::Display for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) => id.fmt(f),
            Self::Attached { catalog, name } => write!(f, "{catalog}\n{name}"),
            Self::Outside { namespace, name } => write!(f, "outside {namespace}\n{name}"),
        }
    }
}

fn dataset(key: &str) -> sqlx::Result<Dataset> {
    Dataset::parse(key).ok_or_else(|| sqlx::Error::Decode("a dataset's key is malformed".into()))
}

/// Who wrote, when, and which snapshot came of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The commit, if there was one, and the time. `None` stands for those that it lands with.
    pub landed: Option<(Option<CommitNumber>, i64)>,
    pub principal: String,
    pub operation: String,
    /// The pipe, or another system's job.
    pub job: Option<String>,
    pub snapshot: Option<i64>,
}

impl Stamp {
    fn cells(&self) -> [Cell; 6] {
        let (commit, time) = match self.landed {
            Some((commit, time_ms)) => (commit.map(|commit| commit.0).into(), time_ms.into()),
            None => (Cell::CommitNumber, Cell::CommitTime),
        };
        let (principal, operation) = (self.principal.as_str().into(), self.operation.as_str().into());
        [commit, time, principal, operation, self.job.as_deref().into(), self.snapshot.into()]
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        let commit: Option<i64> = row.try_get("commit_number")?;
        Ok(Self {
            landed: Some((commit.map(CommitNumber), row.try_get("time_ms")?)),
            principal: row.try_get("principal")?,
            operation: row.try_get("operation")?,
            job: row.try_get("job")?,
            snapshot: row.try_get("snapshot_id")?,
        })
    }
}

/// That a target has been made from a source, in one way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    pub source: Dataset,
    pub target: Dataset,
    /// How it is known.
    pub via: String,
    /// The user whose link it is if the target is outside the lake, and else empty.
    pub scope: String,
    /// A digest of `edges`. Writers that race each leave a row, and so lose nothing.
    pub shape: String,
    /// The edges between their columns, as JSON.
    pub edges: String,
    pub writes: i64,
    /// Of the last write.
    pub source_snapshot: Option<i64>,
    pub last: Stamp,
}

impl Link {
    fn key(&self) -> Vec<Cell> {
        let texts = [&self.via, &self.scope, &self.shape].map(|text| text.as_str().into());
        [self.target.cell(), self.source.cell()].into_iter().chain(texts).collect()
    }

    pub fn store(&self) -> Record {
        let mut cells = self.key();
        cells.extend([
            self.edges.as_str().into(),
            Cell::CommitNumber,
            self.writes.into(),
            self.source_snapshot.into(),
        ]);
        cells.extend(self.last.cells());
        let upsert = "INSERT INTO lineage_links VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) \
            ON CONFLICT (target, source, via, scope, shape) DO UPDATE SET writes = $8, source_snapshot_id = $9, \
            commit_number = $10, time_ms = $11, principal = $12, operation = $13, job = $14, snapshot_id = $15";
        Record::new(upsert, cells)
    }

    pub fn remove(&self) -> Record {
        let delete = "DELETE FROM lineage_links WHERE target = $1 AND source = $2 AND via = $3 AND scope = $4 AND shape = $5";
        Record::new(delete, self.key())
    }

    /// Forgets the oldest of a user's links into datasets outside the lake.
    pub fn trim_scope(scope: &str) -> Record {
        let trim = "DELETE FROM lineage_links WHERE scope <> '' AND scope = $1 AND time_ms <= \
            (SELECT time_ms FROM lineage_links WHERE scope <> '' AND scope = $1 ORDER BY time_ms DESC LIMIT 1 OFFSET $2)";
        Record::new(trim, vec![scope.into(), OUTSIDE_LINKS_KEPT.into()])
    }

    /// Makes the commit conflict if one after `read_at` has added to what is made from `source`.
    pub fn none_added(source: &Dataset, read_at: CommitNumber) -> Record {
        let added = "SELECT 1 FROM lineage_links WHERE source = $1 AND since_commit > $2 LIMIT 1";
        Record::new(added, vec![source.cell(), read_at.0.into()])
            .refusing("another commit derived a column from one whose level this raises")
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            source: dataset(row.try_get("source")?)?,
            target: dataset(row.try_get("target")?)?,
            via: row.try_get("via")?,
            scope: row.try_get("scope")?,
            shape: row.try_get("shape")?,
            edges: row.try_get("edges")?,
            writes: row.try_get("writes")?,
            source_snapshot: row.try_get("source_snapshot_id")?,
            last: Stamp::of(row)?,
        })
    }
}

/// One write that read other datasets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TracedWrite {
    pub id: Uuid,
    pub target: Dataset,
    pub branch: Option<String>,
    /// Each with the snapshot that was read.
    pub sources: Vec<(Dataset, Option<i64>)>,
    /// Whether it has been sent as an event, or came as one.
    pub is_sent: bool,
    pub stamp: Stamp,
}

impl TracedWrite {
    /// Adds it, and forgets the oldest of its target's.
    pub fn store(&self) -> [Record; 2] {
        let sources =
            self.sources.iter().map(|(source, snapshot)| serde_json::json!([source.to_string(), snapshot]));
        let mut cells = vec![
            self.target.cell(),
            Cell::Text(Some(self.id.to_string())),
            self.branch.as_deref().into(),
            Cell::Text(Some(serde_json::Value::from_iter(sources).to_string())),
            i64::from(self.is_sent).into(),
        ];
        cells.extend(self.stamp.cells());
        let insert = "INSERT INTO lineage_writes VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING";
        let trim = "DELETE FROM lineage_writes WHERE target = $1 AND time_ms <= \
            (SELECT time_ms FROM lineage_writes WHERE target = $1 ORDER BY time_ms DESC LIMIT 1 OFFSET $2)";
        [Record::new(insert, cells), Record::new(trim, vec![self.target.cell(), WRITES_KEPT.into()])]
    }

    pub fn trim_aged(now_ms: i64) -> Record {
        let trim = "DELETE FROM lineage_writes WHERE is_sent IN (0, 1) AND time_ms < $1";
        Record::new(trim, vec![(now_ms - WRITE_AGE_MS).into()])
    }

    pub fn mark_sent(&self) -> Record {
        let mark = "UPDATE lineage_writes SET is_sent = 1 WHERE id = $1 AND target = $2";
        Record::new(mark, vec![Cell::Text(Some(self.id.to_string())), self.target.cell()])
    }

    fn of(row: &AnyRow) -> sqlx::Result<Self> {
        let sources: Vec<(String, Option<i64>)> =
            serde_json::from_str(row.try_get("sources")?).map_err(|e| sqlx::Error::Decode(e.into()))?;
        let sources = sources.into_iter().map(|(key, snapshot)| Ok((dataset(&key)?, snapshot)));
        Ok(Self {
            id: crate::read::object_id(row.try_get("id")?)?.0,
            target: dataset(row.try_get("target")?)?,
            branch: row.try_get("branch")?,
            sources: sources.collect::<sqlx::Result<_>>()?,
            is_sent: row.try_get::<i64, _>("is_sent")? != 0,
            stamp: Stamp::of(row)?,
        })
    }
}

fn each<T>(rows: sqlx::Result<Vec<AnyRow>>, read: fn(&AnyRow) -> sqlx::Result<T>) -> Result<Vec<T>> {
    rows.and_then(|rows| rows.iter().map(read).collect()).map_err(database_error)
}

impl Catalog {
    pub async fn links(&self) -> Result<Vec<Link>> {
        each(sqlx::query("SELECT * FROM lineage_links").fetch_all(&self.quick).await, Link::of)
    }

    pub async fn links_into(&self, target: &Dataset) -> Result<Vec<Link>> {
        let query = sqlx::query("SELECT * FROM lineage_links WHERE target = $1").bind(target.to_string());
        each(query.fetch_all(&self.quick).await, Link::of)
    }

    /// The targets of the links from a dataset.
    pub async fn made_from(&self, source: &Dataset) -> Result<Vec<Dataset>> {
        let query = sqlx::query("SELECT DISTINCT target FROM lineage_links WHERE source = $1");
        each(query.bind(source.to_string()).fetch_all(&self.quick).await, |row| dataset(row.try_get(0)?))
    }

    /// Some of the tables and views that have links, and were dropped before the log begins or never committed.
    pub async fn forgotten_in_lineage(&self, most: i64) -> Result<Vec<Dataset>> {
        let query = "SELECT k FROM (SELECT source AS k FROM lineage_links UNION SELECT target FROM lineage_links) ends \
            WHERE length(k) = 36 AND k NOT LIKE 'outside %' AND NOT EXISTS (SELECT 1 FROM objects o WHERE o.id = k \
            AND (o.dropped_commit IS NULL OR o.dropped_commit >= (SELECT min(number) FROM commits))) LIMIT $1";
        each(sqlx::query(query).bind(most).fetch_all(&self.quick).await, |row| dataset(row.try_get(0)?))
    }

    /// The history, newest first.
    pub async fn traced_writes(&self) -> Result<Vec<TracedWrite>> {
        let query = sqlx::query("SELECT * FROM lineage_writes ORDER BY time_ms DESC, id LIMIT $1");
        each(query.bind(WRITES_READ).fetch_all(&self.quick).await, TracedWrite::of)
    }

    /// The oldest writes that have not been sent.
    pub async fn unsent_writes(&self, most: i64) -> Result<Vec<TracedWrite>> {
        let query = sqlx::query("SELECT * FROM lineage_writes WHERE is_sent = 0 ORDER BY time_ms LIMIT $1");
        each(query.bind(most).fetch_all(&self.quick).await, TracedWrite::of)
    }
}
