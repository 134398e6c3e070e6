//! Counting the workers' work in the coordinator's metrics and progress.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::physical_plan::metrics::{Count, MetricBuilder, MetricType, MetricValue};
use serde::{Deserialize, Serialize};

use super::fragment::{Fragment, Reader};
use crate::engine::exec::{Meter, Plan, Progress, Run, metrics_of};
use crate::maintain::RewriteObserver;

/// The counts of one operator in one task, by name.
pub(super) type Counts = Vec<(String, usize)>;

pub(super) fn counts_of(node: &Plan) -> Counts {
    let metrics = node.metrics().unwrap_or_default().aggregate_by_name();
    let count = |value: &MetricValue| {
        use MetricValue::*;
        let is_count = matches!(
            value,
            OutputRows(_) | SpillCount(_) | SpilledBytes(_) | SpilledRows(_) | Count { .. }
        );
        is_count.then(|| (value.name().to_owned(), value.as_usize()))
    };
    metrics.iter().filter_map(|metric| count(metric.value())).collect()
}

/// The counters of a fragment's operators, by position and name. All tasks add to the same ones.
#[derive(Default)]
pub(super) struct Totals(HashMap<(usize, String), Count>);

impl Totals {
    pub(super) fn add(&mut self, fragment: &Fragment, task: Vec<Counts>) {
        for (at, (node, counts)) in fragment.nodes.iter().zip(task).enumerate() {
            let Some(metrics) = metrics_of(node) else { continue };
            let register = |(_, name): &(usize, String)| {
                let new = MetricBuilder::new(metrics);
                match &**name {
                    "output_rows" => new.output_rows(0),
                    "spill_count" => new.spill_count(0),
                    "spilled_bytes" => new.spilled_bytes(0),
                    "spilled_rows" => new.spilled_rows(0),
                    _ => new.with_type(MetricType::Summary).global_counter(name.clone()),
                }
            };
            for (name, count) in counts {
                self.0.entry((at, name)).or_insert_with_key(register).add(count);
            }
        }
    }
}

/// How far one task has got.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct TaskProgress {
    files_read: u64,
    bytes_read: u64,
    rows_read: u64,
    rows_written: u64,
}

impl TaskProgress {
    /// Takes note of a step of the task, on its worker.
    pub(super) fn note(&mut self, step: &Progress) {
        if step.step == "write" {
            self.rows_written = step.rows_done;
        } else {
            (self.files_read, self.bytes_read) = (step.files_done, step.bytes_done);
            self.rows_read = step.rows_done;
        }
    }
}

/// The coordinator's meters of the steps that a fragment's tasks take.
pub(super) struct Meters {
    read: Meter,
    write: Option<Arc<Meter>>,
}

impl Meters {
    pub(super) fn start(reader: Reader, run: &Run) -> Self {
        let read = match reader {
            Reader::Scan(_) => run.meter("scan", reader.store().name()),
            Reader::Load(load) => run.meter("load", &load.survey.source.location),
            Reader::Rewrite(_) => {
                run.extension::<RewriteObserver>().map(|own| own.meter.clone()).unwrap_or_default()
            }
        };
        Self { read, write: run.extension() }
    }

    /// Counts what a task has done past `counted`, which may be from an attempt that was lost.
    pub(super) fn advance(&self, counted: &mut TaskProgress, now: TaskProgress) {
        let gain = |counted: &mut u64, now: u64| {
            now.max(*counted) - std::mem::replace(counted, now.max(*counted))
        };
        let files = gain(&mut counted.files_read, now.files_read);
        self.read.advance(files, gain(&mut counted.bytes_read, now.bytes_read));
        self.read.add_rows(gain(&mut counted.rows_read, now.rows_read) as usize);
        let written = gain(&mut counted.rows_written, now.rows_written);
        self.write.iter().for_each(|meter| meter.add_rows(written as usize));
    }
}
