//! Browsers that are signed in.

use vatn_base::Result;

use crate::database::database_error;
use crate::{Catalog, Record};

/// A further one signs out the user's browser whose time would have ended first.
const MOST_FOR_A_USER: i64 = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub credential: Option<String>,
    pub groups: Vec<String>,
    pub sign_in: i64,
    pub expires_ms: i64,
}

impl Catalog {
    pub async fn add_login(&self, hash: &str, login: &Login, now_ms: i64) -> Result<()> {
        let trim = "DELETE FROM logins WHERE expires_ms <= $1 OR user_name = $2 AND hash NOT IN \
            (SELECT hash FROM logins WHERE user_name = $2 ORDER BY expires_ms DESC LIMIT $3)";
        let bounds = vec![now_ms.into(), login.user.as_str().into(), (MOST_FOR_A_USER - 1).into()];
        let cells = vec![
            hash.into(),
            login.user.as_str().into(),
            login.credential.as_deref().into(),
            serde_json::json!(login.groups).to_string().as_str().into(),
            login.sign_in.into(),
            login.expires_ms.into(),
        ];
        let insert = Record::new("INSERT INTO logins VALUES ($1, $2, $3, $4, $5, $6)", cells);
        self.write_records(&[Record::new(trim, bounds), insert], now_ms).await
    }

    pub async fn login(&self, hash: &str) -> Result<Option<Login>> {
        let query =
            "SELECT user_name, credential, groups_json, sign_in, expires_ms FROM logins WHERE hash = $1";
        let row = sqlx::query_as(query).bind(hash).fetch_optional(&self.quick).await;
        let login = |(user, credential, groups, sign_in, expires_ms): (_, _, String, _, _)| {
            let groups = serde_json::from_str(&groups).map_err(|e| sqlx::Error::Decode(e.into()))?;
            Ok(Login { user, credential, groups, sign_in, expires_ms })
        };
        row.and_then(|row| row.map(login).transpose()).map_err(database_error)
    }

    pub async fn end_login(&self, hash: &str) -> Result<()> {
        let delete = sqlx::query("DELETE FROM logins WHERE hash = $1").bind(hash);
        delete.execute(&self.durable).await.map(drop).map_err(database_error)
    }
}
