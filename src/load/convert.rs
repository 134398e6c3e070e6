//! Making an array of any type from a column of the values of text files.

use std::sync::Arc;

use bumpalo::Bump;
use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder, ListArray, MapArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use itertools::Itertools;

use super::guess::Spelling;
use super::options::ReadOptions;
use super::text::json;
use super::value::{Positions, Value, ValueError, ValueKind, ValueResult};

/// The bytes that one row takes in an array, apart from its text.
pub(super) const VALUE_BYTES: usize = 16;

/// Converts the columns of one batch.
pub(super) struct Converter<'a> {
    pub options: &'a ReadOptions,
    pub arena: &'a Bump,
    /// How the current column spells numbers and dates.
    pub spelling: Spelling,
    /// The bytes that arrays may still take, or `None` once that limit is exceeded. The arrays of
    /// sparse objects can be far larger than their text.
    pub room: Option<usize>,
    /// The values that missed their type's fast path, and so could have changed the inferred type.
    pub slow_path_values: Vec<Value<'a>>,
    /// Whether an object may have members that its struct type lacks.
    pub skips_unknown_fields: bool,
}

impl<'a> Converter<'a> {
    pub(super) fn new(options: &'a ReadOptions, arena: &'a Bump, room: usize) -> Self {
        let (spelling, slow_path_values, skips_unknown_fields) = Default::default();
        Self { options, arena, spelling, room: Some(room), slow_path_values, skips_unknown_fields }
    }

    /// Builds an array of `rows` rows, in which a row that has no value is null.
    pub(super) fn array(
        &mut self,
        values: &[Value<'a>],
        rows: usize,
        kind: &DataType,
    ) -> ValueResult<ArrayRef> {
        self.take_room(rows * VALUE_BYTES)?;
        match kind {
            DataType::Struct(fields) => self.structs(values, rows, fields),
            DataType::List(item) => self.lists(values, rows, item, None),
            DataType::Map(item, _) if let DataType::Struct(parts) = item.data_type() => {
                self.lists(values, rows, item, Some(parts))
            }
            _ => self.scalars(values, rows, kind),
        }
    }

    fn take_room(&mut self, bytes: usize) -> ValueResult {
        self.room = self.room.and_then(|room| room.checked_sub(bytes));
        let cause = "its row is past the limit on one row; raise the memory limit, or read the \
                     column as text with the option types";
        self.room.map(drop).ok_or_else(|| ValueError::new(0, cause))
    }

    fn structs(
        &mut self,
        objects: &[Value<'a>],
        rows: usize,
        fields: &Fields,
    ) -> ValueResult<ArrayRef> {
        let values = self.members(objects, fields)?;
        let array = |(field, values): (&FieldRef, &Vec<_>)| {
            self.array(values, rows, field.data_type()).map_err(|fault| fault.inside(field.name()))
        };
        let arrays = fields.iter().zip(&values).map(array).collect::<ValueResult<_>>()?;
        let nulls = Some(nulls(objects, rows));
        let structs = StructArray::try_new_with_length(fields.clone(), arrays, nulls, rows);
        Ok(Arc::new(structs.map_err(|cause| ValueError::new(0, cause))?))
    }

    /// The values of each field in some objects.
    fn members(&self, objects: &[Value<'a>], fields: &Fields) -> ValueResult<Vec<Vec<Value<'a>>>> {
        let known = Positions::of(fields.iter().map(|field| field.name()));
        let mut values = vec![Vec::<Value>::new(); fields.len()];
        if self.skips_unknown_fields {
            for object in objects {
                json::for_each_part(object, ValueKind::Object, self.arena, |name, value| {
                    let Some((at, value)) = known.find(name).zip(value) else { return Ok(()) };
                    if values[at].last().is_some_and(|last| last.row == value.row) {
                        return Err(ValueError::twice(value.row).inside(name));
                    }
                    values[at].push(value);
                    Ok(())
                })?;
            }
            return Ok(values);
        }
        for (name, members) in json::fields(objects, fields.len() + 1_000, self.arena)?.columns {
            let cause =
                format_args!("its type has no field '{name}'; SET lake.merge_schema = true");
            match (known.find(name), members.first()) {
                (Some(at), _) => values[at] = members,
                (None, Some(first)) => return Err(ValueError::new(first.row, cause)),
                (None, None) => {}
            }
        }
        Ok(values)
    }

    /// Builds a list array, or a map array if `parts` gives the key and value fields.
    fn lists(
        &mut self,
        lists: &[Value<'a>],
        rows: usize,
        item: &FieldRef,
        parts: Option<&Fields>,
    ) -> ValueResult<ArrayRef> {
        let (mut keys, mut items, mut lengths, mut count) = (vec![], vec![], vec![0; rows], 0);
        let kind = parts.map_or(ValueKind::Array, |_| ValueKind::Object);
        for list in lists {
            json::for_each_part(list, kind, self.arena, |text, value| {
                keys.extend(parts.map(|_| Value { text, row: count, kind: ValueKind::Field }));
                items.extend(value.map(|value| Value { row: count, ..value }));
                lengths[list.row as usize] += 1;
                count += 1;
                self.take_room(size_of::<Value>())
            })?;
            let own_keys = &keys[keys.len().saturating_sub(lengths[list.row as usize])..];
            if !own_keys.iter().map(|key| key.text).all_unique() {
                return Err(ValueError::new(list.row, "a map has a key twice; remove one"));
            }
        }
        // The array of the items takes its own room.
        self.room = self.room.map(|room| room + count as usize * VALUE_BYTES);
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
        let mut array = |values: &[Value<'a>], field: &FieldRef| {
            self.array(values, count as usize, field.data_type()).map_err(|mut fault| {
                fault.row = offsets[1..].partition_point(|&end| end as u32 <= fault.row) as u32;
                fault
            })
        };
        let (field, nulls) = (Arc::clone(item), Some(nulls(lists, rows)));
        let made = match parts {
            Some(parts) => {
                let columns = vec![array(&keys, &parts[0])?, array(&items, &parts[1])?];
                StructArray::try_new(parts.clone(), columns, None)
                    .and_then(|all| MapArray::try_new(field, offsets.clone(), all, nulls, false))
                    .map(|maps| Arc::new(maps) as _)
            }
            None => ListArray::try_new(field, offsets.clone(), array(&items, item)?, nulls)
                .map(|lists| Arc::new(lists) as _),
        };
        made.map_err(|cause| ValueError::new(0, cause))
    }
}

/// A row is null if it has no value, or a blank one.
pub(super) fn nulls(values: &[Value], rows: usize) -> NullBuffer {
    let mut valid = BooleanBufferBuilder::new(rows);
    valid.append_n(rows, false);
    values.iter().for_each(|value| valid.set_bit(value.row as usize, !value.is_blank()));
    valid.finish().into()
}
