"""Real Redis, PostgreSQL, PgBouncer and MySQL servers on loopback."""

import os
import pwd
import secrets
import signal
import subprocess

import psycopg
import pymysql
import redis

from tools.lab import binaries, pgbouncer
from tools.lab.servers.daemon import Daemon


class Redis(Daemon):
    """Redis with an append-only file. `extra_args` are options, such as "--maxmemory", "8mb"."""

    def __init__(self, *extra_args):
        super().__init__()
        self.extra_args = [str(argument) for argument in extra_args]
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def client(self, **options):
        return redis.Redis.from_url(self.url, **options)

    def command(self):
        return [
            binaries.find("redis-server"),
            *("--bind", "127.0.0.1", "--port", str(self.port)),
            *("--appendonly", "yes", "--save", ""),
            *self.extra_args,
        ]

    def answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.AuthenticationError:
            return True
        except (redis.ConnectionError, redis.TimeoutError):
            return False


class _Unprivileged(Daemon):
    def __init__(self):
        root = os.geteuid() == 0
        # The server refuses root, and `nobody` may not be able to enter root's TMPDIR.
        super().__init__(parent="/tmp" if root else None)
        if root:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.popen_options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres(_Unprivileged):
    # A crash as far as clients and data can tell. SIGKILL would leave backends and shared memory behind.
    kill_signal = signal.SIGQUIT

    def __init__(self):
        super().__init__()
        self.password = secrets.token_hex(8)

    def url(self, database="postgres"):
        return f"postgresql://caulk:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self, like="template1"):
        """Make a UTF8 database and return its URL. It is empty, or a copy of the one whose URL is `like`."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return self.url(name)

    def start(self):
        if not (self.folder / "data").exists():
            self._initialise()
        return super().start()

    def _initialise(self):
        password = self.folder / "password"
        password.write_text(self.password)
        password.chmod(0o644)
        initdb = binaries.find("initdb")
        options = "--pgdata=data --username=caulk --pwfile=password --auth=password --encoding=UTF8 --locale=C"
        try:
            done = subprocess.run(
                [initdb, *options.split(), "--no-sync"],
                cwd=self.folder,
                capture_output=True,
                text=True,
                **self.popen_options,
            )
        except PermissionError as error:
            raise binaries.UnavailableError(
                f"PostgreSQL refuses root, and `nobody` may not run {initdb}. "
                "Point DEV_CACHE or PATH at a folder that every user can read."
            ) from error
        if done.returncode:
            raise RuntimeError(f"initdb exited with {done.returncode}:\n{done.stderr}")

    def command(self):
        return [
            binaries.find("postgres"),
            *("-D", "data", "-h", "127.0.0.1", "-p", str(self.port)),
            *("-c", "unix_socket_directories=", "-c", "fsync=off"),
        ]

    def answers(self):
        return _accepts(self.url())


class PgBouncer(_Unprivileged):
    """In transaction mode, with `sessions` on the server for each database, which it hands out in turn."""

    def __init__(self, postgres, sessions):
        super().__init__()
        self._postgres = postgres
        self.popen_options["env"] = pgbouncer.environment()
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "plain",
            "auth_file": "users.txt",
            "pool_mode": "transaction",
            "default_pool_size": sessions,
            "server_round_robin": 1,
            "server_login_retry": 1,
        }
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in settings.items())
        for name, text in (("pgbouncer.ini", "\n".join(lines)), ("users.txt", f'"caulk" "{postgres.password}"')):
            (self.folder / name).write_text(text + "\n")
            (self.folder / name).chmod(0o644)

    def create_database(self):
        return self._pooled(self._postgres.create_database())

    def _pooled(self, url):
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def command(self):
        return [pgbouncer.find(), "pgbouncer.ini"]

    def answers(self):
        return _accepts(self._pooled(self._postgres.url()))


def _accepts(url):
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


class Mysql(Daemon):
    """`extra_args` are options, such as "--performance-schema=ON"."""

    def __init__(self, *extra_args):
        super().__init__()
        self.extra_args = extra_args
        self.password = secrets.token_hex(8)

    def url(self, database, user="root"):
        return f"mysql://{user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        login = {"user": "root", "password": self.password, "database": database}
        return pymysql.connect(host="127.0.0.1", port=self.port, autocommit=True, **login)

    def start(self):
        if not (self.folder / "data").exists():
            self._initialise()
        return super().start()

    def _initialise(self):
        script = self.folder / "init.sql"
        script.write_text(f"ALTER USER root@localhost IDENTIFIED BY '{self.password}';\n")
        done = subprocess.run(
            [*self._program(), "--initialize-insecure", f"--init-file={script}"], capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"mysqld --initialize-insecure exited with {done.returncode}:\n{done.stderr}")

    def _program(self):
        return [
            binaries.find("mysqld"),
            "--no-defaults",
            *(["--user=root"] if os.geteuid() == 0 else []),
            f"--datadir={self.folder / 'data'}",
            *("--skip-log-bin", "--performance-schema=OFF", "--innodb-redo-log-capacity=32M"),
            *("--innodb-flush-method=nosync", "--innodb-doublewrite=OFF", "--innodb-use-native-aio=OFF"),
        ]

    def command(self):
        # The socket's path is relative, since a long TMPDIR would exceed the limit on its length.
        network = ("--bind-address=127.0.0.1", f"--port={self.port}", "--mysqlx=OFF", "--socket=mysql.sock")
        return [*self._program(), *network, "--secure-file-priv=NULL", *self.extra_args]

    def answers(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True
