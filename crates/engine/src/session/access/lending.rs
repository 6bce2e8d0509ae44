//! Inside an endpoint, its owner's grants stand in for those that the caller lacks.
//!
//! Grants alone are lent. The caller stays who they are, under their own row policies and masks.

use std::collections::BTreeSet;
use std::sync::Arc;

use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::Object;
use vatn_table::FieldId;

use super::{Action, Limits, Principal, Resource, SetAside, Standing, owner_name};
use crate::session::Session;
use crate::syntax::Running;

impl Session {
    /// As [`refusal`](Self::refusal), where `lenders` own the endpoint and each view and function on the way from it
    /// to the object. All must hold the grant, or the owner of a view could make it read whatever the first may.
    pub(super) fn refusal_with_lenders<'a>(
        &'a mut self,
        action: Action,
        object: &'a Object,
        lenders: Vec<String>,
    ) -> Running<'a, Option<Error>> {
        Box::pin(async move {
            for lender in &lenders {
                if !self.lends(lender, action, object).await? {
                    let why = format!("{} cannot lend it through the endpoint", owner_name(lender));
                    return Ok(self
                        .own_refusal(action, Resource::Object(object))
                        .await?
                        .map(|e| e.because(why)));
                }
            }
            if self.transaction.remote(object).is_some() {
                return Ok(None);
            }
            let standing = Standing { selects: true, ..self.standing(object).await? };
            self.transaction.learnt.standings.insert(object.id, standing);
            self.refusal_by_policy(action, object).await
        })
    }

    async fn lends(&mut self, lender: &str, action: Action, object: &Object) -> Result<bool> {
        let rights = match self.rights_of(&Principal::named(owner_name(lender))).await {
            Ok(rights) if rights.owner == lender => rights,
            Err(e) if e.kind() != ErrorKind::Unauthenticated => return Err(e),
            _ => return Ok(false),
        };
        let own = self.read_as(SetAside::of(Arc::new(rights)));
        let hidden = self.hidden_from_holder(action, object).await;
        self.read_as(own);
        Ok(match hidden? {
            None => false,
            Some(hidden) if hidden.is_empty() => true,
            // Nobody lends the sight of a column that is masked for them.
            Some(hidden) => hidden.is_subset(&self.masked_columns(object).await?),
        })
    }

    /// The columns that are masked for the principal, or `None` if it may not do the action on every row and column.
    async fn hidden_from_holder(
        &mut self,
        action: Action,
        object: &Object,
    ) -> Result<Option<BTreeSet<FieldId>>> {
        if self.own_refusal(action, Resource::Object(object)).await?.is_some() {
            return Ok(None);
        }
        if self.transaction.remote(object).is_some() {
            return Ok(Some(BTreeSet::new()));
        }
        match (Limits { masks: false, ..self.limits_on(object).await? }).any() {
            true => Ok(None),
            false => self.masked_columns(object).await.map(Some),
        }
    }

    async fn masked_columns(&mut self, table: &Object) -> Result<BTreeSet<FieldId>> {
        if !self.limits_on(table).await?.masks {
            return Ok(BTreeSet::new());
        }
        let metadata = self.transaction.table(table).await?.metadata;
        Ok(self
            .restriction_on(table, &metadata)
            .await?
            .into_iter()
            .flat_map(|own| own.covers.into_keys())
            .collect())
    }
}
