//! Whatever is appended to logs and however they are rotated, each line lands once.
//!
//! `VATN_TEST_SEEDS=10..20` tries other seeds, each for longer.

use std::fs::File;
use std::time::Duration;

use vatn_cli::block_on;
use vatn_formats::Compression;

use super::logs::LINES;
use super::{Bench, packed};
use crate::embedded::Dice;

/// Every log starts with it.
const BANNER: &str = "started";

/// A rotation, between its steps.
enum Task {
    /// The rest of a copy, after which the log is truncated.
    Copy {
        to: String,
        done: usize,
    },
    Truncate,
    /// The rest of a compressed file, after which the plain one is deleted.
    Compress {
        plain: String,
        packed: String,
        rest: Vec<u8>,
    },
    Delete(String),
}

#[derive(Default)]
struct Writer {
    name: String,
    /// The end of a line whose start has been written.
    rest_of_line: String,
    /// The endings of the rotated files, newest first.
    rotated: Vec<&'static str>,
    task: Option<Task>,
}

struct World {
    bench: Bench,
    dice: Dice,
    written: Vec<String>,
}

impl World {
    fn write(&mut self, writer: &mut Writer, may_break_off: bool) {
        let mut text = std::mem::take(&mut writer.rest_of_line);
        for _ in 0..=self.dice.below(3) {
            let padding = "x".repeat(self.dice.pick(&[0, 0, 30, 3_000]));
            let line = format!("{}{padding}", self.written.len());
            text += &format!("{line}\n");
            self.written.push(line);
        }
        if may_break_off && self.dice.below(3) == 0 {
            writer.rest_of_line = text.split_off(text.len() - 1 - self.dice.below(2));
        }
        self.bench.append(&writer.name, text);
    }

    fn begin(&mut self, writer: &mut Writer) {
        self.bench.append(&writer.name, format!("{BANNER}\n"));
        self.written.push(BANNER.to_owned());
        self.write(writer, false);
    }

    /// Makes room for the newest rotated file, and returns its name.
    fn shift(&mut self, writer: &mut Writer) -> String {
        self.write(writer, false);
        for (index, end) in writer.rotated.iter().enumerate().rev() {
            let name = |number| format!("{}.{number}{end}", writer.name);
            self.bench.rename(&name(index + 1), &name(index + 2));
        }
        writer.rotated.insert(0, "");
        format!("{}.1", writer.name)
    }

    fn go_on(&mut self, writer: &mut Writer, task: Task) -> Option<Task> {
        match task {
            Task::Copy { to, done } => {
                self.write(writer, false);
                self.bench.append(&to, &self.bench.read(&writer.name)[done..]);
                return Some(Task::Truncate);
            }
            Task::Truncate => {
                let size = self.bench.read(&writer.name).len() as u64;
                self.bench.truncate(&writer.name);
                if self.dice.below(3) == 0 {
                    // As when the program did not open its log to append.
                    File::create(self.bench.path(&writer.name)).unwrap().set_len(size).unwrap();
                }
                self.begin(writer);
            }
            Task::Compress { plain, packed, rest } => {
                self.bench.append(&packed, rest);
                return Some(Task::Delete(plain));
            }
            Task::Delete(plain) => self.bench.remove(&plain),
        }
        None
    }

    fn step(&mut self, writer: &mut Writer) {
        if let Some(task) = writer.task.take() {
            writer.task = self.go_on(writer, task);
            return;
        }
        match (self.dice.below(6), writer.rotated.iter().rposition(|end| end.is_empty())) {
            (0, _) => {
                let to = self.shift(writer);
                self.bench.rename(&writer.name, &to);
                self.begin(writer);
            }
            (1, _) => {
                let (to, content) = (self.shift(writer), self.bench.read(&writer.name));
                let done = self.dice.below(content.len());
                self.bench.append(&to, &content[..done]);
                writer.task = Some(Task::Copy { to, done });
            }
            (2, Some(index)) => {
                let codecs =
                    [(".gz", Compression::Gzip), (".zst", Compression::Zstd), (".bz2", Compression::Bzip2)];
                let ((end, codec), plain) =
                    (self.dice.pick(&codecs), format!("{}.{}", writer.name, index + 1));
                let (mut bytes, packed) = (packed(codec, &self.bench.read(&plain)), format!("{plain}{end}"));
                let rest = bytes.split_off(self.dice.below(bytes.len()));
                self.bench.append(&packed, bytes);
                writer.rotated[index] = end;
                writer.task = Some(Task::Compress { plain, packed, rest });
            }
            _ => self.write(writer, true),
        }
    }
}

/// A served pipe reads while the files change. Otherwise each `RUN PIPE` starts with nothing but its positions.
async fn play(seed: u64, steps: usize, is_served: bool) {
    let options = format!("{LINES}, 'poll_interval' = '1ms', 'commit_interval' = '20ms'");
    let bench = Bench::with_pipe(["", "*.log"][seed as usize % 2], &options).await;
    let mut world = World { bench, dice: Dice::new(seed), written: Vec::new() };
    let mut writers = ["a.log", "b.log"].map(|name| Writer { name: name.to_owned(), ..Writer::default() });
    writers.iter_mut().for_each(|writer| world.begin(writer));
    let mut server = is_served.then(|| world.bench.serve());
    for _ in 0..steps {
        world.bench.lake.ambient().set_time(world.bench.lake.ambient().now_ms() + 1);
        world.step(&mut writers[world.dice.below(2)]);
        match (world.dice.below(40), server.take()) {
            (0, Some(running)) => {
                running.await;
                server = Some(world.bench.serve());
            }
            (pause, Some(running)) => {
                server = Some(running);
                tokio::time::sleep(Duration::from_millis(pause as u64 / 4)).await;
            }
            (..10, None) => drop(world.bench.rows("RUN PIPE p").await),
            _ => {}
        }
    }
    for writer in &mut writers {
        while writer.task.is_some() {
            world.step(writer);
        }
        world.write(writer, false);
    }
    if let Some(running) = server {
        running.await;
    }
    let brief = |lines: Vec<String>| {
        let mut lines: Vec<_> =
            lines.iter().map(|line| format!("{}+{}", line.trim_end_matches('x'), line.len())).collect();
        lines.sort();
        lines
    };
    let (landed, written) = (brief(world.bench.run().await), brief(world.written));
    let count = |lines: &[String], line: &String| lines.iter().filter(|other| *other == line).count();
    let mut wrong: Vec<_> = landed
        .iter()
        .chain(&written)
        .map(|line| (line, count(&landed, line), count(&written, line)))
        .collect();
    wrong.retain(|(_, landed, written)| landed != written);
    wrong.dedup();
    assert!(wrong.is_empty(), "seed {seed}: lines with how often they landed and were written: {wrong:?}");
}

fn for_seeds(is_served: bool) {
    let (seeds, steps) = match std::env::var("VATN_TEST_SEEDS") {
        Ok(seeds) => {
            let (first, end) = seeds.split_once("..").expect("VATN_TEST_SEEDS is a range, such as 10..20");
            (first.parse().unwrap()..end.parse().unwrap(), 200)
        }
        Err(_) => (u64::from(is_served)..u64::from(is_served) + 1, 80),
    };
    for seed in seeds {
        block_on(|| play(seed, steps, is_served)).unwrap();
    }
}

#[test]
fn each_line_lands_once_across_rotations_and_restarts() {
    for_seeds(false);
}

#[test]
fn each_line_lands_once_while_logs_rotate_under_a_running_pipe() {
    for_seeds(true);
}
