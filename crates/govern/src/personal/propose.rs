//! `PROPOSE CLASSIFICATIONS`: a look at each column that has no level yet. It shows no value.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use vatn_base::{Error, ErrorKind, Result, same_name};
use vatn_catalog::{Family, Kind, Object};
use vatn_engine::extend::{Action, Columns, Running, Statement, Syntax, boxed, parse_name, relations, spell};
use vatn_engine::{Outcome, Session};
use vatn_table::{Field, Type};

use super::signs::{SIGNS, Sign};
use crate::mask::Mask;
use crate::policy::{classify, labels};

const USUAL_SAMPLE: usize = 1_000;
const LARGEST_SAMPLE: usize = 1_000_000;
/// The share of a sample that must have a shape, in percent.
const ENOUGH: usize = 60;
/// No value with a shape is longer.
const LONGEST_VALUE: usize = 256;

struct Propose {
    is_namespace: bool,
    name: Vec<String>,
    sample: usize,
    applies: bool,
}

struct Proposal {
    table: String,
    column: String,
    sign: &'static Sign,
    evidence: String,
    mask: Mask,
}

pub(super) fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    syntax.expect("FOR")?;
    let is_namespace =
        syntax.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE", "TABLE"]).is_some_and(|word| word != "TABLE");
    let (name, mut sample) = (syntax.name()?, USUAL_SAMPLE);
    if syntax.eat("SAMPLE") {
        sample = syntax.integer()?;
        syntax.expect("ROWS")?;
    }
    if !(1..=LARGEST_SAMPLE).contains(&sample) {
        return Err(Error::invalid(format!("a sample has from 1 to {LARGEST_SAMPLE} rows")));
    }
    boxed(Propose { is_namespace, name, sample, applies: syntax.eat("APPLY") })
}

impl Propose {
    /// The shape that most of the column's first values have, and how many do.
    async fn shape(
        &self,
        session: &mut Session,
        table: &str,
        column: &str,
    ) -> Result<Option<(&'static Sign, String)>> {
        let value = format!("left(trim(CAST({column} AS STRING)), {LONGEST_VALUE})");
        let sql = format!(
            "SELECT {value} FROM {table} WHERE {column} IS NOT NULL AND {value} <> '' LIMIT {}",
            self.sample
        );
        let Outcome::Rows(mut rows) = session.execute_within(&sql).await? else { return Ok(None) };
        let (mut counts, mut all) = ([0; SIGNS.len()], 0);
        while let Some(batch) = rows.try_next().await? {
            let texts = arrow::compute::cast(batch.column(0), &DataType::Utf8);
            let texts = texts.map_err(|e| Error::internal("a sample is not text").because(e))?;
            for text in texts.as_string::<i32>().iter().flatten() {
                let shaped = SIGNS.iter().position(|sign| sign.shape.is_some_and(|has| has(text)));
                shaped.into_iter().for_each(|at| counts[at] += 1);
                all += 1;
            }
        }
        let most = SIGNS.iter().zip(counts).find(|(_, count)| all > 0 && count * 100 >= all * ENOUGH);
        Ok(most.map(|(sign, count)| (sign, format!("{count} of {all} values"))))
    }

    async fn examine(
        &self,
        session: &mut Session,
        path: &[String],
        name: &str,
        table: &Object,
    ) -> Result<Vec<Proposal>> {
        let (metadata, labels) = (session.table_of(table).await?.metadata, labels(session, table).await?);
        let (schema, mut proposals) = (metadata.schema(), Vec::new());
        for field in schema.all_fields().into_iter().filter(|field| schema.struct_path(field.id).is_some()) {
            let above = schema.lineage_of(field.id).unwrap_or_default();
            // An owner who has set L0 has decided too.
            if matches!(field.ty, Type::Struct(_) | Type::Boolean)
                || above.iter().any(|field| labels.contains_key(&field.id))
            {
                continue;
            }
            let column = schema.sql_name_of(field.id).unwrap_or_default();
            let mut found = None;
            if matches!(field.ty, Type::String | Type::Long | Type::Decimal { scale: 0, .. }) {
                found = self.shape(session, &spell(path), &column).await?;
            }
            let Some((sign, evidence)) = found.or_else(|| by_words(field)) else { continue };
            let mask = sign.mask_for(&field.ty);
            proposals.push((field.id, Proposal { table: name.to_owned(), column, sign, evidence, mask }));
        }
        for (id, proposal) in proposals.iter().filter(|_| self.applies) {
            classify(session, table, *id, proposal.sign.level, Some(proposal.mask.clone())).await?;
        }
        Ok(proposals.into_iter().map(|(_, proposal)| proposal).collect())
    }

    async fn open(&self, session: &mut Session, path: &[String]) -> Result<Vec<Proposal>> {
        let action = if self.applies { Action::Own } else { Action::Query };
        let (name, table) = session.open_object(Family::Relation, path, action).await?;
        if table.kind != Kind::Table {
            return Err(Error::invalid(format!("{name} is a view"))
                .with_hint("levels are set on the tables that it reads"));
        }
        Box::pin(self.examine(session, path, &name, &table)).await
    }
}

fn by_words(field: &Field) -> Option<(&'static Sign, String)> {
    let named = |text: &str, evidence: &str| {
        Some((SIGNS.iter().find(|sign| sign.is_named_in(text))?, evidence.to_owned()))
    };
    named(&field.name, "its name").or_else(|| named(field.doc.as_ref()?, "its comment"))
}

fn statement(Proposal { table, column, sign, mask, .. }: &Proposal) -> String {
    let level = sign.level;
    format!("ALTER TABLE {table} ALTER COLUMN {column} SET CLASSIFICATION {level} MASK WITH {mask}")
}

impl Statement for Propose {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let mut proposals = Vec::new();
            if self.is_namespace {
                let own = parse_name(
                    &session.open_object(Family::Namespace, &self.name, Action::Describe).await?.0,
                )?;
                for (_, table, path) in relations(session).await? {
                    let full = session.lake().full_name(&table).await?;
                    if table.kind != Kind::Table
                        || full.len() <= own.len()
                        || !own.iter().zip(&full).all(|(a, b)| same_name(a, b))
                    {
                        continue;
                    }
                    match self.open(session, &path).await {
                        Err(e) if e.kind() == ErrorKind::Denied => {
                            session.warn(format!("passed over {}: {}", spell(&full), e.message()))
                        }
                        found => proposals.extend(found?),
                    }
                }
            } else {
                proposals = self.open(session, &self.name).await?;
            }
            Columns::of(&proposals)
                .text("table_name", |proposal| Some(&proposal.table))
                .text("column_name", |proposal| Some(&proposal.column))
                .text("looks_like", |proposal| Some(proposal.sign.name))
                .text("evidence", |proposal| Some(&proposal.evidence))
                .text("level", |proposal| Some(proposal.sign.level.to_string()))
                .text("mask", |proposal| Some(proposal.mask.to_string()))
                .text("statement", |proposal| Some(statement(proposal)))
                .finish()
                .map(Outcome::batch)
        })
    }
}
