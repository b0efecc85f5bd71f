"""A suite such as a project would have. TestDockerTestcontainers runs it in a sandbox."""

import time
from pathlib import Path

import pg8000.native
import pytest
import requests
from testcontainers.community.postgres import PostgresContainer
from testcontainers.community.redis import RedisContainer
from testcontainers.core.container import DockerContainer
from testcontainers.core.image import DockerImage
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import HttpWaitStrategy, LogMessageWaitStrategy

REGISTRY = "registry.ok.test"


@pytest.fixture(scope="session")
def database():
    with PostgresContainer(f"{REGISTRY}/postgres") as container:
        address = {"host": container.get_container_host_ip(), "port": container.get_exposed_port(5432)}
        with pg8000.native.Connection("test", password="test", **address) as connection:
            yield connection


def test_postgres(database):
    database.run("CREATE TABLE words (word text)")
    database.run("INSERT INTO words VALUES ('before')")
    assert database.run("SELECT word FROM words") == [["before"]]


def test_redis():
    with RedisContainer(f"{REGISTRY}/redis") as container:
        client = container.get_client()
        client.set("key", "value")
        assert client.get("key") == b"value"


def test_network_alias():
    with Network() as network:
        server = RedisContainer(f"{REGISTRY}/redis").with_network(network).with_network_aliases("cache")
        client = DockerContainer(f"{REGISTRY}/redis", command="sleep 10000", network=network)
        with server, client:
            assert client.exec("redis-cli -h cache ping").output == b"PONG\n"


def test_built_image(tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {REGISTRY}/busybox\nRUN echo built >/tmp/index.html\nCMD httpd -f -h /tmp\n")
    with DockerImage(path=tmp_path) as image:
        with DockerContainer(str(image), ports=[80]).waiting_for(HttpWaitStrategy(80)) as container:
            url = f"http://{container.get_container_host_ip()}:{container.get_exposed_port(80)}/"
            assert requests.get(url).text == "built\n"


def test_docker_socket_in_a_container():
    """Ryuk, which removes a suite's containers, talks to Docker in this way."""
    program = """
import socket, time
docker = socket.socket(socket.AF_UNIX)
docker.connect("/var/run/docker.sock")
docker.sendall(b"GET /_ping HTTP/1.0\\r\\n\\r\\n")
print(docker.makefile().readline(), flush=True)
time.sleep(10000)
"""
    container = DockerContainer(f"{REGISTRY}/web", command=["python3", "-c", program])
    container.with_volume_mapping("/var/run/docker.sock", "/var/run/docker.sock", "rw")
    with container.waiting_for(LogMessageWaitStrategy("HTTP/1.0 200 OK")):
        pass


def test_fork(database):
    """The sandbox is forked while this test waits, and each copy gets its own name."""
    backend = database.run("SELECT pg_backend_pid()")
    Path("waiting").touch()
    while not Path("name").exists():
        time.sleep(0.1)
    name = Path("name").read_text()
    database.run("INSERT INTO words VALUES (:name)", name=name)
    assert database.run("SELECT word FROM words") == [["before"], [name]]
    assert database.run("SELECT pg_backend_pid()") == backend
