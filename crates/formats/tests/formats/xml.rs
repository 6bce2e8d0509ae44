//! XML documents as rows.

use arrow::datatypes::{DataType, Field, Schema};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use vatn_formats::{Folders, Format, Input, Policy, RecordDecoder};

use crate::reading::{Read, csv, file, show};

fn xml(bytes: impl AsRef<[u8]>) -> Read {
    file("a.xml", bytes)
}

#[test]
fn elements_and_attributes_give_the_table_that_a_clean_file_gives() {
    let clean = csv("id,zip,day,amount\n1,007,2025-01-31,12.5\n2,010,,3\n").table();
    for text in [
        "<?xml version='1.0'?>\n<orders>\n <order><id>1</id><zip>007</zip><day>2025-01-31</day><amount> 12.5 </amount></order>\n \
         <order><amount>3</amount><ZIP>010</ZIP><day/><id>2</id></order>\n</orders>",
        "<orders><order id='1' zip='007' day='2025-01-31' amount='12.5'/><order id='2' zip='010' day='' amount='3'/></orders>",
        "<o:orders xmlns:o='urn:o' xmlns:i='urn:i'><o:order id='1' xmlns='urn:x'><o:zip>007</o:zip><day>31 Jan 2025</day>\
         <amount>12.5</amount></o:order><o:order id='2'><o:zip>010</o:zip><day i:nil='true'/><amount>3</amount></o:order></o:orders>",
        "<order id='1' zip='007' day='2025-01-31' amount='12.5'/>\r\n<order id='2' zip='010' amount='3'/>\r\n",
    ] {
        assert_eq!(file("unnamed", text).table(), clean, "{text}");
    }
}

#[test]
fn cdata_comments_and_nested_row_tags_do_not_end_a_row() {
    let text = "<rows><!-- <row><a>no</a></row> --><row><a><![CDATA[ </row> & ]]></a><row><a>inner</a></row></row>\
        <?note </row>?><row><a>x<!-- </a> -->y &lt;&#233;&#x1F600;</a></row></rows>";
    let expected = ["a text, row {a text}", " </row> & |{a: inner}", "xy <é😀|∅"];
    assert_eq!(xml(text).table(), expected);
    assert_eq!(xml(text).option("row_tag", "row").table(), expected);
}

#[test]
fn a_child_that_repeats_anywhere_is_an_array_and_one_with_attributes_anywhere_a_struct() {
    let text =
        "<r><o><n>1</n><p>5</p></o><o><n>2</n><n>3</n><p unit='kg'>6.5</p></o><o><p unit='g'/></o></r>";
    let expected = [
        "n [bigint], p {unit text, _value double}",
        "[1]|{unit: NULL, _value: 5.0}",
        "[2, 3]|{unit: kg, _value: 6.5}",
        "∅|{unit: g, _value: NULL}",
    ];
    assert_eq!(xml(text).table(), expected);
    assert_eq!(xml(text).row_by_row().table(), expected);
    assert_eq!(xml("<r><o><t>a</t></o><o><t>b</t><t>c</t></o></r>").row_by_row().table()[0], "t [text]");
    let list = DataType::List(Field::new("element", DataType::Utf8, true).into());
    assert_eq!(
        xml("<r><o><n>01</n></o><o><n>2</n></o></r>").into_table(&[("n", list)]).rows(),
        ["[01]", "[2]"]
    );
}

#[test]
fn the_row_is_the_element_that_repeats_or_the_one_that_its_parent_lists() {
    let feed = "<rss><channel><title>t</title><item><a>1</a></item><item><a>2</a></item></channel></rss>";
    assert_eq!(xml(feed).rows(), ["1", "2"]);
    assert_eq!(
        xml("<orders><order><id>1</id><l><a>1</a></l><l><a>2</a></l></order></orders>").rows().len(),
        1
    );
    assert_eq!(xml("<order><id>1</id><tag>a</tag><tag>b</tag></order>").rows(), ["1|[a, b]"]);
    assert_eq!(
        xml("<x><o><a>1</a></o></x>")
            .and("b.xml", "<x><o><a>2</a></o><o><b>3</b></o></x>")
            .and("c.xml", "<x/>")
            .rows(),
        ["1|∅", "2|∅", "∅|3"]
    );

    let two =
        "<shop><c><a>1</a></c><c><a>2</a></c><old><o><b>3</b></o></old><o><b>4</b></o><o><b>5</b></o></shop>";
    xml(two).fails_with(&["a.xml", "<c>", "<o>", "row_tag"]);
    assert_eq!(xml(two).option("row_tag", "o").rows(), ["3", "4", "5"]);
    assert_eq!(xml(two).option("rowTag", "shop/o").rows(), ["4", "5"]);
    xml(two).option("row_tag", "shops").fails_with(&["no element <shops>", "did you mean shop?"]);
}

#[test]
fn other_rows_that_start_after_the_sample_are_not_passed_over() {
    let books = format!("<book><t>{}</t></book>", "x".repeat(60_000)).repeat(10);
    xml(format!("<all>{books}<map><t>1</t></map><map><t>2</t></map></all>"))
        .fails_with(&["<map>", "row_tag"]);
}

#[test]
fn names_that_would_share_a_column_are_told_apart_by_an_option() {
    let text = "<r><o id='1'><id>2</id></o><o id='3'/></r>";
    xml(text).fails_with(&["a.xml, line 1", "attribute_prefix"]);
    assert_eq!(xml(text).option("attribute_prefix", "_").table()[..2], ["_id bigint, id bigint", "1|2"]);
    let text = "<r xmlns:m='urn:m'><o><t>a</t><m:t>b</m:t></o><o/></r>";
    xml(text).fails_with(&["m:t", "keep_prefixes"]);
    assert_eq!(xml(text).option("keep_prefixes", "true").table()[..2], ["t text, m:t text", "a|b"]);
}

#[test]
fn the_declared_encoding_counts_unless_the_bytes_disprove_it() {
    let document =
        |label: &str| format!("<?xml version='1.0' encoding='{label}'?><r><o a='Привет'/><o a='b'/></r>");
    let utf16: Vec<u8> = document("UTF-16").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let encoded =
        |encoding: &'static encoding_rs::Encoding| encoding.encode(&document(encoding.name())).0.into_owned();
    let (cyrillic, chinese) = (encoded(encoding_rs::WINDOWS_1251), encoded(encoding_rs::GB18030));
    for bytes in [cyrillic, chinese, utf16, document("UTF-16").into(), document("ISO-8859-1").into()] {
        assert_eq!(xml(bytes).rows(), ["Привет", "b"]);
    }
}

#[test]
fn entities_are_those_of_the_file_itself_and_their_growth_is_bounded() {
    let with = |declarations: &str| {
        xml(format!("<!DOCTYPE r [{declarations}]><r><o a='&e;'/><o><b>&e;</b></o></r>"))
    };
    assert_eq!(
        with("<!-- <!ENTITY e 'no'> --><!ENTITY c 'Co'><!ENTITY e '&c; &amp; x'>").rows(),
        ["Co & x|∅", "∅|Co & x"]
    );
    with("<!ENTITY e SYSTEM 'secret.txt'>").fails_with(&["a.xml", "&e; is external"]);
    with("<!ENTITY e '&e;'>").fails_with(&["beyond the limit"]);
    with("").fails_with(&["&e; is no character"]);
    let level = |level: usize| format!("<!ENTITY l{level} '{}'>", format!("&l{};", level - 1).repeat(30));
    let laughs = format!(
        "<!ENTITY l0 '{}'>{}<!ENTITY e '&l6;'>",
        "ha".repeat(500),
        (1..7).map(level).collect::<String>()
    );
    with(&laughs).fails_with(&["beyond the limit"]);
}

#[test]
fn a_bad_document_or_value_is_an_error_with_its_line() {
    xml("<r>\n<o><a>1</a></o>\n<o><a>2</b></o></r>").fails_with(&["a.xml, line 3", "not well formed"]);
    xml("<r>\n<o><a>A & B</a></o></r>").fails_with(&["a.xml, line 2", "&amp;"]);
    xml("<r>\n<o><a>1</a></o>\n\n<o>\n<a>x</a></o></r>")
        .into_table(&[("a", DataType::Int32)])
        .fails_with(&["a.xml, line 4, column a"]);
    xml(format!("<r><o>{}</o><o/></r>", "<a>".repeat(40) + &"</a>".repeat(40))).fails_with(&["limit of 32"]);
    xml("<a>".repeat(100_000)).fails_with(&["limit of 256"]);
    xml(format!("<r><o a='{}'/><o/></r>", "x".repeat(5000)))
        .option("max_record_size", "1KB")
        .fails_with(&["max_record_size"]);
    let whole = "<r><o><a>1</a></o><o><a><![CDATA[2]]></a></o></r>";
    (1..whole.len()).for_each(|length| xml(&whole[..length]).fails_with(&["a.xml"]));
}

#[test]
fn a_quarantined_row_is_replayed_with_its_shape_and_its_folders() {
    let list = |ty| DataType::List(Field::new("element", ty, true).into());
    let read = xml("<r>\n<o><n>1</n></o>\n<o><n>x</n></o></r>").into_table(&[("n", list(DataType::Int32))]);
    let (good, mut rejects, _) = read.quarantine().sift().unwrap();
    assert_eq!((good.num_rows(), rejects.len(), rejects[0].line), (1, 1, Some(3)));

    Folders::of(vec!["in/day=2025-01-31/city=a%2Fb%25/a.xml".to_owned()]).note(0, &mut rejects).unwrap();
    let decoder = RecordDecoder::for_replay(&rejects[0].dialect, &[], Policy::default(), "UTC").unwrap();
    let mended = Schema::new(vec![Field::new("n", list(DataType::Utf8), true)]);
    let replayed = decoder.decode(&[&rejects[0].raw], Some(&mended), 0).unwrap().batch;
    assert_eq!(show(&replayed), ["n [text], day date, city text", "[x]|2025-01-31|a/b%"]);
}

#[test]
fn text_that_merely_starts_with_a_bracket_is_not_xml() {
    for text in ["<id>,name\n1,a\n", "<13>Jan  1 00:00:00 host app: <b>x</b>\n"] {
        assert_ne!(Format::detect(&Input::from_bytes("a", text.as_bytes())).unwrap(), Format::Xml);
    }
    assert_eq!(csv("<b>x</b>,1\n<b>y</b>,2\n").rows(), ["<b>x</b>|1", "<b>y</b>|2"]);
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_survives_as_escapes_or_cdata(
        texts in vec(vec(select(&["a", "é", "<", ">", "&", "\"", "\\", "\n", " ", "]]", "</o>", "<!--"][..]), 0..6), 2..5),
    ) {
        let texts: Vec<_> = texts.iter().map(|pieces| format!("x{}x", pieces.concat())).collect();
        let escaped = |text: &String| text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;").replace('\n', "&#10;");
        let row = |text: &String| {
            let cdata = text.replace("]]>", "]]]]><![CDATA[>");
            format!("<o a=\"{0}\"><b>{0}</b><c><![CDATA[{cdata}]]></c></o>\n", escaped(text))
        };
        let rows = xml(format!("<r>{}</r>", texts.iter().map(row).collect::<String>())).rows();
        prop_assert_eq!(rows, texts.iter().map(|text| format!("{text}|{text}|{text}")).collect::<Vec<_>>());
    }
}
