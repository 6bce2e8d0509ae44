//! A named storage: a URL on S3 with the endpoint and the keys that reach it, or one in HDFS with its user.

use vatn_base::{Error, Result, quote_name};
use vatn_catalog::Object;
use vatn_storage::{Location, Store, StoreSettings};

use super::options::{Form, Role, Setting, Values};
use crate::Lake;

pub(crate) const CREATED: &str = "vatn.created-ms";

pub(crate) const FORM: Form = Form::of(&[
    Setting(&["url", "location", "uri", "path"], Role::Fixed),
    Setting(&["type"], Role::Fixed),
    Setting(&["endpoint", "endpoint-url", "s3.endpoint", "aws-endpoint", "aws-endpoint-url"], Role::Address),
    Setting(&["region", "s3.region", "client.region", "aws-region", "aws-default-region"], Role::Plain),
    Setting(&["path-style-access", "path-style", "s3.path-style-access"], Role::Flag),
    Setting(
        &["access-key-id", "access-key", "key-id", "s3.access-key-id", "aws-access-key-id", "aws-key-id"],
        Role::Secret,
    ),
    Setting(
        &[
            "secret-access-key",
            "secret-key",
            "secret",
            "s3.secret-access-key",
            "aws-secret-access-key",
            "aws-secret-key",
        ],
        Role::Secret,
    ),
    Setting(&["session-token", "s3.session-token", "aws-session-token"], Role::Secret),
    Setting(&["anonymous", "skip-signature", "aws-skip-signature"], Role::Flag),
    Setting(&["sts-endpoint", "aws-endpoint-url-sts"], Role::Address),
    Setting(&["role-arn", "aws-role-arn", "aws-vend-role-arn"], Role::Plain),
    Setting(&["external-id", "aws-vend-external-id"], Role::Plain),
    Setting(&["user", "hadoop-user-name"], Role::Plain),
    Setting(&["name-nodes", "namenodes"], Role::Plain),
    Setting(&["config-dir", "hadoop-conf-dir"], Role::Plain),
    Setting(&["kerberos-principal", "principal"], Role::Plain),
    Setting(&["kerberos-keytab", "keytab"], Role::Plain),
    Setting(&["comment"], Role::Plain),
]);

const OF_ANY: [&str; 3] = ["url", "type", "comment"];
const OF_HDFS: [&str; 5] = ["user", "name-nodes", "config-dir", "kerberos-principal", "kerberos-keytab"];

/// Whether a storage could cover the location.
pub(crate) fn may_be_named(location: &Location) -> bool {
    location.is_s3() || location.is_hdfs()
}

pub(crate) fn url(storage: &Object) -> Result<Location> {
    let missing = || Error::invalid("a storage needs a url").with_hint("add 'url' = 's3://bucket/prefix'");
    let text = storage.properties.get("url").ok_or_else(missing)?;
    let url = Some(text).filter(|text| text.contains("://")).map(|text| Location::parse(text)).transpose()?;
    let is_of_type = |url: &Location| {
        let own = if url.is_hdfs() { "hdfs" } else { "s3" };
        storage.properties.get("type").is_none_or(|kind| kind.eq_ignore_ascii_case(own))
    };
    url.filter(|url| may_be_named(url) && is_of_type(url)).ok_or_else(|| {
        Error::unsupported("a storage that is not on S3 or HDFS is not supported").with_hint(
            "give an s3:// or hdfs:// url; other stores use the server's own settings, under the LOCATION privilege",
        )
    })
}

pub(crate) fn created_ms(storage: &Object) -> Option<i64> {
    storage.properties.get(CREATED)?.parse().ok()
}

/// The settings of a store that has only what `option` gives, and so cannot turn to the machine's own role.
pub(super) fn s3_settings<'a>(option: impl Fn(&str) -> Option<&'a str>) -> Result<StoreSettings> {
    let mut settings = StoreSettings::default();
    settings.set("aws_ec2_metadata_disabled", "true")?;
    // On Amazon it is part of the host's name.
    if option("region")
        .is_some_and(|region| !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)))
    {
        return Err(Error::invalid("the region is not a name such as eu-west-1"));
    }
    if option("path-style-access").is_some_and(|flag| flag.eq_ignore_ascii_case("false")) {
        settings.set("aws_virtual_hosted_style_request", "true")?;
    }
    let names = [
        ("endpoint", "aws_endpoint_url"),
        ("region", "aws_region"),
        ("access-key-id", "aws_access_key_id"),
        ("secret-access-key", "aws_secret_access_key"),
        ("session-token", "aws_session_token"),
        ("sts-endpoint", "aws_endpoint_url_sts"),
        ("role-arn", "aws_vend_role_arn"),
        ("external-id", "aws_vend_external_id"),
    ];
    for (name, setting) in names {
        settings.set(setting, option(name).unwrap_or_default())?;
    }
    match (option("access-key-id"), option("secret-access-key"), option("anonymous") == Some("true")) {
        (Some(_), Some(_), false) => {}
        (None, None, true) => settings.set("aws_skip_signature", "true")?,
        _ => {
            return Err(Error::invalid("access-key-id and secret-access-key are both needed")
                .with_hint("for a public bucket, give 'anonymous' = 'true' in their place"));
        }
    }
    Ok(settings)
}

/// The cluster is found as the lake finds it, unless the options say how. The identity is never the lake's.
fn hdfs_settings(lake: &Lake, url: &Location, values: &Values) -> Result<StoreSettings> {
    let option = |name: &str| values.get(name).map(String::as_str);
    let mut settings = StoreSettings::default();
    for (name, value) in lake.storage().own_store().settings().entries() {
        if ["hadoop_conf_dir", "hadoop_home", "hadoop_name_services"].contains(&name.as_str()) {
            settings.set(name, value)?;
        }
    }
    if let Some(folder) = option("config-dir") {
        settings.set("hadoop_conf_dir", folder)?;
        settings.set("hadoop_name_services", "")?;
    }
    if let Some(name_nodes) = option("name-nodes") {
        let service = url.as_str().split('/').nth(2).unwrap_or_default();
        if service.is_empty() || service.contains(':') || name_nodes.contains([';', '=']) {
            return Err(Error::invalid("name-nodes lists the NameNodes of the name service in the url")
                .with_hint("write 'url' = 'hdfs://lake/path', 'name-nodes' = 'nn1:8020,nn2:8020'"));
        }
        settings.set("hadoop_name_services", &format!("{service}={name_nodes}"))?;
    }
    match (option("user"), option("kerberos-principal"), option("kerberos-keytab")) {
        (Some(user), None, None) => settings.set("hadoop_user_name", user)?,
        (None, Some(principal), Some(keytab)) => {
            settings.set("hadoop_kerberos_principal", principal)?;
            settings.set("hadoop_kerberos_keytab", keytab)?;
        }
        _ => {
            return Err(Error::invalid("a storage in HDFS needs one identity")
                .with_hint("give either 'user', or 'kerberos-principal' and 'kerberos-keytab'"));
        }
    }
    Ok(settings)
}

pub(crate) fn settings(lake: &Lake, storage: &Object) -> Result<StoreSettings> {
    let (url, values) = (url(storage)?, FORM.reveal(lake, storage)?);
    for name in values.keys() {
        if !OF_ANY.contains(name) && OF_HDFS.contains(name) != url.is_hdfs() {
            let store = if url.is_hdfs() { "in HDFS" } else { "on S3" };
            return Err(Error::invalid(format!("a storage {store} has no option {name}")));
        }
    }
    match url.is_hdfs() {
        true => hdfs_settings(lake, &url, &values),
        false => s3_settings(|name| values.get(name).map(String::as_str)),
    }
}

/// The storage's store, which takes over the connections of `before` if it can.
pub(crate) fn connect(lake: &Lake, storage: &Object, before: Option<&Store>) -> Result<Store> {
    let name = quote_name(&storage.name);
    let settings =
        settings(lake, storage).map_err(|e| e.context(format!("cannot use the storage {name}")))?;
    let parts = if url(storage)?.is_hdfs() { "NameNodes and user" } else { "bucket, endpoint and keys" };
    let advice = format!("check the {parts} of the storage {name}; ALTER STORAGE changes them");
    Ok(match before {
        Some(store) => store.renewed(settings),
        None => Store::new(settings, Some(advice)),
    })
}
