//! Promises that a program has started and not awaited. Their work is a part of its own, and so are their errors.

use std::cell::RefCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use rquickjs::{Ctx, Runtime, Value};
use vatn_base::{Error, Result};

use super::realm::{Realm, thrown};
use super::settings::Limits;

/// The errors lie outside the engine's memory.
const MOST_KEPT: usize = 100;

#[derive(Default)]
struct Uncaught {
    count: usize,
    /// The first ones, each with the hash of its promise's address.
    errors: Vec<(u64, Error)>,
}

pub(super) struct Promises(Rc<RefCell<Uncaught>>);

impl Promises {
    pub(super) fn watch(runtime: &Runtime, limits: Limits) -> Self {
        let uncaught = Rc::new(RefCell::new(Uncaught::default()));
        let own = uncaught.clone();
        let track = move |ctx: Ctx<'_>, promise: Value<'_>, reason: Value<'_>, is_caught: bool| {
            let id = BuildHasherDefault::<DefaultHasher>::default().hash_one(&promise);
            // This may run the program's own code, and so come here again.
            let error = (!is_caught).then(|| thrown(&ctx, limits, &reason));
            let Uncaught { count, errors } = &mut *own.borrow_mut();
            if let Some(error) = error {
                *count += 1;
                errors.push((id, error));
                errors.truncate(MOST_KEPT);
                return;
            }
            *count = count.saturating_sub(1);
            if let Some(at) = errors.iter().rposition(|(known, _)| *known == id) {
                errors.remove(at);
            }
        };
        runtime.set_host_promise_rejection_tracker(Some(Box::new(track)));
        Self(uncaught)
    }

    /// Runs what is left to run, and fails if a promise was rejected and nothing caught that.
    pub(super) fn settle(&self, realm: &Realm<'_>) -> Result<()> {
        if let Err(error) = realm.ctx.drain_jobs() {
            return Err(thrown(&realm.ctx, realm.limits, &realm.caught(error.into_value(&realm.ctx))?));
        }
        let uncaught = self.0.borrow();
        match uncaught.errors.first() {
            _ if uncaught.count == 0 => Ok(()),
            Some((_, error)) => Err(error.clone()),
            None => Err(Error::data("a promise was rejected, and nothing caught that")),
        }
    }
}
