"""The papers' experiments, at a size that two cores can run.

    python -m benchmarks.experiments DATA RUN [--seeds N]

DATA holds Flickr8k as tars in `web`, `human` and `dev`; the last two have `captions` in each JSON.
The trusted set is the first tar of `human`. The same command resumes.
"""

import argparse
import shutil
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import capfilt
from benchmarks.tables import plot, table
from capfilt.api.cycle import Cycle
from capfilt.io.storage import Location
from capfilt.settings.recipes import read_recipe

RECIPES = Path(__file__).parent.parent / "pipelines/experiments"
# Rows that pretrained models clean, with `--fast`: the run's folder, and its filter.
PRETRAINED = {
    "BLIP, built-in filter": ("defaults", "builtin"),
    "BLIP, ensemble": ("ensemble", "ensemble"),
}
# Each row's selection from the one pass of the cycle's own captioner and filter.
BLIP_ROWS = {
    "no cleaning": None,
    "filter only": {"policy": "web"},
    "captioner only": {"threshold": 0},
    "captioner and filter": {},
} | dict.fromkeys(PRETRAINED)
# Each row adds to those above it.
ALBEF_ROWS = {
    "MLM + ITM": {"itc": False, "hard_negatives": 0, "distill_itc": False, "distill_mlm": False},
    "+ ITC": {"itc": True},
    "+ hard negatives": {"hard_negatives": 1},
    "+ distilled ITC": {"distill_itc": True},
    "+ distilled MLM": {"distill_mlm": True},
}


def cycle_of(data, root, seed):
    options = {
        "web": data / "web",
        "human": min((data / "human").glob("*.tar")),
        "test": data / "dev",
        "feature_cache": root / "features",
        "seed": seed,
    }
    return Cycle(Location.of(root / f"seed-{seed}"), read_recipe(RECIPES / "blip.toml"), options)


def blip(data, root, seed, row):
    cycle, name = cycle_of(data, root, seed), f"blip-{list(BLIP_ROWS).index(row)}"
    if row in PRETRAINED:
        cycle.pretrain(name, cleaned=f"../{PRETRAINED[row][0]}")
    elif BLIP_ROWS[row] is None:
        cycle.pretrain(name := "before")
        cycle.finetune()
        cycle.clean("clean")
    else:
        shutil.copytree(
            cycle.folder("clean/work"), cycle.folder(f"{name}-data/work"), dirs_exist_ok=True
        )
        cycle.clean(f"{name}-data", **BLIP_ROWS[row])
        cycle.pretrain(name, cleaned=f"{name}-data")
    return cycle.evaluate(name)


def albef(data, root, seed, row):
    """As in the paper, every row is then tuned for retrieval: the first has no ITC to rank by."""
    cycle, number = cycle_of(data, root, seed), list(ALBEF_ROWS).index(row)
    recipe, tuned = read_recipe(RECIPES / "albef.toml"), cycle.folder(f"albef-{number}-tuned")
    for switches in [recipe["pretrain"], *ALBEF_ROWS.values()][: number + 2]:
        cycle.steps["pretrain"] |= switches
    cycle.pretrain(f"albef-{number}")
    options = cycle.steps["filter"] | recipe["filter"] | {"filter": cycle.folder(f"albef-{number}")}
    capfilt.finetune_filter(cycle.settings.human, tuned, **options)
    options = cycle.steps["eval_retrieval"]
    return capfilt.eval_retrieval(cycle.settings.test, filter=tuned, **options).recall


def result_file(root, seed, experiment, row):
    rows = {blip: BLIP_ROWS, albef: ALBEF_ROWS}[experiment]
    return Location.of(root / f"results/{experiment.__name__}-{list(rows).index(row)}-{seed}.json")


def run_one(experiment, data, root, seed, row):
    import torch

    torch.set_num_threads(1)  # Models this small gain more from a second process.
    if not (file := result_file(root, seed, experiment, row)).info():
        file.write_json(experiment(data, root, seed, row))
    return f"{row}, seed {seed}: {file.read_json()}"


def run_all(data, root, seeds):
    def run_rows(*rows):
        jobs = [pool.submit(run_one, e, data, root, seed, row) for e, row in rows for seed in seeds]
        for job in as_completed(jobs):
            print(job.result(), flush=True)

    uncleaned, *cleaned = [(blip, row) for row in BLIP_ROWS if row not in PRETRAINED]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        run_rows(uncleaned)
        run_rows(*cleaned, *((albef, row) for row in ALBEF_ROWS))
        for folder, filter in PRETRAINED.values():
            options = {"filter": filter, "fast": True, "feature_cache": root / "features"}
            capfilt.run(data / "web", root / folder, **options)
        run_rows(*((blip, row) for row in PRETRAINED))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    root, seeds = arguments.run.resolve(), range(arguments.seeds)
    run_all(arguments.data.resolve(), root, seeds)
    results = {
        name: {
            row: [result_file(root, seed, experiment, row).read_json() for seed in seeds]
            for row in rows
        }
        for name, experiment, rows in (("BLIP", blip, BLIP_ROWS), ("ALBEF", albef, ALBEF_ROWS))
    }
    for name, rows in results.items():
        print(f"\n{table(name, rows)}")
    plot(results, root / "experiments.svg")


if __name__ == "__main__":
    main()
