"""`chat`: runs on one thread, with the files, verdicts and approvals that go with them."""

import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.arguments import check_attachments, find_run, inherited, named, without_run
from evomagentic.cli.delivery import check_out
from evomagentic.cli.ending import say_progress
from evomagentic.cli.feedback import record_verdict
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.run import Session, Wishes, check_applied, check_workspace, redo_task, workspace_of
from evomagentic.cli.terminal import note
from evomagentic.core.errors import EvomagenticError, InputError
from evomagentic.core.task import Task, check_sizes

HELP = """\
good                 The last answer was right. Also: right, correct
bad                  It was wrong. Also: wrong
bad: WHAT TO CHANGE  It was wrong, and is done again with your note, which is kept for tasks like it
@PATH                Attach a file, anywhere in a message. A name with spaces goes in quotes: @"a b.xlsx"
/save NAME           Keep the last run as a skill
/diff, /undo         Show the last run's changes, or take them back
/new                 Start a new conversation
/quit                Or Ctrl-D. Ctrl-C stops an answer, and a \\ at the end goes on to another line"""

_VERDICT = re.compile(r"/?(?:(good|right|correct)|bad|wrong)[.!]?(?:\s*:\s*(.+))?", re.IGNORECASE | re.DOTALL)
_MENTION = re.compile(r"""(?<!\S)@(?:"[^"]+"|'[^']+'|“[^”]+”|(?:\\ |\S)+?(?=[.,;:?!]*(?:\s|\Z)))""")
_CONFIRM, _SAVE = "type good", "/save NAME"


def start_chat(
    flags: Flags, words: list[str], files: list[Path], out: Path | None, workspace: Path | None, follows: bool
) -> int:
    home, earlier = Home.of(settings := settings_from(flags)), None
    if settings.json_output:
        raise InputError("`chat` is for a person. A program follows up with `run --continue --json`.")
    if follows:
        name, words = without_run(words, keep=0)
        earlier = find_run(home, settings, flags, name)
        check_applied(earlier, flags)
        flags, settings = inherited(flags, earlier)
        workspace, out = workspace or workspace_of(earlier), out or earlier.options.get("out")
    if words and not files:
        raise InputError(f"`chat` takes no {words[0]!r}. Type your request once it has started, or use `run`.")
    check_attachments(files := [*files, *map(Path, words)])
    check_workspace(workspace)
    check_out(out := Path(out) if out else None)
    if sys.stdin.isatty() and sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - importing it gives `input` line editing and a history
    session = Session(settings, flags, confirm=_CONFIRM, save=_SAVE)
    session.runner  # noqa: B018 - a missing key is reported now, and not after the first message
    note(f"Following up on {named(earlier)}." if earlier else "What would you like done? /help lists the commands.")
    _Chat(session, earlier, files, Wishes(out=out), workspace).converse()
    return 0


class _Chat:
    def __init__(
        self, session: Session, earlier: StoredRun | None, files: list[Path], wishes: Wishes, workspace: Path | None
    ) -> None:
        self._session = session
        self._home = session.runner.home
        self._last = earlier.id if earlier else None
        self._waiting = files
        """The files that go with the next message."""
        self._wishes = wishes
        self._workspace = workspace

    def converse(self) -> None:
        """Until the input ends, or Ctrl-C is pressed twice in a row at the prompt."""
        interrupted = False
        while True:
            try:
                line = _message()
                interrupted = False
                if line in ("/quit", "/exit", "quit", "exit"):
                    return
                if line:
                    self._take(line)
            except EOFError:
                return
            except KeyboardInterrupt:
                if interrupted:
                    return
                interrupted = True
                note("\nPress Ctrl-C again, or Ctrl-D, to leave.", "dim")
            except (EvomagenticError, OSError) as error:
                note(f"Error: {error}", "red")

    def _take(self, line: str) -> None:
        command, _, rest = line.partition(" ")
        if command in ("/bad", "/wrong", "/good") and rest:
            line = f"{command}: {rest}"
        if (verdict := _VERDICT.fullmatch(line)) and (self._last or line.startswith("/")):
            self._judge(bool(verdict[1]), verdict[2] or "")
        elif re.fullmatch(r"/[a-z]+", command):
            self._obey(command, rest.strip())
        else:
            self._ask(line)

    def _obey(self, command: str, rest: str) -> None:
        from evomagentic.cli import review, skill_saving

        session = self._session
        if command == "/new":
            self._last, self._waiting = None, []
            note("This is a new conversation.")
        elif command == "/file":
            try:
                paths = [Path(word) for word in shlex.split(rest, posix=sys.platform != "win32")]
            except ValueError as error:
                raise InputError(f"The paths cannot be read: {error}.") from error
            check_attachments(paths)
            self._waiting += paths
            note(f"With your next message: {', '.join(path.name for path in self._waiting) or 'no file'}.")
        elif command == "/save":
            skill_saving.save(self._home, session.settings, self._last_run(), rest, session.flags)
        elif command in ("/diff", "/undo"):
            (review.show_diff if command == "/diff" else review.undo_run)(session.flags, self._last_run().id)
        else:
            note(HELP if command == "/help" else f"There is no {command}.\n{HELP}")

    def _last_run(self) -> StoredRun:
        if self._last is None:
            raise InputError("There is no answer yet.")
        return self._home.runs.find(self._last)

    def _judge(self, good: bool, text: str) -> None:
        record_verdict(self._home, run := self._last_run(), good, None, text)
        if not good and text:
            self._start(*redo_task(self._home, self._session.settings, run, text))
        elif not good:
            note("To have it done again, say what to change after a colon. bad: amounts are in cents", "dim")
        else:
            say_progress(self._home, self._session.settings, run, _CONFIRM, _SAVE)

    def _ask(self, line: str) -> None:
        paths = {word: Path(word[1:].strip("\"'“”").replace("\\ ", " ")) for word in _MENTION.findall(line)}
        # A handle such as @sam is no file, and stays as it is. One that looks like a path has to be there.
        paths = {w: path for w, path in paths.items() if path.expanduser().exists() or re.search(r"[/ ]|\.\w+\W?$", w)}
        check_attachments(list(paths.values()))
        text = _MENTION.sub(lambda found: paths[found[0]].name if found[0] in paths else found[0], line)
        check_sizes(text, None)
        files, self._waiting = (*self._waiting, *paths.values()), []
        self._start(Task(text=text, files=files, workspace=self._workspace), self._last_run() if self._last else None)

    def _start(self, task: Task, after: StoredRun | None) -> None:
        try:
            self._session.start(task, self._wishes, after)
        finally:
            self._last = self._session.runner.run_id or self._last


def _message() -> str:
    """The prompt goes where the person is looking, and never into a pipe."""
    lines = ["\\"]
    while lines[-1].endswith("\\"):
        prompt = "> " if len(lines) == 1 else "  "
        if not sys.stdout.isatty():
            print(prompt * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)
        lines.append(input(prompt * sys.stdout.isatty()).rstrip())
    return "\n".join(line.removesuffix("\\") for line in lines).strip()
