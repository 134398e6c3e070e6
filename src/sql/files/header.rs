//! Checking a file's header before its columns are stored by position.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::error::bail;
use crate::load::FileTable;
use crate::types::is_same_name;

/// Refuses to store all of a file's columns by position, if its header shows that to be a mistake.
/// Columns that the statement has listed are taken to be in the order that it meant.
pub(crate) fn check_header(rows: &LogicalPlan, names: &[String], is_listed: bool) -> Result<()> {
    let mut plans = std::iter::successors(Some(rows), |plan| plan.inputs().first().copied());
    let Some(FileTable { survey, .. }) = plans.find_map(FileTable::scanned_by) else {
        return Ok(());
    };
    let (header, found) = (&survey.fields, rows.schema().fields());
    if header.len() != found.len()
        || header.iter().zip(found).any(|(a, b)| !is_same_name(a.name(), b.name()))
    {
        return Ok(());
    }
    let is_known = |field: &FieldRef| names.iter().any(|name| is_same_name(name, field.name()));
    let own = &header[..header.len() - usize::from(survey.source.options.adds_filename)];
    if let Some(file) = survey.doubtful_header().filter(|_| !own.iter().any(is_known)) {
        bail!(
            InvalidInput,
            "the first line of '{file}' may be its header or a row, and names none of the columns \
             ({}); give read_csv the option header => true or header => false",
            names.join(", ")
        );
    }
    let is_misplaced =
        |(field, name): &(&FieldRef, &String)| is_known(field) && !is_same_name(field.name(), name);
    if !is_listed && let Some((field, name)) = header.iter().zip(names).find(is_misplaced) {
        bail!(
            InvalidInput,
            "by its position, the file's column '{}' would go into '{name}'; use INSERT INTO … BY \
             NAME, or list the columns",
            field.name()
        );
    }
    Ok(())
}
