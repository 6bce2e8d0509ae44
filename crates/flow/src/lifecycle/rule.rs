//! `ALTER TABLE … SET TIERING` and `UNSET TIERING`.
//!
//! The rule is no table property, because maintenance will write where it says: the place must be authorized.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result};
use vatn_catalog::Object;
use vatn_engine::extend::{Action, Resource, Rule, Running, Statement, Syntax, TableEditor, Tier, boxed};
use vatn_engine::{Outcome, Session};
use vatn_storage::Location;
use vatn_table::lifecycle::tier_folder;
use vatn_table::{ScanTask, Table};

use super::Selection;
use super::age::{Age, Clock};

const TIERING: &str = "vatn.tiering";

pub(super) const GRAMMAR: &[Rule] = &[
    ("ALTER TABLE … SET TIERING", parse),
    ("ALTER TABLE … UNSET TIERING", |syntax| {
        let table = syntax.name()?;
        syntax.expect("UNSET TIERING").and_then(|()| boxed(UnsetTiering(table)))
    }),
];

#[derive(Serialize, Deserialize)]
struct Stored {
    after: String,
    tier: usize,
}

pub(crate) struct Tiering {
    /// As it was given.
    pub(super) after: String,
    pub(super) tier: usize,
    /// Where its files go.
    pub(super) folder: Location,
    pub(super) class: Option<&'static str>,
}

impl Tiering {
    pub(crate) fn text_of(table: &Object) -> Option<&String> {
        table.properties.get(TIERING)
    }

    pub(crate) fn of(object: &Object, table: &Table) -> Result<Option<Self>> {
        let Some(text) = Self::text_of(object) else { return Ok(None) };
        let unreadable = || Error::corrupt(format!("cannot read the tiering rule of {}", object.name));
        let Stored { after, tier } = serde_json::from_str(text).map_err(|e| unreadable().because(e))?;
        let folder = table.paths.tiers().get(tier).ok_or_else(unreadable)?.join(&tier_folder(tier));
        let class = Tier::of(object).into_iter().nth(tier).and_then(|tier| tier.class);
        let class = class.map(|class| folder.storage_class(&class)).transpose()?;
        Ok(Some(Self { after, tier, folder, class }))
    }

    /// The files that are due to move. One that vatn may not delete stays, or it would be stored twice.
    pub(crate) fn select(&self, table: &Table, files: &[ScanTask], now_ms: i64) -> Result<Selection> {
        let may_move = |task: &&ScanTask| {
            !task.location.is_within(&self.folder) && table.paths.inside(&task.location).is_some()
        };
        let (clock, age) =
            (Clock::of(&table.metadata)?, Age::parse("the age of a tiering rule", &self.after)?);
        Ok(Selection::of(files.iter().filter(may_move), &clock, age, now_ms))
    }
}

struct SetTiering {
    table: Vec<String>,
    after: String,
    location: Option<String>,
    class: Option<String>,
}

fn parse(syntax: &mut Syntax) -> Result<Box<dyn Statement>> {
    let table = syntax.name()?;
    syntax.expect("SET TIERING")?;
    syntax.expect("AFTER")?;
    let after = syntax.text()?;
    Age::parse("the age of a tiering rule", &after)?;
    let location = syntax.eat("LOCATION").then(|| syntax.text()).transpose()?;
    let class = syntax.eat("STORAGE CLASS").then(|| syntax.text()).transpose()?;
    if location.is_none() && class.is_none() {
        return Err(syntax.expected("LOCATION or STORAGE CLASS"));
    }
    boxed(SetTiering { table, after, location, class })
}

impl SetTiering {
    async fn set(&self, session: &mut Session, editor: &TableEditor) -> Result<()> {
        // It decides where the table's only copy lies.
        session.authorize(Action::Own, Resource::Object(editor.object())).await?;
        Clock::of(&editor.table().metadata)?;
        let (tier, folder) =
            editor.add_tier(session, self.location.as_deref(), self.class.as_deref()).await?;
        let class = self.class.as_deref().map(|class| folder.storage_class(class)).transpose()?;
        // So that wrong keys, or a class that the store lacks, show now and not when the first partition is due.
        let (lake, folder_name) = (session.lake(), tier_folder(tier));
        let probe = folder.join(&format!("{folder_name}/{}.probe", lake.ambient().uuid()));
        lake.storage().clone().in_class(class).write_hint(&probe, Vec::new().into()).await?;
        lake.storage().delete(&probe).await?;
        let stored = serde_json::json!(Stored { after: self.after.clone(), tier });
        editor.note(session, TIERING, Some(stored.to_string()));
        Ok(())
    }
}

impl Statement for SetTiering {
    fn rehearse<'a>(&'a self, session: &'a mut Session) -> Running<'a, ()> {
        Box::pin(async move {
            let editor = TableEditor::open(session, self.table.clone()).await?;
            session.authorize(Action::Own, Resource::Object(editor.object())).await?;
            Clock::of(&editor.table().metadata).map(drop)
        })
    }

    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            session.refuse_in_transaction("SET TIERING")?;
            let editor = TableEditor::open(session, self.table.clone()).await?;
            let set = self.set(session, &editor).await;
            set.map_err(|e| e.context(format!("cannot set the tiering of {}", editor.name())))?;
            Ok(Outcome::done(format!("Altered table {}", editor.name())))
        })
    }
}

struct UnsetTiering(Vec<String>);

impl Statement for UnsetTiering {
    fn run<'a>(&'a self, session: &'a mut Session) -> Running<'a, Outcome> {
        Box::pin(async move {
            let editor = TableEditor::open(session, self.0.clone()).await?;
            session.authorize(Action::Own, Resource::Object(editor.object())).await?;
            if Tiering::text_of(editor.object()).is_none() {
                return Ok(Outcome::done(format!("Nothing to do: {} has no tiering rule", editor.name())));
            }
            editor.note(session, TIERING, None);
            Ok(Outcome::done(format!(
                "Altered table {}; the files that have moved stay where they are",
                editor.name()
            )))
        })
    }
}
