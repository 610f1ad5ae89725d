"""Drives Debian's Firefox by its own protocol, Marionette. Playwright cannot open a page in it."""

import contextlib
import json
import re
import socket
import subprocess

from tests.support.runs import program

UP = "\ue013"
RIGHT = "\ue014"
DOWN = "\ue015"
_PREFERENCES = 'user_pref("marionette.port", 0);\nuser_pref("network.dns.disabled", true);\n'


class Firefox:
    """A session. Each message is its length, a colon, and JSON."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession", capabilities={})

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value") if isinstance(result, dict) else result

    def _find(self, selector):
        (element,) = self.send("FindElement", using="css selector", value=selector).values()
        return element

    def click(self, selector):
        self.send("ElementClick", id=self._find(selector))

    def type(self, selector, keys):
        self.send("ElementSendKeys", id=self._find(selector), text=keys)

    def seen(self, selector):
        """The text of each of these elements that is not folded away."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter(element => element.checkVisibility()).map(element => element.innerText)"""
        return self.send("ExecuteScript", script=script, args=[selector])

    def is_on_screen(self, selector):
        script = """const element = document.querySelector(arguments[0]);
            const { left, top } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(left + 6, top + 6))"""
        return self.send("ExecuteScript", script=script, args=[selector])


@contextlib.contextmanager
def started(profile):
    """Starts Firefox with its profile in an empty folder. It listens on the loopback only."""
    (profile / "user.js").write_text(_PREFERENCES)
    command = [program("firefox-esr"), "--headless", "--marionette", "--profile", profile]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **output) as process:
        try:
            ports = (re.search(r"Listening on port (\d+)", line) for line in process.stdout)
            address = ("127.0.0.1", int(next(filter(None, ports))[1]))
            connection = socket.create_connection(address, timeout=120)
            with connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
