-- A short tour: create a table, change it, and look back.
-- It can be run again and again.

DROP TABLE IF EXISTS orders;

-- Version 0
CREATE TABLE orders (
  id       INT NOT NULL,
  customer STRING,
  amount   DECIMAL(10, 2),
  day      DATE
)
PARTITIONED BY (day)
TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true');

-- Version 1
INSERT INTO orders VALUES
  (1, 'bakery',  120.00, DATE '2025-01-30'),
  (2, 'florist',  35.50, DATE '2025-01-30'),
  (3, 'bakery',   80.25, DATE '2025-01-31'),
  (4, 'garage',  410.00, DATE '2025-01-31');

-- Versions 2 to 4. Deletion vectors mark the old rows, so no file is rewritten.
UPDATE orders SET amount = amount * 0.9 WHERE customer = 'bakery';

DELETE FROM orders WHERE amount < (SELECT avg(amount) / 4 FROM orders);

MERGE INTO orders AS o
USING (
  VALUES (4, 'garage', 395.00, DATE '2025-01-31'),
         (5, 'library', 60.00, DATE '2025-02-01')
) AS late(id, customer, amount, day)
ON o.id = late.id
WHEN MATCHED THEN UPDATE SET *
WHEN NOT MATCHED THEN INSERT *;

SELECT * FROM orders ORDER BY id;

-- Every version can still be read, and compared with any other.
SELECT id, old.amount AS first_amount, new.amount AS current_amount
FROM orders VERSION AS OF 1 AS old
FULL JOIN orders AS new USING (id)
ORDER BY id;

-- What each statement did, row by row.
SELECT _commit_version, _change_type, id, amount
FROM table_changes('orders', 2)
ORDER BY _commit_version, id, _change_type DESC;

DESCRIBE HISTORY orders LIMIT 1;
