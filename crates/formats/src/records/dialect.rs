//! What a reject keeps of the file or stream that it came from, so that it can be read again by itself.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use vatn_base::{Error, Result};

use crate::layout::Members;
use crate::options::canonical_name;
use crate::source::Syntax;
use crate::value::{Mark, Order};
use crate::{Folders, Format, ReadOptions};

/// Options that speak of a whole file, and were used up in finding its records.
const OF_FILES: [&str; 5] = ["header", "skip_rows", "compression", "sample_size", "max_expansion"];

pub(crate) struct Dialect {
    pub format: Format,
    /// Those that were given, and what was sniffed in their place.
    options: Map<String, Value>,
    /// The header, and where its spare fields start.
    pub header: Option<(Vec<String>, usize)>,
    /// The encoding of the file that the record was cut from. The record itself is in UTF-8 by now.
    pub file_encoding: Option<String>,
    /// The record was taken out from under `root`.
    pub unwrapped: bool,
    /// When the record was written at the latest.
    pub written: Option<i64>,
    /// The record is JSON that stands for XML, or for a row of a workbook.
    markup: bool,
    cells: bool,
    /// The `key=value` folders that gave the file's rows more columns.
    pub folders: Option<Folders>,
}

impl Dialect {
    pub fn new(format: Format, given: &ReadOptions, syntax: Option<&Syntax>) -> Self {
        let mut dialect = Self {
            format,
            options: Map::new(),
            header: None,
            file_encoding: None,
            unwrapped: false,
            written: None,
            markup: given.markup,
            cells: given.cells,
            folders: None,
        };
        for (name, value) in given.given.iter().filter(|(name, _)| !OF_FILES.contains(name)) {
            match dialect.options.get(*name).and_then(Value::as_str) {
                Some(markers) if *name == "null" => dialect.set(name, &format!("{markers},{value}")),
                _ => dialect.set(name, value),
            }
        }
        match syntax {
            Some(Syntax::Csv(sheet)) => {
                sheet.dialect.options().iter().for_each(|(name, value)| dialect.set(name, value));
                dialect.header = Some((sheet.names.clone(), sheet.spare_from));
            }
            Some(Syntax::Log(grammar)) => {
                grammar.preset().iter().for_each(|preset| dialect.set("preset", preset.name()))
            }
            Some(Syntax::Json) if format == Format::Log => dialect.set("preset", "json"),
            Some(Syntax::Json) | None => {}
        }
        dialect
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.options.insert(name.to_owned(), value.into());
    }

    /// Keeps what the other rows proved of numbers and dates, which one row by itself may leave in doubt.
    pub fn learn(&mut self, members: &Members) {
        fn unanimous<T: PartialEq>(mut all: impl Iterator<Item = T>) -> Option<T> {
            all.next().filter(|first| all.all(|other| other == *first))
        }
        let numbers = members.columns.iter().filter(|column| column.field.data_type().is_numeric());
        if let Some(mark) = unanimous(numbers.filter_map(|column| column.style.mark)) {
            self.options
                .entry("decimal_separator")
                .or_insert(if mark == Mark::Comma { "," } else { "." }.into());
        }
        if let Some(order) = unanimous(members.columns.iter().filter_map(|column| column.style.order)) {
            let pattern = if order == Order::DayFirst { "dd/MM/yyyy" } else { "MM/dd/yyyy" };
            self.options.entry("date_format").or_insert(pattern.into());
        }
    }

    pub fn text(&self) -> Arc<str> {
        let format = match self.format {
            Format::Csv => "csv",
            Format::Log => "log",
            _ => "json",
        };
        let mut object = json!({ "format": format, "options": self.options });
        if let Some((names, spare_from)) = &self.header {
            (object["header"], object["named"]) = (json!(names), json!(spare_from));
        }
        if let Some(encoding) = &self.file_encoding {
            object["file_encoding"] = json!(encoding);
        }
        if self.unwrapped {
            object["unwrapped"] = json!(true);
        }
        if let (Format::Log, Some(written)) = (self.format, self.written) {
            object["written"] = json!(written);
        }
        if self.markup {
            object["markup"] = json!(true);
        }
        if self.cells {
            object["cells"] = json!(true);
        }
        if let Some(folders) = &self.folders {
            object["folders"] = json!(folders.path_of(0));
        }
        object.to_string().into()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let object: Value = serde_json::from_str(text).unwrap_or_default();
        let (Some(format), Some(options)) = (object["format"].as_str(), object["options"].as_object()) else {
            return Err(Error::data(format!("{text:?} is not the dialect of a reject")));
        };
        let name = |name: &Value| name.as_str().unwrap_or_default().to_owned();
        let header = object["header"].as_array().map(|names| {
            (
                names.iter().map(name).collect(),
                object["named"].as_u64().map_or(names.len(), |count| count as usize),
            )
        });
        Ok(Self {
            format: Format::parse(format)?,
            options: options.clone(),
            header,
            file_encoding: object["file_encoding"].as_str().map(str::to_owned),
            unwrapped: object["unwrapped"] == true,
            written: object["written"].as_i64(),
            markup: object["markup"] == true,
            cells: object["cells"] == true,
            folders: object["folders"].as_str().map(|path| Folders::of(vec![path.to_owned()])),
        })
    }

    /// The options to read with. Those in `newer` win, as far as they apply to this record.
    pub fn options_with(&self, newer: &[(String, String)]) -> Result<ReadOptions> {
        let newer: Vec<_> = newer.iter().map(|(name, value)| (canonical_name(name), value.clone())).collect();
        let is_layout = |name: &str| matches!(name, "preset" | "pattern");
        let is_replaced =
            |name: &str| newer.iter().any(|(new, _)| new == name || (is_layout(new) && is_layout(name)));
        let older = self.options.iter().filter(|(name, _)| !is_replaced(name));
        let older = older.map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().to_owned()));
        let was_transcoded = self.file_encoding.as_ref().is_some_and(|encoding| encoding != "UTF-8");
        let applies = |(name, _): &(String, String)| match name.as_str() {
            "root" if self.unwrapped => false,
            "encoding" => !was_transcoded,
            name => !OF_FILES.contains(&name) && ReadOptions::knows(self.format, name),
        };
        let all: Vec<_> = older.chain(newer.iter().cloned()).filter(applies).collect();
        let mut options = ReadOptions::parse(self.format, &all)?;
        (options.markup, options.cells) = (self.markup, self.cells);
        Ok(options)
    }
}
