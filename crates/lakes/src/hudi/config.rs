//! `hoodie.properties`: what kind of table it is.

use vatn_base::{Error, ErrorKind, Result};
use vatn_engine::external::Options;
use vatn_storage::{Location, Storage};

use super::{META_FOLDER, not_implemented};

pub(super) const CREATE_SCHEMA: &str = "hoodie.table.create.schema";

pub(super) struct Config {
    properties: Options,
    version: u32,
}

/// Undoes the escapes of Java's properties files.
fn unescape(text: &str) -> String {
    let (mut units, mut letters) = (Vec::new(), text.chars());
    while let Some(mut letter) = letters.next() {
        if letter == '\\' {
            letter = match letters.next() {
                Some('u') => {
                    let digits: String = letters.by_ref().take(4).collect();
                    units.push(u16::from_str_radix(&digits, 16).unwrap_or(0xfffd));
                    continue;
                }
                Some('n') => '\n',
                Some('r') => '\r',
                Some('t') => '\t',
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(letter.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

fn parse(text: &str) -> Options {
    let lines = text.lines().map(str::trim_start).filter(|line| !line.starts_with(['#', '!']));
    let pairs = lines.filter_map(|line| line.split_once(['=', ':']));
    pairs.map(|(key, value)| (unescape(key.trim()), unescape(value.trim()))).collect()
}

impl Config {
    pub(super) async fn read(storage: &Storage, table: &Location) -> Result<Self> {
        let file = table.join(META_FOLDER).join("hoodie.properties");
        let mut failure = None;
        // Hudi changes the file by copying it, deleting it and writing it again.
        for attempt in [file.clone(), table.join(META_FOLDER).join("hoodie.properties.backup"), file.clone()]
        {
            let properties = match storage.read(&attempt).await {
                Err(e) if e.kind() == ErrorKind::NotFound => continue,
                read => parse(&String::from_utf8_lossy(&read?)),
            };
            let version = properties.get("hoodie.table.version").and_then(|text| text.parse::<u32>().ok());
            match version.filter(|_| properties.contains_key("hoodie.table.name")) {
                Some(version) => return Self { properties, version }.checked(),
                None => failure = Some(Error::corrupt(format!("{file} lacks the table's name or version"))),
            }
        }
        Err(failure.unwrap_or_else(|| {
            Error::not_found(format!("there is no Hudi table at {table}"))
                .with_hint("give the folder that holds .hoodie")
        }))
    }

    fn checked(self) -> Result<Self> {
        if ![6, 8, 9].contains(&self.version) {
            let refusal = not_implemented(format!("Hudi's table version {}", self.version))
                .because("vatn reads versions 6, 8 and 9");
            return Err(match self.version < 9 {
                true => refusal.with_hint("upgrade the table with Hudi"),
                false => refusal,
            });
        }
        let known: [(&str, &[&str]); 3] = [
            ("hoodie.table.type", &["COPY_ON_WRITE", "MERGE_ON_READ"]),
            ("hoodie.table.base.file.format", &["PARQUET"]),
            ("hoodie.table.format", &["native"]),
        ];
        for (key, values) in known {
            if let Some(value) =
                self.get(key).filter(|value| !values.iter().any(|it| it.eq_ignore_ascii_case(value)))
            {
                return Err(not_implemented(format!("a Hudi table with {key} = {value}")));
            }
        }
        if let Some(source) = self.get("hoodie.bootstrap.base.path") {
            return Err(not_implemented("a bootstrapped Hudi table")
                .because(format!("its files may hold only keys, for rows that are in {source}")));
        }
        Ok(self)
    }

    /// An empty value is none.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        self.get(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.properties.keys().map(String::as_str)
    }

    /// From version 8 the timeline has a folder of its own and tells when each commit ended, and a log file is named
    /// for the commit that wrote it.
    pub(super) fn has_completion_times(&self) -> bool {
        self.version >= 8
    }

    pub(super) fn has_meta_columns(&self) -> bool {
        !self.is("hoodie.populate.meta.fields", "false")
    }

    pub(super) fn drops_partition_columns(&self) -> bool {
        self.is("hoodie.datasource.write.drop.partition.columns", "true")
    }

    /// The folder inside `parent` that a property names.
    pub(super) fn folder(&self, parent: &Location, key: &str, default: &str) -> Result<Location> {
        let path = self.get(key).unwrap_or(default);
        match path.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            true => Err(Error::corrupt(format!("{key} = {path} names no folder inside {parent}"))),
            false => Ok(parent.join(path)),
        }
    }

    /// All but the first schema, which is long and may be out of date.
    pub(super) fn shown(&self) -> Options {
        let mut properties = self.properties.clone();
        properties.remove(CREATE_SCHEMA);
        properties
    }
}
