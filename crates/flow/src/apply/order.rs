//! Putting each definition after those that it names.
//!
//! A column or an alias can share a table's name, so this is a first guess. What still fails for want of
//! another is tried again after it.

use std::collections::{BTreeSet, HashMap};

use vatn_base::fold;

use super::definition::{Definition, Shape, in_full};
use super::form::{self, Means, Scope};
use super::text;

/// The definitions in order, each with the positions of those that it names.
pub(super) fn sorted(mut all: Vec<Definition<'_>>) -> Vec<(Definition<'_>, Vec<usize>)> {
    all.sort_by_cached_key(|own| {
        let depth = match &own.shape {
            Shape::Object { form, path, .. } if form.means == Means::Namespace => path.len(),
            _ => 0,
        };
        (form::rank(own.kind), depth)
    });
    let needs = needs(&all);
    let (mut order, mut is_seen) = (Vec::new(), vec![false; all.len()]);
    for start in 0..all.len() {
        let mut path = vec![(start, needs[start].iter())];
        if std::mem::replace(&mut is_seen[start], true) {
            continue;
        }
        while let Some((own, rest)) = path.last_mut() {
            // Only among things of one kind, or things that queries read, does a name outweigh the kinds' order.
            let is_read = |at: usize| ["function", "view", "materialized view"].contains(&all[at].kind);
            let own = *own;
            let counts = |other: usize| all[other].kind == all[own].kind || is_read(own) && is_read(other);
            match rest.find(|other| !is_seen[**other] && counts(**other)) {
                Some(other) => {
                    is_seen[*other] = true;
                    path.push((*other, needs[*other].iter()));
                }
                None => order.extend(path.pop().map(|(own, _)| own)),
            }
        }
    }
    let mut position = vec![0; all.len()];
    order.iter().enumerate().for_each(|(new, old)| position[*old] = new);
    let placed =
        |old: &usize| (all[*old].clone(), needs[*old].iter().map(|other| position[*other]).collect());
    order.iter().map(placed).collect()
}

fn needs(all: &[Definition<'_>]) -> Vec<BTreeSet<usize>> {
    let folded = |path: &[String]| path.iter().map(|part| fold(part)).collect::<Vec<_>>();
    let mut defined = HashMap::<_, Vec<_>>::new();
    for (at, own) in all.iter().enumerate() {
        if let Shape::Object { form, path, .. } = &own.shape
            && form.scope != Scope::Table
        {
            defined.entry(folded(path)).or_default().push(at);
        }
    }
    let of = |(at, own): (usize, &Definition)| {
        let (namespace, mut needs) = (folded(&own.namespace), BTreeSet::new());
        for name in
            text::names_in(&own.text).into_iter().flat_map(|name| [in_full(name.clone(), &namespace), name])
        {
            // A table's name also names its namespace or catalog, and a column's its table.
            let starts = (1..=name.len()).filter_map(|length| defined.get(&name[..length]));
            needs.extend(starts.flatten().copied().filter(|other| *other != at));
        }
        needs
    };
    all.iter().enumerate().map(of).collect()
}
