//! From a principal's [`Restriction`] on a table to the scan that enforces it.

mod formula;
mod lookup;
pub(crate) mod sealed;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, lit};
use datafusion::prelude::ident;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::ObjectId;
use vatn_table::{Field, FieldId, Schema};

use crate::scan::{Guarded, Shown, TableScan};
use crate::session::Session;
use crate::session::access::{Cover, Formula, Restriction};
use crate::syntax::Running;
use crate::transaction::OpenTable;

/// The denial for a policy or mask that has failed. Most errors could quote a hidden value, and are left out.
fn unevaluable(what: &str, error: &Error) -> Error {
    let denial = Error::denied(format!("{what} cannot be evaluated, so access is denied"))
        .with_hint("the table's owner can mend it");
    match error.kind() {
        ErrorKind::Cancelled => Error::cancelled(),
        ErrorKind::NotFound | ErrorKind::Denied | ErrorKind::Unauthenticated => {
            denial.because(error.message())
        }
        _ => denial,
    }
}

/// Whether a field inside this one, at any depth, is such.
fn holds(field: &Field, is_such: &dyn Fn(&FieldId) -> bool) -> bool {
    field.ty.children().iter().any(|inner| is_such(&inner.id) || holds(inner, is_such))
}

/// Whether all that is classified in a column comes masked.
fn is_all_masked(column: &Field, Restriction { covers, cleared, .. }: &Restriction) -> bool {
    let has_cleared = || cleared.contains(&column.id) || holds(column, &|id| cleared.contains(id));
    covers.contains_key(&column.id) || holds(column, &|id| covers.contains_key(id)) && !has_cleared()
}

impl Session {
    /// `scan`, of the open table, as the principal may read it.
    pub(crate) async fn under_policies(
        &mut self,
        open: &OpenTable,
        scan: TableScan,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(match self.guarded(open, &scan, None).await? {
            Some(guarded) => Arc::new(guarded),
            None => Arc::new(scan),
        })
    }

    /// `None` unless the principal is restricted on the table. [`Guarded::new`] tells what `secret` is for.
    pub(crate) fn guarded<'a>(
        &'a mut self,
        open: &'a OpenTable,
        scan: &'a TableScan,
        secret: Option<&'a str>,
    ) -> Running<'a, Option<Guarded>> {
        Box::pin(async move {
            let (metadata, schema) = match scan.governed() {
                Some(governed) => (&governed.metadata, &*governed.schema),
                None => (&open.table.metadata, scan.stored_schema()),
            };
            let Some(mut restriction) = self.restriction_on(&open.object, metadata).await? else {
                return Ok(None);
            };
            if let Some(governed) = scan.governed().filter(|_| !restriction.covers.is_empty()) {
                // It may be a classified column under a new name.
                let why = "it is new to the lake, and is closed until the table's owner runs REFRESH TABLE";
                restriction
                    .covers
                    .extend(governed.unknown.iter().map(|id| (*id, Cover::Refusal(why.to_owned()))));
            }
            self.transaction.learnt.is_restricted = true;
            let what = format!("a row policy of {}", open.name);
            let policy = match &restriction.rows {
                Some(any) => self.policy(any, schema, &what).await.map_err(|e| unevaluable(&what, &e))?,
                None => Vec::new(),
            };
            let mut shown = Vec::new();
            for field in &schema.fields {
                shown.push(self.shown(open, schema, field, &restriction).await?);
                if is_all_masked(field, &restriction) {
                    self.transaction.learnt.masked.insert((open.object.id, field.id));
                }
            }
            // A file's name holds partition values, and the others count hidden rows.
            for field in &scan.schema().fields()[shown.len()..] {
                let refusal = self.column_refusal(open, field.name());
                shown.push(Shown::Refused(refusal.because("it tells of rows as they are stored")));
            }
            Ok(Some(Guarded::new(scan.clone(), policy, shown, secret)))
        })
    }

    /// Whether the running statement gets nothing of a column but its mask, which anybody may see.
    pub fn reads_masked(&self, table: ObjectId, column: FieldId) -> bool {
        self.transaction.learnt.masked.contains(&(table, column))
    }

    /// The conditions that a row passes if any of the formulas holds.
    async fn policy(&mut self, any: &[Formula], schema: &Schema, what: &str) -> Result<Vec<Expr>> {
        let mut each = Vec::new();
        for formula in any {
            each.extend(conjunction(self.condition(formula, schema, what).await?));
        }
        let all = split_conjunction_owned(disjunction(each).unwrap_or(lit(false)));
        Ok(all.into_iter().filter(|condition| *condition != lit(true)).collect())
    }

    fn column_refusal(&self, open: &OpenTable, column: &str) -> Error {
        Error::denied(format!("{} may not read the column {column} of {}", self.principal, open.name))
            .with_hint(format!("name the columns that you need; EXPLAIN ACCESS ON {} lists them", open.name))
    }

    async fn shown(
        &mut self,
        open: &OpenTable,
        schema: &Schema,
        column: &Field,
        restriction: &Restriction,
    ) -> Result<Shown> {
        if restriction.granted.as_ref().is_some_and(|granted| !granted.contains(&column.id)) {
            let refusal = self.column_refusal(open, &column.name);
            return Ok(Shown::Refused(refusal.because("SELECT is granted only on other columns")));
        }
        let (mut masked, mut pending) = (None, vec![column]);
        while let Some(field) = pending.pop() {
            let Some(cover) = restriction.covers.get(&field.id) else {
                pending.extend(field.ty.children());
                continue;
            };
            let name = schema.name_of(field.id).unwrap_or_default();
            let what = format!("the mask of {}.{name}", open.name);
            // A struct's own mask may let its fields through, and they may be classified higher.
            let path = schema
                .struct_path(field.id)
                .filter(|_| !holds(field, &|id| restriction.covers.contains_key(id)));
            let whole = ident(&column.name);
            let (value, path) = match (cover, path) {
                (Cover::Refusal(why), _) => {
                    return Ok(Shown::Refused(self.column_refusal(open, &column.name).because(why)));
                }
                (_, None) => {
                    let why = format!("{name} is classified, and its mask cannot be applied there");
                    return Ok(Shown::Refused(self.column_refusal(open, &column.name).because(why)));
                }
                (Cover::Function(mask, function, text), Some(path)) => {
                    let (from, to) = (column.ty.query_type(self.zone())?, self.type_at(column, &path[1..])?);
                    (
                        sealed::applied(
                            mask,
                            &what,
                            (function.clone(), text),
                            (whole.clone(), from),
                            &path[1..],
                            to,
                        ),
                        path,
                    )
                }
                (Cover::Formula(formula), Some(path)) => {
                    let to = self.type_at(column, &path[1..])?;
                    match self.mask(formula, schema, (&name, &to), &what).await {
                        Ok(value) => (value, path),
                        Err(error) => return Ok(Shown::Refused(unevaluable(&what, &error))),
                    }
                }
            };
            masked = Some(match &path[1..] {
                [] => value,
                inside => {
                    let whole = (masked.unwrap_or(whole), column.ty.query_type(self.zone())?);
                    sealed::grafted(&what, whole, inside, (value, self.type_at(column, inside)?))
                }
            });
        }
        Ok(masked.map_or(Shown::Stored, Shown::Masked))
    }

    /// The type in which queries see a field of a column, which `path` leads to through structs.
    fn type_at(&self, column: &Field, path: &[usize]) -> Result<arrow::datatypes::DataType> {
        path.iter().try_fold(column.ty.query_type(self.zone())?, |ty, child| match ty {
            arrow::datatypes::DataType::Struct(fields) => Ok(fields[*child].data_type().clone()),
            _ => Err(Error::internal("a path leads through something other than a struct")),
        })
    }
}
