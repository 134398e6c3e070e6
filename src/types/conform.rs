//! Reshaping arrays from the type that a file has to the type that its reader wants.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Float32Type, Float64Type};
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::scalar::ScalarValue;
use uuid::Uuid;

use super::variant::{self, is_variant};
use crate::error::{bail, error};

/// The metadata key of a text field that files store as the 16 bytes of a UUID.
pub(crate) const UUID_TEXT: &str = "weir.uuid";

/// How the fields of a struct are paired with those wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Matching {
    /// By name: exactly if possible, or else ignoring case, as Spark does.
    Name,
    /// By Parquet field id, or by name for a field that has none.
    Id,
    /// By position, which renames the fields. Void fields are skipped if fewer fields are wanted.
    Position,
}

impl Matching {
    /// Finds `wanted`, the field at `position` of its own struct, among `found`.
    pub(crate) fn find(self, found: &Fields, wanted: &Field, position: usize) -> Option<usize> {
        let find = |test: &dyn Fn(&Field) -> bool| found.iter().position(|field| test(field));
        match self {
            Self::Position => (position < found.len()).then_some(position),
            Self::Id if let Some(id) = wanted.metadata().get(PARQUET_FIELD_ID_META_KEY) => {
                find(&|field| field.metadata().get(PARQUET_FIELD_ID_META_KEY) == Some(id))
            }
            Self::Name | Self::Id => find(&|field| field.name() == wanted.name())
                .or_else(|| find(&|field| field.name().eq_ignore_ascii_case(wanted.name()))),
        }
    }
}

/// Gives `array` the type of `wanted`. Missing fields become null, and extra fields are dropped.
pub(crate) fn conform(array: &ArrayRef, wanted: &Field, matching: Matching) -> Result<ArrayRef> {
    AbsentFields::default().conform(array, wanted, matching)
}

/// The values of the fields that a file lacks, by their Parquet field ids.
#[derive(Debug, Clone, Default)]
pub(crate) struct AbsentFields(BTreeMap<i32, ScalarValue>);

impl AbsentFields {
    pub(crate) fn set(&mut self, id: i32, value: ScalarValue) {
        self.0.insert(id, value);
    }

    /// The most that these values add to a row, beyond the fixed widths of their types.
    pub(crate) fn row_bytes(&self) -> usize {
        self.0.values().map(|value| value.size() - size_of::<ScalarValue>()).sum()
    }

    /// A field's value in each of `rows` rows, if it has one.
    pub(crate) fn repeated(&self, field: &Field, rows: usize) -> Result<Option<ArrayRef>> {
        let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok());
        let value = id.and_then(|id| self.0.get(&id));
        value.map(|own| own.cast_to(field.data_type())?.to_array_of_size(rows)).transpose()
    }

    /// Like [`conform`], but missing fields get these values.
    pub(crate) fn conform(
        &self,
        array: &ArrayRef,
        wanted: &Field,
        matching: Matching,
    ) -> Result<ArrayRef> {
        Ok(match (array.data_type(), wanted.data_type()) {
            (found, wanted) if found == wanted => Arc::clone(array),
            (DataType::Null, wanted) | (_, wanted @ DataType::Null) => {
                new_null_array(wanted, array.len())
            }
            (DataType::Struct(_), kind) if is_variant(kind) => {
                variant::unshred(array).map_err(|cause| {
                    error!(Damaged, "column '{}' has a malformed variant: {cause}", wanted.name())
                })?
            }
            (DataType::Struct(_), DataType::Struct(fields)) => {
                Arc::new(self.conform_fields(array.as_struct(), fields, matching, matching)?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
                let values = self.conform(&values, item, matching)?;
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, values, nulls)?)
            }
            (DataType::Map(..), DataType::Map(field, _))
                if let DataType::Struct(parts) = field.data_type() =>
            {
                let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
                let entries = self.conform_fields(&entries, parts, Matching::Position, matching)?;
                Arc::new(MapArray::try_new(Arc::clone(field), offsets, entries, nulls, false)?)
            }
            (DataType::FixedSizeBinary(16), kind) if wanted.metadata().contains_key(UUID_TEXT) => {
                let text = |bytes: Option<&[u8]>| Uuid::from_slice(bytes?).ok().map(String::from);
                cast(&StringArray::from_iter(array.as_fixed_size_binary().iter().map(text)), kind)?
            }
            (found, wanted) if is_stored_form(found, wanted) => cast_with_options(
                array,
                wanted,
                &CastOptions { safe: false, ..Default::default() },
            )?,
            (found, kind) => bail!(
                Damaged,
                "column '{}' is stored as {found}, but the table's schema says {kind}",
                wanted.name()
            ),
        })
    }

    /// Gives a struct these `fields`. They are paired by `outer`, and any nested in them by `inner`.
    fn conform_fields(
        &self,
        found: &StructArray,
        fields: &Fields,
        outer: Matching,
        inner: Matching,
    ) -> Result<StructArray> {
        let skips_void = fields.len() < found.num_columns();
        let positions = (0..found.num_columns())
            .filter(|&at| !(skips_void && found.column(at).data_type().is_null()))
            .chain(std::iter::repeat(usize::MAX));
        let child = |(at, field): (usize, &FieldRef)| match outer.find(found.fields(), field, at) {
            Some(index) => self.conform(found.column(index), field, inner),
            None => Ok(self
                .repeated(field, found.len())?
                .unwrap_or_else(|| new_null_array(field.data_type(), found.len()))),
        };
        let columns = positions.zip(fields).map(child).collect::<Result<_>>()?;
        let nulls = found.nulls().cloned();
        Ok(StructArray::try_new_with_length(fields.clone(), columns, nulls, found.len())?)
    }
}

/// How many Parquet leaf columns these fields take.
pub(crate) fn leaf_count(fields: &[FieldRef]) -> usize {
    let leaves = |field: &FieldRef| match field.data_type() {
        DataType::Struct(children) => leaf_count(children),
        DataType::List(child) | DataType::Map(child, _) => leaf_count(std::slice::from_ref(child)),
        _ => 1,
    };
    fields.iter().map(leaves).sum()
}

/// The Parquet leaf column index, and the field, of the primitive at `path`.
pub(crate) fn find_leaf(
    fields: &Fields,
    path: &[FieldRef],
    matching: Matching,
) -> Option<(usize, FieldRef)> {
    let (first, rest) = path.split_first()?;
    let at = matching.find(fields, first, 0)?;
    let before = leaf_count(&fields[..at]);
    match fields[at].data_type() {
        DataType::Struct(children) => {
            find_leaf(children, rest, matching).map(|(leaf, field)| (before + leaf, field))
        }
        kind => (rest.is_empty() && !kind.is_nested()).then(|| (before, fields[at].clone())),
    }
}

/// Whether some writer stores values of type `wanted` as `found`.
fn is_stored_form(found: &DataType, wanted: &DataType) -> bool {
    let is_bytes = |kind: &DataType| kind.is_string() || kind.is_binary();
    match (found, wanted) {
        (DataType::Timestamp(..) | DataType::Date32, DataType::Timestamp(..)) => true,
        (DataType::Time32(_) | DataType::Time64(_), DataType::Time64(_)) => true,
        _ if found.is_integer() => wanted.is_numeric(),
        _ if found.is_floating() => wanted.is_floating(),
        _ if found.is_decimal() => wanted.is_decimal(),
        _ => is_bytes(found) && is_bytes(wanted),
    }
}

/// Removes two things that Arrow can hold and Delta cannot, and that would mislead a comparison.
///
/// - The sign of a NaN. Arrow sorts a negative one, which is what x86 makes of `0.0 / 0.0`, below
///   every number. Delta's NaN is above them all, and no file's minimum allows for a negative NaN.
/// - Values in the fields of a null struct, which DataFusion would read as they are.
pub(crate) fn normalize(array: &ArrayRef) -> Result<ArrayRef> {
    macro_rules! clear_sign {
        ($kind:ty, $nan:expr) => {{
            let floats = array.as_primitive::<$kind>();
            if floats.values().iter().fold(false, |any, value| any | value.is_nan()) {
                Arc::new(floats.unary::<_, $kind>(|v| if v.is_nan() { $nan } else { v }))
            } else {
                Arc::clone(array)
            }
        }};
    }
    Ok(match array.data_type() {
        DataType::Float32 => clear_sign!(Float32Type, f32::NAN),
        DataType::Float64 => clear_sign!(Float64Type, f64::NAN),
        kind @ DataType::Struct(_) if !is_variant(kind) => {
            Arc::new(normalize_fields(array.as_struct())?)
        }
        DataType::List(item) if item.data_type().is_nested() => {
            let (item, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(item, offsets, normalize(&values)?, nulls)?)
        }
        DataType::Map(..) => {
            let (field, offsets, entries, nulls, sorted) = array.as_map().clone().into_parts();
            Arc::new(MapArray::try_new(field, offsets, normalize_fields(&entries)?, nulls, sorted)?)
        }
        _ => Arc::clone(array),
    })
}

fn normalize_fields(array: &StructArray) -> Result<StructArray> {
    let field = |values: &ArrayRef| match array.null_count() {
        0 => normalize(values),
        _ => normalize(&nullif(values, &is_null(array)?)?),
    };
    let columns = array.columns().iter().map(field).collect::<Result<_>>()?;
    let nulls = array.nulls().cloned();
    Ok(StructArray::try_new_with_length(array.fields().clone(), columns, nulls, array.len())?)
}
