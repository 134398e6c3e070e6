//! A stream that is spooled as it is read, so that each of several readers gets all of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::tasks::Batches;
use crate::engine::memory::Spool;
use crate::error::{Error, bail};
use crate::pause::make_way;

/// A source, and the batches that have been taken from it. Whichever reader is ahead takes the next.
pub(crate) struct SpooledStream {
    /// How many batches have been taken from `unread`, and those batches unless they were dropped.
    taken: Mutex<(usize, Option<Spool>)>,
    /// The rest of the source. Its lock is separate, so that waiting here blocks no reader of
    /// batches that are already spooled.
    unread: tokio::sync::Mutex<Batches>,
    spill_failed: Option<Arc<AtomicBool>>,
}

impl SpooledStream {
    /// With a `spill_failed` flag, a batch that the disk refuses sets the flag, and is no error for
    /// the first reader. Once the flag is set, the spool is dropped.
    pub(crate) fn new(
        source: Batches,
        spool: Spool,
        spill_failed: Option<Arc<AtomicBool>>,
    ) -> Arc<Self> {
        let unread = source.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed();
        Arc::new(Self { taken: Mutex::new((0, Some(spool))), unread: unread.into(), spill_failed })
    }

    /// Reads from the first batch. While it waits for the source, other readers that have caught
    /// up with it wait for it, so it must then be polled or dropped.
    pub(crate) fn read(self: Arc<Self>) -> Batches {
        let next = |(this, index): (Arc<Self>, usize)| async move {
            let batch = this.batch(index).await?;
            make_way().await;
            Ok(batch.map(|batch| (batch, (this, index + 1))))
        };
        stream::try_unfold((self, 0), next).fuse().boxed()
    }

    /// The batch at `index`, if it has already been read from the source.
    fn spooled_batch(&self, index: usize) -> Result<Option<RecordBatch>> {
        match &*self.taken.lock() {
            (taken, _) if index >= *taken => Ok(None),
            (_, Some(spool)) => spool.get(index).map(Some),
            _ => bail!(Storage, "cannot keep a source that is read twice; raise --max-spill"),
        }
    }

    async fn batch(&self, index: usize) -> Result<Option<RecordBatch>> {
        if let Some(batch) = self.spooled_batch(index)? {
            return Ok(Some(batch));
        }
        let mut unread = self.unread.lock().await;
        if let Some(batch) = self.spooled_batch(index)? {
            return Ok(Some(batch));
        }
        let batch = match unread.try_next().await {
            Ok(Some(batch)) => batch,
            Ok(None) => {
                *unread = stream::empty().boxed();
                return Ok(None);
            }
            Err(error) => {
                // The source has ended, and no other reader may take that for the end of its rows.
                let copy = Error::find(&error).cloned().map(DataFusionError::from);
                let copy = Arc::new(copy.unwrap_or_else(|| exec_datafusion_err!("{error}")));
                *unread = stream::repeat_with(move || Err(DataFusionError::from(&copy))).boxed();
                return Err(error);
            }
        };
        let (taken, spool) = &mut *self.taken.lock();
        *taken += 1;
        let pushed = spool.as_mut().map_or(Ok(()), |spool| spool.push(batch.clone()));
        let Some(spill_failed) = &self.spill_failed else {
            return pushed.inspect_err(|_| *spool = None).map(|()| Some(batch));
        };
        spill_failed.fetch_or(pushed.is_err(), Ordering::Relaxed);
        spool.take_if(|_| spill_failed.load(Ordering::Relaxed));
        Ok(Some(batch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{ErrorKind, error};

    #[tokio::test]
    async fn every_reader_gets_the_error_that_ends_a_source() {
        let unread = stream::iter([Err(error!(Storage, "no answer"))]).boxed().into();
        let source = SpooledStream { taken: Mutex::default(), unread, spill_failed: None };
        for _ in 0..3 {
            let error = source.batch(0).await.unwrap_err();
            assert_eq!(ErrorKind::of(&error), Some(ErrorKind::Storage));
        }
    }
}
