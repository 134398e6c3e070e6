//! `ALTER TABLE` of an Iceberg table.

use datafusion::error::Result;
use itertools::Itertools;

use super::columns::{to_field, to_part};
use crate::delta::protocol::alter::{self as delta, ColumnChange, NewColumn};
use crate::error::bail;
use crate::iceberg::{Alteration, SchemaChange};

/// A statement's alteration, which is planned as a Delta table's, as an Iceberg table takes it.
pub(crate) fn to_alteration(alteration: delta::Alteration) -> Result<Alteration> {
    let change = match alteration {
        delta::Alteration::Set(properties) => return Ok(Alteration::Set(properties)),
        delta::Alteration::Unset { keys, if_exists } => {
            return Ok(Alteration::Unset { keys, if_exists });
        }
        delta::Alteration::Description(text) => {
            return Ok(Alteration::Set(vec![("comment".to_owned(), text)]));
        }
        delta::Alteration::AddColumns { columns, if_not_exists } => {
            let add = |NewColumn { parent, field }| {
                to_field(&field).map(|field| SchemaChange::Add { parent, field, if_not_exists })
            };
            return columns.into_iter().map(add).try_collect().map(Alteration::Columns);
        }
        delta::Alteration::DropColumns { paths, if_exists } => {
            return Ok(Alteration::Columns(
                paths.into_iter().map(|path| SchemaChange::Drop { path, if_exists }).collect(),
            ));
        }
        delta::Alteration::Rename(path, name) => SchemaChange::Rename(path, name),
        delta::Alteration::Change(path, ColumnChange::Type(kind)) => {
            let wider = to_part(&path.join("."), &kind, true)?;
            SchemaChange::Promote(path, wider.into())
        }
        delta::Alteration::Change(path, ColumnChange::Nullable(true)) => {
            SchemaChange::MakeOptional(path)
        }
        delta::Alteration::Change(path, ColumnChange::Comment(text)) => {
            SchemaChange::Describe(path, text)
        }
        _ => bail!(
            Unsupported,
            "Weir does not implement constraints, defaults, SET NOT NULL or CLUSTER BY for Iceberg \
             tables; docs/iceberg.md lists what ALTER TABLE does"
        ),
    };
    Ok(Alteration::Columns(vec![change]))
}
