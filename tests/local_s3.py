"""moto's S3 server on loopback, with a log of its requests and a way to drop connections."""

import logging
import os
import socket
import threading
from itertools import count

import pytest

ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_MAX_ATTEMPTS": "1",
    "NO_PROXY": "127.0.0.1",
}


class Server:
    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests, self.drops, self.numbers = [], lambda *_: False, count()
        self._moto = create_backend_app("s3")
        self._mutex = threading.Lock()
        self.http = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.environment = ENVIRONMENT | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.http.port}"}
        threading.Thread(target=self.http.serve_forever, daemon=True).start()

    def _serve(self, environ, start_response):
        self.requests.append(request := (environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        if self.drops(*request):
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        with self._mutex:
            return list(self._moto(environ, start_response))


class Bucket:
    """A new bucket. `bucket / key` is a URL, and `bucket[key]` an object's bytes."""

    def __init__(self, server):
        import boto3

        self.server, self.name = server, f"bucket-{next(server.numbers)}"
        self.client = boto3.Session().client("s3")
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def __getitem__(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def __setitem__(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def keys(self):
        listing = self.client.list_objects_v2(Bucket=self.name)
        return [entry["Key"] for entry in listing.get("Contents", ())]

    def take_requests(self, method):
        """Return the keys of the requests of one method, and clear the log."""
        taken, self.server.requests = self.server.requests, []
        keys = {path[len(self.name) + 2 :] for verb, path in taken if verb == method}
        return keys - {""}


@pytest.fixture(scope="session")
def s3_server():
    server = Server()
    yield server
    server.http.shutdown()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    s3_server.drops = lambda *_: False
    return Bucket(s3_server)
