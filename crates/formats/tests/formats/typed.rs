//! Avro and ORC files.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray};
use arrow::compute::concat_batches;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use orc_rust::ArrowWriterBuilder;
use orc_rust::compression::CompressionType;
use vatn_base::Result;
use vatn_formats::{Format, Input, ReadOptions, TypedFile};

use crate::reading::{pairs, show};

fn read_with(bytes: &[u8], format: Format, options: &[(&str, &str)]) -> Result<Vec<String>> {
    let options = ReadOptions::parse(format, &pairs(options))?;
    let file = TypedFile::open(Input::from_bytes("the-file", bytes), format, &options)?;
    let all: Vec<_> = (0..file.schema().fields().len()).collect();
    let batches = file.batches(&all)?.collect::<Result<Vec<_>>>()?;
    Ok(show(&concat_batches(file.schema(), &batches).unwrap()))
}

fn read(bytes: &[u8]) -> Result<Vec<String>> {
    read_with(bytes, Format::detect(&Input::from_bytes("the-file", bytes))?, &[])
}

fn sample() -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, -2, i64::MAX]));
    RecordBatch::try_from_iter([
        ("id", ids),
        ("name", Arc::new(StringArray::from(vec![Some("é"), None, Some("")]))),
    ])
    .unwrap()
}

fn twice() -> Vec<String> {
    show(&concat_batches(&sample().schema(), &[sample(), sample()]).unwrap())
}

/// Two blocks.
fn avro(codec: Option<CompressionCodec>) -> Vec<u8> {
    let builder = WriterBuilder::new(sample().schema().as_ref().clone()).with_compression(codec);
    let mut writer = builder.build::<_, AvroOcfFormat>(Vec::new()).unwrap();
    writer.write_batches(&[&sample(), &sample()]).unwrap();
    writer.finish().unwrap();
    writer.into_inner()
}

/// Two stripes.
fn orc(batch: &RecordBatch, codec: Option<CompressionType>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let builder = codec
        .into_iter()
        .fold(ArrowWriterBuilder::new(&mut bytes, batch.schema()), ArrowWriterBuilder::with_compression);
    let mut writer = builder.try_build().unwrap();
    writer.write(batch).unwrap();
    writer.flush_stripe().unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
    bytes
}

/// A file of one block, which claims `rows` rows.
fn container(fields: &str, rows: u8, data: &[u8]) -> Vec<u8> {
    let schema = format!(r#"{{"type":"record","name":"row","fields":[{fields}]}}"#);
    let length = |count: usize| [(count << 1) as u8 | 0x80, (count >> 6) as u8];
    let start = [b"Obj\x01\x02\x16avro.schema", &length(schema.len())[..], schema.as_bytes(), &[0], &[7; 16]]
        .concat();
    [&start[..], &[rows << 1], &length(data.len()), data, &[7; 16]].concat()
}

#[test]
fn every_codec_gives_the_same_rows_also_inside_gzip() {
    use CompressionCodec::{Bzip2, Deflate, Snappy, ZStandard};
    let avros = [None, Some(Deflate), Some(Snappy), Some(ZStandard), Some(Bzip2)].map(avro);
    let orcs =
        [None, Some(CompressionType::Zlib), Some(CompressionType::Snappy), Some(CompressionType::Zstd)];
    for bytes in avros.into_iter().chain(orcs.map(|codec| orc(&sample(), codec))) {
        assert_eq!(read(&bytes).unwrap(), twice());
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&bytes).unwrap();
        assert_eq!(read(&gzip.finish().unwrap()).unwrap(), twice());
    }
}

#[test]
fn a_file_cut_short_is_an_error_that_names_it() {
    let (avro, orc) = (avro(None), orc(&sample(), None));
    let marker = &avro[avro.len() - 16..];
    for (whole, format) in [(&avro, Format::Avro), (&orc, Format::Orc)] {
        // An Avro file has no end mark, so one that ends with a block is whole.
        for cut in (0..whole.len()).map(|length| &whole[..length]).filter(|cut| !cut.ends_with(marker)) {
            let error = read_with(cut, format, &[]).unwrap_err().to_string();
            assert!(error.starts_with("the-file is truncated or damaged"), "{}: {error}", cut.len());
        }
    }
}

#[test]
fn no_changed_byte_costs_a_row_or_ends_the_process() {
    for (whole, format) in [(avro(None), Format::Avro), (orc(&sample(), None), Format::Orc)] {
        for (at, flip) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 2), (at, 0x80)]) {
            let mut changed = whole.clone();
            changed[at] ^= flip;
            match read_with(&changed, format, &[]) {
                Ok(table) => assert_eq!(table.len(), twice().len(), "{format:?} {at} {flip}"),
                Err(error) => assert!(error.to_string().contains("the-file"), "{error}"),
            }
        }
    }
}

#[test]
fn an_avro_block_must_hold_exactly_its_rows() {
    let file = |rows| container(r#"{"name":"n","type":"int"}"#, rows, &[2, 4, 6]);
    assert_eq!(read(&file(3)).unwrap(), ["n int32", "1", "2", "3"]);
    for rows in [0, 1, 2, 4] {
        assert!(read(&file(rows)).unwrap_err().to_string().contains("damaged"));
    }
}

#[test]
fn avro_types_that_tables_lack_are_mapped_or_refused_by_name() {
    let fields = r#"{"name":"e","type":{"type":"enum","name":"E","symbols":["a","b"]}},
        {"name":"u","type":["null","int","string"]},
        {"name":"one","type":["long"]},
        {"name":"id","type":{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}},
        {"name":"d","type":{"type":"fixed","name":"D","size":12,"logicalType":"duration"}}"#;
    let rest = [&[2][..], &[0xab; 16], &[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]].concat();
    let data = [&[2, 4, 2, b'x', 0][..], &rest, &[0, 0, 0], &rest].concat();
    let end = "1|abababab-abab-abab-abab-abababababab|{months: 1, days: 2, milliseconds: 3}";
    assert_eq!(
        read(&container(fields, 2, &data)).unwrap()[1..],
        [format!("b|{{member0: NULL, member1: x}}|{end}"), format!("a|∅|{end}")]
    );
    let recursive =
        read(&container(r#"{"name":"next","type":["null","row"]}"#, 1, &[0])).unwrap_err().to_string();
    assert!(recursive.contains("the-file") && recursive.contains("recursive"), "{recursive}");
}

#[test]
fn orc_nanoseconds_are_never_rounded() {
    let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(vec![1_700_000_000_123_456_789]));
    let bytes = orc(&RecordBatch::try_from_iter([("at", times)]).unwrap(), None);
    assert!(read(&bytes).unwrap_err().to_string().contains("nanoseconds => true"));
    assert_eq!(
        read_with(&bytes, Format::Orc, &[("nanoseconds", "true")]).unwrap()[1],
        "2023-11-14 22:13:20.123456789"
    );
}
