//! Whatever the source does and wherever the pipe dies, each moment of the lake is one that the source had.

use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::Notify;
use vatn_base::Error;
use vatn_cli::{ADMIN, block_on};
use vatn_storage::Faults;

use super::Scene;
use super::world::{State, World, line, row};
use crate::embedded::{Asking, Dice, try_rows};

const TABLES: [&str; 3] = ["a", "b", "h"];
const KEYS: usize = 40;

fn transact(world: &mut World, dice: &Dice) {
    for _ in 0..=dice.below(3) {
        let table = dice.pick(&TABLES);
        let (rows, key) = (world.table(table).rows.clone(), dice.below(KEYS).to_string());
        let is_free = table == "h" || rows.iter().all(|row| row[0].as_ref() != Some(&key));
        let fresh = row(&format!("{key} {} b{}", dice.below(3), dice.below(1000)));
        let at = (!rows.is_empty()).then(|| dice.below(rows.len()));
        let (at, new) = match (dice.below(40), at) {
            (0, _) => {
                world.truncate(table);
                continue;
            }
            (1..12, _) | (_, None) if is_free => (None, Some(fresh)),
            (12..18, Some(_)) => (at, None),
            (18..22, Some(own)) if is_free => (at, Some([&fresh[..2], &rows[own][2..]].concat())),
            (22..26, Some(own)) => (at, Some([&rows[own][..1], &fresh[1..]].concat())),
            (26..28, Some(own)) if table == "h" => (None, Some(rows[own].clone())),
            (_, Some(own)) => (at, Some([&rows[own][..1], &fresh[1..2], &rows[own][2..]].concat())),
            (_, None) => continue,
        };
        world.change(table, at, new);
    }
    world.commit();
}

fn lines(state: &State) -> Vec<String> {
    let own = state
        .iter()
        .flat_map(|(name, table)| table.rows.iter().map(|row| format!("{} {}", name.name, line(row))));
    let mut lines: Vec<_> = own.collect();
    lines.sort();
    lines
}

async fn every_moment(seed: u64) {
    let (faults, dice, crash) = (Faults::new(seed), Arc::new(Dice::new(seed)), Arc::new(Notify::new()));
    let mut scene = Scene::seeded(seed, Some(faults.clone())).await;
    scene.world().splits = true;
    scene
        .world()
        .create("a", "id:int v:int body")
        .create("b", "id:int v:int body")
        .create("h", "n:int v:int body");
    (0..30).for_each(|_| transact(&mut scene.world(), &dice));
    scene.create(", 'connections' = '2', 'batch_size' = '4'").await;
    let (own, crashing, ambient) = (dice.clone(), crash.clone(), scene.lake.ambient().clone());
    scene.world().stretch = Some(1 + dice.below(6));
    scene.world().meddler = Some(Box::new(move |world, request| {
        // So that each commit has a time of its own.
        ambient.set_time(ambient.now_ms() + 1);
        if own.below(if request == "next" { 6 } else { 2 }) == 0 {
            transact(world, &own);
        }
        match own.below(if request == "read" { 8 } else { 60 }) {
            0 => crashing.notify_one(),
            1 => return Err(Error::conflict("the source is away")),
            _ => {}
        }
        Ok(())
    }));
    for round in 0..7 {
        let mut session = scene.lake.session(ADMIN).unwrap();
        if round == 4 {
            let resync = format!("ALTER PIPE p RESYNC {}", dice.pick(&["", "TABLE a", "TABLE h"]));
            // Before the first chunk it knows no table.
            drop(try_rows(&mut session, &resync).await);
        }
        faults.set_rate(dice.pick(&[0, 0, 10]));
        tokio::select! {
            () = crash.notified() => {}
            ran = try_rows(&mut session, "RUN PIPE p") => {
                let told = ran.err().map(|error| error.to_string());
                let is_ours = |told: &String| told.contains("injected") || told.contains("is away");
                assert!(told.as_ref().is_none_or(is_ours), "seed {seed}: {told:?}");
            }
        }
        faults.set_rate(0);
        // A lease that could not be released runs out.
        scene.lake.ambient().set_time(scene.lake.ambient().now_ms() + 6_000);
    }
    scene.relent();
    scene.catch_up(&TABLES).await;

    let (history, mut reached) =
        (scene.world().history.iter().map(|(state, _)| lines(state)).collect::<Vec<_>>(), None);
    let all = TABLES.map(|table| format!("SELECT '{table}', * FROM ods.{table}")).join(" UNION ALL ");
    for moment in scene
        .rows("SELECT DISTINCT date_format(committed_at, 'yyyy-MM-dd HH:mm:ss.SSS') FROM system.commits")
        .await
    {
        scene.run(&format!("SET as_of = '{moment}'")).await;
        if reached.is_none() && scene.rows("SELECT name FROM system.tables").await.is_empty() {
            continue;
        }
        let (seen, from) = (scene.rows(&all).await, reached.unwrap_or(0));
        let later = history[from..].iter().position(|state| *state == seen);
        reached = Some(
            from + later
                .unwrap_or_else(|| panic!("seed {seed}: the source never had {seen:?}, as of {moment}")),
        );
    }
    assert!(reached.is_some(), "seed {seed}");
}

#[test]
fn every_moment_of_the_lake_is_one_that_the_source_had() {
    let seeds = std::env::var("VATN_TEST_SEEDS").unwrap_or("0..1".to_owned());
    let (first, end) = seeds.split_once("..").expect("VATN_TEST_SEEDS is a range, such as 10..20");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    block_on(|| futures::stream::iter(seeds).for_each_concurrent(2, |seed| Box::pin(every_moment(seed))))
        .unwrap();
}
