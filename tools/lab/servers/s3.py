"""A real S3 server on loopback: SeaweedFS, as KFP ships it."""

import json
import os
import secrets
from pathlib import Path

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tools.lab import binaries
from tools.lab.servers.daemon import Daemon, free_port

BUCKET = "mlpipeline"


class Seaweed(Daemon):
    def __init__(self):
        super().__init__()
        self.endpoint = f"127.0.0.1:{self.port}"
        self._ports = {"s3": self.port} | {part: free_port() for part in ("master", "volume", "filer")}
        self._grpc_ports = {part: free_port() for part in self._ports}
        keys = {"accessKey": secrets.token_hex(8), "secretKey": secrets.token_hex(16)}
        for name, key in keys.items():
            (self.folder / name).write_text(key + "\n")
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.popen_options = {
            "env": {"HOME": str(self.folder), "PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}
        }
        self.client = botocore.session.get_session().create_client(
            "s3",
            endpoint_url=f"http://{self.endpoint}",
            region_name="us-east-1",
            aws_access_key_id=keys["accessKey"],
            aws_secret_access_key=keys["secretKey"],
            config=Config(retries={"max_attempts": 0}, s3={"addressing_style": "path"}, proxies={}),
        )

    def command(self):
        return [
            binaries.find("weed"),
            "server",
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", f"-dir={self.folder}"),
            *(f"-{part}.port={port}" for part, port in self._ports.items()),
            *(f"-{part}.port.grpc={port}" for part, port in self._grpc_ports.items()),
            *("-s3", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.peers=none"),
            # Each bucket takes seven volumes at once, and a disk that is nearly full would make them read-only.
            *("-volume.max=100", "-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"),
        ]

    def answers(self):
        """It listens before it can store anything."""
        try:
            if not self.client.list_buckets().get("Buckets"):
                self.client.create_bucket(Bucket=BUCKET)
            self.put("probe", b"probe" * 1000)
            return self.client.get_object(Bucket=BUCKET, Key="probe")["Body"].read() == b"probe" * 1000
        except (BotoCoreError, ClientError):
            return False

    def stop(self):
        super().stop()
        for part, port in self._grpc_ports.items():  # no flag moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def put(self, key, body):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=body)

    def store(self, **more):
        """An entry of caulk's `s3_stores`."""
        files = {"access_key_file": str(self.folder / "accessKey"), "secret_key_file": str(self.folder / "secretKey")}
        return {"url": f"http://{self.endpoint}", "buckets": [BUCKET], **files, **more}
