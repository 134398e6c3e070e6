//! Faults in the object store of an Iceberg table.

use datafusion_weir::{Error, ErrorKind};

use crate::support::faults::{Fault, FaultyStore};
use crate::support::{Lake, assert_error};

const BEFORE: [&str; 4] = ["1", "2", "3", "4"];
const ATTACH: &str =
    "ATTACH 'sqlite:///$DIR/c.db' AS ice (TYPE iceberg, WAREHOUSE 'memory://bucket/w')";

/// Fails each request of a statement in turn, in each way, in both versions of the format. A statement
/// that fails must leave the rows as they were, and succeed when it is run again.
async fn at_every_request(statement: &str, after: &[&str]) {
    for version in [2, 3] {
        let lake = Lake::new();
        let store = FaultyStore::install(&lake);
        lake.run(&format!(
            "{ATTACH}; CREATE SCHEMA ice.n;
             CREATE TABLE ice.n.t TBLPROPERTIES ('format-version' = '{version}')
             AS SELECT value AS x FROM range(4);
             INSERT INTO ice.n.t VALUES (4); DELETE FROM ice.n.t WHERE x = 0"
        ))
        .await;
        let (objects, catalog) = (store.save(), std::fs::read(lake.path("c.db")).unwrap());
        for fault in [Fault::Refuse, Fault::LoseReply, Fault::Outage] {
            for request in 1.. {
                let case = format!("version {version}, {statement}: {:?}", fault(request));
                lake.run("DETACH ice").await;
                store.restore(&objects).await;
                lake.write("c.db", &catalog);
                lake.run(ATTACH).await;
                let names = store.names().await;
                store.set(Some(fault(request)));
                let result = lake.batches(statement).await;
                let requests = store.set(None);
                if let Err(error) = result {
                    assert_error(&error, ErrorKind::Storage, "an injected fault");
                    assert!(!Error::find(&error).unwrap().may_have_committed(), "{case}");
                    assert_eq!(lake.run("SELECT * FROM ice.n.t").await, BEFORE, "{case}");
                    // Maintenance may have committed its earlier steps.
                    if !matches!(fault(request), Fault::Outage(_)) && !statement.contains("lake_") {
                        assert_eq!(store.names().await, names, "{case}");
                    }
                    lake.run(statement).await;
                }
                assert_eq!(lake.run("SELECT * FROM ice.n.t").await, after, "{case}");
                if request > requests {
                    break;
                }
            }
        }
    }
}

#[tokio::test]
async fn at_every_request_of_a_statement_that_adds_rows() {
    at_every_request("INSERT INTO ice.n.t VALUES (5)", &["1", "2", "3", "4", "5"]).await;
    at_every_request("INSERT OVERWRITE ice.n.t VALUES (5)", &["5"]).await;
}

#[tokio::test]
async fn at_every_request_of_a_merge() {
    let merge = "MERGE INTO ice.n.t t USING (VALUES (1), (5)) s(x) ON t.x = s.x
                 WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *";
    at_every_request(merge, &["2", "3", "4", "5"]).await;
}

#[tokio::test]
async fn at_every_request_of_a_compaction() {
    at_every_request("SELECT * FROM lake_compact('ice.n.t')", &BEFORE).await;
}
