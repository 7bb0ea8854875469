"""What MLflow's page of a study says: its winner, the winner's params, and where to see more."""

from rltrack.analysis.study_report import describe_study
from rltrack.media.text import markdown, param
from rltrack.store.reader import RunReader

_LINKS = {
    "report.html": "The report",
    "videos/best.mp4": "The winner on video",
    "videos/best.gif": "The winner on video",
    "best.yaml": "Its whole config",
    "trials.csv": "All trials",
}


def study_markdown(study: RunReader) -> str:
    """Links begin with `./`, and name its artifacts."""
    links = [f"[{text}](./{name})" for name, text in _LINKS.items() if study.file(name)]
    params = [f"{key} = {param(value)}" for key, value in study.summary["winner"]["params"].items()]
    paragraphs = [  # MLflow folds away all but the first few lines
        " · ".join(links),
        f"The winner has {markdown(', '.join(params))}.",
        markdown(describe_study(study)),
    ]
    return "\n\n".join(paragraphs)
