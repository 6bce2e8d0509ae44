//! The files that the company's services write as they run: a web server's log, and a stream of order updates.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const FILES: [&str; 2] = ["access.log", "order_updates.jsonl"];
const ORDERS_PER_HOUR: u32 = 180;
const SECONDS_APART: u32 = 3600 / ORDERS_PER_HOUR;
/// The orders that complete with an amount that is no number, in the second hour and in the third.
const FAULTY_ORDERS: [u32; 2] = [200, 359];

/// Appends an hour of 15 January 2025, counted from eight o'clock, to `access.log` and `order_updates.jsonl`.
pub(super) fn write_hour(folder: &Path, hour: u32) -> io::Result<()> {
    let (mut log, mut updates) = (Vec::new(), Vec::new());
    for (second, order, status) in events().into_iter().filter(|(second, ..)| second / 3600 == hour) {
        let clock = format!("{:02}:{:02}:{:02}", 8 + hour, second / 60 % 60, second % 60);
        let mut random = StdRng::seed_from_u64(order.into());
        let amount = match status {
            "completed" if FAULTY_ORDERS.contains(&order) => "\"ask the driver\"".to_owned(),
            "completed" => format!("{}.{:02}", random.random_range(5..30), random.random_range(0..100)),
            _ => "null".to_owned(),
        };
        writeln!(
            updates,
            r#"{{"order_id":"n{order:04}","order_status":"{status}","order_amount":{amount},"updated_at":"2025-01-15 {clock}"}}"#
        )?;
        let (request, code) = match status {
            "requested" => ("POST /orders".to_owned(), 201),
            "cancelled" => (format!("DELETE /orders/n{order:04}"), 200),
            _ => (format!("PUT /orders/n{order:04}"), 200),
        };
        // Now and then the first try fails. The addresses are of a block that is set aside for examples.
        for code in ((second + order) % 29 == 0).then_some(503).into_iter().chain([code]) {
            let (host, bytes) = (1 + order % 250, random.random_range(200..900));
            writeln!(
                log,
                r#"203.0.113.{host} - - [15/Jan/2025:{clock} +0000] "{request} HTTP/1.1" {code} {bytes} "-" "rides/4.2""#
            )?;
        }
    }
    for (name, lines) in FILES.into_iter().zip([log, updates]) {
        File::options().create(true).append(true).open(folder.join(name))?.write_all(&lines)?;
    }
    Ok(())
}

pub(super) fn rotate(folder: &Path) -> io::Result<()> {
    FILES.iter().try_for_each(|name| std::fs::remove_file(folder.join(name)))
}

/// Each change of status of two hours' orders, as its second, order and status, in order of time.
fn events() -> Vec<(u32, u32, &'static str)> {
    let (mut random, mut events) = (StdRng::seed_from_u64(super::company::SEED), Vec::new());
    for order in 0..2 * ORDERS_PER_HOUR {
        let requested = order * SECONDS_APART;
        let answered = requested + random.random_range(10..180);
        events.push((requested, order, "requested"));
        if order % 11 == 0 {
            events.push((answered, order, "cancelled"));
        } else {
            events.push((answered, order, "accepted"));
            events.push((answered + random.random_range(300..1500), order, "completed"));
        }
    }
    events.sort_unstable();
    events
}
