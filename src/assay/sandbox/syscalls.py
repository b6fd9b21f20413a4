"""A seccomp filter for what namespaces and resource limits leave open."""

import errno
import socket
import struct

MACHINES = ("x86_64", "aarch64")
# Each pair follows MACHINES.
_ARCHITECTURE = (0xC000003E, 0xC00000B7)
_CLONE = (56, 220)
_SOCKET = (41, 198)
_DENIED = {
    # In a user namespace of its own, a program could mount a disk of any size.
    "unshare": (272, 97),
    "setns": (308, 268),
    "clone3": (435, 435),  # Its flags are out of a filter's reach. The C library falls back.
    # Memory that no process is charged for.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # The user's key ring and the kernel's log belong to no namespace.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    # Parts of the kernel that a puzzle or a function has no use for.
    "ptrace": (101, 117),
    "perf_event_open": (298, 241),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),
}
# Others, such as a virtual machine's channel to its host, ignore network namespaces.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6) if hasattr(socket, "AF_UNIX") else ()
_NEW_USER_NAMESPACE = 0x10000000
_X32_CALLS = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENT_AT = 0, 4, 16


def _step(operation: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, skip_if_so, skip_if_not, value)


def syscall_filter(machine: str) -> bytes:
    """A classic BPF program, as bubblewrap's `--seccomp` takes it."""
    at = MACHINES.index(machine)
    allow, deny = _step(_RETURN, 0x7FFF0000), _step(_RETURN, 0x00050000 | errno.ENOSYS)

    def when(test: int, value: int, *steps: bytes) -> bytes:
        body = b"".join(steps)
        return _step(test, value, skip_if_not=len(body) // len(allow)) + body

    argument = _step(_LOAD, _ARGUMENT_AT)
    families = (when(_IF_EQUAL, family, allow) for family in _FAMILIES)
    program = [
        _step(_LOAD, _ARCHITECTURE_AT),
        _step(_IF_EQUAL, _ARCHITECTURE[at], skip_if_so=1),
        deny,
        _step(_LOAD, _NUMBER_AT),
        when(_IF_AT_LEAST, _X32_CALLS, deny),
        *(when(_IF_EQUAL, numbers[at], deny) for numbers in _DENIED.values()),
        when(_IF_EQUAL, _CLONE[at], argument, when(_IF_ANY_BIT, _NEW_USER_NAMESPACE, deny), allow),
        when(_IF_EQUAL, _SOCKET[at], argument, *families, deny),
        allow,
    ]
    return b"".join(program)
