//! The names that a warehouse's folders and objects may have.

use datafusion::error::Result;

use crate::error::bail;
use crate::storage::is_hidden;

/// The object that marks a folder as a schema, even while it has no table.
pub(crate) const SCHEMA_MARKER: &str = "_schema";

/// How many folders are checked concurrently for a table or a schema.
pub(super) const CHECKED_AT_ONCE: usize = 16;

/// Refuses a name that a warehouse cannot use for a folder or file.
pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty()
        || is_hidden(name)
        || name.contains(|c: char| "/\\".contains(c) || c.is_control())
    {
        bail!(
            InvalidInput,
            "'{name}' cannot be a name in a warehouse, where none has a slash or starts with a dot \
             or underscore; choose another"
        );
    }
    Ok(())
}
