//! Changing some members of a file's JSON statistics, while keeping the others digit for digit.

use std::collections::BTreeMap;

use serde_json::json;
use serde_json::value::RawValue;

/// The members of a JSON object, unparsed. Empty if `text` is not a valid object.
pub(super) fn members_of(text: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(text).unwrap_or_default()
}

/// Appends each member of an object and a comma to `json`, except those named in `replaced`.
fn push_other_members(json: &mut String, text: &str, replaced: &[&str]) {
    for (key, value) in members_of(text).iter().filter(|(key, _)| !replaced.contains(&key.as_str()))
    {
        json.extend([&json!(key).to_string(), ":", value.get(), ","]);
    }
}

/// A file's statistics with `numRecords` set, and with `key` set to the JSON `value`.
fn with_member(stats: Option<&str>, stored_rows: u64, key: &str, value: &str) -> String {
    let stats = stats.unwrap_or_default();
    let mut json = format!(r#"{{"numRecords":{stored_rows},"#);
    json.reserve(stats.len() + key.len() + value.len());
    push_other_members(&mut json, stats, &["numRecords", key]);
    json.extend(["\"", key, "\":", value, "}"]);
    json
}

/// The statistics of a file that has just been given a deletion vector.
///
/// The bounds still hold, but are no longer tight. The protocol now requires `numRecords`.
pub(crate) fn with_wide_bounds(stats: Option<&str>, stored_rows: u64) -> String {
    with_member(stats, stored_rows, "tightBounds", "false")
}

/// A file's statistics with `numRecords` set, and with the columns `names` recorded as all null.
pub(crate) fn with_absent_columns(stats: Option<&str>, stored_rows: u64, names: &[&str]) -> String {
    let members = members_of(stats.unwrap_or_default());
    let mut nulls = String::new();
    push_other_members(&mut nulls, members.get("nullCount").map_or("", |own| own.get()), names);
    nulls.extend(names.iter().map(|name| format!("{}:{stored_rows},", json!(name))));
    with_member(stats, stored_rows, "nullCount", &format!("{{{}}}", nulls.trim_end_matches(',')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_keeps_every_digit() {
        let stats = r#"{"maxValues":{"d":12345678901234567890.10},"tightBounds":true}"#;
        let wide =
            r#"{"numRecords":3,"maxValues":{"d":12345678901234567890.10},"tightBounds":false}"#;
        assert_eq!(with_wide_bounds(Some(stats), 3), wide);
        assert_eq!(with_wide_bounds(Some("{"), 3), r#"{"numRecords":3,"tightBounds":false}"#);
    }
}
