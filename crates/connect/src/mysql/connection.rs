//! One connection, and what its failures mean.

use std::time::Duration;

use futures::FutureExt;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Row, Value};
use vatn_base::{Error, ErrorKind, Result};

use super::address::innermost;

/// It is `None` only while it is being given up.
pub(super) struct Connection(Option<Conn>);

/// A row of a small result, as text.
pub(super) struct Record(Vec<Option<String>>);

impl Record {
    /// A null is the empty text.
    pub fn text(&self, column: usize) -> &str {
        self.optional(column).unwrap_or_default()
    }

    pub fn optional(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_deref()
    }

    pub fn number<T: std::str::FromStr>(&self, column: usize) -> Option<T> {
        self.text(column).parse().ok()
    }
}

impl Connection {
    pub fn new(conn: Conn) -> Self {
        Self(Some(conn))
    }

    pub fn conn(&mut self) -> &mut Conn {
        self.0.as_mut().expect("a connection is not used after it is given up")
    }

    pub async fn answers_within(&mut self, patience: Duration) -> bool {
        matches!(tokio::time::timeout(patience, self.conn().ping()).await, Ok(Ok(())))
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.conn().query_drop(sql).await.map_err(failure)
    }

    pub async fn records(&mut self, sql: &str) -> Result<Vec<Record>> {
        let text = |value: Value| match value {
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        let rows: Vec<Row> = self.conn().query(sql).await.map_err(failure)?;
        Ok(rows.into_iter().map(|row| Record(row.unwrap().into_iter().map(text).collect())).collect())
    }

    /// The first row, or one of nulls.
    pub async fn record(&mut self, sql: &str) -> Result<Record> {
        Ok(self.records(sql).await?.into_iter().next().unwrap_or(Record(Vec::new())))
    }

    pub async fn into_binlog(mut self, request: BinlogStreamRequest<'_>) -> Result<BinlogStream> {
        let conn = self.0.take().ok_or_else(|| Error::internal("a connection was given up twice"))?;
        conn.get_binlog_stream(request).await.map_err(failure)
    }
}

/// Left to itself, the library would read the rest of an unfinished result in the background, however long it
/// is. Once it has begun to disconnect, dropping it just closes the socket.
impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(conn) = self.0.take() {
            let _ = conn.disconnect().now_or_never();
        }
    }
}

pub(super) fn failure(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) => Error::new(
            kind_of(error.code, &error.state),
            format!("{} (MySQL error {})", error.message, error.code),
        ),
        mysql_async::Error::Io(error) => Error::unavailable(innermost(&error)),
        mysql_async::Error::Driver(mysql_async::DriverError::ConnectionClosed) => {
            Error::unavailable("MySQL closed the connection")
        }
        mysql_async::Error::Driver(mysql_async::DriverError::LocalInfile(_)) => {
            Error::denied("the server asked for a file of this machine, which vatn never sends")
        }
        mysql_async::Error::Driver(error) => Error::unsupported(error.to_string()),
        error => Error::unavailable(error.to_string()),
    }
}

fn kind_of(code: u16, state: &str) -> ErrorKind {
    match code {
        // A wrong or expired password, or a locked account.
        1045 | 1698 | 1820 | 1862 | 3118 => ErrorKind::Unauthenticated,
        1044 | 1095 | 1130 | 1142 | 1143 | 1227 | 1370 => ErrorKind::Denied,
        1049 | 1054 | 1146 => ErrorKind::NotFound,
        // Too many connections, a lock that was not to be had, and a table that was altered under a view.
        1040 | 1203 | 1226 | 1205 | 1213 | 1412 | 1615 => ErrorKind::Busy,
        // The server is stopping or offline, or the query was killed.
        1053 | 1317 | 1927 | 3032 | 4031 => ErrorKind::Unavailable,
        1153 | 1301 => ErrorKind::Limit,
        // A value that would be cut or changed, none where one is needed, and a CHECK.
        1265 | 1364 | 1366 | 3819 => ErrorKind::Data,
        _ if state.starts_with("22") || state.starts_with("23") => ErrorKind::Data,
        _ if state.starts_with("08") => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    }
}
