//! `numeric` and `money` as the unscaled integers of decimals.

use super::builder::Fault;

const POWERS: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

fn fitted(magnitude: i128, is_negative: bool, precision: u8) -> Result<Option<i128>, Fault> {
    match POWERS.get(usize::from(precision)) {
        Some(bound) if magnitude < *bound => Ok(Some(if is_negative { -magnitude } else { magnitude })),
        _ => Err(Fault::Digits),
    }
}

/// From the binary form: digits in base 10,000, the first of which counts 10,000 to the power of `weight`.
/// NaN is `None`.
#[inline]
pub(super) fn from_groups(value: &[u8], precision: u8, scale: u8) -> Result<Option<i128>, Fault> {
    let ([_, weight, sign, shown, groups @ ..], []) = value.as_chunks::<2>() else {
        return Err(Fault::Malformed);
    };
    if sign[0] >= 0xc0 {
        return Ok(None);
    }
    if u16::from_be_bytes(*shown) > scale.into() {
        return Err(Fault::Digits);
    }
    let mut exponent = 4 * i32::from(i16::from_be_bytes(*weight)) + i32::from(scale);
    let mut magnitude = 0_i128;
    for group in groups {
        let group = u16::from_be_bytes(*group);
        let part = match exponent {
            // The digits past the scale are zeros.
            -3..0 => i128::from(group / POWERS[exponent.unsigned_abs() as usize] as u16),
            0..=33 => i128::from(group) * POWERS[exponent as usize],
            34..=38 => i128::from(group).checked_mul(POWERS[exponent as usize]).ok_or(Fault::Digits)?,
            _ => return Err(Fault::Digits),
        };
        magnitude = magnitude.checked_add(part).ok_or(Fault::Digits)?;
        exponent -= 4;
    }
    fitted(magnitude, sign[0] == 0x40, precision)
}

fn push_digit(number: i128, digit: u8) -> Result<i128, Fault> {
    match digit {
        b'0'..=b'9' if number < POWERS[37] => Ok(number * 10 + i128::from(digit - b'0')),
        b'0'..=b'9' => Err(Fault::Digits),
        _ => Err(Fault::Malformed),
    }
}

/// From the text form, rounded as a cast does. NaN and the infinities are `None`.
pub(super) fn from_text(text: &[u8], precision: u8, scale: u8) -> Result<Option<i128>, Fault> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if matches!(digits, b"NaN" | b"Infinity") {
        return Ok(None);
    }
    let (whole, fraction) = match digits.iter().position(|byte| *byte == b'.') {
        Some(point) => (&digits[..point], &digits[point + 1..]),
        None => (digits, &[][..]),
    };
    let kept = fraction.iter().chain(std::iter::repeat(&b'0')).take(scale.into());
    let magnitude = whole.iter().chain(kept).try_fold(0, |number, digit| push_digit(number, *digit))?;
    let rounds_up = fraction.get(usize::from(scale)).is_some_and(|digit| *digit >= b'5');
    fitted(magnitude + i128::from(rounds_up), digits.len() < text.len(), precision)
}

/// From text such as `-$1,234.56`, whose digits are the stored integer.
pub(super) fn from_money(text: &[u8]) -> Result<i128, Fault> {
    let mut digits = text.iter().filter(|byte| byte.is_ascii_digit());
    let magnitude = digits.try_fold(0, |number, digit| push_digit(number, *digit))?;
    Ok(if text.contains(&b'-') { -magnitude } else { magnitude })
}
