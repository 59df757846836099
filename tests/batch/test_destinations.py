"""What a batch run may change. The stylizer is a fake whose result encodes its source and its style."""

import os
import random
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxstyle import InputError, load_model, read_image, stylize_files, write_image
from jaxstyle.batch import destinations, digests, manifest, runner, targets
from jaxstyle.controls import Controls
from tests.helpers import DATA

MANIFEST = Path("out/.jaxstyle.jsonl")


class FakeStylizer:
    def __init__(self, style, model, style_mask, **controls):
        self.controls, self.style = Controls(**controls), style[0]

    def with_masks(self, **masks):
        return self

    def __call__(self, content, progress):
        return np.concatenate([content, self.style])


class SimulatedKill(BaseException):
    pass


@pytest.fixture(autouse=True)
def fake_stylizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "Stylizer", FakeStylizer)


def encode_id(image_id):
    return np.array([[[image_id // 256, image_id % 256, 0]]], "u1")


def write_source(path, image_id):
    """Every source has the same size and modification time."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_image(path, encode_id(image_id))
    os.utime(path, ns=(10**18, 10**18))


def read_ids(path):
    """Returns the id of the source and, for a result, that of the style."""
    return tuple(int(high) * 256 + int(low) for high, low, _ in read_image(path)[:, 0])


def run_batch(content, style_id=0, output="out", **options):
    return stylize_files(content, output, encode_id(style_id), **options)


def read_visible_files():
    paths = (path for path in Path().rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not any(part[0] == "." for part in path.parts)}


def inject_faults(patch, rng):
    """Each step of a write may fail or be killed, before or after it runs."""

    def raise_randomly():
        if rng.random() < 0.04:
            raise OSError(28, "No space left on device")
        if rng.random() < 0.04:
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # a killed process removes nothing
            raise SimulatedKill

    for owner, name in ((targets, "write_image"), (manifest.Manifest, "append_entry"), (destinations, "replace_file")):
        step = getattr(owner, name)
        patch.setattr(owner, name, lambda *a, step=step, **k: (raise_randomly(), step(*a, **k), raise_randomly()))


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_runs_edits_failures_and_kills_loses_a_file(seed):
    rng, source_paths, edited = random.Random(seed), {}, set()
    sources = [Path(year, name) for year in ("2025", "2026", "2027") for name in ("a.bmp", "a-2.bmp", "in/a.bmp")]

    def replace_source(source):
        write_source(source, image_id := len(source_paths))
        source_paths[image_id] = source

    def run_and_check(content, style_id, has_faults, overwrite):
        before = read_visible_files()
        selected = {source for source in sources if source in content or Path(source.parts[0]) in content}
        selected_ids = {read_ids(source)[0] for source in selected}
        with pytest.MonkeyPatch.context() as patch:
            if has_faults:
                inject_faults(patch, rng)
            try:
                report = run_batch(content, style_id, overwrite=overwrite)
            except SimulatedKill:
                report = None
        after = read_visible_files()
        for path in (path for path in before if after[path] != before[path]):
            assert path.parts[0] == "out" and path not in edited
            old_id, new_id = read_ids(before[path])[0], read_ids(after[path])[0]
            assert new_id in selected_ids
            assert source_paths[old_id] == source_paths[new_id] if overwrite else old_id == new_id
        if report and not has_faults:
            assert all("not an unmodified result" in cause for cause in report.failed.values())
            assert edited or not report.failed
            expected = {(read_ids(source)[0], style_id) for source in selected - set(report.failed)}
            assert sorted(map(read_ids, report.written + report.skipped)) == sorted(expected)

    for source in sources:
        replace_source(source)
    for _ in range(30):
        action, result = rng.random(), Path("out", rng.choice(["a.bmp", "a-2.bmp", "a-3.bmp", "in/a.bmp"]))
        if action < 0.6:
            content = rng.choice([[Path(rng.choice(["2025", "2026", "2027"]))], rng.sample(sources, 3)])
            run_and_check(content, rng.randrange(2), rng.random() < 0.5, rng.random() < 0.3)
        elif action < 0.8:
            replace_source(rng.choice(sources))
        elif action < 0.87:
            result.parent.mkdir(parents=True, exist_ok=True)
            result.write_bytes(rng.randbytes(result.stat().st_size if result.exists() else 9))
            edited.add(result)
        elif action < 0.95:
            result.unlink(missing_ok=True)
            edited.discard(result)
        elif MANIFEST.exists():
            with MANIFEST.open("ab") as file:
                file.write(rng.choice([b'\n{"settings": "', b"\n5", b"\n[[], [], []]", b"\n\xff"]))


def test_sources_with_one_name_are_numbered_in_order_and_keep_their_numbers():
    write_source("2025/a.bmp", 1), write_source("2026/a.bmp", 2)
    assert list(map(read_ids, run_batch(["2025/a.bmp", "2026/a.bmp"]).written)) == [(1, 0), (2, 0)]
    Path("out/a.bmp").unlink()
    assert run_batch("2026").skipped == [Path("out/a-2.bmp")]


def test_overwrite_replaces_only_the_result_of_the_same_path():
    write_source("2025/a.bmp", 1), write_source("2026/a.bmp", 2)
    run_batch("2025"), run_batch("2026", overwrite=True)
    write_source("2026/a.bmp", 3)
    run_batch("2026", overwrite=True)
    assert {path.name: read_ids(path) for path in Path("out").glob("*.bmp")} == {"a.bmp": (1, 0), "a-2.bmp": (3, 0)}


@pytest.mark.parametrize("is_edited_result", [False, True])
def test_a_file_that_is_not_an_unmodified_result_is_kept(is_edited_result):
    write_source("in/a.bmp", 1)
    if is_edited_result:
        run_batch("in")
    write_source("out/a.bmp", 7)
    assert list(run_batch("in", 1, overwrite=True).failed) == [Path("in/a.bmp")] and read_ids("out/a.bmp") == (7,)


def test_a_copied_or_renamed_source_is_recognized():
    write_source("old/in/a.bmp", 1)
    run_batch("old/in", output="old/out")
    shutil.copytree("old", "new", copy_function=shutil.copy)
    os.rename("new/in", "new/renamed")
    assert run_batch("new/renamed", output="new/out").skipped == [Path("new/out/a.bmp")]


@pytest.mark.parametrize(
    "change", [{"style_id": 1}, {"blend": 0.1}, {"model": "scaled"}, {"mask": np.ones((2, 2))}, {"dpi": 300}], ids=str
)
def test_every_setting_invalidates_a_result(change):
    write_source("in/a.bmp", 1)
    if "model" in change:
        change = {"model": jax.tree.map(lambda weights: weights * 2, load_model())}
    assert run_batch("in").written == run_batch("in", blend=0.5).skipped == [Path("out/a.bmp")]
    assert run_batch("in", **change).written == run_batch("in", **change).skipped == [Path("out/a.bmp")]


@pytest.mark.parametrize("name", ["inference/pipeline.py", "assets/narrow-vgg.safetensors"])
def test_a_change_to_the_code_or_the_loss_network_invalidates_a_result(name, monkeypatch):
    shutil.copytree(digests._PACKAGE, "package", ignore=shutil.ignore_patterns("weights", "*.jpg", "*.pyc"))
    write_source("in/a.bmp", 1)
    run_batch("in")
    monkeypatch.setattr(digests, "_PACKAGE", Path("package"))
    monkeypatch.setattr(runner, "compute_code_digest", digests.compute_code_digest.__wrapped__)
    assert run_batch("in").skipped
    with open(f"package/{name}", "ab") as file:
        file.write(b"\n")
    assert run_batch("in").written == [Path("out/a.bmp")]


def test_results_of_version_0_1_are_kept():
    write_source("in/a.bmp", 1), write_source("out/a.bmp", 9)
    MANIFEST.write_text('\n["a.bmp", "5c1d0e7f3a9b2468", []]\n["a.bmp", "5c1d0e7f3a9b2468", [[58, 1], [58, 1]]]')
    assert run_batch("in").written == run_batch("in").skipped == [Path("out/a-2.bmp")]
    assert read_ids("out/a.bmp") == (9,)


def test_fuzzed_manifests_raise_no_error_and_lose_no_result():
    """FUZZ_ITERATIONS sets the length of the run."""
    rng = random.Random(0)
    write_source("old/a.bmp", 1), write_source("new/a.bmp", 2)
    run_batch("old")
    originals = [MANIFEST.read_bytes(), (DATA / "released/batch" / MANIFEST).read_bytes()]
    tokens = [
        b"[" * 10**5,
        b"9" * 5000,
        b"1e999",
        b"null",
        b"\\ud800",
        b"\\u0000",
        b"../",
        b"\xff",
        *b'[ ] { } " ,'.split(),
    ]
    for _ in range(int(os.environ.get("FUZZ_ITERATIONS", 100))):
        data = bytearray(b"".join(rng.choices(originals, k=2)))
        for _ in range(rng.randint(1, 6)):
            offset, start = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
            replacement = rng.choice([rng.choice(tokens), rng.randbytes(1), b"", data[start : start + 40]])
            data[offset : offset + rng.choice([0, 1, 34])] = replacement
        MANIFEST.write_bytes(data)
        report = run_batch("new")
        assert report.written == [Path("out/a-2.bmp")] or "not an unmodified" in report.failed[Path("new/a.bmp")]
        assert read_ids("out/a.bmp") == (1, 0)
        Path("out/a-2.bmp").unlink(missing_ok=True)


def test_concurrent_runs_lose_no_result():
    for index in range(6):
        write_source(f"{index}/a.bmp", index), write_source(f"{index}.bmp", index)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run_batch, "012345"))
        list(pool.map(lambda name: destinations.commit_numbered(Path(f"{name}.bmp"), Path("new.bmp")), "012345"))
    for results in (Path("out").glob("*.bmp"), Path().glob("new*")):
        assert sorted(read_ids(path)[0] for path in results) == list(range(6))


def test_many_styles_are_not_all_kept_in_memory(monkeypatch):
    stylizers, live_counts, initialize = weakref.WeakSet(), [], FakeStylizer.__init__

    def initialize_and_count(self, *arguments, **keywords):
        initialize(self, *arguments, **keywords)
        stylizers.add(self)
        live_counts.append(len(stylizers))

    monkeypatch.setattr(FakeStylizer, "__init__", initialize_and_count)
    for source_id in range(3):
        write_source(f"in/{source_id}.bmp", source_id)
    report = stylize_files("in", "out", {str(style_id): encode_id(style_id) for style_id in range(30)})
    assert list(map(read_ids, report.written)) == [(source, style) for style in range(30) for source in range(3)]
    assert max(live_counts) <= 12 and len(live_counts) <= 2 * 30  # each is validated first, and loaded again once


def test_a_default_directory_without_a_result_yet_is_reused_only_by_the_same_run():
    def claim_directory(source, settings):
        with destinations.claim_default_directory("out", [Path(source)], {settings}) as directory:
            (directory / ".checkpoint").touch()
            return directory.name

    assert list(map(claim_directory, "aaba", "xyxx")) == ["out", "out-2", "out-3", "out"]


def test_earlier_results_in_a_subdirectory_are_not_sources():
    write_source("a.bmp", 1)
    Path("b.ppm").write_bytes(b"P6 1 1 255 \0\2\0")
    run_batch(".", output="first")
    write_source("first/other.bmp", 3)
    assert list(map(str, run_batch(".", 1).written)) == ["out/a.bmp", "out/b.ppm.jpg", "out/first/other.bmp"]


def test_a_raw_file_is_reported_unless_an_image_has_its_stem():
    write_source("in/a.bmp", 1), Path("in/a.NEF").touch(), Path("in/b.NEF").touch()
    assert list(run_batch("in").failed.values()) == ["in/b.NEF: a camera raw file: export a JPEG or TIFF from it"]


def test_no_file_or_directory_ends_a_run(monkeypatch):
    for image_id, name in enumerate(["locked/a", "fine", "huge", "長" * 83]):
        write_source(f"in/{name}.bmp", image_id)
    Path("in/" + "n" * 251 + ".ppm").write_bytes(b"P6 1 1 255 \0\1\0")
    scandir, stylize = os.scandir, FakeStylizer.__call__

    def deny_access(path):  # permissions do not apply to root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    def exhaust_memory(self, content, progress):
        if content[0, 0, 1] == 2:
            raise RuntimeError("RESOURCE_EXHAUSTED: failed to allocate")
        return stylize(self, content, progress)

    monkeypatch.setattr(os, "scandir", deny_access)
    monkeypatch.setattr(FakeStylizer, "__call__", exhaust_memory)
    report = run_batch("in")
    assert len(report.written) == 2
    huge, locked, long_name = (cause for _, cause in sorted(report.failed.items()))
    assert "locked: cannot read the directory" in locked and "huge.bmp: out of memory" in huge
    assert "too long" in long_name


def test_no_input_is_a_target():
    write_source("in/a.bmp", 1), write_source("out/a.bmp", 2)
    with pytest.raises(InputError, match="is an input"):
        stylize_files("in", "missing/../out", "out/a.bmp")
    with pytest.raises(InputError, match="must differ from the content"):
        run_batch("in", output="in")
