//! Events to transactions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use mysql_async::binlog::events::{Event, GtidEvent, QueryEvent, StatusVarVal};
use mysql_async::binlog::{BinlogChecksumAlg, EventFlags, EventType};
use mysql_async::consts::SqlMode;
use vatn_base::{Error, Result, quote_name};

use super::bytes::Bytes;
use super::charset::Charsets;
use super::layout::{self, Layout};
use super::malformed;
use super::rows::{Action, Rows};
use super::statement::{self, Statement};
use super::table::{Interest, Tables};
use crate::capture::{STRETCH_BYTES, Stretch, lost};
use crate::mysql::gtid::{Gtid, GtidSet, Origin, Place};
use crate::mysql::tokens::Quoting;

/// How much of the XA transactions that have not ended is kept. Past that, their tables are copied again.
const MOST_XA_BYTES: usize = 32 << 20;
/// The server gives a table a new id whenever it opens it anew.
const MOST_MAPS: usize = 4096;
/// The library does not know this one.
const HEARTBEAT_V2: u8 = 41;

/// A table map. The server repeats it before each statement's rows.
struct Map {
    data: Arc<[u8]>,
    interest: Interest,
    /// It is read with the first rows that are wanted.
    layout: Option<Arc<Layout>>,
}

struct Transaction {
    gtid: Gtid,
    /// Without a `BEGIN`, a transaction is one statement.
    has_begun: bool,
    touched: BTreeSet<usize>,
    xa: Option<(String, Xa)>,
}

/// An XA transaction's rows are logged when it is prepared, and count only once a later event commits it.
#[derive(Default)]
struct Xa {
    /// Each event with its table map.
    rows: Vec<(Arc<[u8]>, Event)>,
    bytes: usize,
    /// The tables whose changes `rows` does not show rightly.
    spoiled: BTreeSet<usize>,
    prepared_by: GtidSet,
}

pub(super) struct Reader {
    place: Place,
    tables: Tables,
    charsets: Charsets,
    maps: HashMap<u64, Map>,
    transaction: Option<Transaction>,
    prepared: HashMap<String, Xa>,
    /// Of the stretch so far: the size of the events that were wanted, and whether a transaction has ended.
    bytes: usize,
    has_moved: bool,
    /// Whether the last stretch ended within a transaction.
    was_cut: bool,
}

impl Reader {
    pub fn new(place: Place, tables: Tables, charsets: Charsets) -> Self {
        let (maps, prepared) = (HashMap::new(), HashMap::new());
        Self {
            place,
            tables,
            charsets,
            maps,
            transaction: None,
            prepared,
            bytes: 0,
            has_moved: false,
            was_cut: false,
        }
    }

    pub fn is_between_transactions(&self) -> bool {
        self.transaction.is_none()
    }

    pub fn has_news(&self) -> bool {
        self.has_moved && self.is_between_transactions()
    }

    pub fn must_hand_over(&self) -> bool {
        let is_full = match self.transaction {
            None => self.was_cut || self.bytes >= STRETCH_BYTES,
            Some(_) => self.bytes >= 2 * STRETCH_BYTES,
        };
        is_full || self.tables.has_outdated
    }

    pub fn hand_over(&mut self) -> Result<Stretch> {
        // No position may be stored that is past the reason for a new copy, until that has been dealt with.
        self.was_cut = self.transaction.is_some() || self.tables.has_outdated;
        self.has_moved = false;
        let end = (!self.was_cut).then(|| self.place.position());
        Ok(Stretch { events: self.tables.take_events()?, end, bytes: std::mem::take(&mut self.bytes) })
    }

    pub async fn take(&mut self, event: &Event) -> Result<()> {
        use EventType::*;
        let header = event.header();
        let ty = match header.event_type() {
            Ok(
                ROTATE_EVENT | FORMAT_DESCRIPTION_EVENT | HEARTBEAT_EVENT | PREVIOUS_GTIDS_EVENT | STOP_EVENT,
            ) => {
                return Ok(());
            }
            Ok(ty) => ty,
            Err(_) if header.event_type_raw() == HEARTBEAT_V2 => return Ok(()),
            Err(_) if header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) => return Ok(()),
            Err(error) => {
                return Err(Error::unsupported(format!("MySQL's binlog has an unknown event: {error}")));
            }
        };
        verify(event)?;
        match ty {
            GTID_EVENT | GTID_TAGGED_LOG_EVENT => self.begin(event),
            TABLE_MAP_EVENT => self.map(event.data()),
            XID_EVENT => self.commit(),
            QUERY_EVENT => Box::pin(self.query(event)).await,
            // `LOAD DATA` as a statement.
            EXECUTE_LOAD_QUERY_EVENT => Box::pin(self.statement(Statement::Opaque, false)).await,
            XA_PREPARE_LOG_EVENT => Box::pin(self.prepare(event.data().first() == Some(&1))).await,
            ANONYMOUS_GTID_EVENT => Err(Error::invalid("MySQL's binlog has a transaction without a GTID")
                .with_hint("set gtid_mode back to ON in MySQL; then ALTER PIPE … RESYNC")),
            INCIDENT_EVENT => Err(lost("MySQL has noted in its binlog that changes are missing from it")),
            _ => self.rows(event).await,
        }
    }

    fn open(&mut self) -> Result<&mut Transaction> {
        self.transaction.as_mut().ok_or_else(|| malformed("transaction, which has no GTID"))
    }

    fn begin(&mut self, event: &Event) -> Result<()> {
        // This is also how a compressed transaction shows that the library could not unpack it.
        if self.transaction.is_some() {
            return Err(malformed("transaction, which has no end"));
        }
        let event: GtidEvent = event.read_event().map_err(|_| malformed("GTID"))?;
        let tag = event.tag().map(|tag| tag.as_str().to_owned()).unwrap_or_default();
        let gtid = Gtid { origin: Origin(event.sid(), tag), number: event.gno() };
        self.transaction = Some(Transaction { gtid, has_begun: false, touched: BTreeSet::new(), xa: None });
        if self.maps.len() > MOST_MAPS {
            self.maps.clear();
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let transaction =
            self.transaction.take().ok_or_else(|| malformed("transaction, which has no GTID"))?;
        self.place.passed.add(&transaction.gtid);
        self.has_moved = true;
        Ok(())
    }

    fn map(&mut self, data: &[u8]) -> Result<()> {
        let id = Bytes(data).number(6).ok_or_else(|| malformed("table map"))? as u64;
        if self.maps.get(&id).is_none_or(|map| *map.data != *data) {
            let (name, _) = layout::name(data).ok_or_else(|| malformed("table map"))?;
            self.maps
                .insert(id, Map { data: data.into(), interest: self.tables.interest(&name), layout: None });
        }
        Ok(())
    }

    /// Passes over an event of any other type: those that are left accompany a statement, or hold other
    /// events.
    async fn rows(&mut self, event: &Event) -> Result<()> {
        use EventType::*;
        let (action, has_extra) = match event.header().event_type() {
            Ok(WRITE_ROWS_EVENT) => (Action::Insert, true),
            Ok(UPDATE_ROWS_EVENT) => (Action::Update, true),
            Ok(DELETE_ROWS_EVENT) => (Action::Delete, true),
            Ok(PARTIAL_UPDATE_ROWS_EVENT) => (Action::PartialUpdate, true),
            Ok(WRITE_ROWS_EVENT_V1) => (Action::Insert, false),
            Ok(UPDATE_ROWS_EVENT_V1) => (Action::Update, false),
            Ok(DELETE_ROWS_EVENT_V1) => (Action::Delete, false),
            _ => return Ok(()),
        };
        let rows = Rows::parse(event.data(), action, has_extra).ok_or_else(|| malformed("row"))?;
        let (Some(Transaction { gtid, touched, xa, .. }), Some(map)) =
            (&mut self.transaction, self.maps.get_mut(&rows.table_id))
        else {
            return Err(malformed("row, which has no transaction or no table"));
        };
        let Interest { table, cascades } = &map.interest;
        let may_cascade = action != Action::Insert && rows.checks_foreign_keys;
        let cascades = if may_cascade { &cascades[..] } else { &[] };
        let concerned = || table.iter().chain(cascades.iter().map(|(child, _)| child)).copied();
        if let Some((_, xa)) = xa {
            // The copy may have the transaction that prepared these rows, and not the one that commits them.
            if concerned().next().is_some() {
                touched.extend(concerned());
                let held = xa.bytes + self.prepared.values().map(|other| other.bytes).sum::<usize>();
                if held < MOST_XA_BYTES {
                    xa.bytes += event.data().len() + size_of::<Event>();
                    xa.rows.push((map.data.clone(), event.clone()));
                } else {
                    xa.spoiled.extend(concerned());
                }
            }
            return Ok(());
        }
        if !concerned().any(|at| self.tables.wants(at, gtid)) {
            return Ok(());
        }
        let layout = match &map.layout {
            Some(layout) => layout,
            None => map.layout.insert(Arc::new(Box::pin(Layout::read(&map.data, &mut self.charsets)).await?)),
        };
        for (child, cascade) in cascades {
            let acts = match action {
                Action::Delete => cascade.on_delete,
                _ => !cascade.on_update.is_empty() && rows.changes_any(layout, &cascade.on_update)?,
            };
            if acts {
                let (key, parent) = (quote_name(&cascade.name), &cascade.parent);
                let why =
                    format!("a change of {parent} may have changed its rows through the foreign key {key}");
                self.tables.outdate(*child, gtid, &why);
            }
        }
        if let Some(at) = table.filter(|at| self.tables.wants(*at, gtid)) {
            touched.insert(at);
            self.bytes += event.data().len();
            self.tables.add(at, layout, &rows)?;
        }
        Ok(())
    }

    async fn query(&mut self, event: &Event) -> Result<()> {
        let query: QueryEvent<'_> = event.read_event().map_err(|_| malformed("statement"))?;
        if query.query_raw() == b"BEGIN" {
            self.open()?.has_begun = true;
            return Ok(());
        }
        let (mut mode, mut collation) = (SqlMode::empty(), None);
        for variable in query.status_vars().iter() {
            match variable.get_value() {
                Ok(StatusVarVal::SqlMode(flags)) => mode = flags.get(),
                Ok(StatusVarVal::Charset { charset_client, .. }) => collation = Some(charset_client),
                _ => {}
            }
        }
        let sql = match collation.filter(|_| !query.query_raw().is_ascii()) {
            Some(collation) => self.charsets.get(collation.into()).await?.1.text(query.query_raw()),
            None => query.query().into_owned(),
        };
        let quoting = Quoting {
            ansi_quotes: mode.contains(SqlMode::MODE_ANSI_QUOTES),
            no_backslash_escapes: mode.contains(SqlMode::MODE_NO_BACKSLASH_ESCAPES),
        };
        let is_strict = mode.intersects(SqlMode::MODE_STRICT_TRANS_TABLES | SqlMode::MODE_STRICT_ALL_TABLES);
        self.statement(statement::parse(&sql, &query.schema(), quoting), is_strict).await
    }

    async fn statement(&mut self, statement: Statement, is_strict: bool) -> Result<()> {
        let transaction =
            self.transaction.as_mut().ok_or_else(|| malformed("statement, which has no GTID"))?;
        let (gtid, tables) = (transaction.gtid.clone(), &mut self.tables);
        let wanted =
            |tables: &Tables, name| tables.interest(name).table.filter(|at| tables.wants(*at, &gtid));
        let mut outdated = (Vec::new(), "");
        match &statement {
            Statement::Begin => transaction.has_begun = true,
            Statement::Commit => transaction.has_begun = false,
            Statement::Rollback { ends } => {
                let why = "the binlog has changes of it that were rolled back";
                outdated = (transaction.touched.iter().copied().collect(), why);
                transaction.has_begun = !ends;
            }
            Statement::XaStart(xid) => {
                (transaction.has_begun, transaction.xa) = (true, Some((xid.clone(), Xa::default())));
            }
            Statement::XaCommit(xid) | Statement::XaRollback(xid) => {
                let xa = self.prepared.remove(xid);
                if let Some(xa) = &xa {
                    self.place.prepared = self.place.prepared.without(&xa.prepared_by);
                }
                match xa {
                    _ if matches!(statement, Statement::XaRollback(_)) => {}
                    Some(xa) => return self.commit_xa(xa).await,
                    None => {
                        let why =
                            "an XA transaction was committed that had been prepared before the first copy";
                        outdated = (tables.all().collect(), why);
                    }
                }
            }
            Statement::Truncate(name) => wanted(tables, name).map_or(Ok(()), |at| tables.truncate(at))?,
            Statement::Alter(name, clauses) => {
                wanted(tables, name).map_or(Ok(()), |at| tables.alter(at, &gtid, clauses, is_strict))?;
            }
            Statement::Replace(names, why) => {
                outdated = (names.iter().filter_map(|name| wanted(tables, name)).collect(), why);
            }
            Statement::DropDatabase(schema) => {
                outdated = (tables.in_schema(schema), "its database was dropped")
            }
            Statement::Opaque => {
                let why =
                    "a session whose binlog_format is not ROW has logged a statement in place of its rows";
                outdated = (tables.all().collect(), why);
            }
            Statement::Harmless => {}
        }
        match &mut transaction.xa {
            Some((_, xa)) => xa.spoiled.extend(outdated.0),
            None => outdated.0.into_iter().for_each(|at| tables.outdate(at, &gtid, outdated.1)),
        }
        if transaction.has_begun { Ok(()) } else { self.commit() }
    }

    async fn prepare(&mut self, is_one_phase: bool) -> Result<()> {
        let transaction = self.open()?;
        let (xid, mut xa) = transaction.xa.take().ok_or_else(|| malformed("XA transaction"))?;
        if is_one_phase {
            return self.commit_xa(xa).await;
        }
        xa.prepared_by.add(&transaction.gtid);
        self.place.prepared.add_all(&xa.prepared_by);
        self.prepared.insert(xid, xa);
        self.commit()
    }

    /// Takes the rows as those of the transaction that is open, and ends that.
    async fn commit_xa(&mut self, xa: Xa) -> Result<()> {
        let gtid = self.open()?.gtid.clone();
        for at in xa.spoiled {
            self.tables.outdate(
                at,
                &gtid,
                "an XA transaction was too large to keep, or was not logged as its rows",
            );
        }
        for (map, event) in xa.rows {
            self.map(&map)?;
            self.rows(&event).await?;
        }
        self.commit()
    }
}

/// The library reads an event's checksum, and does not check it.
fn verify(event: &Event) -> Result<()> {
    const CRC32: BinlogChecksumAlg = BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32;
    let footer = event.footer();
    let is_summed = footer.get_checksum_enabled() && matches!(footer.get_checksum_alg(), Ok(Some(CRC32)));
    match event.checksum().filter(|_| is_summed) {
        Some(sum) if u32::from_le_bytes(sum) != event.calc_checksum(CRC32) => {
            Err(malformed("event, whose checksum is wrong"))
        }
        _ => Ok(()),
    }
}
