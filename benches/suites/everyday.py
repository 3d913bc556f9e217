"""Statements of ETL and reporting over a table of events, from `everyday.sql`."""

import re
from pathlib import Path

import duckdb

from .. import data
from . import Statement, Suite

EVENTS = 4_000_000
KINDS = ["view", "click", "search", "cart", "purchase", "refund", "login", "share"]
WORDS = ["red", "Small", "steel", "quiet", "Garden", "lamp", "café", "bright", "table", "north"]
MACROS = f"""
    CREATE MACRO pick(i, salt, n) AS (md5_number_lower(salt || i) % n::UBIGINT)::INT;
    CREATE MACRO word(i, salt) AS {WORDS}[1 + pick(i, salt, {len(WORDS)})];
    CREATE MACRO country(n) AS chr(65 + n % 6) || chr(75 + n // 6)"""
TABLES = {
    "events": f"""SELECT i AS id, pick(i, 'u', {{users}}) AS user_id,
        pick(i, 'p', {{products}}) AS product_id, {KINDS}[1 + pick(i, 'k', 8)] AS kind,
        country(pick(i, 'c', 30)) AS country,
        TIMESTAMPTZ '2024-01-01 00:00:00+00' + to_microseconds(i * (31536000000000 // {{events}})
            + pick(i, 't', 1000000)) AS ts,
        ts::DATE AS day, (pick(i, 'a', 100000) / 100)::DECIMAL(12, 2) AS amount,
        1 + pick(i, 'q', 9) AS quantity,
        if(i % 10 = 3, NULL, pick(i, 's', 1000000) / 1024) AS score,
        'user.' || user_id || '@' || lower(word(user_id, 'e')) || '.example' AS email,
        'https://shop' || i % 7 || '.example/' || kind || '/' || product_id || '?ref=r'
            || pick(i, 'r', 100) || '&page=' || i % 13 AS url,
        word(i, '1') || ' ' || word(i, '2') || ' ' || word(i, '3') || ' ' || product_id AS title,
        strftime(ts, '%Y-%m-%d %H:%M:%S') AS ts_text, amount::VARCHAR AS amount_text,
        to_json(struct_pack(session := pick(i, 'j', 1000000), page := title, paid := i % 3 = 0,
            geo := struct_pack(country := country, lat := pick(i, 'l', 9000) / 100),
            items := [product_id, quantity]))::VARCHAR AS payload,
        [word(i, '4'), word(i, '5'), word(i, '6')][:1 + i % 3] AS tags,
        [pick(i, '7', 100), pick(i, '8', 100), pick(i, '9', 100), quantity] AS numbers,
        struct_pack(os := word(i, 'o'), version := pick(i, 'v', 20)) AS device,
        MAP(['ref', 'tone'], ['r' || pick(i, 'r', 100), word(i, 'm')]) AS labels
        FROM range({{events}}) AS r(i)""",
    "users": """SELECT i::INT AS user_id, 'User ' || i AS name, country(pick(i, 'c', 30)) AS home,
        DATE '2023-01-01' + pick(i, 'd', 700) AS joined, 18 + pick(i, 'a', 60) AS age
        FROM range({users}) AS r(i) WHERE i % 11 <> 0""",
    "products": """SELECT i::INT AS product_id, word(i, 'n') || ' ' || i AS product,
        word(i, 'c') AS category, (pick(i, 'p', 50000) / 100)::DECIMAL(12, 2) AS price
        FROM range({products}) AS r(i)""",
    "countries": """SELECT country(i::INT) AS country, 'Region ' || i % 5 AS region
        FROM range(30) AS r(i)""",
    "bands": """SELECT i::INT AS band, i::DECIMAL(12, 2) AS low, (i + 1)::DECIMAL(12, 2) AS high
        FROM range(1000) AS r(i)""",
    "campaigns": """SELECT i::INT AS campaign, country(i::INT % 30) AS country,
        TIMESTAMPTZ '2024-01-01 00:00:00+00' + to_hours(i * 17) AS starts,
        starts + to_hours(6 + pick(i, 'h', 48)) AS ends FROM range(500) AS r(i)""",
}
FLAT = "id, user_id, kind, country, day, amount, quantity, score, email, title"
SCALAR = "SELECT count(v), max(v) FROM (SELECT {} AS v FROM events)"
GROUPED = "SELECT count(v), min(v), max(v) FROM (SELECT {} AS v FROM events GROUP BY user_id)"
WINDOW = "SELECT count(v), min(v), max(v), sum(v) FROM (SELECT {} AS v FROM events)"
FRAMES = {"scalar": SCALAR, "grouped": GROUPED, "window": WINDOW}


def everyday(scale: float) -> Suite:
    events = round(EVENTS * scale)
    sizes = {"events": events, "users": events // 20, "products": events // 200}

    def fill(folder: Path) -> None:
        with duckdb.connect() as database:
            database.execute(f"SET TimeZone = 'UTC'; {MACROS}")
            for name, query in TABLES.items():
                data.write_table(database.sql(query.format(**sizes)), folder / name)
            flat = f"SELECT {FLAT} FROM '{folder}/events/*.parquet'"
            for suffix in ("csv", "json"):
                database.execute(f"COPY ({flat}) TO '{folder}/flat.{suffix}'")

    folder = data.cached(data.CACHE / f"scale-{scale:g}" / "everyday", fill)
    text = Path(__file__).with_name("everyday.sql").read_text()
    text = text.replace("{folder}", str(folder)).replace("{flat}", FLAT)
    entries = re.findall(r"^-- (\w+/\S+)\n((?:.+\n)+)", text, re.MULTILINE)
    return Suite([folder / name for name in TABLES], [_statement(*entry) for entry in entries])


def _statement(name: str, body: str) -> Statement:
    frame = FRAMES.get(name.partition("/")[0], "{}")
    work, _, check = body.partition("check:")
    ours, theirs = (frame.replace("{}", text) for text in _spellings(work))
    return Statement(name, ours, theirs, _spellings(check) if check else None)


def _spellings(text: str) -> tuple[str, str]:
    ours, _, theirs = text.partition("duckdb:")
    return ours.strip(), (theirs or ours).strip()
