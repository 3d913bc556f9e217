-- Each entry is a name, Alluvium's text, and after `duckdb:` DuckDB's if that differs. After
-- `check:` comes a query of what was written. Under scalar/, grouped/ and window/, a text is an
-- expression, which everyday.py puts into a query.

-- scalar/arithmetic
id * 3 + quantity - user_id % 7

-- scalar/decimal-arithmetic
amount * quantity - amount * 0.19

-- scalar/decimal-division
round(double(amount / quantity))
duckdb: round(amount / quantity)

-- scalar/float-math
sqrt(score) + ln(score + 1) + pow(score, 2)

-- scalar/trigonometry
sin(score) * cos(score)

-- scalar/round
round(amount, 1)

-- scalar/round-float
round(score, 2)

-- scalar/floor-abs
floor(score) + abs(quantity - 5)

-- scalar/greatest
greatest(user_id, product_id, quantity)

-- scalar/bits
(id & 255) | shiftleft(quantity, 8)
duckdb: (id & 255) | (quantity << 8)

-- scalar/case
CASE WHEN amount < 10 THEN 'small' WHEN amount < 500 THEN 'medium' ELSE 'large' END

-- scalar/case-lookup
CASE kind WHEN 'view' THEN 1 WHEN 'click' THEN 2 WHEN 'cart' THEN 3 WHEN 'purchase' THEN 4 ELSE 0 END

-- scalar/coalesce
coalesce(score, nullif(quantity, 3), 0)

-- scalar/in-list
country IN ('AK', 'BL', 'CM', 'DN', 'EO')

-- scalar/cast-to-text
cast(id AS STRING)

-- scalar/cast-decimal-to-text
cast(amount AS STRING)

-- scalar/cast-to-decimal
cast(amount_text AS DECIMAL(12, 2))

-- scalar/cast-to-double
try_cast(amount_text AS DOUBLE)

-- scalar/cast-to-timestamp
cast(ts_text AS TIMESTAMP)

-- scalar/cast-date-to-text
cast(day AS STRING)

-- scalar/upper
upper(title)

-- scalar/lower-trim
lower(trim(email))

-- scalar/length
length(title)

-- scalar/substring
substring(url, 9, 5)

-- scalar/left-right
left(email, 6) || right(email, 4)

-- scalar/concat
concat(kind, '-', country, '-', user_id)

-- scalar/concat-ws
concat_ws('/', country, kind, title)

-- scalar/lpad
lpad(cast(user_id AS STRING), 10, '0')

-- scalar/replace
replace(title, ' ', '_')

-- scalar/translate
translate(email, '.@', '__')

-- scalar/reverse
reverse(email)

-- scalar/instr
instr(url, '?')

-- scalar/split-part
split_part(email, '@', 2)

-- scalar/split
split(url, '/')[3]
duckdb: string_split(url, '/')[4]

-- scalar/substring-index
substring_index(email, '@', 1)
duckdb: split_part(email, '@', 1)

-- scalar/like
title LIKE '%steel%lamp%'

-- scalar/ilike
title ILIKE '%garden%'

-- scalar/starts-contains
startswith(url, 'https://shop3') AND contains(url, 'ref=r1')
duckdb: starts_with(url, 'https://shop3') AND contains(url, 'ref=r1')

-- scalar/rlike
url RLIKE 'ref=r[1-3]+&'
duckdb: regexp_matches(url, 'ref=r[1-3]+&')

-- scalar/regexp-extract
regexp_extract(url, 'ref=([a-z0-9]+)', 1)

-- scalar/regexp-replace
regexp_replace(title, '[0-9]+', '#')
duckdb: regexp_replace(title, '[0-9]+', '#', 'g')

-- scalar/parse-url
parse_url(url, 'HOST')
duckdb: regexp_extract(url, '^[a-z]+://([^/]+)', 1)

-- scalar/levenshtein
levenshtein(kind, country)

-- scalar/format-string
format_string('%s-%05d', kind, quantity)
duckdb: printf('%s-%05d', kind, quantity)

-- scalar/md5
md5(email)

-- scalar/sha2
sha2(email, 256)
duckdb: sha256(email)

-- scalar/base64
base64(cast(kind AS BINARY))
duckdb: base64(encode(kind))

-- scalar/hex
hex(id)

-- scalar/year-month
year(ts) * 100 + month(ts)

-- scalar/hour-weekday
hour(ts) + weekday(ts)
duckdb: hour(ts) + isodow(ts) - 1

-- scalar/week
weekofyear(day) + quarter(day)

-- scalar/date-trunc
date_trunc('hour', ts)

-- scalar/trunc-month
trunc(day, 'month')
duckdb: date_trunc('month', day)

-- scalar/to-date
to_date(ts)
duckdb: ts::DATE

-- scalar/date-add
date_add(day, quantity)
duckdb: day + quantity

-- scalar/add-months
add_months(day, quantity)
duckdb: day + to_months(quantity)

-- scalar/datediff
datediff(day, DATE '2020-02-03')
duckdb: day - DATE '2020-02-03'

-- scalar/last-day
last_day(day)

-- scalar/interval
ts + INTERVAL 90 MINUTES

-- scalar/date-format
date_format(ts, 'yyyy-MM-dd HH:mm')
duckdb: strftime(ts, '%Y-%m-%d %H:%M')

-- scalar/to-timestamp
to_timestamp(ts_text, 'yyyy-MM-dd HH:mm:ss')
duckdb: strptime(ts_text, '%Y-%m-%d %H:%M:%S')

-- scalar/unix-timestamp
unix_timestamp(ts)
duckdb: epoch_us(ts) // 1000000

-- scalar/from-unixtime
from_unixtime(1700000000 + id)
duckdb: make_timestamp((1700000000 + id) * 1000000)::VARCHAR

-- scalar/time-zone
from_utc_timestamp(ts, 'Europe/Berlin')
duckdb: timezone('Europe/Berlin', ts)

-- scalar/make-date
make_date(2000 + quantity, quantity, quantity)

-- scalar/json-path
get_json_object(payload, '$.geo.country')
duckdb: payload ->> '$.geo.country'

-- scalar/json-paths
concat(payload:session, payload:page, payload:geo.country, payload:items[0])
duckdb: concat(payload ->> '$.session', payload ->> '$.page', payload ->> '$.geo.country', payload ->> '$.items[0]')

-- scalar/from-json
from_json(payload, 'session INT, page STRING, geo STRUCT<lat: DOUBLE>').geo.lat
duckdb: from_json(payload, '{"session": "INT", "page": "TEXT", "geo": {"lat": "DOUBLE"}}').geo.lat

-- scalar/variant
variant_get(parse_json(payload), '$.session', 'int')
duckdb: (payload ->> '$.session')::INT

-- scalar/to-json
to_json(struct(id, kind, quantity))
duckdb: to_json(struct_pack(id, kind, quantity))::TEXT

-- scalar/array-size
size(tags)
duckdb: len(tags)

-- scalar/array-contains
array_contains(tags, 'steel')

-- scalar/array-element
element_at(numbers, 2)
duckdb: numbers[2]

-- scalar/array-join
array_join(tags, ',')
duckdb: array_to_string(tags, ',')

-- scalar/array-distinct
size(array_distinct(tags))
duckdb: len(list_distinct(tags))

-- scalar/array-sort
sort_array(numbers)[0]
duckdb: list_sort(numbers)[1]

-- scalar/array-max
array_max(numbers)
duckdb: list_max(numbers)

-- scalar/array-intersect
size(array_intersect(numbers, array(1, 2, 3)))
duckdb: len(list_intersect(numbers, [1, 2, 3]))

-- scalar/array-build
array(user_id, product_id, quantity)[quantity % 3]
duckdb: [user_id, product_id, quantity][quantity % 3 + 1]

-- scalar/transform
transform(numbers, n -> n * quantity)[1]
duckdb: list_transform(numbers, lambda n: n * quantity)[2]

-- scalar/filter
size(filter(numbers, n -> n > 50))
duckdb: len(list_filter(numbers, lambda n: n > 50))

-- scalar/fold
aggregate(numbers, 0, (total, n) -> total + n)
duckdb: list_reduce(numbers, lambda total, n: total + n)

-- scalar/struct-field
device.version

-- scalar/map-value
labels['tone']

-- scalar/map-keys
size(map_keys(labels))
duckdb: len(map_keys(labels))

-- grouped/count
count(*)

-- grouped/sum
sum(amount)

-- grouped/avg
avg(score)

-- grouped/min-max-text
max(title)

-- grouped/max-time
max(ts)

-- grouped/stddev
stddev(score)

-- grouped/covariance
round(covar_samp(score, quantity), 3)

-- grouped/count-if
count_if(kind = 'view')

-- grouped/filtered
sum(amount) FILTER (WHERE kind = 'purchase')

-- grouped/conditional
sum(CASE WHEN kind = 'purchase' THEN amount ELSE 0 END)

-- grouped/bool-or
bool_or(quantity > 8)

-- grouped/bit-or
bit_or(quantity)

-- grouped/first
first(email)

-- grouped/any-value
any_value(email)

-- grouped/max-by
max_by(title, ts)

-- grouped/min-by-number
min_by(amount, id)

-- grouped/count-distinct
count(DISTINCT country)

-- grouped/two-distincts
count(DISTINCT country) + count(DISTINCT product_id)

-- grouped/collect-list
size(collect_list(product_id))
duckdb: len(list(product_id))

-- grouped/collect-set
size(collect_set(kind))
duckdb: len(list(DISTINCT kind))

-- grouped/listagg
length(listagg(kind, ','))
duckdb: length(string_agg(kind, ','))

-- grouped/median
median(score)

-- grouped/percentile
percentile(score, 0.9)
duckdb: quantile_cont(score, 0.9)

-- grouped/mode
mode(email)

-- window/row-number
row_number() OVER (PARTITION BY user_id ORDER BY ts)

-- window/rank
rank() OVER (PARTITION BY country ORDER BY amount DESC)

-- window/dense-rank
dense_rank() OVER (PARTITION BY product_id ORDER BY day)

-- window/global-rank
row_number() OVER (ORDER BY amount, id)

-- window/ntile
ntile(10) OVER (PARTITION BY kind ORDER BY amount)

-- window/percent-rank
percent_rank() OVER (PARTITION BY country ORDER BY amount)

-- window/lag
amount - lag(amount) OVER (PARTITION BY user_id ORDER BY ts)

-- window/lead-text
length(lead(kind) OVER (PARTITION BY user_id ORDER BY ts))

-- window/first-value
first_value(amount) OVER (PARTITION BY user_id ORDER BY ts)

-- window/fill-forward
last_value(score) IGNORE NULLS OVER (PARTITION BY user_id ORDER BY ts)
duckdb: last_value(score IGNORE NULLS) OVER (PARTITION BY user_id ORDER BY ts)

-- window/running-sum
sum(amount) OVER (PARTITION BY user_id ORDER BY ts)

-- window/running-count
count(score) OVER (PARTITION BY country ORDER BY ts ROWS UNBOUNDED PRECEDING)

-- window/moving-average
avg(score) OVER (PARTITION BY product_id ORDER BY ts ROWS 6 PRECEDING)

-- window/moving-max
max(quantity) OVER (PARTITION BY country ORDER BY ts ROWS BETWEEN 3 PRECEDING AND 3 FOLLOWING)

-- window/time-range
count(*) OVER (PARTITION BY user_id ORDER BY ts RANGE INTERVAL 30 DAYS PRECEDING)

-- window/share
quantity / sum(quantity) OVER (PARTITION BY user_id)

-- window/grand-total
quantity / sum(quantity) OVER ()

-- filter/count
SELECT count(*) FROM events

-- filter/by-key
SELECT id, email, title, amount FROM events WHERE id = 31337

-- filter/by-user
SELECT id, url, amount FROM events WHERE user_id = 1234

-- filter/by-text
SELECT count(*), sum(amount) FROM events WHERE email = 'user.77@red.example' OR title = 'red red red 7'

-- filter/by-time
SELECT kind, count(*) FROM events WHERE ts >= TIMESTAMP '2024-03-01' AND ts < TIMESTAMP '2024-03-08' GROUP BY kind

-- filter/several
SELECT count(*), avg(score) FROM events WHERE kind = 'purchase' AND country <> 'AK' AND amount BETWEEN 10 AND 200

-- filter/first-rows
SELECT count(*), count(payload) FROM (SELECT * FROM events LIMIT 10)

-- group/totals
SELECT sum(amount), avg(score), min(ts), max(quantity) FROM events

-- group/few-keys
SELECT kind, country, count(*), sum(amount), avg(score) FROM events GROUP BY ALL

-- group/by-day
SELECT day, count(*), count(DISTINCT user_id), sum(amount) FROM events GROUP BY day

-- group/by-text
SELECT email, sum(amount) AS total FROM events GROUP BY email ORDER BY total DESC, email LIMIT 10

-- group/unique-keys
SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM events GROUP BY user_id, product_id, day)

-- group/duplicates
SELECT count(*) FROM (SELECT url FROM events GROUP BY url HAVING count(*) > 1)

-- group/distinct
SELECT count(*) FROM (SELECT DISTINCT user_id, kind FROM events)

-- group/distinct-counts
SELECT count(DISTINCT user_id), count(DISTINCT email), count(DISTINCT product_id) FROM events

-- group/approximate
SELECT kind, approx_count_distinct(user_id) > 1000 FROM events GROUP BY kind

-- group/quantiles
SELECT country, median(score), percentile(quantity, 0.95) FROM events GROUP BY country
duckdb: SELECT country, median(score), quantile_cont(quantity, 0.95) FROM events GROUP BY country

-- group/approximate-quantile
SELECT kind, percentile_approx(score, 0.5) > 400 FROM events GROUP BY kind
duckdb: SELECT kind, approx_quantile(score, 0.5) > 400 FROM events GROUP BY kind

-- group/rollup
SELECT country, kind, sum(amount) FROM events GROUP BY ROLLUP (country, kind)

-- group/cube
SELECT country, kind, quantity, count(*) FROM events GROUP BY CUBE (country, kind, quantity)

-- group/pivot
SELECT * FROM (SELECT country, kind, amount FROM events) PIVOT (sum(amount) FOR kind IN ('view', 'click', 'cart'))

-- group/time-window
SELECT window.start, count(*) FROM events GROUP BY window(ts, '1 day')
duckdb: SELECT date_trunc('day', ts), count(*) FROM events GROUP BY 1

-- sort/top
SELECT id, title, amount FROM events ORDER BY amount DESC, id LIMIT 100

-- sort/top-text
SELECT id, title FROM events ORDER BY title, id LIMIT 100

-- sort/page
SELECT id, amount FROM events ORDER BY amount, id LIMIT 20 OFFSET 30000

-- top/latest
SELECT count(*), sum(amount), max(title) FROM (SELECT * FROM events QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY ts DESC) = 1)

-- top/three
SELECT count(*), sum(id) FROM (SELECT id, row_number() OVER (PARTITION BY country ORDER BY amount DESC, id) AS n FROM events) WHERE n <= 3

-- top/sessions
SELECT count(*), sum(starts) FROM (SELECT if(ts > lag(ts) OVER (PARTITION BY user_id ORDER BY ts) + INTERVAL 30 MINUTES, 1, 0) AS starts FROM events)

-- join/dimension
SELECT category, sum(amount) FROM events JOIN products USING (product_id) GROUP BY category

-- join/text-key
SELECT region, count(*) FROM events JOIN countries USING (country) GROUP BY region

-- join/left
SELECT home, count(*), sum(amount) FROM events LEFT JOIN users USING (user_id) GROUP BY home

-- join/full
SELECT count(*), count(name), count(id) FROM users u FULL JOIN events e ON u.user_id = e.user_id

-- join/star
SELECT region, category, sum(price * quantity) FROM events JOIN users USING (user_id) JOIN products USING (product_id) JOIN countries USING (country) WHERE age < 30 GROUP BY ALL

-- join/poor-order
SELECT count(*), sum(b.amount) FROM events a JOIN events b ON a.user_id = b.user_id JOIN users u ON u.user_id = b.user_id JOIN countries c ON c.country = u.home WHERE c.country = 'AK' AND a.kind = 'refund'

-- join/large
SELECT count(*), sum(a.amount - b.amount) FROM events a JOIN events b ON a.id = b.id + 1

-- join/two-keys
SELECT count(*) FROM events a JOIN events b ON a.email = b.email AND a.day = b.day WHERE a.kind = 'cart' AND b.kind = 'purchase'

-- join/range
SELECT band, count(*) FROM events JOIN bands ON amount >= low AND amount < high GROUP BY band

-- join/range-left
SELECT count(*), count(campaign) FROM events LEFT JOIN campaigns ON ts BETWEEN starts AND ends

-- join/key-and-range
SELECT campaign, sum(amount) FROM events e JOIN campaigns c ON e.country = c.country AND ts BETWEEN starts AND ends GROUP BY campaign

-- join/cross
SELECT count(*), max(price * low) FROM products CROSS JOIN bands WHERE band < 200

-- join/either-key
SELECT count(*) FROM users u JOIN countries c ON u.home = c.country OR u.age = length(c.region) + 20

-- subquery/in
SELECT count(*) FROM events WHERE user_id IN (SELECT user_id FROM users WHERE age > 70)

-- subquery/not-in
SELECT count(*) FROM events WHERE user_id NOT IN (SELECT user_id FROM users)

-- subquery/not-exists
SELECT count(*) FROM users u WHERE NOT EXISTS (SELECT 1 FROM events e WHERE e.user_id = u.user_id AND kind = 'purchase')

-- subquery/scalar
SELECT count(*) FROM events WHERE score > (SELECT avg(score) FROM events)

-- subquery/correlated
SELECT count(*) FROM events e WHERE amount = (SELECT max(amount) FROM events WHERE product_id = e.product_id)

-- subquery/with-twice
WITH spent AS (SELECT user_id, sum(amount) AS total FROM events GROUP BY user_id) SELECT count(*) FROM spent a JOIN spent b ON a.user_id = b.user_id + 1 WHERE a.total > b.total

-- set/union
SELECT count(*) FROM (SELECT user_id, day FROM events WHERE kind = 'view' UNION SELECT user_id, joined FROM users)

-- set/except
SELECT count(*) FROM (SELECT user_id, product_id FROM events WHERE kind = 'view' EXCEPT SELECT user_id, product_id FROM events WHERE kind = 'cart')

-- set/intersect
SELECT count(*) FROM (SELECT email FROM events WHERE kind = 'view' INTERSECT SELECT email FROM events WHERE kind = 'cart')

-- generate/explode
SELECT tag, count(*) FROM events LATERAL VIEW explode(tags) AS tag GROUP BY tag
duckdb: SELECT tag, count(*) FROM (SELECT unnest(tags) AS tag FROM events) GROUP BY tag

-- generate/posexplode
SELECT pos, sum(n * quantity) FROM events LATERAL VIEW posexplode(numbers) AS pos, n GROUP BY pos
duckdb: SELECT pos, sum(n * quantity) FROM (SELECT quantity, unnest(numbers) AS n, generate_subscripts(numbers, 1) - 1 AS pos FROM events) GROUP BY pos

-- generate/json-tuple
SELECT max(session), max(page) FROM events LATERAL VIEW json_tuple(payload, 'session', 'page') AS session, page
duckdb: SELECT max(v[1]), max(v[2]) FROM (SELECT json_extract_string(payload, ['session', 'page']) AS v FROM events)

-- generate/unpivot
SELECT k, sum(v) FROM (SELECT user_id, quantity FROM events) UNPIVOT (v FOR k IN (user_id, quantity)) GROUP BY k

-- file/csv-first-rows
SELECT count(id) FROM (SELECT * FROM read_files('{folder}/flat.csv', format => 'csv', header => true) LIMIT 5)
duckdb: SELECT count(id) FROM (FROM '{folder}/flat.csv' LIMIT 5)

-- file/csv-query
SELECT kind, sum(quantity) FROM read_files('{folder}/flat.csv', format => 'csv', header => true) GROUP BY kind
duckdb: SELECT kind, sum(quantity) FROM '{folder}/flat.csv' GROUP BY kind

-- file/json-query
SELECT kind, sum(quantity) FROM json.`{folder}/flat.json` GROUP BY kind
duckdb: SELECT kind, sum(quantity) FROM '{folder}/flat.json' GROUP BY kind

-- load/csv
CREATE TABLE delta.`{out}` AS SELECT * FROM read_files('{folder}/flat.csv', format => 'csv', header => true)
duckdb: COPY (FROM '{folder}/flat.csv') TO '{out}' (FORMAT parquet)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM delta.`{out}`
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_parquet('{out}')

-- load/json
CREATE TABLE delta.`{out}` AS SELECT * FROM json.`{folder}/flat.json`
duckdb: COPY (FROM '{folder}/flat.json') TO '{out}' (FORMAT parquet)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM delta.`{out}`
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_parquet('{out}')

-- load/flat
CREATE TABLE delta.`{out}` AS SELECT {flat} FROM events
duckdb: COPY (SELECT {flat} FROM events) TO '{out}' (FORMAT parquet)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM delta.`{out}`
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_parquet('{out}')

-- load/nested
CREATE TABLE delta.`{out}` AS SELECT id, title, quantity, tags, numbers, device, labels FROM events
duckdb: COPY (SELECT id, title, quantity, tags, numbers, device, labels FROM events) TO '{out}' (FORMAT parquet)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM delta.`{out}`
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_parquet('{out}')

-- load/partitioned
CREATE TABLE delta.`{out}` PARTITIONED BY (country) AS SELECT {flat} FROM events
duckdb: COPY (SELECT {flat} FROM events) TO '{out}' (FORMAT parquet, PARTITION_BY country)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM delta.`{out}`
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_parquet('{out}/*/*')

-- load/sorted
CREATE TABLE delta.`{out}` AS SELECT {flat} FROM events ORDER BY user_id, day
duckdb: COPY (SELECT {flat} FROM events ORDER BY user_id, day) TO '{out}' (FORMAT parquet)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM delta.`{out}`
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_parquet('{out}')

-- export/csv
INSERT OVERWRITE DIRECTORY '{out}' USING csv OPTIONS (header = true) SELECT {flat} FROM events
duckdb: COPY (SELECT {flat} FROM events) TO '{out}' (FORMAT csv)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_files('{out}', format => 'csv', header => true)
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_csv('{out}')

-- export/json
INSERT OVERWRITE DIRECTORY '{out}' USING json SELECT {flat} FROM events
duckdb: COPY (SELECT {flat} FROM events) TO '{out}' (FORMAT json)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_files('{out}', format => 'json')
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_json('{out}')

-- export/parquet
INSERT OVERWRITE DIRECTORY '{out}' USING parquet SELECT {flat} FROM events
duckdb: COPY (SELECT {flat} FROM events) TO '{out}' (FORMAT parquet)
check: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_files('{out}', format => 'parquet')
duckdb: SELECT count(*), sum(id), max(title), sum(quantity) FROM read_parquet('{out}')
