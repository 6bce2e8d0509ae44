//! Under quarantine each record of a file is a row or a reject, and no bad one costs another.

use arrow::datatypes::DataType;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use vatn_formats::{NewColumns, Policy, RecordDecoder, Reject};

use crate::reading::{Read, csv, json, log, pairs, show};

const COLUMNS: [(&str, DataType); 2] = [("id", DataType::Int32), ("note", DataType::Utf8View)];

/// The rows, and each reject's line and raw bytes. They are the same wherever the chunks are cut.
#[track_caller]
fn sifted(read: Read) -> (Vec<String>, Vec<String>) {
    let outcome = |read: Read| {
        let (batch, rejects, _) = read.quarantine().sift().unwrap_or_else(|error| panic!("{error}"));
        let place =
            |reject: &Reject| format!("{}: {}", reject.line.unwrap(), String::from_utf8_lossy(&reject.raw));
        (show(&batch).split_off(1), rejects.iter().map(place).collect::<Vec<_>>())
    };
    let whole = outcome(read.clone());
    assert_eq!(outcome(read.clone().row_by_row()), whole, "row by row");
    assert_eq!(outcome(read.chunk_bytes(23)), whole, "in small chunks");
    whole
}

#[track_caller]
fn expect(read: Read, rows: &[&str], rejects: &[&str]) {
    let found = sifted(read);
    assert!(found.0 == rows && found.1 == rejects, "{found:?}");
}

fn rejects(read: Read) -> Vec<Reject> {
    read.quarantine().sift().unwrap().1
}

#[test]
fn a_reject_has_its_file_line_column_reason_and_bytes() {
    let read = csv("id,note\r\n1,a\r\nx,\"b\r\nc\"\r\n3\r\n4,d\r\n").into_table(&COLUMNS);
    expect(read.clone(), &["1|a", "4|d"], &["3: x,\"b\r\nc\"", "5: 3"]);
    let [value, width] = &rejects(read)[..] else { panic!() };
    assert_eq!(value.error().message(), "a.csv, line 3, column id: \"x\" is not an INT");
    assert_eq!((width.column.as_deref(), width.reason.contains("1 field,")), (None, true));
}

#[test]
fn an_unclosed_quote_costs_only_its_own_line() {
    expect(csv("id,note\n1,\"a\n2,b\n3,c\n"), &["2|b", "3|c"], &["2: 1,\"a"]);
    expect(csv("id,note\n1,\"a\n2,b\n3,\"c\nd\"\n4,e"), &["2|b", "3|c\nd", "4|e"], &["2: 1,\"a"]);
    expect(csv("id,note\n0,z\n\"1,a\n2,b\n3,5\"\n"), &["0|z", "2|b", "3|5\""], &["3: \"1,a"]);
    expect(csv("id;note\n1;\"a\"b\n2;c\n"), &["2|c"], &["2: 1;\"a\"b"]);
    expect(csv("id,note\n0,z\n1,\"a\nb\",extra,more\n2,c\n"), &["0|z", "2|c"], &["3: 1,\"a\nb\",extra,more"]);
}

#[test]
fn a_bad_first_row_is_not_lost_as_a_header() {
    let numbers = [("id", DataType::Int32), ("amount", DataType::Float64)];
    expect(csv("12,oops\n13,1.5\n").into_table(&numbers), &["13|1.5"], &["1: 12,oops"]);
    expect(csv("x,2.5\n13,1.5\n").into_table(&numbers), &["13|1.5"], &["1: x,2.5"]);
    for text in ["hello world", "id=3&amount=4", "x,y\n13,1.5\n"] {
        csv(text).into_table(&numbers).quarantine().fails_with(&["names none", "header => false"]);
    }
    let evolving = Policy { new_columns: NewColumns::Anywhere, ..Policy::default() };
    csv("bob,lima\ncarl,rome\n").into_table(&COLUMNS).policy(evolving).fails_with(&["names none"]);
    csv("alice,oslo").into_table(&COLUMNS).fails_with(&["names none"]);
    assert_eq!(csv("1,oops,x\n2,5,y\n3,6,z\n").rows().len(), 3);
    assert_eq!(csv("x,n/a,1\ny,5,2\nz,6,3\n").rows().len(), 3);
}

#[test]
fn bytes_that_are_not_text_are_kept_as_they_were() {
    let read = csv(b"id,note\n1,caf\xc3\xa9\n2,caf\xe9\n3,c\n".as_slice());
    assert_eq!(sifted(read.clone()).0, ["1|café", "3|c"]);
    let reject = rejects(read).remove(0);
    assert_eq!(
        (reject.raw.as_slice(), reject.reason.as_str()),
        (&b"2,caf\xe9"[..], "the text is not valid UTF-8")
    );
    assert_eq!(replay(&reject, &[("encoding", "windows-1252")]), ["2|café"]);
}

#[test]
fn broken_json_costs_only_its_own_record() {
    for bad in [
        r#"{"id":2"#,
        r#"{"id":"#,
        r#"{"id":["#,
        r#"{"id":2,"#,
        r#"{"id":"2}"#,
        r#"{"id":2}}"#,
        r#"{"id":2},"note":3}"#,
        r#"{"id":2,"no{"id":9}"#,
        "[2]",
        "Traceback:",
        "]",
    ] {
        expect(
            json(format!("{{\"id\":1}}\n{bad}\n{{\"id\":3}}\n{{\"id\":4}}")),
            &["1", "3", "4"],
            &[&format!("2: {bad}")],
        );
    }
    expect(json(r#"[{"id":1},{"id":oops},7,{"id":3}]"#), &["1", "3"], &[r#"1: {"id":oops}"#, "1: 7"]);
    expect(json("[\n {\"id\":1},\n {\"id\":2,\n {\"id\":3}\n]"), &["1", "3"], &["3: {\"id\":2,"]);
}

#[test]
fn the_objects_inside_a_broken_record_are_not_rows() {
    let bad = "{\n    \"id\": oops,\n    \"parts\": [\n      {\"id\": 9}\n    ]\n  }";
    let text = format!("[\n  {{\n    \"id\": 1\n  }},\n  {bad},\n  {{\n    \"id\": 3\n  }}\n]\n");
    expect(json(text), &["1", "3"], &[&format!("5: {bad}")]);
}

#[test]
fn an_array_that_was_cut_short_does_not_pass_for_whole() {
    expect(json("[{\"id\":1},\n{\"id\":2}"), &["1", "2"], &["2: "]);
    expect(json("[{\"id\":1},\n{\"id\":"), &["1"], &["2: {\"id\":"]);
}

#[test]
fn an_oversized_record_is_passed_over() {
    for length in [3000, 1_200_000] {
        let long = "x".repeat(length);
        for read in [
            csv(format!("id\n1\n{long}\n3\n")),
            json(format!("\n{{\"id\":1}}\n{{\"id\":\"{long}\"}}\n{{\"id\":3}}\n")),
            json(format!("\n\n[{{\"id\":1}},{{\"id\":\"{long}\"}},{{\"id\":3}}]")),
            log(format!("\n1\n{long}\n3\n")).option("pattern", "(?P<id>.*)"),
        ] {
            let (batch, rejects, _) = read.option("max_record_size", "1KB").quarantine().sift().unwrap();
            assert_eq!(show(&batch), ["id bigint", "1", "3"]);
            let [reject] = &rejects[..] else { panic!("{} rejects", rejects.len()) };
            assert!(reject.reason.contains("max_record_size"));
            assert_eq!((reject.line, reject.truncated), (Some(3), length > 1 << 20));
        }
    }
}

#[test]
fn a_row_is_not_bad_for_disproving_a_guess() {
    expect(csv("id,note\n1,\n2\n2.5,b\n"), &["1.0|∅", "2.5|b"], &["3: 2"]);
    expect(json("{\"id\":1}\n{\n{\"id\":2,\"note\":\"b\"}\n"), &["1|∅", "2|b"], &["2: {"]);
}

#[test]
fn most_values_decide_how_numbers_and_dates_are_spelled() {
    let read = csv("n\tday\n1,5\t13/01/2025\n2.5\t01/14/2025\n3.5\t01/15/2025\n1.234\t03/04/2025\n");
    let read = read.into_table(&[("n", DataType::Float64), ("day", DataType::Date32)]);
    let (batch, rejects, _) = read.quarantine().sift().unwrap();
    assert_eq!(show(&batch)[1..], ["2.5|2025-01-14", "3.5|2025-01-15", "1.234|2025-03-04"]);
    assert_eq!(rejects.len(), 1);
    csv("day\n03/04/2025\n").quarantine().fails_with(&["ambiguous", "date_format"]);
}

#[test]
fn types_widen_only_when_asked_and_only_as_iceberg_allows() {
    let columns = [("i", DataType::Int32), ("f", DataType::Float32), ("d", DataType::Decimal128(4, 2))];
    let read =
        csv("i,f,d\n1,0.5,1.25\n5000000000,0.1234567891,-12345.5\nx,1,1\n1,1,0.125\n").into_table(&columns);
    assert_eq!(sifted(read.clone()).0, ["1|0.5|1.25"]);
    let read = read.policy(Policy { widen_types: true, ..Policy::default() });
    expect(read.clone(), &["1|0.5|1.25", "5000000000|0.1234567891|-12345.50"], &["4: x,1,1", "5: 1,1,0.125"]);
    assert_eq!(read.quarantine().table()[0], "i bigint, f double, d decimal(7,2)");
}

#[test]
fn new_columns_can_be_refused_row_by_row() {
    let policy = Policy { new_columns: NewColumns::Refused, ..Policy::default() };
    expect(csv("id,new\n1,\n2,x\n").into_table(&COLUMNS).policy(policy), &["1"], &["3: 2,x"]);
    let read = json("{\"id\":1,\"new\":null}\n{\"id\":2,\"new\":0}").into_table(&COLUMNS);
    expect(read.policy(policy), &["1"], &["2: {\"id\":2,\"new\":0}"]);
}

#[test]
fn a_row_that_the_writer_refuses_is_traced_to_its_line() {
    let layout = csv("id,note\n1,a\nx,b\n\n3,c\n").into_table(&COLUMNS).quarantine().layout().unwrap();
    let traced = layout.rejects_for(&layout.chunks().next().unwrap().unwrap(), &[1, 0]).unwrap();
    let traced: Vec<_> = traced.iter().map(|reject| (reject.line.unwrap(), &reject.raw[..])).collect();
    assert_eq!(traced, [(5, &b"3,c"[..]), (2, b"1,a")]);
}

fn replay(reject: &Reject, options: &[(&str, &str)]) -> Vec<String> {
    let decoder =
        RecordDecoder::for_replay(&reject.dialect, &pairs(options), Policy::default(), "UTC").unwrap();
    let decoded = decoder.decode(&[&reject.raw], None, 0).unwrap();
    assert_eq!(decoded.rejects, []);
    show(&decoded.batch).split_off(1)
}

#[test]
fn a_reject_is_read_again_as_its_file_was() {
    let text = "Title\n\nN\tDay\tId\t\n1,5\t13/01/2025\t1\t\n1.234\t03/04/2025\té\t\n";
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let columns = [("n", DataType::Float64), ("day", DataType::Date32), ("id", DataType::Int32)];
    let reject = rejects(csv(bytes).option("encoding", "utf-16le").into_table(&columns)).remove(0);
    assert_eq!(replay(&reject, &[("encoding", "utf-16le"), ("header", "true")]), ["1234|2025-04-03|é"]);

    let read = json(r#"{"data":[{"id":1},{"id":"x"}]}"#).option("root", "data").into_table(&COLUMNS);
    assert_eq!(replay(&rejects(read)[0], &[("root", "data")]), ["x"]);
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_garbage_costs_the_rows_around_it(
        garbage in r#"(\{"id":|\{|\}|\[|\]|"|\\|,|:|\n|\r\n|\n |x| |é){1,12}"#,
    ) {
        let (good, bad) = ("{\"id\":1}\n{\"id\":2}\n", format!("x{garbage}\n"));
        for read in [json(format!("{good}{bad}{good}")), csv(format!("id,note\n1,a\n2,b\n{bad}1,a\n2,b\n"))] {
            for read in [read.clone(), read.row_by_row()] {
                let (batch, rejects, _) = read.into_table(&COLUMNS).quarantine().sift().unwrap();
                let ids = show(&batch).into_iter().filter(|row| row.starts_with(['1', '2']));
                prop_assert_eq!(ids.map(|row| row[..1].to_owned()).collect::<Vec<_>>(), ["1", "2", "1", "2"]);
                prop_assert!(!rejects.is_empty());
            }
        }
    }

    #[test]
    fn every_line_is_a_row_or_a_reject(kinds in prop::collection::vec(0..8_usize, 1..14), is_json: bool) {
        let forms = match is_json {
            false => ["N,a", "N,\"b,c\"", "N,\"d\"\"\"", "N", "N,e,f", "xN,g", "N,\"open", "N,\"h\"i"],
            true => [
                r#"{"id":N}"#, r#"{"id":N,"note":"}{"}"#, r#"{"note":{"a":[]},"id":N}"#, r#"{"id":N"#,
                r#"{"id":"xN"}"#, r#"{"id":N,"note":"#, r#"{"id":N,"note":"open}"#, "N]",
            ],
        };
        let lines: Vec<_> = kinds.iter().enumerate().map(|(n, &kind)| forms[kind].replace('N', &n.to_string())).collect();
        let first = if is_json { r#"{"id":-1,"note":"z"}"# } else { "id,note" };
        let text = format!("{first}\n{}\n", lines.join("\n"));
        let (rows, rejects) = sifted(if is_json { json(text) } else { csv(text) }.into_table(&COLUMNS));
        let ids: Vec<usize> = rows.iter().filter_map(|row| row.split('|').next()?.parse().ok()).collect();
        let (good, bad): (Vec<_>, Vec<_>) = (0..kinds.len()).partition(|&n| kinds[n] < 3);
        prop_assert_eq!(ids, good);
        prop_assert_eq!(rejects, bad.iter().map(|&n| format!("{}: {}", n + 2, lines[n])).collect::<Vec<_>>());
    }
}
