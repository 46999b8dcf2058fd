"""What `datasets` holds and writes: Parquet, Arrow folders, and datasets in memory."""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import capfilt
from capfilt.errors import ShardError, UsageError
from tests import helpers
from tests.helpers import jpeg, pairs, read, write
from tests.readers.files import TWO_PAIRS, A, B, names, write_files, write_parquet


def cell(data=None, path=None):
    return {"bytes": data, "path": path}


def dataset(seeds):
    columns = {"image": [cell(jpeg(n)) for n in seeds], "text": [helpers.text(n) for n in seeds]}
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())


def expected(seeds):
    return [(jpeg(seed), (helpers.text(seed),)) for seed in seeds]


@pytest.mark.parametrize("field", ["auto", "images"])
@pytest.mark.parametrize("wrap", [cell, bytes])
def test_a_list_of_one_image_is_that_image(tmp_path, field, wrap):
    rows = [{"images": [wrap(data) for data in own], "text": "one"} for own in ([A], [], [A, B])]
    assert pairs(write_parquet(tmp_path / "a.parquet", rows), image_field=field) == [
        *(TWO_PAIRS[0], "no image", "the image field is a list of several images")
    ]
    with pytest.raises(
        UsageError, match=r"^the image field is a list of several images, [a-z ;]*$"
    ):
        read(write_parquet(tmp_path / "a.parquet", rows[2:]), image_field=field)


@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: [own]])
def test_cells_with_only_a_path(tmp_path, wrap):
    def saved(first, second):
        rows = [{"image": wrap(first), "text": "one"}, {"image": wrap(second), "text": "two"}]
        kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        schema = pa.schema(
            {"image": pa.list_(kind) if wrap(1) == [1] else kind, "text": pa.string()}
        )
        pq.write_table(pa.Table.from_pylist(rows, schema), tmp_path / "a.parquet")
        return tmp_path / "a.parquet"

    write_files(tmp_path, {"a.jpg": A, "b.jpg": B})
    assert pairs(saved(cell(path="a.jpg"), cell(path="b.jpg"))) == TWO_PAIRS
    assert pairs(saved(cell(A), cell(path="b.jpg"))) == [
        *(TWO_PAIRS[0], "the image field has a path and no bytes")
    ]


@pytest.mark.parametrize("named", ["", "*", "data-*.arrow"])
def test_a_saved_dataset(tmp_path, named):
    dataset(range(7)).save_to_disk(tmp_path, num_shards=2)
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": "a cached text"})
    assert list(tmp_path.glob("cache-*.arrow"))
    assert pairs(tmp_path / named, shard_size=3) == expected(range(7))
    assert len(names(tmp_path / named, shard_size=3)) == 3


@pytest.mark.parametrize("named", ["", "*"])
def test_saved_splits(tmp_path, named):
    datasets.DatasetDict(test=dataset([0]), train=dataset([1, 2])).save_to_disk(tmp_path)
    assert pairs(tmp_path / named) == expected(range(3))
    assert pairs(tmp_path / named, exclude="test") == expected([1, 2])


def test_an_arrow_file_of_many_batches(tmp_path):
    feather.write_feather(dataset(range(50)).data.table, tmp_path / "a.arrow", chunksize=23)
    assert pairs(tmp_path, shard_size=7) == expected(range(50))


def test_a_damaged_saved_dataset_says_why(tmp_path):
    dataset(range(4)).save_to_disk(tmp_path, num_shards=2)
    last = tmp_path / "data-00001-of-00002.arrow"
    write(last, last.read_bytes()[:-500])
    with pytest.raises(ShardError, match="the Arrow file is cut"):
        read(tmp_path)
    last.unlink()
    with pytest.raises(UsageError, match=f"lists {last.name}, which is missing"):
        read(tmp_path)
    datasets.Dataset.from_dict({"image": ["a.jpg"]}).save_to_disk(tmp_path / "paths")
    with pytest.raises(UsageError, match="has no column of images"):
        read(tmp_path / "paths")


def test_a_dataset_in_memory_is_read_as_it_stands():
    chosen = dataset(range(150)).select(range(20, 150)).shuffle(seed=1)
    chosen = chosen.filter(lambda text: "dog" not in text, input_columns="text")
    stored = chosen.cast_column("image", datasets.Image(decode=False))
    assert pairs(chosen) == [(row["image"]["bytes"], (row["text"],)) for row in stored]
    assert [s.texts for s in capfilt.inspect(chosen).samples] == [(t,) for t in chosen["text"]]
    assert pairs(datasets.DatasetDict(a=dataset([0]), b=dataset([1]))) == expected([0, 1])


@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: [own]])
def test_a_dataset_of_pillow_images(wrap):
    own = datasets.Dataset.from_dict({"image": [wrap(helpers.picture(0))], "caption": ["one"]})
    (sample,) = capfilt.inspect(own.with_format("numpy")).samples
    assert (sample.width, sample.height, sample.texts) == (40, 30, ("one",))


@pytest.mark.parametrize("as_image", [False, True])
def test_a_dataset_of_paths(tmp_path, as_image):
    write_files(tmp_path, {"a.jpg": A, "b.jpg": B})
    files = [str(tmp_path / name) for name in ("a.jpg", "b.jpg", "gone.jpg")]
    own = datasets.Dataset.from_dict({"image": files, "text": ["one", "two", "three"]})
    own = own.cast_column("image", datasets.Image()) if as_image else own
    assert pairs(own) == [*TWO_PAIRS, "the image field has a path and no bytes"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dataset([0]).select([]), "has no rows"),
        (lambda: dataset([0]).remove_columns("image"), "the dataset has no image field"),
        (lambda: dataset([0]).to_iterable_dataset(), "can't read .*IterableDataset"),
        (lambda: dataset([0]).to_pandas(), "can't read .*DataFrame"),
        (lambda: datasets.Dataset.from_dict({"image": ["http://127.0.0.1/a.jpg"]}), "img2dataset"),
    ],
)
def test_a_dataset_that_cannot_be_used_says_why(make, message):
    with pytest.raises(UsageError, match=message):
        capfilt.inspect(make())


def test_later_commands_and_a_resume_find_the_dataset(run, models, vit_images):
    capfilt.run(dataset(range(5)), run, threshold=0, shard_size=2, **models)
    before = helpers.results(run)
    vit_images.clear()
    (copy,) = (run / "work/inputs").iterdir()
    write(copy, copy.read_bytes()[:100])
    assert capfilt.run(dataset(range(9)).select(range(5)), run).complete
    assert (helpers.results(run), vit_images) == (before, [])
    assert helpers.run_command("export", run, "--format", "folder").returncode == 0
    assert len(list((run / "folder").glob("*.jpg"))) == 10
    with pytest.raises(UsageError, match="--prune"):
        capfilt.run(dataset(range(4)), run)
