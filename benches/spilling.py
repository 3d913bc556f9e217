"""Queries on TPC-H's tables whose joins, groups or windows do not fit a memory limit."""

WIDE = "SELECT l_orderkey * 8 + l_linenumber AS id, l_partkey, l_comment FROM lineitem"
# Half of the rows have one key.
SKEWED = """SELECT CASE WHEN l_partkey % 2 = 0 THEN 0 ELSE l_orderkey END AS id, l_comment
    FROM lineitem"""
BY_PRICE = "ORDER BY l_extendedprice, l_orderkey, l_linenumber"

QUERIES = {
    "join": f"""SELECT count(*), min(a.l_comment), max(b.l_comment)
        FROM ({WIDE}) a JOIN ({WIDE}) b ON a.id = b.id + 1""",
    "full-join-skewed": f"""SELECT count(*), min(a.l_comment), max(b.l_comment)
        FROM ({SKEWED}) a FULL JOIN ({WIDE}) b ON a.id = b.id - 9""",
    "in-skewed": f"""SELECT max(l_comment) FROM ({SKEWED}) a
        WHERE id IN (SELECT id FROM ({SKEWED}) b)""",
    "not-in": f"""SELECT count(*), max(l_comment) FROM ({WIDE}) a
        WHERE id NOT IN (SELECT id + 1 FROM ({WIDE}) b)""",
    "except": """SELECT count(*) FROM
        (SELECT l_comment FROM lineitem EXCEPT SELECT o_comment FROM orders) a""",
    "intersect-all": """SELECT count(*) FROM
        (SELECT l_linenumber FROM lineitem
        INTERSECT ALL SELECT l_linenumber + 1 FROM lineitem) a""",
    "distinct": """SELECT count(DISTINCT l_comment), count(DISTINCT l_orderkey), count(*)
        FROM lineitem""",
    "lists": """SELECT count(*), count_if(array_contains(comments, 'ironic pack')) FROM
        (SELECT array_agg(l_comment) AS comments FROM lineitem GROUP BY l_orderkey) a""",
    "median": """SELECT l_linestatus, median(CAST(l_extendedprice AS DOUBLE)) FROM lineitem
        GROUP BY l_linestatus ORDER BY l_linestatus""",
    "window": f"""SELECT max(l_comment), sum(tile), max(total) FROM (SELECT l_comment,
        ntile(10) OVER ({BY_PRICE}) AS tile, sum(l_quantity) OVER () AS total FROM lineitem) a""",
    "sorted-groups": """SELECT max(l_comment), sum(n * place) FROM (SELECT l_comment, count(*) AS n,
        row_number() OVER (ORDER BY count(*), l_comment) AS place
        FROM lineitem GROUP BY l_comment) a""",
}
