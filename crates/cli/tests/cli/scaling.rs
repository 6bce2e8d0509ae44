//! Scaling rules, made in SQL and replayed through the decider that servers use.

use std::collections::VecDeque;

use vatn_cluster::scaling::{self, Bounds, Decider, Demand};

use crate::embedded::{Dice, open, rows};
use crate::sandbox::Sandbox;

const HOUR: i64 = 3_600;
/// Monday 2025-03-03, at midnight in UTC.
const MONDAY: i64 = 1_740_960_000;

async fn decider(rules: &[&str], least: usize, most: usize, cooldown: i64) -> Decider {
    let folder = tempfile::tempdir().unwrap();
    let (lake, mut session) = open(folder.path(), 1, None).await;
    for rule in rules {
        rows(&mut session, &format!("CREATE SCALING RULE {rule}")).await;
    }
    let mut decider = Decider::new(Bounds { least, most, cooldown_ms: cooldown * 1_000 });
    decider.set_rules(scaling::rules(&lake).await.unwrap());
    decider
}

fn tasks(tasks: usize, workers: usize) -> Demand {
    let running = tasks.min(4 * workers);
    Demand { queued: tasks - running, running, workers, slots: 4 * workers, ..Demand::default() }
}

#[tokio::test]
async fn hours_follow_the_zones_clocks_and_pass_midnight() {
    let mut decider = decider(
        &[
            "office KEEP 3 WORKERS FROM '08:00' TO '18:00' ON 'MON-FRI' TIME ZONE 'America/New_York'",
            "night KEEP 5 WORKERS FROM '23:00' TO '01:00' ON 'sat-sun'",
        ],
        1,
        4,
        60,
    )
    .await;
    let mut at = |hours: i64| decider.decide((MONDAY + hours * HOUR) * 1_000, 0, &Demand::default());
    let night = at(0);
    assert_eq!((night.workers, night.rule.as_deref()), (4, Some("night")));
    assert_eq!(night.reason, "these are its hours; it asks for 5, and the maximum is 4");
    assert_eq!(at(1).reason, "that is the minimum");
    // New York's clocks go forward on the Sunday, so the second Monday's hours start earlier in UTC.
    let hours = [12, 13, 22, 23, 24, 5 * 24, 5 * 24 + 13, 5 * 24 + 23, 7 * 24 + 11, 7 * 24 + 12];
    assert_eq!(hours.map(|hours| at(hours).workers), [1, 3, 3, 1, 1, 1, 1, 4, 1, 3]);
}

#[tokio::test]
async fn a_pool_grows_for_a_lasting_queue_and_shrinks_after_the_cooldown() {
    let (mut decider, mut size) =
        (decider(&["q KEEP queued_tasks AT MOST 4 AFTER '10s'"], 0, 10, 60).await, 0);
    let mut at = |(second, count): (i64, usize)| {
        size = decider.decide(second * 1_000, size, &tasks(count, size)).workers;
        size
    };
    assert_eq!([(0, 0), (1, 1)].map(&mut at), [0, 1], "the first worker comes at once");
    assert_eq!([(2, 80), (8, 80), (9, 4), (13, 80)].map(&mut at), [1; 4], "bursts are too short");
    assert_eq!([(20, 40), (23, 80), (33, 800)].map(&mut at), [1, 5, 10]);
    assert_eq!([(40, 16), (92, 0), (93, 0), (100, 0)].map(&mut at), [10, 10, 2, 0]);
}

#[tokio::test]
async fn cpu_and_memory_count_only_while_there_is_work() {
    let mut decider = decider(&["c KEEP cpu AT MOST 60", "m KEEP memory AT MOST 50"], 0, 10, 0).await;
    let mut at = |count, cpu, memory| {
        let decision = decider.decide(0, 3, &Demand { cpu, memory, ..tasks(count, 3) });
        (decision.workers, decision.reason)
    };
    assert_eq!(at(5, 270.0, 90.0), (5, "workers use 90% of their CPU".into()));
    assert_eq!(at(5, 30.0, 180.0), (4, "workers use 60% of their memory".into()));
    assert_eq!(at(0, 3.0, 180.0), (0, "there is no work".into()));
}

#[tokio::test]
async fn a_server_that_starts_keeps_the_workers_it_finds_for_the_cooldown() {
    let mut decider = decider(&[], 0, 5, 60).await;
    let sizes = [0, 59, 60].map(|second| decider.decide(second * 1_000, 7, &Demand::default()).workers);
    assert_eq!(sizes, [5, 5, 0]);
}

#[test]
fn wrong_settings_stop_the_start() {
    let sandbox = Sandbox::new();
    for (flags, words) in [
        ("--max-workers 3", "nothing to scale"),
        ("--autoscale processes", "--cluster-listen"),
        ("--cluster-listen 0 --autoscale deployment/../x", "statefulset/NAME"),
        ("--cluster-listen 0 --autoscale processes --min-workers 3 --max-workers 2", "above --max-workers"),
    ] {
        let line = format!("serve --listen 0 --pg-listen off --flight-listen off {flags}");
        sandbox.vatn(&line.split(' ').collect::<Vec<_>>()).failed(&[words]);
    }
}

/// The simulation's step, which is also how often it decides, and the time that a worker takes to start.
const STEP: i64 = 5;
const START: i64 = 45;
/// Statements in each hour of the day: loads at night, people by day, and little in the evening.
const STATEMENTS: [usize; 24] =
    [4, 4, 150, 90, 6, 4, 8, 25, 90, 200, 260, 220, 110, 170, 250, 230, 170, 90, 35, 20, 12, 8, 6, 4];

/// When each task arrives and how long it takes. A statement has 4 to 60 tasks, of 5 to 40 seconds.
fn day_of_load(seed: u64) -> Vec<(i64, i64)> {
    let (dice, mut tasks) = (Dice::new(seed), Vec::new());
    for (hour, statements) in (0..).zip(STATEMENTS) {
        for _ in 0..statements {
            let arrival = hour * HOUR + dice.below((HOUR / STEP) as usize) as i64 * STEP;
            tasks.extend((0..4 + dice.below(57)).map(|_| (arrival, STEP * (1 + dice.below(8) as i64))));
        }
    }
    tasks.sort_by_key(|(arrival, _)| *arrival);
    tasks
}

struct Worker {
    ready: i64,
    /// When each slot is free.
    slots: [i64; 4],
    is_leaving: bool,
}

#[derive(Debug)]
struct Bill {
    worker_hours: f64,
    mean_wait: f64,
}

/// Workers are paid for from when they are asked for until they have drained.
fn replay(load: &[(i64, i64)], first: usize, mut size: impl FnMut(i64, usize, &Demand) -> usize) -> Bill {
    let worker = |ready| Worker { ready, slots: [0; 4], is_leaving: false };
    let mut pool: Vec<_> = (0..first).map(|_| worker(0)).collect();
    let (mut coming, mut queue) = (load.iter().peekable(), VecDeque::<&(i64, i64)>::new());
    let (mut now, mut paid, mut waited) = (0, 0, 0);
    while now < 24 * HOUR || !queue.is_empty() {
        queue.extend(std::iter::from_fn(|| coming.next_if(|(arrival, _)| *arrival <= now)));
        let mut demand = Demand::default();
        for worker in &mut pool {
            let is_active = worker.ready <= now && !worker.is_leaving;
            for slot in worker.slots.iter_mut().filter(|free| is_active && **free <= now) {
                let Some((arrival, length)) = queue.pop_front() else { break };
                (*slot, waited) = (now + length, waited + now - arrival);
            }
            demand.running += worker.slots.iter().filter(|free| **free > now).count();
            demand.workers += usize::from(is_active);
        }
        (demand.queued, demand.slots) = (queue.len(), 4 * demand.workers);
        let staying = pool.iter().filter(|worker| !worker.is_leaving).count();
        let wanted = size(now, staying, &demand);
        pool.iter_mut().filter(|worker| !worker.is_leaving).skip(wanted).for_each(|w| w.is_leaving = true);
        pool.extend((staying..wanted).map(|_| worker(now + START)));
        pool.retain(|worker| !worker.is_leaving || worker.slots.iter().any(|free| *free > now));
        (now, paid) = (now + STEP, paid + STEP * pool.len() as i64);
    }
    Bill { worker_hours: paid as f64 / HOUR as f64, mean_wait: waited as f64 / load.len() as f64 }
}

#[tokio::test]
async fn a_day_costs_far_fewer_worker_hours_than_a_fixed_pool_that_waits_as_long() {
    for seed in 1..=3 {
        let rules = [
            "office KEEP 8 WORKERS FROM '08:00' TO '18:00'",
            "loads KEEP 8 WORKERS FROM '01:58' TO '04:00'",
            "backlog KEEP queued_tasks AT MOST 4 AFTER '10s'",
        ];
        let (load, mut decider) = (day_of_load(seed), decider(&rules, 0, 32, 120).await);
        let elastic = replay(&load, 0, |now, size, demand| {
            decider.decide((MONDAY + now) * 1_000, size, demand).workers
        });
        // The largest fixed pool that still waits longer, which favours the fixed pool.
        let fixed = (8..32).map(|size| (size, replay(&load, size, |_, _, _| size)));
        let (size, fixed) =
            fixed.take_while(|(_, fixed)| fixed.mean_wait > elastic.mean_wait).last().unwrap();
        let saved = 1.0 - elastic.worker_hours / fixed.worker_hours;
        println!("seed {seed}: {elastic:.1?}; {size} fixed: {fixed:.1?}; saved {:.0}%", 100.0 * saved);
        assert!(saved >= 0.4, "{elastic:?} against {fixed:?}");
    }
}
