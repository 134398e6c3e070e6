//! Writing a file's statistics, from those in its Parquet footer.

use std::collections::BTreeMap;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Field, FieldRef, Fields,
};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::scalar::ScalarValue;
use serde_json::json;

use super::amend::members_of;
use super::read::logged_values;
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::properties::StatsColumns;
use crate::table::{FileAction, Leaf, StatsEncoder, has_usable_bounds};
use crate::types::{Matching, conform, find_leaf, is_variant, leaf_count, value};

/// The characters of a string that a bound keeps.
const STRING_PREFIX: usize = 32;

/// Writes the statistics of a table's data files.
#[derive(Debug)]
pub(crate) struct StatsWriter {
    members: Vec<Member>,
    matching: Matching,
    /// The materialised row tracking columns, if these files lack them. Logging them as all null
    /// shows that the files' row ids are fresh, so that a scan can prune by row id.
    absent: Vec<String>,
}

/// A column or nested field that gets statistics, or a struct with fields that do.
#[derive(Debug)]
struct Member {
    /// The physical fields from the top-level column down to this member.
    path: Vec<FieldRef>,
    /// The index of its Parquet leaf column in a file that Weir writes. `None` for a struct.
    leaf: Option<usize>,
    children: Vec<Member>,
}

impl Member {
    fn field(&self) -> &Field {
        &self.path[self.path.len() - 1]
    }

    fn leaves(&self) -> Vec<Leaf> {
        let path = self.path.iter().map(|field| field.name().clone()).collect();
        let own = self.leaf.map(|_| Leaf { path, data_type: self.field().data_type().clone() });
        own.into_iter().chain(self.children.iter().flat_map(Self::leaves)).collect()
    }
}

/// The state of a walk over the schema that chooses which fields get statistics.
struct StatsColumnChooser<'a> {
    wanted: &'a StatsColumns,
    /// The physical paths that always get statistics: clustering and row tracking columns.
    required: &'a [Vec<String>],
    names: Vec<&'a str>,
    path: Vec<FieldRef>,
    fields_seen: usize,
    next_leaf: usize,
}

impl<'a> StatsColumnChooser<'a> {
    fn choose(&mut self, logical: &'a Field, physical: &FieldRef) -> Option<Member> {
        if physical.data_type().is_null() {
            return None;
        }
        self.names.push(logical.name());
        self.path.push(physical.clone());
        let mut member = Member { path: self.path.clone(), leaf: None, children: vec![] };
        if let (DataType::Struct(named), DataType::Struct(stored)) =
            (logical.data_type(), physical.data_type())
            && !is_variant(physical.data_type())
        {
            let pairs = named.iter().zip(stored);
            member.children = pairs.filter_map(|(l, p)| self.choose(l, p)).collect();
        } else {
            let chosen = !physical.data_type().is_nested() && self.is_wanted();
            member.leaf = chosen.then_some(self.next_leaf);
            self.fields_seen += 1;
            self.next_leaf += leaf_count(std::slice::from_ref(physical));
        }
        self.names.pop();
        self.path.pop();
        (member.leaf.is_some() || !member.children.is_empty()).then_some(member)
    }

    fn is_wanted(&self) -> bool {
        let is_named = match self.wanted {
            StatsColumns::First(count) => self.fields_seen < *count,
            StatsColumns::Named(paths) => paths.iter().any(|path| {
                path.len() <= self.names.len()
                    && path.iter().zip(&self.names).all(|(a, b)| a.eq_ignore_ascii_case(b))
            }),
        };
        is_named
            || self.required.iter().any(|path| path.iter().eq(self.path.iter().map(|f| f.name())))
    }
}

/// The minimum, maximum and null count of a member, as JSON.
type LeafValues = [Option<String>; 3];

impl StatsWriter {
    pub(crate) fn try_new(table: &Definition) -> Result<Self> {
        let (schema, wanted) = (&table.schema, &table.properties().stats_columns()?);
        let tracked = table.stored_id_columns().into_iter().flatten().map(str::to_owned);
        let mut required = table.clustering.clone();
        required.extend(tracked.clone().map(|name| vec![name]));
        let mut chooser = StatsColumnChooser {
            wanted,
            required: &required,
            names: vec![],
            path: vec![],
            fields_seen: 0,
            next_leaf: 0,
        };
        let members = schema.stored_columns().into_iter().filter_map(|column| {
            chooser.choose(schema.logical.field(column), &schema.physical.fields()[column])
        });
        let absent = tracked.filter(|_| schema.row_ids.is_none()).collect();
        Ok(Self { members: members.collect(), matching: schema.matching, absent })
    }

    /// The JSON for another writer's file, whose columns are `fields`.
    pub(crate) fn adopt(&self, footer: &ParquetMetaData, fields: &Fields) -> Result<String> {
        self.write(footer, false, &|member, _| self.read_footer(member, footer, fields, false))
    }

    /// A member's statistics from a Parquet footer. `is_ours` says that Weir encoded the column.
    fn read_footer(
        &self,
        member: &Member,
        footer: &ParquetMetaData,
        fields: &Fields,
        is_ours: bool,
    ) -> Result<LeafValues> {
        let Some((leaf, stored)) = find_leaf(fields, &member.path, self.matching) else {
            return Ok(LeafValues::default());
        };
        let [min, max, nulls] = leaf_values(&stored, member.field(), leaf, footer)?;
        // Other writers' bounds leave NaN out, and do not say whether the column has one.
        let is_safe = is_ours
            || has_usable_bounds(footer, leaf, &stored) && !stored.data_type().is_floating();
        Ok([min.filter(|_| is_safe), max.filter(|_| is_safe), nulls])
    }

    fn write(
        &self,
        footer: &ParquetMetaData,
        is_tight: bool,
        of_leaf: &dyn Fn(&Member, usize) -> Result<LeafValues>,
    ) -> Result<String> {
        let mut sections = sections(&self.members, of_leaf)?;
        let rows = footer.file_metadata().num_rows();
        sections[2].extend(self.absent.iter().map(|name| format!("{}:{rows}", json!(name))));
        let [min, max, nulls] = sections.map(|members| members.join(","));
        Ok(format!(
            r#"{{"numRecords":{rows},"minValues":{{{min}}},"maxValues":{{{max}}},"nullCount":{{{nulls}}},"tightBounds":{is_tight}}}"#
        ))
    }
}

impl StatsEncoder for StatsWriter {
    fn leaves(&self) -> Vec<Leaf> {
        self.members.iter().flat_map(Member::leaves).collect()
    }

    fn of_new_file(&self, footer: &ParquetMetaData) -> Result<String> {
        self.write(footer, true, &|member, leaf| {
            leaf_values(member.field(), member.field(), leaf, footer)
        })
    }

    fn of_patch(
        &self,
        footer: &ParquetMetaData,
        fields: &Fields,
        changed: &[FieldRef],
        old: &FileAction,
    ) -> Result<String> {
        let (text, leaves) = (old.stats.as_deref().unwrap_or_default(), self.leaves());
        let logged: BTreeMap<_, _> =
            leaves.iter().map(|leaf| &leaf.path).zip(logged_values(text, &leaves)).collect();
        let is_changed = |column: &String| changed.iter().any(|field| field.name() == column);
        let is_tight = old.deletion_vector.is_none()
            && members_of(text).get("tightBounds").is_none_or(|flag| flag.get() == "true")
            && logged.iter().all(|(path, values)| is_changed(&path[0]) || values[2].is_some());
        self.write(footer, is_tight, &|member, _| {
            let path: Vec<_> = member.path.iter().map(|field| field.name().clone()).collect();
            match logged[&path] {
                _ if is_changed(&path[0]) => self.read_footer(member, footer, fields, true),
                [None, None, None] => self.read_footer(member, footer, fields, false),
                values => Ok(values.map(|value| value.map(str::to_owned))),
            }
        })
    }
}

/// The JSON members of `minValues`, `maxValues` and `nullCount`, in that order.
fn sections(
    members: &[Member],
    of_leaf: &dyn Fn(&Member, usize) -> Result<LeafValues>,
) -> Result<[Vec<String>; 3]> {
    let mut all: [Vec<String>; 3] = Default::default();
    for member in members {
        let values = match member.leaf {
            Some(leaf) => of_leaf(member, leaf)?,
            None => sections(&member.children, of_leaf)?
                .map(|inner| (!inner.is_empty()).then(|| format!("{{{}}}", inner.join(",")))),
        };
        let name = json!(member.field().name());
        for (section, value) in all.iter_mut().zip(values) {
            section.extend(value.map(|value| format!("{name}:{value}")));
        }
    }
    Ok(all)
}

/// The footer's statistics for a leaf, cast from its `stored` type to that of the table's `field`.
fn leaf_values(
    stored: &Field,
    field: &Field,
    leaf: usize,
    footer: &ParquetMetaData,
) -> Result<LeafValues> {
    let nulls = |group: usize| footer.row_group(group).column(leaf).statistics()?.null_count_opt();
    let null_count: Option<u64> = (0..footer.num_row_groups()).map(nulls).sum();
    let null_count = null_count.map(|count| count.to_string());
    let with_values = || {
        let groups = footer.row_groups().iter().enumerate();
        groups.filter(|(at, group)| nulls(*at) != Some(group.num_rows() as u64)).map(|(_, g)| g)
    };
    let parquet_schema = footer.file_metadata().schema_descr();
    let converter = StatisticsConverter::from_column_index(leaf, stored, parquet_schema)?;
    let typed = |bounds: ArrayRef| conform(&bounds, field, Matching::Name);
    let min = bound(&typed(converter.row_group_mins(with_values())?)?, BoundSide::Min)?;
    let max = bound(&typed(converter.row_group_maxes(with_values())?)?, BoundSide::Max)?;
    Ok([min, max, null_count])
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BoundSide {
    Min,
    Max,
}

/// The outermost of the row groups' bounds as JSON, if all are known and JSON can hold it.
fn bound(bounds: &ArrayRef, side: BoundSide) -> Result<Option<String>> {
    if bounds.null_count() > 0 {
        return Ok(None);
    }
    let values = (0..bounds.len()).map(|row| ScalarValue::try_from_array(bounds, row));
    let values = values.collect::<Result<Vec<_>>>()?.into_iter();
    let outermost = values.reduce(|a, b| if (b > a) == (side == BoundSide::Max) { b } else { a });
    Ok(outermost.and_then(|value| bound_to_json(value, side)))
}

fn bound_to_json(value: ScalarValue, side: BoundSide) -> Option<String> {
    let text = match value {
        ScalarValue::Float32(value) => return bound_to_json(f64::from(value?).into(), side),
        ScalarValue::Float64(value) => {
            return Some(serde_json::Number::from_f64(value?)?.to_string());
        }
        ScalarValue::Decimal128(value, precision, scale) => {
            return Some(Decimal128Type::format_decimal(value?, precision, scale));
        }
        _ if value.data_type().is_integer() => return Some(value.to_string()),
        ScalarValue::Date32(days) => value::to_date(days?)?.to_string(),
        ScalarValue::TimestampMicrosecond(micros, zone) => {
            // The log keeps milliseconds. Rounding outward is safe whatever a reader assumes.
            let micros = micros?.checked_add(if side == BoundSide::Max { 999 } else { 0 })?;
            let pattern = zone.map_or("%FT%T%.3f", |_| "%FT%T%.3fZ");
            value::to_datetime(micros)?.format(pattern).to_string()
        }
        ScalarValue::Utf8(text) | ScalarValue::Utf8View(text) => truncate(&text?, side)?,
        _ => return None,
    };
    Some(json!(text).to_string())
}

/// A short string that is no higher than a minimum, or no lower than a maximum.
fn truncate(text: &str, side: BoundSide) -> Option<String> {
    let mut prefix: String = text.chars().take(STRING_PREFIX).collect();
    if side == BoundSide::Min || prefix.len() == text.len() {
        return Some(prefix);
    }
    loop {
        if let Some(next) = (prefix.pop()?..=char::MAX).nth(1) {
            prefix.push(next);
            return Some(prefix);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncated_bounds_enclose_the_value() {
        for last in ['a', '\u{7f}', '\u{d7ff}', '\u{ffff}', '😀', char::MAX] {
            let text = format!("{}{last}😀", "x".repeat(STRING_PREFIX - 1));
            let min = truncate(&text, BoundSide::Min).unwrap();
            let max = truncate(&text, BoundSide::Max).unwrap();
            assert!(min < text && text < max && max.chars().count() <= STRING_PREFIX);
        }
        assert_eq!(truncate(&char::MAX.to_string().repeat(40), BoundSide::Max), None);
    }
}
