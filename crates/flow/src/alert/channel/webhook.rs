//! A `POST` of JSON, with the headers and the signature of the Standard Webhooks specification.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, Url};
use ring::hmac;
use serde::de::IgnoredAny;
use serde_json::json;
use vatn_base::{Error, Result};

use super::options::{Options, wants};
use super::{Letter, Undelivered, is_loopback};
use crate::alert::notice::instant;

const OPTIONS: [&str; 5] = ["url", "format", "secret", "token", "tls_ca"];
const SHORTEST_KEY: usize = 16;
/// Discord takes 2,000 characters, and Teams about 28 kB.
const DISCORD_TEXT: usize = 1_900;
const CHAT_TEXT: usize = 12_000;

pub(super) struct Webhook {
    client: Client,
    url: Url,
    format: &'static str,
    key: Option<hmac::Key>,
}

fn key(secret: &str) -> Result<hmac::Key> {
    let bytes = secret.strip_prefix("whsec_").map_or(Some(secret.into()), |rest| BASE64.decode(rest).ok());
    let bytes = bytes.filter(|bytes: &Vec<u8>| bytes.len() >= SHORTEST_KEY).ok_or_else(|| {
        wants("secret", &format!("{SHORTEST_KEY} or more bytes, as text or as whsec_ and their Base64"))
    })?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

/// The text's first lines, in at most about so many bytes.
fn shortened(text: &str, longest: usize) -> String {
    if text.len() <= longest {
        return text.to_owned();
    }
    let ends = text.match_indices('\n').map(|(at, _)| at).take_while(|at| *at <= longest);
    format!("{}\n…", &text[..ends.last().unwrap_or(0)])
}

impl Webhook {
    pub(super) fn new(options: &Options) -> Result<Self> {
        options.allow("a webhook", &OPTIONS)?;
        let url =
            Url::parse(options.required("url")?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| wants("url", "an https:// or http:// URL"))?;
        let (is_local, mut headers) = (url.host_str().is_some_and(is_loopback), HeaderMap::new());
        let signs_in = options.get("token").is_some() || url.password().is_some();
        if signs_in && url.scheme() == "http" && !is_local {
            return Err(Error::invalid("a token or password would cross the network in the clear")
                .with_hint("give an https:// URL"));
        }
        if let Some(token) = options.get("token") {
            let mut bearer = HeaderValue::from_str(&format!("Bearer {token}"))
                .map_err(|_| wants("token", "one line of printable characters"))?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let mut client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("vatn/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .tls_built_in_root_certs(url.scheme() == "https" && options.get("tls_ca").is_none());
        if let Some(pem) = options.get("tls_ca") {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            let roots = roots.ok_or_else(|| wants("tls_ca", "certificates, as PEM text"))?;
            client = roots.into_iter().fold(client, reqwest::ClientBuilder::add_root_certificate);
        }
        let client = if is_local { client.no_proxy() } else { client };
        Ok(Self {
            client: client.build().map_err(|e| Error::invalid("cannot make an HTTP client").because(e))?,
            url,
            format: options.choice("format", &["json", "slack", "discord", "teams"], Some("json"))?,
            key: options.get("secret").map(key).transpose()?,
        })
    }

    /// A chat tool gets the text so that nothing in it is markup, or calls anyone.
    fn body(&self, Letter { id, alert, notice }: &Letter<'_>) -> String {
        let whole = format!("{}\n{}", notice.subject, notice.text);
        let chat = match self.format {
            "slack" => {
                let text = shortened(&whole, CHAT_TEXT);
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
            }
            "discord" => {
                let text = shortened(&whole, DISCORD_TEXT).replace('`', "'");
                json!({"content": format!("```\n{text}\n```"), "allowed_mentions": {"parse": []}})
            }
            "teams" => {
                // Unlike a TextBlock, a TextRun knows no Markdown.
                let block = |line: &str| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]});
                let body = Vec::from_iter(shortened(&whole, CHAT_TEXT).lines().map(block));
                let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": body});
                let attachment =
                    json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
                json!({"type": "message", "attachments": [attachment]})
            }
            _ => {
                let head = json!({
                    "id": id, "alert": alert, "event": notice.event, "time": instant(notice.time_ms),
                    "subject": notice.subject, "text": whole,
                })
                .to_string();
                // The rows go in as they are, so that numbers keep their digits. An erasure may have withheld them.
                let rows =
                    notice.rows.as_deref().filter(|rows| serde_json::from_str::<IgnoredAny>(rows).is_ok());
                return format!(r#"{},"rows":{}}}"#, &head[..head.len() - 1], rows.unwrap_or("[]"));
            }
        };
        chat.to_string()
    }

    pub(super) async fn send(&self, letter: &Letter<'_>, now_ms: i64) -> Result<(), Undelivered> {
        let (body, seconds) = (self.body(letter), now_ms / 1_000);
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        request = request.header("webhook-id", letter.id).header("webhook-timestamp", seconds);
        if let Some(key) = &self.key {
            let signature = hmac::sign(key, format!("{}.{seconds}.{body}", letter.id).as_bytes());
            request = request.header("webhook-signature", format!("v1,{}", BASE64.encode(signature)));
        }
        // What the receiver answers, beyond its status, is not the business of those who may use the channel.
        let status = request.body(body).send().await.map_err(unreachable)?.status();
        if status.is_success() {
            return Ok(());
        }
        let mut error = Error::unavailable(format!("the receiver answered {status}"));
        if status.is_redirection() {
            error = error.because("redirects are not followed").with_hint("give the channel the final URL");
        }
        Err(Undelivered { error, is_final: matches!(status.as_u16(), 400 | 413 | 422) })
    }
}

fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Error::unavailable("cannot reach the receiver").because(causes.last().unwrap_or(&error))
}
