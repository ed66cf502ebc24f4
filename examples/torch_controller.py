"""Train a PyTorch network through a NumPy simulation: it plans the torques that swing a pendulum to a goal.

It needs the `torch` extra.
"""

import numpy as np
import torch
from support import plot_file, plot_losses, progress

import gradfuse as gf


def swing(torques):
    """The angle and the speed at the end, with each torque held for 20 steps."""
    angle, speed = 0.0, 0.0
    for torque in torques:
        for _ in range(20):
            speed += 0.01 * (torque - 9.81 * np.sin(angle) - 0.2 * speed)
            angle += 0.01 * speed
    return angle, speed


simulate = gf.to_torch(gf.Vmap(swing))


def main():
    plot = plot_file(__doc__)
    torch.manual_seed(0)
    planner = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 10))
    optimiser, losses = torch.optim.Adam(planner.parameters(), 0.02), []
    for _ in progress(400):
        goals = 2 * torch.rand(32) - 1
        angles, speeds = simulate(planner(goals[:, None]))
        loss = torch.mean((angles - goals) ** 2 + 0.1 * speeds**2)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())

    angle, speed = swing(planner(torch.tensor([0.7])).detach().numpy())
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.5f}; for the goal 0.7: angle {angle:.2f}, speed {speed:.2f}")
    plot_losses(plot, losses, "squared miss")
    assert abs(angle - 0.7) < 0.05


if __name__ == "__main__":
    main()
