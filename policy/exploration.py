"""When a run may be a trial of something that has not been shown to work, and so may give a worse answer."""

from evomagentic.core.settings import Settings


def user_allows_trials(settings: Settings) -> bool:
    """Whether the user asked for trials, by setting `explore` or by naming `policy` in `learn`.

    `eval` and `evolve` set `explore` themselves, since nobody relies on their answers.
    """
    return "explore" in settings.model_fields_set or "policy" in settings.learn.split(",")
