//! Documents: saved queries, reports and other text that a user keeps in the lake, privately or for all.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result, same_name};
use vatn_catalog::Document;
use vatn_engine::extend::{Action, Arguments, Columns, Procedure, Resource, SystemTable};
use vatn_engine::{Extensions, Outcome, Session, owner_name};

const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "save_document",
        parameters: &["kind", "name", "body", "shared", "version", "owner"],
        run: |session, arguments| Box::pin(save(session, arguments)),
    },
    Procedure {
        name: "drop_document",
        parameters: &["kind", "name", "owner"],
        run: |session, arguments| Box::pin(remove(session, arguments)),
    },
];
const TABLES: &[SystemTable] = &[("system.documents", |session| Box::pin(table(session)))];

const LONGEST_KIND: usize = 32;
const LONGEST_NAME: usize = 200;
const LARGEST_BODY: i64 = 1 << 20;
const MOST_FOR_AN_OWNER: usize = 1000;
const MOST_BYTES_FOR_AN_OWNER: i64 = 16 << 20;

pub(crate) fn plug(extensions: &mut Extensions) {
    extensions.procedures.push(PROCEDURES);
    extensions.system_tables.push(TABLES);
}

/// The session's owner, and the documents that it may see.
async fn visible(session: &mut Session, with_bodies: bool) -> Result<(String, Vec<(Document, String)>)> {
    session.authorize(Action::Describe, Resource::Lake).await?;
    let own = session.owner().await?;
    let documents = match session.lake().catalog().await? {
        Some(catalog) => catalog.documents(&own, with_bodies).await?,
        None => Vec::new(),
    };
    Ok((own, documents))
}

fn required(arguments: &Arguments, name: &str) -> Result<String> {
    let text = arguments
        .text(name)?
        .ok_or_else(|| Error::invalid(format!("a document needs the argument {name}")))?;
    match text.contains('\0') {
        true => Err(Error::invalid(format!("a document's {name} cannot hold a zero byte"))),
        false => Ok(text),
    }
}

/// The document that a call names.
struct Named {
    /// With version 0 if there is none yet.
    document: Document,
    /// The sizes of its owner's others.
    others: Vec<i64>,
}

impl Named {
    async fn to_change(session: &mut Session, arguments: &Arguments) -> Result<Self> {
        session.refuse_in_transaction("a change of a document")?;
        let (kind, name) = (required(arguments, "kind")?, required(arguments, "name")?);
        let (own, documents) = visible(session, false).await?;
        session.check_changeable().await?;
        let is_it = |document: &Document| document.kind == kind && same_name(&document.name, &name);
        let mut documents = Vec::from_iter(documents.into_iter().map(|(document, _)| document));
        let owner = match arguments.text("owner")?.filter(|owner| !same_name(owner, owner_name(&own))) {
            None => own,
            Some(other) => {
                session.authorize(Action::Administer, Resource::Lake).await?;
                let found = documents.iter().find(|it| is_it(it) && same_name(owner_name(&it.owner), &other));
                let missing = || Error::not_found(format!("{other} shares no {kind} named {name}"));
                found.ok_or_else(missing)?.owner.clone()
            }
        };
        documents.retain(|document| document.owner == owner);
        let old = documents.iter().position(is_it).map(|at| documents.swap_remove(at));
        let new = Document { owner, kind, name, shared: false, version: 0, updated_ms: 0, bytes: 0 };
        let document = match old {
            Some(old) => Document { name: new.name, ..old },
            None => new,
        };
        Ok(Self { document, others: documents.iter().map(|document| document.bytes).collect() })
    }

    fn check_limits(&self) -> Result<()> {
        let Document { kind, name, bytes, .. } = &self.document;
        if !(1..=LONGEST_KIND).contains(&kind.len())
            || !kind.bytes().all(|c| c.is_ascii_lowercase() || c == b'_')
        {
            return Err(Error::invalid(format!(
                "a document's kind is a word of up to {LONGEST_KIND} small letters"
            )));
        }
        if name.trim().is_empty() || name.chars().count() > LONGEST_NAME {
            return Err(Error::invalid(format!("a document's name has from 1 to {LONGEST_NAME} characters")));
        }
        if *bytes > LARGEST_BODY {
            return Err(Error::limit(format!(
                "the {kind} has {bytes} bytes, and the limit is {LARGEST_BODY}"
            )));
        }
        if self.others.len() >= MOST_FOR_AN_OWNER
            || self.others.iter().sum::<i64>() + bytes > MOST_BYTES_FOR_AN_OWNER
        {
            let limit = format!(
                "a user keeps at most {MOST_FOR_AN_OWNER} documents, of {MOST_BYTES_FOR_AN_OWNER} bytes in all"
            );
            return Err(Error::limit(limit).with_hint("drop some of those in system.documents"));
        }
        Ok(())
    }
}

async fn save(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    let (mut named, body) = (Named::to_change(session, &arguments).await?, required(&arguments, "body")?);
    let Document { kind, name, version, .. } = &named.document;
    match (arguments.long("version")?.filter(|read| read != version), version) {
        (None, _) => {}
        (Some(0), _) => {
            return Err(Error::already_exists(format!("there is a {kind} named {name} already"))
                .with_hint("choose another name"));
        }
        (Some(read), now) => {
            let since = if *now == 0 { "dropped".to_owned() } else { format!("saved as version {now}") };
            return Err(Error::conflict(format!(
                "the {kind} {name} has been {since} since version {read} was read"
            ))
            .with_hint("open it again, or save this under another name"));
        }
    }
    let document = &mut named.document;
    document.shared = arguments.flag("shared")?.unwrap_or(document.shared);
    document.version += 1;
    document.updated_ms = session.lake().ambient().now_ms();
    document.bytes = body.len() as i64;
    named.check_limits()?;
    named.document.store(&body).into_iter().for_each(|record| session.stage_record(record));
    Columns::of(&[named.document]).long("version", |saved| Some(saved.version)).finish().map(Outcome::batch)
}

async fn remove(session: &mut Session, arguments: Arguments) -> Result<Outcome> {
    let Named { document, .. } = Named::to_change(session, &arguments).await?;
    if document.version == 0 {
        return Err(Error::not_found(format!("you have no {} named {}", document.kind, document.name))
            .with_hint("system.documents lists them"));
    }
    session.stage_record(document.remove());
    Ok(Outcome::done(format!("Dropped {} {}", document.kind, document.name)))
}

async fn table(session: &mut Session) -> Result<RecordBatch> {
    let (own, documents) = visible(session, true).await?;
    Columns::of(&documents)
        .text("kind", |(document, _)| Some(&document.kind))
        .text("name", |(document, _)| Some(&document.name))
        .text("owner", |(document, _)| Some(owner_name(&document.owner)))
        .flag("is_own", |(document, _)| Some(document.owner == own))
        .flag("shared", |(document, _)| Some(document.shared))
        .long("version", |(document, _)| Some(document.version))
        .time("updated_at", session.zone(), |(document, _)| Some(document.updated_ms))
        .text("body", |(_, body)| Some(body))
        .finish()
}
