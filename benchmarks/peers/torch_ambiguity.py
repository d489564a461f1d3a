"""The radar networks' front end in PyTorch, with the batch first and FFTs."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

CARRIERS, CARRIER_LAGS = 64, 8


def to_baseband(x: Tensor) -> Tensor:
    length = x.shape[1]
    lags = [torch.linalg.vecdot(x[:, : length - lag], x[:, lag:]) for lag in range(CARRIER_LAGS)]
    tapered = torch.stack(lags, 1) * (1 - torch.arange(CARRIER_LAGS) / CARRIER_LAGS)
    tilt = 1e-4 * tapered[:, :1].real * torch.arange(CARRIERS) / CARRIERS
    chosen = (torch.fft.fft(tapered, CARRIERS).real - tilt).argmax(1)
    return x * _make_oscillators(length)[chosen]


@functools.cache
def _make_oscillators(length: int) -> Tensor:
    turns = torch.outer(torch.arange(CARRIERS), torch.arange(length)) % CARRIERS / CARRIERS
    return torch.exp(-2j * torch.pi * turns)


def compute_images(planes: Tensor, sizes: list[int]) -> list[Tensor]:
    """Each is (batch, Doppler, delay)."""
    x = to_baseband(torch.complex(planes[:, 0], planes[:, 1]))
    is_nonzero, length, running = (x != 0).byte(), x.shape[1], x.cumsum(1)
    first, stop = is_nonzero.argmax(1, True), length - is_nonzero.flip(1).argmax(1, True)

    def compute_image(size: int) -> Tensor:
        count = round(1.25 * (size - 1))
        edge = first + (stop - first) * torch.linspace(0, 1, count + 1)
        index = edge.floor().clamp(0, length - 1).long()
        cells = (running.gather(1, index) - (index + 1 - edge) * x.gather(1, index)).diff()
        later = functional.pad(cells, (0, size - 1)).unfold(1, count, 1)
        spectra = torch.fft.fft(later * cells.conj()[:, None])
        power = spectra.real.square() + spectra.imag.square()
        centred = torch.cat([power[..., -(size // 2) :], power[..., : size - size // 2]], 2)
        return (centred / power[:, :1, :1]).sqrt().mT

    return [compute_image(size) for size in sizes]


@functools.cache
def _log_axis(points: int, bins: int) -> Tensor:
    ratio = (points - 1) ** (1 / (bins - 1))
    centre = ratio ** torch.arange(bins)[:, None]
    half_width = (centre * (ratio - 1)).clamp(min=1)
    weights = (1 - (torch.arange(points) - centre).abs() / half_width).clamp(min=0)
    return weights / weights.sum(1, keepdim=True)


def compute_features(image: Tensor, bins: int) -> Tensor:
    size = image.shape[1]
    side, narrow = _log_axis((size + 1) // 2, bins), image @ _log_axis(size, bins).T
    count = side.shape[1]
    halves = torch.stack([side.flip(1) @ narrow[:, :count], side @ narrow[:, -count:]], 1)
    return torch.fft.rfft2(halves.mT, norm="forward").abs().transpose(1, 2).flatten(1)
