from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tanoak import RandomForestClassifier
from tanoak.report import model_report


class PageParser(HTMLParser):
    """Collects a page's tags and URLs, and its text outside and inside charts."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.chart_texts, self.headings, self.urls = [], [], [], [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.urls += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            (self.chart_texts if self.lasttag == "text" else self.texts).append(data.strip())
            self.headings += [data] * (self.lasttag == "h2")


@pytest.fixture
def stub_savefig(monkeypatch):
    """Skip the slowest step, in tests that do not inspect charts."""
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: file.write("<svg></svg>"))


@pytest.fixture(scope="session")
def parse_page():
    return PageParser


@pytest.fixture(scope="session")
def markup_case():
    """A forest, its data and its report, with names that contain HTML, mathtext and Chinese."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "主蒸汽温度": rng.normal(size=150),
            "<script>document.title='run'</script>": rng.normal(size=150),
            "机组 " + "long" * 60: rng.choice(["东<b>", "$\\frac$", "a & b"], 150),
        }
    )
    signal = 2 * X.iloc[:, 0] + X.iloc[:, 1] + 2 * (X.iloc[:, 2] == "a & b")
    y = pd.Series(
        np.array(["正常", "<img src=x>", "</svg>"])[np.digitize(signal, [0, 2])], name="</title><hr>"
    )
    X.iloc[:7, 1] = np.nan
    forest = RandomForestClassifier(40, random_state=11, oob_score=True).fit(X, y)
    return forest, X, y, model_report(forest, X, y, command="tanoak fit <u>.csv", notes=["<hr> was skipped."])


@pytest.fixture(scope="session")
def spectra_report():
    """A report on 3,700 wavelengths, of which only those near 6,563 separate the classes."""
    rng = np.random.default_rng(0)
    wavelengths, y = np.geomspace(3800, 8900, 3700), np.arange(60) % 2
    flux = 1 + rng.normal(size=(60, 3700)) / 20 - y[:, None] * np.exp(-(((wavelengths - 6563) / 15) ** 2))
    X = pd.DataFrame(flux, columns=[f"flux_{wavelength:.2f}" for wavelength in wavelengths])
    return model_report(RandomForestClassifier(40, random_state=0).fit(X, y), X, y)
