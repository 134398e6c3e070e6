//! `COPY … TO 'path' (FORMAT csv, HEADER)`, as PostgreSQL and DuckDB write it, and the format that a
//! path's endings imply.

use datafusion::error::Result;
use datafusion::sql::parser::{CopyToSource, CopyToStatement};
use datafusion::sql::sqlparser::ast::Value;
use datafusion::sql::sqlparser::keywords::Keyword::{TO, WITH};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use super::parts::{Parsed, text};
use crate::error::{bail, nearest};

const COMPRESSION: &str = "format.compression";

/// Each option in brackets, and DataFusion's name for it.
const OPTIONS: [(&str, &str); 12] = [
    ("header", "format.has_header"),
    ("delimiter", "format.delimiter"),
    ("delim", "format.delimiter"),
    ("sep", "format.delimiter"),
    ("quote", "format.quote"),
    ("escape", "format.escape"),
    ("null", "format.null_value"),
    ("nullstr", "format.null_value"),
    ("dateformat", "format.date_format"),
    ("compression", COMPRESSION),
    ("codec", COMPRESSION),
    ("row_group_size", "format.max_row_group_size"),
];

/// The endings of compressed text files, and their codecs.
const CODECS: [(&str, &str); 4] = [("gz", "gzip"), ("bz2", "bzip2"), ("xz", "xz"), ("zst", "zstd")];

/// The Parquet codecs that DataFusion takes only with a level, and a usual level of each.
const LEVELS: [(&str, u8); 3] = [("zstd", 3), ("gzip", 6), ("brotli", 4)];

/// Parses what follows `COPY`. `None` unless options in brackets follow the path.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<CopyToStatement>> {
    let Some(mut copy) = parser.maybe_parse(up_to_options)? else { return Ok(None) };
    loop {
        let name = parser.parse_identifier()?.value.to_lowercase();
        let _ = parser.consume_token(&Token::Eq);
        match &*name {
            "format" => copy.stored_as = Some(text(parser)?),
            "partition_by" if parser.peek_token() == Token::LParen => {
                copy.partitioned_by =
                    parser.parse_parenthesized(|own| own.parse_comma_separated(text))?
            }
            "partition_by" => copy.partitioned_by = vec![text(parser)?],
            _ if let Some((_, key)) = OPTIONS.iter().find(|(own, _)| *own == name) => {
                let is_bare = [Token::Comma, Token::RParen].contains(&parser.peek_token().token);
                let value = if is_bare && name == "header" { "true".into() } else { text(parser)? };
                let value = match (&*value, *key) {
                    (r"\t", _) => "\t".into(),
                    (codec, COMPRESSION) if codec.eq_ignore_ascii_case("none") => {
                        "uncompressed".into()
                    }
                    (_, "format.delimiter" | "format.quote" | "format.escape")
                        if value.len() != 1 =>
                    {
                        bail!(InvalidInput, "the option {name} of COPY must be one ASCII character")
                    }
                    _ => value,
                };
                copy.options.push(((*key).to_owned(), Value::SingleQuotedString(value)));
            }
            _ => {
                let known =
                    || ["format", "partition_by"].into_iter().chain(OPTIONS.map(|own| own.0));
                let (hint, known) = (nearest(&name, known()), known().join(", "));
                bail!(
                    Unsupported,
                    unknown = &name,
                    "COPY has no option {name}; its options are: {known}{hint}"
                )
            }
        }
        if !parser.consume_token(&Token::Comma) {
            parser.expect_token(&Token::RParen)?;
            return Ok(Some(copy));
        }
    }
}

fn up_to_options(parser: &mut Parser) -> Parsed<CopyToStatement> {
    let source = match parser.peek_token() == Token::LParen {
        true => CopyToSource::Query(parser.parse_parenthesized(Parser::parse_query)?),
        false => CopyToSource::Relation(parser.parse_object_name(false)?),
    };
    parser.expect_keyword_is(TO)?;
    let target = parser.parse_literal_string()?;
    let _ = parser.parse_keyword(WITH);
    parser.expect_token(&Token::LParen)?;
    Ok(CopyToStatement { source, target, partitioned_by: vec![], stored_as: None, options: vec![] })
}

/// Fills in the format and the compression of a path such as `a.jsonl.gz`, and a codec's level.
pub(super) fn complete_format(copy: &mut CopyToStatement) {
    let path = copy.target.to_lowercase();
    let mut endings = path.rsplit('.').take(path.matches('.').count()).peekable();
    let codec = CODECS.into_iter().find(|(own, _)| endings.next_if_eq(own).is_some());
    let format = copy.stored_as.as_ref().map(|own| own.to_lowercase());
    let format = match format.as_deref().or(endings.next()) {
        Some("json" | "jsonl" | "ndjson") => "json",
        Some("csv") => "csv",
        Some("parquet") => "parquet",
        _ => return,
    };
    copy.stored_as = Some(format.to_owned());
    let is_compression = |key: &str| {
        COMPRESSION.ends_with(&format!(".{}", key.to_lowercase().trim_start_matches("format.")))
    };
    match (copy.options.iter_mut().find(|(key, _)| is_compression(key)), codec) {
        (Some((_, Value::SingleQuotedString(given))), _) if format == "parquet" => {
            if let Some((name, level)) = LEVELS.iter().find(|own| own.0.eq_ignore_ascii_case(given))
            {
                *given = format!("{name}({level})");
            }
        }
        (None, Some((_, codec))) if format != "parquet" => {
            copy.options.push((COMPRESSION.to_owned(), Value::SingleQuotedString(codec.to_owned())))
        }
        _ => {}
    }
}
