"""Connection strings, logins, TLS and tunnels on real servers, and what each failure tells the user."""

import base64
import json
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import pytest
from pymongo.database import Database
from support.accounts import GuardedSet, privilege
from support.certificates import Authority, openssl, with_encrypted_key
from support.output import Json, Run
from support.proxy import WireProxy
from support.s3 import S3Server
from support.servers import HOST, Document, ReplicaSet, Standalone, free_port
from support.ssh import Bastion, bastion
from support.tap import Tap
from support.tools import tool
from support.waiting import wait_until

# Every secret holds this, in whatever way it is escaped.
MARK = "hunter2"
PASSWORD = f"{MARK} :/?#[]@%+é{MARK}"
LOGIN = {"username": "reader", "password": PASSWORD}
DEBUG = {"LOGLEVEL": "debug"}
READ_SHOP = [{"role": "read", "db": "shop"}]


@dataclass
class Files:
    authority: Path
    other_authority: Path
    server: Path
    client: Path
    stranger: Path


@pytest.fixture(scope="module")
def files(tmp_path_factory: pytest.TempPathFactory) -> Files:
    folder = tmp_path_factory.mktemp("tls")
    ours, other = Authority(folder, "ours"), Authority(folder, "other")
    return Files(
        ours.certificate,
        other.certificate,
        # Not valid for `localhost`, which stands for the name of a tunnel's near end.
        ours.issue("server", "/O=servers/CN=db", f"subjectAltName=IP:{HOST}"),
        ours.issue("client", "/O=clients/CN=tap"),
        ours.issue("stranger", "/O=clients/CN=stranger"),
    )


def tls_flags(files: Files) -> list[str]:
    return ["--tlsMode=requireTLS", f"--tlsCertificateKeyFile={files.server}", f"--tlsCAFile={files.authority}"]


@pytest.fixture(scope="module")
def secure(files: Files, tmp_path_factory: pytest.TempPathFactory) -> Iterator[GuardedSet]:
    """Requires TLS and a login."""
    flags = [*tls_flags(files), "--tlsAllowConnectionsWithoutCertificates"]
    options = {"tlsCAFile": str(files.authority)}
    with GuardedSet(tmp_path_factory.mktemp("secure"), *flags, client_options=options) as server:
        client = server.client
        client.shop.users.insert_one({"_id": "ada"})
        client.admin.command("createUser", "reader", pwd=PASSWORD, roles=READ_SHOP)
        client.shop.command("createUser", "local-reader", pwd=PASSWORD, roles=READ_SHOP)
        client["$external"].command("createUser", "CN=tap,O=clients", roles=READ_SHOP)
        yield server


@pytest.fixture
def shop(bare_tap: Tap, secure: GuardedSet, files: Files) -> Tap:
    """The tap, with a config that works on `secure`."""
    bare_tap.config = {"database": "shop", "tls_ca": str(files.authority), **LOGIN, **at(secure.port)}
    return bare_tap


@pytest.fixture(scope="module")
def trio() -> Iterator[ReplicaSet]:
    with ReplicaSet(3) as server:
        server.connect(server.uri, w=3).shop.users.insert_one({"_id": "ada"})
        yield server


@pytest.fixture(scope="module")
def sshd(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Bastion]:
    with bastion(tmp_path_factory.mktemp("ssh")) as running:
        yield running


def at(port: int, options: str = "", host: str = HOST) -> Json:
    return {"mongodb_connection_string": f"mongodb://{host}:{port}/?{options}"}


def impatient(port: int, options: str = "") -> Json:
    return at(port, f"serverSelectionTimeoutMS=1000&{options}")


def discreet(run: Run) -> Run:
    assert MARK not in run.stdout + run.stderr
    assert "PRIVATE KEY" not in run.stdout + run.stderr
    return run


def syncs(tap: Tap, config: Json | None = None) -> Run:
    run = discreet(tap.run(config=config, env=DEBUG))
    assert run.ids("users") == ["ada"]
    return run


def fails(tap: Tap, config: Json, *phrases: str) -> Run:
    run = discreet(tap.run(config=config, env=DEBUG, code=1))
    error = run.stderr.splitlines()[-1]
    assert all(phrase in error for phrase in phrases), run.stderr
    assert len(error) < 700, error
    return run


# Connection strings


def test_options_that_only_pymongo_accepts_work(tap: Tap, server: ReplicaSet, db: Database[Document]) -> None:
    db.users.insert_one({"_id": "ada"})
    options = "socketTimeoutMS=9000;uuidRepresentation=standard;w=1;w=majority;maxPoolSize=0;connectTimeoutMS=9000.5"
    uri = f"mongodb://{HOST}:{server.port}/{db.name}.users?{options}"
    with pytest.warns(UserWarning):
        assert server.connect(uri).admin.command("ping")["ok"]
    run = syncs(tap, {"mongodb_connection_string": f"  {uri}\r\n"})
    assert run.stderr.count("Ignoring the connection option socketTimeoutMS") == 1


def test_scans_have_the_read_concern_of_the_connection_string(
    tap: Tap, db: Database[Document], wire: WireProxy
) -> None:
    db.users.insert_one({"_id": "ada"})
    syncs(tap, {"mongodb_connection_string": f"{wire.uri}&readConcernLevel=majority"})
    assert {find["readConcern"]["level"] for find in wire.seen("find")} == {"majority"}


@pytest.mark.parametrize("compressor", ["zstd", "zlib", "snappy"])
def test_replies_are_compressed_on_request(
    tap: Tap, server: ReplicaSet, db: Database[Document], compressor: str
) -> None:
    def compressed() -> Any:
        return db.command("serverStatus")["network"]["compression"][compressor]["compressor"]["bytesIn"]

    db.users.insert_one({"_id": "ada", "text": "a" * 100_000})
    before = compressed()
    syncs(tap, at(server.port, f"compressors={compressor}"))
    assert compressed() - before > 100_000


def test_the_server_sees_the_taps_name_unless_another_is_given(
    tap: Tap, server: ReplicaSet, db: Database[Document]
) -> None:
    db.users.insert_one({"_id": "ada"})
    db.command("profile", 2)
    syncs(tap, at(server.port))
    assert db.system.profile.distinct("appName") == ["tap-mongodb"]
    syncs(tap, at(server.port, "appName=nightly"))
    assert db.system.profile.distinct("appName") == ["nightly", "tap-mongodb"]


def test_a_secondary_read_preference_keeps_reads_off_the_primary(bare_tap: Tap, trio: ReplicaSet) -> None:
    trio.client.shop.command("profile", 2)
    syncs(bare_tap, {"database": "shop", "mongodb_connection_string": f"{trio.uri}&readPreference=secondary"})
    trio.client.shop.command("profile", 0)
    assert not list(trio.client.shop.system.profile.find({"appName": "tap-mongodb", "ns": "shop.users"}))


@pytest.mark.parametrize("cut", ["/", "?", "?a=", "@", ":", "#/"])
def test_an_unescaped_password_is_never_shown(bare_tap: Tap, cut: str) -> None:
    uri = f"mongodb://reader:{MARK}{cut}{MARK}@{HOST}:{free_port()}/?serverSelectionTimeoutMS=200"
    fails(bare_tap, {"database": "shop", "mongodb_connection_string": uri})


# Logins


@pytest.mark.parametrize("mechanism", ["", "authMechanism=SCRAM-SHA-1", "authMechanism=SCRAM-SHA-256"])
def test_scram_works_with_an_escaped_password(shop: Tap, secure: GuardedSet, mechanism: str) -> None:
    login = f"reader:{quote_plus(PASSWORD)}@{HOST}"
    syncs(shop, {"username": None, "password": None, **at(secure.port, mechanism, login)})


def test_username_and_password_beat_the_connection_string(shop: Tap, secure: GuardedSet) -> None:
    syncs(shop, at(secure.port, host=f"nobody:{MARK}@{HOST}"))


def test_x509_logs_in_with_the_client_certificate(shop: Tap, secure: GuardedSet, files: Files) -> None:
    shop.config |= {"username": None, "password": None, **at(secure.port, "authMechanism=MONGODB-X509")}
    syncs(shop, {"tls_client_cert": str(files.client)})
    fails(shop, {"tls_client_cert": str(files.stranger)}, "login failed", "$external")


def test_a_documentdb_secret_and_its_extra_options_connect(shop: Tap, secure: GuardedSet, files: Files) -> None:
    secret = {"engine": "mongo", "host": HOST, "port": secure.port, "ssl": True, **LOGIN}
    options = {"tls": "true", "tlsCAFile": str(files.authority), "directConnection": True, "retryWrites": "false"}
    shop.config = {"database": "shop", "documentdb_credential_json_extra_options": json.dumps(options)}
    syncs(shop, {"documentdb_credential_json_string": json.dumps(secret)})
    syncs(shop, {"documentdb_credential_json_string": json.dumps(LOGIN), **at(secure.port)})
    fails(shop, {"documentdb_credential_json_string": json.dumps(secret)[:-1]}, "documentdb_credential_json_string")


def test_the_documented_least_privilege_role_is_enough(shop: Tap, secure: GuardedSet) -> None:
    shop.config |= secure.add_user("least", PASSWORD, [privilege("shop", "users", "find", "changeStream")])
    catalog = shop.discover()
    for method in ("FULL_TABLE", "INCREMENTAL", "LOG_BASED"):
        assert shop.run(catalog=catalog.replicate(method)).ids("users") == ["ada"]


def test_a_wrong_password_is_told_from_a_wrong_database(shop: Tap, secure: GuardedSet) -> None:
    fails(shop, {"password": f"not {MARK}"}, "wrong password")
    fails(shop, {"username": "local-reader"}, "wrong authentication database", "authSource=shop")
    fails(shop, at(secure.port, "authSource=shop"), "wrong authentication database", "authSource=admin")
    fails(shop, {"username": "nobody"}, "check the user name and password")
    fails(shop, {"password": None}, "set password")


@pytest.mark.parametrize("level", ["debug", "info", "warning", "error"])
def test_no_mode_shows_a_secret_at_any_level(shop: Tap, secure: GuardedSet, files: Files, level: str) -> None:
    shop.config |= at(secure.port, f"{MARK}={MARK}&maxPoolSize={MARK}", f"nobody:{MARK}@{HOST}")
    shop.config |= {"tls_client_cert": with_encrypted_key(files.client, MARK), "tls_client_key_password": MARK}
    discreet(shop.run("--check=config", env={"LOGLEVEL": level}))
    for mode in ("--check", "--discover"):
        discreet(shop.run(mode, env={"LOGLEVEL": level}))
    discreet(shop.run("--check", config={"password": MARK}, env={"LOGLEVEL": level}, code=1))


def test_a_missing_login_or_privilege_is_named(shop: Tap, secure: GuardedSet) -> None:
    fails(shop, {"username": None, "password": None}, "username")
    catalog = shop.discover().replicate("LOG_BASED")
    login = secure.add_user("no-changes", PASSWORD, [privilege("shop", "", "find", "listCollections")])
    run = discreet(shop.run(config=login, catalog=catalog, env=DEBUG, code=1))
    assert "changeStream" in run.stderr and "grant" in run.stderr.lower()


# TLS

FORMS: dict[str, Callable[[Path], str]] = {
    "path": str,
    "file URL": Path.as_uri,
    "text": Path.read_text,
    "Windows text": lambda path: path.read_text().replace("\n", "\r\n"),
    "escaped text": lambda path: path.read_text().replace("\n", "\\n"),
    "folded text": lambda path: path.read_text().replace("\n", " "),
    "base64": lambda path: base64.encodebytes(path.read_bytes()).decode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_certificates_are_read_in_every_form(shop: Tap, secure: GuardedSet, files: Files, form: str) -> None:
    bundle = shop.folder / "bundle.pem"
    bundle.write_text(files.other_authority.read_text() * 100 + files.authority.read_text())
    shop.config |= {"username": None, "password": None, **at(secure.port, "authMechanism=MONGODB-X509")}
    syncs(shop, {"tls_ca": FORMS[form](bundle), "tls_client_cert": FORMS[form](files.client)})


@pytest.mark.parametrize("style", [(), ("-traditional",)])
def test_an_encrypted_key_needs_its_password(shop: Tap, files: Files, style: tuple[str, ...]) -> None:
    shop.config["tls_client_cert"] = with_encrypted_key(files.client, MARK, *style)
    syncs(shop, {"tls_client_key_password": MARK})
    fails(shop, {}, "is encrypted", "tls_client_key_password")
    fails(shop, {"tls_client_key_password": f"not {MARK}"}, "cannot be decrypted")


def test_bad_certificate_settings_are_named_but_not_shown(shop: Tap, files: Files) -> None:
    certificate, key = openssl("x509", "-in", files.client), openssl("pkey", "-in", files.stranger)
    fails(shop, {"tls_ca": "absent.pem"}, "tls_ca", "absent.pem")
    fails(shop, {"tls_client_cert": certificate}, "tls_client_cert", "no private key")
    fails(shop, {"tls_client_cert": certificate + key}, "does not belong")
    fails(shop, {"tls_client_cert": key}, "no PEM certificate")
    bare_key = "".join(key.splitlines()[1:-1])
    assert bare_key[60:80] not in fails(shop, {"tls_client_cert": bare_key}, "not PEM text").stderr
    (shop.folder / "huge.pem").write_bytes(bytes(5 << 20))
    fails(shop, {"tls_ca": "huge.pem"}, "4 MiB")


def test_a_pasted_key_needs_no_folder_and_is_not_kept_open(shop: Tap, files: Files) -> None:
    config = {"tls_client_cert": files.client.read_text(), "change_stream_follow": True}
    catalog = shop.discover().replicate("LOG_BASED")
    running = shop.start(config=config, catalog=catalog, env={"TMPDIR": str(shop.folder / "absent")})
    running.read_until("RECORD")
    descriptors = Path(f"/proc/{running.process.pid}/fd").iterdir()
    assert not [path for path in descriptors if "memfd" in os.path.realpath(path)]
    running.stop(code=0)


def test_certificates_are_fetched_from_an_object_store(shop: Tap, files: Files) -> None:
    with S3Server(shop.folder) as s3:
        url = f"s3://{s3.make_bucket()}/ca.pem"
        assert "tls_ca: cannot fetch it" in shop.run(config={"tls_ca": url}, env=s3.environment, code=1).stderr
        s3.write(url, files.authority.read_bytes())
        assert shop.run(config={"tls_ca": url}, env=s3.environment).ids("users") == ["ada"]


def test_an_untrusted_authority_fails_even_when_host_names_are_skipped(shop: Tap, files: Files) -> None:
    shop.config["tls_ca"] = str(files.other_authority)
    fails(shop, {}, "is not trusted", "tls_ca")
    fails(shop, {"tls_skip_hostname_verification": True}, "is not trusted")


def test_tls_options_of_the_connection_string_work(shop: Tap, secure: GuardedSet, files: Files) -> None:
    shop.config["tls_ca"] = None
    options = f"directConnection=true&tlsCAFile={quote_plus(str(files.authority))}&tlsAllowInvalidHostnames=true"
    syncs(shop, at(secure.port, options, "localhost"))
    syncs(shop, at(secure.port, "ssl=True&tlsAllowInvalidCertificates=true"))
    fails(shop, at(secure.port, "tls=true"), "is not trusted")


def test_a_tls_mismatch_is_diagnosed_both_ways(shop: Tap, secure: GuardedSet, server: ReplicaSet) -> None:
    fails(shop, {"tls_ca": None, **impatient(secure.port)}, "requires TLS", "tls=true")
    fails(shop, impatient(server.port), "does not use TLS", "tls=false")


def test_a_missing_client_certificate_is_diagnosed(bare_tap: Tap, files: Files) -> None:
    options = {"tlsCAFile": str(files.authority), "tlsCertificateKeyFile": str(files.client)}
    with Standalone(flags=tls_flags(files), client_options=options) as strict:
        strict.client.shop.users.insert_one({"_id": "ada"})
        bare_tap.config = {"database": "shop", "tls_ca": str(files.authority)}
        syncs(bare_tap, {"tls_client_cert": str(files.client), **at(strict.port)})
        fails(bare_tap, impatient(strict.port), "tls_client_cert")


# Tunnels


def test_a_forwarded_port_works_with_tls_under_another_name(shop: Tap, secure: GuardedSet, sshd: Bastion) -> None:
    with sshd.tunnel(secure.nodes[0].address) as port:
        shop.config |= at(port, "directConnection=true", "localhost")
        fails(shop, {}, "another name", "tls_skip_hostname_verification")
        syncs(shop, {"tls_skip_hostname_verification": True})
    assert sshd.forwarded_to(secure.port)


def test_socks5_reaches_every_member(bare_tap: Tap, trio: ReplicaSet, sshd: Bastion) -> None:
    seed = next(node for node in trio.nodes if node is not trio.primary())
    with sshd.tunnel() as port:
        config = {"database": "shop", **impatient(seed.port, f"proxyHost={HOST}&proxyPort={port}")}
        syncs(bare_tap, config | at(seed.port, f"proxyHost={HOST}&proxyPort={port}"))
    assert all(sshd.forwarded_to(node.port) for node in trio.nodes)
    fails(bare_tap, config, "SOCKS5 proxy", "refused")


def test_socks5_carries_tls(shop: Tap, secure: GuardedSet, sshd: Bastion) -> None:
    with sshd.tunnel() as port:
        syncs(shop, at(secure.port, f"proxyHost={HOST}&proxyPort={port}"))


def test_unreachable_advertised_members_are_named(bare_tap: Tap, server: ReplicaSet, sshd: Bastion) -> None:
    # The tunnel lets the tap reach only an alias of the member, as a forwarded port or a Docker port does.
    with (
        sshd.tunnel(server.nodes[0].address) as alias,
        bastion(bare_tap.folder, only_port=alias) as narrow,
        narrow.tunnel() as proxy,
    ):
        config = {"database": "shop", **at(alias, f"proxyHost={HOST}&proxyPort={proxy}")}
        fails(bare_tap, config, "advertises", server.nodes[0].address, "directConnection=true")


# Servers that cannot be used, or not yet


def test_a_closed_port_is_diagnosed(bare_tap: Tap) -> None:
    port = free_port()
    fails(bare_tap, {"database": "shop", **LOGIN, **at(port)}, f"{HOST}:{port} refused the connection")


def test_a_server_that_never_answers_is_diagnosed(bare_tap: Tap) -> None:
    with socket.create_server((HOST, 0)) as mute:
        fails(bare_tap, {"database": "shop", **impatient(mute.getsockname()[1])}, "does not answer", "firewall")


def test_a_wrong_replica_set_name_is_diagnosed(tap: Tap, server: ReplicaSet) -> None:
    fails(tap, impatient(server.port, "replicaSet=other"), '"rs0", not "other"')


def test_mongodb_4_2_is_told_that_it_is_too_old(bare_tap: Tap) -> None:
    with Standalone(bin_dir=tool("mongodb-4.2", "mongod").parent) as old:
        fails(bare_tap, {"database": "shop", **at(old.port)}, "older than MongoDB 4.4")


def test_dropped_first_connections_are_retried(tap: Tap, db: Database[Document], fail: Any) -> None:
    db.users.insert_one({"_id": "ada"})
    with fail(["ping"], times=3, closeConnection=True) as point:
        syncs(tap)
        point.wait(3)


def test_a_set_without_a_primary_is_waited_for(bare_tap: Tap, trio: ReplicaSet) -> None:
    primary = trio.direct(trio.primary()).admin
    others = [trio.direct(node).admin for node in trio.nodes if node is not trio.primary()]
    for member in others:
        member.command("replSetFreeze", 120)
    primary.command("replSetStepDown", 120, force=True)

    running = bare_tap.start(config={"database": "shop", "mongodb_connection_string": trio.uri})
    wait_until(lambda: "wait for the election" in running.stderr, "the tap to say that it waits")
    others[0].command("replSetFreeze", 0)
    assert running.finish().ids("users") == ["ada"]
