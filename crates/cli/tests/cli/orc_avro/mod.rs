//! Tables into which another engine has written ORC or Avro files.

mod files;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;
use vatn_cli::{ADMIN, block_on};
use vatn_engine::protocol::Protocol;
use vatn_engine::{Lake, Session};
use vatn_table::rest::Identifier;
use vatn_table::{Change, Content, DataFile, FieldId, MAIN, Operation, PathMap, Table, TableIo, Update};

use self::files::{Column, Values};
use crate::cluster::rig::Rig;
use crate::embedded::{self, Asking};
use crate::sandbox::files_under;

const FORMATS: [&str; 2] = ["ORC", "AVRO"];
const ALL: &str = "SELECT id, name FROM t";
const DATA_FORMATS: &str = "SELECT DISTINCT file_format FROM default.t.files WHERE content = 0";

/// A lake with the table `t (id INT, name STRING)`, and an engine that writes one format into it.
struct World {
    lake: Lake,
    session: Session,
    format: &'static str,
    folder: TempDir,
}

impl Asking for World {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

/// Their names and order are not the table's, so only their ids can tell which is which.
fn people(ids: Range<i64>) -> [Column; 2] {
    let names = ids.clone().map(|id| format!("person-{id}-")).collect();
    [
        Column { name: "id", id: Some(2), values: Values::Texts(names) },
        Column { name: "name", id: Some(1), values: Values::Ints(ids.collect()) },
    ]
}

impl World {
    async fn new(format: &'static str, properties: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (lake, session) = embedded::open(folder.path(), 1, None).await;
        let mut world = Self { lake, session, format, folder };
        world.rows(&format!("CREATE TABLE t (id INT, name STRING) TBLPROPERTIES ({properties})")).await;
        world
    }

    /// With the people 0 to 349 in one file, whose path it also gives.
    async fn with_people(format: &'static str, properties: &str) -> (Self, String) {
        let world = Self::new(format, properties).await;
        let path = world.add(&people(0..350), |_| ()).await;
        (world, path)
    }

    /// Writes a file and commits it as another engine would, with the format as the table's default.
    async fn add(&self, columns: &[Column], adjust: impl FnOnce(&mut DataFile)) -> String {
        let (lake, name) =
            (&self.lake, Identifier { namespace: vec!["default".to_owned()], name: "t".to_owned() });
        let mut catalog = Protocol::new(lake.session(ADMIN).unwrap());
        let loaded = catalog.load_table(name.clone(), false).await.unwrap();
        let ending = self.format.to_lowercase();
        let location = loaded.folder.join(&format!("data/{}.{ending}", lake.ambient().uuid()));
        let io = TableIo::new(lake.storage().clone(), lake.ambient().clone());
        let table = Table { metadata: loaded.metadata, paths: Arc::new(PathMap::Home(loaded.folder)), io };

        let (bytes, split_offsets) = match self.format {
            "ORC" => files::orc(columns),
            _ => (files::avro(columns), Vec::new()),
        };
        let mut file = DataFile {
            path: location.as_str().to_owned(),
            format: self.format.to_owned(),
            rows: files::row_count(columns) as i64,
            bytes: bytes.len() as i64,
            split_offsets,
            ..DataFile::default()
        };
        adjust(&mut file);
        lake.storage().write(&location, bytes.into()).await.unwrap();
        let operation = if file.content == Content::Data { Operation::Append } else { Operation::Delete };
        let mut change = Change::new(&table, MAIN, operation);
        change.added = vec![file];
        let staged = table.stage(&change, lake.ambient().now_ms()).await.unwrap();
        for (location, bytes) in staged.files {
            lake.storage().write(&location, bytes).await.unwrap();
        }
        let Update::AddSnapshot(snapshot) = &staged.updates[0] else {
            panic!("a change adds a snapshot first")
        };
        let request = json!({"requirements": [], "updates": [
            {"action": "add-snapshot", "snapshot": snapshot},
            {"action": "set-snapshot-ref", "ref-name": MAIN, "type": "branch", "snapshot-id": change.snapshot_id},
            {"action": "set-properties", "updates": {"write.format.default": ending}},
        ]});
        catalog.commit_table(name, serde_json::from_value(request).unwrap()).await.unwrap();
        location.as_str().to_owned()
    }

    async fn delete_positions(&self, path: &str, positions: Vec<i64>) {
        let paths = Values::Texts(vec![path.to_owned(); positions.len()]);
        let columns = [
            Column { name: "file_path", id: Some(FieldId::DELETED_FILE.0), values: paths },
            Column { name: "pos", id: Some(FieldId::DELETED_POSITION.0), values: Values::Longs(positions) },
        ];
        self.add(&columns, |file| file.content = Content::PositionDeletes).await;
    }

    async fn delete_ids(&self, ids: Vec<i64>) {
        let columns = [Column { name: "key", id: Some(1), values: Values::Ints(ids) }];
        self.add(&columns, |file| {
            (file.content, file.equality_ids) = (Content::EqualityDeletes, vec![FieldId(1)])
        })
        .await;
    }

    /// Holds the table to those of the first 350 people who meet the condition.
    async fn has_people(&mut self, condition: &str) {
        let expected = format!("SELECT id, concat('person-', id, '-') FROM range(350) WHERE {condition}");
        let expected = self.rows(&expected).await;
        assert_eq!(self.rows(ALL).await, expected, "{}", self.format);
        assert_eq!(self.rows("SELECT count(*) FROM t").await, [expected.len().to_string()]);
    }
}

fn for_each_format(test: impl AsyncFn(&'static str) + Send) {
    block_on(move || async move {
        for format in FORMATS {
            test(format).await;
        }
    })
    .unwrap();
}

const V2: &str = "'format-version' = '2'";
const V3: &str = "'format-version' = '3'";

#[test]
fn columns_are_found_by_id_through_renames_widening_and_defaults() {
    for_each_format(async |format| {
        let (mut it, _) = World::with_people(format, V3).await;
        it.has_people("true").await;
        it.run(
            "ALTER TABLE t RENAME COLUMN name TO label; ALTER TABLE t ALTER COLUMN id TYPE BIGINT;
             ALTER TABLE t ADD COLUMNS (name STRING, n INT DEFAULT 7)",
        )
        .await;
        let found = it
            .rows("SELECT id + 5000000000, label, name, n, _pos, _row_id FROM t WHERE id IN (0, 249)")
            .await;
        assert_eq!(found, ["5000000000 person-0- NULL 7 0 0", "5000000249 person-249- NULL 7 249 249"]);
        assert_eq!(it.rows("SELECT sum(n) FROM t").await, ["2450"]);
    });
}

#[test]
fn a_file_without_ids_needs_the_name_mapping() {
    for_each_format(async |format| {
        let mut it = World::new(format, V2).await;
        it.add(&people(0..350).map(|column| Column { id: None, ..column }), |_| ()).await;
        it.fails(ALL, "the file has no field ids, and the table has no name mapping").await;
        let mapping = json!([{"field-id": 1, "names": ["name"]}, {"field-id": 2, "names": ["id"]}]);
        it.rows(&format!("ALTER TABLE t SET TBLPROPERTIES ('schema.name-mapping.default' = '{mapping}')"))
            .await;
        it.has_people("true").await;
    });
}

#[test]
fn delete_files_in_those_formats_apply_and_show_as_changes() {
    for_each_format(async |format| {
        let (mut it, path) = World::with_people(format, V2).await;
        it.rows("ALTER TABLE t CREATE TAG filled").await;
        it.delete_positions(&path, vec![0, 99, 100, 349]).await;
        it.delete_ids(vec![5, 200, 1000]).await;
        it.has_people("id NOT IN (0, 5, 99, 100, 200, 349)").await;
        assert_eq!(it.rows("SELECT name FROM t WHERE 10 DIV (id - 5) = 10").await, ["person-6-"]);
        let changes =
            "SELECT lower(_change_type), count(*), sum(id) FROM table_changes('t', 'filled') GROUP BY 1";
        assert_eq!(it.rows(changes).await, ["delete 6 753"]);

        // An equality delete spares the rows that come after it.
        it.add(&people(5..6), |_| ()).await;
        it.has_people("id NOT IN (0, 99, 100, 200, 349)").await;
    });
}

#[test]
fn rows_are_changed_by_their_positions_and_compaction_leaves_parquet() {
    for_each_format(async |format| {
        let copying = "'write.delete.mode' = 'copy-on-write', 'write.merge.mode' = 'copy-on-write'";
        for properties in [V2, V3, copying] {
            let (mut it, _) = World::with_people(format, properties).await;
            it.run(
                "DELETE FROM t WHERE id % 7 = 0;
                 UPDATE t SET name = 'wrong' WHERE id % 10 = 1;
                 MERGE INTO t USING range(350) s ON t.id = s.id
                 WHEN MATCHED AND t.name = 'wrong' THEN UPDATE SET name = concat('person-', s.id, '-')
                 WHEN MATCHED AND t.id > 300 THEN DELETE",
            )
            .await;
            let left = "id % 7 > 0 AND (id <= 300 OR id % 10 = 1)";
            it.has_people(left).await;
            it.rows("OPTIMIZE t").await;
            it.has_people(left).await;
            assert_eq!(it.rows(DATA_FORMATS).await, ["PARQUET"]);
        }
    });
}

#[test]
fn one_clean_file_is_worth_compacting() {
    for_each_format(async |format| {
        let (mut it, _) = World::with_people(format, V2).await;
        assert_eq!(it.rows(DATA_FORMATS).await, [format]);
        it.rows("CALL system.rewrite_data_files(table => 't')").await;
        assert_eq!(it.rows(DATA_FORMATS).await, ["PARQUET"]);
        it.has_people("true").await;
    });
}

#[test]
fn erasure_copies_the_other_rows_and_their_deletes() {
    for_each_format(async |format| {
        let (mut it, path) = World::with_people(format, V2).await;
        it.rows("ALTER TABLE t CREATE TAG filled").await;
        it.delete_positions(&path, vec![10, 300]).await;
        it.delete_ids(vec![20]).await;
        let warehouse = it.folder.path().join("warehouse");
        let holders = || {
            let holds = |file: &PathBuf| {
                String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("person-150-")
            };
            files_under(&warehouse).into_iter().filter(holds).count()
        };
        assert_eq!(holders(), 1);
        it.rows("ERASE FROM t WHERE id = 150").await;
        assert_eq!(holders(), 0);
        it.has_people("id NOT IN (10, 20, 150, 300)").await;
        assert_eq!(it.rows("SELECT count(*) FROM t VERSION AS OF 'filled'").await, ["349"]);
    });
}

#[test]
fn workers_share_a_file_and_read_each_row_once() {
    for_each_format(async |format| {
        let (mut it, path) = World::with_people(format, V2).await;
        it.delete_positions(&path, vec![100, 250]).await;
        it.delete_ids(vec![3]).await;
        let _rig = Rig::start(&it.lake, 2).await;
        it.run("SET execution = 'cluster'; SET task_size = 1; DELETE FROM t WHERE id % 9 = 8").await;
        it.has_people("id NOT IN (3, 100, 250) AND id % 9 < 8").await;
        assert_eq!(it.rows("SELECT max(abs(_pos - id)) FROM t").await, ["0"]);
        assert_eq!(
            it.rows("SELECT count(*) > 0 FROM system.tasks WHERE state = 'succeeded'").await,
            ["true"]
        );
    });
}

#[test]
fn a_file_that_is_cut_short_or_miscounted_is_never_read_in_part() {
    for_each_format(async |format| {
        let (mut it, path) = World::with_people(format, V2).await;
        let path = path.strip_prefix("file://").unwrap();
        let whole = std::fs::read(path).unwrap();
        // One of these ends between two of Avro's blocks.
        let between = files::avro(&people(0..files::STRIPE_ROWS as i64)).len();
        for length in [0, 3, 40, between, whole.len() / 2, whole.len() - 1] {
            std::fs::write(path, &whole[..length]).unwrap();
            it.fails(ALL, path).await;
        }
        std::fs::write(path, whole).unwrap();
        it.add(&people(0..3), |file| file.rows = 4).await;
        it.fails(ALL, "it holds 3 rows, where 4 were recorded").await;
    });
}
