import socket
import threading
from datetime import timedelta

import pytest

import evenflame.distributed as dist

BRIEF = timedelta(seconds=0.05)


@pytest.fixture(params=["hash", "file", "tcp", "prefix"])
def pair(request, tmp_path):
    """Two handles on one store."""
    if request.param == "file":
        return [dist.FileStore(str(tmp_path / "store"), 2) for _ in range(2)]
    if request.param == "tcp":
        server = dist.TCPStore("127.0.0.1", 0, is_master=True)
        return server, dist.TCPStore("127.0.0.1", server.port)
    (store := dist.HashStore()).set("outside", "the prefix")
    return [dist.PrefixStore("mine", store) if request.param == "prefix" else store.delete_key("outside") and store] * 2


def exercise(first, second):
    first.set("a", "é")
    second.append("a", b"\0")
    first.multi_set(["b", "c"], ["", "3"])
    return [
        *second.multi_get(["a", "b"]),
        *(first.add("c", 4), second.add("c", -9), second.add("new", 1), first.get("c")),
        *(first.compare_set("absent", "x", "y"), first.check(["absent"]), second.compare_set("d", "", "1")),
        *(first.compare_set("d", "0", "2"), first.compare_set("d", "1", "3"), second.check(["a", "d"])),
        *(second.delete_key("a"), first.delete_key("a"), first.num_keys()),
    ]


EXPECTED = ["é\0".encode(), b"", 7, -2, 1, b"-2", b"x", False, b"1", b"1", b"3", True, True, False, 4]


def test_each_sees_the_others_writes(pair):
    assert exercise(*pair) == EXPECTED
    assert sorted(pair[0].list_keys()) == ["b", "c", "d", "new"]


@pytest.mark.peers
def test_the_expected_answers_are_pytorchs(torch):
    assert exercise(store := torch.distributed.HashStore(), store) == EXPECTED


def test_reading_waits_for_the_key_until_the_timeout(pair):
    first, second = pair
    threading.Timer(0.02, first.set, ("late", "1")).start()
    assert second.get("late") == b"1"
    with pytest.raises(dist.DistStoreError, match=r"\['never'\]"):
        second.wait(["late", "never"], BRIEF)
    second.set_timeout(BRIEF)
    with pytest.raises(dist.DistStoreError, match="'never'"):
        second.get("never")


def test_counters_are_atomic(pair):
    threads = [threading.Thread(target=lambda x=x: [x.add("n", 1) for _ in range(50)]) for x in (*pair, *pair)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert pair[0].get("n") == b"200"


def test_a_file_goes_with_its_last_user_and_another_file_is_left_alone(tmp_path):
    first, second = (dist.FileStore(tmp_path / "store", 2) for _ in range(2))
    del first
    assert (tmp_path / "store").exists()
    del second
    assert not (tmp_path / "store").exists()
    (tmp_path / "notes").write_text("precious")
    with pytest.raises(dist.DistStoreError, match="something other than a store"):
        dist.FileStore(tmp_path / "notes", 1)
    assert (tmp_path / "notes").read_text() == "precious"


def test_a_server_listens_only_where_told_and_outlives_a_stray_client():
    server = dist.TCPStore("127.0.0.1", 0, is_master=True)
    assert server._server.listener.getsockname()[0] == "127.0.0.1"
    with socket.create_connection(("127.0.0.1", server.port)) as stray:
        stray.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert dist.TCPStore("127.0.0.1", server.port).add("n", 1) == 1
    with pytest.raises(dist.DistNetworkError, match="cannot listen"):
        dist.TCPStore("127.0.0.1", server.port, is_master=True)
    with pytest.raises(dist.DistStoreError, match="1 of 2 clients"):
        dist.TCPStore("127.0.0.1", 0, 2, is_master=True, timeout=BRIEF)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"init_method": "http://x", "rank": 0, "world_size": 2}, "must be env://"),
        ({"rank": 0, "world_size": 2}, "MASTER_ADDR"),
        ({"rank": 2, "world_size": 2}, "no rank 2"),
        ({"world_size": 2}, "there is no rank"),
        ({"init_method": "env://", "store": dist.HashStore()}, "not both"),
    ],
)
def test_a_meeting_that_cannot_happen_is_refused(arguments, message, monkeypatch):
    for name in ("MASTER_ADDR", "RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ValueError, match=message):
        dist.init_process_group("gloo", **arguments)
    assert not dist.is_initialized()
