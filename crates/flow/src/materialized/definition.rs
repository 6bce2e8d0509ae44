//! What a user has said of a view, as its table's object holds it.

use serde::{Deserialize, Serialize};
use vatn_base::{Error, Result, quote_name, quote_text};
use vatn_catalog::{Family, Object, ObjectId};
use vatn_engine::Session;
use vatn_engine::extend::{Action, Layout, MATERIALIZED, STATE_TABLE, Syntax, Token, parse_name};

use crate::schedule::Schedule;

const SHORTEST_LAG_MS: i64 = 1_000;
/// Up to so many groups, writing them all anew costs less than finding and deleting some.
const REWRITE_GROUPS: u64 = 10_000;
const OPTIONS: [&str; 3] = ["refresh", "expired_rows", "rewrite_groups"];

/// When a server refreshes it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Trigger {
    #[default]
    OnDemand,
    Schedule {
        cron: String,
        zone: String,
    },
    Lag {
        ms: i64,
    },
}

impl Trigger {
    /// Takes `SCHEDULE` or `TARGET LAG`, if one comes next.
    pub(super) fn parse(syntax: &mut Syntax) -> Result<Option<Self>> {
        let Some(clause) = syntax.eat_any(&["SCHEDULE", "TARGET LAG", "TARGET_LAG"]) else { return Ok(None) };
        syntax.eat_token(&Token::Eq);
        if clause == "SCHEDULE" {
            let cron = syntax.text()?;
            let zone = if syntax.eat("TIME ZONE") { syntax.text()? } else { "UTC".to_owned() };
            Schedule::parse(&cron, &zone)?;
            return Ok(Some(Self::Schedule { cron, zone }));
        }
        Ok(Some(Self::Lag { ms: syntax.span_ms(SHORTEST_LAG_MS)? }))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub(super) struct Definition {
    pub(super) query: String,
    /// In place of the query's own names.
    pub(super) columns: Vec<String>,
    /// Those of the session that defined it, in which its query always runs.
    pub(super) namespace: Vec<String>,
    pub(super) zone: String,
    pub(super) layout: Layout,
    pub(super) trigger: Trigger,
    pub(super) options: std::collections::BTreeMap<String, String>,
    /// The name that it was given, and its statement as it was typed, until either is altered.
    pub(super) typed: Option<(String, String)>,
}

impl Definition {
    pub(super) fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let name = name.to_ascii_lowercase().replace('-', "_");
        if !OPTIONS.contains(&name.as_str()) {
            return Err(Error::invalid(format!("a materialized view has no option {name}"))
                .with_hint(format!("there are {}; the table's own go in TBLPROPERTIES", OPTIONS.join(", ")))
                .suggest(&name, OPTIONS));
        }
        let Some(given) = value else {
            self.options.remove(&name);
            return Ok(());
        };
        let value = given.trim().to_ascii_lowercase();
        let (fits, wanted) = match name.as_str() {
            "refresh" => {
                (["auto", "incremental", "full"].contains(&&*value), "'auto', 'incremental' or 'full'")
            }
            "expired_rows" => (["keep", "drop"].contains(&&*value), "'keep' or 'drop'"),
            _ => (value.parse::<u64>().is_ok(), "a number"),
        };
        if !fits {
            return Err(Error::invalid(format!("the option {name} takes {wanted}, not {given:?}")));
        }
        self.options.insert(name, value);
        Ok(())
    }

    pub(super) fn says(&self, option: &str, value: &str) -> bool {
        self.options.get(option).is_some_and(|own| own == value)
    }

    /// Whether rows that a time to live drops from its tables still count in it.
    pub(super) fn keeps_expired(&self) -> bool {
        !self.says("expired_rows", "drop")
    }

    pub(super) fn rewrite_groups(&self) -> u64 {
        self.options.get("rewrite_groups").and_then(|text| text.parse().ok()).unwrap_or(REWRITE_GROUPS)
    }

    pub(super) fn of(table: &Object) -> Result<Option<Self>> {
        let stored = table.properties.get(MATERIALIZED).map(|json| serde_json::from_str(json));
        stored.transpose().map_err(|e| {
            Error::corrupt(format!("cannot read the definition of the materialized view {}", table.name))
                .because(e)
        })
    }

    /// The statement that defines a view of this full name so.
    pub(super) fn statement(&self, name: &str) -> String {
        if let Some((_, typed)) = self.typed.as_ref().filter(|(own, _)| own == name) {
            return typed.clone();
        }
        let pairs = |pairs: &std::collections::BTreeMap<String, String>| {
            Vec::from_iter(
                pairs.iter().map(|(name, value)| format!("{} = {}", quote_text(name), quote_text(value))),
            )
        };
        let list = |lead: &str, items: Vec<String>| match items.is_empty() {
            true => String::new(),
            false => format!("{lead}({})", items.join(", ")),
        };
        let trigger = match &self.trigger {
            Trigger::OnDemand => String::new(),
            Trigger::Schedule { cron, zone } => {
                format!("\nSCHEDULE {} TIME ZONE {}", quote_text(cron), quote_text(zone))
            }
            Trigger::Lag { ms } => {
                let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1_000, "s")];
                let (size, unit) = units.into_iter().find(|(size, _)| ms % size == 0).unwrap_or((1, "ms"));
                format!("\nTARGET LAG '{}{unit}'", ms / size)
            }
        };
        format!(
            "CREATE MATERIALIZED VIEW {name}{}{}{}{trigger}{}\nAS {}",
            list(" ", self.columns.iter().map(|column| quote_name(column)).collect()),
            list("\nPARTITIONED BY ", self.layout.partition_by.clone()),
            list("\nTBLPROPERTIES ", pairs(&self.layout.properties)),
            list("\nWITH ", pairs(&self.options)),
            self.query,
        )
    }
}

/// The table with a view's running totals, if it has ever had any.
pub(super) fn state_of(view: &Object) -> Option<ObjectId> {
    view.properties.get(STATE_TABLE)?.parse().ok().map(ObjectId)
}

/// A view that a statement has been allowed to use.
pub(super) struct View {
    pub(super) object: Object,
    /// In full, as SQL spells it.
    pub(super) name: String,
    pub(super) definition: Definition,
}

impl View {
    pub(super) async fn open(session: &mut Session, name: &[String], action: Action) -> Result<Self> {
        let (name, object) = session.open_object(Family::Relation, name, action).await?;
        let Some(definition) = Definition::of(&object)? else {
            return Err(Error::invalid(format!(
                "{name} is a {}, not a materialized view",
                object.kind.as_str()
            ))
            .with_hint("SHOW MATERIALIZED VIEWS lists those that exist"));
        };
        Ok(Self { object, name, definition })
    }

    /// A name that leads to it whichever catalog is current.
    pub(super) fn path(&self) -> Result<Vec<String>> {
        let parts = parse_name(&self.name)?;
        let lake = (!parts.first().is_some_and(|first| vatn_base::same_name(first, "lake")))
            .then(|| "lake".to_owned());
        Ok(lake.into_iter().chain(parts).collect())
    }

    pub(super) fn stage_property(&mut self, session: &mut Session, name: &str, value: String) {
        let mut properties = self.object.properties.clone();
        properties.insert(name.to_owned(), value);
        session.stage_properties(&self.object, properties.clone());
        self.object.properties = properties;
    }

    pub(super) fn stage_definition(&mut self, session: &mut Session) -> Result<()> {
        let json = serde_json::to_string(&self.definition);
        let json = json.map_err(|e| Error::internal("cannot store a definition").because(e))?;
        self.stage_property(session, MATERIALIZED, json);
        Ok(())
    }
}
