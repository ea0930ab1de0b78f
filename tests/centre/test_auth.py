import asyncio
import errno
import json
import os
import pty
import ssl
import subprocess
import termios
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from argon2 import PasswordHasher, profiles
from hypothesis import given
from hypothesis import strategies as st

from drone_edge.centre.console import auth, logins
from drone_edge.centre.console import users as users_module
from drone_edge.centre.console.logins import Logins
from drone_edge.centre.console.server import ServerOptions
from drone_edge.centre.console.users import is_password, load_users, set_password
from drone_edge.core.errors import InputError
from drone_edge.demo.mosquitto import free_port
from tests.support.centre import console, fetch
from tests.support.command import COMMAND
from tests.support.media import wait_until

LOGIN = {"name": "night", "password": "pass: word"}
READS = "/api/history", "/api/alerts.csv", "/api/hard-negatives.zip", "/api/snapshots/1.jpg", "/api/live"
READS += "/api/incidents/1", "/api/videos/1.mp4", "/api/close-up.jpg", "/api/log"
WRITES = {path: {} for path in ("/api/incidents/1/verdict", "/api/incidents/1/export", "/api/quiets", "/api/undo-all")}


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(users_module, "HASHER", PasswordHasher(1, 8, 1))
    monkeypatch.setattr(auth, "RELOAD_EVERY_S", 0.02)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with console(f"mqtt://127.0.0.1:{free_port()}", tmp_path_factory.mktemp("console")) as url:
        yield url


@pytest.fixture
def users(tmp_path):
    (path := tmp_path / "users").write_bytes(b"\xef\xbb\xbf# the shifts\r\n\r\n night : pass: word \r\n")
    return path


def statuses(url, **headers):
    return {fetch(url + path, WRITES.get(path), **headers).status for path in (*READS, *WRITES)}


@contextmanager
def serving(users, folder):
    """Yields the address of an app that has only the logins, and `/name` for the operator's name."""
    logins, app, loop = auth.Auth(users, folder), web.Application(), asyncio.new_event_loop()

    async def name(request):
        return web.json_response(logins.operator(request))

    app.router.add_get("/name", name)
    logins.install(app)
    server, thread = Server(app), threading.Thread(target=loop.run_forever)
    loop.run_until_complete(server.start_server())
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        asyncio.run_coroutine_threadsafe(server.close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def log_in(url, **changes):
    return fetch(f"{url}/login", LOGIN | changes).headers["Set-Cookie"].partition(";")[0]


def operator(url, cookie):
    response = fetch(f"{url}/name", Cookie=cookie)
    return None if response.status == 401 else json.load(response)


def add_user(name, users, password):
    return subprocess.run([COMMAND, "add-user", name, "--users", users], input=password, capture_output=True)


def refusing(code):
    return Mock(side_effect=OSError(code, os.strerror(code)))


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.rebound.example"},
    ],
    ids=str,
)
def test_another_sites_page_can_neither_read_nor_post(url, headers):
    assert statuses(url, **headers) == {403}


def test_the_page_may_be_linked_to_but_not_framed_or_posted_to_by_a_form(url):
    response = fetch(url, Sec_Fetch_Site="cross-site")
    assert response.status == 200
    assert {"default-src 'self'", "frame-ancestors 'none'"} <= {
        *response.headers["Content-Security-Policy"].split("; ")
    }
    assert fetch(f"{url}/api/acknowledge-all", {"up_to": 1}, Content_Type="text/plain").status == 415


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "centre.example"])
def test_beyond_loopback_it_demands_a_login_and_encryption(host, users):
    with pytest.raises(InputError, match="--users"):
        ServerOptions(host, allow_http=True)
    with pytest.raises(InputError, match="--https-cert"):
        ServerOptions(host, users=users)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no user"),
        ("night", "line 1: write name:password"),
        ("night:short", "line 1: write name:password"),
        (":long enough", "line 1: write name:password"),
        ("a:long enough\na:long enough", "line 2: write name:password"),
        ("a:$argon2id$v=19$m=65536,t=3", "line 1: the hash is damaged"),
    ],
)
def test_a_bad_file_of_users_is_refused_and_left_as_it_is(users, text, cause):
    users.write_text(text)
    with pytest.raises(InputError, match=cause):
        load_users(users)
    assert users.read_text() == text


def test_plain_passwords_are_hashed_in_place(users, tmp_path):
    (link := tmp_path / "link").symlink_to(users)
    users.chmod(0o664)
    owner = (12, 34) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(users, *owner)
    hashes = load_users(link)
    assert is_password("pass: word", hashes["night"])
    assert users.read_text() == f"# the shifts\n\nnight:{hashes['night']}\n"
    stat = users.stat()
    assert (stat.st_mode & 0o777, stat.st_uid, stat.st_gid) == (0o640, *owner)
    assert (sorted(tmp_path.iterdir()), link.is_symlink()) == ([link, users], True)
    assert (load_users(link), users.stat().st_ino) == (hashes, stat.st_ino)


def test_a_read_only_file_works_across_a_restart(users, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(users_module, "replacing", refusing(errno.EROFS))
    token = Logins(users, tmp_path / "store").log_in(**LOGIN)
    assert Logins(users, tmp_path / "store").operator(token) == "night"
    assert "keeps its plain passwords" in caplog.text
    users.write_text("night:another password")
    assert Logins(users, tmp_path / "store").operator(token) is None


@given(st.text(max_size=8), st.text(min_size=8, max_size=20))
def test_a_user_is_refused_or_stored_exactly(tmp_path, name, password):
    (path := tmp_path / "users").write_text("night:pass: word")
    try:
        set_password(path, name.strip(), password)
    except InputError:
        assert path.read_text() == "night:pass: word"
    else:
        hashes = load_users(path)
        assert (set(hashes), is_password(password, hashes[name.strip()])) == ({"night", name.strip()}, True)


def test_users_who_are_added_at_once_are_all_kept(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: set_password(tmp_path / "users", name, "long enough"), "abcdefgh"))
    assert set(load_users(tmp_path / "users")) == set("abcdefgh")


def test_add_user_reads_a_pipe_and_changes_a_password(tmp_path):
    path = tmp_path / "users"
    assert add_user("Zoë", path, b"first password\n").returncode == 0
    assert add_user("Zoë", path, "\ufeffsecond pässword\r\n".encode()).returncode == 0
    refused = add_user("Zoë", path, b"two lines\nof password\n")
    assert (refused.returncode, b"one line of 8" in refused.stderr) == (2, True)
    [hashed] = load_users(path).values()
    assert is_password("second pässword", hashed)
    assert hashed.startswith(f"$argon2id$v=19$m={profiles.RFC_9106_LOW_MEMORY.memory_cost},")
    assert path.stat().st_mode & 0o777 == 0o600


def test_add_user_asks_twice_at_a_terminal_and_shows_nothing(tmp_path):
    keyboard, terminal = pty.openpty()
    command = COMMAND, "add-user", "night", "--users", tmp_path / "users"
    shown = b""
    process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True)
    try:
        for prompts, typed in enumerate((b"mistyped it", b"pass word", b"pass word", b"pass word"), 1):
            while shown.count(b"Password:") + shown.count(b"confirmation:") < prompts:
                shown += os.read(keyboard, 1000)
            wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO)  # what is typed before is dropped
            os.write(keyboard, typed + b"\n")
        assert (process.wait(60), b"pass word" in shown) == (0, False)
    finally:
        process.kill()
        os.close(keyboard)
        os.close(terminal)
    assert is_password("pass word", load_users(tmp_path / "users")["night"])


def test_the_console_demands_a_login_over_https(broker, tmp_path, users):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=console"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=cert)
    with console(broker.url, tmp_path, users=users, certificate=cert, key=key) as url:
        assert statuses(url, context=trust) == {401}
        cookie, *flags = fetch(f"{url}/login", LOGIN, trust).headers["Set-Cookie"].split("; ")
        assert {"HttpOnly", "Secure", "SameSite=Strict"} <= set(flags)
        assert statuses(url, context=trust, Cookie=f"{cookie}é") == {401}
        assert json.load(fetch(f"{url}/api/operator", None, trust, Cookie=cookie)) == "night"


def test_a_login_outlives_a_restart_but_not_logging_out(users, tmp_path):
    with serving(users, tmp_path) as url:
        kept, ended = log_in(url), log_in(url)
        assert fetch(f"{url}/logout", {}, Cookie=ended).status == 204
        assert (operator(url, kept), operator(url, ended)) == ("night", None)
    with serving(users, tmp_path) as url:
        assert (operator(url, kept), operator(url, ended)) == ("night", None)
        store = tmp_path / "logins.json"
        stored = json.loads(store.read_text())
        assert (stored["format_version"], store.stat().st_mode & 0o777) == (1, 0o600)
        assert [operator(url, f"{auth.COOKIE}={key}") for key in stored["logins"]] == [None]
        assert kept.partition("=")[2] not in store.read_text()


def test_a_changed_file_takes_effect_at_once(users, tmp_path):
    with serving(users, tmp_path) as url:
        for name in ("day", "guest"):
            set_password(users, name, LOGIN["password"])
        night, day, guest = (log_in(url, name=name) for name in ("night", "day", "guest"))
        set_password(users, "day", "another password")
        wait_until(lambda: operator(url, day) is None)
        before = users.read_text()
        for text, is_guest in ((before.partition("guest:")[0] + "a slip\n", False), (before, True)):
            (edited := tmp_path / "edited").write_text(text)
            edited.replace(users)
            wait_until(lambda: operator(url, guest) is None)
            assert fetch(f"{url}/login", LOGIN | {"name": "guest"}).status == (204 if is_guest else 401)
        assert (operator(url, night), operator(url, guest)) == ("night", None)


def test_a_missing_file_changes_nothing_and_an_empty_one_lets_nobody_in(users, tmp_path, caplog):
    with serving(users, tmp_path) as url:
        cookie = log_in(url)
        users.unlink()
        assert operator(url, log_in(url)) == operator(url, cookie) == "night"
        assert caplog.text.count("the users stay as they were") == 1
        users.touch()
        wait_until(lambda: operator(url, cookie) is None)
        assert operator(url, "") is None


def test_tries_sent_together_keep_the_limit_and_do_not_hold_up_the_page(users, tmp_path, monkeypatch):
    release = threading.Event()
    with serving(users, tmp_path) as url, ThreadPoolExecutor(15) as pool:
        cookie = log_in(url)
        check = Mock(side_effect=lambda *arguments: release.wait(30) and is_password(*arguments))
        monkeypatch.setattr(users_module, "is_password", check)
        guesses = [{"name": name, "password": "a guess"} for name in ("night", "nobody", "") * 5]
        tries = [pool.submit(fetch, f"{url}/login", guess) for guess in guesses]
        wait_until(lambda: sum(attempt.done() for attempt in tries) == 5)
        assert operator(url, cookie) == "night"
        release.set()
        answers = sorted((attempt.result().status, attempt.result().read()) for attempt in tries)
        assert [status for status, _ in answers] == [401] * 10 + [429] * 5
        assert (len(set(answers)), check.call_count) == (2, 10)  # an unknown name is checked and answered alike
        assert fetch(f"{url}/login", LOGIN).status == 429
        monkeypatch.setattr(auth, "FAILURE_WINDOW_S", 0)
        assert fetch(f"{url}/login", LOGIN).status == 204


def test_logins_are_bounded_in_number_and_in_time(users, tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "MAX_LOGINS_PER_USER", 2)
    set_password(users, "day", LOGIN["password"])
    store = Logins(users, tmp_path / "store")
    tokens = [store.log_in(name, LOGIN["password"]) for name in ("day", "night", "night", "night")]
    assert list(map(store.operator, tokens)) == ["day", None, "night", "night"]
    later_s = logins.time.time() + logins.LOGIN_LIFETIME_S
    monkeypatch.setattr(logins, "time", Mock(time=lambda: later_s))
    assert set(map(store.operator, tokens)) == {None}


def test_a_full_disk_neither_stops_a_login_nor_brings_one_back(users, tmp_path, monkeypatch):
    store = Logins(users, tmp_path / "store")
    token = store.log_in(**LOGIN)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", refusing(errno.ENOSPC))
        store.log_out(token)
        assert store.operator(store.log_in(**LOGIN)) == "night"
    assert Logins(users, tmp_path / "store").operator(token) is None


@pytest.mark.parametrize("text", ["{", '{"format_version": 2, "logins": {}}'])
def test_a_store_that_cannot_be_used_costs_only_the_logins(users, tmp_path, caplog, text):
    (tmp_path / "store").write_text(text)
    store = Logins(users, tmp_path / "store")
    assert (store.operator(store.log_in(**LOGIN)), "log in again" in caplog.text) == ("night", True)
