//! Deleting a statement's files when it ends without a commit, however it ends.

use std::sync::Arc;

use crate::delta::transaction::Transaction;
use crate::engine::exec::{Background, Run};
use crate::storage::NewFiles;

/// A statement's new files. They are deleted when it ends, unless a commit may refer to them.
pub(super) struct Uncommitted {
    pub files: Arc<NewFiles>,
    pub may_be_committed: bool,
    background: Arc<Background>,
}

impl Uncommitted {
    pub(crate) fn new(transaction: &Transaction, run: &Run) -> Self {
        let files = Arc::new(NewFiles::new(&transaction.log.store, &run.budget));
        Self { files, may_be_committed: false, background: run.extension().unwrap_or_default() }
    }

    pub(super) async fn discard(&self) {
        if !self.may_be_committed {
            self.files.discard().await;
        }
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if !self.may_be_committed && !self.files.try_discard_now() {
            let files = Arc::clone(&self.files);
            self.background.spawn(async move { files.discard().await });
        }
    }
}
