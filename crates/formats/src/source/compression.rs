//! The codecs that wrap a whole file.

use std::io::{self, Read, Write};
use std::mem::take;

use vatn_base::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Bzip2,
}

impl Compression {
    /// The codec that a file name's last extension stands for.
    pub fn from_name(file_name: &str) -> Self {
        file_name.rsplit_once('.').and_then(|(_, last)| Self::parse(last).ok()).unwrap_or(Self::None)
    }

    pub fn parse(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "none" | "uncompressed" => Ok(Self::None),
            "gzip" | "gz" => Ok(Self::Gzip),
            "zstd" | "zst" => Ok(Self::Zstd),
            "bzip2" | "bz2" => Ok(Self::Bzip2),
            _ => Err(Error::unsupported(format!("compression {name:?} is not supported for CSV and JSON"))
                .with_hint("use 'gzip', 'zstd', 'bzip2' or 'none'")),
        }
    }

    pub fn encoder(self) -> Result<Encoder> {
        let out = Vec::new();
        Ok(Encoder(match self {
            Self::None => Codec::None,
            Self::Gzip => Codec::Gzip(flate2::write::GzEncoder::new(out, flate2::Compression::default())),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(failed)?;
                encoder.include_checksum(true).map_err(failed)?;
                Codec::Zstd(encoder)
            }
            Self::Bzip2 => Codec::Bzip2(bzip2::write::BzEncoder::new(out, bzip2::Compression::default())),
        }))
    }

    pub fn from_magic(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // The second is a skippable frame, which parallel compressors put first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, 0x45, ..] => Self::Bzip2,
            _ => Self::None,
        }
    }

    /// Reads every member or frame, since `cat a.gz b.gz` is a valid file.
    pub fn decoder(self, stored: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::None => Box::new(stored),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            Self::Zstd => Box::new(zstd::Decoder::new(stored)?),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(stored)),
        })
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::None => "uncompressed",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
        }
    }
}

/// Compresses a stream piece by piece.
pub struct Encoder(Codec);

enum Codec {
    None,
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Bzip2(bzip2::write::BzEncoder<Vec<u8>>),
}

impl Encoder {
    /// Takes more bytes, and returns the compressed ones that are ready.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        match &mut self.0 {
            Codec::None => Ok(bytes.to_vec()),
            Codec::Gzip(encoder) => encoder.write_all(bytes).map(|()| take(encoder.get_mut())),
            Codec::Zstd(encoder) => encoder.write_all(bytes).map(|()| take(encoder.get_mut())),
            Codec::Bzip2(encoder) => encoder.write_all(bytes).map(|()| take(encoder.get_mut())),
        }
        .map_err(failed)
    }

    /// Returns the rest of the stream.
    pub fn finish(self) -> Result<Vec<u8>> {
        match self.0 {
            Codec::None => Ok(Vec::new()),
            Codec::Gzip(encoder) => encoder.finish(),
            Codec::Zstd(encoder) => encoder.finish(),
            Codec::Bzip2(encoder) => encoder.finish(),
        }
        .map_err(failed)
    }
}

fn failed(error: io::Error) -> Error {
    Error::internal("cannot compress the output").because(error)
}
