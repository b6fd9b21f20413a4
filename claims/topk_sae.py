"""TopK autoencoders recover a dictionary, keep their latents alive, and improve with size.

First, states are sums of 4 of 256 random atoms in 64 dimensions. The baseline is PCA, and the
control is the autoencoder before training. Then block 5 of GPT-2 reads the text file that --data
names, such as tinyshakespeare's input.txt.
"""

import torch
from torch.nn.functional import normalize

import assay
from assay.explanations.features.autoencoder import Autoencoder, Shape
from assay.explanations.features.fitting import BATCH, Fit
from claims.toy import summarise


class Mixtures:
    def __init__(self, seed, atoms=256, width=64, active=4):
        self._generator, self._active = torch.Generator().manual_seed(seed), active
        self.atoms = normalize(torch.randn(atoms, width, generator=self._generator))

    def draw(self, count=BATCH):
        drawn = torch.rand(count, len(self.atoms), generator=self._generator)
        weights = 0.5 + torch.rand(count, self._active, 1, generator=self._generator)
        return (weights * self.atoms[drawn.topk(self._active)[1]]).sum(1)

    def recovery(self, directions):
        """Each atom's best cosine, on average."""
        return float((self.atoms @ normalize(directions.detach()).T).amax(1).mean())

    def fitted(self, steps, latents, *, killed=0, **options):
        shape = Shape(width=self.atoms.shape[1], latents=latents, k=self._active)
        own = Autoencoder.begun(shape, self.draw(2048), 10**6)  # Not the atoms' seed.
        own.bias.data[:killed] = -1
        fit = Fit(own, max(steps, 1), **options)
        for _ in range(steps):
            fit.step(self.draw())
        return fit

    @torch.no_grad()
    def error(self, autoencoder, k=None):
        states = self.draw(4096)
        return float((autoencoder(states, k) - states).square().sum() / states.var(0).sum() / 4096)


def trial(seed, steps):
    source = Mixtures(seed)
    plain, multi = (source.fitted(steps, 512, multi=x).autoencoder for x in (False, True))
    axes = torch.pca_lowrank(source.draw(4096), 64)[2].T
    dead = {x: len(source.fitted(steps, 256, killed=128, revive=x).dead) for x in (True, False)}
    return {
        "TopK": {"recovery": source.recovery(plain.decoder), "error": source.error(plain)},
        "PCA": {"recovery": source.recovery(torch.cat([axes, -axes]))},
        "control": {"recovery": source.recovery(source.fitted(0, 512).autoencoder.decoder)},
        "dead after killing half": {"AuxK": dead[True] / 256, "without": dead[False] / 256},
        "error at 4k": {"TopK": source.error(plain, 16), "Multi-TopK": source.error(multi, 16)},
    }


def run(data, seed):
    summarise([trial(seed + at, 1000) for at in range(3)] if data else [trial(seed, 2)])
    if data:
        report = assay.explain_features(
            "openai-community/gpt2", text=data, layer=5, tokens=200_000, scaling=True, seed=seed
        )
        print(*(f"{each.name}: {each.summary}" for each in report.findings), sep="\n")
