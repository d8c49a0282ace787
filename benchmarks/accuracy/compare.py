"""UFC-MIL against the baselines, by `ufcmil-train compare`. A second run resumes the first.

python -m benchmarks compare kidney|ocelot DATA OUT [models|seeds|methods ...]
"""

import argparse
import subprocess
import sys
from pathlib import Path

# The methods take some twenty models a split, and so get fewer folds.
PARTS = {
    "kidney": {
        "models": ["--studies", "models", "--folds", "5"],
        "seeds": ["--models", "ufc-mil,mean", "--folds", "5", "--repeats", "3"],
        "methods": ["--studies", "calibration,ablations", "--folds", "2"],
    },
    "ocelot": {
        "models": ["--studies", "models", "--folds", "3"],
        "methods": ["--studies", "calibration,ablations", "--folds", "2"],
    },
}


def cohort_options(name: str, data: Path) -> list[str | Path]:
    if name == "kidney":
        return ["--labels", data / "labels.csv", "--features", data, "--alpha", "0.05"]
    return [
        *("--labels", data / "labels.csv", "--slides", data / "slides", "--masks", data / "masks"),
        *("--mpps", "3.112,1.556,0.778", "--patch-size", "128", "--alpha", "0.2"),
        *("--encoder", "resnet18", "--precision", "fp32"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", choices=PARTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    command = [sys.executable, "-c", "from ufcmil_train.cli import main; main()", "compare"]
    for part in options.parts or PARTS[options.cohort]:
        named = [*cohort_options(options.cohort, options.data), *PARTS[options.cohort][part]]
        out = options.out / f"{options.cohort}-{part}"
        subprocess.run([*command, *named, "--out", out], check=True)
