"""A real Jaeger, a real OTLP receiver, and a real browser.

A server's ports are reserved, not just seen to be free: until the server binds a free port,
the kernel may give it out again, to the same server or to another test.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
from pathlib import Path
from urllib.request import urlopen

from ephemeral_port_reserve import reserve
from playwright.sync_api import sync_playwright

from tests.support.collectors import wait_for
from tests.support.runs import command, program

_LISTENERS = (
    "collector.zipkin.host-port",
    "query.http-server.host-port",
    "query.grpc-server.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
)


class Jaeger:
    """conda-forge's build predates OTLP, so it is fed through Zipkin."""

    def __enter__(self):
        at = {flag: f"127.0.0.1:{reserve()}" for flag in _LISTENERS}
        at["reporter.grpc.host-port"] = at["collector.grpc-server.host-port"]
        self._process = subprocess.Popen(
            [program("jaeger-all-in-one"), "--collector.queue-size=200000", "--log-level=error"]
            + [f"--{flag}={address}" for flag, address in at.items()],
            env=os.environ | {"JAEGER_DISABLED": "true"},
        )
        self.url = f"http://{at['query.http-server.host-port']}"
        zipkin = f"http://{at['collector.zipkin.host-port']}/api/v2/spans"
        self.environment = {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": zipkin}
        try:
            wait_for(self._answers)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _answers(self):
        assert self._process.poll() is None, "Jaeger has ended; its reason is on stderr"
        return urlopen(f"{self.url}/api/services", timeout=5)

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def spans(self, trace_id, expected):
        def fetch():
            found = json.load(urlopen(f"{self.url}/api/traces/{trace_id}"))["data"][0]["spans"]
            return len(found) >= expected and found

        return wait_for(fetch)


class OtelTui:
    """The OpenTelemetry Collector's own receiver, with a terminal interface."""

    def __init__(self, *options):
        self.http, self.grpc = reserve(), reserve()
        self._tmux = [program("tmux"), "-S", str(Path("tmux.socket").absolute())]
        words = [
            program("otel-tui"),
            "--host",
            "127.0.0.1",
            "--http",
            self.http,
            "--grpc",
            self.grpc,
        ]
        words = "exec " + shlex.join(map(str, [*words, "--disable-internal-metrics", *options]))
        subprocess.run(
            [*self._tmux, "new-session", "-d", "-x", "250", "-y", "60", words], check=True
        )

    def __enter__(self):
        try:
            wait_for(self._listens)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _listens(self):
        for port in (self.http, self.grpc):
            socket.create_connection(("127.0.0.1", port), timeout=5).close()
        return True

    def __exit__(self, *_):
        # It outlives the hang-up that ending tmux sends it.
        os.kill(int(command(*self._tmux, "display", "-p", "#{pane_pid}").stdout), signal.SIGKILL)

    def shows(self, words):
        return wait_for(lambda: re.search(words, command(*self._tmux, "capture-pane", "-p").stdout))

    def next_tab(self):
        subprocess.run([*self._tmux, "send-keys", "Tab"], check=True)


@contextlib.contextmanager
def browser_page(width=1280, height=800):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    executable = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=quiet)
        yield browser.new_page(viewport={"width": width, "height": height})
        browser.close()
