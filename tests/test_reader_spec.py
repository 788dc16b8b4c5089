"""site.toml, and finding sites."""

import subprocess
import sys

import pytest

from fedgat_app.data.spec import find_sites, load_spec
from fedgat_app.errors import FedGATError

NODES = '[nodes]\nfile = "n.csv"\nid = "id"\nlabel = "y"\n'
EDGES = '[edges]\nfile = "e.csv"\nsource = "a"\ntarget = "b"\n'


def write(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "site.toml").write_text(text, encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODES + 'featurs = ["x"]', r"\[nodes\] 'featurs'.*Did you mean 'features'"),
        ('time_unit = "1s"\n' + NODES, "Did you mean 'time-unit'"),
        (NODES + '[policy]\nexchange = "false"', "true or false"),
        (NODES + "time = 3", "`time` must be text"),
        (NODES + 'links = ["card"]', "list of lists"),
        (NODES + 'query = "from x"', "either `file` or `query`"),
        (EDGES, "exactly one"),
        (NODES + EDGES + 'label = "y"', "exactly one"),
        (NODES + EDGES + 'split = "s"', "no `label`"),
        (NODES.replace('id = "id"', "") + EDGES, "needs an `id`"),
        ('time-unit = "0s"\n' + NODES, "positive number"),
        ('encoding = "zip"\n' + NODES, "unknown"),
        ('date-format = "dd/mm"\n' + NODES, "day-first"),
        ('name = "../up"\n' + NODES, "file name"),
        ('name = "NUL"\n' + NODES, "file name"),
        ("name = bank", "line 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(FedGATError, match=message):
        load_spec(write(tmp_path / "site", text))


def test_defaults(tmp_path):
    spec = load_spec(write(tmp_path / "bank-a", '\ufefftime-unit = "2 days"\n' + NODES))
    assert (spec.name, spec.time_unit, spec.policy.exchange) == ("bank-a", 172800, False)


def test_sites_come_in_name_order_and_names_must_differ(tmp_path):
    one = write(tmp_path / "1", 'name = "b"\n' + NODES)
    two = write(tmp_path / "2", 'name = "a"\n' + NODES)
    (tmp_path / "notes").mkdir()
    assert list(find_sites(tmp_path).items()) == [("a", two), ("b", one)]
    assert find_sites(one) == {"b": one}
    with pytest.raises(FedGATError, match="fedgat init"):
        find_sites(tmp_path / "notes")
    write(tmp_path / "3", 'name = "B"\n' + NODES)
    with pytest.raises(FedGATError, match="both named"):
        find_sites(tmp_path)


def test_specs_and_times_need_no_heavy_library():
    code = "import sys, fedgat_app.data.spec; print({'numpy', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
