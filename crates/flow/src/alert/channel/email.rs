//! A plain-text mail, by SMTP.

use std::time::{Duration, SystemTime};

use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, Mailboxes};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use vatn_base::{Error, Result};

use super::options::{Options, wants};
use super::{Letter, Undelivered, is_loopback};

const OPTIONS: [&str; 8] = ["host", "port", "tls", "tls_ca", "user", "password", "from", "to"];
/// The replies that refuse a message for what it is. Others may come from a setting that can be mended.
const REFUSALS: [&str; 2] = ["552", "554"];

pub(super) struct Email {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    to: Mailboxes,
}

fn trust(options: &Options, host: &str) -> Result<TlsParameters> {
    let mut tls = TlsParameters::builder(host.to_owned());
    if let Some(pem) = options.get("tls_ca") {
        let roots = Certificate::from_pem(pem.as_bytes()).ok().filter(|_| pem.contains("CERTIFICATE-----"));
        let roots = roots.ok_or_else(|| wants("tls_ca", "certificates, as PEM text"))?;
        tls = tls.certificate_store(CertificateStore::None).add_root_certificate(roots);
    }
    tls.build().map_err(|e| Error::invalid("cannot set up TLS for the mail server").because(e))
}

impl Email {
    pub(super) fn new(options: &Options) -> Result<Self> {
        options.allow("an email channel", &OPTIONS)?;
        let host = options.required("host")?;
        let is_name =
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !is_name && host.parse::<std::net::IpAddr>().is_err() {
            return Err(wants("host", "a host's name or address, without a port"));
        }
        // STARTTLS is required and never merely tried, or whoever is in between could turn it off.
        let (tls, port) = match options.choice("tls", &["starttls", "tls", "none"], Some("starttls"))? {
            "starttls" => (Tls::Required(trust(options, host)?), 587),
            "tls" => (Tls::Wrapper(trust(options, host)?), 465),
            _ if options.get("tls_ca").is_some() => {
                return Err(Error::invalid("the option tls_ca cannot go with 'tls' = 'none'"));
            }
            _ if options.get("password").is_some() && !is_loopback(host) => {
                return Err(Error::invalid("the password would cross the network in the clear")
                    .with_hint("set tls to starttls or tls"));
            }
            _ => (Tls::None, 25),
        };
        let port =
            options.get("port").map_or(Some(port), |text| text.parse::<u16>().ok()).filter(|port| *port > 0);
        let port = port.ok_or_else(|| wants("port", "a number from 1 to 65535"))?;
        let mut transport = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host).port(port).tls(tls);
        if options.get("user").or(options.get("password")).is_some() {
            let (user, password) = (options.required("user")?, options.required("password")?);
            transport = transport.credentials(Credentials::new(user.to_owned(), password.to_owned()));
        }
        let one_line = |name: &str| {
            let text = options.required(name)?;
            Ok::<_, Error>(Some(text).filter(|text| !text.contains(char::is_control)))
        };
        let from = one_line("from")?.and_then(|text| text.parse::<Mailbox>().ok());
        let to = one_line("to")?.and_then(|text| text.parse::<Mailboxes>().ok());
        Ok(Self {
            transport: transport.build(),
            from: from.ok_or_else(|| wants("from", "an address, such as 'vatn <vatn@example.com>'"))?,
            to: (to.filter(|to| to.iter().next().is_some()))
                .ok_or_else(|| wants("to", "addresses, with commas between them"))?,
        })
    }

    pub(super) async fn send(&self, Letter { id, notice, .. }: &Letter<'_>) -> Result<(), Undelivered> {
        // RFC 3834: so that no absence notice comes back.
        let automatic =
            HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
        let message = Message::builder()
            .from(self.from.clone())
            .message_id(Some(format!("<{id}@{}>", self.from.email.domain())))
            .date(SystemTime::UNIX_EPOCH + Duration::from_millis(notice.time_ms.max(0) as u64))
            // RFC 2047: a reader would take what follows `=?` in a name for encoded text.
            .subject(notice.subject.replace("=?", "= ?"))
            .raw_header(automatic)
            .header(ContentType::TEXT_PLAIN);
        let message =
            self.to.iter().fold(message, |message, to| message.to(to.clone())).body(notice.text.clone());
        let message = message.map_err(|e| Error::invalid("cannot write the mail").because(e))?;
        self.transport.send(message).await.map(drop).map_err(|error| Undelivered {
            is_final: error.status().is_some_and(|code| REFUSALS.contains(&code.to_string().as_str())),
            error: Error::unavailable("the mail server did not take the message").because(error),
        })
    }
}
