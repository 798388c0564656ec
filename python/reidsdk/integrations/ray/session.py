"""A connection to Ray: the caller's own, a given cluster, or a private one on this machine."""

import logging
import os
import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import ray

from reidsdk.errors import DeviceError, InputError

# Ray has no public switch for these. Each row is a name to replace, its new value, and the function
# of Ray's that must still use that name for the patch to work.
_PATCHES: list[tuple[str, object, str]] = [
    # Unless clusters are turned off, Ray swaps a loopback address for the machine's own.
    ("ray_constants.ENABLE_RAY_CLUSTER", False, "services.get_node_ip_address"),
    # Even with the dashboard off, its process starts and asks three clouds' metadata services.
    ("node.Node.start_api_server", lambda *_, **__: None, "node.Node.start_head_processes"),
    # A machine with a TPU asks Google's.
    (
        "accelerators.tpu._get_tpu_metadata",
        lambda *_, **__: None,
        "accelerators.tpu.TPUAcceleratorManager.get_current_node_tpu_pod_type",
    ),
]


@contextmanager
def ray_session(address: str | None) -> Iterator[bool]:
    """Connects for the length of the block, unless the caller has. Yields whether Ray is ours."""
    if ray.is_initialized():
        if address is not None:
            raise InputError(
                f"address is {address!r}, but this process is already connected to Ray; leave "
                "address out, or call ray.shutdown() first"
            )
        yield False
        return
    if not address or address == "auto":  # As in ray.init. Ray's job server sets the variable.
        address = os.environ.get("RAY_ADDRESS") or address or "local"
    if "://" in address:
        raise InputError(
            f"Ray's address (address= or RAY_ADDRESS) is {address!r}, and Ray Data does not run "
            "over Ray Client or the job server; submit this program as a Ray job, or run it on a "
            "node with the head's host:port"
        )
    with ExitStack() as stack:
        if address == "local":
            _keep_private(stack)
        stack.callback(ray.shutdown)
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.WARNING)
        except Exception as error:  # Ray raises a bare Exception when a node is slow to start.
            raise DeviceError(f"cannot start or join Ray at {address!r}: {error}") from error
        yield address == "local"


def _keep_private(stack: ExitStack) -> None:
    """Holds a new local Ray to loopback until `stack` closes, or raises if that is not certain."""
    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    stack.enter_context(mock.patch.dict(os.environ, switches))
    try:
        for name, value, user in _PATCHES:
            used = pkgutil.resolve_name(f"ray._private.{user}").__code__.co_names
            if name.rpartition(".")[2] not in used:
                raise AttributeError(f"{user} no longer uses {name}")
            stack.enter_context(mock.patch(f"ray._private.{name}", value))
    except (AttributeError, ImportError) as error:
        raise DeviceError(
            f"Ray {ray.__version__} cannot be held to this machine ({error}); install Ray 2.61, "
            "or start Ray yourself and give its address"
        ) from error
