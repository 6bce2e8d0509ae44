//! A [`Select`] as SQL. The dialect spells each part, or declines it, and then nothing is written.

use datafusion::scalar::ScalarValue;

use crate::{Column, ColumnRef, Comparison, Condition, JoinKind, Output, Select, SortKey, TableName};

/// What a column is needed for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// `IS NULL` and `count`.
    Presence,
    /// `=`, `<>`, `IN`, joins and `count(DISTINCT …)`.
    Equality,
    /// A key of `GROUP BY`. The same expression is selected, and must decode as the column does.
    Grouping,
    /// `<`, `>` and `ORDER BY`.
    Order,
    /// The argument of `min` and `max`, whose result must decode as the column does.
    Extreme,
    /// The argument of `sum`. The result must be exact, and is decoded as a `DECIMAL(38, s)`.
    Sum,
}

/// How one database spells SQL, and which of it has [vatn's meaning](crate::select). `None` is always safe: vatn
/// then does that part of the work. In every method, `sql` is the column's quoted and qualified name.
pub trait Dialect {
    /// A name in quotes.
    fn name(&self, name: &str) -> String;

    fn table(&self, table: &TableName) -> String {
        format!("{}.{}", self.name(&table.schema), self.name(&table.name))
    }

    /// What to select in order to read the column, if not the column itself.
    fn selected(&self, _column: &Column, sql: &str) -> String {
        sql.to_owned()
    }

    /// An expression that serves the purpose exactly as the column's values would in vatn, such as
    /// `name COLLATE "C"`. It must bind as tightly as a name does. Two operands of one vatn type must compare.
    fn operand(&self, column: &Column, sql: &str, purpose: Purpose) -> Option<String>;

    /// The operand where the other side is a [`literal`](Self::literal), if it can be plainer there.
    fn beside_literal(&self, column: &Column, sql: &str, purpose: Purpose) -> Option<String> {
        self.operand(column, sql, purpose)
    }

    /// The value, spelled to be compared with the column's [`operand`](Self::operand).
    fn literal(&self, column: &Column, value: &ScalarValue) -> Option<String>;

    /// For a column whose operand hides it from its indexes: the value, spelled so that the bare `column = value`
    /// cannot fail, and holds at least wherever the exact comparison does. Both are then sent.
    fn index_literal(&self, _column: &Column, _value: &ScalarValue) -> Option<String> {
        None
    }

    /// The same for `<`, `>` and their like.
    fn index_bound(&self, _column: &Column, _value: &ScalarValue) -> Option<String> {
        None
    }

    /// The same for a join: whether the bare `left = right` may be sent beside the exact comparison.
    fn index_join(&self, _left: &Column, _right: &Column) -> bool {
        false
    }

    /// The whole of a [`Condition::Like`].
    fn like(&self, _column: &Column, _sql: &str, _pattern: &str) -> Option<String> {
        None
    }

    /// What to select for a sum, if not `sum(operand)`. Nothing is then ordered by it.
    fn sum(&self, _operand: &str) -> Option<String> {
        None
    }

    /// An item of `ORDER BY`. `nulls_first` is `None` if there can be no nulls.
    fn sort_key(&self, operand: &str, descending: bool, nulls_first: Option<bool>) -> String {
        let nulls = nulls_first.map_or("", |first| if first { " NULLS FIRST" } else { " NULLS LAST" });
        format!("{operand}{}{nulls}", if descending { " DESC" } else { "" })
    }
}

impl Select {
    /// With no outputs, it selects the constant 1, which the driver does not decode.
    pub fn to_sql(&self, dialect: &dyn Dialect) -> Option<String> {
        Writer { select: self, dialect }.statement()
    }
}

struct Writer<'a> {
    select: &'a Select,
    dialect: &'a dyn Dialect,
}

fn listed<T>(items: &[T], between: &str, spell: impl Fn(&T) -> Option<String>) -> Option<String> {
    Some(items.iter().map(spell).collect::<Option<Vec<_>>>()?.join(between))
}

impl Comparison {
    fn symbol_and_purpose(self) -> (&'static str, Purpose) {
        match self {
            Self::Equal => ("=", Purpose::Equality),
            Self::NotEqual => ("<>", Purpose::Equality),
            Self::Less => ("<", Purpose::Order),
            Self::LessOrEqual => ("<=", Purpose::Order),
            Self::Greater => (">", Purpose::Order),
            Self::GreaterOrEqual => (">=", Purpose::Order),
        }
    }
}

impl Writer<'_> {
    fn statement(&self) -> Option<String> {
        let select = self.select;
        let outputs = listed(&select.outputs, ", ", |output| self.output(*output))?;
        let nothing = if select.group_by.is_some() { "count(*)" } else { "1" };
        let mut sql =
            format!("SELECT {} FROM {}", if outputs.is_empty() { nothing } else { &outputs }, self.table(0));
        let mut filter = select.filter.iter().map(|part| self.condition(part)).collect::<Option<Vec<_>>>()?;
        for (position, join) in select.joins.iter().enumerate() {
            let (table, on) =
                (self.table(position + 1), listed(&join.on, " AND ", |part| self.condition(part))?);
            match join.kind {
                _ if on.is_empty() => return None,
                JoinKind::Inner => sql += &format!(" JOIN {table} ON {on}"),
                JoinKind::Left => sql += &format!(" LEFT JOIN {table} ON {on}"),
                JoinKind::Semi => filter.push(format!("EXISTS (SELECT 1 FROM {table} WHERE {on})")),
                JoinKind::Anti => filter.push(format!("NOT EXISTS (SELECT 1 FROM {table} WHERE {on})")),
            }
        }
        let keys = select.group_by.as_deref().unwrap_or_default();
        let clauses = [
            ("WHERE", filter.join(" AND ")),
            ("GROUP BY", listed(keys, ", ", |key| self.operand(*key, Purpose::Grouping))?),
            ("ORDER BY", listed(&select.order_by, ", ", |key| self.sort_key(key))?),
            ("LIMIT", select.limit.map(|rows| rows.min(i64::MAX as u64).to_string()).unwrap_or_default()),
        ];
        for (keyword, text) in clauses.iter().filter(|(_, text)| !text.is_empty()) {
            sql += &format!(" {keyword} {text}");
        }
        Some(sql)
    }

    /// Whether columns need their table's alias. In `ORDER BY`, a bare name could mean an output.
    fn qualifies(&self) -> bool {
        !self.select.joins.is_empty() || !self.select.order_by.is_empty()
    }

    fn table(&self, position: usize) -> String {
        let name = self.dialect.table(&self.select.table(position).name);
        if self.qualifies() { format!("{name} t{position}") } else { name }
    }

    fn name(&self, at: ColumnRef) -> String {
        let name = self.dialect.name(&self.select.column(at).name);
        if self.qualifies() { format!("t{}.{name}", at.table) } else { name }
    }

    fn operand(&self, at: ColumnRef, purpose: Purpose) -> Option<String> {
        self.dialect.operand(self.select.column(at), &self.name(at), purpose)
    }

    fn output(&self, output: Output) -> Option<String> {
        Some(match output {
            Output::Column(at) if self.select.group_by.is_some() => self.operand(at, Purpose::Grouping)?,
            Output::Column(at) => self.dialect.selected(self.select.column(at), &self.name(at)),
            Output::CountRows => "count(*)".to_owned(),
            Output::Count(at) => format!("count({})", self.operand(at, Purpose::Presence)?),
            Output::CountDistinct(at) => format!("count(DISTINCT {})", self.operand(at, Purpose::Equality)?),
            Output::Min(at) => format!("min({})", self.operand(at, Purpose::Extreme)?),
            Output::Max(at) => format!("max({})", self.operand(at, Purpose::Extreme)?),
            Output::Sum(at) => {
                let operand = self.operand(at, Purpose::Sum)?;
                self.dialect.sum(&operand).unwrap_or_else(|| format!("sum({operand})"))
            }
        })
    }

    fn sort_key(&self, key: &SortKey) -> Option<String> {
        let operand = match key.by {
            Output::Column(at) => {
                let operand = self.operand(at, Purpose::Order)?;
                // Groups can be ordered only by the very expression that made them.
                if self.select.group_by.is_some() && operand != self.operand(at, Purpose::Grouping)? {
                    return None;
                }
                operand
            }
            Output::Min(at) | Output::Max(at)
                if self.operand(at, Purpose::Order) != self.operand(at, Purpose::Extreme) =>
            {
                return None;
            }
            Output::Sum(_) if self.dialect.sum("").is_some() => return None,
            aggregate => self.output(aggregate)?,
        };
        let nulls_first = self.select.result_of(key.by).nullable.then_some(key.nulls_first);
        Some(self.dialect.sort_key(&operand, key.descending, nulls_first))
    }

    /// One of the conditions that must all hold, with its looser form for the indexes if there is one.
    fn condition(&self, condition: &Condition) -> Option<String> {
        let column = |at: &ColumnRef| self.select.column(*at);
        let loose = match condition {
            Condition::Compare(at, Comparison::Equal, value) => self
                .dialect
                .index_literal(column(at), value)
                .map(|value| format!("{} = {value}", self.name(*at))),
            Condition::Compare(at, comparison, value) => self
                .dialect
                .index_bound(column(at), value)
                .map(|value| format!("{} {} {value}", self.name(*at), comparison.symbol_and_purpose().0)),
            Condition::In(at, values) => {
                listed(values, ", ", |value| self.dialect.index_literal(column(at), value))
                    .map(|values| format!("{} IN ({values})", self.name(*at)))
            }
            Condition::CompareColumns(left, Comparison::Equal, right) => self
                .dialect
                .index_join(column(left), column(right))
                .then(|| format!("{} = {}", self.name(*left), self.name(*right))),
            _ => None,
        };
        let exact = self.exact(condition)?;
        Some(
            loose
                .filter(|loose| *loose != exact)
                .map_or(exact.clone(), |loose| format!("{loose} AND {exact}")),
        )
    }

    fn exact(&self, condition: &Condition) -> Option<String> {
        let literal =
            |at: &ColumnRef, value: &ScalarValue| self.dialect.literal(self.select.column(*at), value);
        let compared = |at: &ColumnRef, purpose| {
            self.dialect.beside_literal(self.select.column(*at), &self.name(*at), purpose)
        };
        Some(match condition {
            Condition::Compare(at, comparison, value) => {
                let (symbol, purpose) = comparison.symbol_and_purpose();
                format!("{} {symbol} {}", compared(at, purpose)?, literal(at, value)?)
            }
            Condition::CompareColumns(left, comparison, right) => {
                let (symbol, purpose) = comparison.symbol_and_purpose();
                format!("{} {symbol} {}", self.operand(*left, purpose)?, self.operand(*right, purpose)?)
            }
            Condition::In(at, values) => {
                let values = listed(values, ", ", |value| literal(at, value))?;
                format!("{} IN ({values})", compared(at, Purpose::Equality)?)
            }
            Condition::IsNull(at) => format!("{} IS NULL", self.operand(*at, Purpose::Presence)?),
            Condition::Like(at, pattern) => {
                self.dialect.like(self.select.column(*at), &self.name(*at), pattern)?
            }
            Condition::Not(inner) => match inner.as_ref() {
                Condition::IsNull(at) => format!("{} IS NOT NULL", self.operand(*at, Purpose::Presence)?),
                inner => format!("NOT ({})", self.exact(inner)?),
            },
            Condition::And(parts) => format!("({})", listed(parts, " AND ", |part| self.exact(part))?),
            Condition::Or(parts) => format!("({})", listed(parts, " OR ", |part| self.exact(part))?),
        })
    }
}
