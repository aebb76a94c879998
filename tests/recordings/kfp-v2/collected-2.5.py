"""The pipelines of the `collected` recordings. RUNS were submitted in order, and the last was retried through KFP.

KFP 2.5's driver fails on a Collected input, so here only the pipelines' outputs are collected.
"""

# ruff: noqa: PTH123, UP006, UP014, UP035
from typing import List, NamedTuple

from kfp import dsl
from kfp.dsl import Dataset, Input, Metrics, Model, Output

step = dsl.component(base_image="python:3.11", install_kfp_package=False)


@step
def weigh(grapes: Input[Dataset]) -> int:
    with open(grapes.path) as file:
        return len(file.read())


@step
def press(crates: int, juice: Output[Dataset]) -> int:
    with open(juice.path, "w") as file:
        file.write(f"juice {crates}")
    juice.metadata["crates"] = crates
    return crates * 10


@step
def add(litres: List[int]) -> int:
    return sum(litres)


@step
def blend(juices: List[int], cuvee: Output[Model], scores: Output[Metrics]):
    from pathlib import Path

    Path(cuvee.path).write_text(", ".join(f"juice {juice}" for juice in juices))
    scores.log_metric("juices", len(juices))
    scores.log_metric("balance", 0.875)


@step
def age(years: int, label: Output[Dataset]) -> int:
    with open(label.path, "w") as file:
        file.write(f"aged {years}")
    return 2000 + years


@step
def say(text: str) -> str:
    return text.upper()


@step
def flaky(key: str, crates: int, fails_at: int, notes: Output[Dataset]) -> int:
    from pathlib import Path

    mark = Path(f"/shared/{key}-{crates}")
    tries = len(mark.read_text()) + 1 if mark.exists() else 1
    mark.write_text("x" * tries)
    print("try", tries)
    Path(notes.path).write_text(f"try {tries}")
    if crates == fails_at and tries == 1:
        raise RuntimeError("not yet")
    return crates * 100 + tries


Cellar = NamedTuple("Cellar", [("vintage", int), ("label", Dataset)])
Harvest = NamedTuple(
    "Harvest",
    [
        ("total", int),
        ("cuvee", Model),
        ("litres", List[int]),
        ("juices", List[Dataset]),
        ("vintage", int),
        ("label", Dataset),
        ("verdict", str),
    ],
)


@dsl.pipeline(name="cellar")
def cellar(years: int) -> Cellar:
    aged = age(years=years).set_display_name("Vieillir")
    return Cellar(aged.outputs["Output"], aged.outputs["label"])


@dsl.pipeline(name="harvest")
def harvest() -> Harvest:
    grapes = dsl.importer("minio://mlpipeline/seed/wine.csv", Dataset, metadata={"origin": "uci"})
    # No task takes this one: KFP cannot find an importer that has a display name.
    dsl.importer("minio://mlpipeline/seed/wine.csv", Dataset, reimport=True).set_display_name("Cépages connus")
    weight = weigh(grapes=grapes.output)
    with dsl.ParallelFor([2, 3, 5]) as crates:
        pressed = press(crates=crates).set_display_name("Presser à froid")
    total = add(litres=[20, 30, 50])
    blended = blend(juices=[2, 3, 5]).set_display_name("Assemblage")
    kept = cellar(years=weight.output).set_display_name("La cave")
    with dsl.If(weight.output > 100):
        sell = say(text="sell")
    with dsl.Else():
        keep = say(text="keep")
    verdict = dsl.OneOf(sell.output, keep.output)
    flaky(key="harvest", crates=1, fails_at=1).set_retry(2)
    litres, juices = dsl.Collected(pressed.outputs["Output"]), dsl.Collected(pressed.outputs["juice"])
    return Harvest(
        total.output, blended.outputs["cuvee"], litres, juices, kept.outputs["vintage"], kept.outputs["label"], verdict
    )


@dsl.pipeline(name="late-harvest")
def late_harvest() -> List[int]:
    with dsl.ParallelFor([1, 2]) as crates:
        picked = flaky(key="late", crates=crates, fails_at=2)
    return dsl.Collected(picked.outputs["Output"])


RUNS = [("first", harvest), ("second", harvest), ("retried", late_harvest)]
