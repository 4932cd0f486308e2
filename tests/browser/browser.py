"""Headless Chromium, driven through chromedriver with the few WebDriver calls that tests need."""

import base64
import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

PATIENCE_SECONDS = 120
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Chromium's own first page is slow to load, and logs to the console.
BLANK_START = {"session.restore_on_startup": 4, "session.startup_urls": ["about:blank"]}


class Browser:
    def __init__(self, session: str) -> None:
        self.session = session

    def call(self, path: str, body: object = None, method: str | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.session + path, data, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                return json.load(reply)["value"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path}: {json.load(error)['value']['message']}") from None

    def open(self, url: str) -> None:
        self.call("/url", {"url": url})

    def value(self, expression: str) -> Any:
        return self.call("/execute/sync", {"script": f"return {expression}", "args": []})

    def expect(self, expression: str, expected: object) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (found := self.value(expression)) != expected:
            assert time.monotonic() < deadline, f"{expression} is {found!r}, not {expected!r}"
            time.sleep(0.1)

    def expect_texts(self, selector: str, expected: list[str]) -> None:
        every = f"[...document.querySelectorAll({json.dumps(selector)})]"
        self.expect(f"{every}.filter(e => e.checkVisibility()).map(e => e.textContent)", expected)

    def element(self, selector: str) -> str:
        found = self.call("/element", {"using": "css selector", "value": selector})
        return f"/element/{next(iter(found.values()))}"

    def click(self, selector: str) -> None:
        self.call(self.element(selector) + "/click", {})

    def enter(self, selector: str, text: str) -> None:
        """Types the text, and then the Enter key."""
        self.call(self.element(selector) + "/value", {"text": text + "\ue007"})

    def emulate(self, width: int, height: int, scheme: str) -> None:
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        for name, parameters in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)]:
            self.call("/goog/cdp/execute", {"cmd": f"Emulation.{name}", "params": parameters})

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("/screenshot")))

    def complaints(self) -> list[str]:
        """What the console has logged since this was last asked."""
        return [entry["message"] for entry in self.call("/se/log", {"type": "browser"})]


@contextmanager
def browser() -> Iterator[Browser]:
    command = ["chromedriver", "--port=0"]
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as profile,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver,
    ):
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout or [])
            address = f"http://127.0.0.1:{next(filter(None, started))[1]}/session"
            # Chromium's sandbox refuses to start as root.
            flags = [*FLAGS, f"--user-data-dir={profile}"] + ["--no-sandbox"] * (os.geteuid() == 0)
            options = {"args": flags, "prefs": BLANK_START}
            wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
            session = Browser(address).call("", {"capabilities": {"alwaysMatch": wanted}})
            page = Browser(f"{address}/{session['sessionId']}")
            try:
                yield page
            finally:
                page.call("", method="DELETE")
        finally:
            driver.terminate()
