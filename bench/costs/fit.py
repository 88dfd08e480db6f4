"""Fits the cost model's prices to measurements, and prints src/machine/fitted_prices.cpp.

docs/internals/development.md says how to measure another card.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

Rows = list[dict[str, str]]
SOURCE = """\
// Written by bench/costs/fit.py.

#include "machine/prices.h"

namespace reprise::inline machine {{

const Prices kFittedPrices{{
{fixed}
    .tiles{{
{tiles}
    }},
}};

}}  // namespace reprise::inline machine
"""


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader((line for line in file if line[0] != "#"), delimiter="\t"))


def fit_tiles(rows: Rows) -> dict[str, float]:
    """The prices, none negative, that give the least relative error."""
    names = list(rows[0])[3:]
    terms = np.array([[float(row[name]) for name in names] for row in rows])
    times = np.array([float(row["microseconds"]) for row in rows])
    prices = nnls(terms / times[:, None], np.ones(len(rows)))[0]
    report(np.array([row["layer"] for row in rows]), times, terms @ prices)
    return dict(zip(names, prices, strict=True))


def report(
    layers: NDArray[np.str_], times: NDArray[np.float64], estimates: NDArray[np.float64]
) -> None:
    losses = [
        times[own][estimates[own].argmin()] / times[own].min() - 1
        for own in (layers == layer for layer in np.unique(layers))
    ]
    print(
        f"{len(times)} tilings of {len(losses)} layers: the mean error is "
        f"{np.abs(estimates / times - 1).mean():.1%}, and a layer's best by estimate is "
        f"{np.mean(losses):.1%} slower than its best",
        file=sys.stderr,
    )


def members(prices: dict[str, float], indent: int) -> str:
    return "\n".join(f"{' ' * indent}.{name} = {price:.3g}," for name, price in prices.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(__file__).parent, help="of the two .tsv files"
    )
    folder = parser.parse_args().folder
    fixed = {row["price"]: float(row["microseconds"]) for row in read(folder / "prices.tsv")}
    tiles = fit_tiles(read(folder / "tilings.tsv"))
    print(SOURCE.format(fixed=members(fixed, 4), tiles=members(tiles, 8)), end="")


if __name__ == "__main__":
    main()
