//! `system.functions` and `DESCRIBE FUNCTION`.

use arrow::array::RecordBatch;
use vatn_base::{Error, Result, quote_name};
use vatn_catalog::{Kind, Object};
use vatn_engine::extend::{
    Action, Columns, Declared, Function, Language, Resource, Returns, Rule, Running, Statement, Syntax,
    SystemTable, boxed, for_the_record, parse_name, spell,
};
use vatn_engine::{Outcome, Session, owner_name};

use super::{COMMENT, CREATED, STATEMENT};

pub(super) const GRAMMAR: &[Rule] = &[
    ("DESCRIBE FUNCTION …", Describe::parse),
    ("DESC FUNCTION …", Describe::parse),
    ("SHOW CREATE FUNCTION", |syntax| boxed(Describe { name: syntax.name()?, form: Form::Statement })),
];

pub(super) const TABLES: &[SystemTable] = &[("system.functions", |session| Box::pin(functions(session)))];

/// As they were declared, without their comments.
pub(crate) fn spelled(all: &[Declared]) -> String {
    let one = |own: &Declared| {
        let default = own.default.as_ref().map(|default| format!(" DEFAULT {default}"));
        format!("{} {}{}", quote_name(&own.name), own.ty, default.unwrap_or_default())
    };
    all.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn returns(function: &Function) -> String {
    match &function.returns {
        Returns::Value(ty) => ty.clone().unwrap_or_default(),
        Returns::Table(columns) => format!("TABLE ({})", spelled(columns)),
    }
}

fn language(function: &Function) -> &'static str {
    match function.language {
        Language::Sql => "sql",
        Language::JavaScript => "javascript",
        Language::Python => "python",
    }
}

async fn functions(session: &mut Session) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for (name, object) in session.visible_objects().await? {
        if object.kind == Kind::Function {
            let mut namespace = parse_name(&name)?;
            namespace.pop();
            rows.push((namespace.join("."), Function::of(&object).ok(), object));
        }
    }
    Columns::of(&rows)
        .text("namespace", |(namespace, ..)| Some(namespace).filter(|name| !name.is_empty()))
        .text("name", |(.., object)| Some(&object.name))
        .text("language", |(_, function, _)| function.as_ref().map(language))
        .text("parameters", |(_, function, _)| Some(spelled(&function.as_ref()?.parameters)))
        .text("return_type", |(_, function, _)| function.as_ref().map(returns))
        .flag("is_deterministic", |(_, function, _)| Some(function.as_ref()?.is_deterministic))
        .text("body", |(_, function, _)| Some(&function.as_ref()?.body))
        .text("owner", |(.., object)| Some(owner_name(&object.owner)))
        .text("comment", |(.., object)| object.properties.get(COMMENT))
        .time("created_at", session.zone(), |(.., object)| object.properties.get(CREATED)?.parse().ok())
        .text("definition", |(.., object)| Some(for_the_record(object.properties.get(STATEMENT)?)))
        .finish()
}

#[derive(PartialEq)]
enum Form {
    Short,
    Extended,
    Statement,
}

struct Describe {
    name: Vec<String>,
    form: Form,
}

impl Describe {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let form = if syntax.eat("EXTENDED") { Form::Extended } else { Form::Short };
        boxed(Self { form, name: syntax.name()? })
    }

    fn lines(&self, name: String, object: &Object) -> Result<Vec<(&'static str, String)>> {
        let function = Function::of(object)?;
        let kind = if matches!(function.returns, Returns::Table(_)) { "TABLE" } else { "SCALAR" };
        let mut lines = vec![
            ("Function", name),
            ("Type", kind.to_owned()),
            ("Input", spelled(&function.parameters)),
            ("Returns", returns(&function)),
        ];
        if self.form == Form::Extended {
            lines.extend(object.properties.get(COMMENT).map(|comment| ("Comment", comment.clone())));
            lines.extend([
                ("Language", language(&function).to_uppercase()),
                ("Deterministic", function.is_deterministic.to_string()),
                ("Owner", owner_name(&object.owner).to_owned()),
                ("Body", function.body),
            ]);
        }
        Ok(lines)
    }
}

impl Statement for Describe {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let lines = match (session.find_function(&self.name).await?, &self.name[..]) {
                (Some((name, object)), _) => {
                    session.authorize(Action::Describe, Resource::Object(&object)).await?;
                    if self.form == Form::Statement {
                        return Outcome::text(
                            "statement",
                            object.properties.get(STATEMENT).cloned().unwrap_or_default(),
                        );
                    }
                    self.lines(name, &object)?
                }
                (None, [bare]) if session.is_built_in(bare) && self.form != Form::Statement => {
                    vec![("Function", bare.to_lowercase()), ("Type", "BUILT-IN".to_owned())]
                }
                (None, name) => {
                    return Err(Error::not_found(format!("there is no function {}", spell(name)))
                        .with_hint("SHOW USER FUNCTIONS lists those that exist"));
                }
            };
            let lines =
                Columns::of(&lines).text("function_desc", |(label, text)| Some(format!("{label}: {text}")));
            lines.finish().map(Outcome::batch)
        })
    }
}
