"""The list of commands. Each imports the library only when it runs."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from assay import __version__
from assay.cli import drift, gate, inside, mending, reports, results, scans
from assay.cli.certify import distribution, domain, graph, trees
from assay.cli.judge import calibrate, fit, rank, stress
from assay.cli.judge.explain import explain as explain_judge
from assay.cli.options import with_ray_value
from assay.cli.privacy import budget, canaries, counts, membership, usage

_ORDER = "audit explain repair compare watch profile train scan judge certify privacy report list"


class _Commands(TyperGroup):
    """The main job comes first, and without boxes the list fits a screen of 24 lines."""

    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=_ORDER.split().index)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        summary, statuses = (self.help or "").split("\n\n")
        lines = [f"  {x:<9}{self.commands[x].help}" for x in self.list_commands(ctx)]
        usage = "Usage: assay COMMAND [--help], or assay --version"
        formatter.write("\n".join([summary, "", usage, "", *lines, "", statuses]))


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
app.command()(gate.audit)
explain = typer.Typer(
    no_args_is_help=True, help="Find the cause of a failed check, or look inside a model."
)
explain.command("data")(mending.explain_data)
explain.command("layers")(mending.explain_layers)
explain.command("drift")(drift.drift)
explain.command()(inside.heads)
explain.command()(inside.features)
explain.command()(inside.scale)
explain.command()(inside.relations)
explain.command()(inside.gap)
app.add_typer(explain, name="explain")
app.command()(mending.repair)
app.command()(mending.train)
app.command()(results.compare)
app.command()(results.watch)
app.command()(gate.profile)
scan = typer.Typer(no_args_is_help=True, help="Look in one model for what should not be there.")
scan.command("trigger")(scans.trigger)
scan.command()(scans.inputs)
scan.command()(scans.watermark)
scan.command()(scans.phrases)
scan.command()(scans.margin)
scan.command()(scans.purifier)
app.add_typer(scan, name="scan")
judge = typer.Typer(no_args_is_help=True, help="Find out whether a judge can be trusted.")
judge.command()(rank.rank)
judge.command()(calibrate.calibrate)
judge.command()(stress.stress)
judge.command()(explain_judge)
judge.command()(fit.fit)
app.add_typer(judge, name="judge")
certify = typer.Typer(no_args_is_help=True, help="Prove a property, or refute it with a witness.")
certify.command()(trees.trees)
certify.command()(graph.graph)
certify.command()(domain.domain)
certify.command()(distribution.distribution)
app.add_typer(certify, name="certify")
privacy = typer.Typer(no_args_is_help=True, help="Measure what a model leaks, and limit it.")
privacy.command()(usage.usage)
privacy.command()(membership.membership)
privacy.command()(canaries.canaries)
privacy.command()(budget.budget)
privacy.command()(counts.counts)
app.add_typer(privacy, name="privacy")
app.command()(reports.report)
app.command("list")(reports.catalogue)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"assay {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Tell whether a changed model is worse, with a statistical guarantee.

    Exit status: 0 pass or done, 1 fail, 2 bad input, 3 undecided, 4 broken run.
    """


def main() -> None:
    app(with_ray_value(sys.argv[1:]), prog_name="assay")
