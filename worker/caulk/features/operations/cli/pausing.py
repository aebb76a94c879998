"""`pause` and `resume`."""

import click

from caulk.terminal import invocation, options, printing

_rule = click.option("--rule", metavar="RULE", default="all", type=str.lower, help="Only this rule.")


def _scopes(rule: str) -> list[tuple[str, str]]:
    rules = invocation.app().rules
    if rule not in (*rules, "all"):
        raise click.BadParameter(f"choose from {', '.join(rules)}", param_hint="--rule")
    # Only -n narrows a pause: the namespaces that the service covers are no reason to.
    namespaces = invocation.settings().namespaces if "namespaces" in invocation.flags() else ("",)
    if not namespaces:
        raise click.BadParameter("give a name, or leave it out for all namespaces", param_hint="-n")
    return [("" if rule == "all" else rule, namespace) for namespace in namespaces]


@click.command()
@click.option("--reason", default="", help="Why, for whoever finds it paused.")
@_rule
@options.namespaces
@options.store
def pause(reason: str, rule: str) -> None:
    """Stop caulk from changing the cluster, at once. It keeps recording.

    It needs only the service's database. Pausing again adds to the reason, and keeps who paused first.

    \b
    Examples:
      caulk pause --reason "driver upgrade"
      caulk pause --rule resubmit -n team-a
    """
    from caulk.domain import times
    from caulk.features.operations import doubts
    from caulk.store import ledger, pauses

    scopes, database = _scopes(rule), invocation.wiring().database
    new = [pauses.Pause(*scope, invocation.whoami(), reason, database.clock.now()) for scope in scopes]
    with database.write(ledger.LOCK) as connection:
        earlier = pauses.add(connection, new)
    for each in new:
        printing.note(f"Paused {each.scope}, for the service that uses {doubts.name(database)}.")
    for each in earlier:
        printing.note(f"It was paused already. At {times.to_text(each.at)}, {each}.")
    for doubt in doubts.about(database, [each.namespace for each in new if each.namespace]):
        printing.note(f"Warning: {doubt}")


@click.command()
@click.option("--all", "everything", is_flag=True, help="Lift every pause.")
@_rule
@options.namespaces
@options.store
def resume(everything: bool, rule: str) -> None:
    """Lift the pause that was set with the same flags.

    \b
    Examples:
      caulk resume
      caulk resume --rule resubmit -n team-a
      caulk resume --all
    """
    from caulk.features.operations import doubts
    from caulk.store import pauses

    scopes = _scopes(rule)
    database = invocation.wiring().database
    with database.write() as connection:
        found = pauses.every(connection)
        lifted = [each for each in found if everything or (each.rule, each.namespace) in scopes]
        pauses.remove(connection, lifted)
    store = doubts.name(database)
    if not lifted:
        printing.note(f"No pause in {store} was set with these flags." if found else f"Nothing was paused in {store}.")
    for each in found:
        if each in lifted:
            printing.note(f"Resumed {each.scope}, for the service that uses {store}. Lifted: {each}.")
        else:
            printing.note(f"Still in force: {each}. --all lifts it.")
    for doubt in doubts.about(database):
        printing.note(f"Warning: {doubt}")
