//! Hudi's files, written byte by byte.
//!
//! Commits are numbered. A row is `key:ts:v`, with `@n` if an earlier commit wrote it. A file group is `city/id`.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use serde_json::{Value as Json, json};

const LOGGED: [&str; 6] =
    ["_hoodie_commit_time", "_hoodie_record_key", "ts", "id", "v", "_hoodie_is_deleted"];

/// Commit `n` begins `n` seconds into 2025.
pub fn instant(n: usize) -> String {
    format!("202501010000{n:02}000")
}

/// It ends half a second later.
pub fn completion(n: usize) -> String {
    format!("202501010000{n:02}500")
}

struct Row<'a> {
    key: &'a str,
    ts: i64,
    v: &'a str,
    instant: String,
}

fn parse(n: usize, rows: &str) -> Vec<Row<'_>> {
    let mut all = Vec::new();
    for row in rows.split_whitespace() {
        let (row, n) = row.split_once('@').map_or((row, n), |(row, n)| (row, n.parse().unwrap()));
        let parts: Vec<_> = row.split(':').collect();
        all.push(Row { key: parts[0], ts: parts[1].parse().unwrap(), v: parts[2], instant: instant(n) });
    }
    all
}

pub fn parquet_of(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn texts<S: AsRef<str>>(values: impl IntoIterator<Item = S>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

fn parquet_rows(n: usize, city: &str, rows: &str) -> Vec<u8> {
    let rows = parse(n, rows);
    parquet_of(vec![
        ("_hoodie_commit_time", texts(rows.iter().map(|row| &row.instant))),
        ("_hoodie_record_key", texts(rows.iter().map(|row| row.key))),
        ("id", texts(rows.iter().map(|row| row.key))),
        ("ts", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.ts))) as ArrayRef),
        ("v", texts(rows.iter().map(|row| row.v))),
        ("city", texts(rows.iter().map(|_| city))),
    ])
}

pub fn schema(columns: &[&str]) -> String {
    let field = |name: &&str| {
        let ty = match *name {
            "ts" => "long",
            "_hoodie_is_deleted" => "boolean",
            _ => "string",
        };
        json!({"name": name, "type": ["null", ty]})
    };
    json!({"type": "record", "name": "row", "fields": columns.iter().map(field).collect::<Vec<_>>()})
        .to_string()
}

fn avro_long(value: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = (((value << 1) ^ (value >> 63)) as u64, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

/// In the second branch of a union.
fn avro_text(text: &str) -> Vec<u8> {
    [avro_long(1), avro_long(text.len() as i64), text.as_bytes().to_vec()].concat()
}

fn int(value: usize) -> Vec<u8> {
    (value as i32).to_be_bytes().to_vec()
}

fn long(value: usize) -> Vec<u8> {
    (value as i64).to_be_bytes().to_vec()
}

pub fn block(kind: usize, n: usize, header: &[(usize, &str)], content: &[u8]) -> Vec<u8> {
    let (own, mut body) = (instant(n), [int(1), int(kind), int(header.len() + 1)].concat());
    for (key, value) in [(0, own.as_str())].iter().chain(header) {
        body.extend([int(*key), int(value.len()), value.as_bytes().to_vec()].concat());
    }
    body.extend([long(content.len()), content.to_vec(), int(0)].concat());
    let length = body.len() + 8;
    [b"#HUDI#".to_vec(), long(length), body, long(length + 6)].concat()
}

fn avro_block(n: usize, rows: &str, columns: &[&str], header: &[(usize, &str)]) -> Vec<u8> {
    let (rows, schema) = (parse(n, rows), schema(columns));
    let mut content = [int(3), int(rows.len())].concat();
    for row in rows {
        let value = |name: &&str| match *name {
            "_hoodie_commit_time" => avro_text(&row.instant),
            "_hoodie_is_deleted" => vec![2, u8::from(row.v == "DELETED")],
            "ts" => [avro_long(1), avro_long(row.ts)].concat(),
            "v" => avro_text(row.v),
            _ => avro_text(row.key),
        };
        let record: Vec<u8> = columns.iter().flat_map(value).collect();
        content.extend([int(record.len()), record].concat());
    }
    let mut header = header.to_vec();
    header.push((2, schema.as_str()));
    block(3, n, &header, &content)
}

/// A row whose `v` is `DELETED` has `_hoodie_is_deleted`.
pub fn upserts(n: usize, rows: &str) -> Vec<u8> {
    avro_block(n, rows, &LOGGED, &[])
}

/// They set `ts` alone.
pub fn partial_updates(n: usize, rows: &str) -> Vec<u8> {
    avro_block(n, rows, &LOGGED[..3], &[(7, "true")])
}

pub fn compacted(n: usize, sources: &[usize], rows: &str) -> Vec<u8> {
    let sources: Vec<_> = sources.iter().copied().map(instant).collect();
    avro_block(n, rows, &LOGGED, &[(4, sources.join(",").as_str())])
}

pub fn parquet_upserts(n: usize, rows: &str) -> Vec<u8> {
    block(5, n, &[], &parquet_rows(n, "oslo", rows))
}

/// Each is `key`, or `key:ts` with an ordering value.
pub fn deletes(n: usize, keys: &str) -> Vec<u8> {
    let mut list = avro_long(keys.split_whitespace().count() as i64);
    for key in keys.split_whitespace() {
        let (key, branch, ts) =
            key.split_once(':').map_or((key, 2, 0), |(key, ts)| (key, 3, ts.parse().unwrap()));
        list.extend([avro_text(key), avro_text("city=oslo"), avro_long(branch), avro_long(ts)].concat());
    }
    list.push(0);
    block(1, n, &[], &[int(3), int(list.len()), list].concat())
}

pub fn rollback(n: usize, target: usize) -> Vec<u8> {
    block(0, n, &[(1, instant(target).as_str()), (3, "0")], &[])
}

/// A merge-on-read table that is partitioned by `city` and ordered by `ts`.
pub struct Table {
    pub folder: PathBuf,
    pub version: u32,
    /// What the next commit records.
    pub schema: String,
}

impl Table {
    pub fn new(folder: PathBuf, version: u32) -> Self {
        let table = Self { folder, version, schema: schema(&["id", "ts", "v", "city"]) };
        table.configure(&[]);
        table
    }

    pub fn write(&self, path: &str, bytes: &[u8]) {
        let path = self.folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// The usual properties, with these in their place or beside them.
    pub fn configure(&self, more: &[&str]) {
        let version = format!("hoodie.table.version={}", self.version);
        let usual = [
            "#Updated",
            "hoodie.table.name=t",
            "hoodie.table.type=MERGE_ON_READ",
            "hoodie.table.precombine.field=ts",
            "hoodie.table.partition.fields=city",
            "hoodie.table.keygenerator.class=org.apache.hudi.keygen.SimpleKeyGenerator",
            version.as_str(),
        ];
        self.write(".hoodie/hoodie.properties", [usual.join("\n"), more.join("\n")].join("\n").as_bytes());
    }

    fn add(&self, group: &str, name: impl Fn(&str) -> String, bytes: &[u8]) -> Json {
        let (city, id) = group.rsplit_once('/').unwrap();
        let path = format!("city={city}/{}", name(id));
        let all = [fs::read(self.folder.join(&path)).unwrap_or_default(), bytes.to_vec()].concat();
        self.write(&path, &all);
        self.write(&format!("city={city}/.hoodie_partition_metadata"), b"");
        json!({"path": path, "prevCommit": "null", "numWrites": 1, "fileSizeInBytes": all.len()})
    }

    /// Returns what a commit says of it.
    pub fn base(&self, group: &str, n: usize, rows: &str) -> Json {
        let bytes = parquet_rows(n, group.rsplit_once('/').unwrap().0, rows);
        self.add(group, |id| format!("{id}_0-1-1_{}.parquet", instant(n)), &bytes)
    }

    /// A base file in place of the slice that `previous` began.
    pub fn rewrite(&self, group: &str, previous: usize, n: usize, rows: &str) -> Json {
        let mut write = self.base(group, n, rows);
        write["prevCommit"] = instant(previous).into();
        write
    }

    /// Blocks of commit `n`, in the slice that commit `slice` began.
    pub fn log(&self, group: &str, slice: usize, n: usize, blocks: &[u8]) -> Json {
        let named = instant(if self.version == 6 { slice } else { n });
        self.add(group, |id| format!(".{id}_{named}.log.1_0-1-1"), blocks)
    }

    pub fn file(&self, write: &Json) -> PathBuf {
        self.folder.join(write["path"].as_str().unwrap())
    }

    pub fn timeline(&self, name: &str) -> String {
        format!(".hoodie/{}{name}", if self.version == 6 { "" } else { "timeline/" })
    }

    /// A state such as `compaction.requested`.
    pub fn mark(&self, n: usize, state: &str) {
        self.write(&self.timeline(&format!("{}.{state}", instant(n))), b"");
    }

    /// Commit `n`, which ends when commit `end` would. Returns its file.
    pub fn finish(&self, n: usize, end: usize, action: &str, writes: &[Json], replaced: Json) -> PathBuf {
        let mut written = std::collections::BTreeMap::<&str, Vec<&Json>>::new();
        for write in writes {
            written
                .entry(write["path"].as_str().unwrap().rsplit_once('/').unwrap().0)
                .or_default()
                .push(write);
        }
        let record = json!({
            "partitionToWriteStats": written,
            "partitionToReplaceFileIds": replaced,
            "extraMetadata": {"schema": self.schema},
            "operationType": "UPSERT",
        });
        let ended = if self.version == 6 { String::new() } else { format!("_{}", completion(end)) };
        let path = self.timeline(&format!("{}{ended}.{action}", instant(n)));
        self.write(&path, record.to_string().as_bytes());
        self.folder.join(path)
    }

    pub fn commit(&self, n: usize, writes: &[Json]) -> PathBuf {
        self.finish(n, n, "deltacommit", writes, Json::Null)
    }

    /// Commits blocks in the first slice of `oslo/a`.
    pub fn append(&self, n: usize, blocks: &[u8]) -> PathBuf {
        self.commit(n, &[self.log("oslo/a", 1, n, blocks)])
    }
}
