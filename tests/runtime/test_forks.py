"""What a pre-forking server does: use everything once, fork, and go on in the child."""

import multiprocessing
import os
import threading
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import zerogap as zg
from zerogap.cli import main
from zerogap.runtime import forks

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
PENGUINS = str(zg.datasets.path("penguins"))


def in_child(function):
    """Its result in a forked child that, like a pool's worker, is a daemon."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(function()), daemon=True)
    child.start()
    theirs.close()
    try:
        assert ours.poll(120), "The child hangs."
        return ours.recv()
    finally:
        child.kill()
        child.join()


def refusal(function, *arguments):
    with pytest.raises((zg.InputError, OSError)) as raised:
        function(*arguments)
    return type(raised.value), str(raised.value)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    options = {
        "svm": ["--target", "species"],
        "formula": ["--formula", "body_mass_g ~ island + log(bill_length_mm)"],
    }
    for name, words in options.items():
        assert main(["fit", PENGUINS, *words, "-o", str(folder / f"{name}.zg")]) == 0
    return [folder / f"{name}.zg" for name in options]


def test_a_child_gives_the_parents_results_warnings_and_errors(files):
    polars, pandas = zg.datasets.penguins(), pd.read_csv(PENGUINS)
    polars = pl.concat([polars[:100], polars[100:]], rechunk=False)
    complete = polars.drop_nulls()
    X, y = complete.select("bill_length_mm", "flipper_length_mm"), complete["species"]
    mass = complete.select("body_mass_g")

    def everything():
        results = [zg.datasets.penguins().rows()]
        for model in map(zg.load, files):
            for data in (pandas, polars, PENGUINS, pandas.head(3).to_dict("list")):
                results.append(model.predict(data))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                results.append(model.predict(pandas.assign(island="Atlantis").head(2)))
            assert "Atlantis" in str(caught[0].message)
            results += [zg.verify(model, pandas).ok, str(zg.explain(model, pandas))]
            results += [refusal(model.predict, data) for data in (pandas[["sex"]], "absent.csv")]
        results.append(zg.SVC().fit(X, y).predict(X))
        results.append(zg.Ridge().fit(X, mass).score(X, mass))
        results.append(str(zg.explain(zg.Ridge().fit(X, mass), X, mass)))
        for data in (pandas, polars):
            fit = zg.ols("body_mass_g ~ sex + np.log(bill_length_mm)", data, cluster="island")
            results += [np.asarray(fit.bse), np.asarray(fit.predict(data))]
        results.append(np.asarray(zg.ols("body_mass_g ~ center(bill_length_mm)", polars).params))
        return results

    expected = everything()
    np.testing.assert_equal(in_child(everything), expected)


@pytest.mark.parametrize("n_rows", [0, 5, 300_000])
def test_polars_frames_of_any_length_and_type_are_handed_over(n_rows):
    number = pl.int_range(n_rows) % 3
    word = number.cast(pl.String)
    frame = pl.select(
        number=number,
        gaps=pl.when(number > 0).then(number / 2),
        truth=number > 0,
        word=word,
        category=word.cast(pl.Categorical),
        ordered=word.cast(pl.Enum(["2", "1", "0"])),
        day=number.cast(pl.Date),
        time=number.cast(pl.Datetime("ms", "UTC")),
        amount=number.cast(pl.Decimal(10, 2)),
        nested=pl.concat_list(number, number),
        record=pl.struct(number=number, word=word),
    )
    frame = pl.concat([frame[:2], frame[2:]], rechunk=False)

    def there_and_back():
        back = forks.with_polars(pl.DataFrame.clone, frame)
        return back.schema, forks.with_polars(pl.DataFrame.equals, back, frame)

    assert in_child(there_and_back) == (frame.schema, True)


def test_a_child_follows_its_folder_and_outlives_its_helper(files, tmp_path):
    model = zg.load(files[1])
    expected = model.predict(PENGUINS)
    zg.datasets.penguins().write_parquet(tmp_path / "rows.parquet")

    def predictions():
        failure = refusal(forks.with_polars, os._exit, 1)
        first = model.predict(PENGUINS)
        os.chdir(tmp_path)
        return failure, first, model.predict("rows.parquet")

    (_, message), *results = in_child(predictions)
    assert "forked" in message
    np.testing.assert_equal(results, [expected, expected])


def test_what_cannot_be_handed_over_names_the_cause(files, capfd):
    assert in_child(lambda: main(["predict", str(files[0]), PENGUINS])) != 0
    assert "forked from one that had used it" in capfd.readouterr().err


def test_a_child_needs_no_lock_that_another_thread_held():
    from numba.core.compiler_lock import global_compiler_lock

    from zerogap.runtime.jit import compiled
    from zerogap.tables.batch import Batch

    inside, forking, done = threading.Event(), threading.Event(), threading.Event()

    class SlowHeader(tuple):
        def __iter__(self):
            with global_compiler_lock:
                inside.set()
                forking.wait()
                done.wait(0.3)
            done.wait()
            return super().__iter__()

    def positions(header):
        return Batch(header, None, None, "")._positions

    def codes():
        return positions(("a", "b")), compiled(eval("lambda x: x + 1"))(1)

    holder = threading.Thread(target=lambda: positions(SlowHeader()))
    holder.start()
    try:
        assert inside.wait(60)
        forking.set()
        assert in_child(codes) == ({"a": [0], "b": [1]}, 2)
    finally:
        done.set()
        holder.join()


@pytest.mark.parametrize(
    ("before", "is_lost"),
    [
        ("import polars; polars.read_csv(b'a\\n1')", True),
        ("import zerogap.runtime.forks, polars", False),
        ("pass", False),
    ],
)
def test_only_a_child_whose_parent_used_polars_needs_a_helper(run_python, before, is_lost):
    code = f"""
        import os
        {before}
        if os.fork():
            os.wait()
        else:
            import polars, zerogap as zg
            from zerogap.runtime.forks import has_lost_polars

            print(zg.datasets.houses().shape, has_lost_polars())
    """
    assert run_python(code) == [f"(4, 3) {is_lost}"]
