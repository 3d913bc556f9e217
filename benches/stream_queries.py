"""The queries of `streaming.py` that Alluvium and Spark share."""

COLUMNS = """seq BIGINT, id BIGINT, shop INT, status STRING, amount DECIMAL(10, 2), time TIMESTAMP,
    is_deleted BOOLEAN"""
DECODED = "SELECT e.* FROM (SELECT from_json(string(value), '{columns}') AS e FROM {source})"
WINDOWS = """SELECT window.start AS minute, shop, count(*) AS n, sum(amount) AS total,
    max(amount) AS most FROM {source} GROUP BY window(time, '1 minute'), shop"""
