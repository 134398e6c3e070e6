//! Replay, pruning and MERGE on tables in a temporary folder. Run with `cargo bench`.
#![allow(missing_docs, clippy::unwrap_used)]

use std::fs;
use std::path::Path;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use datafusion::prelude::SessionContext;
use datafusion_weir::Options;
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const FILES: u64 = 100_000;
const ROWS: u64 = 1_000_000;
const BUDGETS: [(&str, usize); 2] = [("in memory", 1 << 30), ("spilling", 8 << 20)];

/// A session with a table `t` in a folder of its own.
struct Bench<'a> {
    runtime: &'a Runtime,
    context: SessionContext,
    folder: TempDir,
}

impl<'a> Bench<'a> {
    fn create(runtime: &'a Runtime, budget: usize, query: &str) -> Self {
        let context = SessionContext::new();
        datafusion_weir::register_with(&context, Options::new().with_memory_budget(budget))
            .unwrap();
        let bench = Self { runtime, context, folder: TempDir::new().unwrap() };
        bench.run(&format!(
            "CREATE TABLE t LOCATION '{}' AS {query}",
            bench.folder.path().display()
        ));
        bench
    }

    /// A table whose log names many files that are never opened.
    fn with_long_log(runtime: &'a Runtime, budget: usize) -> Self {
        let bench = Self::create(runtime, budget, "SELECT -1 AS id, '' AS name");
        (0..10).for_each(|commit| {
            write_adds(
                bench.folder.path(),
                commit + 1,
                commit * FILES / 10..(commit + 1) * FILES / 10,
            )
        });
        bench
    }

    fn run(&self, sql: &str) {
        let run = async { datafusion_weir::sql(&self.context, sql).await?.collect().await };
        self.runtime.block_on(run).unwrap();
    }
}

fn write_adds(table: &Path, version: u64, files: std::ops::Range<u64>) {
    let add = |file: u64| {
        let bounds = |id: u64| json!({"id": id, "name": format!("name-{id:012}")});
        let stats = json!({
            "numRecords": 1000,
            "minValues": bounds(file * 1000),
            "maxValues": bounds(file * 1000 + 999),
            "nullCount": {"id": 0, "name": 0},
        });
        let add = json!({
            "path": format!("part-{file}.parquet"),
            "partitionValues": {},
            "size": 1 << 20,
            "modificationTime": 0,
            "dataChange": true,
            "stats": stats.to_string(),
        });
        format!("{}\n", json!({ "add": add }))
    };
    fs::write(
        table.join(format!("_delta_log/{version:020}.json")),
        files.map(add).collect::<String>(),
    )
    .unwrap();
}

fn replay(criterion: &mut Criterion) {
    let runtime = Runtime::new().unwrap();
    let mut group = criterion.benchmark_group("replay");
    group.throughput(Throughput::Elements(FILES)).sample_size(10);
    let query = "SELECT sum(size_bytes) FROM lake_files('t')";
    for (name, budget) in BUDGETS {
        let bench = Bench::with_long_log(&runtime, budget);
        group.bench_function(format!("commits, {name}"), |b| b.iter(|| bench.run(query)));
    }
    let bench = Bench::with_long_log(&runtime, BUDGETS[0].1);
    bench.run("SELECT * FROM lake_checkpoint('t')");
    group.bench_function("checkpoint", |b| b.iter(|| bench.run(query)));
}

fn pruning(criterion: &mut Criterion) {
    let runtime = Runtime::new().unwrap();
    let mut group = criterion.benchmark_group("pruning");
    group.throughput(Throughput::Elements(FILES)).sample_size(10);
    let bench = Bench::with_long_log(&runtime, BUDGETS[0].1);
    bench.run("SELECT * FROM lake_checkpoint('t')");
    for (name, filter) in [("by a number", "id < 0"), ("by a string", "name = ''")] {
        group.bench_function(name, |b| {
            b.iter(|| bench.run(&format!("SELECT * FROM t WHERE {filter}")))
        });
    }
}

fn merge(criterion: &mut Criterion) {
    let runtime = Runtime::new().unwrap();
    let mut group = criterion.benchmark_group("merge");
    group.throughput(Throughput::Elements(ROWS)).sample_size(10);
    let rows =
        |range: String| format!("SELECT value AS id, 'name-' || value AS name FROM range({range})");
    let (target, source) = (rows(format!("{ROWS}")), rows(format!("0, {}, 5", ROWS + ROWS / 10)));
    let upsert = format!(
        "MERGE INTO t USING ({source}) s ON t.id = s.id \
         WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    );
    for (name, budget) in BUDGETS {
        let table = || Bench::create(&runtime, budget, &target);
        group.bench_function(name, |b| {
            b.iter_batched_ref(table, |bench| bench.run(&upsert), BatchSize::PerIteration)
        });
    }
}

criterion_group!(benches, replay, pruning, merge);
criterion_main!(benches);
