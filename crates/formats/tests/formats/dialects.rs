//! The ways that people save one table.

use crate::reading::csv;

const CLEAN: &str = "id,city,fare\n1,Oslo,12.5\n2,Bergen,7.25\n";
const TABLE: [&str; 3] = ["id bigint, city text, fare double", "1|Oslo|12.5", "2|Bergen|7.25"];

#[test]
fn every_usual_way_to_save_a_table_gives_the_same_rows() {
    let saved = [
        CLEAN.to_owned(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', "\u{1}"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r\n", 1),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', ", "),
        CLEAN.replace(',', " | "),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replacen('\n', ",\n", 1),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace('\n', "\n\n"),
        CLEAN.replace('\n', "\n   \n"),
        CLEAN.replace("id,city", " id ,city ").replace("12.5", " 12.5 "),
        format!("\u{feff}{CLEAN}"),
        format!("\n\n{CLEAN}"),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Fares by city\n{CLEAN}"),
        format!("Fares, by city\n\n{}", CLEAN.replace(',', ";")),
        format!("Fares by city,,\n,,\n{CLEAN}"),
        format!("Account:,123\nPeriod:,May\n\n{CLEAN}"),
        format!("# Exported today\n# Source: meters\n{CLEAN}"),
        format!("Place,,Money\n{CLEAN}"),
        format!("{CLEAN},,\n,,\n").replace('\n', "\r\n"),
        "\"id\",\"city\",\"fare\"\n\"1\",\"Oslo\",\"12.5\"\n\"2\",\"Bergen\",\"7.25\"\n".into(),
        "\"id\", \"city\", \"fare\"\n1, \"Oslo\" , 12.5\n2, \"Bergen\", 7.25\n".into(),
        "'id','city','fare'\n1,'Oslo',12.5\n2,'Bergen',7.25\n".into(),
    ];
    for text in saved {
        for size in [1, 1 << 20] {
            let table = csv(&text).chunk_bytes(size).load().map(|(batch, _)| crate::reading::show(&batch));
            assert_eq!(table, Ok(TABLE.map(String::from).to_vec()), "{text:?}");
        }
    }
}

#[test]
fn a_title_is_skipped_above_a_table_of_text_when_a_gap_follows_it() {
    assert_eq!(csv("Airlines,\n,\ncode,name\nSK,SAS\n").table(), ["code text, name text", "SK|SAS"]);
}

#[test]
fn each_file_is_matched_by_its_own_header() {
    let read = csv("id,city\n1,Oslo\n").and("b.csv", "CITY;fare;ID\nBergen;7,25;2\n").and("empty.csv", "");
    assert_eq!(read.table(), ["id bigint, city text, fare double", "1|Oslo|∅", "2|Bergen|7.25"]);
}

#[test]
fn a_quoted_newline_survives_cutting_even_beside_inch_marks() {
    let text = "item,note\n5\" pipe,\"a\nb,\"\"c\"\"\n\"\n6\" pipe,\"\r\n\"\nx,y\"\n";
    for size in 1..text.len() {
        let rows = csv(text).chunk_bytes(size).rows();
        assert_eq!(rows, ["5\" pipe|a\nb,\"c\"\n", "6\" pipe|\r\n", "x|y\""], "{size}");
    }
}

#[test]
fn empty_quotes_are_text_and_an_empty_field_is_null() {
    assert_eq!(csv("a,b,n\n\"\",,\"\"\nx,y,1\n").table(), ["a text, b text, n bigint", "|∅|∅", "x|y|1"]);
}

#[test]
fn backslashes_escape_only_where_doubled_quotes_make_no_sense() {
    assert_eq!(csv("a,b\n1,\"say \\\"hi\\\", \\\\ \\n\"\n").rows(), ["1|say \"hi\", \\ \\n"]);
    assert_eq!(csv("a,b\n\"C:\\\",\"D:\\\\x\"\n").rows(), ["C:\\|D:\\\\x"]);
}

#[test]
fn quotes_are_plain_text_in_tab_separated_files_that_show_it_or_by_option() {
    assert_eq!(csv("id\ttitle\n1\t\"Heroes\" (live)\n").rows(), ["1|\"Heroes\" (live)"]);
    assert_eq!(csv("id,title\n1,\"Heroes\n").option("quote", "").rows(), ["1|\"Heroes"]);
    assert_eq!(csv("id,title\n1,'Tis\n2,'quoted'\n").rows(), ["1|'Tis", "2|'quoted'"]);
}

#[test]
fn text_keeps_its_spaces_unless_asked() {
    let read = csv("id,note\n1, slyly \n2,\" even \"\n");
    assert_eq!(read.rows(), ["1| slyly ", "2| even "]);
    assert_eq!(read.option("trim", "true").rows(), ["1|slyly", "2| even "]);
}

#[test]
fn stray_spaces_and_bare_rows_go_where_the_file_shows_them_to_be_litter() {
    for text in [
        "id ,city \n1,Oslo \n2, Rome\n",
        "id,city\n1 ,Oslo \n2,Rome\n",
        "id,city\n1, \"Oslo\"\n2,Rome \n",
        "id,city\n1,Oslo\n2,Rome\n,\n,\n",
        "Cities,\n,\nid,city\n1,Oslo\n,\n2,Rome\n",
    ] {
        assert_eq!(csv(text).table(), ["id bigint, city text", "1|Oslo", "2|Rome"], "{text}");
    }
    let doubtful = csv("id,city\n1,Oslo \n,\n");
    assert_eq!(doubtful.rows(), ["1|Oslo ", "∅|∅"]);
    let warnings = doubtful.layout().unwrap().warnings().join("\n");
    assert!(warnings.contains("skip_blank_rows => true") && warnings.contains("column city"), "{warnings}");
    assert!(
        doubtful
            .option("trim", "false")
            .option("skip_blank_rows", "false")
            .layout()
            .unwrap()
            .warnings()
            .is_empty()
    );
}

#[test]
fn a_first_row_of_values_is_not_a_header() {
    assert_eq!(csv("1|a|\n2|b|\n").table(), ["column1 bigint, column2 text", "1|a", "2|b"]);
    assert_eq!(csv("1,5;2,5\n3,5;4,25\n").table(), ["column1 double, column2 double", "1.5|2.5", "3.5|4.25"]);
    assert_eq!(csv("land,2020,2021\nNO,5,6\n").table(), ["land text, 2020 bigint, 2021 bigint", "NO|5|6"]);
    assert_eq!(csv("a,b\nc,d\n").option("header", "false").rows(), ["a|b", "c|d"]);
    assert_eq!(csv("0,1\n5,6\n").option("header", "true").table(), ["0 bigint, 1 bigint", "5|6"]);
}

#[test]
fn blank_and_repeated_names_are_made_distinct() {
    let table = csv(",a,A,a_2,,z\n0,1,2,3,4,5\n").table();
    assert_eq!(table[0], "column1 bigint, a bigint, A_3 bigint, a_2 bigint, column5 bigint, z bigint");
}

#[test]
fn rows_of_nulls_are_rows() {
    assert_eq!(csv("a,b\n1,2\n,\n").rows(), ["1|2", "∅|∅"]);
    assert_eq!(csv("a,b\n1,2\n,\n").option("skip_blank_rows", "true").rows(), ["1|2"]);
    assert_eq!(csv("a\r\n\r\n1\r\n\r\n").chunk_bytes(1).rows(), ["∅", "1", "∅"]);
}

#[test]
fn a_header_alone_gives_columns_and_no_rows() {
    assert_eq!(csv("a,b").table(), ["a text, b text"]);
}

#[test]
fn options_override_the_sniffer() {
    let read = csv("x,y\n1,2\na b\n1 2\n").option("skip_rows", "2").option("SEP", " ");
    assert_eq!(read.table(), ["a bigint, b bigint", "1|2"]);
}

#[test]
fn a_wrong_option_is_refused_with_the_way_out() {
    csv(CLEAN).option("delimeter", ";").fails_with(&["no option delimeter", "did you mean delimiter?"]);
    csv(CLEAN).option("delimiter", "||").fails_with(&["one ASCII character"]);
    csv(CLEAN).option("header", "maybe").fails_with(&["true or false"]);
    csv(CLEAN).option("encoding", "klingon").fails_with(&["gb18030"]);
    csv(CLEAN).option("date_format", "dd/mm/yyyy").fails_with(&["MM is the month"]);
    crate::reading::json("{}").option("header", "true").fails_with(&["reading JSON has no option header"]);
}

#[test]
fn a_projection_decodes_only_its_columns_in_its_order() {
    for read in
        [csv(CLEAN), crate::reading::json(r#"{"id":1,"city":"Oslo","fare":12.5}{"id":2,"fare":7.25}"#)]
    {
        let layout = read.layout().unwrap();
        let chunk = layout.chunks().next().unwrap().unwrap();
        let some = layout.decode(&chunk, Some(&[2, 0])).unwrap();
        assert_eq!(crate::reading::show(&some), ["fare double, id bigint", "12.5|1", "7.25|2"]);
        let none = layout.decode(&chunk, Some(&[])).unwrap();
        assert_eq!((none.num_columns(), none.num_rows()), (0, 2));
    }
}
