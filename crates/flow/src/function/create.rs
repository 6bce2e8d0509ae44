//! `CREATE FUNCTION` and `DROP FUNCTION`.

use sqlparser::ast;
use vatn_base::{Error, Result};
use vatn_catalog::{Family, Object};
use vatn_dialect::type_name;
use vatn_engine::extend::{
    Action, Declared, Function, Language, Resource, Returns, Rule, Running, Statement, Syntax, boxed, spell,
};
use vatn_engine::{Outcome, Session, counted};

use super::parse::Written;
use super::{COMMENT, CREATED, STATEMENT, javascript, python};

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE FUNCTION", |syntax| Create::parse(syntax, false, false)),
    ("CREATE TEMPORARY FUNCTION", |syntax| Create::parse(syntax, false, true)),
    ("CREATE TEMP FUNCTION", |syntax| Create::parse(syntax, false, true)),
    ("CREATE OR REPLACE FUNCTION", |syntax| Create::parse(syntax, true, false)),
    ("CREATE OR REPLACE TEMPORARY FUNCTION", |syntax| Create::parse(syntax, true, true)),
    ("CREATE OR REPLACE TEMP FUNCTION", |syntax| Create::parse(syntax, true, true)),
    ("DROP FUNCTION", |syntax| Remove::parse(syntax, false)),
    ("DROP TEMPORARY FUNCTION", |syntax| Remove::parse(syntax, true)),
];

/// After `MASK WITH`, these names mean a built-in mask.
const MASKS: [&str; 8] = [
    "mask_null",
    "mask_hash",
    "mask_phone",
    "mask_email",
    "mask_id",
    "mask_id_number",
    "mask_partial",
    "mask_date",
];

struct Create {
    or_replace: bool,
    temporary: bool,
    if_not_exists: bool,
    name: Vec<String>,
    written: Written,
    /// The statement from its name on.
    text: String,
}

/// Whether `name(…)` is read as a call of that name, which `cast(…)` and `not(…)` are not.
fn parses_as_call(name: &str) -> bool {
    let Ok(tokens) = vatn_dialect::tokenize(&format!("{}(a, b)", vatn_base::quote_name(name))) else {
        return false;
    };
    // The parser tries these as calls once their own form has failed.
    !["cast", "try_cast"].iter().any(|own| name.eq_ignore_ascii_case(own))
        && matches!(vatn_dialect::parser(tokens).parse_expr(), Ok(ast::Expr::Function(_)))
}

/// Tells that masks, policies and checks go on with their own copies. Each copy holds the function's id.
async fn warn_of_copies(session: &mut Session, name: &str, function: &Object) -> Result<()> {
    let (id, mut holders) = (format!("\"id\":\"{}\"", function.id), 0);
    for family in [Family::Grant, Family::Relation] {
        let objects = session.objects_of(family).await?;
        holders += objects
            .iter()
            .flat_map(|object| object.properties.values())
            .filter(|text| text.contains(&id))
            .count();
    }
    if holders > 0 {
        session.warn(format!(
            "masks, row policies or checks keep their own copy of {name}, in {}, until they are set again",
            counted(holders as u64, "place")
        ));
    }
    Ok(())
}

impl Create {
    fn parse(syntax: &mut Syntax, or_replace: bool, temporary: bool) -> Result<Box<dyn Statement>> {
        if or_replace && syntax.sees("IF NOT EXISTS") {
            return Err(syntax.error("IF NOT EXISTS cannot go with REPLACE".to_owned()));
        }
        let (if_not_exists, text) = (syntax.eat("IF NOT EXISTS"), syntax.remaining_text());
        let (name, written) = (syntax.name()?, Written::parse(syntax)?);
        if written.function.language == Language::Python && !temporary {
            return Err(Error::unsupported("a function in PYTHON is not supported, unless it is temporary")
                .because("whoever called it would run its owner's program on the server")
                .with_hint("write CREATE TEMPORARY FUNCTION, in a session or in a job"));
        }
        boxed(Self { or_replace, temporary, if_not_exists, name, written, text })
    }

    /// The function, with all that its body tells. The object is staged.
    async fn complete(
        &self,
        session: &mut Session,
        name: &str,
        object: &Object,
        mut function: Function,
    ) -> Result<Function> {
        let signature = session.check_function(name, object, &function).await?;
        if function.language == Language::JavaScript {
            javascript::check(session.lake(), name, &function, session.monitor().token())?;
        }
        if function.language == Language::Python {
            python::check(session, name, &function).await?;
        }
        if signature.is_volatile && self.written.is_deterministic == Some(true) {
            return Err(Error::invalid(
                "it is declared DETERMINISTIC, and would not give the same value twice",
            ));
        }
        if signature.reads_tables && !self.written.may_read {
            return Err(Error::invalid("it is declared CONTAINS SQL, and reads a table")
                .with_hint("write READS SQL DATA"));
        }
        function.is_deterministic &= !signature.is_volatile;
        let column = |(name, ty): &(String, _)| Declared {
            name: name.clone(),
            ty: type_name(ty),
            default: None,
            comment: None,
        };
        let mut own: Vec<_> = signature.columns.iter().map(column).collect();
        match &mut function.returns {
            Returns::Value(ty @ None) => *ty = own.pop().map(|own| own.ty),
            Returns::Table(columns) if columns.is_empty() => {
                super::refuse_repeats(&own, "column")?;
                *columns = own;
            }
            _ => {}
        }
        Ok(function)
    }

    async fn define(
        &self,
        session: &mut Session,
        name: &str,
        (found, exists): (&Object, bool),
    ) -> Result<()> {
        if session.is_built_in(&found.name)
            || MASKS.contains(&found.name.to_lowercase().as_str())
            || !parses_as_call(&found.name)
        {
            return Err(
                Error::invalid(format!("{} is built in", found.name)).with_hint("choose another name")
            );
        }
        let function =
            Function { namespace: session.namespace_parts().to_vec(), ..self.written.function.clone() };
        let mut object = found.clone();
        let properties = &mut object.properties;
        properties.retain(|key, _| key != COMMENT);
        properties.entry(CREATED.to_owned()).or_insert(session.lake().ambient().now_ms().to_string());
        properties.extend(self.written.comment.clone().map(|comment| (COMMENT.to_owned(), comment)));
        properties.insert(STATEMENT.to_owned(), format!("CREATE FUNCTION {}", self.text));
        function.store(&mut object)?;
        if !exists {
            session.stage_create(&object);
        }
        self.complete(session, name, &object, function).await?.store(&mut object)?;
        session.stage_properties(found, object.properties.clone());
        if exists && Function::of(found).ok() != Some(Function::of(&object)?) {
            warn_of_copies(session, name, &object).await?;
        }
        Ok(())
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, object, exists) = session.place_function(&self.name, self.temporary).await?;
            if exists && self.if_not_exists {
                return Ok(Outcome::done(format!("Nothing to do: the function {name} already exists")));
            }
            if exists && !self.or_replace {
                return Err(Error::already_exists(format!("the function {name} already exists"))
                    .with_hint("add OR REPLACE, or choose another name"));
            }
            if exists {
                // Inside an endpoint, its body reads with its owner's grants.
                session.authorize(Action::Own, Resource::Object(&object)).await?;
            }
            let defined = self.define(session, &name, (&object, exists)).await;
            defined.map_err(|e| e.context(format!("cannot create the function {name}")))?;
            let (verb, life) =
                (if exists { "Replaced" } else { "Created" }, if self.temporary { "temporary " } else { "" });
            Ok(Outcome::done(format!("{verb} {life}function {name}")))
        })
    }
}

struct Remove {
    temporary: bool,
    if_exists: bool,
    name: Vec<String>,
}

impl Remove {
    fn parse(syntax: &mut Syntax, temporary: bool) -> Result<Box<dyn Statement>> {
        boxed(Self { temporary, if_exists: syntax.eat("IF EXISTS"), name: syntax.name()? })
    }
}

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let found = match self.temporary {
                true => Some(session.place_function(&self.name, true).await?)
                    .filter(|own| own.2)
                    .map(|own| (own.0, own.1)),
                false => session.find_function(&self.name).await?,
            };
            let Some((name, object)) = found else {
                let missing = format!("there is no function {}", spell(&self.name));
                return match &self.name[..] {
                    [bare] if session.is_built_in(bare) => {
                        Err(Error::invalid(format!("{bare} is built in, and cannot be dropped")))
                    }
                    _ if self.if_exists => Ok(Outcome::done(format!("Nothing to do: {missing}"))),
                    _ => {
                        Err(Error::not_found(missing).with_hint("SHOW USER FUNCTIONS lists those that exist"))
                    }
                };
            };
            session.authorize(Action::Drop, Resource::Object(&object)).await?;
            warn_of_copies(session, &name, &object).await?;
            session.stage_drop(&object);
            Ok(Outcome::done(format!("Dropped function {name}")))
        })
    }
}
