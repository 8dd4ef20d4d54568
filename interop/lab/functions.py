"""Network functions as Debian packages them, each with the gateway's return port as its parent."""

import re
import sysconfig
from pathlib import Path

from .processes import Daemon, Workspace, wait_until

RETURN_PORT = 8439
RETURN = f"127.0.0.1:{RETURN_PORT}"
VIRUS, PHRASE = "LABBADMARKER", "labbannedphrase"
CACHE, FILTER, OPTIMISER, SCANNER = 3128, 8080, 8081, 1344
ICAP_FILTER = 1345
# e2guardian's request service refuses this path.
BANNED_FILE = "labbannedpath"

SQUID = """
http_port 127.0.0.1:{port}
http_access allow all
{parent}
cache {cache} all
visible_hostname lab
pid_filename none
pinger_enable off
dns_nameservers 127.0.0.1
cache_log /dev/null
access_log none
netdb_filename none
shutdown_lifetime 0 seconds
max_filedescriptors 4096
"""
PARENT = f"""
cache_peer 127.0.0.1 parent {RETURN_PORT} 0 no-query no-digest no-netdb-exchange
never_direct allow all
"""

ZIPROXY = f"""
Address = "127.0.0.1"
Port = {OPTIMISER}
NextProxy = "127.0.0.1"
NextPort = {RETURN_PORT}
UseContentLength = false
ProcessHTML = true
ProcessCSS = true
ProcessJS = true
"""

C_ICAP = """
PidFile {folder}/icap.pid
CommandsSocket {folder}/icap.ctl
TmpDir {folder}
ServerLog {folder}/icap-server.log
AccessLog {folder}/icap-access.log
ModulesDir {libraries}
ServicesDir {libraries}
TemplateDir /usr/share/c_icap/templates/
LoadMagicFile /etc/c-icap/c-icap.magic
Port 127.0.0.1:{port}
ThreadsPerChild 40
Module common clamd_mod.so
clamd_mod.ClamdSocket {folder}/clamd.sock
Service antivirus_module virus_scan.so
virus_scan.SendPercentData 5
virus_scan.StartSendPercentDataAfter 2M
virus_scan.MaxObjectSize 5M
ServiceAlias avscan virus_scan?allow204=on&sizelimit=off&mode=simple
virus_scan.ScanFileTypes TEXT DATA EXECUTABLE ARCHIVE
virus_scan.DefaultEngine clamd
"""


def own_folder(host: Workspace, name: str) -> Path:
    """Some of them become another user."""
    host.folder.chmod(0o755)
    folder = host.folder / name
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    return folder


def squid(host: Workspace, port: int = CACHE, caches: bool = True, parent: str = PARENT) -> Daemon:
    settings = SQUID.format(port=port, parent=parent, cache="allow" if caches else "deny")
    file = own_folder(host, "squid") / f"{port}.conf"
    file.write_text(settings)
    return Daemon(host, f"squid-{port}", port, "squid", "-N", "-n", f"lab{port}", "-f", file)


def e2guardian(host: Workspace) -> Daemon:
    folder = own_folder(host, "e2guardian")
    (folder / "phrases").write_text(f"<{PHRASE}>\n")
    (folder / "urls").write_text(f"{BANNED_FILE}\n")
    changes: dict[str, dict[str, object]] = {
        "e2guardian.conf": {
            "filterip": "127.0.0.1",
            "transparenthttpsport": None,
            "icapport": ICAP_FILTER,
            "httpworkers": "250",
            "proxyip": "127.0.0.1",
            "proxyport": RETURN_PORT,
            "loglocation": f"'{folder}/access.log'",
            "pidfilename": f"'{folder}/pid'",
            "filecachedir": f"'{folder}'",
        },
        "e2guardianf1.conf": {"bannedphraselist": f"'{folder}/phrases'"},
    }
    for name, values in changes.items():
        text = Path("/etc/e2guardian", name).read_text(errors="replace")
        for key, value in values.items():
            text = re.sub(rf"(?m)^{key} *=.*", "", text) + (f"\n{key} = {value}\n" if value else "")
        text = text.replace("/etc/e2guardian/lists/bannedregexpurllist", f"{folder}/urls")
        (folder / name).write_text(text)
    return Daemon(host, "e2guardian", FILTER, "e2guardian", "-N", "-c", folder / "e2guardian.conf")


def ziproxy(host: Workspace) -> Daemon:
    """It only runs in the background, so a shell stands in for it."""
    folder = own_folder(host, "ziproxy")
    (folder / "conf").write_text(ZIPROXY)
    script = "cd ziproxy; trap 'kill $(cat pid); exit' TERM; ziproxy -d -c conf -p $PWD/pid"
    return Daemon(host, "ziproxy", OPTIMISER, "sh", "-c", f"{script}; while sleep 0.2; do :; done")


def clamd(host: Workspace) -> Daemon:
    folder = own_folder(host, "scanner")
    (folder / "lab.ndb").write_text(f"Lab.Marker:0:*:{VIRUS.encode().hex()}\n")
    places = {"DatabaseDirectory": "", "TemporaryDirectory": "", "LocalSocket": "clamd.sock"}
    lines = "".join(f"{key} {folder / name}\n" for key, name in places.items())
    (folder / "clamd.conf").write_text(f"Foreground yes\n{lines}")
    daemon = Daemon(host, "clamd", "Limits", "stdbuf", "-oL", "clamd", "-c", folder / "clamd.conf")
    wait_until((folder / "clamd.sock").exists, "clamd's socket")
    return daemon


def c_icap(host: Workspace) -> Daemon:
    folder = own_folder(host, "scanner")
    libraries = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/c_icap"
    (folder / "icap.conf").write_text(
        C_ICAP.format(folder=folder, libraries=libraries, port=SCANNER)
    )
    return Daemon(host, "c-icap", SCANNER, "c-icap", "-N", "-D", "-f", folder / "icap.conf")
