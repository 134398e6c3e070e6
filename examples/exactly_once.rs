//! A consumer that upserts each message of a stream exactly once, however often it is restarted.
//!
//! The message's offset is committed with its rows. So the table knows where to resume, and skips a
//! message that it has had.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::error::Result;
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_weir::{Error, ErrorKind, MergeAction, Table};

const CONSUMER: &str = "payments-0";
const ATTEMPTS: usize = 5;

/// Stands in for a message of a queue: a payment of 10 to each of two accounts.
fn message(offset: i64) -> Result<RecordBatch> {
    let column = |values: [i64; 2]| Arc::new(Int64Array::from(values.to_vec())) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        ("id", column([0, offset + 1])),
        ("balance", column([10, 10])),
    ])?)
}

async fn apply(context: &SessionContext, accounts: &Table, offset: i64) -> Result<()> {
    // Adding is not safe to repeat, but for the version.
    let add = vec![("balance".to_owned(), col("target.balance") + col("source.balance"))];
    let result = accounts
        .merge(context.read_batch(message(offset)?)?, col("target.id").eq(col("source.id")))
        .when_matched(None, MergeAction::Update(add))
        .when_not_matched(None, MergeAction::InsertAll)
        .with_app_version(CONSUMER, offset)
        .await?;
    println!("message {offset}: {}", if result.skipped { "had it" } else { "applied" });
    Ok(())
}

async fn consume(context: &SessionContext, accounts: &Table, offsets: Range<i64>) -> Result<()> {
    for offset in offsets {
        for attempt in 1.. {
            let Err(error) = apply(context, accounts, offset).await else { break };
            // With a version, a retry is safe even if the write may have committed.
            let kind = Error::find(&error).map(Error::kind);
            if attempt == ATTEMPTS
                || !matches!(kind, Some(ErrorKind::Conflict | ErrorKind::Storage))
            {
                return Err(error);
            }
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let location = folder.path().display().to_string();
    let context = SessionContext::new();
    datafusion_weir::register(&context)?;
    let create = format!(
        "CREATE TABLE accounts (id BIGINT NOT NULL, balance BIGINT) LOCATION '{location}'
         TBLPROPERTIES ('delta.autoOptimize.autoCompact' = 'true')"
    );
    datafusion_weir::sql(&context, &create).await?;
    consume(&context, &Table::open(&context, &location).await?, 0..5).await?;

    // After a restart, the table says where to resume. Here the queue repeats two messages anyway.
    let accounts = Table::open(&context, &location).await?;
    let next = accounts.app_version(&context, CONSUMER).await?.map_or(0, |last| last + 1);
    consume(&context, &accounts, next - 2..10).await?;
    datafusion_weir::wait_for_checkpoints(&context).await;

    let paid_ten_times = context.table("accounts").await?.filter(col("balance").eq(lit(100)))?;
    assert_eq!(paid_ten_times.count().await?, 1);
    Ok(())
}
