//! Row policies, masks and column grants: that nothing gets round them, and that they change nothing else.

mod barrier;
mod ways;

use vatn_engine::{Session, split_statements};

async fn run(session: &mut Session, script: &str) -> Vec<String> {
    let mut rows = Vec::new();
    for piece in split_statements(script) {
        rows = Box::pin(crate::embedded::rows(session, piece.text)).await;
    }
    rows
}
