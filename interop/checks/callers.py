"""Whom a proxy serves, and what it takes for its own machine."""

from lab.operating import Laptop, User
from lab.processes import Workspace
from lab.report import Report, require

# A name under `localhost` that the suite's hosts file points at the site, on another machine.
FALSE_LOCALHOST = "away.localhost"


def as_nobody(host: Workspace, laptop: Laptop) -> tuple[User, User]:
    """Another user of the machine: through the proxy, and with none."""
    switch = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    other = Workspace(host.folder, *host.enter, *switch)
    return User(other, "--proxy", laptop.address), User(other)


def check_other_users(report: Report, laptop: Laptop, site: str) -> None:
    """`site` must be an `http://` address."""
    host = laptop.workspace
    with report.check("another user of the machine gets neither the proxy nor its page"):
        proxied, direct = as_nobody(host, laptop)
        proxied.expect(403, "belongs to another user", site)
        direct.expect(403, "belongs to another user", f"http://{laptop.address}/")
        require(laptop.log().count("--allow-user") == 1, laptop.log())

    with report.check("a user who is allowed gets the proxy, and still not its page"):
        options = ["--config", "enrolment.toml", "--allow-user", "nobody", "--prepare-on-demand"]
        with Laptop(host, "shared", 8481, *options) as shared:
            proxied, direct = as_nobody(host, shared)
            proxied.expect(200, "seen", site)
            for page in ("", "status.json"):
                direct.expect(400, "This is a proxy", f"http://{shared.address}/{page}")
                User(host).expect(200, "", f"http://{shared.address}/{page}")
                for way in ([], ["--proxytunnel"]):
                    require(not proxied.gets(f"http://{shared.address}/{page}", *way), way)
                    shared.user.expect(200, "", f"http://{shared.address}/{page}", *way)


def check_localhost(report: Report, laptop: Laptop) -> None:
    with report.check("a name under localhost never leads to another machine"):
        laptop.user.expect(502, "", f"http://{FALSE_LOCALHOST}/")
        laptop.user.expect_cut(f"https://{FALSE_LOCALHOST}/", "--insecure")
