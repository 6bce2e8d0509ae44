//! The functions that tools call on the catalogs.

use vatn_base::same_name;

use super::Env;
use super::cast::{oid_of, text_of};
use super::datum::Datum;
use super::facts::{Class, DATABASE, quoted};
use crate::postgres::settings;
use crate::postgres::value::{Base, Type};

/// `None` is NULL.
type Body = fn(&mut Env, &[Datum]) -> Option<Datum>;

/// Whether a function whose name does not start with `pg_` is for the catalog even with no table of it.
pub(super) fn is_own(name: &str) -> bool {
    let names = "version current_database current_catalog current_schemas current_setting set_config \
        format_type obj_description col_description to_regclass to_regtype";
    names.split(' ').any(|known| known == name)
}

pub(super) fn needs_definitions(name: &str) -> bool {
    name.ends_with("_description") || name.ends_with("def") || name.ends_with("_size")
}

fn class<'e>(env: &'e Env, arguments: &[Datum]) -> Option<&'e Class> {
    env.facts.class(arguments[0].int()?)
}

fn trim(arguments: &[Datum], start: bool, end: bool) -> Option<Datum> {
    let (mut text, unwanted) = (arguments[0].text()?, arguments.get(1).map_or(Some(" "), Datum::text)?);
    if start {
        text = text.trim_start_matches(|c| unwanted.contains(c));
    }
    if end {
        text = text.trim_end_matches(|c| unwanted.contains(c));
    }
    Some(text.into())
}

fn pretty_size(bytes: i64) -> String {
    let (mut amount, mut units) = (bytes, ["bytes", "kB", "MB", "GB", "TB", "PB"].as_slice());
    while amount >= 10_240 && units.len() > 1 {
        (amount, units) = (amount.saturating_add(512) / 1024, &units[1..]);
    }
    format!("{amount} {}", units[0])
}

/// A function's result, the types of its parameters, with `?` after those that may be left out, and its body.
pub(super) fn find(name: &str) -> Option<(&'static str, &'static str, Body)> {
    Some(match name {
        "version" => ("text", "", |_, _| Some(settings::version().into())),
        "current_database" | "current_catalog" => ("name", "", |_, _| Some(DATABASE.into())),
        "current_schema" => ("name", "", |env, _| Some(env.facts.current.as_str().into())),
        "current_schemas" => ("_name", "bool", |env, a| {
            Some(
                a[0].truth()?
                    .then_some("pg_catalog")
                    .into_iter()
                    .chain([env.facts.current.as_str()])
                    .collect(),
            )
        }),
        "current_user" | "session_user" | "current_role" | "user" => {
            ("name", "", |env, _| Some(env.facts.roles[0].1.as_str().into()))
        }
        "current_setting" => ("text", "text bool?", |env, a| {
            let name = a[0].text()?;
            env.facts
                .settings
                .iter()
                .find(|(known, _)| same_name(known, name))
                .map(|(_, value)| value.as_str().into())
        }),
        "set_config" => ("text", "text text bool", |env, a| {
            env.settings.push((a[0].text()?.to_lowercase(), a[1].text()?.to_owned(), a[2].truth()?));
            Some(a[1].clone())
        }),
        "pg_backend_pid" => ("int4", "", |env, _| Some(i64::from(env.facts.process).into())),
        "pg_postmaster_start_time" => ("text", "", |_, _| None),
        "pg_is_in_recovery" => ("bool", "", |_, _| Some(false.into())),
        "pg_relation_is_publishable" | "pg_is_other_temp_schema" => {
            ("bool", "oid", |_, _| Some(false.into()))
        }
        "pg_advisory_unlock_all" => ("text", "", |_, _| Some("".into())),
        "pg_client_encoding" | "pg_encoding_to_char" => ("name", "int4?", |_, _| Some("UTF8".into())),
        "pg_get_userbyid" => ("name", "oid", |env, a| Some(env.facts.role(a[0].int()?)?.into())),
        "pg_table_is_visible" => ("bool", "oid", |env, a| {
            Some(class(env, a).is_none_or(|class| env.facts.is_visible(class)).into())
        }),
        "pg_type_is_visible" | "pg_function_is_visible" | "pg_collation_is_visible" => {
            ("bool", "oid", |_, _| Some(true.into()))
        }
        // Tools filter their lists with these, and the catalogs hold only what the user may see.
        "has_database_privilege"
        | "has_schema_privilege"
        | "has_table_privilege"
        | "has_any_column_privilege"
        | "has_column_privilege"
        | "pg_has_role" => ("bool", "text text text? text?", |_, _| Some(true.into())),
        "format_type" => ("text", "oid int4", |_, a| {
            let ty = Type::of_oid(a[0].int()?.try_into().ok()?);
            Some(ty.map_or("???".to_owned(), |ty| ty.spelled(a[1].int().unwrap_or(-1) as i32)).into())
        }),
        "to_regclass" => {
            ("regclass", "text", |env, a| oid_of(env, a[0].text()?, Base::Regclass).map(Datum::Int))
        }
        "to_regtype" => {
            ("regtype", "text", |env, a| oid_of(env, a[0].text()?, Base::Regtype).map(Datum::Int))
        }
        "obj_description" | "shobj_description" => {
            ("text", "oid name?", |env, a| match env.facts.namespace(a[0].int()?) {
                Some(namespace) => Some(namespace.comment.as_deref()?.into()),
                None => Some(
                    class(env, a).filter(|it| a[0] == it.oid.into())?.definition.comment.as_deref()?.into(),
                ),
            })
        }
        "col_description" => ("text", "oid int4", |env, a| {
            let index = usize::try_from(a[1].int()?).ok()?.checked_sub(1)?;
            Some(class(env, a)?.definition.columns.get(index)?.doc.as_deref()?.into())
        }),
        "pg_get_expr" => ("text", "text oid bool?", |_, a| Some(a[0].clone())),
        "pg_get_partkeydef" | "pg_get_serial_sequence" => ("text", "text text?", |_, _| None),
        "pg_get_viewdef" => {
            ("text", "regclass bool?", |env, a| Some(class(env, a)?.definition.sql.as_deref()?.into()))
        }
        "pg_get_constraintdef" => ("text", "oid bool?", |env, a| {
            Some(
                format!("PRIMARY KEY ({})", class(env, a)?.key_columns().collect::<Vec<_>>().join(", "))
                    .into(),
            )
        }),
        "pg_get_indexdef" => {
            ("text", "oid int4? bool?", |env, a| match a.get(1).map_or(Some(0), Datum::int)? {
                0 => Some(env.facts.index_definition(class(env, a)?).into()),
                number => Some(class(env, a)?.key_columns().nth(usize::try_from(number).ok()? - 1)?.into()),
            })
        }
        "pg_table_size" | "pg_relation_size" | "pg_total_relation_size" => ("int8", "regclass", |env, a| {
            class(env, a).filter(|it| a[0] == it.oid.into())?.definition.bytes.map(Datum::Int)
        }),
        "pg_database_size" => ("int8", "text", |env, _| {
            Some(
                env.facts
                    .classes
                    .iter()
                    .filter_map(|it| it.definition.bytes)
                    .fold(0, i64::saturating_add)
                    .into(),
            )
        }),
        "pg_size_pretty" => ("text", "int8", |_, a| Some(pretty_size(a[0].int()?).into())),
        "quote_ident" => ("text", "text", |_, a| Some(quoted(a[0].text()?).into())),
        "lower" => ("text", "text", |_, a| Some(a[0].text()?.to_lowercase().into())),
        "upper" => ("text", "text", |_, a| Some(a[0].text()?.to_uppercase().into())),
        "length" | "char_length" => {
            ("int4", "text", |_, a| Some((a[0].text()?.chars().count() as i64).into()))
        }
        "ltrim" => ("text", "text text?", |_, a| trim(a, true, false)),
        "rtrim" => ("text", "text text?", |_, a| trim(a, false, true)),
        "btrim" => ("text", "text text?", |_, a| trim(a, true, true)),
        "strpos" => ("int4", "text text", |_, a| {
            let before = a[0].text()?.split_once(a[1].text()?);
            Some(before.map_or(0, |(before, _)| before.chars().count() as i64 + 1).into())
        }),
        "substr" => ("text", "text int4 int4?", |_, a| {
            let start = a[1].int()?;
            let range = start..start.saturating_add(a.get(2).map_or(Some(i32::MAX.into()), Datum::int)?);
            Some(
                a[0].text()?
                    .chars()
                    .zip(1..)
                    .filter(|(_, at)| range.contains(at))
                    .map(|(c, _)| c)
                    .collect::<String>()
                    .into(),
            )
        }),
        "replace" => ("text", "text text text", |env, a| {
            let (text, old, new) = (a[0].text()?, a[1].text()?, a[2].text()?);
            afford(env, text.matches(old).count() * new.len())?;
            Some(if old.is_empty() { text.into() } else { text.replace(old, new).into() })
        }),
        "array_to_string" => ("text", "_text text", |env, a| {
            afford(env, a[0].items()?.len() * a[1].weight())?;
            let items = a[0].items()?.iter().filter_map(|item| text_of(env, item, Base::Text.into()));
            Some(items.collect::<Vec<_>>().join(a[1].text()?).into())
        }),
        "array_length" | "cardinality" => ("int4", "_text int4?", |_, a| {
            Some(a[0].items()?.len() as i64).filter(|length| *length > 0 || a.len() == 1).map(Datum::Int)
        }),
        _ => return None,
    })
}

/// Asks before making something large. If the answer is no, nothing is left, and the query fails next.
fn afford(env: &mut Env, cost: usize) -> Option<()> {
    env.spend(cost).inspect_err(|_| env.left = 0).ok()
}
