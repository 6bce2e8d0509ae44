//! Servers that race and restart, a statement that races them, and a receiver that fails at random.

use std::collections::BTreeSet;

use vatn_cli::assemble;
use vatn_engine::LakeOptions;
use vatn_flow::watch_alerts_once;

use super::{MINUTE_MS, with_scene};
use crate::embedded::{Asking, Dice, options, rows};

#[test]
fn each_change_of_each_key_is_heard_once_and_in_order() {
    with_scene(11, async |it| {
        let (dice, mut wrong, mut changes) = (Dice::new(11), BTreeSet::new(), Vec::new());
        it.run("CREATE VIEW wrong AS SELECT 0 AS k WHERE false; CREATE ALERT a TO ops KEY (k) AS SELECT k FROM wrong")
            .await;
        let (folder, ambient) = (it.folder.path().join("lake"), it.lake.ambient().clone());
        let start = async || {
            assemble(LakeOptions { ambient: ambient.clone(), ..options(&folder).await }).await.unwrap()
        };
        let mut other = start().await;
        for _ in 0..25 {
            if dice.below(4) > 0 {
                let key = dice.below(3);
                let event = if wrong.remove(&key) { "resolved" } else { "firing" };
                wrong.extend((event == "firing").then_some(key));
                changes.push(format!("[vatn] {event}: a\n- k = {key}"));
                let keys = String::from_iter(wrong.iter().map(|key| format!(", {key}")));
                it.run(&format!(
                    "CREATE OR REPLACE VIEW wrong AS SELECT id AS k FROM range(3) WHERE id IN (-1{keys})"
                ))
                .await;
            }
            if dice.below(8) == 0 {
                other.close().await;
                other = start().await;
            }
            it.answer(&[dice.pick(&[200, 200, 503])]);
            it.pass(MINUTE_MS);
            let statement = if dice.below(2) == 0 { "RUN ALERT a" } else { "SHOW ALERTS" };
            let (one, two, _) = tokio::join!(
                watch_alerts_once(&it.lake),
                watch_alerts_once(&other),
                rows(&mut it.session, statement)
            );
            one.and(two).unwrap();
        }
        it.receiver.lock().answers.clear();
        it.run("RUN ALERT a").await;
        let posts = it.posts();
        let taken = posts.iter().filter(|post| post.status == 200);
        assert_eq!(
            Vec::from_iter(taken.map(|post| post.json()["text"].as_str().unwrap().to_owned())),
            changes
        );
        assert!(changes.len() > 10 && posts.len() > changes.len());
    });
}
