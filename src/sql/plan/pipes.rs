//! Refusing an external table with a pipe among its files, which DataFusion would read as empty.

use std::path::Path;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{CreateExternalTable, LogicalPlan};
use object_store::path::Path as ObjectPath;
use walkdir::{DirEntry, WalkDir};

use crate::storage::check_not_pipe;

/// DataFusion opens a location to see if it is a file, which waits for ever on a named pipe.
pub(crate) fn check_definition(table: &CreateExternalTable) -> Result<()> {
    table.locations.iter().try_for_each(|location| {
        check_not_pipe(Path::new(location.strip_prefix("file://").unwrap_or(location)))
    })
}

pub(super) fn check_scans(plan: &LogicalPlan, options: &ConfigOptions) -> Result<()> {
    let is_shallow = options.execution.listing_table_ignore_subdirectory;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(table) = source_as_provider(&scan.source)
            && let Some(files) = table.downcast_ref::<ListingTable>()
        {
            for url in files.table_paths().iter().filter(|url| url.scheme() == "file") {
                check_location(url, &files.options().file_extension, is_shallow)?;
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// A listing that `is_shallow` enters only the folders that are named `column=value`.
fn check_location(url: &ListingTableUrl, extension: &str, is_shallow: bool) -> Result<()> {
    let Ok(root) = url.get_url().to_file_path() else { return Ok(()) };
    check_not_pipe(root.components().as_path())?;
    let is_entered = |entry: &DirEntry| {
        !(is_shallow && entry.file_type().is_dir())
            || entry.file_name().to_string_lossy().contains('=')
    };
    let is_listed = |entry: &DirEntry| {
        ObjectPath::from_absolute_path(entry.path())
            .is_ok_and(|path| path.as_ref().ends_with(extension) && url.contains(&path, is_shallow))
    };
    let entries = WalkDir::new(root).min_depth(1).follow_links(true).into_iter();
    entries
        .filter_entry(is_entered)
        .flatten()
        .filter(|entry| !entry.file_type().is_file() && is_listed(entry))
        .try_for_each(|entry| check_not_pipe(entry.path()))
}
