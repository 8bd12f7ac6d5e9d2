"""Servers that demand a login."""

from pathlib import Path
from typing import Any

from support.servers import ReplicaSet

ROOT = {"username": "root", "password": "root-password"}


class GuardedSet(ReplicaSet):
    """A one-member replica set with access control. `client` is logged in as root."""

    def __init__(self, folder: Path, *flags: str, **options: Any) -> None:
        key_file = folder / "cluster.key"
        key_file.write_text("onlyForThisTest")
        key_file.chmod(0o600)
        super().__init__(flags=["--keyFile", str(key_file), *flags], **options)

    def _deploy(self) -> str:
        uri = super()._deploy()
        self.connect(uri).admin.command("createUser", ROOT["username"], pwd=ROOT["password"], roles=["root"])
        self._client_options |= ROOT
        return uri

    def add_user(self, name: str, password: str, privileges: list[dict[str, Any]]) -> dict[str, str]:
        """A user with just these privileges, as settings of the tap."""
        self.client.admin.command("createRole", name, privileges=privileges, roles=[])
        self.client.admin.command("createUser", name, pwd=password, roles=[name])
        return {"username": name, "password": password}


def privilege(database: str, collection: str, *actions: str) -> dict[str, Any]:
    return {"resource": {"db": database, "collection": collection}, "actions": list(actions)}
