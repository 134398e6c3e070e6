//! Deleting the log's expired files.

use std::fs;
use std::ops::Range;

use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_weir::{ErrorKind, Table};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::compaction::{rows, table};
use crate::support::{Lake, eventually, files_under};

const CLEAN: &str = "SELECT files_removed FROM lake_clean_log('t')";

/// Commits some versions, each with one row more, and checkpoints those that are named.
async fn grow(lake: &Lake, versions: Range<u64>, checkpoints: &[u64]) {
    for version in versions {
        lake.run(&format!("INSERT INTO t VALUES ({version}, 'a')")).await;
        if checkpoints.contains(&version) {
            lake.run("SELECT * FROM lake_checkpoint('t')").await;
        }
    }
}

/// Versions 0 to 9, of which 5 was the newest when the log's retention began.
async fn history(properties: &str, checkpoints: &[u64]) -> Lake {
    let lake = table(Lake::new(), properties, []).await;
    grow(&lake, 1..6, checkpoints).await;
    lake.age(31);
    grow(&lake, 6..10, checkpoints).await;
    lake
}

#[tokio::test]
async fn every_retained_version_stays_loadable() {
    for (checkpoints, oldest) in [(&[][..], 0), (&[9], 0), (&[6], 0), (&[2, 4, 7], 4), (&[1, 5], 5)]
    {
        let lake = history("", checkpoints).await;
        let (files, planned) = (
            lake.files().await,
            lake.number("SELECT files_removed FROM lake_clean_log('t', dry_run => true)").await,
        );
        assert_eq!(lake.files().await, files);
        assert_eq!(lake.number(CLEAN).await, planned);
        assert_eq!(lake.files().await.len(), files.len() - planned as usize);
        assert_eq!(
            files_under(&lake.path("t/_delta_log"))
                .iter()
                .find(|file| file.extension().is_some_and(|e| e == "json")),
            Some(&lake.commit_path(oldest))
        );
        assert_eq!(
            planned,
            2 * oldest + checkpoints.iter().filter(|&&at| at < oldest).count() as u64
        );
        let lake = lake.reopened().await;
        for version in oldest..10 {
            assert_eq!(
                lake.number(&format!("SELECT count(*) FROM t VERSION AS OF {version}")).await,
                version
            );
        }
        assert_eq!(lake.number(CLEAN).await, 0);
        grow(&lake, 10..11, &[]).await;
        assert_eq!(lake.rows().await.len(), 10);
    }
}

#[tokio::test]
async fn the_table_decides_what_has_expired() {
    for properties in [
        ", 'delta.enableExpiredLogCleanup' = 'false'",
        ", 'delta.logRetentionDuration' = 'interval 40 days'",
        // The commits' own times are recent, whatever their files' are.
        ", 'delta.enableInCommitTimestamps' = 'true'",
    ] {
        assert_eq!(history(properties, &[4]).await.number(CLEAN).await, 0, "{properties}");
    }
}

#[tokio::test]
async fn nothing_goes_unless_the_checkpoint_that_replaces_it_is_sound() {
    let lake = history("", &[4, 8]).await;
    let checkpoint = lake.commit_path(4).with_extension("checkpoint.parquet");
    let whole = fs::read(&checkpoint).unwrap();
    fs::write(&checkpoint, &whole[..whole.len() / 2]).unwrap();
    lake.refuses(CLEAN, ErrorKind::Damaged, "checkpoint").await;
    fs::copy(lake.commit_path(8).with_extension("checkpoint.parquet"), &checkpoint).unwrap();
    lake.refuses(CLEAN, ErrorKind::Damaged, "version 4 has 4 files").await;
    fs::rename(&checkpoint, checkpoint.with_extension("0000000001.0000000002.parquet")).unwrap();
    assert_eq!(lake.number(CLEAN).await, 0);
}

#[tokio::test]
async fn sidecars_go_with_the_last_checkpoint_that_names_them() {
    let lake = table(Lake::new(), ", 'delta.checkpointPolicy' = 'v2'", []).await;
    let log = lake.path("t/_delta_log");
    fs::create_dir(log.join("_sidecars")).unwrap();
    let head = ["protocol", "metaData"].map(|kind| json!({kind: lake.actions(0, kind)[0]}));
    for (version, sidecar) in [(1, "one.parquet"), (3, "th ree.parquet")] {
        grow(&lake, lake.version().await + 1..version + 1, &[version]).await;
        let classic = lake.commit_path(version).with_extension("checkpoint.parquet");
        fs::rename(&classic, log.join("_sidecars").join(sidecar)).unwrap();
        let size = log.join("_sidecars").join(sidecar).metadata().unwrap().len();
        let own = [
            json!({"checkpointMetadata": {"version": version}}),
            json!({"sidecar": {"path": sidecar.replace(' ', "%20"), "sizeInBytes": size, "modificationTime": 1}}),
        ];
        let lines = String::from_iter(head.iter().chain(&own).map(|line| format!("{line}\n")));
        fs::write(classic.with_extension("80a083e8-7026-4e79-81be-64bd76c43a11.json"), lines)
            .unwrap();
        fs::remove_file(log.join("_last_checkpoint")).unwrap();
    }
    fs::copy(
        lake.commit_path(2),
        lake.commit_path(1).with_extension(format!("{:020}.compacted.json", 2)),
    )
    .unwrap();
    lake.age(31);
    fs::write(log.join("_sidecars/new.parquet"), "").unwrap();
    lake.run(CLEAN).await;
    let left = files_under(&log);
    let left = Vec::from_iter(
        left.iter().map(|file| file.file_name().unwrap().to_str().unwrap().trim_start_matches('0')),
    );
    assert_eq!(
        left,
        [
            "3.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json",
            "3.crc",
            "3.json",
            "new.parquet",
            "th ree.parquet"
        ]
    );
    assert_eq!(lake.run("SELECT id FROM lake_scan('$DIR/t')").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_dry_run_counts_on_the_checkpoint_that_would_be_written() {
    let lake = table(Lake::new(), "", Some(0..1)).await;
    lake.age(31);
    let steps = async |options| {
        lake.run(&format!("SELECT step, files, bytes FROM lake_maintain('t'{options})")).await
    };
    let planned = steps(", dry_run => true").await;
    assert!(planned[1].starts_with("clean_log 2 "), "{planned:?}");
    assert_eq!(steps("").await, planned);
    assert_eq!(lake.rows().await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_writer_keeps_the_commits_that_it_has_yet_to_replay() {
    let lake = table(Lake::new(), "", [0..1, 1..2]).await;
    lake.age(31);
    let batches = lake.batches(&rows(1..3)).await.unwrap();
    let (schema, (go_on, held)) = (batches[0].schema(), tokio::sync::oneshot::channel::<()>());
    let source = stream::once(held).flat_map(move |_| stream::iter(batches.clone()).map(Ok));
    let source = Box::pin(RecordBatchStreamAdapter::new(schema, source));
    let writer = Table::open(&lake.context, lake.path("t").to_str().unwrap()).await.unwrap();
    let append = tokio::spawn(writer.append(&lake.context, source).into_future());
    eventually(async || !files_under(&lake.path("t/_delta_log/.weir")).is_empty()).await;

    lake.reopened()
        .await
        .run("SELECT * FROM lake_maintain('t', steps => 'checkpoint, clean_log')")
        .await;
    assert!(lake.commit_path(0).exists());
    drop(go_on);
    append.await.unwrap().unwrap();
    assert!(lake.number(CLEAN).await > 0);
}
