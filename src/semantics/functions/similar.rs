//! The patterns of `SIMILAR TO`, which DataFusion takes for regular expressions, and of `LIKE`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Like, lit};
use serde::{Deserialize, Serialize};

use super::kernel::{Kernel, for_each_text};
use crate::error::bail;
use crate::semantics::utils::literal_text;

/// Translates the standard's pattern to a regular expression that must match the whole text.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SimilarToRegex {
    pub escape: char,
    pub case_insensitive: bool,
}

impl SimilarToRegex {
    fn translate(&self, pattern: &str) -> Result<String> {
        let mut regex = String::from(if self.case_insensitive { "(?is)^(?:" } else { "(?s)^(?:" });
        let (mut characters, mut open_brackets) = (pattern.chars(), 0);
        let exactly = |character: char| format!(r"\x{{{:x}}}", u32::from(character));
        while let Some(character) = characters.next() {
            match character {
                _ if character == self.escape => match characters.next() {
                    // As in PostgreSQL, these escapes are regex character classes.
                    Some(class @ ('d' | 'D' | 's' | 'S' | 'w' | 'W')) => {
                        regex.extend(['\\', class])
                    }
                    Some(escaped) => regex += &exactly(escaped),
                    None => bail!(
                        InvalidInput,
                        "the pattern '{pattern}' ends with its escape character"
                    ),
                },
                '[' | ']' if character == '[' || open_brackets > 0 => {
                    open_brackets += if character == '[' { 1 } else { -1 };
                    regex.push(character);
                }
                '\\' | '&' | '~' | ']' => regex += &exactly(character),
                _ if open_brackets > 0 => regex.push(character),
                '%' => regex += ".*",
                '_' => regex.push('.'),
                '(' => regex += "(?:",
                '.' | '^' | '$' => regex += &exactly(character),
                other => regex.push(other),
            }
        }
        Ok(regex + ")$")
    }
}

impl Kernel for SimilarToRegex {
    fn name(&self) -> String {
        "similar_to_regex".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let patterns = &ColumnarValue::values_to_arrays(arguments)?[0];
        let regexes =
            for_each_text(patterns, |own| self.translate(own), |_, regex| Ok(Some(regex.clone())))?;
        Ok(Arc::new(StringArray::from(regexes)))
    }
}

/// Respells a literal pattern of `LIKE … ESCAPE` with a backslash, the only escape that Arrow has.
pub(crate) fn with_backslash_escape(like: Like) -> Result<Like> {
    let text = literal_text(&like.pattern);
    let (Some(text), Some(escape)) = (text, like.escape_char.filter(|&own| own != '\\')) else {
        return Ok(like);
    };
    let (mut pattern, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match if character == escape { characters.next() } else { Some(character) } {
            Some(plain) if character == escape || plain == '\\' => pattern.extend(['\\', plain]),
            Some(other) => pattern.push(other),
            None => bail!(InvalidInput, "the pattern '{text}' ends with its escape character"),
        }
    }
    Ok(Like { pattern: Box::new(lit(pattern)), escape_char: None, ..like })
}
