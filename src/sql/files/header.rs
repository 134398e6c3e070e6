//! What a file's header says against loading it by position.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::error::bail;
use crate::load::FileTable;
use crate::types::is_same_name;

/// Refuses to store all of a file's columns by position, if its header shows that to be a mistake.
/// Columns that the statement has listed are taken to be in the order that it meant.
pub(crate) fn check_header(rows: &LogicalPlan, names: &[String], is_listed: bool) -> Result<()> {
    let Some(FileTable { survey, .. }) =
        std::iter::successors(Some(rows), |plan| plan.inputs().first().copied())
            .find_map(FileTable::scanned_by)
    else {
        return Ok(());
    };
    let (header, found) = (&survey.fields, rows.schema().fields());
    if header.len() != found.len()
        || header.iter().zip(found).any(|(a, b)| !is_same_name(a.name(), b.name()))
    {
        return Ok(());
    }
    let is_known = |own: &FieldRef| names.iter().any(|name| is_same_name(name, own.name()));
    if let Some(file) = survey.doubtful_header().filter(|_| !header.iter().any(is_known)) {
        bail!(
            InvalidInput,
            "the first line of '{file}' may be its header or a row, and names none of the columns \
             ({}); give read_csv the option header => true or header => false",
            names.join(", ")
        );
    }
    let is_astray =
        |(own, name): &(&FieldRef, &String)| is_known(own) && !is_same_name(own.name(), name);
    if let Some((own, name)) = header.iter().zip(names).find(is_astray).filter(|_| !is_listed) {
        bail!(
            InvalidInput,
            "by its position, the file's column '{}' would go into '{name}'; use INSERT INTO … BY \
             NAME, or list the columns",
            own.name()
        );
    }
    Ok(())
}
