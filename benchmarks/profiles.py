"""How much of a call a profile accounts for, beside calls that are not profiled."""

import argparse
import statistics
import time

import engines
import harness
import models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = ["resnet18", "mobilenet_v2", "minilm", "yolox_s", "ssd300-whole"]
    parser.add_argument("models", nargs="*", default=defaults)
    harness.use_an_empty_cache()
    for subject in map(models.find, parser.parse_args().models):
        model, shares = engines.compiled(subject, 2), []
        for _ in range(15):
            kernels, times = model.profile(subject.feed, runs=5).kernel_seconds, []
            for _ in range(5):
                started = time.perf_counter()
                model.run(subject.feed)
                times.append(time.perf_counter() - started)
            shares.append(kernels / statistics.median(times))
        print(f"{subject.name}: the kernels add up to {statistics.median(shares):.1%} of a call")


if __name__ == "__main__":
    main()
