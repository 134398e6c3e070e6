//! The steps of maintenance that are Iceberg's own.
//!
//! | Step | What it does |
//! |---|---|
//! | `checkpoint` | Turns shared deletes into those of single files, and merges manifests |
//! | `clean_log` | Expires snapshots |
//! | `vacuum` | Deletes the files that no snapshot has |

mod expire;
mod orphans;
mod steps;
mod tidy;
