//! What the targets in `fuzz/` do with their input. Each may refuse it, and none may panic.
#![allow(clippy::unwrap_used)]

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use roaring::RoaringTreemap;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use url::Url;

use crate::delta::log::LOG_FOLDER;
use crate::delta::protocol::action::{AppTransaction, Metadata, Protocol};
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::deletion_vector::DeletionVectorFile;
use crate::delta::protocol::stats::StatsWriter;
use crate::delta::protocol::{partition, properties, stats};
use crate::dml::Rules;
use crate::engine::exec::Meter;
use crate::load::{Expectations, FileSource, FileTable, Files, Format, ReadOptions, Survey};
use crate::provider::{Inputs, budget};
use crate::storage::{FileSet, Store, StoreOptions};
use crate::table::{
    Descriptor, Effect, FileAction, FileRows, FileStats, Leaf, TableDefinition, file_rows,
    partition_batch,
};
use crate::zone::Zone;

/// A session with a table `t`. Its only store is in memory, so no input can reach a file.
static SESSION: LazyLock<(Runtime, SessionContext)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let context = SessionContext::new();
    context.register_object_store(&Url::parse("file://").unwrap(), Arc::new(InMemory::new()));
    crate::register(&context).unwrap();
    let create = "CREATE TABLE t (id BIGINT NOT NULL, Note STRING, day DATE, s STRUCT<x INT>)
                  PARTITIONED BY (day) LOCATION '/t'";
    runtime.block_on(crate::sql(&context, create)).unwrap();
    (runtime, context)
});

fn types() -> [DataType; 14] {
    use DataType::*;
    let time = |zone: Option<&str>| Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
    let [naive, utc] = [None, Some("UTC")].map(time);
    let [small, large] = [Decimal128(3, 1), Decimal128(38, 18)];
    [
        Int64, Int8, Int16, Int32, Boolean, Float32, Float64, Utf8, Binary, Date32, naive, utc,
        small, large,
    ]
}

/// Lines of a commit: the table that they define, and the files that they name.
pub fn log_line(input: &[u8]) {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Line {
        protocol: Option<Protocol>,
        meta_data: Option<Metadata>,
        add: Option<FileAction>,
        remove: Option<FileAction>,
        #[serde(rename = "txn")]
        _txn: Option<AppTransaction>,
    }
    let store = Store::try_new("/t", &StoreOptions::default(), &SESSION.1.state()).unwrap();
    let (mut protocol, mut metadata, mut files) = (Protocol::basic(), None, vec![]);
    for line in input.split(|&byte| byte == b'\n') {
        let Ok(line) = serde_json::from_slice::<Line>(line) else { continue };
        protocol = line.protocol.unwrap_or(protocol);
        metadata = line.meta_data.or(metadata);
        files.extend(line.add.into_iter().chain(line.remove));
    }
    let rows = file_rows::encode(&files).unwrap();
    assert_eq!(FileRows(&rows).actions().collect::<Vec<_>>(), files);
    for file in &files {
        let _ = (store.resolve(&file.path), file.stored_rows(), file.deleted_rows());
        let _ = file.deletion_vector.as_ref().map(|v| (v.path(), v.range(), v.decode_inline()));
    }
    if let Some(Ok(table)) = metadata.map(|metadata| Definition::try_new(protocol, metadata)) {
        let _ = (table.check_write(Effect::REPLACE), partition_batch(&rows, &table));
        let _ = (StatsWriter::try_new(&table), table.restored_to(&table));
        let inputs = Inputs::try_new(SESSION.1.state(), &Arc::new(store), false);
        let _ = inputs.and_then(|inputs| Rules::try_new(&table, inputs.planner(None)));
        for (key, value) in table.metadata.configuration {
            let _ = properties::PropertyChange::try_new(key, value.unwrap_or_default());
        }
    }
}

/// A file's statistics. What is read of valid JSON must be what a general parser finds there.
pub fn statistics(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let column = StringViewArray::from(vec![text]);
    for kind in types() {
        let leaf = |path: &[&str]| Leaf {
            path: path.iter().map(|&name| name.to_owned()).collect(),
            data_type: kind.clone(),
        };
        let mut columns = FileStats::parse(&column, &[leaf(&["a"]), leaf(&["s", "x"])]).columns;
        let found = columns[0].max.as_primitive_opt::<Int64Type>().and_then(|m| m.iter().next()?);
        // Parsers differ on repeated and escaped keys.
        let is_plain = |key| text.matches(key).count() <= 1 && !text.contains('\\');
        if let (Some(found), Ok(json)) = (found, serde_json::from_str::<Value>(text))
            && is_plain("maxValues")
            && text
                .split_once("maxValues")
                .is_some_and(|(_, rest)| rest.matches("\"a\"").count() == 1)
            && let Some(expected) = json["maxValues"]["a"].as_i64()
        {
            assert_eq!(found, expected);
        }
        columns.drain(..).for_each(|column| drop(column.widen()));
    }
    let _ = stats::num_records(text);
    assert_eq!(stats::num_records(&stats::with_wide_bounds(Some(text), 7)), Some(7));
}

/// A partition value. One that is read and written again must read back the same.
pub fn partition_value(input: &[u8]) {
    let Some(text) = str::from_utf8(input).ok().filter(|text| !text.is_empty()) else { return };
    for field in types().map(|kind| Field::new("p", kind, true)) {
        let parse = |text| partition::parse(std::iter::once(text), &field, &Zone::utc());
        if let Ok(value) = parse(Some(text))
            && let Ok(written) = partition::format(&value, 0, "p")
        {
            let again = partition::parse(std::iter::once(written.as_deref()), &field, &Zone::utc())
                .unwrap();
            assert_eq!(partition::format(&again, 0, "p").unwrap(), written);
        }
    }
    let folder = partition::folder_name(text, Some(text));
    assert!(!folder.contains('/') && folder != "..");
}

/// A deletion vector, as it is stored and inline. The input gets the right length and checksum,
/// which it would never hit upon. One that is accepted must be a sound set.
pub fn deletion_vector(input: &[u8]) {
    let rows = input.get(4..).and_then(|bitmap| RoaringTreemap::deserialize_from(bitmap).ok());
    let descriptor = Descriptor {
        storage_type: "u".to_owned(),
        path_or_inline_dv: String::from_utf8_lossy(input).into_owned(),
        offset: None,
        size_in_bytes: input.len() as i32,
        cardinality: rows.map_or(0, |rows| rows.len() as i64),
    };
    let _ = (descriptor.path(), descriptor.decode_inline(), descriptor.decode_stored(input));
    let (length, checksum) = (input.len() as u32, crc32fast::hash(input));
    let frame = [&length.to_be_bytes(), input, &checksum.to_be_bytes()].concat();
    let Ok(rows) = descriptor.decode_stored(&frame) else { return };
    assert!(rows.iter().take(1000).is_sorted_by(|a, b| a < b));
    assert!(rows.iter().take(1000).all(|row| rows.contains(row) && Some(row) <= rows.max()));
    let (mut more, mut pack) = (rows | RoaringTreemap::from([3]), DeletionVectorFile::new());
    more.optimize();
    let written = pack.push(&more).unwrap();
    assert!(written.decode_stored(&pack.finish().1[1..]).unwrap() == more);
}

/// A statement, which is planned and not run.
pub fn sql(input: &[u8]) {
    let (Ok(text), (runtime, context)) = (str::from_utf8(input), &*SESSION) else { return };
    let _ = runtime.block_on(crate::sql::plan_text(context.state(), text));
}

/// Loads a file with the types of all its values, and counts its rows. Planning SQL would take a
/// hundred times as long as that.
fn load_file(contents: Vec<u8>, options: ReadOptions) -> datafusion::error::Result<usize> {
    static STATE: LazyLock<SessionState> = LazyLock::new(|| SESSION.1.state());
    static TASK: LazyLock<Arc<TaskContext>> = LazyLock::new(|| STATE.task_ctx());
    let (location, budget) = ("/input.txt".to_owned(), budget(&*STATE));
    let store = STATE.runtime_env().object_store(ObjectStoreUrl::local_filesystem())?;
    SESSION.0.block_on(async {
        store.put(&"input.txt".into(), contents.into()).await?;
        let files = Files::list(
            FileSet::try_new(&location, LOG_FOLDER, &*STATE).await?,
            &location,
            &budget,
        );
        let files = Arc::new(files.await?);
        let source = Arc::new(FileSource { location, files, options });
        let expected = Expectations { adds_columns: true, ..Expectations::default() };
        let survey = Survey::take(source, false, &expected, &budget, Meter::default()).await?;
        let plan = FileTable::new(Arc::new(survey)).scan(&*STATE, None, &[], None).await?;
        Ok(collect(plan, Arc::clone(&TASK)).await?.iter().map(RecordBatch::num_rows).sum())
    })
}

/// How many copies of an input fill more than one block, for one input in 32. Others get one.
fn copies(input: &[u8]) -> usize {
    if crc32fast::hash(input).is_multiple_of(32) {
        1 + (200 << 10) / input.len().max(64)
    } else {
        1
    }
}

/// A CSV file. Copies of one that is read must give as many copies of its rows.
pub fn csv(input: &[u8]) {
    let guessed = ReadOptions { format: Some(Format::Csv), ..ReadOptions::default() };
    let _ = load_file(input.to_vec(), guessed.clone());
    let _ = load_file(input.to_vec(), with_rejects(&guessed));
    let given = ReadOptions {
        delimiter: Some(b','),
        quote: Some(Some(b'"')),
        header: Some(true),
        skip: Some(0),
        is_all_text: true,
        pads_rows: true,
        ..guessed
    };
    let file = |copies| [b"a,b,c\n", &[input, b"\n"].concat().repeat(copies)[..]].concat();
    if let copies @ 2.. = copies(input)
        && let Ok(once) = load_file(file(1), given.clone())
    {
        assert_eq!(load_file(file(copies), given).unwrap(), copies * once);
    }
}

/// A JSON file. Objects that another parser takes are never called invalid, and each is a row.
pub fn json(input: &[u8]) {
    let objects = serde_json::Deserializer::from_slice(input).into_iter::<serde_json::Map<_, _>>();
    let (objects, copies) = (objects.collect::<Result<Vec<_>, _>>(), copies(input));
    let options = ReadOptions { format: Some(Format::Json), ..ReadOptions::default() };
    let _ = load_file(input.to_vec(), with_rejects(&options));
    match (load_file(input.repeat(copies), options), objects) {
        (Ok(rows), Ok(objects)) => assert_eq!(rows, copies * objects.len()),
        (Err(error), Ok(_)) => assert!(!error.to_string().contains("is not valid JSON"), "{error}"),
        (_, Err(_)) => {}
    }
}

fn with_rejects(options: &ReadOptions) -> ReadOptions {
    ReadOptions { rejects: Some("/rejects.csv".into()), ..options.clone() }
}

/// Queries an Iceberg table whose folder has only these files, the first of which is its metadata.
fn query_iceberg(files: &[(&str, &[u8])]) {
    let (runtime, context) = &*SESSION;
    let store = context.runtime_env().object_store(ObjectStoreUrl::local_filesystem()).unwrap();
    runtime.block_on(async {
        for (name, bytes) in files {
            let path = format!("iceberg/metadata/{name}").into();
            store.put(&path, bytes.to_vec().into()).await.unwrap();
        }
        for filter in ["true", "id = 7 AND name > 'a' AND at < '2024-01-01'"] {
            let query = format!(
                "SELECT count(*) FROM lake_scan('/iceberg/metadata/{}') WHERE {filter}",
                files[0].0
            );
            if let Ok(frame) = crate::sql(context, &query).await {
                let _ = frame.collect().await;
            }
        }
    });
}

/// An Iceberg table's metadata file.
pub fn iceberg_metadata(input: &[u8]) {
    query_iceberg(&[("v1.metadata.json", input)]);
}

/// An Avro file, as a manifest list and as a manifest.
pub fn iceberg_manifest(input: &[u8]) {
    let path = "/iceberg/metadata/input.avro";
    for (member, value) in [("manifest-list", json!(path)), ("manifests", json!([path]))] {
        let column =
            |id, name, kind| json!({"id": id, "name": name, "required": false, "type": kind});
        let metadata = json!({
            "format-version": 1,
            "location": "/iceberg",
            "schema": {"fields": [column(1, "id", "long"), column(2, "name", "string"), column(3, "at", "timestamp")]},
            "partition-spec": [{"source-id": 3, "name": "at_day", "transform": "day"}],
            "current-snapshot-id": 1,
            "snapshots": [{"snapshot-id": 1, member: value}],
        });
        query_iceberg(&[
            ("v1.metadata.json", metadata.to_string().as_bytes()),
            ("input.avro", input),
        ]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seeds include every input on which a target has failed.
    #[test]
    fn every_seed_passes() {
        let targets = [
            ("log_line", log_line as fn(&[u8])),
            ("statistics", statistics),
            ("partition_value", partition_value),
            ("deletion_vector", deletion_vector),
            ("sql", sql),
            ("csv", csv),
            ("json", json),
            ("iceberg_metadata", iceberg_metadata),
            ("iceberg_manifest", iceberg_manifest),
        ];
        for (name, target) in targets {
            let seeds: Vec<_> = std::fs::read_dir(format!("fuzz/seeds/{name}")).unwrap().collect();
            assert!(!seeds.is_empty());
            for path in seeds.into_iter().map(|seed| seed.unwrap().path()) {
                println!("{}", path.display());
                target(&std::fs::read(path).unwrap());
            }
        }
    }
}
