"""Signs that a store is the one that a service uses."""

from sqlalchemy import Connection, func, select

from caulk.store.schema import cursors, workflows


def last_served(connection: Connection) -> float | None:
    """Only a service's intake moves the cursors; an import does not."""
    last: float | None = connection.scalar(select(func.max(cursors.c.at)))
    return last


def has_namespace(connection: Connection, namespace: str) -> bool:
    return connection.scalar(select(workflows.c.uid).where(workflows.c.namespace == namespace).limit(1)) is not None


def namespaces(connection: Connection) -> list[str]:
    return list(connection.scalars(select(workflows.c.namespace).distinct()))
