"""Steps of training, on batches of states."""

import torch
from torch import Tensor

from assay.explanations.features.autoencoder import Autoencoder

BATCH = 512
_MOST_IDLE_TOKENS = 10_000_000


class Fit:
    def __init__(
        self, autoencoder: Autoencoder, steps: int, *, multi: bool = False, revive: bool = True
    ) -> None:
        self.autoencoder, self._multi, self._revive = autoencoder, multi, revive
        shape = autoencoder.shape
        # The paper's rate falls with the root of the size. Short runs bear a higher one.
        rate = min(2e-3 * (4096 / shape.latents) ** 0.5, 1e-2) * min((2000 / steps) ** 0.5, 1)
        fused = autoencoder.bias.device.type in ("cpu", "cuda")
        self._optimiser = torch.optim.Adam(
            autoencoder.parameters(), rate, eps=6.25e-10, fused=fused
        )
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._optimiser, lambda at: min(20 * (at + 1) / steps, 1, 4 * (1 - at / steps))
        )
        self._idle = torch.zeros_like(autoencoder.bias, dtype=torch.long)
        self.dead_after = min(_MOST_IDLE_TOKENS, max(steps // 10, 1) * BATCH)
        self.errors: list[float] = []

    @property
    def dead(self) -> Tensor:
        """The latents that have not fired for a tenth of the run."""
        return (self._idle >= self.dead_after).nonzero()[:, 0]

    def step(self, states: Tensor) -> None:
        decoder, dead = self.autoencoder.decoder, self.dead
        loss, error, fired = self.autoencoder.loss(
            states, dead if self._revive else dead[:0], multi=self._multi
        )
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        assert decoder.grad is not None
        with torch.no_grad():
            along = torch.linalg.vecdot(decoder.grad, decoder)
            decoder.grad.addcmul_(along[:, None], decoder, value=-1)
            self._optimiser.step()
            decoder.div_(decoder.norm(dim=1, keepdim=True))
        self._schedule.step()
        self._idle += len(states)
        self._idle[fired] = 0
        self.errors.append(float(error))
