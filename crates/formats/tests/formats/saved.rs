//! One table, saved in many ways, gives the same rows or is refused with the cause.

use std::io::{Cursor, Write};

use arrow::datatypes::DataType;
use encoding_rs::{BIG5, EUC_JP, EUC_KR, GB18030, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};
use vatn_base::ErrorKind;
use vatn_formats::Input;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::reading::{csv, file, json};

const CLEAN: &str =
    "zip,name,amount,day\n00123,Zoë,1234.5,2025-01-31\n04567,\"Müller, Jo\",0.25,2025-03-04\n";

fn zipped(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    // A writer that cannot seek puts sizes after the data, as most zip tools that stream do.
    let mut writer = ZipWriter::new_stream(Vec::new());
    for (name, bytes) in members {
        writer.start_file(*name, SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn deflated(members: &[(&str, &[u8])]) -> Vec<u8> {
    zipped(CompressionMethod::Deflated, members)
}

#[test]
fn a_table_is_the_same_however_it_was_saved() {
    let german = "Umsatz\r\n\r\nzip;name;amount;day\r\n00123;Zoë;1.234,5;31.01.2025\r\n;;;\r\n04567;Müller, Jo;0,25;04.03.2025\r\n";
    let tabs =
        "\u{feff}zip\tname\tamount\tday\r00123\tZoë\t1,234.5\t1/31/2025\r04567\tMüller, Jo\t0.25\t3/4/2025";
    let rows = [
        r#"{"zip":"00123","name":"Zo\u00eb","amount":1234.5,"day":"2025-01-31"}"#,
        r#"{"day":"2025-03-04","zip":"04567","name":"Müller, Jo","amount":0.25}"#,
    ];
    let (first, second) = CLEAN.split_at(CLEAN.find("04567").unwrap());
    let reordered = "DAY,Zip,name,amount\n2025-03-04,04567,\"Müller, Jo\",0.25\n";
    for (way, read) in [
        csv(WINDOWS_1252.encode(german).0),
        csv(tabs.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()),
        csv(GB18030.encode(CLEAN).0).option("encoding", "gb18030"),
        csv("zip, name, amount, day\n\n00123, Zoë, 1234.5, 31 Jan 2025\n04567, \"Müller, Jo\", 0.25, 4 Mar 2025\n\n"),
        csv(&first[20..]).and("b.csv", second).option("column_names", "zip,name,amount,day"),
        json(rows.join("\r\n")),
        json(format!("[\n{}\n]", rows.join(",\n"))),
        json(format!(r#"{{"meta":{{"items":[1]}},"Data":{{"items":[{}],"n":2}}}}"#, rows.join(","))).option("root", "data.items"),
        json(format!("{{\"data\":[{}]}}\n{{\"data\":null}}\n{{\"data\":{}}}", rows[0], rows[1])).option("root", "$.data[*]"),
        file("a.zip", zipped(CompressionMethod::Stored, &[("a.csv", CLEAN.as_bytes())])),
        file("a.zip", deflated(&[("x/2.csv", reordered.as_bytes()), ("__MACOSX/._1", b"\0\0"), ("x/1.csv", first.as_bytes())])),
        file("stdin", deflated(&[("rows", rows.join("\n").as_bytes())])),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(read.table(), csv(CLEAN).table(), "way {way}");
        assert_eq!(read.quarantine().chunk_bytes(1).table(), csv(CLEAN).table(), "way {way} under quarantine");
    }
}

#[test]
fn a_file_does_not_settle_the_spelling_of_one_with_another_delimiter() {
    let both = csv("id;x;day\n1;1,5;13/01/2025\n2;1.000;03/04/2025\n")
        .and("us.csv", "id,x,day\n3,1.250,01/13/2025\n4,2.375,03/04/2025\n");
    let rows = ["1|1.5|2025-01-13", "2|1000.0|2025-04-03", "3|1.25|2025-01-13", "4|2.375|2025-03-04"];
    let table = both.clone().into_table(&[("x", DataType::Float64), ("day", DataType::Date32)]);
    for read in [both.clone(), both.row_by_row(), table.clone(), table.quarantine()] {
        assert_eq!(read.rows(), rows);
    }
    csv("id;day\n1;13/01/2025\n")
        .and("us.csv", "id,day\n2,03/04/2025\n")
        .fails_with(&["us.csv, line 2", "ambiguous"]);
}

#[test]
fn gb18030_is_recognised_or_refused_and_never_taken_for_windows_1252() {
    let text = "编号,城市,姓名\n1,上海,张伟\n2,北京,王芳\n3,郑州,李娜\n";
    assert_eq!(csv(GB18030.encode(text).0).table(), csv(text).table());
    for text in [CLEAN, "a\nMüller\n", "a\nGröße\n", "a\nA型B\n", "a\n華\n", "a\nok 😀\n", "a\n谢\n上海\n"]
    {
        csv(GB18030.encode(text).0).fails_with(&["not valid UTF-8", "encoding => 'gb18030'"]);
    }
    // The first of these is valid UTF-8 by chance.
    csv(GB18030.encode("a\n谢\n上海\n").0).quarantine().fails_with(&["encoding => 'gb18030'"]);
    for text in ["a\nMüller\n", "a\nGröße\n", "a\n25°C\n", "a\n€5\n", "a\nAÇÃO\n"] {
        assert_eq!(csv(WINDOWS_1252.encode(text).0).table(), csv(text).table());
    }
}

#[test]
fn other_scripts_are_not_taken_for_chinese() {
    let japanese = "都市,名前\n東京,田中さん\n大阪,山本さん\n京都,鈴木さん\n";
    for (encoding, text) in [
        (EUC_KR, "도시,이름\n서울,김민준\n부산,이서연\n대구,박지훈\n"),
        (BIG5, "城市,姓名\n台北,陳怡君\n高雄,林志明\n台中,黃淑芬\n"),
        (SHIFT_JIS, japanese),
        (EUC_JP, japanese),
        (WINDOWS_1251, "МОСКВА,ИВАН\nКАЗАНЬ,АННА\nСОЧИ,ОЛЕГ\n"),
    ] {
        let read = csv(encoding.encode(text).0);
        read.fails_with(&["not valid UTF-8", "encoding =>"]);
        assert_eq!(read.option("encoding", encoding.name()).table(), csv(text).table());
    }
}

#[test]
fn a_root_that_is_not_there_is_an_error() {
    let read = |text: &str| json(text).option("root", "data");
    read("{\"data\":[{\"a\":1}]}\n{\"error\":\"busy\"}").fails_with(&[
        "a.json, line 2",
        "no key data",
        "there are error",
    ]);
    read(r#"{"data":7}"#).fails_with(&["data holds no objects"]);
    read(r#"{"data":[{"a":1}]"#).fails_with(&["breaks off"]);
    read(r#"{"data":[{"a":1}},{"a":2}]}"#).quarantine().fails_with(&["does not match"]);
    read("{\"n\":1,\n\"data\":[\n{\"a\":x}]}").fails_with(&["a.json, line 3"]);
}

#[test]
fn a_damaged_zip_archive_is_an_error_and_a_member_is_named_in_its_own() {
    let mut bytes = zipped(CompressionMethod::Stored, &[("a.csv", b"a,b\n1,2\n")]);
    file("a.zip", &bytes[..bytes.len() - 30]).fails_with(&["a.zip is truncated or damaged"]);
    let at = bytes.windows(3).position(|window| window == b"1,2").unwrap();
    bytes[at] = b'7';
    file("a.zip", &bytes).fails_with(&["a.zip/a.csv", "checksum"]);
    file("a.zip", deflated(&[("in/a.csv", b"a,b\n1,2\n3\n")])).fails_with(&["a.zip/in/a.csv, line 3"]);
    file("a.zip", deflated(&[])).fails_with(&["holds no files"]);
    file("a.zip", deflated(&[("b.zip", &bytes)])).fails_with(&["a.zip/b.zip", "zip archive"]);
}

#[test]
fn members_can_be_picked_and_a_workbook_is_not_unpacked() {
    let names = |members: &[(&str, &[u8])], pattern| {
        let members = Input::from_bytes("z", deflated(members)).unpack_matching(pattern).unwrap();
        members.into_iter().map(|member| member.name).collect::<Vec<_>>()
    };
    assert_eq!(names(&[("notes.txt", b"hi"), ("in/a.csv", b"a")], Some("*.csv")), ["z/in/a.csv"]);
    assert_eq!(
        names(&[("README.md", b"hi"), ("LICENSE", b"hi"), ("license.csv", b"a")], None),
        ["z/license.csv"]
    );
    assert_eq!(names(&[("[Content_Types].xml", b"<a/>"), ("xl/workbook.xml", b"<a/>")], None), ["z"]);
}

#[test]
fn a_zip_archive_that_claims_to_expand_without_bound_is_refused() {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    writer.start_file("a.csv", SimpleFileOptions::default()).unwrap();
    writer.write_all(b"a\n1\n").unwrap();
    let mut bytes = writer.finish().unwrap().into_inner();
    let entry = bytes.windows(4).position(|window| window == b"PK\x01\x02").unwrap();
    let mut claiming = |size: u32| {
        bytes[entry + 24..entry + 28].copy_from_slice(&size.to_le_bytes());
        file("a.zip", &bytes).error()
    };
    assert_eq!(claiming(1 << 30).kind(), ErrorKind::Limit);
    assert!(claiming(2).to_string().contains("size or checksum"));
}

#[test]
fn a_decompression_bomb_is_stopped() {
    let frame = zstd::encode_all(&vec![b'x'; 8 << 20][..], 1).unwrap();
    let bomb = [zstd::encode_all(&b"a\n1\n"[..], 1).unwrap(), frame.repeat(40)].concat();
    let error = csv(bomb).option("max_record_size", "1KB").quarantine().error();
    assert!(error.kind() == ErrorKind::Limit && error.message().contains("max_expansion (1000)"), "{error}");
}
