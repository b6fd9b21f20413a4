"""A lag of one round costs nothing, and online DPO bears stale replies better than RLOO or PPO.

A toy transformer is rewarded for five of its words, with replies that are 0 to 16 rounds old. The
control's reward is random. --data is not read; give any path. For speed, see
benchmarks/preferences.py.
"""

import random

from claims.dpo_samplers import liking, noise, sampled, started
from claims.toy import summarise


def trial(seed, steps, lags):
    recipe, folder = started(seed, steps)
    usual = {"reward": liking, "max_tokens": 6, "generators": 0}
    arms = {
        f"{name}, lag {lag}": usual | {"name": name, "lag": lag}
        for name in ("online-dpo", "rloo", "ppo")
        for lag in lags
    }
    arms["control"] = usual | {"name": "online-dpo", "reward": noise}
    found = {
        arm: sampled(recipe | {"objective": own}, folder / arm, random.Random(seed + 1))
        for arm, own in arms.items()
    }
    for arm, own in found.items():
        if fresh := found.get(f"{arm.partition(',')[0]}, lag 0"):
            own["change from lag 0"] = own["reward"] - fresh["reward"]
    return found


def run(data, seed):
    lags = (0, 1, 4, 16)
    summarise([trial(seed + at, 60, lags) for at in range(5)] if data else [trial(seed, 2, (1,))])
