//! `PROFILE TABLE`. It is made of the user's own queries and stores nothing, so it shows what those would.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::datatypes::DataType;
use vatn_base::{Error, Result};
use vatn_engine::extend::{Columns, Rule, Running, Statement, Syntax, Token, boxed, spell};
use vatn_engine::{Outcome, Rows, Session};

use super::check::quoted;
use super::meter::first_row;

pub(super) const GRAMMAR: &[Rule] = &[("PROFILE", parse)];

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    syntax.eat("TABLE");
    let (mut rows, mut columns) = (quoted(&syntax.name()?), Vec::new());
    if syntax.sees_token(0, &Token::LParen) {
        columns = syntax.parenthesized(|syntax| syntax.name())?;
    }
    if syntax.eat("WHERE") {
        rows += &format!(" WHERE ({})", syntax.text_of_expr()?);
    }
    boxed(Profile { rows, columns })
}

struct Profile {
    /// What follows `FROM`.
    rows: String,
    columns: Vec<Vec<String>>,
}

async fn query(session: &mut Session, sql: &str) -> Result<Rows> {
    match session.execute_within(sql).await? {
        Outcome::Rows(rows) => Ok(rows),
        Outcome::Done { .. } => Err(Error::internal("a query gave no rows")),
    }
}

impl Profile {
    /// The figures of one column, from each of its values `v` with its count `n`.
    fn sql(&self, column: &[String], ty: &DataType) -> String {
        let (column, is_plain) = (quoted(column), !ty.is_nested() && !ty.is_binary() && !ty.is_null());
        let value = if is_plain { column } else { format!("CASE WHEN {column} IS NOT NULL THEN 1 END") };
        let only_if = |holds: bool, figure: &'static str| if holds { figure } else { "NULL" };
        let figures = [
            "coalesce(sum(n), 0)",
            "coalesce(sum(n) FILTER (WHERE v IS NULL), 0)",
            only_if(is_plain, "count(v)"),
            only_if(is_plain, "CAST(min(v) AS STRING)"),
            only_if(is_plain, "CAST(max(v) AS STRING)"),
            only_if(ty.is_numeric(), "sum(CAST(v AS DOUBLE) * n) / sum(n) FILTER (WHERE v IS NOT NULL)"),
            only_if(ty.is_string(), "min(length(v))"),
            only_if(ty.is_string(), "max(length(v))"),
            only_if(is_plain, "CAST(max_by(v, CASE WHEN v IS NOT NULL AND n > 1 THEN n END) AS STRING)"),
            only_if(is_plain, "max(CASE WHEN v IS NOT NULL AND n > 1 THEN n END)"),
        ];
        let figures: Vec<_> =
            figures.iter().enumerate().map(|(at, figure)| format!("{figure} AS f{at}")).collect();
        format!(
            "SELECT {} FROM (SELECT {value} AS v, count(*) AS n FROM {} GROUP BY 1)",
            figures.join(", "),
            self.rows
        )
    }
}

struct Figures {
    name: String,
    ty: String,
    values: Vec<Option<String>>,
}

impl Figures {
    fn text(&self, at: usize) -> Option<&String> {
        self.values.get(at)?.as_ref()
    }

    fn number<T: std::str::FromStr>(&self, at: usize) -> Option<T> {
        self.text(at)?.parse().ok()
    }
}

impl Statement for Profile {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let listed: Vec<_> = self.columns.iter().map(|column| quoted(column)).collect();
            let listed = if listed.is_empty() { "*".to_owned() } else { listed.join(", ") };
            let schema =
                query(session, &format!("SELECT {listed} FROM {} LIMIT 0", self.rows)).await?.schema();
            let mut all = Vec::new();
            for (at, field) in schema.fields().iter().enumerate() {
                let name = self.columns.get(at).cloned().unwrap_or_else(|| vec![field.name().clone()]);
                let values = first_row(query(session, &self.sql(&name, field.data_type())).await?).await?;
                let name = if let [bare] = &name[..] { bare.clone() } else { spell(&name) };
                all.push(Figures { name, ty: vatn_dialect::type_name(field.data_type()), values });
            }
            let doubles = |value: fn(&Figures) -> Option<f64>| {
                Ok(Arc::new(all.iter().map(value).collect::<Float64Array>()) as ArrayRef)
            };
            let null_percent = |column: &Figures| {
                let rows = column.number::<f64>(0).filter(|rows| *rows > 0.0)?;
                Some((10_000.0 * column.number::<f64>(1)? / rows).round() / 100.0)
            };
            Columns::of(&all)
                .text("column_name", |column| Some(&column.name))
                .text("data_type", |column| Some(&column.ty))
                .long("row_count", |column| column.number(0))
                .long("null_count", |column| column.number(1))
                .array("null_percent", doubles(null_percent))
                .long("distinct_count", |column| column.number(2))
                .text("min", |column| column.text(3))
                .text("max", |column| column.text(4))
                .array("mean", doubles(|column| column.number(5)))
                .long("min_length", |column| column.number(6))
                .long("max_length", |column| column.number(7))
                .text("most_common", |column| column.text(8))
                .long("most_common_count", |column| column.number(9))
                .finish()
                .map(Outcome::batch)
        })
    }
}
