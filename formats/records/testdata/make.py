"""Writes the rows of rows.jsonl again with pyarrow, pandas, polars and pickle."""

import datetime
import json
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq

HERE = Path(__file__).parent
TEXTS = ["plain", 'a "quote", a \\ and\na line', "", "é猫한😀\u2028\t;", "null", "NA"]
ROWS: list[dict[str, Any]] = [
    {
        "text": text,
        "n": None if i == 1 else i * 2**40 - 5,
        "score": i / 4,
        "ok": i % 2 == 0,
        "meta": {"title": f"title {i}", "tags": ["x", str(i)]},
        "ids": list(range(i)),
        "chat": [
            {"role": "user", "content": text},
            {"role": "assistant", "content": str(i)},
        ],
    }
    for i, text in enumerate(TEXTS)
]


def write_arrow() -> None:
    table = pa.Table.from_pylist(ROWS)
    table = table.append_column("day", pa.array([datetime.date(2020, 1, 2)] * 6))
    pq.write_table(table, HERE / "snappy.parquet", row_group_size=4)
    pq.write_table(
        table,
        HERE / "zstd-v2.parquet",
        compression="zstd",
        data_page_version="2.0",
        use_dictionary=False,
        column_encoding={"text": "DELTA_BYTE_ARRAY", "n": "DELTA_BINARY_PACKED"},
    )
    pq.write_table(table, HERE / "lz4.parquet", compression="lz4")
    with pa.ipc.new_stream(HERE / "stream.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=4)
    coded = table.set_column(0, "text", table["text"].dictionary_encode())
    feather.write_feather(coded, HERE / "lz4.feather", chunksize=4)
    frame = pl.DataFrame(ROWS)
    frame.write_parquet(HERE / "polars.parquet")
    frame.write_ipc(HERE / "polars.arrow")


def write_pandas() -> None:
    frame = pd.json_normalize(ROWS)
    frame["n"] = frame["n"].astype("Int64")
    for name in ["ids", "chat"]:
        frame[name] = frame[name].map(json.dumps)
    frame["meta.tags.1"] = frame.pop("meta.tags").map(lambda tags: tags[1])
    frame.to_csv(HERE / "pandas.csv")
    frame.to_csv(HERE / "pandas.tsv", sep="\t", index=False, encoding="utf-16")
    frame.to_parquet(HERE / "pandas.parquet", compression="gzip")
    frame.to_json(HERE / "pandas.json", orient="records", indent=1)
    frame[["text"]].to_pickle(HERE / "frame.pkl")


def write_pickles() -> None:
    for protocol in range(6):
        rows = [OrderedDict(ROWS[0], extra=({1}, b"\xff", 2**70)), *ROWS[1:]]
        (HERE / f"protocol{protocol}.pkl").write_bytes(pickle.dumps(rows, protocol))
    columns = {key: [row[key] for row in ROWS] for key in ROWS[0]}
    (HERE / "columns.pkl").write_bytes(pickle.dumps(columns))
    (HERE / "appended.pkl").write_bytes(b"".join(pickle.dumps(row) for row in ROWS))
    (HERE / "pairs.pkl").write_bytes(
        pickle.dumps([("a", "b", 1), ("x\ud83dy", "d", 0)])
    )


def main() -> None:
    (HERE / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    write_arrow()
    write_pandas()
    write_pickles()


if __name__ == "__main__":
    main()
