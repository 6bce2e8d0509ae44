//! What an earlier demo has left in a lake. Nothing is dropped that does not show that the demo made it.

use vatn_base::{Error, Result, quote_text, same_name};

use super::fetch;
use super::tour::{MARK, MATERIALIZED_VIEW, NAMESPACE};
use crate::console::Console;

pub(super) struct Made {
    /// In the demo's namespace, each with the property [`MARK`].
    pub tables: &'static [&'static str],
    /// Each kind, the end of a query for names and their signs, and the names, in an order in which they can be
    /// dropped. The sign is the comment [`MARK`], or for a kind without comments whatever the receipt has noted.
    pub others: &'static [(&'static str, &'static str, &'static [&'static str])],
}

fn taken(what: &str) -> Error {
    Error::already_exists("cannot run the demo in this lake")
        .because(format!("it would replace {what}, which it did not make"))
        .with_hint("give it a lake of its own: vatn --lake demo-lake demo")
}

impl Made {
    /// The kind, name and sign of each that exists.
    async fn present(&self, console: &mut Console) -> Result<Vec<(&'static str, &'static str, String)>> {
        let mut present = Vec::new();
        for &(kind, listing, names) in self.others {
            let rows = fetch(console, &format!("SELECT {listing}")).await?;
            for &wanted in names {
                let found =
                    rows.iter().find(|row| row[0].as_deref().is_some_and(|name| same_name(name, wanted)));
                present.extend(found.map(|row| (kind, wanted, row[1].clone().unwrap_or_default())));
            }
        }
        Ok(present)
    }

    /// Notes the signs of those that exist now, which the demo has just made.
    pub async fn write_receipt(&self, console: &mut Console) -> Result<()> {
        let body = quote_text(&serde_json::json!(self.present(console).await?).to_string());
        fetch(console, &format!("CALL system.save_document('demo', 'receipt', {body})")).await.map(drop)
    }

    /// The statements that drop the others, and those that drop the tables. If these are `needed`, it is an error
    /// that a name is someone else's.
    pub async fn leftovers(&self, console: &mut Console, needed: bool) -> Result<[Vec<String>; 2]> {
        let receipt = "SELECT body FROM system.documents WHERE is_own AND kind = 'demo' AND name = 'receipt'";
        let receipt = fetch(console, receipt).await?.into_iter().flatten().flatten().collect::<String>();
        let noted: Vec<[String; 3]> = serde_json::from_str(&receipt).unwrap_or_default();
        let (mut others, mut tables) = (Vec::new(), Vec::new());
        for (kind, name, sign) in self.present(console).await? {
            if sign == MARK || noted.iter().any(|note| *note == [kind, name, &sign]) {
                let purge = if kind == "volume" { " PURGE" } else { "" };
                others.push(format!("DROP {} IF EXISTS {name}{purge}", kind.to_uppercase()));
            } else if needed {
                return Err(taken(&format!("the {kind} {name}")));
            }
        }
        let listing = format!("SELECT name FROM system.tables WHERE lower(namespace) = '{NAMESPACE}'");
        let existing: Vec<_> = fetch(console, &listing).await?.into_iter().flatten().flatten().collect();
        for &table in self.tables.iter().filter(|table| existing.iter().any(|name| same_name(name, table))) {
            let properties = fetch(console, &format!("SHOW TBLPROPERTIES {NAMESPACE}.{table}")).await?;
            let marked =
                |row: &Vec<_>| matches!(&row[..], [Some(key), Some(value)] if key == MARK && value == "true");
            if properties.iter().any(marked) {
                let kind = if table == MATERIALIZED_VIEW { "MATERIALIZED VIEW" } else { "TABLE" };
                tables.push(format!("DROP {kind} IF EXISTS {NAMESPACE}.{table} PURGE"));
            } else if needed {
                return Err(taken(&format!("{NAMESPACE}.{table}")));
            }
        }
        Ok([others, tables])
    }
}
