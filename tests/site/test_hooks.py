"""The site's hooks, on a small repository that holds each kind of cell, output and link."""

import base64
import logging
import shutil
from pathlib import Path

import pytest
from nbformat import v4, write

mkdocs_build = pytest.importorskip("mkdocs.commands.build")
mkdocs_config = pytest.importorskip("mkdocs.config")
bs4 = pytest.importorskip("bs4")

ROOT = Path(__file__).resolve().parents[2]
LESSON = "lessons/01_first"
CUDA = "template <int N> __global__ void k(float* a, float* b) { if (a < b && *b > *a) $; }"
PROSE = r"""# A lesson
## Step 2: `a < b`
A list with no blank line:
- outer, with $a_1 < b_1$
  - inner, at $5 or $6

$$\begin{aligned} t &= \frac{n}{B} \\ u &= 1 \end{aligned}$$

<details><summary>Answer</summary>

It is **32**.

</details>

[step](kernels/1_a.cu) [folder](kernels) [next](../02_second/second.ipynb#Next-Steps)
[guide](../../site_src/guide.md) [home](../../README.md) [here](#Step-2:-a-<-b)
"""


def code_cell(source, data=None, **options):
    outputs = [v4.new_output("display_data", data, **options)] if data else []
    return v4.new_code_cell(source, outputs=outputs)


def picture(**metadata):
    data = {"image/png": base64.b64encode(b"picture").decode(), "text/plain": "<Figure>"}
    return code_cell("plot()", data, metadata={"image/png": metadata})


def build(root, cells):
    files = {
        "README.md": f"# Home\n[lesson]({LESSON}) [guide](site_src/guide.md#part)",
        "site_src/guide.md": f"# Guide\n## Part\n$x^2$ [step](../{LESSON}/kernels/1_a.cu)",
        f"{LESSON}/kernels/1_a.cu": CUDA,
        "mkdocs.yml": "INHERIT: base.yml\nnav: [Home: index.md, Lessons: [], Guide: guide.md]\n"
        "watch: []\nplugins: []\n"
        "hooks: [site_src/hooks/notebooks.py, site_src/hooks/links.py, site_src/hooks/maths.py]",
    }
    notebooks = {
        f"{LESSON}/first.ipynb": cells,
        "lessons/02_second/second.ipynb": [v4.new_markdown_cell("# Second\n## Next Steps")],
    }
    shutil.copytree(ROOT / "site_src" / "hooks", root / "site_src" / "hooks")
    shutil.copy(ROOT / "mkdocs.yml", root / "base.yml")
    for name in (*files, *notebooks):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name).write_text(text)
    for name, each in notebooks.items():
        write(v4.new_notebook(cells=each), root / name)
    mkdocs_build.build(mkdocs_config.load_config(str(root / "mkdocs.yml"), strict=True))
    return root / "site"


def article(path):
    return bs4.BeautifulSoup(path.read_text("utf-8"), "html.parser").article


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    stream = v4.new_output("stream", text="\x1b[31m<b> & done\x1b[0m\n")
    cells = [
        v4.new_markdown_cell(PROSE),
        code_cell(f"%%cuda\n{CUDA}"),
        code_cell("source()", {"text/markdown": f"```c++\n{CUDA}\n```", "text/plain": "no"}),
        code_cell("table()", {"text/markdown": "| a |\n|--:|\n| &#124; &#36;1&#36; |"}),
        code_cell(
            "inspect()", {"text/html": '<p id="report">*a*\n\n    b</p>', "text/plain": "no"}
        ),
        picture(alt='a "plot" < 1'),
        v4.new_code_cell("print()", outputs=[stream]),
    ]
    return build(tmp_path_factory.mktemp("repository"), cells)


@pytest.fixture(scope="module")
def page(site):
    return article(site / LESSON / "first.html")


def test_prose_reads_as_in_jupyterlab(page):
    assert page.select_one("ul ul li").text == "inner, at $5 or $6"
    assert page.select_one("details strong").text == "32"
    assert page.select_one("h2 code").text == "a < b"


def test_maths_becomes_mathml(site, page):
    inline, block = page.select("math")
    assert inline.text == "a1<b1" and len(inline.select("msub")) == 2
    assert block["display"] == "block" and block.mfrac and len(block.select("mtr")) == 2
    assert article(site / "guide.html").select("math msup")


def test_cuda_source_is_intact_and_highlighted_as_cpp(site, page):
    magic, output = page.select_one(".cell .highlight"), page.select_one(".output .highlight")
    file = article(site / "source" / LESSON / "kernels" / "1_a.cu.html").select_one(".highlight")
    for block in (magic, output, file):
        assert block.text.strip().removeprefix("%%cuda\n") == CUDA
        assert block.select_one(".k").text == "template"


def test_each_kind_of_output(site, page):
    _, table, report, image, stream = page.select(".output")
    assert table.td.text == "| $1$"
    assert report.select_one("#report").text == "*a*\n\n    b"
    assert image.img["alt"] == 'a "plot" < 1'
    assert (site / LESSON / image.img["src"]).read_bytes() == b"picture"
    assert stream.text == "<b> & done"


def test_links_lead_to_pages(site, page):
    assert {link.text: link["href"] for link in page.select("p a")} == {
        "step": f"../../source/{LESSON}/kernels/1_a.cu.html",
        "folder": f"../../source/{LESSON}/kernels/index.html",
        "next": "../02_second/second.html#next-steps",
        "guide": "../../guide.html",
        "home": "../../index.html",
        "here": f"#{page.h2['id']}",
    }
    home = [link["href"] for link in article(site / "index.html").select("p a")]
    assert home == [f"{LESSON}/first.html", "guide.html#part"]
    assert article(site / "guide.html").p.a["href"] == f"source/{LESSON}/kernels/1_a.cu.html"


@pytest.mark.parametrize(
    ("cell", "warning"),
    [
        (v4.new_markdown_cell("[gone](kernels/2_b.cu)"), "kernels/2_b.cu, which does not exist"),
        (v4.new_markdown_cell(r"$\nosuch{x}$"), r"cannot render \nosuch"),
        (picture(), "without alt text"),
    ],
    ids=["link", "maths", "picture"],
)
def test_a_fault_fails_the_strict_build(cell, warning, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mkdocs"), "handlers", [])  # a failed build leaves one
    with pytest.raises(SystemExit):
        build(tmp_path, [cell])
    assert warning in caplog.text
