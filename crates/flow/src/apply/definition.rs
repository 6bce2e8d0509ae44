//! Reading files as definitions.

use std::collections::{BTreeMap, HashMap};

use vatn_base::{Error, Result, fold, quote_name, same_name};
use vatn_catalog::Family;
use vatn_engine::extend::{Syntax, parse_text, spell};
use vatn_engine::{Piece, Session, split_statements};

use super::form::{self, CLASSIFICATION, Form, GRANT, Means, OWNER, SETTING, Scope, TIERING};
use super::{Request, grant, text};

const MOST_DEFINITIONS: usize = 20_000;
/// Beside the first fault, an error names the places of so many more.
const MORE_FAULTS: usize = 10;

#[derive(Debug, Clone)]
pub(super) enum Shape {
    /// `rest` starts at its name, and `words` are those before that.
    Object {
        form: &'static Form,
        words: &'static str,
        rest: String,
        path: Vec<String>,
    },
    /// A statement that can run any number of times. It is about this table or view, if any.
    Setting(Option<Vec<String>>),
    Owner {
        family: Family,
        path: Vec<String>,
        owner: String,
    },
}

#[derive(Debug, Clone)]
pub(super) struct Definition<'a> {
    pub(super) file: &'a str,
    pub(super) line: usize,
    /// That of its bare names.
    pub(super) namespace: Vec<String>,
    pub(super) kind: &'static str,
    /// In full, and with no variable's value.
    pub(super) name: String,
    pub(super) shape: Shape,
    /// With its variables' values.
    pub(super) text: String,
    pub(super) has_variables: bool,
    /// The statement that takes it out of the lake.
    pub(super) undo: Option<String>,
}

pub(super) fn in_full(mut name: Vec<String>, namespace: &[String]) -> Vec<String> {
    match name.as_slice() {
        [_] => [namespace, &name].concat(),
        [lake, _, _, ..] if same_name(lake, "lake") => name.split_off(1),
        _ => name,
    }
}

fn no_definition(what: &str) -> Error {
    Error::unsupported(format!("{what} is not a definition")).with_hint(
        "a file says what is to be, with CREATE, GRANT, COMMENT ON and USE; run other statements with vatn sql",
    )
}

impl Definition<'_> {
    pub(super) fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// The statement, with these words in place of those before its name. Its lines stay where they were.
    pub(super) fn starting(&self, start: &str) -> String {
        let Shape::Object { words, rest, .. } = &self.shape else { return self.text.clone() };
        let lines = self.text.matches('\n').count().saturating_sub(rest.matches('\n').count());
        format!("{start} {words} {}{rest}", "\n".repeat(lines))
    }

    fn create(&mut self, syntax: &mut Syntax) -> Result<()> {
        syntax.eat("OR REPLACE");
        let Some((form, words)) = form::eat(syntax) else {
            return Err(no_definition(&format!("CREATE {}", syntax.word()?.to_uppercase())));
        };
        syntax.eat("IF NOT EXISTS");
        let (rest, name) = (syntax.remaining_text(), syntax.name()?);
        let path;
        (self.name, path) = match form.scope {
            Scope::Lake if form.means == Means::Namespace && name.len() > 1 => {
                let path = Vec::from(&name[usize::from(same_name(&name[0], "lake"))..]);
                (spell(&path), path)
            }
            Scope::Lake => (spell(&name), name),
            Scope::Namespace => {
                let path = in_full(name, &self.namespace);
                (spell(&path), path)
            }
            Scope::Table => {
                syntax.expect("ON")?;
                syntax.eat("TABLE");
                let table = in_full(syntax.name()?, &self.namespace);
                (format!("{} ON {}", spell(&name), spell(&table)), [table, name].concat())
            }
        };
        (self.kind, self.undo) = (form.noun, Some(format!("DROP {} {}", form.words[0], self.name)));
        self.shape = Shape::Object { form, words, rest, path };
        Ok(())
    }

    /// Only what `CREATE` cannot say may be said by `ALTER`.
    fn alter(&mut self, syntax: &mut Syntax) -> Result<()> {
        let refusal = || {
            Error::unsupported("this ALTER is not a definition")
                .because(
                    "only classifications, tags, layers, sort orders, tiering rules and owners are set so",
                )
                .with_hint("change the CREATE statement, from which apply works out what to alter")
        };
        let (form, _) = form::eat(syntax).ok_or_else(refusal)?;
        let name = syntax.name()?;
        let path = if form.scope == Scope::Namespace { in_full(name, &self.namespace) } else { name };
        if let Some(family) = form.family.filter(|_| syntax.eat("OWNER TO")) {
            syntax.eat_any(&["USER", "ROLE"]);
            (self.kind, self.name) = (OWNER, format!("{} {}", form.noun, spell(&path)));
            self.shape = Shape::Owner { family, path, owner: syntax.word()? };
            return Ok(());
        }
        let column = match syntax.eat_any(&["ALTER COLUMN", "ALTER"]) {
            Some(_) => Some(spell(&syntax.name()?)),
            None => None,
        };
        let clauses =
            ["SET CLASSIFICATION", "SET MASK", "MASK", "SET TAGS", "SET LAYER", "SET TIERING", "WRITE"];
        match (syntax.eat_any(&clauses), column) {
            (Some("SET TIERING"), _) => {
                (self.kind, self.name) = (TIERING, spell(&path));
                self.undo = Some(format!("ALTER TABLE {} UNSET TIERING", self.name));
            }
            (Some("SET CLASSIFICATION"), Some(column)) => {
                let table = spell(&path);
                (self.kind, self.name) = (CLASSIFICATION, format!("{table}.{column}"));
                self.undo = Some(format!("ALTER TABLE {table} ALTER COLUMN {column} DROP CLASSIFICATION"));
            }
            (Some(_), _) => {}
            (None, _) => return Err(refusal()),
        }
        self.shape = Shape::Setting(Some(path).filter(|_| form.family == Some(Family::Relation)));
        Ok(())
    }

    fn comment(&mut self, syntax: &mut Syntax) -> Result<()> {
        let (on, mut name) = (syntax.word()?.to_uppercase(), syntax.name()?);
        if on == "COLUMN" {
            name.pop();
        }
        let is_relation = ["TABLE", "VIEW", "COLUMN"].contains(&on.as_str());
        self.shape = Shape::Setting(is_relation.then(|| in_full(name, &self.namespace)));
        Ok(())
    }
}

/// What one statement defines. `USE` defines nothing, and changes the namespace of those that follow.
fn define<'a>(mut own: Definition<'a>, namespace: &mut Vec<String>) -> Result<Vec<Definition<'a>>> {
    let text = own.text.clone();
    parse_text(&text, |syntax| {
        let mut all = Vec::new();
        match syntax.eat_any(&["CREATE", "ALTER", "COMMENT ON", "GRANT", "USE"]) {
            Some("CREATE") => own.create(syntax)?,
            Some("ALTER") => own.alter(syntax)?,
            Some("COMMENT ON") => own.comment(syntax)?,
            Some("GRANT") => {
                for grant::Grant { what, grantee } in grant::split(syntax, namespace)? {
                    let (name, undo) =
                        (format!("{what} TO {grantee}"), format!("REVOKE {what} FROM {grantee}"));
                    all.push(Definition {
                        kind: GRANT,
                        text: format!("GRANT {name}"),
                        name,
                        undo: Some(undo),
                        ..own.clone()
                    });
                }
                return Ok(all);
            }
            Some(_) => {
                *namespace = syntax.name()?;
                if !syntax.at_end() {
                    *namespace = syntax.name()?;
                }
                return Ok(all);
            }
            None => {
                return Err(no_definition(
                    &syntax.word().unwrap_or_else(|_| "a query".to_owned()).to_uppercase(),
                ));
            }
        }
        syntax.take_rest();
        Ok(vec![own])
    })
}

/// Says where a fault is, and puts each variable's name in the place of its value.
pub(super) fn at_place(error: Error, request: &Request, file: &str, line: usize, what: &str) -> Error {
    // The text that ran may have been another than the file's, and hold values.
    let shows_values = |text: &&String| text.contains("${");
    let mut error = match request.files.get(file).filter(shows_values) {
        Some(text) if vatn_engine::holds_secret(text) => error.without_secrets("", &[]),
        Some(text) => error.without_secrets(text, &[]),
        None => error,
    };
    let mut variables: Vec<_> = request.variables.iter().filter(|(_, value)| value.len() > 3).collect();
    variables.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    for (name, value) in variables {
        error = error.replacing(value, &format!("${{{name}}}"));
    }
    let placed = format!("{file}, line {line}: {what}");
    if error.message() == what { error.replacing(what, &placed) } else { error.context(placed) }
}

/// The first of the faults, which says where the others are.
pub(super) fn first_of(faults: Vec<Error>) -> Result<()> {
    let mut faults = faults.into_iter();
    let Some(mut first) = faults.next() else { return Ok(()) };
    let more = faults.len().saturating_sub(MORE_FAULTS);
    for other in faults.take(MORE_FAULTS) {
        first = first.because(format!("also {}", other.message()));
    }
    Err(if more > 0 { first.because(format!("and {more} more")) } else { first })
}

pub(super) fn read<'a>(
    session: &mut Session,
    request: &'a Request,
    warnings: &mut Vec<String>,
) -> Result<Vec<Definition<'a>>> {
    let (mut all, mut faults, mut places) = (Vec::<Definition>::new(), Vec::new(), HashMap::new());
    for (file, script) in &request.files {
        let mut namespace = vec!["default".to_owned()];
        for piece in split_statements(script) {
            let defined = one(session, &request.variables, (file, script), &piece, &mut namespace);
            let fault = |error, what: &str| at_place(error, request, file, piece.line, what);
            for own in defined.unwrap_or_else(|error| {
                faults.push(fault(error, "cannot read the statement"));
                Vec::new()
            }) {
                let has_options = ["user", "storage", "catalog", "pipe", "alert channel"].contains(&own.kind);
                if has_options && text::spells_a_secret(piece.text) {
                    let place = own.place();
                    warnings.push(format!(
                        "{place} spells a secret out; write '${{NAME}}' to take it from the environment"
                    ));
                }
                let family = match &own.shape {
                    Shape::Object { form: Form { family: Some(family), .. }, .. } => family.as_str(),
                    _ => own.kind,
                };
                let namespace = if own.kind == SETTING { own.namespace.clone() } else { Vec::new() };
                match places.insert((family, fold(&own.name), namespace), own.place()) {
                    None => all.push(own),
                    Some(_) if [GRANT, SETTING].contains(&own.kind) => {}
                    Some(first) => {
                        let error = Error::already_exists(format!("the first definition is at {first}"));
                        faults.push(fault(error, &format!("the {} {} is defined twice", own.kind, own.name)));
                    }
                }
            }
        }
    }
    first_of(faults)?;
    match all.len() {
        0 => Err(Error::invalid("the files hold no definition")),
        count if count > MOST_DEFINITIONS => {
            Err(Error::limit(format!("the files hold more than {MOST_DEFINITIONS} definitions")).with_hint(
                format!("apply parts of them as projects of their own, not {}", quote_name(&request.project)),
            ))
        }
        _ => Ok(all),
    }
}

fn one<'a>(
    session: &mut Session,
    variables: &BTreeMap<String, String>,
    (file, script): (&'a str, &str),
    piece: &Piece<'_>,
    namespace: &mut Vec<String>,
) -> Result<Vec<Definition<'a>>> {
    // For the line of a fault in its very tokens.
    if vatn_dialect::tokenize(piece.text).is_err() {
        session.check_syntax(piece)?;
    }
    let text = text::filled(piece.text, variables)?;
    let indent = piece.at_its_column(script).len() - piece.text.len();
    session.check_syntax(&Piece { text: &(" ".repeat(indent) + &text), line: piece.line })?;
    let own = Definition {
        file,
        line: piece.line,
        namespace: namespace.clone(),
        kind: SETTING,
        name: text::plain(piece.text),
        shape: Shape::Setting(None),
        has_variables: text != piece.text,
        text,
        undo: None,
    };
    define(own, namespace)
}
