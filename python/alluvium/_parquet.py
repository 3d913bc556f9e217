"""How a call writes its Parquet files, as `deltalake` lets it say."""

import re
from typing import Any, NamedTuple

_LEVELS = {"GZIP": range(10), "BROTLI": range(12), "ZSTD": range(1, 23)}
_CODECS = ("UNCOMPRESSED", "SNAPPY", "LZ4", "LZ4_RAW", *_LEVELS)


class BloomFilterProperties(NamedTuple):
    set_bloom_filter_enabled: bool | None
    fpp: float | None = None
    ndv: int | None = None


class ColumnProperties(NamedTuple):
    dictionary_enabled: bool | None = None
    statistics_enabled: str | None = None
    bloom_filter_properties: BloomFilterProperties | None = None
    encoding: str | None = None


class WriterProperties:
    """The codec and its level are honoured. A call that is given anything else raises."""

    def __init__(
        self, *, compression: str | None = None, compression_level: int | None = None, **others: Any
    ) -> None:
        if compression and (spelled := re.fullmatch(r"(\w+)\((\d+)\)", compression)):
            compression, compression_level = spelled[1], int(spelled[2])
        self.compression = compression and compression.upper()
        self.compression_level = compression_level if self.compression in _LEVELS else None
        self.others = {name: value for name, value in others.items() if value is not None}
        if self.compression not in _CODECS and (compression or compression_level is not None):
            raise ValueError(f"the compression is {compression}, and must be one of {_CODECS}")
        levels = _LEVELS.get(self.compression or "")
        if levels and compression_level is not None and compression_level not in levels:
            raise ValueError(f"the level of {compression} is from {levels[0]} to {levels[-1]}")
