import json
import logging
import os
import signal
import time
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from cluster.config.schema import Data
from cluster.store import checkpoints, images
from cluster.store.directory import Store
from cluster.store.records import Epoch, Trial
from cluster.worker.data import load_data, silent
from tests.support import encoded, wait_for
from trainables.data import cache, shards


@pytest.fixture
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "{}:{}".format(*server.get_host_and_port())
    options = {"scheme": "http", "endpoint_override": address, "region": "us-east-1"}
    s3 = fs.S3FileSystem(access_key="a", secret_key="b", allow_bucket_creation=True, **options)
    s3.create_dir("bucket")
    yield s3, "&".join(f"{key}={value}" for key, value in options.items())
    server.stop()


def test_a_study_on_s3_runs_on_both_backends_and_holds_no_credentials(project, bucket):
    s3, options = bucket
    base = "s3://AKIAEXAMPLE:top/secret+key@bucket/my runs"
    search = {"scheduler": "asha_promotion", "trials": 3, "max_epochs": 3}
    project.configure(storage=f"{base}?{options}", search=search)
    shown = project.cli("run", "s.yaml").out
    shown += project.cli("run", "s.yaml", "--set=backend=keras_tuner", "--set=search.trials=5").out
    location = f"{base}/s?{options}"
    rows = json.loads(project.cli("results", location, "--format", "json").out)
    assert (len(rows), project.repeats()) == (5, 0)
    project.cli("export", location, "-o", "out")
    assert float((project.folder / "out/total").read_text()) == rows[0]["score"]
    listing = s3.get_file_info(fs.FileSelector("bucket/my runs/s", recursive=True))
    stored = b"".join(s3.open_input_stream(f.path).read() for f in listing if f.is_file)
    assert b"chatter from the trainable" in stored
    assert b"secret+key" not in stored + shown.encode()


def test_a_folder_of_images_is_read_from_s3(bucket):
    s3, options = bucket
    pixels = np.random.default_rng(0).integers(0, 256, (20, 4, 4, 3), np.uint8)
    for n, image in enumerate(pixels):
        with s3.open_output_stream(f"bucket/my photos/{'aé'[n // 10]}/{n:02}.PNG") as file:
            file.write(encoded(image))
    data = load_data(Data(path=f"s3://a:b@bucket/my photos?{options}"), 0, silent)
    assert data.cached.shape.class_names == ("a", "é")
    np.testing.assert_array_equal(data.folds[0].pooled().train.images, pixels)


def test_a_table_is_read_from_s3_and_its_shards_reach_a_node(bucket, tmp_path, monkeypatch):
    s3, options = bucket
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / "driver"))
    monkeypatch.setattr(shards, "_MOST_MAPPED_BYTES", 0)
    monkeypatch.setattr(shards, "_SHARD_BYTES", 100)
    pixels = np.random.default_rng(0).integers(0, 256, (20, 4, 4, 3), np.uint8)
    files = {f"img/{n}.png": encoded(image) for n, image in enumerate(pixels)}
    files["labels.csv"] = "\n".join(["id,label", *(f"{n},{n % 2}" for n in range(20))]).encode()
    for name, content in files.items():
        with s3.open_output_stream(f"bucket/scans/{name}") as file:
            file.write(content)
    cached = load_data(Data(path=f"s3://a:b@bucket/scans/labels.csv?{options}"), 0).cached
    store = Store(f"s3://a:b@bucket/sharded?{options}")
    images.share_images(store, cached, silent)
    monkeypatch.setenv("TUNEFLEET_CACHE", str(tmp_path / "node"))
    images.fetch_shared_images(store, cached.fingerprint)
    copy = cache.lookup(cached.fingerprint)
    assert len(list(copy.directory.glob("images-*"))) == 10
    np.testing.assert_array_equal(copy.whole.images[np.arange(20)], pixels)


def test_a_signal_during_an_upload_leaves_the_whole_file(bucket, request):
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, before))
    files = Store(f"s3://a:b@bucket/signalled?{bucket[1]}").files
    s3 = files._fs

    @contextmanager
    def open_and_signal(*args, **options):
        with s3.open_output_stream(*args, **options) as stream:
            time.sleep(0.2)  # until the caller is waiting
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(0.2)
            yield stream

    files._fs = SimpleNamespace(open_output_stream=open_and_signal)
    with pytest.raises(KeyboardInterrupt):
        files.write("record.json", b"whole")
    files._fs = s3
    wait_for(lambda: files.read("record.json") is not None, 10)
    assert files.read("record.json") == b"whole"


def test_a_small_file_is_written_in_one_request(bucket, caplog):
    files = Store(f"s3://a:b@bucket/counted?{bucket[1]}").files
    with caplog.at_level(logging.INFO, "werkzeug"):
        files.write("record.json", b"small")
    assert len([line for line in caplog.messages if "counted/record.json" in line]) == 1


def test_a_large_checkpoint_is_never_in_memory_whole(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST_BYTES_IN_MEMORY", 1 << 20)
    monkeypatch.setattr("cluster.store.files._BLOCK_BYTES", 1 << 20)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/weights").write_bytes(weights := os.urandom(24 << 20))
    epoch = Epoch(metrics={}, seconds=1, ended=1, worker="", attempt="1")
    trial = Trial(number=0, cohort=0, params={}, epochs=[epoch])
    for location in (f"s3://a:b@bucket/large?{bucket[1]}", str(tmp_path / "study")):
        tracemalloc.start()
        checkpoints.write(Store(location), trial, checkpoints.pack(tmp_path / "saved"))
        assert checkpoints.unpack(Store(location), trial, 1, tmp_path / "loaded")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (tmp_path / "loaded/weights").read_bytes() == weights
    assert peak < 8 << 20  # on the disk, since this process is also the S3 server
