//! `vatn apply`, as a process. `tests/sql/apply` has what it does to each kind of definition.

use crate::sandbox::{Run, Sandbox, files_under};
use crate::serve::Serving;

const TABLES: &str = "CREATE DATABASE shop;\nCREATE TABLE shop.orders (id INT, note STRING);\n";
const VIEW: &str = "-- Read before its table is.\nUSE shop;\nCREATE VIEW ids AS\n  SELECT id FROM orders;\n";

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("defs/z/tables.sql", TABLES);
    sandbox.write("defs/a.SQL", VIEW);
    sandbox.write("defs/README.md", "Not SQL.");
    sandbox.write("defs/.old/tables.sql", "Not SQL either.");
    sandbox
}

fn apply(sandbox: &Sandbox, flags: &[&str]) -> Run {
    sandbox.vatn(&[&["apply", "defs", "--format", "csv"], flags].concat())
}

fn plan(run: &Run) -> Vec<&str> {
    run.stdout.lines().skip(1).collect()
}

const CREATED: [&str; 3] = [
    "create,namespace,shop,z/tables.sql:1,",
    "create,table,shop.orders,z/tables.sql:2,",
    "create,view,shop.ids,a.SQL:3,",
];

#[test]
fn the_plan_comes_first_and_a_second_run_changes_nothing() {
    let sandbox = project();
    assert_eq!(plan(&apply(&sandbox, &["--dry-run"]).succeeded()), CREATED);
    assert_eq!(plan(&apply(&sandbox, &[]).failed(&["no terminal", "--yes"])), CREATED);
    assert_eq!(sandbox.rows("SHOW DATABASES"), ["default"]);
    assert_eq!(plan(&apply(&sandbox, &["--yes"]).succeeded()), CREATED);
    assert_eq!(sandbox.rows("INSERT INTO shop.orders VALUES (1, 'a'); SELECT * FROM shop.ids"), ["1"]);

    // As Windows saves it.
    sandbox.write("defs/a.SQL", format!("\u{feff}{}", VIEW.replace('\n', "\r\n")));
    let files = files_under(&sandbox.path("lake/warehouse"));
    let again = apply(&sandbox, &[]).succeeded();
    assert_eq!(plan(&again), CREATED.map(|line| line.replace("create,", "unchanged,")));
    assert!(again.stderr.contains("Nothing to change"), "{}", again.stderr);
    assert_eq!(files_under(&sandbox.path("lake/warehouse")), files);
}

#[test]
fn data_is_dropped_only_when_the_flags_say_so() {
    let sandbox = project();
    apply(&sandbox, &["--yes"]).succeeded();
    sandbox.sql("INSERT INTO shop.orders VALUES (1, 'a')").succeeded();
    sandbox.write("defs/z/tables.sql", TABLES.replace(", note STRING", ""));
    apply(&sandbox, &["--yes", "--prune"]).failed(&["z/tables.sql, line 2", "note", "--allow-data-loss"]);
    assert_eq!(sandbox.rows("SELECT * FROM shop.orders"), ["1,a"]);
    apply(&sandbox, &["--yes", "--allow-data-loss"]).succeeded();

    sandbox.write("defs/z/tables.sql", "CREATE DATABASE shop");
    sandbox.write("defs/a.SQL", "");
    for flag in ["--allow-data-loss", "--prune"] {
        apply(&sandbox, &["--yes", flag]).succeeded();
        assert_eq!(sandbox.rows("SELECT * FROM shop.orders"), ["1"]);
    }
    sandbox.sql("SELECT * FROM shop.ids").failed(&["does not exist"]);
    apply(&sandbox, &["--yes", "--prune", "--allow-data-loss"]).succeeded();
    sandbox.sql("SELECT * FROM shop.orders").failed(&["does not exist"]);
}

#[test]
fn a_fault_names_its_file_and_line_and_nothing_is_applied() {
    let sandbox = project();
    for (text, parts) in [
        (&b"\n\nCREATE TABLE t (a INT,,)"[..], ["b/bad.sql, line 3", "line 3"]),
        (&b"\nCREATE VIEW v AS SELECT absent FROM shop.orders"[..], ["b/bad.sql, line 2", "absent"]),
        (&b"DROP TABLE shop.orders"[..], ["b/bad.sql, line 1", "DROP is not a definition"]),
        (&b"CREATE DATABASE Shop"[..], ["b/bad.sql:1", "defined twice"]),
        (&b"\n-- Troms\xf8"[..], ["bad.sql", "line 2 is not UTF-8"]),
    ] {
        sandbox.write("defs/b/bad.sql", text);
        apply(&sandbox, &["--yes"]).failed(&parts);
    }
    assert_eq!(sandbox.rows("SHOW DATABASES"), ["default"]);
    sandbox.vatn(&["apply", "absent"]).failed(&["cannot read absent"]);
    sandbox.vatn(&["apply", "defs/a.SQL"]).failed(&["is a file"]);
    sandbox.vatn(&["apply", "tmp"]).failed(&["no .sql file"]);
    apply(&sandbox, &["--yes", "--dry-run"]).ended(2, &["--dry-run"]);
}

#[test]
fn a_server_takes_the_files_and_the_secrets_of_the_client_and_shows_no_secret() {
    let sandbox = project();
    sandbox.write("defs/users.sql", "CREATE USER ana PASSWORD '${ANA_PASSWORD}'");
    let server = Serving::start(&sandbox, &[]);
    let command = || server.command(&["apply", "defs", "--yes", "--format", "csv"]);
    Run::of(&mut command()).failed(&["users.sql, line 1", "ANA_PASSWORD is not set"]);
    for (password, action) in [
        ("it's a long secret", "create"),
        ("it's a long secret", "unchanged"),
        ("another long secret", "change"),
    ] {
        let run = Run::of(command().env("ANA_PASSWORD", password)).succeeded();
        assert!(run.stdout.contains(&format!("{action},user,ana,")), "{}", run.stdout);
        assert!(!format!("{run:?}").contains("long secret"), "{run:?}");
    }
    assert_eq!(server.csv("SELECT count(*) AS n FROM shop.ids"), "n\n0\n");
    for table in ["audit", "queries", "applied"] {
        assert!(!server.csv(&format!("SELECT * FROM system.{table}")).contains("long secret"), "{table}");
    }
    assert!(!sandbox.path("lake").exists());
}
