//! Turning the statistics of many files into typed arrays of bounds.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, StringArray,
    StringViewArray, UInt64Array, new_null_array,
};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use serde_json::value::RawValue;

use super::json::{Next, StatsScanner, unquote};
use crate::table::{ColumnStats, FileStats, Leaf, widen_zero};
use crate::types::{FIRST_GREGORIAN_DAY, FIRST_MODERN_SECOND, value};

pub(super) const SECTIONS: [&str; 3] = ["minValues", "maxValues", "nullCount"];

impl FileStats {
    /// Extracts `leaves` from each file's JSON. What is absent or malformed is unknown.
    ///
    /// Bounds are as logged. [`ColumnStats::widen`] makes them safe to prune by.
    pub(crate) fn parse(stats: &StringViewArray, leaves: &[Leaf]) -> Self {
        let wanted = WantedLeaves::of(leaves);
        // A column is empty until some file has a value for it.
        let mut sections = SECTIONS.map(|_| vec![vec![]; leaves.len()]);
        let mut num_records = vec![None; stats.len()];
        for (file, text) in stats.iter().enumerate() {
            let mut remaining = SECTIONS.len() + 1;
            let scanned = StatsScanner::new(text.unwrap_or_default()).object(|scanner, key| {
                if let Some(section) = SECTIONS.iter().position(|name| *name == key) {
                    let found = &mut sections[section];
                    WantedLeaves::extract(&wanted, scanner, &mut |leaf, text| {
                        found[leaf].resize(stats.len(), None);
                        found[leaf][file] = Some(text)
                    })?;
                } else if key == "numRecords" {
                    num_records[file] = Some(scanner.value()?);
                } else {
                    return scanner.value().map(|_| Next::Member);
                }
                remaining -= 1;
                Some(if remaining == 0 { Next::Stop } else { Next::Member })
            });
            if scanned.is_none() {
                let columns = sections.iter_mut().flatten().chain([&mut num_records]);
                columns.filter_map(|column| column.get_mut(file)).for_each(|text| *text = None);
            }
        }
        let counts = |texts: &[Option<&str>]| match texts {
            [] => UInt64Array::new_null(stats.len()),
            texts => texts.iter().map(|text| (*text)?.parse().ok()).collect(),
        };
        let bounds = |texts: &[Option<&str>], leaf: &Leaf| match texts {
            [] => new_null_array(&leaf.data_type, stats.len()),
            texts => parse_bounds(texts, &leaf.data_type),
        };
        let [mins, maxes, nulls] = &sections;
        let columns = leaves.iter().enumerate().map(|(index, leaf)| ColumnStats {
            min: bounds(&mins[index], leaf),
            max: bounds(&maxes[index], leaf),
            null_count: counts(&nulls[index]),
        });
        Self { columns: columns.collect(), num_records: counts(&num_records) }
    }
}

/// The JSON of each leaf's minimum, maximum and null count in one file's statistics.
pub(super) fn logged_values<'a>(stats: &'a str, leaves: &[Leaf]) -> Vec<[Option<&'a str>; 3]> {
    let (wanted, mut values) = (WantedLeaves::of(leaves), vec![[None; 3]; leaves.len()]);
    let scanned = StatsScanner::new(stats).object(|scanner, key| {
        match SECTIONS.iter().position(|name| *name == key) {
            Some(section) => WantedLeaves::extract(&wanted, scanner, &mut |leaf, text| {
                let is_sound = text != "null" && serde_json::from_str::<&RawValue>(text).is_ok();
                values[leaf][section] = is_sound.then_some(text);
            })?,
            None => _ = scanner.value()?,
        }
        Some(Next::Member)
    });
    scanned.map_or_else(|| vec![[None; 3]; leaves.len()], |()| values)
}

/// A file's `numRecords`, which includes deleted rows. `None` if absent, or if the JSON is cut off.
pub(crate) fn num_records(stats: &str) -> Option<u64> {
    let mut count = None;
    StatsScanner::new(stats).object(|scanner, key| {
        let value = scanner.value()?;
        if key != "numRecords" {
            return Some(Next::Member);
        }
        count = value.parse().ok();
        Some(Next::Skip)
    })?;
    count
}

/// A node in the tree of wanted JSON members: a leaf column, or a struct that holds wanted leaves.
struct WantedLeaves<'a> {
    name: &'a str,
    leaves: Vec<usize>,
    children: Vec<WantedLeaves<'a>>,
    /// The index of the sibling that followed this member last time. Most files share one order.
    next: Cell<usize>,
}

impl<'a> WantedLeaves<'a> {
    fn of(leaves: &'a [Leaf]) -> Vec<Self> {
        Self::tree(leaves.iter().map(|leaf| &leaf.path[..]).enumerate().collect())
    }

    fn tree(mut paths: Vec<(usize, &'a [String])>) -> Vec<Self> {
        paths.sort_by_key(|(_, path)| *path);
        let node = |group: &[(usize, &'a [String])]| {
            let tails = group.iter().map(|(leaf, path)| (*leaf, &path[1..]));
            let (ends, deeper): (Vec<_>, Vec<_>) = tails.partition(|(_, tail)| tail.is_empty());
            let leaves = ends.into_iter().map(|(leaf, _)| leaf).collect();
            Self { name: &group[0].1[0], leaves, children: Self::tree(deeper), next: Cell::new(0) }
        };
        paths.chunk_by(|a, b| a.1[0] == b.1[0]).map(node).collect()
    }

    /// Finds `name` in `wanted`, which is sorted by name, trying the index `guess` first.
    fn find<'w>(wanted: &'w [Self], name: &str, guess: &Cell<usize>) -> Option<&'w Self> {
        if wanted.len() < 4 {
            return wanted.iter().find(|member| member.name == name);
        } else if wanted[guess.get()].name != name {
            guess.set(wanted.binary_search_by(|member| member.name.cmp(name)).ok()?);
        }
        Some(&wanted[guess.get()])
    }

    fn extract<'t>(
        wanted: &[Self],
        scanner: &mut StatsScanner<'t>,
        found: &mut impl FnMut(usize, &'t str),
    ) -> Option<()> {
        let (mut remaining, first) = (wanted.len(), Cell::new(0));
        let mut guess = &first;
        scanner.object(|scanner, key| {
            match Self::find(wanted, key, guess).inspect(|&member| guess = &member.next) {
                None => return scanner.value().map(|_| Next::Member),
                Some(member) if member.leaves.is_empty() => {
                    Self::extract(&member.children, scanner, found)?
                }
                Some(member) => {
                    let text = scanner.value()?;
                    member.leaves.iter().for_each(|&leaf| found(leaf, text));
                }
            }
            remaining -= 1;
            Some(if remaining == 0 { Next::Skip } else { Next::Member })
        })
    }
}

fn parse_bounds(texts: &[Option<&str>], kind: &DataType) -> ArrayRef {
    fn each<T: ArrowPrimitiveType>(
        texts: &[Option<&str>],
        kind: &DataType,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> ArrayRef {
        let values = texts.iter().map(|text| parse((*text)?.trim_matches('"')));
        Arc::new(values.collect::<PrimitiveArray<T>>().with_data_type(kind.clone()))
    }
    let strings = || texts.iter().map(|text| unquote((*text)?));
    match kind {
        DataType::Int8 => each::<Int8Type>(texts, kind, |text| text.parse().ok()),
        DataType::Int16 => each::<Int16Type>(texts, kind, |text| text.parse().ok()),
        DataType::Int32 => each::<Int32Type>(texts, kind, |text| text.parse().ok()),
        DataType::Int64 => each::<Int64Type>(texts, kind, |text| text.parse().ok()),
        DataType::Float32 => each::<Float32Type>(texts, kind, |text| text.parse().ok()),
        DataType::Float64 => each::<Float64Type>(texts, kind, |text| text.parse().ok()),
        DataType::Date32 => each::<Date32Type>(texts, kind, value::parse_date),
        DataType::Timestamp(..) => {
            each::<TimestampMicrosecondType>(texts, kind, value::parse_timestamp)
        }
        DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(texts, kind, |text| value::parse_unscaled(text, *scale))
        }
        DataType::Boolean => {
            Arc::new(texts.iter().map(|text| (*text)?.parse().ok()).collect::<BooleanArray>())
        }
        DataType::Utf8 => Arc::new(strings().collect::<StringArray>()),
        DataType::Utf8View => Arc::new(strings().collect::<StringViewArray>()),
        _ => new_null_array(kind, texts.len()),
    }
}

impl ColumnStats {
    /// Widens the bounds to cover what writers round or truncate. An old date or timestamp becomes
    /// unknown, since a bound that was copied from a footer may be in Spark's legacy calendar.
    pub(crate) fn widen(self) -> Self {
        let Self { min, max, null_count } = self;
        let (min, max): (ArrayRef, ArrayRef) = match min.data_type() {
            DataType::Utf8 => {
                let raised = max.as_string::<i32>().iter().map(|text| text.map(above_prefix));
                (min, Arc::new(raised.collect::<StringArray>()))
            }
            DataType::Utf8View => {
                let raised = max.as_string_view().iter().map(|text| text.map(above_prefix));
                (min, Arc::new(raised.collect::<StringViewArray>()))
            }
            // Timestamps are cut to milliseconds, which is upward for some writers before 1970.
            DataType::Timestamp(..) => {
                let first = (FIRST_MODERN_SECOND + 24 * 60 * 60) * 1_000_000;
                let modern = |bounds| known_from::<TimestampMicrosecondType>(first, &bounds);
                let lower = |t: i64| t.saturating_sub(if t <= 0 { 999 } else { 0 });
                let min = map::<TimestampMicrosecondType>(&min, lower);
                let max = map::<TimestampMicrosecondType>(&max, |t| t.saturating_add(999));
                (modern(min), modern(max))
            }
            DataType::Date32 => {
                let first = FIRST_GREGORIAN_DAY as i32;
                (known_from::<Date32Type>(first, &min), known_from::<Date32Type>(first, &max))
            }
            // Some writers pass decimals through a double, which keeps 15 digits and may fall just
            // short in the last digit. Others clamp decimals of scale 0 to the range of a long.
            DataType::Decimal128(_, scale) => {
                let widen = |bounds: &ArrayRef, clamp: i64, sign: i128| -> ArrayRef {
                    let decimals = bounds.as_primitive::<Decimal128Type>();
                    let widened = decimals.unary_opt::<_, Decimal128Type>(|value| {
                        let error = value.abs() / 10i128.pow(15) * 2 + i128::from(*scale > 0);
                        (*scale > 0 || value != clamp.into()).then_some(value + sign * error)
                    });
                    Arc::new(widened.with_data_type(bounds.data_type().clone()))
                };
                (widen(&min, i64::MIN, -1), widen(&max, i64::MAX, 1))
            }
            _ => (widen_zero(min, -0.0), widen_zero(max, 0.0)),
        };
        Self { min, max, null_count }
    }

    /// Widens the bounds of a double column that was once a float. A float's bound is logged as its
    /// shortest decimal text, which parses to a slightly different double.
    pub(crate) fn widen_floats(self) -> Self {
        if *self.min.data_type() != DataType::Float64 {
            return self;
        }
        let min = map::<Float64Type>(&self.min, |bound| bound.min((bound as f32).into()));
        let max = map::<Float64Type>(&self.max, |bound| bound.max((bound as f32).into()));
        Self { min, max, ..self }
    }
}

/// A string that sorts above every value that a logged maximum may have been truncated from.
fn above_prefix(max: &str) -> String {
    // Spark marks a cut with U+FFFD or DEL, though other characters sort above those.
    let prefix = max.trim_end_matches([char::REPLACEMENT_CHARACTER, '\x7f']);
    format!("{prefix}{0}{0}", char::MAX)
}

/// `bounds`, with every value before `first` made unknown.
fn known_from<T: ArrowPrimitiveType>(first: T::Native, bounds: &ArrayRef) -> ArrayRef {
    let kept = bounds.as_primitive::<T>().unary_opt::<_, T>(|own| (own >= first).then_some(own));
    Arc::new(kept.with_data_type(bounds.data_type().clone()))
}

fn map<T: ArrowPrimitiveType>(array: &ArrayRef, f: impl Fn(T::Native) -> T::Native) -> ArrayRef {
    Arc::new(array.as_primitive::<T>().unary::<_, T>(f).with_data_type(array.data_type().clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn maxima(texts: &[&str], path: &[&str]) -> Vec<Option<i64>> {
        let path = path.iter().map(|name| name.to_string()).collect();
        let stats = StringViewArray::from(texts.to_vec());
        let stats = FileStats::parse(&stats, &[Leaf { path, data_type: DataType::Int64 }]);
        stats.columns[0].max.as_primitive::<Int64Type>().iter().collect()
    }

    #[test]
    fn finds_the_member_among_lookalikes() {
        let texts = [
            r#"{"minValues":{"s":{"x":1},"t":"}"},"maxValues":{"x":8,"s":{"y":[{}],"x":2}}}"#,
            r#"{ "minValues" : { "s" : { "x" : 0 , "y" : "\"}" } } , "maxValues" : { "\u0073" : { "x" : 3 } } }"#,
            r#"{"other":[1,2],"maxValues":{"t":"\"s\":{\"x\":9}","s":null}}"#,
            r#"{"maxValues":{"s":{"x":"high"}}}"#,
        ];
        assert_eq!(maxima(&texts, &["s", "x"]), [Some(2), Some(3), None, None]);
    }

    #[test]
    fn text_cut_anywhere_never_gives_a_wrong_bound() {
        let text =
            r#"{"numRecords":25,"minValues":{"é":1},"maxValues":{"é":123},"nullCount":{"é":0}}"#;
        for cut in (0..text.len()).filter_map(|end| text.get(..end)) {
            assert!(matches!(maxima(&[cut], &["é"])[0], None | Some(123)), "{cut}");
            assert_eq!(num_records(cut), None, "{cut}");
        }
        assert_eq!(num_records(text), Some(25));
    }
}
