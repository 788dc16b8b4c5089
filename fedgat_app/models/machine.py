"""Which device and number type to compute with, and on how many threads."""

import torch

from fedgat_app.config import Config
from fedgat_app.errors import Refusal
from fedgat_app.models import kernels
from fedgat_app.models.batch import Placement
from fedgat_app.models.network import Network


def pick_device(config: Config) -> torch.device:
    """The device that the setting `device` means on this machine."""
    if config.device == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    if config.device == "cuda":
        raise Refusal("device=cuda, but torch finds no CUDA device. Set device=auto or cpu.")
    return torch.device("cpu")


def training_placement(config: Config, network: Network, device: torch.device) -> Placement:
    """Where to train, and in which number type.

    That is bfloat16 only where the processor has it natively and batches are large enough to gain.
    """
    dtype = next(network.parameters()).dtype
    gains = network.allows_bfloat16 and device.type == "cpu" and not config.batch_size
    if config.precision == "auto" and gains and kernels.has_native_bfloat16():
        dtype = torch.bfloat16
    return Placement(device, dtype)


def use_threads(threads: int) -> None:
    """Set how many threads the calling thread computes with, and flush its denormals to zero.

    Unused weights decay into denormals, which many CPUs crawl on.
    """
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
