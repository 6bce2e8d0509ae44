//! Compression, encodings, other formats and failing stores.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use vatn_base::{Error, ErrorKind};
use vatn_formats::{Compression, Format, Input};

use crate::reading::{csv, file, input};

const CODECS: [Compression; 3] = [Compression::Gzip, Compression::Zstd, Compression::Bzip2];

fn compress(codec: Compression, text: &str) -> Vec<u8> {
    let mut encoder = codec.encoder().unwrap();
    let mut out: Vec<u8> =
        text.as_bytes().chunks(1000).flat_map(|piece| encoder.push(piece).unwrap()).collect();
    out.extend(encoder.finish().unwrap());
    out
}

/// More than is read for sniffing.
fn long_file() -> String {
    format!("a,b\n{}", format!("1,{}\n", "x".repeat(997)).repeat(1500))
}

#[test]
fn every_member_of_a_compressed_file_is_read_whatever_its_name() {
    for codec in CODECS {
        let members = [compress(codec, "a,b\n1,x\n2,"), compress(codec, ""), compress(codec, "y\n")].concat();
        assert_eq!(file("stdin", members).rows(), ["1|x", "2|y"], "{codec:?}");
    }
    assert_eq!(file("unpacked.csv.gz", "a\n1\n").rows(), ["1"]);
}

#[test]
fn a_truncated_file_is_an_error_with_a_line() {
    for codec in CODECS {
        let bytes = compress(codec, "a,b\n1,x\n");
        file("a.csv.z", &bytes[..bytes.len() - 3]).fails_with(&["a.csv.z, line ", "truncated or damaged"]);
    }
    let bytes = compress(Compression::Gzip, &long_file());
    let read = file("a.csv.gz", &bytes[..bytes.len() - 3]).option("sample_size", "1");
    assert!(read.layout().is_ok());
    read.fails_with(&["a.csv.gz, line 1502", "gzip data is truncated"]);
}

#[test]
fn progress_sums_to_the_stored_sizes() {
    let (packed, plain) = (compress(Compression::Gzip, &long_file()), long_file());
    let total = (packed.len() + plain.len()) as u64;
    let layout =
        file("a.gz", packed).and("b.csv", plain).and("c.csv", "").chunk_bytes(100_000).layout().unwrap();
    assert_eq!(layout.chunks().map(|chunk| chunk.unwrap().input_bytes()).sum::<u64>(), total);
}

#[test]
fn encodings_are_recognised() {
    let text = "name,n\nGröße café,1\n";
    let units = |bom: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("{bom}{text}").encode_utf16().flat_map(bytes).collect()
    };
    for bytes in [
        units("\u{feff}", u16::to_le_bytes),
        units("\u{feff}", u16::to_be_bytes),
        units("", u16::to_le_bytes),
        units("", u16::to_be_bytes),
        encoding_rs::WINDOWS_1252.encode(text).0.into_owned(),
    ] {
        assert_eq!(csv(bytes).chunk_bytes(1).table(), ["name text, n bigint", "Größe café|1"]);
    }
}

#[test]
fn another_script_is_refused_until_its_encoding_is_named() {
    let read = csv(encoding_rs::GB18030.encode("id,city\n1,上海\n2,北京\n").0);
    read.fails_with(&["a.csv, line 2", "encoding => 'gb18030'"]);
    assert_eq!(read.option("encoding", "GB18030").chunk_bytes(1).rows(), ["1|上海", "2|北京"]);
}

#[test]
fn bytes_that_break_the_encoding_name_their_line() {
    csv([long_file().as_bytes(), b"2,caf\xe9\n"].concat())
        .fails_with(&["a.csv, line 1502", "not valid UTF-8"]);
    csv(b"a\ncaf\xc3\xa9\ncaf\xe9\n").fails_with(&["a.csv, line 3", "not valid UTF-8"]);
    csv(b"\xff\xfea\0\n\0x\0\n\0\x00\xd8\n\0").fails_with(&["a.csv, line 3", "not valid UTF-16LE"]);
}

#[test]
fn content_decides_the_format_before_the_name() {
    let detect = |name: &str, bytes: &[u8]| Format::detect(&Input::from_bytes(name, bytes)).unwrap();
    assert_eq!(detect("a.csv", b"PAR1\x15\x04\x15"), Format::Parquet);
    assert_eq!(detect("a.csv", b" [\n{\"a\":1}]"), Format::Json);
    assert_eq!(detect("stdin", &compress(Compression::Zstd, "{\"a\":1}")), Format::Json);
    assert_eq!(detect("a.JSONL.gz", b"oops"), Format::Json);
    for header in ["PAR1,PAR2\n", "ORCID,name\n", "[id],[name]\n", "BZh,x\n", "<5,>=5\n"] {
        assert_eq!(detect("a", header.as_bytes()), Format::Csv, "{header}");
    }
    assert_eq!(Compression::from_name("a.csv.GZ"), Compression::Gzip);
    assert_eq!(Compression::from_name("gz"), Compression::None);
}

#[test]
fn other_formats_are_refused_by_name() {
    let noise: Vec<u8> = (0..2000_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    for (name, bytes, what) in
        [("a.csv", &b"<!DOCTYPE html>\n<html>"[..], "HTML"), ("a.csv", &noise, "binary file")]
    {
        file(name, bytes).fails_with(&[name, what]);
        assert_eq!(file(name, bytes).error().kind(), ErrorKind::Unsupported);
    }
}

#[test]
fn the_stores_own_error_passes_through_the_codec() {
    struct Cancelled;
    impl Read for Cancelled {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other(Error::cancelled()))
        }
    }
    for codec in CODECS {
        let start = compress(codec, "a,b\n1,x\n")[..12].to_vec();
        let open = Arc::new(move || {
            Ok(Box::new(Cursor::new(start.clone()).chain(Cancelled)) as Box<dyn Read + Send>)
        });
        assert_eq!(input(Input { size: 99, open, ..Input::from_bytes("a", []) }).error(), Error::cancelled());
    }
    let open = Arc::new(|| Err(io::ErrorKind::NotFound.into()));
    assert_eq!(input(Input { open, ..Input::from_bytes("a", []) }).error().kind(), ErrorKind::NotFound);
}
