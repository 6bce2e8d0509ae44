//! Real flights, summed by day, week and month in New York's time.
//!
//! With `VATN_TEST_YEAR` it builds all of 2013, and otherwise November.

use std::path::PathBuf;

use crate::sandbox::Sandbox;

const LAYERS: &str = "
    SET TIME ZONE 'America/New_York';
    CREATE TABLE by_day (day DATE, carrier STRING, flights BIGINT, miles BIGINT, delay BIGINT)
      PARTITIONED BY (months(day));
    CREATE TABLE by_week (day DATE, carrier STRING, flights BIGINT, miles BIGINT, delay BIGINT);
    CREATE TABLE by_month (day DATE, carrier STRING, flights BIGINT, miles BIGINT, delay BIGINT);
    CREATE JOB daily SCHEDULE '0 2 * * *' AS
      INSERT INTO by_day REPLACE WHERE day = CAST(:window_start AS DATE)
      SELECT CAST(:window_start AS DATE), carrier, count(*), sum(distance), sum(arr_delay) FROM nyc.flights
      WHERE time_hour >= :window_start AND time_hour < :window_end GROUP BY carrier;";

fn roll_up(job: &str, schedule: &str, table: &str) -> String {
    format!(
        "CREATE JOB {job} SCHEDULE '{schedule}' AFTER daily AS
          INSERT INTO {table} REPLACE WHERE day = CAST(:window_start AS DATE)
          SELECT CAST(:window_start AS DATE), carrier, sum(flights), sum(miles), sum(delay) FROM by_day
          WHERE day >= CAST(:window_start AS DATE) AND day < CAST(:window_end AS DATE) GROUP BY carrier;"
    )
}

/// The rebuild goes by the file's own year, month and day, and so by no window or zone.
#[track_caller]
fn assert_equal_to_a_rebuild(sandbox: &Sandbox, [from, to]: [&str; 2]) {
    for (table, period, whole) in
        [("by_day", "day", "week"), ("by_week", "week", "week"), ("by_month", "month", "month")]
    {
        let rebuilt = sandbox.rows(&format!(
            "SELECT CAST(date_trunc('{period}', make_date(year, month, day)) AS DATE), carrier, count(*),
              sum(distance), sum(arr_delay) FROM nyc.flights
            WHERE date_trunc('{whole}', make_date(year, month, day))
              BETWEEN date_trunc('{whole}', DATE '{from}') AND date_sub(DATE '{to}', 1)
            GROUP BY 1, 2 ORDER BY 1, 2"
        ));
        assert_eq!(sandbox.rows(&format!("SELECT * FROM {table} ORDER BY 1, 2")), rebuilt, "{table}");
    }
}

#[test]
#[ignore = "needs VATN_FIXTURES"]
fn correcting_a_day_of_flights_recomputes_that_day_its_week_and_its_month() {
    let (sandbox, fixtures) =
        (Sandbox::new(), std::env::var_os("VATN_FIXTURES").expect("VATN_FIXTURES is not set"));
    let file = PathBuf::from(fixtures).join("data/flights.csv.gz").canonicalize().unwrap();
    sandbox
        .vatn(&[
            "load",
            file.to_str().unwrap(),
            "--table",
            "nyc.flights",
            "--partition-by",
            "months(time_hour)",
        ])
        .succeeded();
    let jobs = [roll_up("weekly", "0 3 * * MON", "by_week"), roll_up("monthly", "0 4 1 * *", "by_month")];
    sandbox.sql(&format!("{LAYERS} {}", jobs.concat())).succeeded();

    // The first and the last week reach beyond the range, so more days are run.
    let is_year = std::env::var_os("VATN_TEST_YEAR").is_some();
    let (range @ [from, to], counts) = match is_year {
        true => (["2013-01-01", "2014-01-01"], [371, 53, 12]),
        false => (["2013-11-01", "2013-12-01"], [35, 5, 1]),
    };
    let runs = sandbox.rows(&format!("RUN JOB daily FROM '{from}' TO '{to}' WITH UPSTREAM, DOWNSTREAM"));
    for (job, windows) in ["daily,", "weekly,", "monthly,"].into_iter().zip(counts) {
        let count = runs.iter().filter(|run| run.starts_with(job) && run.contains(",succeeded,")).count();
        assert_eq!(count, windows, "{job}");
    }
    let totals = sandbox.rows("SELECT sum(flights), sum(miles), sum(delay) FROM by_month");
    assert_eq!(totals, [if is_year { "336776,350217607,2257174" } else { "27268,28639718,12443" }]);
    assert_equal_to_a_rebuild(&sandbox, range);
    let stale = "SET TIME ZONE 'America/New_York';
        SELECT job, CAST(window_start AS DATE) FROM system.stale_runs ORDER BY job";
    assert_eq!(sandbox.rows(stale), [""; 0]);

    // The day has 25 hours, shares its file with a month of others, and its week began in October.
    sandbox
        .sql(
            "UPDATE nyc.flights SET arr_delay = arr_delay + 5 WHERE month = 11 AND day = 3 AND origin = 'JFK';
            DELETE FROM nyc.flights WHERE month = 11 AND day = 3 AND dep_time IS NULL;
            OPTIMIZE nyc.flights",
        )
        .succeeded();
    let outdated = ["daily,2013-11-03", "monthly,2013-11-01", "weekly,2013-10-28"];
    assert_eq!(sandbox.rows(stale), outdated);
    let last = sandbox.rows("SELECT max(commit_number) FROM system.job_runs").concat();
    assert_eq!(sandbox.rows("RUN STALE JOBS").len(), 3);
    let again = format!(
        "SET TIME ZONE 'America/New_York';
        SELECT job, CAST(window_start AS DATE) FROM system.job_runs WHERE commit_number > {last} ORDER BY job"
    );
    assert_eq!(sandbox.rows(&again), outdated);
    assert_eq!(sandbox.rows(stale), [""; 0]);
    assert_equal_to_a_rebuild(&sandbox, range);
}
