import gzip
import io
import itertools
import math
import tracemalloc
from array import array

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import compdbg
from compdbg.search.buckets import buckets_for
from compdbg.search.traffic import read_traffic

CLEAN = "x.size(0),k\n4,2\n40,3\n4,2\n"
SAVED = {
    "clean": CLEAN,
    "CRLF and a BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": "x.size(0);k\n4,0;2\n40,0;3\n4;2\n",
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": "x.size(0)   k\n 4   2\n 40   3\n 4   2\n",
    "a title": "Calls by x.size(0), Monday\n\n" + CLEAN,
    "empty rows": "x.size(0),k\n\n4,2\n,\n40,3\n4,2\n\n",
    "extra columns": ',user,"x.shape[0]", k \n0,"a, b",4.0,2\n1,"c\nd",40.0,3\n2,e,4,2\n',
    "colours": "\x1b[1mx.size(0),k\x1b[0m\n4,2\n40,3\n4,2",
    "two files joined": "x.size(0),k\n4,2\nx.size(0),k\n40,3\n4,2\n",
    "JSON Lines": 'Monday\n{"x.size(0)": 4, "k": 2, "id": 7}\n\n{"k": 3, "x.size(0)": 40.0}\n{"k": 2, "x.size(0)": 4}',
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.fixture(scope="module")
def read():
    with compdbg.record() as recording:
        torch.compile(lambda x, k: x * k, backend="eager")(torch.ones(3, 2), 2)

    def read(calls, order=None):
        return read_traffic(recording.run, recording.calls[0], calls, order or io.BytesIO())

    return read


def saved(folder, content):
    (path := folder / "calls.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_alike_however_it_was_saved(read, tmp_path, way):
    traffic = read(saved(tmp_path, SAVED[way]), order := io.BytesIO())
    assert traffic.distinct == [{"x.size(0)": 4, "k": 2}, {"x.size(0)": 40, "k": 3}]
    assert (traffic.counts, list(array("I", order.getvalue()))) == ([2, 1], [0, 1, 0])


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("x.size(0),y.size(1)\n4,2\n", r"row 1 \(line 2\): unknown size 'y.size\(1\)'"),
        ("x.size(0)\n4\n\n4.5\n", r"row 2 \(line 4\): x.size\(0\) must be a whole number"),
        ("x.size(0),k\n4,\n", "row 1 .*k has no value"),
        ("x.size(0)\n-1\n", "row 1 .*negative"),
        ("x.size(0),k\n4,0,2\n", "line 2 .* has 3 cells"),
        ('{"k": 1}\n{"k": \n', "line 2 .* no JSON object"),
        ('{"k": 1}\n{"kk": 2}\n', "row 2 .* names no size"),
        ("batch,length\n4,2\n", r"no column that names a size; .* has x.size\(0\)"),
        ("x.size(0)\n", "no calls"),
        (bytes(range(256)), "no text"),
    ],
)
def test_a_bad_file_gets_an_error_with_its_row(read, tmp_path, content, error):
    with pytest.raises(compdbg.CompdbgError, match=error):
        read(saved(tmp_path, content))


def test_a_list_has_no_extra_keys(read):
    with pytest.raises(compdbg.CompdbgError, match="row 2: unknown size 'user'"):
        read([{"k": 1}, {"k": 1, "user": 2}])


def test_more_rows_need_no_more_memory(read, tmp_path):
    peaks = []
    for rows in (20_000, 60_000):
        path = saved(tmp_path, "id,x.size(0)\n" + "".join(f"{row},{row % 50}\n" for row in range(rows)))
        with (tmp_path / "order").open("wb") as order:
            tracemalloc.start()
            read(path, order)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@given(st.dictionaries(st.integers(1, 60), st.integers(1, 20), min_size=2, max_size=9))
def test_no_other_buckets_waste_less(counts):
    def wasted(ends):
        padded = sum(count * min(end for end in ends if end >= size) for size, count in counts.items())
        return 1 - sum(size * count for size, count in counts.items()) / padded

    for found in buckets_for([{"n": size} for size in counts], list(counts.values()), 4):
        choices = (each for each in itertools.combinations(counts, found.compiles) if max(counts) in each)
        assert found.wasted == pytest.approx(wasted(found.sizes["n"]), abs=1e-4) == min(map(wasted, choices))


def test_two_sizes_share_the_compiles():
    calls = [{"rows": rows, "length": length} for rows in (1, 8) for length in (10, 11, 100)]
    best = buckets_for(calls, [1] * len(calls), 4)[-1]
    assert best.sizes == {"rows": (1, 8), "length": (11, 100)}
    assert best.compiles == math.prod(map(len, best.sizes.values()))
