//! The kinds of thing that a file can define.

use vatn_catalog::Family;

/// Where its name is unique.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Lake,
    Namespace,
    /// It is followed by `ON` and a table.
    Table,
}

/// How one that is there becomes what its file says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Means {
    Replace,
    Table,
    Namespace,
    Principal,
    Options,
    Nothing,
}

/// How to learn what the lake has.
#[derive(Debug, Clone, Copy)]
pub(super) enum Look {
    /// From its object.
    Directly,
    ShowCreate,
    /// A query that gives the dotted name and the definition of each.
    Listed(&'static str),
}

#[derive(Debug)]
pub(super) struct Form {
    pub(super) noun: &'static str,
    /// What may follow `CREATE`. The first also follows `DROP` and `ALTER`.
    pub(super) words: &'static [&'static str],
    pub(super) family: Option<Family>,
    pub(super) scope: Scope,
    pub(super) means: Means,
    pub(super) look: Look,
    pub(super) holds_data: bool,
}

const fn form(noun: &'static str, words: &'static [&'static str], family: Family, look: Look) -> Form {
    Form {
        noun,
        words,
        family: Some(family),
        scope: Scope::Lake,
        means: Means::Replace,
        look,
        holds_data: false,
    }
}

const ROLES: &str = "SELECT name, concat('CREATE ROLE ', name, \
    if(clearance = 'L0', '', concat(' CLEARANCE ', clearance))) FROM system.roles";
const USERS: &str = "SELECT name, concat('CREATE USER ', name, if(has_password, ' PASSWORD', ''), \
    if(clearance = 'L0', '', concat(' CLEARANCE ', clearance))) FROM system.users";
const VOLUMES: &str = "SELECT concat(namespace, '.', name), '' FROM system.volumes";
const FUNCTIONS: &str = "SELECT concat(namespace, '.', name), definition FROM system.functions";
const MATERIALIZED: &str = "SELECT concat(namespace, '.', name), definition FROM system.materialized_views";
const CHECKS: &str = "SELECT concat(table_name, '.', check_name), concat_ws(' ', expectation, dimension, on_failure) FROM system.checks";
const POLICIES: &str =
    "SELECT concat(table_name, '.', name), concat_ws(' ', applies_to, condition) FROM system.row_policies";

/// In the order in which they are made, unless one names another.
pub(super) static FORMS: &[Form] = &[
    Form { means: Means::Principal, ..form("role", &["ROLE"], Family::Principal, Look::Listed(ROLES)) },
    Form { means: Means::Principal, ..form("user", &["USER"], Family::Principal, Look::Listed(USERS)) },
    Form { means: Means::Options, ..form("storage", &["STORAGE"], Family::Storage, Look::ShowCreate) },
    Form { means: Means::Options, ..form("catalog", &["CATALOG"], Family::Catalog, Look::ShowCreate) },
    Form {
        means: Means::Namespace,
        holds_data: true,
        ..form("namespace", &["DATABASE", "SCHEMA", "NAMESPACE"], Family::Namespace, Look::Directly)
    },
    Form {
        scope: Scope::Namespace,
        means: Means::Nothing,
        holds_data: true,
        ..form("volume", &["VOLUME", "EXTERNAL VOLUME"], Family::Volume, Look::Listed(VOLUMES))
    },
    Form {
        scope: Scope::Namespace,
        means: Means::Table,
        holds_data: true,
        ..form("table", &["TABLE"], Family::Relation, Look::Directly)
    },
    Form {
        scope: Scope::Namespace,
        ..form("function", &["FUNCTION"], Family::Function, Look::Listed(FUNCTIONS))
    },
    Form { scope: Scope::Namespace, ..form("view", &["VIEW"], Family::Relation, Look::ShowCreate) },
    Form {
        scope: Scope::Namespace,
        holds_data: true,
        ..form("materialized view", &["MATERIALIZED VIEW"], Family::Relation, Look::Listed(MATERIALIZED))
    },
    Form {
        scope: Scope::Table,
        family: None,
        ..form("check", &["CHECK"], Family::Grant, Look::Listed(CHECKS))
    },
    Form {
        scope: Scope::Table,
        family: None,
        ..form("row policy", &["ROW POLICY"], Family::Grant, Look::Listed(POLICIES))
    },
    form("pipe", &["PIPE"], Family::Pipe, Look::ShowCreate),
    form(
        "job group",
        &["JOB GROUP"],
        Family::JobGroup,
        Look::Listed("SELECT name, definition FROM system.job_groups"),
    ),
    form("job", &["JOB"], Family::Job, Look::Listed("SELECT name, definition FROM system.jobs")),
    form(
        "endpoint",
        &["ENDPOINT"],
        Family::Endpoint,
        Look::Listed("SELECT name, definition FROM system.endpoints"),
    ),
    form(
        "alert channel",
        &["ALERT CHANNEL"],
        Family::AlertChannel,
        Look::Listed("SELECT name, definition FROM system.alert_channels"),
    ),
    form("alert", &["ALERT"], Family::Alert, Look::Listed("SELECT name, definition FROM system.alerts")),
    form(
        "scaling rule",
        &["SCALING RULE"],
        Family::ScalingRule,
        Look::Listed("SELECT name, definition FROM system.scaling_rules"),
    ),
];

pub(super) const CLASSIFICATION: &str = "classification";
pub(super) const SETTING: &str = "setting";
pub(super) const TIERING: &str = "tiering rule";
pub(super) const GRANT: &str = "grant";
pub(super) const OWNER: &str = "owner";

/// The place of a kind in the order in which things are made.
pub(super) fn rank(kind: &str) -> usize {
    let nouns = FORMS.iter().map(|form| form.noun).chain([CLASSIFICATION, SETTING, TIERING, GRANT, OWNER]);
    nouns.take_while(|noun| *noun != kind).count()
}

/// Takes the words of a kind, if they come next.
pub(super) fn eat(syntax: &mut vatn_engine::extend::Syntax) -> Option<(&'static Form, &'static str)> {
    let all = FORMS.iter().flat_map(|form| form.words.iter().map(move |words| (form, *words)));
    let (form, words) = all.filter(|(_, words)| syntax.sees(words)).max_by_key(|(_, words)| words.len())?;
    syntax.eat(words);
    Some((form, words))
}
