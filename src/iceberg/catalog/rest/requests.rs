//! The bodies of the requests that create a table, and that commit to one.

use datafusion::error::Result;
use serde_json::{Value, json};

use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::spec::{FORMAT_VERSION, MAIN_BRANCH, NewTable, TableMetadata, Update};

pub(super) fn create_table(name: &str, table: &NewTable, is_staged: bool) -> Value {
    let mut body = json!({
        "name": name,
        "schema": table.schema,
        "partition-spec": table.spec,
        "write-order": {"order-id": 0, "fields": []},
        "stage-create": is_staged,
        "properties": table.properties,
    });
    body["properties"][FORMAT_VERSION] = table.format_version.to_string().into();
    if let Some(location) = &table.location {
        body["location"] = (**location).into();
    }
    body
}

/// The requirements and updates of a commit. That of a staged table starts with its whole definition.
pub(super) fn commit(base: &MetadataFile, updates: &[Update]) -> Result<Value> {
    let (requirements, definition) = match base.identity {
        Some(_) => (requirements(&base.table, updates), vec![]),
        None => (vec![json!({"type": "assert-create"})], definition(&base.table)?),
    };
    let updates = definition.into_iter().chain(updates.iter().map(|update| json!(update)));
    Ok(json!({"requirements": requirements, "updates": Vec::from_iter(updates)}))
}

/// What must still be true of a table for updates that were planned against it.
fn requirements(table: &TableMetadata, updates: &[Update]) -> Vec<Value> {
    let points_to =
        |name: &str, id| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id});
    let mut all = vec![
        json!({"type": "assert-table-uuid", "uuid": table.table_uuid}),
        json!({"type": "assert-current-schema-id", "current-schema-id": table.current_schema_id}),
    ];
    let has = |test: fn(&Update) -> bool| updates.iter().any(test);
    if has(|own| matches!(own, Update::AddSchema { .. })) {
        all.push(json!({"type": "assert-last-assigned-field-id", "last-assigned-field-id": table.last_column_id}));
    }
    let expires =
        has(|own| matches!(own, Update::RemoveSnapshots { .. } | Update::RemoveSnapshotRef { .. }));
    if expires || has(|own| matches!(own, Update::AddSnapshot { .. })) {
        all.push(points_to(MAIN_BRANCH, table.current_snapshot_id));
    }
    let others = table.refs.iter().filter(|(name, _)| expires && *name != MAIN_BRANCH);
    all.extend(others.map(|(name, reference)| points_to(name, Some(reference.snapshot_id))));
    all
}

fn definition(table: &TableMetadata) -> Result<Vec<Value>> {
    let unsorted = json!({"order-id": 0, "fields": []});
    let mut updates = vec![
        json!({"action": "assign-uuid", "uuid": table.table_uuid}),
        json!(Update::UpgradeFormatVersion { format_version: table.format_version }),
    ];
    updates.extend(
        Update::new_schema(table.schema(None)?.clone(), table)?.iter().map(|own| json!(own)),
    );
    updates.extend([
        json!({"action": "add-spec", "spec": table.spec(table.default_spec_id)?}),
        json!({"action": "set-default-spec", "spec-id": -1}),
        json!({"action": "add-sort-order", "sort-order": table.sort_orders.last().unwrap_or(&unsorted)}),
        json!({"action": "set-default-sort-order", "sort-order-id": -1}),
        json!({"action": "set-location", "location": table.location}),
        json!(Update::SetProperties { updates: table.properties.clone() }),
    ]);
    Ok(updates)
}
