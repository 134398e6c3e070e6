//! Making a moving aggregate null again when its frame has no values left.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;

/// A sliding-window accumulator, and the count of the values in its frame.
#[derive(Debug)]
pub(super) struct CountedFrame {
    inner: Box<dyn Accumulator>,
    values: usize,
}

impl CountedFrame {
    pub(super) fn new(inner: Box<dyn Accumulator>) -> Self {
        Self { inner, values: 0 }
    }
}

impl Accumulator for CountedFrame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values += values[0].len() - values[0].logical_null_count();
        self.inner.update_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values -= values[0].len() - values[0].logical_null_count();
        self.inner.retract_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let result = self.inner.evaluate()?;
        if self.values == 0 { result.data_type().try_into() } else { Ok(result) }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }
}
