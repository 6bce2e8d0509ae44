//! A tool that makes its tables anew each day leaves ever more grants on dropped ones.

use vatn_catalog::{CommitNumber, Family};
use vatn_cli::{ADMIN, block_on};

use crate::embedded::{open, rows};

#[test]
fn the_oldest_are_forgotten_and_transactions_do_not_conflict_over_them() {
    block_on(|| async {
        let folder = tempfile::tempdir().unwrap();
        let (lake, mut one) = open(folder.path(), 1, None).await;
        let mut other = lake.session(ADMIN).unwrap();
        let names = Vec::from_iter((0..1_010).map(|at| format!("c{at}")));
        for statement in [
            "CREATE USER ana".to_owned(),
            "CREATE TABLE a (n INT)".to_owned(),
            "CREATE TABLE b (n INT)".to_owned(),
            format!("CREATE TABLE wide ({} INT)", names.join(" INT, ")),
            format!("GRANT SELECT ({}) ON wide TO ana", names.join(", ")),
            "DROP TABLE wide".to_owned(),
        ] {
            rows(&mut one, &statement).await;
        }
        for (session, table) in [(&mut one, "a"), (&mut other, "b")] {
            rows(session, "BEGIN").await;
            rows(session, &format!("GRANT SELECT ON {table} TO ana")).await;
        }
        rows(&mut one, "COMMIT").await;
        rows(&mut other, "COMMIT").await;
        let catalog = lake.create_catalog().await.unwrap();
        assert_eq!(catalog.of_family(CommitNumber::LATEST, Family::Grant).await.unwrap().len(), 1_002);
        let mut ana = lake.session("ana").unwrap();
        assert_eq!(rows(&mut ana, "SELECT count(*) FROM a, b").await, ["0"]);
    })
    .unwrap();
}
