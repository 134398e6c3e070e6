//! Changing some members of a file's JSON statistics, while keeping the others digit for digit.

use std::collections::BTreeMap;

use serde_json::json;
use serde_json::value::RawValue;

/// The members of a JSON object, unparsed. Empty if `text` is not a valid object.
pub(super) fn members_of(text: &str) -> BTreeMap<String, &RawValue> {
    serde_json::from_str(text).unwrap_or_default()
}

/// The `"key":value` text of each member of an object, except those named in `replaced`.
fn other_members(text: &str, replaced: &[&str]) -> Vec<String> {
    let members = members_of(text).into_iter().filter(|(key, _)| !replaced.contains(&&**key));
    members.map(|(key, value)| format!("{}:{value}", json!(key))).collect()
}

/// A file's statistics with `numRecords` set, and with `key` set to the JSON `value`.
fn with_member(stats: Option<&str>, stored_rows: u64, key: &str, value: &str) -> String {
    let mut members = other_members(stats.unwrap_or_default(), &["numRecords", key]);
    members.push(format!(r#""{key}":{value}"#));
    format!(r#"{{"numRecords":{stored_rows},{}}}"#, members.join(","))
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
    let mut nulls = other_members(members.get("nullCount").map_or("", |nulls| nulls.get()), names);
    nulls.extend(names.iter().map(|name| format!("{}:{stored_rows}", json!(name))));
    with_member(stats, stored_rows, "nullCount", &format!("{{{}}}", nulls.join(",")))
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
