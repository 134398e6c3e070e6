//! Sending file actions towards the commit.

use datafusion::error::Result;

use crate::exec::Emitter;
use crate::memory::Budget;
use crate::protocol::action::FileAction;
use crate::protocol::file_rows;

/// Gathers actions into batches of file rows.
pub(crate) struct ActionSink {
    pending: Vec<FileAction>,
    bytes: usize,
    batch_bytes: usize,
    output: Emitter,
}

impl ActionSink {
    pub(crate) fn new(output: Emitter, budget: &Budget) -> Self {
        Self { pending: vec![], bytes: 0, batch_bytes: budget.batch_bytes(), output }
    }

    pub(crate) async fn push(&mut self, action: FileAction) -> Result<()> {
        self.bytes += action.memory_size();
        self.pending.push(action);
        if self.bytes < self.batch_bytes { Ok(()) } else { self.flush().await }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        self.output.emit(file_rows::encode(&std::mem::take(&mut self.pending))?).await
    }
}
