//! `vatn demo`.

use crate::sandbox::{Sandbox, files_under, metric};
use crate::serve::Serving;

const TOTALS: &str = "SELECT count(*), count(DISTINCT order_id), sum(order_amount) FROM demo.orders";

#[test]
fn the_demo_runs_twice_and_builds_the_same_lake() {
    let sandbox = Sandbox::new();
    let tour = sandbox.vatn(&["demo"]).succeeded().stdout;
    let totals = sandbox.rows(TOTALS);
    let counts: Vec<u32> = totals[0].split(',').take(2).map(|count| count.parse().unwrap()).collect();
    assert!(counts[0] > 20_000 && counts[0] == counts[1], "{totals:?}");

    let first_week = &sandbox.rows("SELECT count(*) FROM demo.orders WHERE dt <= '2025-01-07'")[0];
    for shown in [
        "vatn> CREATE TABLE demo.orders".to_owned(),
        format!("{first_week} | 2025-01-07 |"),
        // Two orders arrive later in the tour.
        format!("{} | 2025-01-14 |", counts[0] - 2),
        "| late-1   | completed    | NULL |".to_owned(),
        "error: the check positive on demo.orders refused the commit".to_owned(),
        "| demo.orders  | order_amount  | spent         |".to_owned(),
        "vatn sql".to_owned(),
    ] {
        assert!(tour.contains(&shown), "expected {shown:?} in:\n{tour}");
    }
    let masked = tour.split_once("--user demo_analyst>").unwrap().1.split_once("DROP USER").unwrap().0;
    assert!(masked.contains("Rider ") && masked.contains("***") && !masked.contains("+999-555-"), "{masked}");
    assert_eq!(sandbox.rows("SELECT name FROM system.users"), ["admin"]);
    assert_eq!(metric(&tour, "files_read"), 1);
    assert!(files_under(&sandbox.path("tmp")).is_empty());

    let strays = "SELECT count(*) FROM demo.orders o
        LEFT JOIN demo.riders r ON o.rider_id = r.rider_id LEFT JOIN demo.drivers d ON o.driver_id = d.driver_id
        WHERE order_id <> 'late-1'
          AND (r.phone IS NULL OR (d.driver_id IS NULL) <> (order_status = 'no_driver') OR d.city_id <> o.city_id)";
    assert_eq!(sandbox.rows(strays), ["0"]);
    let operations = "SELECT operation FROM demo.orders.snapshots ORDER BY committed_at";
    assert_eq!(sandbox.rows(operations), ["replace", "append"]);

    // Each good line of the log is one update, and the bad update leaves its order as it was.
    let piped = "SELECT count(*), count(DISTINCT order_id), max(order_status) FILTER (WHERE order_id = 'n0200'),
        count_if(order_status = 'completed')
          + count_if(order_status IN ('accepted', 'completed')) + count_if(order_status = 'cancelled') + count(*)
          + (SELECT count(*) FROM demo.live_orders_rejects) - (SELECT count(*) FROM demo.web_log WHERE status < 500)
        FROM demo.live_orders";
    assert_eq!(sandbox.rows(piped), ["360,360,accepted,0"]);
    assert!(tour.contains("ask the driver"), "{tour}");
    assert_eq!(sandbox.rows("SELECT count(*) FROM system.pipes"), ["0"]);

    // An interrupted demo leaves a pipe, which the next knows by its comment.
    let pipe = "CREATE PIPE demo_web_log INTO demo.web_log FROM HTTP";
    sandbox.sql(pipe).succeeded();
    sandbox.vatn(&["demo"]).failed(&["the pipe demo_web_log"]);
    sandbox
        .sql("ALTER PIPE demo_web_log SET ('comment' = 'vatn.demo'); CREATE TABLE demo.mine AS SELECT 7 AS n")
        .succeeded();
    sandbox.vatn(&["demo"]).succeeded();
    assert_eq!(sandbox.rows(TOTALS), totals);
    assert_eq!(sandbox.rows("SELECT n FROM demo.mine"), ["7"]);
    the_layers_follow_the_orders_and_the_endpoint_serves_the_mart(&sandbox);
}

fn the_layers_follow_the_orders_and_the_endpoint_serves_the_mart(sandbox: &Sandbox) {
    // The late order has cost one more run of each layer.
    let runs = "SELECT job, state, count(*) FROM system.job_runs GROUP BY 1, 2 ORDER BY 1";
    let expected = ["demo_city_days,succeeded,8", "demo_city_weeks,succeeded,2", "demo_rides,succeeded,8"];
    assert_eq!(sandbox.rows(runs), expected);
    assert_eq!(sandbox.rows("SELECT count(*) FROM system.stale_runs"), ["0"]);
    let impact = sandbox.sql("SELECT name FROM impact('demo.rides')").succeeded();
    assert!(
        impact.stdout.contains("demo.by_vehicle") && !impact.stderr.contains("warning"),
        "{}",
        impact.stderr
    );
    assert_eq!(sandbox.rows("SELECT last_refresh_mode FROM system.materialized_views"), ["incremental"]);

    let from_orders = |column: &str| {
        sandbox.rows(&format!(
            "SELECT d.{column}, count(*), sum(order_amount) FROM demo.orders JOIN demo.drivers d USING (driver_id)
             WHERE order_status = 'completed' AND dt BETWEEN '2025-01-06' AND '2025-01-12' GROUP BY 1 ORDER BY 3 DESC"
        ))
    };
    assert_eq!(sandbox.rows("SELECT * FROM demo.by_vehicle ORDER BY revenue DESC"), from_orders("vehicle"));
    let cities = from_orders("city");
    assert_eq!(cities.len(), 6);

    std::fs::rename(sandbox.path("lake"), sandbox.path("served")).unwrap();
    let mut server = Serving::start(sandbox, &[]);
    let answer = server.get("/api/v1/endpoints/demo_top_cities?week=2025-01-06&_format=csv");
    let without_best_day = answer.lines().skip(1).map(|line| line.rsplit_once(',').unwrap().0);
    assert_eq!(Vec::from_iter(without_best_day), cities);
    server.stop("TERM");
}

#[test]
fn the_served_demo_signs_its_link_in_and_the_next_demo_clears_what_it_added() {
    let sandbox = Sandbox::new();
    let mut server = Serving::demo(&sandbox);
    let added =
        "SELECT (SELECT count(*) FROM system.users) AS users, (SELECT count(*) FROM system.pipes) AS pipes,
        (SELECT count(*) FROM system.tables WHERE name = 'top_riders') AS tables";
    assert_eq!(server.csv(added), "users,pipes,tables\n3,2,1\n");
    server.csv("DROP USER demo_engineer; CREATE USER demo_engineer");
    server.stop("INT");

    std::fs::rename(sandbox.path("served"), sandbox.path("lake")).unwrap();
    sandbox.vatn(&["demo", "--serve"]).failed(&["the user demo_engineer"]);
    sandbox.vatn(&["demo"]).succeeded();
    assert_eq!(sandbox.rows(added), ["2,0,0"]);
}

#[test]
fn the_demo_touches_nothing_if_one_of_its_names_is_a_users_table() {
    let sandbox = Sandbox::new();
    let create = "CREATE DATABASE Demo;
        CREATE TABLE Demo.orders TBLPROPERTIES ('vatn.demo' = 'true') AS SELECT 1 AS n;
        CREATE TABLE Demo.Riders AS SELECT 2 AS n";
    sandbox.sql(create).succeeded();
    sandbox.vatn(&["demo"]).failed(&["demo.riders", "hint: ", "--lake"]);
    sandbox.sql("CREATE JOB Demo_Rides AS SELECT 1").succeeded();
    sandbox.vatn(&["demo"]).failed(&["the job demo_rides"]);
    assert_eq!(sandbox.rows("SELECT o.n, r.n AS m FROM demo.orders o, demo.riders r"), ["1,2"]);
}
