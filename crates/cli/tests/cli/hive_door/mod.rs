//! vatn as a Hive Metastore, to a client that speaks Thrift and writes its own metadata files. The interop suite
//! `listener` has real ones.

mod access;
mod calls;
mod client;
mod commits;
mod locks;

use vatn_base::Ambient;
use vatn_engine::Lake;
use vatn_govern::Authenticator;
use vatn_server::{Door, Listen, Server, Settings};

use self::client::Hive;
use crate::served::Served;

/// A server with no other door.
async fn open_door(lake: &Lake, user: &str) -> Server {
    let settings = Settings {
        http: Listen::Off,
        postgres: Listen::Off,
        flight: Listen::Off,
        hive: Listen::At("127.0.0.1:0".into()),
        hive_user: Some(user.to_owned()),
        max_request_bytes: 1 << 20,
        ..Settings::default()
    };
    Box::pin(Server::start(lake.clone(), Authenticator::new(lake.clone()).unwrap(), settings)).await.unwrap()
}

/// A lake with the database `db`, in which the door's user `etl` may do all.
struct World {
    served: Served,
    door: Server,
}

impl World {
    async fn client(&self) -> Hive {
        Hive::connect(&self.door, &self.served.lake).await
    }

    async fn sql(&self, script: &str) -> Vec<String> {
        self.served.admin(script).await
    }

    fn address(&self) -> std::net::SocketAddr {
        self.door.address(Door::Hive).unwrap()
    }
}

fn with_door_at(ambient: Ambient, test: impl AsyncFnOnce(&World, Hive) + Send) {
    vatn_cli::block_on(async || {
        let served = Served::start_with(|options, _| options.ambient = ambient).await;
        served.admin("CREATE DATABASE db; CREATE USER etl; GRANT ALL ON DATABASE db TO etl").await;
        let world = World { door: open_door(&served.lake, "etl").await, served };
        test(&world, world.client().await).await;
        world.door.stop(std::future::pending()).await;
        world.served.stop().await;
    })
    .unwrap();
}

fn with_door(test: impl AsyncFnOnce(&World, Hive) + Send) {
    with_door_at(Ambient::system(), test);
}
