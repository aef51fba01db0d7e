"""A mock server of the Open Inference Protocol, on loopback. It needs only the standard library.

Run as a program, it serves `echo_model` as "m", prints its URL, and ends with its standard input.
"""

import contextlib
import json
import re
import socket
import ssl
import struct
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

JSON_LENGTH = "Inference-Header-Content-Length"
FORMATS = {"BOOL": "?", "FP16": "e", "FP32": "f", "FP64": "d"} | {
    f"{sign}INT{bits}": letter.upper() if sign else letter
    for sign in ("", "U")
    for bits, letter in ((8, "b"), (16, "h"), (32, "i"), (64, "q"))
}
MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(|/ready|/config|/infer)")

# A tensor is the protocol's object, with its bytes as "data".
Tensor = dict[str, Any]


def spec(name: str, datatype: str, *shape: int) -> Tensor:
    return {"name": name, "datatype": datatype, "shape": list(shape)}


@dataclass
class Model:
    inputs: list[Tensor]
    outputs: list[Tensor]
    run: Callable[[list[Tensor]], list[Tensor]]  # a ValueError becomes a 400
    versions: list[str] = field(default_factory=lambda: ["1"])
    config: dict[str, Any] = field(default_factory=lambda: {"max_batch_size": 8})


def echo_model(row_bytes: int = 784, **fields: Any) -> Model:
    """Like a simulated model, it gives the first 40 bytes of each row."""

    def run(inputs: list[Tensor]) -> list[Tensor]:
        data = inputs[0]["data"]
        rows = [data[at : at + 40] for at in range(0, len(data), row_bytes)]
        return [spec("output", "UINT8", len(rows), 40) | {"data": b"".join(rows)}]

    inputs, outputs = spec("input", "UINT8", -1, row_bytes), spec("output", "UINT8", -1, 40)
    return Model([inputs], [outputs], run, **fields)


@dataclass
class Reply:
    status: int
    json: Any = None
    tail: bytes = b""  # binary tensors
    headers: dict[str, object] = field(default_factory=dict)  # these override the right ones
    hang_up: bool = False


def _pack(datatype: str, values: list[Any]) -> bytes:
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in values)
    return struct.pack(f"<{len(values)}{FORMATS[datatype]}", *values)


def _unpack(datatype: str, data: bytes) -> list[Any]:
    if datatype != "BYTES":
        return [value for (value,) in struct.iter_unpack(f"<{FORMATS[datatype]}", data)]
    texts = []
    while data:
        end = 4 + int.from_bytes(data[:4], "little")
        texts.append(data[4:end].decode())
        data = data[end:]
    return texts


class InferenceServer:
    """Its attributes may be changed while it runs. It may be started again, on the same port."""

    def __init__(self, port: int = 0) -> None:
        self.port = port
        self.models: dict[str, Model] = {}
        self.extensions = ["binary_tensor_data", "model_configuration", "model_repository"]
        self.tls: ssl.SSLContext | None = None
        # Sees each call's path and headers first, and may answer it.
        self.gate: Callable[[str, Any], Reply | None] = lambda path, headers: None
        # May change the reply to an inference.
        self.tamper: Callable[[Reply], None] = lambda reply: None
        self.batches: list[list[Tensor]] = []
        self.inference_peers: set[object] = set()
        self.connections: list[socket.socket] = []
        self._server: _Server | None = None

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    def start(self) -> Self:
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.mock = self
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def drop_connections(self) -> None:
        """Not those that a client makes in their place meanwhile."""
        for connection in self.connections[:]:
            self.connections.remove(connection)
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def stop_listening(self) -> None:
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()

    def stop(self) -> None:
        self.stop_listening()
        self.drop_connections()

    def answer(self, path: str, headers: Any, body: bytes) -> Reply:
        indexed = "model_repository" in self.extensions
        if path == "/v2/health/live":
            return Reply(200)
        if path == "/v2":
            return Reply(200, {"name": "mock", "version": "1", "extensions": self.extensions})
        if path == "/v2/repository/index" and indexed:
            return Reply(200, [{"name": name, "state": "READY"} for name in list(self.models)])
        if path == "/v2/models" and not indexed:
            return Reply(200, {"models": list(self.models)})
        match = MODEL_PATH.fullmatch(path)
        model = self.models.get(match[1]) if match else None
        if not match or not model or match[2] not in (None, *model.versions):
            return Reply(404, {"error": "unknown model"})
        if match[3] == "/infer":
            reply = self._infer(model, int(headers.get(JSON_LENGTH, len(body))), body)
            self.tamper(reply)
            return reply
        metadata = {"versions": model.versions, "inputs": model.inputs, "outputs": model.outputs}
        return Reply(200, {"": metadata, "/config": model.config, "/ready": None}[match[3]])

    def _infer(self, model: Model, json_length: int, body: bytes) -> Reply:
        if json_length < len(body) and "binary_tensor_data" not in self.extensions:
            return Reply(400, {"error": "expected JSON"})
        request, tail = json.loads(body[:json_length]), body[json_length:]
        for tensor in request["inputs"]:
            if "data" in tensor:
                tensor["data"] = _pack(tensor["datatype"], tensor["data"])
            else:
                size = tensor.pop("parameters")["binary_data_size"]
                tensor["data"], tail = tail[:size], tail[size:]
        self.batches.append(request["inputs"])
        try:
            outputs = model.run(request["inputs"])
        except ValueError as error:
            return Reply(400, {"error": str(error)})
        binary = {each["name"] for each in request["outputs"] if "parameters" in each}
        reply = Reply(200, {"outputs": []})
        for output in outputs:
            entry = spec(output["name"], output["datatype"], *output["shape"])
            if output["name"] in binary:
                entry["parameters"] = {"binary_data_size": len(output["data"])}
                reply.tail += output["data"]
            else:
                entry["data"] = _unpack(output["datatype"], output["data"])
            reply.json["outputs"].append(entry)
        return reply


class _Server(ThreadingHTTPServer):
    mock: InferenceServer
    request_queue_size = 64

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if tls := self.mock.tls:
            connection = tls.wrap_socket(connection, True, do_handshake_on_connect=False)
        self.mock.connections.append(connection)
        return connection, address

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        mock = self.server.mock
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/infer"):
            mock.inference_peers.add(self.client_address)
        reply = mock.gate(self.path, self.headers) or mock.answer(self.path, self.headers, body)
        text = b"" if reply.json is None else json.dumps(reply.json).encode()
        headers = {"Content-Length": len(text) + len(reply.tail)}
        if reply.tail:
            headers[JSON_LENGTH] = len(text)
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text + reply.tail)
        self.close_connection = reply.hang_up

    do_POST = do_GET

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    server = InferenceServer().start()
    server.models["m"] = echo_model()
    print(server.url, flush=True)
    sys.stdin.read()
