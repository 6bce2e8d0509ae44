//! The clauses of `CREATE TABLE` that say how an external table is stored.

use vatn_base::{Error, Result, quote_text};

use super::{HIVE, Options, Placement};
use crate::syntax::Syntax;

const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";
const LAZY_SIMPLE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";

/// Each word after `STORED AS`, with the classes that Hive records for it.
pub(super) const STORED_AS: [(&str, &str, &str); 4] = [
    ("TEXTFILE", TEXT_INPUT, LAZY_SIMPLE),
    (
        "PARQUET",
        "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
        "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
    ),
    ("ORC", "org.apache.hadoop.hive.ql.io.orc.OrcInputFormat", "org.apache.hadoop.hive.ql.io.orc.OrcSerde"),
    (
        "AVRO",
        "org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat",
        "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
    ),
];

/// The parts of `ROW FORMAT DELIMITED`, with the SerDe's properties that they set. Hive misspells the second.
const DELIMITERS: [(&str, &str); 6] = [
    ("FIELDS TERMINATED BY", "field.delim"),
    ("COLLECTION ITEMS TERMINATED BY", "colelction.delim"),
    ("ESCAPED BY", "escape.delim"),
    ("MAP KEYS TERMINATED BY", "mapkey.delim"),
    ("LINES TERMINATED BY", "line.delim"),
    ("NULL DEFINED AS", "serialization.null.format"),
];

#[derive(Debug, Clone, Default)]
pub(crate) struct Clauses {
    /// Whether the statement says `EXTERNAL`.
    is_declared: bool,
    /// A format other than Hive's, after `USING`.
    using: Option<String>,
    options: Options,
    has_row_format: bool,
    /// Whether the statement says `OPTIONS`, which in Spark steer a reader.
    has_reader_options: bool,
    pub(super) has_buckets: bool,
    padded: Vec<String>,
}

impl Clauses {
    pub(crate) fn new(is_declared: bool) -> Self {
        Self { is_declared, ..Self::default() }
    }

    /// `None` for an Iceberg table.
    pub(crate) fn format(&self) -> Option<&str> {
        self.using.as_deref().or(self.is_declared.then_some(HIVE))
    }

    /// Looks at the type of a column, which comes next.
    pub(crate) fn note_type(&mut self, column: &str, syntax: &Syntax) {
        if syntax.sees("CHAR") && !syntax.sees("CHAR VARYING") {
            self.padded.push(column.to_owned());
        }
    }

    /// Takes the next clause, if it is one of these.
    pub(crate) fn parse(&mut self, syntax: &mut Syntax) -> Result<bool> {
        self.has_reader_options |= syntax.sees("OPTIONS");
        if let Some(words) = syntax.eat_any(&["USING DELTA", "USING HUDI"]) {
            self.using = Some(words["USING ".len()..].to_lowercase());
        } else if !self.is_declared {
            return Ok(false);
        } else if syntax.eat("STORED AS INPUTFORMAT") {
            self.options.insert(Placement::INPUT_FORMAT.to_owned(), syntax.text()?);
            syntax.expect("OUTPUTFORMAT")?;
            syntax.text()?;
        } else if let Some(clause) = syntax.eat_any(&["STORED AS", "USING"]) {
            self.stored_as(syntax, clause)?;
        } else if syntax.eat("ROW FORMAT") {
            self.row_format(syntax)?;
        } else if syntax.eat("WITH SERDEPROPERTIES") {
            self.options.extend(syntax.properties()?);
        } else if syntax.eat("CLUSTERED BY") {
            self.buckets(syntax)?;
        } else {
            syntax.refuse(&[
                ("STORED BY", "vatn reads files, and runs none of Hive's storage handlers"),
                ("SKEWED BY", "leave it out: the files in folders below a partition's are read in any case"),
            ])?;
            return Ok(false);
        }
        Ok(true)
    }

    fn stored_as(&mut self, syntax: &mut Syntax, clause: &str) -> Result<()> {
        let Some((_, input, serde)) = STORED_AS.into_iter().find(|(word, ..)| syntax.eat(word)) else {
            let refusal = syntax.unsupported("this format of an external table");
            return Err(match syntax.word()?.to_uppercase() {
                word if word == "ICEBERG" => {
                    refusal.with_hint("to adopt an Iceberg table, CALL system.register_table")
                }
                word => Error::unsupported(format!("{clause} {word} is not supported"))
                    .with_hint("write STORED AS PARQUET, ORC, AVRO or TEXTFILE, or USING delta or hudi"),
            });
        };
        self.options.insert(Placement::INPUT_FORMAT.to_owned(), input.to_owned());
        self.options.entry(Placement::SERDE.to_owned()).or_insert_with(|| serde.to_owned());
        Ok(())
    }

    fn row_format(&mut self, syntax: &mut Syntax) -> Result<()> {
        self.has_row_format = true;
        if syntax.eat("SERDE") {
            self.options.insert(Placement::SERDE.to_owned(), syntax.text()?);
            return Ok(());
        }
        syntax.expect("DELIMITED")?;
        while let Some((_, name)) = DELIMITERS.into_iter().find(|(words, _)| syntax.eat(words)) {
            self.options.insert(name.to_owned(), syntax.text()?);
        }
        Ok(())
    }

    fn buckets(&mut self, syntax: &mut Syntax) -> Result<()> {
        self.has_buckets = true;
        syntax.parenthesized(Syntax::word)?;
        if syntax.eat("SORTED BY") {
            syntax.parenthesized(|syntax| syntax.word().map(|_| syntax.eat_any(&["ASC", "DESC"])))?;
        }
        syntax.expect("INTO")?;
        syntax.integer::<u32>()?;
        syntax.expect("BUCKETS")
    }

    /// How the files are read. As in Hive, they are text unless the statement says otherwise.
    pub(super) fn options(&self) -> Result<Options> {
        let mut options = self.options.clone();
        match &self.using {
            Some(format) if self.has_row_format || self.has_buckets || !options.is_empty() => {
                return Err(Error::invalid(format!(
                    "USING {format} cannot go with STORED AS, ROW FORMAT or CLUSTERED BY"
                )));
            }
            Some(_) => {}
            None if self.has_reader_options => {
                return Err(Error::unsupported("OPTIONS is not supported on a Hive table").with_hint(
                    "for a delimiter write ROW FORMAT DELIMITED FIELDS TERMINATED BY ',', for a header \
                    TBLPROPERTIES ('skip.header.line.count' = '1'), and for Hive's other properties TBLPROPERTIES too",
                ));
            }
            None => {
                if !self.padded.is_empty() {
                    options.insert(Placement::PADDED.to_owned(), self.padded.join(","));
                }
                options.entry(Placement::INPUT_FORMAT.to_owned()).or_insert_with(|| TEXT_INPUT.to_owned());
                options.entry(Placement::SERDE.to_owned()).or_insert_with(|| LAZY_SIMPLE.to_owned());
            }
        }
        Ok(options)
    }
}

/// Hive would take a delimiter's first character and say nothing, which is seldom what was meant.
pub(super) fn check_delimiters(options: &Options) -> Result<()> {
    let is_long = |(name, text): &(&String, &String)| {
        let is_delimiter =
            name.ends_with(".delim") || ["separatorChar", "quoteChar", "escapeChar"].contains(&name.as_str());
        is_delimiter && text.chars().count() > 1 && text.parse::<i8>().is_err()
    };
    options.iter().find(is_long).map_or(Ok(()), |(name, text)| {
        Err(Error::invalid(format!("{name} is {}, which is more than one character", visible(text)))
            .with_hint("write one, or an escape in single quotes such as '\\t' or '\\001'; read_csv takes longer delimiters"))
    })
}

/// Text as a literal, in which Hive's delimiters can be seen.
fn visible(text: &str) -> String {
    let spell = |c: char| if c.is_ascii_control() { format!("\\{:03o}", c as u32) } else { c.to_string() };
    quote_text(text).chars().map(spell).collect()
}

pub(super) fn spell_pairs(pairs: &Options) -> String {
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{} = {}", visible(name), visible(value))).collect();
    format!("(\n  {})", pairs.join(",\n  "))
}

/// The clauses that give a Hive table these options, each after a line break.
pub(super) fn spell(mut options: Options) -> String {
    let [input, serde] =
        [Placement::INPUT_FORMAT, Placement::SERDE].map(|name| options.remove(name).unwrap_or_default());
    let known = STORED_AS.into_iter().find(|(_, class, _)| *class == input);
    let mut text = String::new();
    if !options.is_empty() || known.is_none_or(|(.., usual)| usual != serde) {
        text += &format!("\nROW FORMAT SERDE {}", visible(&serde));
    }
    if !options.is_empty() {
        text += &format!("\nWITH SERDEPROPERTIES {}", spell_pairs(&options));
    }
    text + &match known {
        Some((word, ..)) => format!("\nSTORED AS {word}"),
        None => format!("\nSTORED AS INPUTFORMAT {} OUTPUTFORMAT ''", visible(&input)),
    }
}
