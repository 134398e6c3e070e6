//! Decoding a file's text to UTF-8, while tracking the line number.

use datafusion::error::Result;
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use memchr::{memchr_iter, memchr2_iter};

use crate::error::bail;
use crate::load::files::File;
use crate::load::input::Input;

/// How much of a file is read to detect its layout, unless that holds too few lines.
const SAMPLE_BYTES: usize = 64 << 10;

/// Decodes a file into a buffer, from whose start the caller takes text.
pub(super) struct TextReader<'a> {
    pub file: &'a File,
    /// The text that has been decoded but not yet taken, and the line that it starts on.
    pub buffer: String,
    pub line: u64,
    /// None at the end of the file.
    input: Option<Input>,
    decoder: Decoder,
}

impl<'a> TextReader<'a> {
    /// Reads a sample into `buffer`. A byte-order mark overrides the `given` encoding.
    pub(super) fn open(
        input: Input,
        file: &'a File,
        given: Option<&'static Encoding>,
    ) -> Result<Self> {
        let decoder = given.unwrap_or(UTF_8).new_decoder();
        let mut text = Self { file, buffer: String::new(), line: 1, input: Some(input), decoder };
        text.fill(SAMPLE_BYTES).map(|()| text)
    }

    /// Whether `buffer` holds all the rest of the file.
    pub(super) fn is_at_end(&self) -> bool {
        self.input.is_none()
    }

    /// Reads until `buffer` holds at least `bytes` bytes, or the file ends.
    pub(super) fn fill(&mut self, bytes: usize) -> Result<()> {
        while self.buffer.len() < bytes
            && let Some(input) = &mut self.input
        {
            let chunk = input.bytes.fill_buf().map_err(|cause| self.file.unreadable(cause))?;
            let is_end = chunk.is_empty();
            self.buffer.reserve(chunk.len() + 16);
            let (result, read) =
                self.decoder.decode_to_string_without_replacement(chunk, &mut self.buffer, is_end);
            input.bytes.consume(read);
            if let DecoderResult::Malformed(..) = result {
                let encoding = self.decoder.encoding().name();
                bail!(
                    InvalidInput,
                    "{}: it is not {encoding} text; give read_csv or read_json the option encoding, \
                     such as encoding => 'windows-1252', or save it as UTF-8",
                    self.file.line(self.line + count_lines(&self.buffer))
                );
            }
            self.input.take_if(|_| is_end);
        }
        Ok(())
    }

    /// Takes the bytes before `end`, which must not be inside a line's ending.
    pub(super) fn take(&mut self, end: usize) -> String {
        let mut rest = String::with_capacity(self.buffer.len());
        rest.extend([self.buffer.drain(end..).as_str()]);
        self.line += count_lines(&self.buffer);
        std::mem::replace(&mut self.buffer, rest)
    }

    /// Discards the file's first `lines` lines, and refills the sample.
    pub(super) fn skip_lines(&mut self, lines: u64) -> Result<()> {
        while self.line <= lines && !self.buffer.is_empty() {
            let end = self.line_ends().take((lines - (self.line - 1)) as usize).last();
            let may_split_crlf = !self.is_at_end() && self.buffer.ends_with('\r');
            self.take(end.unwrap_or(self.buffer.len() - usize::from(may_split_crlf)));
            self.fill(SAMPLE_BYTES)?;
        }
        Ok(())
    }

    /// The offset after each line ending in `buffer`, except a final CR, which may be half a CRLF.
    pub(super) fn line_ends(&self) -> impl Iterator<Item = usize> {
        let bytes = self.buffer.as_bytes();
        let is_last = |&at: &usize| {
            bytes[at] == b'\n' || bytes.get(at + 1).is_some_and(|&next| next != b'\n')
        };
        memchr2_iter(b'\r', b'\n', bytes).filter(is_last).map(|at| at + 1)
    }
}

/// How many lines end in some text. One file may have CR, LF and CRLF.
pub(super) fn count_lines(text: &str) -> u64 {
    let bytes = text.as_bytes();
    let returns = memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', bytes).count() + returns.count()) as u64
}
