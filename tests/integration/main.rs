//! Weir's behaviour, as its users and other engines see it. One binary, so DataFusion links once.
#![allow(clippy::panic, clippy::unwrap_used, clippy::expect_used, unreachable_pub)]

mod bad_input;
mod commits;
mod embedding;
mod log;
mod model;
mod names_and_paths;
mod scans;
#[cfg(feature = "cli")]
mod shell;
mod slt;
mod spilling;
mod statistics;
mod support;
mod writes;
