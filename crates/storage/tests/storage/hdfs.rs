//! What needs no cluster: HDFS's locations, and settings that cannot work.

use std::net::TcpListener;

use vatn_base::{Error, ErrorKind};
use vatn_storage::{Location, Storage, StoreSettings};

use crate::at;

type Settings<'a> = &'a [(&'a str, &'a str)];

async fn failure(settings: Settings<'_>, location: &str) -> Error {
    let mut all = StoreSettings::default();
    settings.iter().for_each(|(name, value)| all.set(name, value).unwrap());
    Storage::new(all, None).read(&at(location)).await.unwrap_err()
}

/// The address of a server of this test's own, which hangs up on everyone.
fn no_name_node() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    address
}

fn configured(properties: &[(&str, &str)]) -> tempfile::TempDir {
    let (folder, mut text) = (tempfile::tempdir().unwrap(), "<configuration>".to_owned());
    for (name, value) in properties {
        text += &format!("<property><name>{name}</name><value>\n  {value}\n</value></property>");
    }
    std::fs::write(folder.path().join("hdfs-site.xml"), text + "</configuration>").unwrap();
    folder
}

#[test]
fn a_location_names_a_name_node_a_name_service_or_neither() {
    assert_eq!(at("HDFS://nn.example:8020//a//b/").as_str(), "hdfs://nn.example:8020/a/b");
    assert_eq!(at("hdfs://lake").join("a").as_str(), "hdfs://lake/a");
    assert_eq!(at("hdfs:/a/b"), at("hdfs:///a/b"));
    assert_eq!(at("hdfs:///a/b").parent().as_str(), "hdfs:///a");
    assert_eq!(at("hdfs://nn:8020/a/b").relative_to(&at("hdfs://nn:8020/a")), Some("b"));
    for text in ["hdfs://ana:word@nn/a", "hdfs://nn:port/a", "hdfs://nn:99999/a", "hdfs://:8020/a"] {
        let error = Location::parse(text).unwrap_err();
        assert_eq!(error.message(), "an hdfs:// location has no valid NameNode or name service");
    }
}

#[test]
fn another_name_of_a_cluster_may_lead_to_the_same_files() {
    let folder = at("hdfs://lake/warehouse/t");
    for text in
        ["hdfs://nn:8020/warehouse/t/x", "hdfs:///warehouse/t", "hdfs://lake/warehouse/.snapshot/s/t/x"]
    {
        assert!(at(text).may_be_within(&folder) && !at(text).is_within(&folder), "{text}");
    }
    for text in ["hdfs://nn:8020/warehouse/t2", "hdfs://lake/warehouse/.snapshot", "s3://lake/warehouse/t/x"]
    {
        assert!(!at(text).may_be_within(&folder), "{text}");
    }
}

#[tokio::test]
async fn a_name_service_is_found_in_hadoops_files_or_in_a_setting() {
    let (first, second) = (no_name_node(), no_name_node());
    let folder = configured(&[
        ("fs.defaultFS", "hdfs://localhost"),
        ("dfs.ha.namenodes.localhost", "a, b"),
        ("dfs.namenode.rpc-address.localhost.a", &first),
        ("dfs.namenode.rpc-address.localhost.b", &second),
    ]);
    let in_files = ("HADOOP_CONF_DIR", folder.path().to_str().unwrap());
    let error = failure(&[in_files], "hdfs:///x").await;
    assert_eq!(error.message(), format!("cannot reach HDFS at {first} or {second} for hdfs:///x"));
    assert_eq!(error.kind(), ErrorKind::Unavailable);

    let services = format!("other={first}; localhost={second}");
    let error = failure(&[in_files, ("HADOOP_NAME_SERVICES", &services)], "hdfs://localhost/x").await;
    assert_eq!(error.message(), format!("cannot reach HDFS at {second} for hdfs://localhost/x"));
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_by_name() {
    let file = format!("hdfs://{}/x", no_name_node());
    let folder = configured(&[
        ("hadoop.security.authentication", "ldap"),
        ("dfs.ha.namenodes.lake", "a"),
        ("dfs.namenode.rpc-address.lake.a", "${first}:8020"),
    ]);
    let (there, absent) = (folder.path().to_str().unwrap(), folder.path().join("absent"));
    let absent = absent.to_str().unwrap();
    let cases: [(Settings, &str, &str); 7] = [
        (&[], "hdfs:///x", "hdfs:///x names no NameNode"),
        (&[("hadoop_conf_dir", absent)], &file, "cannot read Hadoop's configuration in"),
        (&[("hadoop_conf_dir", there)], &file, "signing in to HDFS by ldap is not supported"),
        (&[("hadoop_conf_dir", there)], "hdfs://lake/x", "no host:port as dfs.namenode.rpc-address.lake.a"),
        (&[("hadoop_name_services", "lake")], &file, "the NameNodes of lake are not a list of host:port"),
        (&[("hadoop_kerberos_keytab", absent)], &file, "a Kerberos keytab is given without its principal"),
        (
            &[("hadoop_kerberos_keytab", absent), ("hadoop_kerberos_principal", "vatn")],
            &file,
            "is not a file",
        ),
    ];
    for (settings, location, words) in cases {
        let error = failure(settings, location).await;
        assert!(error.message().contains(words) && error.hint().is_some(), "{error}");
    }
}
