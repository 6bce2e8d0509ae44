//! Dividing a scan between tasks, once and for all: a task that runs again must read the same rows.

use vatn_engine::ship::{FileScan, Piece};

use super::node::Portion;
use crate::Homes;

/// Each slot gets at least the first number of tasks, so that a slow worker's can go to another, and at most the
/// second.
const ROUNDS: (u64, u64) = (2, 32);
/// The server holds the place of each part that each task writes, at about a kilobyte each. So in a large cluster
/// there are fewer rounds.
const MOST_BLOCKS: u64 = 1 << 20;
/// Within those bounds, a task reads this much at most.
const TASK_BYTES: u64 = 256 << 20;
/// So many files are worth a task, however small they are.
const TASK_FILES: u64 = 32;
/// Each part of a row group decodes its dictionaries again, so a cut must gain this much.
const LEAST_CUT: u64 = 1 << 20;

fn home_of<'a>(homes: &'a Homes, piece: &Piece) -> Option<&'a str> {
    homes.of(&format!("{}#{}", piece.location(), piece.start()))
}

pub(super) fn portions(scan: FileScan, homes: &Homes, slots: usize, task_size: u64) -> Vec<Portion> {
    if let Some(partitions) = scan.fixed_partitions() {
        let portion = |pieces: Vec<Piece>| Portion {
            home: pieces.first().and_then(|first| home_of(homes, first)).map(str::to_owned),
            pieces,
        };
        return partitions.into_iter().map(portion).collect();
    }
    // All pieces in one line, with each worker's together, which is then cut into equal lengths.
    let mut line: Vec<_> = scan.pieces().into_iter().map(|piece| (home_of(homes, &piece), piece)).collect();
    line.sort_by_key(|(home, _)| *home);
    let (bytes, slots) = (line.iter().map(|(_, piece)| piece.size()).sum::<u64>(), slots.max(1) as u64);
    let rounds = (MOST_BLOCKS / slots / slots.min(super::MOST_PARTS as u64)).clamp(ROUNDS.0, ROUNDS.1);
    let most = slots * (bytes / slots).div_ceil(TASK_BYTES).clamp(ROUNDS.0, rounds);
    let count = (bytes / task_size).max(line.len() as u64 / TASK_FILES).clamp(1, most);
    let count = if count > slots { count - count % slots } else { count };
    let (least, mut done) = (LEAST_CUT.min(task_size / 4), 0);
    let end_of = |task: usize| (u128::from(bytes) * (task as u128 + 1) / u128::from(count)) as u64;
    let mut tasks: Vec<Vec<(Option<&str>, Piece)>> = vec![Vec::new(); count as usize];
    let mut task = 0;
    for (home, mut piece) in line {
        while task + 1 < tasks.len() && done + piece.size() > end_of(task) + least {
            let room = end_of(task).saturating_sub(done);
            if room > least {
                tasks[task].push((home, piece.take_front(room)));
                done += room;
            }
            task += 1;
        }
        done += piece.size();
        tasks[task].push((home, piece));
    }
    let portion = |pieces: Vec<(Option<&str>, Piece)>| {
        let size = |run: &&[(Option<&str>, Piece)]| run.iter().map(|(_, piece)| piece.size()).sum::<u64>();
        let home = pieces.chunk_by(|a, b| a.0 == b.0).max_by_key(size).and_then(|run| run[0].0);
        Portion {
            home: home.map(str::to_owned),
            pieces: pieces.into_iter().map(|(_, piece)| piece).collect(),
        }
    };
    tasks.into_iter().map(portion).collect()
}
