"""The names of all the tags that rltrack puts on a run, in its folder, in MLflow and in any logger.

To add a tag, name it here, and call `writer.tags({Tag.NEW: text})` where its value is known.
"""

from collections.abc import Mapping


class Tag:
    """Runs store these names, so they never change. A tag's value is always text."""

    PREFIX = "rltrack."

    # What the run is
    NAME = "rltrack.name"  # of the top-level run, study or sweep
    UID = "rltrack.uid"
    KIND = "rltrack.kind"
    SEED = "rltrack.seed"
    NOTE = "rltrack.note"
    TOTAL_STEPS = "rltrack.total_steps"

    # Where it came from
    COMMAND = "rltrack.command"
    GIT_DIRTY = "rltrack.git.dirty"
    VERSION_PREFIX = "rltrack.version."  # followed by a package's name
    OBJECT_PREFIX = "rltrack.object."  # followed by the name of an object passed from Python
    ENGINE = "rltrack.engine"
    DEVICE = "rltrack.device"
    ORIGIN = "rltrack.origin"  # `track` or `import`, if rltrack did not train it
    FORKED_FROM = "rltrack.forked_from"
    FORKED_AT = "rltrack.forked_at"
    COPIED_FROM = "rltrack.copied_from"  # the uids that a copy had before, the latest first

    # How it went
    SUMMARY = "rltrack.summary"  # a seed's summary as JSON, once it has ended
    SOLVED_EPISODE = "rltrack.solved_episode"
    SOLVED_STEP = "rltrack.solved_step"
    CUT_EPISODES = "rltrack.cut_episodes"  # an evaluation episode was cut off
    HEALTH_PREFIX = "rltrack.health."  # followed by the kind of problem
    INEXACT_RESUME = "rltrack.inexact_resume"
    JOURNAL_CUT = "rltrack.journal_cut"  # the journal once lost its end
    VIDEO_SEED = "rltrack.video_seed"  # the seed whose videos a group shows
    ERROR = "rltrack.error"

    # Studies and sweeps
    TRIAL = "rltrack.trial"
    STAGE = "rltrack.stage"
    STATE = "rltrack.state"
    PRUNED = "rltrack.pruned"
    TOTAL_TRIALS = "rltrack.total_trials"
    BUDGET = "rltrack.budget"
    WINNER = "rltrack.winner"
    REPRESENTATIVE = "rltrack.representative"  # the uid of the child whose seeds stand for a study
    CELL = "rltrack.cell"  # `dqn agent.lr=0.001 on CartPole-v1`
    METHOD = "rltrack.method"  # the same without the env

    # Only in MLflow
    EARLIER_TITLE = "rltrack.earlier_title"  # its name in the UI, if both sides renamed it
    REPLACES = "rltrack.replaces"  # on an unfinished copy of a run: the original's id
    MODEL_UUID = "rltrack.model_uuid"  # on a logged model


def solved_tags(solved: Mapping[str, int]) -> dict[str, str]:
    return {Tag.SOLVED_EPISODE: str(solved["episode"]), Tag.SOLVED_STEP: str(solved["step"])}
