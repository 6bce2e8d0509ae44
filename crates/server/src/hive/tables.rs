//! The calls about one table or view.

use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_engine::protocol::{Kind, Protocol, Reason, Refusal, Swap};
use vatn_lakes::hive::iceberg_record::{METADATA_LOCATION, PREVIOUS_METADATA_LOCATION};
use vatn_lakes::hive::thrift::{EnvironmentContext, Parameters, Table};
use vatn_table::rest::{Identifier, RenameRequest};

use super::{Answer, records};

pub(super) async fn get(protocol: &mut Protocol, name: Identifier) -> Answer<Table> {
    let entry = protocol.look_up(name.clone()).await?;
    Ok(records::of(&name, entry)?)
}

pub(super) async fn create(protocol: &mut Protocol, record: Table) -> Answer<()> {
    let (kind, name, file) = records::read(&record)?;
    protocol.swap(Swap { kind, name, file, previous: None }).await
}

/// A table keeps its files, as an external one does in Hive. Iceberg's clients purge by themselves.
pub(super) async fn remove(protocol: &mut Protocol, name: Identifier) -> Answer<()> {
    let no_table = match protocol.drop_table(name.clone(), false).await {
        Err(refusal) if refusal.reason == Some(Reason::Missing(Kind::Table)) => refusal,
        dropped => return dropped,
    };
    protocol
        .drop_view(name)
        .await
        .map_err(|refusal| if refusal.reason.is_some() { no_table } else { refusal })
}

/// The file on which a commit builds. A client that takes no lock names it in the context too.
fn base(record: &Table, context: &Parameters) -> Result<Option<String>> {
    let stated = record.parameters.get(PREVIOUS_METADATA_LOCATION);
    let expected = match context.get(EnvironmentContext::EXPECTED_KEY) {
        None => None,
        Some(key) if key == METADATA_LOCATION => context.get(EnvironmentContext::EXPECTED_VALUE),
        Some(key) => {
            return Err(Error::unsupported(format!("a condition on the parameter {key} is not supported")));
        }
    };
    if stated.zip(expected).is_some_and(|(stated, expected)| stated != expected) {
        return Err(Error::invalid(format!(
            "the call expects another file than its {PREVIOUS_METADATA_LOCATION}"
        )));
    }
    Ok(stated.or(expected).cloned())
}

/// In the words after which Iceberg's client builds its commit again.
fn as_modified(refusal: Refusal) -> Refusal {
    if refusal.error.kind() != ErrorKind::Conflict {
        return refusal;
    }
    let words =
        format!("{} '{METADATA_LOCATION}' is not what the commit builds on", EnvironmentContext::MODIFIED);
    refusal.error.context(words).into()
}

async fn rename(protocol: &mut Protocol, kind: Kind, request: RenameRequest) -> Answer<()> {
    let taken = format!("new table {} already exists", request.destination);
    protocol.rename(kind, request).await.map_err(|refusal| match refusal.error.kind() {
        ErrorKind::AlreadyExists => Error::already_exists(taken).into(),
        _ => refusal,
    })
}

/// A commit or a rename. The record itself is not kept, so no other change can be made.
pub(super) async fn alter(
    protocol: &mut Protocol,
    name: Identifier,
    record: Table,
    context: Parameters,
) -> Answer<()> {
    let (kind, destination, file) = records::read(&record)?;
    let previous = base(&record, &context)?.filter(|previous| *previous != file);
    let is_renamed = !same_name(&name.namespace.concat(), &destination.namespace.concat())
        || !same_name(&name.name, &destination.name);
    match (is_renamed, previous.is_some()) {
        (true, true) => {
            Err(Error::unsupported(format!("one call cannot both rename {name} and commit to it")).into())
        }
        // The record may be from before a commit, which stays.
        (true, false) => rename(protocol, kind, RenameRequest { source: name, destination }).await,
        (false, true) => protocol.swap(Swap { kind, name, file, previous }).await.map_err(as_modified),
        (false, false) => match records::difference(&get(protocol, name).await?, &record) {
            None => Ok(()),
            Some(part) => Err(Error::unsupported(format!(
                "changing {part} of {destination} in its record is not supported"
            ))
            .with_hint(format!(
                "commit a new metadata file, and name the last in {PREVIOUS_METADATA_LOCATION}"
            ))
            .into()),
        },
    }
}
