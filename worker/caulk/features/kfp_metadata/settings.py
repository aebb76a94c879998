"""Where ML Metadata is."""

from typing import Annotated

from caulk.config.fields import matching
from caulk.config.settings import Settings

_HostAndPort = Annotated[
    str, matching(r"(\[[\da-f:]+\]|[\w.-]+):\d{1,5}", "HOST:PORT, such as metadata-grpc-service.kubeflow:8080")
]


class MetadataStoreSettings(Settings, frozen=True):
    kfp_metadata_address: _HostAndPort | None = None
    """ML Metadata's gRPC server, such as `metadata-grpc-service.kubeflow:8080`, for the outputs of KFP v2's tasks."""
    kfp_metadata_tls: bool = False
    """Whether it speaks TLS."""
    kfp_metadata_ca_file: str | None = None
    """The certificate that signed its own, if that is private. It implies TLS."""
