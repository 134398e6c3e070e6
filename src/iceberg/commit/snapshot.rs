//! The manifest list and the summary of one attempt at a commit.

use std::collections::BTreeMap;

use datafusion::error::Result;

use super::changes::{Changes, Totals};
use super::manifests::CarriedOver;
use super::output::Output;
use crate::error::error;
use crate::iceberg::avro::writer::AvroWriter;
use crate::iceberg::manifest::{FileKind, Manifest};
use crate::iceberg::spec::{NewSnapshot, Snapshot};
use crate::pause::pause;
use crate::table::now_millis;

const DATA: usize = FileKind::Data as usize;
const POSITIONS: usize = FileKind::Positions as usize;
const EQUALITY: usize = FileKind::Equality as usize;

/// Writes the list of a snapshot that is to follow the table's current one. It gives the new
/// manifests the next sequence number, and in version 3 gives their rows the next ids.
pub(super) async fn write_snapshot(
    output: Output<'_>,
    changes: &Changes,
    old: &CarriedOver,
    moves_rows_only: bool,
) -> Result<NewSnapshot> {
    let Output { snapshot_id, schema, .. } = output;
    let table = &output.table.table;
    let (parent, sequence_number) = (table.current_snapshot(), table.last_sequence_number + 1);
    let first_row_id = (table.format_version >= 3).then_some(table.next_row_id);
    let mut header = vec![
        ("snapshot-id", snapshot_id.to_string()),
        ("parent-snapshot-id", parent.map_or("null".to_owned(), |own| own.snapshot_id.to_string())),
        ("sequence-number", sequence_number.to_string()),
        ("format-version", table.format_version.to_string()),
    ];
    header.extend(first_row_id.map(|id| ("first-row-id", id.to_string())));
    let (upload, manifest_list) =
        output.create(&format!("metadata/snap-{snapshot_id}-"), ".avro")?;
    let mut list = AvroWriter::new(upload, &Manifest::schema(first_row_id.is_some()), header);

    let (mut next_row_id, mut live) = (first_row_id, LiveCounts::default());
    for manifest in changes.manifests.iter().chain(old.manifests.iter()) {
        let mut manifest = manifest?;
        if manifest.snapshot_id == snapshot_id {
            manifest.sequence = sequence_number as i64;
            manifest.min_sequence = manifest.min_sequence.min(manifest.sequence);
        }
        if let Some(next) =
            next_row_id.filter(|_| !manifest.has_deletes && manifest.first_row_id.is_none())
        {
            let rows = manifest.rows_without_ids.or(manifest.live_rows()).unwrap_or(0);
            let after = next
                .checked_add(rows)
                .ok_or_else(|| error!(TooLarge, "it has run out of row ids"))?;
            (manifest.first_row_id, next_row_id) = (Some(next), Some(after));
        }
        live.add(&manifest);
        list.push(manifest.encode(first_row_id.is_some())).await?;
        pause().await;
    }
    list.finish().await?;

    let mut summary = summary(parent, changes.added, old.removed, live);
    let operation = operation(changes.added, old.removed, moves_rows_only);
    summary.insert("operation".to_owned(), operation.to_owned());
    Ok(NewSnapshot {
        snapshot_id,
        parent_snapshot_id: parent.map(|own| own.snapshot_id),
        sequence_number,
        timestamp_ms: now_millis().max(table.last_updated_ms),
        manifest_list,
        summary,
        schema_id: schema.schema_id,
        first_row_id,
        added_rows: next_row_id.zip(first_row_id).map(|(next, first)| next - first),
    })
}

/// Sums over a snapshot's manifests.
#[derive(Default, Clone, Copy)]
struct LiveCounts {
    data_files: i64,
    delete_files: i64,
    records: i64,
}

impl LiveCounts {
    fn add(&mut self, manifest: &Manifest) {
        let files =
            if manifest.has_deletes { &mut self.delete_files } else { &mut self.data_files };
        *files = files.saturating_add(manifest.live_files().unwrap_or(0));
        let rows = manifest.live_rows().filter(|_| !manifest.has_deletes);
        self.records = self.records.saturating_add(rows.unwrap_or(0));
    }
}

/// Other writers look only at the snapshots whose operation could conflict with theirs.
fn operation(added: Totals, removed: Totals, moves_rows_only: bool) -> &'static str {
    let deletes = added.files[POSITIONS] > 0 || removed.files != [0; 3];
    match (deletes, added.files[DATA] > 0) {
        // Java's compaction looks for new position deletes only in a `delete` or an `overwrite`.
        _ if moves_rows_only && added.files[POSITIONS] == 0 => "replace",
        (false, _) => "append",
        (true, false) => "delete",
        (true, true) => "overwrite",
    }
}

fn summary(
    parent: Option<&Snapshot>,
    added: Totals,
    removed: Totals,
    live: LiveCounts,
) -> BTreeMap<String, String> {
    let changed = [
        ("added-data-files", added.files[DATA]),
        ("added-records", added.records[DATA]),
        ("added-files-size", added.bytes),
        ("added-delete-files", added.files[POSITIONS]),
        ("added-position-deletes", added.records[POSITIONS]),
        ("deleted-data-files", removed.files[DATA]),
        ("deleted-records", removed.records[DATA]),
        ("removed-files-size", removed.bytes),
        ("removed-delete-files", removed.files[POSITIONS] + removed.files[EQUALITY]),
        ("removed-position-deletes", removed.records[POSITIONS]),
        ("removed-equality-deletes", removed.records[EQUALITY]),
    ];
    // The manifest list does not have these totals, so they follow from the parent's if it has them.
    let before = match parent.map(|own| own.summary.as_ref()) {
        None => [Some(0); 3],
        Some(None) => [None; 3],
        Some(Some(own)) => {
            [&own.total_files_size, &own.total_position_deletes, &own.total_equality_deletes]
                .map(|total| total.as_ref().and_then(|text| text.parse::<i64>().ok()))
        }
    };
    let after =
        |at: usize, change: i64| before[at]?.checked_add(change).filter(|total| *total >= 0);
    let totals = [
        ("total-data-files", Some(live.data_files)),
        ("total-delete-files", Some(live.delete_files)),
        ("total-records", Some(live.records)),
        ("total-files-size", after(0, added.bytes - removed.bytes)),
        ("total-position-deletes", after(1, added.records[POSITIONS] - removed.records[POSITIONS])),
        ("total-equality-deletes", after(2, -removed.records[EQUALITY])),
    ];
    let changed = changed.into_iter().filter(|(_, count)| *count > 0);
    let totals = totals.into_iter().filter_map(|(key, total)| Some((key, total?)));
    changed.chain(totals).map(|(key, count)| (key.to_owned(), count.to_string())).collect()
}
