//! Following logs, one case at a time.

use vatn_cli::block_on;
use vatn_formats::Compression;

use super::{Bench, packed};

/// Each line is a row of one column.
pub(super) const LINES: &str =
    "'format' = 'log', 'pattern' = '^(?P<line>.+)$', 'all_text' = 'true', 'settle' = '0'";

#[test]
fn a_log_that_rotates_twice_and_is_compressed_while_nothing_watches_is_read_once() {
    block_on(|| async {
        let mut bench = Bench::with_pipe("app.log", LINES).await;
        bench.append("app.log", "a\n");
        bench.append("other.log", "x\n");
        assert_eq!(bench.run().await, ["a"]);
        bench.append("app.log", "b");
        bench.append("app.log.2.gz", packed(Compression::Gzip, &bench.read("app.log")));
        bench.remove("app.log");
        bench.append("app.log.1", "c\n");
        bench.append("app.log", "d\n");
        assert_eq!(bench.run().await, ["a", "b", "c", "d"]);
        bench.rename("app.log.2.gz", "app.log.3.gz");
        std::os::unix::fs::symlink("app.log", bench.path("app.log.0")).unwrap();
        assert_eq!(bench.run().await, ["a", "b", "c", "d"]);
    })
    .unwrap();
}

#[test]
fn a_truncated_log_is_new_even_when_it_starts_alike_and_has_outgrown_the_old() {
    block_on(|| async {
        let mut bench = Bench::with_pipe("", LINES).await;
        let banner = "x".repeat(5_000);
        for text in ["a\n", "b\n", "c\nd\n"] {
            bench.truncate("app.log");
            bench.append("app.log", format!("{banner}\n{text}"));
            bench.run().await;
        }
        assert_eq!(bench.rows("SELECT substr(line, 1, 1) FROM t").await, ["a", "b", "c", "d", "x", "x", "x"]);
    })
    .unwrap();
}

#[test]
fn logs_with_the_same_lines_are_each_read_and_a_copy_is_not() {
    block_on(|| async {
        let mut bench = Bench::with_pipe("", LINES).await;
        for name in ["a.log", "b.log", "a-old.log"] {
            bench.append(name, "started\n");
        }
        assert_eq!(bench.run().await, ["started", "started"]);
        // What is written between the copy and the truncation is in neither file afterwards.
        bench.append("a.log", "late\n");
        bench.run().await;
        bench.truncate("a.log");
        assert_eq!(bench.run().await, ["late", "started", "started"]);
        // This one only looked like a copy.
        bench.append("b-2.log", "started\n");
        bench.run().await;
        bench.append("b-2.log", "own\n");
        assert_eq!(bench.run().await, ["late", "own", "started", "started", "started"]);
    })
    .unwrap();
}

#[test]
fn a_last_line_or_record_waits_until_it_is_whole() {
    block_on(|| async {
        let options = "'format' = 'log', 'pattern' = '^(?P<level>[A-Z]+) (?P<message>.*)', 'multiline' = 'true', \
            'settle' = '1 minute'";
        let mut bench = Bench::with_pipe("", options).await;
        bench.append("app.log", "INFO up\nERROR down\n  at a\n  at");
        assert_eq!(bench.run().await, ["INFO up"]);
        assert!(bench.session.take_warnings().concat().contains("app.log is not whole yet"));
        // Half a line may be one more of the record.
        bench.pass_seconds(60);
        assert_eq!(bench.run().await, ["INFO up"]);
        bench.append("app.log", " b\n");
        bench.pass_seconds(60);
        assert_eq!(bench.run().await, ["ERROR down\n  at a\n  at b", "INFO up"]);
        bench.append("app.log", "WARN cut sh");
        bench.pass_seconds(3_599);
        assert_eq!(bench.run().await.len(), 2);
        bench.pass_seconds(1);
        assert_eq!(bench.run().await[2], "WARN cut sh");
    })
    .unwrap();
}

#[test]
fn a_followed_csv_file_keeps_its_header_and_counts_its_lines() {
    block_on(|| async {
        let mut bench =
            Bench::with_pipe("*.csv", "'format' = 'csv', 'follow' = 'true', 'settle' = '0'").await;
        bench.append("a.csv", "\u{feff}id;note\n");
        bench.run().await;
        bench.append("a.csv", "1;one\n2;\"two\n");
        assert_eq!(bench.run().await, ["1 one"]);
        bench.append("a.csv", "lines\"\nthree;3\n");
        bench.rename("a.csv", "a.csv.1");
        bench.append("a.csv", "note;id\nfour;4\n");
        assert_eq!(bench.run().await, ["1 one", "2 two\nlines", "4 four"]);
        assert_eq!(bench.rows("SELECT place, CAST(raw AS STRING) FROM t_rejects").await, ["line 5 three;3"]);
    })
    .unwrap();
}

#[test]
fn what_cannot_be_read_is_rejected_once_and_holds_nothing_up() {
    block_on(|| async {
        let mut bench = Bench::with_pipe("", &format!("{LINES}, 'max_record_size' = '100'")).await;
        let whole = packed(Compression::Gzip, b"lost\n");
        bench.append("cut.log.gz", &whole[..whole.len() - 12]);
        bench.append("utf16.log", b"\xff\xfea\0\n\0");
        bench.append("app.log", format!("a\n{}", "x".repeat(5 << 20)));
        assert_eq!(bench.run().await, ["a"]);
        bench.append("app.log", "\nb\n");
        bench.append("utf16.log", b"b\0\n\0");
        assert_eq!(bench.run().await, ["a", "b"]);
        let rejects = bench.rows("SELECT substring_index(source, '/', -1), place FROM t_rejects").await;
        assert_eq!(rejects, ["app.log line 2", "cut.log.gz the whole file", "utf16.log the whole file"]);
    })
    .unwrap();
}

#[test]
fn a_pipe_can_start_at_the_end_of_its_logs() {
    block_on(|| async {
        let mut bench = Bench::with_pipe("", LINES).await;
        bench.append("app.log", "old\nne");
        bench.rows("ALTER PIPE p RESET TO LATEST").await;
        bench.append("app.log", "w\n");
        assert_eq!(bench.run().await, ["new"]);
    })
    .unwrap();
}
