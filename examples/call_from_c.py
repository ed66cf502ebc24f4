"""Export a gradient, and let a C program use it to find the best angle for a throw. It needs `cc`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import gradfuse as gf


@gf.Jit
@gf.Grad
def reach(angle, drag):
    x, y, vx, vy = 0.0, 1.0, 20 * np.cos(angle), 20 * np.sin(angle)
    while y > 0:
        slowing = drag * np.hypot(vx, vy)
        vx, vy = vx - 0.001 * slowing * vx, vy - 0.001 * (9.81 + slowing * vy)
        x, y = x + 0.001 * vx, y + 0.001 * vy
    return x - vx * y / vy


def main():
    source = Path(__file__).with_suffix(".c").resolve()
    with tempfile.TemporaryDirectory() as folder:
        reach.export(f"{folder}/reach", 0.5, 0.02, cpu="baseline")
        subprocess.run(["cc", "-I.", source, "reach.o", "-lm", "-o", "throw"], cwd=folder, check=True)
        output = subprocess.run([f"{folder}/throw"], capture_output=True, text=True, check=True).stdout
    angle, metres = map(float, output.split())
    print(f"C found {np.degrees(angle):.1f} degrees, for a throw of {metres:.2f} m")
    value, slope = reach(angle, 0.02)
    assert abs(value - metres) < 1e-9 and abs(slope) < 0.01


if __name__ == "__main__":
    main()
