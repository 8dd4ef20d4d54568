"""Malformed responses, read directly and through each route, harmless and with a watermark."""

import gzip
import re
import time
import zlib
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from lab.browser import Browser, open_browser
from lab.deployment import trust_in_chromium
from lab.readers import Curl, Reading, Tab
from lab.report import Report, require
from lab.routes import BLIND, CLEARTEXT, DIRECT, HARMLESS, ROUTES, SPLIT, WATERMARK, Rig, Route
from lab.scripted import WELCOME, Site

from . import malformed
from .malformed import Case

# Of the readings that succeed directly. The grammar is far harsher than the Web is.
MAX_REFUSED_SHARE = 0.1
# Seconds for which an event may lag behind the client's failure.
LOG_DELAY = 1
# Like wget, it saves a body as it comes. That shows a watermark which a decoder would choke on.
UNDECODING = "curl with no decoding"
# Chromium obeys these lines and curl overlooks them. It is Chromium's reading that is delivered.
DISPUTED = {r"'X-Hide: a\rContent-Encoding: gzip'", "'Transfer-Encoding : chunked'"}

Reader = Curl | Tab


@dataclass
class Sample:
    case: Case
    path: str
    # What each client reads directly: the response, and after stray bytes the next one too.
    direct: dict[str, list[Reading]]

    def read(self, reader: Reader) -> list[Reading]:
        return reader.read(self.path, *["/next"] * ("stray bytes" in self.case.faults))

    def is_other_reading(self, client: str, got: Reading) -> bool:
        """Where the clients differ, the one reading that is delivered cannot suit both."""
        # Chromium decodes nothing if an unknown word follows gzip. The clean form has only gzip.
        if "gzip called" in self.case.faults.get("encoding", "") and not got.error:
            with suppress(OSError, EOFError, zlib.error):
                return gzip.decompress(self.direct[client][0].body) == got.body
        # On `http://`, Chromium shows an ICY response whole, as if it were the body of HTTP/0.9.
        if self.direct[client][0].body.startswith(b"ICY"):
            return not got.error and self.direct[client][0].body.endswith(got.body)
        if client != "Chromium" and DISPUTED.intersection(self.case.faults.values()):
            return got.status == self.direct[client][0].status
        return not got.error and any(got == each[0] for each in self.direct.values())


def open_readers(rig: Rig, browser: Browser, route: Route, port: int) -> dict[str, Reader]:
    return {
        "Chromium": Tab(browser, route, port),
        "curl": Curl(rig.workspace, route, port, "--compressed"),
        UNDECODING: Curl(rig.workspace, route, port),
    }


def publish(site: Site, cases: list[Case], word: bytes, readers: dict[str, Reader]) -> list[Sample]:
    """Puts the responses on the site, and reads them directly."""
    samples = []
    for case in cases:
        draft, sample = case.draft(word), Sample(case, f"/{len(site.replies)}", {})
        site.replies[sample.path.encode()] = draft.reply()
        for client, reader in readers.items():
            if client != UNDECODING or draft.is_encoded:
                sample.direct[client] = sample.read(reader)
        samples.append(sample)
    return samples


def read_again(samples: list[Sample], tab: Tab) -> list[Sample]:
    """The samples with this tab's readings: on `http://`, Chromium decodes neither br nor zstd."""
    return [replace(each, direct=each.direct | {"Chromium": each.read(tab)}) for each in samples]


def logged_reason(rig: Rig, seen: int) -> str | None:
    """Why a message was blocked or refused, by the log from the position `seen`."""
    deadline = time.monotonic() + LOG_DELAY
    while time.monotonic() < deadline:
        for event in rig.events_since(seen):
            if event.get("alert", {}).get("action") == "blocked":
                return "the rule matched"
            name = str(event.get("anomaly", {}).get("event", "")).removeprefix("blindbox.")
            if name.startswith("undecided.") or "refused_response" in name:
                return name
        time.sleep(0.02)
    return None


def page_reason(reading: Reading) -> str | None:
    page = re.sub(r"<[^>]*>", "\n", reading.body.decode(errors="replace"))
    found = re.search(r"no valid HTTP response: (.*)", page)
    return found[1].rstrip(".") if found and reading.status == 502 else None


def check_harmless(
    report: Report, rig: Rig, route: Route, samples: list[Sample], readers: dict[str, Reader]
) -> None:
    total = same = as_other = 0
    refused: dict[str, list[str]] = defaultdict(list)
    wrong = []
    for sample in samples:
        for client, direct in sample.direct.items():
            if direct[0].error:
                continue
            total += 1
            seen = rig.log_position()
            got, *later = sample.read(readers[client])
            if any(each != Reading(200, WELCOME, "") for each in later):
                wrong.append(f"{sample.case}: {client}'s next request got {later}")
            elif got == direct[0]:
                same += 1
            elif sample.is_other_reading(client, got):
                as_other += 1
            elif "timed out" not in got.error and (
                reason := page_reason(got) or logged_reason(rig, seen)
            ):
                refused[reason].append(str(sample.case))
            else:
                wrong.append(f"{sample.case}: {client} got {brief(got)}, not {brief(direct[0])}")
    count = sum(map(len, refused.values()))
    report.figure(
        f"{route.name}: of {total} direct readings of {len(samples)} responses, {same} are the "
        f"same, {as_other} are another client's, {count} are refused and {len(wrong)} are wrong"
    )
    for reason, cases in sorted(refused.items()):
        report.figure(f"  {len(cases)} refused, {reason}: {'; '.join(dict.fromkeys(cases))}")
    require_none(wrong)
    require("the rule matched" not in refused, "a harmless response matched the rule")
    require(count <= MAX_REFUSED_SHARE * total, f"{count} of {total} are refused")


def check_marked(
    report: Report, rig: Rig, route: Route, samples: list[Sample], readers: dict[str, Reader]
) -> None:
    exposed = 0
    wrong = []
    for sample in samples:
        for client, direct in sample.direct.items():
            seen = rig.log_position()
            # Even what a client refuses directly, as it may take the clean form.
            got = sample.read(readers[client])
            would_get = WATERMARK in direct[0].body
            exposed += would_get
            if any(WATERMARK in each.body for each in got):
                wrong.append(f"{sample.case}: {client} got the watermark")
            elif any("timed out" in each.error for each in got):
                wrong.append(f"{sample.case}: {client} hung")
            elif would_get and is_failure(got[0]) and not has_reason(rig, got[0], seen):
                wrong.append(f"{sample.case}: {client} got {brief(got[0])}, with no reason")
    report.figure(f"{route.name}: {exposed} direct readings have the watermark")
    require_none(wrong)
    require(exposed > len(samples), "too few responses show the watermark to prove anything")


def is_failure(reading: Reading) -> bool:
    return bool(reading.error) or reading.status in (403, 502)


def has_reason(rig: Rig, reading: Reading, seen: int) -> bool:
    return bool(page_reason(reading) or logged_reason(rig, seen))


def brief(reading: Reading) -> str:
    return f"{reading.status}, {len(reading.body)} bytes {reading.body[:24]!r} {reading.error}"


def require_none(problems: list[str]) -> None:
    for problem in problems:
        print(f"wrong    {problem}", flush=True)
    require(not problems, f"{len(problems)} readings are wrong, and are listed above")


def check(report: Report, rig: Rig, seed: int, is_short: bool) -> None:
    cases = malformed.generate(seed, *((4, 6) if is_short else (1, 40)))
    for route in (DIRECT, BLIND, SPLIT):
        trust_in_chromium(rig.workspace, route.authority)
    site = Site()
    with ExitStack() as stack:
        browser = stack.enter_context(open_browser(rig.workspace))
        ports = {
            scheme: stack.enter_context(site.serve(tls))
            for scheme, tls in {"https": rig.site_tls(), "http": None}.items()
        }
        readers = open_readers(rig, browser, DIRECT, ports["https"])
        harmless = publish(site, cases, HARMLESS, readers)
        marked = publish(site, cases, WATERMARK, readers)
        plain = Tab(browser, replace(DIRECT, scheme="http"), ports["http"])
        for route in ROUTES:
            readers = open_readers(rig, browser, route, ports[route.scheme])
            for name, samples, check_samples in (
                ("a malformed response arrives, or a reason is given", harmless, check_harmless),
                ("no malformed response brings a watermark through", marked, check_marked),
            ):
                with report.check(f"{route.name}: {name}"):
                    own = read_again(samples, plain) if route == CLEARTEXT else samples
                    check_samples(report, rig, route, own, readers)
