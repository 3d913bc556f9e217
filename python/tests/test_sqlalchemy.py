import datetime as dt
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import registry

registry.register("alluvium", "alluvium._sqlalchemy", "Dialect")


@pytest.fixture
def engine(tmp_path):
    return sa.create_engine(f"alluvium:///{tmp_path}?memory_limit=1G")


@pytest.mark.parametrize("method", [None, "multi"])
def test_pandas_writes_and_reads(engine, method):
    frame = pd.DataFrame(
        {
            "order": [1, 2**40],
            "unit `price` ${x}": [0.1, None],
            "note": ["it's \\", None],
            "paid": [True, False],
            "at": pd.to_datetime(["2024-01-01 12:00:00.5", None]),
            "zoned": pd.to_datetime(["2024-01-01", None], utc=True),
        }
    )
    frame[:1].to_sql("t", engine, method=method)
    with pytest.raises(ValueError, match="exists"):
        frame.to_sql("t", engine)
    frame[:1].to_sql("t", engine, if_exists="replace", index=False, method=method)
    frame[1:].to_sql("t", engine, if_exists="append", index=False, method=method)
    for query in ("t", "SELECT * FROM t"):
        back = pd.read_sql(query, engine).sort_values("order", ignore_index=True)
        pd.testing.assert_frame_equal(back, frame, check_dtype=False)


def test_core(engine):
    columns = [sa.Column("id", sa.Integer, primary_key=True), sa.Column("day", sa.Date)]
    table = sa.Table("t", sa.MetaData(), *columns, sa.Column("price", sa.Numeric))
    table.create(engine)
    with engine.begin() as connection:
        days = [{"day": dt.date(2024, 1, day), "price": Decimal("0.5")} for day in (1, 2, 3)]
        connection.execute(table.insert(), days)
        assert connection.execute(table.delete().where(table.c.day == days[0]["day"])).rowcount == 1
        query = sa.select(table.c.day, table.c.price).order_by(table.c.day).offset(1)
        assert connection.execute(query).all() == [(days[2]["day"], Decimal("0.5"))]
        assert connection.execute(sa.select(sa.literal(7) // 2)).scalar() == 3
        text = sa.literal("\\' ${x}", literal_execute=True)
        assert connection.execute(sa.select(text)).scalar() == "\\' ${x}"
    inspector = sa.inspect(engine)
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["t"], [])
