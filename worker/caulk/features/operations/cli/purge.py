"""`purge`."""

import click

from caulk.terminal import invocation, options, printing


@click.command()
@click.argument("workflow", required=False)
@options.yes
@options.namespaces
@options.store
def purge(workflow: str | None, yes: bool) -> None:
    """Erase all that caulk holds of a workflow or, with only -n, of a namespace.

    That is its events, rows, ledger, cache entries and dead letters. It cannot be undone, and changes nothing in
    the cluster: what still exists there is stored again at its next event or list.

    \b
    Examples:
      caulk purge train-x7k2p --yes
      caulk purge -n team-a --yes
    """
    from caulk.features.operations import retention
    from caulk.store import pruning, runs

    reader = invocation.reader()
    if not workflow and (workflow is not None or "namespaces" not in invocation.flags() or not reader.namespaces):
        raise click.UsageError("name a WORKFLOW, or a namespace with -n.")
    database = reader.database
    targets: dict[str | None, list[str]]
    if workflow is None:
        targets = {namespace: list(pruning.workflows_in(database, namespace)) for namespace in reader.namespaces}
        what = ", ".join(
            f"namespace {namespace} ({printing.counted(len(uids), 'workflow')})" for namespace, uids in targets.items()
        )
    else:
        targets = {None: [uid := reader.uid_of(workflow)]}
        with database.read() as connection:
            named = runs.newest(connection, reader.namespaces, None, named=workflow)
        what = f"workflow {named[0].namespace}/{named[0].name} ({uid})" if named else f"workflow {uid}"
        if len(named) > 1:
            printing.note(
                f"This is the newest of {len(named)} that match. `caulk workflows -o wide` gives the others' UIDs."
            )
    if not yes:
        printing.note(f"This would erase {what} for good. Nothing was changed; add --yes.")
        return
    with printing.progress("Erasing", sum(map(len, targets.values()))) as advance:
        for namespace, uids in targets.items():
            retention.purge(database, uids, namespace, advance)
    printing.note(f"Erased {what}.")
