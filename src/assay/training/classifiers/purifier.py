"""A diffusion purifier in front of a classifier, with every draw of noise as an argument."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from assay.core.errors import InputError, require_extra
from assay.core.files import user_path
from assay.core.functions import blamed
from assay.core.images import Image
from assay.models.local.checkpoint import loading
from assay.models.local.pixels import Pixels, as_tensor
from assay.training.classifiers.settings import Chain


class Purifier:
    """Images run from 0 to 1 outside it, and from -1 to 1 inside."""

    def __init__(self, denoiser: nn.Module, scheduler: Any, chain: Chain) -> None:
        require_extra("vision", "A purifier", "diffusers")
        import diffusers

        self.denoiser, self.chain = denoiser, chain
        self.scheduler = diffusers.DDPMScheduler() if scheduler is None else scheduler
        if not hasattr(self.scheduler, "alphas_cumprod"):
            kind = type(self.scheduler).__name__
            raise InputError(f"A {kind} has no DDPM schedule. Give one such as DDPMScheduler.")
        self._stepper = diffusers.DDIMScheduler.from_config(self.scheduler.config)
        self._stepper.alphas_cumprod = self.signal = self.scheduler.alphas_cumprod
        self._stepper.final_alpha_cumprod = torch.tensor(1.0)
        stride = int(chain.noising * len(self.signal) / chain.reverse_steps + 1e-9)
        if not stride:
            raise InputError("There are more reverse steps than steps of noise. Lower them.")
        self._stepper.num_inference_steps = len(self.signal) // stride
        stride = len(self.signal) // self._stepper.num_inference_steps
        self.times = [
            min(stride * at, len(self.signal)) - 1 for at in range(chain.reverse_steps, 0, -1)
        ]

    @classmethod
    def of(cls, given: Any, chain: Chain, *, allow_pickle: bool = False) -> Self:
        """From a pipeline or its name or folder, a denoiser with its scheduler, or one alone."""
        if isinstance(given, str | Path):
            require_extra("vision", "A purifier", "diffusers")
            import diffusers

            name = str(user_path(given))
            if str(given).startswith((".", "/", "~")) and not Path(name).is_dir():
                raise InputError(f"There is no purifier at {given}. Check the path.")
            with loading(f"the purifier {given}"):
                settings = {"use_safetensors": None if allow_pickle else True}
                try:
                    unet = diffusers.UNet2DModel.from_pretrained(name, subfolder="unet", **settings)
                    return cls(
                        unet,
                        diffusers.DDPMScheduler.from_pretrained(name, subfolder="scheduler"),
                        chain,
                    )
                except OSError:  # Older pipelines keep every file at the top.
                    unet = diffusers.UNet2DModel.from_pretrained(name, **settings)
                    return cls(unet, diffusers.DDPMScheduler.from_pretrained(name), chain)
        parts = (given.unet, given.scheduler) if hasattr(given, "unet") else given
        denoiser, scheduler = parts if isinstance(parts, tuple | list) else (parts, None)
        if not isinstance(denoiser, nn.Module) or hasattr(given, "vae"):
            raise InputError("Give a diffusion pipeline on pixels, or (denoiser, scheduler).")
        return cls(denoiser, scheduler, chain)

    def reader(self, classifier: Pixels) -> Any:
        """From a file to pixels of the size that the denoiser was made for."""
        config = getattr(self.denoiser, "config", None)
        size = getattr(config, "sample_size", None)

        def tensor(image: Image) -> Tensor:
            if size is None:
                return classifier.tensor(image)
            sides = (size, size) if isinstance(size, int) else (size[0], size[1])
            return as_tensor(image, getattr(config, "in_channels", None), sides)

        return tensor

    def output(self, noisy: Tensor, times: Tensor) -> Tensor:
        with blamed(f"The denoiser, given a batch of the shape {tuple(noisy.shape)},"):
            given = self.denoiser(noisy, times)
            # One that has learnt its variances gives them after its prediction.
            found: Tensor = getattr(given, "sample", given)[:, : noisy.shape[1]]
            return found.reshape(noisy.shape)

    def shares(self, times: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """Of the image and of the noise, for each row."""
        signal = self.signal.to(like)[times].view(-1, *[1] * (like.ndim - 1))
        return signal.sqrt(), (1 - signal).sqrt()

    def wanted(self, images: Tensor, noise: Tensor, times: Tensor) -> Tensor:
        """What the denoiser should give."""
        signal, spread = self.shares(times, images)
        forms = {
            "epsilon": noise,
            "sample": images,
            "v_prediction": signal * noise - spread * images,
        }
        return forms[self.scheduler.config.prediction_type]

    def at_once(self, noisy: Tensor, times: Tensor) -> Tensor:
        """The image, estimated in one step."""
        (signal, spread), found = self.shares(times, noisy), self.output(noisy, times)
        forms = {
            "epsilon": (noisy - spread * found) / signal,
            "sample": found,
            "v_prediction": signal * noisy - spread * found,
        }
        return forms[self.scheduler.config.prediction_type]

    def noise_for(self, images: Tensor) -> Tensor:
        """As row, step, and the image's own axes."""
        return torch.randn(len(images), len(self.times) + 1, *images.shape[1:]).to(images)

    def __call__(self, images: Tensor, noise: Tensor) -> Tensor:
        times = torch.tensor(self.times, device=images.device)[:, None].expand(-1, len(images))
        signal, spread = self.shares(times[0], images)
        state = signal * (2 * images - 1) + spread * noise[:, 0]
        for at, time in enumerate(self.times):
            state = self._stepper.step(
                self.output(state, times[at]),
                time,
                state,
                eta=float(self.chain.sampler == "ddpm"),
                use_clipped_model_output=True,
                variance_noise=noise[:, at + 1],
            ).prev_sample
        return (state + 1) / 2
