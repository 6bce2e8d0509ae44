//! `CREATE [TEMPORARY] TABLE`, from columns or from a query.

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use sqlparser::tokenizer::Token;

use vatn_base::{Error, Result};
use vatn_catalog::{Family, Kind};
use vatn_storage::Location;
use vatn_table::properties::{self, Properties};
use vatn_table::{
    Field, FieldId, MAIN, PartitionField, PartitionSpec, Schema, TableMetadata, Transform, Type, Value,
};

use crate::external::{Clauses, CreateExternal, HIVE};
use crate::session::{Outcome, Session};
use crate::syntax::{ColumnDefinition, Rule, Running, Statement, Syntax, TransformOf, boxed, spell};
use crate::transaction::{OpenTable, TEMPORARY};
use crate::write::insert::Replace;
use crate::write::{Given, Sketching, Write, align};
use crate::{Lift, counted};

pub(crate) const GRAMMAR: &[Rule] = &[
    ("CREATE TABLE", |syntax| Create::parse_any(syntax, false)),
    ("CREATE EXTERNAL TABLE", |syntax| Create::parse_any(syntax, true)),
    ("CREATE TEMPORARY TABLE", |syntax| boxed(Create::parse(syntax, true)?)),
    ("CREATE TEMP TABLE", |syntax| boxed(Create::parse(syntax, true)?)),
];

/// All that makes a new table, but its name and rows.
#[derive(Debug, Clone, Default)]
pub(crate) struct TableDefinition {
    pub(crate) temporary: bool,
    pub(crate) location: Option<Location>,
    pub(crate) columns: Vec<ColumnDefinition>,
    pub(crate) key: Vec<Vec<String>>,
    pub(crate) partition_by: Vec<TransformOf>,
    pub(crate) properties: Properties,
    /// The id and the home that were chosen when files were written for it ahead of time.
    pub(crate) identity: Option<(vatn_catalog::ObjectId, Location)>,
}

/// The format version that a table's properties ask for.
pub(crate) fn format_version(text: &str) -> Result<u8> {
    match text.trim() {
        "2" => Ok(2),
        "3" => Ok(3),
        other => Err(Error::unsupported(format!("writing format version {other} is not supported"))
            .with_hint("give 2 or 3")),
    }
}

/// Refuses a name that a scan gives to a column that describes a row.
pub(crate) fn check_column_name(name: &str) -> Result<()> {
    let lineage = Field::lineage().map(|field| field.name);
    let mut reserved =
        lineage.iter().map(String::as_str).chain([crate::scan::FILE_COLUMN, crate::scan::POSITION_COLUMN]);
    if reserved.any(|reserved| vatn_base::same_name(reserved, name)) {
        return Err(Error::invalid(format!("the column name {name} is reserved by Iceberg"))
            .with_hint("give the column another name, with AS in a query"));
    }
    Ok(())
}

pub(crate) fn to_microseconds(ty: &mut Type) {
    if let Type::Timestamp { nanos, .. } = ty {
        *nanos = false;
    }
    ty.children_mut().iter_mut().for_each(|child| to_microseconds(&mut child.ty));
}

impl TableDefinition {
    pub(crate) fn version(&self) -> Result<u8> {
        self.properties.get(properties::FORMAT_VERSION).map_or(Ok(2), |text| format_version(text))
    }

    pub(crate) fn take_columns_from(&mut self, plan: &LogicalPlan) -> Result<()> {
        for column in plan.schema().fields() {
            let mut field = Field::from_arrow(column)?;
            if self.version()? < 3 {
                to_microseconds(&mut field.ty);
            }
            self.columns.push(ColumnDefinition { field, default: None, primary_key: false });
        }
        Ok(())
    }

    /// The schema, with ids after `last_id`.
    pub(crate) fn schema(&self, session: &Session, mut last_id: FieldId) -> Result<Schema> {
        let mut schema = Schema::default();
        for column in &self.columns {
            check_column_name(&column.field.name)?;
            let write_default = column
                .default
                .as_ref()
                .map(|default| session.default_of(&column.field, default))
                .transpose()?
                .flatten();
            schema.fields.push(Field { write_default, ..column.field.clone() });
        }
        Field::assign_ids(&mut schema.fields, &mut last_id);
        let inline = self
            .columns
            .iter()
            .filter(|column| column.primary_key)
            .map(|column| vec![column.field.name.clone()]);
        for column in inline.chain(self.key.iter().cloned()) {
            let id = schema.resolve(&column)?.id;
            if !schema.identifier_field_ids.contains(&id) {
                schema.identifier_field_ids.push(id);
            }
            schema.fields.iter_mut().filter(|field| field.id == id).for_each(|field| field.required = true);
        }
        Ok(schema)
    }

    /// The spec, whose fields have no ids yet.
    pub(crate) fn spec(&self, schema: &Schema) -> Result<PartitionSpec> {
        let field = |of: &TransformOf| {
            Ok(PartitionField::new(schema, schema.resolve(&of.column)?, of.transform.clone(), FieldId(0)))
        };
        Ok(PartitionSpec { spec_id: 0, fields: self.partition_by.iter().map(field).collect::<Result<_>>()? })
    }

    /// The properties to store. The three modes are always written, since other engines default differently.
    pub(crate) fn stored_properties(&self, schema: &Schema) -> Result<Properties> {
        let modes = [properties::DELETE_MODE.name, properties::UPDATE_MODE.name, properties::MERGE_MODE.name];
        let mut stored: Properties = modes.map(|name| (name.to_owned(), "merge-on-read".to_owned())).into();
        stored.extend(self.properties.clone());
        stored.remove(properties::FORMAT_VERSION);
        vatn_table::evolve::check_properties(schema, &stored)?;
        vatn_table::write::writer_properties(&stored)?;
        Ok(stored)
    }
}

impl Session {
    /// A column's default as the metadata stores it, or `None` for NULL.
    pub(crate) fn default_of(&self, field: &Field, default: &ast::Expr) -> Result<Option<serde_json::Value>> {
        let refuse = |cause: &str| {
            Error::invalid(format!("{default} cannot be the default of column {}", field.name)).because(cause)
        };
        let mut literal = default;
        while let ast::Expr::Cast { expr, .. } | ast::Expr::UnaryOp { expr, .. } | ast::Expr::Nested(expr) =
            literal
        {
            literal = expr;
        }
        if !matches!(literal, ast::Expr::Value(_) | ast::Expr::TypedString(_)) {
            return Err(refuse("Iceberg stores a default as one fixed value, so it must be a literal"));
        }
        let value = self.convert(self.value_of(default)?, &field.name, &field.ty.query_type(self.zone())?)?;
        if value.is_null() {
            return Ok(None);
        }
        let fits = |value: &Value| !matches!(field.ty, Type::Fixed(length) if value.to_bytes(&field.ty).len() != length as usize);
        let json = Value::from_array(&value.to_array().lift()?, 0, &field.ty)
            .filter(fits)
            .map(|value| value.to_json(&field.ty));
        json.filter(|json| !json.is_null())
            .map(Some)
            .ok_or_else(|| refuse(&format!("it is not a plain value of type {}", field.ty)))
    }

    /// Stages a new, empty table.
    pub(crate) async fn create_table(
        &mut self,
        name: &[String],
        definition: &TableDefinition,
    ) -> Result<OpenTable> {
        let at = definition.location.as_ref();
        let (name, mut object, mut home) =
            self.place_relation(name, Kind::Table, definition.temporary, at).await?;
        let warning = match at {
            Some(folder) if !self.transaction.is_remote(&object) => {
                Box::pin(self.check_vacant(folder)).await?
            }
            _ => None,
        };
        if let Some((id, folder)) = &definition.identity {
            (object.id, object.home, home) = (*id, Some(self.lake.stored_path(folder)), folder.clone());
        }
        let metadata = definition.schema(self, FieldId(0)).and_then(|schema| {
            let (spec, properties, now) = (
                definition.spec(&schema)?,
                definition.stored_properties(&schema)?,
                self.lake.ambient().now_ms(),
            );
            TableMetadata::new(
                object.id.0,
                home.as_str(),
                definition.version()?,
                schema,
                spec,
                properties,
                now,
            )
        });
        let table = async {
            match self.transaction.remote(&object) {
                Some(remote) => self.transaction.stage_remote(&remote, &object, &metadata?, at).await,
                None => self.new_table(&object, metadata?, home).await,
            }
        };
        let table =
            Box::pin(table).await.map_err(|e| e.context(format!("cannot create the table {name}")))?;
        self.warnings.extend(warning);
        self.transaction.create(&object, Some(table.clone()));
        Ok(OpenTable { object, table, name, branch: MAIN.to_owned() })
    }
}

/// The table that a definition would make, in no place, and the properties that the definition names.
pub(crate) fn defined_by(session: &Session, text: &str) -> Result<(TableMetadata, Properties)> {
    let Create { definition, query, .. } =
        crate::syntax::parse_text(text, |syntax| Create::parse(syntax, false))?;
    if query.is_some() {
        return Err(Error::unsupported("a table that is made from a query is no lasting definition")
            .with_hint("list its columns and fill it with a job, or make it a materialized view"));
    }
    let schema = definition.schema(session, FieldId(0))?;
    let (spec, stored) = (definition.spec(&schema)?, definition.stored_properties(&schema)?);
    let metadata = TableMetadata::new(uuid::Uuid::nil(), "", definition.version()?, schema, spec, stored, 0)?;
    Ok((metadata, definition.properties))
}

pub(super) struct Create {
    pub(super) name: Vec<String>,
    if_not_exists: bool,
    pub(super) definition: TableDefinition,
    pub(super) query: Option<Box<ast::Query>>,
    /// Set where the table may be an external one.
    clauses: Option<Clauses>,
}

impl Create {
    pub(super) fn parse(syntax: &mut Syntax, temporary: bool) -> Result<Self> {
        Self::parse_with(syntax, temporary, None)
    }

    fn parse_any(syntax: &mut Syntax, is_external: bool) -> Result<Box<dyn Statement>> {
        syntax.is_hives = is_external;
        let mut create = Self::parse_with(syntax, false, Some(Clauses::new(is_external)))?;
        syntax.is_hives = false;
        let clauses = create.clauses.take().unwrap_or_default();
        let Some(format) = clauses.format().map(str::to_owned) else { return boxed(create) };
        let Self { name, if_not_exists, definition, query, .. } = create;
        boxed(CreateExternal { name, if_not_exists, format, clauses, definition, query })
    }

    fn parse_with(syntax: &mut Syntax, temporary: bool, clauses: Option<Clauses>) -> Result<Self> {
        let definition = TableDefinition { temporary, ..TableDefinition::default() };
        let mut create = Self {
            if_not_exists: syntax.eat("IF NOT EXISTS"),
            name: syntax.name()?,
            definition,
            query: None,
            clauses,
        };
        if syntax.sees_token(0, &Token::LParen) && !syntax.sees_query() {
            syntax.parenthesized(|syntax| create.parse_element(syntax))?;
        }
        while create.parse_clause(syntax)? {}
        let knows_columns =
            create.clauses.as_ref().and_then(Clauses::format).is_some_and(|format| format != HIVE);
        if syntax.eat("AS") || syntax.sees_query() {
            create.query = Some(syntax.query()?);
        } else if create.definition.columns.is_empty() && !knows_columns {
            let error = syntax.expected("columns in parentheses, or AS and a query");
            if create.definition.location.is_none() {
                return Err(error);
            }
            return Err(error.with_hint(
                "to read the files that are there, write CREATE EXTERNAL TABLE name (columns) STORED AS PARQUET \
                LOCATION …; DESCRIBE SELECT * FROM read_parquet(…) lists their columns",
            ));
        }
        Ok(create)
    }

    fn parse_element(&mut self, syntax: &mut Syntax) -> Result<()> {
        let only_key = "the one constraint here is PRIMARY KEY; add others with CREATE CHECK";
        if syntax.eat("CONSTRAINT") {
            syntax.word()?;
        }
        if syntax.sees("FOREIGN KEY") || syntax.sees_token(1, &Token::LParen) {
            syntax.refuse(&[("FOREIGN KEY", only_key), ("UNIQUE", only_key), ("CHECK", only_key)])?;
        }
        if syntax.eat("PRIMARY KEY") {
            self.definition.key.extend(syntax.parenthesized(Syntax::name)?);
            syntax.eat("NOT ENFORCED");
        } else {
            let name = syntax.word()?;
            self.clauses.iter_mut().for_each(|clauses| clauses.note_type(&name, syntax));
            self.definition.columns.push(syntax.column_definition(name)?);
        }
        Ok(())
    }

    fn parse_clause(&mut self, syntax: &mut Syntax) -> Result<bool> {
        if let Some(clauses) = &mut self.clauses
            && clauses.parse(syntax)?
        {
            return Ok(true);
        }
        syntax.refuse(&[
            ("CLUSTERED BY", "write PARTITIONED BY (bucket(N, column))"),
            ("ROW FORMAT", "write CREATE EXTERNAL TABLE, or load the files with vatn load or read_csv"),
            (
                "LIKE",
                "write AS SELECT * FROM the other table LIMIT 0, or edit the output of SHOW CREATE TABLE",
            ),
        ])?;
        let definition = &mut self.definition;
        match syntax.eat_any(&[
            "USING",
            "STORED AS",
            "STORED BY",
            "PARTITIONED BY",
            "COMMENT",
            "TBLPROPERTIES",
            "OPTIONS",
            "LOCATION",
        ]) {
            None => return Ok(false),
            Some("LOCATION") => definition.location = Some(super::location::parse_folder(&syntax.text()?)?),
            Some("COMMENT") => {
                drop(definition.properties.insert(properties::COMMENT.to_owned(), syntax.text()?))
            }
            Some("TBLPROPERTIES" | "OPTIONS") => definition.properties.extend(syntax.properties()?),
            Some("PARTITIONED BY") => {
                let fields = syntax.parenthesized(|syntax| {
                    let of = syntax.transform()?;
                    // Hive's spelling declares the column here.
                    let declares =
                        ![Token::Comma, Token::RParen].iter().any(|next| syntax.sees_token(0, next));
                    if let (true, Transform::Identity, [name]) =
                        (declares, &of.transform, of.column.as_slice())
                    {
                        self.clauses.iter_mut().for_each(|clauses| clauses.note_type(name, syntax));
                        definition.columns.push(syntax.column_definition(name.clone())?);
                    }
                    Ok(of)
                })?;
                definition.partition_by.extend(fields);
            }
            Some(clause) if syntax.eat_any(&["ICEBERG", "PARQUET"]).is_none() => {
                let refusal = syntax.unsupported(&format!("{clause} any other format"));
                return Err(refusal.with_hint(
                    "a new table is Iceberg, with Parquet files: write USING iceberg, or nothing; \
                    CREATE EXTERNAL TABLE reads other files where they are",
                ));
            }
            Some(_) => {}
        }
        Ok(true)
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (_, parent, last) = session.place_for(&self.name, self.definition.temporary).await?;
            if self.if_not_exists
                && session.transaction.child(parent, Family::Relation, &last).await?.is_some()
            {
                return Ok(Outcome::done(format!("Nothing to do: {} already exists", spell(&self.name))));
            }
            let what = if parent == TEMPORARY { "temporary table" } else { "table" };
            let Some(query) = &self.query else {
                return Ok(Outcome::done(format!(
                    "Created {what} {}",
                    session.create_table(&self.name, &self.definition).await?.name
                )));
            };
            let (plan, mut definition) = (session.plan_query(query).await?, self.definition.clone());
            if definition.columns.is_empty() {
                definition.take_columns_from(&plan)?;
            }
            let open = session.create_table(&self.name, &definition).await?;
            let filled = async {
                let plan = align(plan, open.table.metadata.schema(), &Given::InOrder, &[], session.zone())?;
                session.insert(&open, plan, Replace::Nothing, Write::sketching(Sketching::Always)).await
            };
            let rows =
                filled.await.map_err(|e| e.context(format!("cannot create the table {}", open.name)))?;
            Ok(Outcome::Done {
                message: format!("Created {what} {} with {}", open.name, counted(rows, "row")),
                rows: Some(rows),
            })
        })
    }
}
