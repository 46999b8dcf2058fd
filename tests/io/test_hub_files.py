import logging
import traceback
from unittest.mock import Mock, call
from urllib.parse import urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants

import capfilt
from capfilt import UsageError
from capfilt.errors import ChangedWhileRead
from capfilt.io import hub_files
from capfilt.io.storage import Location, forget_listings
from tests import helpers
from tests.helpers import jpeg, pairs, results, write
from tests.own_models import INSTANT
from tests.servers import hub_server

SET = "hf://datasets/owner/set"


@pytest.fixture(autouse=True)
def hub(data, monkeypatch, hub_is_offline):
    with hub_server(data) as server:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        # With telemetry, the library itself asks the Hub for what to put in its User-Agent.
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "hf_dummy")
        monkeypatch.setattr(hub_files, "SECONDS_KEPT", 10**6)
        for address in (constants.ENDPOINT, huggingface_hub.hf_hub_url("a/b", "c")):
            assert urlsplit(address).hostname == "127.0.0.1"
        huggingface_hub.close_session()
        forget_listings()
        yield server
    huggingface_hub.close_session()


def api_calls(hub):
    return [request.path for request in hub.log if request.path.startswith("/api/")]


@pytest.fixture
def many(data):
    for seed in range(60):
        helpers.write_tar(data / f"train/{seed:03d}.tar", helpers.sample_members([seed]))
    return pairs(data / "train")


@pytest.mark.parametrize("path", ["train", "train/*.tar", "train/{000..059}.tar", "t*/**/*.tar"])
def test_shards_are_listed_once(hub, many, path):
    hub.page_size = 25
    assert pairs(f"{SET}/{path}") == many
    assert len(set(api_calls(hub))) == len(api_calls(hub)) <= 4


@pytest.mark.parametrize("path", ["deep", "deep/*/*/a.tar", "deep/{0..5}/{0..9}/a.tar", "deep/**"])
def test_many_folders_are_listed_together(hub, data, path):
    for seed in range(60):
        helpers.write_tar(
            data / f"deep/{seed // 10}/{seed % 10}/a.tar", helpers.sample_members([seed])
        )
    assert pairs(f"{SET}/{path}") == pairs(data / "deep")
    assert len(api_calls(hub)) <= 30


@pytest.mark.parametrize("revision", ["", "@v1", "@refs/convert/parquet"])
def test_a_read_makes_no_api_call(hub, data, revision):
    write(data / "a b@2x#.jpg", jpeg(0))
    assert Location(f"{SET}{revision}/a b@2x#.jpg").read_bytes() == jpeg(0)
    with Location(f"{SET}{revision}/00.tar").open() as file:
        assert file.seek(0, 2) == (data / "00.tar").stat().st_size
    assert api_calls(hub) == []
    assert {request.headers["Authorization"] for request in hub.log} == {"Bearer hf_dummy"}
    assert {request.headers["Authorization"] for request in hub.cdn.log} == {None}


@pytest.mark.parametrize("revision", ["", "@main", "@refs/convert/parquet"])
def test_names_and_versions_are_those_of_the_library(hub, many, revision):
    hub.intercept = lambda r: (
        r.path.startswith("/api/")
        and "/tree/" not in r.path
        and ((200, {}, b'{"id": "owner/set"}'))
    )
    library = huggingface_hub.HfFileSystem(endpoint=hub.url, skip_instance_cache=True)
    theirs = library.glob(pattern := f"{SET}{revision}/**/*.tar", detail=True)
    assert [(info.location.url, info.version) for info in Location(pattern).glob()] == [
        (f"hf://{name}", f"{file['size']}:{file['blob_id']}")
        for name, file in sorted(theirs.items())
    ]


def test_a_run_equals_a_local_one(hub, data, run, tmp_path):
    assert capfilt.run(SET, run, **INSTANT).complete
    capfilt.run(data, tmp_path / "local", **INSTANT)
    assert results(run) == results(tmp_path / "local")
    assert len(api_calls(hub)) <= 2


def test_only_the_page_that_was_refused_is_asked_for_again(hub, many, pauses):
    hub.page_size = 25
    limit = (429, {"Retry-After": "30"})
    hub.intercept = lambda request: "cursor=50" in request.path and not pauses and limit
    assert len(Location(f"{SET}/train").children()) == 60
    assert (pauses, len(api_calls(hub))) == ([31], 4)  # The library adds a second.


def test_a_folder_that_cannot_be_listed_is_not_left_out(hub, many):
    Location(SET).children()
    hub.intercept = lambda request: "/train" in request.path and (500, {})
    with pytest.raises(OSError, match="500"):
        Location(f"{SET}/**/*.tar").glob()
    assert len(api_calls(hub)) == 1 + 6


def test_a_listing_is_not_kept_for_ever(hub, data, cli, monkeypatch):
    assert Location(f"{SET}/03.tar").info() is None
    helpers.write_tar(data / "03.tar", helpers.sample_members([50]))
    assert cli("inspect", f"{SET}/03.tar").status == 0
    (data / "03.tar").unlink()
    monkeypatch.setattr(hub_files, "SECONDS_KEPT", -1)
    assert Location(f"{SET}/03.tar").info() is None


def test_a_download_resumes_unless_the_file_has_changed(hub, data):
    whole = (data / "00.tar").read_bytes()
    hub.cdn.breaks = lambda name, start: start + 5000
    assert Location(f"{SET}/00.tar").read_bytes() == whole
    with Location(f"{SET}/00.tar").open() as file:
        write(data / "00.tar", whole[::-1])
        with pytest.raises(ChangedWhileRead):
            file.read()


def test_what_is_not_there(hub):
    assert Location(f"{SET}/00.tar").children() == {}
    with pytest.raises(UsageError, match="does not exist"):
        pairs(f"{SET}/no/such.tar")
    with pytest.raises(OSError, match=r"401.*HF_TOKEN"):
        pairs("hf://datasets/owner/private")
    with pytest.raises(UsageError, match="OWNER/NAME"):
        pairs("hf://datasets/owner")


def test_a_proxy_is_used(hub, data, monkeypatch):
    with hub_server(data) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert Location(f"{SET}/00.tar").info()
    assert (hub.requests, proxy.requests) == (0, 1)


def test_a_move_is_a_copy_and_a_removal(monkeypatch):
    library, root = Mock(), Location(SET)
    monkeypatch.setattr(huggingface_hub.HfFileSystem, "cp_file", library.cp_file)
    monkeypatch.setattr(huggingface_hub.HfFileSystem, "rm_file", library.rm_file)
    (root / "a").move_to(root / "b")
    assert library.mock_calls == [call.cp_file(f"{SET}/a", f"{SET}/b"), call.rm_file(f"{SET}/a")]
    library.cp_file.side_effect = huggingface_hub.errors.EntryNotFoundError
    with pytest.raises(FileNotFoundError):
        (root / "a").move_to(root / "b")


def test_a_sign_in_page_is_neither_a_listing_nor_a_file(hub):
    hub.intercept = lambda request: (200, {"Content-Type": "text/html"}, b"<html>Sign in</html>")
    with pytest.raises(OSError, match="can't reach"):
        Location(SET).children()
    with pytest.raises(OSError, match="sign in"):
        Location(f"{SET}/00.tar").open()


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize("use", [Location.info, Location.open])
def test_no_secret_of_a_signed_redirect_is_shown(hub, caplog, monkeypatch, status, use):
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    monkeypatch.setattr(constants, "ENDPOINT", f"{hub.url}/s3cr3t")
    hub.intercept = lambda request: (302, {"Location": f"{hub.cdn.url}/s3cr3t/a?Sig=s3cr3t"})
    hub.cdn.intercept = lambda request: (status, {})
    with pytest.raises(OSError, match=str(status)) as caught:
        use(Location(f"{SET}/00.tar"))
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value)) + caplog.text
