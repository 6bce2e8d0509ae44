//! Shrinks the process once the server has fallen idle.

use std::time::Duration;

use mimalloc as _;
use vatn_engine::{Activity, Counts};

/// The server is idle when no statement or pipe has worked for this long.
const QUIET: Duration = Duration::from_secs(1);

pub(super) async fn shrink_when_idle(activity: Activity) {
    let (mut seen, mut shrunk_at) = (Counts::default(), None);
    loop {
        tokio::time::sleep(QUIET).await;
        let now = activity.counts();
        if now == seen && now.running + now.working == 0 && shrunk_at != Some(now) {
            shrunk_at = Some(now);
            return_free_memory();
            #[cfg(target_os = "linux")]
            unmap_code();
        }
        seen = now;
    }
}

/// The allocator hands freed memory back only in the course of later work, which an idle server has none of.
#[expect(unsafe_code, reason = "the allocator's crate has no safe way to ask")]
fn return_free_memory() {
    unsafe extern "C" {
        safe fn mi_collect(force: bool);
    }
    mi_collect(true);
}

/// Linux maps up to megabytes of the program around each page that runs, so one query leaves half of it
/// counted as resident. The pages stay in the system's cache, and are mapped again as they are needed.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no madvise")]
fn unmap_code() {
    let here = unmap_code as fn() as usize;
    let ours = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, _) = rest.split_once(" r-xp ")?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        // A packer leaves code in memory that has no file behind it, and so no inode.
        (range.contains(&here) && line.split_whitespace().nth(4)? != "0").then_some(range)
    };
    if let Some(code) = std::fs::read_to_string("/proc/self/maps").unwrap_or_default().lines().find_map(ours)
    {
        // SAFETY: the range is a read-only mapping of a file, so each page comes back with the same bytes.
        unsafe { libc::madvise(code.start as *mut libc::c_void, code.len(), libc::MADV_DONTNEED) };
    }
}
