import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
import torch
from torchvision.ops import box_iou

import visrec_torch
from visrec_torch._utils.files import locked
from visrec_torch.data.video import read_frames, read_from
from visrec_torch.search.appearances import appearances
from visrec_torch.search.detecting import Detectors
from visrec_torch.search.indexing import update_index
from visrec_torch.search.store import open_index


@pytest.fixture
def calls(monkeypatch):
    """How many models looked at each image."""
    real, seen = Detectors.__call__, []
    monkeypatch.setattr(
        Detectors, "__call__", lambda self, models, image: seen.append(len(models)) or real(self, models, image)
    )
    return seen


def names(hits):
    return [Path(hit["path"]).name for hit in hits]


def test_hits_are_what_predict_finds_and_media_is_untouched(library):
    before = {path: path.stat().st_mtime_ns for path in library.media.rglob("*")}
    assert library.index().exit_code == 0
    hits, expected = library.search(), visrec_torch.predict(library.model.model, library.media / "a.png")[0]
    assert names(hits) == ["a.png", "<b>é.png"]
    assert hits[0] == {
        "path": expected.path,
        "score": pytest.approx(expected.scores[0]),
        "boxes": [pytest.approx(b, abs=0.06) for b in expected.boxes],
    }
    assert names(library.search("--limit", 1)) == names(library.search("--threshold", hits[0]["score"])) == ["a.png"]
    assert before == {path: path.stat().st_mtime_ns for path in library.media.rglob("*")}
    assert "It has person." in library.run("search", "cat").output


def test_only_what_changed_is_done_again(library, calls, sample_run, tmp_path):
    library.index()
    shutil.copy(library.media / "a.png", library.media / "blank.png")
    (library.media / "a.png").unlink()
    library.index()
    assert calls == [1] * 4
    assert names(library.search()) == ["blank.png", "<b>é.png"]
    shutil.copy(sample_run("hog_detector").output_dir / "model.safetensors", tmp_path)
    library.index("--model", tmp_path)
    assert calls == [1] * 6
    assert sorted(names(library.search())) == ["<b>é.png", "blank.png"]
    model = visrec_torch.load(tmp_path)
    model.thresholds += 9
    visrec_torch.save(model, tmp_path / "model.safetensors")
    library.index("--model", tmp_path)
    assert calls == [1] * 8
    assert library.search()[0]["score"] == pytest.approx(
        visrec_torch.predict(library.model.model, library.media / "blank.png")[0].scores[0]
    )


def test_an_unchanged_folder_and_a_search_need_no_torch(library):
    library.index()
    script = "import sys; sys.modules['torch'] = None; from visrec_torch.cli import app; app()"
    for words, said in (
        (["index", library.media, "--model", library.model.output_dir], "3 unchanged"),
        (["search", "person"], "a.png"),
    ):
        done = subprocess.run(
            [sys.executable, "-c", script, *words, "--index", library.folder], capture_output=True, text=True
        )
        assert said in done.stdout, done.stderr


def test_a_missing_folder_or_disk_keeps_its_entries(library, tmp_path):
    library.index()
    library.media.rename(tmp_path / "away")
    result = library.index()
    assert (result.exit_code, len(library.search())) == (1, 2)
    assert "my media is missing. Its 3 files stay" in result.stderr
    library.media.mkdir()  # as an empty mount point is
    with open_index(library.folder) as database, database:
        database.execute("UPDATE files SET disk = 'another'")
    assert "disk that is missing" in library.index().stderr
    assert len(library.search()) == 2


def test_unreadable_files_are_named_and_the_rest_go_on(library):
    for name in ("0.jpg", "0.mp4"):
        (library.media / name).write_bytes(b"not this")
    result = library.index()
    assert (result.exit_code, len(library.search())) == (1, 2)
    assert all(name in result.stderr for name in ("0.jpg", "0.mp4"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v.avi", {}),
        ("v.mkv", {"times": [n / 25 for n in range(100)] + [4 + n / 5 for n in range(40)]}),
        ("v.mp4", {"codec": "libx264", "turned": True}),
    ],
)
def test_appearances_in_a_video(name, options, library):
    library.film(name, [(1.2, 3), (4.1, 5.3), (9.7, 12)], **options)
    library.index()
    hits = sorted((hit for hit in library.search() if "start" in hit), key=lambda hit: hit["start"])
    assert [(hit["start"], hit["end"]) for hit in hits] == [
        pytest.approx(span, abs=0.5) for span in ((1.2, 5.3), (9.7, 12))
    ]
    assert box_iou(torch.tensor(hits[1]["boxes"]), library.box).item() > 0.5
    for frame, image in read_frames(library.media / name, lambda frame: frame.number % 19 == 0):
        time, sought = next(read_from(library.media / name, frame.time))
        assert (time, torch.equal(sought, image)) == (pytest.approx(frame.time), True)


def test_a_stopped_video_resumes_and_is_searched_meanwhile(library, calls, monkeypatch):
    library.film("v.avi", [(1, 9)])
    counted, meanwhile = Detectors.__call__, []

    def stop_once(*arguments):
        if len(calls) == 13 and not meanwhile:
            meanwhile.extend(library.search())
            raise KeyboardInterrupt
        return counted(*arguments)

    monkeypatch.setattr(Detectors, "__call__", stop_once)
    assert (library.index().exit_code, library.index().exit_code) == (130, 0)
    assert (len(meanwhile), len(calls)) == (2, 3 + 24)
    assert [(hit["start"], hit["end"]) for hit in library.search() if "start" in hit] == [(1, 8.75)]


def test_weak_appearances_stay_clear_of_sure_ones():
    moments = [(n / 2, [[0, 0, 1, 1, 1.0 if 20 <= n < 24 else -1.0]]) for n in range(40)]
    found = [(own.score, own.start, own.end) for own in appearances(moments, 0, 0.5, 20)]
    assert found == [(1, 10, 11.75), (-1, 0, 7.25), (-1, 14.5, 19.75)]


def test_a_wrong_index_is_explained(library):
    assert "no index" in library.run("search", "person").output
    library.index()
    sqlite3.connect(library.folder / "index.sqlite").execute("PRAGMA user_version = 99").connection.close()
    assert "newer format 99" in library.index().output
    (library.folder / "index.sqlite").write_bytes(b"something else" * 99)
    assert "Cannot use the index" in library.index().output


def test_an_index_in_a_read_only_folder_is_searched(library, monkeypatch):
    library.index()
    hits = library.search()
    monkeypatch.setattr("os.access", lambda path, mode: mode != os.W_OK)  # permissions do not hold the administrator
    with open_index(library.folder) as database:
        assert database.execute("SELECT count(*) FROM files").fetchone()[0] == 3
        assert [path.name for path in library.folder.iterdir()] == ["index.sqlite"]
    assert library.search() == hits


def test_a_second_command_waits_for_the_index(library):
    sources = [str(library.model.output_dir)]
    with ThreadPoolExecutor() as pool:
        with locked(library.folder):
            second = pool.submit(update_index, [library.media], library.folder, sources, print)
            assert not wait([second], 0.5).done
            assert not (library.folder / "index.sqlite").exists()
        assert second.result().startswith("Indexed 3 files")
