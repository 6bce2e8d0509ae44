//! Logs: presets, patterns, and records of several lines.

use vatn_formats::{Format, Input};

use crate::reading::{file, input, log};

const ACCESS: &str = concat!(
    r#"203.0.113.7 - ann [10/Oct/2024:13:55:36 -0700] "GET /a?q=\x22b\x22 HTTP/1.1" 200 2326 "-" "curl \"8\"" "10.0.0.1""#,
    "\n",
    r#"::1 - - [10/Oct/2024:20:55:37 +0000] "\x16\x03\x01" 400 -"#,
    "\r\n",
);

#[test]
fn access_logs_are_recognised_in_the_combined_and_the_common_format() {
    let expected = [
        "client text, ident text, user_name text, time instant, method text, path text, protocol text, \
         status int32, bytes bigint, referer text, user_agent text, extra text",
        r#"203.0.113.7|∅|ann|2024-10-10 20:55:36|GET|/a?q="b"|HTTP/1.1|200|2326|∅|curl "8"|"10.0.0.1""#,
        r"::1|∅|∅|2024-10-10 20:55:37|∅|\x16\x03\x01|∅|400|∅|∅|∅|∅",
    ];
    assert_eq!(file("stdin", ACCESS).and("empty.log", "").table(), expected);
    assert_eq!(log(ACCESS).option("format", "Apache").row_by_row().table(), expected);
    log(format!("{ACCESS}{}\n", &ACCESS[..96]))
        .fails_with(&["a.log, line 3", "does not match the preset access"]);
}

#[test]
fn error_logs_keep_the_lines_that_continue_a_message() {
    let nginx = "2024/10/10 13:55:36 [error] 12#13: *7 PHP Fatal\nStack trace:\n#0 main\n2024/10/10 13:55:37 [notice] 1#1: start\n";
    assert_eq!(
        log(nginx).option("preset", "nginx").option("time_zone", "+02:00").row_by_row().rows(),
        [
            "2024-10-10 11:55:36|error|12|13|7|PHP Fatal\nStack trace:\n#0 main",
            "2024-10-10 11:55:37|notice|1|1|∅|start"
        ]
    );
    let apache = "[Thu Oct 10 13:55:36.123456 2024] [core:error] [pid 35:tid 43] [client 192.0.2.1:80] AH00124: loop\n\
                  [Tue Oct  1 01:02:03 2024] [warn] old\n";
    assert_eq!(
        log(apache).rows(),
        [
            "2024-10-10 13:55:36.123456|core|error|35|43|192.0.2.1:80|AH00124: loop",
            "2024-10-01 01:02:03|∅|warn|∅|∅|∅|old"
        ]
    );
}

#[test]
fn syslog_is_read_in_both_standards() {
    let text = concat!(
        "<165>1 2024-10-11T22:14:15.003Z web app - ID47 [a@1 b=\"\\\"]\"][c@2] \u{feff}hello\n",
        "<34>1 - - - - - -\n",
        "<34>Oct  1 22:14:15 db su: failed: twice\n",
        "2024-10-11T22:14:15+02:00 db sshd[007]: in\n",
    );
    let rows = [
        r#"2024-10-11 22:14:15.003|20|5|web|app|∅|ID47|[a@1 b="\"]"][c@2]|hello"#,
        "∅|4|2|∅|∅|∅|∅|∅|∅",
        "2023-10-01 22:14:15|4|2|db|su|∅|∅|∅|failed: twice",
        "2024-10-11 20:14:15|∅|∅|db|sshd|007|∅|∅|in",
    ];
    assert_eq!(log(text).option("year", "2023").rows(), rows);
    log(text).fails_with(&["line 3", "year => "]);
    log(text).option("preset", "rfc5424").fails_with(&["line 3", "rfc5424"]);
}

#[test]
fn a_line_with_no_year_is_not_later_than_its_file() {
    let text = "Feb 29 00:00:00 a b: c\nDec 31 23:59:59 a b: c\nJan  1 00:00:01 a b: c\n";
    let new_year_2026 = Some(1_767_225_601_000_000);
    let rows =
        input(Input { modified: new_year_2026, ..Input::from_bytes("messages", text.as_bytes()) }).rows();
    assert_eq!(
        rows.iter().map(|row| &row[..10]).collect::<Vec<_>>(),
        ["2024-02-29", "2025-12-31", "2026-01-01"]
    );
}

#[test]
fn logfmt_and_json_take_their_columns_from_their_keys() {
    let read = log("at=info n=1 msg=\"a \\\"b\\\"\"\n\nat=warn n=2.5 msg= retry\n");
    assert_eq!(
        read.row_by_row().table(),
        ["at text, n double, msg text, retry boolean", "info|1.0|a \"b\"|∅", "warn|2.5|∅|true"]
    );
    log("a=1 b=2\njust words\n").fails_with(&["line 2", "logfmt"]);
    log("a=1 b=2\na=\"open\n").fails_with(&["line 2", "not closed"]);
    assert_eq!(log("{\"at\":\"info\",\"n\":1}\n").table(), ["at text, n bigint", "info|1"]);
}

const JAVA: &str = "2024-10-10 13:55:36,120 007 ERROR boom\r\njava.lang.Error: 1\r\n\tat A.b\r\n\r\n2024-10-10 13:55:37,000 8 INFO ok\r\n";
const PATTERN: &str = r"^(?P<time>\S+ \S+) (?P<job>\d+) (?P<level>[A-Z]+) (?P<message>.*)";

#[test]
fn a_pattern_gives_a_typed_column_for_each_named_group() {
    let read = log(JAVA).option("pattern", PATTERN);
    read.fails_with(&["a.log, line 2", "does not match the pattern", "multiline => true"]);
    let rows = [
        "2024-10-10 13:55:36.12|007|ERROR|boom\njava.lang.Error: 1\n\tat A.b",
        "2024-10-10 13:55:37|8|INFO|ok",
    ];
    for read in [read.clone().option("multiline", "true"), read.option("record_start", r"\d{4}-")] {
        assert_eq!(read.table()[0], "time local, job text, level text, message text");
        assert_eq!(read.clone().row_by_row().rows(), rows);
        assert_eq!(
            read.option("types", "JOB int, time TIMESTAMP").table()[0],
            "time instant, JOB int32, level text, message text"
        );
    }
    let apart = log("1 a\n b\n2 c\n").option("pattern", r"(?s)^(?P<n>\d) (?P<m>[^\n]*)\n?(?P<trace>.*)");
    assert_eq!(apart.option("multiline", "true").rows(), ["1|a| b", "2|c|∅"]);
}

#[test]
fn a_record_that_starts_well_but_does_not_match_is_rejected_whole() {
    let read = log(format!("\tat lost\n2024-10-10 oops\n\tat B\n{JAVA}")).option("pattern", PATTERN);
    let (batch, rejects, _) = read.option("record_start", r"\d{4}-").quarantine().sift().unwrap();
    let raw: Vec<_> = rejects.iter().map(|reject| &reject.raw[..]).collect();
    assert_eq!((batch.num_rows(), raw), (2, vec![&b"\tat lost"[..], b"2024-10-10 oops\n\tat B"]));
}

#[test]
fn what_cannot_be_a_logs_layout_is_refused() {
    log(JAVA).fails_with(&["a.log is not in the layout of any preset", "pattern =>"]);
    log("2024-10-10T13:55:36Z INFO starting: now\n").fails_with(&["any preset"]);
    log(ACCESS.replace('\n', "\r")).fails_with(&["end in CR alone"]);
    log(JAVA).option("preset", "ngnix").fails_with(&["did you mean nginx"]);
    log(JAVA).option("pattern", "(a").fails_with(&["not a valid regular expression", "unclosed group"]);
    log(JAVA).option("pattern", "(a)").fails_with(&["no named group"]);
    log(JAVA).option("pattern", PATTERN).option("preset", "syslog").fails_with(&["not both"]);
    log(ACCESS).option("multiline", "true").fails_with(&["no records of several lines"]);
    log(ACCESS)
        .option("types", "statu INT")
        .fails_with(&["statu, which is not a column", "did you mean status"]);
    log(ACCESS).option("types", "status NUMBERS").fails_with(&["not a name and a type"]);
    assert_eq!(Format::detect(&Input::from_bytes("a.log", &b"a=1,b=2\n3,4\n"[..])).unwrap(), Format::Csv);
}
