//! The keys to the files of a metastore's tables. A metastore vends none.

use std::sync::Arc;

use futures::future::BoxFuture;
use vatn_base::{Error, Result, quote_name};
use vatn_storage::{Location, Routes, Store};

use crate::Lake;
use crate::remote::foreign::Attachment;
use crate::remote::storage::s3_settings;

#[derive(Debug)]
pub(super) struct MetastoreFiles {
    /// As SQL spells it.
    name: String,
    trusted: bool,
    /// From the catalog's `s3.*` options.
    s3: Option<Store>,
    lake: Arc<dyn Routes>,
}

impl MetastoreFiles {
    pub(super) fn new(lake: &Lake, attachment: &Attachment) -> Result<Self> {
        let (name, options) = (quote_name(&attachment.name), &attachment.options);
        let mut s3 = None;
        if options.keys().any(|option| option.starts_with("s3.")) {
            if !options.contains_key("s3.access-key-id") || !options.contains_key("s3.secret-access-key") {
                return Err(Error::invalid("s3.* options need s3.access-key-id and s3.secret-access-key")
                    .with_hint("leave them all out to use the lake's own store settings and storages"));
            }
            let settings =
                s3_settings(|setting| options.get(format!("s3.{setting}").as_str()).map(String::as_str))?;
            s3 = Some(Store::new(settings, Some(format!("check the s3.* options of the catalog {name}"))));
        }
        Ok(Self { name, trusted: attachment.trusted, s3, lake: lake.routes_outside() })
    }
}

impl Routes for MetastoreFiles {
    fn route<'a>(&'a self, location: &'a Location) -> BoxFuture<'a, Result<Option<Store>>> {
        Box::pin(async move {
            match &self.s3 {
                Some(store) if location.is_s3() => Ok(Some(store.clone())),
                _ if self.trusted => self.lake.route(location).await,
                _ => Err(Error::denied(format!("the catalog {} cannot lead to {location}", self.name))
                    .because(
                        "only a catalog that an administrator defined may use this machine's files and keys",
                    )
                    .with_hint(
                        "for tables on S3, give the catalog s3.access-key-id and s3.secret-access-key",
                    )),
            }
        })
    }
}
