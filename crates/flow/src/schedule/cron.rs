//! Reading cron's fields, and naming the one that is wrong.

use croner::Cron;
use croner::parser::{CronParser, Year};

/// Each field, and what it takes. The first may be left out.
const FIELDS: [(&str, &str); 6] = [
    ("second", "0 to 59"),
    ("minute", "0 to 59"),
    ("hour", "0 to 23"),
    ("day", "1 to 31"),
    ("month", "1 to 12, or JAN to DEC"),
    ("weekday", "0 to 7, or SUN to SAT"),
];

pub(super) fn parse(text: &str) -> Result<Cron, String> {
    // Sloppy ranges are those such as `0/15`.
    let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).build();
    // Cron's own fires on Sunday, six days after the week that it would compute has ended.
    let text = if text.trim().eq_ignore_ascii_case("@weekly") { "0 0 * * MON" } else { text };
    parser.parse(text).map_err(|error| {
        let given = Vec::from_iter(text.split_whitespace());
        if !(5..=6).contains(&given.len()) {
            return format!("a schedule has 5 fields, or 6 with seconds first, and this has {}", given.len());
        }
        let is_wrong = |at: &usize| {
            let mut alone = vec!["*"; given.len()];
            alone[*at] = given[*at];
            parser.parse(&alone.join(" ")).is_err()
        };
        (0..given.len()).find(is_wrong).map_or(error.to_string(), |at| {
            let (field, range) = FIELDS[at + FIELDS.len() - given.len()];
            format!("its {field} cannot be {}: that field takes {range}", given[at])
        })
    })
}
