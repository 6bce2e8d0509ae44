//! The clauses that change how new rows are laid out: partition fields, the sort order and the key.

use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result};
use vatn_table::evolve::{PartitionTerm, change_partitioning};
use vatn_table::{Schema, SortField, SortOrder, Update};

use super::alter;
use crate::syntax::{Statement, Syntax, TransformOf};
use crate::write::DISTRIBUTION;

pub(super) fn partition_field(
    syntax: &mut Syntax,
    table: Vec<String>,
    drops: bool,
    adds: bool,
) -> Result<Box<dyn Statement>> {
    let term = |TransformOf { transform, column }| PartitionTerm { transform, column };
    let dropped = if drops { Some(term(syntax.transform()?)) } else { None };
    if drops && adds {
        syntax.expect("WITH")?;
    }
    let added = if adds { Some(term(syntax.transform()?)) } else { None };
    let name = if adds && syntax.eat("AS") { Some(syntax.word()?) } else { None };
    alter(table, move |table| {
        let added = added.as_ref().map(|term| (term, name.as_deref()));
        Ok(vec![change_partitioning(&table.metadata, dropped.as_ref(), added)?])
    })
}

/// Each term, with whether it descends and whether its NULLs come first.
fn sort_terms(syntax: &mut Syntax) -> Result<Vec<(TransformOf, bool, bool)>> {
    let enclosed = syntax.eat_token(&Token::LParen);
    let terms = syntax.list(|syntax| {
        let of = syntax.transform()?;
        let descending = syntax.eat_any(&["ASC", "DESC"]) == Some("DESC");
        let nulls = syntax.eat_any(&["NULLS FIRST", "NULLS LAST"]);
        Ok((of, descending, nulls.map_or(!descending, |nulls| nulls == "NULLS FIRST")))
    })?;
    if enclosed {
        syntax.expect_token(&Token::RParen)?;
    }
    Ok(terms)
}

pub(super) fn write_order(syntax: &mut Syntax, table: Vec<String>) -> Result<Box<dyn Statement>> {
    let mut by_partition = syntax.eat("DISTRIBUTED BY PARTITION");
    let (terms, distribution) = match syntax.eat_any(&["ORDERED BY", "LOCALLY ORDERED BY", "UNORDERED"]) {
        Some("ORDERED BY") => (sort_terms(syntax)?, Some("range")),
        Some("LOCALLY ORDERED BY") => (sort_terms(syntax)?, None),
        None if !by_partition => return Err(syntax.expected("ORDERED BY or UNORDERED")),
        _ => (Vec::new(), Some("none")),
    };
    by_partition = by_partition || syntax.eat("DISTRIBUTED BY PARTITION");
    let distribution = if by_partition { Some("hash") } else { distribution };
    alter(table, move |table| {
        let field = |(of, descending, nulls_first): &(TransformOf, bool, bool)| {
            let source = table.metadata.schema().resolve(&of.column)?;
            Ok(SortField::new(source.id, of.transform.clone(), *descending, *nulls_first))
        };
        let order = SortOrder { order_id: 0, fields: terms.iter().map(field).collect::<Result<_>>()? };
        let mode = distribution.map(|mode| (DISTRIBUTION.to_owned(), mode.to_owned()));
        Ok(vec![Update::SetSortOrder(order), Update::SetProperties(mode.into_iter().collect())])
    })
}

fn key_columns(syntax: &mut Syntax) -> Result<Vec<Vec<String>>> {
    if syntax.eat_token(&Token::LParen) {
        let columns = syntax.list(Syntax::name)?;
        return syntax.expect_token(&Token::RParen).map(|()| columns);
    }
    syntax.list(Syntax::name)
}

pub(super) fn set_key(syntax: &mut Syntax, table: Vec<String>) -> Result<Box<dyn Statement>> {
    let columns = key_columns(syntax)?;
    alter(table, move |table| {
        let mut schema =
            Schema { identifier_field_ids: Vec::new(), ..Schema::clone(table.metadata.schema()) };
        for column in &columns {
            let id = schema.resolve(column)?.id;
            if schema.identifier_field_ids.contains(&id) {
                return Err(Error::invalid(format!("the column {} appears twice", column.join("."))));
            }
            schema.identifier_field_ids.push(id);
        }
        Ok(vec![Update::SetSchema(schema)])
    })
}

pub(super) fn drop_key(syntax: &mut Syntax, table: Vec<String>) -> Result<Box<dyn Statement>> {
    let columns = key_columns(syntax)?;
    alter(table, move |table| {
        let mut schema = Schema::clone(table.metadata.schema());
        for column in &columns {
            let id = schema.resolve(column)?.id;
            if !schema.identifier_field_ids.contains(&id) {
                return Err(Error::invalid(format!("{} is not an identifier field", column.join("."))));
            }
            schema.identifier_field_ids.retain(|kept| *kept != id);
        }
        Ok(vec![Update::SetSchema(schema)])
    })
}
