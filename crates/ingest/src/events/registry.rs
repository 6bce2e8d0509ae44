//! The part of Confluent's schema registry API that a reader needs: schemas by id, and those that they refer to.

use std::collections::HashMap;
use std::time::Duration;

use reqwest::{Certificate, Client, StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;
use vatn_base::{Error, Result};

use super::Fault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_ANSWER: usize = 16 << 20;
const MOST_REFERENCES: usize = 256;
/// The registry's own code for an unknown id. Any other 404 is from a wrong address, or a proxy.
const SCHEMA_NOT_FOUND: i64 = 40403;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Clone)]
pub(crate) struct Registry {
    url: Url,
    login: Option<(String, Option<String>)>,
    client: Client,
}

impl Registry {
    pub fn address(text: &str) -> Result<Url> {
        match Url::parse(text) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => Err(Error::invalid(
                "the registry's address holds a login",
            )
            .with_hint("give it as 'registry_username' and 'registry_password', which is stored encrypted")),
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
            _ => Err(Error::invalid("the option registry takes an address such as 'https://host:8081'")),
        }
    }

    /// `authority` holds certificates to trust beside the system's.
    pub fn new(url: Url, login: Option<(String, Option<String>)>, authority: Option<&str>) -> Result<Self> {
        let certificates = Certificate::from_pem_bundle(authority.unwrap_or_default().as_bytes());
        // A redirect would carry the password to an address that nobody gave.
        let builder = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .tls_built_in_root_certs(url.scheme() == "https")
            .user_agent(concat!("vatn/", env!("CARGO_PKG_VERSION")));
        let client = certificates
            .and_then(|all| {
                all.into_iter().fold(builder, |builder, one| builder.add_root_certificate(one)).build()
            })
            .map_err(|e| Error::invalid("cannot set up a client for the schema registry").because(e))?;
        Ok(Self { url, login, client })
    }

    /// An Avro schema that stands on its own. A fault is the message's; an error is the registry's, and passes.
    pub(super) async fn schema(&self, id: u32) -> Result<Result<Value, Fault>> {
        let Some(first) = self.get(&["schemas", "ids", &id.to_string()]).await? else {
            return Ok(Err(Fault::new(format!("the registry has no schema with the id {id}"))));
        };
        if let Some(other) = first.schema_type.filter(|kind| kind != "AVRO") {
            return Ok(Err(Fault::new(format!(
                "schema {id} is of the type {other}, and only AVRO is supported"
            ))));
        }
        let (mut wanted, mut referred) = (first.references.unwrap_or_default(), HashMap::new());
        while let Some(Reference { name, subject, version }) = wanted.pop() {
            if referred.contains_key(&name) {
                continue;
            }
            if referred.len() == MOST_REFERENCES {
                return Ok(Err(Fault::new(format!(
                    "schema {id} refers to more than {MOST_REFERENCES} others"
                ))));
            }
            let found = self.get(&["subjects", &subject, "versions", &version.to_string()]).await?;
            let found = found.ok_or_else(|| self.away(format!("it lacks version {version} of {subject}")))?;
            wanted.extend(found.references.unwrap_or_default());
            referred.insert(name, found.schema);
        }
        let whole = serde_json::from_str(&first.schema)
            .and_then(|mut schema| inline(&mut schema, "", &mut referred).map(|()| schema));
        Ok(whole.map_err(|e| Fault::new(format!("schema {id} is not JSON: {e}"))))
    }

    fn away(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("cannot get a schema from the registry at {}", self.url))
            .because(cause)
            .with_hint("check its address, and that it is running")
    }

    async fn get(&self, path: &[&str]) -> Result<Option<Registered>> {
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| self.away("that is no address"))?.pop_if_empty().extend(path);
        let mut request =
            self.client.get(url).header("accept", "application/vnd.schemaregistry.v1+json, application/json");
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, password.as_ref());
        }
        let broken = |e: reqwest::Error| {
            let first: &dyn std::error::Error = &e.without_url();
            self.away(std::iter::successors(Some(first), |e| e.source()).last().unwrap_or(first))
        };
        let (mut response, mut body) = (request.send().await.map_err(broken)?, Vec::new());
        while let Some(piece) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&piece);
            if body.len() > LONGEST_ANSWER {
                return Err(self.away(format!("its answer is longer than {} MB", LONGEST_ANSWER >> 20)));
            }
        }
        let code =
            || serde_json::from_slice::<Value>(&body).ok().and_then(|answer| answer["error_code"].as_i64());
        match response.status() {
            StatusCode::OK => {
                serde_json::from_slice(&body).map(Some).map_err(|_| self.away("its answer holds no schema"))
            }
            StatusCode::NOT_FOUND if code() == Some(SCHEMA_NOT_FOUND) => Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(self
                .away(format!("it answered {status}"))
                .with_hint("check 'registry_username' and 'registry_password'")),
            status => Err(self.away(format!("it answered {status}"))),
        }
    }
}

/// Puts each of the `referred` schemas in place of the first use of its name, as Avro asks.
fn inline(
    schema: &mut Value,
    namespace: &str,
    referred: &mut HashMap<String, String>,
) -> serde_json::Result<()> {
    match schema {
        Value::String(name) => {
            if let Some(text) =
                referred.remove(&format!("{namespace}.{name}")).or_else(|| referred.remove(name.as_str()))
            {
                *schema = serde_json::from_str(&text)?;
                inline(schema, namespace, referred)?;
            }
        }
        Value::Array(members) => {
            members.iter_mut().try_for_each(|member| inline(member, namespace, referred))?
        }
        Value::Object(parts) => {
            let text = |name: &str| parts.get(name).and_then(Value::as_str);
            let in_name = text("name").and_then(|name| name.rsplit_once('.')).map(|(namespace, _)| namespace);
            let namespace = in_name.or(text("namespace")).unwrap_or(namespace).to_owned();
            for part in ["type", "items", "values", "fields"] {
                parts.get_mut(part).map(|part| inline(part, &namespace, referred)).transpose()?;
            }
        }
        _ => {}
    }
    Ok(())
}
