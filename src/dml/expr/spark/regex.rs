//! Java's regular expressions, as those of the `regex` crate.

use datafusion::error::Result;

use super::unsupported;

/// Java's classes of characters are of ASCII alone.
const CLASSES: [(char, &str); 7] = [
    ('d', "[[:digit:]]"),
    ('D', "[[:^digit:]]"),
    ('s', "[[:space:]]"),
    ('S', "[[:^space:]]"),
    ('w', "[[:word:]]"),
    ('W', "[[:^word:]]"),
    ('b', r"(?-u:\b)"),
];

/// Java's `.`, which takes none of its five line terminators.
const ANY_IN_LINE: &str = r"[^\n\r\x{85}\x{2028}\x{2029}]";
/// Java's `$` and `\Z`, which also match before a terminator that ends the text.
const END_OF_LAST_LINE: &str = r"(?:\r\n|[\n\r\x{85}\x{2028}\x{2029}])?\z";

pub(super) fn from_java(java: &str) -> Result<String> {
    let (mut pattern, mut rest, mut class_depth) = (String::new(), java.chars(), 0);
    let dot_takes_all = flags(java).is_some_and(|flags| flags.contains('s'));
    loop {
        let is_first = pattern.is_empty();
        let changes_lines = |flag| "md".contains(flag) || flag == 's' && !is_first;
        if class_depth == 0 && flags(rest.as_str()).is_some_and(|own| own.contains(changes_lines)) {
            return Err(unsupported(&"flags m and d of a pattern, or s but at its start"));
        }
        let Some(character) = rest.next() else { return Ok(pattern) };
        let escaped = if character == '\\' { rest.next() } else { None };
        match (character, escaped) {
            _ if let Some((_, class)) = CLASSES.iter().find(|(own, _)| Some(*own) == escaped) => {
                pattern.push_str(class)
            }
            ('$', _) | (_, Some('Z')) if class_depth == 0 => {
                let after = rest.as_str().trim_start_matches(')');
                if !(after.is_empty() || after.starts_with('|')) {
                    return Err(unsupported(&"$ in the middle of a pattern"));
                }
                pattern.push_str(END_OF_LAST_LINE);
            }
            ('.', _) if class_depth == 0 && !dot_takes_all => pattern.push_str(ANY_IN_LINE),
            _ => {
                let opens_class = pattern.ends_with('[') && !pattern.ends_with(r"\[");
                class_depth += i32::from(character == '[');
                class_depth -= i32::from(character == ']' && class_depth > 0 && !opens_class);
                pattern.extend([character].into_iter().chain(escaped));
            }
        }
    }
}

/// The letters of the `(?i)` or `(?i:` that a pattern starts with.
fn flags(pattern: &str) -> Option<&str> {
    let (letters, _) = pattern.strip_prefix("(?")?.split_once([')', ':'])?;
    letters.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '-').then_some(letters)
}
