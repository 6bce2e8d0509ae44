//! What makes a column look personal: the shape of its values, or the words in its name and comment.

use std::net::IpAddr;

use vatn_table::Type;

use crate::mask::Mask;
use crate::policy::Level;

/// A kind of personal data.
pub(super) struct Sign {
    pub(super) name: &'static str,
    pub(super) level: Level,
    /// The first that fits the column's type is proposed.
    masks: &'static [Mask],
    /// Each is a run of whole words, or else Chinese.
    words: &'static [&'static str],
    pub(super) shape: Option<fn(&str) -> bool>,
}

const PARTIAL: Mask = Mask::Partial { first: 1, last: 0 };
const LAST_FOUR: Mask = Mask::Partial { first: 0, last: 4 };

/// The more exact a shape is, the earlier it stands.
pub(super) static SIGNS: [Sign; 12] = [
    Sign {
        name: "id number",
        level: Level(4),
        masks: &[Mask::IdNumber],
        words: &[
            "ssn",
            "social security",
            "national id",
            "id card",
            "idcard",
            "id number",
            "passport",
            "tax id",
            "身份证",
            "证件号",
            "护照",
        ],
        shape: Some(|text| is_resident_id(text) || is_social_security_number(text)),
    },
    Sign {
        name: "bank account",
        level: Level(4),
        masks: &[LAST_FOUR],
        words: &["iban", "bank account", "account number", "银行账"],
        shape: Some(is_iban),
    },
    Sign {
        name: "card number",
        level: Level(4),
        masks: &[LAST_FOUR],
        words: &["card number", "card no", "credit card", "bank card", "银行卡", "卡号"],
        shape: Some(is_card),
    },
    Sign {
        name: "e-mail address",
        level: Level(3),
        masks: &[Mask::Email],
        words: &["email", "e mail", "邮箱", "电子邮件"],
        shape: Some(is_email),
    },
    Sign {
        name: "IP address",
        level: Level(2),
        masks: &[],
        words: &["ip", "ip address", "ip地址"],
        shape: Some(|text| text.parse::<IpAddr>().is_ok()),
    },
    Sign {
        name: "phone number",
        level: Level(3),
        masks: &[Mask::Phone],
        words: &["phone", "mobile", "telephone", "tel", "msisdn", "手机", "电话"],
        shape: Some(is_phone),
    },
    Sign {
        name: "password",
        level: Level(5),
        masks: &[],
        words: &["password", "passwd", "pwd", "secret", "api key", "密码"],
        shape: None,
    },
    Sign {
        name: "date of birth",
        level: Level(3),
        masks: &[Mask::Date { month: false }],
        words: &["birth", "birthday", "birthdate", "dob", "生日", "出生"],
        shape: None,
    },
    Sign {
        name: "person's name",
        level: Level(3),
        masks: &[PARTIAL],
        words: &[
            "first name",
            "last name",
            "full name",
            "given name",
            "family name",
            "real name",
            "firstname",
            "lastname",
            "fullname",
            "surname",
            "customer name",
            "contact name",
            "employee name",
            "patient name",
            "driver name",
            "rider name",
            "姓名",
        ],
        shape: None,
    },
    Sign {
        name: "address",
        level: Level(3),
        masks: &[],
        words: &["address", "street", "addr", "地址", "住址"],
        shape: None,
    },
    Sign {
        name: "place",
        level: Level(2),
        masks: &[],
        words: &["latitude", "longitude", "lat", "lng", "lon", "经度", "纬度"],
        shape: None,
    },
    Sign {
        name: "income",
        level: Level(4),
        masks: &[],
        words: &["salary", "wage", "工资", "薪资"],
        shape: None,
    },
];

/// A column whose name ends so says something about the data, and is not the data.
const NOT_THE_THING: [&str; 10] =
    ["count", "type", "kind", "flag", "verified", "model", "brand", "status", "at", "length"];

/// `riderPhone2` is ` rider phone 2 `.
fn words_of(name: &str) -> String {
    let (mut words, mut last) = (String::from(" "), ' ');
    for next in name.chars() {
        if last.is_lowercase() && next.is_uppercase() || last.is_ascii_digit() != next.is_ascii_digit() {
            words.push(' ');
        }
        words.extend(if next.is_alphanumeric() { next } else { ' ' }.to_lowercase());
        last = next;
    }
    format!(" {} ", Vec::from_iter(words.split_whitespace()).join(" "))
}

impl Sign {
    pub(super) fn is_named_in(&self, name: &str) -> bool {
        let words = words_of(name);
        let has = |word: &&str| {
            if word.is_ascii() { words.contains(&format!(" {word} ")) } else { words.contains(word) }
        };
        self.words.iter().any(has) && !NOT_THE_THING.iter().any(|last| words.ends_with(&format!(" {last} ")))
    }

    pub(super) fn mask_for(&self, ty: &Type) -> Mask {
        self.masks.iter().find(|mask| mask.fits(ty)).cloned().unwrap_or(Mask::Null)
    }
}

/// The digits of a text that has nothing else but these marks.
fn digits(text: &str, marks: &str) -> Option<Vec<u32>> {
    text.chars().filter(|mark| !marks.contains(*mark)).map(|digit| digit.to_digit(10)).collect()
}

fn is_email(text: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || c == '-');
    text.split_once('@').is_some_and(|(user, host)| {
        !user.is_empty()
            && !user.contains([' ', '/', ':'])
            && host.contains('.')
            && host.split('.').all(is_label)
    })
}

/// A Chinese mobile number, one with its country's code, or one in the North American form.
fn is_phone(text: &str) -> bool {
    let Some(all) = digits(text.strip_prefix('+').unwrap_or(text), " -().") else { return false };
    let groups: Vec<_> =
        text.split(|c: char| !c.is_ascii_digit()).map(str::len).filter(|length| *length > 0).collect();
    match all[..] {
        [1..=9, ..] if text.starts_with('+') => {
            (8..=15).contains(&all.len()) && text.matches('.').count() != 1
        }
        [1, 3..=9, ..] if all.len() == 11 && !text.contains('.') => true,
        _ => groups.ends_with(&[3, 3, 4]) && all.len() <= 12,
    }
}

/// China's, whose last character is a check by ISO 7064, MOD 11-2.
fn is_resident_id(text: &str) -> bool {
    let value =
        |(at, c): (usize, char)| if at == 17 && matches!(c, 'X' | 'x') { Some(10) } else { c.to_digit(10) };
    let values: Option<Vec<_>> = text.chars().enumerate().map(value).collect();
    values.is_some_and(|values| {
        values.len() == 18 && values.iter().fold(0, |sum, value| (sum * 2 + value) % 11) == 1
    })
}

fn is_social_security_number(text: &str) -> bool {
    text.split('-').map(str::len).eq([3, 2, 4]) && digits(text, "-").is_some()
}

/// By Luhn's check. Times in milliseconds and microseconds start with a 1, and no card does.
fn is_card(text: &str) -> bool {
    let weighed = |(at, digit): (usize, &u32)| if at % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    digits(text, " -").is_some_and(|all| {
        (13..=19).contains(&all.len())
            && (2..=6).contains(&all[0])
            && all.iter().rev().enumerate().map(weighed).sum::<u32>() % 10 == 0
    })
}

/// By ISO 7064, MOD 97-10.
fn is_iban(text: &str) -> bool {
    let values: Option<Vec<_>> = text.chars().filter(|c| *c != ' ').map(|c| c.to_digit(36)).collect();
    let Some(mut values) = values.filter(|all| {
        (15..=34).contains(&all.len()) && matches!(all[..], [10..=35, 10..=35, 0..=9, 0..=9, ..])
    }) else {
        return false;
    };
    values.rotate_left(4);
    values.iter().fold(0, |rest, value| (rest * if *value > 9 { 100 } else { 10 } + value) % 97) == 1
}
