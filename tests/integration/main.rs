//! Weir's behaviour, as its users and other engines see it. One binary, so DataFusion links once.
#![allow(clippy::panic, clippy::unwrap_used, clippy::expect_used, unreachable_pub)]

mod bad_input;
mod bloom_filters;
mod caching;
#[cfg(feature = "cloud")]
mod cloud;
mod commit_priority;
mod compaction;
mod conflicts;
#[cfg(all(feature = "cli", unix))]
mod copies;
mod crashes;
mod damage;
mod dropping;
mod dynamic_filters;
mod embedding;
mod erasure;
mod exactly_once;
mod external;
mod faults;
mod features;
mod feed;
mod formats;
mod histories;
#[cfg(feature = "sqlite")]
mod iceberg_faults;
mod layers;
mod limits;
#[cfg(feature = "cli")]
mod loading;
mod log;
mod log_cleanup;
mod log_files;
mod long_life;
mod maintenance;
#[cfg(all(feature = "cli", unix))]
mod manual;
mod meaning;
mod model;
mod names_and_paths;
#[cfg(feature = "cloud")]
mod network;
mod oracle;
mod ordering;
mod other_engines;
#[cfg(feature = "cli")]
mod output;
mod partitions;
mod patching;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod peaks;
mod queries;
mod replans;
mod requests;
mod row_ids;
mod scans;
mod scripts;
mod shapes;
#[cfg(feature = "cli")]
mod shell;
mod skew;
mod slt;
mod spark;
mod spilling;
mod statistics;
mod stock_faults;
mod stopping;
mod support;
#[cfg(all(feature = "cli", unix))]
mod terminal;
mod throughput;
mod update_strategies;
mod upserts;
mod vacuum;
mod warehouse;
#[cfg(feature = "distributed")]
mod workers;
mod wrappers;
mod writes;
