//! How to reach a topic: its brokers, TLS, SASL, and the settings that are passed to librdkafka.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use vatn_base::{Error, Result};

use super::Options;
use crate::pipe::Feed;

pub(super) const SECRETS: &[&str] = &["password", "registry_password", "tls_key", "tls_key_password"];
/// Whatever decides who gets to see a password.
pub(super) const ADDRESSES: &[&str] = &[
    "brokers",
    "registry",
    "security_protocol",
    "sasl_mechanism",
    "kafka.ssl.endpoint.identification.algorithm",
];
/// Each of these holds PEM, or the path of a file that does. librdkafka is never given a path.
const PEMS: [(&str, &str); 3] =
    [("tls_ca", "ssl.ca.pem"), ("tls_certificate", "ssl.certificate.pem"), ("tls_key", "ssl.key.pem")];
const LONGEST_PEM: u64 = 1 << 20;
const LONGEST_TOPIC: usize = 249;
const PREFIX: &str = "kafka.";

/// Only these are passed on. Others load libraries, run commands, open files, or undo what a pipe promises.
const FOR_BOTH: &[&str] = &[
    "broker.address.family",
    "client.dns.lookup",
    "client.id",
    "connections.max.idle.ms",
    "message.max.bytes",
    "receive.message.max.bytes",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "socket.timeout.ms",
    "ssl.cipher.suites",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.sigalgs.list",
];
const FOR_READING: &[&str] = &[
    "check.crcs",
    "client.rack",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "group.id",
    "max.partition.fetch.bytes",
    "queued.max.messages.kbytes",
    "queued.min.messages",
];
const FOR_WRITING: &[&str] = &[
    "batch.num.messages",
    "batch.size",
    "compression.level",
    "compression.type",
    "linger.ms",
    "message.timeout.ms",
    "partitioner",
    "queue.buffering.max.kbytes",
];

const READING: &[(&str, &str)] = &[
    // The library assigns no partitions without a group's name, though the group is never joined.
    ("group.id", "vatn"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    // The library's safe interface tells a topic's id only in this log.
    ("debug", "metadata"),
    ("queued.min.messages", "32768"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.max.bytes", "2097152"),
    ("max.partition.fetch.bytes", "1048576"),
    // By default a full queue stops fetching for a second, long after it has been emptied.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.error.backoff.ms", "100"),
    // Other requests wait behind a fetch.
    ("fetch.wait.max.ms", "100"),
];
const WRITING: &[(&str, &str)] = &[
    // This also has every replica acknowledge, and keeps the order when a message is sent again.
    ("enable.idempotence", "true"),
    // As Java's clients do, so that a key goes to the partition that others expect.
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    ("queue.buffering.max.kbytes", "16384"),
    ("message.timeout.ms", "30000"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Reads,
    Writes,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub brokers: String,
    pub topic: String,
    pub config: ClientConfig,
    uses_tls: bool,
}

fn no_kerberos() -> Error {
    Error::unsupported("Kerberos (GSSAPI) is not supported")
        .with_hint("sign in with SCRAM, PLAIN or a TLS certificate")
}

fn is_pem(value: &str) -> bool {
    value.contains("-----") || value.contains('\n')
}

impl Connection {
    pub fn take(options: &mut Options<'_>, role: Role) -> Result<Self> {
        let (brokers, topic) =
            (options.required("brokers", "host:9092")?, options.required("topic", "name")?);
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !topic.chars().all(is_legal) || topic.len() > LONGEST_TOPIC {
            return Err(Error::invalid(format!("{topic:?} is not the name of a topic"))
                .with_hint("a pipe has one topic, whose name has letters, digits, '.', '_' and '-'"));
        }
        let is_address = |broker: &str| !broker.trim().is_empty() && !broker.contains(['/', '@']);
        if !brokers.split(',').all(is_address) {
            return Err(Error::invalid("the option brokers takes addresses such as 'one:9092,two:9092'"));
        }
        let mut config = ClientConfig::new();
        config
            .set_log_level(RDKafkaLogLevel::Debug)
            .set("bootstrap.servers", brokers)
            .set("client.id", "vatn");
        config.set("enable.metrics.push", "false").set("socket.keepalive.enable", "true");
        let (defaults, own) =
            if role == Role::Reads { (READING, FOR_READING) } else { (WRITING, FOR_WRITING) };
        config.extend(defaults.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        for (name, value) in options.take_all(|name| name.starts_with(PREFIX)) {
            config.set(passed_on(&name[PREFIX.len()..], &value, own)?, value);
        }
        let uses_tls = secure(options, &mut config)?;
        match config.create_native_config() {
            Err(KafkaError::ClientConfig(_, reason, name, _)) => {
                Err(Error::invalid(format!("{PREFIX}{name} is wrong")).because(reason))
            }
            Err(_) => Err(Error::invalid("an option holds a NUL character")),
            Ok(_) => Ok(Self { brokers: brokers.to_owned(), topic: topic.to_owned(), config, uses_tls }),
        }
    }

    /// Reads the certificates with the rights of the pipe's owner, and returns those to trust. Their paths
    /// become absolute, since a server has another working folder.
    pub async fn load_certificates(&mut self, feed: &mut Feed) -> Result<Option<String>> {
        let mut authority = None;
        for (option, setting) in PEMS {
            let Some((_, value)) = feed.options.iter_mut().find(|(name, _)| name == option) else { continue };
            if !is_pem(value)
                && !value.contains("://")
                && let Ok(path) = std::path::absolute(&*value)
            {
                *value = path.to_string_lossy().into();
            }
            let value = value.clone();
            let pem = if is_pem(&value) { Ok(value) } else { read_pem(feed, &value).await };
            let pem = pem.map_err(|e| e.context(format!("cannot read the file of {option}")))?;
            if !pem.contains("-----BEGIN") {
                return Err(Error::invalid(format!("{option} is not in PEM form"))
                    .with_hint("export a Java keystore or a PKCS #12 file as PEM"));
            }
            if self.uses_tls {
                self.config.set(setting, &pem);
            }
            authority = authority.or((option == "tls_ca").then_some(pem));
        }
        if self.uses_tls && authority.is_none() {
            self.config.set("ssl.ca.location", "probe");
        }
        Ok(authority)
    }
}

async fn read_pem(feed: &mut Feed, path: &str) -> Result<String> {
    let session = feed.session();
    match session.readable_files(path).await?.as_slice() {
        [file] if file.size <= LONGEST_PEM => {
            Ok(String::from_utf8_lossy(&session.lake().storage().read(&file.location).await?).into())
        }
        _ => Err(Error::invalid(format!("{path} is not one file of at most {} MB", LONGEST_PEM >> 20))),
    }
}

fn passed_on<'a>(setting: &'a str, value: &str, own: &[&str]) -> Result<&'a str> {
    if FOR_BOTH.contains(&setting) || own.contains(&setting) {
        return Ok(setting);
    }
    if setting.contains("kerberos")
        || setting.starts_with("sasl.mechanism") && value.eq_ignore_ascii_case("gssapi")
    {
        return Err(no_kerberos());
    }
    let hint = match ["sasl.", "ssl.", "security."].iter().any(|family| setting.starts_with(family)) {
        true => {
            "use security_protocol, sasl_mechanism, username, password, tls_ca, tls_certificate and tls_key"
                .to_owned()
        }
        false => format!("a pipe passes on {}", [own, FOR_BOTH].concat().join(", ")),
    };
    Err(Error::unsupported(format!("{PREFIX}{setting} cannot be set on a pipe")).with_hint(hint))
}

/// Sets up SASL and TLS, and returns whether there is TLS.
fn secure(options: &mut Options<'_>, config: &mut ClientConfig) -> Result<bool> {
    let mechanism = match options.take("sasl_mechanism") {
        Some(word) if ["gssapi", "kerberos"].contains(&&*word.to_ascii_lowercase()) => {
            return Err(no_kerberos());
        }
        Some(word) => {
            let choices = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|name| (name, name));
            Some(Options::choose("sasl_mechanism", word, &choices)?)
        }
        None => None,
    };
    let (username, password) = (options.take("username"), options.take("password"));
    let [authority, certificate, key] = PEMS.map(|(option, _)| options.take(option).is_some());
    let key_password = options.take("tls_key_password");
    if certificate != key || key_password.is_some() && !key {
        return Err(Error::invalid("tls_certificate and tls_key go together"));
    }
    let signs_in = username.or(password).or(mechanism).is_some();
    let protocols = [
        ("plaintext", (false, false)),
        ("ssl", (false, true)),
        ("sasl_plaintext", (true, false)),
        ("sasl_ssl", (true, true)),
    ];
    // A password crosses the network in the clear only if the user says so.
    let (sasl, tls) =
        options.choice("security_protocol", &protocols)?.unwrap_or((signs_in, signs_in || authority || key));
    if signs_in && !sasl || key && !tls {
        return Err(Error::invalid("the security_protocol has no use for the login or the certificate")
            .with_hint(
                "a username needs 'sasl_ssl' or 'sasl_plaintext', and tls_certificate 'ssl' or 'sasl_ssl'",
            ));
    }
    config.extend(
        protocols
            .iter()
            .filter(|(_, uses)| *uses == (sasl, tls))
            .map(|(name, _)| ("security.protocol".to_owned(), name.to_string())),
    );
    if sasl {
        let (username, password) =
            username.zip(password).ok_or_else(|| Error::invalid("SASL needs a username and a password"))?;
        config
            .set("sasl.mechanism", mechanism.unwrap_or("PLAIN"))
            .set("sasl.username", username)
            .set("sasl.password", password);
    }
    if key {
        // Given none, OpenSSL would ask on the terminal.
        config.set("ssl.key.password", key_password.unwrap_or_default());
    }
    Ok(tls)
}

/// The topic as OpenLineage names it: under its first broker.
pub(super) fn topic_in(options: &[(String, String)]) -> Option<vatn_catalog::Dataset> {
    let option =
        |wanted: &str| options.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    let broker = option("brokers")?.split(',').next()?.trim().rsplit("://").next()?;
    Some(vatn_catalog::Dataset::outside(&format!("kafka://{broker}"), option("topic")?))
}
