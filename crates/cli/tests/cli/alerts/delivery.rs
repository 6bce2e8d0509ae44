//! What a webhook gets, and what happens when it does not take it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::hmac;
use serde_json::json;
use vatn_flow::watch_alerts_once;

use super::{SILENT, with_scene};
use crate::embedded::Asking;

const STATES: &str = "SELECT number, event, state, attempts FROM system.alert_deliveries";

#[test]
fn a_webhook_is_signed_and_holds_the_rows_as_they_are() {
    with_scene(1, async |it| {
        let secret = format!(", 'secret' = 'whsec_{}', 'token' = 'sesame'", BASE64.encode([7; 24]));
        it.channel("ops", &secret).await;
        let query = r#"SELECT 12345678901234567890.12 AS big, 'a"\n' AS `te"xt`, CAST(NULL AS INT) AS none"#;
        it.run(&format!("CREATE ALERT a TO ops AS {query}")).await;
        assert_eq!(it.rows("RUN ALERTS").await, ["a firing 1 0 1 NULL"]);
        assert_eq!(it.rows("RUN ALERT a").await, ["a firing 0 0 0 NULL"]);

        let [post] = &it.posts()[..] else { panic!("not one post") };
        assert!(
            post.body.ends_with(r#""rows":[{"big":12345678901234567890.12,"te\"xt":"a\"\n","none":null}]}"#)
        );
        let (id, body) = (post.header("webhook-id"), post.json());
        assert_eq!(it.rows("SELECT id FROM system.alert_deliveries").await, [id]);
        let head = ["id", "alert", "event", "time"].map(|name| body[name].as_str().unwrap());
        assert_eq!(head, [id, "a", "firing", "2025-06-15T15:06:40Z"]);
        assert_eq!(
            [post.header("webhook-timestamp"), post.header("authorization")],
            ["1750000000", "Bearer sesame"]
        );
        let signature = BASE64.decode(post.header("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
        let signed = format!("{id}.1750000000.{}", post.body);
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &[7; 24]), signed.as_bytes(), &signature).unwrap();
    });
}

#[test]
fn a_value_is_no_markup_in_a_chat_tool() {
    with_scene(2, async |it| {
        for format in ["slack", "discord", "teams"] {
            it.channel(format, &format!(", 'format' = '{format}'")).await;
        }
        it.run("CREATE ALERT a TO slack, discord, teams AS SELECT '<!here> ``` @everyone' AS v; RUN ALERT a")
            .await;
        let [slack, discord, teams] = &Vec::from_iter(it.posts().iter().map(|post| post.json()))[..] else {
            panic!()
        };
        assert_eq!(slack["text"], "[vatn] firing: a\n- v = &lt;!here&gt; ``` @everyone");
        assert_eq!(slack["mrkdwn"], false);
        assert_eq!(discord["content"], "```\n[vatn] firing: a\n- v = <!here> ''' @everyone\n```");
        assert_eq!(discord["allowed_mentions"], json!({"parse": []}));
        let run = json!({"type": "TextRun", "text": "- v = <!here> ``` @everyone"});
        assert_eq!(teams["attachments"][0]["content"]["body"][1]["inlines"], json!([run]));

        it.run("CREATE ALERT b TO discord AS SELECT repeat('é', 900) AS v FROM range(50); RUN ALERT b").await;
        let content = it.posts()[0].json()["content"].as_str().unwrap().to_owned();
        assert!(content.chars().count() <= 2_000 && content.contains("éé"), "{content}");
    });
}

#[test]
fn messages_wait_in_order_and_ever_longer_until_they_are_given_up() {
    with_scene(3, async |it| {
        it.run("CREATE TABLE t AS SELECT 1 AS n; CREATE ALERT a TO ops EVERY 1 DAY AS SELECT * FROM t").await;
        it.answer(&[503, 429, 404]);
        it.hears(0, &["firing"]).await;
        for (wait_ms, attempts) in [(9_999, 0), (1, 1), (19_999, 0)] {
            it.pass(wait_ms);
            assert_eq!(it.after(0).await.len(), attempts);
        }
        it.run("DELETE FROM t; RUN ALERT a").await;
        assert!(it.session.take_warnings().concat().contains("answered 404"));
        assert_eq!(it.rows(STATES).await, ["1 firing pending 3", "2 resolved pending 0"]);
        // A channel that has been mended is tried at once.
        it.posts();
        it.channel("ops", "").await;
        it.pass(1_000);
        let texts = it.after(0).await;
        assert!(
            texts.len() == 2 && texts[0].contains("firing") && texts[1].contains("resolved"),
            "{texts:?}"
        );

        // A message that is refused for what it is holds up no other.
        it.answer(&[400]);
        it.run("INSERT INTO t VALUES (1); RUN ALERT a").await;
        it.answer(&[500; 32]);
        it.run("DELETE FROM t; RUN ALERT a").await;
        for _ in 0..33 {
            it.after(60).await;
        }
        assert_eq!(
            it.rows(&format!("{STATES} WHERE number > 2")).await,
            ["3 firing failed 1", "4 resolved failed 32"]
        );
        it.run("DROP ALERT a").await;
        assert_eq!(it.lake.create_catalog().await.unwrap().deliveries().await.unwrap(), []);
    });
}

#[test]
fn a_test_says_what_went_wrong_and_follows_no_redirect() {
    with_scene(4, async |it| {
        it.run("TEST ALERT CHANNEL ops").await;
        assert_eq!(it.posts()[0].json()["text"], "[vatn] test: ops\nadmin has tested this channel.");
        it.answer(&[307]);
        let error = it.fails("TEST ALERT CHANNEL ops", "redirects are not followed").await;
        assert!(!error.to_string().contains("/hook"), "{error}");
        assert_eq!(Vec::from_iter(it.posts().into_iter().map(|post| post.path)), ["/hook"]);
    });
}

#[test]
fn an_attempt_that_a_crash_cut_off_is_made_again_under_its_id() {
    with_scene(5, async |it| {
        it.run("CREATE ALERT a TO ops AS SELECT 1").await;
        it.answer(&[SILENT]);
        let taken = async {
            while it.receiver.lock().posts.is_empty() {
                tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            }
        };
        tokio::select! { ended = watch_alerts_once(&it.lake) => panic!("{ended:?}"), () = taken => {} }
        let first = it.posts().remove(0);
        assert_eq!(it.rows("RUN ALERT a").await, ["a firing 0 0 0 NULL"]);
        it.hears_nothing(0).await;
        it.pass(60_000);
        watch_alerts_once(&it.lake).await.unwrap();
        assert_eq!(Vec::from_iter(it.posts().into_iter().map(|post| post.body)), [first.body]);
        assert_eq!(it.rows(STATES).await, ["1 firing sent 2"]);
    });
}
