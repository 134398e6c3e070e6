//! The definition of a join: its kind, its keys and its residual filter.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;

use crate::engine::memory::{Budget, InputLimit, batch, may_copy_much};
use crate::types::normalize;

/// Joins a *probe* input, which streams, with a *build* input, which is read first and once.
///
/// # Algorithm
///
/// 1. The build input goes into a hash table. Its keys are published through `KeyFilter`s, by
///    which the probe side's scan skips files, pages and rows.
/// 2. If it fitted, each probe partition streams past the table in a task of its own.
///
/// # When memory runs out
///
/// The hash table takes at most half of the memory limit. When it cannot grow:
///
/// 1. Both inputs are split on disk by the hash of their keys. Probe rows that a Bloom filter shows
///    to have no match are treated as unmatched at once, and never spilled.
/// 2. Each pair of parts is joined on its own, and split again if it is still too large.
/// 3. A part that splitting cannot shrink (one key, or no key at all) is loaded a piece at a
///    time, and its probe rows are replayed for each piece, with what they have matched so far.
pub(crate) struct JoinExec {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// The residual (non-equijoin) condition, over the probe columns and then the build columns.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub probe_schema: SchemaRef,
    pub build_schema: SchemaRef,
    /// The columns to return, if a join of [`JoinKind::Pairs`] does not return them all.
    pub output: Option<OutputColumns>,
    pub partitions: usize,
    /// Whether to push dynamic filters to the scans under the probe input at run time, so that they
    /// skip rows that have no match.
    pub dynamic_filters: bool,
}

/// Positions among the probe columns and then the build columns, and the schema that they make.
pub(crate) struct OutputColumns {
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
}

/// What a join returns.
#[derive(Debug, Clone)]
pub(crate) enum JoinKind {
    /// An inner or outer join: each matching pair, and the unmatched rows of each kept side.
    Pairs { keep_probe: bool, keep_build: bool },
    /// Each probe row with its match or with nulls. A second match is an error.
    Single,
    /// Each probe row, and whether it has a match.
    Exists,
    /// Each build row, and whether it has a match.
    BuildExists,
    /// Each probe row, and SQL's three-valued `key IN (build keys)`.
    In,
    /// Each probe row, and the three-valued OR of a test over its matches.
    Any(Arc<dyn PhysicalExpr>),
}

impl JoinKind {
    /// Whether a probe row with no match has no effect on the output.
    pub(super) fn drops_unmatched(&self) -> bool {
        matches!(self, Self::Pairs { keep_probe: false, .. } | Self::BuildExists)
    }
}

/// An equijoin key. Its probe and build expressions have the same type.
#[derive(Debug)]
pub(crate) struct JoinKey {
    pub probe: Arc<dyn PhysicalExpr>,
    pub build: Arc<dyn PhysicalExpr>,
    pub nulls_equal: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Probe,
    Build,
}

/// The evaluated join keys of a batch.
pub(super) struct Keys {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    /// The rows with no null in a key whose nulls match nothing, unless that is all of them.
    pub matchable: Option<NullBuffer>,
    /// Whether any key is one whose nulls match each other.
    pub may_match_nulls: bool,
}

impl Keys {
    pub(super) fn hashes(&self) -> Result<Vec<u64>> {
        batch::hashes(&self.columns, self.rows, 0x5745_4952)
    }
}

impl JoinExec {
    pub(super) const PROBE_INPUT: usize = 0;
    pub(super) const BUILD_INPUT: usize = 1;

    fn key_exprs(&self, side: Side) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.keys.iter().map(move |key| match side {
            Side::Probe => &key.probe,
            Side::Build => &key.build,
        })
    }

    /// Refuses a batch whose keys would be far larger than its rows, as its first row shows.
    pub(super) fn admit_keys(
        &self,
        side: Side,
        batch: &RecordBatch,
        budget: &Budget,
    ) -> Result<()> {
        for key in self.key_exprs(side).filter(|key| batch.num_rows() > 0 && may_copy_much(key)) {
            let bytes = batch::array_bytes(&batch::evaluate(key, &batch.slice(0, 1))?);
            budget.admit(InputLimit::Result, bytes * batch.num_rows(), "the key of a join")?;
        }
        Ok(())
    }

    pub(super) fn keys_of(&self, side: Side, batch: &RecordBatch) -> Result<Keys> {
        let evaluate = |key| normalize(&normalize_float_zero(&batch::evaluate(key, batch)?));
        let columns = self.key_exprs(side).map(evaluate).collect::<Result<Vec<_>>>()?;
        let strict = columns.iter().zip(&self.keys).filter(|(_, key)| !key.nulls_equal);
        let matchable = strict.fold(None, |valid: Option<NullBuffer>, (values, _)| {
            NullBuffer::union(valid.as_ref(), values.logical_nulls().as_ref())
        });
        let may_match_nulls = self.keys.iter().any(|key| key.nulls_equal);
        Ok(Keys { columns, rows: batch.num_rows(), matchable, may_match_nulls })
    }

    pub(super) fn pair_schema(&self) -> SchemaRef {
        pair_schema(&self.probe_schema, &self.build_schema)
    }
}

/// The columns of both sides of a join, all nullable.
pub(crate) fn pair_schema(probe: &Schema, build: &Schema) -> SchemaRef {
    let fields = probe.fields().iter().chain(build.fields());
    let nullable = fields.map(|field| Field::clone(field).with_nullable(true));
    Arc::new(Schema::new(Vec::from_iter(nullable)))
}
