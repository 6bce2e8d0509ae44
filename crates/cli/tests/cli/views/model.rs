//! Whatever happens to its tables, a view that refreshes from changes equals its query.

use super::changes::Changer;
use super::{seeds, with_lake};
use crate::embedded::Asking;

/// A seed takes every second one.
const QUERIES: [&str; 12] = [
    "SELECT g, n + 1 AS next, f FROM t WHERE k <> 2 OR k IS NULL",
    "SELECT t.g, t.d, dims.label FROM t JOIN dims ON t.k = dims.k",
    "SELECT g, count(*) AS c, count(n) AS cn, sum(n) AS sn, sum(d) AS sd, avg(n) AS an, avg(d) AS ad \
     FROM t GROUP BY g",
    "SELECT k, year(day) AS y, min(n) AS low, max(g) AS high, max(f) AS top, min(day) AS since \
     FROM t GROUP BY k, year(day)",
    "SELECT label, count(*) AS c, max(d) AS high, min(f) AS low, sum(n) AS s \
     FROM dims JOIN t USING (k) GROUP BY label",
    "SELECT a.g, count(*) AS c, sum(b.n) AS s FROM t a JOIN t b ON a.k = b.k AND a.id <= b.id GROUP BY a.g",
    "SELECT count(*) AS c, sum(f) AS s, avg(f) AS a, max(n) AS high FROM t WHERE g = 'a'",
    "SELECT g, sum(f) AS s, sum(n) FILTER (WHERE k > 1) AS part FROM t GROUP BY g HAVING count(*) > 1",
    "SELECT a.g, b.n, label FROM t a JOIN t b ON a.k = b.id JOIN dims ON dims.k = b.k",
    "SELECT DISTINCT f, g FROM t",
    "WITH named AS (SELECT k, g FROM t) SELECT k, g FROM named UNION ALL SELECT k, label FROM dims",
    "SELECT count(*) AS c FROM t",
];
/// It reads the view of the third or fourth query.
const ABOVE: [&str; 2] = [
    "SELECT c, count(*) AS n, max(sd) AS high FROM v1 GROUP BY c",
    "SELECT y, sum(low) AS s FROM v1 WHERE high <> 'c' GROUP BY y",
];

#[test]
fn each_incremental_view_always_equals_its_query() {
    let (seeds, rounds) = seeds(0..2, 3);
    for seed in seeds {
        with_lake(seed, async |it| {
            let (mut changer, half) = (Changer::start(it, seed).await, seed as usize % 2);
            let queries = Vec::from_iter(QUERIES.into_iter().skip(half).step_by(2).chain([ABOVE[half]]));
            for (number, query) in queries.iter().enumerate() {
                let (properties, groups) = (changer.properties(), changer.dice.pick(&[0, 10_000]));
                let create = format!(
                    "CREATE MATERIALIZED VIEW v{number} {properties} WITH ('rewrite_groups' = '{groups}') AS {query}"
                );
                changer.run(it, create).await;
            }
            let mut incremental = 0;
            for _ in 0..rounds {
                for _ in 0..2 + changer.dice.below(3) {
                    changer.step(it).await;
                }
                let compacted = changer.dice.below(queries.len());
                let all = "options => map('rewrite-all', 'true')";
                changer.run(it, format!("CALL system.rewrite_data_files('v{compacted}', {all})")).await;
                for (number, query) in queries.iter().enumerate() {
                    let told = it.told(&format!("REFRESH MATERIALIZED VIEW v{number}")).await;
                    changer.log.push(format!("REFRESH MATERIALIZED VIEW v{number}"));
                    let story = format!("seed {seed}: {told}\n{};", changer.log.join(";\n"));
                    assert!(
                        told.contains("refreshed incrementally") || told.contains("up to date"),
                        "{story}"
                    );
                    incremental += usize::from(told.contains("refreshed incrementally"));
                    let stored = it.rows(&format!("SELECT * FROM v{number}")).await;
                    assert_eq!(stored, it.rows(query).await, "{story}");
                }
            }
            assert!(incremental * 2 >= rounds * queries.len(), "seed {seed}: only {incremental} had changes");
            let modes = "SELECT refresh_mode, count(*) FROM system.materialized_view_refreshes GROUP BY 1";
            let wanted = [format!("full {}", queries.len()), format!("incremental {incremental}")];
            assert_eq!(it.rows(modes).await, wanted, "seed {seed}");
        });
    }
}
