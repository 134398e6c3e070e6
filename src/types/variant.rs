//! The variant type, which queries see as a struct of `metadata` and `value`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::arrow::error::ArrowError;
use parquet_variant::Variant;
use parquet_variant_compute::{VariantArray, unshred_variant};

pub(crate) const NAME: &str = "variant";

/// `metadata` is marked, as Spark marks it, to tell a variant from a struct with the same fields.
fn fields() -> Fields {
    let mark = HashMap::from([(NAME.to_owned(), "true".to_owned())]);
    let [metadata, value] =
        ["metadata", "value"].map(|name| Field::new(name, DataType::Binary, false));
    [metadata.with_metadata(mark), value].into_iter().collect()
}

pub(crate) fn data_type() -> DataType {
    DataType::Struct(fields())
}

pub(crate) fn is_variant(kind: &DataType) -> bool {
    matches!(kind, DataType::Struct(fields) if fields.iter().any(|f| f.metadata().contains_key(NAME)))
}

/// Gives variants in any layout, shredded or not, the type of [`data_type`].
pub(crate) fn unshred(stored: &dyn Array) -> Result<ArrayRef, ArrowError> {
    let whole = unshred_variant(&VariantArray::try_new(stored)?)?;
    let parts = [whole.metadata_column(), whole.value_column()];
    let parts =
        parts.into_iter().map(|part| cast(part, &DataType::Binary)).collect::<Result<_, _>>()?;
    Ok(Arc::new(StructArray::try_new(fields(), parts, stored.nulls().cloned())?))
}

/// Fails unless every value of an array of [`data_type`] is well encoded.
pub(crate) fn validate(variants: &dyn Array) -> Result<(), ArrowError> {
    (0..variants.len()).try_for_each(|row| value(variants, row).map(drop))
}

/// One value of an array of [`data_type`], if it is well encoded.
pub(crate) fn value(
    variants: &dyn Array,
    row: usize,
) -> Result<Option<Variant<'_, '_>>, ArrowError> {
    let part = |at| variants.as_struct().column(at).as_binary::<i32>().value(row);
    variants.is_valid(row).then(|| Variant::try_new(part(0), part(1))).transpose()
}
