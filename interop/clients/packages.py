"""One small library, published as each package manager expects to find it."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

from lab.processes import Workspace

NAME = "greeter"
VERSION = "1.0.0"
GO_MODULE = f"modules.test/{NAME}"
# Long enough to take several frames and records, even when compressed.
TEXT = "".join(
    f"Greeting {nth} has the checksum {hashlib.sha256(bytes(nth)).hexdigest()}.\n"
    for nth in range(1000)
)


def write(path: Path, contents: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def zipped(prefix: str, files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(prefix + name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(prefix: str, files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(prefix + name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def publish_for_pip(root: Path) -> None:
    info = f"{NAME}-{VERSION}.dist-info"
    files = {
        f"{NAME}/greetings.txt": TEXT,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    name, wheel = f"{NAME}-{VERSION}-py3-none-any.whl", zipped("", files)
    link = f'<a href="{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
    write(root / NAME / name, wheel)
    write(root / NAME / "index.html", f"<!DOCTYPE html>\n<html><body>{link}</body></html>\n")


def publish_for_npm(root: Path, url: str) -> None:
    manifest = {"name": NAME, "version": VERSION}
    tarball = tarred("package/", {"package.json": json.dumps(manifest), "greetings.txt": TEXT})
    dist = {
        "tarball": f"{url}/{NAME}-{VERSION}.tgz",
        "integrity": f"sha512-{base64.b64encode(hashlib.sha512(tarball).digest()).decode()}",
    }
    versions = {VERSION: {**manifest, "dist": dist}}
    write(root / f"{NAME}-{VERSION}.tgz", tarball)
    listing = {"name": NAME, "dist-tags": {"latest": VERSION}, "versions": versions}
    write(root / NAME, json.dumps(listing))


def publish_for_cargo(root: Path, url: str) -> None:
    manifest = f'[package]\nname = "{NAME}"\nversion = "{VERSION}"\n'
    files = {"Cargo.toml": manifest, "src/lib.rs": "", "greetings.txt": TEXT}
    crate = tarred(f"{NAME}-{VERSION}/", files)
    checksum = hashlib.sha256(crate).hexdigest()
    entry = {"name": NAME, "vers": VERSION, "deps": [], "cksum": checksum, "features": {}}
    write(root / "config.json", json.dumps({"dl": f"{url}/crates"}))
    write(root / NAME[:2] / NAME[2:4] / NAME, json.dumps(entry) + "\n")
    write(root / "crates" / NAME / VERSION / "download", crate)


def publish_for_go(root: Path) -> None:
    versions, manifest = root / GO_MODULE / "@v", f"module {GO_MODULE}\n"
    files = {"go.mod": manifest, "greetings.txt": TEXT}
    write(versions / f"v{VERSION}.info", json.dumps({"Version": f"v{VERSION}"}))
    write(versions / f"v{VERSION}.mod", manifest)
    write(versions / f"v{VERSION}.zip", zipped(f"{GO_MODULE}@v{VERSION}/", files))


def publish_for_git(workspace: Workspace, repository: Path) -> None:
    write(repository / "greetings.txt", TEXT)
    git = ["git", "-C", str(repository), "-c", "user.name=Lab", "-c", "user.email=lab@lab.test"]
    workspace.run(*git, "init", "--initial-branch", "main")
    workspace.run(*git, "config", "http.receivepack", "true")
    workspace.run(*git, "add", ".")
    workspace.run(*git, "commit", "--message", "Add greetings")


def publish(workspace: Workspace, url: str) -> None:
    """Fills the folders `www`, which is served at `url`, and `git`."""
    www = workspace.folder / "www"
    write(www / "greetings.txt", TEXT)
    publish_for_pip(www / "simple")
    publish_for_npm(www / "npm", f"{url}/npm")
    publish_for_cargo(www / "cargo", f"{url}/cargo")
    publish_for_go(www / "go")
    publish_for_git(workspace, workspace.folder / "git" / NAME)
