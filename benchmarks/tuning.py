"""What tuning gains, with a fixed and with a symbolic batch."""

import argparse

import engines
import harness
import models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["yolox_s", "yolox_s-symbolic"])
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    for subject in map(models.find, arguments.models):
        harness.use_an_empty_cache()
        forms = {
            name: engines.running(engines.compiled(subject, 2, tune=seconds), subject.feed)
            for name, seconds in (("untuned", 0), ("tuned", arguments.seconds))
        }
        expected = engines.onnx_runtime(subject, 2)()
        before, after = harness.median_milliseconds(forms, expected, rounds=20).values()
        print(f"{subject.name}: {before:.1f} ms, then {after:.1f}; {before / after:.3f} times")


if __name__ == "__main__":
    main()
