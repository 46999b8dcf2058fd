"""What a large or odd input may cost, and what it may name in the output."""

import gzip
from itertools import islice

import pyarrow.parquet as pq
import pytest

import capfilt
from capfilt.readers import grouping, tar
from capfilt.readers.containers import file_limits
from capfilt.readers.containers.member_names import safe_names
from capfilt.readers.reading import read_shard
from capfilt.settings.reading import InputSettings
from tests import helpers
from tests.helpers import pairs, tar_bytes, write
from tests.readers.files import TWO_PAIRS, A, B, shards, write_files, write_parquet

SMALL = {"max_member_bytes": 10_000}
TOO_LARGE = "sample too large in all; raise --max-member-bytes"


@pytest.fixture
def small_limit(monkeypatch):
    """With SMALL, a sample may have 40,000 bytes."""
    monkeypatch.setattr(file_limits, "MAX_BYTES", 0)


@pytest.fixture
def rows_decoded(monkeypatch):
    counts, iter_batches = [], pq.ParquetFile.iter_batches

    def counting(*arguments, **options):
        for batch in iter_batches(*arguments, **options):
            counts.append(len(batch))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counting)
    return counts


def numbered(path, count, **options):
    return write_parquet(path, [{"jpg": A, "text": f"row {n}"} for n in range(count)], **options)


@pytest.mark.parametrize(("step", "most"), [(1, None), (3, None), (1, 2)])
def test_a_row_group_is_read_once_for_all_of_its_shards(tmp_path, rows_decoded, step, most):
    planned = shards(numbered(tmp_path / "a.parquet", 2000), shard_size=50)
    rows_decoded.clear()
    for shard in planned[::step]:
        texts = [sample.texts[0] for sample in islice(read_shard(shard, InputSettings()), most)]
        assert texts == [f"row {n}" for n in range(*shard.rows)][:most]
    assert sum(rows_decoded) <= 2000


def test_shards_in_any_order_and_a_file_that_changes(tmp_path):
    def texts(shard):
        return [sample.texts[0] for sample in read_shard(shard, InputSettings())]

    planned = shards(numbered(tmp_path / "a.parquet", 100, row_group_size=45), shard_size=10)
    for at in (5, 2, 3, 9, 4, 4, 0):
        assert texts(planned[at]) == [f"row {n}" for n in range(at * 10, at * 10 + 10)]
    write_parquet(tmp_path / "a.parquet", [{"jpg": A, "text": "new"}] * 100)
    assert texts(planned[1]) == ["new"] * 10


def test_export_reads_a_row_group_once(tmp_path, run, models, rows_decoded):
    data = numbered(tmp_path / "a.parquet", 200)
    capfilt.plan(data, run, shard_size=10, num_captions=0, policy="web", threshold=0, **models)
    capfilt.score(run)
    rows_decoded.clear()
    assert capfilt.export(run).pairs_written == 200
    assert sum(rows_decoded) <= 2 * 200


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("extras", "reason"),
    [
        ([(f"x.{n}.bin", bytes(9000)) for n in range(30)], TOO_LARGE),
        ([(f"x.f{n}", b"") for n in range(1000)], "sample of over 1,000 files"),
        ([(f"x.{n}.bin", b"") for n in range(3000)], "sample of over 1,000 files"),
    ],
)
def test_a_sample_over_a_limit_in_a_tar(tmp_path, small_limit, pack, extras, reason):
    members = [
        ("a.jpg", A),
        ("a.txt", "one"),
        ("x.jpg", A),
        *extras,
        ("b.jpg", B),
        ("b.txt", "two"),
    ]
    path = write(tmp_path / "a.tar", pack(tar_bytes(members)))
    assert pairs(path, **SMALL) == [TWO_PAIRS[0], reason, TWO_PAIRS[1]]


def test_a_stream_holds_a_bounded_amount(tmp_path, small_limit):
    members = (tar.Member(f"x.f{n}", 9000, 0, bytes(9000)) for n in range(100))
    (family,) = grouping.adjacent_families(members, InputSettings(**SMALL))
    assert sum(len(member.data or b"") for member in family) <= 90_000
    frames = [(f"f.{n}.{s}", d) for n in range(50) for s, d in [("jpg", A), ("npy", bytes(9000))]]
    path = write(tmp_path / "a.tgz", gzip.compress(tar_bytes(frames)))
    assert pairs(path, **SMALL) == [(A, ())] * 50


def test_a_sample_over_the_limit_in_a_folder(tmp_path, small_limit):
    write_files(
        tmp_path, {f"x.{name}": "a" * 10_000 for name in ("tags", "txt", "caption", "json")}
    )
    write_files(tmp_path, {"a.jpg": A, "a.tags": "one", "x.jpg": A})
    assert pairs(tmp_path, text_field="tags", **SMALL) == [TWO_PAIRS[0], TOO_LARGE]


@pytest.mark.parametrize(
    "extras",
    [lambda data: {f"c{n}": data for n in range(30)}, lambda data: {"frames": [data] * 30}],
)
def test_a_sample_over_the_limit_in_parquet(tmp_path, small_limit, monkeypatch, extras):
    monkeypatch.setattr("capfilt.readers.containers.columns.LARGE_ROW", 100)
    rows = [
        {"jpg": image, "text": text} | extras(bytes(size))
        for image, text, size in [(A, "one", 1), (A, "large", 9000), (B, "two", 1)]
    ]
    path = write_parquet(tmp_path / "a.parquet", rows)
    assert pairs(path, shard_size=2, **SMALL) == [TWO_PAIRS[0], TOO_LARGE, TWO_PAIRS[1]]


def test_good_member_names_stay():
    good = ["seg.png", "Mask", "npy", "_own", "a b", "深度"]
    assert list(safe_names(good).values()) == good
    assert safe_names(["jpg", "__key__"]) == {"jpg": "source.jpg", "__key__": "source.__key__"}


def test_column_names_make_safe_and_distinct_members(tmp_path, run, models):
    odd = ["/../../x", "_.._.._x", "a\\b", "JPG", "jpg", "source.jpg", "TXT", "Json", "", "a\0b"]
    odd += ["Mask", "mask", "__url__", "x" * 5000, "y" + "x" * 5000]
    extras = {name: b"extra %d" % n for n, name in enumerate(odd)}
    path = write_parquet(tmp_path / "a.parquet", [{"image": A, "text": "one"} | extras])
    capfilt.run(path, run, text_field="text", policy="web", threshold=0, **models)
    (sample,) = helpers.tar_samples(run / "webdataset")
    assert len({name.lower() for name in sample}) == len(sample) == len(odd) + 3
    assert not any(set(name) & set("/\\\0") or not 0 < len(name) < 220 for name in sample)
    assert (sample.pop("jpg"), sample.pop("txt"), sample.pop("json")["text"]) == (A, b"one", "one")
    assert sorted(sample.values()) == sorted(extras.values())
    assert sample["_.._.._x"] == extras["_.._.._x"]
