//! Turns HDFS's errors into a cause and a way out.

use hdfs_native::HdfsError;
use object_store::path::Path;
use vatn_base::Error;

use super::config::Cluster;
use crate::Location;

const GET_A_TICKET: &str = "run kinit, or set HADOOP_KERBEROS_PRINCIPAL and HADOOP_KERBEROS_KEYTAB; \
                            HADOOP_CONF_DIR must have the cluster's settings, and libgssapi_krb5 must be installed";

/// The last name of the Java class that the NameNode threw.
fn class(error: &HdfsError) -> &str {
    match error {
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => {
            class.rsplit('.').next().unwrap_or_default()
        }
        _ => "",
    }
}

/// Without the stack trace that follows.
fn reason(error: &HdfsError) -> String {
    let text = match error {
        HdfsError::RPCError(_, text) | HdfsError::FatalRPCError(_, text) => {
            format!("{}: {text}", class(error))
        }
        HdfsError::PermissionDenied(text)
        | HdfsError::OperationFailed(text)
        | HdfsError::InvalidPath(text)
        | HdfsError::DataTransferError(text) => text.clone(),
        HdfsError::IOError(cause) => cause.to_string(),
        other => other.to_string(),
    };
    text.lines().next().unwrap_or_default().chars().take(300).collect()
}

/// A path that leads through a file is refused in other words, though nothing is there.
pub(super) fn is_absent(error: &HdfsError) -> bool {
    match error {
        HdfsError::FileNotFound(_) => true,
        HdfsError::PermissionDenied(text) => text.contains("is not a directory"),
        _ => class(error) == "ParentNotDirectoryException",
    }
}

/// Whether a failover, a restart or a lost DataNode may be all that is wrong.
pub(super) fn may_pass(error: &HdfsError) -> bool {
    match error {
        HdfsError::DataTransferError(_) | HdfsError::IOError(_) => true,
        _ => ["RetriableException", "NotReplicatedYetException"].contains(&class(error)),
    }
}

fn is_about_kerberos(error: &HdfsError) -> bool {
    let signs = ["SIMPLE authentication is not enabled", "libgssapi", "GSS", "Kerberos"];
    matches!(error, HdfsError::GSSAPIError(..) | HdfsError::SASLError(_) | HdfsError::NoSASLMechanism)
        || class(error) == "SaslException"
        || signs.iter().any(|sign| reason(error).contains(sign))
}

fn no_ticket(location: &Location, error: &HdfsError) -> Error {
    Error::denied(format!("cannot sign in to HDFS with Kerberos for {location}"))
        .because(reason(error))
        .with_hint(GET_A_TICKET)
}

pub(super) fn unreached(cluster: &Cluster, location: &Location, cause: &str) -> Error {
    let hint = match cluster.is_guess {
        true => {
            "if the host is a name service, set HADOOP_CONF_DIR or HADOOP_NAME_SERVICES; else give the port"
        }
        false => "check that HDFS is running, and that this is the NameNode's RPC port and not its web port",
    };
    Error::unavailable(format!("cannot reach HDFS at {} for {location}", cluster.name_nodes.join(" or ")))
        .because(cause)
        .with_hint(hint)
}

/// For a failure of the first request.
pub(super) fn no_contact(cluster: &Cluster, location: &Location, error: &HdfsError) -> Error {
    let is_refusal = ["AccessControlException", "AuthorizationException"].contains(&class(error))
        || matches!(error, HdfsError::PermissionDenied(_));
    match class(error) {
        _ if is_about_kerberos(error) => no_ticket(location, error),
        _ if is_refusal => Error::denied(format!("HDFS refused the user for {location}"))
            .because(reason(error))
            .with_hint(if cluster.has_kerberos() { GET_A_TICKET } else { "check HADOOP_USER_NAME" }),
        "StandbyException" => unreached(cluster, location, "no NameNode there is the active one")
            .with_hint("use the name service in place of one NameNode, or wait for the failover to end"),
        _ => unreached(cluster, location, &reason(error)),
    }
}

/// The error as the `object_store` crate has it.
pub(super) fn failure(path: &Path, error: HdfsError) -> object_store::Error {
    let path = path.to_string();
    match error {
        HdfsError::AlreadyExists(_) => object_store::Error::AlreadyExists { path, source: Box::new(error) },
        _ if is_absent(&error) => object_store::Error::NotFound { path, source: Box::new(error) },
        _ => object_store::Error::Generic { store: "HDFS", source: Box::new(error) },
    }
}

pub(in crate::remote) fn explain(verb: &str, location: &Location, error: &object_store::Error) -> Error {
    let failed = format!("cannot {verb} {location}");
    let cause = match error {
        object_store::Error::NotFound { .. } if verb != "write" => {
            return Error::not_found(format!("{location} does not exist"));
        }
        object_store::Error::NotFound { source, .. }
        | object_store::Error::AlreadyExists { source, .. }
        | object_store::Error::Generic { source, .. } => source.downcast_ref::<HdfsError>(),
        _ => None,
    };
    let Some(cause) = cause else { return Error::unavailable(failed).because(error) };
    let (error, hint) = match (cause, class(cause)) {
        _ if is_absent(cause) => (Error::unavailable(failed), "check that each part of the path is a folder"),
        (HdfsError::PermissionDenied(_), _) => {
            (Error::denied(failed), "give vatn's user access, or choose another with HADOOP_USER_NAME")
        }
        (HdfsError::InvalidPath(_), _) | (_, "InvalidPathException" | "PathComponentTooLongException") => {
            (Error::invalid(failed), "choose another name")
        }
        (HdfsError::UnsupportedFeature(text), _) if text.contains("encryption zone") => {
            return Error::unsupported(failed)
                .because("HDFS encryption zones are not supported")
                .with_hint("use a folder outside the zone");
        }
        (HdfsError::UnsupportedErasureCodingPolicy(_), _) => {
            (Error::unsupported(failed), "use a folder that is replicated, or has a Reed-Solomon policy")
        }
        (HdfsError::ChecksumError | HdfsError::BlocksNotFound(_), _) => {
            (Error::corrupt(failed), "hdfs fsck shows the damaged blocks")
        }
        (_, "SafeModeException") => (Error::unavailable(failed), "wait until the NameNode leaves safe mode"),
        (_, class) if class.contains("QuotaExceeded") || class.contains("QuotaByStorageType") => {
            (Error::unavailable(failed), "raise the folder's quota, or free some of it")
        }
        (HdfsError::OperationFailed(text), _) if text.contains("still writing") => {
            (Error::unavailable(failed), "try again once that has closed it")
        }
        _ if is_about_kerberos(cause) => return no_ticket(location, cause),
        _ => (Error::unavailable(failed), "check that this machine reaches the NameNode and every DataNode"),
    };
    error.because(reason(cause)).with_hint(hint)
}
