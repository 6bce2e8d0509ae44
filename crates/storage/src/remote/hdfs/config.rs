//! From settings and Hadoop's configuration files to a cluster's NameNodes, and to who vatn is there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hadoop_native::config::Configuration;
use hdfs_native::{Client, ClientBuilder};
use tokio::runtime::Handle;
use vatn_base::{Error, Result};

use crate::location::is_host;
use crate::remote::client::Patience;
use crate::{Location, StoreSettings};

const CONF_DIR: &str = "hadoop_conf_dir";
const HOME: &str = "hadoop_home";
const USER: &str = "hadoop_user_name";
/// `name=host:port,host:port`, and others after a semicolon.
const NAME_SERVICES: &str = "hadoop_name_services";
const PRINCIPAL: &str = "hadoop_kerberos_principal";
const KEYTAB: &str = "hadoop_kerberos_keytab";
pub(in crate::remote) const SETTINGS: [&str; 6] = [CONF_DIR, HOME, USER, NAME_SERVICES, PRINCIPAL, KEYTAB];

const USUAL_PORT: u16 = 8020;
const AUTHENTICATION: &str = "hadoop.security.authentication";
const CONNECT_TIMEOUT: &str = "ipc.client.connect.timeout";
/// Without a folder, the library would look for one in the process's environment.
const NO_FOLDER: &str = "/dev/null";
const IMPATIENCE: [(&str, &str); 5] = [
    (CONNECT_TIMEOUT, "3000"),
    ("ipc.client.rpc-timeout.ms", "5000"),
    ("dfs.client.failover.max.attempts", "7"),
    ("dfs.client.failover.sleep.base.millis", "50"),
    ("dfs.client.failover.sleep.max.millis", "400"),
];

type Properties = HashMap<String, String>;

pub(super) struct Cluster {
    /// A name service, or one NameNode with its port.
    authority: String,
    pub(super) name_nodes: Vec<String>,
    /// Whether the location's host had no port and is not a known name service.
    pub(super) is_guess: bool,
    properties: Properties,
    settings: StoreSettings,
}

fn read_folder(settings: &StoreSettings) -> Result<Properties> {
    let in_home = || Some(Path::new(settings.get(HOME)?).join("etc/hadoop")).filter(|folder| folder.is_dir());
    let Some(folder) = settings.get(CONF_DIR).map(PathBuf::from).or_else(in_home) else {
        return Ok(Properties::new());
    };
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot read Hadoop's configuration in {}", folder.display()))
            .because(cause)
            .with_hint(
                "set HADOOP_CONF_DIR to the folder with core-site.xml and hdfs-site.xml on this machine",
            )
    };
    if !folder.is_dir() {
        return Err(unreadable(&"it is not a folder"));
    }
    let read = Configuration::new(Some(folder.display().to_string()), None).map_err(|e| unreadable(&e))?;
    Ok(read.iter().map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned())).collect())
}

fn with_port(address: &str) -> String {
    if address.contains(':') { address.to_owned() } else { format!("{address}:{USUAL_PORT}") }
}

/// The NameNodes that the setting gives the name service `wanted`.
fn listed(settings: &StoreSettings, wanted: &str) -> Result<Option<Vec<String>>> {
    for service in settings.get(NAME_SERVICES).unwrap_or_default().split(';').filter(|text| !text.is_empty())
    {
        let (name, addresses) = service.split_once('=').unwrap_or((service, ""));
        let addresses: Vec<_> = addresses.split(',').map(str::trim).collect();
        if !addresses.iter().all(|address| is_host(address)) {
            return Err(Error::invalid(format!(
                "the NameNodes of {} are not a list of host:port",
                name.trim()
            ))
            .with_hint("write HADOOP_NAME_SERVICES as lake=nn1:8020,nn2:8020"));
        }
        if name.trim() == wanted {
            return Ok(Some(addresses.into_iter().map(with_port).collect()));
        }
    }
    Ok(None)
}

/// The NameNodes that Hadoop's files give the name service.
fn configured(properties: &Properties, service: &str) -> Result<Option<Vec<String>>> {
    let key = format!("dfs.namenode.rpc-address.{service}");
    let keys: Vec<_> = match properties.get(&format!("dfs.ha.namenodes.{service}")) {
        Some(ids) => ids
            .split(',')
            .map(str::trim)
            .filter(|id| !id.is_empty())
            .map(|id| format!("{key}.{id}"))
            .collect(),
        None if properties.contains_key(&key) => vec![key],
        None => return Ok(None),
    };
    let address = |key: &String| match properties.get(key) {
        Some(address) if is_host(address) => Ok(with_port(address)),
        _ => Err(Error::invalid(format!("Hadoop's configuration gives no host:port as {key}"))
            .with_hint("write the address out: vatn follows neither ${…} nor XInclude")),
    };
    keys.iter().map(address).collect::<Result<Vec<_>>>().map(Some)
}

fn default_authority(properties: &Properties, location: &Location) -> Result<String> {
    let default = properties.get("fs.defaultFS").or(properties.get("fs.default.name"));
    let default = default.and_then(|url| Location::parse(url).ok());
    let default = default.filter(|url| url.is_hdfs() && !url.bucket().is_empty());
    default.map(|url| url.bucket().to_owned()).ok_or_else(|| {
        Error::invalid(format!("{location} names no NameNode"))
            .because("fs.defaultFS is not set to an hdfs:// address")
            .with_hint("write hdfs://host:port/path, or set HADOOP_CONF_DIR")
    })
}

impl Cluster {
    /// It blocks.
    pub(super) fn find(settings: &StoreSettings, location: &Location) -> Result<Self> {
        let mut properties = read_folder(settings)?;
        let named = match location.bucket() {
            "" => default_authority(&properties, location)?,
            named => named.to_owned(),
        };
        let service = match listed(settings, &named)? {
            _ if named.contains(':') => None,
            None => configured(&properties, &named)?,
            found => found,
        };
        let is_guess = service.is_none() && !named.contains(':');
        let (authority, name_nodes) = match service {
            Some(name_nodes) => {
                let ids: Vec<_> = (0..name_nodes.len()).map(|number| format!("nn{number}")).collect();
                for (id, address) in ids.iter().zip(&name_nodes) {
                    properties.insert(format!("dfs.namenode.rpc-address.{named}.{id}"), address.clone());
                }
                properties.insert(format!("dfs.ha.namenodes.{named}"), ids.join(","));
                (named, name_nodes)
            }
            None => (with_port(&named), vec![with_port(&named)]),
        };
        // An observer may not know yet of the files that another server has just committed.
        properties.remove(&format!(
            "dfs.client.failover.proxy.provider.{}",
            authority.split(':').next().unwrap_or_default()
        ));
        properties.entry(CONNECT_TIMEOUT.to_owned()).or_insert_with(|| "5000".to_owned());
        match (settings.get(PRINCIPAL), settings.get(KEYTAB)) {
            (None, Some(_)) => {
                return Err(Error::invalid("a Kerberos keytab is given without its principal")
                    .with_hint("set HADOOP_KERBEROS_PRINCIPAL"));
            }
            (_, Some(keytab)) if !Path::new(keytab).is_file() => {
                return Err(Error::invalid(format!("the Kerberos keytab {keytab} is not a file"))
                    .with_hint("set HADOOP_KERBEROS_KEYTAB to its path on this machine"));
            }
            (Some(_), _) => drop(properties.insert(AUTHENTICATION.to_owned(), "kerberos".to_owned())),
            (None, None) => {}
        }
        if let Some(method) = properties.get_mut(AUTHENTICATION) {
            method.make_ascii_lowercase();
            if !["simple", "kerberos"].contains(&method.as_str()) {
                return Err(Error::unsupported(format!("signing in to HDFS by {method} is not supported"))
                    .with_hint(format!("{AUTHENTICATION} must be simple or kerberos")));
            }
        }
        Ok(Self { authority, name_nodes, is_guess, properties, settings: settings.clone() })
    }

    pub(super) fn has_kerberos(&self) -> bool {
        self.properties.get(AUTHENTICATION).is_some_and(|method| method == "kerberos")
    }

    /// It blocks, and does not connect yet.
    pub(super) fn client(&self, patience: Patience, runtime: &Handle) -> Result<Client> {
        let mut properties = self.properties.clone();
        if matches!(patience, Patience::Brief) {
            properties.extend(IMPATIENCE.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        let mut builder = ClientBuilder::new()
            .with_url(format!("hdfs://{}", self.authority))
            .with_config_dir(NO_FOLDER)
            .with_config(properties)
            .with_io_runtime(runtime.clone());
        // As in Hadoop, a ticket counts before the name. The library would take both for a wish to impersonate.
        if let Some(user) = self.settings.get(USER).filter(|_| !self.has_kerberos()) {
            builder = builder.with_user(user);
        }
        if let Some(principal) = self.settings.get(PRINCIPAL) {
            builder = builder.with_kerberos_principal(principal);
        }
        if let Some(keytab) = self.settings.get(KEYTAB) {
            builder = builder.with_kerberos_keytab(keytab);
        }
        builder.build().map_err(|e| {
            Error::invalid(format!("cannot set up a client of hdfs://{}", self.authority))
                .because(e)
                .with_hint("check core-site.xml and hdfs-site.xml in HADOOP_CONF_DIR")
        })
    }
}
