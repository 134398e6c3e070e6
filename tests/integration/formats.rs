//! What earlier releases stored. Each folder of `tests/formats` has a warehouse and its recipe.

use std::path::Path;

use datafusion_weir::Options;

use crate::support::{Lake, files_under};

fn copy_of(format: u32) -> Lake {
    let (lake, stored) = (Lake::new(), Path::new("tests/formats").join(format!("{format}/lake")));
    for file in files_under(&stored) {
        lake.write(
            file.strip_prefix(&stored).unwrap().to_str().unwrap(),
            std::fs::read(&file).unwrap(),
        );
    }
    lake.warehouse("$DIR", Options::new())
}

#[tokio::test]
async fn format_1_is_read_and_changed() {
    let lake = copy_of(1);
    assert_eq!(lake.names().await, ["public.mapped", "public.orders", "public.rules"]);
    let totals = "SELECT region, count(*), sum(amount), max(at) FROM orders GROUP BY region";
    for (statement, rows) in [
        (
            totals,
            &["a, (b) 40 1220.00 2025-01-31T12:00:00Z", "c+d 50 3775.00 2025-01-31T12:00:00Z"][..],
        ),
        ("SELECT count(*) FROM orders VERSION AS OF 1", &["100"]),
        ("SELECT count(*) FROM lake_changes('orders', from_version => 2)", &["10"]),
        ("SELECT * FROM lake_transactions('orders')", &["job 7"]),
        (r#"SELECT "order id", details.a, _row_id FROM mapped"#, &["0 0 0", "1 1 1", "2 2 2"]),
        (
            "INSERT INTO rules (x) VALUES (2); SELECT doubled, length(token) FROM rules",
            &["2 36", "4 36"],
        ),
        (
            r#"UPDATE mapped SET "order id" = 9 WHERE details.a = 1; SELECT max("order id") FROM mapped"#,
            &["9"],
        ),
        (
            "DELETE FROM orders WHERE id % 2 = 0; OPTIMIZE orders; SELECT count(*) FROM orders",
            &["45"],
        ),
        (
            "RESTORE orders TO VERSION AS OF 2; DROP TABLE orders; UNDROP TABLE orders; SELECT count(*) FROM orders",
            &["90"],
        ),
    ] {
        assert_eq!(lake.run(statement).await, rows, "{statement}");
    }
    for table in ["mapped", "orders", "rules"] {
        lake.check_in_place(table).await;
    }
}
