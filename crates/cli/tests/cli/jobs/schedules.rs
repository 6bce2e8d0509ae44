//! Firings and windows.

use vatn_flow::schedule::{Schedule, Window};

use super::at;
use crate::embedded::Dice;

const HOUR: i64 = 3_600_000;
const NEW_YORK: &str = "America/New_York";

fn window(start: &str, end: &str) -> Window {
    Window { start_ms: at(start), end_ms: at(end) }
}

fn assert_fires(cron: &str, zone: &str, after: &str, expected: &[&str]) {
    let schedule = Schedule::parse(cron, zone).unwrap();
    let firings = std::iter::successors(schedule.next_firing(at(after)), |last| schedule.next_firing(*last));
    assert_eq!(
        Vec::from_iter(firings.take(expected.len())),
        Vec::from_iter(expected.iter().map(|it| at(it)))
    );
}

#[test]
fn a_daily_job_fires_once_when_clocks_skip_or_repeat_its_time() {
    assert_fires(
        "30 2 * * *",
        NEW_YORK,
        "2025-03-08",
        &["2025-03-08 07:30", "2025-03-09 07:00", "2025-03-10 06:30"],
    );
    assert_fires(
        "30 1 * * *",
        NEW_YORK,
        "2025-11-01",
        &["2025-11-01 05:30", "2025-11-02 05:30", "2025-11-03 06:30"],
    );
}

#[test]
fn an_hourly_job_follows_real_time() {
    assert_fires(
        "15 * * * *",
        NEW_YORK,
        "2025-11-02 05:00",
        &["2025-11-02 05:15", "2025-11-02 06:15", "2025-11-02 07:15"],
    );
    assert_fires("15 * * * *", NEW_YORK, "2025-03-09 06:00", &["2025-03-09 06:15", "2025-03-09 07:15"]);
}

#[test]
fn a_window_is_the_period_that_ended_last_or_else_the_span_since_the_last_firing() {
    for (cron, zone, now, period, start, end) in [
        (
            "0 2 * * *",
            "Asia/Shanghai",
            "2025-01-01 18:00",
            Some("day"),
            "2024-12-31 16:00",
            "2025-01-01 16:00",
        ),
        ("@daily", "UTC", "2025-01-02", Some("day"), "2025-01-01", "2025-01-02"),
        ("0 2 * * 0-6", "+02:00", "2025-01-02", Some("day"), "2024-12-31 22:00", "2025-01-01 22:00"),
        ("0 2 * * *", NEW_YORK, "2025-03-10 06:00", Some("day"), "2025-03-09 05:00", "2025-03-10 04:00"),
        ("0 2 * * *", NEW_YORK, "2025-11-03 07:00", Some("day"), "2025-11-02 04:00", "2025-11-03 05:00"),
        (
            "10 * * * *",
            "Asia/Kathmandu",
            "2025-01-01 00:25",
            Some("hour"),
            "2024-12-31 23:15",
            "2025-01-01 00:15",
        ),
        ("0 3 * * MON", "UTC", "2025-01-13 03:00", Some("week"), "2025-01-06", "2025-01-13"),
        ("0 3 * * SUN", "UTC", "2025-01-19 03:00", Some("week"), "2025-01-06", "2025-01-13"),
        ("@weekly", "UTC", "2025-01-13", Some("week"), "2025-01-06", "2025-01-13"),
        ("0 4 L * *", "UTC", "2025-02-28 04:00", Some("month"), "2025-01-01", "2025-02-01"),
        ("0 4 5 * *", "UTC", "2024-03-05 04:00", Some("month"), "2024-02-01", "2024-03-01"),
        ("0 4 * * MON#1", "UTC", "2025-02-03 04:00", Some("month"), "2025-01-01", "2025-02-01"),
        ("0 4 31 * *", "UTC", "2025-03-31 04:00", None, "2025-01-31 04:00", "2025-03-31 04:00"),
        ("0 9 * * MON-FRI", "UTC", "2025-01-06 09:00", None, "2025-01-03 09:00", "2025-01-06 09:00"),
        ("*/15 * * * *", "UTC", "2025-01-01 00:29", None, "2025-01-01 00:00", "2025-01-01 00:15"),
    ] {
        let schedule = Schedule::parse(cron, zone).unwrap();
        assert_eq!(
            (schedule.period(), schedule.last_due(at(now))),
            (period, Some(window(start, end))),
            "{cron}"
        );
    }
}

#[test]
fn a_dependant_needs_the_windows_that_overlap_its_own_or_the_last_longer_one() {
    let needed =
        |cron, zone, start, end| Schedule::parse(cron, zone).unwrap().needed_by(window(start, end)).unwrap();
    assert_eq!(needed("@daily", "UTC", "2025-01-06", "2025-01-13"), window("2025-01-06", "2025-01-13"));
    assert_eq!(
        needed("@daily", "+08:00", "2025-01-06", "2025-01-07"),
        window("2025-01-05 16:00", "2025-01-07 16:00")
    );
    assert_eq!(needed("0 3 * * MON", "UTC", "2025-01-01", "2025-02-01"), window("2024-12-30", "2025-02-03"));
    assert_eq!(
        needed("@daily", "UTC", "2025-01-06 09:00", "2025-01-06 10:00"),
        window("2025-01-05", "2025-01-06")
    );
    assert_eq!(needed("@monthly", "UTC", "2025-01-31", "2025-02-01"), window("2025-01-01", "2025-02-01"));
}

#[test]
fn windows_leave_no_gap_and_each_has_a_firing_around_any_change_of_the_clocks() {
    // Changes of an hour, of half an hour, at midnight, and of a whole day.
    let changes = [
        (NEW_YORK, "2025-03-09 07:00"),
        (NEW_YORK, "2025-11-02 06:00"),
        ("Australia/Lord_Howe", "2025-04-05 15:00"),
        ("Australia/Lord_Howe", "2025-10-04 15:30"),
        ("America/Havana", "2025-03-09 05:00"),
        ("America/Havana", "2025-11-02 05:00"),
        ("America/Santiago", "2025-04-06 03:00"),
        ("Pacific/Apia", "2011-12-30 10:00"),
    ];
    let crons = [
        "@hourly",
        "45 * * * *",
        "*/20 * * * *",
        "@daily",
        "30 0 * * *",
        "30 1,2 * * *",
        "30 23 * * *",
        "0 3 * * MON",
        "@monthly",
    ];
    let dice = Dice::new(7);
    for ((zone, change), cron) in changes.into_iter().flat_map(|change| crons.map(|cron| (change, cron))) {
        let schedule = Schedule::parse(cron, zone).unwrap();
        let from = at(change) - 3 * schedule.usual_ms() - dice.below(HOUR as usize) as i64;
        let windows = Vec::from_iter(schedule.windows_from(from).take(8));
        assert_eq!(windows.len(), 8, "{cron} in {zone}");
        for pair in windows.windows(2) {
            let (window, due) = (pair[0], schedule.due_ms(pair[0]));
            let inside = window.start_ms + dice.below(window.length_ms() as usize) as i64;
            let about = format!("{cron} in {zone}: {}", schedule.zone().show_window(window));
            assert_eq!(
                (window.end_ms, schedule.window_at(inside)),
                (pair[1].start_ms, Some(window)),
                "{about}"
            );
            assert!(window.end_ms <= due && schedule.last_firing(due) == Some(due), "{about}");
            assert!(
                schedule.last_due(due) >= Some(window) && schedule.last_due(due - 1) < Some(window),
                "{about}"
            );
        }
    }
}
