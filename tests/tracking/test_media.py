"""Pictures, histograms and files, from the writer to MLflow's store and TensorBoard's reader."""

import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rltrack.config.schema import Component
from rltrack.integrations.mlflow.store import read_link
from rltrack.storage.journal import Journal
from rltrack.tracking.shipping import LoggerTarget, Shipper
from rltrack.tracking.writer import RunWriter

RELEASED = """
from rltrack import Logger

class Released(Logger):
    def artifact(self, path, name):
        print(name)

    def picture(self):
        raise AssertionError
    histogram = retract_media = picture
"""


def open_writer(home):
    facts = {"experiment": "test", "description": "", "params": {}, "tags": {}}
    return RunWriter.open(home / "runs/first", name="first", kind="seed", **facts)


def deliver(writer, *loggers):
    for name in loggers:
        shipper = Shipper(
            writer.folder, LoggerTarget(Component(name=name), writer.folder.parents[1])
        )
        shipper.finish()
        assert shipper.failure is None


def log_at(writer, steps, shade):
    for step in steps:
        writer.metrics(step, {"td": 1.0})
        writer.histogram(step, "td", [0, shade, shade])
        writer.image(step, "maps/a+b", np.full((5, 7), shade))


def test_a_resume_leaves_each_once_in_mlflow_and_tensorboard(home, mlflow):
    writer = open_writer(home)
    log_at(writer, [10, 20, 30], shade=1)
    deliver(writer, "mlflow", "tensorboard")
    writer = open_writer(home)
    writer.resume_from(10)
    log_at(writer, [10, 20], shade=2)
    for _ in range(2):
        deliver(writer, "mlflow", "tensorboard")
        shutil.rmtree(writer.folder / "delivered")

    board = EventAccumulator(str(writer.folder), {"images": 0, "histograms": 0}).Reload()
    pictures = {e.step: e.encoded_image_string for e in board.Images("maps/a+b/image")}
    assert [Image.open(BytesIO(one)).getpixel((6, 4)) for one in pictures.values()] == [1, 2]
    spreads = [(e.step, e.histogram_value) for e in board.Histograms("td/histogram")]
    assert [(step, one.max, one.sum, one.bucket[-1]) for step, one in spreads] == [
        (10, 1, 2, 2),
        (20, 2, 4, 2),
    ]
    run_id = read_link(writer.folder, home)["run_id"]
    shown = sorted(Path(mlflow.download_artifacts(run_id, "images")).glob("*.png"))
    assert [path.name.partition("+timestamp")[0] for path in shown] == [
        f"{key}+step+{step}" for key in ("maps~a_b", "td~histogram") for step in (10, 20)
    ]
    assert shown[1].read_bytes() == pictures[20]
    assert len(mlflow.list_artifacts(run_id, "images")) == 8  # each has a preview
    assert mlflow.get_run(run_id).data.tags["mlflow.loggedImages"] == "True"
    assert not (writer.folder / "images/maps/a+b/30.png").exists()


def test_a_released_logger_gets_files_and_no_new_calls(home, capsys):
    Path("old.py").write_text(RELEASED)
    writer = open_writer(home)
    log_at(writer, [10, 20], shade=1)
    writer.resume_from(10)
    writer.copy_artifact(Path("old.py"), "code/config.yaml")
    deliver(writer, "old.py:Released")
    assert capsys.readouterr().out.split() == [
        "images/maps/a+b/10.png",
        "artifacts/code/config.yaml",
    ]
    assert (writer.folder / "artifacts/code/config.yaml").read_text() == RELEASED


@pytest.mark.parametrize(
    ("array", "pixel"),
    [
        (np.full((5, 7), 0.2), 51),
        (np.ones((5, 7, 1), bool), 255),
        (np.full((5, 7, 4), 9, np.uint8), (9, 9, 9, 9)),
        (torch.ones(3, 5, 7, dtype=torch.bfloat16, requires_grad=True), (255, 255, 255)),
    ],
)
def test_the_layouts_of_an_image(home, array, pixel):
    writer = open_writer(home)
    writer.image(1, "view", array)
    with Image.open(writer.folder / "images/view/1.png") as image:
        assert (image.size, image.getpixel((0, 0))) == ((7, 5), pixel)


def test_odd_values_cost_one_warning_each_and_not_the_run(home):
    writer = open_writer(home)
    for step in (1, 2):
        writer.image(step, "view", [[np.nan, 2.0, -1.0]])
        writer.histogram(step, "some", [np.nan, np.inf, 1e20, 1e20])
        writer.histogram(step, "none", [])
    with Image.open(writer.folder / "images/view/2.png") as image:
        assert np.asarray(image).tolist() == [[0, 255, 0]]
    assert [e["spread"]["counts"] for e in Journal(writer.folder).media()[1::2]] == [[2], [2]]
    assert (writer.folder / "run.log").read_text().count("Warning") == 3


@pytest.mark.parametrize("name", ["../up", "/top", "a/../../b", "", "a\0", "a/run.log", "é" * 99])
def test_a_name_stays_in_the_folder(home, name):
    writer = open_writer(home)
    with pytest.raises(ValueError, match="name"):
        writer.image(1, name, np.zeros((2, 2)))
    with pytest.raises(ValueError, match="name"):
        writer.copy_artifact(Path(__file__), name)


def test_what_is_no_image_histogram_or_file_is_refused(home):
    writer = open_writer(home)
    for shape in [(5,), (0, 5), (5, 7, 2), (2, 5, 7, 3)]:
        with pytest.raises(ValueError, match="'view' has the shape"):
            writer.image(1, "view", np.zeros(shape))
    for values in ["text", None, [[1], [1, 2]]]:
        with pytest.raises(TypeError, match="'td' should be"):
            writer.histogram(1, "td", values)
    with pytest.raises(FileNotFoundError, match="no file absent"):
        writer.copy_artifact(Path("absent"), "absent")
