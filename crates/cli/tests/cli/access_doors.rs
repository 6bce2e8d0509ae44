//! One grant, one denial and one revoked token, through every door.

use arrow_flight::sql::client::FlightSqlServiceClient;
use futures::TryStreamExt;
use serde_json::json;
use sqlx::{Connection, PgConnection};
use tonic::transport::{Channel, Endpoint};
use vatn_cli::block_on;

use crate::served::Served;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Answer {
    Allowed,
    Denied,
    Unauthenticated,
}

fn of_status(status: u16) -> Answer {
    match status {
        200 => Answer::Allowed,
        403 => Answer::Denied,
        401 => Answer::Unauthenticated,
        other => panic!("status {other}"),
    }
}

/// One user's clients, whose connections stay open.
pub struct Clients {
    url: String,
    pub token: String,
    http: reqwest::Client,
    postgres: PgConnection,
    flight: FlightSqlServiceClient<Channel>,
}

impl Clients {
    pub async fn connect(served: &Served, user: &str) -> Self {
        let token = served.token_for(user).await;
        let address = format!("postgres://{user}:{token}@{}/lake?sslmode=disable", served.postgres);
        let channel = Endpoint::from_shared(format!("http://{}", served.flight)).unwrap().connect().await;
        let mut flight = FlightSqlServiceClient::new(channel.unwrap());
        flight.set_token(token.clone());
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self {
            url: served.url.clone(),
            token,
            http,
            postgres: PgConnection::connect(&address).await.unwrap(),
            flight,
        }
    }

    async fn by_flight(&mut self, sql: &str) -> Result<usize, arrow_flight::error::FlightError> {
        let ticket = self.flight.execute(sql.to_owned(), None).await?.endpoint.remove(0).ticket.unwrap();
        let batches: Vec<_> = self.flight.do_get(ticket).await?.try_collect().await?;
        Ok(batches.iter().map(|batch| batch.num_rows()).sum())
    }

    /// Reads a table of one row through HTTP, the Iceberg catalog, the PostgreSQL wire and Flight.
    pub async fn read(&mut self, table: &str) -> [Answer; 4] {
        let sql = format!("SELECT id FROM demo.{table}");
        let query = self.http.post(format!("{}/api/v1/sql", self.url)).json(&json!({"sql": sql}));
        let load = self.http.get(format!("{}/iceberg/v1/namespaces/demo/tables/{table}", self.url));
        let http = query.bearer_auth(&self.token).send().await.unwrap().status().as_u16();
        let rest = load.bearer_auth(&self.token).send().await.unwrap().status().as_u16();
        let postgres = match sqlx::raw_sql(&sql).fetch_one(&mut self.postgres).await {
            Ok(_) => Answer::Allowed,
            Err(sqlx::Error::Database(e)) if e.code().as_deref() == Some("42501") => Answer::Denied,
            Err(sqlx::Error::Database(e)) if e.code().is_some_and(|code| code.starts_with("28")) => {
                Answer::Unauthenticated
            }
            Err(other) => panic!("{other:?}"),
        };
        let flight = match self.by_flight(&sql).await.map_err(|e| format!("{e:?}")) {
            Ok(1) => Answer::Allowed,
            Err(e) if e.contains("PermissionDenied") => Answer::Denied,
            Err(e) if e.contains("Unauthenticated") => Answer::Unauthenticated,
            other => panic!("{other:?}"),
        };
        [of_status(http), of_status(rest), postgres, flight]
    }
}

#[test]
fn every_door_gives_the_same_answer_on_connections_that_stay_open() {
    block_on(async || {
        let served = Served::start().await;
        let script = "CREATE DATABASE demo; CREATE USER ana; CREATE ROLE analyst; GRANT analyst TO ana;
            CREATE TABLE demo.orders AS SELECT 1 AS id; CREATE TABLE demo.pay AS SELECT 2 AS id";
        served.admin(script).await;
        let mut ana = Clients::connect(&served, "ana").await;
        assert_eq!(ana.read("orders").await, [Answer::Denied; 4]);
        served.admin("GRANT SELECT ON demo.orders TO analyst").await;
        assert_eq!(ana.read("orders").await, [Answer::Allowed; 4]);
        assert_eq!(ana.read("pay").await, [Answer::Denied; 4]);
        served.admin("REVOKE analyst FROM ana").await;
        assert_eq!(ana.read("orders").await, [Answer::Denied; 4]);
        served.admin(&format!("GRANT analyst TO ana; REVOKE TOKEN '{}'", ana.token)).await;
        assert_eq!(ana.read("orders").await, [Answer::Unauthenticated; 4]);
        drop(ana);
        served.stop().await;
    })
    .unwrap();
}
