//! The token with which one attempt of a Python job acts as the job's owner.

use std::time::Duration;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use vatn_base::{Error, Result, quote_text};
use vatn_engine::{Lake, Outcome, Session};

/// Changes to tokens conflict with each other, so the runs of one process take turns.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Dropping it revokes it too, though nobody waits for that.
pub(super) struct Token {
    pub(super) text: String,
    /// The owner's session and the token's comment, until it is revoked.
    live: Option<(Session, String)>,
}

/// The first column of a statement's rows.
async fn texts(session: &mut Session, sql: &str) -> Result<Vec<String>> {
    let Outcome::Rows(rows) = session.execute(sql).await? else { return Ok(Vec::new()) };
    let mut texts = Vec::new();
    for batch in rows.try_collect::<Vec<RecordBatch>>().await? {
        texts.extend(vatn_dialect::to_text(batch.column(0))?.iter().flatten().map(str::to_owned));
    }
    Ok(texts)
}

async fn revoke_all(session: &mut Session, comment: &str) -> Result<()> {
    let sql = format!(
        "SELECT id FROM system.tokens WHERE comment = {} AND user_name = current_user()",
        quote_text(comment)
    );
    for id in texts(session, &sql).await? {
        let _turn = TURN.lock().await;
        session.execute(&format!("REVOKE TOKEN IF EXISTS {}", quote_text(&id))).await?;
    }
    Ok(())
}

impl Token {
    /// It takes the place of any that a dead server has left under the same `comment`.
    pub(super) async fn create(lake: &Lake, user: &str, comment: String, life: Duration) -> Result<Self> {
        let mut session = lake.session(user)?;
        session.set_background("job");
        revoke_all(&mut session, &comment).await?;
        let sql =
            format!("CREATE TOKEN EXPIRES IN {} SECONDS COMMENT {}", life.as_secs(), quote_text(&comment));
        let _turn = TURN.lock().await;
        let text = texts(&mut session, &sql)
            .await?
            .pop()
            .ok_or_else(|| Error::internal("CREATE TOKEN gave no token"))?;
        Ok(Self { text, live: Some((session, comment)) })
    }

    pub(super) async fn revoke(mut self) -> Result<()> {
        let Some((session, comment)) = &mut self.live else { return Ok(()) };
        revoke_all(session, comment).await?;
        self.live = None;
        Ok(())
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if let (Some((mut session, comment)), Ok(runtime)) =
            (self.live.take(), tokio::runtime::Handle::try_current())
        {
            // If this fails as well, the token runs out.
            runtime.spawn(async move { drop(revoke_all(&mut session, &comment).await) });
        }
    }
}
