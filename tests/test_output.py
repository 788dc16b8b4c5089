import pytest

from fedgat_app.errors import FedGATError
from fedgat_app.storage.staged import check_free, partial_folder, staged


@pytest.mark.parametrize("made_beforehand", [False, True])
def test_output_appears_only_when_complete(tmp_path, made_beforehand):
    out = tmp_path / "runs" / "march.v2"
    if made_beforehand:
        out.mkdir(parents=True)
    with staged(out) as folder:
        assert folder == partial_folder(out) == tmp_path / "runs" / "march.v2.partial"
        (folder / "result").write_text("done")
        assert not (out / "result").exists()
    assert (out / "result").read_text() == "done"
    assert list(out.parent.iterdir()) == [out]
    assert list(out.iterdir()) == [out / "result"]


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt, SystemExit])
def test_failure_leaves_nothing(tmp_path, failure):
    with pytest.raises(failure), staged(tmp_path / "out") as folder:
        (folder / "half").write_text("x")
        raise failure
    assert list(tmp_path.iterdir()) == []


def test_existing_work_is_refused(tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("mine")
    for out in (kept, tmp_path):
        with pytest.raises(FedGATError, match="already exists"):
            check_free(out)
        with pytest.raises(FedGATError, match="already exists"), staged(out):
            pass
    assert kept.read_text() == "mine"


def test_second_writer_is_refused_and_first_is_unharmed(tmp_path):
    out = tmp_path / "out"
    with staged(out) as folder:
        (folder / "first").touch()
        with pytest.raises(FedGATError, match="Another command is writing"), staged(out):
            pass
    assert (out / "first").exists()


@pytest.mark.parametrize("kind", ["folder", "file", "link", "unfinished run"])
def test_a_partial_that_is_not_ours_is_kept(tmp_path, kind):
    partial = tmp_path / "out.partial"
    kept = {"file": partial, "unfinished run": partial / "run.lock"}.get(kind, partial / "notes")
    if kind == "link":
        (tmp_path / "elsewhere").mkdir()
        partial.symlink_to(tmp_path / "elsewhere")
        (partial / "fedgat-output.lock").touch()
    kept.parent.mkdir(exist_ok=True)
    kept.write_text("mine")
    with pytest.raises(FedGATError, match="is in the way"), staged(tmp_path / "out"):
        pass
    assert kept.read_text() == "mine"


def test_work_that_appears_meanwhile_is_kept(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(FedGATError, match="already exists"), staged(out):
        out.write_text("mine")
    assert out.read_text() == "mine"


def test_folder_under_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FedGATError, match="Cannot write"), staged(tmp_path / "file" / "out"):
        pass
