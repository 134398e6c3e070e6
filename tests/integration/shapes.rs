//! The benchmark's awkward shapes, at a small size and under a tiny pool.

#[path = "../../benches/shapes/workloads/mod.rs"]
mod workloads;

use tempfile::TempDir;

use self::workloads::{Size, shapes};
use crate::support::kernel;

const POOL_BYTES: usize = 1 << 20;

fn all_hold(group: &str) {
    let mut shapes = shapes(Size::Small);
    shapes.retain(|shape| shape.name.starts_with(group));
    assert!(!shapes.is_empty());
    for shape in shapes {
        let folder = TempDir::new().unwrap();
        println!("{}", shape.name);
        shape.prepare(folder.path());
        shape.run(folder.path(), POOL_BYTES / shape.limit_divisor, drop);
        assert_eq!(shape.check(folder.path()), Ok(()), "{}", shape.name);
    }
}

#[test]
fn logs() {
    all_hold("Log");
}

#[test]
fn writes() {
    all_hold("Write");
}

#[test]
fn reads() {
    all_hold("Read");
}

#[test]
fn loads() {
    all_hold("Load");
}

#[test]
fn merges() {
    all_hold("MERGE");
}

#[test]
fn deletes() {
    all_hold("DELETE");
}

#[test]
fn queries() {
    all_hold("Query");
}

#[test]
fn ordinary_sql() {
    all_hold("SQL");
}

#[test]
fn features() {
    all_hold("Features");
}

#[test]
fn backfills() {
    all_hold("Backfill");
}

#[test]
fn maintenance() {
    all_hold("Maintenance");
}

#[test]
fn races() {
    all_hold("Race");
}

#[test]
fn hosts() {
    all_hold("Hosts");
}

#[test]
fn a_long_life() {
    all_hold("Long life");
}
