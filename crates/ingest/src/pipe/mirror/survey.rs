//! Holding what the source has now against what the ledger says.

use std::collections::{BTreeMap, BTreeSet};

use vatn_base::Result;
use vatn_connect::TableName;

use super::columns::is_key;
use super::ledger::{Copying, LOG, Member, RESYNC, Resync, Stale, TABLES, cursor_key, member_key};
use super::run::Run;
use super::settings::Mode;
use super::source::Found;

pub(super) fn by_name(found: &[Found]) -> BTreeMap<&TableName, &Found> {
    found.iter().map(|one| (&one.name, one)).collect()
}

impl Run<'_> {
    /// Why only a new copy can make `member` the table that was found, if that is so.
    pub(super) fn outdated(&self, member: &Member, found: &Found) -> Option<Stale> {
        if found.rules.within(&member.table) != member.rules {
            return Some(Stale { why: "its options have changed".to_owned(), is_asked: true });
        }
        let tracked = found.tracked.as_ref()?;
        let why = if tracked.identity != member.identity {
            "it has been made anew, or has changed in a way that the log does not show".to_owned()
        } else if !is_key(&member.table, &tracked.key) {
            "its key has changed".to_owned()
        } else if tracked.version != member.version {
            self.source.journal().ok()?.outdates(&member.version, &tracked.version)?
        } else {
            return None;
        };
        Some(Stale { why, is_asked: false })
    }

    /// By target, the tables that are new or stale.
    pub(super) fn wanting_copies<'f>(&self, found: &'f [Found]) -> BTreeMap<&'f String, Vec<&'f Found>> {
        let mut wanting = BTreeMap::<_, Vec<_>>::new();
        for one in
            found.iter().filter(|one| self.members.get(&one.name).is_none_or(|own| own.stale.is_some()))
        {
            wanting.entry(&one.rules.target).or_default().push(one);
        }
        wanting
    }

    /// Whether the finished chunks of a copy that an earlier attempt began are still of use.
    fn serves(&self, copy: &Copying, wanted: &[&Found]) -> bool {
        let done = self.ledger.parts(copy).len();
        let is_same = |(member, found): (&Member, &&Found)| {
            let is_unaltered =
                found.tracked.as_ref().is_some_and(|tracked| tracked.version == member.version);
            member.table.name == found.name
                && self.outdated(member, found).is_none()
                && (is_unaltered || done == copy.chunks)
        };
        self.settings.mode == Mode::Cdc
            && (done == copy.chunks || done > 0 && copy.plan.is_some())
            && copy.members.len() == wanted.len()
            && copy.members.iter().zip(wanted).all(is_same)
    }

    /// Forgets tables that have gone, marks those that need a copy, and discards copies that no longer serve.
    pub(super) async fn reconcile(&mut self, found: &[Found]) -> Result<()> {
        let (asked, now): (Resync, _) = (self.ledger.get(RESYNC)?.unwrap_or_default(), by_name(found));
        let is_asked = |name: &TableName| asked.all || asked.tables.contains(name);
        let (mut bindings, is_snapshot) = (self.ledger.bindings()?, self.settings.mode == Mode::Snapshot);
        self.ledger.set_text(RESYNC, None);
        if asked.all {
            self.ledger.set_text(LOG, None);
        }
        for (name, mut member) in self.members.clone() {
            let Some(found) = now.get(&name).filter(|found| found.rules.target == member.rules.target) else {
                self.ledger.set_text(&member_key(&name), None);
                self.ledger.set_text(&cursor_key(&name), None);
                self.members.remove(&name);
                self.warn(format!(
                    "{name} is no longer mirrored into {}, which keeps its rows",
                    member.rules.target
                ));
                continue;
            };
            let stale = match is_asked(&name) || is_snapshot || !bindings.contains_key(&member.rules.target) {
                true => Some(Stale { why: "a new copy was asked for".to_owned(), is_asked: true }),
                false => {
                    self.outdated(&member, found).filter(|stale| stale.is_asked || member.stale.is_none())
                }
            };
            if let Some(stale) = stale {
                if !stale.is_asked {
                    self.warn(format!("{name} is copied again: {}", stale.why));
                }
                member.stale = Some(stale);
                self.set_member(member)?;
            }
        }
        let (targets, before) =
            (found.iter().map(|one| &one.rules.target).collect::<BTreeSet<_>>(), bindings.len());
        bindings.retain(|target, _| targets.contains(target));
        if bindings.len() < before {
            self.ledger.set(TABLES, &bindings)?;
        }
        let (wanting, mut copies) = (self.wanting_copies(found), self.ledger.copies()?);
        copies.retain(|copy| {
            copy.members.iter().any(|member| is_asked(&member.table.name))
                || wanting.get(&copy.target).is_none_or(|wanted| !self.serves(copy, wanted))
        });
        self.discard(&copies).await
    }
}
