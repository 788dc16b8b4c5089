"""docs/architecture.md names real files, and its three recipes work as they are written."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from small_sites import make_sites

import fedgat_app

PACKAGE = Path(fedgat_app.__file__).parent
DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "architecture.md").read_text(encoding="utf-8")

USES_ALL_THREE = """
from fedgat_app import api
from fedgat_app.federation.size_power import SizePower
from fedgat_app.protocol.requests import CountCases

class Counting(SizePower):
    def update(self, server_round, averaged):
        print(sum(self.roster.ask(CountCases(split)).sum["counts"][0] for split in (1, 2)))
        return averaged

settings = {"rounds": 1, "sketch-size": 0, "trees": False, "threads": 1}
api.train("sites", "run", settings | {"strategy": "__main__:Counting", "strategy.power": 0})
api.write_scores("sites", "run", "alerts", top=1)
"""


def test_every_module_that_the_docs_name_exists():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    named = set(re.findall(r"`((?:\w+/)+\w+\.py)`", text))
    roots = (PACKAGE, DOCS.parent)
    assert named and not [path for path in named if not any((r / path).exists() for r in roots)]


def test_a_family_a_job_and_a_strategy_can_be_added_as_the_page_says(tmp_path):
    def register(path, after, entry, first_line=""):
        text = (package / path).read_text()
        assert after in text and entry in PAGE
        (package / path).write_text(first_line + text.replace(after, f"{after}{entry}, "))

    package = shutil.copytree(PACKAGE, tmp_path / "fedgat_app")
    for path, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        with (package / path).open("a") as file:
            file.write(code)
    imported = "from fedgat_app.features.families.round_amount import RoundAmount\n"
    register("features/catalogue.py", "list[type[RowColumn]] = [", "RoundAmount", imported)
    register("site/handler.py", "str] = {", 'requests.CountCases: "count_cases:count_cases"')

    make_sites(tmp_path / "sites", "transfers")
    done = subprocess.run(
        [sys.executable, "-c", USES_ALL_THREE], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    model, metrics = (
        json.loads((tmp_path / "run" / name).read_bytes())
        for name in ("model.json", "metrics.json")
    )
    assert "[amount past a round hundred]" in model["encoding"]["context"]["numbers"]
    sites = metrics["sites"].values()
    assert int(done.stdout) == sum(s[k]["positives"] for s in sites for k in ("validation", "test"))
    assert set(metrics["weights"].values()) == {1 / 3}
