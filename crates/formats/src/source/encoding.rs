//! The encoding of text that has no byte-order mark and is not UTF-8.
//!
//! Nearly any bytes are valid in nearly any legacy encoding, so validity alone proves little. One is chosen
//! only if the text also reads like the languages that use it.

use std::collections::HashSet;

use encoding_rs::{DecoderResult, Encoding, GB18030, UTF_8, WINDOWS_1252};

use super::text::HEAD_BYTES;

/// `None` means another script, which only the user can name. UTF-8 may have some bad bytes in it.
pub(super) fn guess(head: &[u8]) -> Option<&'static Encoding> {
    // A sample may end inside a character.
    let is_all = head.len() < HEAD_BYTES;
    match simdutf8::compat::from_utf8(head) {
        Err(error) if error.error_len().is_some() || is_all => {}
        _ => return Some(UTF_8),
    }
    let runs = || head.split(u8::is_ascii).filter(|run| !run.is_empty());
    let (all, valid) = (runs().count(), runs().filter(|run| str::from_utf8(run).is_ok()).count());
    if valid * 2 > all {
        return Some(UTF_8);
    }
    let may_be_chinese = is_valid(GB18030, head, is_all);
    if may_be_chinese && all >= 4 && reads_as_chinese(head) {
        return Some(GB18030);
    }
    let latin = latin_runs(head, may_be_chinese);
    if valid * 20 <= all && latin.is_some_and(|latin| latin * 3 >= all * 2) {
        return Some(WINDOWS_1252);
    }
    // Some words of other scripts are valid UTF-8 by chance. They must not pass for good rows among rejects.
    let by_chance = valid > 0 && (may_be_chinese || (all >= 20 && valid * 5 < all));
    (!by_chance).then_some(UTF_8)
}

fn is_valid(encoding: &'static Encoding, mut bytes: &[u8], last: bool) -> bool {
    let (mut decoder, mut out) = (encoding.new_decoder_without_bom_handling(), [0; 16 << 10]);
    loop {
        match decoder.decode_to_utf8_without_replacement(bytes, &mut out, last) {
            (DecoderResult::OutputFull, read, _) => bytes = &bytes[read..],
            (result, ..) => return result == DecoderResult::InputEmpty,
        }
    }
}

/// How many runs of bytes outside ASCII look like the scattered accents and signs of Windows-1252. `None` if
/// one rules that encoding out. With a rival in play, they must stand in words, and none may look like its.
fn latin_runs(head: &[u8], has_rival: bool) -> Option<usize> {
    let is_letter = |at: Option<usize>| at.and_then(|at| head.get(at)).is_some_and(u8::is_ascii_alphabetic);
    let (mut count, mut end) = (0, 0);
    for run in head.chunk_by(|a, b| a.is_ascii() == b.is_ascii()) {
        let start = end;
        end += run.len();
        if run.iter().any(|byte| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d)) {
            return None;
        }
        let (before, after) = (is_letter(start.checked_sub(1)), is_letter(Some(end)));
        // GB18030 spells what is not Chinese in four bytes, of which the second and fourth are digits.
        let four_bytes = matches!(head[start..], [0x81..=0xfe, b'0'..=b'9', 0x81..=0xfe, b'0'..=b'9', ..]);
        count += usize::from(match run {
            [0..=0x7f, ..] => false,
            _ if has_rival && four_bytes => return None,
            [0x80] => true,
            [0xb0] if start > 0 && head[start - 1].is_ascii_digit() => true,
            [_] => !has_rival || before || (after && is_letter(Some(end + 1))),
            // Two accents meet in words such as "größe", "ação" and "AÇÃO".
            [0xdf..=0xfe, 0xdf..=0xfe] | [0xc7, 0xc3 | 0xd5] | [0xc4, 0xc4] | [0xc9, 0xc9] if before => true,
            _ if has_rival => return None,
            [_, _] => before && after && !run.contains(&0xff),
            _ => false,
        });
    }
    Some(count)
}

/// Simplified Chinese keeps to the common characters of GB 2312, which are in the order of their sounds in
/// the rows B0 to D7. Korean and Japanese hardly reach the last of these rows, Big5 and Shift JIS often have
/// ASCII for a second byte, and the letters of Cyrillic, Greek and Arabic all lie above BF.
fn reads_as_chinese(mut bytes: &[u8]) -> bool {
    let (mut all, mut signs, mut common, mut late, mut low) = (0, 0, 0, 0, 0);
    let mut distinct = HashSet::new();
    while let Some(at) = bytes.iter().position(|byte| !byte.is_ascii()) {
        let [lead, trail, rest @ ..] = &bytes[at..] else { break };
        bytes = rest;
        match (lead, trail) {
            (_, b'0'..=b'9') => continue,
            (0xa1..=0xa3 | 0xa8, 0xa1..) => signs += 1,
            (0xb0..=0xd7, 0xa1..) => {
                common += 1;
                late += usize::from(*lead >= 0xd0);
                low += usize::from(*lead.min(trail) < 0xc0);
                distinct.insert((*lead, *trail));
            }
            _ => {}
        }
        all += 1;
    }
    distinct.len() >= 6 && (common + signs) * 10 >= all * 9 && late * 12 >= common && low * 5 >= common
}
