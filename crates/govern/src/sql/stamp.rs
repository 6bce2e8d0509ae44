//! Changes to the directory that concern only a few objects: grants on them, and the labels that they inherit.
//!
//! Tools such as dbt make those in many transactions at once. So they get the directory's stamp only as they land,
//! and conflict only with a change that concerns the same objects, or with one that is not of this kind.

use std::collections::{BTreeSet, HashSet};

use vatn_base::{Error, Result};
use vatn_catalog::{Catalog, CommitNumber, Edit, Family, Kind, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{CommitGuard, Landing, Running};

use super::read_to_change;
use crate::authority::{latest, read_at};
use crate::directory::{ADMIN_ID, Directory, Grant, catalog_of, property, stored};
use crate::secret;

/// Grants on dropped objects wait for `RESTORE` to bring those back, until they and the lapsed ones are more than this.
const MOST_DORMANT: usize = 1000;
const GRANTED_ON: [Family; 13] = [
    Family::Namespace,
    Family::Relation,
    Family::Storage,
    Family::Catalog,
    Family::Pipe,
    Family::Volume,
    Family::Job,
    Family::JobGroup,
    Family::Function,
    Family::Endpoint,
    Family::Alert,
    Family::AlertChannel,
    Family::ScalingRule,
];

/// The version of the directory that a statement has read, and the objects for whose sake.
struct Basis {
    version: CommitNumber,
    objects: BTreeSet<ObjectId>,
}

/// Lets the statement change the grants on these objects and their protections, and nothing else in the directory.
pub(crate) async fn change_only(
    session: &mut Session,
    directory: &Directory,
    objects: BTreeSet<ObjectId>,
) -> Result<()> {
    let admin = directory.admin();
    if property(admin, stored::STAMP).is_none() {
        return read_to_change(session).await.map(drop);
    }
    session.check_changeable().await?;
    session.stage_note(Basis { version: admin.version, objects });
    Ok(())
}

fn edited(edit: &Edit) -> Option<&Object> {
    match edit {
        Edit::Create(object) | Edit::Update(object) | Edit::Drop(object) => Some(object),
        Edit::Expect(_) => None,
    }
}

/// Whether all that a change to these objects rests on is the same in both.
fn agree(then: &Directory, now: &Directory, objects: &BTreeSet<ObjectId>) -> bool {
    let grants = |directory: &Directory| -> HashSet<(Grant, i64)> {
        let on_them = directory.grants.iter().filter(|(grant, _)| objects.contains(&grant.on));
        on_them.map(|(grant, record)| (*grant, record.version.0)).collect()
    };
    property(then.admin(), stored::BROAD_STAMP) == property(now.admin(), stored::BROAD_STAMP)
        && objects.iter().all(|id| then.protections.get(id) == now.protections.get(id))
        && grants(then) == grants(now)
}

async fn forget_dormant(landing: &mut Landing, catalog: &Catalog, directory: &Directory) -> Result<()> {
    if directory.grants.len() <= MOST_DORMANT {
        return Ok(());
    }
    let now_ms = landing.lake.ambient().now_ms();
    let named: HashSet<ObjectId> = landing.edits.iter().filter_map(edited).map(|object| object.id).collect();
    let mut living = HashSet::from([ObjectId::ROOT, Object::default_namespace().id]);
    for family in GRANTED_ON {
        living.extend(catalog.of_family(CommitNumber::LATEST, family).await?.iter().map(|object| object.id));
    }
    let mut dormant = Vec::new();
    for (grant, record) in &directory.grants {
        let on = catalog_of(record).unwrap_or(grant.on);
        let is_orphan = grant.privilege.is_some() && !living.contains(&on) && !named.contains(&on);
        if !named.contains(&record.id) && (is_orphan || !directory.holds(grant, now_ms)) {
            dormant.push(record);
        }
    }
    dormant.sort_by_key(|record| std::cmp::Reverse(record.version));
    landing.edits.extend(dormant.into_iter().skip(MOST_DORMANT).cloned().map(Edit::Drop));
    Ok(())
}

pub(crate) struct Stamper;

impl CommitGuard for Stamper {
    fn inspect<'a>(&'a self, landing: &'a mut Landing) -> Running<'a, ()> {
        Box::pin(async move {
            let (mut is_changed, mut is_stamped) = (false, false);
            for object in landing.edits.iter().filter_map(edited) {
                is_changed |= matches!(object.kind, Kind::Grant | Kind::Protection);
                is_stamped |= object.id == ADMIN_ID;
            }
            if !is_changed {
                return Ok(());
            }
            let (bases, lake) = (landing.notes::<Basis>(), landing.lake.clone());
            let (catalog, now) = (lake.create_catalog().await?, latest(&lake).await?);
            if !is_stamped {
                let mut admin = now.admin().clone();
                let version = bases.iter().map(|basis| basis.version).min().unwrap_or(admin.version);
                if version != admin.version {
                    let then = read_at(catalog, version).await?;
                    if !bases.iter().all(|basis| agree(&then, &now, &basis.objects)) {
                        return Err(Error::conflict("another commit changed users, grants or policies"));
                    }
                }
                // If the directory moves on from here, the attempt is lost, and this runs again.
                admin.properties.insert(stored::STAMP.to_owned(), secret::new_id()?);
                landing.edits.push(Edit::Update(admin));
            }
            forget_dormant(landing, catalog, &now).await
        })
    }
}
