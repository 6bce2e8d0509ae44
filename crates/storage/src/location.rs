//! Where a file is.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};

/// An absolute place in a folder or an object store.
///
/// As in Iceberg, the path is literal: nothing in it is ever percent-decoded, so `a%2Fb` is a name
/// of five characters. Each store escapes it once, on the wire.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Location {
    /// `scheme://authority/key`, with no slash at the end unless the key is empty.
    text: String,
    key_start: usize,
}

/// The protocol that a scheme stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Local,
    S3,
    Gcs,
    Azure,
    Hdfs,
}

fn protocol(scheme: &str) -> Option<Protocol> {
    match scheme {
        "file" => Some(Protocol::Local),
        "s3" | "s3a" | "s3n" | "oss" | "cos" | "cosn" | "bos" => Some(Protocol::S3),
        "gs" | "gcs" => Some(Protocol::Gcs),
        "az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs" => Some(Protocol::Azure),
        "hdfs" => Some(Protocol::Hdfs),
        _ => None,
    }
}

/// Whether `text` is a host's name, with or without a port.
pub(crate) fn is_host(text: &str) -> bool {
    let (name, port) = text.split_once(':').unwrap_or((text, "1"));
    !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && !port.starts_with('+')
        && port.parse::<u16>().is_ok()
}

impl Location {
    /// Parses a URL or a file path. A relative path starts at the working folder.
    pub fn parse(text: &str) -> Result<Self> {
        let url = text.split_once(":/").filter(|(scheme, _)| {
            scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+' || c == '-')
        });
        let Some((scheme, rest)) = url else {
            return Self::from_path(Path::new(text));
        };
        let scheme = scheme.to_ascii_lowercase();
        match protocol(&scheme) {
            Some(Protocol::Local) => {
                let rest = rest.strip_prefix("/localhost/").unwrap_or(rest);
                Self::from_path(Path::new(&format!("/{}", rest.trim_start_matches('/'))))
            }
            Some(Protocol::Hdfs) => {
                // In `hdfs:/path` and `hdfs:///path`, Hadoop's configuration names the cluster.
                let (host, key) = match rest.strip_prefix('/') {
                    Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
                    None => ("", rest),
                };
                if !host.is_empty() && !is_host(host) {
                    return Err(Error::invalid("an hdfs:// location has no valid NameNode or name service")
                        .with_hint(
                            "write hdfs://host:port/path or hdfs://name-service/path; the user is a setting",
                        ));
                }
                // Hadoop reads two slashes as one.
                let parts: Vec<_> = key.split('/').filter(|part| !part.is_empty()).collect();
                Ok(Self::new(&scheme, host, &parts.join("/")))
            }
            Some(_) => {
                let rest = rest.strip_prefix('/').unwrap_or("");
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() || bucket.contains([':', '?', '#', ' ']) {
                    return Err(Error::invalid(format!("a {scheme}:// location has no valid bucket"))
                        .with_hint(format!("write {scheme}://bucket/path; keys and endpoint are settings")));
                }
                // The stores' client drops a slash at the start too.
                Ok(Self::new(&scheme, bucket, key.trim_start_matches('/')))
            }
            None => Err(Error::unsupported(format!("{scheme}:// locations are not supported")).with_hint(
                "use a local path, or s3://, s3a://, s3n://, oss://, cos://, bos://, gs://, az:// or hdfs://",
            )),
        }
    }

    /// The location of a local path, made absolute.
    pub fn from_path(path: &Path) -> Result<Self> {
        let unusable = |cause: &dyn fmt::Display| {
            Error::invalid(format!("cannot use the path '{}'", path.display())).because(cause)
        };
        let mut whole = PathBuf::new();
        for part in std::path::absolute(path).map_err(|e| unusable(&e))?.components() {
            if part == Component::ParentDir {
                // `..` after a symbolic link leaves the link's target, not the link.
                whole = whole.canonicalize().unwrap_or(whole);
                whole.pop();
            } else {
                whole.push(part);
            }
        }
        let text = whole.to_str().ok_or_else(|| unusable(&"it is not UTF-8"))?;
        Ok(Self::new("file", "", text.trim_start_matches('/')))
    }

    fn new(scheme: &str, authority: &str, key: &str) -> Self {
        let text = format!("{scheme}://{authority}/{}", key.trim_end_matches('/'));
        Self { text, key_start: scheme.len() + authority.len() + 4 }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn scheme(&self) -> &str {
        self.text.split(':').next().unwrap_or_default()
    }

    pub(crate) fn protocol(&self) -> Protocol {
        protocol(self.scheme()).unwrap_or(Protocol::Local)
    }

    pub(crate) fn bucket(&self) -> &str {
        &self.text[self.scheme().len() + 3..self.key_start - 1]
    }

    pub(crate) fn key(&self) -> &str {
        &self.text[self.key_start..]
    }

    pub(crate) fn with_key(&self, key: &str) -> Self {
        Self::new(self.scheme(), self.bucket(), key)
    }

    /// The path on this machine, for a local location.
    pub fn local_path(&self) -> Option<&Path> {
        (self.protocol() == Protocol::Local).then(|| Path::new(&self.text[self.key_start - 1..]))
    }

    pub fn is_s3(&self) -> bool {
        self.protocol() == Protocol::S3
    }

    pub fn is_hdfs(&self) -> bool {
        self.protocol() == Protocol::Hdfs
    }

    /// Like [`is_within`](Self::is_within), but also true if the two may be other names for such places. This is
    /// for keeping people out: a cluster has a name for each of its hosts, and a container has two spellings.
    pub fn may_be_within(&self, folder: &Self) -> bool {
        let plain = |place: &Self| match place.protocol() {
            Protocol::Azure => {
                Self::new("az", place.bucket().split('@').next().unwrap_or_default(), place.key())
            }
            Protocol::Hdfs => {
                // `a/.snapshot/name/b` is what `a/b` once was.
                let mut parts: Vec<_> = place.parts().collect();
                if let Some(at) = parts.iter().position(|part| *part == ".snapshot") {
                    parts.drain(at..parts.len().min(at + 2));
                }
                Self::new("hdfs", "", &parts.join("/"))
            }
            _ => place.clone(),
        };
        match self.protocol() {
            Protocol::Azure | Protocol::Hdfs => plain(self).is_within(&plain(folder)),
            _ => self.is_within(folder),
        }
    }

    /// Whether this is `folder`, or lies inside it.
    pub fn is_within(&self, folder: &Self) -> bool {
        let same = (self.protocol(), self.bucket(), self.key())
            == (folder.protocol(), folder.bucket(), folder.key());
        same || self.relative_to(folder).is_some()
    }

    /// The names of the folders on the way here, and the last name.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.key().split('/').filter(|_| !self.key().is_empty())
    }

    /// The location of `relative` inside this folder.
    #[must_use]
    pub fn join(&self, relative: &str) -> Self {
        match self.key() {
            "" => self.with_key(relative),
            key => self.with_key(&format!("{key}/{relative}")),
        }
    }

    #[must_use]
    pub fn parent(&self) -> Self {
        self.with_key(self.key().rsplit_once('/').map_or("", |(folder, _)| folder))
    }

    pub fn file_name(&self) -> &str {
        self.key().rsplit('/').next().unwrap_or_default()
    }

    /// The path from `folder` to here, if this lies inside it. Schemes of one protocol count as one.
    pub fn relative_to(&self, folder: &Self) -> Option<&str> {
        if self.protocol() != folder.protocol() || self.bucket() != folder.bucket() {
            return None;
        }
        let rest = match folder.key() {
            "" => self.key(),
            key => self.key().strip_prefix(key)?.strip_prefix('/')?,
        };
        (!rest.split('/').any(|part| part == "..")).then_some(rest)
    }
}

/// For people: a local location shows as its path. [`Location::as_str`] gives the stored form.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.strip_prefix("file://").unwrap_or(&self.text))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for Location {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.text
    }
}
