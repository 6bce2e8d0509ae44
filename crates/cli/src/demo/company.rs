//! Invents a ride-hailing company's files, the same on every run.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub(super) const SEED: u64 = 2025;
/// The first days of January 2025, which began on a Wednesday.
const DAYS: u32 = 14;
const ORDERS_PER_DAY: f64 = 2000.0;
/// Relative demand, Monday first.
const BY_WEEKDAY: [f64; 7] = [0.88, 0.9, 0.95, 1.0, 1.25, 1.2, 0.82];
/// Relative demand by hour, with a morning and an evening rush.
const BY_HOUR: [u32; 24] = [3, 2, 1, 1, 1, 2, 5, 10, 13, 9, 6, 6, 7, 6, 6, 7, 9, 13, 14, 10, 8, 7, 6, 4];
const RUSH: u32 = 10;
const VEHICLES: [(&str, u32); 4] = [("sedan", 55), ("electric", 25), ("suv", 14), ("van", 6)];
const STATUSES: [(&str, u32); 3] = [("completed", 88), ("cancelled", 9), ("no_driver", 3)];

const STRAGGLERS: &str = "order_id,city_id,order_status,event_time,order_amount,dt,driver_id,rider_id
s000001,1,completed,2025-01-14 23:41:00,12.40,2025-01-14,d3,r17
s000002,1,completed,2025-01-14 23:52:00,-8.10,2025-01-14,d5,r29
";

struct City {
    name: &'static str,
    /// Its share of drivers, riders and orders, in hundredths.
    share: u32,
    cents_per_km: f64,
}

const CITIES: [City; 6] = [
    City { name: "Northport", share: 32, cents_per_km: 190.0 },
    City { name: "Eastbridge", share: 24, cents_per_km: 165.0 },
    City { name: "Lakeside", share: 17, cents_per_km: 150.0 },
    City { name: "Westfield", share: 12, cents_per_km: 140.0 },
    City { name: "Southgate", share: 9, cents_per_km: 125.0 },
    City { name: "Hillcrest", share: 6, cents_per_km: 155.0 },
];
const DRIVERS_PER_SHARE: u32 = 4;
const RIDERS_PER_SHARE: u32 = 40;

/// Writes `drivers.jsonl`, `riders.csv`, a file of orders for each day under `week1` and `week2`, and one with a
/// fault, `stragglers.csv`.
pub(super) fn write_files(folder: &Path) -> io::Result<()> {
    let mut random = StdRng::seed_from_u64(SEED);
    write_file(&folder.join("drivers.jsonl"), |out| drivers(&mut random, out))?;
    write_file(&folder.join("riders.csv"), |out| riders(&mut random, out))?;
    fs::write(folder.join("stragglers.csv"), STRAGGLERS)?;
    let mut last_id = 0;
    for day in 1..=DAYS {
        let week = folder.join(format!("week{}", day.div_ceil(7)));
        fs::create_dir_all(&week)?;
        let path = week.join(format!("orders-2025-01-{day:02}.csv"));
        write_file(&path, |out| orders(&mut random, day, &mut last_id, out))?;
    }
    Ok(())
}

fn write_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    fill(&mut out)?;
    out.flush()
}

fn drivers(random: &mut StdRng, out: &mut dyn Write) -> io::Result<()> {
    for (index, city) in CITIES.iter().enumerate() {
        for id in residents(index, DRIVERS_PER_SHARE) {
            let vehicle = VEHICLES[pick(random, VEHICLES.map(|(_, weight)| weight))].0;
            let rating = 5.0 - 1.1 * random.random::<f64>().powi(2);
            writeln!(
                out,
                r#"{{"driver_id":"d{id}","name":"Driver {id:04}","city_id":{},"city":"{}","vehicle":"{vehicle}","rating":{rating:.2},"joined_on":"{}"}}"#,
                index + 1,
                city.name,
                earlier_date(random),
            )?;
        }
    }
    Ok(())
}

fn riders(random: &mut StdRng, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "rider_id,name,phone,city_id,joined_on")?;
    for index in 0..CITIES.len() {
        for id in residents(index, RIDERS_PER_SHARE) {
            // No country has the calling code 999, so these numbers ring nobody.
            writeln!(out, "r{id},Rider {id:04},+999-555-{id:04},{},{}", index + 1, earlier_date(random))?;
        }
    }
    Ok(())
}

fn orders(random: &mut StdRng, day: u32, last_id: &mut u32, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "order_id,city_id,order_status,event_time,order_amount,dt,driver_id,rider_id")?;
    let demand = BY_WEEKDAY[(day as usize + 1) % 7] * random.random_range(0.95..1.05);
    let mut times: Vec<_> = (0..(ORDERS_PER_DAY * demand) as u32)
        .map(|_| (pick(random, BY_HOUR), random.random_range(0..60_u32), random.random_range(0..60_u32)))
        .collect();
    times.sort_unstable();
    for (hour, minute, second) in times {
        *last_id += 1;
        let city = pick(random, CITIES.map(|city| city.share));
        let status = STATUSES[pick(random, STATUSES.map(|(_, weight)| weight))].0;
        let driver = format!("d{}", random.random_range(residents(city, DRIVERS_PER_SHARE)));
        let driver = if status == "no_driver" { "" } else { &driver };
        // A few riders are regulars, and most ride now and then.
        let riders = residents(city, RIDERS_PER_SHARE);
        let rider = riders.start + (riders.len() as f64 * random.random::<f64>().powf(1.4)) as u32;
        let amount = if status == "completed" { fare(random, &CITIES[city], hour) } else { String::new() };
        let date = format!("2025-01-{day:02}");
        let time = format!("{date} {hour:02}:{minute:02}:{second:02}");
        writeln!(out, "o{last_id:06},{},{status},{time},{amount},{date},{driver},r{rider}", city + 1)?;
    }
    Ok(())
}

/// Most rides are short, and they cost more in the rush.
fn fare(random: &mut StdRng, city: &City, hour: usize) -> String {
    let km = 1.0 - 5.0 * (1.0 - random.random::<f64>()).ln();
    let surge = if BY_HOUR[hour] >= RUSH { 1.3 } else { 1.0 };
    let cents = ((300.0 + km * city.cents_per_km) * surge) as u32;
    format!("{}.{:02}", cents / 100, cents % 100)
}

/// The ids of a city's drivers or riders.
fn residents(city: usize, per_share: u32) -> std::ops::Range<u32> {
    let first = 1 + per_share * CITIES[..city].iter().map(|city| city.share).sum::<u32>();
    first..first + per_share * CITIES[city].share
}

fn earlier_date(random: &mut StdRng) -> String {
    let year = random.random_range(2021..=2024);
    format!("{year}-{:02}-{:02}", random.random_range(1..=12), random.random_range(1..=28))
}

/// An index, drawn in proportion to its weight.
fn pick<const N: usize>(random: &mut StdRng, weights: [u32; N]) -> usize {
    let drawn = random.random_range(0..weights.iter().sum::<u32>());
    let mut passed = 0;
    let reached = weights.iter().position(|weight| {
        passed += weight;
        drawn < passed
    });
    reached.unwrap_or(0)
}
