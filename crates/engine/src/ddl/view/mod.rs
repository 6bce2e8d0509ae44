//! Iceberg views: making and changing them. Each change is a new metadata file in the view's own folder.

mod expand;
pub(crate) mod inspect;

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind, Object, Pointer};
use vatn_dialect::Relation;
use vatn_storage::Location;
use vatn_table::properties::{COMMENT, Properties};
use vatn_table::view::{ViewDefinition, ViewMetadata};
use vatn_table::{Field, Schema};

pub(crate) use expand::{Inside, Nesting, provide};

use super::alter::{comment, property_names};
use super::drop::Rename;
use crate::counted;
use crate::provenance::Derivation;
use crate::session::{Action, Outcome, Session};
use crate::syntax::{Rule, Running, Statement, Syntax, boxed, parse_text, spell};
use crate::transaction::TEMPORARY;

pub(crate) const GRAMMAR: &[Rule] = &[
    ("CREATE VIEW", |syntax| Create::parse(syntax, false, false)),
    ("CREATE TEMPORARY VIEW", |syntax| Create::parse(syntax, false, true)),
    ("CREATE TEMP VIEW", |syntax| Create::parse(syntax, false, true)),
    ("CREATE OR REPLACE VIEW", |syntax| Create::parse(syntax, true, false)),
    ("CREATE OR REPLACE TEMPORARY VIEW", |syntax| Create::parse(syntax, true, true)),
    ("CREATE OR REPLACE TEMP VIEW", |syntax| Create::parse(syntax, true, true)),
    ("ALTER VIEW", Alter::parse),
    ("COMMENT ON VIEW", |syntax| {
        let name = syntax.name()?;
        let set = comment(syntax)?.map(|text| (COMMENT.to_owned(), text)).into_iter().collect();
        boxed(Alter { name, unset: vec![COMMENT.to_owned()], set })
    }),
    ("SHOW CREATE VIEW", |syntax| boxed(inspect::ShowCreate(syntax.name()?))),
];

/// A view that a statement has been allowed to use.
pub(crate) struct OpenView {
    object: Object,
    pub(crate) metadata: ViewMetadata,
    /// In full, as SQL spells it.
    name: String,
}

impl crate::Lake {
    /// The caller has authorized this.
    pub async fn load_view(&self, view: &Object) -> Result<ViewMetadata> {
        ViewMetadata::parse(&self.storage().read(&self.metadata_location(view)?).await?)
    }
}

impl Session {
    pub(crate) async fn open_view(&mut self, name: &[String], action: Action) -> Result<OpenView> {
        let (name, object) = self.open_relation(name, Kind::View, action).await?;
        let metadata = self.lake.load_view(&object).await;
        Ok(OpenView {
            object,
            metadata: metadata.map_err(|e| e.context(format!("cannot open the view {name}")))?,
            name,
        })
    }

    async fn derive_view(
        &mut self,
        view: &Object,
        plan: Option<&LogicalPlan>,
        schema: &Schema,
    ) -> Result<()> {
        let columns = schema.fields.iter().map(|field| field.name.clone()).collect();
        let target = self.source_for(view, None, None);
        self.derive(Derivation { target, branch: None, plan, columns, pipe: None }).await
    }

    /// Gives lineage a view that another engine has defined, as far as its query means anything here.
    pub(crate) async fn derive_foreign_view(
        &mut self,
        object: &Object,
        metadata: &ViewMetadata,
    ) -> Result<()> {
        let view = OpenView { object: object.clone(), metadata: metadata.clone(), name: object.name.clone() };
        let plan = expand::plan(self, &view).await.ok();
        self.derive_view(object, plan.as_ref(), metadata.schema()?).await
    }

    /// Writes the view's next metadata file, and stages the swap. Old files stay, for `as_of` to read.
    async fn store_view(&mut self, OpenView { object, mut metadata, .. }: OpenView) -> Result<()> {
        self.write_view(&object, &mut metadata, None).await.map(drop)
    }

    /// The same, and tells which file it wrote: one in `elsewhere`, or else beside the last.
    pub(crate) async fn write_view(
        &mut self,
        object: &Object,
        metadata: &mut ViewMetadata,
        elsewhere: Option<Location>,
    ) -> Result<Location> {
        let previous = self.lake.metadata_location(object);
        let home = object.home.as_ref().map(|home| self.lake.locate(home)).transpose()?;
        if let Some(home) = &home {
            crate::protocol::follow_home(&mut metadata.location, home);
        }
        let folder = match (elsewhere, home.filter(|_| previous.is_err())) {
            (Some(folder), _) => folder,
            (None, Some(home)) => home.join("metadata"),
            (None, None) => previous.clone()?.parent(),
        };
        let number = previous.ok().and_then(|file| file.file_name().split('-').next()?.parse::<u32>().ok());
        let number = number.map_or(0, |number| u64::from(number) + 1);
        let file = folder.join(&format!("{number:05}-{}.metadata.json", self.lake.ambient().uuid()));
        let (schema_id, bytes) = (metadata.schema()?.schema_id.into(), metadata.trimmed_json()?);
        self.transaction.new_files().record(file.clone());
        self.lake.storage().write(&file, bytes.into()).await?;
        let pointer = Pointer { metadata_file: self.lake.stored_path(&file), snapshot_id: None, schema_id };
        self.transaction.update(object, |object| object.pointer = Some(pointer));
        Ok(file)
    }
}

struct Create {
    name: Vec<String>,
    or_replace: bool,
    temporary: bool,
    if_not_exists: bool,
    /// Each column's name and comment, or none to keep the query's names.
    columns: Vec<(String, Option<String>)>,
    properties: Properties,
    sql: String,
    query: Box<ast::Query>,
}

impl Create {
    fn parse(syntax: &mut Syntax, or_replace: bool, temporary: bool) -> Result<Box<dyn Statement>> {
        if or_replace && syntax.sees("IF NOT EXISTS") {
            return Err(syntax.error("IF NOT EXISTS cannot go with REPLACE".to_owned()));
        }
        let (if_not_exists, name) = (syntax.eat("IF NOT EXISTS"), syntax.name()?);
        let (mut columns, mut properties) = (Vec::new(), Properties::new());
        if syntax.sees_token(0, &Token::LParen) {
            columns = syntax.parenthesized(|syntax| {
                Ok((syntax.word()?, if syntax.eat("COMMENT") { Some(syntax.text()?) } else { None }))
            })?;
        }
        while let Some(clause) = syntax.eat_any(&["COMMENT", "TBLPROPERTIES"]) {
            match clause {
                "COMMENT" => drop(properties.insert(COMMENT.to_owned(), syntax.text()?)),
                _ => properties.extend(syntax.properties()?),
            }
        }
        syntax.refuse(&[
            ("WITH SCHEMA", "a view keeps its columns, and their types follow the query's"),
            ("USING", "write AS SELECT * FROM read_csv(…), read_json(…) or read_parquet(…)"),
        ])?;
        syntax.expect("AS")?;
        let (sql, query) = (syntax.remaining_text(), syntax.query()?);
        boxed(Self { name, or_replace, temporary, if_not_exists, columns, properties, sql, query })
    }

    /// Refuses a lasting view whose query, as the session reads it, means something that will not last.
    async fn check_lasts(&self, session: &mut Session) -> Result<()> {
        let relations = vatn_dialect::relations(&self.query, &|name| session.has_table_function(name))?;
        for relation in relations {
            if let Relation::Table { name, .. } = relation
                && let [bare] = name.as_slice()
                && session.transaction.child(TEMPORARY, Family::Relation, bare).await?.is_some()
            {
                return Err(Error::invalid(format!("it reads {bare}, which is temporary"))
                    .with_hint("use CREATE TEMPORARY VIEW"));
            }
        }
        Ok(())
    }

    async fn definition(&self, session: &mut Session, view: &OpenView) -> Result<ViewDefinition> {
        if !self.temporary {
            self.check_lasts(session).await?;
        }
        // What is stored is the text, so it is the text that must parse.
        parse_text(&self.sql, |syntax| syntax.query().map(drop))?;
        let (namespace, statement) = (session.namespace.clone(), session.sql.clone());
        let plan = expand::plan_inside(session, view, &self.query, namespace.clone(), statement).await?;
        let mut fields = plan.schema().fields().iter().map(Field::from_arrow).collect::<Result<Vec<_>>>()?;
        let query_columns = Some(fields.iter().map(|field| field.name.clone()).collect());
        if !self.columns.is_empty() && self.columns.len() != fields.len() {
            return Err(Error::invalid(format!(
                "it names {}, and its query gives {}",
                counted(self.columns.len() as u64, "column"),
                fields.len()
            )));
        }
        for (field, named) in fields.iter_mut().zip(&self.columns) {
            (field.name, field.doc) = named.clone();
        }
        let schema = Schema::new(fields);
        schema.validate(3)?;
        session.derive_view(&view.object, Some(&plan), &schema).await?;
        Ok(ViewDefinition { sql: self.sql.clone(), namespace, schema, query_columns })
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (mut path, parent, last) = session.place_for(&self.name, self.temporary).await?;
            let exists = session.transaction.child(parent, Family::Relation, &last).await?.is_some();
            path.push(last);
            if exists && self.if_not_exists {
                return Ok(Outcome::done(format!("Nothing to do: {} already exists", spell(&path))));
            }
            let mut view = if exists && self.or_replace {
                session.open_view(&path, Action::Alter).await?
            } else {
                let (name, object, home) =
                    session.new_relation(&self.name, Kind::View, self.temporary).await?;
                OpenView { metadata: ViewMetadata::new(object.id.0, home.as_str()), object, name }
            };
            let definition = self.definition(session, &view).await;
            let definition =
                definition.map_err(|e| e.context(format!("cannot create the view {}", view.name)))?;
            view.metadata.define(definition, session.lake.ambient().now_ms());
            view.metadata.properties.extend(self.properties.clone());
            if !exists {
                session.transaction.create(&view.object, None);
            }
            let (verb, what) = (
                if exists { "Replaced" } else { "Created" },
                if self.temporary { "temporary view" } else { "view" },
            );
            let message = format!("{verb} {what} {}", view.name);
            session.store_view(view).await.map(|()| Outcome::done(message))
        })
    }
}

pub(super) async fn comment_on_column(
    session: &mut Session,
    name: &[String],
    column: &[String],
    text: Option<String>,
) -> Result<Outcome> {
    let mut view = session.open_view(name, Action::Alter).await?;
    let mut schema = view.metadata.schema()?.clone();
    let id = schema.resolve(column)?.id;
    let Some(field) = schema.fields.iter_mut().find(|field| field.id == id) else {
        return Err(Error::unsupported("a comment on a field inside a view's column is not supported"));
    };
    field.doc = text;
    view.metadata.describe(schema, session.lake.ambient().now_ms())?;
    let message = format!("Altered view {}", view.name);
    session.store_view(view).await.map(|()| Outcome::done(message))
}

struct Alter {
    name: Vec<String>,
    unset: Vec<String>,
    set: Vec<(String, String)>,
}

impl Alter {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let name = syntax.name()?;
        syntax.refuse(&[("AS", "use CREATE OR REPLACE VIEW")])?;
        match syntax.eat_any(&["RENAME TO", "SET TBLPROPERTIES", "UNSET TBLPROPERTIES"]) {
            Some("RENAME TO") => boxed(Rename { kind: Kind::View, from: name, to: syntax.name()? }),
            Some("SET TBLPROPERTIES") => boxed(Self { name, unset: Vec::new(), set: syntax.properties()? }),
            Some(_) => boxed(Self { name, unset: property_names(syntax)?, set: Vec::new() }),
            None => Err(syntax.expected("RENAME TO, SET TBLPROPERTIES or UNSET TBLPROPERTIES")),
        }
    }
}

impl Statement for Alter {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let mut view = session.open_view(&self.name, Action::Alter).await?;
            view.metadata.properties.retain(|name, _| !self.unset.contains(name));
            view.metadata.properties.extend(self.set.iter().cloned());
            let message = format!("Altered view {}", view.name);
            session.store_view(view).await.map(|()| Outcome::done(message))
        })
    }
}
