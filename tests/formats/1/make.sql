-- The warehouse `lake` is what commit 037a055 made of this, as `weir --warehouse lake -f make.sql`.
CREATE TABLE orders (id BIGINT NOT NULL, amount DECIMAL(10, 2), at TIMESTAMPTZ, region STRING,
                     CONSTRAINT positive CHECK (amount > 0))
  PARTITIONED BY (region) TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true');
INSERT INTO orders
  SELECT value, value + 1, '2025-01-31T12:00:00Z', CASE WHEN value < 50 THEN 'a, (b)' ELSE 'c+d' END
  FROM range(100);
SELECT * FROM lake_checkpoint('orders');
SET lake.app_id = 'job';
SET lake.app_version = 7;
DELETE FROM orders WHERE id < 10;

-- A space in a name turned column mapping on.
CREATE TABLE mapped TBLPROPERTIES ('delta.enableRowTracking' = 'true')
  AS SELECT value AS "order id", {a: value} AS s FROM range(3);
ALTER TABLE mapped RENAME COLUMN s TO details;

-- Neither the expression's cast nor a constant default was required.
CREATE TABLE rules (x INT, doubled BIGINT GENERATED ALWAYS AS (x * 2), token STRING DEFAULT uuid());
INSERT INTO rules (x) VALUES (1);
