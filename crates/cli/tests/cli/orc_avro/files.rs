//! Small ORC and Avro files as Iceberg's writers make them, straight from the formats' specifications.

use std::ops::Range;

use serde_json::json;

/// The rows of each of ORC's stripes, and of each of Avro's blocks.
pub const STRIPE_ROWS: usize = 100;

pub enum Values {
    Ints(Vec<i64>),
    Longs(Vec<i64>),
    Texts(Vec<String>),
}

pub struct Column {
    pub name: &'static str,
    pub id: Option<i32>,
    pub values: Values,
}

pub fn row_count(columns: &[Column]) -> usize {
    match &columns[0].values {
        Values::Ints(numbers) | Values::Longs(numbers) => numbers.len(),
        Values::Texts(texts) => texts.len(),
    }
}

fn stripes(columns: &[Column]) -> Vec<Range<usize>> {
    let rows = row_count(columns);
    (0..rows).step_by(STRIPE_ROWS).map(|start| start..rows.min(start + STRIPE_ROWS)).collect()
}

fn unsigned(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn signed(number: i64) -> Vec<u8> {
    unsigned(((number << 1) ^ (number >> 63)) as u64)
}

/// A field of a Protocol Buffers message.
fn number(tag: u64, value: usize) -> Vec<u8> {
    [unsigned(tag << 3), unsigned(value as u64)].concat()
}

fn message(tag: u64, bytes: &[u8]) -> Vec<u8> {
    [unsigned((tag << 3) | 2), unsigned(bytes.len() as u64), bytes.to_vec()].concat()
}

/// One run of ORC's first encoding of integers.
fn literals(values: Vec<Vec<u8>>) -> Vec<u8> {
    [vec![(256 - values.len()) as u8], values.concat()].concat()
}

/// The file, and where its stripes start.
pub fn orc(columns: &[Column]) -> (Vec<u8>, Vec<i64>) {
    const DATA: usize = 1;
    const LENGTH: usize = 2;
    let (mut file, mut footer, mut offsets) = (b"ORC".to_vec(), number(1, 3), Vec::new());
    for rows in stripes(columns) {
        let mut streams = Vec::new();
        for (column, own) in (1..).zip(columns) {
            match &own.values {
                Values::Ints(numbers) | Values::Longs(numbers) => {
                    let numbers = numbers[rows.clone()].iter().copied().map(signed);
                    streams.push((DATA, column, literals(numbers.collect())));
                }
                Values::Texts(texts) => {
                    let lengths = texts[rows.clone()].iter().map(|text| unsigned(text.len() as u64));
                    streams.push((DATA, column, texts[rows.clone()].concat().into_bytes()));
                    streams.push((LENGTH, column, literals(lengths.collect())));
                }
            }
        }
        let (offset, mut own_footer) = (file.len(), Vec::new());
        for (kind, column, bytes) in streams {
            own_footer
                .extend(message(1, &[number(1, kind), number(2, column), number(3, bytes.len())].concat()));
            file.extend(bytes);
        }
        own_footer.extend(message(2, &number(1, 0)).repeat(1 + columns.len()));
        let sizes = [offset, 0, file.len() - offset, own_footer.len(), rows.len()];
        footer.extend(message(
            3,
            &(1..).zip(sizes).flat_map(|(tag, size)| number(tag, size)).collect::<Vec<_>>(),
        ));
        file.extend(own_footer);
        offsets.push(offset as i64);
    }
    let mut root = number(1, 12);
    root.extend((1..=columns.len()).flat_map(|column| number(2, column)));
    root.extend(columns.iter().flat_map(|column| message(3, column.name.as_bytes())));
    footer.extend(message(4, &root));
    for column in columns {
        let kind = match column.values {
            Values::Ints(_) => 3,
            Values::Longs(_) => 4,
            Values::Texts(_) => 7,
        };
        let id =
            column.id.map(|id| [message(1, b"iceberg.id"), message(2, id.to_string().as_bytes())].concat());
        footer.extend(message(4, &[number(1, kind), id.map_or(Vec::new(), |id| message(7, &id))].concat()));
    }
    footer.extend(number(6, row_count(columns)));
    let script = [
        number(1, footer.len()),
        number(2, 0),
        number(4, 0),
        number(4, 12),
        number(5, 0),
        message(8000, b"ORC"),
    ]
    .concat();
    let length = vec![script.len() as u8];
    ([file, footer, script, length].concat(), offsets)
}

pub fn avro(columns: &[Column]) -> Vec<u8> {
    const MARKER: [u8; 16] = [7; 16];
    let sized = |bytes: &[u8]| [signed(bytes.len() as i64), bytes.to_vec()].concat();
    let field = |column: &Column| {
        let ty = match column.values {
            Values::Ints(_) => "int",
            Values::Longs(_) => "long",
            Values::Texts(_) => "string",
        };
        let mut field = json!({"name": column.name, "type": ["null", ty]});
        if let Some(id) = column.id {
            field["field-id"] = id.into();
        }
        field
    };
    let fields: Vec<_> = columns.iter().map(field).collect();
    let schema = json!({"type": "record", "name": "row", "fields": fields}).to_string();
    let mut file =
        [b"Obj\x01".to_vec(), signed(1), sized(b"avro.schema"), sized(schema.as_bytes()), signed(0)].concat();
    file.extend(MARKER);
    for rows in stripes(columns) {
        let mut block = Vec::new();
        for row in rows.clone() {
            for column in columns {
                block.extend(signed(1));
                block.extend(match &column.values {
                    Values::Ints(numbers) | Values::Longs(numbers) => signed(numbers[row]),
                    Values::Texts(texts) => sized(texts[row].as_bytes()),
                });
            }
        }
        file.extend([signed(rows.len() as i64), sized(&block), MARKER.to_vec()].concat());
    }
    file
}
