//! A document's tags and text, decoded, with their entities resolved and their lines counted.

use std::io::{self, BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use vatn_base::{Error, Result};

use super::entities::Entities;
use crate::source::{TextStream, wrapped};
use crate::{Input, ReadOptions};

const MAX_DEPTH: usize = 256;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Start {
    /// With its prefix.
    pub name: String,
    /// Without those that declare namespaces or are for a validator.
    pub attributes: Vec<(String, String)>,
    pub is_nil: bool,
    pub line: u64,
}

pub(super) enum Token {
    Open(Start),
    /// `literal` text comes from CDATA or a reference, so its spaces are meant.
    Text {
        text: String,
        literal: bool,
    },
    Close,
}

/// The text of a file, as the tokenizer consumes it.
struct Source {
    name: String,
    stream: TextStream,
    buffer: Vec<u8>,
    position: usize,
    line: u64,
    /// What the present record may still take.
    room: usize,
    max_record: usize,
}

impl Source {
    fn too_long(&self) -> Error {
        let (name, line, limit) = (&self.name, self.line, self.max_record);
        Error::limit(format!("{name}, line {line}: the row is longer than max_record_size ({limit} bytes)"))
            .with_hint(
                "pass row_tag with the name of the elements that repeat, or max_record_size => '256MB'",
            )
    }
}

impl BufRead for Source {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.room == 0 {
            return Err(io::Error::other(self.too_long()));
        }
        if self.position == self.buffer.len() {
            self.buffer.clear();
            self.position = 0;
            self.stream
                .fill(&mut self.buffer, BUFFER_BYTES, &self.name, self.line)
                .map_err(io::Error::other)?;
        }
        Ok(&self.buffer[self.position..])
    }

    fn consume(&mut self, count: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.buffer[self.position..][..count]).count() as u64;
        (self.position, self.room) = (self.position + count, self.room.saturating_sub(count));
    }
}

impl Read for Source {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

/// The encoding that the document declares, unless its bytes show that it has been saved in another since.
fn declared_encoding(head: &[u8]) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = Reader::from_reader(head.trim_ascii_start()).read_event() else {
        return None;
    };
    // UTF-16 that can be read this far as ASCII is not UTF-16.
    let declared = Encoding::for_label_no_replacement(&declaration.encoding()?.ok()?)?.output_encoding();
    let is_utf8 =
        !head.is_ascii() && str::from_utf8(head).err().is_none_or(|error| error.error_len().is_none());
    (declared != UTF_8 && !(is_utf8 && declared.is_single_byte())).then_some(declared)
}

pub(super) struct Tokens {
    reader: Reader<Source>,
    event: Vec<u8>,
    entities: Entities,
    depth: usize,
    has_root: bool,
}

impl Tokens {
    pub fn open(input: &Input, options: &ReadOptions) -> Result<Self> {
        let (stream, buffer) = TextStream::declared(input, options, declared_encoding)?;
        let (name, max_record) = (input.name.clone(), options.max_record());
        let mut reader = Reader::from_reader(Source {
            name,
            stream,
            buffer,
            position: 0,
            line: 1,
            room: max_record,
            max_record,
        });
        reader.config_mut().expand_empty_elements = true;
        Ok(Self { reader, event: Vec::new(), entities: Entities::default(), depth: 0, has_root: false })
    }

    /// What is read from here on counts against `max_record_size`.
    pub fn start_record(&mut self) {
        let source = self.reader.get_mut();
        source.room = source.max_record;
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.buffer_position()
    }

    pub fn fault(&self, problem: impl std::fmt::Display) -> Error {
        let source = self.reader.get_ref();
        Error::data(format!("{}, line {}: {problem}", source.name, source.line))
    }

    /// `None` at the end of a document that is whole.
    pub fn next(&mut self) -> Result<Option<Token>> {
        let mut event = std::mem::take(&mut self.event);
        let token = self.next_into(&mut event);
        self.event = event;
        token
    }

    fn next_into(&mut self, buffer: &mut Vec<u8>) -> Result<Option<Token>> {
        loop {
            buffer.clear();
            let line = self.reader.get_ref().line;
            let (text, literal) = match self.reader.read_event_into(buffer).map_err(|e| self.explain(&e))? {
                Event::Start(start) | Event::Empty(start) => return self.start(&start, line).map(Some),
                Event::End(_) => {
                    self.depth = self.depth.saturating_sub(1);
                    return Ok(Some(Token::Close));
                }
                Event::Text(text) => (with_line_feeds(self.utf8(&text)?), false),
                Event::CData(text) => (with_line_feeds(self.utf8(&text)?), true),
                Event::GeneralRef(name) => (self.expand(&format!("&{};", self.utf8(&name)?))?, true),
                Event::DocType(text) => {
                    let text = self.utf8(&text)?;
                    self.entities.declare(text);
                    continue;
                }
                Event::Comment(_) | Event::Decl(_) | Event::PI(_) => continue,
                Event::Eof if self.depth > 0 => {
                    return Err(self
                        .fault("the XML breaks off inside an element")
                        .with_hint("copy or export the file again; it may have been cut short"));
                }
                Event::Eof => return Ok(None),
            };
            if self.depth > 0 {
                return Ok(Some(Token::Text { text, literal }));
            }
            // Files that have been joined keep their byte-order marks.
            if !text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').is_empty() {
                let problem =
                    if self.has_root { "text stands outside every element" } else { "the file is not XML" };
                return Err(self
                    .fault(problem)
                    .with_hint("an XML file holds elements, such as <order>…</order>"));
            }
        }
    }

    fn start(&mut self, start: &BytesStart, line: u64) -> Result<Token> {
        (self.depth, self.has_root) = (self.depth + 1, true);
        if self.depth > MAX_DEPTH {
            return Err(self.fault(format!("elements nest deeper than the limit of {MAX_DEPTH}")));
        }
        let name = self.utf8(start.name().into_inner())?.to_owned();
        let (mut attributes, mut is_nil) = (Vec::new(), false);
        // The library's check for repeats takes quadratic time, and the element's own finds them too.
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute.map_err(|error| self.fault(format!("in <{name}>: {error}")))?;
            let key = self.utf8(attribute.key.into_inner())?;
            let value = with_line_feeds(self.utf8(&attribute.value)?).replace(['\n', '\t'], " ");
            match key.split_once(':') {
                Some((_, "nil")) => is_nil = matches!(value.trim(), "true" | "1"),
                Some(("xmlns", _) | ("xsi", "schemaLocation" | "noNamespaceSchemaLocation" | "type")) => {}
                None if key == "xmlns" => {}
                _ if value.contains('&') => attributes.push((key.to_owned(), self.expand(&value)?)),
                _ => attributes.push((key.to_owned(), value)),
            }
        }
        Ok(Token::Open(Start { name, attributes, is_nil, line }))
    }

    fn expand(&mut self, text: &str) -> Result<String> {
        let (read, room) = (self.bytes_read(), self.reader.get_ref().room);
        let expanded = self.entities.expand(text, read, room);
        let expanded = expanded.map_err(|(problem, hint)| self.fault(problem).with_hint(hint))?;
        self.reader.get_mut().room = room.saturating_sub(expanded.len());
        Ok(expanded)
    }

    fn utf8<'a>(&self, bytes: &'a [u8]) -> Result<&'a str> {
        str::from_utf8(bytes).map_err(|_| {
            self.fault("the text is not valid in the file's encoding")
                .with_hint("name the encoding, as in encoding => 'windows-1252' or encoding => 'gb18030'")
        })
    }

    fn explain(&self, error: &quick_xml::Error) -> Error {
        let own = if let quick_xml::Error::Io(error) = error { wrapped(error) } else { None };
        own.unwrap_or_else(|| {
            self.fault("the XML is not well formed").because(error).with_hint(
                "in text, write & as &amp; and < as &lt;; if the file was cut short, copy it again",
            )
        })
    }
}

/// XML reads every kind of line end as a line feed.
fn with_line_feeds(text: &str) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.to_owned() }
}
