//! The build keys of a join, in a form that a scan can test each row against.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use super::bloom::Bloom;
use super::integer_set::{IntegerSet, as_integers};
use crate::engine::memory::{Budget, batch};

#[derive(Debug)]
pub(super) enum KeySet {
    Exact(IntegerSet),
    /// The hashes of keys of this type.
    Approximate(Bloom, DataType),
}

impl KeySet {
    /// The set of `keys`, unless the pool refuses its memory.
    pub(super) fn of(keys: &ArrayRef, budget: &Budget) -> Result<Option<Self>> {
        if let Some(set) = as_integers(keys).and_then(|keys| IntegerSet::of(&keys, budget)) {
            return Ok(Some(Self::Exact(set)));
        }
        let Some(mut bloom) = Bloom::for_keys(keys.len(), budget) else { return Ok(None) };
        bloom.insert(&batch::hashes(std::slice::from_ref(keys), keys.len(), 0)?);
        Ok(Some(Self::Approximate(bloom, keys.data_type().clone())))
    }

    /// Which values may be keys, or `None` if the set cannot test their type. A null is never one.
    pub(super) fn contains(&self, values: &ArrayRef) -> Result<Option<BooleanBuffer>> {
        let found = match self {
            Self::Exact(set) => as_integers(values).map(|values| set.contains(values.values())),
            Self::Approximate(bloom, data_type) => {
                Some(bloom.contains(&batch::hashes(&[cast(values, data_type)?], values.len(), 0)?))
            }
        };
        Ok(found.map(|found| match values.nulls() {
            Some(valid) => &found & valid.inner(),
            None => found,
        }))
    }
}
