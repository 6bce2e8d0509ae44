//! What a column's values allow it to be.
//!
//! Every value strikes out the readings that it doesn't fit. Evidence from different chunks and
//! files merges, so a wider guess never forgets what a narrower one saw.

use arrow::datatypes::{DataType, TimeUnit};
use vatn_base::{Error, Result};

use super::number::{self, MAX_PRECISION, Mark, Number};
use super::tally::{Tally, Vote};
use super::temporal::{self, Order, Stamp};
use super::{Cell, Customs, Kind, Rules, Style};
use crate::source::Passage;

const BOOLEAN: u8 = 1;
pub(super) const POINT: u8 = 2;
pub(super) const COMMA: u8 = 4;
pub(super) const DAY_FIRST: u8 = 8;
pub(super) const MONTH_FIRST: u8 = 16;
const TIME: u8 = 32;
pub(super) const NUMBER: u8 = POINT | COMMA;
pub(super) const DATE: u8 = DAY_FIRST | MONTH_FIRST;
const ANY: u8 = BOOLEAN | NUMBER | DATE | TIME;

const NAME_THE_MARK: &str = "pass decimal_separator => '.' or decimal_separator => ','";
pub(super) const NAME_THE_ORDER: &str = "pass date_format => 'dd/MM/yyyy' or date_format => 'MM/dd/yyyy'";

/// The room that a column's numbers need.
#[derive(Clone, Copy, Debug, Default)]
struct Digits {
    whole: u32,
    scale: u32,
    fraction: bool,
    beyond_bigint: bool,
    beyond_double: bool,
}

impl Digits {
    fn of(number: &Number) -> Self {
        let whole = number.whole_digits();
        Self {
            whole,
            scale: number.scale,
            fraction: !number.integer,
            beyond_bigint: whole > 18 && number.to_i64().is_none(),
            beyond_double: !number.fits_double(),
        }
    }

    fn merge(&mut self, other: Self) {
        self.whole = self.whole.max(other.whole);
        self.scale = self.scale.max(other.scale);
        self.fraction |= other.fraction;
        self.beyond_bigint |= other.beyond_bigint;
        self.beyond_double |= other.beyond_double;
    }

    fn data_type(&self, not_finite: bool) -> Option<DataType> {
        let whole_numbers = !self.fraction && !not_finite;
        if whole_numbers && !self.beyond_bigint {
            Some(DataType::Int64)
        } else if !whole_numbers && !self.beyond_double {
            Some(DataType::Float64)
        } else {
            let fits = !not_finite && self.whole + self.scale <= MAX_PRECISION;
            fits.then_some(DataType::Decimal128(MAX_PRECISION as u8, self.scale as i8))
        }
    }
}

/// A value that an error can point at.
#[derive(Clone, Debug)]
struct Example {
    place: String,
    text: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Evidence {
    /// The readings that fit all values, leaving out those that fit none.
    readings: u8,
    text: bool,
    not_finite: bool,
    with_point: Digits,
    with_comma: Digits,
    has_time: bool,
    has_offset: bool,
    /// The first value that depends on the decimal mark, or on the order of day and month.
    doubt: Option<Example>,
    tally: Tally,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            readings: ANY,
            text: false,
            not_finite: false,
            with_point: Digits::default(),
            with_comma: Digits::default(),
            has_time: false,
            has_offset: false,
            doubt: None,
            tally: Tally::default(),
        }
    }
}

impl Evidence {
    /// Evidence that nothing can change.
    pub fn of_text() -> Self {
        Self { text: true, ..Self::default() }
    }

    /// The evidence of some CSV fields whose place doesn't matter.
    pub fn of_fields<'a>(fields: impl IntoIterator<Item = &'a str>, rules: &Rules) -> Self {
        let nowhere = Passage { name: "", bytes: &[], first_line: 1, newline: b'\n' };
        let mut evidence = Self::default();
        for text in fields {
            evidence.observe(Cell { text, kind: Kind::Bare, at: 0 }, rules, &nowhere);
        }
        evidence
    }

    /// There are values, and they are all of one type other than text.
    pub fn is_typed(&self) -> bool {
        !self.text && !self.is_silent()
    }

    pub fn is_text(&self) -> bool {
        self.text
    }

    /// No value has said anything about the type.
    pub fn is_silent(&self) -> bool {
        !self.text && self.readings == ANY
    }

    pub fn observe(&mut self, cell: Cell, rules: &Rules, passage: &Passage) {
        let Some(text) = rules.content(cell) else { return };
        if rules.tallies {
            self.tally.observe(cell.kind, text, rules);
        }
        let options = &rules.options;
        let open = self.readings
            & match (cell.kind, options.decimal_mark) {
                (Kind::Number, _) => POINT,
                (Kind::Boolean, _) => BOOLEAN,
                (Kind::String, _) => DATE | TIME,
                (_, Some(Mark::Point)) => !COMMA,
                (_, Some(Mark::Comma)) => !POINT,
                (_, None) => ANY,
            };
        let (mut fits, mut doubtful) = (0, false);
        if open & NUMBER != 0 {
            (fits, doubtful) = self.observe_number(text, open);
        }
        if open & DATE != 0
            && let Some(stamp) = Stamp::parse(text, options)
        {
            fits |= stamp.day_first.map_or(0, |_| DAY_FIRST) | stamp.month_first.map_or(0, |_| MONTH_FIRST);
            doubtful |= stamp.day_first != stamp.month_first;
            self.has_time |= stamp.time.is_some();
            self.has_offset |= stamp.offset.is_some();
        }
        // "3:16" is as likely a score or a verse.
        if open & TIME != 0 && text.len() > 4 && temporal::time_of_day(text).is_some() {
            fits |= TIME;
        }
        if open & BOOLEAN != 0 && (text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")) {
            fits |= BOOLEAN;
        }
        if fits & open != 0 {
            self.readings = fits & open;
            if doubtful && self.doubt.is_none() {
                self.doubt = Some(Example { place: passage.place(cell.at as usize), text: text.to_owned() });
            }
        } else if number::not_finite(text).is_some() {
            self.not_finite = true;
        } else {
            self.text = true;
        }
    }

    fn observe_number(&mut self, text: &str, open: u8) -> (u8, bool) {
        if text.len() <= 15 && number::plain_integer(text.as_bytes()).is_some() {
            let digits = Digits { whole: text.len() as u32, ..Digits::default() };
            self.with_point.merge(digits);
            self.with_comma.merge(digits);
            return (NUMBER, false);
        }
        let mut fits = 0;
        for (reading, mark, digits) in
            [(POINT, Mark::Point, &mut self.with_point), (COMMA, Mark::Comma, &mut self.with_comma)]
        {
            if open & reading != 0
                && let Some(number) = Number::parse(text, Some(mark)).filter(|number| !number.code)
            {
                digits.merge(Digits::of(&number));
                fits |= reading;
            }
        }
        (fits, fits != 0 && self.doubt.is_none() && text.contains(['.', ',']))
    }

    pub fn merge(&mut self, other: &Self) {
        match self.readings & other.readings {
            0 => self.text = true,
            both => self.readings = both,
        }
        self.tally.merge(&other.tally);
        self.text |= other.text;
        self.not_finite |= other.not_finite;
        self.with_point.merge(other.with_point);
        self.with_comma.merge(other.with_comma);
        self.has_time |= other.has_time;
        self.has_offset |= other.has_offset;
        if self.doubt.is_none() {
            self.doubt.clone_from(&other.doubt);
        }
    }

    /// The type that the values suggest, or `None` for text, and how they are spelled.
    pub fn guess(&self, column: &str, customs: &Customs, rules: &Rules) -> Result<(Option<DataType>, Style)> {
        let mut style = Style { guessed: true, ..Style::default() };
        if self.text || self.is_silent() || (self.not_finite && self.readings & NUMBER == 0) {
            return Ok((None, style));
        }
        let data_type = if self.readings & DATE != 0 && !self.not_finite {
            style.order = self.order(column, customs, rules)?;
            Some(match (self.has_offset, self.has_time) {
                (true, _) => {
                    DataType::Timestamp(TimeUnit::Microsecond, Some(rules.zone_name.as_str().into()))
                }
                (false, true) => DataType::Timestamp(TimeUnit::Microsecond, None),
                (false, false) => DataType::Date32,
            })
        } else if self.readings & NUMBER != 0 {
            style.mark = self.mark(column, customs, rules)?;
            style.wary = style.mark.is_none() && customs.semicolons;
            match (style.mark, self.readings & NUMBER) {
                (Some(Mark::Comma), NUMBER | COMMA) => self.with_comma.data_type(self.not_finite),
                // 1.234.567 among decimal points is an address or a version.
                (_, COMMA) if !self.with_comma.fraction || customs.mark() == Some(Mark::Point) => None,
                (_, COMMA) if customs.lenient => None,
                (_, COMMA) => {
                    return Err(self.ambiguous(column, "may be a list or a number with a decimal comma").with_hint(
                        "if commas mark decimals, pass decimal_separator => ','; to keep the text, decimal_separator => '.'",
                    ));
                }
                _ => self.with_point.data_type(self.not_finite),
            }
        } else if self.readings == TIME {
            Some(DataType::Time64(TimeUnit::Microsecond))
        } else {
            Some(DataType::Boolean)
        };
        Ok((data_type, style))
    }

    /// How the values are spelled, given that they are of `data_type`.
    pub fn style(
        &self,
        data_type: &DataType,
        column: &str,
        customs: &Customs,
        rules: &Rules,
    ) -> Result<Style> {
        let mut style = Style::default();
        if data_type.is_numeric() {
            let vote = if rules.options.decimal_mark.is_some() { Vote::Calm } else { self.tally.mark() };
            style.wary = customs.semicolons || matches!(vote, Vote::Tie);
            style.mark = match vote {
                Vote::Calm => self.mark(column, customs, rules)?,
                _ if customs.commas => Some(Mark::Point),
                Vote::Majority(mark) => Some(mark),
                Vote::Tie => {
                    let error =
                        self.ambiguous(column, "stands among as many decimal points as decimal commas");
                    customs.undecided(error.with_hint(NAME_THE_MARK))?
                }
            };
            style.wary &= style.mark.is_none();
        } else if matches!(data_type, DataType::Date32 | DataType::Timestamp(..)) {
            style.order = match (told_order(rules), self.tally.order()) {
                (Some(_), _) | (_, Vote::Calm) => self.order(column, customs, rules)?,
                (_, Vote::Majority(order)) => Some(order),
                (_, Vote::Tie) => {
                    let error = self.ambiguous(column, "stands among dates of which half have the day first");
                    customs.undecided(error.with_hint(NAME_THE_ORDER))?
                }
            };
        }
        Ok(style)
    }

    /// Keeps what the values say of their type when read in `style`, and forgets how they were spelled.
    pub fn settle(&mut self, style: Style, as_text: bool) {
        self.text |= as_text && !self.is_silent();
        let digits = if style.mark == Some(Mark::Comma) { self.with_comma } else { self.with_point };
        (self.with_point, self.with_comma, self.doubt) = (digits, digits, None);
        for both in [NUMBER, DATE] {
            self.readings |= if self.readings & both == 0 { 0 } else { both };
        }
        self.tally.settle(style.mark);
    }

    /// `data_type`, or the promotion of it that the values need.
    pub fn widened(&self, data_type: &DataType, style: Style) -> DataType {
        self.tally.widened(data_type, style.mark)
    }

    fn mark(&self, column: &str, customs: &Customs, rules: &Rules) -> Result<Option<Mark>> {
        if rules.options.decimal_mark.is_some() {
            return Ok(rules.options.decimal_mark);
        }
        Ok(match (self.readings & NUMBER, &self.doubt) {
            (POINT, _) => Some(Mark::Point),
            (COMMA, _) => {
                let likely =
                    self.with_comma.fraction || customs.semicolons || customs.mark() == Some(Mark::Comma);
                (likely && !customs.commas).then_some(Mark::Comma)
            }
            (NUMBER, Some(doubt)) if customs.mark().is_none() => {
                if doubt.text.contains(',') || customs.semicolons {
                    let problem = "is ambiguous: its separator may mark decimals or thousands";
                    return customs.undecided(self.ambiguous(column, problem).with_hint(NAME_THE_MARK));
                }
                // No mark is settled, so a later "1,234" is looked at afresh.
                None
            }
            _ => customs.mark(),
        })
    }

    fn order(&self, column: &str, customs: &Customs, rules: &Rules) -> Result<Option<Order>> {
        let told = told_order(rules);
        match (told, self.readings & DATE) {
            (Some(_), _) => Ok(told),
            (_, DAY_FIRST) => Ok(Some(Order::DayFirst)),
            (_, MONTH_FIRST) => Ok(Some(Order::MonthFirst)),
            (_, DATE) if self.doubt.is_some() && customs.order().is_none() => customs.undecided(
                self.ambiguous(column, "is ambiguous: the day or the month may come first")
                    .with_hint(NAME_THE_ORDER),
            ),
            _ => Ok(customs.order()),
        }
    }

    /// The one reading of numbers or dates that the values prove, if they do. `commas` separate the fields.
    pub(super) fn proof(&self, commas: bool) -> u8 {
        let proves = match self.readings {
            POINT => self.doubt.is_some(),
            COMMA => self.with_comma.fraction && !commas,
            readings => readings == DAY_FIRST || readings == MONTH_FIRST,
        };
        if proves && !self.text { self.readings } else { 0 }
    }

    fn ambiguous(&self, column: &str, problem: &str) -> Error {
        Error::data(match &self.doubt {
            Some(Example { place, text }) => format!("{place}, column {column}: {text:?} {problem}"),
            None => format!("column {column} {problem}"),
        })
    }
}

fn told_order(rules: &Rules) -> Option<Order> {
    let options = &rules.options;
    options.date_format.iter().chain(&options.timestamp_format).find_map(|pattern| pattern.order)
}
