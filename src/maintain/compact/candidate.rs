//! A file that may be worth rewriting, stored as extra columns of its file row.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, UInt64Array,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result;
use itertools::Itertools;

use super::policy::Policy;
use crate::table::{Backlog, FileAction, file_rows, tags};

/// The column of the group key, mainly the partition, as comparable bytes. Only files of the same
/// group are compacted together.
pub(super) const GROUP: usize = file_rows::REMOVED + 1;
/// The column of a file's sort key within its group, as comparable bytes.
pub(super) const PLACE: usize = GROUP + 1;
/// The column of a file's rank, which is lowest for the file most worth rewriting.
pub(super) const RANK: usize = GROUP + 2;
const NUMBERS: usize = GROUP + 3;
const FLAGS: usize = NUMBERS + 5;

/// The facts about a file that decide whether it is rewritten.
#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub bytes: u64,
    /// The file's estimated size without its deleted rows.
    pub live_bytes: u64,
    pub deleted_rows: u64,
    /// The fraction of the file's rows that are deleted.
    pub share: f64,
    /// The id of the sort that wrote the file. It is 0 if there was none, or if the policy asks for
    /// a different order.
    pub sort: u64,
    /// Whether the file must be rewritten to drop its deleted rows.
    pub is_due: bool,
    /// Whether `live_bytes` is below the size at which a file counts as small.
    pub is_short: bool,
    /// Whether a tag says that rewriting the file would not bring it closer to the target size.
    is_full: bool,
    /// Whether another engine clustered the file. Compacting it with others would undo that.
    pub is_foreign: bool,
}

impl Candidate {
    pub(crate) fn of(file: &FileAction, stored_rows: Option<u64>, policy: &Policy) -> Self {
        let Backlog { bytes, deleted_rows, deleted_bytes } =
            Backlog::new(file.bytes(), file.deleted_rows(), || stored_rows);
        let share = deleted_rows as f64 / stored_rows.unwrap_or(0).max(deleted_rows).max(1) as f64;
        let number = |tag| file.tag(tag).and_then(|text| text.parse::<u64>().ok());
        let is_in_order =
            |order: &Arc<super::order::Order>| file.tag(tags::ORDER) == Some(&order.tag);
        Self {
            bytes,
            live_bytes: bytes - deleted_bytes,
            deleted_rows,
            share,
            sort: number(tags::SORT).filter(|_| policy.order.iter().all(is_in_order)).unwrap_or(0),
            is_due: deleted_rows > 0 && policy.threshold.is_some_and(|least| share >= least),
            is_short: bytes - deleted_bytes < policy.small_below(),
            is_full: number(tags::FULL).is_some_and(|size| size >= policy.target_size),
            is_foreign: file.clustering_provider.as_ref().is_some_and(|by| by != tags::PROVIDER),
        }
    }

    /// Whether the file should be compacted with others.
    pub(super) fn is_small(&self) -> bool {
        self.is_short && !self.is_foreign && (self.is_due || !self.is_full)
    }

    /// The bytes read and written to rewrite the file.
    pub(super) fn cost(&self) -> u64 {
        self.bytes.saturating_add(self.live_bytes).max(1)
    }

    /// Due files come first, by falling fraction of deleted rows. The others follow, by falling
    /// deleted rows per byte of cost.
    fn rank(&self) -> u64 {
        match self.is_due {
            true => !(self.share.to_bits() | 1 << 63),
            false => !(self.deleted_rows as f64 / self.cost() as f64).to_bits(),
        }
    }

    /// Decodes one row of a batch of [`schema`].
    pub(crate) fn at(batch: &RecordBatch, row: usize) -> Self {
        let number = |at| batch.column(NUMBERS + at).as_primitive::<UInt64Type>().value(row);
        let [bytes, live_bytes, deleted_rows, share, sort] = std::array::from_fn(number);
        let [is_due, is_short, is_full, is_foreign] =
            std::array::from_fn(|at| batch.column(FLAGS + at).as_boolean().value(row));
        let share = f64::from_bits(share);
        Self { bytes, live_bytes, deleted_rows, share, sort, is_due, is_short, is_full, is_foreign }
    }

    pub(super) fn all_of(batch: &RecordBatch) -> Vec<Self> {
        (0..batch.num_rows()).map(|row| Self::at(batch, row)).collect()
    }
}

pub(super) fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let columns = [
            (&["group", "place"][..], DataType::Binary),
            (&["rank", "bytes", "live_bytes", "deleted_rows", "share", "sort"], DataType::UInt64),
            (&["is_due", "is_short", "is_full", "is_foreign"], DataType::Boolean),
        ];
        let mut fields = file_rows::schema().fields().to_vec();
        for (names, kind) in columns {
            fields
                .extend(names.iter().map(|name| Arc::new(Field::new(*name, kind.clone(), false))));
        }
        Arc::new(Schema::new(fields))
    });
    Arc::clone(&SCHEMA)
}

/// Builds a batch of [`schema`]. `leading` supplies the columns up to and including [`PLACE`].
pub(super) fn encode(leading: &[ArrayRef], candidates: &[Candidate]) -> Result<RecordBatch> {
    let numbers: [fn(&Candidate) -> u64; 6] = [
        Candidate::rank,
        |c| c.bytes,
        |c| c.live_bytes,
        |c| c.deleted_rows,
        |c| c.share.to_bits(),
        |c| c.sort,
    ];
    let flags: [fn(&Candidate) -> bool; 4] =
        [|c| c.is_due, |c| c.is_short, |c| c.is_full, |c| c.is_foreign];
    let numbers =
        numbers.map(|get| Arc::new(UInt64Array::from_iter_values(candidates.iter().map(get))) as _);
    let flags = flags.map(|get| Arc::new(BooleanArray::from_iter(candidates.iter().map(get))) as _);
    Ok(RecordBatch::try_new(schema(), [&leading[..RANK], &numbers, &flags].concat())?)
}

pub(super) fn groups(batch: &RecordBatch) -> &BinaryArray {
    batch.column(GROUP).as_binary()
}

/// The candidates of some batches of [`schema`], and whether each is the first of its group.
pub(super) fn rows(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
) -> impl Iterator<Item = Result<(Candidate, bool)>> + Send {
    let mut last = None::<Vec<u8>>;
    let rows_of = move |batch: RecordBatch| {
        let opens = groups(&batch).iter().map(|group| {
            let opens_group = last.as_deref() != group;
            if opens_group {
                last = group.map(<[u8]>::to_vec);
            }
            opens_group
        });
        Vec::from_iter(Candidate::all_of(&batch).into_iter().zip(opens))
    };
    batches.map_ok(rows_of).flatten_ok()
}
