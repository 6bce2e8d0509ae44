//! Workers as the pods of a Kubernetes workload, through its `scale` resource.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use reqwest::{Certificate, Client, Method, header};
use serde_json::{Value, json};
use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::Lake;
use vatn_engine::extend::Running;

use super::Provider;

/// Where Kubernetes puts a pod's `token`, `ca.crt` and `namespace`.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const PATIENCE: Duration = Duration::from_secs(10);
/// How often to ask whether somebody else has changed the size.
const ASK_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Kubernetes {
    workload: String,
    url: String,
    account: PathBuf,
    client: Client,
    known: Option<(Instant, usize)>,
}

fn read(account: &Path, name: &str) -> Result<String> {
    let path = account.join(name);
    std::fs::read_to_string(&path).map(|text| text.trim().to_owned()).map_err(|error| {
        Error::invalid(format!("cannot read {}", path.display())).because(error).with_hint(
            "give the server's pod a service account, or name its files' folder in VATN_KUBERNETES_ACCOUNT",
        )
    })
}

/// What Kubernetes allows in the name of a workload or a namespace, all of which is safe in a URL.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

impl Kubernetes {
    pub(super) fn new(lake: &Lake, kind: &str, name: &str) -> Result<Self> {
        let variable = |name: &str| {
            lake.variable(name).ok_or_else(|| {
                Error::invalid(format!("cannot scale a {kind}: {name} is not set"))
                    .with_hint("run the server in a pod, or scale processes instead")
            })
        };
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let account = PathBuf::from(lake.variable("VATN_KUBERNETES_ACCOUNT").unwrap_or(ACCOUNT));
        let namespace = read(&account, "namespace")?;
        if !is_name(&namespace) {
            return Err(Error::invalid(format!("{}/namespace names no namespace", account.display())));
        }
        let untrusted =
            |error| Error::invalid(format!("cannot use {}/ca.crt", account.display())).because(error);
        let authorities =
            Certificate::from_pem_bundle(read(&account, "ca.crt")?.as_bytes()).map_err(untrusted)?;
        let client = Client::builder()
            .tls_built_in_root_certs(false)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .timeout(PATIENCE);
        let client = authorities.into_iter().fold(client, |client, root| client.add_root_certificate(root));
        Ok(Self {
            workload: format!("{kind}/{name}"),
            url: format!("https://{host}:{port}/apis/apps/v1/namespaces/{namespace}/{kind}s/{name}/scale"),
            client: client.build().map_err(untrusted)?,
            account,
            known: None,
        })
    }

    async fn call(&mut self, change: Option<Value>) -> Result<usize> {
        self.known = None;
        let failed = |cause: String| {
            Error::new(ErrorKind::Unavailable, format!("cannot scale {}", self.workload)).because(cause)
        };
        let unreached = |error: reqwest::Error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            failed(causes.last().map(ToString::to_string).unwrap_or_default())
        };
        let request = match change {
            None => self.client.get(&self.url),
            Some(change) => (self.client.request(Method::PATCH, &self.url))
                .header(header::CONTENT_TYPE, "application/merge-patch+json")
                .body(change.to_string()),
        };
        // Read each time, since Kubernetes replaces it within the hour.
        let response = request.bearer_auth(read(&self.account, "token")?).send().await.map_err(unreached)?;
        let status = response.status();
        let answer: Value = response.json().await.unwrap_or_default();
        if !status.is_success() || answer["kind"] != "Scale" {
            let error = failed(answer["message"].as_str().map_or_else(|| status.to_string(), str::to_owned));
            return Err(
                error.with_hint("the server's service account must get and patch the workload's scale")
            );
        }
        // A zero is left out.
        let size = answer["spec"]["replicas"].as_u64().unwrap_or(0) as usize;
        self.known = Some((Instant::now(), size));
        Ok(size)
    }
}

impl Provider for Kubernetes {
    fn size(&mut self) -> Running<'_, usize> {
        match self.known {
            Some((since, size)) if since.elapsed() < ASK_EVERY => Box::pin(std::future::ready(Ok(size))),
            _ => Box::pin(self.call(None)),
        }
    }

    /// Kubernetes chooses which pods go, and the SIGTERM that it sends drains them.
    fn resize(&mut self, workers: usize) -> Running<'_, ()> {
        Box::pin(async move { self.call(Some(json!({"spec": {"replicas": workers}}))).await.map(drop) })
    }

    /// The pods stay, and join the server that comes next.
    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::ready(()))
    }
}
