//! Multipart uploads that were never finished. S3 bills their parts, and no listing of files shows them.

use std::time::Duration;

use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequestBody;
use serde::Deserialize;
use url::Url;
use vatn_base::{Error, Result};

use super::Store;
use super::client::{s3_bucket_address, s3_credentials};
use super::diagnose::element;
use crate::Location;

const TIMEOUT: Duration = Duration::from_secs(60);
/// The most that one listing gives. The next finds the rest, once these are gone.
const MOST_UPLOADS: usize = 100_000;
const MOST_PAGES: usize = 1_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenUpload {
    pub location: Location,
    pub id: String,
    /// By the store's clock.
    pub started_ms: i64,
}

#[derive(Debug, Default)]
pub struct OpenUploads {
    pub uploads: Vec<OpenUpload>,
    /// The store's time when it answered.
    pub store_ms: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    is_truncated: bool,
    next_key_marker: Option<String>,
    next_upload_id_marker: Option<String>,
    #[serde(default)]
    upload: Vec<Listed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    upload_id: String,
    initiated: String,
}

/// The stores' library can neither list uploads nor abort one that it did not begin, but it can sign.
pub(crate) struct Uploads {
    store: Store,
    bucket: Url,
    client: reqwest::Client,
    credentials: AwsCredentialProvider,
}

fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
        .replace('*', "%2A")
        .replace("%7E", "~")
}

impl Uploads {
    pub(crate) fn of(store: Store, location: &Location) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot set up the store for {location}")).because(cause)
        };
        let credentials = s3_credentials(&store.identity, location)?;
        let bucket = Url::parse(&s3_bucket_address(&store.identity, location)?).map_err(|e| unusable(&e))?;
        let client = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        Ok(Self { store, bucket, client: client.build().map_err(|e| unusable(&e))?, credentials })
    }

    /// The body of the answer, and the store's time. `None` if there is no such upload.
    async fn send(
        &self,
        method: http::Method,
        (key, query): (&str, &[(&str, &str)]),
        what: &str,
    ) -> Result<Option<(String, Option<i64>)>> {
        let failed = |cause: &dyn std::fmt::Display| Error::unavailable(what.to_owned()).because(cause);
        let path: String = key
            .split('/')
            .filter(|_| !key.is_empty())
            .flat_map(|part| ["/".to_owned(), encoded(part)])
            .collect();
        let query: Vec<_> = query.iter().map(|(name, value)| format!("{name}={}", encoded(value))).collect();
        let address = format!("{}{path}?{}", self.bucket.as_str().trim_end_matches('/'), query.join("&"));
        let address = Url::parse(&address).map_err(|e| failed(&e))?;
        let request = http::Request::builder().method(method.clone()).uri(address.as_str());
        let mut request = request.body(HttpRequestBody::empty()).map_err(|e| failed(&e))?;
        let credential = self.credentials.get_credential().await.map_err(|_| failed(&"there are no keys"))?;
        let region = self.store.identity.settings.s3_region();
        AwsAuthorizer::new(&credential, "s3", region).authorize(&mut request, None);

        let sent = self.client.request(method, address).headers(request.headers().clone()).send().await;
        let response = sent.map_err(|e| failed(&e.without_url()))?;
        let date = response.headers().get(http::header::DATE).and_then(|date| date.to_str().ok());
        let store_ms = date.and_then(|date| chrono::DateTime::parse_from_rfc2822(date).ok());
        let (status, body) =
            (response.status(), response.text().await.map_err(|e| failed(&e.without_url()))?);
        // The message is left out, since it can quote the signed request.
        match element(&body, "Code").unwrap_or_default() {
            _ if status.is_success() => Ok(Some((body, store_ms.map(|time| time.timestamp_millis())))),
            "NoSuchUpload" => Ok(None),
            code if status == http::StatusCode::FORBIDDEN => Err(Error::denied(what.to_owned())
                .because(format!("{status} {code}"))
                .with_hint("the keys need s3:ListBucketMultipartUploads and s3:AbortMultipartUpload")),
            code => Err(failed(&format!("{status} {code}"))),
        }
    }

    async fn list_with(&self, folder: &Location, prefix: &str) -> Result<OpenUploads> {
        let what = format!("cannot list the unfinished uploads in {folder}");
        let (mut found, mut markers) = (OpenUploads::default(), None::<(String, String)>);
        for _ in 0..MOST_PAGES {
            let mut query = vec![("prefix", prefix), ("uploads", "")];
            query.extend(
                markers.iter().flat_map(|(key, id)| [("key-marker", &**key), ("upload-id-marker", &**id)]),
            );
            let Some((body, store_ms)) = self.send(http::Method::GET, ("", &query), &what).await? else {
                break;
            };
            let page: Page =
                quick_xml::de::from_str(&body).map_err(|e| Error::unavailable(what.clone()).because(e))?;
            found.store_ms = store_ms;
            for Listed { key, upload_id: id, initiated } in page.upload {
                let location = folder.with_key(&key);
                // A URL would resolve dots, and so lead to another key.
                let is_plain = location.key() == key && location.parts().all(|part| part != ".");
                let started = chrono::DateTime::parse_from_rfc3339(&initiated).ok();
                if let Some(started) = started.filter(|_| is_plain && location.relative_to(folder).is_some())
                {
                    found.uploads.push(OpenUpload { location, id, started_ms: started.timestamp_millis() });
                }
            }
            let next = page.next_key_marker.zip(page.next_upload_id_marker).filter(|_| page.is_truncated);
            if next.is_none() || next == markers || found.uploads.len() >= MOST_UPLOADS {
                break;
            }
            markers = next;
        }
        Ok(found)
    }

    pub(crate) async fn list(&self, folder: &Location) -> Result<OpenUploads> {
        let prefix = if folder.key().is_empty() { String::new() } else { format!("{}/", folder.key()) };
        let found = self.list_with(folder, &prefix).await?;
        if !found.uploads.is_empty() || prefix.is_empty() || self.store.s3_endpoint().is_none() {
            return Ok(found);
        }
        // MinIO takes a prefix for a whole key. The keys may be allowed the folder alone.
        Ok(self.list_with(folder, "").await.unwrap_or(found))
    }

    pub(crate) async fn abort(&self, upload: &OpenUpload) -> Result<()> {
        let what = format!("cannot abort the upload of {}", upload.location);
        let target = (upload.location.key(), &[("uploadId", upload.id.as_str())][..]);
        self.send(http::Method::DELETE, target, &what).await.map(drop)
    }
}
