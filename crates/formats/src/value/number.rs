//! Numbers: quick readers for the plain spelling, and an exact one for all the others.

use std::io::Write;

use lexical_core::FromLexical;

/// The most digits that a DECIMAL holds.
pub(super) const MAX_PRECISION: u32 = 38;
/// Any decimal of this many digits survives a trip through a double.
const DOUBLE_DIGITS: u32 = 15;
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
    1e19, 1e20, 1e21, 1e22,
];

/// The sign before the decimals. The other one may then separate thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Point,
    Comma,
}

#[inline(always)]
fn unsigned(bytes: &[u8]) -> (bool, &[u8]) {
    match bytes {
        [b'-', rest @ ..] => (true, rest),
        _ => (false, bytes),
    }
}

/// Up to 18 digits with no leading zero.
#[inline(always)]
pub(super) fn plain_integer(bytes: &[u8]) -> Option<i64> {
    let (negative, digits) = unsigned(bytes);
    if digits.is_empty() || digits.len() > 18 || (digits[0] == b'0' && digits.len() > 1) {
        return None;
    }
    let mut value = 0;
    for &byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + i64::from(digit);
    }
    Some(if negative { -value } else { value })
}

/// Up to 15 digits around an optional mark: the sign, the digits, and how many are decimals.
#[inline(always)]
fn plain_fraction(bytes: &[u8], mark: u8) -> Option<(bool, i64, usize)> {
    let (negative, digits) = unsigned(bytes);
    match digits {
        [b'0', b'0'..=b'9', ..] => return None,
        [b'0'..=b'9', ..] if digits.len() <= DOUBLE_DIGITS as usize => {}
        _ => return None,
    }
    let (mut value, mut scale) = (0, None);
    for (index, &byte) in digits.iter().enumerate() {
        let digit = byte.wrapping_sub(b'0');
        if digit <= 9 {
            value = value * 10 + i64::from(digit);
        } else if byte == mark && scale.is_none() {
            scale = Some(digits.len() - index - 1);
        } else {
            return None;
        }
    }
    Some((negative, value, scale.unwrap_or(0)))
}

/// Both operands are exact, so the quotient is the nearest double.
#[inline(always)]
pub(super) fn plain_double(bytes: &[u8], mark: u8) -> Option<f64> {
    let (negative, digits, scale) = plain_fraction(bytes, mark)?;
    let value = digits as f64 / POWERS[scale];
    Some(if negative { -value } else { value })
}

#[inline(always)]
pub(super) fn plain_decimal(bytes: &[u8], mark: u8, scale: i8) -> Option<i128> {
    let (negative, digits, written) = plain_fraction(bytes, mark)?;
    let shift = u32::try_from(i32::from(scale) - written as i32).ok()?;
    let value = i128::from(digits) * i128::from(10_i64.checked_pow(shift)?);
    Some(if negative { -value } else { value })
}

/// NaN and the infinities, as programs spell them.
pub(super) fn not_finite(text: &str) -> Option<f64> {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    if word.eq_ignore_ascii_case("nan") {
        Some(f64::NAN)
    } else if word.eq_ignore_ascii_case("inf") || word.eq_ignore_ascii_case("infinity") {
        Some(if text.starts_with('-') { f64::NEG_INFINITY } else { f64::INFINITY })
    } else {
        None
    }
}

/// A number as written: `digits` × 10^`exponent`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Number {
    negative: bool,
    /// Without zeros at either end.
    digits: u128,
    length: u32,
    exponent: i32,
    /// Digits beyond [`MAX_PRECISION`] were left out.
    cut: bool,
    /// The decimals as written, zeros included.
    pub scale: u32,
    /// Written with no decimal mark and no exponent.
    pub integer: bool,
    scientific: bool,
    /// Written like a postcode or a phone number, whose spelling matters.
    pub code: bool,
}

impl Number {
    /// Thousands separators are taken only when `mark` is known.
    pub fn parse(text: &str, mark: Option<Mark>) -> Option<Self> {
        let mut number = Self { integer: true, ..Self::default() };
        let (point, groups) = match mark {
            None => (b'.', None),
            Some(Mark::Point) => (b'.', Some(b',')),
            Some(Mark::Comma) => (b',', Some(b'.')),
        };
        // Without decimals, "(1)", "12-" and "123 456" are more often labels than amounts.
        let mut needs_decimals = false;
        let mut rest = match text.as_bytes() {
            [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] => {
                number.negative = true;
                rest
            }
            [b'(', rest @ .., b')'] | [rest @ .., b'-'] => {
                (number.negative, needs_decimals) = (true, true);
                rest
            }
            [b'+', rest @ ..] | rest => rest,
        };
        let mut zeros = 0;
        let padded = rest.first() == Some(&b'0');
        let mut whole = number.take_digits(&mut rest, &mut zeros);
        if (1..=3).contains(&whole) && !padded {
            let width = match rest {
                [b' ' | b'\'', ..] => 1,
                [byte, ..] if Some(*byte) == groups => 1,
                [0xc2, 0xa0, ..] => 2,
                [0xe2, 0x80, 0xaf | 0x99, ..] => 3,
                _ => 0,
            };
            let separator = &rest[..width];
            needs_decimals |= separator == b" ";
            while width > 0 && rest.starts_with(separator) {
                rest = &rest[width..];
                (number.take_digits(&mut rest, &mut zeros) == 3).then_some(())?;
                whole += 3;
            }
        }
        if rest.first() == Some(&point) {
            rest = &rest[1..];
            number.integer = false;
            number.scale = number.take_digits(&mut rest, &mut zeros);
        }
        if whole + number.scale == 0 || (needs_decimals && number.scale == 0) {
            return None;
        }
        let power = match rest {
            [] => 0,
            [b'e' | b'E', power @ ..] => {
                (number.integer, number.scientific) = (false, true);
                i32::from(str::from_utf8(power).ok()?.parse::<i16>().ok()?)
            }
            _ => return None,
        };
        number.exponent = if number.digits == 0 { 0 } else { zeros as i32 - number.scale as i32 + power };
        number.scale = (number.scale as i32 - power).max(0) as u32;
        number.code = (padded && whole > 1) || (text.starts_with('+') && number.integer && whole > 6);
        Some(number)
    }

    /// Consumes a run of digits. `zeros` counts the places after the last digit that was kept.
    fn take_digits(&mut self, rest: &mut &[u8], zeros: &mut u32) -> u32 {
        let mut count = 0;
        while let [byte @ b'0'..=b'9', tail @ ..] = *rest {
            (*rest, count) = (tail, count + 1);
            if *byte == b'0' {
                *zeros += u32::from(self.digits != 0);
            } else if self.length + *zeros >= MAX_PRECISION {
                (self.cut, *zeros) = (true, *zeros + 1);
            } else {
                for _ in 0..*zeros {
                    self.digits *= 10;
                }
                self.digits = self.digits * 10 + u128::from(byte - b'0');
                (self.length, *zeros) = (self.length + *zeros + 1, 0);
            }
        }
        count
    }

    /// How many digits stand before the decimal mark.
    pub fn whole_digits(&self) -> u32 {
        (self.length as i32 + self.exponent).max(0) as u32
    }

    /// The value × 10^`scale`, if that is a whole number.
    pub fn scaled(&self, scale: i8) -> Option<i128> {
        if self.digits == 0 {
            return Some(0);
        }
        let shift = u32::try_from(self.exponent + i32::from(scale)).ok().filter(|_| !self.cut)?;
        let value = i128::try_from(self.digits).ok()?.checked_mul(10_i128.checked_pow(shift)?)?;
        Some(if self.negative { -value } else { value })
    }

    pub fn to_i64(self) -> Option<i64> {
        self.scaled(0)?.try_into().ok()
    }

    /// The nearest float, which may be infinite.
    pub fn to_float<F: FromLexical>(self) -> Option<F> {
        let mut text = [b'-'; 128];
        let mut end = usize::from(self.negative);
        end += lexical_core::write(self.digits, &mut text[end..]).len();
        text[end] = b'e';
        end += 1 + lexical_core::write(self.exponent, &mut text[end + 1..]).len();
        lexical_core::parse(&text[..end]).ok()
    }

    /// Whether the nearest double gives these digits back.
    pub fn fits_double(&self) -> bool {
        (self.length <= DOUBLE_DIGITS && self.exponent.abs() < 290) || self.to_exact_double().is_some()
    }

    /// Whether the nearest float gives these digits back, or no double would either.
    pub fn fits_float(self) -> bool {
        let mut text = [0; lexical_core::BUFFER_SIZE];
        let float = self.to_float::<f32>().filter(|value| value.is_finite());
        let printed =
            float.and_then(|value| lexical_core::parse::<f64>(lexical_core::write(value, &mut text)).ok());
        let double = self.to_float::<f64>().filter(|value| value.is_finite());
        // A float that was printed as a double has many digits, all of which it keeps.
        double.is_none() || printed == double || float.map(f64::from) == double
    }

    pub fn to_exact_double(self) -> Option<f64> {
        let value = self.to_float::<f64>().filter(|value| value.is_finite() && !self.cut)?;
        let same = |text: &[u8]| {
            let printed = str::from_utf8(text).ok().and_then(|text| Self::parse(text, None));
            printed.is_some_and(|printed| (printed.digits, printed.exponent) == (self.digits, self.exponent))
        };
        let mut text = [0; lexical_core::BUFFER_SIZE];
        if same(lexical_core::write(value, &mut text)) {
            return Some(value);
        }
        // C's "%.17g" and NumPy's "%.18e" print a double with more digits than it needs.
        if self.scientific || (self.exponent < 0 && self.length <= 17) {
            let mut longer = Vec::new();
            write!(longer, "{value:.*e}", self.length.saturating_sub(1) as usize).ok()?;
            return same(&longer).then_some(value);
        }
        None
    }
}
