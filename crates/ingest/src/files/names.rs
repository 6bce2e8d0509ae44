//! What a file's name says about it.

/// Uploaders, browsers and editors add these until a file is whole, and Flink puts `.inprogress.` inside.
const TEMPORARY: &[&str] = &[
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".inprogress",
    ".uploading",
    "._copying_",
    ".crc",
    ".lock",
    ".swp",
    "~",
];
const COMPRESSED: [&str; 3] = [".gz", ".zst", ".bz2"];
const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// After a log's own name, this pattern matches the names that rotation gives it.
pub(super) const ROTATIONS: &str = "{[-._][0-9]*,.gz,.zst,.bz2}";

pub(super) fn is_temporary(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("~$") || name.contains(".inprogress.") || TEMPORARY.iter().any(|end| name.ends_with(end))
}

pub(super) fn uncompressed(name: &str) -> &str {
    COMPRESSED.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

/// Whether it ends in a number or a date, as `app.log.1` and `app.log-20250131` do.
pub(super) fn is_rotated(name: &str) -> bool {
    let name = uncompressed(name);
    let rest = name.trim_end_matches(|c: char| c.is_ascii_digit() || SEPARATORS.contains(&c));
    name[rest.len()..].starts_with(SEPARATORS) && name.ends_with(|c: char| c.is_ascii_digit())
}

/// The names of which this could be a copy's: `app.log` for `app.log.1`, `app.log.gz` and `app-old.log`.
pub(super) fn originals(name: &str) -> Vec<String> {
    let extension = uncompressed(name).rsplit_once('.').map(|(_, extension)| extension);
    let mut originals = Vec::new();
    for (at, _) in name.match_indices(SEPARATORS) {
        originals.push(name[..at].to_owned());
        originals.extend(extension.map(|extension| format!("{}.{extension}", &name[..at])));
    }
    // Whoever unpacks a log to read it may keep the packed one too.
    originals.extend(COMPRESSED.map(|end| format!("{name}{end}")));
    originals.retain(|original| original != name);
    originals.sort();
    originals.dedup();
    originals
}
