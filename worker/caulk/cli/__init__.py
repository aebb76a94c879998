"""Parse arguments and print. A command imports what it needs when it runs, so that help is quick."""

from typing import Any

import click

from caulk.app import APP
from caulk.cli import processes
from caulk.errors import CaulkError
from caulk.runtime import collector
from caulk.terminal.commands import of_query
from caulk.terminal.options import shared


class _Root(click.Group):
    """Tells a fault in one line, and lists the commands in the order in which they were added."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CaulkError as error:
            from caulk.telemetry import without_passwords
            from caulk.terminal.printing import note

            note(f"caulk: {without_passwords(str(error))}")
            ctx.exit(error.exit_code)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "obj": APP})
@click.version_option(package_name="caulk")
@shared
def caulk() -> None:
    """Store the outputs of Argo and Kubeflow Pipelines tasks, and resubmit GPU pods that failed to start.

    \b
    Examples:
      caulk run                      observe the cluster of the current kubeconfig
      caulk actions --summary        see what it would have rescued
      caulk run --act resubmit       let it act
      caulk outputs my-workflow      read a workflow's outputs
      kubectl get pod P -o json | caulk explain -f -
    """


for _command in (processes.run, processes.watch, processes.work, processes.serve, processes.webhook):
    caulk.add_command(_command)
for _feature in APP.features:
    for _command in (*(of_query(q, q.command) for q in _feature.queries if q.command), *_feature.commands):
        caulk.add_command(_command)


def main() -> None:
    collector.relax()
    caulk(prog_name="caulk")
