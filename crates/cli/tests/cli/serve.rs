//! `vatn serve` and `vatn token`, as processes.

mod url;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command};

use crate::http::ENDLESS;
use crate::sandbox::{Run, Sandbox, eventually};

const FREE_PORTS: [&str; 3] =
    ["--listen=127.0.0.1:0", "--pg-listen=127.0.0.1:0", "--flight-listen=127.0.0.1:0"];

/// A server of the lake `served` in a sandbox, so that the sandbox's own `lake` stays untouched.
pub struct Serving<'a> {
    sandbox: &'a Sandbox,
    child: Child,
    /// What it printed, by each line's first word.
    printed: BTreeMap<String, String>,
    token: String,
}

impl<'a> Serving<'a> {
    pub fn start(sandbox: &'a Sandbox, flags: &[&str]) -> Self {
        Self::start_with_only(sandbox, &[&FREE_PORTS, flags].concat())
    }

    pub fn demo(sandbox: &'a Sandbox) -> Self {
        Self::start_by(sandbox, &[&["demo", "--serve"], &FREE_PORTS[..]].concat())
    }

    fn start_with_only(sandbox: &'a Sandbox, flags: &[&str]) -> Self {
        Self::start_by(sandbox, &[&["serve"], flags].concat())
    }

    fn start_by(sandbox: &'a Sandbox, arguments: &[&str]) -> Self {
        let mut command = sandbox.command(&[&["--lake", "served"], arguments].concat());
        let child = command.stderr(File::create(sandbox.path("log")).unwrap()).spawn().unwrap();
        let mut serving = Self { sandbox, child, printed: BTreeMap::new(), token: String::new() };
        let mut lines = BufReader::new(serving.child.stdout.take().unwrap()).lines();
        loop {
            let line = lines.next().unwrap_or_else(|| panic!("{}", serving.log())).unwrap();
            if line == "ready" {
                break;
            }
            serving
                .printed
                .extend(line.split_once(' ').map(|(name, rest)| (name.into(), rest.trim().into())));
        }
        let in_link = serving.printed("console").and_then(|link| Some(link.split_once("#token=")?.1));
        serving.token = serving.printed("token").or(in_link).unwrap_or_default().to_owned();
        serving
    }

    /// The rest of the line of its greeting that starts with this word.
    pub fn printed(&self, name: &str) -> Option<&str> {
        self.printed.get(name).map(String::as_str)
    }

    /// A command that works on the server.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.command(&[arguments, &["--url", &self.printed["http"]]].concat());
        command.env("VATN_TOKEN", &self.token);
        command
    }

    fn vatn(&self, arguments: &[&str]) -> Run {
        Run::of(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn csv(&self, sql: &str) -> String {
        self.vatn(&["sql", "--format", "csv", "-c", sql]).succeeded().stdout
    }

    /// The body of a route's answer, which must be a success.
    pub fn get(&self, route: &str) -> String {
        let client = reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        let request = client.get(format!("{}{route}", self.printed["http"])).bearer_auth(&self.token);
        let answer =
            || async { request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap() };
        vatn_cli::block_on(answer).unwrap()
    }

    fn until_endless_queries(&self, count: usize) {
        let sql = "SELECT id FROM system.queries WHERE state = 'running' AND sql LIKE '%range(1%' AND sql NOT LIKE '%LIKE%'";
        assert!(eventually(|| self.csv(sql).lines().count() == count + 1));
    }

    fn log(&self) -> String {
        fs::read_to_string(self.sandbox.path("log")).unwrap()
    }

    pub fn stop(&mut self, signal_name: &str) {
        signal(&self.child, signal_name);
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{}", self.log());
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn signal(child: &Child, name: &str) {
    let kill = Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status();
    assert!(kill.unwrap().success());
}

#[test]
fn only_the_first_start_shows_a_token_and_the_log_holds_no_secret() {
    let sandbox = Sandbox::new();
    let mut first = Serving::start(&sandbox, &["--log-format", "json", "--log-level", "debug"]);
    assert_eq!(first.printed["iceberg"], format!("{}/iceberg", first.printed["http"]));
    assert_eq!(
        first.csv("CREATE USER ana PASSWORD 'correct horse'; SELECT current_user() AS me"),
        "me\nadmin\n"
    );
    first.vatn(&["sql", "-c", "CREATE USER bo PASSWORD 'correct horse' oops"]).failed(&[]);
    first.stop("TERM");
    let log = first.log();
    assert!(!log.contains(&first.token) && !log.contains("horse"), "{log}");
    let events: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        events.iter().any(|event| event["operation"] == "CREATE USER" && event["door"] == "http"),
        "{log}"
    );
    assert_eq!(events.last().unwrap()["message"], "stopped");

    let mut second = Serving::start(&sandbox, &[]);
    assert_eq!(second.token, "");
    second.token = first.token.clone();
    assert_eq!(second.csv("SELECT 1 AS n"), "n\n1\n");
    second.stop("INT");
}

#[test]
fn a_signal_cancels_what_outlasts_the_grace_period_and_exits_0() {
    let sandbox = Sandbox::new();
    let mut server = Serving::start(&sandbox, &["--shutdown-grace", "50ms"]);
    let script = format!("BEGIN; CREATE TABLE t AS SELECT 1 AS a; {ENDLESS}; COMMIT");
    let client = server.command(&["sql", "-c", &script]).spawn().unwrap();
    server.until_endless_queries(1);
    server.stop("TERM");
    Run::wait(client).failed(&["cancelled"]);
    assert_eq!(
        sandbox.vatn(&["--lake", "served", "sql", "--format", "jsonl", "-c", "SHOW TABLES"]).stdout,
        ""
    );
}

#[test]
fn flags_override_the_file_and_wrong_settings_stop_the_start() {
    let sandbox = Sandbox::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let serve = |flags: &[&str]| {
        sandbox.vatn(&[&["--lake=served", "serve", "--listen=0", "--flight-listen=off"], flags].concat())
    };
    serve(&["--pg-listen", &address]).failed(&[&address, "--pg-listen"]);
    serve(&["--pg-listen", "everywhere"]).ended(2, &["HOST:PORT"]);
    serve(&["--pg-listen=off", "--query-timeout", "soon"]).ended(2, &["30s"]);
    serve(&["--pg-listen=off", "--max-running-queries", "0"]).ended(2, &[]);
    serve(&["--pg-listen=off", "--tls-cert", "a.pem"]).failed(&["--tls-key"]);
    serve(&["--pg-listen=off", "--oidc-audience", "vatn"]).failed(&["issuer"]);
    sandbox.write("served/vatn.toml", "[server]\nlissen = '1'");
    serve(&["--pg-listen=off"]).failed(&["lissen"]);

    let file = format!(
        "[server]\nlisten = '{address}'\npg_listen = 'off'\nquery_timeout = 1.5\nmax_request_size = '1KB'"
    );
    sandbox.write("served/vatn.toml", file);
    let server = Serving::start_with_only(&sandbox, &["--listen=0", "--flight-listen=off"]);
    assert_eq!((&*server.printed["postgres"], &*server.printed["flight"]), ("off", "off"));
    server.vatn(&["sql", "-c", ENDLESS]).failed(&["time limit"]);
    server.vatn(&["sql", "-c", &format!("SELECT '{}'", "x".repeat(1024))]).failed(&["max_request_size"]);
}

#[test]
fn a_door_whose_default_port_is_taken_stays_shut() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let test = || async {
        use vatn_server::{Door, Listen, Server, Settings};
        let lake = vatn_cli::assemble(vatn_engine::LakeOptions::new(folder.path())).await.unwrap();
        let settings = Settings {
            http: Listen::Off,
            postgres: Listen::IfFree(taken.local_addr().unwrap().to_string()),
            flight: Listen::IfFree("127.0.0.1:0".into()),
            ..Settings::default()
        };
        let server = Server::start(lake.clone(), vatn_govern::Authenticator::new(lake).unwrap(), settings);
        let server = server.await.unwrap();
        assert_eq!(Door::ALL.map(|door| server.address(door).is_some()), [false, false, true, false]);
    };
    vatn_cli::block_on(test).unwrap();
}

#[test]
fn with_a_certificate_only_clients_that_trust_it_get_in() {
    let sandbox = Sandbox::new();
    let issue = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, other) = (issue(), issue());
    sandbox.write("served/cert.pem", ours.cert.pem());
    sandbox.write("served/key.pem", ours.signing_key.serialize_pem());
    sandbox.write("other.pem", other.cert.pem());
    sandbox.write("served/vatn.toml", "[server]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'");
    let serve = |flag| sandbox.vatn(&[&["--lake=served", "serve", flag], &FREE_PORTS[..]].concat());
    serve("--tls-cert=other.pem").failed(&["cannot use the key"]);
    serve("--tls-key=other.pem").failed(&["no private key"]);

    let mut server = Serving::start(&sandbox, &[]);
    assert!(
        server.printed["http"].starts_with("https://") && server.printed["flight"].starts_with("grpc+tls://")
    );
    let query = ["sql", "--format=jsonl", "-c", "SELECT 1 AS n"];
    let trusting = |file| Run::of(server.command(&query).env("VATN_CA_FILE", file));
    assert_eq!(trusting("served/cert.pem").succeeded().stdout, "{\"n\":1}\n");
    trusting("other.pem").failed(&["certificate"]);
    server.printed.insert("http".into(), server.printed["http"].replace("https", "http"));
    server.vatn(&query).failed(&["cannot reach"]);
}

#[test]
fn tokens_are_made_listed_and_revoked_beside_a_running_server() {
    let sandbox = Sandbox::new();
    let mut server = Serving::start(&sandbox, &[]);
    server.csv("CREATE USER ana");
    let token = |arguments: &[&str]| sandbox.vatn(&[&["--lake=served", "token"], arguments].concat());
    token(&["create", "nobody"]).failed(&["nobody"]);
    let made = token(&["create", "ana", "--expires-in", "90d"]).succeeded();
    assert_eq!((made.stdout.split_whitespace().count(), &*made.stderr), (1, ""));
    server.token = made.stdout.trim().to_owned();
    assert_eq!(server.csv("SELECT current_user() AS me"), "me\nana\n");
    server.vatn(&["token", "create", "admin"]).failed(&[]);

    let listed = server.vatn(&["token", "list", "--format", "jsonl"]).succeeded().stdout;
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    assert!(listed["expires_at"].is_string() && !listed.to_string().contains(&server.token), "{listed}");
    token(&["revoke", listed["id"].as_str().unwrap()]).succeeded();
    server.vatn(&["sql", "-c", "SELECT 1"]).failed(&["VATN_TOKEN"]);
}
