//! `CREATE [OR REPLACE] MATERIALIZED VIEW`.

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::Family;
use vatn_engine::extend::{
    Action, Kept, Resource, Running, Statement, Syntax, Token, boxed, counted, parse_text, spell,
};
use vatn_engine::{Outcome, Session, owner_name};
use vatn_table::lifecycle::TIME_TO_LIVE;
use vatn_table::properties::COMMENT;

use super::analysis::Analysis;
use super::definition::{Definition, Trigger, View};
use super::progress::Progress;
use super::refresh::{Asked, Done, named, refresh};
use super::statements::describe;

struct Create {
    name: Vec<String>,
    or_replace: bool,
    if_not_exists: bool,
    is_filled: bool,
    /// From the name on.
    typed: String,
    definition: Definition,
}

fn clause(syntax: &mut Syntax, definition: &mut Definition) -> Result<bool> {
    syntax.refuse(&[("LOCATION", "it is stored where its namespace's tables are")])?;
    if let Some(trigger) = Trigger::parse(syntax)? {
        if definition.trigger != Trigger::OnDemand {
            return Err(Error::invalid("a materialized view has one schedule or one target lag"));
        }
        definition.trigger = trigger;
        return Ok(true);
    }
    let layout = &mut definition.layout;
    match syntax.eat_any(&["COMMENT", "PARTITIONED BY", "TBLPROPERTIES", "USING ICEBERG", "WITH", "OPTIONS"])
    {
        None => return Ok(false),
        Some("COMMENT") => drop(layout.properties.insert(COMMENT.to_owned(), syntax.text()?)),
        Some("PARTITIONED BY") => layout.partition_by.extend(syntax.parenthesized(Syntax::partition_field)?),
        Some("TBLPROPERTIES") => layout.properties.extend(syntax.properties()?),
        Some("USING ICEBERG") => {}
        Some(_) => {
            syntax.properties()?.iter().try_for_each(|(name, value)| definition.set(name, Some(value)))?
        }
    }
    Ok(true)
}

/// What stands before a last `WITH [NO] DATA`, and whether it asks for data. A query's parser would take those
/// words for a part of `GROUP BY`.
fn before_ending(text: &str) -> Result<Option<(&str, bool)>> {
    let mut tokens = vatn_dialect::tokenize(text)?;
    tokens.retain(|one| !matches!(one.token, Token::Whitespace(_) | Token::SemiColon | Token::EOF));
    for words in [&["WITH", "DATA"][..], &["WITH", "NO", "DATA"][..]] {
        let Some(first) = tokens.len().checked_sub(words.len()) else { continue };
        let mut pairs = tokens[first..].iter().zip(words);
        if pairs.all(|(one, word)| one.token.to_string().eq_ignore_ascii_case(word)) {
            let (line, column) =
                (tokens[first].span.start.line as usize, tokens[first].span.start.column as usize);
            let above: usize = text.split_inclusive('\n').take(line - 1).map(str::len).sum();
            let before: usize = text[above..].chars().take(column - 1).map(char::len_utf8).sum();
            return Ok(Some((text[..above + before].trim_end(), words.len() == 2)));
        }
    }
    Ok(None)
}

pub(super) fn parse(syntax: &mut Syntax, or_replace: bool) -> Result<Box<dyn Statement>> {
    if or_replace && syntax.sees("IF NOT EXISTS") {
        return Err(syntax.error("IF NOT EXISTS cannot go with REPLACE".to_owned()));
    }
    let if_not_exists = syntax.eat("IF NOT EXISTS");
    let (typed, name, mut definition) = (syntax.remaining_text(), syntax.name()?, Definition::default());
    if syntax.sees_token(0, &Token::LParen) {
        definition.columns = syntax.parenthesized(Syntax::word)?;
    }
    while clause(syntax, &mut definition)? {}
    syntax.expect("AS")?;
    let (rest, mut is_filled) = (syntax.remaining_text(), true);
    if let Some((query, has_data)) = before_ending(&rest)? {
        parse_text(query, |own| own.query())?;
        syntax.take_rest();
        (definition.query, is_filled) = (query.to_owned(), has_data);
    } else {
        syntax.query()?;
        definition.query = rest;
    }
    if or_replace && !is_filled {
        return Err(
            Error::unsupported("WITH NO DATA cannot go with REPLACE").with_hint("drop the view first")
        );
    }
    boxed(Create { name, or_replace, if_not_exists, is_filled, typed, definition })
}

impl Create {
    fn definition_in(&self, session: &Session) -> Definition {
        let (namespace, zone) = (session.namespace_parts().to_vec(), session.zone().to_owned());
        Definition { namespace, zone, ..self.definition.clone() }
    }

    fn stage_definition(&self, session: &mut Session, view: &mut View) -> Result<()> {
        view.definition = self.definition_in(session);
        view.definition.typed = Some((view.name.clone(), format!("CREATE MATERIALIZED VIEW {}", self.typed)));
        view.stage_definition(session)
    }

    async fn create(&self, session: &mut Session) -> Result<Outcome> {
        let (owner, definition) = (session.owner().await?, self.definition_in(session));
        let mut inside = session.stand_as(&owner, &definition.namespace, &definition.zone).await?;
        let analysis = Analysis::of(&mut inside, &definition, &Progress::default()).await?;
        Kept::create(&mut inside, &self.name, &definition.layout, &named(&definition, &analysis.plan)?)
            .await?;
        let (name, object) = inside.open_object(Family::Relation, &self.name, Action::Own).await?;
        drop(inside);
        let mut view = View { object, name, definition };
        self.stage_definition(session, &mut view)?;
        let how = match analysis.why_full() {
            Some(why) => format!("it is recomputed at each refresh, because {why}"),
            None => "it refreshes incrementally".to_owned(),
        };
        let expires =
            analysis.tables.values().find(|base| base.metadata.properties.contains_key(TIME_TO_LIVE));
        if let Some(base) =
            expires.filter(|_| analysis.why_full().is_some() && view.definition.keeps_expired())
        {
            session.warn(format!(
                "{} has a time to live, and {} will stop rather than lose expired rows; \
                 the option 'expired_rows' = 'drop' lets it go on",
                base.object.name, view.name
            ));
        }
        let mut rows = 0;
        if !self.is_filled {
            let progress = Progress { why_full: analysis.why_full().cloned(), ..Progress::default() };
            progress.stage(session, view.object.id, &[], Default::default())?;
        } else if let Done::Full { written, .. } = refresh(session, &mut view, Asked::CatchUp).await? {
            rows = written;
        }
        let message = format!("Created materialized view {} with {}; {how}", view.name, counted(rows, "row"));
        Ok(Outcome::Done { message, rows: Some(rows) })
    }

    async fn replace(&self, session: &mut Session) -> Result<Outcome> {
        let mut view = View::open(session, &self.name, Action::Own).await?;
        // Whoever owns its namespace owns it too, and must not get to run a query with another's rights.
        if session.owner().await? != view.object.owner && !session.is_administrator().await? {
            let owner = owner_name(&view.object.owner);
            return Err(Error::denied(format!(
                "it runs with the rights of {owner}, so nobody else may give it a query"
            ))
            .with_hint("drop it, and create your own"));
        }
        let asked =
            if view.definition.layout == self.definition.layout { Asked::CatchUp } else { Asked::Reshape };
        self.stage_definition(session, &mut view)?;
        let (how, rows) = describe(&refresh(session, &mut view, asked).await?);
        Ok(Outcome::Done {
            message: format!("Replaced materialized view {}, which {how}", view.name),
            rows: Some(rows),
        })
    }
}

impl Statement for Create {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.authorize(Action::Read, Resource::Lake).await?;
            let (path, mut exists) = (session.name_in_full(&self.name), false);
            if self.if_not_exists || self.or_replace {
                exists = match session.open_object(Family::Relation, &path, Action::Describe).await {
                    Err(missing) if missing.kind() == ErrorKind::NotFound => false,
                    found => found.map(|_| true)?,
                };
            }
            let name = spell(&path);
            if exists && self.if_not_exists {
                return Ok(Outcome::done(format!("Nothing to do: {name} already exists")));
            }
            let made = if exists {
                Box::pin(self.replace(session)).await
            } else {
                Box::pin(self.create(session)).await
            };
            made.map_err(|e| e.context(format!("cannot create the materialized view {name}")))
        })
    }
}
