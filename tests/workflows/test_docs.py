"""The manual's examples run as written, and its links, options and config keys exist."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from hfjax.channel.chain import IMPAIRMENTS
from hfjax.cli.commands import app
from hfjax.core.registry import PLUGIN_NAMES
from hfjax.data.config import DataConfig
from hfjax.data.synthetic.wideband_config import SceneConfig
from hfjax.training.config import ParallelConfig, TrainingConfig

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
}


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize(
    ("pages", "check"),
    [
        (["README.md"], "assert segment.protocol == 'rtty'"),
        (["docs/data.md"], "assert powers.shape == (10,) and len(set(powers.tolist())) == 10"),
        (
            ["docs/extending.md", "docs/definitions.md"],
            "batch = hfjax.dataset(config).windows(0, 200)\n"
            "lost = (batch.samples == 0).mean(1)\n"
            "assert abs(lost - batch.drawn['dropouts.share']).max() < 0.12\n"
            "assert metrics['accuracy'] > 0.95\n"
            "assert (model.probabilities(batch.samples).argmax(1) == batch.label).mean() > 0.95",
        ),
    ],
    ids=["readme", "data", "extending"],
)
def test_documented_python_runs(pages, check, tmp_path):
    blocks = [block for page in pages for block in find_code_blocks(page, "python")]
    (tmp_path / "page.py").write_text("\n".join([*blocks, check]))
    command = [sys.executable, "-m", "hfjax", "--plugin", "page.py", "list"]
    listed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)
    for mode in ("my-qpsk", "my-fsk100"):
        assert (mode in listed.stdout) == ("docs/extending.md" in pages)


def test_links_resolve_and_cover_every_page():
    targets = set()
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!http)([^)]+)\)", text):
            relative_path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / (relative_path or Path(page).name)
            assert target.exists(), f"{page} links to {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", name).replace(" ", "-") for name in headings]
                assert anchor in anchors, f"{page} links to {link}"
            if page == "README.md":
                targets.add(relative_path)
    assert {page for page in PAGES if page.startswith("docs/")} <= targets


def test_documented_commands_have_their_options():
    commands = get_command(app).commands
    lines = [
        line
        for page in PAGES
        for block in find_code_blocks(page, "sh")
        for line in re.findall(r"\bhfjax (?:--plugin \S+ )?(\w+ .*)", block)
    ]
    assert len(lines) > 30
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= options, line


@pytest.mark.parametrize("config", [DataConfig, TrainingConfig, ParallelConfig, SceneConfig])
def test_every_config_key_is_documented(config):
    assert set(config.model_fields) <= set(re.findall(r"`(\w+)`", PAGES["docs/configuration.md"]))


def test_impairments_are_documented_in_their_order():
    first_cells = re.findall(r"^\| (`[\w`, ]+`) \|", PAGES["docs/channel.md"], re.MULTILINE)
    documented = re.findall(r"\w+", " ".join(first_cells))
    assert documented == [name for name in IMPAIRMENTS if name not in PLUGIN_NAMES]
