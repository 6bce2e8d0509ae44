//! Finding the users' functions that a query calls. As in a view, all in them goes by the caller's rights.

mod definition;
mod kept;

use sqlparser::ast;
use vatn_base::{Error, ErrorKind, Result};
use vatn_catalog::{Family, Kind, Object, ObjectId};
use vatn_dialect::{Routine, Signature};

pub use definition::{Declared, Function, Language, PythonCompiler, Returns, ScriptCompiler, parse_type};
pub use kept::KeptFunction;

use crate::ddl::view::Inside;
use crate::session::{Action, Resource, Session};
use crate::syntax::{Running, spell};
use crate::transaction::TEMPORARY;

pub(crate) type Routines = Vec<(Vec<String>, Routine)>;

fn unusable(name: &str, error: Error) -> Error {
    match error.kind() {
        // A line for each level would bury this one.
        ErrorKind::Limit => error,
        _ => error.context(format!("cannot use the function {name}")),
    }
}

impl Session {
    /// A function with its full name. A temporary one hides another. The caller authorizes its use.
    pub fn find_function<'a>(&'a mut self, name: &'a [String]) -> Running<'a, Option<(String, Object)>> {
        Box::pin(async move {
            if let [bare] = name
                && self.views.sees_temporary()
                && let Some(temporary) = self.transaction.child(TEMPORARY, Family::Function, bare).await?
            {
                return Ok(Some((vatn_base::quote_name(&temporary.name), temporary)));
            }
            match self.find_in_namespace(Family::Function, name).await {
                // Another catalog's namespace has none.
                Err(e) if e.kind() == ErrorKind::Unsupported => Ok(None),
                found => found,
            }
        })
    }

    /// The full name and the object of the function that is there, or else of a new one, and which it is.
    pub fn place_function<'a>(
        &'a mut self,
        name: &'a [String],
        temporary: bool,
    ) -> Running<'a, (String, Object, bool)> {
        Box::pin(async move {
            let (path, parent, last) = self.place_for(name, temporary).await?;
            if !temporary {
                self.find_in_namespace(Family::Function, name).await?;
            }
            let found = self.transaction.child(parent, Family::Function, &last).await?;
            let (exists, id, owner) =
                (found.is_some(), ObjectId(self.lake.ambient().uuid()), self.owner().await?);
            let object = found.unwrap_or_else(|| Object::new(id, Kind::Function, parent, &last, &owner));
            Ok((spell(&[Self::in_lake(&path), &[last]].concat()), object, exists))
        })
    }

    /// Whether a call of this bare name means one of vatn's own functions.
    pub fn is_built_in(&self, name: &str) -> bool {
        vatn_dialect::is_built_in(&self.state, name) || self.has_table_function(&name.to_lowercase())
    }

    /// The functions that the running statement has planned calls of, at any depth, in the versions that it read.
    pub fn functions_called(&self) -> &[Object] {
        &self.transaction.learnt.functions
    }

    /// The function that a query calls by this name, if there is one and the principal may call it.
    async fn callable(&mut self, called: &[String]) -> Result<Option<(String, Object, Function)>> {
        if matches!(called, [bare] if self.has_table_function(&bare.to_lowercase())) {
            return Ok(None);
        }
        let Some((name, object)) = self.find_function(called).await? else { return Ok(None) };
        self.authorize(Action::Execute, Resource::Object(&object)).await?;
        if !self.functions_called().contains(&object) {
            self.transaction.learnt.functions.push(object.clone());
        }
        Function::of(&object).map(|function| Some((name, object, function)))
    }

    /// A name that is no function's is left for the binder to point at.
    pub(super) fn routines_of<'a>(&'a mut self, query: &'a ast::Query) -> Running<'a, Routines> {
        Box::pin(async move {
            let mut routines = Vec::new();
            for called in vatn_dialect::calls(&self.state, query) {
                if let Some((name, object, function)) = self.callable(&called).await? {
                    let routine = self.open_routine(&name, &object, &function).await;
                    routines.push((called, routine.map_err(|e| unusable(&name, e))?));
                }
            }
            Ok(routines)
        })
    }

    async fn open_routine(&mut self, name: &str, object: &Object, function: &Function) -> Result<Routine> {
        if function.language == Language::Python {
            return self.python_routine((name, &object.name), function).await;
        }
        let inside = Inside::enter(self, object, function.namespace.clone(), function.body.as_str().into())?;
        let given = inside.session.sources_of(&*function.as_query()?, &[]).await?;
        inside.session.routine_of((name, &object.name), function, inside.session.zone(), given)
    }

    /// Binds a definition as that of `object`, which must be staged, so that a call of itself is found.
    pub fn check_function<'a>(
        &'a mut self,
        name: &'a str,
        object: &'a Object,
        function: &'a Function,
    ) -> Running<'a, Signature> {
        Box::pin(async move {
            let routine = self.open_routine(name, object, function).await?;
            vatn_dialect::check_routine(&self.state, &routine)
        })
    }
}
