//! A file's text as UTF-8, whatever its encoding, and the number of the line in hand.

use std::io::{self, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use datafusion::error::Result;
use encoding_rs::{
    Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1250, WINDOWS_1252,
};

use crate::error::bail;
use crate::load::files::File;
use crate::load::input::Input;
use crate::memory::{Budget, Whole};

const CHUNK_BYTES: u64 = 64 << 10;
/// How much of its start shows how a file is laid out, if that has a few lines.
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_LINES: usize = 10;

pub(super) struct Text<'a> {
    pub file: &'a File,
    pub line: u64,
    budget: &'a Budget,
    /// None at the end.
    input: Option<Box<dyn Read + Send>>,
    /// None while all has been ASCII.
    decoder: Option<Decoder>,
    buffer: String,
    consumed: usize,
    /// Whether the last byte consumed was a carriage return.
    follows_return: bool,
}

impl<'a> Text<'a> {
    pub(super) fn open(
        input: Input,
        file: &'a File,
        given: Option<&'static Encoding>,
        budget: &'a Budget,
    ) -> Result<Self> {
        let zeros = |from| input.start.iter().skip(from).step_by(2).filter(|&&b| b == 0).count();
        // Text in any encoding may have a stray one.
        let has_many_zeros = 3 * (zeros(0) + zeros(1)) > input.start.len();
        let unmarked = match (zeros(0), zeros(1)) {
            (0, _) if has_many_zeros => Some(UTF_16LE),
            (_, 0) if has_many_zeros => Some(UTF_16BE),
            _ => None,
        };
        let marked = Encoding::for_bom(&input.start).map(|(encoding, _)| encoding);
        let other = match &input.start[..] {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                Some("an archive or a workbook")
            }
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Some("UTF-32"),
            [b'P', b'A', b'R', b'1', 0..=0x1f, ..] => Some("Parquet"),
            _ if marked.or(given).or(unmarked).is_none() && has_many_zeros => Some("binary"),
            _ => None,
        };
        if let Some(other) = other {
            bail!(
                InvalidInput,
                "'{}' is {other}, and cannot be read as CSV or JSON; save it as one, or give it \
                 the extension of its format",
                file.name
            );
        }
        let decoder = marked.or(given).or(unmarked).map(Encoding::new_decoder_with_bom_removal);
        let mut text = Self { input: Some(input.bytes), decoder, ..Self::empty(file, budget) };
        text.read_more()?;
        Ok(text)
    }

    fn empty(file: &'a File, budget: &'a Budget) -> Self {
        let (input, decoder, buffer) = (None, None, String::new());
        Self { file, line: 1, budget, input, decoder, buffer, consumed: 0, follows_return: false }
    }

    /// What has been read and not consumed, as a text of its own.
    pub(super) fn ahead(&self) -> Self {
        let Self { line, follows_return, .. } = *self;
        let buffer = self.buffer[self.consumed..].to_owned();
        Self { buffer, line, follows_return, ..Self::empty(self.file, self.budget) }
    }

    /// Reads ahead. Returns what comes next, and whether that is all.
    pub(super) fn sample(&mut self) -> Result<(&str, bool)> {
        let most = self.budget.allowance(Whole::Row) / 2;
        while self.input.is_some()
            && let ahead = &self.buffer.as_bytes()[self.consumed..]
            && (ahead.len() < SAMPLE_BYTES
                || ahead.len() < most && self.lines(ahead) < SAMPLE_LINES)
        {
            self.read_more()?;
        }
        Ok((&self.buffer[self.consumed..], self.input.is_none()))
    }

    /// Some of what comes next. It is empty at the end.
    pub(super) fn peek(&mut self) -> Result<&[u8]> {
        while self.consumed == self.buffer.len() && self.input.is_some() {
            self.buffer.clear();
            self.consumed = 0;
            self.read_more()?;
        }
        Ok(&self.buffer.as_bytes()[self.consumed..])
    }

    pub(super) fn consume(&mut self, bytes: usize) {
        let passed = &self.buffer.as_bytes()[self.consumed..][..bytes];
        self.line += self.lines(passed) as u64;
        self.follows_return = passed.last().map_or(self.follows_return, |&last| last == b'\r');
        self.consumed += bytes;
    }

    /// Consumes bytes up to one that `is_stop` accepts, and returns that.
    pub(super) fn skip_to(&mut self, is_stop: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            let next = self.peek()?;
            let passed = next.iter().take_while(|&&byte| !is_stop(byte)).count();
            let stop = next.get(passed).copied();
            self.consume(passed);
            if stop.is_some() || passed == 0 {
                return Ok(stop);
            }
        }
    }

    pub(super) fn skip_lines(&mut self, lines: u64) -> Result<()> {
        let end = self.line.saturating_add(lines);
        while self.line < end && self.skip_to(|byte| b"\r\n".contains(&byte))?.is_some() {
            self.consume(1);
        }
        if self.follows_return && self.peek()?.starts_with(b"\n") {
            self.consume(1);
        }
        Ok(())
    }

    /// Refuses the row that starts at `line`, if it takes too much. `cause` may be why.
    pub(super) fn admit(&self, bytes: usize, line: u64, cause: &str) -> Result<()> {
        let row = format_args!("the row at {}, in which {cause},", self.file.line(line));
        self.budget.admit(Whole::Row, bytes, row)
    }

    /// How many lines end in the text that comes next. One file may have CR, LF and CRLF.
    fn lines(&self, text: &[u8]) -> usize {
        let follows_return =
            |at: usize| at.checked_sub(1).map_or(self.follows_return, |at| text[at] == b'\r');
        let ends = memchr::memchr2_iter(b'\r', b'\n', text);
        ends.filter(|&at| text[at] == b'\r' || !follows_return(at)).count()
    }

    fn read_more(&mut self) -> Result<()> {
        let mut bytes = vec![];
        self.read_chunk(&mut bytes).map_err(|cause| self.file.unreadable(cause))?;
        if self.decoder.is_none() && !bytes.is_ascii() {
            self.read_chunk(&mut bytes).map_err(|cause| self.file.unreadable(cause))?;
            self.decoder = Some(self.detect(&bytes)?.new_decoder_without_bom_handling());
        }
        let Some(decoder) = &mut self.decoder else {
            self.buffer.push_str(&String::from_utf8_lossy(&bytes));
            return Ok(());
        };
        self.buffer.reserve(3 * bytes.len() + 16);
        let is_last = self.input.is_none();
        match decoder.decode_to_string_without_replacement(&bytes, &mut self.buffer, is_last).0 {
            DecoderResult::InputEmpty => Ok(()),
            _ => {
                let encoding = decoder.encoding().name();
                bail!(
                    InvalidInput,
                    "{}: it is not valid {encoding}; mend it, or give read_csv or read_json the \
                     option encoding",
                    self.place_after(&[])
                )
            }
        }
    }

    fn read_chunk(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        if let Some(input) = &mut self.input
            && (input.take(CHUNK_BYTES).read_to_end(bytes)? as u64) < CHUNK_BYTES
        {
            self.input = None;
        }
        Ok(())
    }

    fn place_after(&self, more: &[u8]) -> String {
        let lines = self.lines(&[&self.buffer.as_bytes()[self.consumed..], more].concat());
        self.file.line(self.line + lines as u64).to_string()
    }

    /// Chooses between UTF-8 and Windows-1252 by the first text that is not ASCII.
    fn detect(&self, bytes: &[u8]) -> Result<&'static Encoding> {
        let (mut valid, mut invalid) = (0, 0);
        for chunk in bytes.utf8_chunks() {
            valid += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
            invalid += usize::from(!chunk.invalid().is_empty());
        }
        if valid >= invalid {
            return Ok(UTF_8);
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(bytes, self.input.is_none());
        // The domain of a western country makes it want good evidence for any other encoding.
        let likely = detector.guess(Some(b"fr"), Utf8Detection::Deny);
        let decode = |encoding: &'static Encoding| encoding.decode_without_bom_handling(bytes).0;
        let western = decode(WINDOWS_1252);
        if decode(likely) != western || is_garbled(&western) {
            let example = match detector.guess(None, Utf8Detection::Deny) {
                _ if likely != WINDOWS_1252 => likely,
                other if other != WINDOWS_1252 => other,
                _ => WINDOWS_1250,
            };
            bail!(
                InvalidInput,
                "{}: it is not UTF-8; give read_csv or read_json the option encoding, such as \
                 encoding => '{}' or encoding => 'windows-1252'",
                self.place_after(&bytes[..Encoding::ascii_valid_up_to(bytes)]),
                example.name()
            );
        }
        Ok(WINDOWS_1252)
    }
}

/// Whether text has what western words do not, and those of another encoding do when it is misread.
fn is_garbled(text: &str) -> bool {
    let is_odd = |((before, own), after): ((char, char), char)| match own {
        _ if own.is_ascii() || "’‘´–—·•…×°®™“”«»\u{a0}\u{ad}".contains(own) => {
            false
        }
        _ if own.is_alphabetic() => own.is_uppercase() && before.is_lowercase(),
        _ => own.is_control() || before.is_alphabetic() && (after.is_alphabetic() || own == '‚'),
    };
    " ".chars()
        .chain(text.chars())
        .zip(text.chars())
        .zip(text.chars().skip(1).chain([' ']))
        .any(is_odd)
}
