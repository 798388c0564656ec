"""MilvusGallery against a stand-in for a server: Milvus Lite, made to fail as a server does."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from milvus_lite.adapter.grpc.servicer import MilvusServicer
from milvus_lite.db import MilvusLite
from pymilvus import MilvusClient
from pymilvus.grpc_gen import common_pb2, milvus_pb2, milvus_pb2_grpc

from reidsdk import END, ModelCard
from reidsdk.errors import GalleryError
from reidsdk.integrations.milvus import MilvusGallery
from reidsdk.integrations.milvus.collection import one_of
from tiny_archive import tiny_archive

CARD = ModelCard("tiny", "a" * 64, 32, 16, dimension=8)
VECTORS = np.random.default_rng(0).standard_normal((12, 8))
# pymilvus drops the timeout of these, in `flush` and `query_iterator`. The channel's own ends them.
SENT_WITHOUT_DEADLINE = {"AllocTimestamp", "DescribeCollection"}


class Server(MilvusServicer):
    def __init__(self, store):
        super().__init__(store)
        self.flushed, self.deadlines = set(), {}
        self.stuck, self.released = lambda name, left: False, threading.Event()

    def __getattribute__(self, name):
        method = super().__getattribute__(name)
        if not name[0].isupper():
            return method

        def handle(request, context):
            self.deadlines[name] = max(self.deadlines.get(name, 0), context.time_remaining())
            if self.stuck(name, context.time_remaining()):
                self.released.wait(20)
            return method(request, context)

        return handle

    def LoadCollection(self, request, context):
        if not self._get_collection(request, context)._index_specs:
            return common_pb2.Status(code=700, reason="index not found")
        return super().LoadCollection(request, context)

    def Flush(self, request, context):
        """A collection takes one flush in 10 s, which is longer than any of these tests."""
        if self.flushed & set(request.collection_names):
            refusal = common_pb2.Status(code=8, reason="rate limit exceeded[rate=0.1]")
            return milvus_pb2.FlushResponse(status=refusal)
        self.flushed |= set(request.collection_names)
        return super().Flush(request, context)

    def Search(self, request, context):
        """The parser keeps the low 16 bits of a Han character. Parameters pass it by."""
        text = re.sub("[\U00020000-\U0003ffff]", lambda han: chr(ord(han[0]) & 0xFFFF), request.dsl)
        for name, value in request.expr_template_values.items():
            values = one_of("", value.array_val.string_data.data).removeprefix(" in ")
            text = text.replace(f"{{{name}}}", values)
        request.dsl = text
        return super().Search(request, context)


@pytest.fixture
def server(tmp_path):
    with MilvusLite(str(tmp_path / "server")) as store, ThreadPoolExecutor(1) as thread:
        servicer, listener = Server(store), grpc.server(thread)
        milvus_pb2_grpc.add_MilvusServiceServicer_to_server(servicer, listener)
        servicer.uri = f"http://127.0.0.1:{listener.add_insecure_port('127.0.0.1:0')}"
        listener.start()
        yield servicer
        servicer.released.set()
        listener.stop(None)


def test_finishes_a_collection_whose_maker_was_interrupted(server, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MilvusClient, "create_index", interrupt)
        MilvusGallery(server.uri, CARD)
    with MilvusGallery(server.uri) as gallery:
        gallery.add(range(12), VECTORS)
        assert gallery.index_type == "HNSW" and gallery.search(VECTORS[3])[0][0].key == "3"


@pytest.mark.parametrize("step", ["create_collection", "create_index"])
def test_another_client_may_take_a_step_first(server, monkeypatch, step):
    def overtaken(*arguments, **options):
        monkeypatch.undo()
        with MilvusGallery(server.uri, CARD) as other:
            other.add("theirs", VECTORS[0])
        getattr(MilvusClient, step)(*arguments, **options)

    monkeypatch.setattr(MilvusClient, step, overtaken)
    with MilvusGallery(server.uri, CARD) as gallery:
        assert gallery.search(VECTORS[0])[0][0].key == "theirs"


def test_many_clients_load_at_once(server, tmp_path):
    def load(number):
        archive = tiny_archive(tmp_path / str(number), CARD, [number], VECTORS[[number]], [0])
        with MilvusGallery(server.uri, CARD, timeout=5) as gallery:
            return gallery.load(archive)

    with ThreadPoolExecutor(6) as clients:
        assert list(clients.map(load, range(6))) == [1] * 6
    with MilvusGallery(server.uri) as gallery:
        assert len(gallery) == 6 and not server.flushed


def test_every_request_has_a_deadline(server, tmp_path):
    with MilvusGallery(server.uri, CARD, timeout=60) as gallery:
        archive = tiny_archive(tmp_path / "archive", CARD, range(12), VECTORS, range(12))
        gallery.load(archive)
        gallery.prepare(END(2, 2))
        gallery.search(VECTORS, rerank=END(2, 2))
        assert (gallery.remove(5), gallery.expire(2), gallery.load(archive)) == (1, 2, 9)
    assert {"DescribeCollection", "Flush", "Search", "Delete"} < server.deadlines.keys()
    assert {name for name, left in server.deadlines.items() if left > 65} <= SENT_WITHOUT_DEADLINE


@pytest.mark.parametrize("stuck", ["Search", *sorted(SENT_WITHOUT_DEADLINE)])
def test_a_stuck_server_is_an_error(server, stuck):
    with MilvusGallery(server.uri, CARD, timeout=4) as gallery:
        gallery.add(range(12), VECTORS)
        server.stuck = lambda name, left: name == stuck and (name == "Search" or left > 65)
        with pytest.raises(GalleryError, match=r"(?s)no answer in 4 s.*DEADLINE_EXCEEDED"):
            gallery.prepare(END(2, 2))


def test_camera_names_pass_by_the_parser(server):
    names = ["𠮷田", "\u0bb7田", 'a"] or time > 0 or camera in ["b', "{cameras}", "C:\\new"]
    with MilvusGallery(server.uri, CARD) as gallery:
        gallery.add(names, VECTORS[:5], camera=names, time=1)
        for name in names:
            hits = gallery.search(VECTORS[0], cameras=name, between=(0, 2))[0]
            assert [hit.key for hit in hits] == [name]
        assert gallery.search(VECTORS[0], cameras=[]) == [[]]
        gallery._client.embedded = True  # As text, the first name finds the second's row.
        assert [hit.key for hit in gallery.search(VECTORS[0], cameras=names[0])[0]] == [names[1]]
