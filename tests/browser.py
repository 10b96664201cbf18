"""A headless Chromium that a test drives through a pipe, with the DevTools protocol."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    "disable-sync disable-extensions disable-features=BackForwardCache remote-debugging-pipe"
)
# What a test's expressions can use.
HELPERS = """
var all = name => [...document.querySelectorAll(name)];
var shown = name => all(name).filter(each => each.checkVisibility());
var texts = name => shown(name).map(each => each.innerText.replace(/\\s+/g, " ").trim());
var until = async holds => {
  for (let tries = 0; !holds(); tries++) {
    if (tries > 2000) throw Error(`It never held: ${holds}`);
    await new Promise(resolve => setTimeout(resolve, 10));
  }
};
"""


class Tab:
    """The browser's one tab."""

    def __init__(self, process):
        self.process, self.numbers, self.session = process, count(1), {}
        self.events, self.unread = [], b""
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        self.send("Page.enable")
        self.send("Page.addScriptToEvaluateOnNewDocument", source=HELPERS)

    def _receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "Chromium has ended."
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(message)
        self.events.append(message.get("method"))
        return message

    def send(self, method, **params):
        number = next(self.numbers)
        self.process.stdin.write(
            json.dumps({"id": number, "method": method, "params": params, **self.session}).encode()
        )
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != number:
            pass
        assert "result" in message, message
        return message["result"]

    def _load(self, method, **params):
        self.events.clear()
        self.send(method, **params)
        while "Page.loadEventFired" not in self.events:
            self._receive()

    def open(self, page, width=1040, height=800, scheme="light"):
        """Load a file or an address."""
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._load("Page.navigate", url=page.absolute().as_uri() if isinstance(page, Path) else page)

    def back(self):
        history = self.send("Page.getNavigationHistory")
        self._load("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"])

    def press_tab(self, shift=False):
        for kind in ("rawKeyDown", "keyUp"):
            self.send("Input.dispatchKeyEvent", type=kind, key="Tab", windowsVirtualKeyCode=9, modifiers=8 * shift)

    def __call__(self, expression):
        """Return the value of some JavaScript, or of the promise that it gives."""
        answer = self.send(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True, userGesture=True
        )
        assert "exceptionDetails" not in answer, answer["exceptionDetails"]
        return answer["result"].get("value")


@contextmanager
def chromium(profile):
    """Start the browser, and give its tab."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    flags = [f"--{flag}" for flag in FLAGS.split()] + [f"--user-data-dir={profile}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", browser, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()
