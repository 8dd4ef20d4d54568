"""Each page in Chromium, on a phone and on a laptop, light and dark."""

import base64
import re
from itertools import product

from lab.browser import open_browser
from lab.report import require
from manual.pages import ROOT

from .campus import Person

FOLDER = ROOT / "target/pages"
SCREENS = {"phone": (360, 740), "laptop": (1280, 800)}
SEEN = """[document.body.innerText, document.documentElement.scrollWidth,
    getComputedStyle(document.body).color]"""


def check(person: Person, pages: dict[str, tuple[str, str]]) -> None:
    """Each of `pages` has a name, an address and a text that it must show."""
    FOLDER.mkdir(exist_ok=True)
    with open_browser(person.host) as browser, browser.tab(person.address) as tab:
        for name, (url, wanted) in pages.items():
            browser.navigate(tab, url)
            for (screen, (width, height)), scheme in product(SCREENS.items(), ("light", "dark")):
                size = {"width": width, "height": height, "deviceScaleFactor": 1}
                browser.call("Emulation.setDeviceMetricsOverride", tab, mobile=True, **size)
                feature = {"name": "prefers-color-scheme", "value": scheme}
                browser.call("Emulation.setEmulatedMedia", tab, features=[feature])
                image = browser.call("Page.captureScreenshot", tab, captureBeyondViewport=True)
                path = FOLDER / f"{name}-{screen}-{scheme}.png"
                path.write_bytes(base64.b64decode(image["data"]))

                text, needed, colour = browser.evaluate(tab, SEEN)
                require(wanted in text and not re.search("os error|`|bb-mbox", text), (name, text))
                require(needed <= width, f"{path.name} is {needed} pixels wide")
                is_light_text = int(re.findall(r"\d+", colour)[0]) > 128
                require(is_light_text == (scheme == "dark"), (path.name, colour))
