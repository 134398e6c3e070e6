-- A tour of Weir. It keeps one table in ./weir-tour, and can be run again and again.

-- Create a table, partitioned by region.
CREATE OR REPLACE TABLE orders (
    id     BIGINT NOT NULL,
    region STRING,
    amount DECIMAL(10, 2),
    status STRING
) PARTITIONED BY (region) LOCATION 'weir-tour/orders';

-- Load it. Any query will do, such as one over a Parquet or CSV file.
INSERT INTO orders
SELECT value, ['north', 'south', 'west'][value % 3 + 1], value % 500 + 0.99, 'open'
FROM generate_series(1, 100000);

INSERT INTO orders VALUES (100001, 'north', 12.50, 'open'), (100002, 'south', 80.00, 'open');

-- Merge changes in: every fifth order is shipped, and a few are new.
CREATE OR REPLACE VIEW changes AS
SELECT value AS id, ['north', 'south', 'west'][value % 3 + 1] AS region,
       25.00 AS amount, 'shipped' AS status
FROM generate_series(5, 100050, 5);

MERGE INTO orders USING changes ON orders.id = changes.id
WHEN MATCHED THEN UPDATE SET status = changes.status
WHEN NOT MATCHED THEN INSERT *;

-- Update and delete. Both mark old rows in deletion vectors, and rewrite no file.
UPDATE orders SET status = 'held' WHERE amount > 495 AND status = 'open';
DELETE FROM orders WHERE id IN (SELECT id FROM changes WHERE id < 1000);

SELECT count(*) AS files, sum(rows) AS stored_rows, sum(deleted_rows) AS deleted_rows
FROM lake_files('orders');

-- Ask what the table needs. Then drop its deleted rows, join its small files, checkpoint and vacuum.
SELECT files, small_files, deleted_rows, advice FROM lake_health('orders');
SELECT step, files, deleted_rows_before, deleted_rows_after FROM lake_maintain('orders');

-- Query it.
SELECT region, status, count(*) AS orders, sum(amount) AS amount
FROM orders GROUP BY region, status ORDER BY region, status;

SELECT version, operation FROM lake_history('orders') LIMIT 8;
