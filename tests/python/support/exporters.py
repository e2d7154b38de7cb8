"""Exporters' replies, and an HTTP server on loopback that gives them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def lines(labels, values):
    text = ",".join(f'{name}="{value}"' for name, value in labels.items())
    return "".join(f"{name}{{{text}}} {value}\n" for name, value in values.items())


def dcgm(gpu=0, labels=None, **values):
    base = {"gpu": gpu, "UUID": f"GPU-{gpu}", "modelName": "NVIDIA H100", "Hostname": "n01"}
    return lines(base | (labels or {}), {f"DCGM_FI_{name}": v for name, v in values.items()})


def dme(gpu=0, labels=None, prefix="", **values):
    base = {"gpu_id": gpu, "serial_number": f"S{gpu}", "card_model": "MI300X", "hostname": "a01"}
    return lines(base | (labels or {}), {prefix + name: v for name, v in values.items()})


class Exporter:
    """Answers /metrics with `reply`: a text, or a function that takes the request's handler."""

    def __init__(self, reply="", listening=True, host="127.0.0.1"):
        self.reply, self.requests, self.closing = reply, [], threading.Event()
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                exporter.requests.append(self)
                reply = exporter.reply
                if self.path.partition("?")[0] != "/metrics":
                    self.send_error(404)
                elif callable(reply):
                    reply(self)
                else:
                    self.answer(reply)

            def answer(self, body, status=200, **headers):
                self.send_response(status)
                for name, value in ({"Content_Length": len(body.encode())} | headers).items():
                    self.send_header(name.replace("_", "-"), value)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((host, 0), Handler, bind_and_activate=False)
        self._server.handle_error = lambda *_: None  # A scraper may hang up.
        self._server.server_bind()  # Until it listens, the port is ours and refuses connections.
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self.address = f"{host}:{self._server.server_port}"
        if listening:
            self.listen()

    def listen(self):
        self._server.server_activate()
        self._thread.start()

    def hang(self, _request):
        self.closing.wait()

    def close(self):
        self.closing.set()
        if self._thread.is_alive():
            self._server.shutdown()
        self._server.server_close()
