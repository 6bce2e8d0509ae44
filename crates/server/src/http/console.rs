//! The console's files. They hold nothing of the lake, so they need no credential.

use std::path::PathBuf;

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use ring::rand::SystemRandom;

const PAGE: &str = "index.html";
/// What the page holds in place of each response's nonce.
const NONCE: &str = "VATN_NONCE";
/// These are the server's own, so a mistake in one is never answered with a page.
const RESERVED: [&str; 5] = ["api", "assets", "health", "iceberg", "metrics"];
const MISSING: &str = include_str!("no_console.html");

/// Where the console's built files are.
#[derive(Debug, Clone)]
pub enum Console {
    /// Each file's path and bytes. There are none in a build without the console.
    Embedded(&'static [(&'static str, &'static [u8])]),
    /// Read at each request.
    Folder(PathBuf),
}

fn lists(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    let items =
        headers.get_all(name).into_iter().flat_map(|line| line.to_str()).flat_map(|line| line.split(','));
    items.map(|item| item.trim().split_once(';').unwrap_or((item.trim(), ""))).any(|(item, weight)| {
        item.eq_ignore_ascii_case(wanted) && weight.trim().trim_start_matches("q=").parse() != Ok(0.0_f32)
    })
}

fn media_type(path: &str) -> Option<&'static str> {
    Some(match path.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "txt" | "md" => "text/plain; charset=utf-8",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "ico" => "image/x-icon",
        "woff" => "font/woff",
        "woff2" => "font/woff2",
        _ => return None,
    })
}

fn policy(nonce: &str) -> String {
    format!(
        "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self' data: blob:; \
         font-src 'self'; connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    )
}

impl Console {
    /// The answer to a `GET` of one of its files, or to a browser that opens one of its views.
    pub(super) async fn answer(&self, path: &str, headers: &HeaderMap) -> Option<Response> {
        let path = path.trim_start_matches('/');
        if let Some(file) = self.asset(path, headers).await {
            return Some(file);
        }
        let is_view =
            !RESERVED.contains(&path.split('/').next()?) && lists(headers, header::ACCEPT, "text/html");
        if is_view { self.page().await } else { None }
    }

    async fn read(&self, path: &str) -> Option<Bytes> {
        let is_plain = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
        };
        match self {
            Self::Embedded(files) => files.iter().find(|file| file.0 == path).map(|file| file.1.into()),
            Self::Folder(folder) if path.split('/').all(is_plain) => {
                tokio::fs::read(folder.join(path)).await.ok().map(Bytes::from)
            }
            Self::Folder(_) => None,
        }
    }

    async fn asset(&self, path: &str, headers: &HeaderMap) -> Option<Response> {
        // A name under assets/ holds a hash of the content.
        let keep = if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
        let head = [
            (header::CONTENT_TYPE, media_type(path)?),
            (header::CACHE_CONTROL, keep),
            (header::VARY, "accept-encoding"),
        ];
        if lists(headers, header::ACCEPT_ENCODING, "gzip")
            && let Some(packed) = self.read(&format!("{path}.gz")).await
        {
            return Some((head, [(header::CONTENT_ENCODING, "gzip")], packed).into_response());
        }
        Some((head, self.read(path).await?).into_response())
    }

    async fn page(&self) -> Option<Response> {
        let nonce = hex::encode(ring::rand::generate::<[u8; 16]>(&SystemRandom::new()).ok()?.expose());
        let (status, page) = match self.read(PAGE).await {
            Some(page) => (StatusCode::OK, String::from_utf8_lossy(&page).replace(NONCE, &nonce)),
            None => (StatusCode::NOT_IMPLEMENTED, MISSING.replace(NONCE, &nonce)),
        };
        let head = [
            (header::CONTENT_TYPE, "text/html; charset=utf-8"),
            (header::CACHE_CONTROL, "no-store"),
            (header::REFERRER_POLICY, "same-origin"),
        ];
        Some((status, head, [(header::CONTENT_SECURITY_POLICY, policy(&nonce))], page).into_response())
    }
}
