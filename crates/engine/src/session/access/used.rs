//! Noting, for the audit log, what a statement asks to use.

use vatn_base::Error;
use vatn_catalog::{Kind, Used};

use super::{Action, Resource, owner_name};
use crate::session::Session;
use crate::transaction::is_temporary;

/// A listing describes every table. Beyond so many objects, only those that are read or changed are noted.
const MOST_DESCRIBED: usize = 32;
/// And beyond so many, no more paths.
const MOST_PATHS: usize = 256;

/// A path without the parts of a URL that may hold a credential.
fn plain_path(path: &str) -> String {
    let Some((scheme, rest)) = path.split_once("://") else { return path.to_owned() };
    let rest = if scheme.starts_with("http") { rest.split('?').next().unwrap_or(rest) } else { rest };
    let login = rest.rsplit_once('@').filter(|(login, _)| login.contains(':'));
    format!("{scheme}://{}", login.map_or(rest, |(_, place)| place))
}

impl Session {
    pub(super) fn note_use(&self, action: Action, resource: Resource<'_>, refusal: Option<&Error>) {
        self.note_owner();
        let reads = matches!(action, Action::Read | Action::Query);
        let is_written = action.changes_the_lake();
        let (id, name, namespace, is_read) = match resource {
            Resource::Object(object) if !is_temporary(object) => {
                let holder = match object.kind {
                    Kind::Namespace => Some(object),
                    _ => self.transaction.learnt.namespaces.get(&object.parent),
                };
                let namespace = holder.filter(|_| reads || is_written).map(|holder| self.full_name(holder));
                (Some(object.id), self.full_name(object), namespace, reads && object.kind != Kind::Namespace)
            }
            Resource::Path(path) => (None, plain_path(path), None, reads),
            _ => return self.monitor.bill(|bill| bill.refusal = refusal.cloned().or(bill.refusal.take())),
        };
        self.monitor.bill(|bill| {
            bill.refusal = refusal.cloned().or(bill.refusal.take());
            let room = match id {
                Some(_) if is_read || is_written || refusal.is_some() => usize::MAX,
                Some(_) => MOST_DESCRIBED,
                None => MOST_PATHS,
            };
            let count = bill.objects.len();
            match bill.objects.iter_mut().find(|used| used.id == id && (id.is_some() || used.name == name)) {
                Some(used) => {
                    (used.is_read, used.is_written) =
                        (used.is_read || is_read, used.is_written || is_written);
                    used.namespace = used.namespace.take().or(namespace);
                }
                None if count < room => {
                    bill.objects.push(Used { id, name, namespace, is_read, is_written, bytes: 0 })
                }
                None => {}
            }
        });
    }

    /// Events go under the user's key, so that a later user of the same name does not see them.
    pub(crate) fn note_owner(&self) {
        let rights = self.transaction.learnt.rights.as_ref();
        if let Some(own) =
            rights.filter(|rights| vatn_base::same_name(owner_name(&rights.owner), &self.principal))
        {
            self.monitor.bill(|bill| bill.owner = Some(own.owner.clone()));
        }
    }

    /// Notes what the statement's scans are to read, by which its cost is shared out, and the tables that it makes.
    pub(crate) fn note_work(&self, before: &crate::Savepoint) {
        self.note_owner();
        let (planned, made) = (self.transaction.planned_bytes(), self.transaction.relations_since(before));
        for object in &made {
            self.note_use(Action::Create, Resource::Object(object), None);
        }
        self.monitor.bill(|bill| {
            for (id, bytes) in planned {
                bill.objects
                    .iter_mut()
                    .filter(|used| used.id == Some(id))
                    .for_each(|used| used.bytes += bytes);
            }
        });
    }
}
