//! Random changes and maintenance, against what each day's run has read.

use std::collections::BTreeSet;

use vatn_cli::block_on;
use vatn_engine::Session;

use super::script;
use crate::embedded::{Dice, open};

const DAYS: usize = 5;
const STEPS: usize = 7;

/// A table's partitioning and properties, and how a job finds its window in it.
const LAYOUTS: [(&str, &str); 3] = [
    ("PARTITIONED BY (days(at))", "at >= :window_start AND at < :window_end"),
    ("TBLPROPERTIES ('format-version' = '3')", "CAST(at AS DATE) = CAST(:window_start AS DATE)"),
    (
        "PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('write.update.mode' = 'copy-on-write')",
        "date_format(at, 'yyyyMMdd') = date_format(:window_start, 'yyyyMMdd')",
    ),
];

fn time(dice: &Dice) -> String {
    format!(
        "TIMESTAMP '2025-01-0{} {}'",
        1 + dice.below(DAYS),
        dice.pick(&["00:00:00", "12:00:00", "23:59:59"])
    )
}

fn change(dice: &Dice, id: usize) -> String {
    let some = format!("id % 5 = {}", dice.below(5));
    match dice.below(8) {
        0 | 1 => format!("INSERT INTO raw VALUES ({id}, {}, {}, 'late')", time(dice), dice.below(3)),
        2 => format!("UPDATE raw SET v = {} WHERE {some}", dice.below(3)),
        3 => format!("UPDATE raw SET at = {} WHERE id = {}", time(dice), dice.below(10)),
        4 => format!("UPDATE raw SET note = 'seen' WHERE {some}"),
        5 => format!("DELETE FROM raw WHERE id = {}", dice.below(id)),
        6 => "INSERT OVERWRITE raw SELECT * FROM raw".to_owned(),
        _ => {
            "CALL system.rewrite_data_files(table => 'raw', options => map('rewrite-all', 'true'))".to_owned()
        }
    }
}

/// For each day, the values that its run would read.
async fn inputs(session: &mut Session) -> Vec<Vec<String>> {
    let all = script(session, "SELECT day(at), at, v FROM raw WHERE v > 0").await;
    let of = |day: usize| all.iter().filter(|row| row.starts_with(&format!("{day} "))).cloned().collect();
    (1..=DAYS).map(of).collect()
}

async fn run(seed: u64) -> usize {
    let (folder, dice) = (tempfile::tempdir().unwrap(), Dice::new(seed));
    let (_lake, mut admin) = open(folder.path(), seed, None).await;
    let (layout, window) = LAYOUTS[seed as usize % LAYOUTS.len()];
    let first =
        Vec::from_iter((0..10).map(|id| format!("({id}, {}, {}, '')", time(&dice), id % 3))).join(", ");
    let mut story = format!(
        "CREATE TABLE raw (id INT, at TIMESTAMP, v INT, note STRING) {layout};
        INSERT INTO raw VALUES {first};
        CREATE TABLE days (day DATE, total BIGINT);
        CREATE JOB daily SCHEDULE '@daily' AS INSERT INTO days REPLACE WHERE day = CAST(:window_start AS DATE)
          SELECT CAST(at AS DATE), sum(v) FROM raw WHERE {window} AND v > 0 GROUP BY 1;
        RUN JOB daily FROM '2025-01-01' TO '2025-01-0{}';\n",
        DAYS + 1
    );
    script(&mut admin, &story).await;
    // A day that was stale when its snapshot expired may stay so, even if the change is then undone.
    let (mut read, mut unknown, mut found) = (inputs(&mut admin).await, BTreeSet::new(), 0);
    for step in 1..=STEPS {
        let expires = dice.below(5) == 0;
        let mut sql = change(&dice, 10 + step);
        if expires {
            sql += "; CALL system.expire_snapshots(table => 'raw', older_than => TIMESTAMP '2100-01-01 00:00:00')";
        }
        story += &format!("{sql};\n");
        script(&mut admin, &sql).await;
        let now = inputs(&mut admin).await;
        let outdated: BTreeSet<_> =
            (0..DAYS).filter(|day| now[*day] != read[*day]).map(|day| (day + 1).to_string()).collect();
        if expires {
            unknown.extend(outdated.iter().cloned());
        }
        let listed = script(&mut admin, "SELECT day(window_start) FROM system.stale_runs").await;
        let listed: BTreeSet<_> =
            listed.into_iter().filter(|day| outdated.contains(day) || !unknown.contains(day)).collect();
        assert_eq!(listed, outdated, "seed {seed}:\n{story}");
        found += listed.len();
        if step == STEPS || dice.below(6) == 0 {
            story += "RUN STALE JOBS;\n";
            let kept = script(&mut admin, "RUN STALE JOBS; SELECT * FROM days").await;
            let rebuilt = "SELECT CAST(at AS DATE), sum(v) FROM raw WHERE v > 0 GROUP BY 1";
            assert_eq!(kept, script(&mut admin, rebuilt).await, "seed {seed}:\n{story}");
            (read, unknown) = (now, BTreeSet::new());
        }
    }
    found
}

#[test]
fn exactly_the_days_whose_input_differs_are_stale() {
    let given = std::env::var("VATN_TEST_SEEDS").ok();
    let ends = given.as_deref().and_then(|seeds| seeds.split_once("..")).unwrap_or(("0", "3"));
    let seeds = ends.0.parse::<u64>().unwrap()..ends.1.parse::<u64>().unwrap();
    let found: usize = seeds.map(|seed| block_on(|| run(seed)).unwrap()).sum();
    assert!(found > 0, "no change made a day stale");
}
