import dataclasses

import pytest

from cnnlab.analysis.findings import gather
from cnnlab.data import ArraySplit
from cnnlab.report.explanation_page import explanation_page
from tests import tiny
from tests.analysis.test_explanations import Flat, classifier_of
from tests.pages import Page

HISTORY = [{"epoch": 1, "train_error": 9, "train_loss": 0.5, "validation_error": 8, "validation_loss": 0.4}]


@pytest.fixture(scope="module")
def findings():
    classifier = dataclasses.replace(classifier_of(Flat()), temperature=16.0, prior=(0.8, 0.1, 0.1))
    images, labels = tiny.pictures(20)
    return gather(classifier, images[0], ArraySplit(images, labels), left_out=7)


def test_the_page_has_recall_balance_and_calibration(findings):
    page, scores = Page(explanation_page(findings, [], "net", "data", "one")), findings.errors.scores
    assert "Reliability" in page.pictures
    for words in f"is {scores.balanced_error:.2f}%", f"{scores.calibration_error:.1f} points", "Recall %":
        assert words in page.text
    assert "corrected for the prior" in page.text and "training images: 7" in page.text


@pytest.mark.parametrize(
    ("version", "loss", "charts"),
    [
        (2, "cross_entropy", {"Loss"}),
        (2, "rbf_map", {"Training loss", "Validation loss"}),
        (1, "cross_entropy", {"Training loss", "Validation loss"}),
    ],
)
def test_a_chart_holds_losses_of_one_scale(findings, version, loss, charts):
    result = {"format_version": version, "settings": {"recipe": {"loss": loss}, "code": {}}}
    page = explanation_page(dataclasses.replace(findings, errors=None), HISTORY, "net", "data", "one", result)
    assert {title for title in Page(page).pictures if "loss" in title.lower()} == charts
