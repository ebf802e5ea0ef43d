"""The memory and the cores that a process may use, from which every default is taken."""

import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

_PROCESS = Path("/proc/self")
# The limit, the use, and the prefix in `memory.stat`: for version 2 of cgroups, and for version 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_LEAST_MEMORY = 1 << 20  # A budget must be positive, even where use has passed the limit.
_UNLIMITED = 1 << 62  # Version 1 writes "no limit" as a number above this.
# A thread reserves about half of this for its stack, its heap and BLAS's buffer.
_ADDRESS_SPACE_PER_THREAD = 1 << 28


class _Caller(threading.local):
    """In a thread of our pool, the user's thread that it works for."""

    thread: threading.Thread | None = None


caller = _Caller()


def available_memory() -> float:
    """The bytes that the calling job may still take: its share of what every limit leaves."""
    import psutil

    shared = min(psutil.virtual_memory().available, _left_by_cgroups())
    processes = _worker_processes(os.getpid(), int(time.monotonic()))
    share = min(shared / processes, _left_by_rlimits()) / _worker_threads()
    return float(max(_LEAST_MEMORY, share))


@cache
def available_cores() -> int:
    from joblib import cpu_count  # It knows of CPU affinity, but only of the outermost cgroup.

    return max(
        1, int(min(cpu_count(), *_cpu_quotas(), _left_by_rlimits() / _ADDRESS_SPACE_PER_THREAD))
    )


def _left_by_rlimits() -> float:
    if sys.platform != "linux":  # Windows has none, and macOS does not enforce these.
        return math.inf
    import resource

    left = math.inf
    for kind, use in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            import psutil

            left = min(left, limit - getattr(psutil.Process().memory_info(), use))
    return left


def _left_by_cgroups() -> float:
    left = math.inf
    for limit_file, use_file, prefix in _memory_limits():
        with suppress(OSError, ValueError):  # The limit has been lifted since.
            unused = int(limit_file.read_text()) - int(use_file.read_text())
            lines = use_file.with_name("memory.stat").read_text().splitlines()
            counts = dict(map(str.split, lines))
            # Cached files count as used, but the kernel drops them to make room.
            files = sum(
                int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive")
            )
            left = min(left, unused + files)
    return left


@cache
def _memory_limits() -> list[tuple[Path, Path, str]]:
    limits = []
    for folder in _cgroups("memory"):
        for limit, use, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # The other version's name, or "max".
                if int((folder / limit).read_text()) < _UNLIMITED:
                    limits.append((folder / limit, folder / use, prefix))
    return limits


def _cpu_quotas() -> Iterator[int]:
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # The other version's name, or "max".
                words = [word for name in names for word in (folder / name).read_text().split()]
                quota, period = map(int, words)
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups, and of the groups above them."""
    try:
        memberships, mounts = (
            os.fsdecode((_PROCESS / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:  # Only Linux has them.
        return
    groups: dict[str, Path] = {}
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), Path(group))
    for line in mounts:
        if " - cgroup" not in line:
            continue
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        name = "" if kind == "cgroup2" else controller
        if name in groups and name in ("", *options.split(",")):
            # A container may have only a part of the tree mounted.
            inner = groups[name].relative_to(root) if groups[name].is_relative_to(root) else Path()
            yield from (mount_point / group for group in (inner, *inner.parents))


@lru_cache(maxsize=1)
def _worker_processes(_pid: int, _second: int) -> int:
    """The size of this process's pool. Counting is slow, so the arguments keep it for a second."""
    from multiprocessing import parent_process

    import psutil

    if parent_process() is None:
        return 1
    count = 0
    with suppress(psutil.Error):
        for sibling in psutil.Process(os.getppid()).children():
            with suppress(psutil.Error):  # It has ended.
                count += "resource_tracker" not in " ".join(sibling.cmdline())
    return max(1, count)


def _worker_threads() -> int:
    """The size of the calling thread's pool: the threads that run the same function."""
    target = getattr(caller.thread or threading.current_thread(), "_target", None)
    if target is None:
        return 1
    return max(1, sum(getattr(other, "_target", None) == target for other in threading.enumerate()))


if hasattr(os, "register_at_fork"):  # A server may give each child its own cores or group.
    os.register_at_fork(after_in_child=available_cores.cache_clear)
    os.register_at_fork(after_in_child=_memory_limits.cache_clear)
