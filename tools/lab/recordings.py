"""Watch events recorded from real Argo controllers and a real kubelet: {"at", "type", "object"} each."""

import gzip
import json
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "tests" / "recordings"
NAMES = sorted(file.name.removesuffix(".jsonl.gz") for file in FOLDER.glob("*.jsonl.gz"))


def path(name):
    return FOLDER / f"{name}.jsonl.gz"


def load(name):
    with gzip.open(path(name)) as lines:
        return [json.loads(line) for line in lines]
