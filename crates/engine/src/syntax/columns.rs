//! Column definitions, types and partition transforms, as DDL spells them.

use sqlparser::ast;
use sqlparser::tokenizer::Token;
use vatn_base::{Error, Result};
use vatn_table::{Field, Transform, Type};

use super::Syntax;

const DEEPEST_TYPE: usize = 32;
const TYPE_NAMES: &str = "BOOLEAN INT BIGINT FLOAT DOUBLE DECIMAL DATE TIME TIMESTAMP TIMESTAMP_NTZ STRING UUID FIXED BINARY ARRAY MAP STRUCT";

#[derive(Debug, Clone)]
pub(crate) struct ColumnDefinition {
    pub(crate) field: Field,
    pub(crate) default: Option<ast::Expr>,
    pub(crate) primary_key: bool,
}

/// A transform of a column that is known by name.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TransformOf {
    pub(crate) transform: Transform,
    pub(crate) column: Vec<String>,
}

impl Syntax<'_> {
    /// What follows a column's name.
    pub(crate) fn column_definition(&mut self, name: String) -> Result<ColumnDefinition> {
        let mut column = ColumnDefinition {
            field: Field::optional(name, self.data_type()?),
            default: None,
            primary_key: false,
        };
        loop {
            match self.eat_any(&["NOT NULL", "NULL", "COMMENT", "DEFAULT", "PRIMARY KEY"]) {
                Some("COMMENT") => column.field.doc = Some(self.text()?),
                // Only as much as binds tighter than a following NOT NULL.
                Some("DEFAULT") => column.default = Some(self.lift(|parser| parser.parse_subexpr(25))?),
                Some("PRIMARY KEY") => {
                    self.eat("NOT ENFORCED");
                    column.primary_key = true;
                }
                Some(nullability) => column.field.required = nullability == "NOT NULL",
                None => break,
            }
        }
        let hint = "an Iceberg column can be NOT NULL or part of the PRIMARY KEY, and have a DEFAULT and a COMMENT; \
            CREATE CHECK adds other rules";
        self.refuse(
            &["UNIQUE", "CHECK", "REFERENCES", "GENERATED", "AUTO_INCREMENT", "COLLATE"]
                .map(|words| (words, hint)),
        )?;
        Ok(column)
    }

    /// A type as `CAST` takes it, which need not be one that a table can store.
    pub fn query_type(&mut self, zone: &str) -> Result<arrow::datatypes::DataType> {
        vatn_dialect::data_type(&self.lift(|parser| parser.parse_data_type())?, zone)
    }

    pub(crate) fn data_type(&mut self) -> Result<Type> {
        self.nested_type(0, &mut false)
    }

    /// `>>` is one token that closes two types. `closed` carries its second half outward.
    fn close_angle(&mut self, closed: &mut bool) -> Result<()> {
        if std::mem::take(closed) || self.eat_token(&Token::Gt) {
            return Ok(());
        }
        *closed = self.eat_token(&Token::ShiftRight);
        if *closed { Ok(()) } else { Err(self.expected(">")) }
    }

    fn nested_type(&mut self, depth: usize, closed: &mut bool) -> Result<Type> {
        let Some(kind) = self.eat_any(&["ARRAY", "MAP", "STRUCT"]) else {
            let ty = self.primitive_type()?;
            // PostgreSQL's spelling of an array.
            if !self.eat_token(&Token::LBracket) {
                return Ok(ty);
            }
            return self.expect_token(&Token::RBracket).map(|()| Type::list(ty));
        };
        if depth >= DEEPEST_TYPE {
            return Err(self.error(format!("a type nests more than {DEEPEST_TYPE} levels deep")));
        }
        self.expect_token(&Token::Lt)?;
        let ty = match kind {
            "ARRAY" => Type::list(self.nested_type(depth + 1, closed)?),
            "MAP" => {
                let key = self.nested_type(depth + 1, closed)?;
                self.expect_token(&Token::Comma)?;
                Type::map(key, self.nested_type(depth + 1, closed)?)
            }
            _ => {
                let mut fields = Vec::new();
                while fields.is_empty() || !*closed && self.eat_token(&Token::Comma) {
                    let name = self.word()?;
                    self.eat_token(&Token::Colon);
                    let mut field = Field::optional(name, self.nested_type(depth + 1, closed)?);
                    field.required = !*closed && self.eat("NOT NULL");
                    field.doc = if !*closed && self.eat("COMMENT") { Some(self.text()?) } else { None };
                    fields.push(field);
                }
                Type::Struct(fields)
            }
        };
        self.close_angle(closed)?;
        if depth == 0 && *closed { Err(self.error("a type has one > too many".to_owned())) } else { Ok(ty) }
    }

    fn primitive_type(&mut self) -> Result<Type> {
        let name = self.peek(0).token.to_string().to_uppercase();
        let at_name = self.unsupported(&format!("the type {name}"));
        self.take("a type", |token| matches!(token, Token::Word(_)).then_some(()))?;
        self.eat_any(&["PRECISION", "VARYING"]);
        let sizes: Vec<i32> =
            if self.sees_token(0, &Token::LParen) { self.parenthesized(Self::integer)? } else { Vec::new() };
        let zone = self.eat_any(&["WITH TIME ZONE", "WITH LOCAL TIME ZONE", "WITHOUT TIME ZONE"]);
        let decimal = |precision: i32, scale: i32| match (1..=38).contains(&precision)
            && (0..=precision).contains(&scale)
        {
            true => Ok(Type::Decimal { precision: precision as u8, scale: scale as u8 }),
            false => Err(Error::invalid(format!("DECIMAL({precision},{scale}) is out of range"))
                .with_hint("the precision is from 1 to 38, and the scale from 0 to the precision")),
        };
        Ok(match (name.as_str(), sizes.as_slice()) {
            (
                "TIMESTAMP" | "TIMESTAMPTZ" | "TIMESTAMP_LTZ" | "TIMESTAMP_NTZ" | "DATETIME",
                [] | [0..=6 | 9],
            ) => {
                let zoned = !matches!(name.as_str(), "TIMESTAMP_NTZ" | "DATETIME")
                    && zone != Some("WITHOUT TIME ZONE");
                Type::Timestamp { zoned, nanos: sizes == [9] }
            }
            ("TIMESTAMP_NS" | "TIMESTAMPTZ_NS", []) => {
                Type::Timestamp { zoned: name == "TIMESTAMPTZ_NS", nanos: true }
            }
            _ if zone.is_some_and(|zone| zone != "WITHOUT TIME ZONE") => {
                return Err(at_name.because("only a TIMESTAMP has a zone"));
            }
            ("BOOLEAN" | "BOOL", []) => Type::Boolean,
            ("INT" | "INTEGER" | "SMALLINT" | "SHORT" | "TINYINT" | "BYTE" | "INT2" | "INT4", []) => {
                Type::Int
            }
            ("BIGINT" | "LONG" | "INT8", []) => Type::Long,
            ("FLOAT" | "REAL" | "FLOAT4", []) | ("FLOAT", [1..=24]) => Type::Float,
            ("DOUBLE" | "FLOAT8", []) | ("FLOAT", [25..=53]) => Type::Double,
            ("DECIMAL" | "DEC" | "NUMERIC", []) => decimal(10, 0)?,
            ("DECIMAL" | "DEC" | "NUMERIC", [precision]) => decimal(*precision, 0)?,
            ("DECIMAL" | "DEC" | "NUMERIC", [precision, scale]) => decimal(*precision, *scale)?,
            ("DATE", []) => Type::Date,
            ("TIME", [] | [0..=6]) => Type::Time,
            ("STRING" | "TEXT", []) | ("VARCHAR" | "CHAR" | "CHARACTER", [] | [_]) => Type::String,
            ("UUID", []) => Type::Uuid,
            ("FIXED", [length @ 1..=1_048_576]) => Type::Fixed(*length),
            ("BINARY" | "VARBINARY" | "BYTEA" | "BLOB", []) => Type::Binary,
            _ if TYPE_NAMES.split(' ').any(|known| known == name) => {
                return Err(at_name.because("its sizes in parentheses are missing or wrong"));
            }
            _ => {
                return Err(at_name
                    .with_hint(format!("the types are {}", TYPE_NAMES.replace(' ', ", ")))
                    .suggest(&name, TYPE_NAMES.split(' ')));
            }
        })
    }

    /// `column`, `days(column)`, or `bucket(8, column)` with its arguments in either order.
    pub(crate) fn transform(&mut self) -> Result<TransformOf> {
        if !self.sees_token(1, &Token::LParen) {
            return Ok(TransformOf { transform: Transform::Identity, column: self.name()? });
        }
        let name = self.peek(0).token.to_string().to_lowercase();
        let at_name = self.unsupported(&format!("the transform {name}"));
        self.word()?;
        let (mut sizes, mut columns) = (Vec::<i32>::new(), Vec::new());
        self.parenthesized(|syntax| match syntax.peek(0).token {
            Token::Word(_) => syntax.name().map(|column| columns.push(column)),
            _ => syntax.integer().map(|size| sizes.push(size)),
        })?;
        let transform = match (name.as_str(), sizes.as_slice(), columns.len()) {
            ("identity", [], 1) => Transform::Identity,
            ("years" | "year", [], 1) => Transform::Year,
            ("months" | "month", [], 1) => Transform::Month,
            ("days" | "day" | "date", [], 1) => Transform::Day,
            ("hours" | "hour" | "date_hour", [], 1) => Transform::Hour,
            ("void", [], 1) => Transform::Void,
            ("bucket", [count @ 1..=i32::MAX], 1) => Transform::Bucket(*count),
            ("truncate", [width @ 1..=i32::MAX], 1) => Transform::Truncate(*width),
            _ => {
                return Err(at_name.because("its name or its arguments are wrong").with_hint(
                    "write years(c), months(c), days(c), hours(c), bucket(N, c) or truncate(N, c), with N above 0",
                ));
            }
        };
        Ok(TransformOf { transform, column: columns.remove(0) })
    }
}
