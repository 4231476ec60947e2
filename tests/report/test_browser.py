import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
#: A report allows no scripts, so a parent page measures it in an iframe.
MEASUREMENT_PAGE = """<!doctype html><meta charset="utf-8">{frames}<pre></pre><script>
const pages = [...document.querySelectorAll("iframe")];
onload = () => document.querySelector("pre").textContent = JSON.stringify(pages
  .map(({{contentDocument: page, contentWindow: view}}) => ({{
    title: page.title,
    text: page.body.innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    height: page.documentElement.scrollHeight,
    fetched: view.performance.getEntriesByType("resource").map(entry => entry.name),
    chartWidths: [...page.querySelectorAll("figure.chart")].map(figure =>
      [...figure.querySelectorAll("svg")].reduce((sum, svg) => sum + svg.getBoundingClientRect().width, 0)),
    minTextHeight: Math.min(...[...page.querySelectorAll("svg text")]
      .map(text => text.getBoundingClientRect()).filter(box => box.width).map(box => box.height)),
    barWidths: [...page.querySelectorAll("div.bars i")].map(bar => bar.getBoundingClientRect().width),
    clipped: [...page.querySelectorAll("svg text")].filter(text => {{
      const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
      return inner.left < outer.left - 4 || inner.right > outer.right + 4 || inner.bottom > outer.bottom + 4;
    }}).map(text => text.textContent),
  }})));
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_layout_has_no_overflow_at_mobile_and_desktop_widths(markup_case, spectra_report, tmp_path):
    _, X, _, report = markup_case
    report.save(tmp_path / "narrow.html")
    spectra_report.save(tmp_path / "wide.html")
    frames = [
        f'<iframe src="{name}.html" width="{width}" height="800"></iframe>'
        for name in ("narrow", "wide")
        for width in (400, 1200)
    ]
    (measurement_path := tmp_path / "measure.html").write_text(
        MEASUREMENT_PAGE.format(frames="".join(frames)), "utf-8"
    )
    command = [
        CHROMIUM,
        *FLAGS,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        measurement_path.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120, encoding="utf-8").stdout
    pages = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert len(pages) == 4
    for page in pages:
        assert (page["overflow"], page["fetched"], page["clipped"]) == (0, [], [])
        assert len(page["chartWidths"]) >= 6
        assert min(page["chartWidths"]) > 200
        assert page["minTextHeight"] >= 5
        assert max(page["barWidths"]) > 50
        assert page["height"] < 12_000
    assert pages[0]["title"] == "Predicting </title><hr>"
    assert all(name in pages[1]["text"] for name in X.columns)
    assert "3,700 features" in pages[3]["text"]
