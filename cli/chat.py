"""`chat`: a conversation of runs, with attachments, feedback and slash commands."""

import re
import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.ending import say_progress
from evomagentic.cli.feedback import record_verdict
from evomagentic.cli.groups.changes import show_diff, undo_run
from evomagentic.cli.groups.skill_saving import save
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL, Continue, Files, More, Out, Workspace, attachable, path_exists
from evomagentic.cli.run import Session
from evomagentic.cli.terminal import named, note, read_message
from evomagentic.core.errors import EvomagenticError, InputError
from evomagentic.core.task import Task, check_sizes

HELP = """\
good                 The last answer was right. Also: right, correct
bad                  It was wrong. Also: wrong
bad: WHAT TO CHANGE  It was wrong, and is done again with your note, which is kept for tasks like it
@PATH                Attach a file, anywhere in a message. A name with spaces goes in quotes: @"a b.xlsx"
/save NAME           Keep the last run as a skill
/diff, /undo         Show the last run's changes, or revert them
/new                 Start a new conversation
/quit                Or Ctrl-D. Ctrl-C stops an answer. End a line with \\ to add another"""

_VERDICT = re.compile(r"/?(?:(good|right|correct)|bad|wrong)[.!]?(?:\s*:\s*(.+))?", re.IGNORECASE | re.DOTALL)
_MENTION = re.compile(r"""(?<!\S)@(?:"[^"]+"|'[^']+'|“[^”]+”|(?:\\ |\S)+?(?=[.,;:?!]*(?:\s|\Z)))""")


@command("chat", *ALL)
def start_chat(
    cli: Invocation,
    more: More = None,
    file: Files = None,
    out: Out = None,
    workspace: Workspace = None,
    follows: Continue = False,
) -> None:
    if cli.json:
        raise InputError("`chat` is for a person. A program follows up with `run --continue --json`.")
    session, words = Session(cli, out, workspace, in_chat=True), list(more or [])
    earlier = session.follow_up(words, needed=0) if follows else None
    if words and not file:
        raise InputError(f"`chat` takes no {words[0]!r}. Type your request once it has started, or use `run`.")
    files = attachable([*(file or []), *map(Path, words)])
    session.check_options()
    if sys.stdin.isatty() and sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - importing it gives `input` line editing and a history
    session.runner  # noqa: B018 - a missing key is reported now, and not after the first message
    note(f"Following up on {named(earlier)}." if earlier else "What would you like done? /help lists the commands.")
    _Chat(session, earlier.id if earlier else None, files).converse()


@dataclass
class _Chat:
    session: Session
    last_id: str | None
    next_files: list[Path]
    """The files to attach to the next message."""

    def converse(self) -> None:
        """Handle messages until the input ends, or Ctrl-C is pressed twice in a row at the prompt."""
        interrupted = False
        while True:
            try:
                line = read_message()
                interrupted = False
                if line in ("/quit", "/exit", "quit", "exit"):
                    return
                if line:
                    self._handle(line)
            except EOFError:
                return
            except KeyboardInterrupt:
                if interrupted:
                    return
                interrupted = True
                note("\nPress Ctrl-C again, or Ctrl-D, to leave.", "dim")
            except (EvomagenticError, OSError) as error:
                note(f"Error: {error}", "red")

    def _handle(self, line: str) -> None:
        first, _, rest = line.partition(" ")
        if first in ("/bad", "/wrong", "/good") and rest:
            line = f"{first}: {rest}"
        if (verdict := _VERDICT.fullmatch(line)) and (self.last_id or line.startswith("/")):
            self._judge(bool(verdict[1]), verdict[2] or "")
        elif re.fullmatch(r"/[a-z]+", first):
            self._slash_command(first, rest.strip())
        else:
            self._ask(line)

    def _slash_command(self, name: str, rest: str) -> None:
        if name == "/new":
            self.last_id, self.next_files = None, []
            note("This is a new conversation.")
        elif name == "/file":
            try:
                paths = [Path(word) for word in shlex.split(rest, posix=sys.platform != "win32")]
            except ValueError as error:
                raise InputError(f"The paths cannot be read: {error}.") from error
            self.next_files += attachable(paths)
            note(f"With your next message: {', '.join(path.name for path in self.next_files) or 'no file'}.")
        elif name == "/save":
            save(self.session.cli, self._last_run(), rest)
        elif name in ("/diff", "/undo"):
            (show_diff if name == "/diff" else undo_run)(self.session.cli, self._last_run().id)
        else:
            note(HELP if name == "/help" else f"There is no {name}.\n{HELP}")

    def _last_run(self) -> StoredRun:
        if self.last_id is None:
            raise InputError("There is no answer yet.")
        return self.session.cli.home.runs.find(self.last_id)

    def _judge(self, good: bool, text: str) -> None:
        record_verdict(self.session.cli, run := self._last_run(), good, text)
        if good:
            say_progress(self.session.cli, run, in_chat=True)
        elif text:
            self._start(*self.session.corrected(run, text))
        else:
            note("To have it done again, say what to change after a colon. bad: amounts are in cents", "dim")

    def _ask(self, line: str) -> None:
        paths = {word: Path(word[1:].strip("\"'“”").replace("\\ ", " ")) for word in _MENTION.findall(line)}
        # A handle such as @sam stays in the text. A mention that looks like a path has to exist.
        paths = {word: path for word, path in paths.items() if path_exists(path) or re.search(r"[/ ]|\.\w+\W?$", word)}
        files = (*self.next_files, *attachable(list(paths.values())))
        text = _MENTION.sub(lambda found: paths[found[0]].name if found[0] in paths else found[0], line)
        check_sizes(text, None)
        self.next_files = []
        task = Task(text=text, files=files, workspace=self.session.workspace)
        self._start(task, self._last_run() if self.last_id else None)

    def _start(self, task: Task, after: StoredRun | None) -> None:
        try:
            self.session.start(task, after)
        finally:
            self.last_id = self.session.runner.run_id or self.last_id
