//! `ALTER TABLE … ALTER COLUMN … SET CLASSIFICATION`, and the clauses for masks.

use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_engine::extend::{Rule, Running, Statement, Syntax, Token, boxed};
use vatn_engine::{Outcome, Session};
use vatn_table::{Field, FieldId, Schema, TableMetadata};

use super::{Derivation, Label, Level, Protection, own_table};
use crate::mask::Mask;
use crate::sql::read_to_change;

pub(super) const GRAMMAR: &[Rule] = &[
    ("ALTER TABLE … ALTER COLUMN … SET CLASSIFICATION", Classify::parse),
    ("ALTER TABLE … ALTER COLUMN … DROP CLASSIFICATION", Classify::parse),
    ("ALTER TABLE … ALTER COLUMN … SET MASK", Classify::parse),
    ("ALTER TABLE … ALTER COLUMN … DROP MASK", Classify::parse),
    ("ALTER TABLE … ALTER COLUMN … MASK", Classify::parse),
    ("ALTER TABLE … ALTER … SET CLASSIFICATION", Classify::parse),
    ("ALTER TABLE … ALTER … DROP CLASSIFICATION", Classify::parse),
    ("ALTER TABLE … ALTER … SET MASK", Classify::parse),
    ("ALTER TABLE … ALTER … DROP MASK", Classify::parse),
];

enum Masking {
    Keep,
    Drop,
    BuiltIn(Mask),
    Expression(String),
}

struct Classify {
    table: Vec<String>,
    column: Vec<String>,
    level: Option<Level>,
    mask: Masking,
}

impl Classify {
    fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
        let table = syntax.name()?;
        syntax.eat_any(&["ALTER COLUMN", "ALTER"]);
        let column = syntax.name()?;
        let (level, mut mask) = match syntax.eat_any(&["SET CLASSIFICATION", "DROP CLASSIFICATION"]) {
            Some("SET CLASSIFICATION") => (Some(Level::parse(syntax)?), Masking::Keep),
            Some(_) => (Some(Level::L0), Masking::Drop),
            None => (None, Masking::Keep),
        };
        if syntax.eat("DROP MASK") {
            mask = Masking::Drop;
        } else if syntax.eat_any(&["SET MASK", "MASK"]).is_some() {
            syntax.eat("WITH");
            mask = match Mask::parse(syntax)? {
                Some(built_in) => Masking::BuiltIn(built_in),
                None => Masking::Expression(syntax.text_of_expr()?),
            };
        }
        if syntax.sees_token(0, &Token::Comma) {
            return Err(syntax.unsupported("classifying several columns in one statement"));
        }
        boxed(Self { table, column, level, mask })
    }
}

/// The newest schema that has a field, and that field. A dropped column still has values in old snapshots.
fn newest<'a>(
    metadata: &'a TableMetadata,
    find: impl Fn(&'a Schema) -> Result<&'a Field>,
) -> Result<(&'a Schema, &'a Field)> {
    let mut old = metadata.schemas.iter().rev().filter_map(|schema| Some((&**schema, find(schema).ok()?)));
    find(metadata.schema()).map(|field| (&**metadata.schema(), field)).or_else(|e| old.next().ok_or(e))
}

impl Statement for Classify {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let (name, table) = own_table(session, &self.table).await?;
            let metadata = session.table_of(&table).await?.metadata;
            let id = newest(&metadata, |schema| schema.resolve(&self.column))?.1.id;
            let column = format!("{name}.{}", self.column.join("."));
            let mask = match &self.mask {
                Masking::Keep => None,
                Masking::Drop => Some(None),
                Masking::BuiltIn(mask) => Some(Some(mask.clone())),
                Masking::Expression(sql) => {
                    let formula = session.formula(&table, sql, Some(id)).await;
                    let wrong = |e: Error| Mask::with_names(e, sql).context(format!("cannot mask {column}"));
                    Some(Some(Mask::Expression(formula.map_err(wrong)?)))
                }
            };
            let label = relabel(session, &table, id, self.level, mask).await?;
            let clearance = crate::authority::reader(session.lake(), session.acts_for()).await?.clearance;
            if label.level > clearance {
                session.warn(format!(
                    "{column} is above your own clearance, {clearance}, so it is hidden from you too"
                ));
            } else if label.level == Level::L0 && label.own_mask.is_some() {
                session.warn(format!("{column} is at L0, so its mask hides it from nobody"));
            }
            let mask = label.mask().map(|mask| format!(", masked with {mask}")).unwrap_or_default();
            Ok(Outcome::done(format!("Classified {column} as {}{mask}", label.level)))
        })
    }
}

/// Sets a column's level, and its mask if one is given. The caller has authorized this.
pub(crate) async fn classify(
    session: &mut Session,
    table: &Object,
    column: FieldId,
    level: Level,
    mask: Option<Mask>,
) -> Result<()> {
    relabel(session, table, column, Some(level), mask.map(Some)).await.map(drop)
}

/// Changes what is given of a column's label, and passes the result on to all that is derived from the column.
fn relabel<'a>(
    session: &'a mut Session,
    table: &'a Object,
    column: FieldId,
    level: Option<Level>,
    mut mask: Option<Option<Mask>>,
) -> Running<'a, Label> {
    Box::pin(async move {
        let metadata = session.table_of(table).await?.metadata;
        let missing = || Error::not_found(format!("{} has no such column", table.name));
        let (schema, field) = newest(&metadata, |schema| schema.field(column).ok_or_else(missing))?;
        let name = schema.name_of(column).unwrap_or_default();
        let Some(path) = schema.struct_path(column) else {
            return Err(Error::unsupported(format!(
                "classifying {name}, inside an array or a map, is not supported"
            ))
            .with_hint("classify the array or map"));
        };
        match &mut mask {
            Some(Some(mask)) if !mask.fits(&field.ty) => {
                return Err(Error::invalid(format!("{mask} cannot mask {name}, whose type is {}", field.ty))
                    .with_hint("mask_null fits every type, and an expression must give the column's"));
            }
            Some(Some(Mask::Hash { key_of })) => *key_of = session.owner().await?,
            _ => {}
        }
        let mut protection = Protection::of(&read_to_change(session).await?, table.id);
        let labels = protection.labels_in(&metadata);
        let mut label = Label { name, ..labels.get(&column).cloned().unwrap_or_default() };
        if level.is_some_and(|level| level < label.level) {
            label.waived.extend(label.origins.keys().cloned());
        }
        label.level = level.unwrap_or(label.level);
        if let Some(mask) = mask {
            label.origins.values_mut().filter(|_| mask.is_none()).for_each(|origin| origin.mask = None);
            label.own_mask = mask;
        }
        protection.labels.insert(column, label.clone());
        protection.stage(session, table.id)?;
        // Lineage knows whole columns, and each under the id that it had when it was read.
        let top = &schema.fields[path[0]];
        let namesakes =
            metadata.schemas.iter().filter_map(|old| old.resolve(std::slice::from_ref(&top.name)).ok());
        let mut derivations = Vec::new();
        for id in std::collections::BTreeSet::from_iter(namesakes.map(|field| field.id)) {
            derivations.extend(crate::lineage::derivations_from(session, (table.id, id)).await?);
        }
        // A replacement can give a column another name and id, and old snapshots have its values under the former.
        let (mut formers, mut left) = (std::collections::BTreeSet::new(), vec![(table.id, column)]);
        while let Some(source) = left.pop() {
            for target in crate::lineage::copied_from(session, source).await?.into_iter().flatten() {
                if target.0 == table.id
                    && metadata.schema().field(target.1).is_none()
                    && formers.insert(target)
                {
                    derivations.push(Derivation { source, target, is_copy: true });
                    let further = crate::lineage::derivations_from(session, target).await?;
                    derivations.extend(further.into_iter().filter(|one| one.target.0 != table.id));
                    left.push(target);
                }
            }
        }
        super::inherit::stage(session, &derivations).await?;
        Ok(label)
    })
}
