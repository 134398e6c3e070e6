//! Making an array of any type from the values of text files.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, ListArray, MapArray, NullBufferBuilder, OffsetBufferBuilder, StructArray,
};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::error::Result;

use super::ReadOptions;
use super::guess::Spelling;
use super::scalar::Scalars;
use super::value::{Fitted, Misfit, Positions, Value, items, members};

/// What a value takes in an array, apart from its text.
const VALUE_BYTES: usize = 16;

/// What the builders of one batch share.
pub(super) struct Building<'a> {
    pub options: &'a ReadOptions,
    /// That of the column in hand.
    pub spelling: Spelling,
    pub bytes: usize,
    /// Arrays of sparse objects can be far larger than their text.
    pub max_bytes: usize,
}

enum Builder {
    Scalars(Scalars),
    Struct(Columns, NullBufferBuilder),
    Lists(Lists),
}

/// Lists, or maps, which are lists of entries.
struct Lists {
    item: FieldRef,
    is_map: bool,
    items: Box<Builder>,
    offsets: OffsetBufferBuilder<i32>,
    nulls: NullBufferBuilder,
}

/// The builders of a row's columns or a struct's fields.
pub(super) struct Columns {
    fields: Fields,
    pub positions: Positions,
    /// Each with whether the row in hand has given it a value.
    builders: Vec<(Builder, bool)>,
}

impl Columns {
    pub(super) fn new(fields: &Fields) -> Self {
        let positions = Positions::of(fields);
        let builders = fields.iter().map(|field| (Builder::new(field.data_type()), false));
        Self { fields: fields.clone(), positions, builders: builders.collect() }
    }

    pub(super) fn push(&mut self, at: usize, value: &Value, building: &mut Building) -> Fitted {
        let (builder, has_value) = &mut self.builders[at];
        match std::mem::replace(has_value, true) {
            true => Err(Misfit::twice()),
            false => builder.push(value, building),
        }
    }

    pub(super) fn end_row(&mut self, building: &mut Building) {
        for (builder, has_value) in &mut self.builders {
            if !std::mem::take(has_value) {
                builder.push_null(building);
            }
        }
    }

    pub(super) fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.builders.iter_mut().map(|(builder, _)| builder.finish()).collect()
    }
}

impl Builder {
    fn new(kind: &DataType) -> Self {
        let nulls = NullBufferBuilder::new(0);
        match kind {
            DataType::Struct(fields) => Self::Struct(Columns::new(fields), nulls),
            DataType::List(item) | DataType::Map(item, _) => Self::Lists(Lists {
                item: Arc::clone(item),
                is_map: matches!(kind, DataType::Map(..)),
                items: Box::new(Self::new(item.data_type())),
                offsets: OffsetBufferBuilder::new(0),
                nulls,
            }),
            _ => Self::Scalars(Scalars::new(kind)),
        }
    }

    fn push_null(&mut self, building: &mut Building) {
        building.bytes += VALUE_BYTES;
        match self {
            Self::Scalars(scalars) => scalars.push_null(),
            Self::Struct(fields, nulls) => {
                fields.end_row(building);
                nulls.append_null();
            }
            Self::Lists(Lists { offsets, nulls, .. }) => {
                offsets.push_length(0);
                nulls.append_null();
            }
        }
    }

    fn push(&mut self, value: &Value, building: &mut Building) -> Fitted {
        let keeps_blanks = matches!(self, Self::Scalars(scalars) if scalars.keeps(value));
        if *value == Value::Null || !keeps_blanks && value.text().trim().is_empty() {
            self.push_null(building);
            return Ok(());
        }
        building.bytes += VALUE_BYTES;
        if building.bytes > building.max_bytes {
            return Err(Misfit(
                "its row is past the limit on one row; raise the memory limit, or read the column \
                 as text with the option types"
                    .to_owned(),
            ));
        }
        match self {
            Self::Scalars(scalars) => {
                building.bytes += value.text().len();
                return scalars.push(value, building);
            }
            Self::Struct(fields, nulls) => {
                for (name, member) in members(nested(value, '{')?)? {
                    let at = fields.positions.find(&name).ok_or_else(|| {
                        Misfit(format!(
                            "its type has no field '{name}'; SET lake.merge_schema = true"
                        ))
                    })?;
                    let pushed = fields.push(at, &Value::of_json(member)?, building);
                    pushed.map_err(|misfit| misfit.inside(&name))?;
                }
                fields.end_row(building);
                nulls.append_non_null();
            }
            Self::Lists(Lists { is_map, items: all, offsets, nulls, .. }) => {
                offsets.push_length(match &mut **all {
                    Self::Struct(parts, entries) if *is_map => {
                        let members = members(nested(value, '{')?)?;
                        for (key, member) in &members {
                            parts.push(0, &Value::Field(key), building)?;
                            parts.push(1, &Value::of_json(member)?, building)?;
                            parts.end_row(building);
                            entries.append_non_null();
                        }
                        members.len()
                    }
                    all => {
                        let items = items(nested(value, '[')?)?;
                        for item in &items {
                            all.push(&Value::of_json(item)?, building)?;
                        }
                        items.len()
                    }
                });
                nulls.append_non_null();
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Scalars(scalars) => scalars.finish()?,
            Self::Struct(columns, nulls) => {
                let (rows, fields) = (nulls.len(), columns.fields.clone());
                let arrays = columns.finish()?;
                Arc::new(StructArray::try_new_with_length(fields, arrays, nulls.finish(), rows)?)
            }
            Self::Lists(Lists { item, is_map, items, offsets, nulls }) => {
                let offsets = std::mem::replace(offsets, OffsetBufferBuilder::new(0)).finish();
                let (item, items, nulls) = (Arc::clone(item), items.finish()?, nulls.finish());
                match items.as_struct_opt().filter(|_| *is_map).cloned() {
                    Some(entries) => {
                        Arc::new(MapArray::try_new(item, offsets, entries, nulls, false)?)
                    }
                    None => Arc::new(ListArray::try_new(item, offsets, items, nulls)?),
                }
            }
        })
    }
}

/// The JSON of an object or an array, which a field of CSV may hold too.
fn nested<'a>(value: &'a Value, opening: char) -> Fitted<&'a str> {
    let kind = if opening == '{' { "object" } else { "array" };
    let json = Some(value.text().trim()).filter(|text| text.starts_with(opening));
    json.ok_or_else(|| {
        Misfit(format!("{value} is not a JSON {kind}; mend it, or give the option types"))
    })
}
