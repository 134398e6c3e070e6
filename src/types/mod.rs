//! Helpers for Arrow types and values that do not depend on the table format.

pub(crate) mod arrow_serde;
mod calendar;
mod conform;
pub(crate) mod csv_encoding;
mod fields;
pub(crate) mod json_encoding;
pub(crate) mod value;
pub(crate) mod variant;
pub(crate) mod variant_json;

pub(crate) use self::calendar::{
    FIRST_GREGORIAN_DAY, FIRST_MODERN_SECOND, LegacyCalendar, days_to_proleptic, has_times,
};
pub(crate) use self::conform::{
    AbsentFields, Matching, UUID_TEXT, conform, find_leaf, leaf_count, normalize,
};
pub(crate) use self::fields::{field_named, has_nested_type, is_same_name, is_unnamed, map_parts};
pub(crate) use self::value::{digits_of, has_offset};
pub(crate) use self::variant::is_variant;
