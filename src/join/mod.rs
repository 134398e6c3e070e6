//! A hash join that spills, for MERGE, subqueries and users' joins.

mod bloom;
mod filter;
mod probe;
mod ranges;
mod residual;
mod spilled;
mod table;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;

use self::bloom::Bloom;
pub(crate) use self::filter::{DynamicFilters, KeyFilter};
use self::probe::{BuildFacts, Prober};
use self::ranges::RangesBuilder;
pub(crate) use self::residual::renumber;
use self::spilled::{join_parts, split_probe};
use self::table::TableBuilder;
use crate::exec::{Batches, ColumnSource, Emitter, Operator, Run, produce_for, run_all, share};
use crate::memory::{Budget, Partitions};
use crate::pause::pause;
use crate::protocol::conform::normalize;

/// Joins a *probe* input, which streams, with a *build* input, which is read first and once.
///
/// # Algorithm
///
/// 1. The build input goes into a hash table. On the way, the ranges of its keys are collected
///    and published through [`KeyFilter`]s, by which the probe side's scan skips files and pages.
/// 2. If it fitted, each probe partition streams past the table in a task of its own.
///
/// # When memory runs out
///
/// The table holds at most half of the limit. When it is refused:
///
/// 1. Both inputs are split on disk by the hash of their keys. Probe rows that a Bloom filter
///    shows to have no match are settled at once, and never written.
/// 2. Each pair of parts is joined on its own, and split again if it is still too large.
/// 3. A part that splitting cannot shrink (one key, or no key at all) is loaded a piece at a
///    time, and its probe rows are replayed for each piece, with what they have matched so far.
pub(crate) struct JoinExec {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// The rest of the condition, over the probe columns and then the build columns.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub probe_schema: SchemaRef,
    pub build_schema: SchemaRef,
    pub partitions: usize,
    /// Whether to find the scans under the probe input as it runs, and have them skip rows that
    /// have no match.
    pub hints: bool,
}

/// What a join returns.
#[derive(Debug, Clone)]
pub(crate) enum JoinKind {
    /// Each matching pair, and the unmatched rows of the sides that it keeps.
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
    /// Whether a probe row that has no match counts for nothing.
    fn drops_unmatched(&self) -> bool {
        matches!(self, Self::Pairs { keep_probe: false, .. } | Self::BuildExists)
    }
}

/// An equality between the two sides, which have the same type.
#[derive(Debug)]
pub(crate) struct JoinKey {
    pub probe: Arc<dyn PhysicalExpr>,
    pub build: Arc<dyn PhysicalExpr>,
    pub nulls_equal: bool,
}

#[derive(Clone, Copy)]
enum Side {
    Probe,
    Build,
}

/// The keys of a batch.
struct Keys {
    columns: Vec<ArrayRef>,
    hashes: Vec<u64>,
}

impl JoinExec {
    const PROBE_INPUT: usize = 0;
    const BUILD_INPUT: usize = 1;

    fn keys_of(&self, side: Side, batch: &RecordBatch) -> Result<Keys> {
        let evaluate = |key: &JoinKey| {
            let expr = match side {
                Side::Probe => &key.probe,
                Side::Build => &key.build,
            };
            normalize(&normalize_float_zero(&expr.evaluate(batch)?.into_array(batch.num_rows())?))
        };
        let columns = self.keys.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&columns, &RandomState::with_seed(0x5745_4952), &mut hashes)?;
        Ok(Keys { columns, hashes })
    }

    /// The columns of both sides, all nullable.
    fn pair_schema(&self) -> SchemaRef {
        let fields = self.probe_schema.fields().iter().chain(self.build_schema.fields());
        Arc::new(Schema::new(
            fields.map(|f| Field::clone(f).with_nullable(true)).collect::<Vec<_>>(),
        ))
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let budget = &run.budget;
        let mut hints = DynamicFilters::of(&run);
        let filter = |key: &JoinKey| {
            (self.hints && !key.nulls_equal).then(|| hints.add(&run, &key.probe, None))?
        };
        let filters = self.keys.iter().map(filter).collect();
        let (build, facts) =
            self.read_build(run.input(Self::BUILD_INPUT)?, filters, budget).await?;
        let prober = Arc::new(Prober::try_new(Arc::clone(&self), facts, budget, output)?);
        if facts.rows == 0 && self.kind.drops_unmatched() {
            return Ok(());
        }
        let probes = match <[Batches; 1]>::try_from(hints.given_by(&run).lanes(Self::PROBE_INPUT)?)
        {
            Ok([only]) => share(only, budget.threads(), budget).into_iter(),
            Err(several) => several.into_iter(),
        };
        match build {
            BuildSide::Held(builder) => {
                let table = Arc::new(builder.finish(&self).await?);
                run_all(probes.map(|probe| Arc::clone(&prober).stream(Arc::clone(&table), probe)))
                    .await?;
                prober.settle_build(&table).await
            }
            BuildSide::Split(build, bloom) => {
                let (probe, bloom) = (Arc::new(Partitions::new(budget, 0, 0)), Arc::new(bloom));
                let split = |input| {
                    split_probe(Arc::clone(&prober), input, Arc::clone(&bloom), Arc::clone(&probe))
                };
                run_all(probes.map(split)).await?;
                drop(bloom);
                let parts = build.take()?.into_iter().zip(probe.take()?);
                join_parts(prober, parts.collect(), budget).await
            }
        }
    }

    async fn read_build(
        &self,
        mut input: Batches,
        filters: Vec<Option<Arc<KeyFilter>>>,
        budget: &Budget,
    ) -> Result<(BuildSide, BuildFacts)> {
        let mut build = BuildSide::Held(TableBuilder::new(budget, budget.share(2)));
        let mut facts = BuildFacts::default();
        let collector = |filter: Option<_>| Some(RangesBuilder::new(filter?, budget));
        let mut ranges: Vec<_> = filters.into_iter().map(collector).collect();
        while let Some(batch) = input.try_next().await? {
            pause().await;
            let keys = self.keys_of(Side::Build, &batch)?;
            facts.rows += batch.num_rows();
            facts.has_null_key |= keys.columns.iter().any(|key| key.logical_null_count() > 0);
            for (ranges, values) in ranges.iter_mut().zip(&keys.columns) {
                ranges.iter_mut().try_for_each(|ranges| ranges.add(values))?;
            }
            match &mut build {
                BuildSide::Held(builder) => {
                    if !builder.push_has_room(batch, self)? {
                        let (parts, mut bloom) =
                            (Partitions::new(budget, 0, 0), Bloom::new(budget));
                        for batch in builder.drain() {
                            let hashes = self.keys_of(Side::Build, &batch)?.hashes;
                            bloom.insert(&hashes);
                            parts.push(batch, &hashes)?;
                            pause().await;
                        }
                        build = BuildSide::Split(Box::new(parts), bloom);
                    }
                }
                BuildSide::Split(parts, bloom) => {
                    bloom.insert(&keys.hashes);
                    parts.push(batch, &keys.hashes)?;
                }
            }
        }
        if let BuildSide::Split(parts, bloom) = &mut build {
            parts.flush()?;
            bloom.shrink_to(facts.rows);
        }
        ranges.into_iter().flatten().for_each(RangesBuilder::publish);
        Ok((build, facts))
    }
}

/// The build side, once it has been read.
enum BuildSide {
    Held(TableBuilder),
    Split(Box<Partitions>, Bloom),
}

impl Operator for JoinExec {
    const NAME: &'static str = "WeirJoinExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        if matches!(self.kind, JoinKind::Pairs { .. } | JoinKind::Single) {
            return self.pair_schema();
        }
        let is_of_build = matches!(self.kind, JoinKind::BuildExists);
        let marked = if is_of_build { &self.build_schema } else { &self.probe_schema };
        let mut fields = marked.fields().to_vec();
        fields.push(Arc::new(Field::new("mark", DataType::Boolean, true)));
        Arc::new(Schema::new(fields))
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        let width = self.probe_schema.fields().len();
        // A row that is left out of one side could leave a kept row of the other unmatched.
        let (input, column) = match (&self.kind, column.checked_sub(width)) {
            (JoinKind::BuildExists, _) if column < self.build_schema.fields().len() => {
                (Self::BUILD_INPUT, column)
            }
            (
                JoinKind::Pairs { keep_build: false, .. }
                | JoinKind::Single
                | JoinKind::Exists
                | JoinKind::In
                | JoinKind::Any(_),
                None,
            ) => (Self::PROBE_INPUT, column),
            (JoinKind::Pairs { keep_probe: false, .. }, Some(column)) => {
                (Self::BUILD_INPUT, column)
            }
            _ => return None,
        };
        Some(ColumnSource::Input { input, column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let (partitions, budget) = (self.partitions, run.budget.clone());
        Ok(produce_for(partitions, &budget, move |output| {
            run.serial(self.run(run.clone(), output))
        }))
    }
}

impl fmt::Display for JoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match &self.kind {
            JoinKind::Pairs { keep_probe: false, keep_build: false } => "inner",
            JoinKind::Pairs { keep_probe: true, keep_build: false } => "left",
            JoinKind::Pairs { keep_probe: false, keep_build: true } => "right",
            JoinKind::Pairs { keep_probe: true, keep_build: true } => "full",
            JoinKind::Single => "single",
            JoinKind::Exists => "exists",
            JoinKind::BuildExists => "build exists",
            JoinKind::In => "in",
            JoinKind::Any(test) => &format!("any({test})"),
        };
        let keys: Vec<_> = self.keys.iter().map(|k| format!("{} = {}", k.probe, k.build)).collect();
        write!(f, "kind={kind}, on=[{}]", keys.join(", "))?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter={filter}"))
    }
}
