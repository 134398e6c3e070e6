//! A list of strings that moves to disk when memory runs out.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::error::Result;

use super::budget::Budget;
use super::spool::Spool;

/// Strings are gathered until there are this many bytes of them.
const BLOCK_BYTES: usize = 64 << 10;

/// Strings in the order of their arrival. It spills like any [`Spool`].
pub(crate) struct TextSpool {
    blocks: Spool,
    pending: Vec<String>,
    pending_bytes: usize,
}

impl TextSpool {
    pub(crate) fn new(budget: &Budget, name: &'static str, cap: usize) -> Self {
        Self { blocks: Spool::new(budget, name, cap), pending: vec![], pending_bytes: 0 }
    }

    /// Adds a string. The string is kept even if spilling fails and this returns an error.
    pub(crate) fn push(&mut self, text: &str) -> Result<()> {
        self.pending.push(text.to_owned());
        self.pending_bytes += size_of::<String>() + text.len();
        if self.pending_bytes >= BLOCK_BYTES {
            let texts: ArrayRef = Arc::new(StringArray::from_iter_values(&self.pending));
            self.blocks.push(RecordBatch::try_from_iter([("text", texts)])?)?;
            (self.pending, self.pending_bytes) = (vec![], 0);
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Result<String>> + Send + '_ {
        self.blocks.batches().flat_map(texts_of).chain(self.pending.iter().cloned().map(Ok))
    }

    pub(crate) fn into_texts(self) -> impl Iterator<Item = Result<String>> + Send {
        self.blocks.into_batches().flat_map(texts_of).chain(self.pending.into_iter().map(Ok))
    }
}

fn texts_of(block: Result<RecordBatch>) -> Vec<Result<String>> {
    match block {
        Ok(block) => {
            block.column(0).as_string::<i32>().iter().flatten().map(|t| Ok(t.to_owned())).collect()
        }
        Err(error) => vec![Err(error)],
    }
}
