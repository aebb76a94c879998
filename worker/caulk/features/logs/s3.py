"""Objects in the S3-compatible stores that the operator has named."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from caulk.clients.downloads import CHUNK, Download
from caulk.errors import CaulkError
from caulk.features.logs.logic.archives import S3Object, S3Store
from caulk.features.logs.logic.targets import NoLogError


class S3:
    def __init__(self) -> None:
        self._clients: dict[tuple[str | None, ...], Any] = {}
        self._lock = threading.Lock()

    def open(self, wanted: S3Object, last_bytes: int | None = None) -> Download:
        part = {"Range": f"bytes=-{last_bytes}"} if last_bytes else {}
        try:
            body = self._client(wanted.store).get_object(Bucket=wanted.bucket, Key=wanted.key, **part)["Body"]
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "InvalidRange":  # the object is empty
                return Download(())
            gone = code in ("NoSuchKey", "NoSuchBucket", "404")
            raise NoLogError(
                "its archive has been deleted" if gone else f"the archive's store answered {code}"
            ) from error
        except (BotoCoreError, OSError, ValueError) as error:
            raise NoLogError(f"the archive's store cannot be read ({type(error).__name__})") from error

        def chunks() -> Iterator[bytes]:
            try:
                yield from body.iter_chunks(CHUNK)
            except (BotoCoreError, OSError) as error:
                raise CaulkError(f"the log broke off: {type(error).__name__}. Try again.") from error
            finally:
                body.close()

        return Download(chunks(), body.close)

    def _client(self, store: S3Store) -> Any:
        """Key files are read each time, since Secrets rotate. Without them, AWS's usual credentials apply."""
        access, secret = (
            Path(f).read_text().strip() if f else None for f in (store.access_key_file, store.secret_key_file)
        )
        with self._lock:
            if (key := (store.url, store.region, store.ca_file, access, secret)) not in self._clients:
                self._clients[key] = botocore.session.get_session().create_client(
                    "s3",
                    endpoint_url=store.url,
                    region_name=store.region,
                    aws_access_key_id=access,
                    aws_secret_access_key=secret,
                    verify=store.ca_file,
                    config=Config(
                        connect_timeout=3, read_timeout=30, retries={"max_attempts": 1}, s3={"addressing_style": "path"}
                    ),
                )
            return self._clients[key]
