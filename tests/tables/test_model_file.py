"""The `.zg` file gives back what was saved, and no file can do harm."""

import contextlib
import copy
import dataclasses
import hashlib
import json
import random
import signal
import struct
import subprocess
import sys
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import logit

import zerogap as zg
from zerogap.formats.atomic import replacing
from zerogap.formats.zg import schema
from zerogap.formats.zg.archive import Archive
from zerogap.formats.zg.fields import Record, record
from zerogap.tables.model import TableRegression

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ [1, -2, 0.5] + RNG.normal(size=40)
CLASSES = np.digitize(Y, [-1, 1])
FRAME = pd.DataFrame(X, columns=["a", "너비", "<c>"])

FITS = {
    "text labels": lambda: zg.SVC(probability=True).fit(
        FRAME, pd.Series(CLASSES).map("c{}".format)
    ),
    "hard margin": lambda: zg.SVC(C=np.inf, gamma=5.0).fit(X, Y > 0),
    "class weights": lambda: zg.NuSVC(class_weight={0: 2, 2: 1.5}, nu=0.2).fit(X, CLASSES),
    "sparse": lambda: zg.SVR().fit(csr_array(X), Y),
    "no vectors": lambda: zg.SVR(epsilon=100).fit(X, Y),
    "linear kernel": lambda: zg.NuSVR(kernel="linear").fit(X.astype(np.float32), Y),
    "one class": lambda: zg.OneClassSVM().fit(X),
    "linear svc": lambda: zg.LinearSVC(loss="hinge").fit(X, np.array(list("abc"))[CLASSES]),
    "linear svr": lambda: zg.LinearSVR().fit(X, Y),
    "least squares": lambda: zg.LinearRegression().fit(FRAME, Y),
    "descent": lambda: zg.LinearRegression(solver="gd").fit(X, Y),
    "two targets": lambda: zg.Ridge(alpha=np.array([1.0, 2])).fit(X, np.c_[Y, Y**2]),
    "ridge cv": lambda: zg.RidgeCV().fit(X, Y),
}


@pytest.mark.parametrize("name", FITS)
def test_an_estimator_comes_back_whole(name, tmp_path):
    fitted = FITS[name]()
    zg.save(fitted, tmp_path / "m.zg")
    loaded = zg.load(tmp_path / "m.zg")
    assert type(loaded) is type(fitted)
    np.testing.assert_equal(loaded.get_params(), fitted.get_params())
    assert loaded.certificate_ == fitted.certificate_
    assert {key for key in vars(fitted) if key.endswith("_")} <= vars(loaded).keys()
    data = FRAME if hasattr(fitted, "feature_names_in_") else X
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(fitted, method):
            expected = getattr(fitted, method)(data)
            np.testing.assert_array_equal(getattr(loaded, method)(data), expected, strict=True)
    zg.save(loaded, tmp_path / "again.zg")
    assert (tmp_path / "again.zg").read_bytes() == (tmp_path / "m.zg").read_bytes()


def test_a_precomputed_kernel_and_a_core_model(tmp_path):
    fitted = zg.SVC(kernel="precomputed", random_state=np.random.RandomState(1)).fit(X @ X.T, Y > 0)
    for model in (fitted, fitted.model_):
        zg.save(model, tmp_path / "m.zg")
        assert zg.verify(zg.load(tmp_path / "m.zg"), X @ X.T, Y > 0).ok


def test_a_result_of_ols_comes_back_without_its_rows(tmp_path):
    penguins, path = zg.datasets.penguins(), tmp_path / "m.zg"
    fitted = zg.ols("body_mass_g ~ sex * poly(bill_depth_mm, 2)", penguins, cluster="island")
    zg.save(fitted, path)
    assert str(zg.load(path)) == str(fitted)
    np.testing.assert_array_equal(zg.load(path).predict(penguins), fitted.predict(penguins))
    with pytest.raises(zg.InputError, match="fitted rows"):
        zg.load(path).anova()
    with pytest.raises(zg.InputError, match="objects of your program"):
        zg.save(zg.ols("year ~ I(body_mass_g * X.size)", penguins), path)


def test_what_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(zg.InputError, match="'kernel' is a function"):
        zg.save(zg.SVC(kernel=lambda a, b: a @ b.T).fit(X, Y > 0), tmp_path / "m.zg")
    with pytest.raises(zg.InputError, match="dict is not one of"):
        zg.save({}, tmp_path / "m.zg")
    with pytest.raises(ValueError, match="not fitted"):
        zg.save(zg.SVC(), tmp_path / "m.zg")
    assert not list(tmp_path.iterdir())


UNSTORED = {
    "inference": {"wishart"},
    "within_inference": {"effect_codes", "wishart"},
    "panel": {"response"},
    "design": {"context", "fitted"},
    "ols": {"classical", "rows", "kept", "frame", "time", "unit", "repeats_column"},
    "formula": {"imputes"},
    "quantile_formula": {"rows", "weights_column", "repeats_column"},
    "quantile_inference": {"n_clusters", "cluster_names", "df_params"},  # It is never clustered.
}
MODULES = [module for name, module in sys.modules.items() if name.startswith(schema.__name__)]
RECORDS = {r.type: r for m in MODULES for r in vars(m).values() if isinstance(r, Record)}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_the_schema_and_the_manual_have_every_field(record):
    names = {field.name for field in dataclasses.fields(record.cls) if field.init}
    assert {*record.attributes.values()} == names - UNSTORED.get(record.type, set())
    manual = (Path(__file__).parents[2] / "docs/model-file.md").read_text(encoding="utf-8")
    assert not [name for name in (record.type, *record.fields) if f"`{name}`" not in manual]


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    del members["SHA256SUMS"]
    return json.loads(members.pop("model.json")), members


def pack(path, manifest, members, method=zipfile.ZIP_STORED):
    """An archive whose checksums are right, whatever it holds."""
    members = {"model.json": json.dumps(manifest).encode(), **members}
    sums = "".join(f"{hashlib.sha256(data).hexdigest()}  {n}\n" for n, data in members.items())
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in {**members, "SHA256SUMS": sums}.items():
            archive.writestr(name, data)


@pytest.fixture
def saved(tmp_path):
    zg.save(zg.SVC().fit(X, CLASSES), tmp_path / "m.zg")
    return tmp_path / "m.zg"


def test_a_cut_off_file_is_called_that(saved):
    content = saved.read_bytes()
    for length in range(2, len(content), 97):
        saved.write_bytes(content[:length])
        with pytest.raises(zg.InputError, match="cut off"):
            zg.load(saved)


def test_a_changed_byte_is_refused_or_changes_nothing(saved):
    content, expected, rng = (
        saved.read_bytes(),
        zg.load(saved).decision_function(X),
        random.Random(0),
    )
    for _ in range(250):
        changed = bytearray(content)
        changed[rng.choice([rng.randrange(len(content)), -rng.randrange(700)])] = rng.randrange(256)
        saved.write_bytes(changed)
        try:
            np.testing.assert_array_equal(zg.load(saved).decision_function(X), expected)
        except zg.InputError:
            continue


def test_the_checksums_notice_an_edit_that_zip_would_not(saved):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(saved, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data[::-1] if name == "arrays/0" else data)
    with pytest.raises(zg.InputError, match="checksums"):
        zg.load(saved)


def test_a_newer_version_is_refused(saved):
    manifest, members = unpacked(saved)
    pack(saved, manifest | {"version": 99}, members, zipfile.ZIP_DEFLATED)
    with pytest.raises(zg.InputError, match=r"version 99 .* Upgrade"):
        zg.load(saved)


@pytest.mark.parametrize("name", ["load", "os.system", "datasets", "InputError", "__class__"])
def test_a_file_can_name_only_an_estimator(saved, name):
    manifest, members = unpacked(saved)
    manifest["model"]["class_name"] = name
    pack(saved, manifest, members)
    with pytest.raises(zg.InputError, match="no estimator named"):
        zg.load(saved)


@pytest.mark.parametrize("trick", ["bomb", "understated bomb", "bzip2", "a billion vectors"])
def test_a_hostile_size_costs_no_memory(saved, trick):
    manifest, members = unpacked(saved)
    if trick == "a billion vectors":
        manifest["model"]["model_"]["support_vectors"]["shape"][0] = 10**9
    else:
        members["zeros"] = bytes(2_000_000 if trick == "bzip2" else 30_000_000)
    pack(saved, manifest, members, zipfile.ZIP_BZIP2 if trick == "bzip2" else zipfile.ZIP_DEFLATED)
    if trick == "understated bomb":
        sizes = struct.pack("<I", 30_000_000), struct.pack("<I", 100)
        saved.write_bytes(saved.read_bytes().replace(*sizes))
    tracemalloc.start()
    with pytest.raises(zg.InputError, match="damaged"):
        zg.load(saved)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


TESTS = Path(__file__).parents[1]
SAMPLES = Path(__file__).with_name("samples")
FROZEN = {
    name: results
    for path in sorted(SAMPLES.glob("*.json"))
    for name, results in json.loads(path.read_text(encoding="utf-8")).items()
}
FUZZ_ROUNDS = 40  # For each sample.
ODD = [None, True, -1, 0, 1, 2, 10**9, 10**30, 0.5, "nan", "", "linear", [], [0], [10**9, 0], {}]


def input_for(model):
    if hasattr(model, "encoding") or hasattr(model, "design"):
        return zg.datasets.penguins().drop_nulls().gather_every(60)
    rows = np.cos(np.arange(18.0)).reshape(6, 3)
    names = getattr(model, "feature_names_in_", None)
    return rows if names is None else pd.DataFrame(rows, columns=names)


def results(model):
    data, found = input_for(model), {}
    for method in ("predict", "decision_function", "predict_proba"):
        with contextlib.suppress(AttributeError, zg.InputError):
            found[method] = np.ravel(getattr(model, method)(data)).tolist()
    if isinstance(model, TableRegression):
        found["intervals"] = model.inference.intervals(model.features(data).X)[1].sd.tolist()
    return found


@pytest.mark.parametrize("name", FROZEN)
def test_a_stored_file_still_predicts_the_same(name):
    """These files are never written again."""
    found = results(zg.load(SAMPLES / name))
    assert found.keys() >= FROZEN[name].keys() >= {"predict"}
    if "predict_proba" in FROZEN[name]:
        # The recorded scores are log-odds, but a model's scores are its machines' votes.
        scores = np.reshape(found["decision_function"], (6, 3))
        assert (scores.round().sum(1) == 3).all()
        assert zg.load(SAMPLES / name).classes_[scores.argmax(1)].tolist() == found["predict"]
        found["decision_function"] = logit(found["predict_proba"]).tolist()
    for method, expected in FROZEN[name].items():
        is_text = isinstance(expected[0], str)
        assert found[method] == (expected if is_text else pytest.approx(expected, 1e-9, 1e-12))


def test_the_samples_hold_every_kind_of_record():
    paths = [
        *SAMPLES.glob("*.zg"),
        *TESTS.glob("quantiles/samples/*.zg"),
        *TESTS.glob("lasso/*.zg"),
    ]
    manifests = [unpacked(path)[0] for path in paths]
    assert {node[key] for m in manifests for node, key in places(m) if key == "type"} == {*RECORDS}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FROZEN)
def test_a_fuzzed_manifest_is_refused_or_predicts_numbers(name, tmp_path):
    rng, path = random.Random(name), tmp_path / "fuzz.zg"
    original, members = unpacked(SAMPLES / name)
    pack(path, original, members)
    intact = zg.load(path)
    rows = input_for(intact)
    shape, used = np.shape(intact.predict(rows)), 0
    for _ in range(FUZZ_ROUNDS):
        manifest = copy.deepcopy(original)
        node, key = rng.choice(list(places(manifest)))
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = rng.choice(ODD)
        pack(path, manifest, members)
        try:
            with warnings.catch_warnings(
                record=True, action="always", category=UserWarning
            ) as said:
                predictions = np.asarray(zg.load(path).predict(rows))
        except zg.InputError:
            continue
        used += 1
        assert predictions.shape == shape, (key, node)
        # A changed level leaves some rows with an unknown one, and their NaN comes with a warning.
        if predictions.dtype.kind == "f" and not said:
            assert np.isfinite(predictions).all(), (key, node)
    assert 0 < used < FUZZ_ROUNDS


def test_a_renamed_attribute_keeps_its_stored_name_and_older_versions_migrate():
    @dataclasses.dataclass
    class Circle:
        radius: float
        unit: str

    steps = {
        2: lambda old: old | {"unit": f"{old['unit']}m"},
        1: lambda old: {"radius": old["radius"] / 2, "unit": "c"},
    }
    fields = {"r": schema.REAL, "unit": schema.TEXT}
    circle = record("circle", fields, renamed={"r": "radius"}, migrations=steps)(lambda: Circle)
    by_version = {1: {"r": 6}, 2: {"r": 3, "unit": "c"}, 3: {"r": 3, "unit": "cm"}}
    for version, stored in by_version.items():
        stored["type"] = "circle"
        assert circle.read(stored, Archive({}, version)) == Circle(3, "cm")
        assert circle.from_plain(stored, version) == Circle(3, "cm")
    assert circle.write(Circle(3, "cm"), Archive({})) == by_version[3]
    assert circle.to_plain(Circle(3, "cm")) == by_version[3]


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(saved):
    resource = pytest.importorskip("resource")
    earlier, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    model = zg.SVR().fit(X, Y)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # As if the disk were full.
    try:
        with pytest.raises(OSError, match=r"m\.zg"):
            zg.save(model, saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (earlier, [saved])


def test_a_killed_write_leaves_the_earlier_file(saved):
    earlier = saved.read_bytes()
    script = (
        "import os, sys; from zerogap.formats.atomic import replacing\n"
        "with replacing(sys.argv[1]) as file: file.write(bytes(10**5)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, saved]).returncode == -signal.SIGKILL
    assert saved.read_bytes() == earlier


def test_a_replaced_file_keeps_its_links_and_permissions(saved):
    saved.chmod(0o600)
    (link := saved.with_name("link")).symlink_to(saved)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), saved.read_bytes()) == (True, b"new")
    assert saved.stat().st_mode & 0o777 == 0o600
