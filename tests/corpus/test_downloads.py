"""The real loading code, against a loopback server that speaks the hub's protocol."""

import json
import re
import shutil
import socket
import threading
from functools import partial
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from corpus_samples import make_numbered_pairs, write_file

from annotated_transformer.corpus import downloads, text_files
from annotated_transformer.corpus.read_options import ReadOptions
from annotated_transformer.errors import UserError
from annotated_transformer.support.sources import read_pairs, read_training

datasets = pytest.importorskip("datasets")
hub = pytest.importorskip("huggingface_hub")

PAIRS = make_numbered_pairs(200)
OPUS_RECORDS = [{"id": str(index), "translation": {"en": en, "fr": fr}} for index, (en, fr) in enumerate(PAIRS)]
TATOEBA_RECORDS = [{"english": en, "non_english": fr} for en, fr in PAIRS]
REPO, COMMIT = "someone/mice", "a" * 40


class HubRequestHandler(BaseHTTPRequestHandler):
    """Serves each directory `site/owner/name` as a dataset, and other files in `site` by their path."""

    def log_message(self, *args):
        pass

    def send_content(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        defaults = {"Content-Length": len(content), "X-Repo-Commit": COMMIT, "ETag": sha1(content).hexdigest()}
        for name, value in (defaults | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requested_paths.append(url.path)
        threading.Event().wait(self.server.delays.pop() if self.server.delays else 0)
        if self.server.failures:
            return self.send_content(b"", *self.server.failures.pop())
        match = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/\w+/?(.*))?", unquote(url.path))
        repo, action, name = match.groups("") if match else ("", "resolve", url.path[1:])
        root = Path("site", repo)
        if not (root / name).exists():
            return self.send_content(b"", 404, {"X-Error-Code": "EntryNotFound" if root.exists() else "RepoNotFound"})
        if action == "resolve":
            return self.send_content((root / name).read_bytes())
        if action != "tree":
            return self.send_content({"id": repo, "sha": COMMIT})
        paths = (root / name).glob("**/*" if "recursive=true" in url.query.lower() else "*")
        entries = [
            {"type": "file" if path.is_file() else "directory", "path": path.relative_to(root).as_posix()}
            | {"size": path.stat().st_size, "oid": COMMIT}
            for path in paths
        ]
        return self.send_content(entries)

    do_HEAD = do_GET


def set_endpoints(monkeypatch, port):
    url = f"http://127.0.0.1:{port}"
    template = "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub.constants, "ENDPOINT", url)
    monkeypatch.setattr(hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + template)
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", url)
    monkeypatch.setattr(downloads, "MULTI30K_URL", url)


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Start the server, with empty caches and no retry delays. A connection to any other host fails the test."""
    resolve_host = socket.getaddrinfo

    def resolve_loopback_host(host, *args, **kwargs):
        return resolve_host(host, *args, **kwargs) if host == "127.0.0.1" else pytest.fail(f"unexpected host {host}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_host)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(hub, "cached_assets_path", partial(hub.cached_assets_path, assets_dir=tmp_path / "assets"))
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
    for name in ("HF_HUB_OFFLINE", "HF_UPDATE_DOWNLOAD_COUNTS", "USE_PARQUET_EXPORT"):
        monkeypatch.setattr(datasets.config, name, False)
    with ThreadingHTTPServer(("127.0.0.1", 0), HubRequestHandler) as server:
        server.requested_paths, server.failures, server.delays = [], [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        set_endpoints(monkeypatch, server.server_port)
        yield server
        server.shutdown()


@pytest.fixture
def disconnect(monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        yield lambda: set_endpoints(monkeypatch, closed_socket.getsockname()[1])


def publish_dataset(repo, config_names, records=OPUS_RECORDS, row_counts=None):
    """Publish `records` in each configuration. `row_counts` gives the splits, with the sizes that the card declares."""
    dataset, splits = datasets.Dataset.from_list(records), row_counts or {"train": len(records)}
    card = {"configs": [], "dataset_info": []}
    for name in config_names:
        data_files = [{"split": split, "path": f"{name}/{split}.parquet"} for split in splits]
        card["configs"].append({"config_name": name, "data_files": data_files})
        sizes = [{"name": split, "num_examples": row_count} for split, row_count in splits.items()]
        card["dataset_info"].append(
            {"config_name": name, "splits": sizes, "features": dataset.features._to_yaml_list()}
        )
        for entry in data_files:
            dataset.to_parquet(write_file(Path("site", repo, entry["path"]), b""))
    write_file(Path("site", repo, "README.md"), f"---\n{json.dumps(card)}\n---\n")


def list_downloaded_files(server):
    return {path.partition(f"{COMMIT}/")[2] for path in server.requested_paths if path.endswith(".parquet")}


@pytest.fixture(params=["opus_books", "tatoeba"])
def corpus_name(request):
    records = OPUS_RECORDS if request.param == "opus_books" else TATOEBA_RECORDS
    publish_dataset(downloads.HUB_NAMES[request.param], ["en-fr"], records)
    return request.param


def test_splits_partition_named_corpus(corpus_name):
    splits = [*read_training(corpus_name, src="fr", tgt="en"), read_pairs(corpus_name, "fr", "en", "test")]
    assert sorted(pair for pairs in splits for pair in zip(pairs.targets, pairs.sources)) == sorted(PAIRS)


def test_splits_are_consistent_between_calls(corpus_name):
    train, valid = read_training(corpus_name, src="fr", tgt="en")
    assert read_pairs(corpus_name, "fr", "en", "valid").sources == valid.sources
    assert read_training(corpus_name, PAIRS, "fr", "en")[0].sources == train.sources


def test_named_corpus_defaults_to_english_source(corpus_name):
    assert read_pairs(corpus_name).sources[0].startswith("The cat")


@pytest.mark.parametrize(
    ("names", "codes", "expected_names"),
    [
        (["fr-en", "en-fr"], ("fr", "en"), ["fr-en"]),
        (["en-fr", "de-en"], ("eng", "de-DE"), ["de-en"]),
        (["iwslt2017-fr-en", "iwslt2017-en-fr"], ("en", "fr"), ["iwslt2017-en-fr"]),
        (["eng_Latn-fra_Latn", "eng_Latn-deu_Latn"], ("fr", "en"), ["eng_Latn-fra_Latn"]),
        (["en-pt", "en-pt_br"], ("en", "pt-BR"), ["en-pt_br"]),
        (["en-zh_cn", "en-zh_tw"], ("en", "zh"), ["en-zh_cn", "en-zh_tw"]),
        (["default", "extra"], ("en", "fr"), ["default"]),
        (["default", "en-fr"], ("en", "de"), []),
        (["fr"], ("en", "de"), []),
    ],
)
def test_configuration_is_selected_by_language(names, codes, expected_names):
    assert downloads.select_configs(names, ReadOptions(*codes)) == expected_names


@pytest.mark.parametrize("config_name", ["default", "iwslt2017-fr-en"])
def test_configuration_is_read_online_and_from_cache(config_name, disconnect):
    publish_dataset(REPO, [config_name])
    expected_sources = read_pairs(REPO, split="test").sources
    disconnect()
    assert len(expected_sources) == 10
    assert read_pairs(REPO, split="test").sources == expected_sources


def test_missing_language_pair_lists_configurations_without_download(server):
    publish_dataset(REPO, ["all", "iwslt2017-en-fr"])
    with pytest.raises(UserError, match="no en-de or de-en configuration among all, iwslt2017-en-fr"):
        read_pairs(REPO, tgt="de")
    assert not list_downloaded_files(server)


def test_other_cached_language_is_not_returned_offline(disconnect):
    publish_dataset(REPO, ["en-fr", "en-de"], TATOEBA_RECORDS)
    read_pairs(REPO)
    disconnect()
    with pytest.raises(UserError, match="en-de is not in the cache"):
        read_pairs(REPO, tgt="de")


def test_other_cached_language_is_not_returned_when_hub_fails(server):
    publish_dataset(REPO, ["en-fr", "en-de"], TATOEBA_RECORDS)
    read_pairs(REPO)
    server.failures = [(503,)] * 1000
    with pytest.raises(UserError, match="503 Service Unavailable"):
        read_pairs(REPO, tgt="de")


@pytest.mark.parametrize("failure", [None, (403,), (503,)])
def test_cached_dataset_is_read_after_removal_from_hub(server, failure):
    publish_dataset(REPO, ["en-fr"])
    expected_sources = read_pairs(REPO).sources
    shutil.rmtree("site")
    server.failures = [failure] * 1000 if failure else []
    assert read_pairs(REPO).sources == expected_sources


@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        ((401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "401 Unauthorized.*token"),
        ((403,), "403 Forbidden"),
        ((403, {"X-Error-Code": "GatedRepo"}), "403 Forbidden.*ask for access"),
        ((429,), "429 Too Many Requests"),
        ((503,), "503 Service Unavailable"),
    ],
)
def test_http_error_is_reported_with_its_status(server, failure, expected_message):
    server.failures = [failure] * 1000
    with pytest.raises(UserError, match=expected_message):
        read_pairs(REPO)


def test_transient_server_error_is_retried(server):
    publish_dataset(REPO, ["en-fr"])
    server.failures = [(503,)] * 2
    assert len(read_pairs(REPO, split="test")) == 10


def test_reply_slower_than_connection_timeout_is_awaited(server, monkeypatch):
    publish_dataset(REPO, ["en-fr"])
    monkeypatch.setattr(hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.3)
    server.delays = [0.6]
    assert len(read_pairs(REPO, split="test")) == 10


def test_small_split_is_read_without_downloading_oversized_one():
    publish_dataset(REPO, ["en-fr"], TATOEBA_RECORDS, {"train": 40_000_000, "test": 200})
    assert read_pairs(REPO, split="test").targets == [target for _, target in PAIRS]
    assert not [*Path("hub").rglob("*.parquet"), *Path("cache").rglob("*.arrow")]


def test_oversized_split_is_rejected_without_download(server, monkeypatch):
    publish_dataset(REPO, ["en-fr"])
    monkeypatch.setattr(text_files, "MAX_PAIRS", 100)
    with pytest.raises(UserError, match=r"\(train\): 200 rows is over the limit"):
        read_pairs(REPO)
    assert not list_downloaded_files(server)


@pytest.mark.parametrize("name", ["opus_books", "tatoeba", "multi30k", REPO])
def test_offline_error_is_raised_without_retries(name, disconnect, monkeypatch):
    disconnect()
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("unexpected retry delay"))
    with pytest.raises(UserError, match="connect to the internet once"):
        read_pairs(name)


@pytest.mark.parametrize("was_offline", [False, True])
def test_offline_flag_is_restored_after_error(monkeypatch, was_offline):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", was_offline)
    with pytest.raises(UserError):
        read_pairs(REPO)
    assert datasets.config.HF_HUB_OFFLINE is was_offline


def test_unknown_hub_id_is_rejected():
    with pytest.raises(UserError, match="no accessible dataset on the hub"):
        read_pairs(REPO)


def test_multi30k_http_error_is_reported_with_its_status(server):
    server.failures = [(429,)]
    with pytest.raises(UserError, match="answered 429 Too Many Requests$"):
        read_pairs("multi30k")


@pytest.fixture
def multi30k_archives(server):
    texts = {"de": "Eine Katze.\n", "fr": "Un chat.\n"}
    return {code: write_file(Path(f"site/test_2016_flickr.{code}.gz"), text) for code, text in texts.items()}


@pytest.mark.parametrize("code", ["de", "fr"])
def test_truncated_multi30k_download_is_not_cached(multi30k_archives, code):
    archive = multi30k_archives[code].read_bytes()
    multi30k_archives[code].write_bytes(archive[:-4])
    with pytest.raises(UserError, match="cannot be downloaded"):
        read_pairs("multi30k", "de", "fr", "test")
    multi30k_archives[code].write_bytes(archive)
    assert read_pairs("multi30k", "de", "fr", "test").targets == ["Un chat."]


def test_multi30k_is_read_from_cache_when_offline(multi30k_archives, disconnect):
    read_pairs("multi30k", "de", "fr", "test")
    disconnect()
    assert read_pairs("multi30k", "fr", "de", "test").targets == ["Eine Katze."]


def test_in_memory_dataset_is_read_regardless_of_output_format():
    dataset = datasets.Dataset.from_list(OPUS_RECORDS).with_format("pandas")
    assert read_pairs(dataset, split="test").sources == [source for source, _ in PAIRS]


def test_test_split_is_held_out_of_dataset_dict():
    train, validation = map(datasets.Dataset.from_list, (OPUS_RECORDS[:100], OPUS_RECORDS[100:]))
    dataset_dict = datasets.DatasetDict(train=train, validation=validation)
    assert list(map(len, read_training(dataset_dict))) == [95, 100]
    assert len(read_pairs(dataset_dict, split="test")) == 5
