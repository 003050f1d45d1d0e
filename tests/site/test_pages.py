"""The site's pages, read in Chromium."""

import re
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin

import nbformat
import pytest

import hpclab
from hpclab.course import recordings
from hpclab.course.lessons import all_lessons
from tests.ops.case import Make
from tests.ops.table import TYPICAL

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("site")]

ROOT = Path(__file__).resolve().parents[2]
LESSONS = all_lessons(ROOT / "lessons")
NOTEBOOKS = [path for lesson in LESSONS for path in lesson.notebooks]

FAULTS = r"""() => {
  const faults = [], root = document.documentElement, article = document.querySelector("article");
  const all = (selector) => [...article.querySelectorAll(selector)];
  for (const details of all("details")) details.open = true;
  for (const image of all("img")) {
    if (!image.naturalWidth) faults.push(`${image.src} did not load`);
    if (!image.alt.trim()) faults.push(`${image.src} has no alt text`);
  }
  for (const formula of all("math")) {
    if (!formula.getBoundingClientRect().height) faults.push(`unseen: ${formula.textContent}`);
    if (getComputedStyle(formula.parentElement).float !== "none") {
      faults.push(`out of its sentence: ${formula.textContent}`);
    }
  }
  if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
  const scrolls = (element) => element !== article &&
    (/auto|scroll/.test(getComputedStyle(element).overflowX) || scrolls(element.parentElement));
  for (const element of all("p, li, pre, table, img, svg, math, code")) {
    const excess = element.getBoundingClientRect().right - article.getBoundingClientRect().right;
    if (excess > 20 && !scrolls(element)) faults.push(`too wide: ${element.outerHTML}`);
  }
  const prose = article.cloneNode(true);
  for (const code of prose.querySelectorAll("pre, code, math, .output")) code.remove();
  return [...faults, ...(prose.textContent.match(/\$[^\s\d].*?\$|\\[a-z(\[]+|```|\]\(/g) ?? [])];
}"""


def pages_in(folder):
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*.html"))
    return sorted(name for name in names if name != "404.html")


@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (375, "dark")])
def test_every_page_renders_within_the_window(folder, page, width, scheme):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    names = pages_in(folder)
    sources = [name for name in names if name.startswith("source/")]
    for name in sorted(set(names) - set(sources[1:])):  # those of source files are all alike
        page.goto(name)
        assert not page.evaluate(FAULTS), name


def test_every_link_reaches_its_page_and_anchor(folder):
    texts = {name: (folder / name).read_text("utf-8") for name in pages_in(folder)}
    broken = []
    for name, text in texts.items():
        for link in re.findall(r'<a [^>]*?href="(?!\w+:)([^"]*)"', text):
            target, anchor = map(unquote, urldefrag(urljoin(name, link)))
            arrives = not anchor or f'id="{anchor}"' in texts.get(target, "")
            if not (folder / target).exists() or not arrives:
                broken.append(f"{name}: {link}")
    assert not broken


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_lesson_has_all_its_code_pictures_and_maths(page, notebook):
    cells = nbformat.read(notebook, as_version=4).cells
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", ())]
    markdown = "\n".join(data.get("text/markdown", "") for data in outputs)
    listings = re.findall(r"^```(?:c\+\+|diff)\n(.*?)\n```$", markdown, re.MULTILINE | re.DOTALL)
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")

    page.goto(f"lessons/{notebook.parent.name}/{notebook.stem}.html")
    shown = {text.strip() for text in page.locator("article pre > code").all_text_contents()}
    assert any("__global__" in listing for listing in listings)
    assert {text.strip() for text in (*listings, *code) if text.strip()} <= shown
    assert page.locator(".output > a > img").count() == sum("image/png" in d for d in outputs) > 0
    assert page.locator("article math[display=block]").count() == prose.count("$$") // 2


def test_the_speed_page_has_every_ladder_and_case(page):
    page.goto("measurements.html")
    pictures = [image.get_attribute("alt") for image in page.locator("article img").all()]
    rows = page.locator(".figures tr").all_inner_texts()
    for lesson in LESSONS:
        for ladder in lesson.ladders:
            work = recordings.load(lesson, ladder.name).data["work"]
            assert any(work in alt for alt in pictures)
        for group in lesson.select():
            for case in group.yardstick:
                row = recordings.load(lesson, group.name).yardstick(case)
                assert row, f"{case.case} is not recorded"
                speed = f"{recordings.speed(row):.3f}×"
                assert any(text.split()[0] == case.case and speed in text for text in rows)


def test_the_reference_has_every_public_name(page):
    headings = set()
    for name in ("operators", "nn", "runtime", "course"):
        page.goto(f"reference/{name}.html")
        texts = page.locator("article :is(h2, h3)").all_text_contents()
        headings |= {text.split()[0].rstrip("¶").removeprefix("hpclab.") for text in texts}
    assert {
        *hpclab.__all__,
        *hpclab.nn.__all__,
        *hpclab.course.__all__,
        "define",
        "Kernel",
    } <= headings


def test_the_cuda_reference_has_every_header_and_the_kernels_that_operators_launch(page):
    page.goto("reference/headers.html")
    text = page.locator("article").inner_text()
    assert all(path.name in text for path in (ROOT / "hpclab/include/hpclab").iterdir())
    assert "void wgmma_commit();" in text and "asm volatile" not in text

    page.goto("reference/kernels.html")
    links = {link.get_attribute("href") for link in page.locator("article a").all()}
    for case in TYPICAL:
        inputs = case.inputs(Make(case.dtypes[0], "cpu"))
        for target in "sm_80", "sm_90":
            with hpclab.target(target):
                for file in hpclab.kernels_of(case.operator, *inputs):
                    assert f"../source/lessons/{file}.html" in links


def test_the_quick_reference_has_the_recorded_gains(page):
    page.goto("quick_reference.html")
    gains = page.locator("article td:nth-child(3)").all_inner_texts()
    assert len(gains) >= 6 and all(re.match(r"[\d.]+×", gain) for gain in gains)
    strided, coalesced, *_ = recordings.load(LESSONS[0], "relu").data["steps"]
    assert float(gains[0].partition("×")[0]) == pytest.approx(strided["us"] / coalesced["us"], 0.01)


def test_the_home_page_names_the_repository_of_the_setting(page):
    page.goto("index.html")
    assert 'repository = "file:///srv/hpclab.git"' in page.locator("article").inner_text()


def test_gains_from_several_days_name_their_gpu_once(page):
    page.goto("quick_reference.html")
    assert page.locator("article").inner_text().count("Recorded on") == 1


def test_the_search_finds_a_lesson_offline(page):
    page.goto("index.html")
    page.locator("input[name=query]").press_sequentially("Welford")
    page.locator('.md-search-result a[href*="02_reduction"]').first.wait_for()
