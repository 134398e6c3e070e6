//! `split` and `regexp_extract`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarUDF};
use datafusion::prelude::lit;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::engine::memory::InputLimit;
use crate::error::{bail, error};
use crate::semantics::functions::kernel::{Kernel, for_each_text};
use crate::semantics::functions::macros::{Call, Macro};

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    vec![
        Macro::udf("split", "text, a separator, and perhaps the most parts to make", |call| {
            let mut args = arguments(call)?;
            args.resize(3, lit(0_i64));
            Ok(Split { memory_limit: call.memory_limit() }.call(args))
        }),
        Macro::udf("regexp_extract", "text, a pattern, and perhaps a group's number", |call| {
            Ok(Extract.call(arguments(call)?))
        }),
    ]
}

/// Two texts, and perhaps an integer.
fn arguments(call: &Call) -> Result<Vec<Expr>> {
    match call.args.len() {
        2 => Ok(vec![call.text(0)?, call.text(1)?]),
        3 => Ok(vec![call.text(0)?, call.text(1)?, call.integer(2, DataType::Int64)?]),
        _ => Err(call.misuse()),
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| {
        error!(InvalidInput, "'{pattern}' is not a regular expression that Weir takes: {cause}")
    })
}

/// `split(text, separator, limit)`. A limit above zero is the most parts to make.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Split {
    memory_limit: usize,
}

/// A separator is a regular expression in Spark, and plain text in DuckDB. One such as `.` or `||`
/// is of no use as the first, and so is taken as the second.
fn separator(text: &str) -> Result<Regex> {
    let is_plain = text.chars().count() == 1 || text.chars().all(|own| ". |".contains(own));
    let separator = if is_plain { compile(&regex::escape(text)) } else { compile(text) }?;
    if !is_plain && separator.is_match("") {
        bail!(
            InvalidInput,
            "as a regular expression, the separator '{text}' matches empty text; to split at it as \
             it is written, use string_to_array"
        );
    }
    Ok(separator)
}

impl Kernel for Split {
    fn name(&self) -> String {
        "split".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Utf8, true))
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let (texts, limits) =
            (arguments[0].as_string_view(), arguments[2].as_primitive::<Int64Type>());
        let (mut lists, mut rows) = (ListBuilder::new(StringBuilder::new()), 0);
        let split = |row, separator: &Regex| {
            if texts.is_null(row) || limits.is_null(row) {
                return Ok(None);
            }
            lists.append_nulls(row - std::mem::replace(&mut rows, row + 1));
            let (text, mut start) = (texts.value(row), 0);
            let cuts = usize::try_from(limits.value(row).saturating_sub(1)).unwrap_or(usize::MAX);
            // An empty separator parts the characters, and makes no part before or after them.
            let inside =
                separator.find_iter(text).filter(|at| at.end() > 0 && at.start() < text.len());
            let parts = lists.values();
            for found in inside.take(cuts) {
                parts.append_value(&text[start..found.start()]);
                start = found.end();
                let bytes = parts.values_slice().len() + size_of_val(parts.offsets_slice());
                InputLimit::Result.admit(bytes, self.memory_limit, "the result of split")?;
            }
            parts.append_value(&text[start..]);
            lists.append(true);
            Ok(Some(()))
        };
        for_each_text(&arguments[1], separator, split)?;
        lists.append_nulls(texts.len() - rows);
        Ok(Arc::new(lists.finish()))
    }
}

/// `regexp_extract(text, pattern[, group])`, which is empty if nothing matches. The group is the
/// first by default, or the whole match if the pattern has none.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Extract;

impl Kernel for Extract {
    fn name(&self) -> String {
        "regexp_extract".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let texts = arguments[0].as_string_view();
        let groups = arguments.get(2).map(|own| own.as_primitive::<Int64Type>());
        let extract = |row, pattern: &Regex| {
            if arguments.iter().any(|own| own.is_null(row)) {
                return Ok(None);
            }
            let last = pattern.captures_len() as i64 - 1;
            let group = groups.map_or(last.min(1), |own| own.value(row));
            if !(0..=last).contains(&group) {
                bail!(
                    InvalidInput,
                    "the pattern '{pattern}' has no group {group}; give 0 to {last}"
                );
            }
            let found = pattern.captures(texts.value(row)).and_then(|own| own.get(group as usize));
            Ok(Some(found.map_or("", |own| own.as_str())))
        };
        Ok(Arc::new(StringArray::from(for_each_text(&arguments[1], compile, extract)?)))
    }
}
