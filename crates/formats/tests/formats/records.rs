//! Loose records: each gives one row or one reject.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use vatn_formats::{Decoded, Format, NewColumns, Policy, ReadOptions, RecordDecoder};

use crate::reading::{pairs, show};

fn decoder_with(format: Format, options: &[(&str, &str)], policy: Policy) -> RecordDecoder {
    let options = ReadOptions::parse(format, &pairs(options)).unwrap().with_policy(policy);
    RecordDecoder::new(format, &options, "UTC").unwrap()
}

fn decoder(format: Format, options: &[(&str, &str)]) -> RecordDecoder {
    decoder_with(format, options, Policy::default())
}

fn table(columns: &[(&str, DataType)]) -> Schema {
    Schema::new(columns.iter().map(|(name, of)| Field::new(*name, of.clone(), true)).collect::<Vec<_>>())
}

fn orders() -> Schema {
    table(&[("id", DataType::Int32), ("code", DataType::Utf8View), ("day", DataType::Date32)])
}

fn decode(decoder: &RecordDecoder, records: &[&str], target: Option<&Schema>) -> Decoded {
    decoder.decode(&records.iter().map(|record| record.as_bytes()).collect::<Vec<_>>(), target, 0).unwrap()
}

fn reasons(decoded: &Decoded) -> Vec<String> {
    decoded
        .rejects
        .iter()
        .map(|reject| format!("{} {}", reject.record.unwrap(), reject.error().message()))
        .collect()
}

#[test]
fn no_record_shifts_the_rows_of_the_others() {
    let records = [
        "",
        r#"{"id":1}"#,
        " \n",
        r#"{"id":2}{"id":3}"#,
        r#"[{"id":4}]"#,
        r#"{"id":"#,
        "5}",
        "\u{feff}{\"ID\":6}\n",
        "null",
    ];
    for target in [None, Some(&orders())] {
        let decoded = decode(&decoder(Format::Json, &[]), &records, target);
        assert_eq!(
            (&show(&decoded.batch)[1..], &decoded.origins[..]),
            (&["1".to_owned(), "6".into()][..], &[1, 7][..])
        );
        assert_eq!(
            reasons(&decoded)[..3],
            ["0 the record is empty", "2 the record is empty", "3 the record holds more than one object"]
        );
        assert!(
            decoded.rejects.iter().all(|reject| reject.raw == records[reject.record.unwrap()].as_bytes())
        );
        assert_eq!(decoded.rejects.len(), 7);
    }
}

#[test]
fn a_record_that_spells_a_column_twice_is_bad_by_itself() {
    let records = [r#"{"ID":1,"id":2}"#, r#"{"id":3}"#];
    let decoded = decode(&decoder(Format::Json, &[]), &records, Some(&orders()));
    assert_eq!(show(&decoded.batch), ["id int32", "3"]);
    assert_eq!(reasons(&decoded), ["0 column id: the key comes twice in one object"]);
}

#[test]
fn half_a_character_does_not_pair_with_the_next_record() {
    let decoded = decoder(Format::Csv, &[]).decode(&[b"caf\xc3", b"\xa9", b"ok"], None, 0).unwrap();
    assert_eq!(reasons(&decoded), ["0 the text is not valid UTF-8", "1 the text is not valid UTF-8"]);
}

#[test]
fn the_targets_columns_keep_their_types_and_others_are_inferred() {
    let records =
        [r#"{"id":"1","code":7,"late":null}"#, r#"{"id":2,"big":12345678901234567890123}"#, r#"{"id":1.5}"#];
    let decoded = decode(&decoder(Format::Json, &[]), &records, Some(&orders()));
    assert_eq!(
        show(&decoded.batch),
        ["id int32, code text, big decimal(38,0)", "1|7|∅", "2|∅|12345678901234567890123"]
    );
    assert_eq!(reasons(&decoded), ["2 column id: 1.5 is not an INT: it would have to be rounded"]);
}

#[test]
fn evolution_reaches_into_structs_and_arrays() {
    let element = Arc::new(Field::new("element", DataType::Int32, true));
    let inner = DataType::Struct(vec![Field::new("ns", DataType::List(element), true)].into());
    let (target, records) =
        (table(&[("s", inner)]), [r#"{"s":{"ns":[1]}}"#, r#"{"s":{"ns":[5000000000],"new":true}}"#]);
    assert_eq!(decode(&decoder(Format::Json, &[]), &records, Some(&target)).origins, [0]);
    let policy = Policy { widen_types: true, new_columns: NewColumns::Anywhere, ..Policy::default() };
    let decoded = decode(&decoder_with(Format::Json, &[], policy), &records, Some(&target));
    assert_eq!(
        (show(&decoded.batch)[0].as_str(), decoded.origins.len()),
        ("s {ns [bigint], new boolean}", 2)
    );
}

#[test]
fn an_ambiguous_date_is_a_reject_that_names_the_option() {
    let decoded = decode(
        &decoder(Format::Json, &[]),
        &[r#"{"day":"03/04/2025"}"#, r#"{"day":"2025-01-02"}"#],
        Some(&orders()),
    );
    let reject = &decoded.rejects[0];
    assert!(decoded.origins == [1] && reject.error().to_string().contains("date_format"));
    let fixed = RecordDecoder::for_replay(
        &reject.dialect,
        &pairs(&[("dateFormat", "dd/MM/yyyy")]),
        Policy::default(),
        "UTC",
    );
    assert_eq!(
        show(&fixed.unwrap().decode(&[&reject.raw], Some(&orders()), 0).unwrap().batch)[1],
        "2025-04-03"
    );
}

#[test]
fn csv_records_fill_the_named_columns_or_the_targets() {
    let records = ["1;007;2025-01-02\r\n", "2;x", "3;a;\n4;b;", "5;\"a\nb\";"];
    let decoded = decode(&decoder(Format::Csv, &[]), &records, Some(&orders()));
    assert_eq!(show(&decoded.batch)[1..], ["1|007|2025-01-02", "5|a\nb|∅"]);
    assert_eq!(reasons(&decoded)[1], "2 the record holds more than one row");
    let named =
        decode(&decoder(Format::Csv, &[("column_names", "code, \"a,b\"")]), &["007,1"], Some(&orders()));
    assert_eq!(show(&named.batch), ["code text, a,b bigint", "007|1"]);
    assert!(decoder(Format::Csv, &[("header", "true")]).decode(&[b"a"], None, 0).is_err());
}

#[test]
fn a_record_with_endless_keys_is_rejected_by_itself() {
    let wide = format!("{{{}}}", (0..1100).map(|n| format!("\"k{n}\":1")).collect::<Vec<_>>().join(","));
    let decoded = decode(&decoder(Format::Json, &[]), &[&wide, r#"{"id":1}"#], None);
    assert_eq!((show(&decoded.batch), decoded.rejects.len()), (vec!["id bigint".to_owned(), "1".into()], 1));
}

fn body(decoder: RecordDecoder, text: &[u8]) -> Vec<String> {
    let (decoder, start) = decoder.with_header(text, true, None).unwrap().unwrap();
    let rest = &text[start..];
    let records: Vec<_> = decoder.split(rest, true).records.into_iter().map(|range| &rest[range]).collect();
    show(&decoder.decode(&records, None, 0).unwrap().batch)
}

#[test]
fn a_body_is_sniffed_as_a_file_is() {
    assert_eq!(
        body(decoder(Format::Csv, &[]), b"Caf\xe9s\n\nn;caf\xe9\n1,5;a\n\n2;b"),
        ["n double, café text", "1.5|a", "2.0|b"]
    );
    assert_eq!(
        body(decoder(Format::Json, &[]), b"\xef\xbb\xbf[{\"n\":1},{\"n\":2}]"),
        ["n bigint", "1", "2"]
    );
    let wrapped = decoder(Format::Json, &[("root", "rows")]);
    assert_eq!(show(&decode(&wrapped, &[r#"{"rows":{"n":1}}"#], None).batch), ["n bigint", "1"]);
    assert!(decoder(Format::Csv, &[]).with_header(b"a,b\n1,", false, None).unwrap().is_none());
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_growing_text_is_split_as_the_whole_one_is(format in 0..3_usize, steps in prop::collection::vec(1..9_usize, 60)) {
        let (decoder, text) = [
            (decoder(Format::Csv, &[("column_names", "a,b"), ("delimiter", ",")]), "1,\"a\r\nb\"\r\n\r\n2,\"c\n3,d\n4,\"\"\"\"\n5,é"),
            (decoder(Format::Json, &[]), "{\"a\":1}\r\n{\"a\":\n{\"a\":2}\n{\n \"a\": {\n \"b\":12}\n}\noops\n[{\"a\":3},{\"a\":4}]"),
            (decoder(Format::Log, &[("pattern", r"^(?P<n>\d+) (?P<m>.*)"), ("multiline", "true")]), "1 a\n at b\n\n at c\n22 d\r\n3 e\n at f"),
        ][format].clone();
        let text = text.as_bytes();
        let whole: Vec<_> = decoder.split(text, true).records.into_iter().map(|range| &text[range]).collect();
        let (mut found, mut start, mut end) = (Vec::new(), 0, 0);
        for step in steps.into_iter().chain([text.len()]) {
            end = text.len().min(end + step);
            let piece = &text[start..end];
            let split = decoder.split(piece, end == text.len());
            found.extend(split.records.into_iter().map(|range| &piece[range]));
            start += split.end;
        }
        prop_assert_eq!(found, whole);
    }

    #[test]
    fn any_bytes_give_one_row_or_one_reject_each(
        format in prop::sample::select(vec![Format::Csv, Format::Json, Format::Log]),
        records in prop::collection::vec(r#"(\{"id":|\}|\[|"|\\|,|\n|\r|1|id=| |é){0,7}"#, 0..12),
    ) {
        let (decoder, records) = (decoder(format, &[]), records.iter().map(String::as_str).collect::<Vec<_>>());
        let decoded = decode(&decoder, &records, Some(&orders()));
        let mut all: Vec<_> = decoded.rejects.iter().filter_map(|reject| reject.record).collect();
        all.extend(decoded.origins.iter().map(|&origin| origin as usize));
        all.sort_unstable();
        prop_assert_eq!(all, (0..records.len()).collect::<Vec<_>>());
        prop_assert_eq!(decoded.batch.num_rows(), decoded.origins.len());
        let text = records.concat();
        prop_assert_eq!(decoder.split(text.as_bytes(), true).end, text.len());
    }
}
