//! Writing the entries of a new snapshot to as many manifests as they need.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::io;
use std::sync::Arc;

use datafusion::error::Result;
use uuid::Uuid;

use crate::engine::memory::{Budget, Share, TextSpool};
use crate::iceberg::manifest::{Entry, FileKind, Manifest, ManifestWriter};
use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::spec::{Schema, TableMetadata};
use crate::storage::{NewFiles, Upload};

const TARGET_SIZE: (&str, u64) = ("commit.manifest.target-size-bytes", 8 << 20);

pub(super) fn manifest_size(table: &TableMetadata) -> Result<u64> {
    table.property(TARGET_SIZE.0, TARGET_SIZE.1)
}

/// Where the files of a new snapshot go.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    pub table: &'a MetadataFile,
    /// The schema that the snapshot will have.
    pub schema: &'a Schema,
    pub snapshot_id: i64,
    pub files: &'a Arc<NewFiles>,
    pub budget: &'a Budget,
}

impl Output<'_> {
    /// Starts a file whose path has a random id between these two parts. Also returns that path as
    /// the metadata is to have it.
    pub(super) fn create(&self, start: &str, end: &str) -> Result<(Upload, String)> {
        let path = format!("{start}{}{end}", Uuid::new_v4());
        Ok((self.files.create(&path)?, self.table.recorded_path(&path)))
    }
}

/// A list of manifests that can spill.
pub(super) struct Manifests(TextSpool);

impl Manifests {
    pub(super) fn new(budget: &Budget) -> Self {
        Self(TextSpool::new(budget, "Weir manifests", budget.share(Share::ShortList)))
    }

    pub(super) fn push(&mut self, manifest: &Manifest) -> Result<()> {
        self.0.push(&serde_json::to_string(manifest).map_err(io::Error::from)?)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Result<Manifest>> + Send {
        self.0.iter().map(|json| Ok(serde_json::from_str(&json?).map_err(io::Error::from)?))
    }
}

/// Routes entries to one open manifest for each spec and content, and ends each at the target size.
pub(super) struct ManifestSink<'a> {
    output: Output<'a>,
    target_size: u64,
    open: BTreeMap<(i32, bool), ManifestWriter>,
    /// The manifests that have been ended, or that are kept as they are.
    pub done: Manifests,
}

impl<'a> ManifestSink<'a> {
    pub(super) fn try_new(output: Output<'a>) -> Result<Self> {
        let (target_size, done) =
            (manifest_size(&output.table.table)?, Manifests::new(output.budget));
        Ok(Self { output, target_size, open: BTreeMap::new(), done })
    }

    pub(super) async fn push(&mut self, entry: &Entry) -> Result<()> {
        let key @ (spec_id, has_deletes) =
            (entry.file.partition.0, entry.file.kind != FileKind::Data);
        let writer = match self.open.entry(key) {
            Slot::Occupied(open) => open.into_mut(),
            Slot::Vacant(slot) => {
                let Output { table, schema, snapshot_id, .. } = self.output;
                let (upload, path) = self.output.create("metadata/", "-m0.avro")?;
                let manifest = Manifest {
                    path,
                    spec_id: Some(spec_id),
                    has_deletes,
                    snapshot_id,
                    ..Manifest::default()
                };
                slot.insert(ManifestWriter::try_new(upload, manifest, &table.table, schema)?)
            }
        };
        writer.push(entry).await?;
        if writer.bytes_written() >= self.target_size
            && let Some(full) = self.open.remove(&key)
        {
            self.done.push(&full.finish().await?)?;
        }
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Manifests> {
        for writer in self.open.into_values() {
            self.done.push(&writer.finish().await?)?;
        }
        Ok(self.done)
    }
}
