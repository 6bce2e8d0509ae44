//! `SHOW` and `DESCRIBE`, with Spark's column names.

use std::collections::BTreeSet;

use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result, fold};
use vatn_catalog::{Family, Kind, ObjectId};
use vatn_table::{Content, Field};

use super::{Columns, definition};
use crate::ddl::view;
use crate::external::Selection;
use crate::session::{Action, Outcome, Resource, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed, spell};
use crate::transaction::{CATALOG, OpenForeign, OpenTable, is_temporary};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("SHOW CATALOGS", |syntax| boxed(Show::Catalogs(pattern(syntax)?))),
    ("SHOW DATABASES", |syntax| boxed(Show::Namespaces(Scope::parse(syntax)?))),
    ("SHOW SCHEMAS", |syntax| boxed(Show::Namespaces(Scope::parse(syntax)?))),
    ("SHOW NAMESPACES", |syntax| boxed(Show::Namespaces(Scope::parse(syntax)?))),
    ("SHOW TABLES", |syntax| boxed(Show::Relations(Kind::Table, Scope::parse(syntax)?))),
    ("SHOW VIEWS", |syntax| boxed(Show::Relations(Kind::View, Scope::parse(syntax)?))),
    ("SHOW FUNCTIONS", |syntax| boxed(Show::Functions(None, Scope::parse(syntax)?))),
    ("SHOW ALL FUNCTIONS", |syntax| boxed(Show::Functions(None, Scope::parse(syntax)?))),
    ("SHOW USER FUNCTIONS", |syntax| boxed(Show::Functions(Some(false), Scope::parse(syntax)?))),
    ("SHOW SYSTEM FUNCTIONS", |syntax| boxed(Show::Functions(Some(true), Scope::parse(syntax)?))),
    ("SHOW COLUMNS", |syntax| {
        syntax.eat_any(&["FROM", "IN"]);
        let table = syntax.name()?;
        boxed(Show::ColumnNames([Scope::parse(syntax)?.namespace.unwrap_or_default(), table].concat()))
    }),
    ("SHOW PARTITIONS", |syntax| boxed(Show::Partitions(syntax.name()?, Selection::parse(syntax)?))),
    ("SHOW TBLPROPERTIES", |syntax| {
        let table = syntax.name()?;
        boxed(Show::Properties(
            table,
            if syntax.sees_token(0, &Token::LParen) {
                syntax.parenthesized(Syntax::property_word)?
            } else {
                Vec::new()
            },
        ))
    }),
    ("SHOW CREATE TABLE", |syntax| boxed(Show::Create(syntax.name()?))),
    ("DESCRIBE", describe),
    ("DESC", describe),
];

fn describe(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let more_follows = !syntax.sees_token(1, &Token::EOF) && !syntax.sees_token(1, &Token::Period);
    if more_follows && syntax.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]).is_some() {
        syntax.eat("EXTENDED");
        return boxed(Show::Namespace(syntax.name()?));
    }
    if more_follows && !syntax.eat("TABLE") && (syntax.eat("QUERY") || syntax.sees_query()) {
        return boxed(Show::Query(syntax.query()?));
    }
    boxed(Show::Table {
        extended: syntax.eat_any(&["EXTENDED", "FORMATTED"]).is_some(),
        name: syntax.name()?,
    })
}

fn pattern(syntax: &mut Syntax) -> Result<Option<String>> {
    if syntax.eat("LIKE") || syntax.sees_text() { syntax.text().map(Some) } else { Ok(None) }
}

/// Whether a name fits Spark's kind of pattern, in any case: `*` or `%` is any text, and `|` is "or".
fn fits(name: &str, pattern: Option<&String>) -> bool {
    let name = fold(name);
    let fits_one = |pattern: &str| {
        let mut parts = pattern.trim().split(['*', '%']);
        let rest = parts.next().and_then(|first| name.strip_prefix(first));
        match parts.next_back() {
            None => rest == Some(""),
            Some(last) => rest
                .and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
                .is_some_and(|rest| rest.ends_with(last)),
        }
    };
    pattern.is_none_or(|pattern| fold(pattern).split('|').any(fits_one))
}

struct Scope {
    namespace: Option<Vec<String>>,
    pattern: Option<String>,
}

impl Scope {
    fn parse(syntax: &mut Syntax) -> Result<Self> {
        let namespace = if syntax.eat_any(&["IN", "FROM"]).is_some() { Some(syntax.name()?) } else { None };
        Ok(Self { namespace, pattern: pattern(syntax)? })
    }
}

enum Show {
    Catalogs(Option<String>),
    Namespaces(Scope),
    Relations(Kind, Scope),
    /// Those that are built in, those that are not, or all.
    Functions(Option<bool>, Scope),
    ColumnNames(Vec<String>),
    Partitions(Vec<String>, Selection),
    Properties(Vec<String>, Vec<String>),
    Create(Vec<String>),
    Namespace(Vec<String>),
    Table {
        name: Vec<String>,
        extended: bool,
    },
    Query(Box<ast::Query>),
}

fn one_column(name: &str, values: impl IntoIterator<Item = String>) -> Result<Outcome> {
    Columns::of(&values.into_iter().collect::<Vec<_>>()).text(name, Some).finish().map(Outcome::batch)
}

async fn functions(session: &mut Session, built_in: Option<bool>, scope: &Scope) -> Result<Outcome> {
    let mut names = super::function_names(session);
    names.retain(|name| built_in != Some(false) && fits(name, scope.pattern.as_ref()));
    if built_in != Some(true) {
        let parent = match &scope.namespace {
            Some(name) => Some(session.open_namespace(name, Action::Read).await?.1.id),
            None => None,
        };
        let listing = session.visible().await?;
        let own = listing.of(Family::Function).filter(|(_, function)| {
            parent.is_none_or(|id| id == function.parent) && fits(&function.name, scope.pattern.as_ref())
        });
        names.extend(own.map(|(path, _)| spell(path)));
    }
    one_column("function", names)
}

fn pairs(names: [&str; 2], pairs: impl IntoIterator<Item = (String, String)>) -> Result<Outcome> {
    let pairs: Vec<_> = pairs.into_iter().collect();
    Columns::of(&pairs)
        .text(names[0], |(key, _)| Some(key))
        .text(names[1], |(_, value)| Some(value))
        .finish()
        .map(Outcome::batch)
}

impl Show {
    /// The answer, if the statement is about an external table.
    async fn of_external(&self, session: &mut Session) -> Result<Option<Outcome>> {
        let (name, action) = match self {
            Self::Partitions(name, _) => (name, Action::Read),
            Self::Properties(name, _) | Self::Create(name) | Self::Table { name, .. } => {
                (name, Action::Describe)
            }
            _ => return Ok(None),
        };
        let Some(opened) = session.open_external(name, action).await? else { return Ok(None) };
        let outcome = match self {
            Self::Partitions(_, selection) => {
                let all = opened.partitions().await?;
                one_column("partition", selection.names(session, &opened, all)?)
            }
            Self::Properties(_, keys) => {
                let properties = opened.properties().into_iter();
                pairs(["key", "value"], properties.filter(|(key, _)| keys.is_empty() || keys.contains(key)))
            }
            Self::Table { extended, .. } => {
                let is_restricted = match &opened.object {
                    Some(object) => session.limits_on(object).await?.any(),
                    None => false,
                };
                let line = |field: Field| Line {
                    comment: field.doc,
                    partitioning: opened
                        .layout()
                        .partition_by
                        .contains(&field.id)
                        .then(|| vatn_base::quote_name(&field.name)),
                    ..Line::new(&field.name, field.ty.to_string(), Some(!field.required))
                };
                let facts = opened.facts(is_restricted).into_iter().filter(|_| *extended);
                let facts = facts.map(|(name, value)| Line::new(&format!("# {name}"), value, None));
                Line::table(&opened.columns().into_iter().map(line).chain(facts).collect::<Vec<_>>())
            }
            _ => Outcome::text("createtab_stmt", opened.create_statement()),
        };
        outcome.map(Some)
    }
}

impl Statement for Show {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            if let Some(outcome) = Box::pin(self.of_external(session)).await? {
                return Ok(outcome);
            }
            match self {
                Self::Catalogs(pattern) => {
                    let attached =
                        session.attached(Kind::Catalog).await?.into_iter().map(|catalog| catalog.name);
                    let names = [CATALOG.to_owned()].into_iter().chain(attached);
                    one_column("catalog", names.filter(|name| fits(name, pattern.as_ref())))
                }
                Self::Functions(built_in, scope) => functions(session, *built_in, scope).await,
                Self::Namespaces(Scope { namespace, pattern }) => {
                    let current = session.current_catalog().await?.map(|catalog| vec![catalog.name]);
                    let name = namespace.clone().or(current).filter(|name| fold(&name.join(".")) != CATALOG);
                    let (parent, listing) = match name {
                        Some(name) => {
                            let (_, parent) = session.open_namespace(&name, Action::Read).await?;
                            (parent.id, session.visible_in(&parent, Family::Namespace).await?)
                        }
                        None => (ObjectId::ROOT, session.visible().await?),
                    };
                    let inside = listing.of(Family::Namespace).filter(|(_, namespace)| {
                        namespace.parent == parent && fits(&namespace.name, pattern.as_ref())
                    });
                    one_column("namespace", inside.map(|(path, _)| path.join(".")))
                }
                Self::Relations(kind, scope) => relations(session, *kind, scope).await,
                Self::ColumnNames(name) => one_column(
                    "col_name",
                    definition::columns(session, name).await?.into_iter().map(|field| field.name),
                ),
                Self::Partitions(_, selection) if !selection.is_all() => Err(Error::unsupported(
                    "SHOW PARTITIONS … PARTITION is supported only on an external table",
                )
                .with_hint("query the metadata table partitions")),
                Self::Partitions(name, _) => partitions(&session.open_table(name, Action::Read).await?).await,
                Self::Properties(name, keys) => {
                    let mut properties = match view::inspect::is_view(session, name).await? {
                        true => view::inspect::properties(session, name).await?,
                        false => definition::properties(
                            &session.open_table(name, Action::Describe).await?.table.metadata,
                        ),
                    };
                    properties.retain(|key, _| keys.is_empty() || keys.contains(key));
                    pairs(["key", "value"], properties)
                }
                Self::Create(name) if view::inspect::is_view(session, name).await? => {
                    view::inspect::create_statement(session, name).await
                }
                Self::Create(name) => Outcome::text(
                    "createtab_stmt",
                    definition::create_statement(&session.open_table(name, Action::Describe).await?),
                ),
                Self::Namespace(name) => {
                    let (path, namespace) = session.open_namespace(name, Action::Read).await?;
                    let own = [
                        ("name".to_owned(), path.join(".")),
                        ("owner".to_owned(), crate::owner_name(&namespace.owner).to_owned()),
                    ];
                    pairs(["info_name", "info_value"], own.into_iter().chain(namespace.properties))
                }
                Self::Table { name, extended } => describe_table(session, name, *extended).await,
                Self::Query(query) => {
                    let plan = session.plan_query(query).await?;
                    let column = |field: &arrow::datatypes::FieldRef| {
                        Line::new(
                            field.name(),
                            vatn_dialect::type_name(field.data_type()),
                            Some(field.is_nullable()),
                        )
                    };
                    Line::table(&plan.schema().fields().iter().map(column).collect::<Vec<_>>())
                }
            }
        })
    }
}

async fn relations(session: &mut Session, kind: Kind, scope: &Scope) -> Result<Outcome> {
    let name = scope.namespace.clone().unwrap_or_else(|| session.namespace.clone());
    let (path, namespace) = session.open_namespace(&name, Action::Read).await?;
    let (path, namespace) = session.or_default_schema(path, namespace).await?;
    if kind == Kind::View && session.transaction.remote(&namespace).is_some_and(|it| it.foreign().is_none()) {
        session.transaction.refuse_remote(&namespace, "SHOW VIEWS")?;
    }
    let path =
        session.transaction.remote(&namespace).map_or(Session::in_lake(&path).to_vec(), |remote| remote.path);
    let listing = session.visible_in(&namespace, Family::Relation).await?;
    let wanted = listing.of(Family::Relation).map(|(_, object)| object).filter(|object| {
        (object.parent == namespace.id || is_temporary(object))
            && (kind == Kind::Table || object.kind == kind)
            && fits(&object.name, scope.pattern.as_ref())
    });
    Columns::of(&wanted.collect::<Vec<_>>())
        .text("namespace", |object| Some(if is_temporary(object) { String::new() } else { path.join(".") }))
        .text(&format!("{}Name", kind.as_str()), |object| Some(&object.name))
        .flag("isTemporary", |object| Some(is_temporary(object)))
        .finish()
        .map(Outcome::batch)
}

async fn partitions(open: &OpenTable) -> Result<Outcome> {
    let metadata = &open.table.metadata;
    if metadata.partition_specs.iter().all(|spec| spec.is_unpartitioned()) {
        return Err(Error::invalid(format!("the table {} is not partitioned", open.name)));
    }
    let entries = open.table.live_entries(open.head()).await?;
    let data = entries.iter().filter(|entry| entry.file.content == Content::Data);
    let mut lines = Vec::new();
    for (spec_id, partition) in
        data.map(|entry| (entry.file.spec_id, &entry.file.partition)).collect::<BTreeSet<_>>()
    {
        let spec = metadata.spec_by_id(spec_id)?;
        let values = spec.fields.iter().zip(metadata.partition_types(spec)).zip(partition).map(
            |((field, ty), value)| {
                format!(
                    "{}={}",
                    field.name,
                    value.as_ref().map_or("null".to_owned(), |value| field.transform.describe(value, &ty))
                )
            },
        );
        lines.push(values.collect::<Vec<_>>().join("/"));
    }
    one_column("partition", lines)
}

/// A row of `DESCRIBE`: a column, or with `EXTENDED` a fact about the table.
struct Line {
    name: String,
    value: String,
    comment: Option<String>,
    nullable: Option<bool>,
    partitioning: Option<String>,
}

impl Line {
    fn new(name: &str, value: String, nullable: Option<bool>) -> Self {
        Self { name: name.to_owned(), value, comment: None, nullable, partitioning: None }
    }

    fn table(lines: &[Self]) -> Result<Outcome> {
        Columns::of(lines)
            .text("col_name", |line| Some(&line.name))
            .text("data_type", |line| Some(&line.value))
            .text("comment", |line| line.comment.as_ref())
            .flag("nullable", |line| line.nullable)
            .text("partitioning", |line| line.partitioning.as_ref())
            .finish()
            .map(Outcome::batch)
    }
}

async fn describe_table(session: &mut Session, name: &[String], extended: bool) -> Result<Outcome> {
    let fields = definition::columns(session, name).await?;
    let foreign = session.open_foreign(name, Action::Describe).await?;
    let is_table = foreign.is_none()
        && session.find_relation(name).await?.is_some_and(|(_, object)| object.kind == Kind::Table);
    let open = if is_table { Some(session.open_table(name, Action::Describe).await?) } else { None };
    let partitioning =
        open.as_ref().map(|open| definition::partitioning(&open.table.metadata)).unwrap_or_default();
    let line = |field: Field| {
        let own: Vec<_> = partitioning
            .iter()
            .filter(|(source, _)| *source == field.id)
            .map(|(_, text)| text.as_str())
            .collect();
        let partitioning = (!own.is_empty()).then(|| own.join(", "));
        Line {
            comment: field.doc,
            partitioning,
            ..Line::new(&field.name, field.ty.to_string(), Some(!field.required))
        }
    };
    let mut lines: Vec<_> = fields.into_iter().map(line).collect();
    if let Some(OpenForeign { name, table, .. }) = foreign.filter(|_| extended) {
        let facts = [("Name".to_owned(), name)].into_iter().chain(table.facts());
        lines.extend(facts.map(|(name, value)| Line::new(&format!("# {name}"), value, None)));
    }
    if let Some(open) = open.filter(|_| extended) {
        let (metadata, is_restricted) = (&open.table.metadata, session.limits_on(&open.object).await?.any());
        let current = metadata.current_snapshot_id.and_then(|id| metadata.snapshot(id).ok());
        let facts = [
            ("Name", open.name.clone()),
            ("Location", open.table.paths.folder().as_str().to_owned()),
            ("Primary key", definition::key(metadata)),
            ("Sort order", definition::ordering(metadata)),
            ("Snapshot", current.map(|snapshot| snapshot.snapshot_id.to_string()).unwrap_or_default()),
        ];
        let totals = ["total-records", "total-data-files", "total-delete-files", "total-files-size"];
        let totals = totals
            .into_iter()
            .filter(|_| !is_restricted)
            .filter_map(|name| Some((name, current?.summary.get(name)?.clone())));
        let properties = definition::properties(metadata);
        let all = facts
            .into_iter()
            .chain(totals)
            .chain(properties.iter().map(|(name, value)| (name.as_str(), value.clone())));
        lines.extend(
            all.filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| Line::new(&format!("# {name}"), value, None)),
        );
    }
    Line::table(&lines)
}
