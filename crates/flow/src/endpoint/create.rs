//! `CREATE ENDPOINT` and `DROP ENDPOINT`.

use arrow::datatypes::{DataType, SchemaRef};
use vatn_base::{Error, Result, same_name};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_dialect::type_name;
use vatn_engine::extend::{
    Action, Declared, Resource, Rule, Running, Statement, Syntax, Token, boxed, check_name, parse_type,
};
use vatn_engine::{Outcome, Parameter, ScalarValue, Session};

use super::{Column, Endpoint, NEXT_CURSOR, Rate};
use crate::function::{COMMENT, CREATED, STATEMENT, declared, refuse_repeats};

pub(super) const GRAMMAR: &[Rule] = &[
    ("CREATE ENDPOINT", |syntax| Create::parse(syntax, false)),
    ("CREATE OR REPLACE ENDPOINT", |syntax| Create::parse(syntax, true)),
    ("DROP ENDPOINT", |syntax| {
        boxed(Remove { if_exists: syntax.eat("IF EXISTS"), name: syntax.name()?.join(".") })
    }),
];

const OPTIONS: [&str; 3] = ["page_size", "max_page_size", "rate_limit"];
const PAGE_SIZE: usize = 1000;
const MAX_PAGE_SIZE: usize = 10_000;
/// A page is held in memory.
const LARGEST_PAGE: usize = 1_000_000;

struct Create {
    or_replace: bool,
    if_not_exists: bool,
    name: String,
    /// Without its namespace, zone and columns.
    endpoint: Endpoint,
    comment: Option<String>,
    /// The statement from its name on.
    text: String,
}

fn check_parameter(Declared { name, ty, .. }: &Declared) -> Result<()> {
    if !name.starts_with(char::is_alphabetic) || name.contains(|c: char| !c.is_alphanumeric() && c != '_') {
        return Err(Error::invalid(format!("{name:?} cannot be a parameter's name"))
            .with_hint("start it with a letter, and go on with letters, digits and _"));
    }
    match parse_type(ty, "UTC")? {
        own if own.is_nested() || matches!(own, DataType::Binary | DataType::Null) => {
            Err(Error::unsupported(format!("the parameter {name} cannot be {ty}, which a URL cannot spell"))
                .with_hint(format!(
                    "take a STRING, and read it with split(:{name}, ','), from_json or unbase64"
                )))
        }
        _ => Ok(()),
    }
}

/// The page's size, its largest, and the rate limit.
fn options(given: &[(String, String)]) -> Result<(usize, usize, Option<Rate>)> {
    for (at, (key, _)) in given.iter().enumerate() {
        if !OPTIONS.iter().any(|known| same_name(known, key)) {
            return Err(Error::invalid(format!("an endpoint has no option {key}"))
                .with_hint(format!("it has {}", OPTIONS.join(", ")))
                .suggest(key, OPTIONS));
        }
        if given[..at].iter().any(|(earlier, _)| same_name(earlier, key)) {
            return Err(Error::invalid(format!("the option {key} is given twice")));
        }
    }
    let value = |name: &str| given.iter().find(|(key, _)| same_name(key, name)).map(|(_, value)| value);
    let size = |name: &str| {
        let wrong =
            |text| Error::invalid(format!("{name} is a number from 1 to {LARGEST_PAGE}, unlike '{text}'"));
        let parse = |text: &String| {
            text.parse()
                .ok()
                .filter(|size| (1..=LARGEST_PAGE).contains(size))
                .ok_or_else(|| wrong(text.clone()))
        };
        value(name).map(parse).transpose()
    };
    let (usual, most) = match (size("page_size")?, size("max_page_size")?) {
        (Some(usual), Some(most)) if usual > most => {
            return Err(Error::invalid(format!("page_size, {usual}, is above max_page_size, {most}")));
        }
        (usual, Some(most)) => (usual.unwrap_or(PAGE_SIZE.min(most)), most),
        (usual, None) => (usual.unwrap_or(PAGE_SIZE), usual.unwrap_or(0).max(MAX_PAGE_SIZE)),
    };
    Ok((usual, most, value("rate_limit").map_or(Ok(Some(Rate::USUAL)), |text| Rate::parse(text))?))
}

/// The columns of the query, which is planned with each parameter's default or a stand-in.
async fn columns(session: &mut Session, object: &Object, endpoint: &Endpoint) -> Result<SchemaRef> {
    let (now_ms, mut nulls, mut zeros) = (session.lake().ambient().now_ms(), Vec::new(), Vec::new());
    for parameter in &endpoint.parameters {
        let default = endpoint.default_of(session, object, parameter, now_ms).await;
        let default =
            default.map_err(|e| e.context(format!("the default of {} is wrong", parameter.name)))?;
        let ty = parse_type(&parameter.ty, &endpoint.zone)?;
        let null = Parameter::null(Some(&ty))?;
        zeros.push(
            default
                .clone()
                .or(ScalarValue::new_default(&ty).ok().map(Parameter::Value))
                .unwrap_or(null.clone()),
        );
        nulls.push(default.unwrap_or(null));
    }
    let (nulls, zeros) = (endpoint.bind(&nulls)?, endpoint.bind(&zeros)?);
    match session.published_columns(&endpoint.published(object, &nulls, now_ms)).await {
        // A NULL will not do after LIMIT, for one.
        Err(error) => {
            session.published_columns(&endpoint.published(object, &zeros, now_ms)).await.map_err(|_| error)
        }
        planned => planned,
    }
}

impl Create {
    fn parse(syntax: &mut Syntax, or_replace: bool) -> Result<Box<dyn Statement>> {
        if or_replace && syntax.sees("IF NOT EXISTS") {
            return Err(syntax.error("IF NOT EXISTS cannot go with REPLACE".to_owned()));
        }
        let (if_not_exists, text) = (syntax.eat("IF NOT EXISTS"), syntax.remaining_text());
        let name = syntax.name()?.join(".");
        let parameters =
            if syntax.sees_token(0, &Token::LParen) { syntax.parenthesized(declared)? } else { Vec::new() };
        refuse_repeats(&parameters, "parameter")?;
        parameters.iter().try_for_each(check_parameter)?;
        let (mut comment, mut given) = (None, Vec::new());
        while let Some(clause) = syntax.eat_any(&["COMMENT", "WITH"]) {
            if clause == "WITH" {
                given.extend(syntax.properties()?);
            } else if comment.replace(syntax.text()?).is_some() {
                return Err(syntax.error("COMMENT is given twice".to_owned()));
            }
        }
        syntax.expect("AS")?;
        if !syntax.sees_query() {
            return Err(syntax
                .expected("a query")
                .with_hint("an endpoint only reads; to take rows in, use CREATE PIPE … FROM HTTP"));
        }
        let ((page_size, max_page_size, rate_limit), query) = (options(&given)?, syntax.remaining_text());
        let query = if syntax.sees("TABLE") {
            format!("SELECT * FROM {}", query["TABLE".len()..].trim())
        } else {
            query
        };
        syntax.query()?;
        let (namespace, zone, columns) = Default::default();
        let endpoint =
            Endpoint { parameters, query, namespace, zone, columns, page_size, max_page_size, rate_limit };
        boxed(Self { or_replace, if_not_exists, name, endpoint, comment, text })
    }

    /// The object, with this definition.
    async fn define(&self, session: &mut Session, mut object: Object) -> Result<Object> {
        let (namespace, zone) = (session.namespace_parts().to_vec(), session.zone().to_owned());
        let mut endpoint = Endpoint { namespace, zone, ..self.endpoint.clone() };
        let named = endpoint.named()?;
        if let Some((_, unused)) = endpoint.parameters.iter().enumerate().find(|(at, _)| !named.uses(*at)) {
            return Err(Error::invalid(format!("its query does not use the parameter {}", unused.name))
                .with_hint(format!("write :{} where its value goes", unused.name)));
        }
        for field in columns(session, &object, &endpoint).await?.fields() {
            let name = field.name();
            if name == NEXT_CURSOR || endpoint.columns.iter().any(|other| other.name == *name) {
                return Err(Error::invalid(format!("its result would have the column {name} twice"))
                    .with_hint("give one an alias"));
            }
            endpoint.columns.push(Column { name: name.clone(), ty: type_name(field.data_type()) });
        }
        let properties = &mut object.properties;
        properties.retain(|key, _| key != COMMENT);
        properties.entry(CREATED.to_owned()).or_insert(session.lake().ambient().now_ms().to_string());
        properties.extend(self.comment.clone().map(|comment| (COMMENT.to_owned(), comment)));
        properties.insert(STATEMENT.to_owned(), format!("CREATE ENDPOINT {}", self.text));
        endpoint.store(&mut object).map(|()| object)
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let name = &self.name;
            session.authorize(Action::CreateEndpoint, Resource::Lake).await?;
            check_name(name)?;
            let found = session.find_beside(Family::Endpoint, name).await?;
            let object = match &found {
                Some(_) if self.if_not_exists => {
                    return Ok(Outcome::done(format!("Nothing to do: the endpoint {name} already exists")));
                }
                Some(_) if !self.or_replace => {
                    return Err(Error::already_exists(format!("the endpoint {name} already exists"))
                        .with_hint("add OR REPLACE, or choose another name"));
                }
                Some(found) => {
                    session.authorize(Action::Own, Resource::Object(found)).await?;
                    found.clone()
                }
                None => {
                    let id = ObjectId(session.lake().ambient().uuid());
                    Object::new(id, Kind::Endpoint, ObjectId::ROOT, name, &session.owner().await?)
                }
            };
            let object = self
                .define(session, object)
                .await
                .map_err(|e| e.context(format!("cannot create the endpoint {name}")))?;
            match &found {
                Some(found) => session.stage_properties(found, object.properties),
                None => session.stage_create(&object),
            }
            Ok(Outcome::done(format!(
                "{} endpoint {name}",
                if found.is_some() { "Replaced" } else { "Created" }
            )))
        })
    }
}

struct Remove {
    if_exists: bool,
    name: String,
}

impl Statement for Remove {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            if self.if_exists && session.find_beside(Family::Endpoint, &self.name).await?.is_none() {
                return Ok(Outcome::done(format!("Nothing to do: there is no endpoint {}", self.name)));
            }
            let (_, object) =
                session.open_object(Family::Endpoint, std::slice::from_ref(&self.name), Action::Drop).await?;
            session.stage_drop(&object);
            Ok(Outcome::done(format!("Dropped endpoint {}", object.name)))
        })
    }
}
