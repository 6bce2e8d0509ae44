//! Refusals as the exceptions that each call declares. Clients act on which one it is.

use vatn_base::ErrorKind;
use vatn_engine::protocol::{Reason, Refusal};
use vatn_lakes::hive::thrift::{ApplicationException, Fields, Message};

use crate::iceberg::one_line;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exception {
    /// It promises nothing, not even that the call has failed.
    Meta,
    /// Of an object, a database or a lock.
    NoSuch,
    AlreadyExists,
    /// Iceberg's client deletes the new table's files after it.
    InvalidObject,
    InvalidOperation,
    /// One about Hive's transactions, which is never thrown.
    Other,
}

/// A call's exceptions in the order of their numbers, or `None` if vatn does not have the call.
fn declared(call: &str) -> Option<&'static [Exception]> {
    use Exception::{AlreadyExists, InvalidObject, InvalidOperation, Meta, NoSuch, Other};
    Some(match call {
        "get_config_value" | "flushCache" | "get_table_objects_by_name" | "lock" | "show_locks" => &[],
        "set_ugi" | "get_all_functions" | "get_functions" => &[Meta],
        "get_all_databases" | "get_databases" => &[Meta],
        "get_all_tables" | "get_tables" | "get_tables_by_type" | "get_table_meta" => &[Meta],
        "get_database" | "get_database_req" => &[NoSuch, Meta],
        "drop_table" | "drop_table_with_environment_context" | "drop_table_req" => &[NoSuch, Meta],
        "alter_database" | "alter_database_req" => &[Meta, NoSuch],
        "get_table" | "get_table_req" | "get_function" => &[Meta, NoSuch],
        "create_database" | "create_database_req" => &[AlreadyExists, InvalidObject, Meta],
        "drop_database" | "drop_database_req" => &[NoSuch, InvalidOperation, Meta],
        "get_table_names_by_filter" | "get_table_objects_by_name_req" => &[Meta, InvalidOperation, NoSuch],
        "create_table" | "create_table_with_environment_context" | "create_table_req" => {
            &[AlreadyExists, InvalidObject, Meta, NoSuch]
        }
        "alter_table" | "alter_table_with_cascade" => &[InvalidOperation, Meta],
        "alter_table_with_environment_context" | "alter_table_req" => &[InvalidOperation, Meta],
        "check_lock" => &[Other, Other, NoSuch],
        "unlock" | "heartbeat" => &[NoSuch],
        _ => return None,
    })
}

/// The exceptions that would say it, the best first.
fn fitting(refusal: &Refusal) -> &'static [Exception] {
    use Exception::{AlreadyExists, InvalidObject, InvalidOperation, Meta, NoSuch};
    match (refusal.reason, refusal.error.kind()) {
        (Some(Reason::Missing(_)), _) => &[NoSuch, InvalidOperation, Meta],
        (Some(Reason::NamespaceNotEmpty), _) => &[InvalidOperation, Meta],
        (_, ErrorKind::AlreadyExists) => &[AlreadyExists, InvalidOperation, Meta],
        (_, ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Denied | ErrorKind::Data) => {
            &[InvalidObject, Meta]
        }
        _ => &[Meta],
    }
}

pub(super) fn thrown(call: &Message, refusal: &Refusal) -> Message {
    let message = one_line(&refusal.error);
    if matches!(refusal.error.kind(), ErrorKind::CommitUnknown | ErrorKind::Unavailable | ErrorKind::Internal)
    {
        tracing::warn!(error = message, "a Hive client's call failed");
    }
    // Clients fall back to an older call after this very code.
    let Some(declared) = declared(&call.name) else {
        return call.refusal(ApplicationException::UNKNOWN_METHOD, &message);
    };
    let number = |wanted: &Exception| (1_i16..).zip(declared).find(|(_, one)| *one == wanted).map(|(n, _)| n);
    match fitting(refusal).iter().find_map(number) {
        Some(number) => call.reply(Fields::new().with(number, &Fields::new().with_text(1, &message))),
        None => call.refusal(ApplicationException::INTERNAL_ERROR, &message),
    }
}
