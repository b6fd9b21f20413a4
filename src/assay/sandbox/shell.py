"""Shell commands in a sandbox: each in a fresh shell, or all in one terminal."""

from assay.sandbox.box import Sandbox
from assay.sandbox.limits import Result

INTERRUPT = "^C"
_QUIET_SECONDS = 1.0
# Commands come over descriptor 3, which they themselves don't get, and so are of any length.
_ONCE = 'IFS= read -rd "" -u 3 __line; exec 3>&-; eval "$__line"'
# As in any terminal, lines that a program left unread go to the shell.
_LOOP = (
    'trap : INT; while IFS= read -rd "" -u 3 __line; do '
    'while eval "$__line" 3>&-; __status=$?; read -t 0 && IFS= read -r __line; do :; done; '
    "echo $__status >&3; done"
)


def _framed(command: str) -> str:
    return command.replace("\0", "") + "\0"


class Shell:
    """Only files last from one command to the next."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def enter(self, command: str) -> Result:
        return self._sandbox.run(["bash", "-c", _ONCE], _framed(command))


class Terminal(Shell):
    """The folder, variables and running programs last too. While a program waits for input,
    what is entered goes to it, and `^C` interrupts it."""

    _last = Result("exited")

    def enter(self, command: str) -> Result:
        sandbox, quiet = self._sandbox, _QUIET_SECONDS
        if self._last.end == "waiting":
            keys = "\x03" if command.strip() == INTERRUPT else command + "\n"
            self._last = sandbox.ask(keys=keys, quiet_seconds=quiet)
        elif self._last.running:
            self._last = sandbox.ask(_framed(command), quiet_seconds=quiet)
        else:
            self._last = sandbox.run(
                ["bash", "-c", _LOOP], _framed(command), terminal=True, quiet_seconds=quiet
            )
        return self._last
