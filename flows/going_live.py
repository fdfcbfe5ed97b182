"""Deploying the runs that want it. A product goes live on all of its boards or on none."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from itertools import groupby

from edgeship import interrupts
from edgeship.errors import UserError
from edgeship.flows import approval
from edgeship.pipeline.run import Run, attempting_together
from edgeship.pipeline.store import Store
from edgeship.report.terminal import printable
from edgeship.results.device import Deployment
from edgeship.stages import deploy

log = logging.getLogger(__name__)

TURN = "going-live"  # a lock: two runs that switched side by side could leave each board with another one's release
Release = list[Run]  # the runs that go to a device together
Deployer = Callable[[Release, Store, bool], None]  # as `deploy.deploy`, with retries


def go_live(runs: list[Run], store: Store, deployer: Deployer) -> None:
    """One release at a time, so that they do not disturb each other's latency."""

    def approve(release: Release) -> None:
        first, models = release[0], ", ".join(run.name for run in release)
        if not first.trial:
            approval.require(first.config.device, f"{models} for {first.config.target.name}", store.project)

    def hold(release: Release) -> None:
        deployer(release, store, True)

    def switch(release: Release) -> None:
        begun.append((release, release[0].devices))
        deployer(release, store, False)

    begun: list[tuple[Release, list[Deployment]]] = []  # each with its hosts as they were before its switch
    if not runs or runs[0].board is None:
        for run in filter(deploy.wanted, runs):
            if _all(approve, [[run]]):
                _all(switch, [[run]])
        return
    boards = [list(of_board) for _, of_board in groupby(runs, lambda run: run.board)]
    releases = [release for release in boards if all(map(deploy.wanted, release))]
    if not releases or any(run.error for run in runs):
        return
    hosts = sum(len(release[0].config.device.addresses()) or 1 for release in releases)
    with ExitStack() as turn:
        turn.enter_context(store.lock(TURN))
        if hosts > 1 and not runs[0].trial and not _all(hold, releases):
            return
        if any(release[0].config.device.approval for release in releases):
            turn.close()  # a person may take a day
            if not _all(approve, releases):
                return
            turn.enter_context(store.lock(TURN))
        else:
            releases = [release for release in releases if not deploy.is_live(release)]
        turn.enter_context(interrupts.also_when_terminated())
        switched = False
        try:
            switched = _all(switch, releases)
        finally:
            if not switched:
                _take_back(begun, store)


def _all(step: Callable[[Release], None], releases: list[Release]) -> bool:
    """Take each release through the step, until one fails. A board that is merely offline says nothing against any."""
    for release in releases:
        interrupts.raise_if_received()
        with attempting_together(release, "deploy"):
            step(release)
        if (error := release[0].error) and not isinstance(error, deploy.OnlyOffline):
            return False
    return True


def _take_back(begun: list[tuple[Release, list[Deployment]]], store: Store) -> None:
    """Return the boards that have switched, and say so in the errors."""
    undone = [(release[0].board, host) for release, held in begun for host in deploy.undo(release, store, held)]
    sentences = []
    if back := [f"{host['host']} ({board})" for board, host in undone if host["ok"]]:
        sentences.append(f"The switch was taken back on {', '.join(back)}.")
    for board, host in undone:
        if not host["ok"]:
            sentences.append(f"{host['host']} ({board}) could not be taken back: {host['error']}")
    failed = [run for release, _ in begun for run in release if run.error]
    for run in failed if sentences else []:
        assert run.error is not None
        run.error = UserError(run.error.cause, " ".join([*sentences, "Mend that, and run it again."]))
    if sentences and not failed:  # it was interrupted
        log.warning("%s", printable(" ".join(sentences)))
