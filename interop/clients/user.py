"""A user's shell, whose only settings for the proxy come from `bb-proxy env`."""

import shlex
import tempfile
from pathlib import Path

from lab.processes import Workspace

from . import sites

# Every tool is given paths in this folder, so each must take its space and quotes as text.
STATE = """the user's "state" folder"""


def shell_of(workspace: Workspace) -> Workspace:
    """Starts each program from a shell that has just run `bb-proxy env`."""
    state = shlex.quote(str(workspace.folder / STATE))
    shell = Workspace(
        workspace.folder, "sh", "-ec", f'eval "$(bb-proxy env --state {state})"; exec "$@"', "sh"
    )
    # What the user had before.
    shell.environment |= {
        "SSL_CERT_FILE": str(workspace.folder / "system-ca.pem"),
        "no_proxy": sites.DIRECT,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",
    }
    return shell


def in_new_home(shell: Workspace) -> Workspace:
    """The same shell in an empty folder, so that no tool has anything in its cache."""
    other = Workspace(Path(tempfile.mkdtemp(dir=shell.folder)), *shell.enter)
    other.environment = shell.environment | {"HOME": str(other.folder)}
    return other
