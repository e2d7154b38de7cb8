"""Headless Chromium, driven over its DevTools pipe. It can resolve no host name."""

import base64
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)

_FLAGS = (
    "--headless",
    "--no-sandbox",  # Its sandbox does not start as root or in most containers.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
)


class Browser:
    def __init__(self, profile):
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 0<&- 1>&2', "sh", CHROMIUM, *_FLAGS]
        self._process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._buffer, self._events, self._next_id, self._session = b"", [], 0, None
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)[
            "sessionId"
        ]
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def call(self, method, **params):
        self._next_id += 1
        message = {"id": self._next_id, "method": method, "params": params}
        if self._session:
            message["sessionId"] = self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            while b"\0" not in self._buffer:
                chunk = self._process.stdout.read1()
                assert chunk, "Chromium has exited"
                self._buffer += chunk
            text, _, self._buffer = self._buffer.partition(b"\0")
            reply = json.loads(text)
            if reply.get("id") == self._next_id:
                assert "error" not in reply, reply
                return reply["result"]
            self._events.append(reply)

    def evaluate(self, script):
        reply = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait_for(self, condition):
        deadline = time.monotonic() + 90
        while not self.evaluate(f"Boolean({condition})"):
            assert not self._of("Runtime.exceptionThrown"), self.errors
            assert time.monotonic() < deadline, f"never true: {condition}; {self.errors}"
            time.sleep(0.05)

    def open(self, page, *, width=1280, dark=False):
        """Opens a file or a URL, and waits until its charts are drawn."""
        self.evaluate("delete document.body.dataset.drawn")
        self._events.clear()
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Page.navigate", url="about:blank")
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.call("Page.navigate", url=page.as_uri() if isinstance(page, Path) else page)
        self.wait_for("document.body?.dataset.drawn")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)"
        )

    def screenshot(self, height=None):
        """A PNG of the page from its top."""
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        clip = size | {"height": height or size["height"], "scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def _of(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    @property
    def errors(self):
        """Exceptions, and what the browser refused or failed to load, since `open`."""
        logged = [p["entry"] for p in self._of("Log.entryAdded") if p["entry"]["level"] == "error"]
        return self._of("Runtime.exceptionThrown") + logged

    @property
    def requests(self):
        urls = (params["request"]["url"] for params in self._of("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith(("data:", "blob:", "about:"))]
