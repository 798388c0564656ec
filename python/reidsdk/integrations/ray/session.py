"""A connection to Ray: the caller's own, a given cluster, or a private one on this machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import ray

from reidsdk.errors import DeviceError, InputError


@contextmanager
def ray_session(address: str | None) -> Iterator[bool]:
    """Connects for the length of the block, unless the caller has. Yields whether Ray is ours.

    `address` defaults to RAY_ADDRESS, which Ray's job server sets.
    """
    if ray.is_initialized():
        if address is not None:
            raise InputError(
                f"address is {address!r}, but this process is already connected to Ray; leave "
                "address out, or call ray.shutdown() first"
            )
        yield False
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith("ray://"):
        raise InputError(
            f"address is {address!r}, and Ray Data does not run over Ray Client; submit this "
            "program as a Ray job, or run it on a node with address='auto'"
        )
    with ExitStack() as stack:
        if address == "local":
            _keep_private(stack)
        stack.callback(ray.shutdown)
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.WARNING)
        except ConnectionError as error:
            raise DeviceError(f"no Ray cluster answers at {address!r}: {error}") from error
        yield address == "local"


def _keep_private(stack: ExitStack) -> None:
    """Holds a new local Ray to loopback, until `stack` closes.

    Ray has no public switch for either of these. It swaps a loopback address for the machine's
    own unless clusters are turned off. And with the dashboard and usage reports both off, it still
    starts the dashboard's process, which asks three clouds' metadata services where it runs.
    """
    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    stack.enter_context(mock.patch.dict(os.environ, switches))
    try:
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
    except AttributeError as error:
        raise DeviceError(
            f"Ray {ray.__version__} cannot be held to this machine ({error}); start it yourself "
            "and give its address"
        ) from error
