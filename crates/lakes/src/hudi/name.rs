//! What a data file's name says.

/// Whether the text is an instant: a time as `yyyyMMddHHmmssSSS`, or without milliseconds. Instants are compared as text.
pub(super) fn is_instant(text: &str) -> bool {
    text.len() >= 14 && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[derive(Debug, Clone)]
pub(super) struct FileName {
    pub(super) whole: String,
    /// The id of its file group.
    pub(super) group: String,
    /// The commit that wrote it. For a log of table version 6, the one that began its slice.
    pub(super) instant: String,
    /// `None` for a base file.
    pub(super) log_number: Option<u64>,
}

impl FileName {
    /// `GROUP_TOKEN_INSTANT.parquet`, or `.GROUP_INSTANT.log.NUMBER_TOKEN`. A checksum or a file of change data is neither.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (group, instant, log_number) = match name.strip_prefix('.') {
            Some(_) if name.ends_with(".crc") || name.ends_with("cdc") => return None,
            Some(log) => {
                let (stem, rest) = log.split_once(".log.")?;
                let (group, instant) = stem.rsplit_once('_')?;
                (group, instant, Some(rest.split('_').next()?.parse::<u64>().ok()?))
            }
            None => {
                let (stem, ending) = name.rsplit_once('.')?;
                let ((group, _), (_, instant)) = (stem.split_once('_')?, stem.rsplit_once('_')?);
                if !["parquet", "orc", "hfile", "lance"].contains(&ending) {
                    return None;
                }
                (group, instant, None)
            }
        };
        is_instant(instant).then(|| Self {
            whole: name.to_owned(),
            group: group.to_owned(),
            instant: instant.to_owned(),
            log_number,
        })
    }

    pub(super) fn is_log(&self) -> bool {
        self.log_number.is_some()
    }
}
