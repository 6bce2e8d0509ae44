//! A statement as the engine must read it to mean what a PostgreSQL client meant.
//!
//! Every string is written anew and every comment left out, so the two never disagree on where one ends.

use std::borrow::Cow;
use std::collections::HashSet;

use vatn_base::{Error, Result, quote_name, quote_text};

use super::lex::{Kind, Token};
use crate::postgres::settings;
use crate::postgres::value::{Base, Decimal, Interval, Type, array_items, bytes_of};

struct Speller<'a> {
    tokens: &'a [Token<'a>],
    /// What stands for each token.
    words: Vec<Cow<'a, str>>,
    parameters: &'a mut [Type],
    /// The tokens that somewhere have no dot after them.
    ending: Option<HashSet<&'a str>>,
}

/// The statement's text. A parameter of unknown type that is cast at once gets the type of its cast.
pub(super) fn respell<'a>(tokens: &'a [Token<'a>], parameters: &'a mut [Type]) -> Result<String> {
    let words = tokens.iter().map(|token| match &token.kind {
        Kind::Text(text) => quote_text(text).into(),
        Kind::Word if token.raw.contains('$') => format!("`{}`", token.raw).into(),
        _ => token.raw.into(),
    });
    let mut speller = Speller { tokens, words: words.collect(), parameters, ending: None };
    // For each open parenthesis, whether it is a CAST's.
    let mut open = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        if token.is("(") {
            open.push(at > 0 && (tokens[at - 1].is("cast") || tokens[at - 1].is("try_cast")));
        } else if token.is(")") {
            open.pop();
        } else if at > 0 && (token.is("::") || token.is("as") && open.last() == Some(&true)) {
            speller.cast(at)?;
        } else if token.is("pg_catalog") && speller.sees(at + 1, &["."]) && speller.sees(at + 3, &["("]) {
            speller.words[at..at + 2].fill("".into());
        } else if speller.sees(at, &["current_database", "(", ")"]) {
            // To Spark a database is a namespace, and to PostgreSQL a catalog.
            speller.words[at] = "current_catalog".into();
        } else if token.is("current_role") && (at == 0 || !tokens[at - 1].is(".")) {
            speller.words[at] = "current_user()".into();
        } else if speller.sees(at, &["version", "(", ")"]) {
            speller.words[at..at + 3].fill("".into());
            speller.words[at] = quote_text(&settings::version()).into();
        } else if speller.sees(at, &["any", "("]) || speller.sees(at, &["all", "("]) {
            speller.quantified(at + 2);
        } else if let Kind::Name(name) = &token.kind
            && name.contains('.')
            && speller.only_qualifies(token)
        {
            // Tools know a nested namespace as one schema with dots in its name.
            speller.words[at] = name.split('.').map(quote_name).collect::<Vec<_>>().join(".").into();
        }
    }
    speller.column_types();
    speller.cascade();
    if speller.sees(0, &["comment", "on", "materialized", "view"]) {
        // Its comment is its table's.
        (speller.words[2], speller.words[3]) = ("table".into(), "".into());
    }
    let mut sql = String::new();
    for (at, (token, word)) in tokens.iter().zip(&speller.words).enumerate() {
        if at > 0 {
            sql.extend(token.gap.chars().map(|c| if c == '\n' { c } else { ' ' }));
            let before = &tokens[at - 1];
            // A word against a string would be its prefix, and of prefixes only X means the same here.
            let touches = token.gap.is_empty() && before.kind != Kind::Sign && !before.is("x");
            if touches && matches!(token.kind, Kind::Text(_)) {
                sql.push(' ');
            }
        }
        sql += word;
    }
    Ok(sql)
}

/// The engine's spelling of text that is cast to `base`.
fn literal(text: &str, base: Base) -> Result<String> {
    let invalid = || {
        let shown: String = text.chars().take(100).collect();
        Error::data(format!("'{shown}' is not a valid {}", Type::from(base).spelled(-1)))
    };
    Ok(match (base, Interval::parse(if base == Base::Interval { text } else { "" })) {
        (Base::Bytea, _) => format!("X'{}'", hex::encode(bytes_of(text).ok_or_else(invalid)?)),
        (Base::Uuid, _) => format!("'{}'", uuid::Uuid::parse_str(text.trim()).map_err(|_| invalid())?),
        // The engine counts years through 0, and would pass over the era.
        (Base::Date | Base::Timestamp | Base::Timestamptz, _) if text.contains(" BC") => {
            let (year, rest) = text.trim().split_once('-').ok_or_else(invalid)?;
            let year = year.parse::<u32>().ok().and_then(|year| year.checked_sub(1)).ok_or_else(invalid)?;
            quote_text(&format!("-{year:04}-{}", rest.replacen(" BC", "", 1)))
        }
        (_, Some(Interval { months, days, micros })) => {
            format!("'{months} months {days} days {micros} microseconds'")
        }
        _ => quote_text(text),
    })
}

fn array_literal(items: &[Option<String>], base: Base) -> Result<String> {
    let item =
        |item: &Option<String>| item.as_ref().map_or(Ok("NULL".to_owned()), |text| literal(text, base));
    Ok(format!("array({})", items.iter().map(item).collect::<Result<Vec<_>>>()?.join(", ")))
}

impl<'a> Speller<'a> {
    fn sees(&self, at: usize, wanted: &[&str]) -> bool {
        wanted.iter().enumerate().all(|(ahead, word)| self.tokens.get(at + ahead).is_some_and(|t| t.is(word)))
    }

    /// Whether a dot follows this name wherever it stands, so that it is no alias.
    fn only_qualifies(&mut self, name: &Token<'a>) -> bool {
        let tokens = self.tokens;
        let ending = self.ending.get_or_insert_with(|| {
            let ends = |at: &usize| tokens.get(at + 1).is_none_or(|next| !next.is("."));
            (0..tokens.len()).filter(ends).map(|at| tokens[at].raw).collect()
        });
        !ending.contains(name.raw)
    }

    fn parameter(&mut self, at: usize) -> Option<&mut Type> {
        let Kind::Parameter(number) = self.tokens.get(at)?.kind else { return None };
        self.parameters.get_mut(number.checked_sub(1)?)
    }

    /// Without sizes, the engine's `NUMERIC` would round to a whole number, and its `FLOAT` to seven digits.
    fn column_types(&mut self) {
        let tokens = self.tokens;
        let is_any = |at: usize, words: &[&str]| words.iter().any(|word| tokens[at].is(word));
        if tokens.is_empty() || !is_any(0, &["create", "alter", "replace"]) {
            return;
        }
        for at in (2..tokens.len()).take_while(|at| !is_any(*at, &["as", "select"])) {
            let follows_name =
                tokens[at - 1].kind != Kind::Sign && is_any(at - 2, &["(", ",", "add", "column", "columns"]);
            if (follows_name || tokens[at - 1].is("type"))
                && !self.sees(at + 1, &["("])
                && !self.sees(at - 1, &["column"])
            {
                if is_any(at, &["numeric", "decimal"]) {
                    self.words[at] = "decimal(38,18)".into();
                } else if tokens[at].is("float") {
                    self.words[at] = "double".into();
                }
            }
        }
    }

    /// A view finds its tables and their columns by name whenever it is read, so nothing hangs on one that is
    /// dropped, and `CASCADE` has nothing more to drop.
    fn cascade(&mut self) {
        let tokens = self.tokens;
        let [.., before, last] = tokens else { return };
        let drops_column = self.sees(0, &["alter", "table"])
            && self.sees(tokens.len().saturating_sub(4), &["drop", "column"]);
        let drops_relation = [&["drop", "table"][..], &["drop", "view"], &["drop", "materialized"]]
            .iter()
            .any(|start| self.sees(0, start));
        let is_name = ["table", "view", "exists", "."].iter().any(|word| before.is(word));
        if last.is("cascade") && (drops_column || drops_relation && !is_name) {
            self.words[tokens.len() - 1] = "".into();
        }
    }

    /// `ANY('{1,2}')`, which is how psycopg2 spells an empty list too.
    fn quantified(&mut self, at: usize) {
        if let Some(Token { kind: Kind::Text(text), .. }) = self.tokens.get(at)
            && self.sees(at + 1, &[")"])
            && let Some(Ok(array)) = array_items(text).map(|items| array_literal(&items, Base::Text))
        {
            self.words[at] = array.into();
        }
    }

    /// `mark` is the `::` or `AS` between a value and its type.
    fn cast(&mut self, mark: usize) -> Result<()> {
        let mut name = mark + 1;
        if self.sees(name, &["pg_catalog", "."]) {
            self.words[name..name + 2].fill("".into());
            name += 2;
        }
        let Some(first) = self.tokens.get(name).filter(|token| token.kind == Kind::Word) else {
            return Ok(());
        };
        let Some(Type { mut base, .. }) = Type::named(first.raw) else { return Ok(()) };
        let mut end = name + 1 + usize::from(self.sees(name + 1, &["varying"]));
        if self.sees(end, &["("]) {
            end += self.tokens[end..].iter().take(6).position(|token| token.is(")")).map_or(0, |at| at + 1);
        }
        if self.sees(end, &["with", "time", "zone"]) && base == Base::Timestamp {
            (base, end) = (Base::Timestamptz, end + 3);
        } else if self.sees(end, &["without", "time", "zone"]) {
            end += 3;
        }
        let ty = Type { base, is_array: self.sees(end, &["[", "]"]) };
        let (is_colons, is_bare, operand) = (self.tokens[mark].is("::"), end == name + 1, mark - 1);
        let is_alone = is_colons || operand > 0 && self.tokens[operand - 1].is("(");
        // `DATE '…'::text` and `X'00'::bytea` cast what is already no text.
        let is_prefixed = operand > 0 && {
            let before = &self.tokens[operand - 1];
            ["x", "date", "time", "timestamp", "timestamp_ntz", "interval"].iter().any(|word| before.is(word))
        };
        let text = match &self.tokens[operand].kind {
            Kind::Text(text) if is_alone && !is_prefixed => Some(text.as_str()),
            _ => None,
        };
        // INTERVAL DAY and its like are the engine's, and so are their literals.
        let units = ["year", "month", "day", "hour", "minute", "second"];
        if base == Base::Interval && units.iter().any(|unit| self.sees(end, &[unit])) {
            return Ok(());
        }
        if let Some(text) = text {
            self.words[operand] = match array_items(text) {
                Some(items) if ty.is_array => array_literal(&items, base)?.into(),
                _ => literal(text, base)?.into(),
            };
        }
        let is_wall_clock = is_colons || !is_bare;
        let parameter = self.parameter(operand).filter(|_| is_alone).map(|known| {
            if *known == Base::Unknown && (base != Base::Timestamp || is_wall_clock) {
                *known = ty;
            }
            *known
        });
        self.words[name] = match base {
            Base::Bpchar if self.sees(name + 1, &["varying"]) => return Ok(()),
            Base::Json | Base::Jsonb | Base::Name | Base::Bpchar | Base::Uuid => "string".into(),
            Base::Oid => "bigint".into(),
            Base::Float8 if is_colons && is_bare => "double".into(),
            // Drivers write a wall clock so.
            Base::Timestamp if is_colons && is_bare && (text.is_some() || parameter.is_some()) => {
                "timestamp_ntz".into()
            }
            // Without sizes, PostgreSQL's keeps every digit where the engine's would round to a whole number.
            Base::Numeric if is_bare && first.is("numeric") => match text.filter(|_| !ty.is_array) {
                _ if is_colons && parameter.is_some_and(|known| known == Base::Numeric) && !ty.is_array => {
                    self.words[mark] = "".into();
                    "".into()
                }
                Some(text) if let Some(number) = Decimal::parse(text) => {
                    format!("decimal({},{})", number.precision, number.scale).into()
                }
                Some(text) if !text.contains(|c: char| c.is_ascii_digit()) => "double".into(),
                _ => "decimal(38,18)".into(),
            },
            _ => return Ok(()),
        };
        Ok(())
    }
}
