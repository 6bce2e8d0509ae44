//! A look at a file's types before the library's, which follows a cycle among them until the stack ends.

use std::collections::HashMap;
use std::io::{self, Read};

use bytes::Bytes;
use orc_rust::reader::ChunkReader;

const MAX_DEPTH: u32 = 64;
const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// The block size that a chunk's header of three bytes can express.
const MAX_BLOCK_BYTES: u64 = 1 << 23;

fn broken(what: &str) -> io::Error {
    io::Error::other(format!("its {what} cannot be read"))
}

/// One field of a Protocol Buffers message. The library's decoder is not part of its interface.
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    let length = 1 + bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Wire<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = number(&mut bytes)?;
        let length = match key & 7 {
            0 => {
                fields.push((key >> 3, Wire::Number(number(&mut bytes)?)));
                continue;
            }
            1 => 8,
            2 => usize::try_from(number(&mut bytes)?).ok()?,
            5 => 4,
            _ => return None,
        };
        fields.push((key >> 3, Wire::Bytes(bytes.split_off(..length)?)));
    }
    Some(fields)
}

/// What the postscript says.
pub(super) struct Script {
    /// Where the stripes' statistics start, which the footer follows.
    pub(super) tail_start: u64,
    footer_start: u64,
    footer_size: u64,
    codec: u64,
}

impl Script {
    pub(super) fn of(file: &impl ChunkReader) -> io::Result<Self> {
        let tail = file.get_bytes(file.len().saturating_sub(256), file.len().min(256))?;
        let (&length, before) = tail.split_last().ok_or_else(|| io::Error::other("it is empty"))?;
        let script = before.len().checked_sub(length.into()).and_then(|start| fields(&before[start..]));
        let script = script.ok_or_else(|| broken("end"))?;
        let setting = |wanted| match script.iter().rfind(|(tag, _)| *tag == wanted) {
            Some((_, Wire::Number(number))) => *number,
            _ => 0,
        };
        let (size, codec, block, statistics) = (setting(1), setting(2), setting(3), setting(5));
        let end = file.len() - 1 - u64::from(length);
        if size == 0 || size.saturating_add(statistics) > end || block > MAX_BLOCK_BYTES {
            return Err(broken("end"));
        }
        Ok(Self { tail_start: end - size - statistics, footer_start: end - size, footer_size: size, codec })
    }

    /// The footer as it is stored.
    pub(super) fn footer(&self, file: &impl ChunkReader) -> io::Result<Bytes> {
        file.get_bytes(self.footer_start, self.footer_size)
    }
}

/// The footer, or nothing if it is compressed with a codec that only the library has.
fn footer(file: &impl ChunkReader) -> io::Result<Vec<u8>> {
    let script = Script::of(file)?;
    let (stored, codec, mut plain) = (script.footer(file)?, script.codec, Vec::new());
    let mut rest = &stored[..];
    while codec != 0 && !rest.is_empty() {
        let (&[a, b, c], after) = rest.split_first_chunk().ok_or_else(|| broken("footer"))?;
        let chunk;
        (chunk, rest) = after
            .split_at_checked(u32::from_le_bytes([a, b, c, 0]) as usize >> 1)
            .ok_or_else(|| broken("footer"))?;
        let reader: Box<dyn Read> = match codec {
            _ if a & 1 == 1 => Box::new(chunk),
            1 => Box::new(flate2::bufread::DeflateDecoder::new(chunk)),
            2 if snap::raw::decompress_len(chunk)? as u64 > MAX_BLOCK_BYTES => return Err(broken("footer")),
            2 => Box::new(io::Cursor::new(snap::raw::Decoder::new().decompress_vec(chunk)?)),
            5 => Box::new(zstd::Decoder::with_buffer(chunk)?),
            _ => return Ok(Vec::new()),
        };
        reader.take(MAX_BLOCK_BYTES).read_to_end(&mut plain)?;
        if plain.len() as u64 > MAX_FOOTER_BYTES {
            return Err(broken("footer"));
        }
    }
    Ok(if codec == 0 { stored.into() } else { plain })
}

/// The specification lists types in pre-order, so each has one parent, which comes before it.
pub(super) fn check(file: &impl ChunkReader) -> io::Result<()> {
    let footer = footer(file)?;
    let mut types = fields(&footer).ok_or_else(|| broken("footer"))?;
    types.retain(|(tag, _)| *tag == 4);
    let mut depths = vec![0; types.len()];
    for (index, (_, ty)) in types.iter().enumerate() {
        for child in children(ty).ok_or_else(|| broken("types"))? {
            let depth = depths[index] + 1;
            match depths.get_mut(child as usize) {
                Some(_) if depth > MAX_DEPTH => {
                    return Err(io::Error::other(format!(
                        "its types nest deeper than the limit of {MAX_DEPTH}"
                    )));
                }
                Some(own @ 0) if child > index as u64 => *own = depth,
                _ => return Err(broken("types")),
            }
        }
    }
    Ok(())
}

pub(super) type Attributes = HashMap<String, String>;

/// The fields of a message that have this tag, and are text or messages.
fn nested(message: &[u8], wanted: u64) -> Option<Vec<&[u8]>> {
    let mut found = Vec::new();
    for (tag, field) in fields(message)? {
        match field {
            Wire::Bytes(bytes) if tag == wanted => found.push(bytes),
            _ => {}
        }
    }
    Some(found)
}

/// Those of each type, by its number.
pub(super) fn attributes(footer: &[u8]) -> Option<Vec<Attributes>> {
    let text = |pair: &[u8], tag: u64| String::from_utf8(nested(pair, tag)?.concat()).ok();
    let of_type = |ty: &[u8]| -> Option<Attributes> {
        nested(ty, 7)?.into_iter().map(|pair| text(pair, 1).zip(text(pair, 2))).collect()
    };
    nested(footer, 4)?.into_iter().map(of_type).collect()
}

/// A reader without the key would be given masked values in place of the real ones.
pub(super) fn is_encrypted(footer: &[u8]) -> bool {
    nested(footer, 10).is_some_and(|encryption| encryption.iter().any(|message| !message.is_empty()))
}

/// A file that does not name its calendar has the old one if Java's library wrote it, which is writer 0.
pub(super) fn is_julian(footer: &[u8]) -> bool {
    let fields = fields(footer).unwrap_or_default();
    let setting = |wanted: u64| match fields.iter().rfind(|(tag, _)| *tag == wanted) {
        Some((_, Wire::Number(number))) => *number,
        _ => 0,
    };
    matches!((setting(11), setting(9)), (1, _) | (0, 0))
}

fn children(ty: &Wire) -> Option<Vec<u64>> {
    let (Wire::Bytes(ty), mut children) = (ty, Vec::new()) else { return None };
    for (_, subtypes) in fields(ty)?.into_iter().filter(|(tag, _)| *tag == 2) {
        match subtypes {
            Wire::Number(child) => children.push(child),
            Wire::Bytes(mut packed) => {
                while !packed.is_empty() {
                    children.push(number(&mut packed)?);
                }
            }
        }
    }
    Some(children)
}
