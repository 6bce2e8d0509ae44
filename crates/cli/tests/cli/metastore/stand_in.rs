//! A metastore in memory, which can be made to fail at any call.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio_util::codec::Framed;
use vatn_lakes::hive::thrift::{
    ApplicationException, Codec, Database, EnvironmentContext, Exception, Fields, GetTableRequest, LockId,
    LockRequest, LockResponse, Message, Partition, ShownLock, Table, Wire,
};

/// What happens to the next call of some name.
pub enum Mishap {
    /// The connection closes, and the call is not carried out.
    Lost,
    /// It is carried out, and then the connection closes.
    Unanswered,
    /// It is carried out, and then this exception is thrown.
    Misreported(i16, &'static str),
    /// This happens first.
    After(Box<dyn FnOnce(&mut State) + Send>),
}

#[derive(Default)]
pub struct State {
    pub databases: BTreeMap<String, Database>,
    /// By name alone.
    pub tables: BTreeMap<String, Table>,
    /// Of any table, by their names.
    pub partitions: BTreeMap<String, Partition>,
    /// The first is held, and the others wait.
    pub locks: Vec<ShownLock>,
    pub now_ms: i64,
    pub mishaps: BTreeMap<&'static str, Mishap>,
    /// The calls that this release of Hive lacks.
    pub lacking: Vec<&'static str>,
    pub calls: Vec<Message>,
}

fn result<T: Wire>(value: &T) -> Fields {
    Fields::new().with(0, value)
}

fn thrown(number: i16, message: &str) -> Fields {
    Fields::new().with(number, &Exception { message: message.to_owned(), ..Exception::default() })
}

impl State {
    fn lock_state(&self, id: i64) -> Option<Fields> {
        let place = self.locks.iter().position(|lock| lock.id == id)?;
        let state = if place == 0 { LockResponse::ACQUIRED } else { LockResponse::WAITING };
        Some(result(&LockResponse { id, state, ..LockResponse::default() }))
    }

    fn alter(&mut self, arguments: &Fields) -> Fields {
        let (name, new) = (arguments.need::<String>(2).unwrap(), arguments.need::<Table>(3).unwrap());
        let context = arguments.need::<EnvironmentContext>(4).unwrap().properties;
        if let Some(key) = context.get("expected_parameter_key")
            && !self.lacking.contains(&"expected_parameter_key")
            && self.tables[&name].parameters[key] != context["expected_parameter_value"]
        {
            return thrown(
                2,
                &format!("The table has been modified. The parameter value for key '{key}' is"),
            );
        }
        if new.partition_keys.len() != self.tables[&name].partition_keys.len() {
            return thrown(1, "partition keys can not be changed.");
        }
        self.tables.remove(&name);
        self.tables.insert(new.name.clone(), new);
        Fields::new()
    }

    fn carry_out(&mut self, call: &str, arguments: &Fields) -> Fields {
        let text = |number: i16| arguments.need::<String>(number).unwrap();
        let lock = || arguments.need::<LockId>(1).unwrap().id;
        match call {
            "get_all_databases" => result(&self.databases.keys().cloned().collect::<Vec<_>>()),
            "get_database" => self.databases.get(&text(1)).map_or(thrown(1, "no database"), result),
            "create_database" | "alter_database" => {
                let new: Database = arguments.need(if call == "create_database" { 1 } else { 2 }).unwrap();
                self.databases.insert(new.name.clone(), new);
                Fields::new()
            }
            "drop_database" => {
                self.databases.remove(&text(1));
                Fields::new()
            }
            "get_all_tables" => result(&self.tables.keys().cloned().collect::<Vec<_>>()),
            "get_table" => self.tables.get(&text(2)).map_or(thrown(2, "no table"), result),
            "get_table_req" => match self.tables.get(&arguments.need::<GetTableRequest>(1).unwrap().table) {
                Some(table) => result(&Fields::new().with(1, table)),
                None => thrown(2, "no table"),
            },
            "create_table" => {
                let new: Table = arguments.need(1).unwrap();
                self.tables.insert(new.name.clone(), new);
                Fields::new()
            }
            "alter_table_with_environment_context" => self.alter(arguments),
            "drop_table" => {
                self.tables.remove(&text(2));
                Fields::new()
            }
            "get_partition_names" => result(&self.partitions.keys().cloned().collect::<Vec<_>>()),
            "get_partitions_by_names" => {
                let names = arguments.need::<Vec<String>>(3).unwrap();
                result(&names.iter().map(|name| self.partitions[name].clone()).collect::<Vec<_>>())
            }
            "lock" => {
                let id = self.locks.iter().map(|lock| lock.id).max().unwrap_or(0) + 1;
                let LockRequest { user, host, agent, .. } = arguments.need(1).unwrap();
                let state =
                    if self.locks.is_empty() { LockResponse::ACQUIRED } else { LockResponse::WAITING };
                let last_heartbeat = self.now_ms;
                self.locks.push(ShownLock {
                    id,
                    state,
                    user,
                    host,
                    agent,
                    last_heartbeat,
                    ..ShownLock::default()
                });
                self.lock_state(id).unwrap()
            }
            "check_lock" => self.lock_state(lock()).unwrap_or(thrown(3, "no lock")),
            "heartbeat" => self.lock_state(lock()).map_or(thrown(1, "no lock"), |_| Fields::new()),
            "unlock" => {
                self.locks.retain(|held| held.id != lock());
                Fields::new()
            }
            "show_locks" => result(&Fields::new().with(1, &self.locks)),
            other => panic!("unexpected call {other}"),
        }
    }

    /// `None` closes the connection.
    fn answer(&mut self, call: &Message) -> Option<Message> {
        self.calls.push(call.clone());
        if self.lacking.contains(&call.name.as_str()) {
            return Some(call.refusal(ApplicationException::UNKNOWN_METHOD, "Invalid method name"));
        }
        let mishap = match self.mishaps.remove(call.name.as_str()) {
            Some(Mishap::Lost) => return None,
            Some(Mishap::After(first)) => {
                first(self);
                None
            }
            other => other,
        };
        let body = self.carry_out(&call.name, &call.body);
        match mishap {
            Some(Mishap::Unanswered) => None,
            Some(Mishap::Misreported(number, message)) => Some(call.reply(thrown(number, message))),
            _ => Some(call.reply(body)),
        }
    }
}

/// Its URI, and what it holds.
pub async fn start() -> (String, Arc<Mutex<State>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (uri, state) =
        (format!("thrift://{}", listener.local_addr().unwrap()), Arc::<Mutex<State>>::default());
    let shared = state.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut stream, state) = (Framed::new(socket, Codec::new(1 << 20)), shared.clone());
            tokio::spawn(async move {
                while let Some(Ok(call)) = stream.next().await {
                    let answer = state.lock().answer(&call);
                    let Some(answer) = answer else { return };
                    if stream.send(answer).await.is_err() {
                        return;
                    }
                }
            });
        }
    });
    (uri, state)
}
