//! The join operator: reading the build side, and choosing how to probe it.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::bloom::Bloom;
use super::definition::{JoinExec, JoinKey, JoinKind, Side};
use super::filter::{DynamicFilters, KeyFilter};
use super::probe::{BuildFacts, Prober};
use super::ranges::RangesBuilder;
use super::spilled::{join_parts, split_probe};
use super::table::TableBuilder;
use crate::engine::exec::{
    Batches, ColumnSource, Emitter, Operator, Run, detail, produce_for, run_all,
};
use crate::engine::memory::{Budget, Partitions, Share, Spool};
use crate::pause::pause;

/// The build side, once it has been read.
pub(super) enum BuildSide {
    InMemory(TableBuilder),
    Spilled(Box<Partitions>, Bloom),
}

/// The ranges of the build side's values, for each key that has a dynamic filter.
struct KeyRanges(Vec<Option<RangesBuilder>>);

impl KeyRanges {
    fn new(filters: &[Option<Arc<KeyFilter>>], budget: &Budget) -> Self {
        let builder = |filter: Option<_>| Some(RangesBuilder::new(filter?, budget));
        Self(filters.iter().cloned().map(builder).collect())
    }

    fn add(&mut self, keys: &[ArrayRef]) -> Result<()> {
        let mut each = self.0.iter_mut().zip(keys);
        each.try_for_each(|(ranges, values)| ranges.iter_mut().try_for_each(|own| own.add(values)))
    }

    fn publish(self) {
        self.0.into_iter().flatten().for_each(RangesBuilder::publish);
    }
}

impl JoinExec {
    /// The dynamic filters for the probe side, and this join's own among them, by key.
    fn add_filters(&self, run: &Run) -> (DynamicFilters, Vec<Option<Arc<KeyFilter>>>) {
        let mut all = DynamicFilters::of(run);
        let filter = |key: &JoinKey| {
            (self.dynamic_filters && !key.nulls_equal).then(|| all.add(run, &key.probe, None))?
        };
        let own = Vec::from_iter(self.keys.iter().map(filter));
        (all, own)
    }

    /// Spools the build side without joining it, for others to join. Returns the run of the probe
    /// side, whose scans will skip the files that are outside the ranges of the build keys.
    pub(crate) async fn spool_build(&self, run: &Run, spool: &mut Spool) -> Result<Run> {
        let (dynamic_filters, filters) = self.add_filters(run);
        let mut ranges = KeyRanges::new(&filters, &run.budget);
        let mut input = run.input(Self::BUILD_INPUT)?;
        while let Some(batch) = input.try_next().await? {
            self.admit_keys(Side::Build, &batch, &run.budget)?;
            ranges.add(&self.keys_of(Side::Build, &batch)?.columns)?;
            spool.push(batch)?;
            pause().await;
        }
        ranges.publish();
        Ok(dynamic_filters.attach_to(run))
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let budget = &run.budget;
        let (dynamic_filters, filters) = self.add_filters(&run);
        let (build, facts) =
            self.read_build(run.input(Self::BUILD_INPUT)?, &filters, budget).await?;
        let prober = Arc::new(Prober::try_new(Arc::clone(&self), facts, budget, output)?);
        if facts.rows == 0 && self.kind.drops_unmatched() {
            return Ok(());
        }
        let admitted = |input: Batches| {
            let (this, budget) = (Arc::clone(&self), budget.clone());
            let admit = move |batch| this.admit_keys(Side::Probe, &batch, &budget).map(|()| batch);
            input.map(move |batch| batch.and_then(&admit)).boxed()
        };
        let start_probes = || {
            let inputs = dynamic_filters.attach_to(&run).shared_lanes(Self::PROBE_INPUT);
            inputs.map(|inputs| Vec::from_iter(inputs.into_iter().map(admitted)).into_iter())
        };
        match build {
            BuildSide::InMemory(builder) => {
                let table = Arc::new(builder.finish(&self, budget).await?);
                for (filter, keys) in filters.iter().zip(&table.keys) {
                    filter.iter().try_for_each(|filter| filter.publish_keys(keys, budget))?;
                }
                let probe = |input| Arc::clone(&prober).stream(Arc::clone(&table), input);
                run_all(start_probes()?.map(probe)).await?;
                prober.finish_build_rows(&table).await
            }
            BuildSide::Spilled(build, bloom) => {
                let (probe, bloom) = (Arc::new(Partitions::new(budget, 0, 0)), Arc::new(bloom));
                let split = |input| {
                    split_probe(Arc::clone(&prober), input, Arc::clone(&bloom), Arc::clone(&probe))
                };
                run_all(start_probes()?.map(split)).await?;
                drop(bloom);
                let parts = build.take()?.into_iter().zip(probe.take()?);
                join_parts(prober, parts.collect(), budget).await
            }
        }
    }

    async fn read_build(
        &self,
        mut input: Batches,
        filters: &[Option<Arc<KeyFilter>>],
        budget: &Budget,
    ) -> Result<(BuildSide, BuildFacts)> {
        let mut build =
            BuildSide::InMemory(TableBuilder::new(budget, budget.share(Share::HashTable)));
        let mut facts = BuildFacts::default();
        let mut ranges = KeyRanges::new(filters, budget);
        while let Some(batch) = input.try_next().await? {
            pause().await;
            self.admit_keys(Side::Build, &batch, budget)?;
            let keys = self.keys_of(Side::Build, &batch)?;
            facts.rows += batch.num_rows();
            facts.has_null_key |= keys.columns.iter().any(|key| key.logical_null_count() > 0);
            ranges.add(&keys.columns)?;
            match &mut build {
                BuildSide::InMemory(builder) => {
                    if !builder.push_has_room(batch, self)? {
                        let (parts, mut bloom) =
                            (Partitions::new(budget, 0, 0), Bloom::new(budget));
                        for batch in builder.drain() {
                            let hashes = self.keys_of(Side::Build, &batch)?.hashes()?;
                            bloom.insert(&hashes);
                            parts.push(batch, &hashes)?;
                            pause().await;
                        }
                        build = BuildSide::Spilled(Box::new(parts), bloom);
                    }
                }
                BuildSide::Spilled(parts, bloom) => {
                    let hashes = keys.hashes()?;
                    bloom.insert(&hashes);
                    parts.push(batch, &hashes)?;
                }
            }
        }
        if let BuildSide::Spilled(parts, bloom) = &mut build {
            parts.flush()?;
            bloom.shrink_to(facts.rows);
        }
        ranges.publish();
        Ok((build, facts))
    }
}

impl Operator for JoinExec {
    const NAME: &'static str = "WeirJoinExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        if let Some(output) = &self.output {
            return Arc::clone(&output.schema);
        } else if matches!(self.kind, JoinKind::Pairs { .. } | JoinKind::Single) {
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
        let column = self.output.as_ref().map_or(column, |output| output.columns[column]);
        // Filtering one side's scan could turn a matched row of a kept (outer) side into an
        // unmatched one, so such columns report no source.
        let (input, column) = match (&self.kind, column.checked_sub(width)) {
            (JoinKind::BuildExists, _) if column < self.build_schema.fields().len() => {
                (Self::BUILD_INPUT, column)
            }
            (JoinKind::BuildExists, _) | (JoinKind::Pairs { keep_build: true, .. }, None) => {
                return None;
            }
            (_, None) => (Self::PROBE_INPUT, column),
            (JoinKind::Pairs { keep_probe: false, .. }, Some(column)) => {
                (Self::BUILD_INPUT, column)
            }
            _ => return None,
        };
        Some(ColumnSource::Input { input, column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let (partitions, budget, run) = (self.partitions, run.budget.clone(), run.holding_rows());
        Ok(produce_for(partitions, &budget, move |output| {
            run.serial(self.run(run.clone(), output))
        }))
    }

    fn details(&self) -> String {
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
        let keys = self.keys.iter().map(|key| format!("{} = {}", key.probe, key.build)).join(", ");
        format!("kind={kind}, on=[{keys}]{}", detail("filter", self.filter.as_ref()))
    }
}
