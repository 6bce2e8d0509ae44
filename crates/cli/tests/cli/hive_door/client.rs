//! What Iceberg's Hive catalog does, one step at a time. Its tables are in `db`, with one `INT` column `v`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use futures::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_util::codec::Framed;
use vatn_engine::Lake;
use vatn_lakes::hive::iceberg_record::{METADATA_LOCATION, new_record, point_at};
use vatn_lakes::hive::thrift::{
    ApplicationException, Codec, Database, EnvironmentContext, Exception, Fields, Message, MessageKind,
    Table, Wire,
};
use vatn_server::{Door, Server};
use vatn_storage::Location;
use vatn_table::properties::Properties;
use vatn_table::write::{NewFiles, TableWriter};
use vatn_table::{Change, Field, MAIN, Operation, PathMap, Schema, TableIo, TableMetadata, Type, Update};

/// An exception's number in its call's declaration, or minus the code of one that is not declared.
#[derive(Debug)]
pub struct Thrown(pub i32, pub String);

pub type Answer = Result<Fields, Thrown>;

#[track_caller]
pub fn assert_thrown(answer: Answer, number: i32, words: &str) {
    let Thrown(found, message) = answer.expect_err(words);
    assert!(
        found == number && message.contains(words),
        "expected {number} {words:?}, and got {found} {message}"
    );
}

#[track_caller]
pub fn assert_modified(answer: Answer) {
    assert_thrown(answer, 2, &format!("{} 'metadata_location' is", EnvironmentContext::MODIFIED));
}

pub fn texts(all: &[&str]) -> Fields {
    (1..).zip(all).fold(Fields::new(), |fields, (number, text)| fields.with_text(number, text))
}

pub fn file_of(record: &Table) -> &str {
    &record.parameters[METADATA_LOCATION]
}

pub struct Hive {
    stream: Framed<TcpStream, Codec>,
    sequence: i32,
    io: TableIo,
}

impl Hive {
    pub async fn connect(server: &Server, lake: &Lake) -> Self {
        let socket = TcpStream::connect(server.address(Door::Hive).unwrap()).await.unwrap();
        let io = TableIo::new(lake.storage().clone(), lake.ambient().clone());
        Self { stream: Framed::new(socket, Codec::new(16 << 20)), sequence: 0, io }
    }

    pub async fn call(&mut self, name: &str, body: Fields) -> Answer {
        self.sequence += 1;
        let call = Message { kind: MessageKind::Call, name: name.to_owned(), sequence: self.sequence, body };
        self.stream.send(call).await.unwrap();
        let answer = self.stream.next().await.unwrap().unwrap();
        assert_eq!((answer.name.as_str(), answer.sequence), (name, self.sequence));
        if answer.kind == MessageKind::Exception {
            let exception = ApplicationException::of(&answer.body).unwrap();
            return Err(Thrown(-exception.code, exception.message));
        }
        let thrown = answer.body.numbers().find(|number| *number != 0);
        match thrown {
            Some(number) => {
                Err(Thrown(number.into(), answer.body.need::<Exception>(number).unwrap().message))
            }
            None => Ok(answer.body),
        }
    }

    pub async fn get<T: Wire>(&mut self, name: &str, body: Fields) -> T {
        self.call(name, body).await.unwrap().need(0).unwrap()
    }

    pub async fn names(&mut self, name: &str, arguments: &[&str]) -> Vec<String> {
        self.get(name, texts(arguments)).await
    }

    pub async fn record(&mut self, name: &str) -> Table {
        self.get("get_table", texts(&["db", name])).await
    }

    /// The folder that a client chooses for a new table.
    pub async fn place(&mut self, name: &str) -> String {
        format!("{}/{name}", self.get::<Database>("get_database", texts(&["db"])).await.location.unwrap())
    }

    pub async fn open(&self, record: &Table) -> vatn_table::Table {
        let file = Location::parse(file_of(record)).unwrap();
        let metadata = self.io.read_metadata(&file).await.unwrap();
        let paths = Arc::new(PathMap::around(&file, &metadata));
        vatn_table::Table { metadata: Arc::new(metadata), paths, io: self.io.clone() }
    }

    pub async fn put(&self, file: &str, bytes: Vec<u8>) {
        self.io.storage.write(&Location::parse(file).unwrap(), bytes.into()).await.unwrap();
    }

    /// Writes a metadata file, and points the record at it. Its path is spelt as Hadoop would.
    pub async fn store(&self, mut record: Table, metadata: &TableMetadata) -> Table {
        let (folder, version) =
            (metadata.location.replace("file:///", "file:/"), metadata.metadata_log.len());
        let file = format!("{folder}/metadata/{version:05}-{}.metadata.json", self.io.ambient.uuid());
        self.put(&file, metadata.to_json().unwrap()).await;
        point_at(&mut record, &file, metadata, &Properties::new());
        record
    }

    /// The record of a new table, whose first metadata file is written.
    pub async fn draft(&self, name: &str, location: &str) -> Table {
        let (id, now) = (self.io.ambient.uuid(), self.io.ambient.now_ms());
        let schema = Schema::new(vec![Field::optional("v", Type::Int)]);
        let metadata =
            TableMetadata::new(id, location, 2, schema, Default::default(), Properties::new(), now);
        self.store(new_record("db", name, "someone", now), &metadata.unwrap()).await
    }

    pub async fn create(&mut self, record: &Table) -> Answer {
        self.call("create_table", Fields::new().with(1, record)).await
    }

    /// Makes a table where a client would.
    pub async fn make(&mut self, name: &str) -> Table {
        let place = self.place(name).await;
        let record = self.draft(name, &place).await;
        self.create(&record).await.unwrap();
        record
    }

    /// The record of a commit that is written and not yet sent. `tamper` has the last word on its metadata.
    pub async fn propose(
        &self,
        base: Table,
        updates: Vec<Update>,
        tamper: impl FnOnce(&mut TableMetadata),
    ) -> Table {
        let before = self.open(&base).await.metadata;
        let mut after = before.updated(updates, self.io.ambient.now_ms()).unwrap();
        after.succeed(file_of(&base), &before).unwrap();
        tamper(&mut after);
        self.store(base, &after).await
    }

    /// Writes a row, and gives the updates that append it.
    pub async fn row(&self, base: &Table, value: i32) -> Vec<Update> {
        let table = self.open(base).await;
        let schema = Schema::clone(table.metadata.schema());
        let writer =
            Arc::new(TableWriter::new(&table, schema, &Default::default(), NewFiles::default()).unwrap());
        let (mut rows, column) = (writer.rows(), Arc::new(Int32Array::from(vec![value])) as ArrayRef);
        rows.write(&RecordBatch::try_from_iter([("v", column)]).unwrap()).await.unwrap();
        let mut change = Change::new(&table, MAIN, Operation::Append);
        change.added = [rows.finish().await.unwrap(), writer.drain().await.unwrap()].concat();
        let staged = table.stage(&change, self.io.ambient.now_ms()).await.unwrap();
        for (location, bytes) in staged.files {
            self.io.storage.write(&location, bytes).await.unwrap();
        }
        staged.updates
    }

    pub async fn propose_row(&mut self, name: &str, value: i32) -> Table {
        let base = self.record(name).await;
        let updates = self.row(&base, value).await;
        self.propose(base, updates, |_| {}).await
    }

    pub async fn alter(&mut self, name: &str, record: &Table) -> Answer {
        self.call("alter_table_with_environment_context", texts(&["db", name]).with(3, record)).await
    }

    pub async fn append(&mut self, name: &str, value: i32) -> Answer {
        let record = self.propose_row(name, value).await;
        self.alter(name, &record).await
    }

    pub async fn edit(
        &mut self,
        name: &str,
        updates: Vec<Update>,
        tamper: impl FnOnce(&mut TableMetadata),
    ) -> Answer {
        let base = self.record(name).await;
        let record = self.propose(base, updates, tamper).await;
        self.alter(name, &record).await
    }
}

pub fn set_property(name: &str, value: &str) -> Vec<Update> {
    vec![Update::SetProperties(Properties::from([(name.to_owned(), value.to_owned())]))]
}
