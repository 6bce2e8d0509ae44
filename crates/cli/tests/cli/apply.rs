//! `vatn apply`, as a process. `tests/sql/apply` has what it does to each kind of definition.

use std::collections::BTreeSet;

use crate::sandbox::{Run, Sandbox, crate_folder, files_under};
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

/// `tests/sql/apply/project` has one of each, in no helpful order. Each `100` in it marks something to change.
#[test]
fn every_kind_of_definition_is_created_changed_and_dropped() {
    let (sandbox, project) = (Sandbox::new(), crate_folder().join("tests/sql/apply/project"));
    let copy = |edit: &dyn Fn(String) -> String| {
        for file in files_under(&project) {
            let name = file.strip_prefix(&project).unwrap().display();
            sandbox.write(&format!("defs/{name}"), edit(std::fs::read_to_string(&file).unwrap()));
        }
    };
    // The kinds of all in the plan that has this action, after which there must be nothing left to do.
    let kinds = |action: &str, flags: &[&str]| {
        let mut command = sandbox.command(&[&["apply", "defs", "--yes", "--format", "csv"], flags].concat());
        command.env("COLD", sandbox.path("cold"));
        let (run, again) = (Run::of(&mut command).succeeded(), Run::of(&mut command).succeeded());
        assert!(again.stderr.contains("Nothing to change"), "{}", again.stdout);
        let kinds = plan(&run).into_iter().filter_map(|line| line.strip_prefix(action)?.split(',').nth(1));
        Vec::from_iter(BTreeSet::from_iter(kinds)).join(", ")
    };
    let all = "alert, alert channel, check, classification, endpoint, function, grant, job, job group, \
        materialized view, namespace, pipe, role, row policy, scaling rule, storage, table, tiering rule, user, \
        view, volume";
    copy(&|text| text);
    assert_eq!(kinds("create", &[]), all);
    let work = "INSERT INTO ods.orders VALUES (1, 7, 2.50, '555', TIMESTAMP '2025-01-01 12:00:00');
        RUN JOB daily FROM '2025-01-01' TO '2025-01-02'; RUN PIPE copy_ids; REFRESH MATERIALIZED VIEW mart.by_city";
    let results = "SELECT (SELECT max(total) FROM mart.days), (SELECT max(total) FROM mart.by_city),
        (SELECT count(*) FROM mart.ids), mart.gross(1)";
    sandbox.sql(work).succeeded();
    assert_eq!(sandbox.rows(results), ["250.00,2.50,1,101.00"]);
    assert_eq!(kinds("change", &[]), "");

    copy(&|text| text.replace("100", "20").replace("L1", "L2"));
    let fixed = ["classification, ", "grant, ", ", volume"]
        .iter()
        .fold(all.to_owned(), |all, kind| all.replace(kind, ""));
    assert_eq!(kinds("change", &[]), fixed.replace("storage", "setting, storage"));
    sandbox.sql("RUN JOB daily FROM '2025-01-01' TO '2025-01-02'; RUN PIPE copy_ids").succeeded();
    assert_eq!(sandbox.rows(results), ["50.00,2.50,1,21.00"]);

    copy(&|_| String::new());
    sandbox.write("defs/last.sql", "CREATE TABLE last (a INT)");
    // The namespaces hold the tables that the pipes made for their rejects.
    let flags = ["--prune", "--allow-data-loss"];
    assert_eq!(kinds("drop", &flags), all.replace("namespace, ", ""));
    sandbox.sql("DROP TABLE ods.orders_rejects; DROP TABLE IF EXISTS mart.ids_rejects").succeeded();
    assert_eq!(kinds("drop", &flags), "namespace");
    assert_eq!(sandbox.rows("SELECT name FROM system.applied"), ["default.last"]);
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
    sandbox.sql("SELECT * FROM shop.ids").failed(&["there is no table"]);
    apply(&sandbox, &["--yes", "--prune", "--allow-data-loss"]).succeeded();
    sandbox.sql("SELECT * FROM shop.orders").failed(&["there is no table"]);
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
