//! Loading files that carry their own types, and files in `key=value` folders.

use crate::sandbox::Sandbox;

/// An Avro file of one block.
fn avro(fields: &[(&str, &str)], rows: u8, data: &[u8]) -> Vec<u8> {
    let fields: Vec<_> =
        fields.iter().map(|(name, ty)| format!(r#"{{"name":"{name}","type":"{ty}"}}"#)).collect();
    let schema = format!(r#"{{"type":"record","name":"row","fields":[{}]}}"#, fields.join(","));
    let length = |count: usize| [(count << 1) as u8 | 0x80, (count >> 6) as u8];
    let start = [b"Obj\x01\x02\x16avro.schema", &length(schema.len())[..], schema.as_bytes(), &[0], &[7; 16]]
        .concat();
    [&start[..], &[rows << 1], &length(data.len()), data, &[7; 16]].concat()
}

#[test]
fn avro_files_are_known_by_content_and_united_by_name_and_a_damaged_one_loads_nothing() {
    let sandbox = Sandbox::new();
    let second = avro(&[("name", "string"), ("ID", "long")], 1, &[2, b'c', 6]);
    sandbox.write("in/day=2025-01-01/000000_0", avro(&[("id", "int")], 2, &[2, 4]));
    sandbox.write("in/day=2025-01-02/000000_0", &second);
    sandbox.vatn(&["load", "in", "--table", "t", "--partition-by", "day"]).succeeded();
    sandbox.write("in/day=2025-01-03/000000_0", &second[..second.len() - 17]);
    sandbox.vatn(&["load", "in", "--table", "t"]).failed(&["in/day=2025-01-03/000000_0 is truncated"]);
    let rows = sandbox.rows(
        "SELECT *, typeof(id) FROM t UNION ALL
         SELECT 0, name, day, '' FROM read_avro('in') WHERE day = DATE '2025-01-02' ORDER BY 1",
    );
    assert_eq!(
        rows,
        ["0,c,2025-01-02,\"\"", "1,,2025-01-01,bigint", "2,,2025-01-01,bigint", "3,c,2025-01-02,bigint"]
    );
}

#[test]
fn a_folder_is_parsed_as_the_tables_column_and_left_out_if_there_is_none() {
    let sandbox = Sandbox::new();
    sandbox.write("hive/month=01/region=007/source=x/000000_0", "1\x01a\n2\x01b\n");
    sandbox.write("bad/month=May/a.xml", "<rows><title>t</title><row id='3'/><row id='4'/></rows>");
    sandbox.sql("CREATE TABLE t (month INT, id INT, name STRING, region STRING)").succeeded();
    let loaded = sandbox.vatn(&["load", "hive", "--table", "t"]).succeeded();
    assert!(loaded.stderr.contains("not read as a column source"), "{}", loaded.stderr);
    sandbox
        .vatn(&["load", "bad", "--table", "t"])
        .failed(&["bad/month=May/a.xml, column month", "hive_partitioning"]);
    let loaded =
        sandbox.vatn(&["load", "bad", "--table", "t", "--option", "hive_partitioning=false"]).succeeded();
    assert!(loaded.stderr.contains("leaves out <title>"), "{}", loaded.stderr);
    assert_eq!(sandbox.rows("SELECT * FROM t ORDER BY id"), ["1,1,a,007", "1,2,b,007", ",3,,", ",4,,"]);
}
