"""What each tool does. It is told where its registry is, and nothing about the proxy."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from lab.processes import Workspace
from lab.report import require

from .packages import GO_MODULE, NAME, TEXT, VERSION, write
from .sites import DIRECT, HTTP1, MODERN

SITE = f"https://{MODERN}"
FILES = [f"{site}/greetings.txt" for site in (SITE, f"http://{MODERN}", f"https://{DIRECT}")]
UPLOADS = [f"{SITE}/upload", f"https://{HTTP1}/upload"]
DIGEST = hashlib.sha256(TEXT.encode()).hexdigest()

URLLIB = """import sys, urllib.request
for url in sys.argv[1:]:
    print(urllib.request.urlopen(url).read().decode(), end="")"""
REQUESTS = """import sys, requests
for url in sys.argv[1:4]:
    print(requests.get(url).text, end="")
for url in sys.argv[4:]:
    print(requests.post(url, data=open("upload.txt", "rb")).text, end="")"""


def require_unpacked(home: Workspace) -> None:
    found = [path.read_text() for path in home.folder.rglob("greetings.txt")]
    require(found == [TEXT], f"{len(found)} copies of the library's file")


def curl(home: Workspace) -> None:
    write(home.folder / "upload.txt", TEXT)
    for version in ("--http1.1", "--http2"):
        require(home.run("curl", "-fsS", "--compressed", version, *FILES) == 3 * TEXT, version)
        sent = home.run("curl", "-fsS", version, "--data-binary", "@upload.txt", *UPLOADS)
        require(sent == 2 * DIGEST, sent)


def wget(home: Workspace) -> None:
    require(home.run("wget", "--tries=1", "-O", "-", *FILES) == 3 * TEXT, "other text")


def git(home: Workspace) -> None:
    for host in (MODERN, HTTP1):
        home.run("git", "clone", f"https://{host}/git/{NAME}", host)
        require((home.folder / host / "greetings.txt").read_text() == TEXT, "other text")
        branch = f"{home.folder.name}-{host}"
        write(home.folder / host / "greetings.txt", f"{branch}\n{TEXT.upper()}")
        author = ["-c", "user.name=Lab", "-c", "user.email=lab@lab.test"]
        home.run("git", "-C", host, *author, "commit", "--all", "--message", "Shout")
        home.run("git", "-C", host, "push", "origin", f"HEAD:refs/heads/{branch}")


def pip(home: Workspace) -> None:
    options = ["--disable-pip-version-check", "--retries", "0", "--index-url", f"{SITE}/simple"]
    home.run(sys.executable, "-m", "pip", "install", *options, "--target", "packages", NAME)
    require_unpacked(home)


def npm(home: Workspace) -> None:
    write(home.folder / "package.json", "{}")
    options = ["--no-audit", "--no-update-notifier", "--fetch-retries=0"]
    home.run("npm", "install", *options, "--registry", f"{SITE}/npm/", NAME)
    require_unpacked(home)


def cargo(home: Workspace) -> None:
    # In another home, rustup would not find its toolchain.
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    home.environment["PATH"] = f"{sysroot}/bin:{os.environ['PATH']}"
    dependency = f'{NAME} = {{ version = "{VERSION}", registry = "lab" }}'
    write(home.folder / "Cargo.toml", f'[package]\nname = "app"\n[dependencies]\n{dependency}\n')
    write(home.folder / "src/lib.rs", "")
    index = f'registries.lab.index="sparse+{SITE}/cargo/"'
    home.run("cargo", "fetch", "--config", index, "--config", "net.retry=0")
    require_unpacked(home)


def urllib(home: Workspace) -> None:
    require(home.run(sys.executable, "-c", URLLIB, *FILES) == 3 * TEXT, "other text")


def requests(home: Workspace) -> None:
    write(home.folder / "upload.txt", TEXT)
    printed = home.run(sys.executable, "-c", REQUESTS, *FILES, *UPLOADS)
    require(printed == 3 * TEXT + 2 * DIGEST, printed)


def go(home: Workspace) -> None:
    home.environment |= {"GOPROXY": f"{SITE}/go", "GOSUMDB": "off", "GOFLAGS": "-modcacherw"}
    home.run("go", "mod", "download", f"{GO_MODULE}@v{VERSION}")
    require_unpacked(home)


def java(home: Workspace) -> None:
    """Its empty POST has no length over HTTP/2, and the HTTP/1.1 site insists on one."""
    arguments = [word for url in FILES for word in ("GET", url)]
    arguments += [word for url in UPLOADS for word in ("POST", url)]
    lines = home.run("java", Path(__file__).with_name("Fetch.java"), *arguments).splitlines()
    expected = [f"{version} 200 {len(TEXT)}" for version in ("HTTP_2", "HTTP_1_1", "HTTP_2")]
    require(lines == [*expected, *2 * [f"HTTP_2 200 {len(DIGEST)}"]], lines)


TOOLS: dict[str, Callable[[Workspace], None]] = {
    "curl downloads and uploads": curl,
    "wget downloads": wget,
    "git clones and pushes": git,
    "pip installs a wheel": pip,
    "npm installs a package": npm,
    "cargo fetches from a sparse registry": cargo,
    "Python's urllib downloads": urllib,
    "Python's requests downloads and uploads": requests,
    "Go downloads a module": go,
    "Java downloads, and sends an empty POST over HTTP/2 to an HTTP/1.1 site": java,
}
